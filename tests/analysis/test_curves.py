"""The optimum and the crossings of a sweep, wherever they lie between the points of its grid."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof.analysis import curves
from tests.helpers import model_of

SEARCHES = [curves.exactly, lambda *arguments: curves.by_fits(*arguments, error=1e-4)]


def on(grid, function):
    return pd.Series({float(x): function(x) for x in grid})


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("grid", [[-4, -2, -0.5, 2, 4], [-6, -4, -2, 2], [-0.5, 3, 5, 9], [-9, -3, 0, 2, 5]])
def test_crossings_that_no_row_shows(search, sign, grid):
    def function(x):
        return sign * 8 * x * (1.4 - x)

    found = search(on(grid, function), function, True)
    assert found.crossings == pytest.approx((0, 1.4), abs=0.003)
    assert found.maximum == pytest.approx(function(0.7) if sign > 0 else max(map(function, grid)), abs=0.01)
    assert not found.notes


@pytest.mark.parametrize("search", SEARCHES)
def test_the_lower_of_two_rows_may_be_beside_the_higher_peak(search):
    def function(x):
        return np.logaddexp(-3 * (x + 4) ** 2, 2 - 4 * (x - 2.9) ** 2)

    found = search(on(np.linspace(-6, 6, 7), function), function, False)
    assert (found.optimum, found.maximum) == pytest.approx((2.9, 2), abs=0.05)


def test_a_flat_curve_with_noise_takes_no_more_fits():
    noise = np.random.default_rng(0).normal(0, 1e-3, 50)
    found = curves.by_fits(pd.Series(3 + noise, np.arange(1.0, 51) + 100), pytest.fail, True, 1e-3)
    assert (found.maximum, found.crossings, found.notes) == (pytest.approx(3, abs=0.01), (), ())


def test_an_optimum_beside_a_prior_that_failed_is_flagged():
    def build(upper):
        return model_of(lambda: pm.Uniform("y", 0, pm.Uniform("t", 0, upper), observed=[2, 3.1, 1, 2.5, 0.4]))

    found = bp.sensitivity(build, [3.0, 6, 10], random_seed=0, progressbar=False)
    assert found.optimum == 6
    assert "at the end of the priors that could be fitted" in found.notes[-1]


def test_an_optimum_where_the_rows_are_exact_sums():
    def build(p):
        return model_of(lambda: pm.Poisson("y", pm.Binomial("k", 20, p) + 0.5, observed=[6, 9, 7]))

    p, k = np.linspace(0.2, 0.5, 3001)[:, None], np.arange(21)
    likelihood = sum(stats.poisson.logpmf(y, k + 0.5) for y in (6, 9, 7))
    truth = special.logsumexp(stats.binom.logpmf(k, 20, p) + likelihood, axis=1)
    found = bp.sensitivity(build, [0.1, 0.3, 0.8], random_seed=0, progressbar=False)
    assert (found.optimum, found.maximum) == pytest.approx((p[truth.argmax(), 0], truth.max()), abs=2e-4)
