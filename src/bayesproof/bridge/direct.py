"""Ratios of the target to the proposal, at quasi-random points and at the draws."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesproof.bridge.base import UNIT, Base
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.solver import BEYOND_DRAWS, REPLICATES
from bayesproof.bridge.target import Sample, Target, log_standard_normal
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Batch:
    """Log ratios with a row for each replicate, and what they count for."""

    log_ratios: Array
    sizes: Array
    #: The share of `sizes` at which the density was NaN or +inf, and the most central such point.
    invalid: float = 0.0
    invalid_point: Array | None = None
    #: The z that has the largest ratio.
    strongest: Array | None = None


class Direct:
    """`reflect` averages the target over z and −z (Warp-III). Without a `base`, points are pseudo-random normals."""

    def __init__(
        self, target: Target, flow: Flow, draws: Array, rng: np.random.Generator, reflect: bool, base: Base | None
    ) -> None:
        low, high = draws.min(0), draws.max(0)
        self._surroundings = low - (high - low) / 2, high + (high - low) / 2
        #: Of the draws, with no reflection.
        self.largest_ratio = np.inf
        self.target, self.flow, self.rng, self.reflect, self.base = target, flow, rng, reflect, base
        self.dimension = d = len(target.names)
        #: A unit is the least that can be added to all the replicates.
        self.points_per_unit = REPLICATES * UNIT
        self.evaluations_per_point = 1 + reflect
        point_cost = 110 + 22 * d + (1 + reflect) * (target.cost + flow.cost + 3 * d + 30)
        self.unit_cost = self.points_per_unit * point_cost / target.cores
        self.units_per_job = 2 ** int(np.log2(np.clip(2e5 / (self.points_per_unit * d), 1, 16)))
        self.name = flow.name + (", reflected" if reflect else "")

    def _log_base(self, z: Array) -> tuple[Array, Array]:
        """The log density of the points, and that of their normal part."""
        return self.base.log_density(z) if self.base else (log_standard_normal(z),) * 2

    def _is_near(self, x: Array) -> Array:
        return ((x > self._surroundings[0]) & (x < self._surroundings[1])).all(1)

    @np.errstate(all="ignore")
    def _evaluate(self, z: Array, log_base: Array) -> tuple[Array, Array]:
        """The log density, -inf where it is invalid; and where that is so near the draws."""
        log_density = self.flow.evaluate(self.target, z).log_density
        invalid = ~(log_density < np.inf)
        log_density[invalid] = -np.inf
        # Far out, NaN is only overflow, and a high density counts only by as much as it exceeds its rounding.
        if invalid.any():
            invalid[invalid] = self._is_near(self.flow.push(z[invalid])[0])
        if len(high := np.flatnonzero(log_density - log_base > self.largest_ratio + BEYOND_DRAWS)):
            x = self.flow.push(z[high])[0]
            if (is_far := ~self._is_near(x)).any():
                log_density[high[is_far]] -= self.target.rounding_at(x[is_far])
        return log_density, invalid

    def _symmetrised(self, z: Array, log_density: Array, log_base: Array) -> tuple[Array, Array]:
        if not self.reflect:
            return log_density, np.zeros(len(z), bool)
        mirrored, invalid = self._evaluate(-z, log_base)
        return np.logaddexp(log_density, mirrored) - np.log(2), invalid

    @np.errstate(all="ignore")
    def log_ratio(self, x: Array, with_scouts: bool) -> Array:
        pulled = self.flow.pull(self.target.sample(x).without_score())
        return pulled.log_density - self._log_base(pulled.x)[0] if with_scouts else pulled.log_ratio

    def at_draws(self, draws: Sample) -> Array:
        """As `at_pulled`, for the held-out draws. Call this before any `job`."""
        log_base = self._log_base(draws.x)[0]
        self.largest_ratio = (draws.log_density - log_base).max()
        return self._bridged(draws, log_base)

    def at_pulled(self, draws: Sample) -> Array:
        """The log ratios that the bridge takes, for points that have been pulled through the flow."""
        return self._bridged(draws, self._log_base(draws.x)[0])

    def _bridged(self, draws: Sample, log_base: Array) -> Array:
        return self._symmetrised(draws.x, draws.log_density, log_base)[0] - log_base

    def job(self, units: int) -> Callable[[], Batch]:
        """Reserve the next points now, so that the result is the same on any number of threads."""
        if self.base is None:
            z = self.rng.standard_normal((units * self.points_per_unit, self.dimension))
            return lambda: self._batch(z)
        make = self.base.reserve(units)
        return lambda: self._batch(make().reshape(-1, self.dimension))

    def _batch(self, z: Array) -> Batch:
        log_base, log_normal = self._log_base(z)
        log_density, invalid = self._evaluate(z, log_base)
        log_density, invalid_mirror = self._symmetrised(z, log_density, log_base)
        # These average to 1, so dividing by their sum cancels the noise that the scouts add.
        sizes = np.exp(log_normal - log_base)
        lost = sizes * (invalid.astype(float) + invalid_mirror) / self.evaluations_per_point
        worst = int(np.where(lost > 0, log_normal, -np.inf).argmax())
        point = self.flow.push(z[[worst]] * (1 if invalid[worst] else -1))[0][0] if lost.any() else None
        by_replicate = (log_density - log_base).reshape(REPLICATES, -1), sizes.reshape(REPLICATES, -1).sum(1)
        return Batch(*by_replicate, float(lost.sum()), point, z[by_replicate[0].argmax()].copy())
