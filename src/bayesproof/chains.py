"""Autocorrelation and convergence of (chain, draw, ...) arrays.

The estimators are ArviZ's. They are computed for all columns at once, because its loop over
columns would cost more than the sampling does for large models.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from bayesproof.inputs import Array
from bayesproof.threads import in_blocks

_COLUMNS_AT_ONCE = 32


def _by_block[T](function: Callable[[Array], T], draws: Array) -> list[T]:
    """Apply to a few columns at a time, as (column, half chain, draw) arrays that stay in the cache."""
    flat, half = draws.reshape(*draws.shape[:2], -1), draws.shape[1] // 2

    def run(columns: slice) -> T:
        block = flat[..., columns].transpose(2, 0, 1)
        return function(np.concatenate([block[..., :half], block[..., -half:]], axis=1, dtype=float).copy())

    return in_blocks(run, flat.shape[-1], _COLUMNS_AT_ONCE)


def _variances(halves: Array) -> tuple[Array, Array]:
    """Within chains, and pooled over them."""
    n = halves.shape[-1]
    within = halves.var(-1, ddof=1).mean(-1)
    return within, within * (n - 1) / n + halves.mean(-1).var(-1, ddof=1)


def _ess(halves: Array, within: Array, pooled: Array) -> Array:
    _, chains, n = halves.shape
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(halves - halves.mean(-1, keepdims=True), length)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), length)[:, : n - n % 2] / n
    rho = 1 - (within[:, None] - autocovariance) / np.where(pooled > 0, pooled, 1)[:, None]
    rho[:, 0] = 1
    # Geyer's initial monotone sequence.
    pairs = np.minimum.accumulate(rho[:, ::2] + rho[:, 1::2], axis=1).clip(0)
    time = np.maximum(2 * pairs.sum(1) - 1, 1 / np.log10(chains * n))
    return chains * n / np.where(pooled > 0, time, 1)


def ess(draws: Array) -> Array:
    """Effective sample size for the mean of each column."""
    return np.concatenate(_by_block(lambda halves: _ess(halves, *_variances(halves)), draws)).reshape(draws.shape[2:])


def mcse(draws: Array) -> Array:
    """Monte Carlo standard error of the mean of each column."""
    return draws.std((0, 1), ddof=1) / np.sqrt(ess(draws))


def _rhat(within: Array, pooled: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(pooled > 0, np.sqrt(pooled / within), 1.0)


@dataclass(frozen=True)
class Winsoriser:
    """Standardises columns by their quantiles and clips them, so that heavy tails cannot dominate."""

    centre: Array
    scale: Array

    @classmethod
    def fit(cls, draws: Array) -> "Winsoriser":
        flat = draws.reshape(-1, draws.shape[-1])
        ordered = np.sort(flat[:: max(1, len(flat) // 1000)].T)
        low, centre, high = (ordered[:, int(q * ordered.shape[1])] for q in (0.16, 0.5, 0.84))
        return cls(centre, np.where(high > low, (high - low) / 2, 1.0))

    def __call__(self, draws: Array) -> Array:
        return np.clip((draws - self.centre) / self.scale, -3, 3)


@dataclass(frozen=True)
class Mixing:
    """For each column, the worse of split R-hat for location and for spread, and the effective sample size."""

    rhat: Array
    ess: Array

    @classmethod
    def of(cls, draws: Array) -> "Mixing":
        def measure(halves: Array) -> Array:
            bounded = Winsoriser.fit(halves.T)(halves.T).T
            location, spread = _variances(bounded), _variances(np.abs(bounded))
            return np.array([np.maximum(_rhat(*location), _rhat(*spread)), _ess(bounded, *location)])

        return cls(*np.hstack(_by_block(measure, draws)))

    def fault(self, names: list[str], max_rhat: float, min_ess: float) -> str | None:
        """A sentence on the worst column, if it is past either limit."""
        worst, slowest = int(self.rhat.argmax()), int(self.ess.argmin())
        if not self.rhat[worst] <= max_rhat:
            return f"the chains have not converged on `{names[worst]}` (R-hat {self.rhat[worst]:.2f})"
        if self.ess[slowest] < min_ess:
            return f"`{names[slowest]}` has only {self.ess[slowest]:.0f} effective draws"
        return None
