"""Posteriors with a mode for each choice of signs, of which the chains see one."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from tests.helpers import assert_evidence, model_of

GRID = np.linspace(-12, 12, 2401)


def log_integral(log_values):
    return (special.logsumexp(log_values, axis=0) + np.log(GRID[1] - GRID[0])).sum()


def squares(y, mean=0.0):
    return model_of(lambda: pm.Normal("y", pm.Normal("x", mean, 3, initval=np.sqrt(y), shape=len(y)) ** 2, observed=y))


@pytest.mark.parametrize("mean", [0.0, 0.5])
def test_each_entry_has_its_own_sign(mean):
    y, x = np.array([16.0, 25, 36]), GRID[:, None]
    truth = log_integral(stats.norm.logpdf(x, mean, 3) + stats.norm.logpdf(y, x**2))
    assert_evidence(bp.evidence(squares(y, mean), random_seed=0), truth)


def test_a_factor_changes_sign_together_with_its_scores():
    y, a = np.array([[40.0, 60], [-30, 5], [10, 45]]), GRID[:, None, None]

    def declare():
        loading = pm.Normal("loading", 0, 2, shape=2, initval=[8, 8])
        pm.Normal("y", pm.Normal("score", shape=(3, 2), initval=y / 8) * loading, observed=y)

    grid = 2 * a
    joint = stats.norm.logpdf(y, 0, np.sqrt(1 + grid**2)).sum(1) + stats.norm.logpdf(a[:, 0])
    assert_evidence(bp.evidence(model_of(declare), random_seed=0), log_integral(joint))


def test_too_many_signs_are_refused_but_can_be_sampled():
    model = squares(np.linspace(16, 40, 12))
    idata = bp.sample(model, random_seed=0)
    with pytest.raises(bp.UnsupportedModelError, match="signs with positive priors"):
        bp.evidence(model, idata, random_seed=0)


def test_heavy_tails_are_not_taken_for_other_signs():
    model = model_of(lambda: pm.StudentT("x", 5, mu=np.linspace(20, 30, 7), sigma=1))
    evidence = bp.evidence(model, method="bridge", random_seed=0)
    assert "relabelled" not in evidence.diagnostics
    assert_evidence(evidence, 0)


def test_a_statement_about_an_unknown_sign_is_refused():
    with pytest.raises(bp.UnsupportedModelError, match="labels or sign of `x`"):
        bp.hypotheses(squares(np.array([16.0, 25, 36])), "x[0] > -5", random_seed=0)
