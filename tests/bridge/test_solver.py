"""The bridge equation, on ratios of known distributions whose mean is 1."""

import numpy as np
import pytest
from scipy import stats

from bayesproof.bridge import solver


def tally_of(log_ratios):
    tally = solver.Tally(0.0)
    tally.add(
        log_ratios.reshape(solver.REPLICATES, -1), np.full(solver.REPLICATES, log_ratios.size / solver.REPLICATES)
    )
    return tally


def normal_quantiles(count):
    return np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(count) + 0.5) / count))


def test_draws_that_flatter_the_proposal_do_not_lower_the_estimate():
    # Log ratios that are N(−s²/2, s²) under the proposal are N(s²/2, s²) under the posterior.
    tally = tally_of(-0.125 + 0.5 * normal_quantiles(16_000))
    fair = (0.125 + 0.5 * normal_quantiles(1000)).reshape(4, -1)
    assert solver.solve(tally, fair, 1000, solver.SMOOTH).log_evidence == pytest.approx(0, abs=1e-4)
    assert solver.solve(tally, fair - 0.05, 1000, solver.SMOOTH).log_evidence < -3e-3
    assert solver.solve(tally, fair - 0.05, 1000, solver.SHARP).log_evidence == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("exponent", [solver.SMOOTH, solver.SHARP])
def test_ratios_of_infinite_variance_give_no_bias_and_honest_errors(exponent):
    # Weighting a Pareto by its own value lowers its index by 1.
    rng, index, results = np.random.default_rng(0), 1.2, []
    least = np.log(1 - 1 / index)
    for _ in range(200):
        proposed, held_out = rng.exponential(1 / index, 6400), rng.exponential(1 / (index - 1), (4, 250))
        results.append(solver.solve(tally_of(least + proposed), least + held_out, 1000, exponent))
    errors, se = np.array([(result.log_evidence, result.se) for result in results]).T
    assert abs(errors.mean()) < 3.5 * stats.sem(errors)
    assert 0.8 < np.sqrt(np.mean((errors / se) ** 2)) < 1.2


def test_mass_above_the_cap_that_the_draws_lack_is_in_the_error():
    # Half of the mass has a ratio of 250 and the cap is at 64, but only one draw is there.
    tally = tally_of(np.log(np.where(np.random.default_rng(0).permutation(64_000) < 128, 250, 0.501)))
    held_out = np.log(np.r_[250, np.full(999, 0.501)]).reshape(4, -1)
    result = solver.solve(tally, held_out, 1000, solver.SHARP)
    assert result.log_evidence < -0.3
    assert result.se > abs(result.log_evidence) / 2


def test_pareto_k():
    tally = tally_of(np.log(stats.pareto.rvs(1 / 0.8, size=96_000, random_state=0)))
    assert tally.pareto_k() == pytest.approx(0.8, abs=0.2)
