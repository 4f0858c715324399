"""Find the few coordinates that set the scale or the curvature of the others."""

import numpy as np

from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array

_MAX_SCALING, _MAX_CURVING = 6, 24


class _Effects:
    """Regressions of each response on each feature. Response i belongs to coordinate `owners[i]`."""

    def __init__(self, features: Array, responses: Array, owners: Array) -> None:
        n, d = features.shape
        self._features, self._owners = features - features.mean(0), owners
        self._covariances, self._variances = self._features.T @ responses / n, self._features.var(0) + 1e-12
        self._floor = 0.02 * self._variances
        self._chance = (8 + 4 * np.log(d)) * responses.var(0) / n
        self._given: list[Array] = []

    def gains(self) -> Array:
        """[j, i]: the variance of response i that feature j explains, where that is beyond chance."""
        found = self._covariances**2 / np.maximum(self._variances, self._floor)[:, None]
        found[found <= self._chance] = 0
        found[self._owners, np.arange(len(self._owners))] = 0
        return found

    def allow_for(self, j: int) -> None:
        """From now on, count only what a feature adds to feature j: a group's effects all echo its scale."""
        shared = self._features[:, j] @ self._features / len(self._features) - sum(v * v[j] for v in self._given)
        size = np.sqrt(max(self._variances[j], self._floor[j]))
        self._covariances -= np.outer(shared, self._covariances[j]) / size**2
        self._variances -= (shared / size) ** 2
        self._given.append(shared / size)


def choose_hubs(sample: Sample, by_scale: bool, least_effect: float) -> Array:
    """The coordinates that best predict the others' scale (and location), or else their curvature.

    There are none unless some coordinate's effect on another has a standard deviation of `least_effect`.
    """
    n, d = sample.x.shape
    # In many dimensions, a hub that matters shows in a sample of the others.
    sample, others = sample[:: 1 + min(n * d // 1_200_000, n // 1001)], np.arange(0, d, 1 + d // 128)
    x = sample.x.clip(-4, 4)
    few = Sample(x[:, others], sample.log_density, None if sample.score is None else sample.score[:, others])
    misfit = few.misfit.clip(-4, 4)
    # Its mean is the step in log scale towards a standard normal.
    stretch = (few.x**2 - 1) / 2 if few.score is None else (few.x**2 - few.score**2) / 4
    effects = _Effects(x, stretch.clip(-4, 4), others) if by_scale else _Effects(x * x, misfit, others)
    gains = effects.gains()
    if gains.max() <= least_effect**2:
        return np.array([], dtype=int)
    hubs: list[int] = []
    best, may_lead = gains.sum(1).max(), np.ones(d, bool)
    while len(hubs) < (_MAX_SCALING if by_scale else _MAX_CURVING):
        totals = gains[:, ~np.isin(others, hubs)].sum(1) * may_lead
        if not totals.max() > 0.05 * best:
            break
        hubs.append(hub := int(totals.argmax()))
        may_lead[hub] = False
        if not by_scale:
            # What a hub has been chosen to explain cannot become a hub itself.
            may_lead[others[gains[hub] > 0.3 * totals.max()]] = False
        effects.allow_for(hub)
        gains = effects.gains()
    if by_scale and d > 3:
        # A group mean matters more the smaller the group scale is, so it must be a hub too.
        linear = sum(_Effects(x, response, others).gains() for response in (misfit, misfit * x[:, hubs[:1]]))
        totals = np.asarray(linear)[:, ~np.isin(others, hubs)].sum(1) * may_lead
        extra = np.argsort(-totals)[:2]
        hubs[1:1] = [int(j) for j in extra if totals[j] > max(0.02 * best, 2 * np.median(totals))]
    return np.array(hubs, dtype=int)
