"""A claim about an angle, on the turn from −π to π that PyMC uses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.inputs import Array


def _about(centre: Any, x: Any) -> Array:
    """The same angle, within half a turn of `centre`."""
    return centre + (x - centre + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Wrapped:
    """Marginals that were given on any one turn, as SciPy gives a von Mises about its `loc`."""

    given: Any

    @cached_property
    def centre(self) -> Array:
        low, high = self.given.support()
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(high - low), (low + high) / 2, self.given.ppf(0.5))

    @cached_property
    def _below_seam(self) -> Array:
        return self.given.cdf(_about(self.centre, -np.pi))

    def cdf(self, x: Array) -> Array:
        return (self.given.cdf(_about(self.centre, x)) - self._below_seam) % 1

    def ppf(self, q: Array) -> Array:
        return _about(0, self.given.ppf((q + self._below_seam) % 1))

    def support(self) -> tuple[Array, Array]:
        return np.full(self.centre.shape, -np.pi), np.full(self.centre.shape, np.pi)

    def stats(self, moments: str) -> tuple[float, ...]:
        """An angle's moments depend on where the circle is cut."""
        return np.nan, np.nan, np.nan


def on_circle(claimed: Distribution) -> Distribution:
    if claimed.marginals is None or claimed.event_ndim:
        return claimed
    marginals = Wrapped(claimed.marginals)
    remake = claimed.remake
    return replace(
        claimed,
        logpdf=lambda x: np.where(np.abs(x) <= np.pi, claimed.logpdf(_about(marginals.centre, x)), -np.inf),
        marginals=marginals,
        remake=remake and (lambda **values: on_circle(as_distribution(remake(**values), ""))),
    )
