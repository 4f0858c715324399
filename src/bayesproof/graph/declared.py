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
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from scipy import special

from bayesproof import inputs
from bayesproof.errors import InputError, UnsupportedModelError
from bayesproof.graph.bambi import from_bambi
from bayesproof.graph.dims import Undimmed, as_tensors, lowered, with_dims_of
from bayesproof.graph.interpret import (
    Evaluation,
    evaluate,
    evaluate_rows,
    generators,
    scalar_op,
    stray_variable,
    substitute,
)
from bayesproof.graph.stable import stabilise
from bayesproof.graph.variables import (
    Free,
    Observed,
    element_names,
    initial_value,
    is_random,
    own_transform,
    sampled_transform,
)
from bayesproof.graph.varying import with_inputs
from bayesproof.inputs import Array


def resolve_model(model: Any) -> Any:
    """The PyMC model itself, the one of the enclosing `with` block, or the one inside a Bambi model."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    model = from_bambi(model)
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
        originals = [*model.free_RVs, *model.observed_RVs, *model.potentials, *model.deterministics]
        leaves = ancestors([*originals, *(model.rvs_to_values[rv] for rv in model.observed_RVs)])
        self.given: dict[Variable, Any] = {
            v: v.get_value(borrow=True)
            for v in leaves
            if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
        }
        copies = with_inputs(lowered(model.basic_RVs, [*model.potentials, *model.deterministics]), self.new_input)
        self._copy = dict(zip(originals, copies, strict=True))
        self._original = dict(zip(copies, originals, strict=True))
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
        seeds = generators([self._copy[rv] for rv in model.free_RVs], np.random.default_rng(0))
        state = Evaluation(self.given | seeds | {o.rv: o.data for o in self.observed})
        position = {node: i for i, node in enumerate(toposort([self._copy[rv] for rv in model.free_RVs]))}
        values, transforms = {}, {}
        for original in sorted(model.free_RVs, key=lambda rv: position[self._copy[rv].owner]):
            transforms[original] = self._transform(original, state)
            initval = model.rvs_to_initial_values.get(original)
            values[original] = initial_value(self._copy[original], transforms[original], initval, state)
        for original in model.free_RVs:
            rv, value, transform = self._copy[original], values[original], transforms[original]
            declared = model.rvs_to_transforms[original]
            is_ours = transform is not declared and (declared is None or type(rv.type) is type(original.type))
            value_name = model.rvs_to_values[original].name + (f"_{transform.name}__" if is_ours else "")
            offset = sum(map(len, start))
            free.append(
                Free(
                    original.name,
                    rv,
                    transform,
                    value=pt.TensorType(rv.dtype, value.shape)(),
                    value_name=value_name,
                    shape=state[rv].shape,
                    value_shape=value.shape,
                    columns=slice(offset, offset + value.size),
                    is_transform_ours=is_ours,
                )
            )
            start.append(value.ravel().astype(float))
        return free, np.concatenate(start)

    def _transform(self, original: Variable, state: Evaluation) -> Any:
        rv, declared = self._copy[original], self.model.rvs_to_transforms[original]
        if declared is None or type(rv.type) is type(original.type):
            return sampled_transform(rv if declared is None else original, declared)
        undimmed, own = Undimmed(declared, original, self.model.rvs_to_values[original]), own_transform(rv)
        if own is None or own.name != declared.name:
            return undimmed
        # Of two transforms by one name, these can differ only in their axes or their ends, which any point shows.
        trial = np.asarray(state[rv])
        both = as_tensors([one.forward(pt.as_tensor(trial), *rv.owner.inputs) for one in (own, undimmed)])
        ours, theirs = (state[graph] for graph in both)
        return own if ours.shape == theirs.shape and np.allclose(ours, theirs) else undimmed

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

    def _terms(
        self, bindings: dict[Variable, Variable], transforms: dict[Variable, Any], potentials: list[Variable]
    ) -> dict[str, Variable]:
        terms = []
        try:
            if bindings:
                terms = transformed_conditional_logp(
                    list(bindings), rvs_to_values=bindings, rvs_to_transforms=transforms
                )
        except (NotImplementedError, ValueError, AttributeError) as error:
            named = {v for rv in bindings for v in ancestors(rv.owner.inputs) if v.name and is_random(v.owner)}
            if strays := named - bindings.keys():
                raise stray_variable(min(strays, key=lambda v: v.name)) from error
            raise UnsupportedModelError(f"PyMC cannot build the model's log density. {error}") from error
        if potentials:
            terms += replace_rvs_by_values(potentials, rvs_to_values=bindings, rvs_to_transforms=transforms)
        return dict(zip(self.term_names, as_tensors(terms), strict=True))

    @property
    def term_names(self) -> list[str]:
        return [*(variable.name for variable in self.variables), *self.potentials]

    @cached_property
    def terms(self) -> dict[str, Variable]:
        """Each variable's and Potential's log density, with Jacobians, in terms of the free `value`s."""
        bindings = self._bindings([f.value for f in self.free])
        return self._terms(bindings, {f.rv: f.transform for f in self.free}, list(self.potentials.values()))

    @cached_property
    def untouched_terms(self) -> dict[str, Variable]:
        """As `terms`, from the model's own `logp` and not from our copy of its graph."""
        if any(free.is_transform_ours for free in self.free):
            natural = dict(zip(self.natural.values(), self._constrained, strict=True))
            terms = dict(zip(self.term_names, substitute(list(self.natural_terms.values()), natural), strict=True))
            for free in (f for f in self.free if f.transform is not None):
                terms[free.name] = terms[free.name].sum() + self.log_jacobian(free)
            return terms
        values = {self.model.rvs_to_values[self._original[f.rv]]: f.value for f in self.free}
        originals = [self._original[graph] for graph in (*(v.rv for v in self.variables), *self.potentials.values())]
        own = substitute(self.model.logp(originals, sum=False), {k: with_dims_of(k, v) for k, v in values.items()})
        return dict(zip(self.term_names, as_tensors(own), strict=True))

    @cached_property
    def natural(self) -> dict[str, Variable]:
        """An input for each free variable on its own, constrained, scale."""
        return {f.name: pt.TensorType(f.rv.dtype, f.shape)() for f in self.free}

    @cached_property
    def natural_terms(self) -> dict[str, Variable]:
        """The model's own terms, with no Jacobians, in terms of the `natural` inputs."""
        originals = [self._original[variable.rv] for variable in self.variables]
        values = [*self.natural.values(), *(o.value for o in self.observed)]
        bindings = {rv: with_dims_of(rv, value) for rv, value in zip(originals, values, strict=True)}
        potentials = [self._original[potential] for potential in self.potentials.values()]
        if not all(isinstance(rv.owner.op, RandomVariable) for rv in bindings):
            return self._terms(bindings, {}, potentials)
        # Plain distributions need none of PyMC's graph rewriting, which takes five times as long.
        terms = [*(_logprob_helper(rv, value) for rv, value in bindings.items()), *potentials]
        return dict(zip(self.term_names, as_tensors(substitute(terms, bindings)), strict=True))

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

    def log_jacobian(self, free: Free) -> Variable:
        """Of the variable's transform, in terms of the free `value`s."""
        jacobian = free.transform.log_jac_det(with_dims_of(free.rv, free.value), *free.rv.owner.inputs)
        return self.in_values([jacobian])[0].sum()

    def split(self, flat: Array) -> dict[Variable, Array]:
        """The free `value`s from one flat vector, or from rows of them."""
        return {
            f.value: flat[..., f.columns].reshape(flat.shape[:-1] + f.value_shape).astype(f.value.dtype)
            for f in self.free
        }

    def constrain(self, rows: Array) -> dict[str, Array]:
        arrays = evaluate_rows(self._constrained, self.given, self.split(rows))
        return {f.name: array for f, array in zip(self.free, arrays, strict=True)}

    def place(self, values: Array) -> str:
        """For the end of a message: ", at" and the scalar variables at these unconstrained values, if there are any."""
        point = self.constrain(values[None]) if self.free else {}
        scalars = ", ".join(f"{name} = {rows[0]:.4g}" for name, rows in point.items() if rows.ndim == 1)
        return scalars and f", at {scalars}"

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
