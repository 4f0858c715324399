"""Linear layers, fitted from the draws and, where there are any, their gradients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Diagonal(Layer):
    shift: Array
    scale: Array
    name = "diagonal"

    @property
    def cost(self) -> float:
        return 1.5 * len(self.shift)

    def push(self, z: Array) -> tuple[Array, float, Pullback]:
        x = z * self.scale
        x += self.shift
        return x, float(np.log(self.scale).sum()), lambda score: score * self.scale

    def invert(self, x: Array) -> Array:
        return (x - self.shift) / self.scale


@dataclass(frozen=True)
class Dense(Layer):
    """x = z matrix + shift."""

    shift: Array
    matrix: Array
    name: str = "dense"

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.matrix)

    @cached_property
    def _log_det(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1])

    @property
    def cost(self) -> float:
        return 2 * len(self.shift) + 0.04 * self.matrix.size

    def push(self, z: Array) -> tuple[Array, float, Pullback]:
        x = z @ self.matrix
        x += self.shift
        return x, self._log_det, lambda score: score @ self.matrix.T

    def invert(self, x: Array) -> Array:
        return (x - self.shift) @ self._inverse


def covariance(a: Array) -> Array:
    centred = a - a.mean(0)
    return centred.T @ centred / (len(a) - 1)


def _power(symmetric: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent) @ vectors.T


def fit_diagonal(sample: Sample) -> Diagonal:
    """With gradients, the scale is the geometric mean of the marginal and the conditional one."""
    mean, sd = sample.x.mean(0), sample.x.std(0)
    if sample.score is None:
        return Diagonal(mean, sd)
    # No smooth density has steepness × sd below 1: such a column is held in by walls, not by its gradient.
    steepness = sample.score.std(0)
    smooth = steepness * sd > 0.7
    variance = np.where(smooth, sd / np.where(smooth, steepness, 1), sd**2)
    return Diagonal(mean + smooth * variance * sample.score.mean(0), np.sqrt(variance))


def is_correlated(sample: Sample) -> bool:
    """A quick look at some of the pairs, to save the cubic cost of a dense fit."""
    sample = sample[::3]
    n, d = sample.x.shape
    columns = np.arange(0, d, 1 + d // 64)
    misfit = sample.misfit[:, columns].clip(-4, 4)
    products = sample.x.clip(-4, 4).T @ (misfit - misfit.mean(0)) / np.outer(sample.x.std(0), misfit.std(0) + 1e-12)
    products[columns, np.arange(len(columns))] = 0
    squares = products**2 / n
    return bool(squares.mean() > 1.5 or (squares > 40).sum() > 2)


def fit_dense(sample: Sample) -> Dense | None:
    """The covariance that minimises the Fisher divergence; exact for any Gaussian once n > d.

    Its symmetric root keeps each new coordinate close to an old one, for later layers to reshape.
    """
    n, d = sample.x.shape
    if d < 2 or n < 1.5 * d:
        return None
    mean, spread = sample.x.mean(0), covariance(sample.x)
    if sample.score is not None:
        root = np.linalg.cholesky(spread + 1e-14 * np.diag(np.diag(spread)))
        spread = root @ _power(covariance(sample.score @ root), -0.5) @ root.T
        mean = mean + spread @ sample.score.mean(0)
    return Dense(mean, _power(spread, 0.5))


def fit_sparse(sample: Sample) -> Dense | None:
    """A Gaussian whose precision has only the entries that the gradients clearly show.

    In a latent time series or a grouped model most entries are zero, and estimating them adds
    more error than the others remove.
    """
    n, d = sample.x.shape
    if d < 30 or n < 1.5 * d or sample.score is None:
        return None
    mean_score = sample.score.mean(0)
    spread = covariance(sample.x)
    cross = (sample.x - sample.x.mean(0)).T @ sample.score / (n - 1)
    inverse = np.linalg.inv(spread + 1e-12 * np.eye(d))
    slopes = inverse @ cross
    noise = np.maximum(sample.score.var(0, ddof=1) - (slopes * cross).sum(0), 1e-20) / (n - d)
    # Each entry is estimated twice, from either coordinate's gradient.
    information = 1 / np.outer(np.diag(inverse), noise)
    total = information + information.T
    kept = ((slopes * information + slopes.T * information.T) ** 2 > 20 * total) | np.eye(d, dtype=bool)
    if kept.mean() > 0.25:
        return None
    slopes = np.zeros((d, d))
    for column, row in enumerate(kept):
        support = np.flatnonzero(row)
        slopes[support, column] = np.linalg.solve(spread[np.ix_(support, support)], cross[support, column])
    values, vectors = np.linalg.eigh(-(slopes * information + slopes.T * information.T) / total)
    # Along each axis, meet the draws' own variance half way, as the dense fit does.
    seen = ((spread @ vectors) * vectors).sum(0)
    variances = np.sqrt(seen / np.maximum(values, 0.5 / seen))
    shift = sample.x.mean(0) + vectors @ (variances * (mean_score @ vectors))
    return Dense(shift, (vectors * np.sqrt(variances)) @ vectors.T, "sparse")


def fit_rotation(sample: Sample) -> Dense | None:
    """Turn the axes towards the directions in which whitened draws are least normal."""
    d = sample.x.shape[1]
    if d < 2:
        return None
    oddness = sample.x * np.linalg.norm(sample.x, axis=1)[:, None] if sample.score is None else sample.misfit
    return Dense(np.zeros(d), np.linalg.eigh(covariance(oddness))[1].T, "rotation")
