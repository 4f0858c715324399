"""Choose a proposal: add layers for as long as held-out draws say that they help."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesproof.bridge import affine
from bayesproof.bridge.coupling import fit_coupling
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.marginal import fit_marginals
from bayesproof.bridge.target import Sample

type Fitter = Callable[[Sample], Layer | None]

# Below this variance of the log ratio, further layers cost more than they save.
_GOOD_ENOUGH = 0.002
_MAX_DENSE = 2500


def _fit_rotated_marginals(sample: Sample) -> Layer | None:
    rotation = affine.fit_rotation(sample)
    marginals = rotation and fit_marginals(rotation.pull(sample))
    return Flow((rotation, marginals)) if rotation and marginals else None


def _blind(fitter: Fitter) -> Fitter:
    """Gradients mislead at a wall or a jump in the density, so some fits are also tried without them."""
    return lambda sample: None if sample.score is None else fitter(sample.without_score())


@dataclass(frozen=True)
class _Move:
    fitter: Fitter
    #: Nanoseconds for each draw: per coordinate, and per pair of coordinates.
    linear_cost: float
    square_cost: float = 0.0


_DIAGONAL = _Move(affine.fit_diagonal, 15)
_DENSE = _Move(affine.fit_dense, 20, 0.4)
_SPARSE = _Move(affine.fit_sparse, 20, 0.4)
_MARGINALS = _Move(fit_marginals, 250)
_SCALES = _Move(fit_coupling, 300, 0.15)
_CURVES = _Move(partial(fit_coupling, by_scale=False), 300, 0.1)
_ROTATED = _Move(_fit_rotated_marginals, 270, 0.3)
_BLIND = [_Move(_blind(move.fitter), move.linear_cost, move.square_cost) for move in (_DENSE, _MARGINALS)]


@dataclass(frozen=True)
class _Stage:
    """Layers so far, and the draws as they look from behind them."""

    layers: tuple[Layer, ...]
    fitting: Sample
    held_out: Sample

    @property
    def divergence(self) -> float:
        """KL(posterior ‖ proposal), up to the unknown log evidence."""
        return float(self.held_out.log_ratio.mean())

    @property
    def variance(self) -> float:
        return float(self.held_out.log_ratio.var())


class _Search:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.spent = 0.0

    def best_of(self, stage: _Stage, moves: list[_Move]) -> _Stage:
        """The stage after the move that helps most, or unchanged if none clearly does."""
        n, d = stage.fitting.x.shape
        before = stage.held_out.log_ratio
        best, best_gain = None, 0.015 * min(stage.variance, 10)
        for move in moves:
            if (
                stage.variance < _GOOD_ENOUGH
                or self.spent > self.budget
                or (move.square_cost and d > _MAX_DENSE)
            ):
                continue
            self.spent += n * d * (move.linear_cost + d * move.square_cost)
            try:
                layer = move.fitter(stage.fitting)
                after = None if layer is None else layer.pull(stage.held_out)
            except np.linalg.LinAlgError:
                continue
            if layer is None or after is None:
                continue
            gains = before - after.log_ratio
            if gains.mean() > max(best_gain, gains.std() / np.sqrt(len(gains))):
                best, best_gain = (layer, after), gains.mean()
        if best is None:
            return stage
        fitting = best[0].pull(stage.fitting)
        if not np.isfinite(fitting.x.sum() + (0 if fitting.score is None else fitting.score.sum())):
            return stage
        return _Stage((*stage.layers, best[0]), fitting, best[1])

    def follow(self, stage: _Stage, steps: list[list[_Move]]) -> _Stage:
        for moves in steps:
            stage = self.best_of(stage, moves)
        return stage


def fit_proposal(fitting: Sample, held_out: Sample, budget: float) -> tuple[Flow, float]:
    """The best flow found within about `budget` nanoseconds, and the nanoseconds that it took."""
    with np.errstate(all="ignore"):
        first = affine.fit_diagonal(fitting)
        start = _Stage((first,), first.pull(fitting), first.pull(held_out))
        search, linear = _Search(budget), [_DENSE, _SPARSE]
        # Which structure to remove first is the one choice that a greedy search gets wrong.
        openings = [search.follow(start, [linear, [_SCALES], [_MARGINALS]])]
        for first_move, rest in ((_MARGINALS, [linear, [_SCALES]]), (_SCALES, [linear, [_MARGINALS]])):
            if min(opening.variance for opening in openings) < _GOOD_ENOUGH or len(openings[0].layers) == 1:
                break
            opened = search.best_of(start, [first_move])
            if opened is not start:
                openings.append(search.follow(opened, rest))
        stage = min(openings, key=lambda opening: opening.divergence)
        while stage.variance > 0.02:
            steps = [[_SCALES, _CURVES], [_DIAGONAL, *linear], [_MARGINALS, _ROTATED], _BLIND]
            previous, stage = stage, search.follow(stage, steps)
            if previous.divergence - stage.divergence < 0.05 * min(previous.variance, 10):
                break
        return Flow(stage.layers), search.spent


def fit_classic(fitting: Sample) -> Flow:
    """The normal with the draws' mean and covariance, as R's bridgesampling fits it."""
    first = affine.fit_diagonal(fitting.without_score())
    dense = affine.fit_dense(first.pull(fitting.without_score()))
    return Flow((first,) if dense is None else (first, dense))
