"""The funnel in a likelihood: as the noise vanishes, the data pin down a variable that can fit them exactly.

The variable is measured from its mode given the rest, as if its prior and the noise were normal. That is exact in
the neck.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows, substitute
from bayesproof.graph.linear import is_linear
from bayesproof.graph.necks import Neck, between, ends_of, location_and_scale, of_prior
from bayesproof.graph.variables import Free, Observed, family
from bayesproof.inputs import Array

#: Past this many elements, a factorisation at each step would cost more than all the rest.
MAX_DENSE = 200
#: As many as a factor model has columns.
_MOST_SCALES = 50


@dataclass(frozen=True)
class Reading:
    """Data, as a location and a noise. All three are flat graphs of the model's variables."""

    observed: Observed
    data: Variable
    location: Variable
    noise: Variable


def reading_of(observed: Observed) -> Reading | None:
    """None unless each datum has a location and a scale of its own."""
    spread = None if getattr(observed.rv.owner.op, "ndim_supp", 1) else location_and_scale(observed.rv)
    if spread is None:
        return None
    unlink = {"LogNormal": pt.log, "LogitNormal": pt.special.logit}.get(family(observed.rv), pt.as_tensor)
    return Reading(observed, *((x + pt.zeros(observed.data.shape)).ravel() for x in (unlink(observed.value), *spread)))


def readings(declared: Declared, free: Free, among: Sequence[Observed]) -> list[Reading]:
    """Those whose location is linear in the variable, and whose noise does not depend on it."""
    named = [variable.rv for variable in declared.variables]
    return [
        reading
        for reading in filter(None, map(reading_of, among))
        if free in declared.used_by(reading.location)
        and free not in declared.used_by(reading.noise)
        and is_linear(reading.location, [free.rv], named)
    ]


def may_pin(declared: Declared, free: Free, reading: Reading, values: Array) -> bool:
    """Whether some scale bears on no more data than the variable has elements, at these values of the model's."""
    scales = [column for scale in declared.used_by(reading.noise) for column in range(declared.size)[scale.columns]]
    if free.is_discrete or not scales or reading.observed.data.size > prod(free.shape) * _MOST_SCALES:
        return False
    rows = values + np.vstack([np.zeros(declared.size), *(np.eye(1, declared.size, c) for c in scales[:_MOST_SCALES])])
    (noises,) = evaluate_rows(declared.in_values([reading.noise]), declared.given, declared.split(rows))
    counts = (noises[1:] != noises[0]).sum(1)
    return bool(((counts > 0) & (counts <= prod(free.shape))).any())


def by_element(declared: Declared, free: Free, each: Sequence[Reading], with_prior: bool) -> Neck | None:
    """For where each datum depends on one element."""
    zeros, held = pt.zeros(free.shape), {variable.rv: variable.rv for variable in declared.variables}
    precision = pull = pt.zeros(free.shape)
    for reading in each:
        offset, at_one = (substitute([reading.location], held | {free.rv: x})[0] for x in (zeros, zeros + 1))
        precision, pull = (
            total
            + pt.grad(None, zeros, known_grads={offset: (x - offset) / reading.noise**2}, disconnected_inputs="ignore")
            for total, x in ((precision, at_one), (pull, reading.data))
        )
    if with_prior and free.transform is None:
        own, centre = _prior(declared, free, is_series_allowed=True)
        precision, pull = precision + own, pull + own * centre
    is_seen = precision > 0
    precision = pt.switch(is_seen, precision, 1.0)
    spread, everywhere = (pt.switch(is_seen, pull / precision, 0.0), precision**-0.5), np.ones(free.shape, bool)
    if free.transform is None:
        return Neck(*spread, everywhere)
    ends = ends_of(declared, free)
    return None if ends is None else Neck(*between(*spread, *ends), everywhere)


def _prior(declared: Declared, free: Free, is_series_allowed: bool) -> tuple[Variable, Variable]:
    """Each element's precision, which is 0 where it is not known, and its centre."""
    prior, zeros = of_prior(declared, free), pt.zeros(free.shape)
    if prior is None or not (is_series_allowed or prior.shrinks.all()):
        return zeros, zeros
    return zeros + pt.switch(prior.shrinks, prior.width**-2, 0.0), zeros + prior.centre


def jointly(declared: Declared, free: Free, each: Sequence[Reading], prior_weight: float) -> list[Variable]:
    """For where data mix the elements: the flat mode and the Cholesky factor of the precision, given the `value`s."""
    size = prod(free.shape)
    own, centre = (x.ravel() for x in _prior(declared, free, is_series_allowed=False))
    own = prior_weight * pt.switch(own > 0, own, 1.0)
    precision, pull = pt.diag(own), own * centre
    basis = pt.constant(np.eye(size + 1, size, -1).reshape(-1, *free.shape))
    for reading in each:
        location, data, noise = declared.in_values([reading.location, reading.data, reading.noise])
        locations = vectorize_graph(location, {free.value: basis})
        slopes = (locations[1:] - locations[0]) / noise
        precision, pull = precision + slopes @ slopes.T, pull + slopes @ ((data - locations[0]) / noise)
    precision, pull = declared.in_values([precision, pull])
    factor = pt.linalg.cholesky(precision)
    return [pt.linalg.cho_solve((factor, True), pull, b_ndim=1), factor]


def about_the_mode(density: Density, free: Free, mode: Variable, factor: Variable) -> Density:
    """The variable becomes its mode, plus a standard one through the inverse of the factor."""
    current = {f.value: value for f, value in zip(density.free, density.values, strict=True) if value is not f.value}
    mode, factor = substitute([mode, factor], current)
    new = free.value.type()
    step = pt.linalg.solve_triangular(factor.T, new.ravel(), lower=False, b_ndim=1)
    old = pt.specify_shape((mode + step).reshape(free.shape), free.shape)
    standard = factor.T @ (free.value.ravel() - mode)

    def inverse(rows: Array) -> Array:
        result = rows.copy()
        (result[:, density.slices[free]],) = evaluate_rows([standard], density.declared.given, density.split(rows))
        return result

    note = f"`{free.name}` was measured from its mode given the other parameters."
    return density.changed({free.value: new}, {free.value: old}, -pt.log(pt.diagonal(factor)).sum(), inverse, note)
