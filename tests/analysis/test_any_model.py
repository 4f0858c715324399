"""Evidences of the kinds of model and fit that users bring, against SciPy's quadrature or enumeration."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions import transforms
from pymc.model.transform.optimization import freeze_model
from scipy import integrate, special, stats

import bayesproof as bp
from tests.helpers import BASIC_LOG_EVIDENCE, Y, assert_evidence, basic, model_of, tree

normal = stats.norm.pdf


def log_quad(function, low=-12, high=12, **options):
    return np.log(integrate.quad(function, low, high, epsabs=0, limit=200, **options)[0])


def log_gaussian(y, covariance, mean=0.0):
    return stats.multivariate_normal.logpdf(y - mean, cov=covariance)


def random_bound():
    upper = pm.Gamma("upper", 3, 1)
    pm.Normal("y", pm.Uniform("x", 0, upper), 1, observed=1.5)
    return log_quad(lambda u: stats.gamma.pdf(u, 3) * (stats.norm.cdf(u - 1.5) - stats.norm.cdf(-1.5)) / u, 0, 60)


def zero_sum():
    pm.Normal("y", pm.ZeroSumNormal("x", 2, shape=3), 1, observed=Y)
    return log_gaussian(Y, np.eye(3) + 4 * (np.eye(3) - 1 / 3))


def circular():
    angles = np.array([3.0, -2.9, 2.7])
    pm.VonMises("y", pm.VonMises("x", 2, 0.5), 2, observed=angles)
    return log_quad(lambda x: stats.vonmises.pdf(x, 0.5, 2) * stats.vonmises.pdf(angles, 2, x).prod(), -np.pi, np.pi)


def ordered_with_unequal_means():
    mu = pm.Normal("mu", [-1, 1], 1, transform=transforms.ordered)
    pm.Normal("y", mu, 1, observed=[1.0, 0.0])
    unordered = log_gaussian(np.array([1.0, 0.0]), 2 * np.eye(2), np.array([-1, 1]))
    return unordered + stats.norm.logcdf(0.5) - stats.norm.logcdf(2 / np.sqrt(2))


def chained():
    rates = pm.Gamma("rates", 2, 1, shape=2, transform=transforms.ordered, initval=[1, 2])
    pm.Poisson("y", rates, observed=[1, 4])
    return stats.nbinom.logpmf([1, 4], 2, 0.5).sum() + np.log(2 * stats.beta.cdf(0.5, 3, 6))


def truncated():
    pm.TruncatedNormal("y", pm.Normal("mu"), 1, lower=-1, observed=Y)
    return log_quad(lambda mu: normal(mu) * (normal(Y, mu) / stats.norm.sf(-1, mu)).prod())


def censored():
    pm.Censored("y", pm.Normal.dist(pm.Normal("mu"), 1), None, 1, observed=[0.3, -0.5, 1])
    return log_quad(lambda mu: normal(mu) * normal(Y[:2], mu).prod() * stats.norm.sf(1, mu))


def time_series():
    y = np.array([0.5, 0.9, 0.2, -0.4, -0.1])
    pm.AR("y", pm.Uniform("rho", -1, 1, shape=1), 1, init_dist=pm.Normal.dist(), observed=y)
    return log_quad(lambda rho: 0.5 * normal(y[0]) * normal(y[1:], rho * y[:-1]).prod(), -1, 1)


def gaussian_process():
    x = np.array([[0.0], [1.0], [2.5]])
    process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 4, 2)))
    process.marginal_likelihood("y", x, Y, sigma=0.5, jitter=0)

    def joint(length):
        kernel = np.exp(-((x - x.T) ** 2) / (2 * length**2)) + 0.25 * np.eye(3)
        return stats.gamma.pdf(length, 4, scale=0.5) * np.exp(log_gaussian(Y, kernel))

    return log_quad(joint, 1e-6, 40)


def custom_likelihood():
    pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -abs(y - mu) - np.log(2), observed=Y)
    return log_quad(lambda mu: normal(mu) * stats.laplace.pdf(Y, mu).prod(), points=Y)


def black_box_likelihood():
    @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def log_likelihood(mu):
        return np.asarray(-0.5 * ((Y - mu) ** 2).sum() - 1.5 * np.log(2 * np.pi))

    pm.Potential("likelihood", log_likelihood(pm.Normal("mu")))
    return BASIC_LOG_EVIDENCE


def unused_variables():
    pm.Normal("y", pm.Normal("mu"), 1, observed=Y)
    pm.HalfCauchy("spare", 1)
    pm.Poisson("count", 3)
    return BASIC_LOG_EVIDENCE


def imputed_counts():
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.array([3, np.nan, 1]))
    return log_quad(lambda rate: stats.gamma.pdf(rate, 2) * stats.poisson.pmf([3, 1], rate).prod(), 0, 50)


def unknown_count():
    seen = np.array([7, 9, 6])
    pm.Binomial("y", pm.Poisson("n", 15), pm.Beta("p", 2, 2), observed=seen)
    n = np.arange(9, 120)
    terms = np.log(special.comb(n[:, None], seen)).sum(1) + special.betaln(2 + seen.sum(), 2 + 3 * n - seen.sum())
    return special.logsumexp(terms + stats.poisson.logpmf(n, 15)) - special.betaln(2, 2)


def variable_selection():
    x = np.array([[1.0, 0.5, -1], [0.2, -1, 0.3], [-0.7, 0.4, 2]])
    pm.Normal("y", x @ (pm.Bernoulli("used", 0.3, shape=3) * pm.Normal("b", 0, 2, shape=3)), 1, observed=Y)
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    return special.logsumexp(
        [stats.bernoulli.logpmf(s, 0.3).sum() + log_gaussian(Y, np.eye(3) + 4 * (x * s) @ x.T) for s in states]
    )


def indicators_by_group():
    group, y = np.repeat(np.arange(12), 2), np.random.default_rng(0).normal(1, 1, 24)
    pm.Normal("y", pm.Bernoulli("z", 0.4, shape=12)[group] * pm.Normal("effect", 1, 1), 1, observed=y)
    pairs = y.reshape(12, 2)
    return log_quad(lambda e: normal(e, 1) * (0.4 * normal(pairs, e).prod(1) + 0.6 * normal(pairs).prod(1)).prod())


def only_discrete():
    pm.Normal("y", pm.DiscreteUniform("k", -2, 2), 1, observed=Y)
    return np.log(np.mean([normal(Y, k).prod() for k in range(-2, 3)]))


CLUSTERS = np.array([-4.1, -3.8, 3.9, 4.2, 4.0])


def two_clusters(means):
    """By enumerating the allocations, under a uniform weight and N(mean, 5²) centres."""
    terms = []
    for z in map(np.array, itertools.product([0, 1], repeat=5)):
        covariance = np.eye(5) + 25 * (z[:, None] == z)
        terms.append(special.betaln(1 + z.sum(), 6 - z.sum()) + log_gaussian(CLUSTERS, covariance, np.array(means)[z]))
    return special.logsumexp(terms)


def mixture_with_separate_names():
    w, a, b = pm.Beta("w", 1, 1), pm.Normal("low", 0, 5), pm.Normal("high", 0, 5)
    pm.Mixture("y", [w, 1 - w], [pm.Normal.dist(a), pm.Normal.dist(b)], observed=CLUSTERS)
    return two_clusters([0, 0])


def nearly_symmetric_mixture():
    pm.NormalMixture("y", pm.Dirichlet("w", [1, 1]), pm.Normal("mu", [-1, 1], 5), 1, observed=CLUSTERS)
    return two_clusters([-1, 1])


def unknown_sign():
    pm.Normal("y", pm.Normal("x", 0, 3, initval=3) ** 2, 0.5, observed=9.0)
    return log_quad(lambda x: 2 * normal(x, 0, 3) * normal(9, x**2, 0.5), 2, 4)


def observed_car():
    w = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    pm.CAR("y", np.zeros(3), w, 0.5, pm.Gamma("tau", 2, 1), observed=Y)
    covariance = np.linalg.inv(np.diag(w.sum(1)) - 0.5 * w)
    return log_quad(lambda tau: stats.gamma.pdf(tau, 2) * np.exp(log_gaussian(Y, covariance / tau)), 1e-9, 50)


def named_dimensions():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coord("row", range(3))
    pmd.Normal("y", 0, pmd.HalfNormal("sd"), observed=pmd.as_xtensor(Y, dims=["row"]), dims="row")
    return log_quad(lambda sd: 2 * normal(sd) * normal(Y, 0, sd).prod(), 1e-3, 12)


KINDS = [
    random_bound,
    zero_sum,
    circular,
    ordered_with_unequal_means,
    chained,
    truncated,
    censored,
    time_series,
    gaussian_process,
    custom_likelihood,
    black_box_likelihood,
    unused_variables,
    imputed_counts,
    unknown_count,
    variable_selection,
    indicators_by_group,
    only_discrete,
    mixture_with_separate_names,
    nearly_symmetric_mixture,
    unknown_sign,
    observed_car,
    named_dimensions,
]


@pytest.mark.parametrize("declare", KINDS)
def test_kind_of_model(declare):
    with pm.Model() as model:
        truth = declare()
        roles = {potential.name: "likelihood" for potential in model.potentials}
        assert_evidence(bp.evidence(potentials=roles, random_seed=0), truth)


def nested():
    with pm.Model() as outer:
        with pm.Model("inner"):
            mu = pm.Normal("mu")
        pm.Normal("y", mu, 1, observed=Y)
    return outer


def intervened():
    model = model_of(lambda: pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"), shape=3))
    return pm.observe(pm.do(model, {"sd": 1.0}), {"y": Y})


@pytest.mark.parametrize("build", [nested, intervened, lambda: freeze_model(basic())])
@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_way_of_building(build, method):
    assert_evidence(bp.evidence(build(), method=method, random_seed=0), BASIC_LOG_EVIDENCE)


@pytest.mark.slow
def test_bambi():
    bambi = pytest.importorskip("bambi")
    data = pd.DataFrame({"x": [1.0, 2, 3, 5, 8, 9], "g": list("aabbcc"), "y": [0.4, 1.1, 1.2, 2.9, 3.8, 5.1]})
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=3),
        "x": bambi.Prior("Normal", mu=0, sigma=2),
        "1|g": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1)),
        "sigma": 0.5,
    }
    model = bambi.Model("y ~ x + (1|g)", data, priors=priors)
    x, same = (data.x - data.x.mean()).to_numpy(), data.g.to_numpy()[:, None] == data.g.to_numpy()
    fixed = 9 + 4 * np.outer(x, x) + 0.25 * np.eye(6)
    truth = log_quad(lambda sd: 2 * normal(sd) * np.exp(log_gaussian(data.y.to_numpy(), fixed + sd**2 * same)), 0, 10)
    idata = model.fit(random_seed=0, chains=4, progressbar=False, target_accept=0.95)
    assert_evidence(bp.evidence(model, random_seed=0), truth)
    assert_evidence(bp.evidence(model.backend.model, idata, random_seed=0), truth)


def scale_model():
    return model_of(lambda: pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"), observed=Y))


SCALE_TRUTH = log_quad(lambda sd: 2 * normal(sd) * np.exp(log_gaussian(Y, 1 + sd**2 * np.eye(3))), 1e-3, 12)
FITS = {
    "nutpie": lambda: pm.sample(chains=4, random_seed=0, quiet=True, idata_kwargs={"include_transformed": True}),
    "pymc": lambda: pm.sample(chains=2, cores=1, nuts_sampler="pymc", random_seed=0, quiet=True),
    "slice": lambda: pm.sample(chains=2, cores=1, step=pm.Slice(), random_seed=0, quiet=True),
    "numpyro": lambda: pm.sample(chains=1, nuts_sampler="numpyro", random_seed=0, quiet=True),
    "smc": lambda: pm.sample_smc(chains=2, cores=1, random_seed=0, progressbar=False),
    "thinned": lambda: bp.sample(random_seed=0).isel(draw=slice(None, None, 5), missing_dims="ignore"),
    "one chain": lambda: bp.sample(chains=1, random_seed=0),
}


@pytest.mark.parametrize("fit", FITS)
def test_kind_of_fit(fit):
    if fit == "numpyro":
        pytest.importorskip("numpyro")
    with scale_model() as model:
        idata = FITS[fit]()
    assert_evidence(bp.evidence(model, idata, random_seed=0), SCALE_TRUTH)


def test_draws_read_back_from_disk(tmp_path):
    model = scale_model()
    bp.sample(model, random_seed=0).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as idata:
        assert_evidence(bp.evidence(model, idata, random_seed=0), SCALE_TRUTH)


def test_a_mode_that_only_the_prior_tells_apart_is_counted():
    with pm.Model() as model:
        truth = nearly_symmetric_mixture()
    rng, precision = np.random.default_rng(0), np.array([2, 3]) + 1 / 25
    mu = (np.array([-7.9, 12.1]) + np.array([-1, 1]) / 25) / precision + rng.normal(size=(4, 1000, 2)) / np.sqrt(
        precision
    )
    assert_evidence(bp.evidence(model, tree(mu=mu, w=rng.dirichlet([3, 4], (4, 1000))), random_seed=0), truth)


def test_target_se_is_met_and_a_seed_reproduces():
    first, second = (bp.evidence(scale_model(), target_se=1e-5, random_seed=3) for _ in range(2))
    assert_evidence(first, SCALE_TRUTH, max_se=1e-5, truth_error=1e-8)
    assert first.log_evidence == second.log_evidence


def test_unreachable_target_is_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr("bayesproof.bridge.estimator.EFFORT_CAP", 1)
    with pytest.raises(bp.UnreliableEstimateError, match="out of reach") as caught:
        bp.evidence(scale_model(), target_se=1e-12, random_seed=0)
    assert_evidence(caught.value.estimate, SCALE_TRUTH)


def test_pymcs_own_draws_of_a_prior_that_it_does_not_transform():
    model = bp.models.coin(14, 11, pm.LogitNormal.dist(0, 1))
    idata = pm.sample(model=model, chains=2, random_seed=0, quiet=True)
    truth = log_quad(lambda z: normal(z) * stats.binom.pmf(14, 25, special.expit(z)))
    assert_evidence(bp.evidence(model, idata, random_seed=0), truth)
