"""Measure an effect in units of the scale that it follows, so that it has no funnel.

An effect x with location c and scale w becomes (x − c) / w', where w' = w / √(1 + (w / limit)²). That non-centres it
where its scale is small, and leaves it centred where the scale is so large that the data decide. With w alone, the
funnel would only move to the other end.
"""

from dataclasses import replace

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors, toposort

from bayesproof.graph.density import Density
from bayesproof.graph.effects import Effect, by_prior, candidates, may_have_a_neck, with_pinned
from bayesproof.graph.interpret import evaluate_rows, scalar_op, substitute
from bayesproof.graph.variables import listed
from bayesproof.inputs import Array

_ROWS = 1000
#: With a log scale that varies less than this there is no funnel to remove.
_LEAST_VARIATION = 0.3
#: The limits that are tried, in standard deviations of the log scale from its mean.
_LIMITS = np.arange(-3.0, 4)
#: Nats by which a limit must do better than none, over all the rows.
_LEAST_GAIN = 3


def _may_follow(density: Density, effect: Effect, earlier: list[Effect]) -> bool:
    """The maps are composed in order, so none may depend on a later one."""
    used = ancestors(graph for one in earlier for graph in (one.centre, one.width))
    return effect.free.value in density.parameters and effect.free.value not in used


def non_centred(density: Density) -> Density:
    """With every effect whose prior has a random scale in units of that scale."""
    effects: list[Effect] = []
    for effect in by_prior(density):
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
    density, pinned = with_pinned(density, draws)
    effects: list[Effect] = []
    log_widths, loose = [], []
    for effect in candidates(density, draws, pinned):
        value, shape = effect.free.value, effect.free.value_shape
        if not _may_follow(density, effect, effects):
            continue
        graphs = [pt.log(abs(value - effect.centre) + 1e-300), pt.log(effect.width) + pt.zeros(shape)]
        spread, size = evaluate_rows(graphs, declared.given, declared.split(draws))
        follows = (spread * (size - size.mean(0))).mean(0) > 0.4 * size.var(0)
        chosen = effect.chosen & (follows | is_troubled) & (size.std(0) > _LEAST_VARIATION)
        # One element that is left as it was keeps the chains out of the neck.
        is_partial = effect.is_by_prior and (chosen != effect.chosen).any()
        if effect.is_settled or (is_partial and may_have_a_neck(density, effect, draws)):
            chosen = effect.chosen
        is_loose = np.zeros(shape, bool)
        if effect.is_by_prior:
            is_loose = _keeps_growing(spread, size)
        elif not effect.is_settled:
            # In a product the width is 1 / scale, and the effect as written is the one that needs no pinning.
            chosen = chosen & ~_keeps_growing(spread - size, -size)
        if chosen.any():
            effects.append(replace(effect, chosen=chosen))
            log_widths.append(size)
            loose.append(is_loose)
    if not effects:
        return density
    # First with no limits, to see the slopes through the same compiled code.
    unlimited = _in_units(density, effects)
    points = unlimited.from_model(draws)
    slopes = unlimited.compiled(points)[1]
    if slopes is None:
        return unlimited
    limited = []
    for effect, size, is_loose in zip(effects, log_widths, loose, strict=True):
        own = (array[:, density.slices[effect.free]].reshape(size.shape) for array in (points, slopes))
        limited.append(replace(effect, saturation=_saturation(size, *own) * ~is_loose))
    return _in_units(density, limited)


def _keeps_growing(log_sizes: Array, log_scales: Array) -> Array:
    """For each element, whether it clearly grows with its scale even where that is largest.

    Then the data do not pin it down, as in a group with no failures, and centring it would make a funnel out there.
    """
    top = np.argsort(-log_scales, axis=0)[: max(3, len(log_scales) // 5)]
    y, x = (np.take_along_axis(array, top, 0) for array in (log_sizes, log_scales))
    slope = (y * (x - x.mean(0))).mean(0) / x.var(0)
    error = (y - slope * x).std(0) / x.std(0) / np.sqrt(len(top))
    return slope - 2 * error > 0.5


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


def _in_units(density: Density, effects: list[Effect]) -> Density:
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
