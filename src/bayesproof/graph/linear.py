"""How each entry of a graph depends on the free variables, read from its operations: linearly, or not at all.

Graphs are functions of a `Declared`'s `natural` inputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor

from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation, evaluate, scalar_op, substitute
from bayesproof.inputs import Array

#: Operations that only move or add up the entries of their first inputs, and how many of those they have.
_MOVERS: dict[type, int | None] = {
    **dict.fromkeys((AdvancedSubtensor, Alloc, DimShuffle, Reshape, SpecifyShape, Subtensor, Sum, ViewOp), 1),
    **dict.fromkeys((AdvancedIncSubtensor, IncSubtensor), 2),
    **dict.fromkeys((Join, MakeVector), None),
}
# A sum this much smaller than its terms is rounding error.
_CANCELLED = 1e-13


class Element(NamedTuple):
    """One number of a free variable, by its position in the flattened variable."""

    name: str
    position: int


@dataclass(frozen=True)
class Linear:
    """`constant`, plus each element times its weight. No weight is zero."""

    constant: float
    weights: Mapping[Element, float] = field(default_factory=dict)

    def replacing(self, element: Element, other: "Linear") -> "Linear":
        weights = dict(self.weights)
        factor = weights.pop(element)
        for key, weight in other.weights.items():
            weights[key] = _sum(weights.get(key, 0.0), factor * weight)
        return Linear(_sum(self.constant, factor * other.constant), {k: w for k, w in weights.items() if w})

    def solved_for(self, element: Element) -> "Linear":
        """What the element is where this is zero."""
        factor = -self.weights[element]
        return Linear(self.constant / factor + 0.0, {k: w / factor for k, w in self.weights.items() if k != element})


def _sum(a: float, b: float) -> float:
    return a + b if abs(a + b) > _CANCELLED * abs(a) else 0.0


def variables_in(declared: Declared, *graphs: Variable) -> list[str]:
    used = set(ancestors(graphs))
    return [name for name, variable in declared.natural.items() if variable in used]


def _moved(node: Apply) -> list[Variable]:
    """The inputs whose entries the node moves or adds up; none if it does anything else."""
    count = next((count for kind, count in _MOVERS.items() if isinstance(node.op, kind)), 0)
    return node.inputs[:count]


def _is_linear(node: Apply, varying: set[Variable]) -> bool:
    kind = scalar_op(node.outputs[0])
    positions = [i for i, variable in enumerate(node.inputs) if variable in varying]
    if kind is ps.Mul or isinstance(getattr(node.op, "core_op", node.op), Dot):
        return len(positions) == 1
    if kind is ps.TrueDiv:
        return positions == [0]
    if kind is ps.Cast:
        return node.outputs[0].dtype == "float64"
    if kind is ps.Switch:
        return 0 not in positions
    if isinstance(node.op, CumOp):
        return node.op.mode == "add"
    return kind in (ps.Add, ps.Sub, ps.Neg, ps.Identity) or positions[-1] < len(_moved(node))


def is_linear(graph: Variable, variables: Iterable[Variable], held: Sequence[Variable] = ()) -> bool:
    """Whether every operation between the variables and the graph is. Those that are `held` count as constants."""
    varying = set(variables)
    for node in toposort([graph], blockers=held):
        if not varying.isdisjoint(node.inputs) and not isinstance(node.op, Shape | Shape_i):
            if not _is_linear(node, varying):
                return False
            varying.update(node.outputs)
    return True


def linear_forms(declared: Declared, graph: Variable) -> list[Linear] | None:
    """Each entry of the graph, flattened; None unless all of its operations are linear."""
    if not is_linear(graph, declared.natural.values()):
        return None
    # Counts have no gradient, so real numbers stand in for them.
    reals = {name: pt.tensor(shape=declared.natural[name].type.shape) for name in variables_in(declared, graph)}
    flat = substitute([graph], {declared.natural[name]: real for name, real in reals.items()})[0].ravel()
    at_zero = Evaluation(declared.given | {real: np.zeros(real.type.shape) for real in reals.values()})
    constants = np.asarray(at_zero[flat], float)
    chosen = pt.lscalar()
    slopes = pt.grad(flat[chosen], list(reals.values()), disconnected_inputs="ignore") if reals else []
    forms = []
    for entry, constant in enumerate(constants):
        arrays = evaluate(slopes, at_zero.values | {chosen: np.asarray(entry)})
        weights = {
            Element(name, int(i)): float(array.flat[i])
            for name, array in zip(reals, arrays, strict=True)
            for i in np.flatnonzero(array)
        }
        forms.append(Linear(float(constant), weights))
    return forms


def at_start(declared: Declared) -> Evaluation:
    """Graphs at the model's initial point."""
    point = declared.constrain(declared.start[None]) if declared.free else {}
    return Evaluation(declared.given | {declared.natural[name]: rows[0] for name, rows in point.items()})


def always_equal(declared: Declared, graph: Variable, value: float) -> Array:
    """Which entries of the graph have this value whatever the free variables are."""
    state = at_start(declared)
    matches = np.asarray(state[graph] == value)
    if not matches.any():
        return matches
    varies = {variable: np.ones(variable.type.shape, bool) for variable in declared.natural.values()}
    for node in toposort([graph]):
        is_check = isinstance(node.op, CheckParameterValue)
        if is_check or (any(v in varies for v in node.inputs) and not isinstance(node.op, Shape | Shape_i)):
            masks = [varies.get(v, np.zeros(np.shape(state[v]), bool)) for v in node.inputs]
            mask = _varying_entries(node, masks, state)
            varies |= {output: np.broadcast_to(mask, np.shape(state[output])) for output in node.outputs}
    return matches & ~varies.get(graph, np.False_)


def _varying_entries(node: Apply, masks: list[Array], state: Evaluation) -> Array:
    output, moved = node.outputs[0], _moved(node)
    kind = scalar_op(output)
    if isinstance(node.op, CheckParameterValue):
        # The −∞ of a failed check says that PyMC has no formula there, not that the density is zero.
        return masks[0] | (not all(state[condition] for condition in node.inputs[1:]))
    if kind is ps.Switch:
        return masks[0] | np.where(state[node.inputs[0]], masks[1], masks[2])
    if kind is not None:
        # One factor of 0 settles a product, and one term of −∞ a sum.
        absorbing = {ps.Mul: 0.0, ps.Add: -np.inf}.get(kind, np.nan)
        settling = [~mask & (state[v] == absorbing) for v, mask in zip(node.inputs, masks, strict=True)]
        return reduce(np.logical_or, masks) & ~reduce(np.logical_or, settling)
    if moved and not any(mask.any() for mask in masks[len(moved) :]):
        marks = {v: mask.astype(v.dtype) for v, mask in zip(moved, masks, strict=False)}
        return np.asarray(evaluate([output], {v: state[v] for v in node.inputs} | marks)[0] != 0)
    return np.asarray(any(mask.any() for mask in masks))
