"""Statements that mean the same give the same answer, in any order, spelling and units."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof import models
from tests.helpers import Y, assert_evidence, model_of


def evidence(model, statement, **options):
    # Its rival is itself, so that nothing else is fitted.
    return bp.hypotheses(model, statement, f" {statement}", random_seed=0, **options).evidences[statement]


def gaussian(design, mean=0.0, unit=1.0):
    """Of Y = mean + design @ z + noise, all standard normal."""
    design = np.array(design, float).reshape(3, -1)
    covariance = np.eye(3) + design @ design.T
    return stats.multivariate_normal.logpdf(Y - mean, cov=covariance) - 3 * np.log(unit)


def means(unit=1.0, labels="abc", **options):
    return model_of(
        lambda: pm.Normal("y", pm.Normal("mu", 0, unit, dims="g"), unit, observed=Y * unit),
        coords={"g": list(labels)},
        **options,
    )


def dims_means():
    with pm.Model(coords={"g": list("abc")}) as model:
        pmd.Normal("y", pmd.Normal("mu", 0, 1, dims="g"), 1, observed=pmd.as_xtensor(Y, dims=("g",)))
    return model


def scalars():
    with pm.Model() as model:
        a, b, c = (pm.Normal(name, initval=0.5) for name in "abc")
        pm.Deterministic("gap", a - b)
        pm.Normal("y", pm.math.stack([a, b, c]), 1, observed=Y)
    return model


def matrix():
    coords = {"row": list("abc"), "column": list("uv")}
    return model_of(lambda: pm.Normal("y", pm.Normal("m", dims=tuple(coords)).sum(1), 1, observed=Y), coords=coords)


def hierarchy(scale=lambda: 1.0):
    return model_of(lambda: pm.Normal("y", pm.Normal("th", pm.Normal("mu"), scale(), shape=3), 1, observed=Y))


COMMON = gaussian([1, 1, 1])
FIRST_TWO = gaussian([[1, 0], [1, 0], [0, 1]])
FIRST_TWO_ZERO = gaussian([0, 0, 1])
#: The tied mean and the third are independent normals given the data.
TIED_THEN_ORDERED = FIRST_TWO + np.log(2) + stats.norm.logcdf((Y[2] / 2 - Y[:2].sum() / 3) / np.sqrt(1 / 2 + 1 / 3))


@pytest.mark.parametrize(
    ("build", "statement", "truth"),
    [
        (means, "mu[0] == mu[2] and mu[1] == mu[2]", COMMON),
        (means, "mu[2] == mu[1] == mu[0] and mu[0] == mu[2]", COMMON),
        (means, "mu == mu[-1]", COMMON),
        (means, "mu[1] == 0 and mu[0] == mu[1]", FIRST_TWO_ZERO),
        (means, "mu[a] == mu['b'] and (0 == mu[0] and mu[b] <= 0)", FIRST_TWO_ZERO),
        (means, "mu[0] + mu[1] == 0 and mu[0] - mu[1] == 0", FIRST_TWO_ZERO),
        (means, "2 * mu[0] - 1 == 0", gaussian([[0, 0], [1, 0], [0, 1]], [0.5, 0, 0])),
        (means, "mu[0] == -mu[1]", gaussian([[1, 0], [-1, 0], [0, 1]])),
        (means, "mu[0] == 0.1 + 0.2 and mu == 0.3", gaussian([0, 0, 0], 0.3)),
        (lambda: means(1e-6), "mu[0] == mu[1] == 1e-6", gaussian([0, 0, 1], [1, 1, 0], 1e-6)),
        (lambda: means(1e6), "mu[1] / 1e6 == mu[0] / 1e6", FIRST_TWO - 3 * np.log(1e6)),
        (lambda: means(name="inner"), "mu[0] == inner::mu[1]", FIRST_TWO),
        (lambda: means(labels=["New York", "a, b", "c"]), "mu[New York] == mu['a, b']", FIRST_TWO),
        (lambda: means(labels="234"), "mu['2'] == mu[3] == 0", FIRST_TWO_ZERO),
        (lambda: means(labels=[2019, 2020, 2021]), "mu[2019] == mu[2020]", FIRST_TWO),
        (dims_means, "mu[b] == mu[a]", FIRST_TWO),
        (scalars, "b == a", FIRST_TWO),
        (scalars, "gap == 0", FIRST_TWO),
        (scalars, "c == b and a == b", COMMON),
        (hierarchy, "th[0] == mu", gaussian([[1, 0, 0], [1, 1, 0], [1, 0, 1]])),
        (hierarchy, "mu == th[1] and th[0] == th[1]", gaussian([[1, 0], [1, 0], [1, 1]])),
        (hierarchy, "mu - 1 == th", gaussian([1, 1, 1], -1)),
        (hierarchy, "th[0] == th[1]", gaussian([[1, 1, 0], [1, 1, 0], [1, 0, 1]])),
        (matrix, "m[a] == m[b]", gaussian(2**0.5 * np.array([[1, 0], [1, 0], [0, 1]]))),
        (matrix, "m[a, v] == m[1][u] and m[c] == 0", gaussian([[1, 1, 0], [1, 0, 1], [0, 0, 0]])),
        (lambda: hierarchy(lambda: pm.HalfNormal("tau")), "th == 0 and mu > 1", gaussian([0, 0, 0])),
        (lambda: hierarchy(lambda: pm.HalfCauchy("t", pm.HalfNormal("s"), shape=3)), "s == 0", COMMON),
        (hierarchy, "th == 0", gaussian([0, 0, 0])),
        (lambda: hierarchy(lambda: pm.HalfNormal("tau")), "tau == 0", COMMON),
        (lambda: hierarchy(lambda: pm.Exponential("v", 1) ** 0.5 * pm.HalfNormal("s")), "0 == s", COMMON),
        (lambda: hierarchy(lambda: pm.HalfNormal("t", pm.HalfNormal("s"), shape=3)), "s == 0", COMMON),
        (
            lambda: hierarchy(lambda: pm.HalfNormal("tau", shape=3)),
            "tau[0] == 0 and tau[1] == tau[2] == 1",
            gaussian([[1, 0, 0], [1, 1, 0], [1, 0, 1]]),
        ),
    ],
)
def test_equalities(build, statement, truth):
    assert_evidence(evidence(build(), statement), truth)


@pytest.mark.parametrize(
    ("build", "statement", "unit"),
    [
        (means, "mu[0] == mu[1] < mu[2]", 1),
        (means, "mu[c] - mu[b] >= 0 and mu[b] == mu[a]", 1),
        (lambda: means(1e-6), "mu[2] > mu[1] == mu[0]", 1e-6),
        (lambda: means(1e6), "mu[1] == mu[0] < mu[2]", 1e6),
        (dims_means, "mu[0] == mu[1] < mu[2]", 1),
        (scalars, "a == b < c", 1),
    ],
)
def test_an_order_acts_on_what_the_ties_leave(build, statement, unit):
    assert_evidence(evidence(build(), statement), TIED_THEN_ORDERED - 3 * np.log(unit))


@pytest.mark.parametrize("statement", ["a == b > c", "c < a == b"])
def test_a_tie_and_an_order_far_in_the_tail(statement):
    y, noise = np.array([-1.0, -1, 1]), 0.09
    model = model_of(lambda: pm.Normal("y", pm.math.stack([pm.Normal(name) for name in "abc"]), 0.3, observed=y))
    tied = stats.multivariate_normal.logpdf(y, cov=noise * np.eye(3) + [[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    gap = (-2 / (2 + noise) - 1 / (1 + noise)) / np.sqrt(noise / (2 + noise) + noise / (1 + noise))
    assert_evidence(evidence(model, statement), tied + np.log(2) + stats.norm.logcdf(gap))


@pytest.mark.parametrize(("unit", "bound"), [(1, 290), (1e-6, 290), (1e6, 290), (1, 340)])
def test_a_bound_in_any_units(unit, bound):
    y = np.random.default_rng(0).normal(298, 56, 180)
    with pm.Model() as model:
        mu = pm.Normal("mu", 300 * unit, 100 * unit)
        pm.Normal("y", mu, pm.HalfNormal("s", 100 * unit), observed=y * unit)
    mus, sds = np.meshgrid(np.linspace(bound, 380, 2001), np.linspace(35, 110, 301))
    squares = ((y - y.mean()) ** 2).sum() + 180 * (y.mean() - mus) ** 2
    logs = (
        stats.norm.logpdf(mus, 300, 100) + stats.halfnorm.logpdf(sds, 0, 100) - 180 * np.log(sds) - squares / 2 / sds**2
    )
    mass = integrate.simpson(integrate.simpson(np.exp(logs - logs.max()), x=mus[0]), x=sds[:, 0])
    truth = logs.max() + np.log(mass / stats.norm.sf(bound, 300, 100)) - 180 * np.log(np.sqrt(2 * np.pi) * unit)
    assert_evidence(evidence(model, f"mu > {bound * unit}"), truth)


def test_an_order_between_different_intervals():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("a", 100, 200) + 0 * pm.Uniform("b", 100, 300), 20, observed=170)
    kept = integrate.quad(lambda a: stats.norm.pdf(170, a, 20) / 100 * (300 - a) / 200, 100, 200)[0]
    assert_evidence(evidence(model, "a < b"), np.log(kept / 0.75))


def mixed():
    with pm.Model(coords={"period": ["2", "3", "4"]}) as model:
        mean = pm.Normal("a") + pm.Normal("b") + pm.Normal("wide", 0, 5) + pm.Normal("p", dims="period")
        cuts = pm.Normal("cuts", shape=3, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", mean + cuts + pm.Poisson("k", 3), pm.HalfNormal("tau"), observed=Y)
    return model


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("a == b and a < b", "never hold"),
        ("a == 1 and b == a and b > 2", "never hold"),
        ("a < b and b < a", "impossible"),
        ("a == 0 and b == 1e-9 and a == b", "contradict"),
        ("k == 2.9", "whole"),
        ("2 * k == 3", "whole"),
        ("k == -1", "rules out"),
        ("tau == -2", "rules out"),
        ("tau == a == -1e-6", "rules out"),
        ("k == a", "discrete"),
        ("k > 1", "discrete"),
        ("a == wide", "do not agree"),
        ("wide == a", "do not agree"),
        ("a == b + 1", "do not agree"),
        ("tau == a", "do not agree"),
        ("a * b == 1", "linear"),
        ("p[2] == 0", "label or a position"),
        ("p['5'] == 0", "no element"),
        ("cuts[0] == 0", "tied together"),
        ("cuts[0] == 2 and cuts[1] == 1 and cuts[2] == 3", "rules out"),
        ("a == 1 / 0", "finite"),
        ("a in b", "not one of"),
    ],
)
def test_statements_with_no_one_meaning_are_refused(statement, cause):
    with pytest.raises(bp.InputError, match=cause):
        bp.hypotheses(mixed(), statement)


def test_a_tie_of_two_rates_is_exact():
    model = model_of(lambda: pm.Binomial("y", 10, pm.Beta("p", 2, 3, shape=2), observed=[3, 6]))
    truth = np.log(special.comb(10, 3) * special.comb(10, 6)) + special.betaln(11, 14) - special.betaln(2, 3)
    assert_evidence(evidence(model, "p[1] == p[0]"), truth)


@pytest.mark.parametrize(
    ("build", "statement"),
    [
        (lambda: models.coin(11, 1), "theta == 1"),
        (lambda: model_of(lambda: pm.Binomial("y", 5, pm.Beta("p", 1, 1, shape=2), observed=[0, 3])), "p[1] == 0"),
        (lambda: model_of(lambda: pm.Poisson("y", pm.Gamma("r", 2, 1), observed=[0, 3])), "r == 0"),
        (lambda: model_of(lambda: pm.Uniform("y", 0, pm.Pareto("end", 2, 1), observed=[0.5, 3])), "end < 2"),
    ],
)
def test_a_statement_that_the_data_refute_has_a_bayes_factor_of_zero(build, statement):
    comparison = bp.hypotheses(build(), statement, random_seed=0)
    assert comparison.log_bayes_factor(statement, "unrestricted") == -np.inf
    assert comparison.table.loc["unrestricted", "probability"] == 1


def test_a_point_where_the_likelihood_has_no_formula_is_not_called_impossible():
    with pytest.raises(bp.InputError, match="sigma > 0"):
        bp.hypotheses(model_of(lambda: pm.Normal("y", 0, pm.HalfNormal("s"), observed=0.0)), "s == 0", "s == 1")


def test_weights_that_are_fixed_must_sum_to_one():
    model = model_of(lambda: pm.Normal("y", pm.Dirichlet("p", np.ones(3)), 1, observed=Y))
    assert_evidence(evidence(model, "p == 1 / 3"), gaussian([0, 0, 0], 1 / 3))
    with pytest.raises(bp.InputError, match="rules out"):
        evidence(model, "p == 0.3")


def test_a_point_on_the_boundary_that_the_data_allow():
    model = model_of(lambda: pm.Binomial("y", 5, pm.Beta("p", 1, 1, shape=2), observed=[0, 3]))
    assert_evidence(evidence(model, "p[0] == 0"), -np.log(6))


def test_a_potential_shapes_only_what_is_left():
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3)
        pm.Potential("shrink", -(mu**2).sum() / 2)
        pm.Normal("y", mu, 1, observed=Y)
    found = evidence(model, "mu[0] == mu[1]", potentials={"shrink": "prior"})
    assert_evidence(found, gaussian([[3**-0.5, 0], [3**-0.5, 0], [0, 2**-0.5]]))
    assert any("measured mass" in note for note in found.notes)


def test_a_distribution_that_cannot_be_cut_down():
    prior = lambda: pm.Truncated("mu", pm.Laplace.dist(0, 1), lower=0, shape=3)  # noqa: E731
    model = model_of(lambda: pm.Normal("y", prior(), 1, observed=Y))
    tied = integrate.quad(lambda m: np.exp(-m) * stats.norm.pdf(Y[:2], m).prod(), 0, 20)[0]
    assert_evidence(evidence(model, "mu[0] == mu[1] and mu[2] == 1"), np.log(tied) + stats.norm.logpdf(Y[2], 1))


def test_bambi_s_intercept_is_the_one_in_its_summary():
    bambi = pytest.importorskip("bambi")
    data = pd.DataFrame({"x": [4.0, 5, 6, 7, 9, 11], "y": [3.1, 3.4, 4.2, 4.4, 5.7, 6.4]})
    priors = {
        "Intercept": bambi.Prior("Normal", mu=4, sigma=3),
        "x": bambi.Prior("Normal", mu=0, sigma=2),
        "sigma": 0.5,
    }
    model = bambi.Model("y ~ x", data, priors=priors)
    design = np.column_stack([np.ones(6), data.x - data.x.mean()])
    covariance = np.linalg.inv(np.diag([1 / 9, 1 / 4]) + design.T @ design / 0.25)
    mean = covariance @ ([4 / 9, 0] + design.T @ data.y / 0.25)
    at_zero = np.array([1, -data.x.mean()])
    posterior = stats.norm(at_zero @ mean, np.sqrt(at_zero @ covariance @ at_zero))
    savage_dickey = posterior.logpdf(1) - stats.norm.logpdf(1, 4, np.hypot(3, 2 * data.x.mean()))
    comparison = bp.hypotheses(model, "Intercept == 1", random_seed=0)
    error = comparison.log_bayes_factor("Intercept == 1", "unrestricted") - savage_dickey
    assert abs(error) < 4 * comparison.log_bayes_factor_se("Intercept == 1", "unrestricted") + 1e-6

    idata = bp.sample(model, random_seed=0)
    assert float(idata["posterior"]["Intercept"].mean()) == pytest.approx(posterior.mean(), abs=0.05)
    whole = stats.multivariate_normal.logpdf(data.y, np.full(6, 4), design * [9, 4] @ design.T + 0.25 * np.eye(6))
    assert_evidence(bp.evidence(model, idata, method="bridge", random_seed=0), whole)
    predicted = bp.predict(model, idata, random_seed=0)["y"]
    np.testing.assert_allclose(predicted.mean(0), design @ mean, atol=0.05)

    row = bp.sensitivity(lambda _: model, [1], random_seed=0).table.iloc[0]
    assert (row["Intercept mean"], row["Intercept sd"]) == pytest.approx((posterior.mean(), posterior.std()), abs=0.04)

    swap = bp.swap_prior(model, {"Intercept": pm.Normal.dist(1, 0.2)}, random_seed=0)
    assert swap.table.set_index("variable").loc["Intercept", "mean_original"] == pytest.approx(
        posterior.mean(), abs=0.05
    )
    spread = 0.04 + 4 * np.outer(data.x, data.x) + 0.25 * np.eye(6)
    assert_evidence(swap.evidences["new"], stats.multivariate_normal.logpdf(data.y, np.ones(6), spread))


def test_a_point_must_be_possible_given_the_rest_of_the_statement():
    model = model_of(lambda: pm.Binomial("y", 10, pm.Uniform("b", 0, pm.Uniform("a", 0, 1)), observed=3))
    for statement in ("b == 0.5 and a == 0.4", "a < 0.4 and b == 0.5"):
        with pytest.raises(bp.InputError, match="rules out"):
            bp.hypotheses(model, statement)
    found = bp.hypotheses(model, "b == 0.5 and a == 0.6", "b == 0.5 and a == 0.5").evidences
    assert [e.log_evidence for e in found.values()] == pytest.approx([stats.binom.logpmf(3, 10, 0.5)] * 2)


@pytest.mark.parametrize("family", [pm.Normal, pm.Cauchy])
def test_an_effect_with_no_scale_can_only_be_at_its_location(family):
    model = model_of(lambda: pm.Normal("y", family("a", 0, pm.HalfNormal("s"), shape=3), 1, observed=Y))
    assert_evidence(evidence(model, "s == 0 and a[0] == 0"), stats.norm.logpdf(Y).sum())
    with pytest.raises(bp.InputError, match="rules out 1"):
        evidence(model, "s == 0 and a[0] == 1")


def test_a_label_that_is_a_number_may_be_written_in_any_way():
    model = means(labels=[1.0, 2.0, 4.0])
    assert_evidence(evidence(model, "mu[4] == 0"), gaussian(np.eye(3)[:, :2]))
    with pytest.raises(bp.InputError, match=r"label or a position.*'2\.0'"):
        evidence(model, "mu[2] == 0")


@pytest.mark.parametrize("bound", [pytest.param(1, marks=pytest.mark.slow), 6])
def test_a_bound_on_an_effect_in_a_funnel(bound):
    model = model_of(lambda: pm.Normal("y", pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=3), observed=Y))

    def prior(tau):
        return stats.halfnorm.pdf(tau) * stats.norm.sf(bound, 0, np.hypot(1, tau))

    def joint(tau):
        covariance = 1 + tau**2 * np.eye(3)
        gain = covariance @ np.linalg.inv(covariance + np.eye(3))
        inside = stats.norm.sf(bound, gain[1] @ Y, gain[1, 1] ** 0.5)
        return stats.halfnorm.pdf(tau) * stats.multivariate_normal.pdf(Y, cov=covariance + np.eye(3)) * inside

    above, below = (integrate.quad(f, 0, 12, epsabs=0)[0] for f in (joint, prior))
    assert_evidence(evidence(model, f"a[1] > {bound}"), np.log(above / below))


def test_a_contrast_far_in_the_tail():
    ratio = stats.norm.logsf(9, (Y[2] - Y[1]) / 2, 1) - stats.norm.logsf(9, 0, 2**0.5)
    assert_evidence(evidence(means(), "mu[2] - mu[1] > 9"), gaussian(np.eye(3)) + ratio, max_se=0.03)


def test_a_region_in_two_pieces():
    posterior = stats.norm(Y[0] / 2, 0.5**0.5)
    ratio = (posterior.sf(1.5) + posterior.cdf(-1.5)) / (2 * stats.norm.sf(1.5))
    assert_evidence(evidence(means(), "mu[0] ** 2 > 2.25"), gaussian(np.eye(3)) + np.log(ratio), max_se=0.06)


@pytest.mark.parametrize("statement", ["mu[0] ** 2 < -1", "mu[0] + mu[1] + mu[2] > 0"])
def test_a_region_that_is_empty(statement):
    with pytest.raises(bp.UnreliableEstimateError, match="Only 0 of"):
        evidence(model_of(lambda: pm.Normal("y", pm.ZeroSumNormal("mu", shape=3), observed=Y)), statement)


@pytest.mark.slow
def test_a_wall_does_not_swell_the_error_of_a_count():
    def declare():
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Potential("order", pm.math.switch(a < b, 0, -np.inf))
        pm.Normal("y", b - a, observed=0.8)

    posterior = stats.norm(0.8 * 2 / 3, (2 / 3) ** 0.5)
    truth = stats.norm.logpdf(0.8, 0, 3**0.5) + posterior.logsf(1) - stats.norm.logsf(1, 0, 2**0.5)
    assert_evidence(evidence(model_of(declare), "b - a > 1", potentials={"order": "prior"}), truth, max_se=0.04)


@pytest.mark.parametrize("width", [1e-9, 1e-12, 1e-15])
def test_a_narrow_interval_tends_to_its_point(width):
    model = model_of(lambda: pm.Normal("y", pm.Normal("mu"), observed=Y))
    assert_evidence(evidence(model, f"1 < mu < {1 + width!r}"), stats.norm.logpdf(Y, 1).sum())
