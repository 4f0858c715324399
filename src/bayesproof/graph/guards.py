"""Keep compiled code safe at any point: it checks no index, and cannot pass on what a Python operation raises."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.raise_op import Assert
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables
from pytensor.tensor.type import DenseTensorType

from bayesproof.graph.interpret import is_foreign, rewritten, substitute, value_ancestors


def within_bounds(outputs: Sequence[Variable], parameters: Sequence[Variable]) -> list[Variable]:
    """The graphs with each index that depends on a parameter kept inside its array. A count is tried at any value."""

    def clipped(node: Apply) -> Variable | None:
        if not isinstance(node.op, Subtensor | AdvancedSubtensor) or any(v.dtype == "bool" for v in node.inputs[1:]):
            return None
        table, *indices = node.inputs
        for axis, slot in enumerate(node.op.idx_list):
            if isinstance(slot, int) and not set(parameters).isdisjoint(value_ancestors([indices[slot]])):
                indices[slot] = pt.clip(pt.as_tensor(indices[slot]), -table.shape[axis], table.shape[axis] - 1)
        if indices == node.inputs[1:]:
            return None
        return table[unflatten_index_variables(indices, node.op.idx_list)]

    return rewritten(outputs, clipped)


class _Guarded(Op):
    """Runs a Python operation, and gives one more output that says whether it ran without an error."""

    def __init__(self, node: Apply, errors: deque[Exception]) -> None:
        self.node, self.errors = node, errors

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [*(v.type() for v in self.node.outputs), pt.scalar(dtype="bool")])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[list[Any]]) -> None:
        *results, has_run = storage
        try:
            self.node.op.perform(self.node, inputs, results)
            has_run[0] = np.array(True)
            for result, output in zip(results, self.node.outputs, strict=True):
                result[0] = np.asarray(result[0], output.dtype)
        except Exception as error:
            self.errors.append(error)
            has_run[0] = np.array(False)
            for result, output in zip(results, self.node.outputs, strict=True):
                result[0] = np.zeros([length or 1 for length in output.type.shape], output.dtype)

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False


def guarded(outputs: Sequence[Variable], errors: deque[Exception]) -> list[Variable]:
    """The graphs with whatever a Python operation raises added to `errors`, and turned into a failed assertion."""
    memo: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        if runs_in_python(node.op) and all(isinstance(v.type, DenseTensorType) for v in node.outputs):
            *results, has_run = _Guarded(node, errors)(*substitute(node.inputs, memo))
            memo.update({old: Assert()(new, has_run) for old, new in zip(node.outputs, results, strict=True)})
    return substitute(outputs, memo)


def runs_in_python(op: Op) -> bool:
    """Whether Numba has no code for the operation, and calls back into Python."""
    # PyTensor rewrites its own such operations into others that do compile.
    is_kept = is_foreign(op) or type(op).__module__.startswith("pymc.")
    return is_kept and numba_funcify.dispatch(type(op)) is numba_funcify.dispatch(object)
