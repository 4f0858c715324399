"""How far can a graph's value be trusted at one point? Evaluate it again with other rounding errors, and see.

This is stochastic arithmetic. It needs no rule for any formula, so it serves for the user's as well as for ours.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable

from bayesproof.graph.interpret import Evaluation, Values, evaluate_rows, scalar_op
from bayesproof.inputs import Array

UNIT = 2 * float(np.finfo(float).eps)
#: A value with less rounding error than this counts as exact.
EXACT = 1e-6
_UNITS_IN_THE_LAST_PLACE = 4
_RANDOM_TRIALS = 4
#: The square of a larger number overflows, and an equal formula may well form that square.
_EXTREME = 1e150
_NEARLY = 1e300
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


def cancellation(graph: Variable, at: Evaluation) -> float:
    """The rounding error of a sum, from the sizes of its terms. One that has an infinite term is not rounded."""
    error = UNIT * float(at.magnitude(graph))
    return error if np.isfinite(error) else 0.0


def doubt(graph: Variable, given: Values, point: Values) -> Doubt:
    """Of a scalar graph, at one `point`."""
    rng, row = np.random.default_rng(0), {v: np.asarray(value)[None] for v, value in point.items()}
    # All one way too, as a value that has rounded onto a bound leaves it only if no other crosses its own.
    ranges = [(1, 1), (-1, -1), *[(-1, 1)] * _RANDOM_TRIALS]
    trials = [_Shaken(given, row, partial(rng.uniform, *ends), []) for ends in ranges]
    return Doubt(np.ravel([trial[graph] for trial in trials]), any(trial.extremes for trial in trials))


@np.errstate(invalid="ignore")
def spread(graph: Variable, given: Values, rows: Values) -> Array:
    """For each row, about how large the rounding error of a scalar graph is."""
    shaken = partial(_Shaken, signs=partial(np.random.default_rng(0).uniform, -1, 1), extremes=[])
    trials = [evaluate_rows([graph], given, rows, make=shaken)[0] for _ in range(3)]
    return np.ptp(trials, axis=0) / _UNITS_IN_THE_LAST_PLACE


@np.errstate(all="ignore")
def overflows_between(graph: Variable, given: Values, inside: Values, outside: Values) -> bool:
    """Whether some step, on nearly the same inputs, is sound at one point and overflows or saturates at the other.

    Just short of an overflow, digits are lost and a formula is full of holes, so that counts too.
    """
    here, there = Evaluation({**given, **inside}), Evaluation({**given, **outside})
    # Past an edge, a user's own operation may raise. The steps up to that one are compared.
    with suppress(Exception):
        here[graph], there[graph]
    for step in (v for v in here.values if v in there.values and scalar_op(v) not in (None, *_EXACT)):
        ours, theirs = ([state[x] for x in step.owner.inputs] for state in (here, there))
        if "float" in step.dtype and np.shape(here[step]) == np.shape(there[step]):
            is_over = partial(_is_extreme, scalar_op(step))
            at_limit = is_over(ours, here[step], np.inf)
            changes = (at_limit != is_over(theirs, there[step], np.inf)) | (
                at_limit != is_over(ours, here[step], _NEARLY)
            )
            if reduce(np.logical_and, map(partial(np.isclose, rtol=1e-3, atol=0), ours, theirs), changes).any():
                return True
    return False


class _Shaken(Evaluation):
    """Adds an error to all that is computed from the `rows`, and lists the steps that near overflow or underflow."""

    def __init__(self, given: Values, rows: Values, signs: Callable[..., Any], extremes: list[Apply]) -> None:
        self._signs, self.extremes = signs, extremes
        super().__init__(given, {v: self._shake(value) for v, value in rows.items()})

    def _shake(self, value: Array) -> Array:
        if value.dtype.kind != "f":
            return value
        # The spacing, and not a share of the value, as a subnormal number has fewer digits.
        units = np.where(np.isfinite(value) & (value != 0), np.spacing(value), 0)
        return np.asarray(value + _UNITS_IN_THE_LAST_PLACE * self._signs(value.shape) * units, value.dtype)

    def _inside(self, node: Apply) -> Evaluation:
        return _Shaken({}, {}, self._signs, self.extremes)

    def _compute(self, node: Apply, values: list[Any], flags: list[bool]) -> tuple[list[Any], bool]:
        results, varies = super()._compute(node, values, flags)
        kind = scalar_op(node.outputs[0])
        if kind is None or kind in _EXACT:
            return results, varies
        if varies and node.outputs[0].dtype.startswith("float") and _is_extreme(kind, values, results[0]).any():
            self.extremes.append(node)
        # Constants are rounded alike on both sides, unless they are in single precision.
        return [self._shake(x) if varies or x.dtype.itemsize < 8 else x for x in results], varies


def _is_extreme(kind: type | None, inputs: list[Array], result: Array, limit: float = _EXTREME) -> Array:
    size = np.abs(result)
    is_out = size > min(limit, float(np.finfo(result.dtype).max))
    if kind in _NONZERO:
        is_out = is_out | (size <= 1 / limit)
    if kind in _SATURATING:
        is_out = is_out | (size == 1)
    for value in inputs if is_out.any() else ():
        is_out = is_out & np.isfinite(value) & (value != 0)
    return is_out
