import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesproof as bp
from tests.helpers import BASIC_LOG_EVIDENCE, Y, assert_evidence, basic, model_of, tree


def flat_inside():
    pm.Normal("y", pm.GaussianRandomWalk("walk", init_dist=pm.Flat.dist(), steps=2), 1, observed=Y)


def jeffreys_by_potential():
    sd = pm.HalfFlat("sd")
    pm.Potential("jeffreys", -pt.log(sd))
    pm.Normal("y", 0, sd, observed=Y)


def flat_by_custom_density():
    pm.Normal("y", pm.CustomDist("mu", logp=lambda value: 0 * value), 1, observed=Y)


def constant_depends_on_a_parent():
    pm.CustomDist("x", pm.HalfNormal("sd"), logp=lambda value, sd: -0.5 * (value / sd) ** 2)


def custom_under_a_cut_parent():
    centre = pm.Normal("centre", transform=pm.distributions.transforms.Interval(0, 3))
    pm.CustomDist("x", centre, logp=lambda value, centre: -abs(value - centre) - np.log(2))


def likelihood_lacks_a_constant():
    pm.CustomDist("y", pm.Normal("mu"), logp=lambda value, mu: -0.5 * (value - mu) ** 2, observed=Y)


def clipped_prior():
    pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), -1, 1))


def minibatch():
    pm.Normal("y", pm.Normal("mu"), 1, observed=Y, total_size=30)


def random_potential():
    pm.Potential("noise", pm.Normal("mu") * pm.Normal.dist())


@pytest.mark.parametrize(
    ("declare", "potentials", "error", "match"),
    [
        (flat_inside, None, bp.ImproperPriorError, "`walk` has a Flat distribution inside"),
        (jeffreys_by_potential, None, bp.UnsupportedModelError, 'potentials={"jeffreys"'),
        (jeffreys_by_potential, {"jeffreys": "prior"}, bp.ImproperPriorError, "`sd`"),
        (jeffreys_by_potential, {"jeffreys": "likelihood"}, bp.ImproperPriorError, "`sd`"),
        (jeffreys_by_potential, {"jeffreys": "neither"}, bp.InputError, "neither"),
        (jeffreys_by_potential, {"typo": "prior"}, bp.InputError, "`typo`"),
        (flat_by_custom_density, None, bp.ImproperPriorError, "`mu`"),
        (constant_depends_on_a_parent, None, bp.UnsupportedModelError, "`x` has mass"),
        (custom_under_a_cut_parent, None, bp.UnsupportedModelError, "told apart from the mass of `centre`"),
        (likelihood_lacks_a_constant, None, bp.UnsupportedModelError, "`y` integrates to 2.51"),
        (clipped_prior, None, bp.UnsupportedModelError, "`x`.*point mass"),
        (minibatch, None, bp.UnsupportedModelError, "`y`.*total_size"),
        (random_potential, {"noise": "likelihood"}, bp.UnsupportedModelError, "random"),
    ],
)
def test_model_is_refused(declare, potentials, error, match):
    with pytest.raises(error, match=match):
        bp.evidence(model_of(declare), potentials=potentials, random_seed=0)


def test_a_potential_of_the_data_is_plainly_a_likelihood():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        y = pm.Normal("y", mu, 1, observed=Y[:2])
        pm.Potential("third", pm.logp(pm.Normal.dist(mu, 1), y[0] + 0.9))
    assert_evidence(bp.evidence(model, random_seed=0), BASIC_LOG_EVIDENCE)


def five_means():
    pm.Normal("y", pm.Normal("mu", shape=5), 1, observed=np.arange(1, 6))


def spoil(name, z):
    first = z[..., 0]
    if name == "inflated":
        first *= 1.3
    elif name == "deflated":
        first *= 0.75
    elif name == "shifted":
        first += 0.4
    elif name == "half missing":
        first[:] = np.abs(first)
    elif name == "one chain apart":
        first[0] += 2
    elif name == "drifting":
        first += np.linspace(-2, 2, first.shape[1])
    elif name == "stuck":
        first[:] = 0.3
    return z * np.sqrt(0.5) + np.arange(1, 6) / 2


@pytest.mark.parametrize(
    "fault", ["inflated", "deflated", "shifted", "half missing", "one chain apart", "drifting", "stuck"]
)
def test_draws_that_are_not_the_posteriors(fault):
    draws = spoil(fault, np.random.default_rng(0).normal(size=(4, 1000, 5)))
    with pytest.raises(bp.BadDrawsError, match=r"`mu\[0\]`") as caught:
        bp.evidence(model_of(five_means), tree(mu=draws), method="bridge", random_seed=0)
    assert fault == "stuck" or isinstance(caught.value.estimate, bp.Evidence)


def test_unspoilt_draws_pass_the_same_checks():
    draws = spoil("none", np.random.default_rng(0).normal(size=(4, 1000, 5)))
    evidence = bp.evidence(model_of(five_means), tree(mu=draws), method="bridge", random_seed=0)
    assert_evidence(evidence, stats.norm.logpdf(np.arange(1, 6), 0, np.sqrt(2)).sum())


def test_draws_of_a_model_with_another_prior():
    idata = bp.sample(basic(prior=lambda: pm.Normal("mu", 0, 1.2)), random_seed=0)
    with pytest.raises(bp.BadDrawsError, match="not this model's"):
        bp.evidence(basic(), idata, method="bridge")


@pytest.mark.parametrize(
    ("idata", "error", "match"),
    [
        (tree(other=np.zeros((4, 100))), bp.BadDrawsError, "lack the free variable `mu`"),
        (tree(mu=np.zeros((4, 100, 2))), bp.BadDrawsError, "shape"),
        (tree(mu=np.full((4, 100), np.nan)), bp.BadDrawsError, "NaN"),
        (tree(mu=np.linspace(-1, 1, 20).reshape(2, 10)), bp.BadDrawsError, "too few"),
        ({"mu": np.zeros(4)}, bp.InputError, "DataTree"),
    ],
)
def test_unusable_draws(idata, error, match):
    with pytest.raises(error, match=match):
        bp.evidence(basic(), idata, method="bridge")


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"method": "best"}, "`method`"),
        ({"target_se": -1}, "`target_se`"),
        ({"proposal": "x"}, "`proposal`"),
        ({"random_seed": -1}, "`random_seed`"),
    ],
)
def test_bad_options(options, match):
    with pytest.raises(bp.InputError, match=match):
        bp.evidence(basic(), **options)


def test_size_limits():
    with pytest.raises(bp.InputError, match="up to 3 parameters"):
        bp.evidence(model_of(five_means), method="quadrature")
    with pytest.raises(bp.InputError, match="up to 20,000 parameters"):
        bp.evidence(model_of(lambda: pm.Laplace("x", 0, 1, shape=20_001)))


def observed(distribution, *parameters, data):
    return model_of(lambda: distribution("y", *(p() if callable(p) else p for p in parameters), observed=data()))


def rate():
    return pm.Gamma("rate", 2, 1)


@pytest.mark.parametrize("call", [bp.exact, bp.evidence, bp.sample, bp.verify])
@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda: observed(pm.Poisson, rate, data=lambda: [2, -1]), r"`y`.*-1 at position 1"),
        (
            lambda: observed(pm.Poisson, rate, data=lambda: pm.Data("x", [2, 1.7])),
            r"`y` must hold whole numbers.*1\.7",
        ),
        (
            lambda: observed(pm.Poisson, rate, data=lambda: pm.Data("x", np.array([3_000_000_000]))),
            r"2\*\*31",
        ),
        (
            lambda: observed(pm.Binomial, 5, lambda: pm.Beta("p", 1, 1), data=lambda: [2, 7]),
            r"`y`.*7 at position 1",
        ),
        (lambda: basic(np.array([1, np.inf])), "`y` must be finite"),
        (lambda: basic(prior=lambda: pm.Normal("mu", 0, -1)), r"`mu`.*sigma > 0"),
        (lambda: basic(prior=lambda: pm.Normal("mu") * np.array([1, np.nan, 1])), "`y`.*NaN"),
        (lambda: None, "`model`"),
    ],
)
def test_bad_data_are_named(call, build, match):
    with pytest.raises(bp.InputError, match=match):
        call(build())
