"""Multivariate normal data, one observation in each row: covariance known, or under a Normal-Wishart prior."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

from bayesproof import inputs
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.regression import precision_root
from bayesproof.conjugate.special import LOG_2PI, ratio
from bayesproof.errors import InputError
from bayesproof.inputs import Array


def _outer(x: Array) -> Array:
    return x[..., :, None] * x[..., None, :]


def _log_normal(count: Any, scatter: Array, precision: Array) -> Array:
    """Of `count` vectors whose outer products about the mean sum to `scatter`."""
    log_det = np.linalg.slogdet(precision)[1] - precision.shape[-1] * LOG_2PI
    return 0.5 * (count * log_det - (scatter * precision).sum((-2, -1)))


def _check_matrices(record: Any, *names: str) -> None:
    validate(record, mean=inputs.finite)
    for name in names:
        matrix = inputs.finite(name, getattr(record, name))
        if not np.ndim(record.mean) or matrix.shape[-2:] != record.mean.shape[-1:] * 2:
            raise InputError(f"`{name}` has shape {matrix.shape}, which does not fit `mean` {np.shape(record.mean)}.")
        precision_root(record.mean, matrix)
        object.__setattr__(record, name, matrix)


def _one_group(mean: Array) -> None:
    if mean.ndim > 1:
        raise InputError("A multivariate predictive is given for one group at a time.")


@dataclass(frozen=True, eq=False)
class Scatter(Statistics):
    """Sample size, mean vector, and sum of outer products about that mean."""

    n: int
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, data: Any, width: int) -> Self:
        x = inputs.finite("data", data)
        x = x.reshape(0, width) if x.shape == (0,) else np.atleast_2d(x)
        if x.shape[-1] != width:
            raise InputError(f"`data` must have {width} columns, but has shape {x.shape}.")
        mean = x.sum(-2) / max(x.shape[-2], 1)
        centred = x - mean[..., None, :]
        return cls(x.shape[-2], mean, centred.mT @ centred)

    def log_likelihood(self, point: Point) -> Array:
        return _log_normal(self.n, self.scatter + self.n * _outer(self.mean - point["mu"]), point["precision"])

    def ml(self) -> Point:
        exists = self.n > self.mean.shape[-1]
        precision = self.n * np.linalg.inv(self.scatter) if exists else np.full(self.scatter.shape, np.nan)
        return {"mu": self.mean if self.n else self.mean * np.nan, "precision": precision}


@dataclass(frozen=True, eq=False)
class MvNormalMean(Family[Scatter]):
    """mu ~ MvNormal(mean, covariance), x ~ MvNormal(mu, noise_covariance). Precision matrices add."""

    mean: Array
    covariance: Array
    noise_covariance: Array
    statistics_type = Scatter

    def __post_init__(self) -> None:
        _check_matrices(self, "covariance", "noise_covariance")

    def _summarise(self, data: Any) -> Scatter:  # type: ignore[override]
        return Scatter.of(data, self.mean.shape[-1])

    def _update(self, statistics: Scatter) -> Self:
        gain = np.linalg.solve(self.noise_covariance + statistics.n * self.covariance, self.covariance).mT
        covariance = gain @ self.noise_covariance
        mean = self.mean + statistics.n * np.matvec(gain, statistics.mean - self.mean)
        return replace(self, mean=mean, covariance=(covariance + covariance.mT) / 2)

    def ml(self, data: Any, **known: Any) -> Point:
        return {"mu": super().ml(data, **known)["mu"]}

    def marginals(self) -> dict[str, Any]:
        return {"mu": stats.norm(self.mean, np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1)))}

    def log_density(self, point: Point) -> Array:
        return _log_normal(1, _outer(point["mu"] - self.mean), np.linalg.inv(self.covariance))

    def centre(self) -> Point:
        return {"mu": self.mean, "precision": np.linalg.inv(self.noise_covariance)}

    def mode(self) -> Point:
        return {"mu": self.mean}

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        noise = inputs.generator(random_seed).standard_normal((size, *self.mean.shape))
        return {"mu": self.mean + np.matvec(np.linalg.cholesky(self.covariance), noise)}

    def predictive(self) -> Any:  # type: ignore[override]
        _one_group(self.mean)
        return stats.multivariate_normal(self.mean, self.covariance + self.noise_covariance)


def wishart_logpdf(x: Array, df: Array, scale: Array) -> Array:
    width = scale.shape[-1]
    normaliser = df / 2 * np.linalg.slogdet(2 * scale)[1] + special.multigammaln(df / 2, width)
    return (df - width - 1) / 2 * np.linalg.slogdet(x)[1] - (np.linalg.inv(scale) * x).sum((-2, -1)) / 2 - normaliser


@dataclass(frozen=True, eq=False)
class NormalWishart(Family[Scatter]):
    """precision ~ Wishart(df, scale), mu ~ MvNormal(mean, (kappa precision)⁻¹), x ~ MvNormal(mu, precision⁻¹).

    The posterior has kappa + n, df + n and scale⁻¹ + S + kappa n (x̄ − mean)(x̄ − mean)ᵀ / (kappa + n).
    """

    mean: Array
    kappa: Array
    df: Array
    scale: Array
    statistics_type = Scatter

    def __post_init__(self) -> None:
        _check_matrices(self, "scale")
        validate(self, kappa=inputs.positive, df=inputs.finite)
        inputs.require("df", self.df, self.df > self.mean.shape[-1] - 1, "exceed the dimension less 1")

    def _summarise(self, data: Any) -> Scatter:  # type: ignore[override]
        return Scatter.of(data, self.mean.shape[-1])

    def _update(self, statistics: Scatter) -> Self:
        kappa, gap = self.kappa + statistics.n, statistics.mean - self.mean
        weight = np.asarray(ratio(np.asarray(statistics.n), kappa))[..., None]
        scale = np.linalg.inv(
            np.linalg.inv(self.scale) + statistics.scatter + (self.kappa[..., None] * weight)[..., None] * _outer(gap)
        )
        return type(self)(self.mean + weight * gap, kappa, self.df + statistics.n, (scale + scale.mT) / 2)

    def _student(self, relative_variance: Array) -> Any:
        _one_group(self.mean)
        df = self.df - len(self.mean) + 1
        return stats.multivariate_t(self.mean, np.linalg.inv(self.scale) * relative_variance / df, df)

    def marginals(self) -> dict[str, Any]:
        joint = self._student(1 / self.kappa)
        return {
            "mu": stats.t(joint.df, self.mean, np.sqrt(np.diag(joint.shape))),
            "precision": stats.wishart(self.df, self.scale),
        }

    def log_density(self, point: Point) -> Array:
        normal = _log_normal(1, _outer(point["mu"] - self.mean), self.kappa[..., None, None] * point["precision"])
        return normal + wishart_logpdf(point["precision"], self.df, self.scale)

    def centre(self) -> Point:
        return {"mu": self.mean, "precision": self.df[..., None, None] * self.scale}

    def mode(self) -> Point:
        excess = self.df - self.mean.shape[-1]
        return {
            "mu": self.mean,
            "precision": np.where(excess > 0, excess, np.nan)[..., None, None] * self.scale,
        }

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        rng = inputs.generator(random_seed)
        precision = self.marginals()["precision"].rvs(size, random_state=rng).reshape(size, *self.scale.shape)
        noise = rng.standard_normal((size, len(self.mean), 1))
        return {
            "mu": self.mean + np.linalg.solve(np.linalg.cholesky(self.kappa * precision).mT, noise)[..., 0],
            "precision": precision,
        }

    def predictive(self) -> Any:  # type: ignore[override]
        return self._student(1 + 1 / self.kappa)
