"""Graphs run in NumPy, on rows of inputs, against PyTensor's own evaluation of one row at a time."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from bayesproof.graph.interpret import evaluate, evaluate_rows

GRAPHS = {
    "sum": lambda x: x.sum(),
    "sum along an axis": lambda x: x.sum(1) * x.sum(0)[:2],
    "sum of a scalar along an axis": lambda x: pt.exp(x[0, 0]).sum(axis=0),
    "modulus of a complex number": lambda x: abs(x * np.array([1j, 2, 1 - 1j])),
    "count": lambda x: (x > 0).sum(0),
    "all and any": lambda x: pt.all(x > -1, axis=0) ^ pt.any(x > 1),
    "vector of scalars": lambda x: pt.stack([x[0, 0], pt.constant(2.0, dtype="float64"), x.max()]),
    "broadcast": lambda x: pt.broadcast_to(x[0], (4, 2, 3)) + pt.full((4, 1, 1), x[1, 1]),
    "shuffle": lambda x: x.dimshuffle(1, "x", 0),
    "index from the input": lambda x: pt.arange(5.0)[(x[0, 0] > 0).astype("int64")],
}


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("name", GRAPHS)
def test_rows_agree_with_pytensor(name, count):
    x, rows = pt.tensor(shape=(2, 3)), np.random.default_rng(0).normal(size=(count, 2, 3))
    graph = GRAPHS[name](x)
    function = pytensor.function([x], graph, mode="FAST_COMPILE")
    expected = np.array([function(row) for row in rows])
    np.testing.assert_allclose(evaluate_rows([graph], {}, {x: rows})[0], expected, strict=True)
    np.testing.assert_allclose(evaluate([graph], {x: rows[0]})[0], expected[0], strict=True)
