"""Posteriors and predictives that SciPy lacks, as SciPy distributions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from bayesproof.conjugate.special import gamma_logpdf, poisson_logpmf
from bayesproof.inputs import Array


class _NegativeBinomial(stats.rv_discrete):
    """By shape and mean. SciPy's takes p = shape / (shape + mean), which rounds to 1 at large shapes."""

    def _argcheck(self, shape: Array, mu: Array) -> Array:
        return (shape > 0) & (mu >= 0)

    def _logpmf(self, k: Array, shape: Array, mu: Array) -> Array:
        scale = (shape + k) / (shape + mu)
        occam = gamma_logpdf(scale, shape, shape) - gamma_logpdf(scale, shape + k, shape + mu)
        return poisson_logpmf(k, mu * scale) + occam

    def _pmf(self, k: Array, shape: Array, mu: Array) -> Array:
        return np.exp(self._logpmf(k, shape, mu))

    def _cdf(self, k: Array, shape: Array, mu: Array) -> Array:
        return special.betaincc(np.floor(k) + 1, shape, mu / (shape + mu))

    def _ppf(self, q: Array, shape: Array, mu: Array) -> Array:
        return stats.nbinom.ppf(q, shape, shape / (shape + mu))

    def _stats(self, shape: Array, mu: Array) -> tuple[Array, Array, None, None]:
        return mu, mu + mu**2 / shape, None, None

    def _rvs(self, shape: Array, mu: Array, size: Any = None, random_state: Any = None) -> Array:
        return random_state.poisson(random_state.gamma(shape, mu / shape, size))


negative_binomial = _NegativeBinomial(name="negative_binomial", shapes="shape, mu")


class _LogLomax(stats.rv_continuous):
    """exp of a Lomax variable: the predictive of Pareto data."""

    def _logpdf(self, x: Array, shape: Array, rate: Array) -> Array:
        return stats.lomax.logpdf(np.log(x), shape, scale=rate) - np.log(x)

    def _pdf(self, x: Array, shape: Array, rate: Array) -> Array:
        return np.exp(self._logpdf(x, shape, rate))

    def _cdf(self, x: Array, shape: Array, rate: Array) -> Array:
        return stats.lomax.cdf(np.log(x), shape, scale=rate)

    def _ppf(self, q: Array, shape: Array, rate: Array) -> Array:
        return np.exp(stats.lomax.ppf(q, shape, scale=rate))

    def _stats(self, shape: Array, rate: Array) -> tuple[float, ...]:
        return np.inf, np.inf, np.nan, np.nan


log_lomax = _LogLomax(a=1.0, name="loglomax", shapes="shape, rate")


class _NegatedLogGamma(stats.rv_continuous):
    """−log of a Gamma variable: the posterior of a log standard deviation."""

    def _logpdf(self, x: Array, c: Array) -> Array:
        return stats.loggamma.logpdf(-x, c)

    def _pdf(self, x: Array, c: Array) -> Array:
        return stats.loggamma.pdf(-x, c)

    def _cdf(self, x: Array, c: Array) -> Array:
        return stats.loggamma.sf(-x, c)

    def _ppf(self, q: Array, c: Array) -> Array:
        return -stats.loggamma.isf(q, c)

    def _stats(self, c: Array) -> tuple[Array, ...]:
        mean, variance, skew, kurtosis = stats.loggamma.stats(c, moments="mvsk")
        return -mean, variance, -skew, kurtosis


negated_log_gamma = _NegatedLogGamma(name="negated_loggamma", shapes="c")


def mixture(weights: Array, components: Sequence[Any]) -> Any:
    """A frozen mixture of scalar SciPy distributions, with `weights` and `components` as attributes."""
    is_discrete = hasattr(components[0], "logpmf")
    ends = np.array([component.support() for component in components])

    def each(method: str, x: Array) -> Array:
        return np.stack([getattr(component, method)(x) for component in components], axis=-1)

    def log_density(self: Any, x: Array) -> Array:
        return special.logsumexp(each("logpmf" if is_discrete else "logpdf", x), b=weights, axis=-1)

    def quantile(self: Any, q: Array) -> Array:
        bounds = each("ppf", q)
        low, high = bounds.min(-1), bounds.max(-1)
        for _ in range(64):
            middle = np.floor((low + high) / 2) if is_discrete else (low + high) / 2
            below = each("cdf", middle) @ weights < q
            low, high = (
                np.where(below, middle + is_discrete, low).clip(max=high),
                np.where(below, high, middle),
            )
        return high

    def moments(self: Any) -> tuple[Any, ...]:
        mean, variance, skew, kurtosis = np.array([c.stats(moments="mvsk") for c in components]).T
        gap, third = mean - weights @ mean, skew * variance**1.5
        spread = weights @ (variance + gap**2)
        fourth = weights @ ((kurtosis + 3) * variance**2 + 4 * gap * third + 6 * gap**2 * variance + gap**4)
        return (
            weights @ mean,
            spread,
            weights @ (third + 3 * gap * variance + gap**3) / spread**1.5,
            fourth / spread**2 - 3,
        )

    kind = "pmf" if is_discrete else "pdf"
    methods = {
        f"_log{kind}": log_density,
        f"_{kind}": lambda self, x: np.exp(log_density(self, x)),
        "_cdf": lambda self, x: each("cdf", x) @ weights,
        "_sf": lambda self, x: each("sf", x) @ weights,
        "_ppf": quantile,
        "_stats": moments,
    }
    family = type("Mixture", (stats.rv_discrete if is_discrete else stats.rv_continuous,), methods)
    frozen = family(a=ends.min(), b=ends.max(), name="mixture")()
    frozen.weights, frozen.components = weights, components
    return frozen


def interval_mass(distribution: Any, low: Any, high: Any) -> Array:
    """From whichever tail is nearer, so that a far interval keeps its digits; or from the density, if it is narrow."""
    above = distribution.sf(low)
    mass = np.where(above < 0.5, above - distribution.sf(high), distribution.cdf(high) - distribution.cdf(low))
    is_lost = mass < 1e-6 * np.minimum(above, 1 - above)
    if not is_lost.any():
        return mass[()]
    with np.errstate(invalid="ignore"):
        first, middle, last = (distribution.pdf(x) for x in (low, (low + high) / 2, high))
        is_straight = np.abs(first + last - 2 * middle) < 1e-9 * middle
        return np.where(is_lost & is_straight, middle * (high - low), mass)[()]


def truncated(base: Any, low: float, high: float) -> Any:
    """A frozen scalar SciPy distribution, restricted to an interval."""
    low, high = max(low, base.support()[0]), min(high, base.support()[1])
    mass = interval_mass(base, low, high)

    def quantile(self: Any, q: Array) -> Array:
        x = base.isf(base.sf(low) - q * mass) if base.sf(low) < 0.5 else base.ppf(base.cdf(low) + q * mass)
        return np.clip(x, low, high)

    def moments(self: Any) -> tuple[Any, ...]:
        # The tanh-sinh rule over the quantiles, which no narrow peak can slip through.
        t = np.linspace(-3, 3, 241)
        q = special.expit(np.pi * np.sinh(t))
        x, weight = quantile(self, q), q * (1 - q) * np.cosh(t)
        weight, x = (weight / weight.sum())[np.isfinite(x)], x[np.isfinite(x)]
        second, third, fourth = (weight @ (x - weight @ x) ** power for power in (2, 3, 4))
        found = np.array([weight @ x, second, third / second**1.5, fourth / second**2 - 3])
        return tuple(
            found if np.isfinite(high - low) else np.where(np.isfinite(base.stats(moments="mvsk")), found, np.inf)
        )

    methods = {
        "_logpdf": lambda self, x: base.logpdf(x) - np.log(mass),
        "_pdf": lambda self, x: base.pdf(x) / mass,
        "_cdf": lambda self, x: interval_mass(base, low, x) / mass,
        "_sf": lambda self, x: interval_mass(base, x, high) / mass,
        "_ppf": quantile,
        "_stats": moments,
    }
    return type("Truncated", (stats.rv_continuous,), methods)(a=low, b=high, name=f"truncated_{base.dist.name}")()
