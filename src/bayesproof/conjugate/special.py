"""Log-Gamma arithmetic that does not cancel, in the saddle-point form of Loader (2000).

A difference of log-Gammas near 1e15 has no correct digits. Split into a deviance and a small
remainder, each part is of the size of the answer.
"""

import numpy as np
from scipy import special

from bayesproof.inputs import Array

LOG_2PI = float(np.log(2 * np.pi))


def stirling_remainder(x: Array) -> Array:
    """log Γ(x) − (x log x − x), for x > 0."""
    small, large = np.minimum(x, 30.0), np.maximum(x, 30.0)
    s = large**-2.0
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / large + 0.5 * (LOG_2PI - np.log(large))
    return np.where(x < 30, special.gammaln(small) - special.xlogy(small, small) + small, series)


def factorial_remainder(n: Array) -> Array:
    """log n! − (n log n − n), for n ≥ 0."""
    safe = np.where(n > 0, n, 1.0)
    return np.where(n > 0, stirling_remainder(safe) + np.log(safe), 0.0)


def deviance(x: Array, mean: Array) -> Array:
    """x log(x / mean) + mean − x, accurate when the two are close."""
    with np.errstate(invalid="ignore", divide="ignore"):
        v = (x - mean) / (x + mean)
        s = v * v
        series = (x - mean) * v + 2 * x * v * s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s / 11))))
        return np.where(np.abs(v) < 0.03, series, special.kl_div(x, mean))


def poisson_logpmf(count: Array, mean: Array) -> Array:
    return -deviance(count, mean) - factorial_remainder(count)


def multinomial_logpmf(counts: Array, p: Array) -> Array:
    """The categories are on the last axis."""
    total = counts.sum(-1)
    return poisson_logpmf(counts, total[..., None] * p).sum(-1) + factorial_remainder(total)


def gamma_logpdf(x: Array, shape: Array, rate: Array) -> Array:
    return -deviance(shape, rate * x) - stirling_remainder(shape) - np.log(x)


def dirichlet_logpdf(p: Array, alpha: Array) -> Array:
    """The categories are on the last axis."""
    total = alpha.sum(-1)
    return gamma_logpdf(p, alpha, total[..., None]).sum(-1) + stirling_remainder(total)


def normal_logpdf(residual: Array, precision: Array) -> Array:
    return 0.5 * (np.log(precision) - LOG_2PI - precision * residual**2)


def pair(first: Array, second: Array) -> Array:
    """Two arrays as the two categories of a last axis."""
    return np.stack(np.broadcast_arrays(first, second), axis=-1)


def ratio(numerator: Array, denominator: Array, otherwise: Array | float = np.nan) -> Array:
    """numerator / denominator, and `otherwise` where the denominator is not positive."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1.0), otherwise)[()]
