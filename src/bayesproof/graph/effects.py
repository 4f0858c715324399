"""Find the effects that follow a scale: by their prior, by a product, or as data with little noise pin them down."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesproof.graph import pinning
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows, scalar_op, values_or_nan
from bayesproof.graph.necks import neck_of
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array

_NECK_ROWS = 100
#: A neck whose log Bayes factor is below this holds less mass than any standard error.
_LEAST_NECK = -12
_GROWTHS = np.log([1, 1.5, 2.5, 5])
#: The weight of the prior in a fit that is to be exact, yet unique.
_FAINT_PRIOR = 1e-8


@dataclass(frozen=True, eq=False)
class Effect:
    free: Free
    centre: Variable
    width: Variable
    #: The elements that are rescaled.
    chosen: Array
    is_by_prior: bool = False
    #: It is known to be needed, whatever the draws show.
    is_settled: bool = False
    #: 1 / limit for each element.
    saturation: Array | float = 0.0


def by_prior(density: Density) -> Iterator[Effect]:
    """Each effect whose prior has a random scale."""
    declared = density.declared
    for free in density.free:
        if set(declared.parents(free.rv)) <= set(density.free) and (neck := neck_of(declared, free)):
            centre, width = declared.in_values([neck.centre, neck.width])
            yield Effect(free, centre, width, neck.shrinks, is_by_prior=True)


def with_pinned(density: Density, draws: Array) -> tuple[Density, list[Effect]]:
    """For each likelihood whose noise may vanish, the variable that would then fit its data is made an effect.

    Where the data mix its elements it has no place among those, and is changed at once.
    """
    declared, rows = density.declared, draws[:: max(1, len(draws) // _NECK_ROWS)]
    scored = [observed for observed in declared.observed if observed.name in density.terms]
    summed = set(declared.free).difference(density.free)
    usable = [observed for observed in scored if summed.isdisjoint(declared.parents(observed.rv))]
    changed, effects = density, []
    for free in sorted(density.free, key=lambda free: -prod(free.shape)):
        if free.value not in density.parameters or not summed.isdisjoint(declared.parents(free.rv)):
            continue
        each = pinning.readings(declared, free, usable)
        pinners = [reading for reading in each if pinning.may_pin(declared, free, reading, rows[0])]
        if any(_pins_by_element(density, free, reading, rows) for reading in pinners):
            if (neck := pinning.by_element(declared, free, each, with_prior=True)) is None:
                continue
            centre, width = declared.in_values([neck.centre, neck.width])
            effects.append(Effect(free, centre, width, neck.shrinks, is_settled=True))
        elif any(_pins_jointly(density, free, reading, rows) for reading in pinners):
            changed = pinning.about_the_mode(changed, free, *pinning.jointly(declared, free, each, 1.0))
        else:
            continue
        usable = [observed for observed in usable if observed not in [reading.observed for reading in pinners]]
    return changed, effects


def _pins_by_element(density: Density, free: Free, reading: pinning.Reading, rows: Array) -> bool:
    declared = density.declared
    if (neck := pinning.by_element(declared, free, [reading], with_prior=False)) is None:
        return False
    centre, width = declared.in_values([neck.centre, neck.width])
    # An element that no datum sees has a fixed width, and stays where it is.
    is_seen = np.ptp(evaluate_rows([width], declared.given, declared.split(rows))[0], axis=0) > 0
    return _may_fit(density, reading, _collapsed(declared, Effect(free, centre, width, is_seen), rows), rows)


def _pins_jointly(density: Density, free: Free, reading: pinning.Reading, rows: Array) -> bool:
    declared = density.declared
    if free.transform is not None or not 1 < prod(free.shape) <= pinning.MAX_DENSE:
        return False
    mode, _ = pinning.jointly(declared, free, [reading], _FAINT_PRIOR)
    effect = Effect(free, mode.reshape(free.shape), pt.zeros(()), np.ones(free.shape, bool))
    return _may_fit(density, reading, _collapsed(declared, effect, rows), rows)


def _may_fit(density: Density, reading: pinning.Reading, collapsed: Array, rows: Array) -> bool:
    """Whether these values fit the data better than any draw does, and the rest of the model allows them."""
    name = reading.observed.name
    there, here = (_term(density.declared, name, values) for values in (collapsed, rows))
    return bool((there >= here).all()) and _is_allowed(density, name, collapsed, rows)


def candidates(density: Density, draws: Array, pinned: list[Effect]) -> list[Effect]:
    """In an order in which each follows those that it uses."""
    effects = [*by_prior(density), *_by_product(density, draws)]
    for new in pinned:
        others = [effect for effect in effects if effect.free is not new.free]
        later = [effect for effect in others if new.free.value in ancestors([effect.centre, effect.width])]
        effects = [*(effect for effect in others if effect not in later), new, *later]
    return effects


def _by_product(density: Density, draws: Array) -> Iterator[Effect]:
    """Each standard effect that is multiplied by a scale s. If the data pin that down, it follows 1 / s."""
    declared = density.declared
    effects = {f.rv: f for f in density.free if not (f.transform or f.is_discrete or declared.parents(f.rv))}
    rvs = [variable.rv for variable in declared.variables]
    # As the user wrote them: PyMC regroups the factors in its log density.
    graphs = [*(x for rv in rvs for x in rv.owner.inputs), *declared.potentials.values()]
    for node in toposort(graphs, blockers=rvs):
        if (kind := scalar_op(node.outputs[0])) not in (ps.Mul, ps.TrueDiv) or len(node.inputs) != 2:
            continue
        pairs = permutations(node.inputs) if kind is ps.Mul else [(node.inputs[0], 1 / node.inputs[1])]
        for factor, scale in pairs:
            effect = factor
            while effect.owner and isinstance(effect.owner.op, DimShuffle | AdvancedSubtensor):
                effect = effect.owner.inputs[0]
            is_shared = all(scale.type.broadcastable)
            is_alike = effect is factor and scale.type.broadcastable == effect.type.broadcastable
            if effect in effects and (is_shared or is_alike) and _is_a_scale(density, scale, effects[effect], draws):
                free = effects.pop(effect)
                (width,) = declared.in_values([1 / abs(scale.reshape(()) if is_shared else scale)])
                yield Effect(free, pt.zeros(()), width, np.ones(free.value_shape, bool))


def _is_a_scale(density: Density, scale: Variable, effect: Free, draws: Array) -> bool:
    """Whether it keeps its sign, and depends on other parameters alone. Its size is used, so no sign is assumed."""
    declared = density.declared
    used = set(declared.used_by(scale))
    if not used or effect in used or not used <= set(density.free) or any(free.is_discrete for free in used):
        return False
    (values,) = evaluate_rows(declared.in_values([scale]), declared.given, declared.split(draws))
    return bool((values * np.sign(values[0]) > 0).all())


def with_random_scales(density: Density) -> list[Free]:
    return [effect.free for effect in by_prior(density)]


def may_have_a_neck(density: Density, effect: Effect, draws: Array) -> bool:
    """Whether the data allow all the effects to be at their location. Chains that keep out do not show it."""
    rows = draws[:: max(1, len(draws) // _NECK_ROWS)]
    return _is_allowed(density, effect.free.name, _collapsed(density.declared, effect, rows), rows)


def _collapsed(declared: Declared, effect: Effect, rows: Array) -> Array:
    free, collapsed = effect.free, rows.copy()
    (centres,) = evaluate_rows([effect.centre + pt.zeros(free.value_shape)], declared.given, declared.split(rows))
    # The gaps of an ordered variable are on the log scale.
    others = -30 if "ordered" in free.transform_names else rows[:, free.columns]
    collapsed[:, free.columns] = np.where(effect.chosen.ravel(), centres.reshape(len(rows), -1), others)
    return collapsed


def _term(declared: Declared, name: str, rows: Array) -> Array:
    return values_or_nan(declared.terms[name].sum(), declared.given, declared.split(rows))


def _is_allowed(density: Density, name: str, collapsed: Array, rows: Array) -> bool:
    """The mean ratio of all terms but the named one, there to here, is the Bayes factor for its scale being zero."""

    def rest(values: Array) -> Array:
        points = density.from_model(values)
        whole = values_or_nan(density.output, density.declared.given, density.split(points))
        return whole - density.log_jacobian_at(points) - _term(density.declared, name, values)

    # The other scales may have to grow, to take up the variation that this one gives up.
    declared, grows = density.declared, np.zeros(rows.shape[1])
    own = declared.parents(next(variable.rv for variable in declared.variables if variable.name == name))
    for free in density.free:
        grows[free.columns] = free.transform_names == ["log"] and free not in own and free.name != name
    growths = _GROWTHS if grows.any() else _GROWTHS[:1]
    log_ratios = np.fmax.reduce([rest(collapsed + growth * grows) for growth in growths]) - rest(rows)
    finite = log_ratios[np.isfinite(log_ratios)]
    if len(finite) < 2:
        # Unless the neck is ruled out, it could not be looked into.
        return not np.isneginf(log_ratios).all()
    # With many effects the mean comes from beyond the largest ratio, so it is also taken as a lognormal's.
    return bool(max(finite.max(), finite.mean() + finite.var() / 2) > _LEAST_NECK)
