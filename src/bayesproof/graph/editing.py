"""New models from old: another prior, or a parameter fixed. The old model is never changed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.model.fgraph import fgraph_from_model, model_free_rv, model_from_fgraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.variables import Free, family, is_random


def find(declared: Declared, name: str) -> Free:
    for free in declared.free:
        if free.name in (name, declared.model.name_for(name)):
            return free
    raise InputError(f"`{name}` is not one of the model's free variables, {[f.name for f in declared.free]}.")


def point_of(prior: Any) -> Any:
    """The number that a point prior stands for, or None for any other prior."""
    if isinstance(prior, Variable) and is_random(prior.owner) and family(prior) == "DiracDelta":
        return evaluate(prior.owner.inputs[-1:], {})[0]
    return prior if isinstance(prior, int | float | np.number | np.ndarray) else None


def resized(name: str, prior: Any, shape: tuple[int, ...]) -> Variable:
    """A copy of a `.dist()` in this shape, so that one distribution can serve in several models."""
    if not isinstance(prior, Variable) or prior.name or not is_random(prior.owner):
        raise InputError(
            f"The prior of `{name}` must be made by `.dist()`, as in `pm.Normal.dist(0, 1)`, or be a number."
        )
    if any(v.name and is_random(v.owner) for v in ancestors([prior])):
        raise InputError(f"The prior of `{name}` must not depend on a model's variables.")
    support = prior.owner.op.ndim_supp
    own = tuple(pm.pytensorf.constant_fold([*prior.shape]))
    fits = len(own) <= len(shape) and all(
        a == b or (a == 1 and i >= support) for i, (a, b) in enumerate(zip(own[::-1], shape[::-1], strict=False))
    )
    if not fits:
        raise InputError(f"The prior of `{name}` has shape {tuple(map(int, own))}, but the variable has shape {shape}.")
    return change_dist_size(prior, shape[: len(shape) - support])


def _without_initial_values(model: Any) -> Any:
    """PyMC cannot copy a model that has them, and they may not suit the new model."""
    bare = object.__new__(type(model))
    bare.__dict__.update(vars(model), rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    return bare


def as_graph(model: Any) -> tuple[Any, dict[Variable, Variable]]:
    return fgraph_from_model(_without_initial_values(model), inlined_views=True)


def copied(model: Any) -> pm.Model:
    return model_from_fgraph(as_graph(model)[0], mutate_fgraph=True)


def with_prior(model: Any, priors: Mapping[str, Any]) -> pm.Model:
    """A copy of the model with other priors on the named variables: PyMC `.dist()`s, or numbers to fix them at."""
    declared = Declared(model)
    graph, copies = as_graph(declared.model)
    points = {}
    for name, prior in priors.items():
        free = find(declared, name)
        if (point := point_of(prior)) is not None:
            points[free.name] = inputs.aligned(
                **{name: inputs.finite(name, point), "the variable": np.empty(free.shape)}
            )[0].astype(free.rv.dtype)
            continue
        old, rv = copies[declared.model[free.name]], resized(name, prior, free.shape)
        if rv.dtype != old.dtype:
            raise InputError(
                f"The prior of `{name}` must be {'discrete' if free.is_discrete else 'continuous'}, as the old one is."
            )
        rv.name, transform = free.name, _default_transform(rv.owner.op, rv)
        value = (rv if transform is None else transform.forward(rv, *rv.owner.inputs)).type()
        value.name = free.name if transform is None else f"{free.name}_{transform.name}__"
        graph.replace(old, model_free_rv(rv, value, transform, free.name, *old.owner.op.dims), import_missing=True)
    changed = model_from_fgraph(graph, mutate_fgraph=True)
    return pm.do(changed, points, make_interventions_shared=False) if points else changed


def rewired(declared: Declared, free: Free, edit: Callable[[Callable[[str], Variable]], Variable]) -> pm.Model:
    """A copy in which all that used the variable uses `edit` of the variables, which it looks up by name.

    The variable itself stays, and whatever part of it is no longer used integrates to one.
    """
    graph, copies = as_graph(declared.model)
    old = copies[declared.model[free.name]]
    users = [(node, position) for node, position in graph.clients[old] if node.outputs]
    new = old.type.filter_variable(pt.as_tensor(edit(lambda name: copies[declared.model[name]])).astype(old.dtype))
    for node, position in users:
        graph.change_node_input(node, position, new, import_missing=True)
    return model_from_fgraph(graph, mutate_fgraph=True)


def with_data(model: Any, data: Mapping[str, Any]) -> pm.Model:
    """A copy of the model with other observations."""
    if set(data) != {rv.name for rv in model.observed_RVs}:
        raise InputError(
            f"The simulated data are {list(data)}, but the model observes {[rv.name for rv in model.observed_RVs]}."
        )
    return pm.observe(_without_initial_values(model), {name: pt.as_tensor(values) for name, values in data.items()})
