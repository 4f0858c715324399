"""Finite mixtures of conjugate priors, and truncated conjugate priors, from the closed forms of their pieces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import optimize, special

from bayesproof.conjugate.distributions import interval_mass, mixture, truncated
from bayesproof.errors import NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import as_distribution
from bayesproof.graph.identity import Points
from bayesproof.graph.recognition.part import Part
from bayesproof.graph.recognition.standalone import fixed
from bayesproof.graph.variables import Free, family, parameters
from bayesproof.inputs import Array

#: Solves the model with this prior in place of the variable's own.
type Solver = Callable[[Variable], Part]


def _dist(op: Any, rng: Variable, values: list[Array]) -> Variable:
    return op.make_node(rng, None, *values).default_output()


class Mixed:
    def __init__(self, declared: Declared, free: Free, solve: Solver) -> None:
        _, weight_graph, *components = free.rv.owner.inputs
        (weights,) = fixed(declared, free.name, [weight_graph])
        if any(f.shape for f in declared.free) or not all(parameters(c) for c in components):
            raise NotConjugateError(
                f"The mixture prior of `{free.name}` has a closed form here only among scalar variables."
            )
        if len(components) == 1:
            node, values = components[0].owner, fixed(declared, free.name, parameters(components[0]))
            columns = np.broadcast_arrays(weights, *values)[1:]
            components = [
                _dist(node.op, node.inputs[0], [column[k] for column in columns]) for k in range(len(weights))
            ]
        self._parts = [solve(component) for component in components]
        logs = np.log(weights) + [part.log_integral for part in self._parts]
        self.log_integral, self._weights = float(special.logsumexp(logs)), special.softmax(logs)

    def log_density(self, points: Points) -> Array:
        return special.logsumexp(
            np.stack([part.log_density(points) for part in self._parts], -1), b=self._weights, axis=-1
        )

    def draw(self, size: int, rng: np.random.Generator) -> Points:
        chosen, draws = (
            rng.choice(len(self._parts), size, p=self._weights),
            [part.draw(size, rng) for part in self._parts],
        )
        return {name: np.stack([one[name] for one in draws])[chosen, np.arange(size)] for name in draws[0]}

    def mode(self) -> Points:
        starts = [part.mode() for part in self._parts]
        names = list(starts[0])
        if not all(np.isfinite(value) for start in starts for value in start.values()):
            return dict.fromkeys(names, np.array(np.nan))
        found = [
            optimize.minimize(
                lambda x: -self.log_density(dict(zip(names, x, strict=True))),
                list(start.values()),
                method="Nelder-Mead",
                options={"xatol": 1e-10, "fatol": 1e-14},
            )
            for start in starts
        ]
        return dict(zip(names, min(found, key=lambda result: result.fun).x, strict=True))

    def _mixed(self, each: list[dict[str, Any]]) -> dict[str, Any]:
        scalar = [
            name for name in each[0] if hasattr(each[0][name], "dist") and not np.ndim(each[0][name].support()[0])
        ]
        return {
            name: mixture(self._weights, [one[name] for one in each])
            for name in scalar
            if all(name in one for one in each)
        }

    def marginals(self) -> dict[str, Any]:
        return self._mixed([part.marginals() for part in self._parts])

    def predictives(self) -> dict[str, Any]:
        return self._mixed([part.predictives() for part in self._parts])


def truncation(declared: Declared, free: Free) -> tuple[Variable, float, float] | None:
    """The conjugate prior that the variable's is a part of, and the interval."""
    kind, node = family(free.rv), free.rv.owner
    if free.shape or declared.parents(free.rv):
        return None
    if kind == "Truncated":
        *values, low, high = fixed(declared, free.name, list(node.inputs[2:]))
        return _dist(node.op.base_rv_op, node.inputs[0], values), float(low), float(high)
    if kind in ("TruncatedNormal", "HalfNormal"):
        mean, sd, *ends = map(float, fixed(declared, free.name, parameters(free.rv)))
        return pm.Normal.dist(mean, sd), *(ends or (mean, np.inf))  # type: ignore[return-value]
    if kind == "Uniform":
        start, end = map(float, fixed(declared, free.name, parameters(free.rv)))
        return (pm.Beta.dist(1.0, 1.0), start, end) if 0 <= start < end <= 1 and end - start < 1 else None
    return None


class Restricted:
    def __init__(self, declared: Declared, free: Free, solve: Solver, base: Variable, low: float, high: float) -> None:
        if len(declared.free) > 1:
            raise NotConjugateError(
                f"The {family(free.rv)} prior of `{free.name}` can be conjugate only in a model with no other variable."
            )
        self._name, self._whole, self._ends = free.name, solve(base), (low, high)
        posterior = self._whole.marginals()[free.name]
        masses = [
            float(interval_mass(one, low, high)) for one in (as_distribution(base, free.name).marginals, posterior)
        ]
        if not min(masses) > 1e-280:
            raise NotConjugateError(f"The interval of `{free.name}` is too far into the tail for the closed form.")
        self._log_mass, self._posterior = np.log(masses[1]), truncated(posterior, low, high)
        self.log_integral = float(self._whole.log_integral + self._log_mass - np.log(masses[0]))

    def log_density(self, points: Points) -> Array:
        inside = (points[self._name] >= self._ends[0]) & (points[self._name] <= self._ends[1])
        return np.where(inside, self._whole.log_density(points) - self._log_mass, -np.inf)

    def draw(self, size: int, rng: np.random.Generator) -> Points:
        return {self._name: self._posterior.ppf(rng.random(size))}

    def mode(self) -> Points:
        candidates = np.append(np.clip(self._whole.mode()[self._name], *self._ends), self._posterior.support())
        heights = np.nan_to_num(self._whole.log_density({self._name: candidates}), nan=-np.inf, posinf=np.inf)
        return {self._name: candidates[heights.argmax()] if heights.max() < np.inf else np.array(np.nan)}

    def marginals(self) -> dict[str, Any]:
        return {self._name: self._posterior}

    def predictives(self) -> dict[str, Any]:
        return {}
