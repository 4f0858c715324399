"""Waiting times."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, rate

from bayesproof import inputs


def exponential(x: Any, prior: Prior = (1, 1)) -> pm.Model:
    """x ~ Exponential(rate lam), with lam ~ Gamma(shape, rate)."""
    times = column("x", x, inputs.non_negative)
    with pm.Model() as model:
        pm.Exponential("x", rate("lam", prior), observed=times)
    return model
