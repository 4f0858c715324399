"""Let a few hub coordinates set the location and scale of the others.

This is the shape of a hierarchical model, where a group scale widens or narrows every effect, and
of a curved ridge.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.bridge.hubs import choose_hubs
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array
from bayesproof.threads import in_blocks

_MAX_LOG_SCALE = 25.0
_MAX_INTERACTING_HUBS = 3
_CHILDREN_AT_ONCE = 32
_ROUNDING = 2e-6
_SWEEPS = 4
#: A step in log scale below which the fit has converged.
_SETTLED = 0.01
# Correlated draws hold less information than their number says.
_PER_DRAW = 2.0


@dataclass(frozen=True)
class Features:
    """A constant, the hubs, their powers and some products. Powers go on as straight lines past `low` and `high`."""

    low: Array
    high: Array
    powers: tuple[int, ...]
    #: Each row indexes three factors in [1, clipped hubs], whose product is one feature.
    products: Array

    @classmethod
    def of(cls, hubs: Array, tail: float) -> "Features":
        """The straight parts are fitted by this share of the draws on either side."""
        is_rich = hubs.shape[1] <= 8
        pairs = combinations(range(1, 1 + is_rich * min(hubs.shape[1], _MAX_INTERACTING_HUBS)), 2)
        products = [row for i, j in pairs for row in ((i, j, 0), (i, i, j), (i, j, j))]
        low, high = np.quantile(hubs, [tail, 1 - tail], axis=0)
        return cls(low, high, (2, 3) if is_rich else (2,), np.array(products, int).reshape(-1, 3))

    def _parts(self, hubs: Array) -> tuple[Array, Array, list[Array]]:
        clipped = np.clip(hubs, self.low, self.high).T
        padded = np.vstack([np.ones(len(hubs)), clipped])
        return clipped, hubs.T - clipped, [padded[index] for index in self.products.T]

    def __call__(self, hubs: Array) -> Array:
        clipped, excess, (a, b, c) = self._parts(hubs)
        powers = [(clipped if p == 2 else clipped * clipped) * (clipped + p * excess) for p in self.powers]
        return np.vstack([np.ones(len(hubs)), hubs.T, *powers, a * b * c]).T

    def pull(self, hubs: Array, gradient: Array) -> Array:
        """From a gradient with respect to the features to one with respect to the hubs."""
        count = hubs.shape[1]
        clipped, excess, (a, b, c) = self._parts(hubs)
        *powers, products = np.split(gradient.T[1:], count * np.arange(1, len(self.powers) + 2))
        total = sum(p * clipped ** (p - 1) * weight for p, weight in zip((1, *self.powers), powers, strict=True))
        owners = np.eye(count + 1)[self.products.T, 1:]
        for rest, owner in zip((b * c, a * c, a * b), owners, strict=True):
            total = total + owner.T @ (products * rest) * (excess == 0)
        return np.transpose(total)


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

    def funnel_hubs(self, factor: float) -> Array:
        """The hubs that change some scale by this factor or more over their central range."""
        ends = [np.diag(end) for end in (self.features.low, self.features.high)]
        change = (self.features(ends[1]) - self.features(ends[0])) @ self.log_scale
        return self.hubs[np.abs(change).max(1) > np.log(factor)]

    def invert(self, x: Array) -> Array:
        shift, log_scale = self._shift_and_log_scale(x)
        return (x - shift) * np.exp(-log_scale)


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


def fit_coupling(sample: Sample, by_scale: bool = True, least_effect: float = 0.0) -> Coupling | None:
    hubs = choose_hubs(sample, by_scale, least_effect)
    # A log scale goes on linearly into a funnel's neck, whereas a ridge stays curved.
    return couple(sample, hubs, tail=0.04 if by_scale else 0.0) if len(hubs) else None


class _Regression:
    """Fits locations and log scales on one set of features, for a row of draws from each coordinate."""

    def __init__(self, basis: Array) -> None:
        self.basis = np.ascontiguousarray(basis.T)
        self.plain = self.basis @ self.basis.T
        self.projector = basis @ np.linalg.pinv(self.plain, hermitian=True)
        # Single precision is ample for a step, and its exp is several times faster.
        self._short_basis, self._short_projector = self.basis.astype(np.float32), self.projector.astype(np.float32)
        self._products = np.empty(((self.plain.size + len(self.plain)) // 2, len(basis)), np.float32)
        for row, i, j in zip(self._products, *np.triu_indices(len(self.plain)), strict=True):
            np.multiply(self._short_basis[i], self._short_basis[j], out=row)

    def _precision(self, log_scale: Array) -> Array:
        exponent = (-2 * log_scale).astype(np.float32) @ self._short_basis
        return np.exp(exponent.clip(-2 * _MAX_LOG_SCALE, 2 * _MAX_LOG_SCALE, out=exponent), out=exponent)

    def _locate(self, x: Array, score: Array | None, location: Array, log_scale: Array, pruning: float) -> Array:
        weight, size = self._precision(log_scale), len(self.basis)
        grams, upper = np.empty((len(x), size, size)), np.triu_indices(size)
        grams[:, upper[0], upper[1]] = grams[:, upper[1], upper[0]] = weight @ self._products.T
        grams *= 1 + _ROUNDING * np.eye(size)
        residual = x - location @ self.basis
        if score is not None:
            # The score has conditional mean zero, and cancels the noise in x.
            residual += score / weight
        weighted = residual * weight
        # Posed as a step from the last fit, so that the rounding of the Gram matrices does not stay in it.
        moment = np.matvec(grams, location) + weighted @ self.basis.T
        return _pruned_solution(grams, moment, pruning * np.vecdot(weighted, residual) / x.shape[1])

    def fit(self, x: Array, score: Array | None) -> tuple[Array, Array]:
        """Alternate Newton steps for the log scale with weighted least squares for the location."""
        location, log_scale = x @ self.projector, np.zeros((len(x), len(self.basis)))
        steepness = None if score is None else np.square(score, dtype=np.float32) / 4
        for sweep in range(_SWEEPS):
            squares = np.square(x - location @ self.basis, dtype=np.float32) / (2 if score is None else 4)
            for _ in range(3):
                precision = self._precision(log_scale)
                stretch = squares * precision
                stretch -= 0.5 if steepness is None else np.divide(steepness, precision, out=precision)
                # Bounded, so that one wild draw cannot throw the scale.
                step = stretch.clip(-3, 3, out=stretch) @ self._short_projector
                log_scale += step
            if sweep + 1 == _SWEEPS or (sweep and np.vecdot(step @ self.plain, step).max() < _SETTLED**2 * x.shape[1]):
                break
            location = self._locate(x, score, location, log_scale, 1e-6)
        grams = np.broadcast_to(self.plain, (len(x), *self.plain.shape))
        log_scale = _pruned_solution(grams, log_scale @ self.plain, _PER_DRAW * stretch.var(1))
        return self._locate(x, score, location, log_scale, _PER_DRAW), log_scale


def couple(sample: Sample, hubs: Array, tail: float) -> Coupling | None:
    n, d = sample.x.shape
    features = Features.of(sample.x[:, hubs], tail)
    basis = features(sample.x[:, hubs])
    if n < 15 * basis.shape[1] or len(hubs) == d:
        return None
    regression, children = _Regression(basis), np.setdiff1d(np.arange(d), hubs)
    location, log_scale = np.zeros((2, basis.shape[1], d))

    def fit_block(block: slice) -> None:
        columns = children[block]
        fitted = regression.fit(sample.x.T[columns], None if sample.score is None else sample.score.T[columns])
        location[:, columns], log_scale[:, columns] = (coefficients.T for coefficients in fitted)

    in_blocks(fit_block, len(children), _CHILDREN_AT_ONCE)
    return Coupling(hubs, features, location, log_scale)
