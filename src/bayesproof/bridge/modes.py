"""Look for modes that no chain visited, by climbing from points far from the draws.

Nothing in the draws or in the bridge's error shows such a mode. The search can miss one too, but it
weighs what it finds by importance sampling, so it does not invent mass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from scipy import special

from bayesproof.bridge import affine, ascent
from bayesproof.bridge.estimator import Run
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.target import Sample, Target
from bayesproof.inputs import Array

_MAX_DENSE = 100
_MIN_STARTS, _MAX_STARTS = 8, 256
#: Most climbs are back among the draws long before their limit.
_USUAL_STEPS, _MAX_STEPS = 20, 60
_MAX_PEAKS = 4
_WEIGHING_POINTS = 128
#: Nats below the evidence, past which a mode's mass is not worth weighing again.
_TRIFLING = 14
#: A fit that finds this many nats less mass than another has overlooked the mode.
_OVERLOOKED = 5
#: A peak that is this many times as wide as its curvature says has a kink.
_KINK = 4
#: The log of the largest ratio, over the evidence, that even a short bridge counts.
_SEEN_IN_A_CELL = 3
#: Where there is one missed mode there may be many, so a thorough search has this many times the starts and peaks.
_THOROUGH = 10


@dataclass(frozen=True)
class Far:
    """What a model can say of the space far from its draws."""

    #: Gives that many rows from the prior, with NaN for any value that it cannot.
    prior: Callable[[int], Array] | None = None
    #: Maps rows into the one labelling, and the one turn of each angle, on which the target lives.
    fold: Callable[[Array], Array] = lambda rows: rows


@dataclass(frozen=True)
class Mode:
    #: Takes a standard normal to roughly the mode's shape.
    flow: Flow
    log_mass: float

    def log_density(self, x: Array) -> Array:
        """Of the flow, scaled to the mode's mass."""
        return self.log_mass - self.flow.pull(Sample.unevaluated(x)).log_ratio

    def excess_over(self, other: "Mode", d: int, rng: np.random.Generator) -> float:
        """How much higher it is at its own typical points. At its peak, a radial layer's density has no bound."""
        points = self.flow.push(rng.standard_normal((16, d)))[0]
        return float(np.median(self.log_density(points) - other.log_density(points)))


@dataclass(frozen=True)
class Extent:
    """A normal that is fitted to some draws, and the box that holds them in its standard coordinates."""

    normal: Flow
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array, proposal: Flow | None = None) -> "Extent":
        """With many parameters, correlations are not fitted. They are taken from the `proposal`, if it has them."""
        rows = rows[:: 1 + len(rows) // 12_001]
        linear = tuple(takewhile(_is_linear, proposal.layers if proposal else ()))
        if rows.shape[1] <= min(_MAX_DENSE, len(rows) / 10):
            normal = affine.fit_normal(Sample.unevaluated(rows))
        elif len(linear) > 1:
            normal, rows = Flow(linear), rows[:: 1 + len(rows) // 500]
        else:
            normal = Flow((affine.fit_diagonal(Sample.unevaluated(rows[:: 1 + len(rows) // 500])),))
            rows = np.array([rows.min(0), rows.max(0)])
        z = normal.invert(rows)
        return cls(normal, z.min(0), z.max(0))

    def holds(self, x: Array) -> Array:
        return self.holds_standard(self.normal.invert(x))

    def holds_standard(self, z: Array) -> Array:
        return ((self.low <= z) & (z <= self.high)).all(1)


def _is_linear(layer: Layer) -> bool:
    return isinstance(layer, affine.Diagonal | affine.Dense)


def _forgiving(target: Target) -> Target:
    """A user's function need not be defined far from the draws."""

    def evaluate(x: Array) -> tuple[Array, Array | None]:
        try:
            return target.evaluate(x)
        except Exception:
            if len(x) == 1:
                return np.full(1, -np.inf), np.zeros_like(x)
        both = Sample.joined([Sample(half, *evaluate(half)) for half in np.array_split(x, 2)])
        return both.log_density, both.score

    return replace(target, evaluate=evaluate)


class Search:
    """For what the `run` left out of its `log_evidence`. It works in the standard coordinates z of `home`."""

    def __init__(self, run: Run, log_evidence: float, rows: Array, far: Far) -> None:
        self.target, self.rng, self._far = _forgiving(run.target), run.rng, far
        self._proposal, self._log_evidence = run.flow, log_evidence
        self._log_ratio, self._most_seen = run.direct.log_ratio, run.most_seen(log_evidence)
        self.home, self.d = Extent.of(rows, run.flow), rows.shape[1]
        self.modes: list[Mode] = []
        #: Points of the known modes, from which the starts stray.
        self._bases = self._draws = rows[:: 1 + len(rows) // 64]
        sample = self.home.normal.pull(self.target.sample(self._draws))
        self._floor, self._has_gradient = sample.log_density.min(), sample.score is not None and sample.is_finite
        self._peaks: list[Array] = []
        with np.errstate(all="ignore"):
            self._clues = self.home.normal.invert(run.unseen_points(log_evidence))

    @property
    def climb_cost(self) -> float:
        point_cost = self.target.cost + 2 * self.home.normal.cost + 60 * self.d
        return point_cost * _USUAL_STEPS * (1 if self._has_gradient else 2 * self.d + 1)

    @np.errstate(all="ignore")
    def run(self, budget: float, thorough: bool) -> list[Mode]:
        """The new modes that turn up in about `budget` nanoseconds, or in many times that if `thorough`."""
        affordable = budget / self.climb_cost
        if thorough:
            # Cells will be bridged anew, and may not see all that the first bridge saw.
            self._most_seen = min(self._most_seen, self._log_evidence + _SEEN_IN_A_CELL)
        effort, steps = (_THOROUGH, 3 * _MAX_STEPS) if thorough else (1, _MAX_STEPS)
        starts = self._starts(effort * int(np.clip(affordable, _MIN_STARTS, _MAX_STARTS)))
        ends, heights = ascent.climb(
            self._slopes, starts, steps, lambda z, h: self.home.holds_standard(z) & (h >= self._floor)
        )
        if len(self._clues) and not thorough:
            # These may be on the side of a spike among the draws, so they climb to the top.
            tops, top_heights = ascent.climb(self._slopes, self._clues, steps)
            ends, heights = np.vstack([ends, tops]), np.append(heights, top_heights)
        # A wide mode can be lower than the draws and still outweigh them.
        is_high = (heights > self._floor - 20 - 2 * min(self.d, _MAX_DENSE)) & (heights < np.inf)
        # The scouts' density is infinite at a centre, and so says nothing of the mass around one.
        kept = np.flatnonzero(self.is_missed(self.home.normal.push(ends)[0], is_high, with_scouts=False))
        if len(kept) and not self._peaks:
            # The peak of a hierarchical posterior can lie far from all of its draws.
            own = ascent.climb(self._slopes, self.home.normal.invert(self._draws[[0, -1]]), steps)[0]
            is_spike = self.is_missed(self.home.normal.push(own)[0], self.home.holds_standard(own), with_scouts=False)
            # A spike at that peak may hold the draws' mean too.
            self._peaks += [*own[~is_spike]] if is_spike.any() else [*own, np.zeros(self.d)]
        known = len(self.modes)
        for peak in self._new_peaks(ends[kept[np.argsort(-heights[kept])]], effort * _MAX_PEAKS):
            if (mode := self._measure(peak)) and self._is_new(mode):
                self.modes.append(mode)
        return self.modes[known:]

    def stray_from(self, mode: Mode) -> None:
        """Modes come in combinations, so later starts are made from this one too."""
        self._bases = np.vstack([self._bases, mode.flow.push(self.rng.standard_normal((32, self.d)))[0]])

    def distinction(self) -> str:
        """The coordinate in which the heaviest mode is farthest from the draws."""
        peak = max(self.modes, key=lambda mode: mode.log_mass).flow.centre(self.d)
        return self.target.names[int(np.abs(self.home.normal.layers[0].invert(peak)).argmax())]

    def is_missed(self, x: Array, among: Array, with_scouts: bool = True) -> Array:
        missed = among.copy()
        if missed.any():
            missed[missed] = ~(self._log_ratio(x[missed], with_scouts) <= self._most_seen)
        return missed

    def _heights(self, z: Array) -> tuple[Array, None]:
        heights = self.home.normal.evaluate(self.target, z).log_density
        return np.where(heights < np.inf, heights, -np.inf), None

    def _slopes(self, z: Array) -> tuple[Array, Array | None]:
        if self._has_gradient:
            sample = self.home.normal.evaluate(self.target, z, with_score=True)
            return sample.log_density, sample.score
        return ascent.differenced(self._heights, z, np.ones(self.d))

    def _starts(self, count: int) -> Array:
        """Known points with one, a few or all of their coordinates replaced."""
        rng, shape = self.rng, (count, self.d)
        bases = self._bases[rng.integers(len(self._bases), size=count)]
        noise, size, kind = rng.logistic(size=shape), rng.random((count, 1)), rng.random((count, 1))
        by_spread = bases + noise * self._draws.std(0) * 3 * 3000 ** (size**2)
        by_origin = noise * np.where(size < 0.5, 1, size * np.abs(bases) + 0.5)
        # Spikes are mostly at zero.
        far = np.where(kind < 0.45, by_spread, np.where(kind < 0.85, by_origin, 1e-9 * noise))
        # Only half come from the prior, as a vague one puts its draws where every climb is long.
        if self._far.prior:
            drawn = self._far.prior(count // 2)
            far[: len(drawn)] = np.where(np.isfinite(drawn), drawn, far[: len(drawn)])
        order, share = rng.random(shape), float(self.d) ** rng.uniform(-1.5, 0.75, (count, 1))
        is_replaced = (order < share) | (order == order.min(1, keepdims=True))
        starts = np.where(is_replaced, far, bases)
        # The mirror image is the likeliest of all other modes, and too few starts would leave it to chance.
        starts[-1] = -bases[-1]
        return self.home.normal.invert(self._far.fold(starts))

    def _new_peaks(self, ends: Array, limit: int) -> list[Array]:
        """The first of the ends that a valley parts from the nearest peak before them."""
        known, distance, index = len(self._peaks), np.full(len(ends), np.inf), 0
        while len(ends) and index < known + limit:
            if index == len(self._peaks):
                self._peaks.append(ends[0])
            gaps = np.linalg.norm(ends - self._peaks[index], axis=1)
            is_apart, is_nearer = np.ones(len(ends), bool), gaps < distance
            if is_nearer.any():
                is_apart[is_nearer] = ascent.across_valley(self._heights, ends[is_nearer], self._peaks[index], 7)
            ends, distance, index = ends[is_apart], np.minimum(distance, gaps)[is_apart], index + 1
        return self._peaks[known:]

    def _measure(self, peak: Array) -> Mode | None:
        x, own = self.home.normal.push(np.array([peak, self._peaks[0]]))[0]
        if self.target.rounding_at(x[None])[0] > self.target.tolerated_rounding:
            return None
        # In many dimensions the other mode is best described by the first, as most coordinates are alike in both.
        shift = np.where(np.abs(self.home.normal.layers[0].invert(own)) < 4, x - own, 0)
        moved = Flow((affine.Diagonal(shift, np.ones(self.d)), *self._proposal.layers))
        noise = self.rng.standard_normal((_WEIGHING_POINTS, self.d))
        shape = self._shape(peak)
        flows = [Flow((*self.home.normal.layers, shape)), moved]
        if isinstance(shape, affine.Diagonal):
            flows.append(self._on_axes(x))
        log_masses, fits = np.array([self._weigh(flow, noise) for flow in flows]).T
        for index in np.flatnonzero(log_masses > self._log_evidence - _TRIFLING):
            # One lucky point in the tail of the draws' own mode can pass for another mode, but seldom twice.
            again = self._weigh(flows[index], self.rng.standard_normal((4 * _WEIGHING_POINTS, self.d)))[0]
            log_masses[index] = min(log_masses[index], again)
        # The moved proposal fits well around a spike too, but does not see it.
        best = np.where(log_masses >= log_masses.max() - _OVERLOOKED, fits, -np.inf).argmax()
        return Mode(flows[best], float(log_masses[best])) if log_masses[best] > -np.inf else None

    def _weigh(self, flow: Flow, noise: Array) -> tuple[float, float]:
        """The log of the missed mass that the flow covers; and the mean log ratio, which measures its fit."""
        x, log_det, _ = flow.push(noise)
        sample = flow.evaluate(self.target, noise)
        log_ratios = np.where(np.isfinite(sample.log_ratio), sample.log_ratio, -np.inf)
        is_missed = self.is_missed(x, log_ratios > -np.inf)
        # A poor fit to a known mode would count its mass again.
        for known in self.modes if is_missed.any() else ():
            is_missed &= ~(known.log_density(x) > sample.log_density - log_det - 1)
        log_mass = special.logsumexp(np.where(is_missed, log_ratios, -np.inf)) - np.log(len(noise))
        # Bounded, or one point behind a wall would decide.
        return float(log_mass), float(np.maximum(log_ratios, log_ratios.max() - 20).mean())

    def _shape(self, peak: Array) -> Layer:
        columns, scale = np.argsort(-np.abs(peak))[:_MAX_DENSE], np.ones(self.d)
        axes = (columns[:, None] == np.arange(self.d)).astype(float)
        scale[columns] = ascent.widths(self._heights, peak, axes, 2.0 ** np.arange(-40, 12))
        if self.d <= _MAX_DENSE and (found := ascent.laplace(self._slopes, peak, 12, min(1.0, scale.min()))):
            centre, matrix = found
            # Across a kink the curvature is as large as the step is small, so the fall itself is measured too.
            stretch = ascent.widths(self._heights, centre, matrix, 2.0 ** np.arange(20))
            matrix = matrix * np.where(stretch > _KINK, stretch, 1)[:, None]
            return affine.Dense(centre, matrix, np.linalg.inv(matrix), float(np.linalg.slogdet(matrix)[1]))
        # At a wall or a kink there is no curvature. Coordinates that have hardly moved keep the draws' width.
        return affine.Diagonal(peak, scale)

    def _on_axes(self, x: Array) -> Flow:
        """For a peak with no curvature, as in a funnel's neck. Whitening would mix narrow coordinates with wide."""
        scale = self._draws.std(0)
        columns = np.argsort(-np.abs(self.home.normal.layers[0].invert(x)))[:_MAX_DENSE]
        axes = (columns[:, None] == np.arange(self.d)) * scale
        scale[columns] *= ascent.widths(self.target.evaluate, x, axes, 2.0 ** np.arange(-50, 1))
        return Flow((affine.Diagonal(x, scale),))

    def _is_new(self, mode: Mode) -> bool:
        """Two climbs that stopped short on a curved ridge can lead to one peak."""
        return all(mode.excess_over(other, self.d, self.rng) > 1 for other in self.modes)
