"""Posteriors with a mode for each choice of signs or labels, of which the chains see one."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof.graph import symmetry
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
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


def test_labels_that_six_variables_share_are_found_among_many_others():
    def declare():
        means = sum(weight * pm.Normal(name, shape=2) for weight, name in enumerate("abcdef", 1))
        pm.NormalMixture("y", [0.5, 0.5], means, 1, observed=[-21.0, 42.0])
        for length in range(3, 7):
            pm.Normal(f"other{length}", 10 * np.arange(1, length + 1))

    density = Density.of(Declared(model_of(declare)))
    # Exact draws of one labelling, in which each observation has a component to itself.
    rng, weights = np.random.default_rng(0), np.arange(1, 7)
    gain = weights / (1 + weights @ weights)
    parts = [rng.multivariate_normal(gain * y, np.eye(6) - np.outer(gain, weights), (4, 100)) for y in (-21, 42)]
    others = rng.normal(density.start[12:], size=(4, 100, 18))
    folded = symmetry.fold(density, np.concatenate([np.stack(parts, -1).reshape(4, 100, 12), others], -1))
    assert folded.relabelled == tuple("abcdef")
    assert "All 2 labellings" in folded.notes[0]
