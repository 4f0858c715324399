import re

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesproof as bp
from bayesproof import models
from tests.derivations import DERIVATIONS
from tests.helpers import Y, basic, model_of


def check(name, slip=None, cases=50):
    derivation = DERIVATIONS[name]
    return bp.check_derivation(
        derivation.build, derivation.formula(slip), arguments=derivation.arguments, cases=cases, random_seed=0
    )


@pytest.mark.parametrize("name", DERIVATIONS)
def test_right_formulas_pass_with_no_sampling(name):
    report = check(name, cases=16)
    report.assert_ok()
    assert {1, 2, 1000} <= set(report.table["n"])
    assert set(report.table["against"]) <= {"identity", "closed form"}


@pytest.mark.parametrize(("name", "slip"), [(name, slip) for name, d in DERIVATIONS.items() for slip in d.slips])
def test_slips_are_caught_and_pinned(name, slip):
    report = check(name, slip)
    part, parameter = DERIVATIONS[name].slips[slip]
    assert report.verdict == "fail"
    assert report.diagnosis[0].part == part
    assert re.match(parameter, report.diagnosis[0].parameter or ""), report


@pytest.mark.parametrize(
    ("name", "slip", "words"),
    [
        ("poisson", "rate for scale", "rate taken for a scale"),
        ("poisson", "n - 1", "n − 1 for n"),
        ("normal", "variance for sd", "variance given for a standard deviation"),
        ("normal", "no 2 pi", "(2π)^(−n/2)"),
        ("binomial", "no coefficient", "binomial coefficient"),
        ("log_normal", "no jacobian", "Jacobian"),
        ("normal_gamma", "jacobian in joint", "Jacobian"),
    ],
)
def test_the_usual_slips_are_recognised(name, slip, words):
    assert words in check(name, slip).diagnosis[0].slip


def test_the_smallest_failing_case_is_reported():
    report = check("poisson", "mean for sum")
    assert len(report.counterexample["x"]) == 2
    assert "x=[" in repr(report)


def test_a_formula_that_breaks_at_n_1_fails():
    def derive(x, sigma):
        return bp.Solution({"mu": stats.norm(x.mean(), sigma / float(len(x) - 1) ** 0.5)})

    report = bp.check_derivation(lambda x, sigma: models.gaussian_mean(x, sigma, "flat"), derive, random_seed=0)
    assert report.verdict == "fail"
    assert len(report.counterexample["x"]) == 1


def test_ranks_are_calibrated_unless_the_model_is_wrong():
    bp.calibrate(basic(), simulations=80, random_seed=0).assert_ok()
    ignores_the_data = model_of(lambda: pm.Normal("y", pm.Normal("mu"), 100, observed=Y))
    for fitted in (basic(prior=lambda: pm.Normal("mu", 0, 0.3)), ignores_the_data):
        assert bp.calibrate(fitted, simulate_from=basic(), simulations=80, random_seed=0).verdict == "fail"


def test_bayes_factors_are_calibrated_unless_the_prior_is_wrong():
    rivals = {"effect": basic(), "null": basic(prior=lambda: 0)}
    bp.calibrate(rivals, simulations=100, random_seed=0).assert_ok()
    too_wide = rivals | {"effect": basic(prior=lambda: pm.Normal("mu", 0, 300))}
    assert bp.calibrate(too_wide, simulate_from=rivals, simulations=100, random_seed=0).verdict == "fail"


def test_what_cannot_be_simulated_is_refused():
    with pytest.raises(bp.ImproperPriorError):
        bp.calibrate(basic(prior=lambda: pm.Flat("mu")))
    with pytest.raises(bp.UnsupportedModelError, match="Potential"):
        bp.calibrate(basic(extra=lambda mu: pm.Potential("tilt", mu)))
    with pytest.raises(bp.InputError, match="not one vector"):
        bp.check_derivation(lambda x: models.bernoulli(np.c_[x, x]), lambda x: None)


def test_a_claim_is_judged_where_the_data_rule_out_the_initial_point():
    def build(x):
        return model_of(lambda: pm.Uniform("x", 0, pm.Pareto("v", 3, 1), observed=x))

    def check_with(scale):
        def derive(x):
            return bp.Solution({"v": stats.pareto(3 + len(x), scale=scale(x))})

        return bp.check_derivation(build, derive, arguments={"x": lambda rng, n: rng.uniform(40, 90, n)}, random_seed=0)

    assert check_with(max).verdict == "pass"
    assert check_with(lambda x: 1).verdict == "fail"


@pytest.mark.parametrize("name", ["geometric", "gamma", "uniform"])
def test_rounding_under_extreme_priors_is_not_taken_for_a_slip(name):
    derivation = DERIVATIONS[name]
    extremes = dict.fromkeys("a" if name == "uniform" else "ab", lambda rng, n: 10 ** rng.uniform(-3, 6))
    report = bp.check_derivation(derivation.build, derivation.formula(), arguments=extremes, cases=59, random_seed=1)
    report.assert_ok()
