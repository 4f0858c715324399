"""Successes out of known numbers of trials."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, probability

from bayesproof import inputs


def binomial(successes: Any, trials: Any, prior: Prior = (1, 1), *, pooled: bool = True) -> pm.Model:
    """successes ~ Binomial(trials, theta), with theta ~ Beta(alpha, beta): one theta, or one for each count."""
    inputs.same_index(successes=successes, trials=trials)
    k = column("successes", successes, inputs.counts)
    n = inputs.matched("trials", column("trials", trials, inputs.counts), "successes", k)
    inputs.require("successes", k, k <= n, "not exceed `trials`")
    with pm.Model() as model:
        theta = probability("theta", prior, () if pooled else k.shape)
        pm.Binomial("successes", n=n.astype(int), p=theta, observed=k)
    return model
