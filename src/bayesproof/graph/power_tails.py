"""Shorten a tail that falls only as a power, as a Cauchy prior's does where the likelihood has levelled off.

Neither chains nor proposal points go far enough along one, so its end would be lost with no symptom. With
v = centre + width × sinh(u) it falls exponentially in u.
"""

import numpy as np
import pytensor.tensor as pt

from bayesproof.graph.density import Density
from bayesproof.graph.variables import family, listed
from bayesproof.inputs import Array

#: Not the skew t: far out, PyMC's formula for it overflows to a high density.
_HEAVY_PRIORS = ("Cauchy", "StudentT")
#: The farthest draws are moved this many times as far. A tail is long if the log density falls by less than this.
_FARTHER, _MOST_FALL = 100.0, 25.0
#: Each column takes eight evaluations of the density.
_MOST_COLUMNS = 1000


def with_short_tails(density: Density, rows: Array) -> Density:
    """Judged at these rows of its parameters. One long tail can hide another, so all that might be are bent."""
    heavy = [free for free in density.free if free.transform is None and family(free.rv) in _HEAVY_PRIORS]
    is_heavy = np.zeros(len(density.columns), bool)
    for free in heavy:
        is_heavy[density.slices[free]] = True
    if not density.may_change or not 0 < is_heavy.sum() <= _MOST_COLUMNS or any(f.is_discrete for f in density.free):
        return density
    low, centre, high = np.quantile(rows, [0.25, 0.5, 0.75], axis=0)
    if not _has_long_tail(density, rows, centre, is_heavy):
        return density
    width = np.where(high > low, (high - low) / 2, 1.0)
    new, old, log_jacobian = {}, {}, pt.zeros(())
    for free in heavy:
        parameter = density.parameters[density.free.index(free)]
        u = new[parameter] = parameter.type()
        shift, scale = density.inputs_for(free, centre, width)
        old[parameter] = pt.specify_shape(shift + scale * pt.sinh(u), free.value_shape)
        log_jacobian += (pt.log(scale) + pt.log(pt.cosh(u))).sum()
    inverse = lambda points: np.where(is_heavy, np.arcsinh((points - centre) / width), points)  # noqa: E731
    return density.changed(new, old, log_jacobian, inverse, f"The tails of {listed(heavy)} were shortened.")


def _has_long_tail(density: Density, rows: Array, centre: Array, is_heavy: Array) -> bool:
    """Each column moves alone, and with the others that its farthest draws have taken along, as in a wedge."""
    columns = np.tile(np.flatnonzero(is_heavy), 2)
    ends = rows[np.append(rows.argmin(0)[is_heavy], rows.argmax(0)[is_heavy])]
    alone = np.arange(len(centre)) == columns[:, None]
    is_far = is_heavy & (np.abs(ends - centre) > 10 * np.median(np.abs(rows - centre), axis=0))
    moved, ends = np.vstack([alone, alone | is_far]), np.vstack([ends, ends])
    falls = density.compiled(ends)[0] - density.compiled(ends + (_FARTHER - 1) * moved * (ends - centre))[0]
    return bool((falls < _MOST_FALL * moved.sum(1)).any())
