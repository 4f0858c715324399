"""Choose a proposal: add layers for as long as held-out draws say that they help."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakSet

import numpy as np
from scipy import special

from bayesproof.bridge import affine, moves
from bayesproof.bridge.coupling import Coupling
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.moves import Move
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array
from bayesproof.threads import in_threads

# Variances of the log ratio. Below the first, further layers cost more than they save. Above the
# last, direct ratios are useless, so the search may overspend.
_GOOD_ENOUGH, _FAIR, _POOR = 0.002, 0.3, 3.0
_OVERSPEND = 3
_MANY = 300
_MAX_STRAIGHTENED = 100


@dataclass(frozen=True, eq=False)
class _Stage:
    """Layers so far, and the draws as they look from behind them."""

    layers: tuple[Layer, ...]
    #: The fitting draws before the last layer; pulling them through it is put off until they are needed.
    earlier: Sample
    held_out: Sample

    @classmethod
    def first(cls, fitting: Sample, held_out: Sample) -> "_Stage":
        layer = affine.fit_diagonal(fitting)
        return cls((layer,), fitting, layer.pull(held_out))

    @cached_property
    def fitting(self) -> Sample:
        return self.layers[-1].pull(self.earlier)

    def pull_cost(self, count: int) -> float:
        """Nanoseconds to pull that many draws through the last layer."""
        return count * (1.5 * self.layers[-1].cost + 10 * self.earlier.x.shape[1])

    @cached_property
    def log_ratio(self) -> Array:
        return self.held_out.log_ratio

    @property
    def divergence(self) -> float:
        """KL(posterior ‖ proposal), up to the unknown log evidence."""
        return float(self.log_ratio.mean())

    @property
    def variance(self) -> float:
        return float(self.log_ratio.var())

    def after(self, move: Move) -> "_Stage | None":
        try:
            layer = move.fitter(self.fitting)
        except np.linalg.LinAlgError:
            return None
        return None if layer is None else _Stage((*self.layers, layer), self.fitting, layer.pull(self.held_out))


class _Search:
    def __init__(self, budget: float, evaluation_cost: float = np.inf) -> None:
        self.budget, self.evaluation_cost = budget, evaluation_cost
        self.spent, self.least_variance = 0.0, np.inf
        self._pulled: WeakSet[_Stage] = WeakSet()

    def _can_afford(self, cost: float) -> bool:
        if self.least_variance > _POOR:
            return self.spent < _OVERSPEND * self.budget
        return self.spent + cost < self.budget

    def best_of(self, stage: _Stage, options: list[Move]) -> _Stage:
        """The stage after the move that helps most, or unchanged if none is worth the points that it would cost."""
        (n, d), self.least_variance = stage.earlier.x.shape, min(self.least_variance, stage.variance)
        pulling = 0.0 if stage in self._pulled else stage.pull_cost(n)
        tried = [m for m in options if d <= m.max_dimension and self._can_afford(pulling + m.cost(n, d))]
        if not tried or stage.variance < _GOOD_ENOUGH or not stage.fitting.is_finite:
            return stage
        self._pulled.add(stage)
        remaining = stage.divergence + special.logsumexp(-stage.log_ratio) - np.log(len(stage.log_ratio))
        point_cost = self.evaluation_cost + Flow(stage.layers).cost + 12 * d + 60
        best, costs = stage, []
        for move, after in zip(tried, in_threads(stage.after, tried), strict=True):
            if after is None:
                costs.append(move.wasted * move.cost(n, d))
                continue
            costs.append(move.cost(n, d) + after.pull_cost(len(stage.log_ratio)))
            # The squared error goes as the divergence that is left times the cost of a point.
            price = min(remaining, 1) * (0.03 + 0.5 * after.layers[-1].cost / point_cost)
            if after.divergence < min(best.divergence, stage.divergence - price):
                best = after
        self.spent += pulling + 0.6 * sum(costs) + 0.4 * max(costs)
        self.least_variance = min(self.least_variance, best.variance)
        return best

    def follow(self, stage: _Stage, steps: list[list[Move]]) -> _Stage:
        for options in steps:
            stage = self.best_of(stage, options)
        return stage


def _open(search: _Search, start: _Stage, close_enough: float) -> _Stage:
    """Which structure to remove first is the one choice that a greedy search gets wrong."""
    is_large = start.held_out.x.shape[1] > _MANY
    reshaped = None
    # Correlations are dear to fit in many dimensions, and many skewed coordinates can pass for them.
    if is_large and not affine.is_tightly_correlated(start.held_out):
        reshaped = search.best_of(start, [moves.MARGINALS])
        if reshaped.variance < start.variance / 10:
            return reshaped
        search.spent = 0.0
    linear = search.follow(start, [moves.LINEAR, [moves.SCALES, moves.RADIAL]])
    openings = [search.best_of(linear, [moves.MARGINALS])]
    if search.least_variance > close_enough / 2:
        reshaped = reshaped or (openings[0] if linear is start else search.best_of(start, [moves.MARGINALS]))
        if search.least_variance > _FAIR:
            openings.append(search.best_of(reshaped, [moves.TREE]))
        if reshaped is not start and linear is not start:
            openings.append(search.follow(reshaped, [moves.LINEAR, [moves.SCALES]]))
    if search.least_variance > close_enough / 2 and linear is not start:
        scaled = search.best_of(start, [moves.SCALES])
        if scaled is not start:
            openings.append(search.follow(scaled, [moves.LINEAR, [moves.MARGINALS]]))
    if search.least_variance > 2:
        openings.append(search.best_of(start, [moves.RIDGES]))
    return min(openings, key=lambda found: found.divergence)


def fit_proposal(
    fitting: Sample, held_out: Sample, budget: float, evaluation_cost: float
) -> tuple[Flow, Sample, float]:
    """The best flow found in about `budget` nanoseconds, the held-out draws behind it, and the nanoseconds taken."""
    with np.errstate(all="ignore"):
        search = _Search(budget, evaluation_cost)
        # Sobol points cancel what is left in each coordinate alone.
        close_enough = 0.02 + 3e-4 * fitting.x.shape[1]
        stage = _open(search, _Stage.first(fitting, held_out), close_enough)
        while stage.variance > close_enough:
            steps = [
                [moves.SCALES, moves.CURVES, moves.RADIAL],
                [moves.DIAGONAL, *moves.LINEAR],
                [moves.MARGINALS, moves.ROTATED],
            ]
            steps += [[moves.TREE], moves.BLIND] * (stage.variance > _FAIR)
            previous, stage = stage, search.follow(stage, steps)
            if previous.divergence - stage.divergence < 0.12 * min(previous.variance, 4):
                break
        return Flow(stage.layers), stage.held_out, search.spent


def fit_straightener(draws: Sample, factor: float) -> tuple[Flow, Array, float]:
    """A flow that undoes funnels, the coordinates that steer them (if any), and the nanoseconds that it took.

    A funnel is a scale that varies by `factor`. The flow has no marginal maps, as those would learn
    the edge of the draws as if it were the posterior's.
    """
    with np.errstate(all="ignore"):
        search, start = _Search(np.inf), _Stage.first(draws, draws[::2])
        # Strong correlations hide a funnel from the coupling, and removing them first can tilt it.
        stages = [search.best_of(start, [moves.FUNNELS])]
        if draws.x.shape[1] <= _MAX_STRAIGHTENED:
            origins = [start] if stages[0] is start else [stages[0], start]
            stages = [search.follow(origin, [[moves.DENSE], [moves.FUNNELS]]) for origin in origins]
        stage = min(stages, key=lambda found: found.variance)
        hubs = [layer.funnel_hubs(factor) for layer in stage.layers if isinstance(layer, Coupling)]
        return Flow(stage.layers), np.unique(np.concatenate([np.empty(0, int), *hubs])), search.spent
