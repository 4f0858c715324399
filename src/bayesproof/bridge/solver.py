"""Solve the bridge equation, and find the error of its solution.

With w the ratio of the target to the proposal, Z satisfies, for any function h,

    mean over proposal points of w h(w) = Z × mean over draws of h(w).

Here h = (1 + (w / κZ)^a)^(−1/a), with κ the ratio of the two sides' sample sizes. With a = 1 this is
Meng and Wong's (1996) bridge. With a larger a, h is 1 for all but the largest ratios, so the estimate is
importance sampling in which no point weighs more than a draw, and the draws supply only what is cut off.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special, stats

from bayesproof import chains
from bayesproof.inputs import Array

REPLICATES = 32
#: The exponent a. Sobol points cover the bulk far better than draws, which are also not quite fair to it:
#: they chose the proposal, and samplers are slightly biased.
SMOOTH, SHARP = 1, 4
#: A ratio that exceeds every draw's by this many nats is where no chain went.
BEYOND_DRAWS = 0.5
#: In nats above the cap. One point far beyond it would hide the testimony of many.
_LARGEST_CUT = 2
_BINS_PER_NAT = 32
_BINS = 80 * _BINS_PER_NAT
_LARGEST_KEPT, _FIRST_KEPT = 1000, 10_000


class Tally:
    """The proposal side's log ratios, in memory that does not grow with their number.

    Each replicate has a histogram that keeps the exact sum of the ratios in every bin.
    """

    def __init__(self, centre: float) -> None:
        self.centre = centre
        self.points = 0
        #: What each replicate's sums are divided by: its count, or a control variate for it.
        self.sizes = np.zeros(REPLICATES)
        self.largest = np.empty(0)
        #: For plots, as the bins are too wide to show a close fit.
        self.first = np.empty(0)
        self._counts, self._sums = np.zeros((2, REPLICATES * _BINS))

    def add(self, log_ratios: Array, sizes: Array) -> None:
        """`log_ratios` has a row for each replicate."""
        half = _BINS / _BINS_PER_NAT / 2
        relative = np.minimum(log_ratios - self.centre, half)
        bins = ((np.maximum(relative, -half) + half) * _BINS_PER_NAT).astype(int).clip(max=_BINS - 1)
        bins = (bins + _BINS * np.arange(REPLICATES)[:, None]).ravel()
        np.add.at(self._counts, bins, 1.0)
        np.add.at(self._sums, bins, np.exp(relative).ravel())
        self.points += log_ratios.size
        self.sizes += sizes
        if len(self.first) < _FIRST_KEPT:
            self.first = np.append(self.first, log_ratios)
        floor = self.largest[0] if len(self.largest) == _LARGEST_KEPT else -np.inf
        self.largest = np.sort(np.append(self.largest, log_ratios[log_ratios > floor]))[-_LARGEST_KEPT:]

    def histogram(self) -> tuple[Array, Array]:
        """Counts and mean log ratios of the bins in use, by replicate."""
        counts, sums = self._counts.reshape(REPLICATES, -1), self._sums.reshape(REPLICATES, -1)
        used = counts.any(0)
        counts, sums = counts[:, used], sums[:, used]
        return counts, self.centre + np.log(np.maximum(sums / np.maximum(counts, 1), 1e-300))

    def pareto_k(self) -> float:
        """The tail index of the ratios; above 0.7, importance sampling alone would be unreliable."""
        tail = self.largest[-int(min(3 * np.sqrt(self.points), self.points / 5)) :]
        if len(tail) < 20 or tail[-1] - tail[0] < 1e-6:
            return -1.0
        excess = np.exp(tail[1:] - tail[-1]) - np.exp(tail[0] - tail[-1])
        # The generalised Pareto's profile likelihood, averaged over a grid (Zhang and Stephens 2009).
        quartile = max(excess[len(excess) // 4], 1e-12 * excess[-1])
        grid = 1 / excess[-1] + (1 - np.sqrt(60 / (np.arange(60) + 0.5))) / (3 * quartile)
        shapes = np.log1p(-grid[:, None] * excess).mean(1)
        weights = special.softmax(len(excess) * (np.log(-grid / shapes) - shapes - 1))
        return float(np.log1p(-(weights @ grid) * excess).mean())


@dataclass(frozen=True)
class Bridge:
    log_evidence: float
    proposal_variance: float
    draws_variance: float
    #: The effective number of terms on the side that has fewer.
    effective_terms: float
    #: 1 where proposal and posterior agree, 0 where they are disjoint.
    overlap: float

    @property
    def se(self) -> float:
        return float(np.sqrt(self.proposal_variance + self.draws_variance))


def softly_capped(log_ratios: Array, exponent: int) -> Array:
    """The ratios, or 1 where they are larger."""
    return np.exp(special.log_expit(exponent * log_ratios) / exponent)


def solve(tally: Tally, held_out: Array, effective_draws: float, exponent: int) -> Bridge:
    """`held_out` holds the log ratios of posterior draws, by chain."""
    counts, proposed = tally.histogram()
    # From counts alone: a cap that fell whenever a large ratio turned up would bias the estimate down.
    log_kappa, size = np.log(tally.points / effective_draws), tally.sizes.sum()
    pooled_counts = counts.sum(0)
    peak = proposed.max(0)
    pooled = peak + np.log((counts * np.exp(proposed - peak)).sum(0) / pooled_counts + 1e-300)

    capped = partial(softly_capped, exponent=exponent)

    def imbalance(log_z: float) -> float:
        above = pooled_counts @ capped(pooled - log_z - log_kappa) / size
        below = capped(log_z + log_kappa - held_out).mean()
        return float(np.log(above + 1e-300) + log_kappa - np.log(below + 1e-300))

    low, high = min(held_out.min(), tally.centre) - 100, max(held_out.max(), tally.centre) + 100
    log_z = float(optimize.brentq(imbalance, low, high, xtol=1e-13, maxiter=5000)) if imbalance(low) > 0 else low
    terms = capped(proposed - log_z - log_kappa)
    totals = (counts * terms).sum(1)
    total, squares = totals.sum() + 1e-150, (counts * terms**2).sum() + 1e-300
    # Inflated to the variance of Student's t, as the spread itself is estimated.
    spread = (totals / total - tally.sizes / size).var(ddof=1) * REPLICATES * (REPLICATES - 1) / (REPLICATES - 3)
    draw_terms = capped(log_z + log_kappa - held_out) + 1e-150
    relative = draw_terms / draw_terms.mean()
    unseen = _unseen_mass(held_out, tally.points)
    # The classic bridge reproduces R's error too.
    if exponent == SHARP:
        # Mass beyond every draw's ratio is for the search for modes.
        met = np.where(pooled < held_out.max() + BEYOND_DRAWS, pooled - log_z, -np.inf)
        cut_off = np.exp(np.minimum(met, log_kappa + _LARGEST_CUT)) * (1 - capped(log_kappa - met))
        spread += _shortfall(pooled_counts, cut_off / size, 1 - draw_terms.mean(), effective_draws) ** 2
    return Bridge(
        log_evidence=log_z,
        proposal_variance=float(spread),
        draws_variance=float(chains.mcse(relative) ** 2 + unseen * min(unseen, 1 / held_out.size)),
        effective_terms=float(min(total**2 / squares, relative.size / (relative**2).mean())),
        overlap=float(min(1, 2 * pooled_counts @ special.expit(pooled - log_z) / size)),
    )


def _shortfall(counts: Array, cut_off: Array, supplied: float, effective_draws: float) -> float:
    """What the cap cuts off the proposal points, less what the draws supply; or 0 if chance could explain that.

    Chains seldom enter a narrow spike, even where they have been in it. More points raise the cap above it.
    """
    mass = counts @ cut_off
    chance = np.sqrt(9 * counts @ cut_off**2 + 4 * mass / effective_draws)
    return float(mass - supplied) if mass - supplied > chance else 0.0


def _unseen_mass(held_out: Array, points: int) -> float:
    """The posterior mass whose ratios are so large that no proposal point is expected there.

    Most runs miss it on both sides, so neither side's spread shows it. It is extrapolated from the
    largest log ratios of the draws, as a power law (Hill's estimator).
    """
    count = max(10, held_out.size // 50)
    excess = np.sort(held_out, None)[-count - 1 :] - np.median(held_out)
    if not 1e-9 < excess[0] < np.log(points):
        return 0.0
    index = 1 / (np.log(excess[1:] / excess[0]).mean() + 1e-9)
    return float(count / held_out.size * (excess[0] / np.log(points)) ** index)


def effective_draws(held_out: Array) -> float:
    ranks = stats.rankdata(held_out).reshape(held_out.shape)
    return min(float(chains.ess(ranks)), held_out.size)
