"""Data that a location can fit exactly, such as a group of tied readings, may have an infinite evidence.

As their noise s vanishes, n values give a factor s⁻ⁿ, and the k parameters that they pin down take back only sᵏ.
Chains seldom go there, so it is read from the graph.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor.tensor as pt
from scipy import linalg, optimize

from bayesproof.errors import ImproperPriorError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows, values_or_nan
from bayesproof.graph.pinning import Reading, reading_of
from bayesproof.graph.reference import total
from bayesproof.inputs import Array

#: With more data than this on one scale, an exact fit is the only place where chains go.
_MOST_FITTED = 1000
#: Data times parameters.
_MOST_WORK = 20_000_000
#: Relative to its own size, a smaller vector is rounding error.
_ROUNDING = 1e-9
#: Of a scale's unconstrained value, on the way to no noise.
_STEPS = np.arange(80.0)
#: A power law's exponent is steady to within this.
_STRAIGHT = 0.005


@dataclass(frozen=True)
class Ray:
    """Rows of the model's values that fit some data exactly, with less and less noise."""

    rows: Array
    #: (row, datum)
    misfit: Array
    noise: Array
    #: How many directions the data pin down.
    pinned: int
    observed: str
    scale: str

    @property
    def cause(self) -> str:
        return (
            f"The model can fit {self.noise.shape[1]} values of `{self.observed}` exactly, as when they are tied, and "
            f"`{self.scale}` can take their noise to zero"
        )

    def log_masses(self, plain: Density, steps: Array, rows: Array) -> Array:
        """Roughly, what each of these steps holds, at these rows for them."""
        terms = total([plain.declared.terms[name] for name in plain.terms])
        heights = values_or_nan(terms, plain.declared.given, plain.declared.split(rows))
        return heights + self.pinned * np.log(self.noise[steps, 0])


@np.errstate(all="ignore")
def refuse_if_fitted_exactly(plain: Density) -> None:
    start = plain.declared.start + _is_real(plain) * np.random.default_rng(0).uniform(-0.3, 0.3, plain.declared.size)
    for ray in rays(plain, _with_unknown_noise(plain), start, _all_if_few):
        if _is_endless(plain, ray):
            raise ImproperPriorError(
                f"The evidence is infinite. {ray.cause}. Keep the noise from zero, by an inverse Gamma prior or a "
                "bound; or model the rounding of the data."
            )


def rays(plain: Density, readings: list[Reading], start: Array, choose: Callable[[Array], Array]) -> Iterator[Ray]:
    """One for each scale that has one. Given the misfits at `_with_steps` of its data, `choose` picks those to fit."""
    declared, is_real = plain.declared, _is_real(plain)
    sizes = [one.observed.data.size for one in readings]
    if not 0 < sum(sizes) * declared.size <= _MOST_WORK:
        return
    parts = zip(*((one.data - one.location, one.noise) for one in readings), strict=True)
    graphs = declared.in_values([pt.concatenate(part) for part in parts])

    def misfits_and_noises(rows: Array) -> list[Array]:
        return evaluate_rows(graphs, declared.given, declared.split(rows))

    def misfits_of(data: Array, rows: Array) -> Array:
        return misfits_and_noises(rows)[0][:, data]

    misfits, noises = misfits_and_noises(_with_steps(start, is_real))
    for column in np.flatnonzero((noises[1:] != noises[0]).any(1)):
        own = np.flatnonzero(noises[1 + column] != noises[0])
        if not np.isfinite(misfits[:, own]).all() or not len(own := own[choose(misfits[:, own])]):
            continue
        if fit := _exact_fit(partial(misfits_of, own), start, is_real, misfits[:, own]):
            point, pinned = fit
            way = np.sign(noises[0, own[0]] - noises[1 + column, own[0]]) * np.eye(1, declared.size, column)
            rows = point + _STEPS[:, None] * way
            # A few rows at a time, as the data that are not fitted may be many.
            chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * sum(sizes) // _MOST_WORK))
            left, noise = np.hstack([[x[:, own] for x in misfits_and_noises(chunk)] for chunk in chunks])
            observed = readings[np.searchsorted(np.cumsum(sizes), own[0], "right")].observed
            yield Ray(rows, left, noise, pinned, observed.name, declared.column_names[column])


def _is_real(plain: Density) -> Array:
    declared = plain.declared
    return np.concatenate([np.full(len(declared.start[f.columns]), not f.is_discrete) for f in declared.free])


def _all_if_few(misfits: Array) -> Array:
    return np.full(misfits.shape[1], misfits.shape[1] <= _MOST_FITTED)


def _with_unknown_noise(plain: Density) -> list[Reading]:
    declared, found = plain.declared, []
    for observed in declared.observed:
        if observed.name in plain.terms and (reading := reading_of(observed)):
            scales = sum(len(declared.start[free.columns]) for free in declared.used_by(reading.noise))
            if scales > 1 or (scales == 1 and observed.data.size <= _MOST_FITTED):
                found.append(reading)
    return found


def _with_steps(point: Array, is_real: Array) -> Array:
    """The point, and then a row for a step along each coordinate."""
    return point + np.vstack([np.zeros(len(point)), np.diag(is_real)])


def _exact_fit(
    misfits_at: Callable[[Array], Array], start: Array, is_real: Array, misfits: Array
) -> tuple[Array, int] | None:
    """A point with no misfit, and how many directions that pins down; if those are fewer than the data."""
    slopes = misfits[1:] - misfits[0]
    moves, sizes = slopes.any(1), np.linalg.norm(slopes, axis=1, keepdims=True)
    span = linalg.orth((slopes[moves] / sizes[moves]).T, _ROUNDING)
    rest, pinned = misfits[0] - span @ (misfits[0] @ span), span.shape[1]
    if pinned == len(rest) or np.linalg.norm(rest) > _ROUNDING * np.linalg.norm(misfits[0]):
        return None
    if not pinned:
        return start, 0
    axes, unit = np.eye(len(start))[moves], np.abs(misfits[0]).max()
    found = optimize.least_squares(
        lambda step: misfits_at((start + step @ axes)[None])[0] / unit,
        np.zeros(len(axes)),
        x_scale="jac",
        xtol=1e-15,
        gtol=None,
        max_nfev=200,
    )
    point = start + found.x @ axes
    # A fit that is reached only at the end of a parameter's range has no slope left.
    there = misfits_at(_with_steps(point, is_real))
    is_inside = np.linalg.matrix_rank((there[1:] - there[0])[moves] / sizes[moves], 1e-6) == pinned
    return (point, pinned) if is_inside else None


def _is_endless(plain: Density, ray: Ray) -> bool:
    """Whether the noise goes on falling, and each step holds as much mass as the last."""
    # Floats fit only so closely.
    steps = np.flatnonzero((np.abs(ray.misfit) < 1e-6 * ray.noise).all(1))[-4:]
    noise = ray.noise[steps, 0]
    if len(steps) < 4 or not (noise[1:] < 0.9 * noise[:-1]).all():
        return False
    slopes = np.diff(ray.log_masses(plain, steps, ray.rows[steps]))
    return bool(np.ptp(slopes) < _STRAIGHT and slopes[-1] > -_STRAIGHT)
