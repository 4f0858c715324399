"""Find a density's mass by moving a population to it from the prior, with no gradients."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesproof.errors import UnreliableEstimateError
from bayesproof.inputs import Array

type LogDensity = Callable[[Array], Array]

_PARTICLES = 2000
_MAX_STAGES = 300
_KEPT_ESS = 0.7
#: Of the Student t that the particles start from, whose tails reach where the data contradict the prior.
_FREEDOM = 3


def search(log_density: LogDensity, log_prior: LogDensity | None, prior_rows: Array, rng: np.random.Generator) -> Array:
    """Rows that are spread roughly as the density is: good enough to start from, not to estimate with.

    One population starts from the prior, if `prior_rows` are draws of `log_prior`. Another starts from a Student t.
    """
    low, centre, high = np.quantile(prior_rows, [0.16, 0.5, 0.84], axis=0)
    scale = np.where(high > low, (high - low) / 2, 1)

    def log_student(rows: Array) -> Array:
        return -(_FREEDOM + 1) / 2 * np.log1p(((rows - centre) / scale) ** 2 / _FREEDOM).sum(1)

    starts: list[tuple[LogDensity, Array]] = [
        (log_student, centre + scale * rng.standard_t(_FREEDOM, (_PARTICLES, len(centre))))
    ]
    if log_prior is not None:
        starts.append((log_prior, np.resize(prior_rows, (_PARTICLES, len(centre)))))
    found = [rows for log_base, x in starts if (rows := _moved(log_density, log_base, x, rng)) is not None]
    if not found:
        raise UnreliableEstimateError("Sequential Monte Carlo could not reach the posterior from the prior.")
    return np.vstack(found)


@np.errstate(all="ignore")
def _moved(log_density: LogDensity, log_base: LogDensity, x: Array, rng: np.random.Generator) -> Array | None:
    def log_densities(rows: Array) -> tuple[Array, Array]:
        base = log_base(rows)
        ratio = log_density(rows) - base
        return base, np.where(ratio < np.inf, ratio, -np.inf)

    base, ratio = log_densities(x)
    beta = 0.0
    for _ in range(_MAX_STAGES):
        if np.isfinite(ratio).sum() < 5:
            break
        step = _next_step(ratio[np.isfinite(ratio)], 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        kept = rng.choice(_PARTICLES, _PARTICLES, p=special.softmax(step * ratio))
        x, base, ratio = x[kept], base[kept], ratio[kept]
        for _ in range(min(8 + 2 * x.shape[1], 60)):
            proposed = x + _differences(x, rng)
            new_base, new_ratio = log_densities(proposed)
            moved = new_base - base + beta * (new_ratio - ratio) > -rng.exponential(size=_PARTICLES)
            x[moved], base[moved], ratio[moved] = proposed[moved], new_base[moved], new_ratio[moved]
        if beta == 1:
            return x
    return None


def _next_step(log_ratios: Array, remaining: float) -> float:
    steps = remaining * 0.7 ** np.arange(400)
    # Particles far below the rest are lost at any step, and must not set its size.
    gaps = log_ratios[log_ratios >= np.quantile(log_ratios, 0.1)] - log_ratios.max()
    for step in steps:
        weights = np.exp(step * gaps)
        if weights.mean() ** 2 >= _KEPT_ESS * (weights**2).mean():
            break
    return float(step)


def _differences(x: Array, rng: np.random.Generator) -> Array:
    """Differential evolution (ter Braak 2006): steps of many lengths, in all the coordinates or in a few."""
    count, size = x.shape
    share = rng.choice([1, min(1, 1.5 / size)], (count, 1))
    lengths = np.minimum(1, 3 * 10 ** rng.uniform(-1.3, 0, (count, 1)) / np.sqrt(share * size))
    return lengths * (rng.random(x.shape) < share) * (x[rng.permutation(count)] - x[rng.permutation(count)])
