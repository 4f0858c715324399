"""A coin's count of heads: fair, or biased."""

import pymc as pm
from bayesproof.models._prior import Prior, probability

from bayesproof import inputs


def coin(heads: int = 141, tails: int = 109, prior: Prior = (1, 1)) -> pm.Model:
    """heads ~ Binomial(heads + tails, theta), with theta ~ Beta(alpha, beta). `prior=0.5` is the fair coin."""
    successes, failures = inputs.whole_number("heads", heads, 0), inputs.whole_number("tails", tails, 0)
    with pm.Model() as model:
        theta = probability("theta", prior)
        pm.Binomial("heads", n=successes + failures, p=theta, observed=float(successes))
    return model
