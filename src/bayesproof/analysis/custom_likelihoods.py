"""Does a likelihood that a user wrote integrate to one over its data? If that cannot be shown, it is refused."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph.traversal import ancestors

from bayesproof.analysis import integration
from bayesproof.analysis.factor_mass import Verdict, judge
from bayesproof.bridge.estimator import Options
from bayesproof.errors import BayesproofError, UnsupportedModelError
from bayesproof.graph.audit import Audit
from bayesproof.graph.branches import Varied, varied_points
from bayesproof.graph.building_blocks import has_custom_density
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.dependence import RaggedError
from bayesproof.graph.factors import Factors
from bayesproof.graph.interpret import evaluate, substitute
from bayesproof.graph.variables import Observed
from bayesproof.inputs import Array

#: A chain costs a pass over the data for each observation that it remembers.
_MAX_MEMORY = 32
#: The most values that the bridge integrates over jointly, and the most error that it may leave.
_MAX_JOINT = 1000
_MAX_JOINT_SE = 0.02


def check_custom_likelihoods(
    declared: Declared, audit: Audit, typical: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """Refuse any that is not normalised at these rows of posterior values.

    Returns which observations each one scores by a probability, where that is plain.
    """
    found = {}
    for observed in declared.observed:
        if observed.name in audit.roles or not observed.data.size or not has_custom_density(declared, observed.rv):
            continue
        for verdict in _verdicts(declared, observed, varied_points(declared, observed, typical, rng), rng):
            if not verdict.is_normalised:
                raise UnsupportedModelError(
                    f"The custom density of `{observed.name}` {verdict.finding}. An evidence needs a likelihood of "
                    "mass 1, with all of its constants. Add any that is missing; or, if the density is right, pass "
                    f'potentials={{"{observed.name}": "likelihood"}} to take it as it stands.'
                )
            if verdict.is_probability is not None:
                found[observed.name] = verdict.is_probability.reshape(observed.data.shape)
    return found


def _verdicts(declared: Declared, observed: Observed, points: Varied, rng: np.random.Generator) -> Iterator[Verdict]:
    is_float = observed.rv.dtype.startswith("float")
    bridged = 0
    for point in points.rows:
        with suppress(RaggedError):
            factors = Factors(declared, observed, point)
            if not factors.is_scored.any():
                yield Verdict(False, finding="does not use its observed values, so its mass cannot be measured")
                return
            if factors.memory <= _MAX_MEMORY:
                verdict = judge(factors, is_float)
                if verdict.is_normalised or factors.memory == 1:
                    yield verdict
                    continue
        if not is_float or observed.data.size > _MAX_JOINT:
            finding = (
                "is not a chain of normalised factors, and the mass of any other joint density can be measured only "
                f"for up to {_MAX_JOINT:,} continuous values"
            )
            yield Verdict(False, finding=finding)
            return
        yield _joint_verdict(declared, observed, point, rng)
        bridged += 1
        if bridged >= max(2, points.branching):
            return


def _joint_verdict(declared: Declared, observed: Observed, point: Array, rng: np.random.Generator) -> Verdict:
    """By the bridge, with the data as the parameters."""
    term = declared.terms[observed.name].sum()
    given = declared.given | declared.split(point)
    fixed = {v: v.type.make_constant(given[v]) for v in ancestors([term]) if v in given}
    (mirrored,) = evaluate([term], given | {observed.value: -observed.data})
    findings = []
    for transform in _supports(observed.data, allows_negative=bool(np.isfinite(mirrored))):
        with pm.Model(model=None) as model:
            data = pm.Flat("data", shape=observed.data.shape, initval=observed.data, default_transform=transform)
            (log_density,) = substitute([term], fixed | {observed.value: data})
            pm.Potential("density", pt.switch(pt.isnan(log_density), -np.inf, log_density))
        try:
            density = Density.of(Declared(model))
            mass = integration.by_bridge(density, None, Options(progressbar=False), rng, is_whole=False).evidence
        except BayesproofError:
            continue
        if abs(mass.log_evidence) <= 5 * mass.se + 1e-4 and mass.se <= _MAX_JOINT_SE:
            return Verdict(True, np.zeros(observed.data.size, bool))
        findings.append(f"integrates to exp({mass.log_evidence:.3g} ± {mass.se:.1g}) over all of its data")
    return Verdict(False, finding=findings[0] if findings else "has a mass that is infinite, or could not be measured")


def _supports(data: Array, allows_negative: bool) -> list[Any]:
    """A transform onto each usual support that holds the data, the likeliest first."""
    if not (data > 0).all():
        return [None]
    if data.ndim and np.allclose(data.sum(-1), 1):
        return [transforms.simplex]
    bounded = [transforms.logodds, transforms.log] if (data < 1).all() else [transforms.log]
    return [None, *bounded] if allows_negative else bounded
