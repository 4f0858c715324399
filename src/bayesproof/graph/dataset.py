"""What a model's evidence is the probability of: its data, and which of them are scored by a probability."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise

from bayesproof.errors import UnsupportedModelError
from bayesproof.graph.audit import Audit
from bayesproof.graph.building_blocks import has_custom_density
from bayesproof.graph.declared import Declared
from bayesproof.graph.dims import as_tensors
from bayesproof.graph.interpret import evaluate, scalar_op, substitute
from bayesproof.graph.variables import Observed, family, is_random, own_transform, parameters
from bayesproof.inputs import Array
from bayesproof.results import Dataset

_ROUNDINGS = (ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.Floor, ps.Ceil)


def describe_data(declared: Declared, result: Audit, measured: Mapping[str, Array] | None = None) -> Dataset:
    """`measured` says which values of each custom likelihood were found to be scored by a probability."""
    plain = failures = 0
    trials = 0.0
    for observed in declared.observed:
        _refuse_if_added_to_a_density(declared, observed)
        plain += _digest(observed.data)
        if (
            family(observed.rv) in ("Binomial", "BetaBinomial")
            and (n := declared.constant(parameters(observed.rv)[0])) is not None
        ):
            failures += _digest(n - observed.data)
            trials += float(np.broadcast_to(n, observed.data.shape).sum())
    discrete = _discrete_values(declared, measured or {})
    return Dataset(
        size=sum(o.data.size for o in declared.observed),
        digests=(plain % 2**64, (plain + failures) % 2**64),
        discrete=None if discrete is None else discrete.size,
        trials=trials,
        families={o.name: family(o.rv) for o in declared.observed},
        is_partial=any(result.roles[name] == "likelihood" for name in declared.potentials),
        discrete_digest=None if discrete is None else _digest(discrete),
        determined=None if discrete is None else sum(_determined(declared, o) for o in declared.observed),
    )


def _refuse_if_added_to_a_density(declared: Declared, observed: Observed) -> None:
    """At a point mass a continuous component should count for nothing, but PyMC's mixture adds its density."""
    rv = observed.rv
    if family(rv) != "Mixture" or rv.owner.op.ndim_supp or len(components := parameters(rv)[1:]) < 2:
        return
    is_mass = np.array([_is_at(observed.data, point_masses(declared, one)) for one in components])
    if (is_mass == is_mass[0]).all():
        return
    graphs = declared.in_values([pm.logp(one, observed.value, warn_rvs=False) for one in components])
    scores = np.array(np.broadcast_arrays(*evaluate(graphs, declared.given | declared.split(declared.start)))) > -np.inf
    if (is_both := (scores & is_mass).any(0) & (scores & ~is_mass).any(0)).any():
        raise UnsupportedModelError(
            f"At {observed.data[is_both][0]:g}, the mixture `{observed.name}` adds a probability to a density, so its "
            "evidence would depend on the units. Use a Hurdle distribution; or observe which values are at the point "
            "mass with a Bernoulli, and the others with the continuous distribution."
        )


def _digest(array: Array) -> int:
    return int(pd.util.hash_array(array.astype(float).ravel() + 0.0).sum())


def _determined(declared: Declared, observed: Observed) -> int:
    """A distribution's own transform keeps one value for each dimension that its support has."""
    rv = observed.rv
    if not getattr(rv.owner.op, "ndim_supp", None) or not rv.dtype.startswith("float") or not own_transform(rv):
        return 0
    (free_values,) = declared.in_values([own_transform(rv).forward(observed.value, *rv.owner.inputs)])
    return observed.data.size - evaluate([free_values], declared.given | declared.split(declared.start))[0].size


def _discrete_values(declared: Declared, measured: Mapping[str, Array]) -> Array | None:
    values = [np.empty(0)]
    for observed in declared.observed:
        if observed.name in measured:
            values.append(observed.data[measured[observed.name]])
        elif observed.rv.dtype.startswith("float") and has_custom_density(declared, observed.rv):
            return None
        else:
            values.append(observed.data[on_point_masses(declared, observed)])
    return np.concatenate(values)


def on_point_masses(declared: Declared, observed: Observed) -> Array:
    """Which observations lie at a value that the distribution's graph gives a probability of its own."""
    return _is_at(observed.data, point_masses(declared, observed.rv))


def _is_at(data: Array, places: list[Array] | None) -> Array:
    found = np.full(data.shape, places is None)
    for place in places or ():
        found |= np.isclose(data, place, rtol=1e-15, atol=0)
    return found


def point_masses(declared: Declared, rv: Variable) -> list[Array] | None:
    """Arrays of the values that have a probability of their own; None if all values do."""
    others = {variable.rv for variable in declared.variables} - {rv}

    def fixed(*graphs: Variable) -> list[Array]:
        return [value for graph in as_tensors(graphs) if (value := declared.constant(graph)) is not None]

    def is_drawn(graph: Variable) -> bool:
        return any(is_random(v.owner) and v not in others for v in declared.ancestors([graph]))

    def of_any(graphs: list[Variable]) -> list[Array] | None:
        each = [of(graph) for graph in graphs if is_drawn(graph)]
        if each and all(places is None for places in each):
            return None
        return [place for places in each for place in places or ()]

    @cache
    def of(graph: Variable) -> list[Array] | None:
        node = graph.owner
        if not graph.dtype.startswith("float") or scalar_op(graph) in _ROUNDINGS:
            return None
        if family(graph) == "DiracDelta":
            return fixed(*parameters(graph)) or None
        if family(graph) in ("Mixture", "Hurdle"):
            _, *components = parameters(graph)
            places = of_any(components)
            if places and len(components) == 1:
                return [each for place in places for each in np.moveaxis(np.atleast_1d(place), -1, 0)]
            return places
        if family(graph) == "PartialObserved":
            places = of(node.inputs[0])
            (is_missing,) = fixed(node.inputs[1])
            return places and [np.broadcast_to(place, is_missing.shape)[~is_missing] for place in places]
        if isinstance(node.op, OpFromGraph) and getattr(node.op, "inline_logprob", False):
            inner = node.op.fgraph.unfreeze()
            inlined = substitute(inner.outputs, dict(zip(inner.inputs, node.inputs, strict=True)))
            return of(as_tensors([inlined[graph.index]])[0])
        if is_random(node):
            return []
        if scalar_op(graph) in (ps.Clip, ps.Maximum, ps.Minimum, ps.Switch):
            branches = node.inputs[scalar_op(graph) is ps.Switch :]
            places = of_any(branches)
            return None if places is None else [*places, *fixed(*branches)]
        drawn = [v for v in node.inputs if is_drawn(v)]
        places = of_any(drawn)
        if not places:
            return places
        if not isinstance(node.op, Elemwise):
            # Elements may have been rearranged, so any of them may have any of the point masses.
            return [np.asarray(value) for place in places for value in np.unique(place)]
        known = {v: value for v in node.inputs for value in fixed(v)}
        if len(known) + 1 < len(set(node.inputs)):
            # A point mass that moves with the parameters is almost surely not at an observation.
            return []
        return [evaluate([graph], known | {drawn[0]: place})[0] for place in places]

    return of(rv)


def constant_likelihood(declared: Declared, result: Audit) -> float | None:
    """The sum of the likelihood's Potentials, if no parameter is in them, as none is in a Jacobian of the data."""
    graphs = [graph for name, graph in declared.potentials.items() if result.roles[name] == "likelihood"]
    total = 0.0
    for graph in as_tensors(graphs):
        if (value := declared.constant(graph)) is None:
            return None
        total += float(np.sum(value))
    return total
