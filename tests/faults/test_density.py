"""Models whose density a rewrite once changed, against enumeration and quadrature."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import integrate, special, stats

import bayesproof as bp
from tests.helpers import BASIC_LOG_EVIDENCE, Y, assert_evidence, basic, model_of

normal = stats.norm.logpdf


def log_quad(function, low, high, **options):
    return np.log(integrate.quad(function, low, high, epsabs=0, limit=200, **options)[0])


def bits(count):
    return map(np.array, itertools.product([0, 1], repeat=count))


def gated_indicators():
    y = np.array([3.0, 0, 3])
    pm.Normal("y", 3 * pm.Bernoulli("s", 0.3) * pm.Bernoulli("z", 0.5, shape=3), 1, observed=y)
    return -6.00486


def indicators_within_indicators():
    z, a = pm.Bernoulli("z", 0.4, shape=4), pm.Bernoulli("a", 0.6, shape=(4, 2))
    pm.Poisson("y", 0.1 + z[:, None] * a * pm.Gamma("l", 4, 1), observed=[[0, 4], [0, 0], [5, 3], [0, 6]])
    return -15.49626


def levels_either_side_of_a_switch():
    tau, z = pm.DiscreteUniform("tau", 1, 9), pm.Bernoulli("z", 0.5, shape=2)
    y = [0.1, -0.3, 0.2, 2.8, 3.1, 3.3, 2.7, 3, 3.2, 2.9]
    pm.Normal("y", pt.switch(np.arange(10) < tau, 3 * z[0], 3 * z[1]), 1, observed=y)
    return -12.94296


def indicators_that_a_parameter_couples():
    x, z = pm.Normal("x"), pm.Bernoulli("z", 0.5, shape=3)
    pm.Normal("y", z + pt.switch(x > 1.5, 2 * z[::-1], 0), 1, observed=Y * 3)
    sides = [special.logsumexp([normal(Y * 3, z + k * z[::-1]).sum() for z in bits(3)], b=1 / 8) for k in (0, 2)]
    return special.logsumexp(sides, b=[stats.norm.cdf(1.5), stats.norm.sf(1.5)])


def a_state_that_one_element_rules_out():
    sd = np.array([1.0, 2, 3]) - 1.5 * pm.Bernoulli("z", 0.5, shape=3)
    pm.Normal("y", 0, sd, observed=Y)
    return np.log(np.exp(normal(Y, 0, [1, 2, 3])) / 2 + [0, *np.exp(normal(Y[1:], 0, [0.5, 1.5])) / 2]).sum()


def an_unused_count_that_cuts_its_rate():
    mu = pm.Normal("mu")
    pm.Poisson("unused", mu)
    pm.Normal("y", mu, 1, observed=Y)
    return BASIC_LOG_EVIDENCE + stats.norm.logsf(0, 0.25, 0.5)


def classes_declared_before_a_number_of_trials():
    z, p = pm.Categorical("z", [0.2, 0.3, 0.5], shape=7), np.array([0.1, 0.4, 0.8])
    y = np.array([0, 1, 4, 2, 0, 5, 3])
    pm.Binomial("y", pm.DiscreteUniform("n", 2, 20), pt.as_tensor(p)[z], observed=y)
    return np.log(np.mean([(stats.binom.pmf(y[:, None], n, p) @ [0.2, 0.3, 0.5]).prod() for n in range(2, 21)]))


def a_slice_at_a_switchpoint():
    k = pm.DiscreteUniform("k", 1, 3)
    pm.Normal("y", pt.as_tensor(Y)[:k].sum(), 1, observed=0.5)
    return special.logsumexp(normal(0.5, Y.cumsum()), b=1 / 3)


def levels_joined_at_a_switchpoint():
    k = pm.DiscreteUniform("k", 1, 2)
    pm.Normal("y", pt.concatenate([pt.zeros(k), pt.ones(3 - k) * pm.Normal("mu")]), 1, observed=Y)
    covariances = [np.eye(3) + np.outer(after, after) for after in ([0, 1, 1], [0, 0, 1])]
    return np.log(np.mean([stats.multivariate_normal.pdf(Y, cov=c) for c in covariances]))


def a_network_of_tables():
    table = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    z = pm.Categorical("z", pt.as_tensor(table)[pm.Categorical("c", [0.4, 0.6])])
    pm.Normal("y", pt.as_tensor(Y)[z], 1, observed=0.5)
    return np.log([0.4, 0.6] @ table @ stats.norm.pdf(0.5, Y))


def a_chain_of_named_states():
    table, y = np.array([[0.9, 0.1], [0.2, 0.8]]), np.resize(Y, 14)
    state, forward = 0, np.array([1.0, 0.0])
    for step, value in enumerate(y):
        state = pm.Categorical(f"z{step}", pt.as_tensor(table)[state])
        pm.Normal(f"y{step}", state, 1, observed=value)
        forward = forward @ table * stats.norm.pdf(value, [0, 1])
    return np.log(forward.sum())


def an_index_with_too_many_values_to_sum():
    table = np.linspace(-8, 8, 1500)
    pm.Normal("y", pt.as_tensor(table)[pm.DiscreteUniform("k", 0, 1499)], 2, observed=6.5)
    return np.log(stats.norm.pdf(6.5, table, 2).mean())


def an_index_from_a_continuous_variable():
    pm.Normal("y", pt.as_tensor(Y)[pt.floor(pm.Uniform("u", 0, 3)).astype("int64")], 1, observed=0.5)
    return np.log(stats.norm.pdf(0.5, Y).mean())


def a_recursion():
    pm.GARCH11("y", pm.Uniform("omega", 0.2, 2), 0.2, 0.3, 1.0, observed=Y)

    def likelihood(omega):
        second = omega + 0.2 * Y[0] ** 2 + 0.3
        return stats.norm.pdf(Y, 0, np.sqrt([1, second, omega + 0.2 * Y[1] ** 2 + 0.3 * second])).prod()

    return log_quad(likelihood, 0.2, 2) - np.log(1.8)


def a_probability_with_no_events(n=256):
    pm.Bernoulli("y", pm.Normal("p", 0.3, 0.2), observed=np.zeros(n))
    return log_quad(lambda p: stats.norm.pdf(p, 0.3, 0.2) * (1 - p) ** n, 0, 1)


def a_category_with_no_events():
    a, b = pm.Beta("a", 1, 3), pm.Beta("b", 1, 3)
    pm.Categorical("y", pt.stack([a, b, 1 - a - b]), observed=np.repeat([0, 1], 128))
    return -186.1158


def a_rate_with_no_events():
    exposure = np.linspace(0.01, 0.02, 300)
    pm.Poisson("y", pm.Normal("rate") * exposure, observed=np.zeros(300))
    return log_quad(lambda rate: stats.norm.pdf(rate) * np.exp(-rate * exposure.sum()), 0, 10)


def the_square_of_a_product():
    pm.Normal("y", 0, (pm.LogNormal("s", 0, 0.3) * pm.Normal("z", 0.5, 1)) ** 2, observed=[3, 5, 4])
    return -10.53737


def two_factors_of_either_sign():
    pm.Poisson("y", pt.exp(pm.Normal("a", 0, 1e-4)) * pm.Normal("b") * pm.Normal("c"), observed=2)
    return log_quad(lambda x: special.k0(x) / np.pi * stats.poisson.pmf(2, x), 0, 60)


def a_simplex_with_no_transform():
    pm.Normal("y", pm.Dirichlet("p", [1, 2, 3], default_transform=None), 1, observed=Y)

    def joint(a, b):
        return 60 * b * (1 - a - b) ** 2 * np.exp(normal(Y, [a, b, 1 - a - b]).sum())

    return np.log(integrate.dblquad(joint, 0, 1, 0, lambda b: 1 - b)[0])


def complex_data():
    h = np.array([1 + 1j, 2j, -1.5])
    pm.Normal("y", pm.Normal("a") * abs(pm.Data("h", h)), 1, observed=Y)
    return stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + np.outer(abs(h), abs(h)))


def a_logarithm_behind_a_wall():
    x = pm.CustomDist("x", logp=lambda x: pt.switch(x > 0, -x, -np.inf), initval=1)
    pm.Normal("y", pt.log(x), 2, observed=Y)
    return log_quad(lambda x: np.exp(normal(Y, np.log(x), 2).sum() - x), 0, 50)


@pytest.mark.parametrize(
    "declare",
    [
        gated_indicators,
        indicators_within_indicators,
        levels_either_side_of_a_switch,
        indicators_that_a_parameter_couples,
        a_state_that_one_element_rules_out,
        an_unused_count_that_cuts_its_rate,
        classes_declared_before_a_number_of_trials,
        a_slice_at_a_switchpoint,
        levels_joined_at_a_switchpoint,
        a_network_of_tables,
        a_chain_of_named_states,
        an_index_with_too_many_values_to_sum,
        an_index_from_a_continuous_variable,
        a_recursion,
        a_probability_with_no_events,
        a_category_with_no_events,
        a_rate_with_no_events,
        the_square_of_a_product,
        two_factors_of_either_sign,
        a_simplex_with_no_transform,
        complex_data,
        a_logarithm_behind_a_wall,
    ],
)
def test_the_rewritten_density_is_right_with_no_fallback(declare):
    with pm.Model() as model:
        truth = declare()
    evidence = bp.evidence(model, random_seed=0)
    assert_evidence(evidence, truth, truth_error=6e-5)
    assert not any("rewritten" in note for note in evidence.notes)


@pytest.mark.parametrize("seed", range(3))
def test_both_signs_of_a_squared_factor_are_sampled(seed):
    with pytest.warns(bp.ConvergenceWarning):
        idata = bp.sample(model_of(the_square_of_a_product), chains=32, random_seed=seed)
    assert (idata["posterior"]["z"] < 0).any()


def of_an_earlier_model():
    earlier = basic()
    return basic(prior=lambda: pm.Normal("a") + earlier["mu"])


def of_the_enclosing_model():
    with pm.Model():
        outer = pm.Normal("outer")
        return basic(prior=lambda: outer, name="inner")


@pytest.mark.parametrize("call", [bp.evidence, bp.exact, bp.sample, bp.verify])
@pytest.mark.parametrize(
    "build",
    [
        of_an_earlier_model,
        of_the_enclosing_model,
        lambda: basic(prior=lambda: pm.Normal("mu") + pm.Normal.dist()),
        lambda: basic(prior=lambda: pm.Normal("mu", pm.Normal.dist())),
    ],
)
def test_a_variable_from_outside_the_model_is_refused(build, call):
    with pytest.raises(bp.BayesproofError):
        call(build())


class LogLikelihood(Op):
    __props__ = ()
    itypes = otypes = (pt.dscalar,)

    def __init__(self, y, limit=np.inf):
        self.y, self.limit = y, limit

    def perform(self, node, inputs, outputs):
        if inputs[0] > self.limit:
            raise ZeroDivisionError("out of my range")
        outputs[0][0] = np.asarray(-0.5 * ((self.y - inputs[0]) ** 2 + np.log(2 * np.pi)).sum())


class WithSlope(LogLikelihood):
    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * (self.y - inputs[0]).sum()]


def black_box(op):
    return model_of(lambda: pm.Potential("y", op(pm.Normal("mu"))))


def test_operations_that_call_themselves_equal_keep_their_own_data():
    for y in (Y, Y + 2):
        evidence = bp.evidence(black_box(WithSlope(y)), potentials={"y": "likelihood"}, random_seed=0)
        assert_evidence(evidence, stats.multivariate_normal.logpdf(y, cov=np.eye(3) + 1))
        assert not any("rewritten" in note for note in evidence.notes)


@pytest.mark.parametrize("limit", [-10, 0.5])
@pytest.mark.parametrize("kind", [LogLikelihood, WithSlope])
def test_a_python_operation_raises_its_own_error_once(kind, limit, capfd):
    with pytest.raises(ZeroDivisionError, match="out of my range"):
        bp.evidence(black_box(kind(Y, limit)), potentials={"y": "likelihood"}, random_seed=0, progressbar=False)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("call", [bp.evidence, bp.sample, bp.verify])
@pytest.mark.parametrize("repeats", [1, 100])
def test_an_index_out_of_range_is_named(call, repeats):
    def declare():
        group = pm.Data("group", np.tile([0, 1, 2], repeats))
        pm.Normal("y", pm.Laplace("mu", 0, 1, shape=2)[group], 1, observed=np.tile(Y, repeats))

    with pytest.raises(bp.InputError, match="index is out of range"):
        call(model_of(declare))


@pytest.mark.parametrize("index", [lambda: pm.Poisson("k", 1.5), lambda: pt.floor(pm.Normal("k", 1, 1)).astype(int)])
def test_an_index_that_only_some_values_put_out_of_range_is_named(index):
    model = model_of(lambda: pm.Normal("y", pt.as_tensor(Y)[index()], 1, observed=0.5))
    with pytest.raises(bp.InputError, match=r"index is out of range.*at k = "):
        bp.evidence(model, random_seed=0, progressbar=False)
