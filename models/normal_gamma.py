"""Gaussian data with both the mean and the precision unknown."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, declare, rate

from bayesproof import inputs


def normal_gamma(x: Any, mean_prior: Prior = (0, 1), precision_prior: Prior = (1, 1)) -> pm.Model:
    """x ~ Normal(mu, precision tau), tau ~ Gamma(shape, rate), mu ~ Normal(mean, precision kappa tau).

    "flat" for the mean and "invariant" for the precision are the invariant priors. They are improper, so
    there is no evidence.
    """
    data = column("x", x)
    with pm.Model() as model:
        tau = rate("tau", precision_prior)

        def conjugate(name: str, mean: float, kappa: float, **size: Any) -> Any:
            return pm.Normal(name, mean, tau=kappa * tau, **size)

        checks = {"mean": inputs.finite, "kappa": inputs.positive}
        mu = declare("mu", mean_prior, conjugate, checks, named={"flat": pm.Flat})
        pm.Normal("x", mu, tau=tau, observed=data)
    return model
