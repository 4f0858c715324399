"""A model's own view of data that it has not seen: their density, and simulations of them."""

from contextlib import suppress
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesproof.errors import ImproperPriorError, UnsupportedModelError
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.identity import Points
from bayesproof.graph.interpret import Evaluation, evaluate
from bayesproof.graph.variables import Observed, family, parameters
from bayesproof.inputs import Array

_MAX_WORK = 100_000_000


def _without_size(rv: Variable) -> Variable:
    """The distribution in the shape of its parameters."""
    return rv.owner.op.make_node(rv.owner.inputs[0], None, *parameters(rv)).default_output()


def observation_density(
    declared: Declared, observed: Observed, element: int, values: Array, points: Points
) -> Array | None:
    """[point, value]: the density of each value as a repeat of one element of the data; None if out of reach."""
    rv, arguments = observed.rv, parameters(observed.rv)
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
    graphs = declared.in_natural(
        [pm.logp(rv, declared.new_input(np.full(value.type.shape, v, rv.dtype))) for v in values]
    )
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
    seeds = {v: rng.spawn(1)[0] for v in ancestors(rvs) if v.owner is None and isinstance(v.type, RandomType)}
    state = Evaluation(
        declared.given | seeds | {f.rv: fixed[f.name] for f in declared.free if fixed and f.name in fixed}
    )
    try:
        return {f.name: np.asarray(state[f.rv]) for f in declared.free}, {
            o.name: np.asarray(state[o.rv]) for o in declared.observed
        }
    except NotImplementedError as error:
        raise UnsupportedModelError(f"Data cannot be simulated from this model: {error}") from error


def _drawn(rv: Variable, state: Evaluation, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
    """A mixture's components are drawn evenly, as the data may favour a rare one."""
    op = rv.owner.op
    if family(rv) == "Mixture" and not op.ndim_supp:
        weights, *components = parameters(rv)
        count = state[weights].shape[-1]
        if len(components) == 1:
            each = _drawn(components[0], state, rng, (*size, count))
        else:
            each = np.stack([_drawn(component, state, rng, size) for component in components], axis=-1)
        return np.take_along_axis(each, rng.integers(count, size=(*size, 1)), axis=-1)[..., 0]
    if not isinstance(op, RandomVariable) or op.ndim_supp or family(rv) == "CustomDist":
        raise NotImplementedError
    return op.rng_fn(rng, *(state[p] for p in parameters(rv)), size)


@np.errstate(all="ignore")
def scattered(density: Density, rng: np.random.Generator, count: int) -> Array:
    """Rows of the density's coordinates that are spread as the prior is, with NaN where they cannot be.

    Only plain scalar distributions and their mixtures are quick to simulate; any other stays at its initial value.
    """
    declared = density.declared
    start = declared.constrain(declared.start[None])
    points = {name: np.repeat(value, count, axis=0) for name, value in start.items()}
    state = Evaluation(
        declared.given | {o.rv: o.data for o in declared.observed}, {f.rv: points[f.name] for f in declared.free}
    )
    for free in declared.free:
        # An improper prior cannot be drawn from, nor one whose parameters have overflowed.
        with suppress(NotImplementedError, ValueError):
            points[free.name] = _drawn(free.rv, state, rng, (count, *free.shape))
        state.values[free.rv] = points[free.name]
    return density.from_model(declared.unconstrain(points))


def replicate(declared: Declared, draws: Points, rng: np.random.Generator, resize: bool) -> Points:
    """New data for each row of posterior draws. With `resize` their shape follows the predictors, not the old data."""
    count = max((len(values) for values in draws.values()), default=2000)
    if not all(isinstance(o.rv.owner.op, RandomVariable) for o in declared.observed):
        rows = [simulate(declared, rng, {name: values[i] for name, values in draws.items()})[1] for i in range(count)]
        return {o.name: np.stack([row[o.name] for row in rows]) for o in declared.observed}
    replicates = {}
    for observed in declared.observed:
        op = observed.rv.owner.op
        values = declared.evaluate_natural(declared.in_natural(parameters(observed.rv)), draws)
        batches = [value.shape[: value.ndim - core] for value, core in zip(values, op.ndims_params, strict=True)]
        old = observed.data.shape[: observed.data.ndim - op.ndim_supp]
        size = np.broadcast_shapes((count, *[1] * len(old)), *batches, *([] if resize else [old]))
        rv = op.make_node(observed.rv.owner.inputs[0], size, *values).default_output()
        replicates[observed.name] = evaluate([rv], {rv.owner.inputs[0]: rng.spawn(1)[0]})[0]
    return replicates
