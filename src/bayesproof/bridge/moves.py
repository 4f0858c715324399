"""The layers that a proposal can be given, and what each costs to fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesproof.bridge import affine, ridges
from bayesproof.bridge.coupling import fit_coupling
from bayesproof.bridge.flow import Flow, Layer
from bayesproof.bridge.marginal import fit_marginals
from bayesproof.bridge.radial import fit_radial
from bayesproof.bridge.target import Sample
from bayesproof.bridge.tree import fit_tree

type Fitter = Callable[[Sample], Layer | None]

_MAX_DENSE = 2500


@dataclass(frozen=True)
class Move:
    fitter: Fitter
    #: Nanoseconds on two cores, for n draws of d coordinates.
    cost: Callable[[int, int], float]
    max_dimension: float = np.inf
    #: The share of the cost that it takes to find that there is nothing to fit.
    wasted: float = 0.1


def _if_correlated(fitter: Fitter) -> Fitter:
    return lambda sample: fitter(sample) if sample.x.shape[1] < 60 or affine.is_correlated(sample) else None


def _fit_rotated_marginals(sample: Sample) -> Layer | None:
    rotation = affine.fit_rotation(sample)
    marginals = rotation and fit_marginals(rotation.pull(sample))
    return Flow((rotation, marginals)) if rotation and marginals else None


def _blind(move: Move) -> Move:
    """Gradients mislead at a wall or a jump in the density, so some fits are also tried without them."""
    return replace(move, fitter=lambda sample: None if sample.score is None else move.fitter(sample.without_score()))


def _matrix_cost(n: int, d: int) -> float:
    return 1e6 + n * d * (10 + 0.06 * d) + 0.45 * d**3


DIAGONAL = Move(affine.fit_diagonal, lambda n, d: 1e6 + 12 * n * d)
DENSE = Move(_if_correlated(affine.fit_dense), _matrix_cost, _MAX_DENSE, wasted=0.02)
SPARSE = replace(DENSE, fitter=_if_correlated(affine.fit_sparse))
MARGINALS = Move(fit_marginals, lambda n, d: 8e6 + 50 * n * d, wasted=0.7)
ROTATED = Move(_fit_rotated_marginals, lambda n, d: MARGINALS.cost(n, d) + _matrix_cost(n, d), _MAX_DENSE, wasted=0.7)
SCALES = Move(fit_coupling, lambda n, d: 15e6 + 150 * n * d)
CURVES = replace(SCALES, fitter=partial(fit_coupling, by_scale=False))
#: A scale that varies fivefold has over twice this effect.
FUNNELS = replace(SCALES, fitter=partial(fit_coupling, least_effect=0.17))
RADIAL = Move(fit_radial, lambda n, d: 3e6 + 3 * n * d, wasted=0.5)
TREE = Move(fit_tree, lambda n, d: 10e6 + d * (9e5 + 170 * n) + 200 * d**2, _MAX_DENSE, wasted=0.15)
RIDGES = Move(ridges.fit_ridges, lambda n, d: 20e6 + 1e5 * d**2 + 400 * n * d, ridges.MAX_DIMENSION, wasted=0.3)
LINEAR = [DENSE, SPARSE]
BLIND = [_blind(DENSE), _blind(MARGINALS)]
