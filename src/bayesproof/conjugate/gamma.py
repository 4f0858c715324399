"""Likelihoods of the form λ^events · exp(−λ · exposure), under a Gamma prior on λ."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

from bayesproof import inputs
from bayesproof.conjugate.distributions import log_lomax, negative_binomial
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.special import LOG_2PI, deviance, gamma_logpdf, poisson_logpmf, ratio
from bayesproof.inputs import Array


@dataclass(frozen=True, eq=False)
class Events(Statistics):
    """Total events and total exposure.

    The likelihood is exp(`log_constant`) λ^events exp(−λ exposure). Where that constant is too large
    to hold its digits, give `log_peak` instead: the log likelihood at its maximum.
    """

    events: Array
    exposure: Array
    log_constant: Array | float = 0.0
    log_peak: Array | None = None

    def __post_init__(self) -> None:
        validate(self, events=inputs.non_negative, exposure=inputs.non_negative)

    def log_likelihood(self, point: Point) -> Array:
        lam = point["lam"]
        if self.log_peak is not None:
            return self.log_peak - deviance(self.events, self.exposure * lam)
        return self.log_constant + special.xlogy(self.events, lam) - self.exposure * lam

    def ml(self) -> Point:
        return {"lam": ratio(self.events, self.exposure)}


@dataclass(frozen=True, eq=False)
class GammaRate(Family[Events]):
    """λ ~ Gamma(shape, rate). The posterior is Gamma(shape + events, rate + exposure).

    shape = rate = 0 is the improper scale-invariant prior 1/λ.
    """

    shape: Array
    rate: Array
    statistics_type = Events

    def __post_init__(self) -> None:
        validate(self, shape=inputs.non_negative, rate=inputs.non_negative)

    @property
    def is_proper(self) -> bool:
        return bool(np.all(self.shape > 0) and np.all(self.rate > 0))

    def _update(self, statistics: Events) -> Self:
        inputs.aligned(shape=self.shape, data=statistics.events)
        return replace(self, shape=self.shape + statistics.events, rate=self.rate + statistics.exposure)

    def marginals(self) -> dict[str, Any]:
        self._require_proper("distribution")
        return {"lam": stats.gamma(self.shape, scale=1 / self.rate)}

    def log_density(self, point: Point) -> Array:
        self._require_proper("density")
        return gamma_logpdf(point["lam"], self.shape, self.rate)

    def centre(self) -> Point:
        return {"lam": ratio(self.shape, self.rate)}

    def mode(self) -> Point:
        return {"lam": np.where(self.shape >= 1, ratio(self.shape - 1, self.rate), np.nan)[()]}


class PoissonGamma(GammaRate):
    """x ~ Poisson(λ · exposure). The predictive is negative binomial."""

    def _summarise(self, data: Any, exposure: Any = 1.0) -> Events:  # type: ignore[override]
        inputs.same_index(data=data, exposure=exposure)
        counts, exposure = inputs.aligned(
            data=np.atleast_1d(inputs.counts("data", data)), exposure=inputs.positive("exposure", exposure)
        )
        events, total = counts.sum(-1), exposure.sum(-1)
        fitted = ratio(events, total, 0.0)[..., None] * exposure
        return Events(events, total, log_peak=poisson_logpmf(counts, fitted).sum(-1))

    def predictive(self, exposure: Any = 1.0) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return negative_binomial(self.shape, inputs.positive("exposure", exposure) * self.shape / self.rate)


class ExponentialGamma(GammaRate):
    """x ~ Exponential(rate λ). The predictive is Lomax."""

    def _summarise(self, data: Any) -> Events:  # type: ignore[override]
        times = np.atleast_1d(inputs.non_negative("data", data))
        return Events(np.asarray(times.shape[-1]), times.sum(-1))

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return stats.lomax(self.shape, scale=self.rate)


@dataclass(frozen=True, eq=False)
class NormalPrecision(GammaRate):
    """x ~ Normal(mean, variance 1/λ) with the mean known. The predictive is Student's t."""

    mean: Array | float = 0.0

    def __post_init__(self) -> None:
        validate(self, shape=inputs.non_negative, rate=inputs.non_negative, mean=inputs.finite)

    def _summarise(self, data: Any) -> Events:  # type: ignore[override]
        x, mean = inputs.aligned(data=np.atleast_1d(inputs.finite("data", data)), mean=np.asarray(self.mean)[..., None])
        half_n = np.asarray(x.shape[-1] / 2)
        return Events(half_n, ((x - mean) ** 2).sum(-1) / 2, log_constant=-half_n * LOG_2PI)

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return stats.t(2 * self.shape, self.mean, np.sqrt(self.rate / self.shape))


@dataclass(frozen=True, eq=False)
class GammaGamma(GammaRate):
    """x ~ Gamma(data_shape, rate λ) with the shape known. The predictive is beta prime."""

    data_shape: Array

    def __post_init__(self) -> None:
        validate(self, shape=inputs.non_negative, rate=inputs.non_negative, data_shape=inputs.positive)

    def _summarise(self, data: Any) -> Events:  # type: ignore[override]
        x, k = np.atleast_1d(inputs.positive("data", data)), self.data_shape
        constant = (k - 1) * np.log(x).sum(-1) - x.shape[-1] * special.gammaln(k)
        return Events(x.shape[-1] * k, x.sum(-1), constant)

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return stats.betaprime(self.data_shape, self.shape, scale=self.rate)


@dataclass(frozen=True, eq=False)
class GammaPareto(GammaRate):
    """x ~ Pareto(shape λ, minimum) with the minimum known. log(x / minimum) is exponential with rate λ."""

    minimum: Array

    def __post_init__(self) -> None:
        validate(self, shape=inputs.non_negative, rate=inputs.non_negative, minimum=inputs.positive)

    def _summarise(self, data: Any) -> Events:  # type: ignore[override]
        x, least = np.atleast_1d(inputs.positive("data", data)), self.minimum[..., None]
        inputs.require("data", x, x >= least, "be at least `minimum`")
        return Events(np.asarray(x.shape[-1]), np.log(x / least).sum(-1), -np.log(x).sum(-1))

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return log_lomax(self.shape, self.rate, scale=self.minimum)
