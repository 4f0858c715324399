"""Models that are sampled and bridged in other coordinates than their own, against SciPy's quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof.graph import coordinates, symmetry
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.walls import inside_walls
from tests.helpers import assert_evidence, model_of, tree

CLUSTERS = [np.random.default_rng(0).normal(mean, sd, n) for mean, sd, n in ((-20, 0.3, 150), (20, 2, 30))]


def sparse_mixture():
    weights, means = pm.Dirichlet("w", [0.5, 0.5]), pm.Normal("mu", 0, 20, shape=2, initval=[-20, 20])
    pm.NormalMixture("y", weights, means, tau=pm.Gamma("tau", 0.1, 0.1, shape=2), observed=np.concatenate(CLUSTERS))


def one_cluster(y):
    def joint(tau):
        covariance = 400 + np.eye(len(y)) / tau
        return (
            stats.multivariate_normal.logpdf(y, cov=covariance) + stats.gamma.logpdf(tau, 0.1, scale=10) + np.log(tau)
        )

    logs = np.linspace(-2, 2, 81) - np.log(y.var())
    return special.logsumexp([joint(tau) for tau in np.exp(logs)]) + np.log(logs[1] - logs[0])


@pytest.mark.slow
def test_a_mixture_with_sparse_priors_counts_both_labellings():
    # The clusters are so far apart that only two allocations have any mass.
    truth = np.log(2) + special.betaln(150.5, 30.5) - special.betaln(0.5, 0.5) + sum(map(one_cluster, CLUSTERS))
    assert_evidence(bp.evidence(model_of(sparse_mixture), random_seed=0), truth)


def unknown_sign():
    pm.Normal("y", pm.Normal("x", 0, 3, initval=3) ** 2, 0.5, observed=9.0)


def angle():
    pm.VonMises("y", pm.VonMises("x", 3, 1), 50, observed=3.0)


@pytest.mark.parametrize("declare", [unknown_sign, angle])
def test_decorrelating_hides_no_symmetry(declare):
    plain = Density.of(Declared(model_of(declare)))
    white = coordinates.whitened(plain, np.array([3.0]))
    draws = np.random.default_rng(0).normal(size=(4, 100, 1))
    folded = symmetry.fold(white, draws)
    assert white is not plain
    assert folded.density is plain
    np.testing.assert_allclose(folded.draws, white.to_origin(draws))


def test_the_ends_of_many_uniforms():
    y = np.random.default_rng(0).uniform(0, 3, (200, 10))
    model = model_of(lambda: pm.Uniform("y", 0, pm.LogNormal("end", 1.5, 1, shape=10), observed=y))

    def one(top):
        prior = stats.lognorm(1, scale=np.exp(1.5))
        return np.log(integrate.quad(lambda t: prior.pdf(t) * (top / t) ** 200, top, 1.3 * top)[0]) - 200 * np.log(top)

    truth = sum(map(one, y.max(0)))
    idata = bp.sample(model, random_seed=0)
    assert idata["posterior"].attrs["convergence"] == "ok"
    for draws in (idata, None):
        assert_evidence(bp.evidence(model, draws, random_seed=0), truth, 0.001)


def confined(is_allowed):
    return model_of(lambda: pm.Potential("wall", pt.switch(is_allowed(pm.Normal("x", shape=3)), 0, -np.inf)))


def test_walls_above_below_and_on_both_sides():
    low, high = np.array([0.5, -np.inf, -1]), np.array([np.inf, -1, 0.2])
    x = stats.truncnorm.rvs(low, high, size=(4, 1000, 3), random_state=0)
    model = confined(lambda x: ((x > low) & (x < high)).all())
    evidence = bp.evidence(model, tree(x=x), potentials={"wall": "likelihood"}, random_seed=0)
    assert any("walls" in note for note in evidence.notes)
    assert_evidence(evidence, np.log(stats.norm.cdf(high) - stats.norm.cdf(low)).sum(), 1e-4, 0)


@pytest.mark.parametrize(
    "is_allowed",
    [lambda x: x[0] + 0.05 * x[1] > 0, lambda x: (x[0] > 0) | (x[1] > 2), lambda x: (x[0] > 0) | (x[0] < -8)],
    ids=["leaning", "with a door", "with room behind"],
)
def test_a_wall_that_would_hide_mass_stays(is_allowed):
    x = np.random.default_rng(0).normal(size=(8000, 3))
    density = Density.of(Declared(confined(is_allowed)))
    assert inside_walls(density, x[is_allowed(x.T) & (x[:, 0] > 0)])[0] is density


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_mass_right_beside_a_wall_at_zero():
    def log_t(size):
        return pm.math.exp(pm.StudentT.dist(3, sigma=2.5, size=size))

    model = model_of(lambda: pm.Normal("y", pm.CustomDist("a", dist=log_t), 1, observed=0.3))
    truth = integrate.quad(lambda u: stats.t.pdf(u, 3, 0, 2.5) * stats.norm.pdf(0.3 - np.exp(u)), -np.inf, 4)[0]
    assert_evidence(bp.evidence(model, random_seed=0, progressbar=False), np.log(truth), max_se=1e-4)
