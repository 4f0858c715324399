"""The mean of Gaussian data whose variance is known."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, declare

from bayesproof import inputs
from bayesproof.errors import InputError


def gaussian_mean(x: Any, sigma: Any = 1.0, prior: Prior = (0, 1)) -> pm.Model:
    """x ~ Normal(mu, sigma), with mu ~ Normal(mean, sd).

    "flat" is the invariant prior of a location; it is improper, so there is no evidence. A number is a
    point prior, and "ml" puts that point at the sample mean. For one at the MAP estimate, pass
    `bp.exact(gaussian_mean(x, sigma, prior)).map["mu"]`.
    """
    inputs.same_index(x=x, sigma=sigma)
    data = column("x", x)
    noise = inputs.positive("sigma", sigma)
    weights = inputs.matched("sigma", noise, "x", data) ** -2.0
    if isinstance(prior, str) and prior == "ml" and not len(data):
        raise InputError('The prior "ml" needs at least one observation in `x`.')
    named: dict[str, Prior] = {"flat": pm.Flat, "ml": float(weights @ data / (weights.sum() or 1))}
    with pm.Model() as model:
        mu = declare("mu", prior, pm.Normal, {"mean": inputs.finite, "sd": inputs.positive}, named=named)
        pm.Normal("x", mu, noise, observed=data)
    return model
