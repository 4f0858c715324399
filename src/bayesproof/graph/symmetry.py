"""Find relabellings and sign flips that lead from the chains' mode to another like it.

Candidates come from `relabelling`. The density decides among them, so the way in which a
mixture is written does not matter.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, combinations, compress, islice

import numpy as np
from scipy import sparse

from bayesproof.bridge import checks
from bayesproof.bridge.folding import Folded, fold_group, generate_group, keeps_mass, wrap_angles
from bayesproof.bridge.target import Target
from bayesproof.errors import UnsupportedModelError
from bayesproof.graph import relabelling
from bayesproof.graph.certificate import mismatch
from bayesproof.graph.density import Density
from bayesproof.graph.probes import from_prior, strayed
from bayesproof.graph.rewrites import Rewrite
from bayesproof.graph.variables import Free, listed
from bayesproof.inputs import Array

_MAX_EXACT_GROUP = 5040
_MAX_INEXACT_GROUP = 120
_MAX_CANDIDATES = 600
_PROBES = 100

type LogDensity = Callable[[Array], Array]


@dataclass(frozen=True)
class Folding:
    """A target with the same integral as `density`, and draws of it by chain, in that density's coordinates."""

    density: Density
    target: Target
    draws: Array
    notes: tuple[str, ...] = ()
    #: The variables whose labels or signs were summed over.
    relabelled: tuple[str, ...] = ()
    #: Maps any rows into the region where the target lives.
    fold: Callable[[Array], Array] = lambda rows: rows
    #: If there are labellings, gives rows like the draws in which each has its due.
    spread: Callable[[np.random.Generator], Array] | None = None

    @property
    def rows(self) -> Array:
        return self.draws.reshape(-1, self.draws.shape[-1])


@dataclass(frozen=True)
class _Group:
    elements: list[sparse.csr_array]
    is_exact: bool
    touched: list[Free]

    @property
    def note(self) -> str:
        return f"All {len(self.elements)} labellings of {listed(self.touched)} were counted."


def _angles(density: Density) -> Array:
    columns = np.arange(len(density.columns))
    angles = [columns[density.slices[f]] for f in density.free if "circular" in f.transform_names]
    return np.concatenate([np.empty(0, int), *angles])


def wrap(density: Density, rows: Array) -> Folded:
    """The density on one turn of each angle."""
    return wrap_angles(density.target(rows[0]), _angles(density), rows)


def fold(density: Density, draws: Array) -> Folding:
    """The density on one turn of each angle and on one labelling; `draws` are by chain, in its coordinates.

    Turns and relabellings are linear only before a change of coordinates, so where there are any it is undone.
    """
    group = None
    if density.origin is not None:
        target, unchanged = density.target(draws[0, 0]), density.to_origin(draws)
        if not len(_angles(density)):
            group = _find_group(density.origin, density.at_origin, target.rounding, unchanged)
            if group is None:
                return Folding(density, target, draws)
        density, draws = density.origin, unchanged
    rows = draws.reshape(-1, draws.shape[-1])
    folded = wrap(density, rows)
    target = folded.target
    group = group or _find_group(density, lambda x: target.evaluate(x)[0], target.rounding, folded.draws(draws))
    if group:
        folded = _certified_folding(density, folded, group, rows)
    relabelled = tuple(free.name for free in group.touched) if group else ()
    spread = partial(folded.spread, rows) if group else None
    return Folding(density, folded.target, folded.draws(draws), folded.notes, relabelled, folded.fold, spread)


@np.errstate(all="ignore")
def _certified_folding(density: Density, inner: Folded, group: _Group, rows: Array) -> Folded:
    """A symmetry that is exact near the draws need not be elsewhere. Summing over the group assumes none."""
    rng = np.random.default_rng(0)
    typical = inner.fold(rows[rng.integers(len(rows), size=_PROBES)])
    prior = density.from_model(from_prior(density.declared, rng, _PROBES))
    points = np.stack([typical, prior, strayed(typical, rng, _PROBES)], axis=1).reshape(-1, rows.shape[1])
    # Ties would lie on the border of the region.
    points = points[np.isfinite(points).all(1)]
    points += 1e-3 * typical.std(0) * rng.standard_normal(points.shape)
    for is_exact in [True] * group.is_exact + [False] * (len(group.elements) <= _MAX_INEXACT_GROUP):
        folded = fold_group(inner, group.elements, rows, is_exact, group.note)
        if keeps_mass(inner.target, folded.target, group.elements, is_exact, points, rng):
            return folded
    folding = replace(density, rewrites=frozenset([Rewrite.RELABELLING]))
    raise mismatch(folding, f"one labelling of {listed(group.touched)} does not stand for the others")


@np.errstate(all="ignore")
def _find_group(density: Density, log_density: LogDensity, rounding: float, draws: Array) -> _Group | None:
    if Rewrite.RELABELLING in density.without:
        return None
    halves = [half for one in draws[:8] for half in np.array_split(one, 2)]
    mixed = relabelling.mixture_parameters(density)
    families = [
        *((moves, False) for moves in relabelling.exchanges(density, mixed)),
        *relabelling.flips(density, halves),
    ]
    candidates = list(_candidates(families, log_density, rounding, halves))
    if not candidates:
        return None
    means, sds = np.array([(half.mean(0), half.std(0)) for half in halves]).transpose(1, 2, 0)

    def distance(matrix: sparse.csr_array) -> Array:
        """For each half chain, by how many standard deviations the map moves it."""
        return (2 * np.abs(matrix @ means - means) / (sds + abs(matrix) @ sds + 1e-300)).max(0)

    exact = [c for c in candidates if c.is_exact and ((distance(c.matrix) > 1.5).any() or c.touched & mixed)]
    group = generate_group([c.matrix for c in exact], _MAX_EXACT_GROUP, len(means))
    near = []
    for candidate in (c for c in candidates if not c.is_exact and group and len(group) <= _MAX_INEXACT_GROUP):
        apart = np.min([distance(element @ candidate.matrix) for element in group or ()], axis=0)
        # Within one mode, a shift of k standard deviations spreads the log density by at least k.
        if ((apart > 3) & (candidate.change.std(1) < 0.3 * apart) & (candidate.change.max(1) > -12)).any():
            near.append(candidate)
    chosen = exact + near
    if near:
        group = generate_group([c.matrix for c in chosen], _MAX_INEXACT_GROUP, len(means))
    if not chosen:
        return None
    touched = sorted({free for candidate in chosen for free in candidate.touched}, key=lambda free: free.name)
    is_whole = not any(candidate.is_one_of_many for candidate in chosen)
    if (
        group
        and is_whole
        and not any(relabelling.is_labelled(free, [c.matrix for c in chosen], density) for free in touched)
    ):
        return _Group(group, not near, touched)
    is_apart = np.array([distance(c.matrix) > 1.5 for c in chosen])
    if (is_apart.mean(1) > 0.25).any():
        raise UnsupportedModelError(
            f"The posterior has more modes than can be summed, in which entries of {listed(touched)} trade places or "
            "signs, and the chains do not visit them all. If they are mere labels, fix one labelling with "
            "`transform=pm.distributions.transforms.ordered`, or signs with positive priors."
        )
    if is_apart.any():
        raise checks.bad_draws(
            f"a chain stays in a small part of the range that the rest cover in {listed(touched)}", None
        )
    return None


@dataclass(frozen=True)
class _Candidate:
    touched: set[Free]
    matrix: sparse.csr_array
    #: What the map does to the log density, at a few draws of each half chain.
    change: Array
    is_exact: bool
    #: It stands for others like it, along an axis too long to search.
    is_one_of_many: bool


def _candidates(
    families: list[tuple[list[relabelling.Move], bool]], log_density: LogDensity, rounding: float, halves: list[Array]
) -> Iterator[_Candidate]:
    """The combinations of moves under which the density stays anywhere near the same."""
    probes = np.vstack([half[np.linspace(0, len(half) - 1, 12).astype(int)] for half in halves])
    base = log_density(probes)

    def crosses_valley(matrix: sparse.csr_array, change: Array) -> bool:
        """A heavy tail is as flat as another mode, but has no dip on the way."""
        halfway = (log_density((probes + probes @ matrix.T) / 2) - base).reshape(change.shape)
        return bool(((halfway > change).mean(1) < 0.5).any())

    for options, is_one_of_many in families:
        every = chain.from_iterable(combinations(options, count) for count in range(1, len(options) + 1))
        subsets = list(islice(every, _MAX_CANDIDATES))
        images = np.vstack([reduce(lambda x, move: move[1] @ x, subset, probes[[0, -1]].T).T for subset in subsets])
        is_near = (log_density(images).reshape(-1, 2) - base[[0, -1]] > -30).any(1)
        for subset in compress(subsets, is_near):
            matrix = reduce(lambda a, b: b @ a, (move[1] for move in subset))
            change = (log_density(probes @ matrix.T) - base).reshape(len(halves), -1)
            if not np.isfinite(change).all():
                continue
            is_exact = np.abs(change).max() < 1e-7 + 100 * rounding
            if is_exact or (not is_one_of_many and crosses_valley(matrix, change)):
                touched = {free for move in subset for free in move[0]}
                yield _Candidate(touched, matrix, change, is_exact, is_one_of_many)
