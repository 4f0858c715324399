"""Modes that are no relabelling of the one that the chains found."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof.graph.declared import Declared
from bayesproof.graph.probes import from_prior
from tests import multimodal
from tests.helpers import assert_evidence, model_of, tree


@pytest.mark.parametrize("declare", multimodal.MODELS)
def test_a_missed_mode_is_counted(declare):
    model, idata, truth = multimodal.in_one_mode(declare, seed=0)
    assert_evidence(bp.evidence(model, idata, random_seed=0), truth, max_se=0.005)


@pytest.mark.parametrize(("declare", "seed"), [(multimodal.spike_by_hand, 1006), (multimodal.kinked_spike, 1009)])
def test_a_spike_is_counted_at_the_mean_of_the_draws_or_beside_a_lucky_point(declare, seed):
    model, idata, truth = multimodal.in_one_mode(declare, seed)
    assert_evidence(bp.evidence(model, idata, random_seed=seed), truth, max_se=0.005)


@pytest.mark.parametrize("width", [1e-5, 1e-6, 3e-7, 1e-8, 1e-11])
def test_a_spike_is_measured_whatever_its_width(width):
    model = model_of(lambda: pm.StudentT("y", 5, mu=pm.NormalMixture("mu", [0.5, 0.5], 0, [width, 1]), observed=0.3))
    slab = integrate.quad(lambda mu: stats.t.pdf(0.3 - mu, 5) * stats.norm.pdf(mu), -9, 9)[0]
    assert_evidence(bp.evidence(model, random_seed=0), np.log((stats.t.pdf(0.3, 5) + slab) / 2))


def test_too_many_modes_are_refused():
    model, idata, _ = multimodal.in_one_mode(partial(multimodal.two_clusters, copies=8), seed=0)
    with pytest.raises(bp.BadDrawsError, match=r"`centre.*more such modes than the 16"):
        bp.evidence(model, idata, random_seed=0)


@pytest.mark.slow
def test_a_mixture_that_can_collapse_onto_ties_is_refused():
    rng = np.random.default_rng(0)
    y = np.round(np.append(rng.normal(0, 1, 30), rng.normal(6, 1, 30)))

    def fit(scales):
        def declare():
            pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mean", 3, 5, shape=2), scales(), observed=y)

        return bp.evidence(model_of(declare), random_seed=0)

    with pytest.raises(bp.BadDrawsError, match=r"values of `sd.*tied data"):
        fit(lambda: pm.HalfNormal("sd", 2, shape=2))
    assert fit(lambda: pm.InverseGamma("sd", 3, 2, shape=2)).se < 0.01


def test_quadrature_does_not_step_over_a_spike():
    def declare():
        pm.Normal("y", pm.NormalMixture("effect", [0.5, 0.5], 0, [1e-5, 3], shape=2), 1, observed=[3, 3.5])

    with pytest.raises(bp.UnreliableEstimateError, match="too irregular"):
        bp.evidence(model_of(declare), method="quadrature")


@pytest.mark.parametrize("spread", [0, 0.02])
def test_a_stuck_chain_is_not_taken_for_a_mode(spread):
    model = model_of(lambda: pm.Normal("y", pm.Laplace("x", 0, 1, shape=9), 1, observed=np.zeros(9)))
    draws = bp.sample(model, random_seed=0)["posterior"]["x"].values.copy()
    draws[0, 400:] = draws[0, 400] + spread * draws[1, 400:]
    with pytest.raises(bp.BadDrawsError, match="a chain stays"):
        bp.evidence(model, tree(x=draws), random_seed=0)


@pytest.mark.filterwarnings("ignore::bayesproof.ConvergenceWarning")
def test_a_lucky_point_in_a_tail_is_not_taken_for_a_mode():
    y = np.random.default_rng(2024).normal(size=20) + np.r_[[4, -3, 5], np.zeros(17)]

    def horseshoe():
        tau, local = pm.HalfNormal("tau", 0.5), pm.HalfStudentT("local", 3, 1, shape=20)
        pm.Normal("y", pm.Normal("z", shape=20) * local * tau, 1, observed=y)

    model = model_of(horseshoe)
    # With this seed, one point gives a quarter of the mass to a peak in the tail.
    idata = bp.sample(model, retry=False, random_seed=9105)
    assert "missed_mass" not in bp.evidence(model, idata, random_seed=9105).diagnostics


@pytest.mark.slow
def test_a_wanted_error_is_met_over_all_modes():
    model, idata, truth = multimodal.in_one_mode(multimodal.amplitude_and_phase, seed=0)
    assert_evidence(bp.evidence(model, idata, target_se=3e-6, random_seed=0), truth, max_se=3e-6, truth_error=1e-9)


@pytest.mark.slow
def test_verify_fails_draws_that_lack_a_mode_and_says_so():
    model, idata, _ = multimodal.in_one_mode(multimodal.beside_a_hierarchy, seed=0)
    report = bp.verify(model, idata=idata, random_seed=0)
    assert report.verdict == "fail"
    assert "at other values of `centre[0]`" in str(report)


def far_apart(spread=0.1):
    """Chains start within 1 of the initial value, and so never see the mode at 50."""
    return model_of(
        lambda: pm.Cauchy("y", pm.NormalMixture("x", [0.5, 0.5], [0, 50], spread, initval=0), 40, observed=20)
    )


def test_draws_that_lack_a_mode_are_not_counted_for_a_statement():
    with pytest.raises(bp.UnreliableEstimateError, match="draws from every mode"):
        bp.hypotheses(far_apart(), "x**3 > 0", random_seed=0)


def test_draws_that_lack_a_mode_are_not_reweighted():
    spreads = np.array([0.1, 0.11, 0.12])
    table = bp.sensitivity(far_apart, spreads, random_seed=0).table
    truth = np.log(special.voigt_profile([20, 30], spreads[:, None], 40).mean(1))
    assert np.allclose(table["log_evidence"], truth, rtol=0, atol=1e-4)
    assert "x mean" not in table


def test_starts_are_spread_as_the_prior_is():
    def declare():
        pm.Normal("effect", 100, pm.Gamma("scale", 3, 1), shape=2)
        pm.Flat("anything")

    log_scale, *effects, anything = from_prior(Declared(model_of(declare)), np.random.default_rng(0), 2000).T
    assert stats.kstest(np.exp(log_scale), stats.gamma(3).cdf).pvalue > 1e-3
    assert stats.kstest(((np.array(effects) - 100) / np.exp(log_scale)).ravel(), "norm").pvalue > 1e-3
    assert not anything.any()


@pytest.mark.parametrize(
    "components", [lambda: pm.Normal.dist([0, 50], [1, 2]), lambda: [pm.Normal.dist(0, 1), pm.Normal.dist(50, 2)]]
)
def test_starts_come_evenly_from_the_components_of_a_mixture(components):
    declared = Declared(model_of(lambda: pm.Mixture("x", [0.99, 0.01], components(), shape=3)))
    starts = from_prior(declared, np.random.default_rng(0), 1000).ravel()
    assert stats.kstest(starts, lambda x: stats.norm.cdf(x[:, None], [0, 50], [1, 2]).mean(1)).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_a_prior_on_two_separate_intervals():
    def declare():
        intervals = [pm.Uniform.dist(-2, -1), pm.Uniform.dist(1, 3)]
        pm.Normal("y", pm.Mixture("b", [0.3, 0.7], intervals, initval=1.5), 1, observed=0.3)

    left, right = np.diff(stats.norm.cdf([[-2, -1], [1, 3]], 0.3))[:, 0]
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), np.log(0.3 * left + 0.35 * right))
