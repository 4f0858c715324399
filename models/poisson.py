"""Counts of events."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, rate

from bayesproof import inputs


def poisson(x: Any, prior: Prior = (1, 1), *, exposure: Any = 1.0) -> pm.Model:
    """x ~ Poisson(lam × exposure), with lam ~ Gamma(shape, rate)."""
    inputs.same_index(x=x, exposure=exposure)
    counts, exposures = column("x", x, inputs.counts), inputs.positive("exposure", exposure)
    inputs.matched("exposure", exposures, "x", counts)
    with pm.Model() as model:
        pm.Poisson("x", rate("lam", prior) * exposures, observed=counts)
    return model
