"""Exponential-family likelihoods in two standard forms.

Recognising a conjugate pair and reducing data to sufficient statistics both start from these.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import special, stats

from bayesproof.conjugate.distributions import log_lomax, negative_binomial
from bayesproof.conjugate.special import LOG_2PI, multinomial_logpmf, pair, poisson_logpmf
from bayesproof.graph.declared import Declared
from bayesproof.graph.variables import Observed, family, parameters
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Power:
    """The sum of events × log(rate) − exposure × rate, with the three broadcast together."""

    rate: Variable
    events: Any
    exposure: Any = 0.0


@dataclass(frozen=True)
class Gaussian:
    """Independent normal data."""

    data: Array
    mean: Variable
    sd: Variable


@dataclass(frozen=True)
class Form:
    """A log likelihood: its `powers`, its `gaussian` part and a constant."""

    shape: tuple[int, ...]
    powers: list[Power] = field(default_factory=list)
    gaussian: Gaussian | None = None
    constant: Callable[[], Any] = lambda: 0.0
    #: The rates are probabilities of exclusive outcomes.
    is_categorical: bool = False
    #: The whole log likelihood from the rates' values, for where the sum above would cancel.
    stable: Callable[..., Array] | None = None
    #: The predictive: from each rate's Dirichlet weight, from the Gamma shape and rate, or from a
    #: Gaussian's degrees of freedom, location and scale.
    predictive: Callable[..., Any] | None = None


class _DependsOnVariablesError(Exception):
    pass


def _tosses(y: Array, p: Variable, successes: Any, failures: Any, **rest: Any) -> Form:
    return Form(y.shape, [Power(p, successes), Power(1 - p, failures)], is_categorical=True, **rest)


def _bernoulli(y: Array, fixed: Callable[[Variable], Array], p: Variable) -> Form:
    return _tosses(y, p, y, 1 - y, predictive=lambda a, b: stats.bernoulli(a / (a + b)))


def _binomial(y: Array, fixed: Callable[[Variable], Array], trials: Variable, p: Variable) -> Form:
    n = fixed(trials)
    return _tosses(
        y,
        p,
        y,
        n - y,
        constant=lambda: -np.log1p(n) - special.betaln(y + 1, n - y + 1),
        stable=lambda p, q: multinomial_logpmf(pair(y, n - y), pair(p, q)),
        predictive=lambda a, b: stats.betabinom(_single(n).astype(int), a, b),
    )


def _geometric(y: Array, fixed: Callable[[Variable], Array], p: Variable) -> Form:
    return _tosses(y, p, 1.0, y - 1, predictive=lambda a, b: stats.betanbinom(1, a, b, loc=1))


def _negative_binomial(y: Array, fixed: Callable[[Variable], Array], successes: Variable, p: Variable) -> Form:
    n = fixed(successes)
    return _tosses(
        y,
        p,
        n,
        y,
        constant=lambda: -np.log(n + y) - special.betaln(n, y + 1),
        predictive=lambda a, b: stats.betanbinom(_single(n).astype(int), a, b) if (n % 1 == 0).all() else None,
    )


def _categorical(y: Array, fixed: Callable[[Variable], Array], p: Variable) -> Form:
    rows = [
        0 if length == 1 else np.indices(y.shape, sparse=True)[axis] for axis, length in enumerate(p.type.shape[:-1])
    ]
    chosen = p[(*rows, y.astype(int))] if y.ndim else p[int(y)]
    # The second power adds nothing to the sum. It brings every category's weight to the predictive.
    return Form(y.shape, [Power(chosen, 1.0), Power(p, 0.0)], is_categorical=True, predictive=_next_category)


def _next_category(_: Array, weights: Array) -> Any:
    if weights.size != weights.shape[-1]:
        return None
    return stats.rv_discrete(name="categorical", values=(np.arange(weights.size), weights.ravel() / weights.sum()))()


def _multinomial(y: Array, fixed: Callable[[Variable], Array], trials: Variable, p: Variable) -> Form:
    n = fixed(trials)

    def predictive(weights: Array) -> Any:
        shared = weights.size == weights.shape[-1]
        return stats.dirichlet_multinomial(weights.ravel() if shared else weights, _single(n).astype(int))

    return Form(
        y.shape,
        [Power(p, y)],
        constant=lambda: special.gammaln(y.sum(-1, keepdims=True) + 1) / y.shape[-1] - special.gammaln(y + 1),
        is_categorical=True,
        stable=lambda p: multinomial_logpmf(y, p),
        predictive=predictive,
    )


def _poisson(y: Array, fixed: Callable[[Variable], Array], mean: Variable) -> Form:
    return Form(
        y.shape,
        [Power(mean, y, 1.0)],
        constant=lambda: -special.gammaln(y + 1),
        stable=lambda mean: poisson_logpmf(y, mean),
        predictive=lambda shape, rate: negative_binomial(shape, shape / rate),
    )


def _exponential(y: Array, fixed: Callable[[Variable], Array], scale: Variable) -> Form:
    return Form(y.shape, [Power(1 / scale, 1.0, y)], predictive=lambda shape, rate: stats.lomax(shape, scale=rate))


def _gamma_like(y: Array, fixed: Callable[[Variable], Array], alpha: Variable, rate: Variable, sign: int) -> Form:
    """Gamma data (sign 1), or their reciprocals (sign −1)."""
    try:
        a = fixed(alpha)
    except _DependsOnVariablesError:
        normaliser = pt.exp(alpha * pt.log(rate) - pt.gammaln(alpha))
        powers = [Power(rate, 0.0, y**sign), Power(alpha, 0.0, -sign * np.log(y)), Power(normaliser, 1.0)]
        return Form(y.shape, powers, constant=lambda: -np.log(y))

    def predictive(shape: Array, rate: Array) -> Any:
        return (
            stats.betaprime(_single(a), shape, scale=rate)
            if sign > 0
            else stats.betaprime(shape, _single(a), scale=1 / rate)
        )

    constant = lambda: special.xlogy(sign * a - 1, y) - special.gammaln(a)  # noqa: E731
    return Form(y.shape, [Power(rate, a, y**sign)], constant=constant, predictive=predictive)


def _beta(y: Array, fixed: Callable[[Variable], Array], a: Variable, b: Variable) -> Form:
    powers = [
        Power(a, 0.0, -np.log(y)),
        Power(b, 0.0, -np.log1p(-y)),
        Power(pt.exp(pt.gammaln(a + b) - pt.gammaln(a) - pt.gammaln(b)), 1.0),
    ]
    return Form(y.shape, powers, constant=lambda: -np.log(y) - np.log1p(-y))


def _pareto(y: Array, fixed: Callable[[Variable], Array], alpha: Variable, minimum: Variable) -> Form:
    m = fixed(minimum)
    return Form(
        y.shape,
        [Power(alpha, 1.0, np.log(y / m))],
        constant=lambda: -np.log(y),
        predictive=lambda shape, rate: log_lomax(shape, rate, scale=_single(m)),
    )


def _laplace(y: Array, fixed: Callable[[Variable], Array], centre: Variable, scale: Variable) -> Form:
    return Form(y.shape, [Power(1 / scale, 1.0, np.abs(y - fixed(centre)))], constant=lambda: -np.log(2))


def _half_normal(y: Array, fixed: Callable[[Variable], Array], start: Variable, sd: Variable) -> Form:
    powers = [Power(sd**-2.0, 0.5, (y - fixed(start)) ** 2 / 2)]
    return Form(y.shape, powers, constant=lambda: np.log(2) - LOG_2PI / 2)


def student_or_normal(df: Array, loc: Array, scale: Array) -> Any:
    return stats.norm(loc, scale) if np.isinf(df).all() else stats.t(df, loc, scale)


def _normal(y: Array, fixed: Callable[[Variable], Array], mean: Variable, sd: Variable) -> Form:
    return Form(y.shape, gaussian=Gaussian(y, mean, sd), predictive=student_or_normal)


def _log_normal(y: Array, fixed: Callable[[Variable], Array], mean: Variable, sd: Variable) -> Form:
    def predictive(df: Array, loc: Array, scale: Array) -> Any:
        return stats.lognorm(scale, scale=np.exp(loc)) if np.isinf(df).all() else None

    return Form(y.shape, gaussian=Gaussian(np.log(y), mean, sd), constant=lambda: -np.log(y), predictive=predictive)


def _single(array: Array) -> Array:
    """The one value that fills the array, or else the array."""
    return array.flat[0] if array.size and (array == array.flat[0]).all() else array


_FORMS: dict[str, Callable[..., Form]] = {
    "Bernoulli": _bernoulli,
    "Beta": _beta,
    "Binomial": _binomial,
    "Categorical": _categorical,
    "Exponential": _exponential,
    "Gamma": lambda y, fixed, alpha, scale: _gamma_like(y, fixed, alpha, 1 / scale, 1),
    "Geometric": _geometric,
    "HalfNormal": _half_normal,
    "InvGamma": lambda y, fixed, alpha, beta: _gamma_like(y, fixed, alpha, beta, -1),
    "Laplace": _laplace,
    "LogNormal": _log_normal,
    "Multinomial": _multinomial,
    "NegBinomial": _negative_binomial,
    "Normal": _normal,
    "Pareto": _pareto,
    "Poisson": _poisson,
}


def standard_form(declared: Declared, observed: Observed) -> Form | None:
    def fixed(parameter: Variable) -> Array:
        value = declared.constant(parameter)
        if value is None:
            raise _DependsOnVariablesError
        return np.asarray(value, float)

    build = _FORMS.get(family(observed.rv))
    try:
        with np.errstate(all="ignore"):
            return build and build(observed.data.astype(float, copy=False), fixed, *parameters(observed.rv))
    except _DependsOnVariablesError:
        return None


def total(values: Any, shape: tuple[int, ...]) -> float:
    """The sum of `values` broadcast to `shape`, without forming that array."""
    size = np.prod(np.broadcast_shapes(np.shape(values), shape))
    return float(np.sum(values) * (size / np.size(values))) if size else 0.0
