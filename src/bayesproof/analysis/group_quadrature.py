"""One-parameter posteriors for thousands of groups at once, under any prior.

The parameter is put on a log scale towards each end of its support. Each group's range is cut at its likelihood's
peak, its posterior's peak and the prior's quartiles. The tanh-sinh rule crowds its nodes at the ends of each piece,
so a peak of any width is resolved. A sparse prior has mass nearer to an end than floats can go, which is extrapolated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from bayesproof.errors import InputError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.threads import in_threads

_GROUPS_AT_ONCE = 250
_NODE_COUNTS = (65, 129, 257, 1025)
_WANTED_ERROR = 1e-4
_MAX_ERROR = 0.01
#: How near to a finite end, or how far towards an infinite one, the nodes go.
_LOG_REACH = 230.0

#: From the groups' indices, and values with a column for each of them.
type LogLikelihood = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class _Axis:
    """A coordinate v on the whole line, in which a power of the distance to an end of the support is exponential."""

    low: float
    high: float
    quartiles: Array

    @property
    def _width(self) -> float:
        return self.quartiles[2] - self.quartiles[0]

    @property
    def _ends(self) -> list[tuple[float, int]]:
        """The finite ends, each with the direction that leads into the support."""
        return [(end, sign) for end, sign in ((self.low, 1), (self.high, -1)) if np.isfinite(end)]

    def coordinate(self, x: Array) -> Array:
        if not self._ends:
            return np.arcsinh((x - self.quartiles[1]) / self._width)
        return np.sum([sign * np.log(sign * (x - end)) for end, sign in self._ends], axis=0)

    def value(self, v: Array) -> Array:
        match self._ends:
            case []:
                return self.quartiles[1] + self._width * np.sinh(v)
            case [(end, sign)]:
                return end + sign * np.exp(sign * v)
        distance = (self.high - self.low) * special.expit(-np.abs(v))
        return np.where(v < 0, self.low + distance, self.high - distance)

    def log_slope(self, x: Array) -> Array:
        """Of x against v. It is taken at x as rounded, so that it cancels a pole of the density there."""
        if not self._ends:
            return np.log(np.hypot(self._width, x - self.quartiles[1]))
        logs = np.sum([np.log(sign * (x - end)) for end, sign in self._ends], axis=0)
        return logs - (np.log(self.high - self.low) if len(self._ends) == 2 else 0)

    def limits(self) -> Array:
        """The range of v within which x is told apart from the ends."""
        limits = np.array([-_LOG_REACH, _LOG_REACH])
        for end, sign in self._ends:
            if end:
                limits[int(sign < 0)] = self.coordinate(np.array(end + sign * 64 * np.spacing(abs(end))))
        return limits


def integrate_groups(
    log_likelihood: LogLikelihood, peaks: Array, domain: tuple[float, float], prior: Any, levels: Array
) -> dict[str, Any]:
    # Only now, as the closed forms need no PyMC.
    from bayesproof.graph.distributions import scalar_prior

    log_prior, support, quartiles = scalar_prior(prior)
    low, high = max(domain[0], support[0]), min(domain[1], support[1])
    if (low, high) != support:
        raise InputError(f"The prior covers {support}, but the parameter lies in {domain}. Truncate the prior.")

    axis = _Axis(low, high, quartiles)
    limits = axis.limits()

    def log_joint(rows: Array, v: Array) -> Array:
        x = axis.value(v)
        values = log_likelihood(rows, x) + log_prior(x.ravel()).reshape(x.shape) + axis.log_slope(x)
        return np.where(values < np.inf, values, -np.inf)

    @np.errstate(all="ignore")
    def solve(rows: Array) -> Array:
        middle = axis.coordinate(quartiles).clip(*limits)
        peak = axis.coordinate(peaks[rows])
        is_inside = (peak > limits[0]) & (peak < limits[1])
        peak = np.where(is_inside, peak, middle[1])
        # The posterior's peak is near those of the likelihood and the prior, if the likelihood has one.
        left = np.where(is_inside, np.minimum(peak, middle[0]), limits[0])
        right = np.where(is_inside, np.maximum(peak, middle[2]), limits[1])
        cuts = np.sort([peak, _mode(log_joint, rows, left, right), *np.outer(middle, np.ones(len(rows)))], axis=0)
        beyond = np.array([_beyond(log_joint, rows, axis, *side) for side in zip(limits, (1, -1), strict=True)])
        results = np.empty((len(rows), 6))
        pending = np.arange(len(rows))
        for count in _NODE_COUNTS:
            v, log_widths = _nodes(limits, cuts[:, pending], count)
            log_mass = log_joint(rows[pending], v) + log_widths
            results[pending], is_settled = _summarise(axis, v, log_mass, beyond[..., pending], levels, count)
            pending = pending[~is_settled]
            if not len(pending):
                break
        return results

    chunks = np.array_split(np.arange(len(peaks)), 1 + len(peaks) // _GROUPS_AT_ONCE)
    results = np.vstack(in_threads(solve, chunks)) if len(peaks) else np.empty((0, 6))
    if (failed := ~(results[:, -1] < _MAX_ERROR)).any():
        raise UnreliableEstimateError(
            f"Quadrature did not converge for {failed.sum()} group(s); the prior is too irregular. Use `evidence`."
        )
    return dict(zip(("mean", "sd", "lower", "upper", "log_evidence", "se"), results.T, strict=True)) | {
        "method": "quadrature"
    }


def _mode(log_joint: LogLikelihood, rows: Array, left: Array, right: Array) -> Array:
    columns = np.arange(len(rows))
    for _ in range(12):
        x = np.linspace(left, right, 12)
        best = log_joint(rows, x).argmax(0)
        left, right = x[np.maximum(best - 1, 0), columns], x[np.minimum(best + 1, 11), columns]
    return (left + right) / 2


def _beyond(log_joint: LogLikelihood, rows: Array, axis: _Axis, limit: float, inwards: int) -> Array:
    """The log mass past a limit, twice: from the rate at which the density falls there, and from that further in."""
    # These values of v are of x as rounded.
    v = axis.coordinate(axis.value(limit + inwards * np.arange(3.0)))[:, None]
    logs = log_joint(rows, np.tile(v, len(rows)))
    rates = np.diff(logs, axis=0) / np.abs(np.diff(v, axis=0))
    return np.where(logs[0] == -np.inf, -np.inf, logs[0] - np.log(np.maximum(rates, 1e-100)))


def _nodes(limits: Array, cuts: Array, count: int) -> tuple[Array, Array]:
    """Nodes in increasing order, `count` in each piece, and the logs of their weights."""
    t, step = np.linspace(-3.8, 3.8, count, retstep=True)
    edges = [np.full_like(cuts[0], limits[0]), *cuts, np.full_like(cuts[0], limits[1])]
    nodes = []
    log_widths = []
    for index, (a, b) in enumerate(pairwise(edges)):
        # The outer pieces are long, and their mass is mostly near the cut.
        lean = (index == 0) - (index == len(cuts))
        u = np.pi / 2 * np.sinh(t)[:, None] + lean * np.log1p(b - a)
        log_du = np.log(step * np.pi / 2 * np.cosh(t))[:, None]
        nodes.append(np.where(u < 0, a + (b - a) * special.expit(u), b - (b - a) * special.expit(-u)))
        log_widths.append(np.log(b - a) + special.log_expit(u) + special.log_expit(-u) + log_du)
    return np.vstack(nodes), np.vstack(log_widths)


def _summarise(axis: _Axis, v: Array, log_mass: Array, beyond: Array, levels: Array, count: int) -> tuple[Array, Array]:
    """A row for each group, and whether it is accurate enough.

    `beyond` has the log masses past the limits, by (side, estimate, group).
    """
    peak = log_mass.max(0)
    mass = np.exp(log_mass - peak)
    outside, second_opinion = np.exp(beyond - peak).swapaxes(0, 1)
    total = mass.sum(0) + outside.sum(0)
    for part in (mass, outside, second_opinion):
        part /= total
    error = _rule_error(mass, count)
    error += 10 * np.abs(outside - second_opinion).sum(0) + 1e-12
    # Mass that runs off towards infinity has no mean, and may not be finite.
    error += 10 * outside[np.isinf([axis.low, axis.high])].sum(0)
    # The trapezoid rule with its first Euler-Maclaurin correction.
    cumulative = outside[0] + mass.cumsum(0) - mass / 2 - np.gradient(mass, axis=0) / 12
    # Nearly linear in v on the normal scale, so interpolation there is accurate.
    scores = special.ndtri(cumulative.clip(1e-15, 1 - 1e-15))
    columns = np.arange(mass.shape[1])
    quantiles = []
    for level in special.ndtri(levels):
        k = (scores < level).sum(0).clip(1, len(v) - 1)
        share = (level - scores[k - 1, columns]) / np.maximum(scores[k, columns] - scores[k - 1, columns], 1e-300)
        quantiles.append(axis.value(v[k - 1, columns] + share.clip(0, 1) * (v[k, columns] - v[k - 1, columns])))
    x = axis.value(v)
    mean = (mass * x).sum(0) + (outside * x[[0, -1]]).sum(0)
    squares = (x - mean) ** 2
    variance = (mass * squares).sum(0) + (outside * squares[[0, -1]]).sum(0)
    # Under a sparse prior, the moments come from a very small part of the mass.
    is_settled = (error < _WANTED_ERROR) & (_rule_error(mass * squares, count) <= _MAX_ERROR * variance)
    return np.column_stack([mean, np.sqrt(variance), *quantiles, peak + np.log(total), error]), is_settled


def _rule_error(terms: Array, count: int) -> Array:
    """Against the rule with every other node, plus whatever lies at each piece's outermost nodes."""
    by_piece = terms.reshape(-1, count, terms.shape[1])
    return np.abs(2 * by_piece[:, ::2].sum(1) - by_piece.sum(1)).sum(0) + 10 * by_piece[:, [0, -1]].sum((0, 1))
