import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesproof as bp
from bayesproof import models

# X is the difference between the drugs, and Y the first drug, in Student's (1908) sleep data.
X = np.array([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4])
Y = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2])
Z = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3])
TABLE = [[12, 7, 3], [5, 9, 14]]
#: Log Bayes factors from R's BayesFactor 0.9.12-4.4.
FROM_R = {
    "one sample": (lambda: models.t_test(X, mu=0.5), 1.21682913),
    "two samples": (lambda: models.t_test(X, Y[:7], scale=1), -0.612056034),
    "paired": (lambda: models.t_test(X, Y, paired=True), -0.66214735),
    "proportion": (lambda: models.proportion_test(141, 250), 0.142073039),
    "rows fixed": (lambda: models.contingency_test(TABLE), 3.01368646),
    "columns fixed": (lambda: models.contingency_test(TABLE, "columns", concentration=2), 2.64029426),
    "total fixed": (lambda: models.contingency_test(TABLE, "total"), 3.57907224),
    "total fixed, firmer prior": (lambda: models.contingency_test(TABLE, "total", concentration=2), 2.89531),
    "correlation": (lambda: models.correlation_test(Y, Z), 0.0552655177),
    "regression": (lambda: models.regression_test(np.c_[X, Z], Y), -0.674179460),
    "huge t": (lambda: models.t_test_from_statistic(50, 1000, 1000), 805.697),
}


@pytest.mark.parametrize("name", FROM_R)
def test_default_tests_agree_with_r(name):
    build, truth = FROM_R[name]
    assert bp.compare(build(), random_seed=0).log_bayes_factor("alternative", "null") == pytest.approx(truth, abs=1e-3)


def test_one_sided_t_test_agrees_with_r():
    comparison = bp.hypotheses(
        models.t_test(X, Y, paired=True)["alternative"], "delta > 0", "delta == 0", random_seed=0
    )
    assert comparison.log_bayes_factor("delta > 0", "delta == 0") == pytest.approx(-0.146857147, abs=1e-3)


def test_g_prior_over_all_subsets():
    comparison = bp.compare(models.regression_test(pd.DataFrame({"x": X, "z": Z}), Y, g=10, subsets=True))
    unexplained = 1 - np.corrcoef(Z, Y)[0, 1] ** 2
    assert comparison.log_bayes_factor("z", "null") == pytest.approx(4 * np.log(11) - 4.5 * np.log1p(10 * unexplained))
    assert list(comparison.inclusion().index) == ["x", "z"]


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "b"],
        pd.Series(["b", "a", "b"], index=[7, 8, 9], dtype="string"),
        pd.Categorical(["b", "a", "b"]),
        np.array([True, False, True]),
    ],
)
def test_labels_as_people_hold_them(labels):
    np.testing.assert_allclose(bp.exact(models.categorical(labels)).posterior["p"].alpha, [2, 3])


def test_categories_are_matched_by_label():
    model = models.categorical(["b", "a", "b"], {"c": 5, "b": 1, "a": 0.5})
    assert dict(zip(model.coords["category"], bp.exact(model).posterior["p"].alpha, strict=True)) == {
        "c": 5,
        "b": 3,
        "a": 1.5,
    }
    counts = models.multinomial({"a": 1, "b": 2}, pd.Series({"b": 10, "a": 20}))
    np.testing.assert_allclose(bp.exact(counts).posterior["p"].alpha, [21, 12])


@pytest.mark.parametrize(
    "build",
    [
        models.bernoulli,
        models.gaussian_mean,
        models.gaussian_precision,
        models.normal_gamma,
        models.poisson,
        models.exponential,
        lambda x: models.binomial(x, x),
        lambda x: models.categorical(x, categories=["a", "b"]),
        lambda x: models.polynomial(x, x, 1),
    ],
)
def test_empty_data_give_the_prior(build):
    assert bp.exact(build([])).log_evidence == pytest.approx(0, abs=1e-12)
    bp.verify(build([]), false_alarm_rate=1e-4, random_seed=0).assert_ok()


def test_one_distribution_serves_several_models():
    prior = pm.Beta.dist(2, 3)
    assert bp.exact(models.coin(1, 1, prior)).posterior["theta"].args == (3, 4)
    np.testing.assert_allclose(
        bp.exact(models.bernoulli([[1, 0], [1, 0]], prior)).posterior["theta"].args, [[4, 2], [3, 5]]
    )
    assert bp.exact(models.coin(1, 1, pm.DiracDelta.dist(0.25))).log_evidence == pytest.approx(
        stats.binom.logpmf(1, 2, 0.25)
    )


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda: models.coin(-1, 3), "`heads`"),
        (lambda: models.coin(1, 2.5), "`tails`"),
        (lambda: models.coin(prior=(0, 1)), "`prior alpha`"),
        (lambda: models.coin(prior=1.5), "`prior`"),
        (lambda: models.coin(prior="jeffrey"), "jeffreys"),
        (lambda: models.coin(prior=stats.beta(1, 1)), "PyMC distribution"),
        (lambda: models.binomial([3, 6], 5), "`successes` must not exceed `trials`"),
        (lambda: models.binomial([3, 1], [5, 5, 5]), "Lengths do not match"),
        (lambda: models.bernoulli([0, 2]), "`x`"),
        (lambda: models.bernoulli(["yes", "no"]), "`x` must hold real numbers"),
        (lambda: models.poisson(pd.Series([1, None], dtype="Int64")), "`x`.*missing"),
        (lambda: models.poisson([1.7]), "`x` must hold whole"),
        (lambda: models.poisson([1, 2], exposure=[1, 0]), "`exposure`"),
        (lambda: models.exponential([-1]), "`x`"),
        (lambda: models.gaussian_mean([1, np.inf]), "`x`"),
        (lambda: models.gaussian_mean([1], sigma=0), "`sigma`"),
        (lambda: models.categorical(["a", None]), "missing"),
        (lambda: models.categorical(["a", "z"], categories=["a", "b"]), "`x`.*z"),
        (lambda: models.multinomial([1, 2], [1, 1, 1]), "`prior alpha`"),
        (lambda: models.polynomial([1, 2], [1], 1), "`x` has 2"),
        (lambda: models.polynomial(pd.Series([1, 2]), pd.Series([1, 2], [1, 0]), 1), "different indexes"),
        (lambda: models.t_test([1, 1, 1]), "no variation"),
        (lambda: models.regression_test(np.c_[X, 2 * X], Y), "combination"),
    ],
)
def test_bad_input_is_named(build, match):
    with pytest.raises(bp.InputError, match=match):
        build()
