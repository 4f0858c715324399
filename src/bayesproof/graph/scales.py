"""Measure an effect in units of the scale that it follows, so that it has no funnel.

An effect x with location c and scale w becomes (x − c) / w', where w' = w / √(1 + (w / limit)²). That non-centres it
where its scale is small, and leaves it centred where the scale is so large that the data decide. With w alone, the
funnel would only move to the other end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesproof.graph import pinning
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows, scalar_op, substitute, values_or_nan
from bayesproof.graph.necks import neck_of
from bayesproof.graph.variables import Free, listed
from bayesproof.inputs import Array

_ROWS, _NECK_ROWS = 1000, 100
#: A neck whose log Bayes factor is below this holds less mass than any standard error.
_LEAST_NECK = -12
_GROWTHS = np.log([1, 1.5, 2.5, 5])
#: The weight of the prior in a fit that is to be exact, yet unique.
_FAINT_PRIOR = 1e-8
#: With a log scale that varies less than this there is no funnel to remove.
_LEAST_VARIATION = 0.3
#: The limits that are tried, in standard deviations of the log scale from its mean.
_LIMITS = np.arange(-3.0, 4)
#: Nats by which a limit must do better than none, over all the rows.
_LEAST_GAIN = 3


@dataclass(frozen=True, eq=False)
class _Effect:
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


def _by_prior(density: Density) -> Iterator[_Effect]:
    """Each effect whose prior has a random scale."""
    declared = density.declared
    for free in density.free:
        if set(declared.parents(free.rv)) <= set(density.free) and (neck := neck_of(declared, free)):
            centre, width = declared.in_values([neck.centre, neck.width])
            yield _Effect(free, centre, width, neck.shrinks, is_by_prior=True)


def _pinned(density: Density, draws: Array) -> tuple[Density, list[_Effect]]:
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
            effects.append(_Effect(free, centre, width, neck.shrinks, is_settled=True))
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
    return _may_fit(density, reading, _collapsed(declared, _Effect(free, centre, width, is_seen), rows), rows)


def _pins_jointly(density: Density, free: Free, reading: pinning.Reading, rows: Array) -> bool:
    declared = density.declared
    if free.transform is not None or not 1 < prod(free.shape) <= pinning.MAX_DENSE:
        return False
    mode, _ = pinning.jointly(declared, free, [reading], _FAINT_PRIOR)
    effect = _Effect(free, mode.reshape(free.shape), pt.zeros(()), np.ones(free.shape, bool))
    return _may_fit(density, reading, _collapsed(declared, effect, rows), rows)


def _may_fit(density: Density, reading: pinning.Reading, collapsed: Array, rows: Array) -> bool:
    """Whether these values fit the data better than any draw does, and the rest of the model allows them."""
    name = reading.observed.name
    there, here = (_term(density.declared, name, values) for values in (collapsed, rows))
    return bool((there >= here).all()) and _is_allowed(density, name, collapsed, rows)


def _candidates(density: Density, draws: Array, pinned: list[_Effect]) -> list[_Effect]:
    """In an order in which each follows those that it uses."""
    effects = [*_by_prior(density), *_by_product(density, draws)]
    for new in pinned:
        others = [effect for effect in effects if effect.free is not new.free]
        later = [effect for effect in others if new.free.value in ancestors([effect.centre, effect.width])]
        effects = [*(effect for effect in others if effect not in later), new, *later]
    return effects


def _by_product(density: Density, draws: Array) -> Iterator[_Effect]:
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
                yield _Effect(free, pt.zeros(()), width, np.ones(free.value_shape, bool))


def _is_a_scale(density: Density, scale: Variable, effect: Free, draws: Array) -> bool:
    """Whether it keeps its sign, and depends on other parameters alone. Its size is used, so no sign is assumed."""
    declared = density.declared
    used = set(declared.used_by(scale))
    if not used or effect in used or not used <= set(density.free) or any(free.is_discrete for free in used):
        return False
    (values,) = evaluate_rows(declared.in_values([scale]), declared.given, declared.split(draws))
    return bool((values * np.sign(values[0]) > 0).all())


def _may_follow(density: Density, effect: _Effect, earlier: list[_Effect]) -> bool:
    """The maps are composed in order, so none may depend on a later one."""
    used = ancestors(graph for one in earlier for graph in (one.centre, one.width))
    return effect.free.value in density.parameters and effect.free.value not in used


def with_random_scales(density: Density) -> list[Free]:
    return [effect.free for effect in _by_prior(density)]


def non_centred(density: Density) -> Density:
    """With every effect whose prior has a random scale in units of that scale."""
    effects: list[_Effect] = []
    for effect in _by_prior(density):
        if _may_follow(density, effect, effects):
            effects.append(effect)
    return _in_units(density, effects) if effects else density


@np.errstate(all="ignore")
def rescaled(density: Density, draws: Array, is_troubled: bool = False) -> Density:
    """Rescale the effects that follow their scale in these rows of the model's unconstrained values.

    Draws that were made with trouble may not show that, so all whose scale varies are then taken.
    """
    declared, draws = density.declared, draws[:: max(1, len(draws) // _ROWS)]
    if not density.may_change:
        return density
    density, pinned = _pinned(density, draws)
    effects: list[_Effect] = []
    log_widths = []
    for effect in _candidates(density, draws, pinned):
        value, shape = effect.free.value, effect.free.value_shape
        if not _may_follow(density, effect, effects):
            continue
        graphs = [pt.log(abs(value - effect.centre) + 1e-300), pt.log(effect.width) + pt.zeros(shape)]
        spread, size = evaluate_rows(graphs, declared.given, declared.split(draws))
        follows = (spread * (size - size.mean(0))).mean(0) > 0.4 * size.var(0)
        chosen = effect.chosen & (follows | is_troubled) & (size.std(0) > _LEAST_VARIATION)
        # One element that is left as it was keeps the chains out of the neck.
        is_partial = effect.is_by_prior and (chosen != effect.chosen).any()
        if effect.is_settled or (is_partial and _may_have_a_neck(density, effect, draws)):
            chosen = effect.chosen
        if chosen.any():
            effects.append(replace(effect, chosen=chosen))
            log_widths.append(size)
    if not effects:
        return density
    # First with no limits, to see the slopes through the same compiled code.
    unlimited = _in_units(density, effects)
    points = unlimited.from_model(draws)
    slopes = unlimited.compiled(points)[1]
    if slopes is None:
        return unlimited
    limited = []
    for effect, size in zip(effects, log_widths, strict=True):
        own = (array[:, density.slices[effect.free]].reshape(size.shape) for array in (points, slopes))
        limited.append(replace(effect, saturation=_saturation(size, *own)))
    return _in_units(density, limited)


def _may_have_a_neck(density: Density, effect: _Effect, draws: Array) -> bool:
    """Whether the data allow all the effects to be at their location. Chains that keep out do not show it."""
    rows = draws[:: max(1, len(draws) // _NECK_ROWS)]
    return _is_allowed(density, effect.free.name, _collapsed(density.declared, effect, rows), rows)


def _collapsed(declared: Declared, effect: _Effect, rows: Array) -> Array:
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


def _saturation(log_widths: Array, points: Array, slopes: Array) -> Array:
    """1 / limit for each element, from its values and the density's slopes with no limit.

    The spread of the values times that of the slopes is least where neither depends on the scale.
    """
    mean, sd = log_widths.mean(0), log_widths.std(0)

    def misfit(log_limit: Array | float) -> Array:
        growth = np.exp(np.logaddexp(0, 2 * (log_widths - log_limit)) / 2)
        values = points * growth
        return np.log(np.abs(values - values.mean(0)).mean(0) * np.abs(slopes / growth).mean(0))

    gains = np.nan_to_num([misfit(np.inf) - misfit(mean + limit * sd) for limit in _LIMITS], nan=0)
    return np.where(gains.max(0) * len(points) > _LEAST_GAIN, np.exp(-mean - _LIMITS[gains.argmax(0)] * sd), 0.0)


def _in_units(density: Density, effects: list[_Effect]) -> Density:
    declared = density.declared
    current = {f.value: value for f, value in zip(density.free, density.values, strict=True) if value is not f.value}
    new = {effect.free.value: effect.free.value.type() for effect in effects}
    old: dict[Variable, Variable] = {}
    standardised, deviations, log_jacobian = [], {}, pt.zeros(())
    for effect in effects:
        value, chosen = effect.free.value, declared.new_input(effect.chosen)
        centre, width = substitute([effect.centre, effect.width], current)
        saturation = declared.new_input(effect.saturation * np.ones(effect.free.value_shape))
        (exact_centre,) = substitute([centre], old)
        centre = pt.switch(chosen, centre, 0.0)
        width = pt.switch(chosen, width / pt.sqrt(1 + (saturation * width) ** 2), 1.0)
        standardised.append((value - centre) / width)
        centre, width = substitute([centre, width], old)
        # A series is centred on its own first elements. Those do not depend on it, so one pass gives them.
        (first,) = substitute([centre + width * new[value]], {value: new[value]})
        old[value] = substitute([centre], {value: first})[0] + width * new[value]
        log_jacobian += pt.log(width).sum()
        deviations[old[value]] = exact_centre, chosen, width * new[value]

    def inverse(values: Array) -> Array:
        result, arrays = values.copy(), evaluate_rows(standardised, declared.given, density.split(values))
        for effect, array in zip(effects, arrays, strict=True):
            result[:, density.slices[effect.free]] = array.reshape(len(values), -1)
        return result

    note = f"Coordinates in units of their scales were used for {listed(effect.free for effect in effects)}."
    changed = density.changed(new, old, log_jacobian, inverse, note)
    return replace(changed, output=_with_deviations(changed.output, deviations))


def _with_deviations(output: Variable, deviations: dict[Variable, tuple[Variable, Variable, Variable]]) -> Variable:
    """Where the density takes its centre from an effect, give the deviation itself, which the sum rounds away."""
    found = {}
    for node in toposort([output]):
        if scalar_op(node.outputs[0]) is ps.Sub and node.inputs[0] in deviations:
            centre, chosen, deviation = deviations[node.inputs[0]]
            if equal_computations([node.inputs[1]], [centre]):
                found[node.outputs[0]] = pt.switch(chosen, deviation, node.clone().outputs[0])
    return substitute([output], found)[0]
