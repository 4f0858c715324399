"""A second opinion on a posterior, from PyMC's own density. It sees neither our density nor any draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod

import numpy as np
from scipy import special

from bayesproof.bridge import quadrature
from bayesproof.bridge.affine import Diagonal, fit_normal
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.target import Sample, Target
from bayesproof.bridge.tempering import Populations, temper
from bayesproof.errors import UnreliableEstimateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.identity import Points
from bayesproof.graph.untouched import Untouched
from bayesproof.inputs import Array
from bayesproof.verification.report import ENUMERATION, QUADRATURE, TEMPERING
from bayesproof.verification.search import LogDensity, search
from bayesproof.verification.support import count_range, is_angle

#: How many states of the discrete variables are enumerated, by the number of continuous parameters.
_MAX_STATES = {0: 2**17, 1: 1024, 2: 128, 3: 4}
_RUNS = 16
#: Particles in each run, and moves at each temperature. Each round starts from a normal fitted to the last.
_ROUNDS = ((100, 6), (400, 6), (600, 20))
_MAX_SE = 0.1
_OVERLOOKED = 0.02


@dataclass(frozen=True)
class Reference:
    """The log integral of the declared density, and weighted points of the posterior from independent runs."""

    method: str
    log_integral: float
    se: float
    #: Of the unconstrained values, run after run.
    rows: Array
    points: Points
    #: (run, point); each run's sum to one.
    run_weights: Array

    @property
    def weights(self) -> Array:
        return self.run_weights.ravel() / len(self.run_weights)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `se`."""
        return len(self.run_weights) - 1 or np.inf

    @property
    def tolerance(self) -> float:
        """For the mean of a smooth, bounded function on a grid."""
        return 1e-6 + 30 * self.se


class Referee:
    """Each reference is computed when it is first needed. Where there is none, `obstacle` says why."""

    def __init__(self, declared: Declared, rng: np.random.Generator) -> None:
        self.declared = declared
        self.rng = rng
        self.obstacle = ""

    @cached_property
    def grid(self) -> Reference | None:
        """By enumeration and quadrature."""
        declared = self.declared
        continuous = sum(prod(f.value_shape) for f in declared.free if not f.is_discrete)
        if not declared.free or continuous not in _MAX_STATES:
            return None
        low, high = self._count_ranges
        if np.log(high - low + 1).sum() > np.log(_MAX_STATES[continuous] + 0.5):
            return None
        states = self._states
        try:
            return self._by_quadrature(self._log_density) if continuous else self._by_enumeration(states)
        except UnreliableEstimateError as error:
            self.obstacle = str(error)
            return None

    @cached_property
    def best(self) -> Reference | None:
        if self.grid or not self.declared.free:
            return self.grid
        try:
            return self._by_tempering()
        except UnreliableEstimateError as error:
            self.obstacle = str(error)
            return None

    def mean_of(self, feature: Callable[[Points], Array]) -> tuple[float, float] | None:
        """Of a function between −1 and 1, and its error, on a grid that is refined until it resolves that function."""
        assert self.grid is not None

        def tilted(rows: Array) -> Array:
            values = self._log_density(rows)
            live = np.isfinite(values)
            if live.any():
                values[live] += np.log1p(feature(self.declared.constrain(rows[live])) / 2)
            return values

        starts = self.rng.choice(self.grid.rows, 8, p=self.grid.weights)[:, ~self._is_count]
        try:
            found = self._by_quadrature(tilted, starts)
        except UnreliableEstimateError:
            return None
        return 2 * float(np.expm1(found.log_integral - self.grid.log_integral)), 2 * (found.se + self.grid.se)

    @cached_property
    def _states(self) -> Array:
        low, high = self._count_ranges
        return np.array(list(product(*map(np.arange, low, high + 1))))

    @cached_property
    def _model(self) -> Untouched:
        return Untouched(self.declared)

    @cached_property
    def _prior(self) -> tuple[Array, bool]:
        return self._model.prior_rows(self.rng)

    @cached_property
    def _is_count(self) -> Array:
        return np.concatenate([np.full(prod(f.value_shape), f.is_discrete) for f in self.declared.free])

    @cached_property
    def _is_angle(self) -> Array:
        return np.concatenate([np.full(prod(f.value_shape), is_angle(f)) for f in self.declared.free])

    @cached_property
    def _count_ranges(self) -> Array:
        """The lowest and the highest value of each discrete column."""
        counts = [f for f in self.declared.free if f.is_discrete]
        ranges = np.reshape([count_range(self.declared, f) for f in counts], (-1, 2))
        return np.repeat(ranges, np.array([prod(f.value_shape) for f in counts], int), axis=0).T.astype(float)

    @cached_property
    def _window_centre(self) -> Array:
        """Near the angles' mode, so that the window does not split it in two."""
        prior = self._prior[0]
        heights = np.nan_to_num(self._model.log_density(prior), nan=-np.inf)
        return prior[heights.argmax(), self._is_angle]

    def overlooks(self, rows: Array) -> bool:
        """Whether many of the rows are high on PyMC's density, in a place that the reference has not been to."""
        assert self.best is not None
        own = self.best.rows
        is_beyond = ((rows < own.min(0)) | (rows > own.max(0)))[:, ~self._is_angle].any(1)
        if is_beyond.mean() < _OVERLOOKED:
            return False
        typical = np.quantile(self._model.log_density(self.rng.choice(own, 200, p=self.best.weights)), 0.25)
        return bool((self._model.log_density(rows[is_beyond]) > typical).sum() > _OVERLOOKED * len(rows))

    def _log_density(self, rows: Array) -> Array:
        return self._model.log_density(rows) + self._log_window(rows)

    @np.errstate(all="ignore")
    def _log_window(self, rows: Array) -> Array | float:
        """An angle's density repeats, so it is given a smooth window whose copies, a turn apart, sum to one."""
        if not self._is_angle.any():
            return 0.0
        distances = np.abs(rows[:, self._is_angle] - self._window_centre)
        inner = special.log_ndtr(np.pi - distances)
        window = inner + np.log1p(-np.exp(special.log_ndtr(-np.pi - distances) - inner))
        return np.where(distances < 100, window, -np.inf).sum(1)

    def _reference(self, method: str, log_integral: float, se: float, rows: Array, weights: Array) -> Reference:
        weights = np.atleast_2d(weights / weights.sum(-1, keepdims=True))
        return Reference(method, log_integral, se, rows, self.declared.constrain(rows), weights)

    def _by_enumeration(self, states: Array) -> Reference:
        values = self._log_density(states)
        total = float(special.logsumexp(values))
        if not np.isfinite(total):
            raise UnreliableEstimateError(f"PyMC's own log density sums to {total}.")
        possible = np.isfinite(values)
        rounding = 1e-12 * (1 + abs(total))
        return self._reference(ENUMERATION, total, rounding, states[possible], np.exp(values[possible] - total))

    def _by_quadrature(self, log_density: LogDensity, starts: Array | None = None) -> Reference:
        states = self._states

        def in_each_state(x: Array) -> Array:
            rows = np.empty((len(x), len(states), self.declared.size))
            rows[..., self._is_count] = states
            rows[..., ~self._is_count] = x[:, None]
            return rows.reshape(-1, self.declared.size)

        def by_state(x: Array) -> Array:
            chunks = np.array_split(x, 1 + len(x) * len(states) // 200_000)
            return np.concatenate([log_density(in_each_state(chunk)) for chunk in chunks]).reshape(len(x), -1)

        @np.errstate(all="ignore")
        def summed(x: Array) -> tuple[Array, None]:
            return np.logaddexp.reduce(by_state(x), axis=1), None

        target = Target(summed, np.array(self.declared.column_names)[~self._is_count].tolist())
        integral, grid = quadrature.integrate(target, self._starts(target) if starts is None else starts)
        rows, weights = in_each_state(grid.points), grid.weights
        if len(states) > 1:
            weights = (weights[:, None] * special.softmax(by_state(grid.points), axis=1)).ravel()
        kept = weights > 1e-9 / len(weights)
        return self._reference(QUADRATURE, integral.log_evidence, integral.se, rows[kept], weights[kept])

    def _starts(self, target: Target) -> Array:
        """The highest of many points, and others from the prior and from far beyond it."""
        prior = self._prior[0][:400, ~self._is_count]
        low, centre, high = np.quantile(prior, [0.16, 0.5, 0.84], axis=0)
        reach = np.geomspace(1, 1000, len(prior))[:, None] * (high - low)
        points = np.vstack([prior, centre + reach * self.rng.standard_normal(prior.shape)])
        heights = target.evaluate(points)[0]
        usable = np.flatnonzero(np.isfinite(heights))
        if not len(usable):
            raise UnreliableEstimateError("No point was found at which PyMC's own density is positive.")
        highest = usable[np.argsort(-heights[usable])[:8]]
        return points[np.union1d(highest, usable[:: max(1, len(usable) // 24)])]

    def _counted(self, x: Array) -> tuple[Array, Array]:
        """Rows of the model's values, and the log of a density that spreads each count over a part of the line.

        A count with two known ends takes equal parts of a standard normal, and any other takes unit intervals.
        """
        low, high = self._count_ranges
        is_bounded = np.isfinite(high - low)
        sizes = np.where(is_bounded, high - low + 1, 1)
        spread = x[:, self._is_count]
        parts = np.minimum(np.floor(special.ndtr(spread) * sizes), sizes - 1)
        rows = x.copy()
        rows[:, self._is_count] = np.where(is_bounded, low + parts, np.rint(spread))
        return rows, (np.log(sizes) - (spread**2 + np.log(2 * np.pi)) / 2)[:, is_bounded].sum(1)

    def _spread(self, rows: Array) -> Array:
        """Random points that `_counted` takes back to the rows."""
        low, high = self._count_ranges
        counts = rows[:, self._is_count]
        within = self.rng.random(counts.shape)
        with np.errstate(invalid="ignore"):
            bounded = special.ndtri((counts - low + within) / (high - low + 1))
        x = rows.copy()
        x[:, self._is_count] = np.where(np.isfinite(bounded), bounded, counts + within - 0.5)
        return x

    def _by_tempering(self) -> Reference:
        def spread(log_density: LogDensity, x: Array) -> Array:
            rows, log_spread = self._counted(x)
            return log_density(rows) + self._log_window(rows) + log_spread

        def evaluate(x: Array) -> tuple[Array, Array | None]:
            gradient = self._model.gradient
            return log_density(x), None if gradient is None else gradient(x)

        names = self.declared.column_names
        log_density = partial(spread, self._model.log_density)
        prior, is_whole = self._prior
        log_prior = partial(spread, self._model.log_prior) if is_whole else None
        x = found = search(log_density, log_prior, self._spread(prior), self.rng)
        last: Populations | None = None
        for particles, moves in _ROUNDS:
            # What the search found stays covered, even if a round loses it.
            flow = _covering(np.vstack([found, x]))
            runs = temper(Target(evaluate, names), flow, _RUNS, particles, moves, self.rng)
            x = runs.draws.reshape(-1, len(names))
            # Runs that all lack the same mass agree with each other, but not with runs that began elsewhere.
            is_steady = last and abs(runs.log_evidence - last.log_evidence) < 4 * np.hypot(runs.se, last.se)
            if is_steady and runs.se < _MAX_SE:
                weights = np.ones(runs.draws.shape[:2])
                rows = self._counted(x)[0]
                return self._reference(TEMPERING, runs.log_evidence, runs.se, rows, weights)
            last = runs
        raise UnreliableEstimateError(f"Sequential Monte Carlo did not settle (its error is {runs.se:.2g}).")


def _covering(rows: Array) -> Flow:
    """A normal that is wider than the rows."""
    size = rows.shape[1]
    if not (np.isfinite(rows.std(0)) & (rows.std(0) > 0)).all():
        raise UnreliableEstimateError("The particles of sequential Monte Carlo collapsed or ran off to infinity.")
    wider = Diagonal(np.zeros(size), np.full(size, 1 + min(0.5, 2 / np.sqrt(size))))
    return Flow((*fit_normal(Sample.unevaluated(rows)).layers, wider))
