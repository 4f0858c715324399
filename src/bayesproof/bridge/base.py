"""The points that are pushed through the flow: mostly normal, with a few scouts for what the draws did not show.

A flow fitted to n draws is a guess wherever the posterior has under 1 / n of its mass. One kind of
scout has any radius, for tails that are heavy or light in all directions at once. The other has one
coordinate far out, as a group scale is at the end of a funnel, and the rest at about their usual radius.
"""

from collections.abc import Callable

import numpy as np
from numba import njit
from scipy import special

from bayesproof.bridge.sobol import ScrambledSobol
from bayesproof.bridge.solver import REPLICATES
from bayesproof.bridge.target import Sample, log_standard_normal
from bayesproof.inputs import Array
from bayesproof.numba_cache import cached_njit

_NORMAL = 16
#: Each replicate grows by this many points at a time: the normal ones, and a scout of each kind.
UNIT = _NORMAL + 2
# The logistic scales of the first kind's log radius, and of the log of a far coordinate's distance past `_FAR`.
_ANY_RADIUS, _DISTANCE = 0.5, 0.6
_FAR, _MEDIAN_DISTANCE = 2.5, 1.5


class Base:
    def __init__(self, draws: Sample, rng: np.random.Generator) -> None:
        """Half of the far scouts go along the coordinates in which `draws`, behind the flow, fit worst."""
        self.dimension = d = draws.x.shape[1]
        misfit = np.nan_to_num(np.minimum(draws.misfit**2, 100).mean(0)) ** 2 + 1e-30
        self._chances = (1 / d + misfit / misfit.sum()) / 2
        # A little wider than a normal's own log radius, which varies most in few dimensions.
        self._usual_radius = 0.15 + 0.85 / max(d - 1, 1)
        self._normal, self._scouts = (ScrambledSobol(size, REPLICATES, rng) for size in (d, d + 3))

    def reserve(self, units: int) -> Callable[[], Array]:
        """Take the next points of the sequences now; the result makes them, by replicate, on any thread."""
        normal, scouts, d = self._normal.advance(units * _NORMAL), self._scouts.advance(units), self.dimension

        def make() -> Array:
            u = self._scouts.scramble(scouts)
            radius, distance, side = special.logit(u[..., :1]), special.logit(u[..., 1:2]), 2 * u[..., 2:3] % 1
            direction = special.ndtri(u[..., 3:])
            is_far = np.arange(d) == np.searchsorted(self._chances.cumsum()[:-1], side)
            far = np.where(u[..., 2:3] < 0.5, -1, 1) * (_FAR + _MEDIAN_DISTANCE * np.exp(_DISTANCE * distance))
            rest = _at_radius(direction * ~is_far, np.sqrt(d - 1) * np.exp(self._usual_radius * radius))
            kinds = _at_radius(direction, np.sqrt(d) * np.exp(_ANY_RADIUS * radius)), np.where(is_far, far, rest)
            return np.concatenate([special.ndtri(self._normal.scramble(normal)), *kinds], axis=1)

        return make

    def log_density(self, z: Array) -> tuple[Array, Array]:
        """That of all the points, and that of a standard normal."""
        normal = log_standard_normal(z)
        spheres = [np.log(2) + m / 2 * np.log(np.pi) - special.gammaln(m / 2) for m in (z.shape[1], z.shape[1] - 1)]
        return _log_mixture(z, normal, np.log(self._chances), self._usual_radius, *spheres), normal


def _at_radius(direction: Array, radius: Array) -> Array:
    return direction * (radius / (np.linalg.norm(direction, axis=-1, keepdims=True) + 1e-300))


@njit(inline="always", error_model="numpy")
def _log_logistic(value: float, scale: float) -> float:
    size = abs(value) / scale
    return -size - np.log(scale * (1 + np.exp(-size)) ** 2)


@njit(inline="always", error_model="numpy")
def _log_shell(squares: float, dimension: int, scale: float, log_sphere: float) -> float:
    """The density of a point in any direction whose log radius is logistic."""
    if dimension == 0:
        return 0.0
    log_radius = np.log(max(squares, 1e-300)) / 2
    return _log_logistic(log_radius - np.log(dimension) / 2, scale) - dimension * log_radius - log_sphere


@cached_njit(nogil=True, error_model="numpy")
def _log_mixture(
    z: Array, normal: Array, log_chances: Array, usual_radius: float, log_sphere: float, log_lesser_sphere: float
) -> Array:
    result, d = np.empty(len(z)), z.shape[1]
    for i in range(len(z)):
        squares = 0.0
        for j in range(d):
            squares += z[i, j] ** 2
        total = np.logaddexp(normal[i] + np.log(_NORMAL), _log_shell(squares, d, _ANY_RADIUS, log_sphere))
        for j in range(d):
            if abs(z[i, j]) > _FAR:
                log_distance = np.log(abs(z[i, j]) - _FAR)
                along = _log_logistic(log_distance - np.log(_MEDIAN_DISTANCE), _DISTANCE) - log_distance - np.log(2)
                across = _log_shell(squares - z[i, j] ** 2, d - 1, usual_radius, log_lesser_sphere)
                total = np.logaddexp(total, log_chances[j] + along + across)
        result[i] = total - np.log(UNIT)
    return result
