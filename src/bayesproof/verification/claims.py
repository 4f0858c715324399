"""A claimed solution, read and checked for sense against its model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import Distribution, as_distribution, log_value
from bayesproof.graph.identity import Points
from bayesproof.graph.variables import Free, family
from bayesproof.inputs import Array
from bayesproof.solution import Solution
from bayesproof.verification.angles import on_circle
from bayesproof.verification.support import is_angle, scalar_range


@dataclass(frozen=True)
class Claim:
    """A `Solution`, checked for sense against the model that it is about."""

    posterior: dict[str, Distribution]
    predictive: dict[str, Distribution]
    log_evidence: float | None
    log_density: Callable[[Points], Array] | None
    map: dict[str, Array]
    #: False for the model's recognised closed form.
    is_users: bool

    @classmethod
    def read(cls, solution: Any, declared: Declared, is_users: bool) -> "Claim":
        if not isinstance(solution, Solution):
            raise InputError(f"A claim must be a `bayesproof.Solution`, but is a {type(solution).__name__}.")
        free = {f.name: f for f in declared.free}
        observed = {o.name: o for o in declared.observed}

        def named(part: str, variables: Mapping[str, Any]) -> dict[str, Any]:
            given = getattr(solution, part)
            given = {} if given is None else given
            if not isinstance(given, Mapping):
                raise InputError(f"The claim's `{part}` must be a dict by variable name, from {list(variables)}.")
            full = {name if name in variables else declared.model.name_for(str(name)): v for name, v in given.items()}
            if unknown := [name for name in full if name not in variables]:
                raise InputError(
                    f"The claim's `{part}` names `{unknown[0]}`, but the model has only {list(variables)} there."
                )
            return full

        posterior = {name: _posterior(d, declared, free[name]) for name, d in named("posterior", free).items()}
        predictive = {}
        for name, given in named("predictive", observed).items():
            claimed = _fitting(as_distribution(given, name), "predictive", name, observed[name].data.shape)
            predictive[name] = on_circle(claimed) if family(observed[name].rv) == "VonMises" else claimed
        evidence = solution.log_evidence
        if evidence is not None:
            evidence = float(inputs.with_ndim("log_evidence", np.squeeze(inputs.numbers("log_evidence", evidence)), 0))
        log_density = solution.log_density
        if is_users and log_density is not None:
            log_density = _by_point(log_density, declared)
        modes = {name: _mode(value, free[name]) for name, value in named("map", free).items()}
        if not (posterior or predictive or log_density or modes or evidence is not None):
            raise InputError("The claim is empty, so there is nothing to check.")
        return cls(posterior, predictive, evidence, log_density, modes, is_users)

    @property
    def functions(self) -> list[str]:
        """The variables whose claimed posterior is only a log density, whose mass on their support is not known."""
        return [name for name, claimed in self.posterior.items() if claimed.marginals is None and self.is_users]


def _fitting(claimed: Distribution, part: str, name: str, shape: tuple[int, ...]) -> Distribution:
    try:
        own = claimed.shape
    except (ValueError, TypeError) as error:
        raise InputError(f"The parameters of the claimed {part} of `{name}` do not fit together: {error}") from None
    core = slice(len(own) - claimed.event_ndim, None)
    fits = len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
    if not fits or claimed.event_ndim > len(shape) or (own and own[core] != shape[len(shape) - claimed.event_ndim :]):
        raise InputError(f"The claimed {part} of `{name}` has shape {own}, but the variable {shape}.")
    return claimed


def _posterior(given: Any, declared: Declared, free: Free) -> Distribution:
    claimed = _fitting(as_distribution(given, free.name, len(free.shape)), "posterior", free.name, free.shape)
    if is_angle(free):
        claimed = on_circle(claimed)
    if claimed.is_normalised or free.shape:
        return claimed
    return replace(claimed, logpdf=partial(_within, claimed.logpdf, *scalar_range(declared, free)))


def _within(logpdf: Callable[[Array], Array], low: float, high: float, x: Array) -> Array:
    """A formula speaks only of the variable's support."""
    inside = (x >= low) & (x <= high)
    values = np.full(len(x), -np.inf)
    values[inside] = logpdf(x[inside])
    return values


def _mode(given: Any, free: Free) -> Array:
    value = inputs.numbers(free.name, given)
    if is_angle(free):
        value = np.arctan2(np.sin(value), np.cos(value))
    try:
        return np.broadcast_to(value.reshape(()) if value.size == 1 else value, free.shape)
    except ValueError:
        raise InputError(
            f"The claimed MAP of `{free.name}` has shape {value.shape}, but the variable {free.shape}."
        ) from None


def _by_point(function: Any, declared: Declared) -> Callable[[Points], Array]:
    names = [f.name for f in declared.free]
    if not names:
        raise InputError("The claim has a `log_density`, but the model has no free variable.")
    if not callable(function):
        raise InputError(f"The claim's `log_density` must be a function of {names}.")
    call = _way_to_call(function, declared)
    label = f"The claim's `log_density`, which must take {names} as keywords or in one dict,"

    def at(points: Points) -> Array:
        rows = [dict(zip(points, values, strict=True)) for values in zip(*points.values(), strict=True)]
        with np.errstate(all="ignore"):
            return np.array([log_value(call, row, label) for row in rows])

    return at


def _way_to_call(function: Callable[..., Any], declared: Declared) -> Callable[[Points], Any]:
    """By keywords, with one dict, or with the value of the only variable."""
    names = [f.name for f in declared.free]

    def accepts(*values: Any, **keywords: Any) -> bool:
        try:
            inspect.signature(function).bind(*values, **keywords)
        except (TypeError, ValueError):
            return False
        return True

    if accepts(**dict.fromkeys(names)):
        return lambda point: function(**point)
    if not accepts(None):
        raise InputError(f"The claim's `log_density` must take {names} as keywords, or one dict of them.")
    if len(names) == 1:
        start = {name: values[0] for name, values in declared.constrain(declared.start[None]).items()}
        try:
            with np.errstate(all="ignore"):
                float(np.sum(function(start)))
        except Exception:
            return lambda point: function(point[names[0]])
    return function
