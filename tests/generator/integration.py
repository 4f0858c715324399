"""The mean of a function of standard normal scores, by importance sampling with an error of its own.

The proposal is a mixture that is fitted by tempering, and always includes the normal itself. The final points are
fresh, so the estimate is unbiased whatever the fit, and no weight exceeds a fixed multiple of the function.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

_SCOUTS = 8192
_POINTS_A_STAGE = 2048
_STAGES = 7
_FITTED_POINTS = 150
_REPLICATES = 32
#: A function that is narrower than this, as a share of the normal, may have a peak that no scout came near.
_LEAST_BREADTH = 1e-4
_LARGEST_SHARE = 0.01
#: Stratified points can all fall on one side of a small step, and their spread then shows nothing of it.
_LEAST_SE = 1e-4


class OutOfReachError(Exception):
    """The oracle cannot vouch for an answer."""


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float

    def __sub__(self, other):
        return Estimate(self.value - other.value, float(np.hypot(self.se, other.se)))


@dataclass(frozen=True)
class _Mixture:
    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray

    def draw(self, uniforms):
        labels = np.searchsorted(np.cumsum(self.shares)[:-1], uniforms[:, 0])
        points = special.ndtri(uniforms[:, 1:])
        for label, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            points[labels == label] = centre + points[labels == label] @ factor.T
        return points

    def log_parts(self, points):
        """Relative to the standard normal."""
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(self.factors).transpose(0, 2, 1)
        heights = np.log(self.shares) - np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)
        return heights[:, None] + ((points**2).sum(axis=1) - np.einsum("kij,kij->ki", whitened, whitened)) / 2

    def log_density(self, points):
        parts = self.log_parts(points)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))

    def defended(self):
        """With wider copies of itself, and the standard normal."""
        dimension = self.centres.shape[1]
        return _Mixture(
            np.concatenate([0.65 * self.shares, 0.2 * self.shares, [0.15]]),
            np.concatenate([self.centres, self.centres, np.zeros((1, dimension))]),
            np.concatenate([1.1 * self.factors, (1.2 + 2 / dimension) * self.factors, [np.eye(dimension)]]),
        )


def _weights(log_weights):
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def _effective(log_weights):
    return 1 / (_weights(log_weights) ** 2).sum()


def _fit(points, log_weights, rng):
    """A few steps of expectation maximisation on a resample."""
    dimension = points.shape[1]
    count = int(np.clip(_effective(log_weights) / (12 * dimension), 1, 6))
    points = rng.choice(points, 1000, p=_weights(log_weights))
    spread = np.atleast_2d(np.cov(points.T)) + 1e-10 * np.eye(dimension)
    factors = np.array([np.linalg.cholesky(spread / count)] * count)
    mixture = _Mixture(np.full(count, 1 / count), points[:count], factors)
    for _ in range(8):
        members = special.softmax(mixture.log_parts(points), axis=0) + 1e-9
        sizes = members.sum(axis=1)
        centres = members @ points / sizes[:, None]
        offsets = points - centres[:, None]
        scatter = (members[..., None] * offsets).transpose(0, 2, 1) @ offsets
        covariances = (scatter + dimension * spread) / (sizes + dimension)[:, None, None]
        mixture = _Mixture((sizes + 20) / (sizes + 20).sum(), centres, np.linalg.cholesky(covariances))
    return mixture.defended()


def _adapt(log_function, dimension, rng):
    points = rng.normal(size=(_SCOUTS, dimension))
    logs = log_function(points)
    if np.isfinite(logs).sum() < 30:
        raise OutOfReachError("almost all of the prior is ruled out")
    proposals, rounds_at_full_power = [], 0
    log_proposal = np.zeros(_SCOUTS)
    for _ in range(_STAGES):
        power = next((p for p in 0.7 ** np.arange(40) if _effective(p * logs - log_proposal) > _FITTED_POINTS), 1e-6)
        proposal = _fit(points, power * logs - log_proposal, rng)
        rounds_at_full_power += power == 1
        if rounds_at_full_power == 2:
            return proposal
        proposals.append(proposal)
        fresh = proposal.draw(rng.random((_POINTS_A_STAGE, dimension + 1)))
        # All the points so far count as drawn from the blend of all the proposals, so a peak once seen is kept.
        earlier = np.logaddexp.reduce(
            [np.full(len(fresh), np.log(_SCOUTS))]
            + [np.log(_POINTS_A_STAGE) + old.log_density(fresh) for old in proposals[:-1]]
        )
        blend = np.concatenate([log_proposal + np.log(len(points)), earlier])
        points = np.concatenate([points, fresh])
        logs = np.concatenate([logs, log_function(fresh)])
        log_proposal = np.logaddexp(blend, np.log(_POINTS_A_STAGE) + proposal.log_density(points)) - np.log(len(points))
    raise OutOfReachError("the proposal did not settle")


def _replicates(dimension, size, rng):
    """Independent random digital shifts of one scrambled Sobol set."""
    digits = (qmc.Sobol(dimension, bits=30, rng=rng).random(size) * 2**30).astype(np.int64)
    shifts = rng.integers(2**30, size=(_REPLICATES, 1, dimension))
    return (((digits ^ shifts) + 0.5) / 2**30).reshape(-1, dimension)


def log_mean(log_function, dimension, rng, size=512):
    """The log of the mean of exp(log_function), from 32 replicates of this size."""
    proposal = _adapt(log_function, dimension, rng)
    points = proposal.draw(_replicates(dimension + 1, size, rng))
    logs = log_function(points)
    log_weights = logs - np.concatenate([proposal.log_density(part) for part in np.split(points, _REPLICATES)])
    value = special.logsumexp(log_weights) - np.log(len(points))
    shares = _weights(log_weights)
    if shares.max() > _LARGEST_SHARE:
        raise OutOfReachError("a few points carry the weight")
    log_mean_square = special.logsumexp(log_weights + logs) - np.log(len(points))
    if 2 * value - log_mean_square < np.log(_LEAST_BREADTH):
        raise OutOfReachError("the posterior is too narrow to be sure of every peak")
    spread = shares.reshape(_REPLICATES, -1).sum(axis=1).std(ddof=1) * np.sqrt(_REPLICATES)
    return Estimate(float(value), float(np.hypot(spread, _LEAST_SE)))
