"""The estimator on plain functions, with exact draws."""

import subprocess
import sys

import arviz as az
import numpy as np
import pytest
from scipy import stats

import bayesproof as bp
from bayesproof import chains
from bayesproof.bridge import estimate, solver
from bayesproof.bridge.funnels import fill_funnels
from bayesproof.bridge.sobol import ScrambledSobol
from bayesproof.bridge.target import Target
from tests.bridge.targets import curved, funnel, heavy, skewed, switching, walled
from tests.helpers import assert_evidence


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


@pytest.mark.parametrize("has_gradient", [True, False])
def test_a_series_with_two_branches_at_each_step(has_gradient):
    log_density, gradient, draws, truth = switching(np.random.default_rng(0))
    evidence = estimate(log_density, draws, gradient=gradient if has_gradient else None, random_seed=0)
    assert "tree" in evidence.diagnostics["proposal"]
    assert_evidence(evidence, truth, 0.02, 0)


def test_a_posterior_that_no_layer_fits_is_annealed():
    log_density, gradient, draws, truth = skewed(np.random.default_rng(0), shapes=np.ones(200))
    turn = stats.special_ortho_group.rvs(200, random_state=0)
    evidence = estimate(
        lambda x: log_density(x @ turn.T), draws @ turn, gradient=lambda x: gradient(x @ turn.T) @ turn, random_seed=0
    )
    assert "annealed" in evidence.diagnostics["proposal"]
    assert_evidence(evidence, truth, 0.1, 0)


def test_the_overlap_histogram_has_no_gaps_when_the_fit_is_close():
    rng = np.random.default_rng(0)
    evidence = estimate(lambda x: -(x**2).sum(1) / 2, rng.normal(size=(4, 1000, 3)), proposal="normal", random_seed=rng)
    shares = np.array(evidence.diagnostics["log_ratio_histogram"]["proposal"])
    first, last = np.searchsorted(shares.cumsum(), [0.1, 0.9])
    assert last - first > 5
    assert shares[first:last].all()


def test_a_chain_that_sticks_has_a_mild_funnel_filled():
    log_density, gradient, draws, _ = funnel(np.random.default_rng(0))
    x = draws.reshape(-1, 6)
    x = x[np.abs(x[:, 0]) < 1.5]
    x[100:140] = x[x[:, 0].argmin()]
    target = Target(lambda x: (log_density(x), gradient(x)), list("abcdef"))
    filled = fill_funnels(target, target.sample(x), np.random.default_rng(0))[0]
    assert (filled.x[:, 0] < -1.5).mean() == pytest.approx(stats.norm.cdf(-1.5, scale=2), abs=0.06)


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


def test_a_plateau_that_the_proposal_stumbles_on_is_refused():
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x).sum(1), stats.norm.logpdf(x, 0, 12).sum(1))

    with pytest.raises(bp.BadDrawsError, match="where no chain went"):
        estimate(log_density, np.random.default_rng(0).normal(size=(4, 1000, 4)), random_seed=0)


def test_scramblings_are_stratified_and_independent():
    sobol = ScrambledSobol(5, 400, np.random.default_rng(0))
    points = sobol.scramble(sobol.advance(64))
    assert (np.sort((64 * points).astype(int), axis=1) == np.arange(64)[:, None]).all()
    assert stats.kstest(points[:, 3].ravel(), "uniform").pvalue > 1e-4


def test_the_choice_to_stop_is_made_on_a_quarter_of_the_points(monkeypatch):
    solve, seen = solver.solve, []
    monkeypatch.setattr(solver, "solve", lambda tally, *rest: seen.append(tally.points) or solve(tally, *rest))
    log_density, gradient, draws, _ = skewed(np.random.default_rng(0))
    assert estimate(log_density, draws, gradient=gradient, random_seed=0).se < 1e-4
    assert seen[-1] == 4 * seen[-2]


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
