"""A claimed solution, read and checked for sense against its model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import integrate

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.graph.identity import Points
from bayesproof.graph.recognition import ExactSolution
from bayesproof.inputs import Array
from bayesproof.solution import Solution


@dataclass(frozen=True)
class Tabulated:
    """Quantiles and moments of a scalar distribution that is known only by its log density."""

    logpdf: Callable[[Array], Array]
    near: Array

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        knots = np.unique(np.quantile(self.near, np.linspace(0, 1, 101)))
        reach = (knots[-1] - knots[0]) * np.geomspace(1e-6, 100, 400)
        x = np.concatenate(
            [
                knots[0] - reach[::-1],
                np.interp(np.arange(3001) / 3000, np.linspace(0, 1, len(knots)), knots),
                knots[-1] + reach,
            ]
        )
        with np.errstate(all="ignore"):
            logs = np.nan_to_num(self.logpdf(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            cumulative = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), x, initial=0)
        return x, cumulative / cumulative[-1]

    def cdf(self, x: Array) -> Array:
        return np.interp(x, *self._table)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Array) -> Array:
        return np.interp(q, *self._table[::-1])

    def stats(self, moments: str) -> tuple[float, ...]:
        """A table cannot vouch for the tails that moments depend on."""
        return np.nan, np.nan, np.nan


@dataclass(frozen=True)
class Claim:
    """A `Solution`, checked for sense against the model that it is about."""

    posterior: dict[str, Distribution]
    predictive: dict[str, Distribution]
    log_evidence: float | None
    log_density: Callable[[Points], Array] | None
    map: dict[str, Array]

    @classmethod
    def read(cls, solution: Any, declared: Declared) -> "Claim":
        if not isinstance(solution, Solution):
            raise InputError(f"A claim must be a `bayesproof.Solution`, but is a {type(solution).__name__}.")
        free, observed = (
            {f.name: f.shape for f in declared.free},
            {o.name: o.data.shape for o in declared.observed},
        )

        def named(part: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
            given = getattr(solution, part) or {}
            if not isinstance(given, Mapping):
                raise InputError(f"The claim's `{part}` must be a dict by variable name, from {list(shapes)}.")
            given = {name if name in shapes else declared.model.name_for(name): value for name, value in given.items()}
            if unknown := [name for name in given if name not in shapes]:
                raise InputError(
                    f"The claim's `{part}` names `{unknown[0]}`, but the model has only {list(shapes)} there."
                )
            return given

        def distributions(part: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Distribution]:
            given = named(part, shapes).items()
            claimed = {name: as_distribution(d, name, len(shapes[name]) * (part == "posterior")) for name, d in given}
            for name, one in claimed.items():
                if len(one.shape) > len(shapes[name]) or any(
                    a not in (1, b) for a, b in zip(one.shape[::-1], shapes[name][::-1], strict=False)
                ):
                    raise InputError(
                        f"The claimed {part} of `{name}` has shape {one.shape}, but the variable {shapes[name]}."
                    )
            return claimed

        evidence = solution.log_evidence
        claim = cls(
            distributions("posterior", free),
            distributions("predictive", observed),
            None
            if evidence is None
            else float(inputs.with_ndim("log_evidence", np.squeeze(inputs.numbers("log_evidence", evidence)), 0)),
            solution.log_density
            if isinstance(solution, ExactSolution)
            else _by_point(solution.log_density, list(free)),
            {
                name: inputs.aligned(**{name: inputs.numbers(name, v), "the variable": np.empty(free[name])})[0]
                for name, v in named("map", free).items()
            },
        )
        if not (claim.posterior or claim.predictive or claim.log_density or claim.map or evidence is not None):
            raise InputError("The claim is empty, so there is nothing to check.")
        return claim


def _by_point(function: Callable[..., Any] | None, names: list[str]) -> Callable[[Points], Array] | None:
    if function is None:
        return None
    if not callable(function):
        raise InputError(f"The claim's `log_density` must be a function of {names}.")
    signature = inspect.signature(function)
    try:
        signature.bind(**dict.fromkeys(names))
        takes_keywords = True
    except TypeError:
        takes_keywords = False
        if sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()) != 1:
            raise InputError(f"The claim's `log_density` must take {names} as keywords, or one dict of them.") from None

    def at(points: Points) -> Array:
        rows = [dict(zip(points, values, strict=True)) for values in zip(*points.values(), strict=True)]
        with np.errstate(all="ignore"):
            return np.array([np.sum(function(**row) if takes_keywords else function(row)) for row in rows], float)

    return at
