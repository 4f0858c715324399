"""Deterministic integration in up to three dimensions, with no use of any draws.

The trapezoid rule after a double-exponential change of variable converges exponentially for a
smooth density, even with heavy tails. The grid is refined until two successive results agree.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import compress

import numpy as np
from scipy import ndimage, optimize, special

from bayesproof.bridge.ascent import across_valley, widths
from bayesproof.bridge.checks import invalid_density
from bayesproof.bridge.target import Target
from bayesproof.errors import InputError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.results import Evidence

MAX_PARAMETERS = 3
_REACH = 4.4
_GRID_SIZES = {
    1: (201, 701, 2_501, 10_001, 50_001, 300_001),
    2: (61, 101, 181, 351, 751, 1501),
    3: (41, 57, 81, 121, 171),
}
_MAX_SE = 0.02
#: Past this many widths from the centre, a node's height may be rounding error. So many of the heaviest are tried.
_FAR, _FAR_NODES = 8, 2000
_ROUNDING_NODES = 64


@dataclass(frozen=True)
class Grid:
    """Nodes with posterior weights that sum to one."""

    points: Array
    weights: Array
    log_integral: float
    #: Weight at the rim, or beside nodes at which the density is invalid; and such a node.
    rim: float
    doubtful: float
    invalid_point: Array | None
    #: Whether the grid has a node near the top of every mode.
    resolves_modes: bool


def integrate(target: Target, starts: Array, target_se: float | None = None) -> tuple[Evidence, Grid]:
    """Modes are searched for from each of `starts`."""
    d = starts.shape[1]
    refuse_if_too_large(d)
    with np.errstate(all="ignore"):
        modes = _modes(target, starts)
        centre, root = _frame(target, modes)
        grids: list[Grid] = []
        se = np.inf
        for size in _GRID_SIZES[d]:
            grids.append(_grid(target, centre, root, size, modes))
            changes = np.abs(np.diff([grid.log_integral for grid in grids[-3:]]))
            if len(changes) == 2 and grids[-1].resolves_modes:
                # At a wall the error falls slowly and erratically, so the last change alone could be luck.
                se = max(changes[1], changes[0] / 3 if changes[1] > 1e-3 * changes[0] else 0) + grids[-1].rim
                if se < min(target_se or 1, 1e-6):
                    break
    last = grids[-1]
    if last.doubtful > 1e-9:
        raise invalid_density("next to the posterior's mass", last.invalid_point)
    se = float(se + _mean_rounding(target, last) + 1e-14 * abs(last.log_integral) + 1e-12)
    evidence = Evidence(last.log_integral, se, "quadrature", {"nodes": size**d, "modes": len(modes)})
    if not se < (target_se or _MAX_SE):
        raise UnreliableEstimateError(
            f"Quadrature did not converge (error {se:.2g}): the posterior is too irregular for a grid, or its log "
            'density is lost in rounding. Use method="bridge".',
            evidence,
        )
    return evidence, last


def _mean_rounding(target: Target, grid: Grid) -> float:
    """Of the log density, over the posterior."""
    levels = (np.arange(_ROUNDING_NODES) + 0.5) / _ROUNDING_NODES
    nodes = grid.points[np.searchsorted(grid.weights.cumsum(), levels * grid.weights.sum())]
    return float(np.nan_to_num(target.rounding_by_formula(nodes), nan=0, posinf=1).mean())


def refuse_if_too_large(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise InputError(f'Quadrature takes up to {MAX_PARAMETERS} parameters, not {parameters}. Use method="bridge".')


def _modes(target: Target, starts: Array) -> Array:
    """Local maxima that are high enough to matter, the highest first."""
    has_gradient = target.evaluate(starts[:1])[1] is not None

    def objective(x: Array) -> float | tuple[float, Array]:
        values, gradients = target.evaluate(x[None])
        usable = np.isfinite(values[0] + (0 if gradients is None else gradients.sum()))
        value = -values[0] if usable else 1e100
        return value if gradients is None else (value, -np.nan_to_num(gradients[0]) * usable)

    method = "BFGS" if has_gradient else "Nelder-Mead"
    found = sorted(
        (optimize.minimize(objective, x, jac=has_gradient, method=method) for x in starts),
        key=lambda r: r.fun,
    )
    # Where terms cancel, rounding makes peaks of its own.
    is_real = target.rounding_at(np.array([result.x for result in found])) < target.tolerated_rounding
    found = list(compress(found, is_real)) or found
    modes = [found[0].x]
    for result in found[1:]:
        if result.fun < found[0].fun + 20 and across_valley(target.evaluate, np.array(modes), result.x, 28).all():
            modes.append(result.x)
    return np.array(modes)


def _frame(target: Target, modes: Array) -> tuple[Array, Array]:
    """A centre and a square root of the spread, found by zooming a coarse grid in on the mass."""
    d = modes.shape[1]
    centre, root = modes[0], np.diag(widths(target.evaluate, modes[0], np.eye(d), 2.0 ** np.arange(-45, 45)))
    for _ in range(30):
        grid = _grid(target, centre, root, _GRID_SIZES[d][0], modes)
        z = np.linalg.solve(root.T, (grid.points - centre).T).T
        z /= np.maximum(1, np.linalg.norm(z, axis=1, keepdims=True) / 4)
        mean = grid.weights @ z
        spread = (z - mean).T @ ((z - mean) * grid.weights[:, None]) + 0.01 * np.eye(d)
        centre, root = centre + mean @ root, np.linalg.cholesky(spread).T @ root
        if np.abs(np.log(np.linalg.eigvalsh(spread))).max() < 0.3 and np.abs(mean).max() < 0.2:
            break
    if len(modes) > 1:
        offsets = modes - modes.mean(0)
        centre, root = modes.mean(0), np.linalg.cholesky(root.T @ root + offsets.T @ offsets / len(modes)).T
    return centre, root


def _grid(target: Target, centre: Array, root: Array, size: int, modes: Array) -> Grid:
    d = len(centre)
    t, step = np.linspace(-_REACH, _REACH, size, retstep=True)
    z, log_widths = 2 * np.sinh(np.sinh(t) / 2), np.log(step * np.cosh(t) * np.cosh(np.sinh(t) / 2))

    def nodes(flat: Array) -> Array:
        return centre + z[np.column_stack(np.unravel_index(flat, (size,) * d))] @ root

    chunks = np.array_split(np.arange(size**d), 1 + size**d // 100_000)
    values = np.concatenate([target.evaluate(nodes(chunk))[0] for chunk in chunks]).reshape((size,) * d)
    invalid = ~(values < np.inf)
    values[invalid] = -np.inf
    nearest = np.abs(np.linalg.solve(root.T, (modes - centre).T)[..., None] - z).argmin(-1)
    resolved = len(modes) == 1 or bool((values[tuple(nearest)] > target.evaluate(modes)[0] - 0.3).all())
    log_mass = values + sum(np.ix_(*[log_widths] * d))
    # Far out, a node that would matter counts only by as much as it exceeds its rounding error.
    is_far = reduce(np.maximum, np.ix_(*[np.abs(z)] * d)) > _FAR
    suspects = np.flatnonzero(is_far & (log_mass > special.logsumexp(log_mass[~is_far]) - 14))
    suspects = suspects[np.argsort(-log_mass.flat[suspects])[:_FAR_NODES]]
    if len(suspects):
        errors = target.rounding_at(nodes(suspects))
        log_mass.flat[suspects] -= np.where(errors > target.tolerated_rounding, errors, 0)
    log_total = special.logsumexp(log_mass)
    weights = np.exp(log_mass - log_total)
    beside = ndimage.maximum_filter(weights, 3) * invalid if invalid.any() else np.zeros(1)
    kept = np.flatnonzero(weights > 1e-9 / weights.size)
    return Grid(
        points=nodes(kept),
        weights=weights.ravel()[kept],
        log_integral=float(log_total + np.linalg.slogdet(root)[1]),
        rim=float(max(0, weights.sum() - weights[(slice(1, -1),) * d].sum()) * size),
        doubtful=float(beside.sum()),
        invalid_point=nodes(np.array([beside.argmax()]))[0],
        resolves_modes=resolved,
    )
