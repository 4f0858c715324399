"""The parts of a proposal: its layers, the points behind them, and annealed paths."""

import numpy as np
import pytest
from scipy import special, stats

from bayesproof.bridge import affine, coupling, hubs, marginal, radial, ridges, tree
from bayesproof.bridge.annealing import Annealed
from bayesproof.bridge.base import Base
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.target import Sample, Target
from tests.bridge.targets import curved, funnel, heavy, skewed, switching


def as_sample(target):
    log_density, gradient, draws, _ = target(np.random.default_rng(0))
    x = draws.reshape(4000, -1)
    return Sample(x, log_density(x), gradient(x))


@pytest.mark.parametrize(
    ("fit", "target"),
    [
        (affine.fit_diagonal, skewed),
        (affine.fit_dense, heavy),
        (marginal.fit_marginals, skewed),
        (coupling.fit_coupling, funnel),
        (radial.fit_radial, heavy),
        (ridges.fit_ridges, curved),
        (tree.fit_tree, switching),
        (tree.fit_tree, funnel),
    ],
)
def test_layers_against_finite_differences(fit, target):
    sample = as_sample(target)
    layer, d = fit(sample), sample.x.shape[1]
    z, slope = np.random.default_rng(1).normal(0, 1.5, (6, d)), np.arange(1.0, d + 1)
    x, log_det, pullback = layer.push(z)
    np.testing.assert_allclose(layer.invert(x), z, atol=1e-7)
    pulled = layer.pull(Sample(x, np.zeros(6), np.tile(slope, (6, 1))))
    np.testing.assert_allclose(pulled.log_density, log_det, atol=1e-6)
    np.testing.assert_allclose(pulled.score, pullback(np.tile(slope, (6, 1))), rtol=1e-5, atol=1e-5)
    up, down = ([layer.push(z + sign * 1e-6 * axis) for axis in np.eye(d)] for sign in (1, -1))
    jacobian = np.stack([(a[0] - b[0]) / 2e-6 for a, b in zip(up, down, strict=True)], axis=1)
    np.testing.assert_allclose(np.linalg.slogdet(jacobian)[1], log_det, atol=1e-5)
    change = np.stack([np.broadcast_to(a[1] - b[1], 6) / 2e-6 for a, b in zip(up, down, strict=True)], axis=1)
    np.testing.assert_allclose(pullback(np.tile(slope, (6, 1))), jacobian @ slope + change, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_radial_layer_keeps_the_origin():
    sample = as_sample(heavy)
    layer, origin = radial.fit_radial(sample), np.zeros((1, sample.x.shape[1]))
    assert np.array_equal(layer.push(origin)[0], origin)
    assert np.array_equal(layer.invert(origin), origin)


@pytest.mark.parametrize("seed", range(5))
def test_a_marginal_covers_the_tail_past_the_value_where_a_chain_stuck(seed):
    rng = np.random.default_rng(seed)
    x = np.log(rng.exponential(size=(3000, 1)))
    x[:20] = x.min()
    layer = marginal.fit_marginals(Sample(x, np.zeros(3000), 1 - np.exp(x) + rng.normal(0, 0.5, x.shape)))
    tail = np.linspace(-12, -4, 200)[:, None]
    assert layer.pull(Sample(tail, (tail - np.exp(tail))[:, 0], None)).log_ratio.max() < np.log(10)


@pytest.mark.parametrize("seed", range(12))
def test_one_wild_gradient_does_not_empty_a_tail(seed):
    x = np.sort(np.random.default_rng(seed).normal(size=(6000, 1)), axis=0)
    score = -x
    score[-2] = -100
    layer, tail = marginal.fit_marginals(Sample(x, np.zeros(6000), score)), np.linspace(2, 5, 200)[:, None]
    assert layer.pull(Sample(tail, stats.norm.logpdf(tail[:, 0]), None)).log_ratio.max() < np.log(100)


def test_effects_that_only_echo_their_scale_are_not_hubs():
    x = np.random.default_rng(0).normal(size=(4000, 12))
    x[:, 1:] = (x[:, 1:] + np.where(np.arange(11) < 4, 2, 0)) * np.exp(0.4 * x[:, :1])
    chosen = hubs.choose_hubs(Sample((x - x.mean(0)) / x.std(0), np.zeros(4000), None), True, 0.0)
    assert chosen[0] == 0
    assert len(chosen) <= 3


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0, 0.25), (0, 4), (7, 1)])
def test_the_scouts_find_a_normal_far_from_the_standard_one(d, shift, scale):
    rng = np.random.default_rng(0)
    base = Base(Sample(rng.normal(size=(100, d)) * np.arange(1, d + 1), np.zeros(100), None), rng)
    z = base.reserve(2048)()
    log_ratios = stats.norm.logpdf(z, shift * np.eye(d)[-1], scale).sum(-1).ravel() - base.log_density(np.vstack(z))[0]
    masses = np.exp(special.logsumexp(log_ratios.reshape(len(z), -1), axis=1)) / z.shape[1]
    assert abs(masses.mean() - 1) < 4 * stats.sem(masses) < 0.25


def test_annealed_paths_are_unbiased_in_both_directions():
    log_density, gradient, _, truth = skewed(np.random.default_rng(0))
    sample, target = as_sample(skewed), Target(lambda x: (log_density(x), gradient(x)), list("abc"))
    flow = Flow((affine.Diagonal(np.zeros(3), np.full(3, 1.5)),))
    paths = Annealed(target, flow, flow.pull(sample), 1e8, np.random.default_rng(0))
    for weights in (
        np.exp(paths.job(200)().log_ratios - truth),
        np.exp(truth - paths.at_draws(flow.pull(sample))),
    ):
        assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(weights.size) < 0.15
