"""What all conjugate families share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

from bayesproof import inputs
from bayesproof.errors import ImproperPriorError, InputError
from bayesproof.inputs import Array

type Point = dict[str, Array]


class Statistics(ABC):
    """All that a likelihood needs to know of its data."""

    @abstractmethod
    def log_likelihood(self, point: Point) -> Array: ...

    @abstractmethod
    def ml(self) -> Point:
        """The maximum-likelihood estimate; NaN where the data give none."""


class Family[S: Statistics](ABC):
    """A prior and its likelihood. A posterior is another member of the same family.

    `data` is raw observations along the last axis, with groups on any axes before it, or the
    family's sufficient statistics. Hyperparameters broadcast against the groups.
    """

    statistics_type: ClassVar[type]

    @abstractmethod
    def _summarise(self, data: Any, **known: Any) -> S: ...

    @abstractmethod
    def _update(self, statistics: S) -> Self: ...

    @abstractmethod
    def marginals(self) -> dict[str, Any]:
        """A frozen SciPy distribution for each parameter."""

    @abstractmethod
    def log_density(self, point: Point) -> Array:
        """The joint log density of the parameters."""

    @abstractmethod
    def centre(self) -> Point:
        """A point in the bulk of the distribution, never on its boundary."""

    @abstractmethod
    def mode(self) -> Point:
        """The joint mode, which for a posterior is the MAP estimate; NaN where there is none."""

    @abstractmethod
    def predictive(self, *known: Any, **named: Any) -> Any:
        """The distribution of one new observation."""

    @property
    def is_proper(self) -> bool:
        return True

    def statistics(self, data: Any, **known: Any) -> S:
        """The sufficient statistics of `data`."""
        if not isinstance(data, Statistics):
            return self._summarise(data, **known)
        if not isinstance(data, self.statistics_type) or known:
            raise InputError(f"`data` must be raw observations, or {self.statistics_type.__name__} alone.")
        return data  # type: ignore[return-value]

    def update(self, data: Any, **known: Any) -> Self:
        """The posterior. Updating in several steps gives the same result as in one."""
        return self._update(self.statistics(data, **known))

    def ml(self, data: Any, **known: Any) -> Point:
        """The maximum-likelihood estimate."""
        return self.statistics(data, **known).ml()

    def log_evidence(self, data: Any, **known: Any) -> Array:
        """log p(data), as likelihood × prior / posterior at the posterior's centre."""
        statistics = self.statistics(data, **known)
        posterior = self._update(statistics)
        return (self.log_occam_factor(posterior) + statistics.log_likelihood(posterior.centre()))[()]

    def log_occam_factor(self, posterior: Self) -> Array:
        """log prior − log posterior at the posterior's centre: what the evidence charges for fitting."""
        self._require_proper("evidence")
        centre = posterior.centre()
        return self.log_density(centre) - posterior.log_density(centre)

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        """Independent joint draws, on a new first axis."""
        rng = inputs.generator(random_seed)
        centre = self.centre()
        return {
            name: marginal.rvs(size=(size, *np.shape(centre[name])), random_state=rng)
            for name, marginal in self.marginals().items()
        }

    def _require_proper(self, wanted: str) -> None:
        if not self.is_proper:
            raise ImproperPriorError(
                f"This {type(self).__name__} is improper, so it has no {wanted}. With enough data its "
                "posterior and predictive exist; an evidence needs a proper prior."
            )


def validate(record: Any, **checks: Callable[[str, Any], Array]) -> None:
    """Replace the named fields of a frozen dataclass by checked arrays of one shape."""
    checked = {f.name: checks[f.name](f.name, getattr(record, f.name)) for f in fields(record) if f.name in checks}
    for name, array in zip(checked, inputs.aligned(**checked), strict=True):
        object.__setattr__(record, name, array[()])
