"""A model's own view of what it has not seen, new data or variables that were summed out: densities and draws."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.type import XTensorType

from bayesproof.errors import ImproperPriorError, InputError, UnsupportedModelError
from bayesproof.graph.audit import on_the_data
from bayesproof.graph.declared import Declared
from bayesproof.graph.dims import as_tensors, with_dims_of
from bayesproof.graph.discrete import Summed, Way, fill_in
from bayesproof.graph.draft import twin
from bayesproof.graph.identity import Points
from bayesproof.graph.interpret import Evaluation, Values, evaluate, evaluate_rows, generators, substitute
from bayesproof.graph.variables import Observed, all_parameters, family, is_random, parameters
from bayesproof.inputs import Array

_MAX_WORK = 100_000_000
#: Two gigabytes.
_MAX_REPLICATED = 250_000_000
_AT_ONCE = 4_000_000
#: How many replicates a model with no free variable gets.
_WITHOUT_PARAMETERS = 2000


def _without_size(rv: Variable) -> Variable:
    """The distribution in the shape of its parameters."""
    return rv.owner.op.make_node(rv.owner.inputs[0], None, *parameters(rv)).default_output()


def observation_density(
    declared: Declared, observed: Observed, element: int, values: Array, points: Points
) -> Array | None:
    """[point, value]: the density of each value as a repeat of one element of the data; None if out of reach."""
    # With its parents still in it, PyMC would derive a density from copies of them.
    rv = _in_natural(declared, observed, {})
    arguments = parameters(rv)
    if family(rv) == "Multinomial":
        rv = pm.Binomial.dist(arguments[0][..., None], arguments[1])
    elif family(rv) == "MvNormal":
        rv = pm.Normal.dist(arguments[0], pt.sqrt(pt.diagonal(arguments[1], axis1=-2, axis2=-1)))
    elif getattr(rv.owner.op, "ndim_supp", None) != 0:
        return None
    elif isinstance(rv.owner.op, RandomVariable) and arguments:
        # So that a parameter which all observations share stays one number.
        rv = _without_size(rv)
    value = pt.tensor(dtype=rv.dtype, shape=(1,) * rv.ndim)
    graphs = as_tensors([pm.logp(rv, declared.new_input(np.full(value.type.shape, v, rv.dtype))) for v in values])
    first = {variable: points[name][0] for name, variable in declared.natural.items()}
    shape = np.shape(evaluate(graphs[:1], declared.given | first)[0])
    if prod(shape) * len(values) * max((len(p) for p in points.values()), default=1) > _MAX_WORK:
        return None
    where = np.unravel_index(element, observed.data.shape)[observed.data.ndim - len(shape) :]
    index = tuple(int(i) if length > 1 else 0 for i, length in zip(where, shape, strict=True))
    return np.exp(np.column_stack(declared.evaluate_natural([graph[index] for graph in graphs], points)))


def simulate(declared: Declared, rng: np.random.Generator, fixed: Points | None = None) -> tuple[Points, Points]:
    """One draw of the free variables from the prior (except those `fixed`), and of the data given them."""
    rvs = [variable.rv for variable in declared.variables]
    for variable in declared.free:
        if variable.name not in (fixed or {}) and family(variable.rv) in ("Flat", "HalfFlat"):
            raise ImproperPriorError(
                f"`{variable.name}` has an improper prior, so data cannot be simulated from the model."
            )
    held = {f.rv: fixed[f.name] for f in declared.free if fixed and f.name in fixed}
    state = Evaluation(declared.given | generators(rvs, rng) | held)
    try:
        return {f.name: np.asarray(state[f.rv]) for f in declared.free}, {
            o.name: np.asarray(state[o.rv]) for o in declared.observed
        }
    except NotImplementedError as error:
        raise UnsupportedModelError(f"Data cannot be simulated from this model: {error}") from error


def replicate(
    declared: Declared,
    draws: Points,
    rng: np.random.Generator,
    resize: Declared | Literal[False] = False,
    most: int | None = None,
    count: int | None = None,
) -> Points:
    """New data for each row of posterior draws; or `count` times, if the model has no free variable.

    `resize` is the model that was fitted, if this one has other predictors, whose shape the data are to follow.
    `most` keeps only the first rows of each variable's data, so that they hold about that many values.
    """
    if obstacle := unsimulated(declared):
        raise UnsupportedModelError(obstacle)
    count = max((len(values) for values in draws.values()), default=count or _WITHOUT_PARAMETERS)
    rows = {variable: np.asarray(draws[name], variable.dtype) for name, variable in declared.natural.items()}
    graphs: dict[Observed, Variable] = {}
    #: Inputs for the data that have been simulated, since later data may depend on them.
    earlier: dict[Observed, Variable] = {}
    first = Evaluation(declared.given | {variable: values[0] for variable, values in rows.items()})
    for observed in declared.observed:
        graph = _in_natural(declared, observed, earlier)
        if resize and (size := _new_size(resize, observed.name, draws, graph, first)) is not None:
            graph = _with_size(observed.name, graph, size)
        graphs[observed] = graph
        earlier[observed] = pt.tensor(dtype=graph.dtype, shape=graph.type.shape)
        first.values[earlier[observed]] = _simulated_once(graph, first.values, rng)
    needed = set(ancestors(graphs.values()))
    shapes = {o: np.shape(first[earlier[o]]) for o in graphs}
    kept = {o: _leading(shape, None if earlier[o] in needed else most) for o, shape in shapes.items()}
    refuse_if_too_many(count, sum(map(prod, kept.values())))
    for observed, graph in graphs.items():
        result = np.empty((count, *kept[observed]), graph.dtype)
        step = max(1, _AT_ONCE // max(1, prod(kept[observed])))
        for start in range(0, count, step):
            chunk = {variable: values[start : start + step] for variable, values in rows.items()}
            _fill(result[start : start + step], graph, declared.given, chunk, rng)
        rows[earlier[observed]] = result
    return {observed.name: rows[variable] for observed, variable in earlier.items()}


@np.errstate(all="ignore")
def with_summed_drawn(
    declared: Declared, summed: Sequence[Summed], rows: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Rows of values with each summed variable drawn exactly, given what was left; and the log probability of that."""
    rows, log_probabilities = rows.copy(), np.zeros(len(rows))
    for one in reversed(summed):
        size = prod(one.free.shape) * (1 if one.states is None else len(one.states))
        step = max(1, _AT_ONCE // max(1, size))
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            if one.states is None:
                drawn = np.empty((len(chunk), *one.free.shape))
                _fill(drawn, declared.in_values([twin(one.free.rv)])[0], declared.given, declared.split(chunk), rng)
                chunk[:, one.free.columns] = drawn.reshape(len(chunk), -1)
            log_probabilities[start : start + step] += fill_in(declared, one, chunk, rng, Way.BY_PROBABILITY)
    return rows, log_probabilities


def unsimulated(declared: Declared) -> str | None:
    """Why draws from the observed variables' own distributions would not be the model's predictions, if so."""
    model = declared.model
    for potential in on_the_data(model):
        # One that has only fixed numbers in it, as a Jacobian does, leaves the shape of the likelihood alone.
        if not set(model.basic_RVs).isdisjoint(ancestors([potential])):
            return (
                f"The Potential `{potential.name}` is part of the likelihood of the data, and simulation would ignore "
                "it. Put it in the observed variable's own distribution, as by `pm.Truncated` or `pm.CustomDist`."
            )
    return None


def refuse_if_too_many(count: int, observations: int) -> None:
    if count * observations > _MAX_REPLICATED:
        raise InputError(
            f"{count:,} draws of {observations:,} observations are more than the limit of {_MAX_REPLICATED:,} values. "
            "Ask for fewer `draws`, or predict `at` fewer points."
        )


def _in_natural(declared: Declared, observed: Observed, earlier: Mapping[Observed, Variable]) -> Variable:
    """The variable's distribution, given the `natural` inputs and those for earlier data."""
    swaps = {o.rv: with_dims_of(o.rv, value) for o, value in earlier.items()}
    return declared.in_natural(substitute([twin(observed.rv)], swaps))[0]


def _leading(shape: tuple[int, ...], most: int | None) -> tuple[int, ...]:
    return shape if most is None or prod(shape) <= most else (max(1, most // prod(shape[1:])), *shape[1:])


def _new_size(fitted: Declared, name: str, draws: Points, rv: Variable, state: Evaluation) -> list[int] | None:
    """The old size, with each axis as long as the parameters now are along it. None if that is no change."""
    observed = next(o for o in fitted.observed if o.name == name)
    # The size of a `pymc.dims` variable follows its parameters already.
    if isinstance(observed.rv.type, XTensorType):
        return None
    old_rv = _in_natural(fitted, observed, {})
    before = Evaluation(fitted.given | {variable: draws[key][0] for key, variable in fitted.natural.items()})
    old = list(observed.data.shape[: rv.ndim - rv.owner.op.ndim_supp])
    size = old.copy()
    for was, now in zip(all_parameters(old_rv), all_parameters(rv), strict=True):
        for axis, (length, new_length) in enumerate(zip(np.shape(before[was]), np.shape(state[now]), strict=True)):
            alike = [i for i in range(len(old)) if length in (1, old[i])]
            # Where several axes are as long, parameters line up with the data as they would broadcast.
            target = alike[0] if len(alike) == 1 else axis + max(0, len(old) - was.ndim)
            if new_length != length and target in alike:
                size[target] = new_length
    return None if size == old else size


def _with_size(name: str, rv: Variable, size: list[int]) -> Variable:
    # To resize a CustomDist, PyMC goes back to the parameters that it was first made with.
    if isinstance(rv.owner.op, CustomSymbolicDistRV):
        return rv.owner.op.make_node(pt.as_tensor(size, dtype="int64"), *rv.owner.inputs[1:]).outputs[rv.index]
    if any(v.owner and isinstance(v.owner.op, CustomSymbolicDistRV) for v in ancestors([rv])):
        raise UnsupportedModelError(
            f"`{name}` has a CustomDist inside it, which cannot be resized. Give `at` as many rows as the data have."
        )
    return change_dist_size(rv, size)


def _simulated_once(graph: Variable, given: Values, rng: np.random.Generator) -> Array:
    try:
        return np.asarray(evaluate([graph], {**given, **generators([graph], rng)})[0])
    except NotImplementedError as error:
        raise UnsupportedModelError(f"Data cannot be simulated from this model: {error}") from error


def _fill(result: Array, rv: Variable, given: Values, rows: Values, rng: np.random.Generator) -> None:
    """Simulate as much of the variable as `result` has room for, once for each of the rows."""
    op = rv.owner.op
    leading = tuple(map(slice, result.shape[1:2]))

    def by_row(graphs: list[Variable]) -> list[Array]:
        return evaluate_rows(graphs, given, rows) if rows else [x[None] for x in evaluate(graphs, given)]

    if family(rv) == "Censored":
        uncensored, *bounds = rv.owner.inputs
        _fill(result, uncensored, given, rows, rng)
        result[:] = result.clip(*by_row([pt.atleast_Nd(bound, n=rv.ndim)[leading] for bound in bounds]))
        return
    is_plain = isinstance(op, RandomVariable) and not any(is_random(v.owner) for v in ancestors(rv.owner.inputs))
    if not is_plain or family(rv) == "CustomDist":
        for i in range(len(result)):
            result[i] = _simulated_once(rv, {**given, **{v: values[i] for v, values in rows.items()}}, rng)[leading]
        return
    batch = rv.ndim - op.ndim_supp
    values = by_row([p[leading] if batch else p for p in parameters(rv)])
    new = op.make_node(rv.owner.inputs[0], result.shape[: 1 + batch], *values).default_output()
    result[:] = _simulated_once(new, {}, rng)[(slice(None), *leading)]
