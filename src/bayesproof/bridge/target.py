"""What the estimator knows of a posterior: a function on rows of points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesproof.inputs import Array


@dataclass(frozen=True)
class Target:
    """An unnormalised log density on the whole real space.

    `evaluate` maps (n, d) points to n log densities and their (n, d) gradients, or None for those.
    Effort is planned from `cost`, a fixed guess of one evaluation's nanoseconds, and never from the
    clock, so that a seed reproduces a result.
    """

    evaluate: Callable[[Array], tuple[Array, Array | None]]
    names: list[str]
    cost: float = 1000.0
    #: The error of one log density from rounding, below which no estimate can be trusted.
    rounding: float = 0.0
    thread_safe: bool = False


@dataclass(frozen=True)
class Sample:
    """Points in rows, with the target's log density and gradient in the same coordinates."""

    x: Array
    log_density: Array
    score: Array | None

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.x[rows], self.log_density[rows], None if self.score is None else self.score[rows])

    @property
    def is_finite(self) -> bool:
        return bool(
            np.isfinite(self.x.sum() + self.log_density.sum() + (0 if self.score is None else self.score.sum()))
        )

    def without_score(self) -> Self:
        return type(self)(self.x, self.log_density, None)

    @property
    def log_ratio(self) -> Array:
        """The log density less that of a standard normal."""
        return self.log_density - log_standard_normal(self.x)

    @property
    def misfit(self) -> Array:
        """Zero on average under a standard normal; with gradients, zero at every point."""
        return self.x if self.score is None else (self.x + self.score) / 2


def log_standard_normal(z: Array) -> Array:
    return -0.5 * (np.einsum("ij,ij->i", z, z) + z.shape[1] * np.log(2 * np.pi))
