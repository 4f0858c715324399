"""Gaussian data with an unknown mean: variance known, or unknown under a Normal-Gamma prior."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from bayesproof import inputs
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.special import LOG_2PI, gamma_logpdf, normal_logpdf, ratio
from bayesproof.inputs import Array


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    """Sample size, mean, and sum of squares about that mean."""

    n: Array
    mean: Array
    sum_of_squares: Array
    #: Of the transformation that made the data normal, if any.
    log_jacobian: Array | float = 0.0

    def __post_init__(self) -> None:
        validate(self, n=inputs.non_negative, mean=inputs.finite, sum_of_squares=inputs.non_negative)

    @classmethod
    def of(cls, data: Any) -> Self:
        x = np.atleast_1d(inputs.finite("data", data))
        mean = x.sum(-1) / max(x.shape[-1], 1)
        return cls(np.asarray(x.shape[-1]), mean, ((x - mean[..., None]) ** 2).sum(-1))

    def squares_about(self, mu: Array) -> Array:
        return self.sum_of_squares + self.n * (self.mean - mu) ** 2

    def log_likelihood(self, point: Point) -> Array:
        tau = point["tau"]
        return 0.5 * (self.n * (np.log(tau) - LOG_2PI) - tau * self.squares_about(point["mu"])) + self.log_jacobian

    def ml(self) -> Point:
        return {"mu": np.where(self.n > 0, self.mean, np.nan)[()], "tau": ratio(self.n, self.sum_of_squares)}


def _spread(name: str, values: Any) -> Array:
    array = inputs.numbers(name, values)
    inputs.require(name, array, array >= 0, "be positive, 0 (a point prior) or inf (a flat prior)")
    return array


def _blend(prior_mean: Array, data_mean: Array, weight: Array) -> Array:
    """The weighted mean, stepping from the nearer end so that neither end's digits are lost."""
    gap = data_mean - prior_mean
    return np.where(weight < 0.5, prior_mean + weight * gap, data_mean - (1 - weight) * gap)


@dataclass(frozen=True, eq=False)
class NormalMean(Family[Moments]):
    """mu ~ Normal(mean, sd²), x ~ Normal(mu, noise_sd²). Precisions add; the means are weighted by them.

    sd = inf is the flat prior, which has no evidence; sd = 0 is a point prior, which never learns.
    """

    mean: Array
    sd: Array
    noise_sd: Array
    statistics_type = Moments

    def __post_init__(self) -> None:
        validate(self, mean=inputs.finite, sd=_spread, noise_sd=inputs.positive)

    @property
    def is_proper(self) -> bool:
        return bool(np.isfinite(self.sd).all())

    def _summarise(self, data: Any) -> Moments:  # type: ignore[override]
        return Moments.of(data)

    def _update(self, statistics: Moments) -> Self:
        inputs.aligned(mean=self.mean, data=statistics.mean)
        data_precision = statistics.n / self.noise_sd**2
        with np.errstate(divide="ignore"):
            precision = 1 / self.sd**2 + data_precision
            weight = ratio(data_precision, precision, 0.0)
            return replace(self, mean=_blend(self.mean, statistics.mean, weight), sd=precision**-0.5)

    def log_evidence(self, data: Any, **known: Any) -> Array:
        # In terms of the sample mean, which also covers the point prior.
        self._require_proper("evidence")
        moments, tau = self.statistics(data, **known), self.noise_sd**-2.0
        inputs.aligned(mean=self.mean, data=moments.mean)
        growth = moments.n * tau * self.sd**2
        distance = moments.n * tau * (moments.mean - self.mean) ** 2 / (1 + growth)
        return moments.log_likelihood({"mu": moments.mean, "tau": tau}) - 0.5 * (np.log1p(growth) + distance)

    def ml(self, data: Any, **known: Any) -> Point:
        return {"mu": super().ml(data, **known)["mu"]}

    def marginals(self) -> dict[str, Any]:
        self._require_proper("distribution")
        inputs.require("sd", self.sd, self.sd > 0, "be positive for mu to have a density")
        return {"mu": stats.norm(self.mean, self.sd)}

    def log_density(self, point: Point) -> Array:
        return self.marginals()["mu"].logpdf(point["mu"])

    def centre(self) -> Point:
        return {"mu": self.mean, "tau": self.noise_sd**-2.0}

    def mode(self) -> Point:
        return {"mu": np.where(np.isfinite(self.sd), self.mean, np.nan)[()]}

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return stats.norm(self.mean, np.hypot(self.sd, self.noise_sd))


class LogNormalMean(NormalMean):
    """As `NormalMean`, for log x. The evidence is that of x itself."""

    def _summarise(self, data: Any) -> Moments:  # type: ignore[override]
        logs = np.log(np.atleast_1d(inputs.positive("data", data)))
        return replace(Moments.of(logs), log_jacobian=-logs.sum(-1))

    def predictive(self) -> Any:  # type: ignore[override]
        return stats.lognorm(super().predictive().std(), scale=np.exp(self.mean))


@dataclass(frozen=True, eq=False)
class NormalGamma(Family[Moments]):
    """tau ~ Gamma(shape, rate), mu | tau ~ Normal(mean, 1/(kappa tau)), x ~ Normal(mu, 1/tau).

    The posterior has kappa + n, shape + n/2 and rate + SS/2 + kappa n (x̄ − mean)² / (2 (kappa + n)).
    """

    mean: Array
    kappa: Array
    shape: Array
    rate: Array
    statistics_type = Moments

    def __post_init__(self) -> None:
        validate(self, mean=inputs.finite, kappa=inputs.non_negative, shape=inputs.finite, rate=inputs.non_negative)
        allowed = (self.shape > 0) | ((self.rate == 0) & (self.shape >= -0.5))
        inputs.require("shape", self.shape, allowed, "be positive")

    @classmethod
    def invariant(cls) -> Self:
        """The improper prior that is flat in mu and 1/σ in σ."""
        return cls(*np.array([0.0, 0.0, -0.5, 0.0]))

    @property
    def is_proper(self) -> bool:
        return bool(np.all((self.kappa > 0) & (self.shape > 0) & (self.rate > 0)))

    def _summarise(self, data: Any) -> Moments:  # type: ignore[override]
        return Moments.of(data)

    def _update(self, statistics: Moments) -> Self:
        inputs.aligned(mean=self.mean, data=statistics.mean)
        kappa = self.kappa + statistics.n
        weight = ratio(statistics.n, kappa, 0.0)
        squares = statistics.sum_of_squares + self.kappa * weight * (statistics.mean - self.mean) ** 2
        mean = _blend(self.mean, statistics.mean, weight)
        return type(self)(mean, kappa, self.shape + statistics.n / 2, self.rate + squares / 2)

    def _student(self, relative_variance: Array) -> Any:
        return stats.t(2 * self.shape, self.mean, np.sqrt(relative_variance * self.rate / self.shape))

    def marginals(self) -> dict[str, Any]:
        self._require_proper("distribution")
        return {"mu": self._student(1 / self.kappa), "tau": stats.gamma(self.shape, scale=1 / self.rate)}

    def log_density(self, point: Point) -> Array:
        self._require_proper("density")
        tau = point["tau"]
        return gamma_logpdf(tau, self.shape, self.rate) + normal_logpdf(point["mu"] - self.mean, self.kappa * tau)

    def centre(self) -> Point:
        return {"mu": self.mean, "tau": ratio(self.shape, self.rate)}

    def mode(self) -> Point:
        tau = np.where(self.shape > 0.5, ratio(self.shape - 0.5, self.rate), np.nan)
        return {"mu": self.mean, "tau": tau[()]}

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        self._require_proper("draws")
        rng = inputs.generator(random_seed)
        tau = rng.gamma(self.shape, 1 / self.rate, size=(size, *np.shape(self.shape)))
        return {"mu": rng.normal(self.mean, (self.kappa * tau) ** -0.5), "tau": tau}

    def predictive(self) -> Any:  # type: ignore[override]
        self._require_proper("predictive")
        return self._student(1 + 1 / self.kappa)
