"""Straighten curved ridges that do not lie along the axes.

Across a ridge v = u², the gradient is linear in v and in u². So u is a direction whose square the
gradients and the draws predict almost perfectly, and such directions can be searched for.
"""

import numpy as np

from bayesproof.bridge import affine
from bayesproof.bridge.coupling import couple
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array

MAX_DIMENSION = 100
_LEAST_EXPLAINED = 0.85


def fit_ridges(sample: Sample) -> Flow | None:
    n, d = sample.x.shape
    whitening = affine.fit_dense(sample.without_score()) if n > 20 * d and sample.score is not None else None
    if whitening is None:
        return None
    white = whitening.pull(sample)
    directions = _directions(white[:: 1 + n // 3000])
    if not 0 < len(directions) < d:
        return None
    others = np.linalg.svd(directions)[2][len(directions) :]
    layers = whitening, affine.Dense.onto(np.vstack([directions, others]), "ridges")
    turned = layers[1].pull(white)
    coupling = couple(turned, np.arange(len(directions)), tail=0.0)
    dense = coupling and affine.fit_dense(coupling.pull(turned))
    return Flow((*layers, coupling, dense)) if coupling and dense else None


def _directions(sample: Sample) -> Array:
    x, d = sample.x, sample.x.shape[1]
    # Far-out draws would decide a fit to squares.
    weight = 1 / (1 + np.vecdot(x, x)[:, None] / d) ** 2
    basis = np.linalg.qr(np.column_stack([np.ones(len(x)), x, sample.misfit]) * weight)[0]

    def unexplained(values: Array) -> Array:
        return values - basis @ (basis.T @ values)

    # Power iterations for all directions at once, kept apart by orthogonalising.
    axes = np.eye(d)
    for _ in range(25):
        along = x @ axes
        squares = along**2 * weight
        fitted = (squares - unexplained(squares) - weight * (squares * weight).sum(0) / (weight**2).sum()) * weight
        pull = x.T @ (fitted * along)
        left, _, right = np.linalg.svd(pull / np.linalg.norm(pull, axis=0))
        axes = left @ right

    def share(axis: Array) -> float:
        squares = (x @ axis)[:, None] ** 2 * weight
        return float(1 - unexplained(squares).var() / squares.var())

    def refined(axis: Array) -> Array:
        """By Gauss-Newton steps."""
        for step in range(7):
            along = (x @ axis)[:, None]
            slopes = 2 * along * weight * (x - along * axis)
            seen = basis.T @ slopes
            curvature = slopes.T @ slopes - seen.T @ seen + np.outer(axis, axis) * len(x)
            change = np.linalg.solve(curvature, slopes.T @ unexplained(along**2 * weight)[:, 0])
            axis = (axis - change) / np.linalg.norm(axis - change)
            if np.linalg.norm(change) < 1e-4 or (step and share(axis) < 0.5):
                break
        return axis

    found: list[tuple[float, Array]] = []
    for tried, axis in enumerate(map(refined, sorted(axes.T, key=share, reverse=True)), 1):
        if (explained := share(axis)) > _LEAST_EXPLAINED:
            found.append((explained, axis))
        if tried - len(found) >= 3 + len(found):
            break
    kept: list[Array] = []
    for _, axis in sorted(found, key=lambda pair: -pair[0]):
        if not kept or np.linalg.norm(np.array(kept) @ axis) < 0.5:
            kept.append(axis)
    return np.array(kept)
