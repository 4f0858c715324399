"""A model at new predictors, or a refusal where its fit would not carry over to them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.dims import as_tensors, with_dims_of
from bayesproof.graph.editing import as_type, snapshot
from bayesproof.graph.interpret import Evaluation, substitute, value_ancestors
from bayesproof.graph.labels import lined_up, refuse_if_shuffled
from bayesproof.graph.names import spellings
from bayesproof.graph.variables import all_parameters, family, is_random
from bayesproof.inputs import Array

#: Their last parameter is rightly normalised over its last axis.
_OF_CATEGORIES = ("Categorical", "Multinomial", "Dirichlet", "DirichletMultinomial")


def with_predictors(fitted: Declared, values: Mapping[str, Any]) -> pm.Model:
    """A copy of the model with other values in its `pm.Data`."""
    model, copy = fitted.model, snapshot(fitted.model)
    aligned, changed = {}, {}
    for key, new in values.items():
        variable = model.named_vars.get(spellings(model).get(key))
        if variable not in model.data_vars or not hasattr(variable, "set_value"):
            raise InputError(
                f"`at` names `{key}`, which is not a `pm.Data` of the model. Hold the predictors in one; or, for "
                "Bambi, use its own `predict`."
            )
        aligned[key] = lined_up(model, variable.name, key, new)
        array = inputs.with_ndim(key, inputs.finite(key, aligned[key]), variable.ndim)
        if not np.array_equal(array, variable.get_value(borrow=True)):
            _refuse_if_ignored(model, key, variable)
            _refuse_if_rows_are_bound(fitted, key, variable)
            changed[key] = variable
        copy.named_vars[variable.name].set_value(as_type(key, array, variable.dtype))
    refuse_if_shuffled(aligned)
    _refuse_if_without_effect(model, copy, changed)
    _refuse_unknown_groups(model, copy, changed)
    return copy


def _refuse_if_without_effect(model: pm.Model, copy: pm.Model, changed: Mapping[str, Variable]) -> None:
    """New responses may come with new predictors, or set the number of rows. Else they would be passed over."""
    used = value_ancestors([x for rv in model.observed_RVs for x in rv.owner.inputs], model.basic_RVs)
    if changed and not any(
        data in used or data.get_value(borrow=True).shape != copy[data.name].get_value(borrow=True).shape
        for data in changed.values()
    ):
        raise InputError(
            f"`at` changes `{min(changed)}`, but no likelihood's parameters use it, so the predictions would not "
            "follow it. Data that are only observed are simulated anew."
        )


def _refuse_unknown_groups(model: pm.Model, copy: pm.Model, changed: Mapping[str, Variable]) -> None:
    """pandas codes a label that it does not know as -1, which as an index would mean the last group."""
    old, new = Evaluation({}), Evaluation({data: copy[data.name].get_value(borrow=True) for data in changed.values()})
    for node in toposort(as_tensors(model.observed_RVs)):
        for index in node.inputs[1:] if isinstance(node.op, Subtensor | AdvancedSubtensor) else ():
            keys = [key for key, data in changed.items() if data in value_ancestors([index])]
            if keys and _is_known(index) and np.all(old[index] >= 0) and np.any(new[index] < 0):
                raise InputError(
                    f"`{keys[0]}` in `at` gives a negative index, as pandas does for a label that it does not know. "
                    "Only the fitted groups have a posterior: number them from 0, as the data do."
                )


def _refuse_if_ignored(model: pm.Model, key: str, data: Variable) -> None:
    """Free variables keep their posterior draws, and observed ones are drawn anew. Neither would follow new data."""

    def uses(graphs: Sequence[Variable], variable: Variable) -> bool:
        return variable in value_ancestors(graphs, model.basic_RVs)

    for rv in model.free_RVs:
        if uses(rv.owner.inputs, data):
            raise InputError(
                f"`at` changes `{key}`, on which the prior of `{rv.name}` depends, but the posterior of `{rv.name}` is "
                "for the old values. Put the predictors in the likelihood's own parameters; or, if these are missing "
                "responses, leave their rows out of the model."
            )
    for node in (n for n in toposort(model.observed_RVs) if isinstance(getattr(n.op, "core_op", n.op), Dot)):
        # As in a latent Gaussian process, the factor of a covariance turns standard variables into correlated ones.
        steps = ancestors(node.inputs, blockers=model.basic_RVs)
        factors = [v for v in steps if v.owner and isinstance(getattr(v.owner.op, "core_op", None), Cholesky)]
        whitened = [rv for rv in model.free_RVs if uses(node.inputs, rv) and not uses(factors, rv)]
        if whitened and uses(factors, data):
            raise InputError(
                f"`at` changes `{key}`, on which the covariance of `{whitened[0].name}` depends, but its posterior is "
                "for the old values. For a Gaussian process, use its `conditional`."
            )
    for rv in model.observed_RVs:
        is_parent = any(uses(other.owner.inputs, rv) for other in model.observed_RVs)
        if is_parent and uses([model.rvs_to_values[rv]], data):
            raise InputError(
                f"`at` changes `{key}`, the data of `{rv.name}`, but `{rv.name}` is simulated and would not follow it. "
                f"To condition on `{key}`, use it in place of `{rv.name}` in the other likelihoods."
            )


def _refuse_if_rows_are_bound(fitted: Declared, key: str, data: Variable) -> None:
    """New rows would be measured from each other, or correlated with each other, and not with the fitted ones."""
    model, state = fitted.model, Evaluation({})
    # Coefficients start at zero, which would hide the data.
    point = fitted.start.copy()
    for free in (free for free in fitted.free if not free.is_discrete):
        point[free.columns] += np.random.default_rng(0).uniform(0.1, 0.3, len(point[free.columns]))
    values = {name: rows[0] for name, rows in fitted.constrain(point[None]).items()} if fitted.free else {}
    values |= {observed.name: observed.data for observed in fitted.observed}
    swaps = {model[name]: with_dims_of(model[name], pt.as_tensor(value)) for name, value in values.items()}
    shape = np.shape(state[data])
    for observed in fitted.observed if shape else ():
        graphs = as_tensors(substitute([x for x in model[observed.name].owner.inputs if hasattr(x, "ndim")], swaps))
        is_multivariate = bool(getattr(observed.rv.owner.op, "ndim_supp", 0))
        if is_multivariate and any(_relates_rows(x, data, state, observed.data.shape[-1]) for x in graphs):
            raise InputError(
                f"`at` changes `{key}`, on which the covariance of `{observed.name}` depends, so the predictions would "
                "ignore what the data say of the new rows. For a Gaussian process, use its `conditional`."
            )
        axis = next((k for k, length in enumerate(shape) if length in observed.data.shape[:1]), 0)
        # Lags make the data longer than what is computed from them.
        lengths = {n for n in (shape[axis], *observed.data.shape[:1]) if 1 < n <= shape[axis]}
        if family(observed.rv) in _OF_CATEGORIES:
            lengths -= {np.shape(state[graphs[-1]])[-1]}
        if _shares_a_summary(graphs, data, axis, lengths, state) or (
            shape[axis] in lengths and _needs_later_rows(model, graphs, shape[axis], state)
        ):
            raise InputError(
                f"`at` changes `{key}`, but the model uses a summary of its rows, such as their mean, their ranks or "
                "the first of them, and was fitted with the old one. Compute that from the array, outside the model."
            )


def _shares_a_summary(graphs: list[Variable], data: Variable, axis: int, lengths: set[int], state: Evaluation) -> bool:
    """Whether an array with one of these numbers of rows is combined with one value, for all rows, of the data."""
    fewer = Evaluation({data: np.delete(state[data], 0, axis)})
    for node in toposort(graphs):
        if isinstance(node.op, Elemwise) and data in ancestors(node.inputs) and _is_known(node.outputs[0]):
            rows = lengths.intersection(np.shape(state[node.outputs[0]]))
            shared = [x for x in node.inputs if rows and rows.isdisjoint(np.shape(state[x]))]
            if any(_follows_rows(x, data, state, fewer) for x in shared):
                return True
    return False


@np.errstate(all="ignore")
def _needs_later_rows(model: pm.Model, graphs: list[Variable], count: int, state: Evaluation) -> bool:
    """Whether the parameters of the first rows change when the data lose the rest. A series may use earlier rows."""
    tables = {data: state[data] for data in model.data_vars if count in np.shape(state[data])}
    graphs = [part for x in graphs for part in (all_parameters(x) if is_random(x.owner) else [x])]

    def parameters_at(rows: Array) -> list[Array]:
        taken = Evaluation({data: table.take(rows, table.shape.index(count)) for data, table in tables.items()})
        return [taken[graph] for graph in graphs if graph.ndim and _is_known(graph)]

    # Backwards too, as sorted data would keep their ranks.
    for order, kept in product([np.arange(count), np.arange(count)[::-1]], [count - 1, (count + 1) // 2]):
        # A model with a fixed number of rows can be asked only about those.
        with suppress(ValueError, AssertionError, IndexError):
            for whole, part in zip(parameters_at(order), parameters_at(order[:kept]), strict=True):
                first = whole[tuple(map(slice, part.shape))]
                if whole.shape != part.shape and not np.allclose(part, first, 1e-6, 1e-9 * abs(first).max(), True):
                    return True
    return False


def _is_known(graph: Variable) -> bool:
    return not any(is_random(v.owner) for v in ancestors([graph]))


def _relates_rows(graph: Variable, data: Variable, state: Evaluation, length: int) -> bool:
    """Whether it is a matrix of the data with a row and a column for each observation, and is not diagonal."""
    if graph.ndim != 2 or data not in value_ancestors([graph]) or not _is_known(graph):
        return False
    matrix = state[graph]
    return matrix.shape == (length, length) and bool(np.tril(matrix, -1).any())


def _follows_rows(graph: Variable, data: Variable, state: Evaluation, fewer: Evaluation) -> bool:
    """Whether it depends on the rows' values or on their number, and is no mere check of them."""
    if data in value_ancestors([graph]):
        return graph.dtype != "bool"
    with suppress(ValueError, AssertionError):
        return not np.array_equal(fewer[graph], state[graph])
    return False
