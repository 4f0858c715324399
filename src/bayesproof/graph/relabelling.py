"""The exchanges of labels and flips of sign that a model's shapes and names suggest, as matrices."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations
from math import prod
from operator import matmul

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.variables import Free, family
from bayesproof.inputs import Array

MAX_COMPONENTS = 7
#: Along a longer axis, only this many entries are tried.
_SAMPLED = 3
_ELEMENTWISE = {"log", "logodds", "interval", "log_exp_m1"}
_FLIPPABLE: tuple[list[str], ...] = ([], ["logodds"], ["interval"])

#: The variables that a move touches, and its matrix.
type Move = tuple[tuple[Free, ...], sparse.csr_array]


def is_labelled(free: Free, generators: list[sparse.csr_array], density: Density) -> bool:
    """Whether a generator exchanges two entries along an axis too long to have been searched in full."""
    block = density.slices[free]
    long_axes = [axis for axis, length in enumerate(free.shape) if length > MAX_COMPONENTS]
    swaps = [_swap_within(free, axis, i, j) for axis in long_axes for i, j in _pairs(free.shape[axis])]
    return any(swap is not None and abs(g[block, block] - swap).max() < 1e-9 for g in generators for swap in swaps)


def mixture_parameters(density: Density) -> set[Free]:
    declared = density.declared
    summed = {f for f in declared.free if f.is_discrete and f not in density.free}
    mixtures = [o.rv for o in declared.observed if family(o.rv) == "Mixture" or summed & set(declared.parents(o.rv))]
    return {parent for rv in mixtures for parent in declared.parents(rv)}


def _pairs(length: int) -> Iterator[tuple[int, int]]:
    return combinations(range(length if length <= MAX_COMPONENTS else _SAMPLED), 2)


def _embedded(density: Density, block: sparse.sparray, *variables: Free) -> Move:
    size = len(density.columns)
    inside = np.concatenate([np.arange(size)[density.slices[f]] for f in variables])
    outside, entries = np.setdiff1d(np.arange(size), inside), sparse.coo_array(block)
    index = np.append(inside[entries.row], outside), np.append(inside[entries.col], outside)
    return variables, sparse.csr_array((np.append(entries.data, np.ones(len(outside))), index), (size, size))


def exchanges(density: Density, mixed: set[Free]) -> list[list[Move]]:
    """For each pair of labels, the changes to single variables that exchanging them might call for."""
    moves, embedded = defaultdict(list), partial(_embedded, density)
    alike, by_length = defaultdict(list), defaultdict(list)
    # What the data bear on comes first, as only so many combinations are tried.
    for free in sorted((f for f in density.free if not f.is_discrete), key=lambda f: f not in mixed):
        for axis, length in enumerate(free.shape):
            for i, j in _pairs(length):
                if (block := _swap_within(free, axis, i, j)) is not None:
                    moves[i, j].append(embedded(block, free))
                    by_length[i, j, length].append(moves[i, j][-1])
        if free.transform_names in _FLIPPABLE:
            moves[0, 1].append(embedded(-sparse.eye_array(prod(free.value_shape)), free))
        stem = re.sub(r"(\d+|_[^_]*)$", "", free.name)
        for key in (stem, None):
            alike[family(free.rv), free.shape, tuple(free.transform_names), key].append(free)
    # Small combinations are tried first, so labels that many variables share also get a single move.
    for (i, j, _), swaps in by_length.items():
        if len(swaps) > 2:
            variables, matrices = zip(*swaps, strict=True)
            moves[i, j].insert(0, (sum(variables, ()), reduce(matmul, matrices)))
    for members in (
        dict.fromkeys(tuple(group) for group in alike.values()) if mixed or density.declared.potentials else ()
    ):
        for i, j in _pairs(len(members)):
            exchange = sparse.kron([[0, 1], [1, 0]], sparse.eye_array(prod(members[0].value_shape)))
            moves[i, j].append(embedded(exchange, members[i], members[j]))
    return list(moves.values())


def flips(density: Density, halves: list[Array]) -> Iterator[tuple[list[Move], bool]]:
    """For an index, such as one factor's, the flips of each variable there; and whether other indices go untried.

    Only entries that keep their sign are of interest: in some of the `halves` of chains, or on a long axis in all.
    """
    free = [f for f in density.free if f.shape and f.transform_names in _FLIPPABLE and not f.is_discrete]
    axes = defaultdict(list)
    for one in free:
        values = [half[:, density.slices[one]] for half in halves]
        low, high = (np.array([extreme(v, axis=0) for v in values]) for extreme in (np.min, np.max))
        for axis, length in enumerate(one.shape):
            ends = (low, high) if length <= MAX_COMPONENTS else (low.min(0)[None], high.max(0)[None])
            clearance = (np.maximum(ends[0], -ends[1]) / (ends[1] - ends[0] + 1e-300)).max(0).reshape(one.shape)
            if length > 1 and clearance.size:
                axes[length].append((one, axis, np.moveaxis(clearance, axis, 0).reshape(length, -1).max(1)))
    for length, members in axes.items():
        clearance, is_long = np.max([member[2] for member in members], axis=0), length > MAX_COMPONENTS
        for index in np.argsort(-clearance)[: _SAMPLED if is_long else length]:
            if clearance[index] > 0:
                signs = [(one, np.where(np.indices(one.shape)[axis] == index, -1.0, 1.0)) for one, axis, _ in members]
                yield [_embedded(density, sparse.diags_array(sign.ravel()), one) for one, sign in signs], is_long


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
