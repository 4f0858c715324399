"""With no data, the evidence of any prior is 1. A new PyMC release cannot add a distribution unnoticed."""

import inspect

import numpy as np
import pymc as pm
import pytest

import bayesproof as bp
from tests.helpers import assert_evidence

COVARIANCE = np.array([[1.0, 0.4], [0.4, 2.0]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def start():
    return pm.Normal.dist(0, 1)


NORMALISED = {
    "AR": lambda: {"rho": [0.6], "sigma": 1, "init_dist": start(), "steps": 3},
    "AsymmetricLaplace": lambda: {"kappa": 2, "mu": 1, "b": 1.5},
    "Beta": lambda: {"alpha": 2, "beta": 0.7},
    "CAR": lambda: {"mu": np.zeros(3), "W": PATH, "alpha": 0.6, "tau": 2},
    "Cauchy": lambda: {"alpha": 1, "beta": 2},
    "ChiSquared": lambda: {"nu": 3},
    "CustomDist": lambda: {
        "dist": lambda size: pm.math.exp(pm.Normal.dist(size=size)),
        "transform": pm.distributions.transforms.log,
    },
    "DensityDist": lambda: {"logp": lambda value: -(value**4)},
    "Dirichlet": lambda: {"a": [1.5, 2, 3]},
    "EulerMaruyama": lambda: {
        "dt": 0.5,
        "sde_fn": lambda x, k: (-k * x, 1.0),
        "sde_pars": (0.4,),
        "init_dist": start(),
        "steps": 2,
    },
    "ExGaussian": lambda: {"mu": 0, "sigma": 1, "nu": 2},
    "Exponential": lambda: {"lam": 2},
    "GARCH11": lambda: {"omega": 1, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1, "steps": 2},
    "Gamma": lambda: {"alpha": 2, "beta": 3},
    "GaussianRandomWalk": lambda: {"sigma": 2, "init_dist": start(), "steps": 3},
    "Gumbel": lambda: {"mu": 1, "beta": 2},
    "HalfCauchy": lambda: {"beta": 2},
    "HalfNormal": lambda: {"sigma": 2},
    "HalfStudentT": lambda: {"nu": 3, "sigma": 2},
    "Interpolated": lambda: {"x_points": np.array([0.0, 1, 3]), "pdf_points": np.array([0.2, 1, 0.1])},
    "InverseGamma": lambda: {"alpha": 2, "beta": 3},
    "KroneckerNormal": lambda: {"mu": np.zeros(4), "covs": [COVARIANCE, COVARIANCE]},
    "Kumaraswamy": lambda: {"a": 2, "b": 3},
    "LKJCholeskyCov": lambda: {"n": 3, "eta": 2, "sd_dist": pm.HalfNormal.dist(1)},
    "LKJCorr": lambda: {"n": 3, "eta": 1.5},
    "Laplace": lambda: {"mu": 1, "b": 2},
    "LogNormal": lambda: {"mu": 1, "sigma": 2},
    "Logistic": lambda: {"mu": 1, "s": 2},
    "LogitNormal": lambda: {"mu": 1, "sigma": 2},
    "Lognormal": lambda: {"mu": 0, "sigma": 1},
    "MatrixNormal": lambda: {"mu": np.zeros((2, 2)), "rowcov": COVARIANCE, "colcov": COVARIANCE},
    "Mixture": lambda: {"w": [0.3, 0.7], "comp_dists": [pm.Gamma.dist(2, 1), pm.Gamma.dist(5, 1)]},
    "Moyal": lambda: {"mu": 1, "sigma": 2},
    "MvGaussianRandomWalk": lambda: {
        "mu": np.zeros(2),
        "cov": COVARIANCE,
        "init_dist": pm.MvNormal.dist(np.zeros(2), np.eye(2)),
        "steps": 1,
    },
    "MvNormal": lambda: {"mu": np.zeros(2), "cov": COVARIANCE},
    "MvStudentT": lambda: {"nu": 4, "mu": np.zeros(2), "scale": COVARIANCE},
    "MvStudentTRandomWalk": lambda: {
        "nu": 5,
        "mu": np.zeros(2),
        "scale": COVARIANCE,
        "init_dist": pm.MvNormal.dist(np.zeros(2), np.eye(2)),
        "steps": 1,
    },
    "Normal": lambda: {"mu": 1, "sigma": 2},
    "NormalMixture": lambda: {"w": [0.3, 0.7], "mu": [-1, 1], "sigma": [1, 2]},
    "Pareto": lambda: {"alpha": 2, "m": 3},
    "RandomWalk": lambda: {"innovation_dist": pm.Laplace.dist(0, 1), "init_dist": start(), "steps": 2},
    "Rice": lambda: {"nu": 2, "sigma": 1},
    "SkewNormal": lambda: {"alpha": 3},
    "SkewStudentT": lambda: {"a": 2, "b": 4},
    "StickBreakingWeights": lambda: {"alpha": 2, "K": 2},
    "StudentT": lambda: {"nu": 3},
    "Triangular": lambda: {"lower": 0, "c": 1, "upper": 3},
    "Truncated": lambda: {"dist": pm.Laplace.dist(0, 1), "lower": -1, "upper": 3},
    "TruncatedNormal": lambda: {"mu": 1, "sigma": 2, "lower": 0},
    "Uniform": lambda: {"lower": -1, "upper": 3},
    "VonMises": lambda: {"mu": 3, "kappa": 0.7},
    "Wald": lambda: {"mu": 1, "lam": 2},
    "Weibull": lambda: {"alpha": 2, "beta": 3},
    "Wishart": lambda: {"nu": 4, "V": COVARIANCE},
    "WishartBartlett": lambda: {"S": COVARIANCE, "nu": 4},
    "ZeroSumNormal": lambda: {"sigma": 2, "shape": 3},
}
REFUSED = {
    "Censored": lambda: {"dist": start(), "lower": -1, "upper": 1},
    "DiracDelta": lambda: {"c": 0.5},
    "Flat": dict,
    "HalfFlat": dict,
    "HurdleGamma": lambda: {"psi": 0.6, "alpha": 2, "beta": 1},
    "HurdleLogNormal": lambda: {"psi": 0.6},
    "ICAR": lambda: {"W": PATH},
    "PolyaGamma": lambda: {"h": 2, "z": 1},
    "Simulator": lambda: {"fn": lambda rng, size: rng.normal(size=size)},
}
NOT_CONTINUOUS = {
    "Continuous",
    "Discrete",
    "Distribution",
    "SymbolicRandomVariable",
    "OrderedLogistic",
    "OrderedProbit",
    "OrderedMultinomial",
}


def test_the_sweep_is_complete():
    exported = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    discrete = {name for name, d in exported.items() if inspect.isclass(d) and issubclass(d, pm.Discrete)}
    discrete |= {
        name
        for name in exported
        if name.startswith("ZeroInflated") or name in ("HurdlePoisson", "HurdleNegativeBinomial")
    }
    assert exported.keys() - discrete - NOT_CONTINUOUS <= NORMALISED.keys() | REFUSED.keys()


def prior_only(name, arguments):
    with pm.Model() as model:
        getattr(pm, name)("x", **arguments())
    return model


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", NORMALISED)
def test_log_evidence_is_zero(name):
    assert_evidence(bp.evidence(prior_only(name, NORMALISED[name]), method="bridge", random_seed=0), 0)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(name):
    with pytest.raises(bp.BayesproofError, match="`x`"):
        bp.evidence(prior_only(name, REFUSED[name]), method="bridge", random_seed=0)
