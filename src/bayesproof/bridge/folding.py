"""Integrate over one copy of a region that repeats: one labelling of a mixture, one turn of an angle."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from bayesproof.bridge.target import Target
from bayesproof.inputs import Array

_CHECKING_NANOSECONDS = 1e7
#: Nats below the top at which a density underflows.
_UNDERFLOW = 700


@dataclass(frozen=True)
class Folded:
    """A target on one region, with the same integral as the whole, and the map of any point into that region."""

    target: Target
    fold: Callable[[Array], Array] = lambda rows: rows
    notes: tuple[str, ...] = ()
    #: From draws that may have kept to some copies of the region, draws that give each copy its due.
    spread: Callable[[Array, np.random.Generator], Array] = lambda rows, rng: rows

    def draws(self, draws: Array) -> Array:
        return self.fold(draws.reshape(-1, draws.shape[-1])).reshape(draws.shape)


def wrap_angles(target: Target, columns: Array, rows: Array) -> Folded:
    """Keep the one turn that is centred on the draws."""
    if not len(columns):
        return Folded(target)
    centre = np.angle(np.exp(1j * rows[:, columns]).mean(0))

    def evaluate(x: Array) -> tuple[Array, Array | None]:
        values, gradients = target.evaluate(x)
        return np.where((np.abs(x[:, columns] - centre) <= np.pi).all(1), values, -np.inf), gradients

    def fold(x: Array) -> Array:
        wrapped = x.copy()
        wrapped[:, columns] = centre + (x[:, columns] - centre + np.pi) % (2 * np.pi) - np.pi
        return wrapped

    return Folded(replace(target, evaluate=evaluate), fold)


def generate_group(generators: list[sparse.csr_array], limit: int, size: int) -> list[sparse.csr_array] | None:
    """All products of the generators, the identity first; None if there are more than `limit`."""
    # Whole numbers, so that rounding cannot make two equal elements look different.
    marker = np.random.default_rng(0).integers(2**20, size=size).astype(float)
    group, seen = [sparse.eye_array(size, format="csr")], {int(marker @ np.arange(1, size + 1) * 8): [marker]}
    for element in group:
        for generator in generators:
            image = generator @ (element @ marker)
            bucket = seen.setdefault(round(image @ np.arange(1, size + 1) * 8), [])
            if not any(np.allclose(image, other) for other in bucket):
                bucket.append(image)
                group.append(generator @ element)
        if len(group) > limit:
            return None
    return group


def fold_group(inner: Folded, group: list[sparse.csr_array], rows: Array, is_exact: bool, note: str) -> Folded:
    """Sum the density over the group, on the region of points nearer to the draws than any of their images.

    Any finite group of linear maps preserves the integral in this way. If the density `is_exact`ly
    invariant, the sum is one term times the size of the group.
    """
    target, rng = inner.target, np.random.default_rng(0)

    def nearest(x: Array, directions: Array) -> Array:
        step = max(1, 2_000_000 // len(group))
        return np.concatenate([(x[i : i + step] @ directions).argmax(1) for i in range(0, len(x), step)])

    def moved(x: Array, directions: Array) -> Array:
        return _mapped(x, group, nearest(x, directions))

    rows = inner.fold(rows)
    centre, variance = rows[target.evaluate(rows[::20])[0].argmax() * 20], np.diff(rows, axis=0).var(0) + 1e-200
    for _ in range(6):
        # The jitter breaks ties, which would make the region more than one copy.
        away = centre - sum(element @ centre for element in group) / len(group)
        direction = (away + 1e-6 * np.sqrt(variance) * rng.standard_normal(len(centre))) / variance
        directions = np.column_stack([element.T @ direction for element in group])
        folded = moved(rows, directions)
        centre, variance = folded.mean(0), folded.var(0)

    def evaluate(x: Array) -> tuple[Array, Array | None]:
        values, gradients = target.evaluate(x)
        if is_exact:
            values = values + np.log(len(group))
        else:
            others = [target.evaluate(np.ascontiguousarray(x @ element.T)) for element in group[1:]]
            each = np.array([values, *(value for value, _ in others)])
            values = special.logsumexp(each, axis=0)
            if gradients is not None:
                slopes = [
                    gradients,
                    *(g @ element for (_, g), element in zip(others, group[1:], strict=True)),
                ]
                gradients = np.einsum("gn,gnd->nd", np.exp(each - values), np.nan_to_num(slopes))
        return np.where(nearest(x, directions) == 0, values, -np.inf), gradients

    def spread(x: Array, rng: np.random.Generator) -> Array:
        x = inner.fold(x)
        if is_exact:
            return _mapped(x, group, rng.integers(len(group), size=len(x)))
        heights = np.column_stack([target.evaluate(np.ascontiguousarray(x @ element.T))[0] for element in group])
        kept, elements = _weighed_images(heights, nearest(x, directions), rng)
        return _mapped(x[kept], group, elements)

    cost = target.cost * (1 if is_exact else len(group)) + 0.1 * directions.size + 2 * len(group)
    summed = replace(target, evaluate=evaluate, cost=cost)
    return Folded(summed, lambda x: moved(inner.fold(x), directions), (note,), spread)


def _mapped(x: Array, group: list[sparse.csr_array], elements: Array) -> Array:
    result = x.copy()
    for index in np.unique(elements):
        result[elements == index] = x[elements == index] @ group[index].T
    return result


def _weighed_images(heights: Array, regions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Which draws to take, in order, and which image of each; from log densities by draw and image, its own first.

    The draws in one region follow the density there, so those ratios to their own weigh all of their images.
    """
    heights = np.where(heights < np.inf, heights, -np.inf)
    weights = special.logsumexp(heights, axis=1) - heights[:, 0]
    for region in np.unique(regions):
        weights[regions == region] = special.softmax(weights[regions == region]) * (regions == region).mean()
    kept = np.searchsorted(weights.cumsum()[:-1], (np.arange(len(weights)) + rng.random()) / len(weights))
    return kept, (heights[kept] + rng.gumbel(size=heights.shape)).argmax(1)


@np.errstate(all="ignore")
def keeps_mass(
    whole: Target, folded: Target, group: list[sparse.csr_array], is_exact: bool, x: Array, rng: np.random.Generator
) -> bool:
    """Whether the two targets have the same sum over all the images of each point, and so the same integral."""
    values = whole.evaluate(x)[0]
    top = np.max(values, where=np.isfinite(values), initial=-np.inf)

    def agree(a: Array, b: Array, points: Array) -> bool:
        a, b = (np.where(side < np.inf, side, -np.inf) for side in (a, b))
        depths, gaps = (top - np.maximum(a, b)).clip(0), np.abs(a - b)
        # Far down, one order of the terms may overflow where another does not.
        differ = (gaps > 1e-6 * (1 + depths) + 100 * whole.rounding) & (np.isfinite(gaps) | (depths < _UNDERFLOW))
        return not differ.any() or bool((gaps[differ] <= whole.rounding_at(points[differ])).all())

    if is_exact:
        images = np.array(
            [group[index] @ point for index, point in zip(rng.integers(len(group), size=len(x)), x, strict=True)]
        )
        if not agree(values, whole.evaluate(images)[0], x):
            return False
    few = x[: int(np.clip(_CHECKING_NANOSECONDS / (len(group) * folded.cost), 3, len(x)))]
    images = np.vstack([few @ element.T for element in group])
    sums = [special.logsumexp(target.evaluate(images)[0].reshape(len(group), -1), axis=0) for target in (whole, folded)]
    return agree(sums[0], sums[1], few)
