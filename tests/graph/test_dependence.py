"""What the graph says of dependence must hold at every point, and be tight for the usual spellings."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from bayesproof.graph.dependence import RaggedError, spans, summands
from bayesproof.graph.interpret import Evaluation

z, x, k = pt.tensor("z", shape=(4,), dtype="int64"), pt.tensor("x", shape=(4, 3)), pt.tensor(shape=(), dtype="int64")
GROUP = np.array([2, 0, 0, 3, 1])

GRAPHS = {
    "gated": lambda: k * z,
    "by group": lambda: (z[:, None] * x)[GROUP].sum(1),
    "indicators": lambda: np.eye(4)[GROUP] @ z,
    "indicators on the right": lambda: (z * 1.0) @ np.eye(4)[GROUP].T,
    "looked up": lambda: x[z],
    "looked up by column": lambda: x[:, z],
    "looked up by row and column": lambda: x[np.arange(4), z].T,
    "looked up in its own table": lambda: (x * z[:, None] ** 2)[np.arange(4), z[::-1]],
    "chosen by another": lambda: pt.switch(np.arange(3) < k, z[0], z[1]),
    "picked by another": lambda: z[k],
    "neighbours": lambda: z[1:] * z[:-1],
    "joined": lambda: pt.concatenate([x[0], z, pt.stack([z[2], x[1, 1]])]),
    "set": lambda: pt.set_subtensor((z * 1.0)[1], x[0, 0]),
    "added up": lambda: pt.inc_subtensor(pt.zeros(3)[[0, 1, 1, 2]], z),
    "running total": lambda: z.cumsum(),
    "log sum": lambda: pt.logsumexp(x * z[:, None], axis=1),
    "matrix product": lambda: x.T @ z,
    "chosen by data": lambda: pt.switch(np.array([True, False, True, False]), z, z[0]),
}


def point(rng):
    return {z: rng.integers(3, size=4), x: rng.normal(size=(4, 3)), k: np.array(rng.integers(4))}


@pytest.mark.parametrize("name", GRAPHS)
def test_spans_are_those_that_many_points_show(name):
    graph, rng = GRAPHS[name](), np.random.default_rng(0)
    (span,) = spans([graph], z, [x, k], Evaluation({z: np.zeros(4, int), x: np.zeros((4, 3)), k: np.array(0)}))
    function = pytensor.function([z, x, k], graph, mode="FAST_COMPILE", on_unused_input="ignore")
    first, last = np.full(span.first.shape, np.inf), np.full(span.first.shape, -np.inf)
    for element in np.tile(np.arange(4), 40):
        before = point(rng)
        after = before | {z: np.where(np.arange(4) == element, (before[z] + 1) % 3, before[z])}
        changed = function(*before.values()) != function(*after.values())
        first, last = (
            np.where(changed, np.minimum(first, element), first),
            np.where(changed, np.maximum(last, element), last),
        )
    np.testing.assert_array_equal(span.first, first)
    np.testing.assert_array_equal(span.last, last)


@pytest.mark.parametrize("graph", [z[:k].sum(), z[z > 0].sum(), pt.ones(k).sum() * z])
def test_shapes_that_vary_are_reported(graph):
    with pytest.raises(RaggedError):
        spans([graph], z, [x, k], Evaluation(point(np.random.default_rng(0))))


def test_summands_add_up_and_keep_the_conditions():
    term = pm.logp(pm.Normal.dist(z, x[:, 0]), 0.3).sum() - 0.5 * pt.sum(z**2) / 3 + pt.dot(x[:, 1], z) - 2
    split, values = summands([term]), point(np.random.default_rng(0))
    state = Evaluation(values | {x: np.abs(values[x])})
    assert sum(state[piece].sum() for piece in split.pieces) == pytest.approx(state[term])
    assert all(span.is_single for span in spans(split.pieces, z, [x, k], state))
    assert [list(Evaluation(values)[condition]) for condition in split.conditions] == [list(values[x][:, 0] > 0)]
