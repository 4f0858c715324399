"""Choose a proposal: add layers for as long as held-out draws say that they help."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesproof.bridge import affine
from bayesproof.bridge.coupling import Coupling, fit_coupling
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.marginal import fit_marginals
from bayesproof.bridge.radial import fit_radial
from bayesproof.bridge.ridges import fit_ridges
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array

type Fitter = Callable[[Sample], Layer | None]

# Below this variance of the log ratio, further layers cost more than they save.
_GOOD_ENOUGH = 0.002
_MANY = 500
_MAX_DENSE = 2500
_MAX_STRAIGHTENED = 100


def _fit_rotated_marginals(sample: Sample) -> Layer | None:
    rotation = affine.fit_rotation(sample)
    marginals = rotation and fit_marginals(rotation.pull(sample))
    return Flow((rotation, marginals)) if rotation and marginals else None


def _blind(fitter: Fitter) -> Fitter:
    """Gradients mislead at a wall or a jump in the density, so some fits are also tried without them."""
    return lambda sample: None if sample.score is None else fitter(sample.without_score())


def _if_correlated(fitter: Fitter) -> Fitter:
    return lambda sample: fitter(sample) if sample.x.shape[1] < 60 or affine.is_correlated(sample) else None


@dataclass(frozen=True)
class _Move:
    fitter: Fitter
    #: Nanoseconds for each draw: per coordinate, and per pair of coordinates.
    linear_cost: float
    square_cost: float = 0.0


_DIAGONAL = _Move(affine.fit_diagonal, 15)
_DENSE = _Move(_if_correlated(affine.fit_dense), 30, 0.5)
_SPARSE = _Move(_if_correlated(affine.fit_sparse), 30, 0.5)
_LINEAR = [_DENSE, _SPARSE]
_MARGINALS = _Move(fit_marginals, 220)
_SCALES = _Move(fit_coupling, 350)
_CURVES = _Move(partial(fit_coupling, by_scale=False), 350)
_ROTATED = _Move(_fit_rotated_marginals, 250, 0.3)
_RIDGES = _Move(fit_ridges, 600, 8)
_RADIAL = _Move(fit_radial, 30)
_BLIND = [_Move(_blind(move.fitter), move.linear_cost, move.square_cost) for move in (_DENSE, _MARGINALS)]


@dataclass(frozen=True)
class _Stage:
    """Layers so far, and the draws as they look from behind them."""

    layers: tuple[Layer, ...]
    #: The fitting draws before the last layer; pulling them through it is put off until they are needed.
    earlier: Sample
    held_out: Sample

    @cached_property
    def fitting(self) -> Sample:
        return self.layers[-1].pull(self.earlier)

    @property
    def divergence(self) -> float:
        """KL(posterior ‖ proposal), up to the unknown log evidence."""
        return float(self.held_out.log_ratio.mean())

    @property
    def variance(self) -> float:
        return float(self.held_out.log_ratio.var())


class _Search:
    def __init__(self, budget: float, evaluation_cost: float = np.inf) -> None:
        self.budget, self.evaluation_cost = budget, evaluation_cost
        self.spent = 0.0

    def best_of(self, stage: _Stage, moves: list[_Move]) -> _Stage:
        """The stage after the move that helps most, or unchanged if none is worth the points that it would cost."""
        n, d = stage.earlier.x.shape
        before, best, best_gain = stage.held_out.log_ratio, None, 0.0
        remaining = before.mean() + special.logsumexp(-before) - np.log(len(before))
        point_cost = self.evaluation_cost + Flow(stage.layers).cost + 12 * d + 60
        for move in moves:
            cost = 2e6 + n * d * (move.linear_cost + d * move.square_cost)
            # Direct ratios are useless until the variance is small, so a poor fit may overspend.
            allowed = self.budget * (3 if stage.variance > 3 else 1)
            if stage.variance < _GOOD_ENOUGH or self.spent > allowed or (move.square_cost and d > _MAX_DENSE):
                continue
            if not stage.fitting.is_finite:
                break
            try:
                layer = move.fitter(stage.fitting)
                after = None if layer is None else layer.pull(stage.held_out)
            except np.linalg.LinAlgError:
                layer = after = None
            self.spent += 20 * n * d if layer is None else cost
            if layer is None or after is None:
                continue
            gains = before - after.log_ratio
            # The squared error goes as the divergence that is left times the cost of a point.
            price = min(remaining, 1) * (0.03 + 0.5 * layer.cost / point_cost)
            if gains.mean() > max(best_gain, price):
                best, best_gain = (layer, after), gains.mean()
        return stage if best is None else _Stage((*stage.layers, best[0]), stage.fitting, best[1])

    def follow(self, stage: _Stage, steps: list[list[_Move]]) -> _Stage:
        for moves in steps:
            stage = self.best_of(stage, moves)
        return stage


def _open(search: _Search, start: _Stage, close_enough: float) -> _Stage:
    """Which structure to remove first is the one choice that a greedy search gets wrong."""
    if start.held_out.x.shape[1] > _MANY:
        # Correlations are dear to fit here, and many skewed coordinates can pass for them.
        reshaped = search.best_of(start, [_MARGINALS])
        if reshaped.variance < start.variance / 10:
            return reshaped
        search.spent = 0.0
    opening = search.follow(start, [_LINEAR, [_SCALES, _RADIAL]])
    openings = [search.best_of(opening, [_MARGINALS])]
    for first_move, rest in ((_MARGINALS, [_LINEAR, [_SCALES]]), (_SCALES, [_LINEAR, [_MARGINALS]])):
        if min(found.variance for found in openings) < close_enough / 2 or opening is start:
            break
        opened = search.best_of(start, [first_move])
        if opened is not start:
            openings.append(search.follow(opened, rest))
    if min(found.variance for found in openings) > 2:
        openings.append(search.best_of(start, [_RIDGES]))
    return min(openings, key=lambda found: found.divergence)


def fit_proposal(fitting: Sample, held_out: Sample, budget: float, evaluation_cost: float) -> tuple[Flow, float]:
    """The best flow found within about `budget` nanoseconds, and the nanoseconds that it took."""
    with np.errstate(all="ignore"):
        first = affine.fit_diagonal(fitting)
        start = _Stage((first,), fitting, first.pull(held_out))
        search = _Search(budget, evaluation_cost)
        # Sobol points cancel what is left in each coordinate alone.
        close_enough = 0.02 + 3e-4 * len(first.shift)
        stage = _open(search, start, close_enough)
        while stage.variance > close_enough:
            steps = [[_SCALES, _CURVES, _RADIAL], [_DIAGONAL, *_LINEAR], [_MARGINALS, _ROTATED]]
            steps += [_BLIND] * (stage.variance > 0.3)
            previous, stage = stage, search.follow(stage, steps)
            if previous.divergence - stage.divergence < 0.12 * min(previous.variance, 4):
                break
        return Flow(stage.layers), search.spent


def fit_straightener(draws: Sample) -> tuple[Flow, Array, float]:
    """A flow that undoes funnels, the coordinates that steer them (if any), and the nanoseconds that it took.

    It has no marginal maps, as those would learn the edge of the draws as if it were the posterior's.
    """
    with np.errstate(all="ignore"):
        first = affine.fit_diagonal(draws)
        standard = first.pull(draws)
        search = _Search(np.inf)
        # Strong correlations hide a funnel from the coupling, and removing them first can tilt it.
        start = _Stage((first,), draws, standard)
        orders = [[_SCALES], [_DENSE], [_SCALES]], [[_DENSE], [_SCALES]]
        is_small = standard.x.shape[1] <= _MAX_STRAIGHTENED
        stages = [search.follow(start, steps if is_small else steps[:1]) for steps in orders[: 1 + is_small]]
        stage = min(stages, key=lambda found: found.variance)
        hubs = [layer.funnel_hubs() for layer in stage.layers if isinstance(layer, Coupling)]
        return Flow(stage.layers), np.unique(np.concatenate([np.empty(0, int), *hubs])), search.spent


def fit_classic(fitting: Sample) -> Flow:
    """The normal with the draws' mean and covariance, as R's bridgesampling fits it."""
    first = affine.fit_diagonal(fitting.without_score())
    dense = affine.fit_dense(first.pull(fitting.without_score()))
    return Flow((first,) if dense is None else (first, dense))
