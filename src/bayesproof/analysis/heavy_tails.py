"""Under heavy tails the noise can vanish on a few tied values, and leave all the others as outliers.

With a Student t whose ν may be near 0, any three ties make the integral infinite (Fernández and Steel, 1999). But
data are tied only to the precision of their floats, so we weigh the spike down to that noise and no further.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize

from bayesproof.analysis.exact_fits import Ray, rays
from bayesproof.errors import ImproperPriorError
from bayesproof.graph.density import Density
from bayesproof.graph.pinning import Reading, reading_of
from bayesproof.graph.variables import family, parameters
from bayesproof.inputs import Array
from bayesproof.results import Evidence

_HEAVY = ("StudentT", "SkewStudentT", "Cauchy")
_MOST_DOUBT = 0.01
#: Of the unconstrained value of ν, on either side of 0.
_REACH = 12.0
#: In log mass for each step: more than rounding can add.
_RISING = 0.1


@np.errstate(all="ignore")
def checked_for_ties(plain: Density, evidence: Evidence, typical: Array) -> Evidence:
    """With the share of any spike at tied values in its error; or refused, if that share is large."""
    shares, notes = [], []
    for observed in plain.declared.observed:
        reading = reading_of(observed) if observed.name in plain.terms and family(observed.rv) in _HEAVY else None
        if reading is None or np.unique_counts(observed.data).counts.max(initial=0) < 2:
            continue
        for ray in rays(plain, [reading], typical, _largest_ties):
            if (mass := _rising_mass(plain, reading, ray)) is None:
                continue
            if (share := np.exp(mass - evidence.log_evidence)) > _MOST_DOUBT:
                raise ImproperPriorError(
                    f"The evidence is infinite, or is that of a spike. {ray.cause}, with the rest as outliers. Keep "
                    "the tails from being so heavy, as by `nu` of at least 2; keep the noise from zero, by an inverse "
                    "Gamma prior; or model the rounding of the data."
                )
            shares.append(share)
            notes = [f"{ray.cause}. Down to the precision of floats that is within the error, and past it is left out."]
    return replace(evidence, se=float(np.hypot(evidence.se, sum(shares))), notes=(*evidence.notes, *notes))


def _largest_ties(misfits: Array) -> Array:
    """The largest sets of data with one misfit, each of which pins down a direction of its own."""
    _, first, sets, counts = np.unique_all(misfits[0])
    slopes, chosen = misfits[1:, first] - misfits[0, first], list[int]()
    slopes = slopes[slopes.any(1)] / np.abs(slopes[slopes.any(1)]).max(1, keepdims=True, initial=0)
    order = np.argsort(-counts)[: (counts > 1).sum()]
    if not len(slopes):
        return misfits[0] == 0
    # Sets with the same location as a larger one would be passed over one by one.
    for one in order[np.sort(np.unique(slopes[:, order].round(6), axis=1, return_index=True)[1])]:
        if len(chosen) < len(slopes) and np.linalg.matrix_rank(slopes[:, [*chosen, one]], 1e-6) > len(chosen):
            chosen.append(one)
    return np.isin(sets, chosen)


def _rising_mass(plain: Density, reading: Reading, ray: Ray) -> float | None:
    """The log mass at the least noise that floats resolve, with the tails that suit it. None if it is not rising."""
    declared = plain.declared
    least = 16 * np.finfo(float).eps * np.abs(reading.observed.data).max()
    steps = np.flatnonzero(((np.abs(ray.misfit) < 0.1 * ray.noise) & (ray.noise > least)).all(1))[-2:]
    if len(steps) < 2 or not ray.noise[steps[1], 0] < 0.9 * ray.noise[steps[0], 0]:
        return None
    is_tail = np.zeros(declared.size, bool)
    others = declared.used_by(reading.location, reading.noise)
    for free in declared.used_by(*parameters(reading.observed.rv)):
        is_tail[free.columns] = not free.is_discrete and free not in others

    def masses(tail: float) -> Array:
        return np.nan_to_num(ray.log_masses(plain, steps, np.where(is_tail, tail, ray.rows[steps])), nan=-1e300)

    best = optimize.minimize_scalar(lambda tail: -masses(tail)[1], bounds=(-_REACH, _REACH), options={"xatol": 0.01})
    is_rising = any(np.diff(masses(tail))[0] > _RISING for tail in (best.x, -_REACH, _REACH))
    return -float(best.fun) if is_rising else None
