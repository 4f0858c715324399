"""The highest point and the zeros of a log evidence or a log Bayes factor, from its values on a grid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate, optimize

from bayesproof.errors import BayesproofError

#: The most rounds of further fits, and the nats within which the peak and the crossings must be known.
_REFINEMENTS, _FORETOLD = 12, 0.01
_ROUNDING = 1e-9

type Function = Callable[[float], float]


@dataclass(frozen=True)
class Landmarks:
    optimum: Any
    maximum: float
    crossings: tuple[float, ...]
    notes: tuple[str, ...] = ()


def at_points(curve: pd.Series, has_rival: bool) -> Landmarks:
    """Where there may be nothing between the grid's points."""
    crossings = _crossings(curve, _smooth(curve)) if has_rival and len(curve) > 1 else ()
    return Landmarks(curve.index.tolist()[int(curve.argmax())], float(curve.max()), crossings)


def exactly(curve: pd.Series, at: Function, has_rival: bool) -> Landmarks:
    """Where `at` is quick and has no error, each turn of the curve is found by a search."""
    turns = _summits(curve, at, _peaks(curve))
    if has_rival:
        troughs = [k for k in _peaks(-curve) if curve.iloc[k] >= 0]
        turns |= {x: -depth for x, depth in _summits(-curve, lambda x: -at(x), troughs).items()}
    curve = _with(curve, turns)
    return Landmarks(float(curve.idxmax()), float(curve.max()), _crossings(curve, at) if has_rival else ())


def by_fits(curve: pd.Series, at: Function, has_rival: bool, error: float) -> Landmarks:
    """Fits are added until no turn can hide a higher point or a crossing, and the interpolant foretells those."""
    tolerance, is_confirmed = max(_FORETOLD, 4 * error), False
    for _ in range(_REFINEMENTS):
        smooth, doubts = _smooth(curve), _doubtful_middles(curve, has_rival, tolerance)
        places = [*doubts, *(_crossings(curve, smooth) if has_rival else ())]
        try:
            fitted = {x: at(x) for x in places if x not in curve.index}
        except BayesproofError:
            break
        news = {x: value for x, value in fitted.items() if x in doubts or not abs(value - smooth(x)) < tolerance}
        if is_confirmed := not news:
            break
        curve = _with(curve, news)
    smooth = _smooth(curve)
    note = "The optimum and the crossings are interpolated, and fits there did not confirm them."
    optimum, maximum = _peak_near(curve, int(curve.argmax()), smooth)
    return Landmarks(optimum, maximum, _crossings(curve, smooth) if has_rival else (), () if is_confirmed else (note,))


def _summits(curve: pd.Series, at: Function, peaks: list[int]) -> dict[float, float]:
    def may_rise(peak: int) -> bool:
        if 0 < peak < len(curve) - 1:
            return any(rise > _ROUNDING for _, rise in _rises(curve, peak))
        end, inner = curve.index[[peak, 1 if peak == 0 else -2]]
        return at(end + 1e-3 * (inner - end)) > curve.iloc[peak] + _ROUNDING

    return dict(_peak_near(curve, peak, at) for peak in peaks if may_rise(peak))


def _with(curve: pd.Series, points: dict[float, float]) -> pd.Series:
    return pd.Series(curve.to_dict() | points).sort_index()


def _peaks(curve: pd.Series) -> list[int]:
    """The points that are above the one before and not below the one after. An end may be one."""
    padded = np.pad(curve.to_numpy(), 1, constant_values=-np.inf)
    return np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])).tolist()


def _doubtful_middles(curve: pd.Series, has_rival: bool, tolerance: float) -> list[float]:
    """Of the gaps beside a turn in which the curve could pass its highest point so far, or pass zero unseen."""
    middles = []
    for sign in (1, -1)[: 1 + has_rival]:
        turned = sign * curve
        for peak in _peaks(turned):
            height = turned.iloc[peak]
            levels = [curve.max()] * (sign > 0) + [0.0] * bool(has_rival and height <= 0)
            goal = min(levels, default=np.inf) + tolerance
            middles += [middle for middle, rise in _rises(turned, peak) if height + rise > goal]
    return middles


def _rises(curve: pd.Series, peak: int) -> Iterator[tuple[float, float]]:
    """The middle of each gap beside a peak, and how far above the peak a concave curve could rise in that gap."""
    is_log, x, y = _is_logarithmic(curve), curve.index.to_numpy(float), curve.to_numpy()
    u = np.log(x) if is_log else x
    is_end = peak in (0, len(x) - 1)
    for other in (k for k in (peak - 1, peak + 1) if 0 <= k < len(x)):
        # It stays under the chord of the next gap: that on the peak's other side, if there is one.
        near, far = (other, peak) if is_end else (peak, other)
        behind = 2 * near - far
        rise = y[near] + (y[near] - y[behind]) * (u[far] - u[near]) / (u[near] - u[behind]) - y[peak]
        middle = (u[peak] + u[other]) / 2
        yield float(np.exp(middle) if is_log else middle), float(rise)


def _peak_near(curve: pd.Series, peak: int, function: Function) -> tuple[float, float]:
    bounds = curve.index[[max(peak - 1, 0), min(peak + 1, len(curve) - 1)]]
    found = optimize.minimize_scalar(
        lambda v: -function(v), bounds=bounds, method="bounded", options={"xatol": 1e-7 * np.ptp(bounds)}
    )
    if -found.fun > curve.iloc[peak] + _ROUNDING:
        return float(found.x), float(-found.fun)
    return float(curve.index[peak]), float(curve.iloc[peak])


def _is_logarithmic(curve: pd.Series) -> bool:
    return bool(curve.index[0] > 0 and curve.index[-1] > 30 * curve.index[0])


def _smooth(curve: pd.Series) -> Function:
    """An interpolant, on the log scale if the grid is spread over one."""
    x = curve.index.to_numpy(float)
    scale = np.log if _is_logarithmic(curve) else np.asarray
    spline = interpolate.Akima1DInterpolator(scale(x), curve.to_numpy(), extrapolate=True)
    return lambda value: float(spline(scale(value)))


def _crossings(curve: pd.Series, function: Function) -> tuple[float, ...]:
    """A point of the grid at which the curve is zero lies within the bracket of its neighbours."""
    signed = curve[curve != 0]
    signs, x = np.sign(signed.to_numpy()), signed.index.to_numpy(float)
    return tuple(float(optimize.brentq(function, x[k], x[k + 1])) for k in np.flatnonzero(signs[:-1] * signs[1:] < 0))
