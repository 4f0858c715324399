"""Bayes' rule as an identity: log prior + log likelihood − log posterior is the log evidence at every point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation
from bayesproof.inputs import Array

type Points = dict[str, Array]

_EPSILON = np.finfo(float).eps
_ROUNDINGS = 32


def point_count(declared: Declared) -> int:
    """As many points as can be had quickly: each is a pass over the data."""
    size = sum(o.data.size for o in declared.observed) + declared.size
    return int(np.clip(2_000_000 // max(size, 1), 4, 64))


def log_joint(declared: Declared, points: Points) -> Array:
    """The declared model's own log density, on the variables' own scale."""
    return declared.evaluate_natural([declared.natural_total], points)[0]


@dataclass(frozen=True)
class Joint:
    """The model's log density at some points, and how much of it could be rounding."""

    points: Points
    values: Array
    tolerance: Array

    @classmethod
    def at(cls, declared: Declared, points: Points) -> "Joint":
        # A claim's parameters are rounded too, which acts like moving the points by a few units in the last place.
        rng = np.random.default_rng(0)
        nudged = {
            k: v * (1 + 4 * _EPSILON * rng.choice([-1, 1], v.shape)) if v.dtype.kind == "f" else v
            for k, v in points.items()
        }
        both = log_joint(declared, {name: np.concatenate([points[name], nudged[name]]) for name in points})
        values, moved = np.split(both, 2) if points else (both, both)
        with np.errstate(invalid="ignore"):
            shifts = np.nan_to_num(np.abs(moved - values), nan=0, posinf=0)
        first = int(np.isfinite(values).argmax())
        state = Evaluation(declared.given | {v: points[name][first] for name, v in declared.natural.items()})
        magnitude: Any = state.magnitude(declared.natural_total)
        rounding = _ROUNDINGS * _EPSILON * (magnitude + np.abs(values) + 10)
        return cls(points, values, np.nan_to_num(rounding + 4 * (shifts + np.quantile(shifts, 0.75)), posinf=0))
