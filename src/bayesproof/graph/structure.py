"""Separate a log density into its structure, which is compiled, and its numbers, which are passed in.

The key is taken from the very graph that is compiled, so equal keys cannot mean different code.
Whatever does not depend on the parameters is computed here, once, and not at every evaluation.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.type import DenseTensorType
from scipy import sparse

from bayesproof.graph.interpret import Evaluation, Values, dependents, is_foreign
from bayesproof.inputs import Array

_TAKE_ANY_ARRAY = (Elemwise, Blockwise, Dot, AdvancedSubtensor, AdvancedIncSubtensor)


class Structure:
    def __init__(self, output: Variable, parameters: Sequence[Variable], given: Values) -> None:
        self.parameters, self._output = list(parameters), output
        self.arrays: list[Array] = []
        self._slots: list[Variable] = []
        self._stand_ins: dict[Variable, Variable] = {}
        nodes = list(toposort([output], blockers=self.parameters))
        varying = dependents([output], parameters)
        shared = [v for node in nodes for v in node.inputs if isinstance(v, SharedVariable)]
        data, self._constants = dependents([output], [*given, *shared]), Evaluation(given)
        self._nodes = [node for node in nodes if node.outputs[0] in varying]
        labels: dict[Variable, Hashable] = {v: i for i, v in enumerate(parameters)}
        key: list[Hashable] = [tuple(v.type for v in parameters)]
        for node in self._nodes:
            for v in node.inputs:
                if v not in labels:
                    labels[v] = self._stand_in(v, node, v in data)
            fixed_types = tuple(v.type for v in node.inputs) if _has_fixed_types(node) else ()
            key.append((node.op, _foreign_identities(node.op), tuple(labels[v] for v in node.inputs), fixed_types))
            labels.update({v: (len(key), i) for i, v in enumerate(node.outputs)})
        self.key = (*key, labels[output])

    def _stand_in(self, variable: Variable, consumer: Apply, is_data: bool) -> Hashable:
        """Make a slot or a literal for a constant, and return what the key needs to know of it."""
        value: Any = self._constants[variable]
        is_length = isinstance(consumer.op, Alloc) and variable is not consumer.inputs[0] and value != 1
        if isinstance(variable.type, DenseTensorType) and (is_data or is_length or value.size > 1):
            # Other integers are shapes and axes, which the compiler must see.
            is_number = is_length or variable.dtype.startswith("float") or isinstance(consumer.op, _TAKE_ANY_ARRAY)
            if is_number or (is_data and variable.dtype == "bool"):
                slot = pt.TensorType(variable.dtype, [1 if n == 1 else None for n in variable.type.shape])()
                self._stand_ins[variable] = slot
                self._slots.append(slot)
                self.arrays.append(np.array(value, variable.dtype, order="C"))
                return "slot", len(self._slots), slot.type
        self._stand_ins[variable] = variable.type.make_constant(value.copy() if hasattr(value, "copy") else value)
        if sparse.issparse(value):
            content: Hashable = (
                value.shape,
                value.data.tobytes(),
                value.indices.tobytes(),
                value.indptr.tobytes(),
            )
        else:
            content = (value.shape, value.tobytes()) if hasattr(value, "tobytes") else repr(value)
        return "literal", variable.type, content

    def rebuild(self) -> tuple[Variable, list[Variable], list[Variable]]:
        """A graph that holds for data of any length: its output, parameters and slots."""
        memo = self._stand_ins | {v: v.type() for v in self.parameters}
        for node in self._nodes:
            inputs = [memo[v] for v in node.inputs]
            if _has_fixed_types(node):
                inputs = [old.type.filter_variable(new) for old, new in zip(node.inputs, inputs, strict=True)]
                rebuilt = node.clone_with_new_inputs(inputs)
            else:
                rebuilt = node.op.make_node(*inputs)
            memo.update(zip(node.outputs, rebuilt.outputs, strict=True))
        return memo[self._output], [memo[v] for v in self.parameters], self._slots


def _foreign_identities(op: Any) -> tuple[int, ...]:
    """Another package's operations may call themselves equal and hold other data, so only the very same one will do.

    The key holds the operations too, which keeps these numbers from being used again.
    """
    op = getattr(op, "core_op", op)
    if isinstance(op, HasInnerGraph) and not is_foreign(op):
        return tuple(identity for node in toposort(op.inner_outputs) for identity in _foreign_identities(node.op))
    return (id(getattr(op, "scalar_op", op)),) if is_foreign(op) else ()


def _has_fixed_types(node: Apply) -> bool:
    op = getattr(node.op, "core_op", node.op)
    return isinstance(op, HasInnerGraph) or hasattr(op, "fgraph") or getattr(op, "itypes", None) is not None
