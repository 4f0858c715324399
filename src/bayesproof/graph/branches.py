"""Where a model branches on its parameters: whether its density may jump, and points in each branch."""

from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import DenseTensorType

from bayesproof.graph.declared import Declared
from bayesproof.graph.discrete import Way, fill_in, sum_out
from bayesproof.graph.interpret import dependents, evaluate, scalar_op, value_ancestors
from bayesproof.graph.variables import Observed
from bayesproof.inputs import Array

#: A grid's rows come in order of weight, and go on far into the tails, so only the first are candidates.
_MOST_CANDIDATES, _FEWEST_CANDIDATES = 400, 16
_CANDIDATE_VALUES = 4_000_000
_MOST_BRANCHES = 16
#: Past this many observations, fewer points are spent on lying far apart.
_LARGE = 10_000
_STEPS = (
    ps.LT,
    ps.LE,
    ps.GT,
    ps.GE,
    ps.Sign,
    ps.Floor,
    ps.Ceil,
    ps.Trunc,
    ps.RoundHalfToEven,
    ps.RoundHalfAwayFromZero,
)


@dataclass(frozen=True)
class Varied:
    #: Of the model's unconstrained values.
    rows: Array
    #: How many of the first rows it takes to reach every branch.
    branching: int


def may_jump(declared: Declared) -> bool:
    """Whether some distribution's parameters are a step function of a continuous variable, as at a threshold."""
    graphs = [x for variable in declared.variables for x in variable.rv.owner.inputs]
    steps = [v for v in declared.ancestors(graphs) if scalar_op(v) in _STEPS]
    continuous = {free.rv for free in declared.free if not free.is_discrete}
    return not continuous.isdisjoint(value_ancestors(steps, [variable.rv for variable in declared.variables]))


def varied_points(declared: Declared, observed: Observed, typical: Array, rng: np.random.Generator) -> Varied:
    """Some `typical` rows in each branch of the likelihood, and some far apart. Summed variables get any state."""
    count = int(np.clip(_CANDIDATE_VALUES // observed.data.size, _FEWEST_CANDIDATES, _MOST_CANDIDATES))
    rows = np.resize(typical[:_MOST_CANDIDATES], (count, declared.size))
    with np.errstate(all="ignore"):
        for summed in reversed(sum_out(declared, declared.terms, list)[1]):
            fill_in(declared, summed, rows, rng, Way.ANY_POSSIBLE)
    chosen = _in_each_branch(declared, observed, rows)
    branching = len(chosen)
    scores = rows / np.where(rows.std(0) > 0, rows.std(0), 1)
    while len(chosen) < (4 if observed.data.size <= _LARGE else 2):
        distances = np.min([((scores - scores[i]) ** 2).sum(1) for i in chosen], axis=0)
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return Varied(rows[chosen], branching)


def _in_each_branch(declared: Declared, observed: Observed, rows: Array) -> list[int]:
    """The first row, and others until each condition, index and state in the term has had each of its values."""
    term = [declared.terms[observed.name]]
    # A branch that the data choose is met in integrating over them.
    varying = dependents(term, [f.value for f in declared.free]) - dependents(term, [observed.value])
    steps = [
        v for v in ancestors(term) if v in varying and isinstance(v.type, DenseTensorType) and "float" not in v.dtype
    ]
    taken: list[set[tuple[int, int]]] = [set() for _ in rows]
    for row, branches in zip(rows, taken, strict=True) if steps else ():
        # One at a time, as a state may set an array's length.
        arrays = evaluate(steps, declared.given | declared.split(row))
        branches.update((step, int(value)) for step, array in enumerate(arrays) for value in np.unique(array))
    chosen, seen = [0], set(taken[0])
    while len(chosen) < _MOST_BRANCHES and any(news := [len(branches - seen) for branches in taken]):
        chosen.append(int(np.argmax(news)))
        seen |= taken[chosen[-1]]
    return chosen
