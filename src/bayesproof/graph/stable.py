"""Rewrite logs so that they survive underflow and cancellation.

Under a sparse prior half of the posterior can lie where exp(v) is 0 or sigmoid(v) is 1 in floats.
PyTensor cancels a log against an exp only when they are adjacent; here the log is carried through
products, indexing and broadcasting to find it.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax, log_softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesproof.graph.interpret import scalar_op

_REARRANGING = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape)
#: Past this, the series' next term is below 1e-13.
_LARGE_NU = 1e4


def _literal(x: Variable) -> float | None:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return float(x.data.item()) if isinstance(x, Constant) and np.size(x.data) == 1 else None


def _log(x: Variable, complement: bool = False) -> Variable | None:
    """log x, or log(1 − x), where that can be written without forming x; x is then surely positive."""
    kind, node = scalar_op(x), x.owner
    if node is None:
        return None
    first, last = node.inputs[0], node.inputs[-1]
    if isinstance(node.op, _REARRANGING):
        inner = _log(first, complement)
        return None if inner is None else node.op(inner, *node.inputs[1:])
    if kind is ps.Identity:
        return _log(first, complement)
    if kind is ps.Sigmoid:
        return -pt.softplus(first if complement else -first)
    if kind is ps.Sub and _literal(first) == 1:
        return _log(last, not complement)
    if complement:
        return None
    if kind is ps.Exp:
        return first
    if isinstance(node.op, Softmax):
        return log_softmax(first, axis=node.op.axis)
    if kind in (ps.Reciprocal, ps.Sqrt, ps.Pow):
        power = {ps.Reciprocal: -1.0, ps.Sqrt: 0.5}.get(kind) or _literal(last)
        inner = _log(first)
        return None if inner is None or power is None else power * inner
    if kind in (ps.Mul, ps.TrueDiv) and len(node.inputs) == 2:
        # With one factor positive, the other has the sign of the whole, and the log may be split.
        logs = [_log(factor) for factor in node.inputs]
        if any(log is not None for log in logs) and first is not last:
            a, b = (pt.log(v) if log is None else log for v, log in zip(node.inputs, logs, strict=True))
            return a + b if kind is ps.Mul else a - b
    return None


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


def stabilise(outputs: Sequence[Variable]) -> list[Variable]:
    """Equal graphs with stable logs, in which a failed parameter check gives -inf."""
    memo: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        inputs, output = [memo.get(v, v) for v in node.inputs], node.outputs[0]
        new = None
        if isinstance(node.op, CheckParameterValue):
            new = pt.switch(pt.all(inputs[1:]), inputs[0], -np.inf)
        elif scalar_op(output) is ps.Log:
            new = _log(inputs[0])
        elif scalar_op(output) is ps.Log1p and scalar_op(inputs[0]) is ps.Neg:
            new = _log(inputs[0].owner.inputs[0], complement=True)
        elif scalar_op(output) is ps.Sub:
            new = _student_normaliser(*inputs)
        if new is not None and new.type.broadcastable == output.type.broadcastable:
            memo[output] = new.astype(output.dtype)
        elif any(v in memo for v in node.inputs):
            memo.update(zip(node.outputs, node.clone_with_new_inputs(inputs, strict=False).outputs, strict=True))
    return [memo.get(output, output) for output in outputs]
