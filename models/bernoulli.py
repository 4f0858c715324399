"""A sequence of tosses, or of d independent binary features."""

from typing import Any

import numpy as np
import pymc as pm
from bayesproof.models._prior import Prior, probability

from bayesproof import inputs
from bayesproof.errors import InputError


def bernoulli(x: Any, prior: Prior = "uniform") -> pm.Model:
    """x ~ Bernoulli(theta), with theta ~ Beta(alpha, beta). A table of n rows has a theta for each column.

    Named priors: "uniform", "favour_ones" (density 2θ), "favour_zeros" (2 − 2θ) and "jeffreys".
    """
    tosses = np.atleast_1d(inputs.binary("x", x))
    if tosses.ndim > 2:
        raise InputError(f"`x` must be a sequence or a table, but has shape {tosses.shape}.")
    with pm.Model() as model:
        theta = probability("theta", prior, tosses.shape[1:])
        pm.Bernoulli("x", p=theta, observed=tosses)
    return model
