"""Find relabellings and sign flips that lead from the chains' mode to another like it.

Candidates come from the variables' shapes and names. The density decides, so the way in which a
mixture is written does not matter.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, combinations, compress, islice
from math import prod

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from bayesproof.bridge.folding import Folded, fold_group, generate_group, wrap_angles
from bayesproof.bridge.target import Target
from bayesproof.errors import UnsupportedModelError
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.variables import Free, family
from bayesproof.inputs import Array

MAX_COMPONENTS = 7
_MAX_EXACT_GROUP = 5040
_MAX_INEXACT_GROUP = 120
_MAX_CANDIDATES = 600
_ELEMENTWISE = {"log", "logodds", "interval", "log_exp_m1"}

#: The variables that a move touches, and its matrix.
type Move = tuple[tuple[Free, ...], sparse.csr_array]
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

    @property
    def rows(self) -> Array:
        return self.draws.reshape(-1, self.draws.shape[-1])


@dataclass(frozen=True)
class _Group:
    elements: list[sparse.csr_array]
    is_exact: bool
    note: str
    names: tuple[str, ...]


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
    if density.origin is not None:
        target, unchanged = density.target(draws[0, 0]), density.to_origin(draws)
        if not len(_angles(density)) and not _find_group(density.origin, density.at_origin, target.rounding, unchanged):
            return Folding(density, target, draws)
        density, draws = density.origin, unchanged
    rows = draws.reshape(-1, draws.shape[-1])
    folded = wrapped = wrap(density, rows)
    if group := _find_group(
        density, lambda x: wrapped.target.evaluate(x)[0], wrapped.target.rounding, wrapped.draws(draws)
    ):
        folded = fold_group(wrapped, group.elements, rows, group.is_exact, group.note)
    return Folding(density, folded.target, folded.draws(draws), folded.notes, group.names if group else ())


def _find_group(density: Density, log_density: LogDensity, rounding: float, draws: Array) -> _Group | None:
    halves = [half for one in draws[:8] for half in np.array_split(one, 2)]
    mixed = _mixture_parameters(density)
    candidates = list(_candidates(_moves(density, mixed), log_density, rounding, halves))
    if not candidates:
        return None
    means, sds = np.array([(half.mean(0), half.std(0)) for half in halves]).transpose(1, 2, 0)

    @np.errstate(over="ignore")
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
    touched = {free for candidate in chosen for free in candidate.touched}
    names = tuple(sorted(free.name for free in touched))
    listed = ", ".join(f"`{name}`" for name in names)
    if group and not any(_is_labelled(free, [c.matrix for c in chosen], density) for free in touched):
        return _Group(group, not near, f"All {len(group)} labellings of {listed} were counted.", names)
    if any((distance(c.matrix) > 1.5).any() for c in chosen):
        raise UnsupportedModelError(
            f"The posterior has more relabellings of {listed} than can be summed, and the chains do not visit them "
            "all. Fix one labelling with `transform=pm.distributions.transforms.ordered`."
        )
    return None


@dataclass(frozen=True)
class _Candidate:
    touched: set[Free]
    matrix: sparse.csr_array
    #: What the map does to the log density, at a few draws of each half chain.
    change: Array
    is_exact: bool


def _candidates(
    moves: dict[tuple[int, int], list[Move]], log_density: LogDensity, rounding: float, halves: list[Array]
) -> Iterator[_Candidate]:
    """The combinations of moves under which the density stays anywhere near the same."""
    probes = np.vstack([half[np.linspace(0, len(half) - 1, 12).astype(int)] for half in halves])
    base = log_density(probes)
    for options in moves.values():
        every = chain.from_iterable(combinations(options, count) for count in range(1, len(options) + 1))
        subsets = list(islice(every, _MAX_CANDIDATES))
        images = np.vstack([reduce(lambda x, move: move[1] @ x, subset, probes[[0, -1]].T).T for subset in subsets])
        is_near = (log_density(images).reshape(-1, 2) - base[[0, -1]] > -30).any(1)
        for subset in compress(subsets, is_near):
            matrix = reduce(lambda a, b: b @ a, (move[1] for move in subset))
            change = (log_density(probes @ matrix.T) - base).reshape(len(halves), -1)
            if np.isfinite(change).all():
                is_exact = np.abs(change).max() < 1e-7 + 100 * rounding
                yield _Candidate({free for move in subset for free in move[0]}, matrix, change, is_exact)


def _is_labelled(free: Free, generators: list[sparse.csr_array], density: Density) -> bool:
    """Whether a generator exchanges two entries along an axis too long to have been searched in full."""
    block = density.slices[free]
    long_axes = [axis for axis, length in enumerate(free.shape) if length > MAX_COMPONENTS]
    swaps = [_swap_within(free, axis, i, j) for axis in long_axes for i, j in _pairs(free.shape[axis])]
    return any(swap is not None and abs(g[block, block] - swap).max() < 1e-9 for g in generators for swap in swaps)


def _mixture_parameters(density: Density) -> set[Free]:
    declared = density.declared
    summed = {f for f in declared.free if f.is_discrete and f not in density.free}
    mixtures = [o.rv for o in declared.observed if family(o.rv) == "Mixture" or summed & set(declared.parents(o.rv))]
    return {parent for rv in mixtures for parent in declared.parents(rv)}


def _pairs(length: int) -> Iterator[tuple[int, int]]:
    return combinations(range(length if length <= MAX_COMPONENTS else 3), 2)


def _moves(density: Density, mixed: set[Free]) -> dict[tuple[int, int], list[Move]]:
    """For each pair of labels, the changes to single variables that exchanging them might call for."""
    size, moves = len(density.columns), defaultdict(list)

    def embedded(block: sparse.sparray, *variables: Free) -> Move:
        inside = np.concatenate([np.arange(size)[density.slices[f]] for f in variables])
        outside, entries = np.setdiff1d(np.arange(size), inside), sparse.coo_array(block)
        index = np.append(inside[entries.row], outside), np.append(inside[entries.col], outside)
        return variables, sparse.csr_array((np.append(entries.data, np.ones(len(outside))), index), (size, size))

    alike = defaultdict(list)
    # What the data bear on comes first, as only so many combinations are tried.
    for free in sorted((f for f in density.free if not f.is_discrete), key=lambda f: f not in mixed):
        for axis, length in enumerate(free.shape):
            for i, j in _pairs(length):
                if (block := _swap_within(free, axis, i, j)) is not None:
                    moves[i, j].append(embedded(block, free))
        if free.transform_names in ([], ["logodds"], ["interval"]):
            moves[0, 1].append(embedded(-sparse.eye_array(prod(free.value_shape)), free))
        stem = re.sub(r"(\d+|_[^_]*)$", "", free.name)
        for key in (stem, None):
            alike[family(free.rv), free.shape, tuple(free.transform_names), key].append(free)
    for members in (
        dict.fromkeys(tuple(group) for group in alike.values()) if mixed or density.declared.potentials else ()
    ):
        for i, j in _pairs(len(members)):
            exchange = sparse.kron([[0, 1], [1, 0]], sparse.eye_array(prod(members[0].value_shape)))
            moves[i, j].append(embedded(exchange, members[i], members[j]))
    return moves


def _swap_within(free: Free, axis: int, i: int, j: int) -> sparse.sparray | None:
    """Exchanging entries i and j along an axis of the variable, as a matrix on its unconstrained value."""
    order = np.arange(free.shape[axis])
    order[[i, j]] = j, i
    is_last = axis == len(free.shape) - 1
    on_last_axis = free.transform_names in (["simplex"], ["zerosum"]) and free.shape[:-1] == free.value_shape[:-1]
    if set(free.transform_names) <= _ELEMENTWISE or (on_last_axis and not is_last):
        index = np.arange(prod(free.value_shape)).reshape(free.value_shape).take(order, axis).ravel()
        return sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)))
    if not on_last_axis or len(order) > 50:
        return None
    # Both transforms turn a permutation into a linear map, which its action on a basis gives.
    swapped = free.transform.backward(pt.eye(len(order) - 1))[:, order]
    (matrix,) = evaluate([free.transform.forward(swapped)], {})
    return sparse.csr_array(sparse.kron(sparse.eye_array(prod(free.shape[:-1])), matrix.T.round(14)))
