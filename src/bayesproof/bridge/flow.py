"""A proposal is a standard normal pushed through a chain of invertible layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesproof.bridge.target import Sample, Target
from bayesproof.inputs import Array
from bayesproof.threads import in_blocks

#: Maps the gradient of a log density at a layer's output to that of the density at its input.
type Pullback = Callable[[Array], Array]


class Layer(ABC):
    """An invertible map from nearly normal coordinates z towards the posterior's coordinates x."""

    name: str

    @abstractmethod
    def push(self, z: Array) -> tuple[Array, Array | float, Pullback]:
        """x, log |dx/dz| and the pullback."""

    @abstractmethod
    def invert(self, x: Array) -> Array: ...

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the nanoseconds to push one point."""

    def pull(self, sample: Sample) -> Sample:
        """The same sample, as one of the density of z."""
        n, d = sample.x.shape
        # Threads pay where the work outweighs copying their results together.
        if self.cost < 5 * d:
            return self._pull(sample)
        return Sample.joined(in_blocks(lambda rows: self._pull(sample[rows]), n, max(256, int(3e6 / self.cost))))

    def _pull(self, sample: Sample) -> Sample:
        z = self.invert(sample.x)
        log_det, pullback = self._derivatives(z)
        return Sample(z, sample.log_density + log_det, None if sample.score is None else pullback(sample.score))

    def _derivatives(self, z: Array) -> tuple[Array | float, Pullback]:
        return self.push(z)[1:]


@dataclass(frozen=True)
class Flow(Layer):
    """Layers in the order fitted: the first is next to the posterior."""

    layers: tuple[Layer, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return " + ".join(layer.name for layer in self.layers)

    @property
    def cost(self) -> float:
        return sum(layer.cost for layer in self.layers)

    def push(self, z: Array) -> tuple[Array, Array | float, Pullback]:
        total: Array | float = 0.0
        pullbacks = []
        for layer in reversed(self.layers):
            z, log_det, pullback = layer.push(z)
            total = total + log_det
            pullbacks.append(pullback)

        def pull_through(score: Array) -> Array:
            for pullback in reversed(pullbacks):
                score = pullback(score)
            return score

        return z, total, pull_through

    def invert(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer.invert(x)
        return x

    def _pull(self, sample: Sample) -> Sample:
        for layer in self.layers:
            sample = layer._pull(sample)
        return sample

    def centre(self, dimension: int) -> Array:
        """The image of the origin, as one row."""
        return self.push(np.zeros((1, dimension)))[0]

    def evaluate(self, target: Target, z: Array, with_score: bool = False) -> Sample:
        """The target as a density of z. Points that overflow on the way have none."""
        with np.errstate(all="ignore"):
            x, log_det, pullback = self.push(z)
            overflowed = ~np.isfinite(x.sum(1) + log_det)
            if overflowed.any():
                x = np.where(overflowed[:, None], self.centre(z.shape[1]), x)
            log_density, score = target.evaluate(x)
            log_density = np.where(overflowed, -np.inf, log_density + log_det)
            return Sample(z, log_density, pullback(score) if with_score and score is not None else None)
