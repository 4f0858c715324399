"""The masses of many one-dimensional densities at once, each summed outwards from a point of its own.

Each density is crossed in panels whose widths adapt to it alone, so kinks, jumps and units may differ from one to
the next, and memory goes with their number. A panel's trapezoid sums at five spacings are extrapolated to a spacing
of 0 for an integral (Romberg's rule), or of 1 for a sum over the whole numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesproof.inputs import LARGEST_COUNT, Array

_PANEL = 16
_NODES = np.arange(_PANEL + 1.0)[:, None]
_STRIDES = np.array([1, 2, 4, 8, 16])
_TRAPEZOIDS = _STRIDES[:, None] * (_NODES.T % _STRIDES[:, None] == 0) * np.r_[0.5, np.ones(_PANEL - 1), 0.5]
#: A jump takes about 100 panels to cross.
_MAX_PANELS = 1000
_FARTHEST = 1e100


@dataclass(frozen=True)
class Mass:
    """Logs of masses, +inf where they diverge and NaN where they were not found, and logs of their errors."""

    log: Array
    log_error: Array

    @np.errstate(invalid="ignore")
    def __add__(self, other: "Mass") -> "Mass":
        return Mass(np.logaddexp(self.log, other.log), np.logaddexp(self.log_error, other.log_error))


@dataclass(frozen=True)
class Lines:
    """Each array has an entry for each density."""

    #: From rows of points to rows of log densities, which are finite or -inf.
    log_density: Callable[[Array], Array]
    start: Array
    #: A rough width. It need be right only within several orders of magnitude.
    scale: Array
    #: A tail is followed at least this far from the start.
    reach: float
    is_lattice: bool
    #: The relative error allowed in a panel.
    tolerance: Array
    #: Logs of masses: errors are relative to at least the first, and the second counts as divergence.
    floor: Array
    ceiling: Array

    @np.errstate(all="ignore")
    def mass_to(self, bound: Array) -> Mass:
        """From the start to the bound. On a lattice it has half of the start's own mass, and all of the bound's."""
        path = _Lattice(self, bound) if self.is_lattice else _Continuum(self, bound)
        total = path.remainder()
        error = np.full_like(total, -np.inf)
        position = np.zeros_like(total)
        spacing = path.first_spacing
        is_done = (path.end <= 0) | (total == np.inf)
        for _ in range(_MAX_PANELS):
            if is_done.all():
                break
            spacing = path.allowed(position, spacing)
            logs = path.logs(position + spacing * _NODES)
            panel = _panel(logs, spacing, self.is_lattice)
            allowance = np.log(self.tolerance) + np.maximum(np.logaddexp(total, panel.log), self.floor)
            excess = np.where(_hides_peak(logs, allowance), np.inf, panel.log_error - allowance)
            is_taken = ~is_done & ((excess <= 0) | path.is_finest(position, spacing))
            total = np.where(is_taken, np.logaddexp(total, panel.log), total)
            error = np.where(is_taken, np.logaddexp(error, panel.log_error), error)
            position = np.where(is_taken, position + _PANEL * spacing, position)
            is_spent = is_taken & np.isinf(bound) & (position > path.reach) & (panel.log < allowance - 3)
            is_at_end = is_taken & (position >= path.end * (1 - 1e-14))
            diverges = ~is_done & ((panel.log > self.ceiling) | (is_at_end & np.isinf(bound) & ~is_spent))
            total[diverges] = np.inf
            is_done |= is_spent | is_at_end | diverges
            # The error that is estimated goes as the ninth power of the spacing.
            growth = np.clip(0.8 * np.exp(-excess / 9), 0.2, 4)
            spacing = np.where(is_done, spacing, spacing * growth)
        return Mass(np.where(is_done, total, np.nan), error)


def _panel(logs: Array, spacing: Array, is_lattice: bool) -> Mass:
    peak = np.nan_to_num(logs.max(0), neginf=0)
    sums = _TRAPEZOIDS @ np.exp(logs - peak)
    target = spacing**-2 if is_lattice else 0
    squares = _STRIDES[:, None] ** 2
    # Neville's scheme. The estimate that lacks the finest spacing gives the error.
    for order in range(1, len(_STRIDES)):
        coarse = sums[-1]
        sums = sums[:-1] + (sums[:-1] - sums[1:]) * (squares[:-order] - target) / (squares[order:] - squares[:-order])
    error = np.where(target == 1, 0, np.abs(sums[0] - coarse))
    return Mass(peak + np.log(spacing * np.maximum(sums[0], 0)), peak + np.log(spacing * error))


def _hides_peak(logs: Array, allowance: Array) -> Array:
    """Whether a peak that is narrower than the spacing may lie between nodes, as its flanks betray in logs."""
    rise = logs[1:-1] - logs[:-2]
    fall = logs[1:-1] - logs[2:]
    bend = rise + fall
    is_near_top = np.abs(rise - fall) < 2.5 * bend
    return (is_near_top & (bend > 8) & (bend < np.inf) & (logs[1:-1] + bend > allowance)).any(0)


class _Lattice:
    """Positions count the whole steps from the start."""

    def __init__(self, lines: Lines, bound: Array) -> None:
        self._lines = lines
        self._direction = np.sign(bound - lines.start)
        self._length = np.floor(np.minimum(np.abs(bound - lines.start), LARGEST_COUNT / 2))
        self.end = self._length + 0.5
        self.reach = lines.reach
        self.first_spacing = lines.scale / _PANEL

    def remainder(self) -> Array:
        return np.full(len(self.end), -np.inf)

    def allowed(self, position: Array, spacing: Array) -> Array:
        widest = np.minimum(np.maximum(self._lines.scale, position) / 4, (self._length - position) / _PANEL)
        return np.maximum(np.floor(np.minimum(spacing, widest)), 1)

    def is_finest(self, position: Array, spacing: Array) -> Array:
        return spacing == 1

    def logs(self, positions: Array) -> Array:
        points = self._lines.start + self._direction * np.minimum(positions, self._length)
        return np.where(positions > self._length, -np.inf, self._lines.log_density(points))


class _Continuum:
    """Distance from the start grows exponentially with position, and that to a finite bound shrinks faster still."""

    def __init__(self, lines: Lines, bound: Array) -> None:
        self._lines = lines
        self._bound = bound
        self._direction = np.sign(bound - lines.start)
        self._length = np.abs(bound - lines.start)
        self._is_open = np.isinf(bound)
        self._scale = np.minimum(lines.scale, self._length)
        # Nearer to the bound than this, rounding blurs the distance to it.
        self._gap = np.minimum(np.maximum(1e-9 * np.abs(bound), self._length / _FARTHEST), self._length)
        stretched = np.where(self._is_open, _FARTHEST, self._length / self._scale * np.log(self._length / self._gap))
        self.end = np.nan_to_num(np.arcsinh(stretched))
        self.reach = np.arcsinh(lines.reach / self._scale)
        self.first_spacing = np.full(len(bound), 1 / _PANEL)

    def remainder(self) -> Array:
        """The mass in the gap before a finite bound, where a density is a power of the distance."""
        edge = np.where(self._is_open, self._lines.start, self._bound)
        gap = np.where(self._is_open, 0, self._gap)
        outer, inner = self._lines.log_density(edge - self._direction * gap * [[1], [0.5]])
        power = 1 + (outer - inner) / np.log(2)
        logs = np.where(power > 0, outer + np.log(gap / power), np.inf)
        is_empty = (gap == 0) | (np.maximum(outer, inner) + np.log(gap) < self._lines.floor - 50)
        return np.where(is_empty, -np.inf, logs)

    def allowed(self, position: Array, spacing: Array) -> Array:
        return np.minimum.reduce([spacing, np.maximum(position / 32, 0.25), (self.end - position) / _PANEL])

    def is_finest(self, position: Array, spacing: Array) -> Array:
        return spacing <= 1e-15 * np.maximum(position, np.abs(self._lines.start) / self._scale / np.cosh(position))

    def logs(self, positions: Array) -> Array:
        distance = self._scale * np.sinh(positions)
        log_slope = np.log(self._scale * np.cosh(positions))
        points = self._lines.start + self._direction * distance
        if not self._is_open.all():
            decay = distance / self._length
            from_start = self._lines.start - self._direction * self._length * np.expm1(-decay)
            from_bound = self._bound - self._direction * self._length * np.exp(-decay)
            points = np.where(self._is_open, points, np.where(decay < 1, from_start, from_bound))
            log_slope -= decay
        is_moving = self.end > 0
        logs = self._lines.log_density(np.where(is_moving, points, self._lines.start))
        return np.where(is_moving, logs + log_slope, -np.inf)
