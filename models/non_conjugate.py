"""The lectures' models under other priors, as worked cases."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bayesproof.models._prior import column
from bayesproof.models.binomial import binomial
from bayesproof.models.coin import coin
from bayesproof.models.gaussian_mean import gaussian_mean
from bayesproof.models.lectures import MAIL, MEASUREMENTS, NOISE_SD, Entry, polynomial_data
from bayesproof.models.multinomial import multinomial
from bayesproof.models.poisson import poisson
from bayesproof.models.regression import polynomial

from bayesproof import inputs


def half_cauchy_scale(x: Any, mu: float = 0.0, scale: float = 1.0) -> pm.Model:
    """x ~ Normal(mu, sigma), with sigma ~ HalfCauchy(scale)."""
    with pm.Model() as model:
        sigma = pm.HalfCauchy("sigma", inputs.positive("scale", scale))
        pm.Normal("x", inputs.finite("mu", mu), sigma, observed=column("x", x))
    return model


def logistic_normal(name: str, shape: tuple[int, ...], sd: float = 1.5) -> Any:
    """A prior for `multinomial` or `categorical`: the softmax of normal scores that sum to zero."""
    scores = pm.ZeroSumNormal(f"{name}_scores", sd, shape=shape)
    return pm.Deterministic(name, pt.special.softmax(scores, axis=-1), dims="category")


def shared_beta(name: str, shape: tuple[int, ...]) -> Any:
    """A prior for `binomial(..., pooled=False)`: one Beta for all groups, whose mean and strength are learnt."""
    mean, strength = pm.Beta(f"{name}_mean", 1, 1), pm.LogNormal(f"{name}_strength", 2.5, 0.75)
    return pm.Beta(name, mean * strength, (1 - mean) * strength, shape=shape)


def horseshoe(name: str, shape: tuple[int, ...], scale: float = 1.0) -> Any:
    """A prior for regression coefficients: a spike near zero with heavy tails, in a form that samples well."""
    # A half-Cauchy is a half-normal over the root of a Gamma(1/2, 1/2).
    local = pm.HalfNormal(f"{name}_local", shape=shape) / pt.sqrt(pm.Gamma(f"{name}_tail", 0.5, 0.5, shape=shape))
    return pm.Deterministic(name, scale * local * pm.Normal(f"{name}_raw", shape=shape))


def _two_kinds_of_coin() -> pm.Model:
    return coin(prior=pm.Mixture.dist([0.8, 0.2], pm.Beta.dist(np.array([200.0, 1]), np.array([200.0, 1]))))


NON_CONJUGATE = {
    "coin_logit_normal": Entry("the coin, logit-normal prior", lambda: coin(prior=pm.LogitNormal.dist(0, 1))),
    "coin_beta_mixture": Entry("the coin, a mixture of a nearly fair Beta and a flat one", _two_kinds_of_coin),
    "mean_student_t": Entry(
        "a Student-t prior far from the data",
        lambda: gaussian_mean(MEASUREMENTS, NOISE_SD, pm.StudentT.dist(3, mu=-2, sigma=0.3)),
    ),
    "mean_cauchy": Entry(
        "a Cauchy prior far from the data",
        lambda: gaussian_mean(MEASUREMENTS, NOISE_SD, pm.Cauchy.dist(-2, 0.3)),
    ),
    "poisson_log_normal": Entry(
        "Poisson counts, log-normal rate", lambda: poisson([3, 0, 2, 5, 1, 4], pm.LogNormal.dist(1, 1))
    ),
    "scale_half_cauchy": Entry("Gaussian scale, half-Cauchy prior", partial(half_cauchy_scale, MEASUREMENTS, 2.5)),
    "spam_logistic_normal": Entry(
        "the mail counts, logistic-normal prior", partial(multinomial, MAIL, logistic_normal)
    ),
    "beta_binomial_hierarchy": Entry(
        "six coins from one mint", partial(binomial, [9, 14, 11, 6, 12, 16], 25, shared_beta, pooled=False)
    ),
    "polynomial_laplace": Entry(
        "a quadratic with Laplace coefficients",
        lambda: polynomial(*polynomial_data(32), 2, pm.Laplace.dist(0, 1), sigma=NOISE_SD),
    ),
    "polynomial_horseshoe": Entry(
        "a quadratic with horseshoe coefficients",
        lambda: polynomial(*polynomial_data(8), 2, horseshoe, sigma=NOISE_SD),
    ),
}
