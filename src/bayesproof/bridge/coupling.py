"""Let a few hub coordinates set the location and scale of the others.

This is the shape of a hierarchical model, where a group scale widens or narrows every effect, and
of a curved ridge.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array

_MAX_LOG_SCALE = 25.0
_MAX_INTERACTING_HUBS = 3


@dataclass(frozen=True)
class Features:
    """A constant, and low powers and products of the hubs. Past the draws' range only linear terms grow."""

    low: Array
    high: Array
    #: Each row indexes three factors in [1, clipped hubs], whose product is one feature.
    factors: Array

    @classmethod
    def of(cls, hubs: Array, degree: int) -> "Features":
        indices = range(1, hubs.shape[1] + 1)
        factors = [(i, i, 0) for i in indices]
        if degree > 2:
            factors += [(i, i, i) for i in indices]
            for i, j in combinations(indices[:_MAX_INTERACTING_HUBS], 2):
                factors += [(i, j, 0), (i, i, j), (i, j, j)]
        return cls(hubs.min(0), hubs.max(0), np.array(factors))

    def _factors(self, hubs: Array) -> list[Array]:
        clipped = np.vstack([np.ones(len(hubs)), np.clip(hubs, self.low, self.high).T])
        return [clipped[index] for index in self.factors.T]

    def __call__(self, hubs: Array) -> Array:
        a, b, c = self._factors(hubs)
        return np.vstack([np.ones(len(hubs)), hubs.T, a * b * c]).T

    def pull(self, hubs: Array, gradient: Array) -> Array:
        """From a gradient with respect to the features to one with respect to the hubs."""
        count = hubs.shape[1]
        a, b, c = self._factors(hubs)
        weight, owners = gradient[:, 1 + count :].T, np.eye(count + 1)[self.factors.T, 1:]
        total = sum(
            (weight * rest).T @ owner for rest, owner in zip((b * c, a * c, a * b), owners, strict=True)
        )
        return gradient[:, 1 : 1 + count] + total * ((hubs > self.low) & (hubs < self.high))


@dataclass(frozen=True)
class Coupling(Layer):
    """x = z exp(features · log_scale) + features · location. The hubs' own columns of both are zero."""

    hubs: Array
    features: Features
    location: Array
    log_scale: Array
    name = "coupling"

    @property
    def cost(self) -> float:
        return 9.0 * self.location.shape[1] + 5.0 * len(self.location) + 0.1 * self.location.size

    def _shift_and_log_scale(self, points: Array) -> tuple[Array, Array]:
        features = self.features(points[:, self.hubs])
        log_scale = features @ self.log_scale
        return features @ self.location, np.clip(log_scale, -_MAX_LOG_SCALE, _MAX_LOG_SCALE, out=log_scale)

    def push(self, z: Array) -> tuple[Array, Array, Pullback]:
        x, log_scale = self._shift_and_log_scale(z)
        scale = np.exp(log_scale)
        x += z * scale

        def pullback(score: Array) -> Array:
            pulled = score * scale
            through = score @ self.location.T + (pulled * z + 1) @ self.log_scale.T
            pulled[:, self.hubs] += self.features.pull(z[:, self.hubs], through)
            return pulled

        return x, log_scale.sum(1), pullback

    def invert(self, x: Array) -> Array:
        shift, log_scale = self._shift_and_log_scale(x)
        return (x - shift) * np.exp(-log_scale)


def _scale_misfit(z: Array, score: Array | None) -> Array:
    """Its mean is the step in log scale towards a standard normal."""
    return (z * z - 1) / 2 if score is None else (z * z - score * score) / 4


def choose_hubs(sample: Sample, by_scale: bool) -> Array:
    """The coordinates that best predict the others' scale (and location), or else their curvature."""
    n, d = sample.x.shape
    x = sample.x.clip(-4, 4)
    misfit, stretch = sample.misfit.clip(-4, 4), _scale_misfit(x, sample.score).clip(-4, 4)

    def explained(feature: Array, response: Array) -> Array:
        """[j, i]: the variance of response i that feature j explains, where that is beyond chance."""
        centred = feature - feature.mean(0)
        gain = (centred.T @ response / n) ** 2 / (centred.var(0)[:, None] + 1e-12)
        np.fill_diagonal(gain, 0)
        return np.where(gain > (8 + 4 * np.log(d)) * response.var(0) / n, gain, 0)

    gain = explained(x, stretch) if by_scale else explained(x * x, misfit)
    hubs: list[int] = []
    best = gain.sum(1).max()
    while len(hubs) < (6 if by_scale else 24) and (totals := gain.sum(1)).max() > 0.05 * best:
        hubs.append(int(totals.argmax()))
        gain[hubs[-1]] = gain[:, hubs[-1]] = 0
        if not by_scale:
            # What a hub has been chosen to explain cannot become a hub itself.
            gain[explained(x[:, hubs[-1:]] ** 2, misfit)[0] > 0.3 * totals.max()] = 0
    if by_scale and hubs and d > 3:
        # A group mean matters more the smaller the group scale is, so it must be a hub too.
        linear = explained(x, misfit) + explained(x, misfit * x[:, hubs[:1]])
        linear[hubs] = linear[:, hubs] = 0
        totals = linear.sum(1)
        extra = np.argsort(-totals)[:2]
        hubs[1:1] = [int(j) for j in extra if totals[j] > max(0.02 * best, 2 * np.median(totals))]
    return np.array(hubs, dtype=int)


def _pruned_solution(gram: Array, moment: Array, noise: Array) -> Array:
    """Least squares for each row, shrinking away the coefficients that noise of this variance could explain."""
    identity = np.eye(gram.shape[-1])
    gram = gram + 1e-9 * gram * identity
    inverse = np.linalg.inv(gram)
    signal = np.matvec(inverse, moment) ** 2
    error = noise[:, None] * np.diagonal(inverse, axis1=1, axis2=2)
    penalty = noise[:, None] / np.maximum(signal - error, 0.02 * error + 1e-300)
    penalty[:, 0] = 0
    return np.linalg.solve(gram + penalty[..., None] * identity, moment[..., None])[..., 0]


def fit_coupling(sample: Sample, by_scale: bool = True) -> Coupling | None:
    """Alternate weighted least squares for the location with Newton steps for the log scale."""
    n, d = sample.x.shape
    hubs = choose_hubs(sample, by_scale) if d > 1 else np.array([], dtype=int)
    if not len(hubs):
        return None
    features = Features.of(sample.x[:, hubs], degree=3 if len(hubs) <= 8 else 2)
    basis = features(sample.x[:, hubs])
    size = basis.shape[1]
    if n < 15 * size:
        return None
    children = np.setdiff1d(np.arange(d), hubs)
    x, score = sample.x[:, children], None if sample.score is None else sample.score[:, children]
    upper = np.triu_indices(size)
    products = basis[:, upper[0]] * basis[:, upper[1]]
    plain = basis.T @ basis
    projector = np.linalg.pinv(plain) @ basis.T
    location, log_scale = projector @ x, np.zeros((size, len(children)))
    # Correlated draws hold less information than their number says.
    per_draw = 2.0

    for sweep in range(4):
        deviation = x - basis @ location
        for _ in range(3):
            scale = np.exp((basis @ log_scale).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
            z, pulled = deviation / scale, None if score is None else score * scale
            stretch = _scale_misfit(z, pulled)
            # Bounded, so that one wild draw cannot throw the scale.
            stretch = stretch / np.maximum(1, np.abs(stretch) / 3)
            log_scale = log_scale + projector @ stretch
        if sweep == 3:
            grams = np.broadcast_to(plain, (len(children), size, size))
            log_scale = _pruned_solution(grams, (plain @ log_scale).T, per_draw * stretch.var(0)).T
        scale = np.exp((basis @ log_scale).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
        weight = scale**-2.0
        # The score has conditional mean zero, and cancels the noise in x.
        response = x if score is None else x + score / weight
        grams = np.empty((len(children), size, size))
        grams[:, upper[0], upper[1]] = grams[:, upper[1], upper[0]] = weight.T @ products
        noise = (weight * (response - basis @ location) ** 2).mean(0) * (per_draw if sweep == 3 else 1e-6)
        location = _pruned_solution(grams, (weight * response).T @ basis, noise).T

    def widened(coefficients: Array) -> Array:
        full = np.zeros((size, d))
        full[:, children] = coefficients
        return full

    return Coupling(hubs, features, widened(location), widened(log_scale))
