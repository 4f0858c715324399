"""Reshape the distance from the centre, for posteriors whose tails are heavy in all directions at once."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.bridge.marginal import fit_marginals
from bayesproof.bridge.spline import Splines
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array


def _squared_radius(rows: Array) -> Array:
    """Kept above zero, so that the origin maps to itself."""
    return np.maximum(np.vecdot(rows, rows), 1e-16)[:, None]


@dataclass(frozen=True)
class Radial(Layer):
    """Both splines map a normal score to a log radius: that of a standard normal, and that of the posterior."""

    normal: Splines
    fitted: Splines
    dimension: int
    name = "radial"

    @property
    def cost(self) -> float:
        return 120 + 3.0 * self.dimension

    def push(self, z: Array) -> tuple[Array, Array, Pullback]:
        squares = _squared_radius(z)
        inner = np.log(squares) / 2
        score = self.normal.invert(inner)
        _, log_inner_slope, pull_inner = self.normal.push(score)
        outer, log_outer_slope, pull_outer = self.fitted.push(score)
        stretch = np.exp(outer - inner)
        x = z * stretch

        def pullback(gradient: Array) -> Array:
            along = np.vecdot(gradient, x)[:, None]
            by_score = pull_outer(along + self.dimension) - pull_inner(np.zeros_like(along))
            by_inner = by_score * np.exp(-log_inner_slope)[:, None] - self.dimension - along
            return gradient * stretch + z * (by_inner / squares)

        return x, self.dimension * (outer - inner)[:, 0] + log_outer_slope - log_inner_slope, pullback

    def invert(self, x: Array) -> Array:
        outer = np.log(_squared_radius(x)) / 2
        return x * np.exp(self.normal.push(self.fitted.invert(outer))[0] - outer)


def fit_radial(sample: Sample) -> Radial | None:
    d = sample.x.shape[1]
    squares = _squared_radius(sample.x)
    # A standard normal's squared radius has variance 2d.
    if d < 3 or 0.8 < squares.var() / (2 * d) < 1.25:
        return None
    score = None if sample.score is None else np.vecdot(sample.x, sample.score)[:, None] + d
    fitted = fit_marginals(Sample(np.log(squares) / 2, sample.log_density, score), keep_normal=True)
    if fitted is None:
        return None
    z = np.linspace(-6, 6, 97)[None]
    chi = stats.chi2.ppf(special.ndtr(z), d)
    slope = stats.norm.pdf(z) / (2 * chi * stats.chi2.pdf(chi, d))
    return Radial(Splines(np.zeros(1, int), z, np.log(chi) / 2, slope, np.full((1, 2), 1e-6)), fitted, d)
