"""Two instruments measure one mean, each with its own noise, and one of them gives tied readings."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof.analysis import integration
from bayesproof.bridge.estimator import Run
from bayesproof.bridge.partition import MissedModeError
from tests.helpers import assert_evidence, basic, model_of

OTHERS = np.array([1.2, 0.8, 1.0, 1.1, 0.7, 1.3, 0.9, 1.05])


def two_instruments(readings, noise, mean=lambda: pm.Normal("mu", 0, 10), likelihood=pm.Normal):
    with pm.Model() as model:
        mu, s = mean(), noise()
        likelihood("y", mu, s[0], observed=readings)
        pm.Normal("z", mu, s[1], observed=OTHERS)
    return model


def by_quadrature(readings, prior, low, high):
    """The mean in closed form, and the midpoint rule on the logs of both noises."""
    step = np.log(high / low) / 2000
    noise = low * np.exp(step * (np.arange(2000) + 0.5))

    def within(data):
        fit = stats.norm.logpdf(data[:, None], data.mean(), noise).sum(0)
        return fit + np.log(2 * np.pi * noise**2 / len(data)) / 2 + prior.logpdf(noise) + np.log(noise * step)

    a, b, v, w = np.mean(readings), OTHERS.mean(), noise[:, None] ** 2 / len(readings), noise**2 / len(OTHERS)
    means = stats.norm.logpdf(a, b, np.sqrt(v + w))
    means += stats.norm.logpdf((a * w + b * v) / (v + w), 0, np.sqrt(100 + v * w / (v + w)))
    return special.logsumexp(within(np.array(readings))[:, None] + within(OTHERS) + means)


def half_normal():
    return pm.HalfNormal("s", 5, shape=2)


def on_a_line():
    x = np.arange(5.0)
    pm.StudentT("y", 4, mu=pm.Normal("a") + pm.Normal("b") * x, sigma=pm.Exponential("s", 1), observed=0.1 + 0.7 * x)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: two_instruments([2.0] * 3, half_normal),
        lambda: two_instruments([4.1] * 2, half_normal, mean=lambda: pm.Uniform("mu", 0, 200)),
        lambda: two_instruments([0.0] * 3, lambda: pm.Gamma("s", 2, 1, shape=2), likelihood=pm.Laplace),
        lambda: two_instruments([2e-6] * 4, lambda: pm.HalfCauchy("s", 1, shape=2) ** -1, likelihood=pm.LogNormal),
        lambda: model_of(on_a_line),
    ],
)
def test_an_infinite_evidence_is_refused(build, method):
    with pytest.raises(bp.ImproperPriorError, match=r"evidence is infinite.* values of `y` exactly.*`s"):
        bp.evidence(build(), method=method, random_seed=0)


@pytest.mark.parametrize(
    ("readings", "noise", "prior", "low", "high"),
    [
        ([2.0] * 3, lambda: pm.Uniform("s", 1e-4, 10, shape=2), stats.uniform(1e-4, 10 - 1e-4), 1e-4, 10),
        ([4.0] * 4, lambda: pm.Uniform("s", 1e-6, 10, shape=2), stats.uniform(1e-6, 10 - 1e-6), 1e-6, 10),
        ([2.0] * 2, lambda: pm.Gamma("s", 3, 1, shape=2), stats.gamma(3), 1e-8, 50),
    ],
)
def test_a_prior_that_keeps_the_noise_from_zero(readings, noise, prior, low, high):
    evidence = bp.evidence(two_instruments(readings, noise), random_seed=1)
    assert_evidence(evidence, by_quadrature(readings, prior, low, high), max_se=0.03, truth_error=2e-5)


@pytest.mark.slow
def test_a_spike_that_the_graph_does_not_show_is_found_by_the_search():
    def custom(name, mu, s, observed):
        pm.CustomDist(name, mu, s, logp=lambda y, mu, s: pm.logp(pm.Normal.dist(mu, s), y), observed=observed)

    with pytest.raises(bp.BadDrawsError, match="tied data"):
        bp.evidence(two_instruments([2.0] * 3, half_normal, likelihood=custom), random_seed=1)


def test_a_retry_may_not_drop_a_mode_that_was_weighed(monkeypatch):
    refusal = MissedModeError("A heavy mode was found.")
    refusal.least = 0.0
    refusals, bridge_all_modes = [refusal], integration.bridge_all_modes

    def refuse_once(*arguments):
        if refusals:
            raise refusals.pop()
        return bridge_all_modes(*arguments)

    monkeypatch.setattr(integration, "bridge_all_modes", refuse_once)
    with pytest.raises(MissedModeError, match="heavy mode"):
        bp.evidence(basic(), method="bridge", random_seed=0)


SIX_TIED = np.repeat(np.arange(7.0, 15), [1, 2, 3, 6, 4, 2, 1, 1])
FOUR_TIED = np.repeat(np.arange(5.0, 15), [1, 1, 2, 3, 4, 3, 2, 2, 1, 1])


def robust(y, least_nu=0, group=0, unit=1):
    with pm.Model() as model:
        mu = pm.Normal("mu", 10 * unit, 10 * unit, shape=len(np.unique(group)))
        nu = least_nu + pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu, mu=mu[group], sigma=pm.HalfNormal("s", 10 * unit), observed=y * unit)
    return model


def robust_by_quadrature(y, least_nu):
    """Of the broad peak alone."""
    mu, s, nu = np.meshgrid(np.linspace(3, 17, 90), np.geomspace(0.2, 20, 70), np.geomspace(0.02, 300, 70), sparse=True)
    prior = stats.norm.logpdf(mu, 10, 10) + stats.halfnorm.logpdf(s, 0, 10) + stats.gamma.logpdf(nu, 2, 0, 10)
    joint = prior + np.log(s * nu) + sum(stats.t.logpdf(value, least_nu + nu, mu, s) for value in y)
    return special.logsumexp(joint) + np.log(14 / 89 * np.log(100) / 69 * np.log(15_000) / 69)


@pytest.mark.parametrize(
    "build",
    [
        lambda: robust(SIX_TIED),
        lambda: robust(SIX_TIED, unit=1e-5),
        lambda: robust(np.append(SIX_TIED, SIX_TIED + 3), group=np.repeat([0, 1], 20)),
        lambda: robust(np.random.default_rng(0).normal(10, 2, 3000).round()),
    ],
)
def test_a_spike_under_heavy_tails_is_refused_though_no_search_finds_it(build, monkeypatch):
    monkeypatch.setattr(
        integration, "bridge_all_modes", lambda target, draws, far, *rest: Run(target, draws, *rest).finish()
    )
    with pytest.raises(bp.ImproperPriorError, match=r"that of a spike.* values of `y` exactly.*`s.*`nu`"):
        bp.evidence(build(), random_seed=1)


@pytest.mark.parametrize(("y", "least_nu", "is_noted"), [(FOUR_TIED, 0, True), (SIX_TIED, 2, False)])
def test_ties_that_add_little_within_the_precision_of_floats(y, least_nu, is_noted):
    evidence = bp.evidence(robust(y, least_nu), random_seed=1)
    assert_evidence(evidence, robust_by_quadrature(y, least_nu), truth_error=2e-5)
    assert any("precision of floats" in note for note in evidence.notes) == is_noted


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 3])
def test_a_neck_that_is_still_heavy_where_rounding_hides_it(seed):
    """Each unit of log ν holds the same mass."""
    model = model_of(lambda: pm.Beta("y", mu=pm.Beta("mu", 2, 2), nu=pm.HalfCauchy("nu", 10), observed=[0.3] * 3))
    with pytest.raises(bp.BadDrawsError, match="may be infinite"):
        bp.evidence(model, random_seed=seed)


@pytest.mark.slow
def test_an_estimate_that_the_draws_have_no_part_in_is_refused():
    def declare():
        mean, strength = pm.Beta("mu", 2, 2), pm.HalfCauchy("k", 5)
        pm.Beta("y", mean * strength, (1 - mean) * strength, observed=[0.4] * 4)

    for seed in range(3):
        with pytest.raises(bp.BadDrawsError, match="infinite"):
            bp.evidence(model_of(declare), random_seed=seed, progressbar=False)
