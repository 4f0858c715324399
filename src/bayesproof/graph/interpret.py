"""Evaluate PyTensor graphs with NumPy, node by node.

Compiling takes seconds. Everything that is evaluated only a few times, or on all the draws at
once, goes through here instead. A failed parameter check gives -inf, as under `pm.compile`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import compress
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.utils import import_func_from_string

from bayesproof.errors import InputError, UnsupportedModelError
from bayesproof.inputs import Array

type Values = Mapping[Variable, Any]

_ELEMENTS_AT_ONCE = 4_000_000
# Scalar operations that PyTensor would run in a Python loop.
_UFUNCS: dict[type, Callable[..., Array]] = {
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    ps.Second: lambda like, x: np.broadcast_arrays(like, x)[1],
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    # Not `np.clip`, whose upper bound wins: a variable that is censored only below is its own upper bound.
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
}
_REDUCTIONS: dict[type, Callable[..., Array]] = {ps.Add: np.sum, ps.AND: np.all, ps.OR: np.any}
_numpy_function = cache(import_func_from_string)


def scalar_op(variable: Variable) -> type | None:
    """The class of the elementwise operation that made `variable`, if one did."""
    op = variable.owner and variable.owner.op
    return type(op.scalar_op) if isinstance(op, Elemwise) else None


def reduced_axes(node: Apply) -> list[int]:
    """PyTensor lets a scalar be summed along axis 0, which it does not have."""
    return [axis for axis in range(node.inputs[0].type.ndim) if node.op.axis is None or axis in node.op.axis]


def is_foreign(op: Any) -> bool:
    """Whether the operation is the user's own, or another package's. Nothing is assumed of those."""
    op = getattr(op, "core_op", op)
    op = getattr(op, "scalar_op", op)
    return isinstance(op, FromFunctionOp) or not type(op).__module__.startswith(("pytensor.", "pymc."))


def generators(graphs: Iterable[Variable], rng: np.random.Generator) -> dict[Variable, np.random.Generator]:
    """Values for the graphs' random generators. Without them, nothing random is evaluated."""
    return {v: rng.spawn(1)[0] for v in ancestors(graphs) if v.owner is None and isinstance(v.type, RandomType)}


def dependents(outputs: Iterable[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """`sources`, and all that is computed from them on the way to `outputs`."""
    found = set(sources)
    for node in toposort(list(outputs), blockers=list(found)):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def value_ancestors(outputs: Sequence[Variable], blockers: Sequence[Variable] = ()) -> set[Variable]:
    """All whose values the graphs use. What lends only its shape is left out."""
    shapes = [v for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return set(ancestors(outputs, blockers=[*blockers, *shapes]))


def substitute(outputs: Sequence[Variable], replacements: Values) -> list[Variable]:
    """Copies of the graphs with variables swapped, sharing whatever is unaffected. Types may loosen."""
    memo = dict(replacements)
    for node in toposort(outputs, blockers=list(memo)):
        if any(variable in memo for variable in node.inputs):
            rebuilt = node.clone_with_new_inputs([memo.get(v, v) for v in node.inputs], strict=False)
            for old, new in zip(node.outputs, rebuilt.outputs, strict=True):
                memo.setdefault(old, new)
    return [memo.get(output, output) for output in outputs]


def rewritten(outputs: Sequence[Variable], rule: Callable[[Apply], Variable | None]) -> list[Variable]:
    """Copies of the graphs in which `rule` may give another output for each node, from the inputs upwards."""
    memo: dict[Variable, Variable] = {}
    for old in toposort(outputs):
        node = old
        if any(v in memo for v in old.inputs):
            node = old.clone_with_new_inputs([memo.get(v, v) for v in old.inputs], strict=False)
            memo.update(zip(old.outputs, node.outputs, strict=True))
        if (new := rule(node)) is not None:
            memo[old.outputs[0]] = new if new.dtype == old.outputs[0].dtype else new.astype(old.outputs[0].dtype)
    return [memo.get(output, output) for output in outputs]


def checks_as_switches(outputs: Sequence[Variable]) -> list[Variable]:
    """Equal graphs in which a failed parameter check gives -inf, so that they can be compiled and vectorised."""

    def switch(node: Apply) -> Variable | None:
        is_check = isinstance(node.op, CheckParameterValue)
        return pt.switch(pt.all(node.inputs[1:]), node.inputs[0], -np.inf) if is_check else None

    return rewritten(outputs, switch)


class Evaluation:
    """Values of variables, computed on demand and kept. Those in `batched` have an extra first axis."""

    def __init__(self, given: Values, batched: Values | None = None) -> None:
        self.values = {**given, **(batched or {})}
        self.batched = set(batched or ())
        #: How many batched values it has been given or has computed.
        self.size = sum(np.size(array) for array in (batched or {}).values())

    def __getitem__(self, variable: Variable) -> Any:
        pending = [variable]
        with np.errstate(all="ignore"):
            while pending:
                top = pending[-1]
                if top in self.values:
                    pending.pop()
                elif top.owner is None or (isinstance(top.owner.op, Shape) and _is_static(top.owner.inputs[0])):
                    self.values[top] = _leaf(top)
                elif missing := [v for v in top.owner.inputs if v not in self.values]:
                    if any(v.owner is None and isinstance(v.type, RandomType) for v in missing):
                        raise stray_variable(top)
                    pending += missing
                else:
                    self._apply(top.owner)
        return self.values[variable]

    def _apply(self, node: Apply) -> None:
        values, flags = [self.values[v] for v in node.inputs], [v in self.batched for v in node.inputs]
        try:
            results, batched = self._compute(node, values, flags)
        except (IndexError, ValueError) as error:
            if is_foreign(node.op) or isinstance(node.op, OpFromGraph):
                raise
            cause = (
                "An index is out of range" if isinstance(error, IndexError) else "Some arrays do not suit each other"
            )
            raise InputError(f"{cause} in the model: {str(error).strip()}.") from error
        for output, result in zip(node.outputs, results, strict=True):
            if output not in self.values:
                self.values[output] = result
                if batched:
                    self.batched.add(output)
                    self.size += np.size(result)

    def _compute(self, node: Apply, values: list[Any], flags: list[bool]) -> tuple[list[Any], bool]:
        """The node's outputs, and whether they are batched."""
        if not isinstance(node.op, OpFromGraph):
            return _batched(node, values, flags) if any(flags) else (_plain(node, values), False)
        inner = self._inside(node)
        inner.values.update(zip(node.op.inner_inputs, values, strict=True))
        inner.batched.update(compress(node.op.inner_inputs, flags))
        results = [inner[v] for v in node.op.inner_outputs]
        if not any(flags):
            return results, False
        count = len(values[flags.index(True)])
        pairs = zip(node.op.inner_outputs, results, strict=True)
        return [x if v in inner.batched else np.broadcast_to(x, (count, *np.shape(x))) for v, x in pairs], True

    def _inside(self, node: Apply) -> "Evaluation":
        """An empty evaluation for the node's inner graph."""
        return Evaluation({})

    @np.errstate(invalid="ignore")
    def magnitude(self, variable: Variable) -> Array:
        """The sum of the absolute values of the terms that add up to `variable`: the scale of its rounding."""
        value, node, kind = np.abs(self[variable]), variable.owner, scalar_op(variable)
        if node is None or not all(v in self.values for v in node.inputs):
            return value
        if kind in (ps.Add, ps.Sub, ps.Neg):
            return sum(map(self.magnitude, node.inputs))  # type: ignore[return-value]
        if kind is ps.Mul and any(map(_is_log_of_sum, node.inputs)):
            # In n log(1 − p), the rounding of 1 − p is multiplied by n, however small p is.
            return reduce(np.multiply, (np.abs(self[v]) + _is_log_of_sum(v) for v in node.inputs))
        if kind is ps.Switch:
            return np.where(self[node.inputs[0]], *map(self.magnitude, node.inputs[1:]))
        if isinstance(node.op, CheckParameterValue):
            return self.magnitude(node.inputs[0])
        is_sum = isinstance(node.op, CAReduce) and isinstance(node.op.scalar_op, ps.Add)
        if is_sum or kind is ps.Identity or isinstance(node.op, DimShuffle | Alloc | SpecifyShape):
            values = [np.asarray(self.magnitude(node.inputs[0])), *(self[v] for v in node.inputs[1:])]
            flags = [np.ndim(x) > v.type.ndim for x, v in zip(values, node.inputs, strict=True)]
            return (_batched(node, values, flags)[0] if any(flags) else _plain(node, values))[0]
        return value


class _Thrifty(Evaluation):
    """Drops a batched value after its last use. On large data, fresh memory costs more than the arithmetic."""

    def __init__(self, given: Values, batched: Values, uses: Counter[Variable]) -> None:
        super().__init__(given, batched)
        self._uses = uses.copy()

    def _apply(self, node: Apply) -> None:
        super()._apply(node)
        self._uses.subtract(node.inputs)
        for variable in node.inputs:
            if not self._uses[variable] and variable in self.batched and variable.owner:
                self.values.pop(variable, None)


def stray_variable(variable: Variable) -> UnsupportedModelError:
    name = f"`{variable.name}`" if variable.name else "an unnamed distribution"
    return UnsupportedModelError(
        f"The model is itself random: it uses {name}, which is not one of its variables. That is a `.dist()`, or a "
        "variable of an earlier or an enclosing model. Declare it inside this model."
    )


def _is_log_of_sum(variable: Variable) -> bool:
    if variable.owner and isinstance(variable.owner.op, DimShuffle):
        return _is_log_of_sum(variable.owner.inputs[0])
    return scalar_op(variable) is ps.Log and scalar_op(variable.owner.inputs[0]) in (ps.Add, ps.Sub)


def evaluate(outputs: Sequence[Variable], given: Values) -> list[Any]:
    evaluation = Evaluation(given)
    return [evaluation[output] for output in outputs]


def evaluate_rows(
    outputs: Sequence[Variable],
    given: Values,
    rows: Values,
    read: Callable[[Evaluation, Variable], Array] = Evaluation.__getitem__,
    make: Callable[[Values, Values], Evaluation] = Evaluation,
) -> list[Array]:
    """The outputs for each entry of the first axis of `rows`, in bounded working memory."""
    count = len(next(iter(rows.values())))
    chunk = make(given, {v: array[:1] for v, array in rows.items()})
    results = [np.empty((count, *np.shape(chunk[v])[v in chunk.batched :]), v.dtype) for v in outputs]
    for result, output in zip(results, outputs, strict=True):
        result[:1] = read(chunk, output)
    fixed = {v: value for v, value in chunk.values.items() if v not in chunk.batched}
    step = max(1, _ELEMENTS_AT_ONCE // max(1, chunk.size))
    for start in range(1, count, step):
        chunk = make(fixed, {v: array[start : start + step] for v, array in rows.items()})
        for result, output in zip(results, outputs, strict=True):
            result[start : start + step] = read(chunk, output)
    return results


def values_or_nan(output: Variable, given: Values, rows: Values) -> Array:
    """A scalar for each row; NaN where that raises, as a user's function or an index may far from the posterior."""
    count = len(next(iter(rows.values())))
    thrifty = partial(_Thrifty, uses=Counter(v for node in toposort([output]) for v in node.inputs))
    try:
        return evaluate_rows([output], given, rows, make=thrifty)[0].astype(float)
    except Exception:
        if count <= 1:
            return np.full(count, np.nan)
    halves = slice(count // 2), slice(count // 2, None)
    return np.concatenate([values_or_nan(output, given, {v: x[half] for v, x in rows.items()}) for half in halves])


def _is_sparse(variable: Variable) -> bool:
    return isinstance(variable.type, TensorType) and not isinstance(variable.type, DenseTensorType)


def _is_static(variable: Variable) -> bool:
    return None not in variable.type.shape


def _leaf(variable: Variable) -> Any:
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value(borrow=True)
    if variable.owner is None:
        raise KeyError(f"no value for {variable}")
    return np.array(variable.owner.inputs[0].type.shape, dtype="int64")


def _elementwise(node: Apply, values: list[Any]) -> list[Array]:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if dtype.startswith("float") and not isinstance(op, ps.Switch):
        # NumPy would take the log of small integers in half precision, and refuse their negative powers.
        values = [value if np.iscomplexobj(value) else np.asarray(value, dtype) for value in values]
    if type(op) in _UFUNCS:
        results = _UFUNCS[type(op)](*values)
    elif spec := getattr(op, "nfunc_spec", None):
        function = _numpy_function(spec[0])
        results = function(*values) if len(values) == spec[1] else reduce(function, values)
    else:
        results = np.frompyfunc(op.impl, len(values), op.nout)(*values)
    each = results if len(node.outputs) > 1 else [results]
    return [np.asarray(result, output.dtype) for result, output in zip(each, node.outputs, strict=True)]


def _shuffled(op: DimShuffle, rows: Array) -> Array:
    order = [0, *(axis + 1 for axis in (*op.shuffle, *op.drop))]
    return rows.transpose(order).reshape(
        len(rows), *(1 if axis == "x" else rows.shape[axis + 1] for axis in op.new_order)
    )


def _plain(node: Apply, values: list[Any]) -> list[Any]:
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(node, values)
    if isinstance(op, DimShuffle):
        return [_shuffled(op, np.asarray(values[0])[None])[0, ...]]
    if isinstance(op, CAReduce) and not np.ndim(values[0]):
        return [np.asarray(values[0], node.outputs[0].dtype)]
    if isinstance(op, CheckParameterValue):
        return [values[0] if all(values[1:]) else np.full(np.shape(values[0]), -np.inf)]
    if isinstance(getattr(op, "core_op", op), MatrixInverse):
        # As in compiled code, a singular matrix spoils only its own result.
        is_singular = (np.linalg.slogdet(values[0]).sign == 0)[..., None, None]
        return [np.linalg.inv(np.where(is_singular, np.nan, values[0])).astype(node.outputs[0].dtype, copy=False)]
    pairs = zip(node.inputs, values, strict=True)
    # One row of a vector is a NumPy scalar, where some operations insist on an array.
    storage = {v: [np.asarray(x) if isinstance(v.type, DenseTensorType) else x] for v, x in pairs}
    storage |= {v: [None] for v in node.outputs}
    op.make_thunk(node, storage, {v: [True] for v in storage}, [], impl="py")()
    return [storage[v][0] for v in node.outputs]


def _batched(node: Apply, values: list[Any], flags: list[bool]) -> tuple[list[Any], bool]:
    op, count = node.op, len(values[flags.index(True)])
    if isinstance(op, Elemwise):
        return _elementwise(node, values), True
    if isinstance(op, Shape | Shape_i):
        return _plain(node, [values[0][0]]), False
    if isinstance(op, DimShuffle):
        return [_shuffled(op, values[0])], True
    if isinstance(op, CAReduce) and type(op.scalar_op) in _REDUCTIONS and values[0].dtype.kind in "fb":
        axes = tuple(axis + 1 for axis in reduced_axes(node))
        return [_REDUCTIONS[type(op.scalar_op)](values[0], axes).astype(node.outputs[0].dtype, copy=False)], True
    if isinstance(op, ScalarFromTensor) or (isinstance(op, CAReduce) and not reduced_axes(node)):
        return [values[0].astype(node.outputs[0].dtype, copy=False)], True
    if isinstance(op, Alloc) and not any(flags[1:]):
        padded = np.expand_dims(values[0], tuple(range(1, 1 + len(values) - values[0].ndim)))
        return [np.broadcast_to(padded, (count, *map(int, values[1:])))], True
    if isinstance(op, MakeVector):
        return [np.stack(np.broadcast_arrays(*values), axis=1).astype(node.outputs[0].dtype)], True
    if isinstance(op, CheckParameterValue):
        holds = np.broadcast_to(reduce(np.logical_and, values[1:]), count)
        if flags[0] and holds.all():
            return values[:1], True
        return [np.where(holds.reshape(-1, *[1] * node.outputs[0].type.ndim), values[0], -np.inf)], True
    if count > 8 and (vectorised := _vectorised(node, values, flags)) is not None:
        return vectorised, True
    rows = [_plain(node, [x[i] if flag else x for x, flag in zip(values, flags, strict=True)]) for i in range(count)]
    return [np.stack(column) for column in zip(*rows, strict=True)], True


def _vectorised(node: Apply, values: list[Any], flags: list[bool]) -> list[Array] | None:
    """PyTensor's own batched form of the node, unless that is a loop too."""
    batched = [v for v, flag in zip(node.inputs, flags, strict=True) if flag]
    is_dense = all(isinstance(v.type, DenseTensorType) for v in [*batched, *node.outputs])
    if not is_dense or any(map(_is_sparse, node.inputs)):
        return None
    wider = {v: TensorType(v.dtype, (None, *v.type.shape))() for v in batched}
    given = {wider.get(v, v): value for v, value in zip(node.inputs, values, strict=True)}
    outputs = vectorize_graph(node.outputs, wider)
    for new in toposort(outputs, blockers=list(given)):
        if isinstance(new.op, Blockwise) and not (new.op.gufunc_spec or getattr(new.op.core_op, "gufunc_spec", None)):
            return None
    results = evaluate(outputs, given)
    return results if all(np.ndim(x) > v.ndim for x, v in zip(results, node.outputs, strict=True)) else None
