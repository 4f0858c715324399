"""The mass and the quantiles of a scalar distribution that is known only by its log density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import interpolate, special, stats

from bayesproof.inputs import Array

#: A panel is halved while the trapezoid rule and Simpson's differ on it by this share of the whole.
_PANEL_ERROR = 1e-7
_MAX_HALVINGS = 120
_MAX_KNOTS = 20_000
#: How far the log of the distance from an end goes. At an end other than zero, x rounds to it sooner.
_LOG_REACH = 230.0
_COUNT_REACH = 2000


@dataclass(frozen=True)
class Table:
    """`marginals` has SciPy's `cdf`, `ppf` and `stats`, and is normalised whatever the mass."""

    log_mass: float
    #: Of `log_mass`. It includes what may lie beyond the reach of floats.
    error: float
    marginals: Any

    @property
    def is_precise(self) -> bool:
        return self.error < 1e-4


@dataclass(frozen=True)
class _Line:
    """An interval, stretched over the real line."""

    low: float
    high: float

    def to_interval(self, u: Array) -> tuple[Array, Array]:
        """Also the log of the derivative."""
        width = self.high - self.low
        if np.isfinite(width):
            x = np.where(u < 0, self.low + width * special.expit(u), self.high - width * special.expit(-u))
            return x, np.log(width) + special.log_expit(u) + special.log_expit(-u)
        if np.isfinite(self.low):
            return self.low + np.exp(u), u
        if np.isfinite(self.high):
            return self.high - np.exp(-u), -u
        return u, np.zeros_like(u)

    @np.errstate(all="ignore")
    def to_line(self, x: Array) -> Array:
        x = np.clip(x, self.low, self.high)
        if np.isinf([self.low, self.high]).all():
            return x
        above = np.log(x - self.low) if np.isfinite(self.low) else 0
        below = np.log(self.high - x) if np.isfinite(self.high) else 0
        return np.asarray(above - below)

    def knots(self, near: Array) -> Array:
        is_whole = np.isinf([self.low, self.high]).all()
        reach = np.geomspace(1e-9, 1e30, 130) if is_whole else np.geomspace(0.1, _LOG_REACH, 60)
        u = np.concatenate([-reach, [0], reach, self.to_line(np.quantile(near, np.linspace(0, 1, 41)))])
        u = np.unique(u[np.abs(u) <= reach[-1]])
        x = self.to_interval(u)[0]
        return u[~np.isclose(x, self.low, 1e-14, 0) & ~np.isclose(x, self.high, 1e-14, 0)]


@dataclass(frozen=True)
class _Interpolated:
    line: _Line
    spline: interpolate.CubicHermiteSpline

    def cdf(self, x: Array) -> Array:
        return self.spline(np.clip(self.line.to_line(x), *self.spline.x[[0, -1]])).clip(0, 1)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Array) -> Array:
        return self.line.to_interval(np.asarray(np.interp(q, self.spline(self.spline.x), self.spline.x)))[0]

    def support(self) -> tuple[float, float]:
        return self.line.low, self.line.high

    def stats(self, moments: str) -> tuple[float, ...]:
        """A table cannot vouch for the tails that moments depend on."""
        return np.nan, np.nan, np.nan


@np.errstate(all="ignore")
def tabulate(logpdf: Callable[[Array], Array], low: float, high: float, near: Array) -> Table:
    """By Simpson's rule on panels that are halved as needed. `near` are values about which to look closely."""
    line = _Line(low, high)

    def log_density(u: Array) -> Array:
        x, log_slope = line.to_interval(u)
        values = logpdf(x) + log_slope
        return np.where(values < np.inf, values, -np.inf)

    # Knots at even places are the ends of panels, and the rest are their middles.
    ends = line.knots(near)
    u = np.sort(np.concatenate([ends, (ends[1:] + ends[:-1]) / 2]))
    logs = log_density(u)
    if np.isneginf(logs).all():
        return Table(-np.inf, np.inf, None)
    for halvings in range(_MAX_HALVINGS + 1):
        heights = np.exp(logs - logs.max())
        left, middle, right = heights[:-2:2], heights[1::2], heights[2::2]
        widths = np.diff(u[::2])
        masses = widths * (left + 4 * middle + right) / 6
        gaps = np.abs(masses - widths * (left + right) / 2) / masses.sum()
        rough = 2 * np.flatnonzero((gaps > _PANEL_ERROR) & (widths > 1e-14 * np.abs(u[1::2])))
        if not len(rough) or len(u) > _MAX_KNOTS or halvings == _MAX_HALVINGS:
            break
        places = np.sort(np.concatenate([rough + 1, rough + 2]))
        added = (u[places - 1] + u[places]) / 2
        u = np.insert(u, places, added)
        logs = np.insert(logs, places, log_density(added))
    total = masses.sum()
    # Enough for a tail that falls as slowly as the hundredth power.
    beyond = 100 * heights[[0, -1]] @ np.maximum(1, np.abs(u[[0, -1]]) * np.isinf([low, high]).all()) / total
    is_new = np.append(True, widths > 0)
    cumulative = np.append(0, masses.cumsum()) / total
    spline = interpolate.CubicHermiteSpline(u[::2][is_new], cumulative[is_new], heights[::2][is_new] / total)
    return Table(float(logs.max() + np.log(total)), float(gaps.max() + beyond), _Interpolated(line, spline))


@np.errstate(all="ignore")
def tabulate_counts(logpmf: Callable[[Array], Array], low: float, high: float, near: Array) -> Table:
    first = max(low, near.min() - _COUNT_REACH)
    last = min(high, near.max() + _COUNT_REACH)
    if last - first > 10 * _MAX_KNOTS:
        return Table(np.nan, np.inf, None)
    counts = np.arange(first, last + 1).astype(int)
    logs = logpmf(counts)
    logs = np.where(logs < np.inf, logs, -np.inf)
    if np.isneginf(logs).all():
        return Table(-np.inf, np.inf, None)
    shares = special.softmax(logs)
    beyond = 10 * len(counts) * (shares[0] * (first > low) + shares[-1] * (last < high))
    marginals = stats.rv_discrete(values=(counts, shares))()
    return Table(float(special.logsumexp(logs)), float(1e-10 + beyond), marginals)
