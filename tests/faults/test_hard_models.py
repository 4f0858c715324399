"""Ordinary models that once hung, crashed or were refused."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse as ps
import pytest
from pymc.distributions import transforms
from scipy import integrate, sparse, special, stats

import bayesproof as bp
from bayesproof import bridge, models
from bayesproof.analysis import sampling
from bayesproof.graph import compiled
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.nuts import run_nuts
from tests.helpers import Y, assert_evidence, basic, model_of


def log_quad(function, low, high, **options):
    return np.log(integrate.quad(function, low, high, epsabs=0, limit=200, **options)[0])


def log_jzs(t, n):
    """Rouder et al. (2009), equation 1, on the scale of log g."""

    def joint(log_g):
        shrink = 1 + n * np.exp(log_g)
        ratio = (1 + t**2 / (shrink * (n - 1))) / (1 + t**2 / (n - 1))
        return shrink**-0.5 * ratio ** (-n / 2) * stats.invgamma.pdf(np.exp(log_g), 0.5, scale=0.25) * np.exp(log_g)

    return log_quad(joint, -10, 60, points=[0, 2 * np.log(t)])


@pytest.mark.parametrize("t", [30, 3000])
def test_a_huge_effect_in_three_observations(t):
    comparison = bp.compare(models.t_test_from_statistic(t, 3), random_seed=0)
    error = comparison.log_bayes_factor("alternative", "null") - log_jzs(t, 3)
    assert abs(error) < 4 * comparison.log_bayes_factor_se("alternative", "null")


@pytest.mark.slow
def test_ordered_effects_with_a_random_mean_and_scale():
    def declare():
        mu = pm.Normal("mu", pm.Normal("a"), pm.HalfNormal("s"), shape=3, transform=transforms.ordered)
        pm.Normal("y", mu, 1, observed=Y)

    for seed in range(3):
        assert_evidence(bp.evidence(model_of(declare), random_seed=seed), -4.3064, truth_error=2e-3)


def test_bounds_that_are_infinite_for_some_elements():
    upper = np.array([1, np.inf, np.inf])
    prior = model_of(lambda: pm.Normal("y", pm.TruncatedNormal("mu", 0, 1, upper=upper), 1, observed=Y))
    truth = stats.norm.logpdf(Y, 0, 2**0.5).sum() + stats.norm.logcdf(1, Y[0] / 2, 0.5**0.5) - stats.norm.logcdf(1)
    assert_evidence(bp.evidence(prior, random_seed=0), truth)
    both = model_of(lambda: pm.Normal("y", pm.TruncatedNormal("mu", 0, 1, lower=-40, upper=upper), 1, observed=Y))
    assert_evidence(bp.evidence(both, random_seed=0), truth)
    data = model_of(lambda: pm.TruncatedNormal("y", pm.Normal("mu"), 1, upper=upper, observed=Y))
    truth = log_quad(lambda mu: stats.norm.pdf(mu) * stats.norm.pdf(Y, mu).prod() / stats.norm.cdf(1 - mu), -9, 9)
    assert_evidence(bp.evidence(data, random_seed=0), truth)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_an_initial_point_that_the_data_rule_out(unit):
    model = model_of(lambda: pm.Uniform("y", -3 * unit, pm.Normal("end", 0, unit), observed=Y * unit))
    truth = log_quad(lambda end: stats.norm.pdf(end) / (end + 3) ** 3, 1.2, 12) - 3 * np.log(unit)
    assert_evidence(bp.evidence(model, random_seed=0), truth)


def on_rows(values):
    return pmd.as_xtensor(np.asarray(values), dims=["row"])


def zero_sum():
    pmd.Normal("y", pmd.ZeroSumNormal("x", 2, core_dims="row"), 1, observed=on_rows(Y))
    return stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + 4 * (np.eye(3) - 1 / 3))


def correlations():
    pmd.LKJCorr("r", eta=2, core_dims=("row", "column"))
    return 0.0


def centred_effects():
    effects = pmd.Normal("effects", pmd.Normal("mu", 0, 5), pmd.HalfCauchy("tau", 5), dims="row")
    pmd.Normal("y", effects, 1, observed=on_rows(Y))

    def joint(tau):
        return stats.halfcauchy.pdf(tau, 0, 5) * stats.multivariate_normal.pdf(Y, cov=25 + (1 + tau**2) * np.eye(3))

    return log_quad(joint, 0, 500, points=[1, 10])


def transposed():
    means = pmd.as_xtensor(np.arange(9.0).reshape(3, 3), dims=["row", "column"])
    x = pmd.Laplace("x", means, 1, dims=("column", "row"))
    pmd.Normal("y", x.isel(column=1), 1, observed=on_rows(Y))
    each = zip(Y, (1, 4, 7), strict=True)
    return sum(
        log_quad(lambda x, y=y, m=m: stats.laplace.pdf(x, m) * stats.norm.pdf(y, x), -20, 20, points=[m])
        for y, m in each
    )


def bounded():
    pmd.Normal("y", pmd.Uniform("x", -1, 2), 1, observed=on_rows(Y))
    return log_quad(lambda x: stats.norm.pdf(Y, x).prod() / 3, -1, 2)


@pytest.mark.parametrize("declare", [zero_sum, correlations, centred_effects, transposed, bounded])
def test_named_dimensions_are_read_as_plain_ones(declare):
    with pm.Model(coords={"row": range(3), "column": range(3)}) as model:
        truth = declare()
    evidence = bp.evidence(model, random_seed=0)
    assert_evidence(evidence, truth)
    assert "log_prior_mass" not in evidence.diagnostics


def test_named_dimensions_have_their_closed_forms():
    def declare():
        pmd.Bernoulli("y", pmd.Beta("p", 2, 3), observed=on_rows([1, 0, 1]))

    solution = bp.exact(model_of(declare, coords={"row": range(3)}))
    assert solution.log_evidence == pytest.approx(special.betaln(4, 4) - special.betaln(2, 3))


@pytest.mark.slow
def test_a_far_mode_is_found_or_the_search_is_owned_up_to():
    def log_density(x):
        return np.logaddexp(-0.5 * ((x - 10) ** 2).sum(), -0.5 * ((x + 10) ** 2).sum()) - len(x) / 2 * np.log(2 * np.pi)

    rng = np.random.default_rng(0)
    found = bridge.estimate(log_density, 10 + rng.normal(size=(4, 1000, 40)), vectorized=False, random_seed=0)
    assert_evidence(found, np.log(2))
    unsearched = bridge.estimate(log_density, 10 + rng.normal(size=(4, 1000, 700)), vectorized=False, random_seed=0)
    assert any("No search" in note for note in unsearched.notes)


def test_target_accept_is_honoured_beside_a_discrete_variable():
    model = basic(prior=lambda: pm.Normal("mu") + pm.Poisson("z", 0.5))
    idata = bp.sample(model, chains=2, draws=500, target_accept=0.99, random_seed=0, progressbar=False)
    assert idata["sample_stats"]["acceptance_rate"].mean() > 0.97


def test_a_file_of_the_disk_cache_that_was_cut_short_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", tmp_path)
    results = []
    for _ in range(2):
        monkeypatch.setattr(compiled, "_cache", type(compiled._cache)())
        results.append(bp.evidence(basic(), method="bridge", random_seed=0).log_evidence)
        files = list(tmp_path.glob("*.nb[ic]"))
        assert files
        for file in files[::2]:
            file.write_bytes(file.read_bytes()[:-9])
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", range(6))
def test_a_neck_that_healthy_chains_keep_out_of(seed):
    y = np.array([-2, -1.5, -1, -0.5, 0, 0, 0.3, 0.6, 1, 1.4, 2, 2.5])

    def declare():
        pm.Normal("y", pm.Normal("effects", pm.Normal("mu"), pm.Uniform("tau", 0, 0.5), shape=12), 0.7, observed=y)

    truth = log_quad(lambda tau: 2 * stats.multivariate_normal.pdf(y, cov=1 + (tau**2 + 0.49) * np.eye(12)), 0, 0.5)
    assert_evidence(bp.evidence(model_of(declare), random_seed=seed), truth)


def test_sparse_matrices():
    design, neighbours = np.eye(2)[[0, 1, 0]], np.eye(3, k=1) + np.eye(3, k=-1)
    product = model_of(
        lambda: pm.Normal("y", ps.dot(sparse.csr_matrix(design), pm.Normal("b", shape=2)), 1, observed=Y)
    )
    assert_evidence(
        bp.evidence(product, random_seed=0), stats.multivariate_normal.logpdf(Y, cov=design @ design.T + np.eye(3))
    )
    field = model_of(
        lambda: pm.Normal("y", pm.CAR("x", np.zeros(3), sparse.csr_matrix(neighbours), 0.8, 1), 1, observed=Y)
    )
    covariance = np.linalg.inv(np.diag(neighbours.sum(1)) - 0.8 * neighbours) + np.eye(3)
    assert_evidence(bp.evidence(field, random_seed=0), stats.multivariate_normal.logpdf(Y, cov=covariance))


def test_rounding_is_measured_in_a_spatial_model():
    def declare():
        neighbours = np.eye(3, k=1) + np.eye(3, k=-1)
        field = pm.CAR("field", np.zeros(3), neighbours, pm.Beta("alpha", 1, 1), pm.Gamma("tau", 1, 1))
        pm.Poisson("y", pm.math.exp(field), observed=[1, 0, 4])

    density, rows = Density.of(Declared(model_of(declare))), np.random.default_rng(0).normal(size=(12, 5))
    errors = density.target(rows[0]).rounding_by_formula(rows)
    assert ((errors > 0) & (errors < 1e-12)).all()


def test_sampling_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    with pytest.raises(bp.InputError, match="memory for only"):
        bp.sample(basic(), draws=10**6)


@pytest.fixture
def nuts_steps(monkeypatch):
    steps = []

    def counted(*arguments):
        draws, statistics = run_nuts(*arguments)
        steps.append(statistics["n_steps"].sum())
        return draws, statistics

    monkeypatch.setattr(sampling, "run_nuts", counted)
    return steps


def test_a_threshold_that_is_a_continuous_parameter(nuts_steps):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(size=80))
    y = rng.normal(1.5 * (x > 0.4))
    model = model_of(lambda: pm.Normal("y", pm.Normal("rise") * (x > pm.Uniform("at", 0, 1)), 1, observed=y))
    each = [stats.multivariate_normal.logpdf(y, cov=np.eye(80) + np.outer(on, on)) for on in np.triu(np.ones((81, 80)))]
    truth = special.logsumexp(each, b=np.diff([0, *x, 1]))
    assert_evidence(bp.evidence(model, random_seed=0, progressbar=False), truth)
    assert sum(nuts_steps) < 200_000


@pytest.mark.slow
def test_a_stall_is_not_tried_again_at_full_depth(nuts_steps):
    """Below a rate of zero only the inflated zeros are left, so the density jumps, and the graph does not show it."""

    def declare():
        psi, rate = 0.1 + pm.Beta("theta", 0.5, 2), pm.Gamma("g", 5, 5) - 0.5
        pm.ZeroInflatedPoisson("y", psi, rate, observed=np.zeros(256, int))

    def given(theta):
        psi, prior = 0.1 + theta, stats.gamma(5, scale=0.2)
        above = integrate.quad(lambda r: prior.pdf(r + 0.5) * (1 + psi * np.expm1(-r)) ** 256, 0, 9, points=[0.1, 1])
        return above[0] + prior.cdf(0.5) * (1 - psi) ** 256

    truth = log_quad(lambda root: 1.5 * (1 - root**2) * given(root**2), 0, np.sqrt(0.9))
    assert_evidence(bp.evidence(model_of(declare), random_seed=0, progressbar=False), truth)
    assert sum(nuts_steps) < 6_000_000


def two_switchpoints(y):
    time = np.arange(len(y))
    with pm.Model() as model:
        first, second = (pm.DiscreteUniform(name, 1, len(y) - 1) for name in ("first", "second"))
        rate = pm.Exponential("rate", 0.5, shape=3)
        pm.Poisson(
            "y", pm.math.where(time < first, rate[0], pm.math.where(time < second, rate[1], rate[2])), observed=y
        )
    return model


@pytest.mark.parametrize(("n", "summed"), [(30, 2), (200, 0)])
def test_a_wide_sum_is_made_only_if_it_leaves_nothing_discrete(n, summed):
    assert len(Density.of(Declared(two_switchpoints(np.ones(n, int)))).summed) == summed


@pytest.mark.slow
def test_two_switchpoints_in_a_long_series():
    y = np.random.default_rng(0).poisson(np.repeat([1, 8, 2], [60, 90, 50]))
    totals, (first, second) = np.append(0, y.cumsum()), np.mgrid[1:200, 1:200]
    ends = [0, first, np.maximum(first, second), 200]
    counts = [(totals[end] - totals[start] + 1, end - start + 0.5) for start, end in pairwise(ends)]
    each = sum(np.log(0.5) + special.gammaln(shape) - shape * np.log(rate) for shape, rate in counts)
    truth = special.logsumexp(each) - np.log(each.size) - special.gammaln(y + 1).sum()
    assert_evidence(bp.evidence(two_switchpoints(y), random_seed=0, progressbar=False), truth)


def test_chains_that_disagree_give_way_to_quadrature():
    y = np.array([9.0, 10, 11])
    model = model_of(lambda: pm.Cauchy("y", pm.StudentT("mu", 5, sigma=0.3), 0.5, observed=y))
    mu = np.linspace(-30, 40, 70_001)
    fits = stats.cauchy.logpdf(y[:, None], mu, 0.5).sum(0)
    found = bp.occam(model, random_seed=0)
    assert found.fit == pytest.approx(special.softmax(fits + stats.t.logpdf(mu, 5, 0, 0.3)) @ fits, abs=4 * found.se)


def test_a_vague_prior_reaches_where_the_link_has_saturated():
    model = model_of(lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Normal("b", 0, 100)), observed=[1] * 5))
    truth = log_quad(lambda b: stats.norm.pdf(b, 0, 100) * stats.norm.cdf(b) ** 5, -10, 900, points=[0, 10])
    assert_evidence(bp.evidence(model, random_seed=0), truth)


def test_a_logistic_that_is_written_out():
    x = np.array([-20.0, 10])

    def declare():
        b = pm.Normal("b", 0, 100)
        pm.Bernoulli("y", pm.math.exp(b * x) / (1 + pm.math.exp(b * x)), observed=[0, 1])

    truth = log_quad(lambda b: stats.norm.pdf(b, 0, 100) * special.expit(b * abs(x)).prod(), -5, 900, points=[0, 2])
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), truth)


ENDS_OF_FLOATS = {
    "underflow": lambda b: pm.Censored("y", pm.Weibull.dist(1.5, pm.math.exp(10 * b)), upper=5, observed=[5.0] * 6),
    "overflow": lambda b: pm.Bernoulli("y", pm.math.exp(20 * b) / (1 + pm.math.exp(20 * b)), observed=[1, 1]),
    "rounding": lambda b: pm.Bernoulli("y", (e := pm.math.exp(b)) / (1 + e) ** 0.3 / (2 + e) ** 0.7, observed=[1, 1]),
}


@pytest.mark.parametrize("name", ENDS_OF_FLOATS)
def test_a_density_that_ends_where_floats_do_is_refused(name):
    with pytest.raises(bp.InvalidDensityError, match=r"overflows, underflows or rounds.*at b = "):
        bp.evidence(model_of(lambda: ENDS_OF_FLOATS[name](pm.Normal("b", 0, 100))), random_seed=0, progressbar=False)


@pytest.mark.parametrize("unit", [1e-15, 1.6e-19, 6.6e-34])
def test_a_parameter_in_physical_units(unit):
    model = model_of(lambda: pm.Normal("y", pm.Cauchy("b", unit, unit) / unit, 1, observed=Y))
    truth = log_quad(lambda b: stats.cauchy.pdf(b, 1) * stats.norm.pdf(Y, b).prod(), -9, 9)
    assert_evidence(bp.evidence(model, random_seed=0), truth)


def test_lifetimes_that_are_known_only_to_an_interval():
    lows = np.array([0.5, 1, 1, 2, 2, 3, 4, 6, 1, 2])
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 1), pm.LogNormal("scale", 1, 1))
        pm.Potential("seen", pm.math.logdiffexp(pm.logcdf(lifetime, lows + 1), pm.logcdf(lifetime, lows)))
    logs, step = np.linspace(-5, 5, 1001, retstep=True)
    grid = stats.weibull_min(np.exp(logs)[:, None, None], scale=np.exp(1 + logs)[:, None])
    masses = step * stats.norm.pdf(logs)
    with np.errstate(over="ignore"):
        truth = np.log(masses @ (grid.sf(lows) - grid.sf(lows + 1)).prod(-1) @ masses)
    assert_evidence(bp.evidence(model, potentials={"seen": "likelihood"}, random_seed=0), truth)


def test_a_regression_on_seconds_since_1970():
    hours = np.arange(20.0)
    y = np.random.default_rng(5).normal(5 + 0.036 * hours, 0.2)
    time = 1.7e9 + 3600 * hours
    model = model_of(
        lambda: pm.Normal("y", pm.Normal("a", 0, 1e5) + pm.Normal("b") * time, pm.HalfNormal("s"), observed=y)
    )
    # The same line, as its height at the first hour and its rise in an hour.
    design, change = np.column_stack([np.ones(20), hours]), np.array([[1, 1.7e9], [0, 3600]])
    precision = np.linalg.inv(change).T @ np.diag([1e-10, 1]) @ np.linalg.inv(change)

    def joint(s):
        curvature = precision + design.T @ design / s**2
        line = np.linalg.solve(curvature, design.T @ y / s**2)
        fit = stats.norm.logpdf(y, design @ line, s).sum() - line @ precision @ line / 2
        return np.exp(fit - np.linalg.slogdet(curvature)[1] / 2) / (1e5 * 3600) * stats.halfnorm.pdf(s)

    assert_evidence(bp.evidence(model, random_seed=0), log_quad(joint, 0.05, 2))


@pytest.mark.slow
def test_the_effort_allows_for_a_distribution_that_pymc_evaluates_in_python():
    x, height, y = np.linspace(-1, 3, 9), np.array([2, 1, 0, 0, 3, 5, 2, 1, 1.0]), [0.1, 0.5]
    model = model_of(lambda: pm.Normal("y", pm.Interpolated("m", x, height), observed=y))
    joint = log_quad(lambda m: np.interp(m, x, height) * stats.norm.pdf(y, m).prod(), -1, 3, points=x)
    evidence = bp.evidence(model, random_seed=1)
    assert_evidence(evidence, joint - np.log(np.trapezoid(height, x)), max_se=0.05)
    assert evidence.diagnostics["evaluations"] < 200_000


CAUCHYS = {
    "plain": lambda name, scale: pm.Cauchy(name, 0, scale),
    "multivariate": lambda name, scale: pm.MvStudentT(name, 1, mu=[0.0], scale=[[scale**2]])[0],
    "mixture": lambda name, scale: pm.Mixture(name, [0.5, 0.5], pm.Cauchy.dist(0, scale, shape=2)),
    "skew": lambda name, scale: pm.SkewStudentT(name, 0.5, 0.5, mu=0, sigma=scale),
}


@pytest.mark.parametrize(
    ("spelling", "seed"),
    [
        ("plain", 1),
        ("plain", 2),
        ("multivariate", 1),
        *(pytest.param(spelling, 1, marks=pytest.mark.slow) for spelling in ("mixture", "skew")),
    ],
)
def test_separated_groups_under_cauchy_priors(spelling, seed):
    def declare():
        logits = CAUCHYS[spelling]("a", 10) + CAUCHYS[spelling]("b", 2.5) * np.array([0.0, 1])
        pm.Binomial("y", 10, logit_p=logits, observed=[0, 10])

    # The second group's likelihood is the chance that `a + b` passes a random threshold.
    u = np.linspace(-18, 18, 1441)
    a, threshold = np.sinh(u)[:, None], np.linspace(-10, 30, 801)
    passing = 10 * special.expit(threshold) ** 10 * special.expit(-threshold)
    given_a = np.trapezoid(passing * stats.cauchy.sf(threshold - a, 0, 2.5), threshold)
    joint = stats.cauchy.pdf(a[:, 0], 0, 10) * special.expit(-a[:, 0]) ** 10 * given_a * np.cosh(u)
    evidence = bp.evidence(model_of(declare), random_seed=seed, progressbar=False)
    assert_evidence(evidence, np.log(np.trapezoid(joint, u)), max_se=0.001)


@pytest.mark.slow
def test_long_tails_where_the_draws_are_made_by_tempering():
    def declare():
        is_high = pm.Cauchy("a", 0, 10) + pm.Cauchy("b", 0, 2.5) * np.array([0.0, 1]) > 0
        pm.Binomial("y", 10, pm.math.switch(is_high, 0.9, 0.1), observed=[0, 10])

    apart = integrate.quad(lambda a: stats.cauchy.pdf(a, 0, 10) * stats.cauchy.sf(a, 0, 2.5), 0, np.inf)[0]
    truth = np.log(apart * (0.9**20 + 0.1**20) + (1 - 2 * apart) * 0.09**10)
    assert_evidence(bp.evidence(model_of(declare), random_seed=0, progressbar=False), truth, max_se=0.0003)
