"""An edited model is the old one in all but the edit, and what is built on its posterior has the whole of it."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions.transforms import log, ordered
from scipy import integrate, stats

import bayesproof as bp
from tests.helpers import Y, assert_evidence, basic, model_of, tree


def common_mean(sd, y=Y):
    return stats.multivariate_normal.logpdf(y, cov=np.eye(len(y)) + sd**2)


def ordered_pair(prior, y):
    """Of y ~ N(mu, 1), where mu is two sorted draws of the prior."""
    x = np.linspace(1e-9 if prior.support()[0] == 0 else -15, 15, 60_001)
    first, second = (prior.pdf(x) * stats.norm.pdf(value, x) for value in y)
    return np.log(2 * integrate.trapezoid(integrate.cumulative_trapezoid(first, x, initial=0) * second, x))


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        (pm.Normal, lambda: pm.Normal.dist(0, 2), stats.norm(0, 2)),
        (pm.Normal, lambda: pm.Gamma.dist(2, 1), stats.gamma(2)),
        (pm.LogNormal, lambda: pm.Normal.dist(0, 2), stats.norm(0, 2)),
    ],
)
def test_a_new_prior_stays_ordered(old, new, same):
    y = [1.5, -0.5]
    model = model_of(lambda: pm.Normal("y", old("mu", 0, 2, shape=2, transform=ordered, initval=[1, 2]), 1, observed=y))
    changed = bp.with_prior(model, {"mu": new()})
    assert_evidence(bp.evidence(changed, random_seed=0), ordered_pair(same, y))
    assert list(changed.rvs_to_initial_values[changed["mu"]]) == [1, 2]


def test_a_new_prior_stays_cut():
    changed = bp.with_prior(basic(prior=lambda: pm.Normal("mu", 1, transform=log)), {"mu": pm.Normal.dist(0, 2)})
    truth = integrate.quad(lambda m: stats.halfnorm.pdf(m, 0, 2) * stats.norm.pdf(Y, m).prod(), 0, 20)[0]
    assert_evidence(bp.evidence(changed, random_seed=0), np.log(truth))


@pytest.mark.parametrize("prior", [lambda: pm.Normal.dist(0, 2), lambda: pmd.Normal.dist(0, 2)])
def test_a_new_prior_in_a_model_with_named_dimensions(prior):
    with pm.Model(coords={"g": list("abc")}) as model:
        pmd.Normal("y", pmd.HalfNormal("mu", 1, dims="g"), 1, observed=pmd.as_xtensor(Y, dims=("g",)))
    changed = bp.with_prior(model, {"mu": prior()})
    assert_evidence(bp.evidence(changed, random_seed=0), stats.norm.logpdf(Y, 0, 5**0.5).sum())
    assert changed.named_vars_to_dims["mu"] == ("g",)


def test_a_hyperprior_with_no_use_goes_and_all_else_stays():
    with pm.Model() as outer, pm.Model("part") as inner:
        tau = pm.HalfFlat("tau")
        pm.Deterministic("variance", tau**2)
        mu = pm.Normal("mu", 0, tau)
        pm.Deterministic("same", mu)
        pm.Normal("y", mu, pm.Data("noise", 1.0), observed=Y)
    for model, name in ((outer, "part::mu"), (inner, "mu")):
        changed = bp.with_prior(model, {name: pm.Normal.dist(0, 3)})
        assert set(changed.named_vars) == {"part::mu", "part::same", "part::noise", "part::y"}
    pm.set_data({"part::noise": 5.0}, outer)
    assert_evidence(bp.evidence(changed), common_mean(3))


def test_a_count_is_not_rounded():
    with pytest.raises(bp.InputError, match="whole"):
        bp.with_prior(basic(prior=lambda: pm.Poisson("k", 2)), {"k": 2.9})


def test_a_sweep_that_sets_data():
    model = basic(prior=lambda: pm.Normal("mu", 0, pm.Data("s", 2.0)))

    def build(s):
        pm.set_data({"s": s}, model)
        return model

    table = bp.sensitivity(build, [0.1, 1.0, 10.0], against=model).table
    np.testing.assert_allclose(table["log_evidence"], [common_mean(s) for s in table.index])
    np.testing.assert_allclose(table["log_bayes_factor"], table["log_evidence"] - common_mean(2))


def test_a_sequence_that_sets_data():
    rivals = {
        sd: model_of(lambda sd=sd: pm.Normal("y", pm.Normal("mu", 0, sd), observed=pm.Data("d", Y))) for sd in (1, 3)
    }

    def build(y):
        for model in rivals.values():
            pm.set_data({"d": y}, model)
        return {"narrow": rivals[1], "wide": rivals[3]}

    found = bp.sequential(build, Y).table.query("model == 'narrow'")["log_bayes_factor"]
    np.testing.assert_allclose(found, [common_mean(1, Y[:n]) - common_mean(3, Y[:n]) for n in (1, 2, 3)])


def test_a_sweep_whose_data_change_on_the_way_is_refused():
    with pytest.raises(bp.IncomparableError):
        bp.sensitivity(lambda k: basic(Y + (k == 2)), [1, 2, 3])


def test_tables_use_labels_and_show_the_notes_of_their_evidences():
    def build(sd, y=(0.5, 1.0)):
        prior = lambda: pm.Normal("mu", 0, sd, dims="g", transform=ordered)  # noqa: E731
        return model_of(lambda: pm.Normal("y", prior(), 1, observed=y), coords={"g": ["1", "2"]})

    swept = bp.sensitivity(build, [1.0], random_seed=0)
    swap = bp.swap_prior(build(1), {"mu": pm.Normal.dist(0, 2)}, random_seed=0)
    steps = bp.sequential(lambda y: {"a": build(1, y), "b": build(2, y)}, [0.5, 1.0], sizes=[2], random_seed=0)
    for result in (swept, swap, steps, bp.occam(build(1), random_seed=0)):
        assert "normalised by 2!" in repr(result)
    assert swept.table["mu[1] mean"].item() < swept.table["mu[2] mean"].item()
    assert list(swap.table["variable"]) == ["mu[1]", "mu[2]", "y"]


def spike_and_slab(extra=0):
    with pm.Model() as model:
        mu = pm.Mixture("mu", [0.5, 0.5], [pm.Normal.dist(0, 0.001), pm.StudentT.dist(30, mu=0, sigma=2)])
        pm.Normal("y", mu, 1, observed=2.0)
        if extra:
            pm.Normal("other", shape=extra)
    return model


def slab_draws(extra=0):
    rng, x = np.random.default_rng(0), np.linspace(-6, 9, 100_001)
    cdf = np.cumsum(stats.t.pdf(x, 30, 0, 2) * stats.norm.pdf(2, x))
    draws = {"mu": np.interp(rng.random((4, 1000)), cdf / cdf[-1], x)}
    return tree(**draws, **({"other": rng.normal(size=(4, 1000, extra))} if extra else {}))


def test_a_mode_that_the_draws_lack_is_restored():
    def mean(f):
        slab = integrate.quad(lambda m: f(m) * stats.t.pdf(m, 30, 0, 2) * stats.norm.pdf(2, m), -10, 12)[0]
        return slab + f(0) * stats.norm.pdf(2)

    total = mean(lambda m: 1)
    split = bp.occam(spike_and_slab(), slab_draws(), random_seed=0)
    assert abs(split.fit - mean(lambda m: stats.norm.logpdf(2, m)) / total) < 4 * split.se < 0.1
    predicted = bp.predict(spike_and_slab(), slab_draws(), random_seed=0)["y"]
    assert abs(predicted.mean() - mean(lambda m: m) / total) < 4 * predicted.std() / 4000**0.5


def test_a_mode_that_cannot_be_restored_is_refused():
    with pytest.raises(bp.BadDrawsError, match="mode"):
        bp.predict(spike_and_slab(4), slab_draws(4), random_seed=0)


def test_bad_draws_are_refused():
    draws = np.random.default_rng(0).normal(size=(4, 500))
    with pytest.raises(bp.BadDrawsError, match="converged"):
        bp.predict(basic(), tree(mu=draws + np.arange(4)[:, None]))
    positive = np.abs(draws)
    positive[0, 7] = -0.01
    for prior in (lambda: pm.HalfNormal("mu"), lambda: pm.HalfNormal("mu", default_transform=None)):
        with pytest.raises(bp.BadDrawsError, match="outside its support"):
            bp.predict(basic(prior=prior), tree(mu=positive))


COUNTS = np.array([0, 1, 0, 3, 2, 0, 4, 1, 0, 2, 5, 1])


@pytest.mark.parametrize("new", [[1], [-2, 0, 1]])
@pytest.mark.parametrize(
    ("likelihood", "mean"),
    [
        (lambda m: pm.Poisson("y", m, observed=COUNTS), lambda m: m),
        (lambda m: pm.Poisson("y", m, observed=COUNTS, dims="row"), lambda m: m),
        (lambda m: pm.ZeroInflatedPoisson("y", 0.7, m, observed=COUNTS), lambda m: 0.7 * m),
        (lambda m: pm.HurdlePoisson("y", 0.7, m, observed=COUNTS), lambda m: 0.7 * m / -np.expm1(-m)),
        (
            lambda m: pm.Censored("y", pm.Normal.dist(m, 1), 0, None, observed=COUNTS),
            lambda m: m * stats.norm.cdf(m) + stats.norm.pdf(m),
        ),
        (
            lambda m: pm.NormalMixture("y", [0.5, 0.5], pm.math.stack([m, 2 * m], axis=-1), observed=COUNTS),
            lambda m: 1.5 * m,
        ),
    ],
)
def test_predictions_follow_the_new_predictors(likelihood, mean, new):
    model = model_of(lambda: likelihood(pm.math.exp(0.5 * pm.Data("x", np.arange(12) % 3))), coords={"row": range(12)})
    draws = bp.predict(model, at={"x": new}, draws=300, random_seed=0)["y"]
    assert draws.shape == (300, len(new))
    assert (np.abs(draws.mean(0) - mean(np.exp(0.5 * np.array(new)))) < 4 * draws.std(0) / 300**0.5).all()


def test_predictions_of_a_custom_distribution_use_the_posterior():
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", np.ones(3))
        pm.CustomDist("y", mean, dist=lambda m, size: pm.Normal.dist(m, 1, size=size) + 1, observed=Y + 1)
    exact = tree(b=np.random.default_rng(0).normal(0.25, 0.5, (4, 1000)))
    draws = bp.predict(model, exact, at={"x": [0, 8]}, draws=1000, random_seed=0)["y"]
    np.testing.assert_allclose(draws.mean(0), [1, 3], atol=0.5)
    np.testing.assert_allclose(draws.std(0), [1, 17**0.5], rtol=0.1)


def test_predictions_in_a_model_with_named_dimensions():
    with pm.Model(coords={"row": range(3)}) as model:
        x = pmd.Data("x", np.array([1.0, 1, 1]), dims="row")
        pmd.Normal("y", pmd.Normal("b") * x, 1, observed=pmd.as_xtensor(Y, dims=("row",)))
    draws = bp.predict(model, at={"x": [0, 8]}, random_seed=0)["y"]
    np.testing.assert_allclose(draws.mean(0), [0, 2], atol=0.3)
    np.testing.assert_allclose(draws.std(0), [1, 17**0.5], rtol=0.06)


def test_predictors_that_do_not_fit_are_refused():
    model = model_of(lambda: pm.Normal("y", pm.Normal("b") * pm.Data("x", Y) + pm.Data("k", [1, 2, 3]), observed=Y))
    with pytest.raises(bp.InputError, match="do not fit"):
        bp.predict(model, at={"x": [1, 2]})
    with pytest.raises(bp.InputError, match="whole"):
        bp.predict(model, at={"k": [1, 2, 2.5]})


def test_large_data_take_bounded_memory():
    y = np.random.default_rng(0).normal(size=200_000)
    with pytest.raises(bp.InputError, match="fewer `draws`"):
        bp.predict(basic(y))
    assert bp.predict(basic(y), draws=5)["y"].shape == (5, 200_000)
    tracemalloc.start()
    swap = bp.swap_prior(basic(y), {"mu": pm.Normal.dist(0, 2)}, random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600e6
    assert swap.table["mean_new"][0] == pytest.approx(y.sum() / (len(y) + 0.25))


@pytest.mark.parametrize(
    "between", [lambda x: pm.Normal("f", x, 0.1), lambda x: pm.Normal("seen", pm.Normal("m"), 1, observed=x)]
)
def test_new_data_that_the_predictions_would_ignore(between):
    model = model_of(lambda: pm.Normal("y", between(pm.Data("x", [0.0, 1, 2])), 0.1, observed=[0, 1, 2]))
    with pytest.raises(bp.InputError, match="`at` changes `x`"):
        bp.predict(model, at={"x": [10, 20, 30]})


def test_a_latent_process_is_not_carried_to_new_inputs():
    def declare():
        process = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        pm.Normal("y", process.prior("f", pm.Data("x", [[0.0], [1], [2]])), 0.1, observed=[0, 1, 2])

    with pytest.raises(bp.InputError, match="`conditional`"):
        bp.predict(model_of(declare), at={"x": [[2], [1], [0]]})


@pytest.mark.parametrize(
    "summarised",
    [
        lambda x: x - x.mean(),
        lambda x: x / x.std(0),
        lambda x: x / x.max(),
        lambda x: x - x[0],
        lambda x: x - pt.median(x),
        lambda x: x / x.shape[0],
        lambda x: (fitted := pm.Normal("a") * x) - fitted.mean(),
        lambda x: pt.where(x > x.mean(), 1.0, 0.0),
        lambda x: x - (mates := pt.eq(x[:, :1] > 3, x[:, 0] > 3)) @ x / mates.sum(1, keepdims=True),
        lambda x: pt.linalg.qr(x, mode="economic")[0],
        lambda x: pt.argsort(pt.argsort(x, 0), 0),
        lambda x: pt.special.softmax(x, axis=0),
    ],
)
def test_new_predictors_are_not_centred_on_themselves(summarised):
    with pm.Model() as model:
        x = pm.Data("x", np.arange(10.0).reshape(5, 2))
        pm.Normal("y", pm.Normal("b") * summarised(x)[:, 0], 1, observed=np.arange(5.0))
    with pytest.raises(bp.InputError, match="summary of its rows"):
        bp.predict(model, at={"x": [[20.0, 1], [22, 3]]}, random_seed=0)


def test_a_marginal_gaussian_process_does_not_predict_from_its_prior():
    grid = np.arange(8.0)
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length")))
        process.marginal_likelihood("y", pm.Data("x", grid[:, None]), np.sin(grid), sigma=0.1)
    with pytest.raises(bp.InputError, match="use its `conditional`"):
        bp.predict(model, at={"x": grid[:, None] + 0.1}, random_seed=0)


def test_a_series_may_carry_its_predictors_forward():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", np.ones(4)).cumsum(), 1e-3, observed=[2, 4, 6, 8.0])
    predicted = bp.predict(model, at={"x": [1.0, 0, 3]}, random_seed=0)["y"]
    assert predicted.mean(0) == pytest.approx([2, 2, 8], 1e-3)


@pytest.mark.parametrize("within_a_row", [lambda x: x.sum(1), lambda x: 2 * x.mean(1)])
def test_a_summary_within_each_row_follows_new_predictors(within_a_row):
    with pm.Model() as model:
        x = pm.Data("x", np.arange(10.0).reshape(5, 2))
        pm.Normal("y", pm.Normal("b") * within_a_row(x), 1e-3, observed=2 * np.arange(1, 18, 4))
    predicted = bp.predict(model, at={"x": [[20.0, 1], [22, 3]]}, random_seed=0)["y"]
    assert predicted.mean(0) == pytest.approx([42, 50], 1e-3)


@pytest.mark.parametrize(
    ("values", "predictor"),
    [(np.arange(7.0), lambda x: x[1:] - x[0]), (np.arange(3.0), lambda x: (x - x.mean())[np.arange(6) % 3])],
)
def test_predictors_of_another_length_are_not_centred_on_themselves(values, predictor):
    model = model_of(lambda: pm.Normal("y", pm.Normal("b") * predictor(pm.Data("x", values)), observed=np.ones(6)))
    with pytest.raises(bp.InputError, match="summary of its rows"):
        bp.predict(model, at={"x": values + 1}, random_seed=0)


def with_labelled_columns(dims=("row", "term")):
    design = np.array([[1.0, 0], [0, 1], [1, 1]])
    with pm.Model(coords={"term": ["age", "dose"], "row": range(3)}) as model:
        pm.Normal("y", pm.Data("X", design, dims=dims) @ pm.Normal("b", 0, 10, dims="term"), 1e-3, observed=[1, 5, 6])
    return model


@pytest.mark.parametrize(
    "new",
    [
        pd.DataFrame({"age": [0, 2, 1], "dose": [1, 0, 3]}),
        pd.DataFrame({"dose": [1, 0, 3], "age": [0, 2, 1]}, index=[2, 0, 1]),
        pd.DataFrame({"name": list("abc"), "dose": [1, 0, 3], "age": [0, 2, 1]}),
        pd.DataFrame([[0, 1], [2, 0], [1, 3]]),
        xr.DataArray([[1, 0, 3], [0, 2, 1]], {"term": ["dose", "age"]}, ("term", "row")),
    ],
)
def test_new_predictors_are_lined_up_by_their_labels(new):
    predicted = bp.predict(with_labelled_columns(), at={"X": new}, random_seed=0)["y"]
    assert predicted.mean(0) == pytest.approx([5, 2, 16], 1e-3)


def test_a_series_is_lined_up_with_the_parameters():
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        exposure = pm.Data("exposure", [10.0, 10], dims="site")
        pm.Poisson("y", pm.Gamma("rate", 1, 1, dims="site") * exposure, observed=[10, 109], dims="site")
    predicted = bp.predict(model, at={"exposure": pd.Series({"b": 100, "a": 20})}, random_seed=0)["y"]
    assert predicted.mean(0) == pytest.approx([20, 1000], 0.05)


@pytest.mark.parametrize(
    ("dims", "columns", "match"),
    [
        (("row", "term"), ["weight", "age"], "'weight' where the model's `term` has 'age'"),
        (None, ["dose", "age"], "another order"),
    ],
)
def test_labels_that_cannot_be_lined_up(dims, columns, match):
    with pytest.raises(bp.InputError, match=match):
        bp.predict(with_labelled_columns(dims), at={"X": pd.DataFrame([[0, 1]], columns=columns)})


def test_new_predictors_as_the_columns_of_a_table():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", [1.0, 2]) + pm.Data("z", [0.0, 0]), 1e-3, observed=[2, 4])
    new = pd.DataFrame({"x": [3, 4], "z": [10, 0]})
    assert bp.predict(model, at=new, random_seed=0)["y"].mean(0) == pytest.approx([16, 8], 1e-3)
    with pytest.raises(bp.InputError, match="different indexes"):
        bp.predict(model, at={"x": new["x"], "z": new["z"][::-1]})


@pytest.mark.parametrize("first", [0, 1])
def test_an_unknown_group_is_not_the_last_one(first):
    with pm.Model() as model:
        group = pm.Data("group", np.arange(3) + first)
        pm.Normal("y", pm.Normal("a", shape=3)[group - first] * pm.Data("k", [1, 1, 1]), observed=Y)
    known = tree(a=np.random.default_rng(0).normal(Y / 2, 0.5**0.5, (4, 1000, 3)))
    codes = pd.Index(["a", "b", "c"]).get_indexer(["c", "a", "new"]) + first
    with pytest.raises(bp.InputError, match="`group` in `at` gives a negative index"):
        bp.predict(model, known, at={"group": codes})
    draws = bp.predict(model, known, at={"group": codes[:2], "k": [-2, 2]}, random_seed=0)["y"]
    assert draws.mean(0) == pytest.approx([-Y[2], Y[0]], abs=0.15)


def test_new_data_that_are_only_observed():
    with pm.Model() as model:
        true = pm.Normal("true", shape=3)
        pm.Normal("measured", true, 0.1, observed=pm.Data("x", Y))
        pm.Normal("y", pm.Normal("b") * true, observed=Y)
    with pytest.raises(bp.InputError, match="no likelihood's parameters use it"):
        bp.predict(model, at={"x": np.ones(3)})


def test_one_row_of_a_table_lacks_an_axis():
    with pytest.raises(bp.InputError, match="must have 2 dimension"):
        bp.predict(with_labelled_columns(), at={"X": pd.Series({"dose": 1, "age": 0})})


def test_predictions_do_not_ignore_a_potential_on_the_data():
    def declare():
        mu = pm.Normal("mu")
        y = pm.Normal("y", mu, 1, observed=abs(Y))
        pm.Potential("cut", pt.switch(y > 0, -pm.logcdf(pm.Normal.dist(), mu), -np.inf))

    model = model_of(declare)
    with pytest.raises(bp.UnsupportedModelError, match="Potential `cut`"):
        bp.predict(model, progressbar=False)
    swap = bp.swap_prior(model, {"mu": pm.Normal.dist(0.0, 2)}, random_seed=0, progressbar=False)
    assert list(swap.table["quantity"]) == ["posterior"]
    assert "Potential `cut`" in swap.notes[-1]
