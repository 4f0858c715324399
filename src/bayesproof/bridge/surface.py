"""A map z = S(r, u) that rises with r, and takes r given u to a standard normal.

S is a product of quadratic B-splines, so it has a closed inverse, and its log likelihood is concave
in the coefficients (Parno and Marzouk 2018). It is linear in r, and constant in u, past the knots.
"""

import numpy as np
from numba import njit

from bayesproof.inputs import Array
from bayesproof.numba_cache import cached_njit

#: Coefficients along each axis, and how far from zero the knots go.
ROWS, COLUMNS = 11, 14
_U_REACH, _R_REACH = 3.0, 3.3
_U_WIDTH, _R_WIDTH = 2 * _U_REACH / (ROWS - 2), 2 * _R_REACH / (COLUMNS - 2)
IDENTITY = np.tile((np.arange(COLUMNS) - 0.5) * _R_WIDTH - _R_REACH, (ROWS, 1))

_POINTS_AT_ONCE = 32
_STEPS, _STEPS_WITHOUT_SCORE = 5, 2
#: About how many coefficients the draws decide.
_FREEDOM = 20.0
# Each rise between coefficients counts as seen this often, which keeps it positive where there are no draws.
_PSEUDO_DRAWS = 1.0

type Three = tuple[float, float, float]
_kernel = cached_njit(nogil=True, error_model="numpy")
_inlined = njit(inline="always", error_model="numpy")


@_inlined
def _locate(value: float, width: float, count: int) -> tuple[int, float, float]:
    """The first of the three splines that cover a value, the position among them, and the distance past the knots."""
    position = value / width + (count - 2) / 2
    inside = min(position, count - 2.0) if position > 0 else 0.0
    first = min(int(inside), count - 3)
    return first, inside - first, position - inside


@_inlined
def _heights(t: float) -> Three:
    return (1 - t) ** 2 / 2, 0.5 + t * (1 - t), t * t / 2


@_inlined
def _slopes(t: float, scale: float) -> Three:
    return (t - 1) * scale, (1 - 2 * t) * scale, t * scale


@_inlined
def _along_r(r: float) -> tuple[int, Three, Three, Three]:
    """The first spline, and the three splines' values and first and second derivatives."""
    k, t, past = _locate(r, _R_WIDTH, COLUMNS)
    (a, b, c), (da, db, dc), bend = _heights(t), _slopes(t, past), (past == 0) / _R_WIDTH**2
    return k, (a + da, b + db, c + dc), _slopes(t, 1 / _R_WIDTH), (bend, -2 * bend, bend)


@_inlined
def _dot(a: Three, b: Three) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _mix(c: Array, j: int, k: int, weights: Three) -> float:
    return weights[0] * c[j, k] + weights[1] * c[j + 1, k] + weights[2] * c[j + 2, k]


@_inlined
def _section(c: Array, j: int, k: int, weights: Three) -> Three:
    return _mix(c, j, k, weights), _mix(c, j, k + 1, weights), _mix(c, j, k + 2, weights)


@_inlined
def _evaluate(c: Array, r: float, u: float) -> tuple[float, float, float, float, float]:
    """S, and its derivatives by r, by r twice, by u, and by r and u."""
    (j, t, past), (k, heights, slopes, bends) = _locate(u, _U_WIDTH, ROWS), _along_r(r)
    here, by_u = _section(c, j, k, _heights(t)), _section(c, j, k, _slopes(t, (past == 0) / _U_WIDTH))
    return _dot(here, heights), _dot(here, slopes), _dot(here, bends), _dot(by_u, heights), _dot(by_u, slopes)


@_inlined
def _solve(c: Array, z: float, u: float) -> tuple[float, float]:
    """The r at which S is z, and the slope there."""
    j, t, _ = _locate(u, _U_WIDTH, ROWS)
    weights, k = _heights(t), 0
    previous = _mix(c, j, 1, weights)
    for m in range(2, COLUMNS - 1):
        current = _mix(c, j, m, weights)
        k += previous + current <= 2 * z
        previous = current
    low, middle, high = _section(c, j, k, weights)
    left, right, rise = middle - low, high - middle, z - (low + middle) / 2
    inside = min(max(rise, 0.0), (left + right) / 2)
    slope = np.sqrt(left * left + 2 * (right - left) * inside)
    return (k + 2 * inside / (left + slope) + (rise - inside) / slope) * _R_WIDTH - _R_REACH, slope / _R_WIDTH


@_kernel
def push(z: Array, links: Array, lines: Array, surfaces: Array) -> tuple[Array, Array]:
    """x and the log determinant, for the tables of a `Tree`."""
    x, log_det = z.copy(), np.zeros(len(z))
    for first in range(0, len(z), _POINTS_AT_ONCE):
        for k in range(len(links)):
            (parent, child), (a, b, c, d, e), coefficients = links[k], lines[k], surfaces[k]
            for i in range(first, min(len(z), first + _POINTS_AT_ONCE)):
                u = (x[i, parent] - a) / b
                r, slope = _solve(coefficients, z[i, child], u)
                x[i, child] = c + d * u + e * r
                log_det[i] += np.log(e / slope)
    return x, log_det


@_kernel
def back(x: Array, score: Array, links: Array, lines: Array, surfaces: Array) -> tuple[Array, Array]:
    """z, and the score, which is pulled back in place."""
    z = x.copy()
    for first in range(0, len(x), _POINTS_AT_ONCE):
        for k in range(len(links) - 1, -1, -1):
            (parent, child), (a, b, c, d, e), coefficients = links[k], lines[k], surfaces[k]
            for i in range(first, min(len(x), first + _POINTS_AT_ONCE)):
                u = (x[i, parent] - a) / b
                z[i, child], slope, bend, by_u, twist = _evaluate(coefficients, (x[i, child] - c - d * u) / e, u)
                by_z = (score[i, child] * e - bend / slope) / slope
                score[i, parent] += (score[i, child] * d - twist / slope - by_z * by_u) / b
                score[i, child] = by_z
    return z, score


@_kernel
def _normal_equations(c: Array, r: Array, u: Array, score: Array, weight: Array) -> tuple[Array, Array, Array]:
    """For each map, the loss's gradient and Gauss-Newton curvature, and the mean square of the score's residual.

    A draw's loss is S²/2 − log S′, plus `weight` / 2 times the squared gap between its score and the model's.
    """
    size = ROWS * COLUMNS
    gradient, curvature, noise = np.zeros((len(c), size)), np.zeros((len(c), size, size)), np.zeros(len(c))
    for e in range(len(c)):
        # The draws between the same knots share nine coefficients.
        blocks, mine, w = np.zeros((ROWS - 2, COLUMNS - 2, 7, 9)), c[e], weight[e]
        by_r = np.empty(9)
        for i in range(r.shape[1]):
            (j, t, _), (k, heights, slopes, bends) = _locate(u[e, i], _U_WIDTH, ROWS), _along_r(r[e, i])
            a, b, d = _heights(t)
            here = _section(mine, j, k, (a, b, d))
            z, slope, bend = _dot(here, heights), _dot(here, slopes), _dot(here, bends)
            per = 1 / slope
            gap = score[e, i] + z * slope - bend * per
            noise[e] += gap * gap / r.shape[1]
            lean = z + bend * per * per
            moves = (
                slope * heights[0] + lean * slopes[0] - per * bends[0],
                slope * heights[1] + lean * slopes[1] - per * bends[1],
                slope * heights[2] + lean * slopes[2] - per * bends[2],
            )
            for m in range(3):
                pull = z * heights[m] - per * slopes[m] + w * gap * moves[m]
                blocks[j, k, 6, m] += a * pull
                blocks[j, k, 6, 3 + m] += b * pull
                blocks[j, k, 6, 6 + m] += d * pull
                for n in range(3):
                    by_r[3 * m + n] = (
                        heights[m] * heights[n] + per * per * slopes[m] * slopes[n] + w * moves[m] * moves[n]
                    )
            for p, pair in enumerate((a * a, a * b, b * b, a * d, b * d, d * d)):
                for m in range(9):
                    blocks[j, k, p, m] += pair * by_r[m]
        for j, k, p, m in np.ndindex(ROWS - 2, COLUMNS - 2, 3, 3):
            at = (j + p) * COLUMNS + k + m
            gradient[e, at] += blocks[j, k, 6, 3 * p + m]
            for q, n in np.ndindex(3, 3):
                index = max(p, q) * (max(p, q) + 1) // 2 + min(p, q)
                curvature[e, at, (j + q) * COLUMNS + k + n] += blocks[j, k, index, 3 * m + n]
    return gradient, curvature, noise


def _differences(along_u: int, along_r: int) -> Array:
    return np.kron(np.diff(np.eye(ROWS), along_u, axis=0), np.diff(np.eye(COLUMNS), along_r, axis=0))


def fit(r: Array, u: Array, score: Array | None) -> Array:
    """Coefficients for each row of standardised draws; `score` is the gradient by r of the joint log density."""
    count, rises = len(r), _differences(0, 1)
    rough = np.vstack([_differences(2, 0), _differences(0, 2), _differences(1, 1) / 2])
    penalty, smoothing = rough.T @ rough + 0.02 * np.eye(IDENTITY.size), np.ones(count)
    c, weight = np.tile(IDENTITY.ravel(), (count, 1)), np.zeros(count)
    lower, upper = rises.argmin(1), rises.argmax(1)
    for step in range(_STEPS):
        maps = c.reshape(count, ROWS, COLUMNS)
        gradient, curvature, noise = _normal_equations(maps, r, u, r if score is None else score, weight)
        rise = c @ rises.T
        bending = (c - IDENTITY.ravel()) @ penalty
        if step >= _STEPS_WITHOUT_SCORE:
            # The smoother a map has come out, the smoother it is expected to be.
            smoothing = (_FREEDOM / (np.vecdot(bending, c - IDENTITY.ravel()) + 1e-9)).clip(0.1, 100)
        gradient += smoothing[:, None] * bending + _PSEUDO_DRAWS * (1 / _R_WIDTH - 1 / rise) @ rises
        curvature += smoothing[:, None, None] * penalty
        for i, j, sign in ((lower, lower, 1), (upper, upper, 1), (lower, upper, -1), (upper, lower, -1)):
            curvature[:, i, j] += sign * _PSEUDO_DRAWS / rise**2
        change = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        # No rise may lose over 70% in one step; its row is rebuilt about the centre.
        wanted = (c - change).reshape(maps.shape)
        rebuilt = np.maximum(np.diff(wanted), 0.3 * np.diff(maps)).cumsum(-1)
        rebuilt = np.concatenate([np.zeros((count, ROWS, 1)), rebuilt], axis=-1)
        c = (rebuilt + np.median(wanted - rebuilt, axis=-1, keepdims=True)).reshape(count, -1)
        if score is not None and step + 1 >= _STEPS_WITHOUT_SCORE:
            weight = 1 / (noise + 1e-3)
    return c.reshape(count, ROWS, COLUMNS)
