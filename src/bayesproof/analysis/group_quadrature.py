"""One-parameter posteriors for thousands of groups at once, under any prior.

Each group's range is cut at its likelihood's peak, its posterior's peak and the prior's quartiles. The
tanh-sinh rule crowds its nodes at the ends of each piece, so a peak of any width is resolved.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from bayesproof.errors import InputError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.threads import in_threads

_GROUPS_AT_ONCE = 250
_NODE_COUNTS = (65, 129, 257, 1025)
_WANTED_ERROR, _MAX_ERROR = 1e-4, 0.01

#: From the groups' indices, and values with a column for each of them.
type LogLikelihood = Callable[[Array, Array], Array]


def integrate_groups(
    log_likelihood: LogLikelihood, peaks: Array, domain: tuple[float, float], prior: Any, levels: Array
) -> dict[str, Any]:
    # Only now, as the closed forms need no PyMC.
    from bayesproof.graph.distributions import scalar_prior

    log_prior, support, quartiles = scalar_prior(prior)
    low, high = max(domain[0], support[0]), min(domain[1], support[1])
    if (low, high) != support:
        raise InputError(f"The prior covers {support}, but the parameter lies in {domain}. Truncate the prior.")

    def log_joint(rows: Array, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values = log_likelihood(rows, x) + log_prior(x.ravel()).reshape(x.shape)
        return np.where((x > low) & (x < high) & (values < np.inf), values, -np.inf)

    def solve(rows: Array) -> Array:
        peak = np.clip(np.nan_to_num(peaks[rows], nan=quartiles[1]), low, high)
        cuts = np.sort(
            [peak, _mode(log_joint, rows, peak, quartiles), *np.outer(quartiles, np.ones(len(rows)))], axis=0
        )
        results, pending = np.empty((len(rows), 6)), np.arange(len(rows))
        for count in _NODE_COUNTS:
            x, log_widths = _nodes(low, cuts[:, pending], high, count)
            results[pending] = _summarise(x, log_joint(rows[pending], x) + log_widths, levels, count)
            pending = pending[~(results[pending, -1] < _WANTED_ERROR)]
            if not len(pending):
                break
        return results

    chunks = np.array_split(np.arange(len(peaks)), 1 + len(peaks) // _GROUPS_AT_ONCE)
    results = np.vstack(in_threads(solve, chunks))
    if (failed := ~(results[:, -1] < _MAX_ERROR)).any():
        raise UnreliableEstimateError(
            f"Quadrature did not converge for {failed.sum()} group(s); the prior is too irregular. Use `evidence`."
        )
    return dict(zip(("mean", "sd", "lower", "upper", "log_evidence", "se"), results.T, strict=True)) | {
        "method": "quadrature"
    }


def _mode(log_joint: LogLikelihood, rows: Array, peak: Array, quartiles: Array) -> Array:
    """The highest point between the likelihood's peak and the prior's middle half."""
    left, right = np.minimum(peak, quartiles[0]), np.maximum(peak, quartiles[2])
    columns = np.arange(len(rows))
    for _ in range(8):
        x = np.linspace(left, right, 12)
        best = log_joint(rows, x).argmax(0)
        left, right = x[np.maximum(best - 1, 0), columns], x[np.minimum(best + 1, 11), columns]
    return (left + right) / 2


def _nodes(low: float, cuts: Array, high: float, count: int) -> tuple[Array, Array]:
    """Nodes in increasing order, `count` in each piece, and the logs of their weights."""
    t, step = np.linspace(-3.6, 3.6, count, retstep=True)
    u, log_du = np.pi * np.sinh(t)[:, None], np.log(step * np.pi * np.cosh(t))[:, None]
    edges, scale, pieces = (
        [np.full_like(cuts[0], low), *cuts, np.full_like(cuts[0], high)],
        cuts[-1] - cuts[0],
        [],
    )
    with np.errstate(divide="ignore"):
        for a, b in pairwise(edges):
            if np.isinf(a[0]) or np.isinf(b[0]):
                sign, end = (-1, b) if np.isinf(a[0]) else (1, a)
                pieces.append((end + sign * scale * np.exp(sign * u / 2), np.log(scale / 2) + sign * u / 2 + log_du))
            else:
                x = np.where(u < 0, a + (b - a) * special.expit(u), b - (b - a) * special.expit(-u))
                pieces.append((x, np.log(b - a) + special.log_expit(u) + special.log_expit(-u) + log_du))
    return np.vstack([x for x, _ in pieces]), np.vstack([widths for _, widths in pieces])


def _summarise(x: Array, log_mass: Array, levels: Array, count: int) -> Array:
    with np.errstate(invalid="ignore"):
        peak = log_mass.max(0)
        mass = np.exp(log_mass - peak)
    total = mass.sum(0)
    mass /= total
    by_piece = mass.reshape(-1, count, mass.shape[1])
    # Against the rule with every other node, plus whatever lies at the outermost nodes.
    error = np.abs(2 * by_piece[:, ::2].sum(1) - by_piece.sum(1)).sum(0) + 10 * (mass[0] + mass[-1]) + 1e-12
    mean = (mass * x).sum(0)
    # The trapezoid rule with its first Euler-Maclaurin correction.
    cumulative, columns = mass.cumsum(0) - mass / 2 - np.gradient(mass, axis=0) / 12, np.arange(mass.shape[1])
    # Nearly linear in x on the normal scale, so interpolation there is accurate.
    scores, quantiles = special.ndtri(cumulative.clip(1e-15, 1 - 1e-15)), []
    for level in special.ndtri(levels):
        k = (scores < level).sum(0).clip(1, len(x) - 1)
        share = (level - scores[k - 1, columns]) / np.maximum(scores[k, columns] - scores[k - 1, columns], 1e-300)
        quantiles.append(x[k - 1, columns] + share * (x[k, columns] - x[k - 1, columns]))
    return np.column_stack([mean, np.sqrt((mass * (x - mean) ** 2).sum(0)), *quantiles, peak + np.log(total), error])
