"""Centred hierarchies on weak data. Chains keep out of the neck, so the estimate is low unless they are rescaled."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows
from bayesproof.graph.scales import non_centred
from tests.helpers import Y, assert_evidence, model_of

DATA = np.array([0.8, -0.3, 2.5, 1.0])
ALIKE = 0.5 + 0.5 * np.eye(4)
RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)
#: From the first two values and two innovations to an AR(2) series.
LAGS = np.linalg.inv(np.eye(4) - np.diag([0, 0.6, 0.6], -1) + np.diag([0.3, 0.3], -2))
UNIT = pm.Normal.dist()
#: Gauss-Legendre on (−1, 1); and the same rule for a standard half-normal scale.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(100)
SCALES = 3 + 3 * NODES
MASSES = 3 * WEIGHTS * stats.halfnorm.pdf(SCALES)

#: Each prior given its scale, and its covariance.
GAUSSIAN = {
    "multivariate": (
        lambda t: pm.MvNormal("a", pm.Normal("mu") * np.ones(4), t**2 * ALIKE),
        lambda t: 1 + t**2 * ALIKE,
    ),
    "walk": (
        lambda t: pm.GaussianRandomWalk("a", sigma=t, init_dist=UNIT, steps=3),
        lambda t: 1 + t**2 * np.minimum.outer(range(4), range(4)),
    ),
    "autoregression": (
        lambda t: pm.AR("a", [0.6, -0.3], sigma=t, init_dist=UNIT, steps=2),
        lambda t: LAGS * [1, 1, t**2, t**2] @ LAGS.T,
    ),
}


@pytest.mark.parametrize("name", GAUSSIAN)
@pytest.mark.slow
def test_correlated_effects(name):
    prior, covariance = GAUSSIAN[name]
    model = model_of(lambda: pm.StudentT("y", 1e9, mu=prior(pm.HalfNormal("t")), observed=DATA))

    def joint(t):
        return stats.halfnorm.pdf(t) * stats.multivariate_normal.pdf(DATA, cov=covariance(t) + np.eye(4))

    truth = np.log(integrate.quad(joint, 0, 12, epsabs=0)[0])
    assert_evidence(bp.evidence(model, random_seed=0), truth, max_se=0.002)


PRIORS = {
    "precision": lambda t: pm.MvNormal("a", DATA, tau=ALIKE / t**2, shape=(2, 4)),
    "Student": lambda t: pm.MvStudentT("a", 4, mu=DATA, scale=t**2 * ALIKE),
    "matrix": lambda t: pm.MatrixNormal("a", np.ones((4, 2)), rowcov=t**2 * ALIKE, colcov=np.eye(2)),
    "Kronecker": lambda t: pm.KroneckerNormal("a", DATA, covs=[t**2 * np.eye(2), ALIKE[:2, :2]]),
    "spatial": lambda t: pm.CAR("a", DATA, RING, 0.5, t**-2),
    "walks with drift": lambda t: pm.GaussianRandomWalk("a", DATA[:2], t, init_dist=UNIT, shape=(2, 5)),
    "a walk from its own scale": lambda t: pm.GaussianRandomWalk("a", 1, t, init_dist=pm.Normal.dist(2, t), steps=3),
    "a walk of vectors": lambda t: pm.MvGaussianRandomWalk(
        "a", DATA, cov=t**2 * ALIKE, init_dist=pm.MvNormal.dist(DATA, ALIKE), steps=2
    ),
    "autoregressions with a constant": lambda t: pm.AR(
        "a", [1, pm.Uniform("rho", -1, 1), 0.2], t, constant=True, init_dist=UNIT, shape=(3, 9)
    ),
    "autoregressions from their own scale": lambda t: pm.AR(
        "a", [0.5, 0.2], t, init_dist=pm.Normal.dist(1, t), shape=(3, 5)
    ),
    "logit": lambda t: pm.LogitNormal("a", DATA, t),
    "truncated": lambda t: pm.Truncated("a", pm.StudentT.dist(4, mu=DATA + 1, sigma=t), lower=0),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_prior_in_units_of_its_scale_no_longer_depends_on_it(name):
    declared = Declared(model_of(lambda: PRIORS[name](pt.exp(pm.Flat("log_scale")))))
    density = non_centred(Density.of(declared))
    rows = np.tile(np.random.default_rng(0).normal(size=declared.size), (2, 1))
    rows[:, 0] = -9, -12
    (heights,) = evaluate_rows([density.output], declared.given, density.split(rows))
    assert heights[0] == pytest.approx(heights[1], abs=0.01)


@pytest.mark.parametrize(("low", "high"), [(0, np.inf), (-np.inf, 1.5), (-1, 2)])
@pytest.mark.slow
def test_a_funnel_of_truncated_effects(low, high):
    def declare():
        effects = pm.TruncatedNormal("a", pm.Normal("mu", 1), pm.HalfNormal("tau"), lower=low, upper=high, shape=3)
        pm.Normal("y", effects, observed=Y)

    nodes, weights = np.polynomial.legendre.leggauss(300)
    mu, tau = (1 + 7 * nodes)[:, None, None], (3.5 + 3.5 * nodes)[:, None]
    shrunk, sd = (mu + Y * tau**2) / (1 + tau**2), tau / np.hypot(1, tau)

    def log_mass(mean, sd):
        return stats.norm.logpdf(0.5, mean, sd) - stats.truncnorm.logpdf(
            0.5, (low - mean) / sd, (high - mean) / sd, mean, sd
        )

    each = stats.norm.logpdf(Y, mu, np.hypot(1, tau)) + log_mass(shrunk, sd) - log_mass(mu, tau)
    logs = each.sum(-1) + (stats.norm.logpdf(mu, 1) + stats.halfnorm.logpdf(tau))[..., 0]
    truth = special.logsumexp(logs, b=np.outer(weights, weights) * 7 * 3.5)
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), truth, max_se=0.002, truth_error=1e-4)


NOISY = np.array([0.2, 1.1, 0.7, 1.9, 2.6, 2.2, 3.4, 3.1])
STEPS = np.minimum.outer(range(8), range(8))
#: A latent value for each observation, given a scale; and their covariance.
LATENT = {
    "centred": (lambda t: pm.Normal("a", 0, t, shape=8), lambda t: t**2 * np.eye(8)),
    "non-centred": (lambda t: pm.Normal("mu") + t * pm.Normal("z", shape=8), lambda t: 1 + t**2 * np.eye(8)),
    "non-centred walk": (lambda t: t * pm.Normal("z", shape=8).cumsum(), lambda t: t**2 * (1 + STEPS)),
    "walk": (lambda t: pm.GaussianRandomWalk("a", sigma=t, init_dist=UNIT, steps=7), lambda t: 1 + t**2 * STEPS),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("walk" in name)) for name in LATENT])
def test_noise_that_may_vanish(name):
    latent, covariance = LATENT[name]
    model = model_of(lambda: pm.Normal("y", latent(pm.HalfNormal("t")), pm.HalfNormal("noise"), observed=NOISY))
    covariances = np.array([[covariance(t) + noise**2 * np.eye(8) for noise in SCALES] for t in SCALES])
    logs = -(np.linalg.solve(covariances, NOISY) @ NOISY + np.linalg.slogdet(2 * np.pi * covariances).logabsdet) / 2
    assert_evidence(bp.evidence(model, random_seed=0), special.logsumexp(logs, b=np.outer(MASSES, MASSES)), max_se=0.01)


@pytest.mark.slow
def test_a_factor_that_one_column_may_fit_exactly():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(15, 1)) + rng.normal(size=(15, 3)) * [0.3, 0.7, 0.7]

    def declare():
        pm.Normal("y", pm.Normal("factor", shape=(15, 1)), pt.stack([pm.HalfNormal("noise"), 0.7, 0.7]), observed=data)

    def log_joint(noise):
        covariance = 1 + np.diag([noise, 0.7, 0.7]) ** 2
        return stats.halfnorm.logpdf(noise) + stats.multivariate_normal.logpdf(data, cov=covariance).sum()

    truth = np.log(integrate.quad(lambda noise: np.exp(log_joint(noise)), 0, 4, epsabs=0)[0])
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), truth, max_se=0.001)


def test_a_neck_that_opens_only_as_the_noise_grows():
    rng = np.random.default_rng(5)
    data = rng.normal(size=(10, 1)) + rng.normal(0, 0.5, (10, 2))
    model = model_of(
        lambda: pm.Normal("y", pm.Normal("a", 0, pm.HalfNormal("t"), shape=(10, 1)), pm.HalfNormal("s"), observed=data)
    )
    sums, differences = data @ [1, 1] / 2**0.5, data @ [1, -1] / 2**0.5
    between = np.hypot(2**0.5 * SCALES[:, None], SCALES)[..., None]
    logs = (stats.norm.logpdf(sums, 0, between) + stats.norm.logpdf(differences, 0, SCALES[:, None])).sum(-1)
    assert_evidence(bp.evidence(model, random_seed=0), special.logsumexp(logs, b=np.outer(MASSES, MASSES)), 0.002)


@pytest.mark.slow
def test_a_ratio_whose_scale_is_uniform():
    y = np.array([0.0763, -0.0282, 0.0338])
    model = model_of(lambda: pm.Normal("y", 0, abs(pm.Normal("x", 0.5) / pm.Uniform("f", 0, 3)), observed=y))

    def joint(ratio, f):
        return stats.norm.pdf(y, 0, ratio).prod() * stats.norm.pdf([-ratio * f, ratio * f], 0.5).sum() * f / 3

    over_ratios = [integrate.quad(lambda u, f=f: joint(np.exp(u), f) * np.exp(u), -7, 7)[0] for f in 1.5 + 1.5 * NODES]
    assert_evidence(bp.evidence(model, random_seed=0), np.log(1.5 * WEIGHTS @ over_ratios), max_se=0.001)


@pytest.mark.parametrize("share", [0, 1])
def test_groups_that_all_fail_or_all_succeed(share):
    trials = np.array([10, 20, 15, 40, 5, 8])

    def declare():
        p = pm.Beta("p", pm.Exponential("a", 0.2), pm.Exponential("b", 1), shape=6)
        pm.Binomial("y", trials, p, observed=share * trials)

    logs, step = np.linspace(-22, 6, 400, retstep=True)
    a, b = np.exp(logs)[:, None], np.exp(logs)
    fits = stats.betabinom.logpmf(share * trials, trials, a[..., None], b[:, None]).sum(-1)
    truth = special.logsumexp(fits + np.log(0.2 * a * b * step**2) - 0.2 * a - b)
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), truth, max_se=0.002)


def by_mean_and_spread():
    counts, mean, spread = np.array([3, 5, 4, 7]), pm.Uniform("mean"), 0.3 * pm.HalfNormal("t")
    pm.Binomial("y", 10, pm.Beta("p", mean / spread**2, (1 - mean) / spread**2, shape=4), observed=counts)
    means, spreads = (0.5 + 0.5 * NODES)[:, None, None], 0.3 * SCALES[:, None]
    logs = stats.betabinom.logpmf(counts, 10, means / spreads**2, (1 - means) / spreads**2).sum(-1)
    return special.logsumexp(logs, b=np.outer(WEIGHTS / 2, MASSES))


def with_a_mixture_prior():
    effects = pm.NormalMixture("a", [0.7, 0.3], pm.Normal("mu"), pm.HalfNormal("t") * np.array([1, 3]), shape=4)
    pm.Normal("y", effects, observed=DATA)
    narrow, wide = (stats.norm.pdf(DATA, 7 * NODES[:, None, None], np.hypot(1, k * SCALES[:, None])) for k in (1, 3))
    logs = np.log(0.7 * narrow + 0.3 * wide).sum(-1)
    return special.logsumexp(logs, b=np.outer(7 * WEIGHTS * stats.norm.pdf(7 * NODES), MASSES))


def through_a_link(link=pt.log):
    latent = pm.LogNormal("a", 0, pm.HalfNormal("t"), shape=4)
    pm.Normal("y", link(latent), pm.HalfNormal("noise"), observed=DATA)
    logs = stats.norm.logpdf(DATA, 0, np.hypot(SCALES[:, None], SCALES)[..., None]).sum(-1)
    return special.logsumexp(logs, b=np.outer(MASSES, MASSES))


@pytest.mark.parametrize(
    "declare", [by_mean_and_spread, with_a_mixture_prior, pytest.param(through_a_link, marks=pytest.mark.slow)]
)
def test_a_funnel_that_is_not_rescaled_is_descended(declare):
    with pm.Model() as model:
        truth = declare()
    assert_evidence(bp.evidence(model, random_seed=0), truth, max_se=0.03)


def with_no_gradient():
    return through_a_link(wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])(lambda values: np.log(values)))


def of_150_groups():
    rng, spread = np.random.default_rng(2), 0.3 * pm.HalfNormal("t")
    counts = rng.binomial(20, rng.beta(18, 27, 150))
    pm.Binomial("y", 20, pm.Beta("p", 0.4 / spread**2, 0.6 / spread**2, shape=150), observed=counts)
    scales, step = np.linspace(1e-3, 3, 3000, retstep=True)
    sizes = (0.3 * scales[:, None]) ** -2
    logs = stats.betabinom.logpmf(counts, 20, 0.4 * sizes, 0.6 * sizes).sum(-1)
    return special.logsumexp(logs, b=step * stats.halfnorm.pdf(scales))


@pytest.mark.slow
@pytest.mark.parametrize("declare", [with_no_gradient, of_150_groups])
def test_neither_size_nor_a_black_box_hides_a_neck(declare):
    with pm.Model() as model:
        truth = declare()
    assert_evidence(bp.evidence(model, random_seed=1), truth, max_se=0.1)


@pytest.mark.slow
def test_the_neck_of_a_mode_is_descended_when_another_was_missed():
    with pm.Model() as model:
        truth = by_mean_and_spread()
        pm.NormalMixture("b", [0.5, 0.5], [0, 40], 1, initval=0)
    evidence = bp.evidence(model, random_seed=0)
    assert evidence.diagnostics["missed_mass"] == pytest.approx(0.5, abs=0.1)
    assert evidence.diagnostics["funnel_mass"] > 0
    assert_evidence(evidence, truth, max_se=0.05)


def test_a_neck_that_cannot_be_weighed_is_refused(monkeypatch):
    monkeypatch.setattr("bayesproof.bridge.descent.MAX_PARAMETERS", 3)
    with pytest.raises(bp.BadDrawsError, match="An unknown part of the posterior lies down a funnel"):
        bp.evidence(model_of(through_a_link), random_seed=0)


def test_a_neck_that_holds_too_much_is_refused(monkeypatch):
    monkeypatch.setattr("bayesproof.bridge.descent._MOST_ADDED", 1e-3)
    with pytest.raises(bp.BadDrawsError, match=r"down a funnel in `(t|noise)`") as caught:
        bp.evidence(model_of(through_a_link), random_seed=0)
    assert caught.value.estimate is not None


@pytest.mark.parametrize(
    ("prior", "quantile"),
    [
        (lambda: pm.Gamma("t", 0.05, 0.05), stats.gamma(0.05, scale=20).ppf),
        (lambda: pm.LogNormal("t", 0, 10), stats.lognorm(10).ppf),
    ],
)
def test_a_scale_that_is_mostly_below_the_rounding_of_the_effects(prior, quantile):
    model = model_of(lambda: pm.Normal("y", pm.Normal("a", pm.Normal("mu"), prior(), shape=4), 2, observed=DATA))

    def fit(share):
        return stats.multivariate_normal.pdf(DATA, cov=1 + (4 + quantile(share) ** 2) * np.eye(4))

    truth = np.log(integrate.quad(fit, 0, 1, points=[0.5, 0.6, 0.9, 0.96, 0.98], epsabs=0)[0])
    assert_evidence(bp.evidence(model, random_seed=0), truth, max_se=0.005)


@pytest.mark.parametrize(
    "effects",
    [
        lambda t: t * pm.Normal("z", shape=3),
        pytest.param(lambda t: pm.Normal("z", 0, t, shape=3), marks=pytest.mark.slow),
    ],
)
def test_effects_that_the_data_bound_on_one_side_grow_with_their_scale(effects):
    model = model_of(lambda: pm.Binomial("y", 10, logit_p=effects(pm.HalfCauchy("t", 1)), observed=[0, 0, 10]))
    # All ten succeed if the effect passes the largest of ten logistic thresholds.
    log_t, threshold = np.linspace(-12, 25, 741), np.linspace(-10, 30, 4001)
    largest = 10 * special.expit(threshold) ** 10 * special.expit(-threshold)
    group = np.trapezoid(largest * stats.norm.sf(threshold / np.exp(log_t)[:, None]), threshold)
    truth = np.log(np.trapezoid(group**3 / np.pi / np.cosh(log_t), log_t))
    for seed in (2, 4, 7):
        assert_evidence(bp.evidence(model, random_seed=seed, progressbar=False), truth, max_se=0.002)
