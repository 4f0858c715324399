"""Modes that the draws lack, on plain functions."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import bayesproof as bp
from bayesproof.bridge import ascent, estimate
from bayesproof.bridge.target import Target
from tests.helpers import assert_evidence


def normal_draws(d):
    return np.random.default_rng(0).normal(size=(4, 1000, d))


def test_climbs_reach_the_peak_of_a_curved_ridge():
    def surface(x):
        return -optimize.rosen(x.T), -np.array([optimize.rosen_der(row) for row in x])

    ends, heights = ascent.climb(surface, np.random.default_rng(0).uniform(-3, 3, (40, 2)), 300)
    assert np.array_equal(heights, surface(ends)[0])
    assert np.mean(heights > -0.01) > 0.9


@pytest.mark.parametrize(("distance", "weight"), [(14, 1), (60, 1e-3), (-300, 50)])
def test_a_second_mode_is_counted_without_gradients(distance, weight):
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x).sum(1), np.log(weight) + stats.norm.logpdf(x, distance, 2).sum(1))

    evidence = estimate(log_density, normal_draws(2), random_seed=0)
    assert_evidence(evidence, np.log1p(weight), max_se=1e-3)
    assert evidence.diagnostics["missed_mass"] == pytest.approx(weight / (1 + weight), rel=1e-2)
    assert "No chain visited" in evidence.notes[0]


def test_a_mode_with_other_correlations_is_counted():
    covariances = [0.999 * np.outer(v, v) + 0.001 * np.eye(6) for v in (np.ones(6), np.array([1, -1] * 3))]
    parts = [
        stats.multivariate_normal(mean * np.array([1, -1] * 3), c) for mean, c in zip((0, 30), covariances, strict=True)
    ]

    def each(x):
        return np.array([np.atleast_1d(part.logpdf(x)) for part in parts])

    def gradient(x):
        slopes = np.array([np.linalg.solve(part.cov, (part.mean - x).T).T for part in parts])
        return (special.softmax(each(x), axis=0)[..., None] * slopes).sum(0)

    draws = parts[0].rvs((4, 1000), random_state=0)
    evidence = estimate(lambda x: special.logsumexp(each(x), axis=0), draws, gradient=gradient, random_seed=0)
    assert_evidence(evidence, np.log(2), max_se=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_spike_that_only_the_proposal_meets_is_counted(seed):
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x[:, 0]), np.log(0.03) + stats.norm.logpdf(x[:, 0], 1.3, 1e-4))

    assert_evidence(estimate(log_density, normal_draws(1), random_seed=seed), np.log(1.03), max_se=5e-3)


def test_endless_modes_are_refused():
    with pytest.raises(bp.BadDrawsError, match=r"other values of `x\[0\]`, and there are more such modes"):
        estimate(lambda x: 400 * np.cos(x[:, 0] / 20), normal_draws(1), random_seed=0)


def test_a_function_may_fail_far_from_the_draws():
    calls = []

    def log_density(x):
        calls.append(np.abs(x).max() > 1e3)
        if calls[-1]:
            raise RuntimeError("the solver did not converge")
        return stats.norm.logpdf(x).sum(1)

    assert_evidence(estimate(log_density, normal_draws(3), random_seed=0), 0)
    assert any(calls)


def test_rounding_error_usually_shows_in_an_experiment():
    def zero(x):
        large = np.exp(x[:, 0])
        return special.gammaln(large + 1) - special.gammaln(large) - x[:, 0], None

    x = np.linspace(2, 30, 200)[:, None]
    bound = Target(zero, ["x"]).rounding_at(x)
    assert np.mean(np.abs(zero(x)[0]) <= bound) > 0.9
    assert bound[0] < 1e-10
