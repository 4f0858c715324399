"""Sum discrete variables out of a log density, where their values are few enough.

What is left is bridged with each count spread over its unit interval.
"""

from itertools import product
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import dependents, evaluate, evaluate_rows
from bayesproof.graph.stable import stabilise
from bayesproof.graph.variables import Free, family, parameters
from bayesproof.inputs import Array

_MAX_STATES = 1024


def sum_out(declared: Declared, terms: dict[str, Variable]) -> tuple[dict[str, Variable], list[Free]]:
    """The terms after summing, and the variables that have gone."""
    terms, gone, states = dict(terms), [], 1
    for free in reversed([f for f in declared.free if f.is_discrete and f.name in terms]):
        involved = [name for name, term in terms.items() if term in dependents([term], [free.value])]
        if involved == [free.name] and type(free.rv.owner.op).__module__.startswith(
            ("pytensor.", "pymc.distributions.discrete")
        ):
            # Nothing depends on it, as with imputed counts, so its probabilities sum to one.
            del terms[free.name]
            gone.append(free)
            continue
        support = _support(declared, free)
        if support is None:
            continue
        graphs = stabilise([terms[name] for name in involved])
        owners = _owners(declared, free, graphs, support) if prod(free.shape) > 1 else None
        count = len(support) if owners is not None else float(len(support)) ** min(prod(free.shape), 64)
        if states * count > _MAX_STATES:
            continue
        if owners is None:
            values = np.array(list(product(support, repeat=prod(free.shape)))).reshape(-1, *free.shape)
        else:
            values = np.multiply.outer(support, np.ones(free.shape, int))
        each = vectorize_graph(graphs, {free.value: pt.constant(values.astype(free.value.dtype))})
        rows = [graph.reshape((len(values), -1)) for graph in each]
        for name in involved:
            del terms[name]
        terms[free.name] = _summed(rows, owners, prod(free.shape), len(values))
        gone.append(free)
        states *= int(count)
    return terms, gone


def _summed(rows: list[Variable], owners: list[Array] | None, size: int, states: int) -> Variable:
    if owners is None:
        return pt.logsumexp(sum(row.sum(1) for row in rows))
    # The extra column gathers what depends on no element, which is the same in every state.
    by_element = pt.zeros((states, size + 1))
    for row, owner in zip(rows, owners, strict=True):
        by_element = pt.inc_subtensor(by_element[:, owner], row)
    return pt.concatenate([pt.logsumexp(by_element[:, :size], axis=0), by_element[:1, size]])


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
    if low is None or high is None or high.max() - low.min() >= _MAX_STATES:
        return None
    return np.arange(int(low.min()), int(high.max()) + 1)


def _owners(declared: Declared, free: Free, graphs: list[Variable], support: Array) -> list[Array] | None:
    """For each entry of each term, the one element of the variable that it depends on; None if several.

    Entries that depend on no element get the index one past the last.
    """
    size, rng = prod(free.shape), np.random.default_rng(0)
    point = declared.start.copy()
    for other in declared.free:
        point[other.columns] += 0 if other.is_discrete else rng.uniform(-1, 1, prod(other.value_shape))
    given = declared.given | declared.split(point)
    del given[free.value]

    def at(states: Array) -> Array:
        values = support[states].reshape(-1, *free.shape).astype(free.value.dtype)
        return np.hstack([a.reshape(len(states), -1) for a in evaluate_rows(graphs, given, {free.value: values})])

    uniform = at(np.repeat(np.arange(len(support))[:, None], size, axis=1))
    differs = uniform != uniform[0]
    owner = np.where(differs.any(0), 0, size)
    # Switch on the elements whose index has a given bit: the entries that change spell out their owner.
    bits = (np.arange(size) >> np.arange(size.bit_length())[:, None]) & 1
    for state in np.unique(differs.argmax(0)[differs.any(0)]):
        entries = differs.any(0) & (differs.argmax(0) == state)
        owner[entries] = (1 << np.arange(len(bits))) @ (at(bits * state) != uniform[0])[:, entries]
    if (owner[differs.any(0)] >= size).any():
        return None
    trials = rng.integers(len(support), size=(48, size))
    expected = np.take_along_axis(uniform, np.column_stack([trials, trials[:, 0]])[:, owner], axis=0)
    if not np.allclose(at(trials), expected, rtol=1e-12, atol=1e-12):
        return None
    lengths = [np.size(value) for value in evaluate(graphs, given | {free.value: declared.split(point)[free.value]})]
    return np.split(owner, np.cumsum(lengths)[:-1])
