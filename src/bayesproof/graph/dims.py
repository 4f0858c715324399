"""Read the variables of `pymc.dims` as the plain ones that they stand for, so that all else treats them alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.basic import TensorFromXTensor
from pytensor.xtensor.type import XTensorType, as_xtensor

from bayesproof.graph.interpret import substitute


def as_tensors(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs with `pymc.dims` operations turned into plain ones."""
    if not any(isinstance(v.type, XTensorType) for v in ancestors(graphs)):
        return list(graphs)
    plain = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    return list(rewrite_graph(plain, include=("lower_xtensor",), clone=True))


def with_dims_of(rv: Variable, value: Variable) -> Variable:
    """`value` with the dimension names of `rv`, if that has any."""
    if isinstance(rv.type, XTensorType):
        return as_xtensor(value, dims=rv.type.dims)
    return value


def lowered(rvs: Sequence[Variable], others: Sequence[Variable]) -> list[Variable]:
    """Both lists as plain graphs. A variable whose distribution exists only with dimensions keeps them."""
    graphs = as_tensors([*rvs, *others])
    for index in range(len(rvs)):
        node = graphs[index].owner
        if isinstance(node.op, DimShuffle) and (turned := _turned(graphs[index])) is not None:
            back = turned.transpose(np.argsort(node.op.shuffle))
            graphs = substitute(graphs, {graphs[index]: turned, node.inputs[0]: back})
    inner = [rv.owner.inputs[0] if isinstance(rv.owner.op, TensorFromXTensor) else rv for rv in graphs[: len(rvs)]]
    return [*inner, *graphs[len(rvs) :]]


def _turned(transposed: Variable) -> Variable | None:
    """The transpose of a scalar distribution, as that distribution of transposed parameters."""
    shuffle, node = transposed.owner.op, transposed.owner.inputs[0].owner
    if not shuffle.is_transpose or not node or not isinstance(node.op, RandomVariable) or any(node.op.ndims_params):
        return None
    rng, size, *arguments = node.inputs
    if isinstance(size.type, pt.TensorType):
        size = pt.stack([size[axis] for axis in shuffle.shuffle])
    return node.op.make_node(rng, size, *map(shuffle, arguments)).default_output()


class Undimmed(Transform):
    """A transform of `pymc.dims`, on plain tensors."""

    def __init__(self, transform: Any, rv: Variable, value: Variable) -> None:
        self.name = transform.name
        self._transform, self._rv, self._value = transform, rv, value

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._transform.forward(with_dims_of(self._rv, value)).transpose(*self._value.dims).values

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._transform.backward(with_dims_of(self._value, value)).transpose(*self._rv.dims).values

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        jacobian = self._transform.log_jac_det(with_dims_of(self._value, value))
        return jacobian.transpose(*self._value.dims, missing_dims="ignore").values
