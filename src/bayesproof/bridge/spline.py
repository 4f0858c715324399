"""A monotone map for each coordinate: rational-quadratic between nodes, exponential beyond them."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.inputs import Array
from bayesproof.numba_cache import cached_njit

_ROWS_AT_ONCE = 32
_kernel = cached_njit(nogil=True, error_model="numpy")
_inlined = njit(inline="always", error_model="numpy")


@dataclass(frozen=True)
class Splines(Layer):
    """Row j of each table describes the map of coordinate `columns[j]`; other coordinates pass through."""

    columns: Array
    z: Array
    x: Array
    slope: Array
    #: How fast the log slope grows with distance past the first and the last node.
    growth: Array
    name = "marginals"

    @property
    def cost(self) -> float:
        return 26.0 * len(self.columns)

    def push(self, z: Array) -> tuple[Array, Array, Pullback]:
        z, tables = np.ascontiguousarray(z), (self.columns, self.z, self.x, self.slope, self.growth)
        x, log_det = _push(z, np.empty((0, 0)), *tables)
        return x, log_det, lambda score: _push(z, np.ascontiguousarray(score), *tables)[0]

    def invert(self, x: Array) -> Array:
        return _invert(np.ascontiguousarray(x), self.columns, self.z, self.x, self.slope, self.growth)


@_inlined
def _interval(nodes: Array, j: int, value: float) -> int:
    # Counting vectorises, and is several times faster than a bisection's unpredictable branches.
    count = 0
    for k in range(1, nodes.shape[1] - 1):
        count += nodes[np.uint64(j), np.uint64(k)] <= value
    return count


@_kernel
def _push(
    z: Array, score: Array, columns: Array, zs: Array, xs: Array, slopes: Array, growth: Array
) -> tuple[Array, Array]:
    """x and the log determinant; or, if a `score` is given, its pullback in place of x."""
    n, last, pulling = len(z), zs.shape[1] - 1, len(score) > 0
    result, log_det, product = (score if pulling else z).copy(), np.zeros(n), np.ones(n)
    for first in range(0, n, _ROWS_AT_ONCE):
        for j in range(len(columns)):
            column = np.uint64(columns[j])
            for i in range(first, min(n, first + _ROWS_AT_ONCE)):
                value = z[np.uint64(i), column]
                if zs[j, 0] < value < zs[j, last]:
                    k = _interval(zs, j, value)
                    per_width, height = 1 / (zs[j, k + 1] - zs[j, k]), xs[j, k + 1] - xs[j, k]
                    t, mean = (value - zs[j, k]) * per_width, height * per_width
                    left, right, u = slopes[j, k], slopes[j, k + 1], 1 - t
                    excess = left + right - 2 * mean
                    per_below = 1 / (mean + excess * t * u)
                    above = right * t * t + 2 * mean * t * u + left * u * u
                    slope = above * (mean * per_below) ** 2
                    if pulling:
                        rising = (right * t + mean * (u - t) - left * u) / above
                        out = 2 * per_width * (rising - excess * (u - t) * per_below)
                    else:
                        out = xs[j, k] + height * (mean * t * t + left * t * u) * per_below
                else:
                    k, rate = (0, -growth[j, 0]) if value <= zs[j, 0] else (last, growth[j, 1])
                    stretch = np.expm1(rate * (value - zs[j, k]))
                    slope = slopes[j, k] * (1 + stretch)
                    out = rate if pulling else xs[j, k] + slopes[j, k] * stretch / rate
                if pulling:
                    result[np.uint64(i), column] = score[np.uint64(i), column] * slope + out
                    continue
                result[np.uint64(i), column] = out
                # A log for each element would double the cost.
                product[i] *= slope
                if not 1e-100 < product[i] < 1e100:
                    log_det[i] += np.log(product[i])
                    product[i] = 1.0
    for i in range(n):
        log_det[i] += np.log(product[i])
    return result, log_det


@_kernel
def _invert(x: Array, columns: Array, zs: Array, xs: Array, slopes: Array, growth: Array) -> Array:
    z, last = x.copy(), zs.shape[1] - 1
    for first in range(0, len(x), _ROWS_AT_ONCE):
        for j in range(len(columns)):
            for i in range(first, min(len(x), first + _ROWS_AT_ONCE)):
                value = x[i, columns[j]]
                if xs[j, 0] < value < xs[j, last]:
                    k = _interval(xs, j, value)
                    width, height = zs[j, k + 1] - zs[j, k], xs[j, k + 1] - xs[j, k]
                    mean, rise = height / width, value - xs[j, k]
                    excess = slopes[j, k] + slopes[j, k + 1] - 2 * mean
                    a, b = (
                        height * (mean - slopes[j, k]) + rise * excess,
                        height * slopes[j, k] - rise * excess,
                    )
                    root = np.sqrt(max(b * b + 4 * a * mean * rise, 0.0))
                    z[i, columns[j]] = zs[j, k] + width * 2 * mean * rise / (b + root)
                else:
                    k, rate = (0, -growth[j, 0]) if value <= xs[j, 0] else (last, growth[j, 1])
                    z[i, columns[j]] = zs[j, k] + np.log1p(rate * (value - xs[j, k]) / slopes[j, k]) / rate
    return z


@_kernel
def interval_sums(x: Array, score: Array, knots: Array) -> Array:
    """For each row and each interval between its knots, the sums of 1, t, t², s, s t and s².

    t is the position within the interval, from 0 to 1, and s is the score.
    """
    sums = np.zeros((len(x), knots.shape[1] - 1, 6))
    for j in range(len(x)):
        for i in range(x.shape[1]):
            k = _interval(knots, j, x[j, i])
            t, s = (x[j, i] - knots[j, k]) / (knots[j, k + 1] - knots[j, k]), score[j, i]
            for m, term in enumerate((1.0, t, t * t, s, s * t, s * s)):
                sums[j, k, m] += term
    return sums
