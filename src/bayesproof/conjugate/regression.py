"""Linear regression with known noise or a Normal-Gamma prior.

Everything goes through QR factors. The normal equations square the condition number, which
ruins polynomials in raw years.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from bayesproof import inputs
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.special import LOG_2PI, gamma_logpdf, ratio
from bayesproof.errors import InputError
from bayesproof.inputs import Array


def polynomial_design(x: Any, degree: int) -> Array:
    """Columns 1, x, …, x^degree, in floats: integer powers overflow silently."""
    powers = np.arange(inputs.whole_number("degree", degree, at_least=0) + 1)
    with np.errstate(over="ignore"):
        return inputs.finite("x ** degree", inputs.finite("x", x)[..., None] ** powers)


def precision_root(mean: Any, covariance: Any) -> Array:
    """A matrix whose Gram matrix is the inverse of `covariance`."""
    mean, covariance = inputs.finite("mean", mean), inputs.finite("covariance", covariance)
    if not mean.ndim:
        raise InputError("`mean` needs an entry for each coefficient.")
    if covariance.ndim < 2:
        variances = inputs.aligned(mean=mean, covariance=inputs.positive("covariance", covariance))[1]
        return np.eye(mean.shape[-1]) / np.sqrt(variances)[..., None]
    inputs.require("covariance", covariance, np.isclose(covariance, covariance.mT), "be symmetric")
    try:
        return np.linalg.inv(np.linalg.cholesky(covariance))
    except np.linalg.LinAlgError:
        raise InputError("`covariance` must be positive definite.") from None


def _triangle(*blocks: Array) -> Array:
    """The square R factor of the blocks stacked by rows."""
    groups = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    width = blocks[0].shape[-1]
    # Rows of zeros keep R square when there are few observations.
    rows = [np.broadcast_to(b, groups + b.shape[-2:]) for b in (*blocks, np.zeros((width, width)))]
    return np.linalg.qr(np.concatenate(rows, axis=-2), mode="r")


def _beside(matrix: Array, column: Array) -> Array:
    rows = np.broadcast_shapes(matrix.shape[:-1], column.shape)
    wide = np.broadcast_to(matrix, (*rows, matrix.shape[-1]))
    return np.concatenate([wide, np.broadcast_to(column, rows)[..., None]], axis=-1)


def _has_full_rank(root: Array) -> Array:
    pivots = np.abs(np.diagonal(root, axis1=-2, axis2=-1))
    return (pivots > 1e-14 * np.linalg.norm(root, axis=-2)).all(-1)


def _solve(root: Array, vector: Array) -> Array:
    """root⁻¹ vector, or a least-squares solution where the triangular `root` is singular."""
    if _has_full_rank(root).all():
        return np.linalg.solve(root, vector[..., None])[..., 0]
    return np.matvec(np.linalg.pinv(root), vector)


@dataclass(frozen=True, eq=False)
class LeastSquares(Statistics):
    """A regression reduced to |y − Xw|² = |root (w − anchor) − rotated|² + `residual_squares`."""

    n: int
    root: Array
    anchor: Array
    rotated: Array
    residual_squares: Array

    @classmethod
    def of(cls, data: Any, design: Any) -> Self:
        inputs.same_index(data=data, design=design)
        y, design = np.atleast_1d(inputs.finite("data", data)), inputs.finite("design", design)
        if design.shape[-2:-1] != y.shape[-1:]:
            raise InputError(f"`design` has shape {design.shape}, but needs a row for each of `data` {y.shape}.")
        # Factor the residuals of a rough fit, so that a large offset in y costs no digits.
        step = max(1, y.shape[-1] // (200 * design.shape[-1]))
        rough = _triangle(_beside(design[..., ::step, :], y[..., ::step]))
        anchor = np.matvec(np.linalg.pinv(rough[..., :-1, :-1], rtol=1e-8), rough[..., :-1, -1])
        r = _triangle(_beside(design, y - np.matvec(design, anchor)))
        return cls(y.shape[-1], r[..., :-1, :-1], anchor, r[..., :-1, -1], r[..., -1, -1] ** 2)

    def squares_about(self, w: Array) -> Array:
        return ((np.matvec(self.root, w - self.anchor) - self.rotated) ** 2).sum(-1) + self.residual_squares

    def log_likelihood(self, point: Point) -> Array:
        tau = point["tau"]
        return 0.5 * (self.n * (np.log(tau) - LOG_2PI) - tau * self.squares_about(point["w"]))

    def ml(self) -> Point:
        w = self.anchor + _solve(self.root, self.rotated)
        identified = _has_full_rank(self.root)
        tau = ratio(self.n * (self.n > w.shape[-1]), self.residual_squares)
        return {"w": np.where(identified[..., None], w, np.nan), "tau": np.where(tau > 0, tau, np.nan)[()]}


@dataclass(frozen=True, eq=False)
class _Coefficients(Family[LeastSquares]):
    """w ~ Normal(mean, (rootᵀ root)⁻¹ / scale), where the subclass says what the scale is."""

    mean: Array
    root: Array
    statistics_type = LeastSquares

    def __post_init__(self) -> None:
        validate(self, mean=inputs.finite)
        root = inputs.finite("root", self.root)
        if not np.ndim(self.mean) or root.shape[-2:] != self.mean.shape[-1:] * 2:
            raise InputError(f"`mean` has shape {np.shape(self.mean)}, which does not fit `root` {root.shape}.")
        object.__setattr__(self, "root", _triangle(root) if np.tril(root, -1).any() else root)

    @property
    def is_proper(self) -> bool:
        return bool(_has_full_rank(self.root).all())

    def _summarise(self, data: Any, design: Any = None) -> LeastSquares:  # type: ignore[override]
        return LeastSquares.of(data, self._design(design))

    def _design(self, design: Any) -> Any:
        if np.shape(design)[-1:] != self.mean.shape[-1:]:
            raise InputError(f"`design` needs a column for each of the {self.mean.shape[-1]} coefficients.")
        return design

    def _combine(self, data: LeastSquares, weight: Array) -> tuple[Array, Array, Array]:
        """The posterior's mean and root, and the squares left over, with the data's rows times `weight`."""
        r = _triangle(
            _beside(data.root, data.rotated) * np.asarray(weight)[..., None, None],
            _beside(self.root, np.matvec(self.root, self.mean - data.anchor)),
        )
        root = r[..., :-1, :-1]
        mean = data.anchor + _solve(root, r[..., :-1, -1])
        return mean, root, r[..., -1, -1] ** 2 + weight**2 * data.residual_squares

    def leverage(self, design: Array) -> Array:
        """xᵀ (rootᵀ root)⁻¹ x for each row x."""
        self._require_proper("distribution")
        return ((design @ np.linalg.inv(self.root)) ** 2).sum(-1)

    def _log_normal(self, w: Array, scale: Array) -> Array:
        self._require_proper("density")
        log_det = np.log(np.abs(np.diagonal(self.root, axis1=-2, axis2=-1))).sum(-1)
        squares = (np.matvec(self.root, w - self.mean) ** 2).sum(-1)
        return log_det + 0.5 * (self.mean.shape[-1] * (np.log(scale) - LOG_2PI) - scale * squares)

    def _deviations(self, size: int, rng: np.random.Generator) -> Array:
        self._require_proper("draws")
        groups = np.broadcast_shapes(self.mean.shape, self.root.shape[:-1])
        return np.matvec(np.linalg.inv(self.root), rng.standard_normal((size, *groups)))

    def _rows(self, design: Any) -> tuple[Array, Array]:
        """The mean and the leverage of new rows."""
        design = inputs.finite("design", self._design(design))
        rows = np.atleast_2d(design)
        mean, leverage = np.matvec(rows, self.mean), self.leverage(rows)
        return (mean, leverage) if design.ndim > 1 else (mean[..., 0], leverage[..., 0])


@dataclass(frozen=True, eq=False)
class LinearRegression(_Coefficients):
    """w ~ Normal(mean, (rootᵀ root)⁻¹), y ~ Normal(design w, noise_sd²). A root of zeros is the flat prior.

    Pass the predictors as `design=`, one row an observation.
    """

    noise_sd: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, noise_sd=inputs.positive)

    @classmethod
    def from_covariance(cls, mean: Any, covariance: Any, noise_sd: Any) -> Self:
        """`covariance` is a matrix, a vector of variances, or one variance for all."""
        return cls(mean, precision_root(mean, covariance), noise_sd)

    def _update(self, statistics: LeastSquares) -> Self:
        mean, root, _ = self._combine(statistics, 1 / self.noise_sd)
        return replace(self, mean=mean, root=root)

    def ml(self, data: Any, **known: Any) -> Point:
        return {"w": super().ml(data, **known)["w"]}

    def marginals(self) -> dict[str, Any]:
        return {"w": stats.norm(self.mean, np.sqrt(self.leverage(np.eye(self.mean.shape[-1]))))}

    def log_density(self, point: Point) -> Array:
        return self._log_normal(point["w"], np.ones(()))

    def centre(self) -> Point:
        return {"w": self.mean, "tau": self.noise_sd**-2.0}

    def mode(self) -> Point:
        return {"w": np.where(_has_full_rank(self.root)[..., None], self.mean, np.nan)}

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        return {"w": self.mean + self._deviations(size, inputs.generator(random_seed))}

    def predictive(self, design: Any) -> Any:  # type: ignore[override]
        """The response at each row of `design`."""
        mean, leverage = self._rows(design)
        noise = self.noise_sd[..., None] if np.ndim(design) > 1 else self.noise_sd
        return stats.norm(mean, np.sqrt(leverage + noise**2))


@dataclass(frozen=True, eq=False)
class NormalGammaRegression(_Coefficients):
    """tau ~ Gamma(shape, rate), w | tau ~ Normal(mean, (tau rootᵀ root)⁻¹), y ~ Normal(design w, 1/tau).

    Pass the predictors as `design=`, one row an observation.
    """

    shape: Array
    rate: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        validate(self, shape=inputs.positive, rate=inputs.positive)

    @classmethod
    def from_covariance(cls, mean: Any, covariance: Any, shape: Any, rate: Any) -> Self:
        """`covariance` is in units of the noise variance: a matrix, a vector, or one value for all."""
        return cls(mean, precision_root(mean, covariance), shape, rate)

    def _update(self, statistics: LeastSquares) -> Self:
        mean, root, squares = self._combine(statistics, np.ones(()))
        return type(self)(mean, root, self.shape + statistics.n / 2, self.rate + squares / 2)

    def marginals(self) -> dict[str, Any]:
        variances = self.leverage(np.eye(self.mean.shape[-1])) * (self.rate / self.shape)[..., None]
        return {
            "w": stats.t(2 * self.shape[..., None], self.mean, np.sqrt(variances)),
            "tau": stats.gamma(self.shape, scale=1 / self.rate),
        }

    def log_density(self, point: Point) -> Array:
        return gamma_logpdf(point["tau"], self.shape, self.rate) + self._log_normal(point["w"], point["tau"])

    def centre(self) -> Point:
        return {"w": self.mean, "tau": self.shape / self.rate}

    def mode(self) -> Point:
        power = self.shape + self.mean.shape[-1] / 2 - 1
        return {"w": self.mean, "tau": np.where(power > 0, power / self.rate, np.nan)[()]}

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        rng = inputs.generator(random_seed)
        deviations = self._deviations(size, rng)
        tau = rng.gamma(self.shape, 1 / self.rate, size=deviations.shape[:-1])
        return {"w": self.mean + deviations / np.sqrt(tau)[..., None], "tau": tau}

    def predictive(self, design: Any) -> Any:  # type: ignore[override]
        """The response at each row of `design`."""
        mean, leverage = self._rows(design)
        shape, rate = (v[..., None] if np.ndim(design) > 1 else v for v in (self.shape, self.rate))
        return stats.t(2 * shape, mean, np.sqrt((1 + leverage) * rate / shape))
