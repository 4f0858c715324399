"""Other priors, hypotheses, averaging, sweeps and groups."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof import models
from tests.helpers import Y, assert_evidence, basic, model_of


def logit_normal_coin(heads, tails, sd=1.0, low=-12, high=12, weight=lambda p: 1):
    def joint(z):
        return (
            weight(special.expit(z))
            * stats.norm.pdf(z, 0, sd)
            * stats.binom.pmf(heads, heads + tails, special.expit(z))
        )

    peak = np.clip(np.log((heads + 1) / (tails + 1)), low, high)
    return integrate.quad(joint, low, high, points=[peak, np.clip(0, low, high)], epsabs=0, limit=200)[0]


def assert_bayes_factor(comparison, a, b, truth):
    error = comparison.log_bayes_factor_se(a, b)
    assert abs(comparison.log_bayes_factor(a, b) - truth) <= 4 * error + 1e-7
    assert error < 0.03


def test_a_swapped_prior_beside_the_conjugate_one():
    model = models.coin(3, 9)
    swap = bp.swap_prior(model, {"theta": pm.LogitNormal.dist(0, 1)}, random_seed=0)
    row, evidence = swap.table.set_index("variable").loc["theta"], logit_normal_coin(3, 9)
    assert (row["mean_original"], row["se_original"]) == pytest.approx((4 / 14, 0))
    assert abs(row["mean_new"] - logit_normal_coin(3, 9, weight=lambda p: p) / evidence) < 4 * row["se_new"]
    assert_evidence(swap.evidences["new"], np.log(evidence))
    assert bp.exact(model).log_evidence == pytest.approx(-np.log(13))


def test_with_prior_keeps_dims_and_takes_numbers():
    model = model_of(
        lambda: pm.Normal("y", pm.HalfNormal("mu", dims="k", initval=[1, 2, 3]), 1, observed=Y),
        coords={"k": list("abc")},
    )
    changed = bp.with_prior(model, {"mu": pm.Normal.dist(0, 2)})
    assert changed.named_vars_to_dims["mu"] == ("k",)
    assert bp.exact(changed).log_evidence == pytest.approx(stats.norm.logpdf(Y, 0, 5**0.5).sum())
    assert bp.exact(bp.with_prior(model, {"mu": 1})).log_evidence == pytest.approx(stats.norm.logpdf(Y, 1).sum())
    with pytest.raises(bp.InputError, match="shape"):
        bp.with_prior(model, {"mu": pm.Normal.dist([0, 1])})


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (
            lambda: pm.Mixture.dist([0.3, 0.7], [pm.Beta.dist(20, 20), pm.Beta.dist(1, 3)]),
            lambda p: 0.3 * stats.beta.pdf(p, 20, 20) + 0.7 * stats.beta.pdf(p, 1, 3),
        ),
        (
            lambda: pm.Truncated.dist(pm.Beta.dist(2, 2), 0.5, 1),
            lambda p: 2 * stats.beta.pdf(p, 2, 2) * (p > 0.5),
        ),
        (lambda: pm.Uniform.dist(0.1, 0.5), lambda p: stats.uniform.pdf(p, 0.1, 0.4)),
    ],
)
def test_mixed_and_truncated_priors_have_closed_forms(prior, density):
    def integral(weight, high=1):
        return integrate.quad(
            lambda p: weight(p) * density(p) * stats.binom.pmf(3, 12, p), 0, high, points=[0.1, 0.5], epsabs=0
        )[0]

    solution, evidence = bp.exact(models.coin(3, 9, prior())), integral(lambda p: 1)
    posterior = solution.posterior["theta"]
    assert solution.log_evidence == pytest.approx(np.log(evidence))
    assert posterior.mean() == pytest.approx(integral(lambda p: p) / evidence)
    assert posterior.var() == pytest.approx(integral(lambda p: (p - posterior.mean()) ** 2) / evidence)
    assert integral(lambda p: p < posterior.ppf(0.7), posterior.ppf(0.7)) / evidence == pytest.approx(0.7)


def test_point_hypothesis_far_in_the_tail():
    comparison = bp.hypotheses(models.coin(600, 400), "theta == 0.5")
    assert np.exp(comparison.log_bayes_factor("unrestricted", "theta == 0.5")) == pytest.approx(
        1 / (1001 * stats.binom.pmf(600, 1000, 0.5))
    )


@pytest.mark.parametrize(("statement", "low", "high"), [("theta < 0.4", 0, 0.4), ("0.55 < theta <= 0.58", 0.55, 0.58)])
def test_bounds_with_and_without_a_closed_form(statement, low, high):
    exact = np.diff(stats.beta.cdf([low, high], 601, 401))[0] / (high - low)
    assert_bayes_factor(bp.hypotheses(models.coin(600, 400), statement), statement, "unrestricted", np.log(exact))
    ends = special.logit([low, high]).clip(-12)
    truth = logit_normal_coin(600, 400, 1, *ends) / logit_normal_coin(600, 400) / np.diff(stats.norm.cdf(ends))[0]
    comparison = bp.hypotheses(models.coin(600, 400, pm.LogitNormal.dist(0, 1)), statement, random_seed=0)
    assert_bayes_factor(comparison, statement, "unrestricted", np.log(truth))


def test_orders_equalities_and_derived_quantities():
    y = np.array([9.0, -9.0, -8.0])
    model = model_of(lambda: pm.Normal("y", pm.Normal("mu", shape=3), 1, observed=y))
    statements = "mu[0] < mu[1]", "mu[1] < mu[2] < mu[0]", "mu[1] == mu[2]", "mu[0] == 0", "mu[2] - mu[1] > 1"
    comparison = bp.hypotheses(model, *statements, "unrestricted", random_seed=0)
    truths = (
        stats.norm.logcdf(-9) + np.log(2),
        stats.norm.logcdf(0.5) + np.log(6),
        stats.multivariate_normal.logpdf(y[1:], cov=np.eye(2) + 1) - stats.norm.logpdf(y[1:], 0, 2**0.5).sum(),
        stats.norm.logpdf(9) - stats.norm.logpdf(9, 0, 2**0.5),
        stats.norm.logsf(0.5) - stats.norm.logsf(2**-0.5),
    )
    for statement, truth in zip(statements, truths, strict=True):
        assert_bayes_factor(comparison, statement, "unrestricted", truth)


@pytest.mark.parametrize(
    "statement", ["theta", "theta != 1", "phi > 0", "theta[0] > 0", "print(1) > 0", "theta > 2", "theta >"]
)
def test_statements_that_make_no_sense(statement):
    with pytest.raises(bp.InputError):
        bp.hypotheses(models.coin(), statement)


def test_no_bayes_factor_rests_on_an_improper_prior():
    with pytest.raises(bp.ImproperPriorError, match="`mu`"):
        bp.hypotheses(basic(prior=lambda: pm.Flat("mu")), "mu == 0")


def test_averaging_and_inclusion():
    evidences = {
        name: bp.Evidence(np.log(z), 0, "exact") for name, z in {"a + b": 1, "a": 6, "b": 1, "null": 2}.items()
    }
    comparison = bp.compare(evidences)
    assert comparison.inclusion()["probability"].to_dict() == pytest.approx({"a": 0.7, "b": 0.2})
    assert comparison.inclusion().loc["a", "log_bayes_factor"] == pytest.approx(np.log(7 / 3))
    means = dict(zip(evidences, [1.0, 2, 3, 4], strict=True))
    assert comparison.average(means) == pytest.approx(2.4)
    assert comparison.average({k: stats.norm(m) for k, m in means.items()}).var() == pytest.approx(1.84)
    assert comparison.average({k: np.full(5000, m) for k, m in means.items()}, 0).mean() == pytest.approx(2.4, abs=0.06)


def test_predictions_at_new_inputs():
    x, y = models.polynomial_data(8)
    model = models.polynomial(x, y, 2, (0, 10**0.5), sigma=1.5**0.5)
    draws = bp.predict(model, at={"design": bp.conjugate.polynomial_design([0.75, 0.75], 2)}, random_seed=0)["y"]
    assert draws.shape == (4000, 2)
    assert (draws[:, 0].mean(), draws[:, 0].var()) == pytest.approx((0.761384, 1.868065), abs=0.17)
    assert bp.predict(model, random_seed=0)["y"].shape == (4000, 8)


def test_occam_penalty_is_the_divergence_from_the_prior():
    split = bp.occam(basic(), random_seed=0)
    assert abs(split.penalty - (np.log(2) + (0.25 + 0.25**2) / 2 - 0.5)) < 4 * split.se < 0.1


def test_the_lectures_bayes_factor_against_prior_strength():
    result = bp.sensitivity(
        lambda a: models.coin(prior=(a, a)), np.geomspace(0.5, 1000, 12), against=models.coin(prior=0.5)
    )
    assert (result.optimum, np.exp(result.maximum)) == pytest.approx((40.2100773832419, 2.33448863904403), rel=1e-5)
    assert result.crossings == pytest.approx((2.46774899148001,))
    assert result.table["theta mean"].iloc[-1] == pytest.approx(0.507111111111111)


def test_fifty_priors_from_a_few_fits():
    grid = np.geomspace(0.02, 5, 50)
    table = bp.sensitivity(lambda sd: models.coin(prior=pm.LogitNormal.dist(0, sd)), grid, random_seed=0).table
    errors = table["log_evidence"] - np.log([logit_normal_coin(141, 109, sd) for sd in grid])
    assert errors.abs().max() < 0.01
    assert (errors.abs() < 4.5 * table["se"]).all()
    assert (table["method"] == "reweighted").sum() > 35


@pytest.mark.parametrize(
    "grid",
    [
        [(0, 1, 1), (0, 1e-6, 1), (0, 1.5, 1.5)],
        [(0, 0.001, 0.001), (0, 0.001, 1), (0, 0.0012, 0.0012)],
        [(-9, 1e-6, 1), (0.1, 1e-6, 1), (9, 1e-6, 1)],
    ],
    ids=["a spike", "a slab", "a spike that moves"],
)
def test_draws_are_not_reweighted_for_a_prior_with_mass_that_they_lack(grid):
    def build(prior):
        effect = lambda: pm.NormalMixture("mu", [0.5, 0.5], [prior[0], 0], prior[1:])  # noqa: E731
        return model_of(lambda: pm.StudentT("y", 1e9, mu=effect(), observed=0.3))

    centre, *sds = grid[1]
    row = bp.sensitivity(build, grid, random_seed=0).table.iloc[1]
    truth = np.log(stats.norm.pdf(0.3, [centre, 0], np.hypot(1, sds)).mean())
    assert abs(row["log_evidence"] - truth) < 4 * row["se"] + 1e-5


def test_an_optimum_on_a_coarse_grid_is_confirmed_by_fits():
    def build(centre):
        return model_of(lambda: pm.StudentT("y", 2, mu=pm.Cauchy("a", centre, 0.3), sigma=0.5, observed=[2, 2.5]))

    found = bp.sensitivity(build, np.linspace(-10, 10, 9), random_seed=0)
    best = integrate.quad(lambda a: stats.cauchy.pdf(a, 2.25, 0.3) * stats.t.pdf([2, 2.5], 2, a, 0.5).prod(), -20, 25)
    assert found.optimum == pytest.approx(2.25, abs=0.1)
    assert found.maximum == pytest.approx(np.log(best[0]), abs=0.02)


@pytest.mark.parametrize("grid", [[1.0, 2, 2.5, 3, 4, 6, 10, 30], [1.0, 3, 10, 30, 100]])
def test_a_point_of_the_grid_does_not_pass_for_the_peak_beside_it(grid):
    y = np.array([2.1, 3.4, 1.7, 2.9])

    def build(upper):
        return model_of(lambda: pm.StudentT("y", 4, mu=pm.Uniform("m", 0, upper), sigma=1, observed=y))

    def truth(upper):
        return np.log(integrate.quad(lambda m: stats.t.pdf(y - m, 4).prod(), 0, upper)[0] / upper)

    found, best = bp.sensitivity(build, grid, random_seed=0), max(map(truth, np.linspace(3, 4, 21)))
    assert (found.maximum, truth(found.optimum)) == pytest.approx((best, best), abs=0.01)
    assert not found.notes


def test_bayes_factor_as_the_data_arrive():
    result = bp.sequential(
        lambda x: {"biased": models.bernoulli(x), "fair": models.bernoulli(x, 0.5)},
        pd.Series([1, 1, 1, 1, 0]),
    )
    found = np.exp(result.table.query("model == 'biased'")["log_bayes_factor"])
    np.testing.assert_allclose(found, [1, 4 / 3, 2, 3.2, 32 / 30])


def table_of_groups():
    rng = np.random.default_rng(0)
    site = pd.Categorical(rng.choice(["b", "a", None], 40), ["b", "unused", "a"])
    columns = {
        "hit": pd.array(rng.random(40) < 0.3, "boolean"),
        "k": pd.array(rng.poisson(2, 40), "Int64"),
        "t": rng.uniform(0.5, 2, 40),
    }
    return pd.DataFrame({"site": site, **columns, "n": 12, "x": rng.normal(size=40)})


@pytest.mark.parametrize(
    ("likelihood", "value", "known", "build"),
    [
        ("bernoulli", "hit", {}, lambda rows, prior: models.bernoulli(rows.hit, prior)),
        ("binomial", "k", {"trials": "n"}, lambda rows, prior: models.binomial(rows.k, rows.n, prior)),
        (
            "poisson",
            "k",
            {"exposure": "t"},
            lambda rows, prior: models.poisson(rows.k, prior, exposure=rows.t),
        ),
        ("exponential", "t", {}, lambda rows, prior: models.exponential(rows.t, prior)),
        (
            "gaussian_mean",
            "x",
            {"sigma": "t"},
            lambda rows, prior: models.gaussian_mean(rows.x, rows.t, prior),
        ),
        (
            "gaussian_precision",
            "x",
            {"mu": 1},
            lambda rows, prior: models.gaussian_precision(rows.x, 1, prior),
        ),
    ],
)
def test_groups_agree_with_one_model_each(likelihood, value, known, build):
    data = table_of_groups()
    same = {"b": stats.beta(2, 3), "gaussian_mean": stats.norm(2, 3)}.get(
        "b" if likelihood[0] == "b" else likelihood, stats.gamma(2, scale=1 / 3)
    )
    exact, numeric = (
        bp.by_group(data, "site", value, likelihood, prior=prior, null=0.4, **known) for prior in ((2, 3), same)
    )
    assert exact["n"].sum() == 40
    solution, null = (bp.exact(build(data[data.site == "a"], prior)) for prior in ((2, 3), 0.4))
    (posterior,) = solution.posterior.values()
    expected = (
        posterior.mean(),
        posterior.ppf(0.025),
        solution.log_evidence,
        solution.log_evidence - null.log_evidence,
    )
    assert tuple(exact.loc["a", ["mean", "lower", "log_evidence", "log_bayes_factor"]]) == pytest.approx(expected)
    for column, tolerance in {
        "mean": 1e-6,
        "sd": 1e-6,
        "log_evidence": 1e-6,
        "lower": 3e-3,
        "upper": 3e-3,
    }.items():
        np.testing.assert_allclose(numeric[column], exact[column], atol=tolerance)


def test_groups_under_a_prior_that_conflicts_with_the_data():
    data = pd.DataFrame({"g": [0, 1, 2], "x": [0.1, 30, 4.0], "sd": [1e-4, 0.1, 1]})
    table = bp.by_group(data, "g", "x", "gaussian_mean", prior=pm.Cauchy.dist(0, 0.01), sigma="sd")
    np.testing.assert_allclose(table["log_evidence"], np.log(special.voigt_profile(data.x, data.sd, 0.01)), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "match"),
    [
        (("place", "k", "poisson"), {}, "'place'"),
        (("site", "t", "poisson"), {}, "`t` must hold whole"),
        (("site", "k", "binomial"), {}, "needs `trials`"),
        (("site", "k", "poisson"), {"trials": 3}, "`trials`"),
        (("site", "hit", "bernoulli"), {"prior": stats.norm()}, "Truncate"),
    ],
)
def test_bad_groups(arguments, options, match):
    with pytest.raises(bp.InputError, match=match):
        bp.by_group(table_of_groups(), *arguments, **options)


def test_a_default_test_is_swept_over_its_prior_scale():
    gain = np.array([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4])
    test, t = models.t_test(gain), stats.ttest_1samp(gain, 0).statistic
    options = {"build": lambda r: models.t_test(gain, scale=r)["alternative"], "grid": np.linspace(0.2, 2, 7)}
    table = bp.sensitivity(**options, against=test["null"], shared_improper=test.shared_improper, random_seed=0).table
    assert "log_evidence" not in table
    for scale, row in table.iterrows():
        alternative = integrate.quad(
            lambda d, r: stats.nct.pdf(t, 9, d * 10**0.5) * stats.cauchy.pdf(d, 0, r), -2, 6, args=(scale,)
        )[0]
        error = row["log_bayes_factor"] - np.log(alternative / stats.t.pdf(t, 9))
        assert abs(error) < 4 * row["log_bayes_factor_se"] + 1e-6
    with pytest.raises(bp.InputError, match="against"):
        bp.sensitivity(**options, shared_improper=test.shared_improper)


def test_priors_between_two_that_give_one_posterior():
    def build(centre):
        return model_of(
            lambda: pm.Binomial("y", 100, logit_p=pm.NormalMixture("a", [0.8, 0.2], [centre, 0], [0.2, 2]), observed=45)
        )

    grid, a = np.linspace(-3, 3, 13), np.linspace(-3, 3, 6001)
    priors = 0.8 * stats.norm.pdf(a, grid[:, None], 0.2) + 0.2 * stats.norm.pdf(a, 0, 2)
    truth = np.log(np.trapezoid(priors * stats.binom.pmf(45, 100, 1 / (1 + np.exp(-a))), a))
    table = bp.sensitivity(build, grid, random_seed=2, progressbar=False).table
    assert ((table["log_evidence"] - truth).abs() < 4.5 * table["se"] + 1e-6).all()
    assert "reweighted" in set(table["method"])


def test_draws_that_turned_back_from_a_spike_give_no_moments():
    y, a = np.array([0.3, 1.4, -0.2, 0.9, 1.1]), np.linspace(-6, 6, 24_001)

    def build(width):
        effect = lambda: pm.NormalMixture("a", [0.5, 0.5], [0, 0], [width, 2])  # noqa: E731
        return model_of(lambda: pm.StudentT("y", 4, mu=effect(), sigma=1, observed=y))

    joint = (stats.norm.pdf(a, 0, 0.005) + stats.norm.pdf(a, 0, 2)) * stats.t.pdf(y, 4, a[:, None]).prod(1)
    draws = bp.predict(build(0.005), random_seed=6, progressbar=False)["y"]
    assert draws.mean() == pytest.approx(np.average(a, weights=joint), abs=0.06)
    swept = bp.sensitivity(build, [0.005], random_seed=1, progressbar=False)
    assert "a mean" not in swept.table
    assert "moments are left out" in " ".join(swept.notes)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
@pytest.mark.parametrize(
    "joint",
    [
        lambda mu, y: pm.MvNormal("y", mu * np.ones(3), np.eye(3) + 1, observed=y),
        lambda mu, y: pm.GaussianRandomWalk("y", mu, 1, init_dist=pm.Normal.dist(), observed=y),
    ],
)
def test_the_density_of_missing_values_is_not_counted_as_fit(joint):
    with pytest.raises(bp.UnsupportedModelError, match="missing values"):
        bp.occam(model_of(lambda: joint(pm.Normal("mu"), np.array([0.3, np.nan, 1.2]))), progressbar=False)
