"""The lectures' models. Each function takes data and a prior, and returns a plain `pm.Model`.

A prior is a tuple of the conjugate prior's hyperparameters; a number, for a point prior; any PyMC
`.dist()`; or a function `(name, shape)` that declares the variable, for a hierarchical prior.
"""

from bayesproof.models.bernoulli import bernoulli
from bayesproof.models.binomial import binomial
from bayesproof.models.categorical import categorical
from bayesproof.models.coin import coin
from bayesproof.models.default_tests import (
    contingency_test,
    correlation_test,
    proportion_test,
    regression_test,
    t_test,
    t_test_from_statistic,
)
from bayesproof.models.exponential import exponential
from bayesproof.models.gaussian_mean import gaussian_mean
from bayesproof.models.gaussian_precision import gaussian_precision
from bayesproof.models.lectures import LECTURES, polynomial_data
from bayesproof.models.multinomial import multinomial
from bayesproof.models.non_conjugate import (
    NON_CONJUGATE,
    half_cauchy_scale,
    horseshoe,
    logistic_normal,
    shared_beta,
)
from bayesproof.models.normal_gamma import normal_gamma
from bayesproof.models.poisson import poisson
from bayesproof.models.regression import polynomial, regression

__all__ = [
    "LECTURES",
    "NON_CONJUGATE",
    "bernoulli",
    "binomial",
    "categorical",
    "coin",
    "contingency_test",
    "correlation_test",
    "exponential",
    "gaussian_mean",
    "gaussian_precision",
    "half_cauchy_scale",
    "horseshoe",
    "logistic_normal",
    "multinomial",
    "normal_gamma",
    "poisson",
    "polynomial",
    "polynomial_data",
    "proportion_test",
    "regression",
    "regression_test",
    "shared_beta",
    "t_test",
    "t_test_from_statistic",
]
