"""The precision of Gaussian data whose mean is known."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, rate

from bayesproof import inputs


def gaussian_precision(x: Any, mu: float = 0.0, prior: Prior = (1, 1)) -> pm.Model:
    """x ~ Normal(mu, precision tau), with tau ~ Gamma(shape, rate).

    "invariant" is the prior 1/σ of a scale; it is improper, so there is no evidence.
    """
    data, mean = column("x", x), inputs.with_ndim("mu", inputs.finite("mu", mu), 0)
    with pm.Model() as model:
        pm.Normal("x", mean, tau=rate("tau", prior), observed=data)
    return model
