"""One random variable of a model: its family, its parameters, its transform and where it starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.transforms import Interval, _default_transform, logodds
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesproof.graph.dims import as_tensors, with_dims_of
from bayesproof.graph.interpret import Evaluation, evaluate, generators
from bayesproof.inputs import Array


def is_random(node: Apply | None) -> bool:
    if node is None:
        return False
    takes_generator = any(isinstance(v.type, RandomType) for v in node.inputs)
    gives_values = not all(isinstance(v.type, RandomType) for v in node.outputs)
    return isinstance(node.op, SymbolicRandomVariable) or (takes_generator and gives_values)


def parameters(rv: Variable) -> list[Variable]:
    """The distribution's parameters, without its generator and size."""
    op = rv.owner.op
    known = isinstance(op, RandomVariable) or getattr(op, "extended_signature", None)
    return list(op.dist_params(rv.owner)) if known else []


def family(rv: Variable) -> str:
    """The distribution's name, such as "Normal"."""
    # These get a class of their own for each variable.
    if isinstance(rv.owner.op, CustomDistRV | CustomSymbolicDistRV):
        return "LogitNormal" if type(rv.owner.op).__name__ == "LogitNormal" else "CustomDist"
    return (
        "Simulator"
        if isinstance(rv.owner.op, SimulatorRV)
        else type(rv.owner.op).__name__.strip("_").removesuffix("RV")
    )


def own_transform(rv: Variable) -> Any:
    """The one that covers the whole support. PyMC gives LogitNormal none, and NUTS then hits its walls."""
    return logodds if family(rv) == "LogitNormal" else _default_transform(rv.owner.op, rv)


def sampled_transform(rv: Variable, declared: Any) -> Any:
    """The declared transform, unless the variable cannot be sampled under it."""
    if declared is None:
        # NUTS diverges at the ends of a support, and a simplex has no volume among all vectors.
        # PyMC has warned already if a mixture's components have no transform in common.
        own = None if family(rv) == "Mixture" and not rv.owner.op.ndim_supp else own_transform(rv)
        return None if own is None or own.name == "circular" else own
    if isinstance(declared, IntervalTransform):
        ends = declared.args_fn(*rv.owner.inputs)
        given = [pt.as_tensor(end) for end in ends if end is not None]
        if len(given) == 1 and _is_partly_infinite(given[0]):
            # PyMC allows for an infinite end only where both ends are given.
            return Interval(bounds_fn=partial(_both_ends, declared))
    return declared


def _is_partly_infinite(end: Variable) -> bool:
    return not any(is_random(v.owner) for v in ancestors([end])) and np.isinf(evaluate([end], {})[0]).any()


def _both_ends(transform: IntervalTransform, *inputs: Variable) -> tuple[Any, Any]:
    low, high = transform.args_fn(*inputs)
    return -np.inf if low is None else low, np.inf if high is None else high


@dataclass(frozen=True, eq=False)
class Free:
    """A free variable, and where its unconstrained value lies in a flat vector of all of them."""

    name: str
    rv: Variable
    transform: Any
    value: Variable
    value_name: str
    shape: tuple[int, ...]
    value_shape: tuple[int, ...]
    columns: slice
    #: Its transform is not the model's, so its value is not that of PyMC's own log density.
    is_transform_ours: bool = False

    @property
    def is_discrete(self) -> bool:
        return not self.rv.dtype.startswith("float")

    @property
    def transforms(self) -> list[Any]:
        """The links of a chained transform, from the variable's side."""
        return [] if self.transform is None else getattr(self.transform, "transform_list", [self.transform])

    @property
    def transform_names(self) -> list[str]:
        return [transform.name for transform in self.transforms]


@dataclass(frozen=True, eq=False)
class Observed:
    name: str
    rv: Variable
    value: Variable
    data: Array


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]


def initial_value(rv: Variable, transform: Any, initval: Any, state: Evaluation) -> Array:
    """The unconstrained initial value. The constrained one is left in `state`, for the variable's children."""

    def run(graph: Variable) -> Array:
        (plain,) = as_tensors([graph])
        # Some initial values are random draws. They must not differ from one call to the next.
        state.values = generators([plain], np.random.default_rng(0)) | state.values
        return np.asarray(state[plain])

    if initval is None or isinstance(initval, str):
        try:
            start = support_point(rv)
        except NotImplementedError:
            start = rv
    else:
        start = with_dims_of(rv, pt.as_tensor(initval).astype(rv.dtype))
    value = run(start).astype(rv.dtype)
    if transform is None:
        state.values[rv] = value
        return value
    unconstrained = run(transform.forward(with_dims_of(rv, pt.as_tensor(value)), *rv.owner.inputs))
    # The support point of an ordered variable is usually tied, which no unconstrained value gives.
    unconstrained = np.where(np.isfinite(unconstrained), unconstrained, 0.0)
    state.values[rv] = run(transform.backward(with_dims_of(rv, pt.as_tensor(unconstrained)), *rv.owner.inputs))
    return unconstrained


def listed(variables: Iterable[Free]) -> str:
    return ", ".join(f"`{free.name}`" for free in variables)


def all_parameters(rv: Variable) -> list[Variable]:
    """The parameters of a distribution and of those that it is built from, but not their sizes."""
    found = []
    for variable in parameters(rv) or rv.owner.inputs:
        if isinstance(variable.type, pt.TensorType):
            found += all_parameters(variable) if is_random(variable.owner) else [variable]
    return found
