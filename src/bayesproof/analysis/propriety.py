"""Under an improper prior, is the posterior proper? Draws cannot tell: they stay on a peak beside an endless plain.

Variables are scaled up or down with the others held. If each doubling holds as much mass as the last, from a point
that is in no way special, the integral is infinite.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesproof.errors import ImproperPriorError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import values_or_nan
from bayesproof.graph.rounding import doubt
from bayesproof.graph.scales import non_centred
from bayesproof.graph.stable import stabilise
from bayesproof.graph.variables import Free, listed
from bayesproof.inputs import Array

#: Doublings up to 10³⁰. Wider steps would pass over the plain of a variable that is itself a log.
_LOG_FACTORS = np.log(2) * np.arange(1, 101)
#: A power law is straight, to within these nats, over this many doublings. Rounding error makes no straight line.
_STRAIGHT, _RUN = 0.005, 4
#: Of a variable's elements that are scaled alone, and of variables whose every subset is scaled together.
_MOST_ELEMENTS, _MOST_TOGETHER = 20, 4


@dataclass(frozen=True)
class _Ray:
    variables: tuple[Free, ...]
    #: For each parameter.
    is_moved: Array
    #: Negative is down to zero for a positive variable, and to the other side for a real one.
    sign: int


@np.errstate(all="ignore")
def refuse_if_improper(plain: Density, names: Collection[str], values: Array | None = None) -> None:
    """Scale the named variables, from these values of the model or from near its start."""
    improper = [f for f in plain.free if f.name in names and f.transform_names in ([], ["log"])]
    if not improper:
        return
    if values is None:
        (values,) = plain.to_model(plain.start + np.random.default_rng(0).uniform(-0.3, 0.3, (1, len(plain.start))))
    # The plain may lie down the neck of a funnel, where the effects shrink with their scale.
    for density in dict.fromkeys([plain, non_centred(plain)]):
        if ray := _endless_ray(density, list(_rays(density, improper)), density.from_model(values[None])[0]):
            limit = "zero" if ray.sign < 0 and ray.variables[0].transform else "infinity"
            raise ImproperPriorError(
                f"The posterior is improper, so there is no Bayes factor: its mass does not fall off towards {limit} "
                f"in {listed(ray.variables)}. Use a proper prior there."
            )


def _rays(density: Density, improper: list[Free]) -> Iterator[_Ray]:
    """Each element alone and either way, then variables together."""
    index = np.arange(len(density.columns))
    for free in improper:
        for column in index[density.slices[free]][:_MOST_ELEMENTS]:
            yield from (_Ray((free,), index == column, sign) for sign in (1, -1))
    sizes = range(1, len(improper)) if len(improper) <= _MOST_TOGETHER else ()
    for group in (group for size in (*sizes, len(improper)) for group in combinations(improper, size)):
        is_moved = np.isin(index, np.concatenate([index[density.slices[free]] for free in group]))
        if is_moved.sum() > 1:
            yield _Ray(group, is_moved, 1)


def _endless_ray(density: Density, rays: list[_Ray], base: Array) -> _Ray | None:
    is_log = np.concatenate([np.full(len(base[density.slices[f]]), bool(f.transform)) for f in density.free])
    (output,), given = stabilise([density.output]), density.declared.given
    # (ray, factor, parameter)
    is_moved, signs = np.array([[ray.is_moved] for ray in rays]), np.array([[[ray.sign]] for ray in rays])
    logs = _LOG_FACTORS[:, None] * is_moved
    points = np.where(is_moved, np.where(is_log, base + signs * logs, signs * base * np.exp(logs)), base)
    heights = values_or_nan(output, given, density.split(np.concatenate(points))).reshape(len(rays), -1)
    for ray, along, log_masses in zip(rays, points, heights + logs[..., ~is_log].sum(-1), strict=True):
        beyond = _past_the_last_plain(log_masses)
        if beyond is None:
            continue
        rest = log_masses[beyond - 1 :]
        finite = rest[np.isfinite(rest)]
        after_top = finite[finite.argmax() :]
        falls = after_top[-1] < after_top[0] - 1 and (np.diff(after_top) < _STRAIGHT).all()
        # A plain may end at a wall of the model's, or only where floats do.
        ends = along[beyond - 1 :][~np.isfinite(rest)]
        if not falls and (not len(ends) or doubt(output, given, density.split(ends[0])).is_extreme):
            return ray
    return None


def _past_the_last_plain(log_masses: Array) -> int | None:
    """Where the last power law ends, if it is level or rises."""
    slopes = np.diff(np.lib.stride_tricks.sliding_window_view(log_masses, _RUN), axis=1)
    straight = np.flatnonzero(np.ptp(slopes, axis=1) < _STRAIGHT)
    return int(straight[-1]) + _RUN if len(straight) and slopes[straight[-1], -1] > -_STRAIGHT else None
