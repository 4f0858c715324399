"""Sum discrete variables out of a log density, where their values are few enough.

What is left is bridged with each count spread over its unit interval.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import product
from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from scipy import special

from bayesproof.graph.declared import Declared
from bayesproof.graph.dependence import RaggedError, Span, Summands, conjuncts, spans, summands
from bayesproof.graph.interpret import (
    Evaluation,
    checks_as_switches,
    dependents,
    evaluate,
    evaluate_rows,
    rewritten,
    substitute,
)
from bayesproof.graph.reference import total
from bayesproof.graph.variables import Free, family, parameters
from bayesproof.inputs import Array

_MAX_STATES = 1024
#: Each of these adds to the time that compiling takes.
_MAX_RAGGED_STATES = 32
#: Where a variable is left, each evaluation pays for the sums, and yet NUTS cannot be used.
_MAX_PARTIAL_STATES = 32

type Terms = dict[str, Variable]


@dataclass(frozen=True, eq=False)
class Summed:
    """A variable that was summed out, and its distribution given those that were left."""

    free: Free
    #: (state, block, element): the values of each block of elements. The blocks are independent.
    states: Array | None
    #: (state, block): log weights. With no `states`, nothing depended on the variable, and this is its own term.
    log_weights: Variable
    #: How many states its terms are evaluated in, with those of the variables that were summed out around it.
    copies: int = 1


class Way(IntEnum):
    """Of choosing a state."""

    BY_PROBABILITY = 0
    ANY_POSSIBLE = 1
    ANY = 2


def sum_out(
    declared: Declared, terms: Terms, stabilise: Callable[[list[Variable]], list[Variable]]
) -> tuple[Terms, list[Summed]]:
    """The terms after summing, and the variables that have gone, in that order."""
    rest, gone = _sum_within(declared, terms, stabilise, _MAX_STATES)
    is_partial = len(gone) < sum(f.is_discrete and f.name in terms for f in declared.free)
    if is_partial and any(one.copies > _MAX_PARTIAL_STATES for one in gone):
        return _sum_within(declared, terms, stabilise, _MAX_PARTIAL_STATES)
    return rest, gone


def _sum_within(
    declared: Declared, terms: Terms, stabilise: Callable[[list[Variable]], list[Variable]], limit: int
) -> tuple[Terms, list[Summed]]:
    terms = dict(terms)
    gone: list[Summed] = []

    def involving(free: Free) -> list[str]:
        return [name for name, term in terms.items() if term in dependents([term], [free.value])]

    used = []
    for free in reversed([f for f in declared.free if f.is_discrete and f.name in terms]):
        if involving(free) == [free.name] and _is_normalised(free):
            terms[free.name], summed = _unused(free, terms[free.name])
            gone.append(summed)
        else:
            used.append(free)
    # The longest first: summing over a variable ties together all the entries that it bears on.
    for free in sorted(used, key=lambda f: -prod(f.shape)):
        names = involving(free)
        # An earlier sum is repeated for each state only if it depends on this variable, so a chain stays cheap.
        inner = [one for one in gone if one.log_weights in dependents([one.log_weights], [free.value])]
        most_states = limit // max((one.copies for one in inner), default=1)
        if found := _summed(declared, free, stabilise([terms[name] for name in names]), most_states):
            terms = {name: term for name, term in terms.items() if name not in names}
            terms[free.name], summed = found
            gone = [replace(one, copies=one.copies * summed.copies) if one in inner else one for one in gone]
            gone.append(summed)
    return terms, gone


def fill_in(declared: Declared, summed: Summed, values: Array, rng: np.random.Generator, ways: Array | Way) -> Array:
    """Give the variable random states in these rows of the model's values, and return their log probabilities.

    The model's density is the summed one times that probability. Fill in the variables that went last first.
    """
    count = len(values)
    (logs,) = evaluate_rows([summed.log_weights], declared.given, declared.split(values))
    if summed.states is None:
        return logs.reshape(count, -1).sum(1)
    scores = np.choose(np.reshape(ways, (-1, 1, 1)), [logs, np.where(np.isfinite(logs), 0, -np.inf), 0])
    chosen = (np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf) + rng.gumbel(size=logs.shape)).argmax(1)
    values[:, summed.free.columns] = summed.states[chosen, np.arange(logs.shape[2])].reshape(count, -1)
    return (np.take_along_axis(logs, chosen[:, None], 1)[:, 0] - special.logsumexp(logs, axis=1)).sum(1)


def _unused(free: Free, term: Variable) -> tuple[Variable, Summed]:
    """Nothing depends on it, as with imputed counts, so its probabilities sum to one wherever they are valid."""
    return _checked(pt.constant(0.0, dtype="float64"), summands([term]).conditions), Summed(free, None, term)


def _is_normalised(free: Free) -> bool:
    return type(free.rv.owner.op).__module__.startswith(("pytensor.", "pymc.distributions.discrete"))


def _checked(term: Variable, conditions: list[Variable]) -> Variable:
    check = CheckParameterValue("its parameters' conditions")
    return check(term, pt.all([pt.all(condition) for condition in conditions])) if conditions else term


def _summed(declared: Declared, free: Free, graphs: list[Variable], most_states: int) -> tuple[Variable, Summed] | None:
    support, size = _support(declared, free), prod(free.shape)
    if support is None or not size or len(support) > most_states:
        return None
    split = summands(graphs)
    involved = dependents(split.conditions, [free.value])
    barriers = [pt.switch(condition, 0.0, -np.inf) for condition in split.conditions if condition in involved]
    pieces, doubts = _without_inner_checks(split.pieces, free)
    graphs, state = [*pieces, *barriers, *doubts], Evaluation(declared.given | declared.split(declared.start))
    try:
        found = spans(graphs, free.value, [f.value for f in declared.free], state)
    except RaggedError:
        return _one_by_one(free, support, split, min(most_states, _MAX_RAGGED_STATES))
    if size > 1 and all(span.is_single for span in found):
        states = np.multiply.outer(support, np.ones((size, 1), int))
        blocks = [_owners(span, size) for span in found]
    elif (joint := _joint_states(support, size, most_states)) is not None:
        graphs, states = [*split.pieces, *barriers], joint
        blocks = [np.zeros(np.size(state[graph]), int) for graph in graphs]
    else:
        return None
    parts = list(zip(_in_each_state(graphs, free, states), blocks, strict=True))
    table = _by_block(parts[: len(pieces)], states.shape[1])
    if parts[len(pieces) :]:
        # Behind a barrier the pieces may be NaN, so it replaces them.
        barred = _by_block(parts[len(pieces) :], states.shape[1])
        table = _Table(pt.switch(pt.eq(barred.logs, 0), table.logs, barred.logs), [*table.rest, *barred.rest])
    sums = pt.logsumexp(table.logs, axis=0)
    term = pt.concatenate([sums, *table.rest]) if table.rest else sums
    return _checked(term, [c for c in split.conditions if c not in involved]), Summed(
        free, states, table.logs, len(states)
    )


def _joint_states(support: Array, size: int, most_states: int) -> Array | None:
    """Every state of all the elements as one block, unless there are too many."""
    if float(len(support)) ** min(size, 64) > most_states:
        return None
    return np.array(list(product(support, repeat=size)))[:, None]


def _one_by_one(free: Free, support: Array, split: Summands, most_states: int) -> tuple[Variable, Summed] | None:
    """Arrays whose shapes differ from state to state cannot be stacked, so each state gets a copy of the graph."""
    states = _joint_states(support, prod(free.shape), most_states)
    if states is None:
        return None
    (whole,) = checks_as_switches([_checked(total(split.pieces), split.conditions)])
    values = (pt.constant(state.reshape(free.shape).astype(free.value.dtype)) for state in states)
    logs = pt.stack([substitute([whole], {free.value: value})[0] for value in values])[:, None]
    return pt.logsumexp(logs, axis=0), Summed(free, states, logs, len(states))


def _in_each_state(graphs: list[Variable], free: Free, states: Array) -> list[Variable]:
    """(state, entry) for each graph; one that is the same in every state has a single row."""
    values = pt.constant(states.reshape(-1, *free.shape).astype(free.value.dtype))
    flat = [graph.ravel() for graph in checks_as_switches(graphs)]
    return [pt.atleast_2d(rows) for rows in vectorize_graph(flat, {free.value: values})]


def _without_inner_checks(pieces: list[Variable], free: Free) -> tuple[list[Variable], list[Variable]]:
    """The pieces with no check on the variable; and for each such check, 0 where it holds and NaN where it fails.

    One that fails inside a mixture, say, changes all of the entries at once, which no sum by element can follow.
    """
    doubts: list[Variable] = []

    def unchecked(node: Apply) -> Variable | None:
        if not isinstance(node.op, CheckParameterValue) or dependents(node.inputs[1:], [free.value]) == {free.value}:
            return None
        doubts.extend(pt.switch(condition, 0.0, np.nan) for condition in conjuncts(node.inputs[1:]))
        return node.inputs[0]

    return rewritten(pieces, unchecked), doubts


def _owners(span: Span, size: int) -> Array:
    """The element that each entry depends on. An entry that depends on none gets the index one past the last."""
    return np.where(span.is_used, span.first, size).astype(int).ravel()


@dataclass(frozen=True)
class _Table:
    #: (state, block)
    logs: Variable
    #: Vectors of the entries that depend on no block.
    rest: list[Variable]


def _by_block(parts: list[tuple[Variable, Array]], count: int) -> _Table:
    """Add up (state, entry) rows, given the block of each entry."""
    logs, rest = pt.zeros((1, count)), []
    for rows, blocks in parts:
        if (is_free := blocks == count).any():
            rest.append(rows[0, np.flatnonzero(is_free)])
            rows, blocks = rows[:, np.flatnonzero(~is_free)], blocks[~is_free]
        # The first two are quicker to compile, and far the most usual.
        if np.array_equal(blocks, np.arange(count)):
            logs += rows
        elif count == 1:
            logs += rows.sum(1, keepdims=True)
        elif len(blocks):
            logs += pt.inc_subtensor(pt.zeros((rows.shape[0], count))[:, blocks], rows)
    return _Table(logs, rest)


def _support(declared: Declared, free: Free) -> Array | None:
    """All the values that an element can take, if they are known and few."""
    name, arguments = family(free.rv), parameters(free.rv)
    bounds: list[Array | None] = [None]
    if name == "Bernoulli":
        bounds = [np.array(0), np.array(1)]
    elif name == "Categorical":
        (p,) = evaluate(declared.in_values(arguments), declared.given | declared.split(declared.start))
        bounds = [np.array(0), np.array(p.shape[-1] - 1)]
    elif name == "DiscreteUniform":
        bounds = [declared.constant(bound) for bound in arguments]
    elif name in ("Binomial", "BetaBinomial"):
        bounds = [np.array(0), declared.constant(arguments[0])]
    low, high = bounds[0], bounds[-1]
    if low is None or high is None or not low.size * high.size or not 0 <= high.max() - low.min() < _MAX_STATES:
        return None
    return np.arange(int(low.min()), int(high.max()) + 1)
