"""Closed-form posteriors, predictives and evidences on arrays, with no PyMC."""

from bayesproof.conjugate.beta import BetaBernoulli, BetaGeometric, BetaNegativeBinomial, Tosses
from bayesproof.conjugate.dirichlet import CategoryCounts, DirichletCategorical, DirichletMultinomial
from bayesproof.conjugate.family import Family
from bayesproof.conjugate.gamma import (
    Events,
    ExponentialGamma,
    GammaGamma,
    GammaPareto,
    NormalPrecision,
    PoissonGamma,
)
from bayesproof.conjugate.multivariate import MvNormalMean, NormalWishart, Scatter
from bayesproof.conjugate.normal import LogNormalMean, Moments, NormalGamma, NormalMean
from bayesproof.conjugate.pareto import Largest, ParetoUniform
from bayesproof.conjugate.regression import (
    LeastSquares,
    LinearRegression,
    NormalGammaRegression,
    polynomial_design,
)

__all__ = [
    "BetaBernoulli",
    "BetaGeometric",
    "BetaNegativeBinomial",
    "CategoryCounts",
    "DirichletCategorical",
    "DirichletMultinomial",
    "Events",
    "ExponentialGamma",
    "Family",
    "GammaGamma",
    "GammaPareto",
    "Largest",
    "LeastSquares",
    "LinearRegression",
    "LogNormalMean",
    "Moments",
    "MvNormalMean",
    "NormalGamma",
    "NormalGammaRegression",
    "NormalMean",
    "NormalPrecision",
    "NormalWishart",
    "ParetoUniform",
    "PoissonGamma",
    "Scatter",
    "Tosses",
    "polynomial_design",
]
