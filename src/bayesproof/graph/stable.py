"""Rewrite logs so that they survive underflow and cancellation.

Under a sparse prior half of the posterior can lie where exp(v) is 0 or sigmoid(v) is 1 in floats.
PyTensor cancels a log against an exp only when they are adjacent; here the log is carried through
products, indexing and broadcasting to find it. A gradient is kept finite where such a zero meets an infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax, log_softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesproof.graph.interpret import rewritten, scalar_op

_REARRANGING = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape)
#: Past this, the series' next term is below 1e-13.
_LARGE_NU = 1e4


def _literal(x: Variable) -> float | None:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return float(x.data.item()) if isinstance(x, Constant) and np.size(x.data) == 1 else None


@dataclass(frozen=True)
class _Factored:
    """A value as exp(`log`) times `rest`, whose sign is unknown. With no `rest` it is surely positive."""

    log: Variable
    rest: Variable | None = None


def _factored(x: Variable, complement: bool = False) -> _Factored | None:
    """x, or 1 − x, with the factors that the graph shows to be positive on the log scale; None if it has none."""
    kind, node = scalar_op(x), x.owner
    if node is None:
        return None
    first, last = node.inputs[0], node.inputs[-1]
    if kind is ps.Identity or isinstance(node.op, ViewOp):
        return _factored(first, complement)
    if kind is ps.Sigmoid:
        return _Factored(-pt.softplus(first if complement else -first))
    if kind is ps.Sub and _literal(first) == 1:
        return _factored(last, not complement)
    if isinstance(node.op, _REARRANGING):
        inner = _factored(first, complement)
        if inner is None:
            return None
        parts = [inner.log] if inner.rest is None else pt.broadcast_arrays(inner.log, inner.rest)
        return _Factored(*(node.op(part, *node.inputs[1:]) for part in parts))
    if complement:
        return None
    if kind is ps.Exp:
        return _Factored(first)
    if isinstance(node.op, Softmax):
        return _Factored(log_softmax(first, axis=node.op.axis))
    if kind in (ps.Reciprocal, ps.Sqrt, ps.Pow):
        power = {ps.Reciprocal: -1.0, ps.Sqrt: 0.5}.get(kind) or _literal(last)
        inner = _factored(first)
        if inner is None or power is None:
            return None
        return _Factored(power * inner.log, None if inner.rest is None else node.op(inner.rest, *node.inputs[1:]))
    if kind in (ps.Mul, ps.TrueDiv) and len(node.inputs) == 2 and first is not last:
        return _product(node.op, first, last)
    return None


def _product(op: Elemwise, first: Variable, last: Variable) -> _Factored | None:
    a, b = _factored(first), _factored(last)
    if a is None and b is None:
        return None
    logs = [0.0 if part is None else part.log for part in (a, b)]
    log = logs[0] + logs[1] if isinstance(op.scalar_op, ps.Mul) else logs[0] - logs[1]
    rests = [whole if part is None else part.rest for whole, part in ((first, a), (last, b))]
    if rests == [None, None]:
        return _Factored(log)
    return _Factored(log, op(*(np.float64(1) if rest is None else rest for rest in rests)))


def _log(x: Variable, complement: bool = False) -> Variable | None:
    """log x, or log(1 − x), where that can be written without forming x."""
    parts = _factored(x, complement)
    if parts is None:
        return None
    return parts.log if parts.rest is None else parts.log + pt.log(parts.rest)


def _halved(x: Variable) -> Variable | None:
    """The y for which x is log Γ(y / 2)."""
    half = x.owner.inputs[0] if scalar_op(x) is ps.GammaLn else x
    is_match = half is not x and scalar_op(half) is ps.TrueDiv and _literal(half.owner.inputs[1]) == 2
    return half.owner.inputs[0] if is_match else None


def _student_normaliser(first: Variable, second: Variable) -> Variable | None:
    """log Γ((ν + 1) / 2) − log Γ(ν / 2), which is all rounding error where a heavy-tailed prior lets ν be 1e15."""
    if scalar_op(first) is ps.Add and len(first.owner.inputs) == 2:
        # The half Student t has log 2 in front.
        rest = _student_normaliser(first.owner.inputs[1], second)
        return None if rest is None else first.owner.inputs[0] + rest
    above, nu = _halved(first), _halved(second)
    if above is None or nu is None or scalar_op(above) is not ps.Add:
        return None
    if [_literal(v) for v in above.owner.inputs if v is not nu] != [1] or len(above.owner.inputs) != 2:
        return None
    return pt.switch(nu < _LARGE_NU, first - second, pt.log(nu / 2) / 2 - 0.25 / pt.maximum(nu, _LARGE_NU))


def _stable(node: Apply) -> Variable | None:
    kind, first = scalar_op(node.outputs[0]), node.inputs[0] if node.inputs else None
    new = None
    if kind is ps.Log:
        new = _log(first)
    elif kind is ps.Log1p and scalar_op(first) is ps.Neg:
        new = _log(node.inputs[0].owner.inputs[0], complement=True)
    elif kind is ps.Sub:
        new = _student_normaliser(*node.inputs)
    return new if new is not None and new.type.broadcastable == node.outputs[0].type.broadcastable else None


def stabilise(outputs: Sequence[Variable]) -> list[Variable]:
    """Equal graphs with stable logs."""
    return rewritten(outputs, _stable)


def with_absorbing_zeros(gradient: Variable, output: Variable) -> Variable:
    """The gradient with 0 × inf taken as 0, as it is for a branch that is not taken or a state that is impossible."""
    forward = set(ancestors([output]))

    def absorbing(node: Apply) -> Variable | None:
        kind, result = scalar_op(node.outputs[0]), node.outputs[0]
        if kind not in (ps.Mul, ps.TrueDiv) or result in forward:
            return None
        factors = node.inputs[: 1 if kind is ps.TrueDiv else None]
        return pt.switch(reduce(or_, (pt.eq(factor, 0) for factor in factors)), 0, result)

    return rewritten([gradient], absorbing)[0]
