"""Heavy-tailed priors reach values at which a log density, as PyMC writes it, is all rounding error."""

import mpmath
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from tests.helpers import assert_evidence, model_of, tree


@pytest.mark.parametrize("log_nu", [1, 9.2, 9.22, 25, 37.4, 80])
@pytest.mark.parametrize(("family", "factor"), [(pm.StudentT, 1), (pm.HalfStudentT, 2)])
def test_a_student_t_is_exact_at_any_degrees_of_freedom(family, factor, log_nu):
    model = model_of(lambda: family("y", pm.math.exp(pm.Flat("log_nu")), observed=1.5))

    def exact(log_nu):
        nu = mpmath.exp(log_nu)
        normaliser = mpmath.loggamma((nu + 1) / 2) - mpmath.loggamma(nu / 2) - mpmath.log(nu * mpmath.pi) / 2
        return mpmath.log(factor) + normaliser - (nu + 1) / 2 * mpmath.log1p(2.25 / nu)

    value, gradient = Density.of(Declared(model)).compiled(np.array([[log_nu]], float))
    with mpmath.workdps(80):
        assert value.item() == pytest.approx(float(exact(log_nu)), abs=1e-10)
        assert gradient.item() == pytest.approx(float(mpmath.diff(exact, log_nu)), abs=1e-9)


def test_draws_at_which_the_density_is_rounding_error_are_refused():
    def declare():
        x = pm.Normal("x")
        pm.Potential("likelihood", (1e16 + x) - pm.Data("offset", 1e16))

    draws = tree(x=np.random.default_rng(0).normal(1, size=(4, 1000)))
    with pytest.raises(bp.UnreliableEstimateError, match="rounding error of"):
        bp.evidence(model_of(declare), draws, potentials={"likelihood": "likelihood"}, method="bridge", random_seed=0)


def test_quadrature_of_rounding_error_is_refused():
    model = model_of(lambda: pm.Potential("y", (1e16 + pm.Normal("x")) - pm.Data("offset", 1e16)))
    with pytest.raises(bp.UnreliableEstimateError, match="rounding"):
        bp.evidence(model, potentials={"y": "likelihood"}, method="quadrature")


@pytest.mark.parametrize("method", ["bridge", "quadrature"])
def test_cancellation_in_a_heavy_tail_is_not_taken_for_mass(method):
    """Past a concentration of 1e13 the beta-binomial's log density is rounding error, often in the thousands."""
    y = np.array([7, 9, 7, 4, 5, 8, 1, 8])

    def declare():
        mean, size = pm.Beta("mean", 1, 1), pm.HalfCauchy("size", 10)
        pm.BetaBinomial("y", n=20, alpha=mean * size, beta=(1 - mean) * size, observed=y)

    mean, log_size = np.arange(0.001, 1, 0.002)[:, None], np.arange(-4, 19, 0.05)
    size = np.exp(log_size)
    terms = stats.betabinom.logpmf(y[:, None, None], 20, mean * size, (1 - mean) * size).sum(0)
    truth = special.logsumexp(terms + stats.halfcauchy.logpdf(size, 0, 10) + log_size) + np.log(0.002 * 0.05)
    assert_evidence(bp.evidence(model_of(declare), method=method, random_seed=0), truth, max_se=1e-3)


def test_fixed_parameters_that_stand_for_a_limit():
    counts = np.array([3, 7, 5, 9])

    def beta_binomial(concentration):
        return bp.evidence(model_of(lambda: pm.BetaBinomial("y", concentration, concentration, 12, observed=counts)))

    assert_evidence(beta_binomial(1e10), stats.binom.logpmf(counts, 12, 0.5).sum(), max_se=0.3)
    with pytest.raises(bp.UnreliableEstimateError, match="rounding error"):
        beta_binomial(1e16)
    with pytest.raises(bp.UnreliableEstimateError, match="rounding error"):
        bp.evidence(model_of(lambda: pm.StudentT("y", 1e15, observed=counts)))
