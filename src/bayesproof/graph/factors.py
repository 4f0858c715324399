"""A likelihood at fixed parameters, as a product with one factor for each observation given those before it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape

from bayesproof.graph.declared import Declared
from bayesproof.graph.dependence import Span, spans, summands
from bayesproof.graph.interpret import Evaluation, dependents, evaluate_rows, scalar_op
from bayesproof.graph.variables import Observed, is_random, parameters
from bayesproof.inputs import Array

_COMPARISONS = (ps.EQ, ps.NEQ, ps.LT, ps.LE, ps.GT, ps.GE)


class Factors:
    """Each summand of the log density belongs to the last observation that it depends on. Arrays are flat."""

    def __init__(self, declared: Declared, observed: Observed, values: Array) -> None:
        self._declared = declared
        self._observed = observed
        self.data = observed.data.ravel().astype(float)
        split = summands([declared.terms[observed.name]])
        self._state = Evaluation(declared.given | declared.split(values))
        self._pieces = [*split.pieces, *(pt.switch(condition, 0.0, -np.inf) for condition in split.conditions)]
        self._varying = dependents(self._pieces, [observed.value])
        traced = spans(self._pieces, observed.value, [], self._state)
        found = [self._narrowed(piece, span) for piece, span in zip(self._pieces, traced, strict=True)]
        #: The most observations in a row that one summand depends on.
        self.memory = 1 + int(max((span.last - span.first).max(initial=0) for span in found))
        #: Which observations have a factor that depends on them.
        self.is_scored = np.zeros(self.data.size, bool)
        # The extra last place is for summands that belong to no observation.
        self._owners = []
        for span in found:
            self.is_scored[span.last[span.is_used].astype(int)] = True
            is_aligned = span.last.shape == observed.data.shape
            otherwise = np.arange(self.data.size) if is_aligned else self.data.size
            self._owners.append(np.where(span.is_used.ravel(), span.last.ravel(), otherwise).astype(int))
        sums = self._gather([self._state[piece] for piece in self._pieces])
        self.at_data = sums[:-1]
        #: The sum of what belongs to no observation, such as -n log(sigma).
        self.shared = float(sums[-1])
        self._fixed = {v: value for v, value in self._state.values.items() if v not in self._varying}

    def _narrowed(self, piece: Variable, span: Span) -> Span:
        """A black box hides that each of its entries is for one observation. That shows if the others are moved."""
        data = self._observed.data
        is_opaque = span.first.shape == data.shape and (span.last - span.first == data.size - 1).all()
        if not is_opaque or data.size < 2:
            return span
        index = np.arange(data.size).reshape(data.shape)
        # Any two observations differ in some bit of their index, so each is moved while the other stays.
        bits = np.array([(index >> bit) % 2 == 1 for bit in range(data.size.bit_length())])
        is_moved = np.concatenate([bits, ~bits])
        elsewhere = np.where(data == data.max(), data.min() + (np.ptp(data) == 0), data.max()).astype(data.dtype)
        given = {v: self._state[v] for v in ancestors([piece]) if v.owner is None}
        (moved,) = evaluate_rows([piece], given, {self._observed.value: np.where(is_moved, elsewhere, data)})
        return Span(index, index) if (is_moved | (moved == self._state[piece])).all() else span

    def _gather(self, arrays: Sequence[Array]) -> Array:
        pairs = zip(self._owners, arrays, strict=True)
        return np.sum([np.bincount(owners, np.ravel(array), self.data.size + 1) for owners, array in pairs], axis=0)

    @cached_property
    def rounding(self) -> Array:
        """The rounding error of each log factor at the data."""
        magnitudes = self._gather([self._state.magnitude(piece) for piece in self._pieces])[:-1]
        return np.finfo(float).eps * np.nan_to_num(magnitudes, posinf=0)

    @np.errstate(invalid="ignore")
    def __call__(self, points: Array) -> Array:
        """Each log factor with its own observation moved to these rows of points, and the others where they are."""
        value = self._observed.value
        result = np.empty(points.shape)
        for offset in range(self.memory):
            moved = slice(offset, None, self.memory)
            rows = np.tile(self.data, (len(points), 1))
            rows[:, moved] = points[:, moved]
            batch = rows.reshape(-1, *self._observed.data.shape).astype(value.dtype)
            try:
                arrays = evaluate_rows(self._pieces, self._fixed, {value: batch})
            except Exception:
                # It ran at the data, so these points are off its support, as an index past the end of a table is.
                return np.full(points.shape, -np.inf)
            result[:, moved] = [self._gather(row)[:-1][moved] for row in zip(*arrays, strict=True)]
        # A formula is NaN outside its support, and +inf only where it overflows or at a pole.
        return np.where(np.isfinite(result), result, -np.inf)

    def _is_data(self, variable: Variable) -> bool:
        op = variable.owner and variable.owner.op
        if isinstance(op, DimShuffle | SpecifyShape) or scalar_op(variable) in (ps.Cast, ps.Identity):
            return self._is_data(variable.owner.inputs[0])
        return variable is self._observed.value

    def _for_each_observation(self, graphs: Sequence[Variable]) -> list[Array]:
        shape = self._observed.data.shape
        arrays = [np.asarray(self._state[v]) for v in graphs if isinstance(v.type, pt.TensorType)]
        return [
            np.broadcast_to(array.item() if array.size == 1 else array, shape).ravel().astype(float)
            for array in arrays
            if array.size == 1 or array.shape in (shape, shape[-1:], (1, *shape[1:]), (*shape[:-1], 1))
        ]

    @cached_property
    def thresholds(self) -> list[Array]:
        """What the density compares the data with: where it may end, or have a point mass."""
        tests = [v.owner for v in ancestors(self._pieces) if scalar_op(v) in _COMPARISONS]
        others = [v for node in tests if any(map(self._is_data, node.inputs)) for v in node.inputs]
        return self._for_each_observation([v for v in others if v not in self._varying])

    @cached_property
    def numbers(self) -> list[Array]:
        """The parameters, their lengths and the constants: where a formula may be meant to end, without saying so."""
        declared = self._declared
        named = {variable.rv for variable in declared.variables}
        parts = [rv for rv in declared.ancestors(self._observed.rv.owner.inputs) if is_random(rv.owner)]
        unnamed = [rv for rv in parts if rv not in named]
        graphs = [v for rv in (self._observed.rv, *unnamed) for v in parameters(rv)]
        drawn = dependents(graphs, unnamed)
        arguments = declared.in_values([v for v in graphs if v not in drawn])
        lengths = [pt.as_tensor(length) for v in arguments for length in np.shape(self._state[v])[-1:]]
        leaves = [v for v in ancestors(self._pieces) if v.owner is None and v is not self._observed.value]
        return self._for_each_observation([*arguments, *(length - 1 for length in lengths), *lengths, *leaves])
