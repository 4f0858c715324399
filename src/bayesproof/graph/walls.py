"""Stretch a coordinate so that a wall in the density, past which it is zero, moves to infinity.

A Uniform's upper end has one at the largest observation, and a Potential can make one. NUTS diverges at
each, and stalls among several.
"""

import numpy as np
import pytensor.tensor as pt

from bayesproof.graph.density import Density
from bayesproof.graph.overflow import is_an_edge_of_floats
from bayesproof.graph.variables import listed
from bayesproof.inputs import Array

MAX_PARAMETERS = 1000
_WITNESSES = 1000
_HALVINGS = 64


def inside_walls(density: Density, rows: Array) -> tuple[Density, Array]:
    """The density between those walls near the draws that lie across one coordinate, and the draws in its terms."""
    if not density.may_change or not 0 < rows.shape[1] <= MAX_PARAMETERS or any(f.is_discrete for f in density.free):
        return density, rows
    least, most = rows.min(0), rows.max(0)
    low, high = _walls(density, rows, least, least - most), _walls(density, rows, most, most - least)
    return _stretched(density, low, high, rows) if np.isfinite([low, high]).any() else (density, rows)


def _walls(density: Density, rows: Array, edge: Array, reach: Array) -> Array:
    """For each coordinate, the first value within `reach` of the draws' `edge` that has zero density, or NaN."""
    walls = np.full(len(edge), np.nan)

    def is_zero(points: Array) -> Array:
        return np.isneginf(density.compiled(points)[0])

    def moved(columns: Array, values: Array) -> Array:
        return np.where(np.arange(len(walls)) == columns[:, None], values[:, None], rows[-1])

    # One corner is past every wall, so most models are spared the rest.
    if np.isfinite(density.compiled((edge + reach)[None])[0][0]):
        return walls
    columns = np.flatnonzero(is_zero(moved(np.arange(len(walls)), edge + reach)))
    if not len(columns):
        return walls
    inside, outside = rows[-1, columns], (edge + reach)[columns]
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        is_past = is_zero(moved(columns, middle))
        inside, outside = np.where(is_past, inside, middle), np.where(is_past, middle, outside)
    # A wall that leans, has a door or is thin would hide mass, so it must stop many draws, and at any depth.
    witnesses = rows[:: 1 + len(rows) // _WITNESSES]
    witnesses, depths = np.vstack([witnesses, witnesses[::4]]), np.zeros(len(witnesses))
    depths = np.append(depths, np.geomspace(1e-3, 30, len(witnesses) - len(depths)))
    for column, last, wall in zip(columns, inside, outside, strict=True):
        beyond = witnesses.copy()
        beyond[:, column] = wall + depths * reach[column]
        # Floats are finer near zero than halving can reach, and a density may have much of its mass there.
        place = 0.0 if last * wall <= 0 else wall
        if (place - edge[column]) * reach[column] > 0 and not np.isfinite(density.compiled(beyond)[0]).any():
            # One that is only the end of floats is left in sight, to be refused.
            sides = moved(np.full(3, column), np.array([last, wall, wall + reach[column]]))
            walls[column] = np.nan if is_an_edge_of_floats(density, *sides) else place
    return walls


def _stretched(density: Density, low: Array, high: Array, rows: Array) -> tuple[Density, Array]:
    """By a log where there is one wall, and by log odds between two."""
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    anchor = np.where(has_low, low, np.where(has_high, high, 0.0))
    direction, width = has_low * 1.0 - has_high, np.where(has_low & has_high, high - low, 0.0)
    walled = [free for free in density.free if (has_low | has_high)[density.slices[free]].any()]
    new, old, log_jacobian = {}, {}, pt.zeros(())
    for free in walled:
        parameter = density.parameters[density.free.index(free)]
        u = new[parameter] = parameter.type()
        start, sign, span = density.inputs_for(free, anchor, direction, width)
        one, two = abs(sign), pt.sign(span)
        value = start + sign * pt.exp(one * u) + span * pt.sigmoid(u) + (1 - one - two) * u
        log_jacobian += (one * u + two * (pt.log(span + (1 - two)) - pt.softplus(u) - pt.softplus(-u))).sum()
        old[parameter] = pt.specify_shape(value, free.value_shape)

    @np.errstate(all="ignore")
    def inverse(values: Array) -> Array:
        gap = values - anchor
        return np.select([direction != 0, width > 0], [np.log(direction * gap), np.log(gap / (high - values))], values)

    note = f"The walls that bound {listed(walled)} were moved to infinity."
    return density.changed(new, old, log_jacobian, inverse, note), inverse(rows)
