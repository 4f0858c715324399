"""Tell a graph's data and hyperparameters from its structure, and turn them into inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.tensor.type import DenseTensorType

from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.variables import family, is_random
from bayesproof.inputs import Array


def with_inputs(outputs: list[Variable], new_input: Callable[[Any, Any], Variable]) -> list[Variable]:
    """Copies of the graphs, in which `new_input(value, type)` stands for each such constant."""
    constants = Evaluation({})
    memo: dict[Variable, Variable] = {}
    arrays: list[tuple[Array, Variable]] = []
    for node in toposort(outputs):
        if not is_random(node) and not any(v in memo for v in node.inputs):
            continue
        new_inputs = []
        for position, variable in enumerate(node.inputs):
            new = memo.get(variable, variable)
            if new is variable and _may_vary(node, position, constants):
                # Writing 2 for 2.0 must not make it another model.
                is_real = isinstance(node.op, RandomVariable | Elemwise) and node.outputs[-1].dtype == "float64"
                like = variable.type.clone(dtype="float64") if is_real else variable.type
                value = constants[variable]
                # Equal arrays are one input, or PyTensor would not see the sigmoid in exp(b x) / (1 + exp(b x)).
                new = next((v for known, v in arrays if v.type == like and _are_equal(known, value)), None)
                if new is None:
                    new = new_input(value.astype(like.dtype, copy=False), like)
                    arrays += [(value, new)] * (value.size > 1)
            new_inputs.append(new)
        memo.update(zip(node.outputs, node.clone_with_new_inputs(new_inputs, strict=False).outputs, strict=True))
    return [memo.get(output, output) for output in outputs]


def _are_equal(a: Array, b: Array) -> bool:
    """The first few elements settle it for most, with no pass over large data."""
    return a is b or (np.array_equal(a.flat[:8], b.flat[:8]) and np.array_equal(a, b))


def _may_vary(node: Apply, position: int, constants: Evaluation) -> bool:
    """Whether this constant input is data or a hyperparameter, and not part of the model's structure."""
    variable, op = node.inputs[position], node.op
    if not isinstance(variable.type, DenseTensorType) or variable.dtype == "bool":
        return False
    is_float = variable.dtype.startswith("float")
    if isinstance(op, RandomVariable):
        # Other distributions' densities may need to read their parameters' values.
        is_plain = type(op).__module__.startswith(
            ("pytensor.", "pymc.distributions.continuous", "pymc.distributions.discrete")
        )
        wanted = position > 1 and is_plain and family(node.outputs[-1]) != "Interpolated"
    elif isinstance(op, Elemwise):
        value = constants[variable]
        # Rewrites for stability look for literal units and exponents.
        arithmetic = isinstance(op.scalar_op, ps.Add | ps.Sub | ps.Mul | ps.TrueDiv)
        wanted = value.size != 1 or (arithmetic and abs(value.item()) not in (0, 1))
    else:
        wanted = isinstance(op, Dot | Blockwise | AdvancedSubtensor) and constants[variable].size > 1
        wanted = wanted or (is_float and isinstance(op, SymbolicRandomVariable))
    # An infinite bound decides which transform a variable gets.
    return bool(wanted and not (constants[variable].size == 1 and np.isinf(constants[variable])))
