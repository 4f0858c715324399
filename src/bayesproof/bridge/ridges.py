"""Straighten curved ridges that do not lie along the axes.

Across a ridge v = u², the gradient is linear in v and in u². So u is a direction whose square the
gradients and the draws predict almost perfectly, and such directions can be searched for.
"""

import numpy as np

from bayesproof.bridge import affine
from bayesproof.bridge.coupling import couple
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array

MAX_DIMENSION = 100
_LEAST_EXPLAINED = 0.85


def fit_ridges(sample: Sample) -> Flow | None:
    n, d = sample.x.shape
    whitening = affine.fit_dense(sample.without_score()) if d <= MAX_DIMENSION and n > 20 * d else None
    if whitening is None or sample.score is None:
        return None
    white = whitening.pull(sample)
    directions = _directions(white[:: 1 + n // 3000])
    if not 0 < len(directions) < d:
        return None
    others = np.linalg.svd(directions)[2][len(directions) :]
    layers: list[Layer] = [
        whitening,
        affine.Dense(np.zeros(d), np.linalg.inv(np.vstack([directions, others]).T), "ridges"),
    ]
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
    found: list[Array] = []
    for axis in axes.T:
        for step in range(8):
            along = (x @ axis)[:, None]
            residual = unexplained(along**2 * weight)[:, 0]
            share = 1 - residual.var() / (along**2 * weight).var()
            if step > 1 and share < 0.5:
                break
            slopes = unexplained(2 * along * (x - along * axis) * weight)
            axis = axis - np.linalg.solve(slopes.T @ slopes + np.outer(axis, axis) * len(x), slopes.T @ residual)
            axis /= np.linalg.norm(axis)
        if share > _LEAST_EXPLAINED:
            found.append(np.append(axis, share))
    kept: list[Array] = []
    for axis in (row[:-1] for row in sorted(found, key=lambda row: -row[-1])):
        if not kept or np.linalg.norm(np.array(kept) @ axis) < 0.5:
            kept.append(axis)
    return np.array(kept)
