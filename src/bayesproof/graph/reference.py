"""The user's untouched model as a judge: where does another log density differ from it by more than rounding?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof.graph.interpret import Evaluation, Values, values_or_nan
from bayesproof.graph.rounding import doubt
from bayesproof.inputs import Array

#: In nats, and as a share of the depth below the top. Numba's special functions and SciPy's agree to better than this.
_TOLERANCE = 1e-6
_RELATIVE_ROUNDING = 1e-13
#: The spread of a few trials can be several times too small.
_SPREADS = 30
#: A density has no mass to speak of at this many nats below the top, and one more for each parameter.
_NO_MASS = 40


def total(terms: Sequence[Variable]) -> Variable:
    """The sum of all the terms' entries. Where one factor is zero, it does not matter that another is undefined."""
    sums = [term.sum() for term in terms] or [pt.constant(0.0, dtype="float64")]
    return pt.switch(reduce(or_, (pt.eq(one, -np.inf) for one in sums)), -np.inf, reduce(add, sums))


@dataclass(frozen=True)
class Verdict:
    #: The model's own log density at each point.
    values: Array
    #: Where the two were finite and equal.
    confirmed: Array
    #: The first point at which they differ, if any.
    difference: int | None


def judge(
    output: Variable,
    given: Values,
    rows: Mapping[Variable, Array],
    claimed: Array,
    slack: Array | float = 0.0,
    is_plain: bool = False,
) -> Verdict:
    """Compare `claimed` log densities, good to `slack`, with the model's `output` at rows of its inputs.

    A density that `is_plain` has no rewrite of ours, so where there is no mass it differs only by PyTensor's own.
    """
    values = values_or_nan(output, given, rows) if rows else np.full(len(claimed), Evaluation(given)[output])
    top = np.max(values, where=np.isfinite(values), initial=-np.inf)
    size = sum(np.size(array[0]) for array in rows.values())
    with np.errstate(all="ignore"):
        heights = np.fmax(values, np.where(claimed < np.inf, claimed, np.nan))
        depths = np.nan_to_num(top - heights, nan=0, posinf=0).clip(0)
        tolerances = _TOLERANCE * (1 + depths) + _RELATIVE_ROUNDING * np.abs(values) + slack
        gaps = np.abs(claimed - values)
    confirmed = (gaps <= tolerances) & np.isfinite(gaps)
    has_mass = heights > top - _NO_MASS - size
    for row in np.flatnonzero(~confirmed & (np.isfinite(values) | np.isfinite(claimed))):
        # PyMC's compiler may simplify an undefined step away, as ours does.
        if (is_plain or not values[row] < np.inf) and not has_mass[row]:
            continue
        try:
            found = doubt(output, given, {v: array[row, ...] for v, array in rows.items()})
        except Exception:
            return Verdict(values, confirmed, int(row))
        if np.isfinite(gaps[row]) and np.isfinite(found.values).all():
            is_excused = gaps[row] <= tolerances[row] + _SPREADS * np.abs(found.values - values[row]).max()
            confirmed[row] = is_excused and gaps[row] < 1e-3
        elif (np.isfinite(found.values) != np.isfinite(values[row])).any():
            is_excused = True
        else:
            is_excused = found.is_extreme and not (np.isfinite(values[row]) and has_mass[row])
        if not is_excused:
            return Verdict(values, confirmed, int(row))
    return Verdict(values, confirmed, None)
