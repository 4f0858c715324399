import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op
from scipy import stats

import bayesproof as bp
from bayesproof.analysis.custom_likelihoods import check_custom_likelihoods
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from tests.helpers import Y, assert_evidence, model_of

C = np.log(2 * np.pi) / 2
COUNTS = np.array([0, 1, 2, 3, 5, 4])
TIMES = np.array([0.5, 1.3, 0.4, 2.0, 2.0])
ZEROS = np.array([0, 0, 1.3, 0.4, 2.0])
SHARES = np.array([0.1, 0.5, 0.999])
IS_SEEN = np.array([1, 1, 1, 0, 0])
MANY = np.random.default_rng(0).normal(size=25_000)


def kernel(y, mu, sd=1.0):
    return -0.5 * ((y - mu) / sd) ** 2 - np.log(sd)


def normal(y, mu, sd=1.0):
    return kernel(y, mu, sd) - C


def nearly_normal(y, mu):
    return normal(y, mu) + 1e-5


def poisson(y, rate):
    return y * pt.log(rate) - rate - pt.gammaln(y + 1)


def gamma(y, shape):
    return (shape - 1) * pt.log(y) - y - pt.gammaln(shape)


def beta(y, a):
    return (a - 1) * pt.log(y * (1 - y)) - 2 * pt.gammaln(a) + pt.gammaln(2 * a)


def log_cdf(y, mu):
    return pm.logcdf(pm.Normal.dist(mu), y)


def check(declare):
    """At values of one positive parameter, as the posterior would give them, with no sampling."""
    declared = Declared(model_of(lambda: declare(pm.Exponential("t"))))
    typical = np.tile(declared.start, (3, 1))
    typical[:, 0] = np.log([1, 0.6, 1.7])
    return check_custom_likelihoods(declared, audit(declared, None), typical, np.random.default_rng(0))


def custom(logp, data, **options):
    return lambda t: pm.CustomDist("y", t, logp=logp, observed=data, **options)


def with_dims(logp):
    def declare(t):
        pm.modelcontext(None).add_coord("row", range(3))
        pmd.CustomDist("y", pmd.as_xtensor(t), logp=logp, observed=pmd.as_xtensor(Y, dims=["row"]), dims="row")

    return declare


def with_dist(logp):
    return custom(logp, Y, dist=lambda t, size: pm.Normal.dist(t, size=size))


def mixed(logp):
    return lambda t: pm.Mixture("y", [0.3, 0.7], [pm.CustomDist.dist(t, logp=logp), pm.Normal.dist()], observed=Y)


def censored(logp):
    return lambda t: pm.Censored("y", pm.CustomDist.dist(t, logp=logp, logcdf=log_cdf), 0, 2, observed=ZEROS)


def truncated(logp):
    return lambda t: pm.Truncated("y", pm.CustomDist.dist(t, logp=logp, logcdf=log_cdf), -1, 2, observed=Y)


def summed(logp):
    return custom(lambda y, t: logp(y, t).sum(), Y)


def chained(logp):
    return custom(lambda y, t: logp(y[0], 0) + logp(y[1:], t * y[:-1] / 2).sum(), MANY[:1200])


def in_units(unit):
    return lambda logp: custom(lambda y, t: logp(y, 1200 * unit * t, 90 * unit), np.r_[1200, 1100, 1300, 1250] * unit)


class BlackBox(Op):
    def __init__(self, function):
        self.function = function

    def make_node(self, y, t):
        return Apply(self, [y, t], [y.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = self.function(*inputs)


def in_a_black_box(logp):
    return custom(BlackBox(logp), MANY[:1200])


def on_many(logp):
    return custom(logp, MANY)


SPELLINGS = [with_dims, with_dist, mixed, censored, truncated, summed, chained, in_a_black_box, on_many]
SPELLINGS += map(in_units, (1e-9, 1, 1e9))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_normal_passes_only_with_its_constant(spelling):
    check(spelling(normal))
    with pytest.raises(bp.UnsupportedModelError, match=r'`y`.*potentials=\{"y": "likelihood"\}'):
        check(spelling(nearly_normal if spelling is on_many else kernel))


RIGHT = {
    "poisson": custom(poisson, COUNTS),
    "integer poisson": custom(poisson, COUNTS, dtype="int64"),
    "large counts": custom(lambda y, t: poisson(y, 3e8 + 1e4 * t), 300_000_000 + COUNTS * 5000, dtype="int64"),
    "zero-inflated large counts": custom(
        lambda y, t: pt.logaddexp(pt.log(0.3 * pt.eq(y, 0)), np.log(0.7) + poisson(y, 5000 * t)), [0, 5000, 5100, 0]
    ),
    "bernoulli": custom(lambda y, t: y * t - pt.softplus(t), [0, 1, 1]),
    "categorical": lambda t: pm.CustomDist(
        "y",
        pt.special.log_softmax(t * np.arange(4), axis=0),
        logp=lambda y, logs: logs.ravel()[y],
        signature="(k)->()",
        dtype="int64",
        observed=[0, 2, 1],
    ),
    "laplace": custom(lambda y, t: -abs(y - t) - np.log(2), Y),
    "cauchy": custom(lambda y, t: -pt.log1p((y - t) ** 2) - np.log(np.pi), [0.3, 1e4, -2]),
    "outlier": custom(normal, [0.3, 60.5]),
    "far modes": custom(lambda y, t: pt.logaddexp(normal(y, t), normal(y, 300)) - np.log(2), [0.3, 1.2, 300.5]),
    "exponential": custom(lambda y, t: pt.log(t) - t * y, TIMES),
    "gamma with a pole": custom(lambda y, t: gamma(y, t / 10), [1e-12, 0.3, 2]),
    "beta with poles": custom(lambda y, t: beta(y, t / 3), SHARES),
    "von mises": custom(lambda y, t: t * pt.cos(y) - pt.log(2 * np.pi * pt.i0(t)), Y),
    "uniform": custom(lambda y, t: pt.switch((y > 0) & (y < 4 * t), -pt.log(4 * t), -np.inf), TIMES),
    "pareto": lambda t: pm.CustomDist(
        "y", t, 0.25, logp=lambda y, t, least: pt.log(t / y) + t * pt.log(least / y), observed=TIMES
    ),
    "checked support": custom(lambda y, t: pm.distributions.dist_math.check_parameters(gamma(y, t), y > 0), TIMES),
    "shared constant": custom(lambda y, t: -(y**2).sum() / (2 * t**2) - y.size * (pt.log(t) + C), Y),
    "binary chain": custom(
        lambda y, t: np.log(0.5) + pt.log(pt.switch(pt.eq(y[1:], y[:-1]), t / 2, 1 - t / 2)).sum(), COUNTS % 2
    ),
    "one value": custom(normal, 0.3),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_normalised_density_passes(name):
    assert check(RIGHT[name]).keys() <= {"y"}


@pytest.mark.parametrize(
    ("logp", "data", "expected"),
    [
        (lambda y, t: IS_SEEN * pt.log(t) - t * y, TIMES, 1 - IS_SEEN),
        (lambda y, t: (IS_SEEN * pt.log(t * y ** (t - 1)) - y**t).sum(), TIMES, 1 - IS_SEEN),
        (lambda y, t: pt.switch(IS_SEEN, normal(y, t), log_cdf(-y, -t)), TIMES, 1 - IS_SEEN),
        (lambda y, t: pt.switch(IS_SEEN, normal(y, t), log_cdf(-2, -t)), TIMES, 1 - IS_SEEN),
        (lambda y, t: pt.switch(y <= 0, log_cdf(0, t), normal(y, t)), ZEROS, ZEROS == 0),
        (lambda y, t: pt.switch(pt.eq(y, 0), np.log(0.3), np.log(0.7) + gamma(y, t)), ZEROS, ZEROS == 0),
        (poisson, COUNTS, np.ones(6)),
        (normal, Y, np.zeros(3)),
    ],
)
def test_censored_rows_and_point_masses_are_found(logp, data, expected):
    np.testing.assert_array_equal(check(custom(logp, data))["y"], expected)


WRONG = {
    "no factorial": custom(lambda y, t: y * pt.log(t) - t, COUNTS),
    "no factorial, integers": custom(lambda y, t: y * pt.log(t) - t, COUNTS + 5000, dtype="int64"),
    "no log sigma": custom(lambda y, t: normal(y / t, 0), Y),
    "no log rate": custom(lambda y, t: -t * y, TIMES),
    "one observation": custom(lambda y, t: normal(y, t) + C * (np.arange(500) == 137), MANY[:500]),
    "some positive observations": custom(lambda y, t: normal(y, 0) + C * (1 - IS_SEEN), TIMES),
    "only where the parameter is large": custom(lambda y, t: normal(y, t) + (t > 1.5), Y),
    "a hurdle without its weight": custom(lambda y, t: pt.switch(pt.eq(y, 0), np.log(0.3), gamma(y, t)), ZEROS),
    "data from elsewhere": custom(lambda y, t: normal(Y, t).sum(), 0.0),
    "joint and discrete": custom(lambda y, t: -t * y.sum() ** 2, COUNTS, dtype="int64"),
    "only for one state": lambda t: pm.CustomDist(
        "y", t, pm.Bernoulli("z", 0.4, shape=20), logp=lambda y, t, z: normal(y, t) + C * z, observed=MANY[:20]
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_density_that_is_not_shown_to_be_normalised_is_refused(name):
    with pytest.raises(bp.UnsupportedModelError, match="custom density of `y`"):
        check(WRONG[name])


def test_a_joint_density_is_bridged():
    covariance = np.eye(3) + 0.5

    def joint(constant):
        def logp(y, t):
            return -(y - t) @ np.linalg.inv(covariance) @ (y - t) / 2 - np.linalg.slogdet(covariance)[1] / 2 - constant

        return custom(logp, Y)

    assert not check(joint(3 * C))["y"].any()
    with pytest.raises(bp.UnsupportedModelError, match=r"exp\(0\.919"):
        check(joint(2 * C))


def in_a_rare_state(mu, lacking):
    state = pm.Bernoulli("state", 1e-3)
    return lambda y, mu, state: normal(y, mu) + lacking * state, mu, state


def in_a_rare_element(mu, lacking):
    states = pm.Bernoulli("states", 1e-3, shape=len(Y))
    return lambda y, mu, states: normal(y, mu) + lacking * states, mu, states


def in_one_of_many_states(mu, lacking):
    state = pm.DiscreteUniform("state", 0, 9)
    return lambda y, mu, state: normal(y, mu) + pt.as_tensor(lacking * np.eye(10)[6])[state], mu, state


def in_a_joint_state(mu, lacking):
    a, b, c = (pm.Bernoulli(name, 0.01) for name in "abc")
    return lambda y, mu, a, b, c: normal(y, mu) + lacking * (a * (1 - b) * c), mu, a, b, c


def in_a_narrow_range(mu, lacking):
    return lambda y, mu: normal(y, mu) + pt.switch(abs(mu - 0.3) < 0.1, lacking, 0), mu


@pytest.mark.parametrize(
    "branch", [in_a_rare_state, in_a_rare_element, in_one_of_many_states, in_a_joint_state, in_a_narrow_range]
)
def test_every_branch_of_a_density_needs_its_constant(branch):
    def check_with(lacking):
        with pm.Model() as model:
            logp, *parameters = branch(pm.Normal("mu"), lacking)
            pm.CustomDist("y", *parameters, logp=logp, observed=Y)
        declared = Declared(model)
        typical = np.tile(declared.start, (201, 1))
        typical[:, 0] = np.linspace(-2, 2, 201)
        check_custom_likelihoods(declared, audit(declared, None), typical, np.random.default_rng(0))

    check_with(0.0)
    with pytest.raises(bp.UnsupportedModelError, match="custom density of `y`"):
        check_with(C)


def test_evidence_refuses_and_has_a_way_out():
    model = model_of(lambda: WRONG["no factorial"](pm.Exponential("rate")))
    with pytest.raises(bp.UnsupportedModelError, match="custom density of `y`"):
        bp.evidence(model, method="quadrature")
    as_it_stands = bp.evidence(model, method="quadrature", potentials={"y": "likelihood"})
    assert_evidence(as_it_stands, -stats.gamma(16, scale=1 / 7).logpdf(1) - 7)


def test_a_custom_probability_is_not_compared_with_a_density():
    def of(declare):
        return model_of(lambda: declare(pt.constant(2.0)))

    counts = of(RIGHT["poisson"])
    same = bp.compare({"a": counts, "b": of(lambda t: pm.Poisson("y", t, observed=COUNTS))})
    assert same.log_bayes_factor("a", "b") == pytest.approx(0, abs=1e-10)
    with pytest.raises(bp.IncomparableError, match="by a density"):
        bp.compare({"a": counts, "b": of(lambda t: pm.Normal("y", t, observed=COUNTS))})
