from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof import models
from bayesproof.analysis.parallel import run_all
from tests.helpers import Y, basic, model_of


def labelled():
    with pm.Model(coords={"site": list("abc")}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="site")
        pm.Deterministic("total", rate.sum())
        pm.Poisson("y", rate * pm.Data("hours", [1.0, 2, 3], dims="site"), observed=[3, 0, 7], dims="site")
    return model


def test_arviz_takes_the_draws_as_they_are():
    model = labelled()
    idata = bp.sample(model, draws=500, chains=2, random_seed=0)
    assert set(idata.children) == {
        "posterior",
        "unconstrained_posterior",
        "sample_stats",
        "observed_data",
        "constant_data",
    }
    assert list(az.summary(idata).index) == ["rate[a]", "rate[b]", "rate[c]", "total"]
    np.testing.assert_allclose(idata.posterior["total"], idata.posterior["rate"].sum("site"))
    first = idata.unconstrained_posterior["rate_log__"][0, 0].to_numpy()
    assert float(idata.sample_stats["logp"][0, 0]) == pytest.approx(
        model.compile_logp(mode="FAST_COMPILE")({"rate_log__": first})
    )
    assert idata.posterior["rate"].equals(bp.sample(model, draws=500, chains=2, random_seed=0).posterior["rate"])


def test_a_count_with_too_many_values_to_sum_takes_pymcs_steps():
    idata = bp.sample(basic(prior=lambda: pm.Poisson("mu", 0.5)), chains=2, random_seed=0, progressbar=False)
    k = np.arange(20)
    weights = special.softmax(stats.poisson.logpmf(k, 0.5) + stats.norm.logpdf(Y[:, None], k).sum(0))
    assert float(idata.posterior["mu"].mean()) == pytest.approx(weights @ k, abs=0.08)


def locked_together(scale):
    """No step that changes one of `a` and `b` is ever taken. The data are as likely under either state."""
    a = pm.Bernoulli("a", 0.3)
    pm.Bernoulli("b", pt.switch(a, 1 - 1e-9, 1e-9))
    pm.Normal("y", 4 * a - 2, scale(), observed=[0.0])


@pytest.mark.parametrize("scale", [lambda: 1, lambda: pm.LogNormal("scale", 0, 0.1)])
def test_discrete_variables_are_drawn_exactly(scale):
    model = model_of(lambda: locked_together(scale))
    idata = bp.sample(model, random_seed=0)
    assert (idata.posterior["a"] == idata.posterior["b"]).all()
    assert float(idata.posterior["a"].mean()) == pytest.approx(0.3, abs=0.03)
    stuck = idata.copy()
    stuck["posterior"] = idata.posterior.to_dataset().assign(a=0 * idata.posterior["a"], b=0 * idata.posterior["b"])
    assert bp.predict(model, stuck, random_seed=0)["y"].mean() == pytest.approx(4 * 0.3 - 2, abs=0.14)


def test_chains_that_agree_only_because_they_are_stuck_warn():
    model = model_of(lambda: locked_together(lambda: 1 + pm.Poisson("scale", 2)))
    with pytest.warns(bp.ConvergenceWarning, match="not converged on `[ab]`"):
        bp.sample(model, chains=2, random_seed=0, progressbar=False)


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
def test_missing_counts_are_drawn_given_the_parameters():
    model = model_of(lambda: pm.Poisson("y", pm.Gamma("rate", 2, 1) * np.arange(1, 5), observed=[3, np.nan, 8, np.nan]))
    idata = bp.sample(model, random_seed=0)
    draws = idata.posterior["y"].to_numpy().reshape(-1, 4)
    predictive = stats.nbinom(13, 5 / (5 + np.array([2, 4])))
    assert (draws[:, [0, 2]] == [3, 8]).all()
    np.testing.assert_allclose(draws[:, [1, 3]].mean(0), predictive.mean(), rtol=0.05)
    np.testing.assert_allclose(draws[:, [1, 3]].std(0), predictive.std(), rtol=0.07)
    point = {"rate_log__": np.log(idata.posterior["rate"][0, 0].item()), "y_unobserved": draws[0, [1, 3]].astype(int)}
    assert float(idata.sample_stats["logp"][0, 0]) == pytest.approx(model.compile_logp(mode="FAST_COMPILE")(point))


def test_bad_draws_warn():
    model = model_of(lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=Y))
    with pytest.warns(bp.ConvergenceWarning, match="not converged on `[ab]`"):
        idata = bp.sample(model, draws=200, retry=False, random_seed=0)
    assert idata.posterior.attrs["convergence"] != "ok"


@pytest.mark.parametrize(
    ("options", "match"),
    [({"draws": 0}, "`draws`"), ({"chains": 1.5}, "`chains`"), ({"draws": 10**9}, "more than")],
)
def test_bad_options(options, match):
    with pytest.raises(bp.InputError, match=match):
        bp.sample(basic(), **options)


def test_the_neck_of_a_funnel_is_reached():
    def declare():
        pm.Normal("y", pm.Normal("x", 0, pm.LogNormal("sd", 0, 2), shape=3), 1e3, observed=Y)

    logs = np.log(bp.sample(model_of(declare), random_seed=0).posterior["sd"].to_numpy())
    assert np.quantile(logs, 0.05) == pytest.approx(-2 * 1.645, abs=0.35)


YEARS = [1992, 1994, 1996, 1999, 2002, 2004, 2006, 2008]
EXTREME = {
    "no heads": lambda: models.coin(0, 10, (0.001, 0.001)),
    "no tails": lambda: models.coin(10, 0, (0.001, 0.001)),
    "no tosses": lambda: models.coin(0, 0, (0.001, 0.001)),
    "pseudo-counts": lambda: models.coin(3, 0, (0.1, 0.1)),
    "no events": lambda: models.poisson([0, 0, 0], (0.001, 0.001)),
    "words": lambda: models.multinomial(
        np.random.default_rng(0).multinomial(60, special.softmax(-np.arange(100) / 6)), 0.01
    ),
    "raw years": lambda: models.polynomial(YEARS, models.polynomial_data(8)[1], 3, (0, 10**0.5), sigma=1.5**0.5),
    "far from zero": lambda: models.normal_gamma(np.random.default_rng(0).normal(1e9, 1, 5000), (1e9, 0.5), (2, 3)),
    "a million": lambda: models.poisson(np.random.default_rng(0).poisson(3, 1_000_000)),
}


@pytest.mark.parametrize("name", EXTREME)
def test_extreme_models_verify_by_default(name):
    bp.verify(EXTREME[name](), false_alarm_rate=1e-4, random_seed=0).assert_ok()


def rivals():
    return {"a": basic(), "b": basic(prior=lambda: pm.Normal("mu", 1, 3)), "c": basic(prior=lambda: 0)}


def test_executors_give_the_serial_result():
    distributed = pytest.importorskip("distributed")
    serial = bp.compare(rivals(), method="bridge", random_seed=0).table
    with ThreadPoolExecutor(2) as threads:
        assert bp.compare(rivals(), method="bridge", executor=threads, random_seed=0).table.equals(serial)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert bp.compare(rivals(), method="bridge", executor=client.get_executor(), random_seed=0).table.equals(serial)


def test_one_failed_fit_loses_no_others():
    entries = {"stale": (basic(), bp.sample(basic(Y + 1), random_seed=0)), **rivals()}
    with ThreadPoolExecutor(2) as threads, pytest.raises(bp.BadDrawsError, match="'stale'") as caught:
        bp.compare(entries, executor=threads)
    assert set(caught.value.completed) == {"a", "b", "c"}


def test_an_interrupt_cancels_the_jobs_that_have_not_begun(tmp_path):
    def job(index):
        (tmp_path / str(index)).touch()
        if index == 0:
            raise KeyboardInterrupt
        np.linalg.inv(np.eye(600) + 1)

    with ThreadPoolExecutor(1) as threads, pytest.raises(KeyboardInterrupt):
        run_all([lambda k=k: job(k) for k in range(200)], threads, "", False)
    assert len(list(tmp_path.iterdir())) < 100


def test_a_histogram_with_more_bins_than_counts_is_sampled_at_once():
    counts = np.random.default_rng(0).multinomial(100, special.softmax(-1.2 * np.log(np.arange(1, 301))))
    idata = bp.sample(models.multinomial(counts, 0.01), retry=False, random_seed=0)
    assert idata["posterior"].attrs["convergence"] == "ok"
    assert idata["sample_stats"]["n_steps"].mean() < 100
