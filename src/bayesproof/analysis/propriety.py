"""Under an improper prior, is the posterior proper? Draws cannot tell: they stay on a peak beside an endless plain.

Variables are scaled up or down with the others held. If each doubling holds as much mass as the last, from a point
that is in no way special, the integral is infinite.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, compress, product

import numpy as np

from bayesproof.errors import ImproperPriorError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import values_or_nan
from bayesproof.graph.rounding import doubt
from bayesproof.graph.scales import non_centred
from bayesproof.graph.variables import Free, listed
from bayesproof.inputs import Array

#: Doublings, as wider steps would pass over the plain of a variable that is itself a log; then hundredfold, to 10³⁰.
_LOG_FACTORS = np.cumsum(np.log([2] * 20 + [100] * 12))
#: A power law's exponent is steady to within this, over this many factors. Rounding error makes no straight line.
_STRAIGHT, _RUN = 0.005, 4
#: Of a variable's elements that are scaled alone, and of variables whose every subset is scaled together.
_MOST_ELEMENTS, _MOST_TOGETHER = 20, 4


@dataclass(frozen=True)
class _Ray:
    variables: tuple[Free, ...]
    #: For each parameter, the power of the factor by which it is scaled: 1, 0 or −1.
    powers: Array
    #: Real variables are first taken to the other side of zero.
    is_mirrored: bool = False


@np.errstate(all="ignore")
def refuse_if_improper(plain: Density, names: Collection[str], typical: Array | None = None) -> None:
    """Scale the named variables, from a `typical` row of the model's values or from near its start."""
    improper = [f for f in plain.free if f.name in names and f.transform_names in ([], ["log"])]
    if not improper:
        return
    if typical is None:
        typical = plain.to_model(plain.start + np.random.default_rng(0).uniform(-0.3, 0.3, (1, len(plain.start))))
    if endless := [free for free in improper if reaches_overflow(free, typical)]:
        raise _refusal(endless)
    # The plain may lie down the neck of a funnel, where the effects shrink with their scale.
    for density in dict.fromkeys([plain, non_centred(plain)]):
        if ray := _endless_ray(density, list(_rays(density, improper)), density.from_model(typical[:1])[0]):
            raise _refusal(ray.variables)


def reaches_overflow(free: Free, typical: Array) -> bool:
    """An infinite mass can look finite between the values at which floats overflow."""
    return bool(np.abs(typical[:, free.columns]).max() > (1e15 if free.transform is None else 200))


def _refusal(variables: Iterable[Free]) -> ImproperPriorError:
    return ImproperPriorError(
        "The posterior is improper, so there is no Bayes factor: its mass does not fall off towards zero or infinity "
        f"in {listed(variables)}. Use proper priors there."
    )


def _rays(density: Density, improper: list[Free]) -> Iterator[_Ray]:
    """Each element alone and either way; variables together; and each with or against another, as in a product."""
    index = np.arange(len(density.columns))
    whole = {free: np.isin(index, index[density.slices[free]]).astype(int) for free in density.free}
    for free in improper:
        for column in index[density.slices[free]][:_MOST_ELEMENTS]:
            powers = (index == column).astype(int)
            yield _Ray((free,), powers)
            yield _Ray((free,), -powers) if free.transform else _Ray((free,), powers, is_mirrored=True)
    sizes = range(1, len(improper)) if len(improper) <= _MOST_TOGETHER else ()
    for group in (group for size in (*sizes, len(improper)) for group in combinations(improper, size)):
        yield _Ray(group, np.sum([whole[free] for free in group], axis=0))
    others = [f for f in density.free if f.transform_names in ([], ["log"], ["logodds"]) and not f.is_discrete]
    for free, other, power in product(improper[:_MOST_TOGETHER], others[:_MOST_ELEMENTS], (-1, 1)):
        if other is not free:
            yield _Ray((free, other), whole[free] + power * whole[other])


def _endless_ray(density: Density, rays: list[_Ray], base: Array) -> _Ray | None:
    is_log = np.concatenate([np.full(len(base[density.slices[f]]), bool(f.transform)) for f in density.free])
    output, given = density.stable_output, density.declared.given

    def trace(rays: list[_Ray], log_factors: Array) -> tuple[Array, Array]:
        """By ray and factor: the points, and the log masses."""
        logs = log_factors[:, None] * np.array([[ray.powers] for ray in rays])
        signs = np.where((logs != 0) & np.array([[[ray.is_mirrored]] for ray in rays]), -1, 1)
        points = np.where(is_log, base + logs, signs * base * np.exp(logs))
        heights = values_or_nan(output, given, density.split(np.concatenate(points))).reshape(len(rays), -1)
        return points, heights + logs[..., ~is_log].sum(-1)

    # Most rays are seen to fall at their far end, which spares the rest of the way.
    is_falling = (np.diff(trace(rays, _LOG_FACTORS[-_RUN - 2 :])[1]) < -_STRAIGHT).all(1)
    for ray in compress(rays, ~is_falling):
        (along,), (log_masses,) = trace([ray], _LOG_FACTORS)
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
    slopes = np.lib.stride_tricks.sliding_window_view(np.diff(log_masses) / np.diff(_LOG_FACTORS), _RUN - 1)
    straight = np.flatnonzero(np.ptp(slopes, axis=1) < _STRAIGHT)
    return int(straight[-1]) + _RUN if len(straight) and slopes[straight[-1], -1] > -_STRAIGHT else None
