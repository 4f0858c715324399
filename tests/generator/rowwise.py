"""A PyTensor graph at many points at once, in NumPy, so that the oracle compiles nothing.

Every value has a leading axis for the points, of length one if it is the same at all of them.
"""

from functools import reduce

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special

_ELEMENTWISE = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "Clip": np.clip,
    "Second": lambda first, second: np.broadcast_arrays(first, second)[1],
    "Identity": lambda x: x,
    "Cast": lambda x: x,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "GammaInc": special.gammainc,
    "GammaIncC": special.gammaincc,
}


def evaluate(outputs, named):
    """The outputs, given the values of the variables that have these names."""
    with np.errstate(all="ignore"):
        return _evaluate(outputs, {}, named)


def _evaluate(outputs, known, named):
    def value(variable):
        if variable in known:
            return known[variable]
        if isinstance(variable, Constant):
            return np.asarray(variable.data)[None]
        if variable.name in named:
            return named[variable.name]
        node = variable.owner
        known.update(zip(node.outputs, _apply(node, [value(v) for v in node.inputs]), strict=True))
        return known[variable]

    results = [value(output) for output in outputs]
    known.clear()
    return results


def _apply(node, inputs):
    op = node.op
    if isinstance(op, OpFromGraph):
        return _evaluate(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)), {})
    result = _for_all_points(node, inputs)
    if result is not None:
        return [result]
    points = max(len(x) for x in inputs)
    results = [_perform(node, [x[i % len(x)] for x in inputs]) for i in range(points)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def _perform(node, inputs):
    cells = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, cells)
    return [cell[0] for cell in cells]


def _padded(x, ndim):
    return x.reshape(len(x), *[1] * (ndim + 1 - x.ndim), *x.shape[1:])


def _to_common_length(inputs):
    points = max(len(x) for x in inputs)
    return [np.broadcast_to(x, (points, *x.shape[1:])) for x in inputs]


def _elementwise(node, inputs):
    scalar = node.op.scalar_op
    function = _ELEMENTWISE.get(type(scalar).__name__)
    if function is None:
        module, _, name = scalar.nfunc_spec[0].rpartition(".")
        function = getattr(special if module == "scipy.special" else np, name)
    dtype = node.outputs[0].dtype
    if dtype.startswith("float"):
        # NumPy would take the log of a small integer type in half precision.
        inputs = [x.astype(float, copy=False) for x in inputs]
    return function(*inputs).astype(dtype, copy=False)


def _for_all_points(node, inputs):
    """None for an operation that has to be done a point at a time."""
    op, first, rest = node.op, inputs[0] if inputs else None, inputs[1:]
    ndim = getattr(node.outputs[0], "ndim", 0)
    match op:
        case Elemwise():
            return _elementwise(node, inputs)
        case CheckParameterValue():
            return np.where(_padded(reduce(np.logical_and, rest), ndim), first, -np.inf)
        case CheckAndRaise() if all(condition.all() for condition in rest):
            return first
        case ViewOp() | SpecifyShape() | ScalarFromTensor() | TensorFromScalar():
            return first
        case Shape():
            return np.array([first.shape[1:]], int)
        case DimShuffle():
            kept = [axis + 1 for axis in op.new_order if axis != "x"]
            dropped = [axis for axis in range(1, first.ndim) if axis not in kept]
            shape = [1 if axis == "x" else first.shape[axis + 1] for axis in op.new_order]
            return first.transpose(0, *kept, *dropped).reshape(len(first), *shape)
        case CAReduce():
            axes = tuple(axis + 1 for axis in (range(first.ndim - 1) if op.axis is None else op.axis))
            name = type(op.scalar_op).__name__
            reducer = {"Add": np.sum, "Mul": np.prod, "AND": np.all, "OR": np.any, "Maximum": np.max, "Minimum": np.min}
            return reducer[name](first, axis=axes)
        case MakeVector() if inputs:
            return np.stack(_to_common_length(inputs), axis=1)
        case Join():
            return np.concatenate(_to_common_length(inputs), axis=op.axis + 1)
        case Alloc():
            return np.broadcast_to(_padded(first, ndim), (len(first), *(int(n[0]) for n in rest)))
        case Reshape():
            return first.reshape(len(first), *rest[0][0])
        case Dot() | Blockwise(core_op=Dot()):
            return first @ rest[0]
        case Subtensor() | AdvancedSubtensor() if all(len(index) == 1 for index in rest):
            positions = np.arange(first[0].size).reshape(first.shape[1:])
            (chosen,) = _perform(node, [positions, *(index[0] for index in rest)])
            return first.reshape(len(first), -1)[:, chosen]
        case Subtensor() | AdvancedSubtensor() if first.ndim == 2 and len(rest) == 1 and rest[0].ndim == ndim + 1:
            return first[_padded(np.arange(len(first)), ndim), rest[0]]
    return None
