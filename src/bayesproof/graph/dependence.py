"""Read from a graph which elements of an input each entry of an output depends on.

No value of a parameter plays any part, so what is found holds at every point. An operation that is not known here
is taken to mix all of its inputs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ARange, ExtractDiag, Join, MakeVector, Nonzero, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from bayesproof.graph.interpret import Evaluation, evaluate, reduced_axes, scalar_op, substitute
from bayesproof.inputs import Array

#: These only move the entries of their first input about. Their other inputs say how.
_MOVING = (DimShuffle, Reshape, Alloc, SpecifyShape, Repeat, ExtractDiag, Subtensor, AdvancedSubtensor)


class RaggedError(Exception):
    """The shape of some array depends on the value of a parameter, as that of `y[:switchpoint]` does."""


@dataclass(frozen=True)
class Span:
    """For each entry of an array, the first and the last flat index of the elements that it depends on.

    An entry that depends on none has +inf and -inf.
    """

    first: Array
    last: Array

    @property
    def is_used(self) -> Array:
        return self.first <= self.last

    @property
    def is_single(self) -> bool:
        """Whether no entry depends on more than one element."""
        return bool((self.last <= self.first).all())


@dataclass(frozen=True)
class Summands:
    """A log density as the sum of all the entries of `pieces`, or -inf if any entry of `conditions` is false."""

    pieces: list[Variable]
    conditions: list[Variable]


def summands(terms: Iterable[Variable]) -> Summands:
    """The sum of the terms, split as finely as their graphs allow."""
    found = Summands([], [])
    for term in terms:
        found.pieces.extend(_pieces(_unchecked(term, found.conditions)))
    return found


def _unchecked(x: Variable, conditions: list[Variable]) -> Variable:
    """x without the checks whose failure makes all of it -inf. Their conditions are added to the list."""
    node = x.owner
    if node and isinstance(node.op, CheckParameterValue):
        conditions += conjuncts(node.inputs[1:])
        return _unchecked(node.inputs[0], conditions)
    if scalar_op(x) is ps.Add:
        count = len(node.inputs)
    elif scalar_op(x) in (ps.Identity, ps.Sub) or (node and isinstance(node.op, Sum | Alloc | DimShuffle | ViewOp)):
        count = 1
    else:
        return x
    changes = {v: new for v in node.inputs[:count] if (new := _unchecked(v, conditions)) is not v}
    return substitute([x], changes)[0] if changes else x


def conjuncts(conditions: Iterable[Variable]) -> list[Variable]:
    """Arrays whose entries are all true just when the conditions are."""
    found = []
    for condition in conditions:
        op = condition.owner and condition.owner.op
        is_joined = isinstance(op, All | MakeVector | ScalarFromTensor)
        found += conjuncts(condition.owner.inputs) if is_joined else [pt.as_tensor(condition)]
    return found


def _pieces(x: Variable) -> list[Variable]:
    node, kind = x.owner, scalar_op(x)
    if node is None:
        return [x]
    if isinstance(node.op, Sum | ViewOp) or kind is ps.Identity:
        return _pieces(node.inputs[0])
    if any(length != 1 for length in x.type.shape):
        return [x]
    if isinstance(node.op, DimShuffle):
        return [x] if (pieces := _pieces(node.inputs[0])) == node.inputs else pieces
    if isinstance(getattr(node.op, "core_op", node.op), Dot):
        return [node.inputs[0].ravel() * node.inputs[1].ravel()]
    if kind is ps.Add:
        return [piece for v in node.inputs for piece in _pieces(v)]
    if kind in (ps.Sub, ps.Neg):
        *added, subtracted = map(_pieces, node.inputs)
        return [*(piece for pieces in added for piece in pieces), *(-piece for piece in subtracted)]
    if kind in (ps.Mul, ps.TrueDiv):
        for position, factor in enumerate(node.inputs[: 1 if kind is ps.TrueDiv else None]):
            if (pieces := _pieces(factor)) != [factor]:
                return [node.op(*node.inputs[:position], piece, *node.inputs[position + 1 :]) for piece in pieces]
    return [x]


def spans(graphs: Sequence[Variable], source: Variable, others: Iterable[Variable], state: Evaluation) -> list[Span]:
    """How each graph depends on `source`, whatever values it and the `others` take.

    `state` has any one value for each input. Only shapes and constants are read from it.
    """
    shape = np.shape(state[source])
    index = np.arange(prod(shape), dtype=float).reshape(shape)
    known = {v: _unused(np.shape(state[v])) for v in others} | {source: np.array([index, -index])}
    _Tracer(known, state).trace(graphs)
    ends = [known[graph] if graph in known else _unused(np.shape(state[graph])) for graph in graphs]
    return [Span(first, -negated_last) for first, negated_last in ends]


def _unused(shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(np.inf, (2, *shape))


def _least(ends: Array, axes: Iterable[int], keepdims: bool = False) -> Array:
    shifted = tuple(axis + 1 for axis in axes)
    least = ends.min(shifted, keepdims=True, initial=np.inf)
    return least if keepdims else least.squeeze(shifted)


@dataclass
class _Tracer:
    """`known` has, for each variable that is not constant, its first indices stacked on minus its last ones.

    Dependences then merge by a minimum.
    """

    known: dict[Variable, Array]
    state: Evaluation

    def trace(self, graphs: Sequence[Variable]) -> None:
        for node in toposort(graphs, blockers=list(self.known)):
            if isinstance(node.op, Shape | Shape_i) or not any(v in self.known for v in node.inputs):
                continue
            if isinstance(node.op, OpFromGraph):
                results = self._inside(node)
            else:
                result = self._through(node)
                results = [self._mixed(node, output) if result is None else result for output in node.outputs]
            for output, ends in zip(node.outputs, results, strict=True):
                self.known[output] = np.broadcast_to(ends, (2, *np.shape(self.state[output])))

    def _ends(self, variable: Variable) -> Array:
        return self.known[variable] if variable in self.known else _unused(np.shape(self.state[variable]))

    def _mixed(self, node: Apply, output: Variable) -> Array:
        each = [self.known[v].reshape(2, -1) for v in node.inputs if v in self.known]
        return _least(np.hstack(each), [0]).reshape(2, *[1] * np.ndim(self.state[output]))

    def _inside(self, node: Apply) -> list[Array]:
        pairs = list(zip(node.op.inner_inputs, node.inputs, strict=True))
        inner = _Tracer(
            {inside: self.known[v] for inside, v in pairs if v in self.known},
            Evaluation({inside: self.state[v] for inside, v in pairs}),
        )
        inner.trace(node.op.inner_outputs)
        return [inner._ends(output) for output in node.op.inner_outputs]

    def _through(self, node: Apply) -> Array | None:
        op, inputs = node.op, node.inputs
        varies = [v in self.known for v in inputs]
        if isinstance(op, Elemwise):
            return self._elementwise(node)
        if isinstance(op, CAReduce):
            return _least(self.known[inputs[0]], reduced_axes(node))
        if isinstance(op, CumOp) and op.axis is not None:
            return np.minimum.accumulate(self.known[inputs[0]], op.axis + 1)
        if isinstance(op, ViewOp | CheckAndRaise) and not any(varies[1:]):
            return self.known[inputs[0]]
        if isinstance(getattr(op, "core_op", op), Dot) and varies.count(True) == 1:
            return self._product(*inputs)
        if isinstance(op, Blockwise) and len(node.outputs) == 1:
            batch = op.batch_ndim(node)
            merged = reduce(np.minimum, (_least(self._ends(v), range(batch, v.ndim)) for v in inputs))
            return merged.reshape(*merged.shape, *[1] * (node.outputs[0].ndim - batch))
        if isinstance(op, Join | MakeVector):
            return self._moved(node, inputs)
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor) and not any(varies[2:]):
            return self._incremented(node)
        if isinstance(op, _MOVING) and not any(varies[1:]):
            return self._moved(node, inputs[:1])
        if isinstance(op, Subtensor | AdvancedSubtensor):
            return self._looked_up(node)
        if isinstance(op, (*_MOVING, ARange, Nonzero)):
            raise RaggedError
        return None

    def _elementwise(self, node: Apply) -> Array:
        kind, ends = scalar_op(node.outputs[0]), [self._ends(v) for v in node.inputs]
        if kind is ps.Second:
            return ends[1]
        if kind is ps.Switch and node.inputs[0] not in self.known:
            return np.where(self.state[node.inputs[0]], *ends[1:])
        merged = reduce(np.minimum, ends)
        for factor in (v for v in node.inputs if kind is ps.Mul and v not in self.known):
            merged = np.where(self.state[factor] == 0, np.inf, merged)
        return merged

    def _product(self, left: Variable, right: Variable) -> Array:
        """A constant matrix, such as a design of indicators, passes on only what meets its nonzero entries."""
        if left in self.known:
            ends, is_nonzero = self.known[left][..., None], self.state[right][..., None, :, :] != 0
        else:
            ends, is_nonzero = self.known[right][..., None, :, :], self.state[left][..., None] != 0
        shape = np.broadcast_shapes(ends.shape, is_nonzero.shape)
        return np.broadcast_to(ends, shape).min(-2, where=is_nonzero, initial=np.inf)

    def _moved(self, node: Apply, moved: Sequence[Variable]) -> Array:
        """Apply the operation to the indices themselves."""
        holders = {v: pt.TensorType("float64", v.type.shape)() for v in moved}
        op = MakeVector("float64") if isinstance(node.op, MakeVector) else node.op
        output = op(*(holders.get(v, v) for v in node.inputs))
        fixed = {v: self.state[v] for v in node.inputs}
        sides = ({holder: self._ends(v)[side, ...] for v, holder in holders.items()} for side in (0, 1))
        return np.array([evaluate([output], fixed | side)[0] for side in sides])

    def _incremented(self, node: Apply) -> Array:
        whole, part, *indices = node.inputs
        index = unflatten_index_variables([self.state[v] for v in indices], node.op.idx_list)
        result = self._ends(whole).copy()
        positions = np.arange(result[0].size).reshape(result.shape[1:])[index]
        for side, ends in zip(result.reshape(2, -1), self._ends(part), strict=True):
            if node.op.set_instead_of_inc:
                side[positions] = np.inf
            np.minimum.at(side, positions, np.broadcast_to(ends, np.shape(positions)))
        return result

    def _looked_up(self, node: Apply) -> Array | None:
        """As in `mu[z]`: an entry depends on its own index, and on all that the index could pick."""
        table, *variables = node.inputs
        symbolic = unflatten_index_variables(variables, node.op.idx_list)
        for entry in symbolic:
            bounds = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else ()
            if any(v in self.known for v in bounds) or (not bounds and entry.dtype == "bool" and entry in self.known):
                raise RaggedError
        if any(getattr(entry, "dtype", None) == "bool" for entry in symbolic):
            return None
        index = list(unflatten_index_variables([self.state[v] for v in variables], node.op.idx_list))
        axes = [axis for axis, entry in enumerate(symbolic) if not isinstance(entry, slice) and entry in self.known]
        for axis in axes:
            index[axis] = np.zeros(np.shape(index[axis]), int)
        pooled = _least(self._ends(table), axes, keepdims=True)
        result = np.array([side[tuple(index)] for side in pooled])
        for axis in axes:
            # Indexing a table of the index's own ends puts them where the entries that it picks will lie.
            ends = self.known[symbolic[axis]]
            along = np.expand_dims(ends.reshape(2, -1), tuple(k + 1 for k in range(table.ndim) if k != axis))
            spread = np.broadcast_to(along, np.broadcast_shapes(along.shape, pooled.shape))
            own = (*index[:axis], np.arange(ends[0].size).reshape(ends.shape[1:]), *index[axis + 1 :])
            result = np.minimum(result, [side[own] for side in spread])
        return result
