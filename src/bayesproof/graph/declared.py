"""A user's model, read once: its variables, its terms, and its data as they are at this moment."""

from collections.abc import Sequence
from functools import cached_property, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob_helper
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.core import BaseModel
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesproof import inputs
from bayesproof.errors import InputError, UnsupportedModelError
from bayesproof.graph.interpret import Evaluation, evaluate, evaluate_rows, scalar_op, substitute
from bayesproof.graph.stable import stabilise
from bayesproof.graph.variables import (
    Free,
    Observed,
    as_tensors,
    element_names,
    family,
    initial_value,
    is_random,
    own_transform,
    with_dims_of,
)
from bayesproof.graph.varying import with_inputs
from bayesproof.inputs import Array


def resolve_model(model: Any) -> Any:
    """The PyMC model itself, the one of the enclosing `with` block, or the one inside a Bambi model."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if type(model).__module__.startswith("bambi."):
        if not model.built:
            model.build()
        model = model.backend.model
    if not isinstance(model, BaseModel):
        found = "none was given" if model is None else f"it is a {type(model).__name__}"
        raise InputError(f"`model` must be a PyMC model (or the call must be inside `with model:`), but {found}.")
    return model


class Declared:
    """The model's graph with its data and hyperparameters swapped for inputs, whose values are `given`.

    Two models that differ only in those values then have the same graph, and share compiled code.
    """

    def __init__(self, model: Any) -> None:
        self.model = model = resolve_model(model)
        self.given: dict[Variable, Any] = {}
        originals = [*model.free_RVs, *model.observed_RVs, *model.potentials, *model.deterministics]
        copies = with_inputs(originals, self.new_input)
        self._copy = dict(zip(originals, copies, strict=True))
        self.potentials = {p.name: self._copy[p] for p in model.potentials}
        self.deterministics = {d.name: self._copy[d] for d in model.deterministics}
        self.observed = [self._read_observed(rv) for rv in model.observed_RVs]

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.model,)

    def new_input(self, value: Any, like: Any = None) -> Variable:
        """A graph input that stands for `value`."""
        value = np.asarray(value)
        variable = (like or pt.TensorType(value.dtype.name, value.shape))()
        self.given[variable] = value
        return variable

    def _read_observed(self, rv: Variable) -> Observed:
        value = self.model.rvs_to_values[rv]
        if any(is_random(v.owner) for v in ancestors([value])):
            raise UnsupportedModelError(
                f"The data of `{rv.name}` are random, as in a minibatch. Observe the whole data set."
            )
        (plain,) = as_tensors([value])
        constants = Evaluation({})
        # PyMC casts data to the distribution's type without a word, so look behind the cast.
        raw = constants[plain.owner.inputs[0] if scalar_op(plain) is ps.Cast else plain]
        if raw.dtype.kind == "f":
            inputs.finite(rv.name, raw)
            if not rv.dtype.startswith("float"):
                inputs.require(rv.name, raw, raw == np.floor(raw), "hold whole numbers")
        data = np.asarray(constants[plain])
        return Observed(rv.name, self._copy[rv], self.new_input(data, plain.type), data)

    @cached_property
    def free(self) -> list[Free]:
        return self._free_and_start[0]

    @property
    def variables(self) -> list[Free | Observed]:
        return [*self.free, *self.observed]

    @property
    def start(self) -> Array:
        """PyMC's initial point, unconstrained and flat."""
        return self._free_and_start[1]

    @cached_property
    def _free_and_start(self) -> tuple[list[Free], Array]:
        model, free, start = self.model, [], [np.empty(0)]
        state = Evaluation(self.given | {o.rv: o.data for o in self.observed})
        position = {node: i for i, node in enumerate(toposort([self._copy[rv] for rv in model.free_RVs]))}
        values = {}
        for original in sorted(model.free_RVs, key=lambda rv: position[self._copy[rv].owner]):
            rv, transform = self._copy[original], self._transform(original)
            value = initial_value(rv, transform, model.rvs_to_initial_values.get(original), state)
            values[original] = value
        for original in model.free_RVs:
            rv, value, offset = self._copy[original], values[original], sum(map(len, start))
            variable = pt.TensorType(rv.dtype, value.shape)()
            transform, names = self._transform(original), model.rvs_to_values[original].name
            if transform is not model.rvs_to_transforms[original]:
                names = f"{names}_{transform.name}__"
            columns = slice(offset, offset + value.size)
            free.append(Free(original.name, rv, transform, variable, names, state[rv].shape, value.shape, columns))
            start.append(value.ravel().astype(float))
        return free, np.concatenate(start)

    def _transform(self, rv: Variable) -> Any:
        transform = self.model.rvs_to_transforms[rv]
        return own_transform(rv) if transform is None and family(rv) == "LogitNormal" else transform

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def column_names(self) -> list[str]:
        return [name for free in self.free for name in element_names(free.name, free.value_shape)]

    def _bindings(self, values: Sequence[Variable]) -> dict[Variable, Variable]:
        pairs = [
            *zip((f.rv for f in self.free), values, strict=True),
            *((o.rv, o.value) for o in self.observed),
        ]
        return {rv: with_dims_of(rv, value) for rv, value in pairs}

    def _terms(self, values: Sequence[Variable], transforms: dict[Variable, Any]) -> dict[str, Variable]:
        bindings = self._bindings(values)
        terms = []
        if bindings:
            terms = transformed_conditional_logp(list(bindings), rvs_to_values=bindings, rvs_to_transforms=transforms)
        if self.potentials:
            graphs = list(self.potentials.values())
            terms += replace_rvs_by_values(graphs, rvs_to_values=bindings, rvs_to_transforms=transforms)
        names = [*(f.name for f in self.free), *(o.name for o in self.observed), *self.potentials]
        return dict(zip(names, as_tensors(terms), strict=True))

    @cached_property
    def terms(self) -> dict[str, Variable]:
        """Each variable's and Potential's log density, with Jacobians, in terms of the free `value`s."""
        return self._terms([f.value for f in self.free], {f.rv: f.transform for f in self.free})

    @cached_property
    def natural(self) -> dict[str, Variable]:
        """An input for each free variable on its own, constrained, scale."""
        return {f.name: pt.TensorType(f.rv.dtype, f.shape)() for f in self.free}

    @cached_property
    def natural_terms(self) -> dict[str, Variable]:
        """As `terms`, with no Jacobians, in terms of the `natural` inputs."""
        variables = self.variables
        if not all(isinstance(v.rv.owner.op, RandomVariable) for v in variables):
            return self._terms(list(self.natural.values()), {})
        # Plain distributions need none of PyMC's graph rewriting, which takes five times as long.
        values = [*self.natural.values(), *(o.value for o in self.observed)]
        terms = {v.name: _logprob_helper(v.rv, value) for v, value in zip(variables, values, strict=True)}
        terms |= self.potentials
        return dict(zip(terms, self.in_natural(list(terms.values())), strict=True))

    @cached_property
    def natural_total(self) -> Variable:
        return reduce(add, (term.sum() for term in self.natural_terms.values()), pt.constant(0.0, dtype="float64"))

    def in_natural(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Graphs of the model's variables, as functions of the `natural` inputs."""
        return as_tensors(substitute(graphs, self._bindings(list(self.natural.values()))))

    @cached_property
    def _constrained(self) -> list[Variable]:
        bindings = self._bindings([f.value for f in self.free])
        transforms = {f.rv: f.transform for f in self.free}
        rvs = [f.rv for f in self.free]
        return as_tensors(replace_rvs_by_values(rvs, rvs_to_values=bindings, rvs_to_transforms=transforms))

    def in_values(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Graphs of the model's variables, as functions of the free `value`s."""
        return as_tensors(substitute(graphs, self._bindings(self._constrained)))

    def split(self, flat: Array) -> dict[Variable, Array]:
        """The free `value`s from one flat vector, or from rows of them."""
        return {
            f.value: flat[..., f.columns].reshape(flat.shape[:-1] + f.value_shape).astype(f.value.dtype)
            for f in self.free
        }

    def constrain(self, rows: Array) -> dict[str, Array]:
        arrays = evaluate_rows(self._constrained, self.given, self.split(rows))
        return {f.name: array for f, array in zip(self.free, arrays, strict=True)}

    def log_scale(self, free: Free, rows: Array) -> tuple[Array, Array]:
        """log x and log(1 − x) of a variable, exact where x itself has rounded to 0 or 1."""
        x = self._constrained[self.free.index(free)]
        lower, upper = evaluate_rows(stabilise([pt.log(x), pt.log1p(-x)]), self.given, self.split(rows))
        if free.transform_names == ["simplex"]:
            # Only the largest weight can be near 1, and its complement is the sum of the others.
            largest = lower == lower.max(-1, keepdims=True)
            rest = special.logsumexp(np.where(largest, -np.inf, lower), axis=-1, keepdims=True)
            upper = np.where(largest & (lower > -0.1), rest, upper)
        return lower, upper

    def unconstrain(self, points: dict[str, Array]) -> Array:
        graphs = [f.rv if f.transform is None else f.transform.forward(f.rv, *f.rv.owner.inputs) for f in self.free]
        arrays = self.evaluate_natural(self.in_natural(graphs), points)
        return np.hstack([a.reshape(len(a), prod(a.shape[1:])) for a in arrays]).astype(float)

    def evaluate_natural(self, graphs: Sequence[Variable], points: dict[str, Array]) -> list[Array]:
        """Graphs of the `natural` inputs at rows of points."""
        if not self.free:
            return [np.asarray(value)[None] for value in evaluate(graphs, self.given)]
        rows = {variable: np.asarray(points[name], variable.dtype) for name, variable in self.natural.items()}
        return evaluate_rows(graphs, self.given, rows)

    def ancestors(self, graphs: Sequence[Variable]) -> list[Variable]:
        """All that the graphs are computed from, as far back as the model's own variables."""
        return list(ancestors(graphs, blockers=[v.rv for v in self.variables]))

    def used_by(self, *graphs: Variable) -> list[Free]:
        """The free variables that the graphs use directly, not through another of the model's variables."""
        used = set(self.ancestors(graphs))
        return [f for f in self.free if f.rv in used]

    def parents(self, rv: Variable) -> list[Free]:
        return self.used_by(*rv.owner.inputs)

    def added_transforms(self, free: Free) -> list[Any]:
        """The variable's transforms other than its distribution's own. Any of them may cut its support."""
        if free.transform is None:
            return []
        default, first = own_transform(free.rv), free.transforms[0]
        is_default = type(first) is type(default)
        if is_default and first.name == "interval":
            ends = [t.backward(pt.full(free.shape, 0.3), *free.rv.owner.inputs) for t in (default, first)]
            is_default = np.array_equal(*evaluate(self.in_values(ends), self.given | self.split(self.start)))
        is_default &= getattr(default, "zerosum_axes", None) == getattr(first, "zerosum_axes", None)
        return free.transforms[int(is_default) :]

    def constant(self, graph: Variable) -> Array | None:
        """The value of `graph`, unless it depends on an unobserved random variable."""
        data = {o.rv: o.data for o in self.observed}
        if any(is_random(v.owner) and v not in data for v in ancestors([graph], blockers=data)):
            return None
        return evaluate([graph], self.given | data)[0]
