"""The compiled density must be the declared one: after a cache hit, and after a reduction to statistics."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesproof.graph import compiled, reduction
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import Evaluation
from tests.helpers import model_of

POINT = np.array([[0.3]])


def density(model):
    return Density.of(Declared(model)).compiled


def rate_model(y, shape=2, rate=3, factor=2.0, **options):
    return model_of(
        lambda: pm.Poisson("y", factor * pm.Gamma("v", shape, rate, **options), observed=y() if callable(y) else y)
    )


def expected(y, shape=2, rate=3, factor=2.0):
    return (
        stats.gamma.logpdf(np.exp(0.3), shape, scale=1 / rate)
        + 0.3
        + stats.poisson.logpmf(y, factor * np.exp(0.3)).sum()
    )


def test_other_data_sizes_and_hyperparameters_share_code():
    variants = [([3, 1], 2, 3, 2.0), ([0, 0, 0], 1, 1, 5), (list(range(40)), 7.5, 0.1, 0.25), ([], 2, 2, 3)]
    functions = [density(rate_model(np.array(y, int), *rest)) for y, *rest in variants]
    assert len({f.address for f in functions}) == 1
    for function, variant in zip(functions, variants, strict=True):
        assert function(POINT)[0][0] == pytest.approx(expected(*variant))


def test_set_data_and_changes_in_place_are_seen():
    model = rate_model(lambda: pm.Data("data", np.array([3, 1])))
    before = density(model)
    pm.set_data({"data": np.array([5, 0, 2])}, model=model)
    after = density(model)
    model["data"].get_value(borrow=True)[0] = 9
    for function, y in ((before, [3, 1]), (after, [5, 0, 2]), (density(model), [9, 0, 2])):
        assert function(POINT)[0][0] == pytest.approx(expected(y))


def test_look_alikes_do_not_share_results():
    y = np.array([3, 1])
    softplus = rate_model(y, default_transform=pm.distributions.transforms.log_exp_m1)
    jacobians = np.log(-np.expm1(-np.exp(0.3))) - 0.3
    assert density(softplus)(np.log(np.expm1(np.exp(POINT))))[0][0] == pytest.approx(expected(y) + jacobians)
    for power in (2, 3):
        by_power = model_of(lambda power=power: pm.Normal("y", pm.Normal("v") ** power, observed=y))
        by_closure = model_of(lambda power=power: pm.CustomDist("v", logp=lambda v: -power * v**2))
        assert density(by_power)(POINT)[0][0] == pytest.approx(stats.norm.logpdf([0.3, *(y - 0.3**power)]).sum())
        assert density(by_closure)(POINT)[0][0] == pytest.approx(-power * 0.09)


def test_changed_index_shape_and_dtype():
    x = np.array([[0.3, -1.0, 2.0]])
    for size, index in ((2, [0, 1, 1]), (2, np.array([1, 0, 0], "int16")), (3, [2, 2, 0])):
        model = model_of(
            lambda size=size, index=index: pm.Normal("y", pm.Normal("v", shape=size)[index], observed=[1, 2, 3])
        )
        truth = stats.norm.logpdf([*x[0, :size], *(x[0, index] - [1, 2, 3])]).sum()
        assert density(model)(x[:, :size])[0][0] == pytest.approx(truth)


def test_threads_with_different_data():
    models = [rate_model(np.arange(k + 2)) for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda model: density(model)(np.repeat(POINT, 5000, axis=0))[0], models))
    for k, found in enumerate(values):
        np.testing.assert_allclose(found, expected(np.arange(k + 2)))


def test_the_cache_is_bounded_and_evicted_code_keeps_working(monkeypatch):
    monkeypatch.setattr(compiled, "_cache", type(compiled._cache)())
    monkeypatch.setattr(compiled, "CACHE_SIZE", 1)
    first = density(rate_model(np.array([3, 1])))
    density(model_of(lambda: pm.CustomDist("v", logp=lambda v: -2 * v**2)))
    assert len(compiled._cache) == 1
    assert first(POINT)[0][0] == pytest.approx(expected([3, 1]))


rng = np.random.default_rng(0)
N = 2000
GROUP, X, WEIGHT, COUNTS = (
    rng.integers(5, size=N),
    rng.normal(size=(N, 3)),
    rng.uniform(0.5, 2, N),
    rng.poisson(3, N),
)


def real(shape=()):
    return pm.StudentT("a", 3, shape=shape)


def positive(shape=()):
    return pm.HalfCauchy("b", 1, shape=shape)


REDUCIBLE = {
    "normal": lambda: pm.Normal("y", real(), positive(), observed=X[:, 0]),
    "columns": lambda: pm.Normal("y", real(3), tau=positive(3), observed=X),
    "weights": lambda: pm.Normal("y", real(5)[GROUP], tau=positive() * WEIGHT, observed=X[:, 0]),
    "regression": lambda: pm.Normal("y", positive() + X[:, 1:] @ real(2), pm.HalfNormal("c"), observed=X[:, 0]),
    "group intercepts": lambda: pm.Normal("y", real(5)[GROUP] + positive() * X[:, 1], WEIGHT, observed=X[:, 0]),
    "log normal": lambda: pm.LogNormal("y", real(), positive(), observed=WEIGHT),
    "exposure": lambda: pm.Poisson("y", positive(5)[GROUP] * WEIGHT, observed=COUNTS),
    "logistic": lambda: pm.Bernoulli("y", logit_p=real(5)[GROUP] + positive() * (COUNTS > 2), observed=X[:, 0] > 0),
    "binomial": lambda: pm.Binomial("y", COUNTS + GROUP, pt.sigmoid(real()), observed=COUNTS),
    "gamma": lambda: pm.Gamma("y", pt.exp(real()), positive(), observed=WEIGHT),
    "beta": lambda: pm.Beta("y", pt.exp(real()), positive(), observed=WEIGHT / 2.1),
    "exponential": lambda: pm.Exponential("y", positive(), observed=WEIGHT),
    "categorical": lambda: pm.Categorical("y", logit_p=real(5), observed=GROUP),
    "multinomial": lambda: pm.Multinomial(
        "y", 4, pt.special.softmax(real(3), axis=-1), observed=rng.multinomial(4, [0.2, 0.3, 0.5], N)
    ),
}


@pytest.mark.parametrize("name", REDUCIBLE)
def test_reduced_likelihood_is_small_and_equal(name):
    model = model_of(REDUCIBLE[name])
    declared = Declared(model)
    term = reduction.reduced_term(declared, declared.observed[0])
    point = np.random.default_rng(1).normal(0, 2, declared.size)
    state = Evaluation(declared.given | declared.split(point))
    own = model.compile_logp(model["y"], mode="FAST_COMPILE")(
        {f.value_name: declared.split(point)[f.value] for f in declared.free}
    )
    assert state[term] == pytest.approx(own, rel=1e-10)
    assert max(np.size(value) for v, value in state.values.items() if v not in declared.given) < 50


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Normal("y", pt.tanh(real() * X[:, 1]), 1, observed=X[:, 0]),
        lambda: pm.Normal("y", pt.switch(X[:, 1] > real(), 1, 0), 1, observed=X[:, 0]),
        lambda: pm.Poisson("y", pt.exp(real() * X[:, 1]), observed=COUNTS),
        lambda: pm.Poisson("y", positive(), observed=COUNTS - 1),
    ],
)
def test_what_has_no_sufficient_statistic_is_left_alone(declare):
    declared = Declared(model_of(declare))
    assert reduction.reduced_term(declared, declared.observed[0]) is None


def test_reduction_is_stable_far_from_zero():
    y = 1e9 + X[:, 0]
    function = density(model_of(lambda: pm.Normal("y", pm.Flat("mu"), 1, observed=y)))
    assert function(np.array([[1e9 + 0.25]]))[0][0] == pytest.approx(stats.norm.logpdf(y - 1e9 - 0.25).sum(), abs=1e-8)
