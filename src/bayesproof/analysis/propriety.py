"""Under an improper prior, is the posterior proper? Draws cannot tell: they stay on a peak beside an endless plain."""

from collections.abc import Collection, Iterator
from itertools import combinations

import numpy as np

from bayesproof.errors import ImproperPriorError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import values_or_nan
from bayesproof.graph.stable import stabilise
from bayesproof.graph.variables import Free, listed
from bayesproof.inputs import Array

#: The logs of the factors by which variables are scaled: 10³ to 10³⁰.
_LOG_FACTORS = np.log(10) * np.arange(3, 31)
#: A power law shows in this many factors in a row. Rounding error makes no straight line.
_RUN = 4
_STRAIGHT, _LEVEL = 0.02, -0.01
#: Of a variable's elements that are scaled alone, and of variables whose every subset is scaled together.
_MOST_ELEMENTS, _MOST_TOGETHER = 20, 4


@np.errstate(all="ignore")
def refuse_if_improper(density: Density, names: Collection[str], values: Array | None = None) -> None:
    """Scale the named variables, from these values of the model or from its start. Each decade must hold less mass."""
    improper = [f for f in density.free if f.name in names and f.transform_names in ([], ["log"])]
    if not improper:
        return
    base = density.start if values is None else density.from_model(values[None])[0]
    is_log = np.concatenate([np.full(len(base[density.slices[f]]), bool(f.transform)) for f in density.free])
    rays = list(_rays(density, improper))
    is_moved, signs = (np.array([ray[k] for ray in rays]) for k in (1, 2))
    # (ray, factor, parameter)
    logs, signs = _LOG_FACTORS[:, None] * is_moved[:, None], signs[:, None, None]
    scaled = np.where(is_log, base + signs * logs, signs * np.where(base == 0, 1, base) * np.exp(logs))
    points = np.concatenate(np.where(is_moved[:, None], scaled, base))
    heights = values_or_nan(stabilise([density.output])[0], density.declared.given, density.split(points))
    log_masses = heights.reshape(len(rays), -1) + logs[..., ~is_log].sum(-1)
    for (moved, _, sign), along in zip(rays, log_masses, strict=True):
        if _never_falls(along):
            limit = "zero" if sign < 0 and moved[0].transform else "infinity"
            raise ImproperPriorError(
                f"The posterior is improper, so there is no Bayes factor: its mass does not fall off towards {limit} "
                f"in {listed(moved)}. Use a proper prior there."
            )


def _rays(density: Density, improper: list[Free]) -> Iterator[tuple[tuple[Free, ...], Array, int]]:
    """Variables, which of the parameters are moved, and which way: each element alone, then variables together."""
    index = np.arange(len(density.columns))
    for free in improper:
        for column in index[density.slices[free]][:_MOST_ELEMENTS]:
            yield from (((free,), index == column, sign) for sign in (1, -1))
    sizes = range(1, len(improper)) if len(improper) <= _MOST_TOGETHER else ()
    for group in (group for size in (*sizes, len(improper)) for group in combinations(improper, size)):
        is_moved = np.isin(index, np.concatenate([index[density.slices[free]] for free in group]))
        if is_moved.sum() > 1:
            yield group, is_moved, 1


def _never_falls(log_masses: Array) -> bool:
    """Whether the last stretch that is a power law is level or rises."""
    slopes = np.diff(np.lib.stride_tricks.sliding_window_view(log_masses, _RUN), axis=1)
    straight = slopes[np.ptp(slopes, axis=1) < _STRAIGHT]
    return bool(len(straight) and straight[-1, -1] > _LEVEL)
