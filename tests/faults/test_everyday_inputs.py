import datetime
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats
from threadpoolctl import threadpool_info, threadpool_limits

import bayesproof as bp
from bayesproof import models
from bayesproof.threads import serial_blas
from tests.helpers import basic


def assert_matches(row, log_evidence, posterior):
    assert row["se"] < 1e-4
    assert row["log_evidence"] == pytest.approx(log_evidence, abs=4 * row["se"] + 1e-9)
    assert [row["mean"], row["sd"]] == pytest.approx([posterior.mean(), posterior.std()], rel=1e-3)
    assert [row["lower"], row["upper"]] == pytest.approx(posterior.interval(0.95), abs=0.01 * posterior.std())


@pytest.mark.parametrize(("shape", "unit"), [(0.01, 1), (0.001, 1), (0.01, 1e-6), (0.01, 1e6), (3, 1)])
def test_groups_under_a_sparse_gamma_prior(shape, unit):
    data = pd.DataFrame({"count": [0, 1, 4000]})
    prior = pm.Gamma.dist(shape, shape * unit)
    table = bp.by_group(data, "count", "count", "poisson", prior=prior, exposure=unit)
    for count, row in table.iterrows():
        posterior = stats.gamma(shape + count, scale=1 / (shape + 1) / unit)
        assert_matches(row, stats.nbinom.logpmf(count, shape, shape / (shape + 1)), posterior)


@pytest.mark.parametrize("prior", [pm.Beta.dist(0.1, 0.1), stats.beta(0.01, 0.01), stats.beta(2, 0.5)])
def test_groups_under_a_sparse_beta_prior(prior):
    a, b = getattr(prior, "args", (0.1, 0.1))
    table = bp.by_group(pd.DataFrame({"k": [0, 17, 50]}), "k", "k", "binomial", prior=prior, trials=50)
    for k, row in table.iterrows():
        log_evidence = np.log(special.comb(50, k)) + special.betaln(a + k, b + 50 - k) - special.betaln(a, b)
        assert_matches(row, log_evidence, stats.beta(a + k, b + 50 - k))


def test_a_sharp_group_far_from_its_prior():
    data = pd.DataFrame({"site": "a", "y": [9999.0, 10_001.0] * 20})
    row = bp.by_group(data, "site", "y", "gaussian_mean", prior=stats.cauchy(0, 0.01), sigma=1e-3).iloc[0]
    assert [row["mean"] - 1e4, row["sd"]] == pytest.approx([0, 1e-3 / np.sqrt(40)], abs=1e-8)


@pytest.mark.parametrize("drop", [False, True])
def test_groups_whose_key_is_the_index(drop):
    data = pd.DataFrame({"site": list("aab"), "hit": [1, 1, 0]}).set_index("site", drop=drop)
    assert bp.by_group(data, "site", "hit", "bernoulli")["mean"].to_dict() == pytest.approx({"a": 3 / 4, "b": 1 / 3})


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "exponential", "gaussian_mean", "gaussian_precision"])
@pytest.mark.parametrize("prior", [None, stats.beta(2, 2)])
def test_no_groups_give_an_empty_table(likelihood, prior):
    data = pd.DataFrame({"site": ["a"], "y": [1]})
    full, empty = (bp.by_group(rows, "site", "y", likelihood, prior=prior, null=0.5) for rows in (data, data[:0]))
    assert empty.empty
    assert list(empty.columns) == list(full.columns)


X = np.array([0.1, 0.7, 0.2, 1.3, 0.9, 0.4, 1.1])
NOISE = np.array([0.3, -0.5, 1.2, 0.1, -0.9, 0.6, -0.2])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda unit: models.t_test(np.full(3, 0.1) * unit), "no variation"),
        (lambda unit: models.t_test(np.array([0.3, 0.1 + 0.2, 0.3]) * unit, np.full(7, 0.7) * unit), "no variation"),
        (lambda unit: models.t_test((X + 1000.1) * unit, (X + 1000) * unit, paired=True), "no variation"),
        (lambda unit: models.correlation_test(np.full(7, 0.1) * unit, NOISE), "no variation"),
        (lambda unit: models.correlation_test((X + 1e12) * unit, X), "on a line"),
        (lambda unit: models.regression_test(np.full(7, 0.1) * unit, NOISE), "'x0'.*constant"),
        (lambda unit: models.regression_test(np.c_[X, (X + 1e4) * unit], NOISE), "'x1'.*combination"),
        (lambda unit: models.regression_test(X, np.full(7, 0.1) * unit), "no variation"),
        (lambda unit: models.regression_test(X, (0.3 * X + 0.1) * unit), "perfect fit"),
        (lambda unit: models.regression_test(np.c_[X + 1e6, NOISE * unit], X - NOISE), "perfect fit"),
    ],
)
def test_degenerate_data_are_refused_in_any_units(build, cause, unit):
    with pytest.raises(bp.InputError, match=cause):
        build(unit)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_small_variation_is_not_degenerate(unit):
    y = (1e9 + X + 1e-3 * NOISE) * unit
    for rivals in (models.t_test(y), models.correlation_test(X, y), models.regression_test(X, y)):
        assert list(rivals) == ["alternative", "null"]


DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "dates": [datetime.date(2024, 3, day) for day in (1, 2, 3)],
    "times": [datetime.time(hour) for hour in (1, 2, 3)],
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "utc": DAYS.tz_localize("UTC"),
    "offset": DAYS.tz_localize("+05:30"),
    "months": pd.period_range("2024-01", periods=3, freq="M"),
    "quarters": pd.period_range("2024Q1", periods=3, freq="Q-MAR"),
    "durations": DAYS - DAYS[0],
    "bins": pd.cut([1, 5, 9], 3).categories,
    "binned": pd.cut([1, 5, 9], 3),
    "binned days": pd.cut(DAYS, 3),
    "categories": pd.Categorical(["b", "a", "c"], ["c", "b", "a"], ordered=True),
    "nullable": pd.array([1, 2, 3], "Int64"),
    "text": pd.Index(["a", "b", "c"]),
    "pairs": pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS.to_period()], names=["site", "day"]),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("is_from_pymc", [False, True])
def test_labels_come_back_from_a_file(name, is_from_pymc, tmp_path):
    labels = LABELS[name]
    if is_from_pymc:
        labels = pd.Index(list(labels), tupleize_cols=False)
    if isinstance(labels, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(labels, "label")
    else:
        coords = {"label": labels}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": ("label", [1.0, 2, 3])}, coords)})
    bp.save(tmp_path / "f.nc", tree)
    loaded = bp.load(tmp_path / "f.nc").idata
    xr.testing.assert_identical(loaded, tree)
    assert loaded.posterior.indexes["label"].dtype == tree.posterior.indexes["label"].dtype


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    bp.save("~/f.nc", bp.Evidence(-1.0, 0.1, "bridge"))
    assert (tmp_path / "f.nc").exists()
    assert bp.load("~/f.nc").evidence.log_evidence == -1


def test_overlapping_threads_leave_blas_as_they_found_it():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    has_entered = threading.Event()
    may_leave = threading.Event()

    def second():
        with serial_blas():
            has_entered.set()
            may_leave.wait(30)

    thread = threading.Thread(target=second)
    with threadpool_limits(2, "blas"):
        before = counts()
        with serial_blas():
            thread.start()
            has_entered.wait(30)
            during = counts()
        may_leave.set()
        thread.join()
        assert during == {1}
        assert counts() == before


def test_a_comparison_on_a_thread_pool_is_that_of_a_serial_run():
    rivals = {sd: basic(prior=lambda sd=sd: pm.Normal("mu", 0, sd)) for sd in (1, 2, 3)}
    serial = bp.compare(rivals, method="bridge", random_seed=0)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        pooled = bp.compare(rivals, method="bridge", executor=pool, random_seed=0)
        assert threadpool_info() == before
    assert pooled.table.equals(serial.table)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_results_print_in_any_encoding(encoding):
    evidence = bp.Evidence(-1.0, 0.1, "bridge", notes=("`μ` ≥ −1",))
    solution = bp.exact(basic())
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(stream):
        print(bp.compare({"日本": evidence, "b": evidence}), evidence, solution, bp.occam(basic(), random_seed=0))
    stream.seek(0)
    text = stream.read()
    assert "`mu` >= -1" in text
    assert r"\u65e5\u672c" in text
    assert ("-1.00 ± 0.10" if encoding == "cp1252" else "-1.00 +/- 0.10") in text


def test_groups_under_a_mixture_of_unlike_priors():
    prior = pm.Mixture.dist([0.5, 0.5], [pm.Beta.dist(2, 2), pm.Uniform.dist(0, 1)])
    table = bp.by_group(pd.DataFrame({"g": [0, 0], "hit": [1, 1]}), "g", "hit", "bernoulli", prior=prior)
    assert table["log_evidence"].iloc[0] == pytest.approx(np.log((0.3 + 1 / 3) / 2), abs=1e-5)
