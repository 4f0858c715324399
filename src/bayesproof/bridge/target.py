"""What the estimator knows of a posterior: a function on rows of points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import call
from typing import Self

import numpy as np

from bayesproof.inputs import Array
from bayesproof.threads import in_threads

_NUDGES = 32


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
    #: As `rounding`, for each of some rows, as far as the formula shows it.
    rounding_by_formula: Callable[[Array], Array] = lambda rows: np.zeros(len(rows))

    @property
    def cores(self) -> float:
        """How much faster `run` is planned to be than one thread. The machine has no say, so that results repeat."""
        return 1.7 if self.thread_safe else 1.0

    @property
    def tolerated_rounding(self) -> float:
        """Where `rounding_at` is larger, a high density may be rounding error."""
        return 0.1 + 100 * self.rounding

    def sample(self, x: Array) -> "Sample":
        return Sample(x, *self.evaluate(x))

    def within(self, holds: Callable[[Array], Array], cost: float = 0.0) -> Self:
        """With no mass but where `holds` is true of a row, which takes `cost` to find out."""

        def evaluate(x: Array) -> tuple[Array, Array | None]:
            values, gradients = self.evaluate(x)
            return np.where(holds(x), values, -np.inf), gradients

        return replace(self, evaluate=evaluate, cost=self.cost + cost)

    @np.errstate(all="ignore")
    def rounding_at(self, x: Array) -> Array:
        """The error of each log density, by formula and by experiment. Far out, cancellation can invent mass."""
        nudges = 1 + 1e-13 * np.sin(np.outer(np.arange(_NUDGES), np.arange(1, x.shape[1] + 1)))
        nudged = self.evaluate((x[:, None] * nudges).reshape(-1, x.shape[1]))[0].reshape(len(x), _NUDGES)
        return np.nan_to_num(np.maximum(10 * np.ptp(nudged, axis=1), self.rounding_by_formula(x)), nan=np.inf)

    def run[T](self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Do jobs that evaluate the density, at once if it allows that."""
        return in_threads(call, jobs) if self.thread_safe else [job() for job in jobs]


@dataclass(frozen=True)
class Sample:
    """Points in rows, with the target's log density and gradient in the same coordinates."""

    x: Array
    log_density: Array
    score: Array | None

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.x[rows], self.log_density[rows], None if self.score is None else self.score[rows])

    @classmethod
    def unevaluated(cls, x: Array) -> Self:
        return cls(x, np.zeros(len(x)), None)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        x, log_density = np.vstack([p.x for p in parts]), np.concatenate([p.log_density for p in parts])
        scores = [p.score for p in parts if p.score is not None]
        return cls(x, log_density, np.vstack(scores) if len(scores) == len(parts) else None)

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
