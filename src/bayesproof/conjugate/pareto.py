"""The upper end of a uniform distribution, under a Pareto prior."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

from bayesproof import inputs
from bayesproof.conjugate.distributions import mixture
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.errors import InputError
from bayesproof.inputs import Array


@dataclass(frozen=True, eq=False)
class Largest(Statistics):
    """The sample size and the largest value."""

    n: Array
    maximum: Array

    def __post_init__(self) -> None:
        validate(self, n=inputs.non_negative, maximum=inputs.non_negative)

    def log_likelihood(self, point: Point) -> Array:
        return np.where(point["upper"] >= self.maximum, -self.n * np.log(point["upper"]), -np.inf)

    def ml(self) -> Point:
        return {"upper": np.where(self.n > 0, self.maximum, np.nan)[()]}


@dataclass(frozen=True, eq=False)
class ParetoUniform(Family[Largest]):
    """upper ~ Pareto(shape, minimum), x ~ Uniform(0, upper). The posterior is Pareto(shape + n, max(minimum, x))."""

    shape: Array
    minimum: Array
    statistics_type = Largest

    def __post_init__(self) -> None:
        validate(self, shape=inputs.positive, minimum=inputs.positive)

    def _summarise(self, data: Any) -> Largest:  # type: ignore[override]
        x = np.atleast_1d(inputs.non_negative("data", data))
        return Largest(np.asarray(x.shape[-1]), x.max(-1, initial=0))

    def _update(self, statistics: Largest) -> Self:
        inputs.aligned(shape=self.shape, data=statistics.maximum)
        return type(self)(self.shape + statistics.n, np.maximum(self.minimum, statistics.maximum))

    def marginals(self) -> dict[str, Any]:
        return {"upper": stats.pareto(self.shape, scale=self.minimum)}

    def log_density(self, point: Point) -> Array:
        x = point["upper"]
        return np.where(x >= self.minimum, np.log(self.shape / x) - self.shape * np.log(x / self.minimum), -np.inf)

    def centre(self) -> Point:
        return {"upper": self.minimum * 2 ** (1 / self.shape)}

    def mode(self) -> Point:
        return {"upper": self.minimum}

    def predictive(self) -> Any:  # type: ignore[override]
        """Uniform up to the minimum, with a Pareto tail beyond it."""
        if np.ndim(self.shape):
            raise InputError("The Pareto-Uniform predictive is given for one group at a time.")
        weights = np.array([self.shape, 1]) / (self.shape + 1)
        # The uniform part stops just short, so that the two do not both claim the point where they meet.
        return mixture(weights, [stats.uniform(0, np.nextafter(self.minimum, 0)), self.marginals()["upper"]])
