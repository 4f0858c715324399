"""A density can end where floats do, and not where the model does. Then the mass beyond is unknown, and not zero."""

import numpy as np

from bayesproof.errors import InvalidDensityError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import values_or_nan
from bayesproof.graph.probes import from_prior, strayed
from bayesproof.graph.rounding import doubt, overflows_between
from bayesproof.inputs import Array

_PROBES, _PAIRS, _EXAMINED, _HALVINGS = 64, 16, 3, 40
#: Nats below the lowest draw, down to which an edge may have mass beyond it.
_DEPTH = 3
#: Of the way from an edge to a far point.
_BEYOND = 0.01


@np.errstate(all="ignore")
def refuse_if_cut_by_overflow(density: Density, typical: Array) -> None:
    """Find edges at which the density drops from the draws' height to nothing, and see if a step overflows there."""
    rng = np.random.default_rng(0)
    centres = typical[rng.integers(len(typical), size=_PROBES)]
    prior = density.from_model(from_prior(density.declared, rng, _PROBES))
    points = np.vstack([centres, prior[np.isfinite(prior).all(1)], strayed(centres, rng, _PROBES)])
    heights = density.evaluate(points)
    floor = heights[:_PROBES].min() - _DEPTH
    is_high, is_off = np.isfinite(heights) & (heights > floor), ~np.isfinite(heights)
    if not is_high.any() or not is_off.any():
        return
    inside, outside = rng.choice(points[is_high], _PAIRS), rng.choice(points[is_off], _PAIRS)
    far = outside
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        is_in = np.isfinite(density.evaluate(middle))[:, None]
        inside, outside = np.where(is_in, middle, inside), np.where(is_in, outside, middle)
    for pair in np.flatnonzero(density.evaluate(inside) > floor)[:_EXAMINED]:
        if is_an_edge_of_floats(density, inside[pair], outside[pair], far[pair]):
            place = density.declared.place(density.to_model(inside[[pair]])[0])
            raise InvalidDensityError(
                f"The model's formula overflows, underflows or rounds out of range where the posterior still has mass"
                f"{place}. Use a narrower prior, or a stable form such as `logit_p=` or `pm.math.invlogit`. If the "
                "data can be fitted exactly there, the evidence may be infinite."
            )


@np.errstate(all="ignore")
def is_an_edge_of_floats(density: Density, inside: Array, outside: Array, far: Array) -> bool:
    """Of the edge between two points that are all but the same. `far` is well beyond it."""
    output, given = density.stable_output, density.declared.given
    if overflows_between(output, given, density.split(inside), density.split(outside)):
        return True
    # A little way past a wall of the model's own, no rounding brings the density back.
    beyond = outside + _BEYOND * (far - outside)
    if np.isfinite(density.evaluate(beyond[None])[0]) or np.isnan(
        values_or_nan(output, given, density.split(beyond[None]))[0]
    ):
        return False
    return bool(np.isfinite(doubt(output, given, density.split(beyond)).values).any())
