"""The estimator on plain functions, with exact draws."""

import subprocess
import sys

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof import chains
from bayesproof.bridge import affine, coupling, estimate, marginal, radial, ridges, solver
from bayesproof.bridge.annealing import Annealed
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.sobol import ScrambledSobol
from bayesproof.bridge.target import Sample, Target
from tests.helpers import assert_evidence

SHAPES = np.array([1.0, 2.0, 5.0])


def skewed(rng):
    draws = np.log(rng.gamma(SHAPES, size=(4, 1000, 3)))
    return (
        lambda x: (SHAPES * x - np.exp(x)).sum(1),
        lambda x: SHAPES - np.exp(x),
        draws,
        special.gammaln(SHAPES).sum(),
    )


def funnel(rng):
    def gradient(x):
        slopes = -x * np.exp(-x[:, :1])
        slopes[:, 0] = -x[:, 0] / 4 - 2.5 + (x[:, 1:] ** 2).sum(1) * np.exp(-x[:, 0]) / 2
        return slopes

    draws = rng.normal(size=(4, 1000, 6))
    draws[..., 0] *= 2
    draws[..., 1:] *= np.exp(draws[..., :1] / 2)
    return (
        lambda x: stats.norm.logpdf(x[:, 0], 0, 2) + stats.norm.logpdf(x[:, 1:], 0, np.exp(x[:, :1] / 2)).sum(1),
        gradient,
        draws,
        0,
    )


def heavy(rng):
    t = stats.multivariate_t(np.zeros(8), df=4)
    return t.logpdf, lambda x: -12 * x / (4 + (x * x).sum(1, keepdims=True)), t.rvs((4, 1000), rng), 0


def curved(rng):
    turn = stats.special_ortho_group.rvs(4, random_state=1)

    def log_density(x):
        u, v = np.split(x @ turn, 2, axis=1)
        return -(u**2 / 2 + 50 * (v - u**2) ** 2).sum(1)

    def gradient(x):
        u, v = np.split(x @ turn, 2, axis=1)
        return np.hstack([-u + 200 * u * (v - u**2), -100 * (v - u**2)]) @ turn.T

    u = rng.normal(size=(4, 1000, 2))
    return (
        log_density,
        gradient,
        np.concatenate([u, u**2 + rng.normal(0, 0.1, u.shape)], -1) @ turn.T,
        2 * np.log(0.2 * np.pi),
    )


def walled(rng):
    return (
        lambda x: np.where((x > 0).all(1), -(x**2).sum(1) / 2, -np.inf),
        lambda x: -x,
        np.abs(rng.normal(size=(4, 1000, 2))),
        np.log(np.pi / 2),
    )


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("target", [skewed, funnel, heavy, walled])
def test_known_integral(target, has_gradient):
    log_density, gradient, draws, truth = target(np.random.default_rng(0))
    assert_evidence(
        estimate(log_density, draws, gradient=gradient if has_gradient else None, random_seed=0),
        truth,
        0.005,
        0,
    )


def test_ridges_off_the_axes():
    log_density, gradient, draws, truth = curved(np.random.default_rng(0))
    assert_evidence(estimate(log_density, draws, gradient=gradient, random_seed=0), truth, 0.005, 0)


def test_the_neck_that_the_draws_missed_is_recovered():
    log_density, gradient, draws, truth = funnel(np.random.default_rng(1))
    rows = draws.reshape(-1, 6)
    kept = rows[rows[:, 0] > -4][:3800].reshape(4, -1, 6)
    assert_evidence(estimate(log_density, kept, gradient=gradient, random_seed=1), truth, 0.002, 0)


@pytest.mark.parametrize("proposal", ["normal", "warp3"])
def test_classic_error_bars_allow_for_autocorrelation(proposal):
    scores = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        log_density, _, draws, truth = skewed(rng)
        evidence = estimate(log_density, np.repeat(draws[:, :200], 5, axis=1), proposal=proposal, random_seed=rng)
        scores.append((evidence.log_evidence - truth) / evidence.se)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_one_point_at_a_time_and_a_huge_constant():
    evidence = estimate(
        lambda x: 2e4 - x[0] ** 2 / 2,
        np.random.default_rng(0).normal(size=2000),
        vectorized=False,
        random_seed=0,
    )
    assert_evidence(evidence, 2e4 + np.log(2 * np.pi) / 2, truth_error=0)


def test_a_function_of_the_wrong_shape_is_named():
    with pytest.raises(bp.InputError, match="vectorized=False"):
        estimate(lambda x: -(x**2).sum() / 2, np.random.default_rng(0).normal(size=(1000, 2)))


def test_no_overlap_is_refused():
    draws = np.log(np.random.default_rng(0).gamma(0.5, size=(4, 150, 300)))
    with pytest.raises(bp.UnreliableEstimateError, match="hardly overlaps"):
        estimate(lambda x: (0.5 * x - np.exp(x)).sum(1), draws, proposal="normal", random_seed=0)


def test_a_mode_that_the_proposal_stumbles_on_is_refused():
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x[:, 0]), stats.norm.logpdf(x[:, 0], 14))

    with pytest.raises(bp.BadDrawsError, match="where no chain went"):
        estimate(log_density, np.random.default_rng(0).normal(size=(4, 1000, 1)), random_seed=0)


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
    ],
)
def test_layers_against_finite_differences(fit, target):
    sample = as_sample(target)
    layer, d = fit(sample), sample.x.shape[1]
    z, slope = np.random.default_rng(1).normal(0, 1.5, (6, d)), np.arange(1.0, d + 1)
    x, log_det, pullback = layer.push(z)
    np.testing.assert_allclose(layer.invert(x), z, atol=1e-7)
    up, down = ([layer.push(z + sign * 1e-6 * axis) for axis in np.eye(d)] for sign in (1, -1))
    jacobian = np.stack([(a[0] - b[0]) / 2e-6 for a, b in zip(up, down, strict=True)], axis=1)
    np.testing.assert_allclose(np.linalg.slogdet(jacobian)[1], log_det, atol=1e-5)
    change = np.stack([np.broadcast_to(a[1] - b[1], 6) / 2e-6 for a, b in zip(up, down, strict=True)], axis=1)
    np.testing.assert_allclose(pullback(np.tile(slope, (6, 1))), jacobian @ slope + change, rtol=1e-4, atol=1e-4)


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


def test_scramblings_are_stratified_and_independent():
    sobol = ScrambledSobol(5, 400, np.random.default_rng(0))
    points = sobol.scramble(sobol.advance(64))
    assert (np.sort((64 * points).astype(int), axis=1) == np.arange(64)[:, None]).all()
    assert stats.kstest(points[:, 3].ravel(), "uniform").pvalue > 1e-4


def test_pareto_k():
    tally = solver.Tally(0.0)
    tally.add(np.log(stats.pareto.rvs(1 / 0.8, size=(32, 3000), random_state=0)), np.ones(32))
    assert tally.pareto_k() == pytest.approx(0.8, abs=0.2)


def test_effective_sample_size_agrees_with_arviz():
    noise = np.random.default_rng(0).normal(size=(4, 1010, 3))
    draws = sum(noise[:, k : 1000 + k] * np.array([k == 0, 0.8**k, (-0.5) ** k]) for k in range(10))
    np.testing.assert_allclose(chains.ess(draws), [az.ess(draws[..., k], method="mean") for k in range(3)], rtol=0.03)


def test_array_code_loads_no_pymc():
    code = (
        "import sys, bayesproof as bp; bp.bridge, bp.conjugate, bp.estimators, bp.by_group; "
        "sys.exit('pymc' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
