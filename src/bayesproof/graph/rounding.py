"""How far can a graph's value be trusted at one point? Evaluate it again with other rounding errors, and see.

This is stochastic arithmetic. It needs no rule for any formula, so it serves for the user's as well as for ours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable

from bayesproof.graph.interpret import Evaluation, Values, scalar_op
from bayesproof.inputs import Array

_UNITS_IN_THE_LAST_PLACE = 4
_RANDOM_TRIALS = 4
#: The square of a larger number overflows, and an equal formula may well form that square.
_EXTREME = 1e150
#: These give a float exactly, and conditions rely on that.
_EXACT = (
    *(ps.Switch, ps.Second, ps.Identity, ps.Cast, ps.Clip, ps.Abs, ps.Neg, ps.Sign, ps.Maximum, ps.Minimum),
    *(ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv, ps.Mod),
)
#: These are never zero unless an input is.
_NONZERO = (ps.Exp, ps.Sigmoid, ps.Softplus, ps.Erfc, ps.Mul, ps.TrueDiv, ps.Pow, ps.Sqr, ps.GammaInc, ps.GammaIncC)
#: These never reach 1.
_SATURATING = (ps.Sigmoid, ps.Tanh, ps.Erf)


@dataclass(frozen=True)
class Doubt:
    #: The value under each of several other roundings.
    values: Array
    #: Some step overflowed or underflowed, or came near to it.
    is_extreme: bool


def doubt(graph: Variable, given: Values, point: Values) -> Doubt:
    """Of a scalar graph, at one `point`."""
    rng = np.random.default_rng(0)
    # All one way too, as a value that has rounded onto a bound leaves it only if no other crosses its own.
    ranges = [(1, 1), (-1, -1), *[(-1, 1)] * _RANDOM_TRIALS]
    trials = [_Shaken(given, point, partial(rng.uniform, *ends)) for ends in ranges]
    return Doubt(np.array([trial[graph] for trial in trials]), any(trial.is_extreme for trial in trials))


class _Shaken(Evaluation):
    def __init__(self, given: Values, point: Values, signs: Callable[..., Any]) -> None:
        self._signs, self.is_extreme = signs, False
        super().__init__({**given, **{v: self._shake(value) for v, value in point.items()}})
        self._varying = set(point)

    def _shake(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.floating) or value.dtype.kind != "f":
            return value
        error = _UNITS_IN_THE_LAST_PLACE * np.finfo(value.dtype).eps * self._signs(value.shape)
        return np.asarray(value * (1 + error), value.dtype)

    def _compute(self, node: Apply, values: list[Any]) -> list[Any]:
        varies = not self._varying.isdisjoint(node.inputs)
        if varies:
            self._varying.update(node.outputs)
        if isinstance(node.op, OpFromGraph):
            inner = _Shaken(dict(zip(node.op.inner_inputs, values, strict=True)), {}, self._signs)
            inner._varying = {
                v for v, outer in zip(node.op.inner_inputs, node.inputs, strict=True) if outer in self._varying
            }
            results = [inner[output] for output in node.op.inner_outputs]
            self.is_extreme |= inner.is_extreme
            return results
        results, kind = super()._compute(node, values), scalar_op(node.outputs[0])
        if kind is None or kind in _EXACT:
            return results
        if varies and node.outputs[0].dtype.startswith("float"):
            self.is_extreme |= _is_extreme(kind, values, results[0])
        # Constants are rounded alike on both sides, unless they are in single precision.
        return [self._shake(result) if varies or result.dtype.itemsize < 8 else result for result in results]


def _is_extreme(kind: type, inputs: list[Array], result: Array) -> bool:
    size = np.abs(result)
    is_out = size > min(_EXTREME, float(np.finfo(result.dtype).max))
    if kind in _NONZERO:
        is_out = is_out | (size < 1 / _EXTREME)
    if kind in _SATURATING:
        is_out = is_out | (size == 1)
    for value in inputs if is_out.any() else ():
        is_out = is_out & np.isfinite(value) & (value != 0)
    return bool(is_out.any())
