"""Closed-form posteriors, predictives and evidences on arrays, with no PyMC."""

from bayesproof.conjugate.beta import BetaBernoulli, Tosses
from bayesproof.conjugate.dirichlet import CategoryCounts, DirichletCategorical, DirichletMultinomial
from bayesproof.conjugate.family import Family
from bayesproof.conjugate.gamma import Events, ExponentialGamma, NormalPrecision, PoissonGamma
from bayesproof.conjugate.normal import Moments, NormalGamma, NormalMean
from bayesproof.conjugate.regression import (
    LeastSquares,
    LinearRegression,
    NormalGammaRegression,
    polynomial_design,
)

__all__ = [
    "BetaBernoulli",
    "CategoryCounts",
    "DirichletCategorical",
    "DirichletMultinomial",
    "Events",
    "ExponentialGamma",
    "Family",
    "LeastSquares",
    "LinearRegression",
    "Moments",
    "NormalGamma",
    "NormalGammaRegression",
    "NormalMean",
    "NormalPrecision",
    "PoissonGamma",
    "Tosses",
    "polynomial_design",
]
