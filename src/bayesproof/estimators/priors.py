"""What a prior says: as extra data, after a change of variable, and about the data to come."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import differentiate, special

from bayesproof import conjugate as cj
from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.inputs import Array

type Density = Callable[[Array], Array]


def virtual_sample(prior: cj.Family[Any], estimator: str = "bayes") -> dict[str, Array]:
    """The imaginary data which, added to the real, make the ML estimate equal the posterior mean or the "map"."""
    if estimator not in ("bayes", "map"):
        raise InputError(f'`estimator` must be "bayes" or "map", but is {estimator!r}.')
    less = float(estimator == "map")
    match prior:
        case cj.BetaBernoulli():
            return {"ones": prior.alpha - less, "zeros": prior.beta - less}
        case cj.DirichletCategorical():
            return {"counts": prior.alpha - less}
        case cj.NormalMean():
            with np.errstate(divide="ignore"):
                return {"n": (prior.noise_sd / prior.sd) ** 2, "mean": prior.mean}
        case cj.NormalGamma():
            return {"n": prior.kappa, "mean": prior.mean}
        case cj.NormalPrecision():
            return {"n": 2 * (prior.shape - less), "sum_of_squares": 2 * prior.rate}
        case cj.PoissonGamma() | cj.ExponentialGamma():
            return {"events": prior.shape - less, "exposure": prior.rate}
    raise InputError(f"There is no virtual-sample reading of a {type(prior).__name__} here.")


def location_prior(x: Any) -> Array:
    """The improper density that no shift changes."""
    return np.ones_like(inputs.numbers("x", x))


def scale_prior(x: Any) -> Array:
    """The improper density that no change of units changes."""
    return 1 / inputs.numbers("x", x)


def reparameterised(prior: Any, inverse: Callable[[Array], Array]) -> Density:
    """The density of η = f(θ), from θ's (a SciPy distribution or a function) and the `inverse` of f."""
    density = getattr(prior, "pdf", prior)

    def of_new(eta: Any) -> Array:
        at = inputs.finite("eta", eta)
        with np.errstate(all="ignore"):
            # Several step sizes, as the largest may leave the function's domain.
            steps = np.multiply.outer([1e-2, 1e-4, 1e-7], np.where(at == 0, 1, np.abs(at)))
            found = differentiate.derivative(inverse, at, initial_step=steps)
            slope = np.take_along_axis(found.df, np.nan_to_num(found.error, nan=np.inf).argmin(0)[None], 0)[0]
            return density(inverse(at)) * np.abs(slope)

    return of_new


def invariance_gap(prior: Any, inverse: Callable[[Array], Array], at: Any) -> float:
    """The largest relative change that the transformation makes to the prior's density at these points."""
    points = inputs.finite("at", at)
    return float(np.abs(reparameterised(prior, inverse)(points) / getattr(prior, "pdf", prior)(points) - 1).max())


def occam_coin(n: int, prior: tuple[float, float] = (1, 1)) -> pd.DataFrame:
    """How a fair coin and a biased one share their probability among all sequences of n tosses, by count of heads."""
    total = inputs.whole_number("n", n, 1)
    inputs.require("n", total, total <= 1000, "be at most 1,000")
    heads = np.arange(total + 1)
    biased, tosses = cj.BetaBernoulli(*np.array(prior)), cj.Tosses(heads, total - heads)
    columns = {
        "sequences": special.comb(total, heads),
        "fair": 0.5**total,
        "biased": np.exp(biased.log_evidence(tosses)),
        "bayes_factor": np.exp(biased.log_bayes_factor(tosses)),
    }
    return pd.DataFrame(columns, pd.Index(heads, name="heads"))
