"""Shorten a tail that falls only as a power, as a Cauchy prior's does where the likelihood has levelled off.

Neither chains nor proposal points go far enough along one, so its end would be lost with no symptom. With
v = centre + width × sinh(u) it falls exponentially in u.
"""

import numpy as np
import pytensor.tensor as pt

from bayesproof.graph.density import Density
from bayesproof.graph.variables import Free, family, listed
from bayesproof.inputs import Array

#: The others take a log, under which a power falls exponentially already.
_LINEAR_TRANSFORMS: tuple[list[str], ...] = ([], ["ordered"], ["zerosum"])
_GAUSSIAN_PRIORS = ("Normal", "MvNormal", "ZeroSumNormal")
#: The farthest draws are moved this many times as far. A tail is long if the log density falls by less than this.
_FARTHER, _MOST_FALL = 100.0, 25.0
#: Each column takes eight evaluations of the density.
_MOST_COLUMNS = 1000
#: Past this u the map goes on straight. Where a square overflows, a density's formula can come out high.
_LAST_BEND = 100.0


def with_short_tails(density: Density, rows: Array) -> Density:
    """Judged at these rows of its parameters. One long tail can hide another, so all that might be are bent."""
    probed = _probed(density)
    if not probed or not density.may_change or any(free.is_discrete for free in density.free):
        return density
    low, centre, high = np.quantile(rows, [0.25, 0.5, 0.75], axis=0)
    is_long = _long_tails(density, rows, centre, _columns(density, probed))
    if not is_long.any():
        return density
    heavy = [f for f in probed if is_long[density.slices[f]].any() or family(f.rv) not in _GAUSSIAN_PRIORS]
    width, is_heavy = np.where(high > low, (high - low) / 2, 1.0), _columns(density, heavy)
    new, old, log_jacobian = {}, {}, pt.zeros(())
    for free in heavy:
        parameter = density.parameters[density.free.index(free)]
        u = new[parameter] = parameter.type()
        shift, scale = density.inputs_for(free, centre, width)
        bent = pt.clip(u, -_LAST_BEND, _LAST_BEND)
        # Without the switch, the two large parts of the gradient would swallow the small one.
        stretched = pt.sinh(bent) + pt.switch(abs(u) > _LAST_BEND, np.cosh(_LAST_BEND) * (u - bent), 0.0)
        old[parameter] = pt.specify_shape(shift + scale * stretched, free.value_shape)
        log_jacobian += (pt.log(scale) + pt.log(pt.cosh(bent))).sum()

    def inverse(points: Array) -> Array:
        stretched = (points - centre) / width
        bent = stretched.clip(-np.sinh(_LAST_BEND), np.sinh(_LAST_BEND))
        return np.where(is_heavy, np.arcsinh(bent) + (stretched - bent) / np.cosh(_LAST_BEND), points)

    return density.changed(new, old, log_jacobian, inverse, f"The tails of {listed(heavy)} were shortened.")


def _probed(density: Density) -> list[Free]:
    """As many variables as the limit allows: the likeliest to have a long tail, and then the smallest."""
    linear = [free for free in density.free if free.transform_names in _LINEAR_TRANSFORMS]
    in_turn = sorted(linear, key=lambda free: (family(free.rv) in _GAUSSIAN_PRIORS, np.prod(free.value_shape)))
    chosen, room = list[Free](), _MOST_COLUMNS
    for free in in_turn:
        if (size := int(np.prod(free.value_shape))) <= room:
            chosen, room = [*chosen, free], room - size
    return [free for free in linear if free in chosen]


def _columns(density: Density, variables: list[Free]) -> Array:
    is_chosen = np.zeros(len(density.columns), bool)
    for free in variables:
        is_chosen[density.slices[free]] = True
    return is_chosen


def _long_tails(density: Density, rows: Array, centre: Array, is_probed: Array) -> Array:
    """Each column moves alone, and with the others that its farthest draws have taken along, as in a wedge."""
    columns = np.tile(np.flatnonzero(is_probed), 2)
    ends = rows[np.append(rows.argmin(0)[is_probed], rows.argmax(0)[is_probed])]
    alone = np.arange(len(centre)) == columns[:, None]
    is_far = is_probed & (np.abs(ends - centre) > 10 * np.median(np.abs(rows - centre), axis=0))
    moved, ends = np.vstack([alone, alone | is_far]), np.vstack([ends, ends])
    falls = density.compiled(ends)[0] - density.compiled(ends + (_FARTHER - 1) * moved * (ends - centre))[0]
    return moved[falls < _MOST_FALL * moved.sum(1)].any(0)
