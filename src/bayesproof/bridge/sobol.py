"""Independent scramblings of one Sobol sequence.

Each scrambling gives an unbiased estimate, and their spread gives an honest error. SciPy's own
scrambling is slow to set up in many dimensions and gives errors with very heavy tails, so the
digits are permuted here in Owen's nested manner, by a hash.
"""

import numpy as np
from numba import njit
from scipy.stats import qmc

from bayesproof.inputs import Array
from bayesproof.numba_cache import cached_njit

MAX_DIMENSION = qmc.Sobol.MAXDIM
_ROUNDS = 3


class ScrambledSobol:
    def __init__(self, dimension: int, replicates: int, rng: np.random.Generator) -> None:
        self._sequence = qmc.Sobol(dimension, scramble=False, bits=32)
        self._keys = rng.integers(2**32, size=(replicates, 2 * _ROUNDS, dimension), dtype=np.uint32)

    def advance(self, count: int) -> Array:
        """The next points as integers, to be passed to `scramble` on any thread."""
        # In two parts, as SciPy warns if the very first count is not a power of two.
        points = np.vstack([self._sequence.random(1), self._sequence.random(count - 1)])
        return (points * 2.0**32).astype(np.uint32)

    def scramble(self, points: Array) -> Array:
        """(replicate, point, dimension) uniforms in the open unit cube."""
        return _scramble(points, self._keys)


@njit(inline="always")
def _reversed_bits(x: np.uint32) -> np.uint32:
    x = np.uint32(((x >> 1) & 0x55555555) | ((x & 0x55555555) << 1))
    x = np.uint32(((x >> 2) & 0x33333333) | ((x & 0x33333333) << 2))
    x = np.uint32(((x >> 4) & 0x0F0F0F0F) | ((x & 0x0F0F0F0F) << 4))
    x = np.uint32(((x >> 8) & 0x00FF00FF) | ((x & 0x00FF00FF) << 8))
    return np.uint32((x >> 16) | (x << 16))


@cached_njit(nogil=True)
def _scramble(points: Array, keys: Array) -> Array:
    uniforms = np.empty((len(keys), points.shape[0], points.shape[1]))
    for r in range(len(keys)):
        for i in range(points.shape[0]):
            for j in range(points.shape[1]):
                # Sums and even products carry only upwards, so with the bits reversed each digit's
                # flip depends on the digits before it alone.
                x = _reversed_bits(points[i, j])
                for k in range(_ROUNDS):
                    x = np.uint32(x + keys[r, 2 * k, j])
                    x = np.uint32(x ^ np.uint32(x * np.uint32(keys[r, 2 * k + 1, j] << 1)))
                uniforms[r, i, j] = (_reversed_bits(x) + 0.5) / 2.0**32
    return uniforms
