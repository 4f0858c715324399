"""The reference of `verify` owes nothing to our density, or to the draws under test."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof.analysis import integration
from bayesproof.graph import untouched
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.verification.reference import Referee
from tests.helpers import Y, basic, model_of, tree


def verify(model, **options):
    return bp.verify(model, random_seed=0, progressbar=False, **options)


def robust(size):
    return model_of(lambda: pm.StudentT("y", nu=4, mu=pm.Normal("mu", shape=size).sum(), observed=Y))


def log_quad(function, low, high):
    return np.log(integrate.quad(function, low, high, epsabs=0, epsrel=1e-11)[0])


def cut_support():
    pm.Bernoulli("y", pm.Normal("p", 0.3, 0.2), observed=np.zeros(256))
    return log_quad(lambda p: stats.norm.pdf(p, 0.3, 0.2) * (1 - p) ** 256, 0, 1)


def gates():
    pm.Normal("y", 3 * pm.Bernoulli("s", 0.3) * pm.Bernoulli("z", 0.5, shape=3), 1, observed=[3, 0, 3])
    off, on = (stats.norm.pdf([3, 0, 3], mean) for mean in (0, 3))
    return np.log(0.7 * off.prod() + 0.3 * ((off + on) / 2).prod())


def switches():
    pm.Normal("y", 3 * pm.Bernoulli("z", 0.5, shape=3), 1, observed=Y)


def many_indicators():
    y = np.linspace(-1, 3, 12)
    pm.Normal("y", pm.Normal("mu") * pm.Bernoulli("z", 0.5, shape=12), 1, observed=y)
    return log_quad(lambda mu: stats.norm.pdf(mu) * ((stats.norm.pdf(y) + stats.norm.pdf(y, mu)) / 2).prod(), -9, 9)


def unbounded_count():
    pm.Binomial("y", pm.Poisson("n", 30), 0.4, observed=9)
    return stats.poisson.logpmf(9, 12)


def angle_at_the_seam():
    pm.VonMises("x", pm.VonMises("mu", 3.1, 1), 20, observed=3.1)
    return np.log(special.i0(21) / special.i0(20) / special.i0(1) / (2 * np.pi))


def flat_prior_far_from_the_data():
    pm.Normal("y", pm.Flat("mu", shape=4), 1, observed=[1e5, -3e4, 0, 7])
    return 0.0


def scale_in_small_units():
    pm.Normal("y", pm.Flat("mu"), 1e-6, observed=3e-6)
    return 0.0


def simplex_without_a_transform():
    pm.Multinomial("y", 4, pm.Dirichlet("p", [1, 2, 3], default_transform=None), observed=[1, 1, 2])
    return stats.dirichlet_multinomial.logpmf([1, 1, 2], [1, 2, 3], 4)


def shared_data():
    pm.Normal("y", pm.Normal("mu", 0, pm.Data("s", 1.0)), 1, observed=pm.Data("data", Y))
    return stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + 1)


@pytest.mark.parametrize(
    "declare",
    [
        cut_support,
        gates,
        many_indicators,
        unbounded_count,
        angle_at_the_seam,
        flat_prior_far_from_the_data,
        scale_in_small_units,
        simplex_without_a_transform,
        shared_data,
    ],
)
def test_the_reference_is_right_with_no_use_of_our_density(declare, monkeypatch):
    monkeypatch.delattr(Density, "of")
    with pm.Model() as model:
        right = declare()
    referee = Referee(Declared(model), np.random.default_rng(0))
    assert referee.best, referee.obstacle
    assert referee.best.se < 0.03
    assert referee.best.log_integral == pytest.approx(right, abs=5 * referee.best.se + 1e-8)


@pytest.mark.parametrize("size", [1, 4])
def test_an_error_in_our_density_does_not_pass(size, monkeypatch):
    """The sampler and the bridge are handed another model's density, which is sound in itself."""
    verify(robust(size)).assert_ok()
    tilted = model_of(lambda: pm.StudentT("y", nu=4, mu=pm.Normal("mu", 0.3, shape=size).sum(), observed=Y))
    wrong = Density.of(Declared(tilted))
    monkeypatch.setattr(Density, "of", lambda *arguments: wrong)
    assert verify(robust(size)).verdict == "fail"


def test_a_claim_that_repeats_an_error_of_the_bridge_does_not_pass(monkeypatch):
    bridge = integration.bridge_draws

    def too_high(*arguments):
        found = bridge(*arguments)
        return replace(found, evidence=replace(found.evidence, log_evidence=found.evidence.log_evidence + 0.5))

    right = log_quad(lambda mu: stats.norm.pdf(mu, 0, 2) * stats.t.pdf(Y, 4, mu).prod(), -20, 20)
    verify(robust(4), claim=bp.Solution(log_evidence=right)).assert_ok()
    monkeypatch.setattr(integration, "bridge_draws", too_high)
    assert verify(robust(4), claim=bp.Solution(log_evidence=right + 0.5)).verdict == "fail"


@pytest.mark.parametrize("size", [1, 5])
def test_draws_that_lack_a_mode_fail(size):
    def declare():
        modes = [pm.MvNormal.dist(np.full(size, centre), np.eye(size)) for centre in (-6.0, 9.0)]
        pm.Normal("y", pm.Mixture("mu", [0.7, 0.3], modes), 1e4, observed=np.zeros(size))

    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4, 1000, size))
    assert verify(model_of(declare), idata=tree(mu=noise - 6)).verdict == "fail"
    whole = noise + rng.choice([-6, 9], (4, 1000, 1), p=[0.7, 0.3])
    verify(model_of(declare), idata=tree(mu=whole)).assert_ok()


@pytest.mark.parametrize("components", [2, 4])
def test_chains_in_one_labelling_pass(components):
    y = np.random.default_rng(0).normal(np.repeat(6 * np.arange(components) - 6, 5))
    weights = np.full(components, 1 / components)
    model = model_of(lambda: pm.NormalMixture("y", weights, pm.Normal("mu", 0, 8, shape=components), 1, observed=y))
    report = verify(model)
    report.assert_ok()
    assert any("labellings" in note for note in report.notes)


@pytest.mark.parametrize("declare", [switches, angle_at_the_seam])
def test_discrete_variables_and_angles_pass(declare):
    verify(model_of(declare)).assert_ok()


def test_with_no_reference_there_is_no_pass(monkeypatch):
    monkeypatch.setattr(untouched, "MAX_WORK", 1000)
    report = verify(robust(1))
    assert report.verdict == "inconclusive"
    assert "no second method" in report.doubts[0]


def test_a_reference_that_lacks_a_mode_does_not_blame_the_draws(monkeypatch):
    model = model_of(lambda: pm.StudentT("y", nu=4, mu=pm.Normal("mu", 0, 5) ** 2, observed=[25, 26]))
    monkeypatch.setattr(Referee, "_log_window", lambda self, rows: np.where(rows[:, 0] > 0, 0, -np.inf))
    idata = bp.sample(model, random_seed=0, progressbar=False, chains=1, draws=4000)
    draws = np.abs(idata["posterior"]["mu"].to_numpy()).reshape(4, 1000)
    signs = np.random.default_rng(0).choice([-1, 1], draws.shape)
    report = verify(model, idata=tree(mu=signs * draws))
    assert report.verdict == "inconclusive"
    assert "quadrature missed" in report.doubts[0]


def test_a_conjugate_model_needs_no_reference(monkeypatch):
    monkeypatch.delattr(untouched.Untouched, "log_density")
    verify(basic()).assert_ok()
    verify(basic(), claim=bp.Solution(log_density=stats.norm(0.25, 0.5).logpdf, map={"mu": 0.25})).assert_ok()
