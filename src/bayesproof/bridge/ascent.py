"""Climb a density to its peaks, tell peaks apart, and measure their shapes."""

from collections import deque
from collections.abc import Callable

import numpy as np

from bayesproof.inputs import Array

#: From rows of points to their log densities, and their gradients if there are any.
type Surface = Callable[[Array], tuple[Array, Array | None]]

_MEMORY = 5
_LEAST_GAIN = 1e-5
#: In standard deviations. It is wide, as the density of a count is a staircase.
_DIFFERENCE_STEP = 0.2
_VALLEY_DEPTH, _SPIKE_HEIGHT = 0.5, 2.0


@np.errstate(all="ignore")
def climb(
    surface: Surface, starts: Array, iterations: int, is_done: Callable[[Array, Array], Array] | None = None
) -> tuple[Array, Array]:
    """Where L-BFGS leads from each start, and the heights there. A row stops once `is_done(points, heights)`.

    The rows move in step, one evaluation each at a time: SciPy's optimisers take one start, at many times the cost.
    """
    ends, (end_heights, slope) = starts.copy(), surface(starts)
    assert slope is not None
    rows, x, height = np.arange(len(starts)), starts.copy(), end_heights.copy()
    # With no curvature to go by, the first step is a small part of the way to the origin.
    step = _of_length(slope, 0.02 * _norm(x))
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    going = np.isfinite(height + step.sum(1))
    for _ in range(iterations):
        if not going.all():
            rows, x, height, slope, step = rows[going], x[going], height[going], slope[going], step[going]
            history = deque(((s[going], y[going], r[going]) for s, y, r in history), _MEMORY)
        if not len(rows):
            break
        new_height, new_slope = surface(x + step)
        assert new_slope is not None
        promised = np.vecdot(step, slope)
        rose = (new_height > height + 1e-4 * promised) & np.isfinite(new_height + new_slope.sum(1))
        change = np.where(rose[:, None], slope - new_slope, 0)
        bend = np.vecdot(step, change)
        history.append((step, change, np.where(bend > 0, 1 / bend, 0)))
        x[rose] += step[rose]
        height[rose], slope[rose] = new_height[rose], new_slope[rose]
        ends[rows], end_heights[rows] = x, height
        reach = 4 * _norm(step)
        onward = _direction(history, slope, np.where(bend > 0, bend / np.vecdot(change, change), reach / _norm(slope)))
        step = np.where(rose[:, None], _of_length(onward, np.minimum(_norm(onward), reach)), step / 5)
        has_slowed = (np.maximum(promised, np.vecdot(step, slope)) < _LEAST_GAIN) & ((bend > 0) | ~rose)
        going = ~has_slowed & np.isfinite(step.sum(1))
        if is_done:
            going &= ~is_done(x, height)
    return ends, end_heights


def differenced(surface: Surface, points: Array, spreads: Array) -> tuple[Array, Array]:
    """Heights and slopes of a surface that has no gradient, and about these standard deviations."""
    steps = np.diag(_DIFFERENCE_STEP * spreads)
    around = points[:, None] + np.vstack([np.zeros(len(spreads)), steps, -steps])
    heights = surface(around.reshape(-1, len(spreads)))[0].reshape(len(points), -1)
    up, down = np.split(np.where(np.isfinite(heights[:, 1:]), heights[:, 1:], heights[:, :1]), 2, axis=1)
    return heights[:, 0], (up - down) / (2 * np.diag(steps))


def _norm(rows: Array) -> Array:
    return np.sqrt(np.vecdot(rows, rows))


def _of_length(rows: Array, lengths: Array) -> Array:
    return rows * (lengths / _norm(rows))[:, None]


def _direction(history: deque[tuple[Array, Array, Array]], slope: Array, scale: Array) -> Array:
    """The two-loop recursion (Nocedal 1980). A step with a weight of zero is passed over."""
    direction, amounts = slope.copy(), []
    for step, change, weight in reversed(history):
        amounts.append(weight * np.vecdot(step, direction))
        direction -= amounts[-1][:, None] * change
    direction *= scale[:, None]
    for (step, change, weight), amount in zip(history, reversed(amounts), strict=True):
        direction += (amount - weight * np.vecdot(change, direction))[:, None] * step
    return direction


@np.errstate(invalid="ignore")
def across_valley(surface: Surface, points: Array, peak: Array, stops: int) -> Array:
    """For each point, whether the straight way to `peak` dips below both of its ends at one of that many stops.

    A spike on the slope of a wider mode has a valley too narrow for that. It shows by standing above the slope's line.
    """
    paths = np.linspace(points, peak, stops + 2)
    heights = surface(paths.reshape(-1, len(peak)))[0].reshape(paths.shape[:2])
    dips = ~(heights[1:-1].min(0) >= np.minimum(heights[0], heights[-1]) - _VALLEY_DEPTH)
    bends = np.diff(heights, 2, axis=0)
    # From far out in a heavy tail its peak looks like a spike too, but the way there bends before the last stop.
    return dips | (bends[0] > _SPIKE_HEIGHT) | ((bends[-1] > _SPIKE_HEIGHT) & (bends[-2] < 0.1))


def widths(surface: Surface, peak: Array, axes: Array, lengths: Array) -> Array:
    """Along each axis, the sd of a normal that falls as the gentler side does. It is sought among rising `lengths`."""
    top, found = surface(peak[None])[0][0], []
    for axis in axes:
        drops = top - np.fmax(*(surface(peak + sign * np.outer(lengths, axis))[0] for sign in (-1, 1)))
        first = np.append(~(drops[:-1] < 0.5), True).argmax()
        found.append(lengths[first] / np.sqrt(2 * np.fmax(0.5, np.fmin(drops[first], 4))))
    return np.array(found)


@np.errstate(over="ignore", invalid="ignore")
def laplace(surface: Surface, start: Array, iterations: int = 200, width: float = 1.0) -> tuple[Array, Array] | None:
    """A mode, and a matrix that takes a standard normal to the normal that has the mode's curvature.

    Each Newton step works in the coordinates of the last, so the condition number can be past 1e16.
    The first takes differences across a small part of `width`, and would step over a peak that is far narrower.
    """
    size = len(start)
    point, matrix, step = start.copy(), width * np.eye(size), 1e-4
    for _ in range(iterations):
        values, gradients = surface(np.vstack([point, point + step * matrix, point - step * matrix]))
        if gradients is None or not np.isfinite(gradients).all() or not np.isfinite(values[0]):
            return None
        gradients = gradients @ matrix.T
        curvature = (gradients[size + 1 :] - gradients[1 : size + 1]) / (2 * step)
        scale = np.maximum(np.abs(np.diag(curvature)), 1e-4) ** -0.5
        curvatures, axes = np.linalg.eigh((curvature + curvature.T) / 2 * np.outer(scale, scale))
        change = (axes * np.maximum(np.abs(curvatures), 1e-6) ** -0.5) @ axes.T * scale
        matrix, slope = change @ matrix, change @ gradients[0]
        if np.abs(slope).max() < 0.01 and np.abs(change - np.eye(size)).max() < 0.2:
            return (point, matrix) if curvatures.min() > 0 else None
        trials = point + np.outer(2.0 ** -np.arange(-3, 40), slope @ matrix)
        point = np.vstack([point, trials])[np.nanargmax(np.append(values[0], surface(trials)[0]))]
        step = 1e-2
    return None
