"""Linear layers, fitted from the draws and, where there are any, their gradients."""

from dataclasses import dataclass

import numpy as np

from bayesproof.bridge.flow import Flow, Layer, Pullback
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array
from bayesproof.threads import in_threads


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
        return x, *self._derivatives(z)

    def _derivatives(self, z: Array) -> tuple[float, Pullback]:
        return float(np.log(self.scale).sum()), lambda score: score * self.scale

    def invert(self, x: Array) -> Array:
        z = x - self.shift
        z /= self.scale
        return z


@dataclass(frozen=True)
class Dense(Layer):
    """x = z matrix + shift."""

    shift: Array
    matrix: Array
    inverse: Array
    log_det: float
    name: str = "dense"

    @classmethod
    def along(cls, shift: Array, axes: Array, variances: Array, name: str = "dense") -> "Dense":
        """The symmetric root of a covariance, which keeps each new coordinate close to an old one."""
        matrix, inverse = (_gram((axes * variances**power).T) for power in (0.25, -0.25))
        return cls(shift, matrix, inverse, float(np.log(variances).sum() / 2), name)

    @classmethod
    def onto(cls, directions: Array, name: str) -> "Dense":
        """z is x's projection on each row."""
        log_det = -float(np.linalg.slogdet(directions)[1])
        return cls(np.zeros(len(directions)), np.linalg.inv(directions.T), directions.T, log_det, name)

    @property
    def cost(self) -> float:
        return 2 * len(self.shift) + 0.04 * self.matrix.size

    def push(self, z: Array) -> tuple[Array, float, Pullback]:
        x = z @ self.matrix
        x += self.shift
        return x, *self._derivatives(z)

    def _derivatives(self, z: Array) -> tuple[float, Pullback]:
        return self.log_det, lambda score: score @ self.matrix.T

    def invert(self, x: Array) -> Array:
        return (x - self.shift) @ self.inverse


def _gram(a: Array) -> Array:
    return a.T @ a


def covariance(a: Array) -> Array:
    return _gram(a - a.mean(0)) / (len(a) - 1)


def _spectrum(symmetric: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(symmetric)
    return vectors, np.maximum(values, 1e-15 * values[-1])


def mean_and_sd(a: Array) -> tuple[Array, Array]:
    """With half the passes over memory that NumPy's `mean` and `std` make."""
    mean = a.mean(0)
    centred = a - mean
    return mean, np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(a))


def fit_diagonal(sample: Sample) -> Diagonal:
    """With gradients, the scale is the geometric mean of the marginal and the conditional one."""
    mean, sd = mean_and_sd(sample.x)
    if sample.score is None:
        return Diagonal(mean, sd)
    # No smooth density has steepness × sd below 1: such a column is held in by walls, not by its gradient.
    mean_score, steepness = mean_and_sd(sample.score)
    smooth = steepness * sd > 0.7
    variance = np.where(smooth, sd / np.where(smooth, steepness, 1), sd**2)
    return Diagonal(mean + smooth * variance * mean_score, np.sqrt(variance))


def _glance(sample: Sample) -> tuple[Sample, Array]:
    """Some of the draws, and some of the coordinates to pair with all the others."""
    return sample[:: 1 + len(sample.x) // 1200], np.arange(0, sample.x.shape[1], 1 + sample.x.shape[1] // 64)


def is_tightly_correlated(sample: Sample) -> bool:
    sample, columns = _glance(sample)
    mean, sd = mean_and_sd(sample.x)
    standard = (sample.x - mean) / sd
    correlations = standard.T @ standard[:, columns] / len(standard)
    return bool(np.median((correlations**2).sum(0) - 1 - 2 * standard.shape[1] / len(standard)) > 0.2)


def is_correlated(sample: Sample) -> bool:
    """A quick look, to save the cubic cost of a dense fit."""
    sample, columns = _glance(sample)
    n = len(sample.x)
    misfit = sample.misfit[:, columns].clip(-4, 4)
    products = sample.x.clip(-4, 4).T @ (misfit - misfit.mean(0)) / np.outer(sample.x.std(0), misfit.std(0) + 1e-12)
    products[columns, np.arange(len(columns))] = 0
    squares = products**2 / n
    return bool(squares.mean() > 1.5 or (squares > 40).sum() > 2)


def fit_dense(sample: Sample) -> Dense | None:
    """The covariance that minimises the Fisher divergence; exact for any Gaussian once n > d."""
    n, d = sample.x.shape
    if d < 2 or n < 1.5 * d:
        return None
    if sample.score is None:
        return Dense.along(sample.x.mean(0), *_spectrum(covariance(sample.x)))
    spread, steepness = in_threads(covariance, [sample.x, sample.score])
    root = np.linalg.cholesky(spread + 1e-14 * np.diag(np.diag(spread)))
    axes, values = _spectrum(root.T @ steepness @ root)
    spread = _gram((root @ axes * values**-0.25).T)
    return Dense.along(sample.x.mean(0) + spread @ sample.score.mean(0), *_spectrum(spread))


def fit_normal(sample: Sample) -> Flow:
    """The normal with the draws' mean and covariance, as R's bridgesampling fits it."""
    first = fit_diagonal(sample.without_score())
    dense = fit_dense(first.pull(sample.without_score()))
    return Flow((first,) if dense is None else (first, dense))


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
    return Dense.along(shift, vectors, variances, "sparse")


def fit_rotation(sample: Sample) -> Dense | None:
    """Turn the axes towards the directions in which whitened draws are least normal."""
    d = sample.x.shape[1]
    if d < 2:
        return None
    oddness = sample.x * np.linalg.norm(sample.x, axis=1)[:, None] if sample.score is None else sample.misfit
    return Dense.onto(np.linalg.eigh(covariance(oddness))[1].T, "rotation")
