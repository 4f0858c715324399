"""Points at which to question a density: spread as the prior is, and far from any draw."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from bayesproof.errors import UnsupportedModelError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.variables import family, parameters
from bayesproof.inputs import Array

_SEARCHED_VALUES = 10_000_000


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
def from_prior(declared: Declared, rng: np.random.Generator, count: int) -> Array:
    """Rows of the model's unconstrained values that are spread as the prior is, with NaN where they cannot be.

    Only plain scalar distributions and their mixtures are quick to simulate; any other stays at its initial value.
    """
    start = declared.constrain(declared.start[None])
    points = {name: np.repeat(value, count, axis=0) for name, value in start.items()}
    state = Evaluation(
        declared.given | {o.rv: o.data for o in declared.observed}, {f.rv: points[f.name] for f in declared.free}
    )
    for free in declared.free:
        # An improper prior cannot be drawn from, nor one whose parameters have overflowed or need a draw themselves.
        with suppress(NotImplementedError, ValueError, UnsupportedModelError):
            drawn = _drawn(free.rv, state, rng, (count, *free.shape))
            points[free.name] = np.sort(drawn) if "ordered" in free.transform_names else drawn
        state.values[free.rv] = points[free.name]
    return declared.unconstrain(points)


def strayed(rows: Array, rng: np.random.Generator, count: int) -> Array:
    """Some rows with one, a few or all of their coordinates moved: near, far, to the other sign or to about 1."""
    bases = rows[rng.integers(len(rows), size=count)]
    spread = np.where(rows.std(0) > 0, rows.std(0), 1)
    noise, reach = rng.standard_normal(bases.shape), 1000 ** rng.random((count, 1))
    moves = [bases + spread * reach * noise, -bases + spread * noise, noise, np.abs(bases) * noise * np.sqrt(reach)]
    moved = np.choose(rng.integers(len(moves), size=(count, 1)), moves)
    order = rng.random(bases.shape)
    share = float(rows.shape[1]) ** rng.uniform(-1.5, 0.5, (count, 1))
    return np.where((order < share) | (order == order.min(1, keepdims=True)), moved, bases)


def possible_point(declared: Declared, log_density: Callable[[Array], Array]) -> Array | None:
    """Unconstrained values at which the density is finite, for a model whose initial point the data rule out."""
    rng = np.random.default_rng(0)
    size = declared.size + sum(o.data.size for o in declared.observed)
    count = int(np.clip(_SEARCHED_VALUES // size, 16, 1000))
    prior = from_prior(declared, rng, count)
    prior = np.where(np.isfinite(prior), prior, declared.start)
    rows = np.vstack([prior, strayed(prior, rng, count)])
    for free in (f for f in declared.free if f.is_discrete):
        rows[:, free.columns] = rows[:, free.columns].round().clip(-1e9, 1e9)
    values = log_density(rows)
    return rows[np.where(np.isfinite(values), values, -np.inf).argmax()] if np.isfinite(values).any() else None
