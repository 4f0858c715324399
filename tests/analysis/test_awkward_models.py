"""Small models on which other tools go wrong. Each stands for a kind of fault."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

import bayesproof as bp
from tests.helpers import BASIC_LOG_EVIDENCE, Y, assert_evidence, basic, model_of, tree

CLUSTERS = np.array([-4.1, -3.8, -4.4, 3.9, 4.2, 4.0])


def counts():
    pm.Binomial("k", 12, pm.Beta("p", 1, 1), observed=3)


def sequence():
    pm.Bernoulli("k", pm.Beta("p", 1, 1), observed=[1] * 3 + [0] * 9)


def ordered():
    mu = pm.Normal("mu", 0, 1, shape=3, transform=transforms.ordered, initval=[-1, 0, 1])
    pm.Normal("y", mu, 1, observed=[-1, 0, 1])


def indicators():
    z, mu = pm.Bernoulli("z", 0.5, shape=6), pm.Normal("mu", 0, 5, shape=2)
    pm.Normal("y", mu[z], 1, observed=CLUSTERS)


def copies():
    pm.Normal("y", pm.Normal("mu", 0, 1, shape=600), 1, observed=np.tile(Y[:, None], 600))


def imputed():
    with pytest.warns(pm.exceptions.ImputationWarning):
        return basic(np.append(Y, np.nan))


def wall(value):
    return lambda mu: pm.Potential("wall", pt.switch(mu > 1, value, 0.0))


CASES = {
    "counts": (lambda: model_of(counts), None, -2.564949),
    "sequence": (lambda: model_of(sequence), None, -7.958577),
    "half normal": (lambda: basic(prior=lambda: pm.HalfNormal("mu")), None, -3.890762),
    "prior cut by a Potential": (
        lambda: basic(extra=lambda mu: pm.Potential("cut", pt.switch(mu > 0, 0, -np.inf))),
        {"cut": "prior"},
        -3.890762,
    ),
    "prior cut by a transform": (
        lambda: basic(prior=lambda: pm.Normal("mu", transform=transforms.log, initval=1)),
        None,
        -3.890762,
    ),
    "ordered": (lambda: model_of(ordered), None, -3.374129),
    "simplex": (
        lambda: model_of(lambda: pm.Multinomial("k", 10, pm.Dirichlet("p", [2, 3]), observed=[7, 3])),
        None,
        -2.526728,
    ),
    "indicators": (lambda: model_of(indicators), None, -14.076285),
    "likelihood of zero": (lambda: basic(extra=wall(-np.inf)), {"wall": "likelihood"}, -4.284106),
    "no free variable": (lambda: basic(prior=lambda: 0), None, -3.646816),
    "imputed": (imputed, None, BASIC_LOG_EVIDENCE),
}


@pytest.mark.parametrize("name", CASES)
def test_value(name):
    build, potentials, truth = CASES[name]
    for method in ("auto", "bridge", "quadrature"):
        assert_evidence(bp.evidence(build(), method=method, potentials=potentials, random_seed=1), truth)


def test_counts_and_sequence_are_not_compared():
    with pytest.raises(bp.IncomparableError, match="binomial or multinomial coefficient"):
        bp.compare({"counts": model_of(counts), "sequence": model_of(sequence)})


@pytest.mark.parametrize("n", [2, 4])
@pytest.mark.slow
def test_lkj_priors_are_normalised(n):
    for declare in (
        lambda: pm.LKJCorr("c", n=n, eta=2),
        lambda: pm.LKJCholeskyCov("c", n=n, eta=2, sd_dist=pm.Exponential.dist(1)),
    ):
        assert_evidence(bp.evidence(model_of(declare), random_seed=2), 0)


@pytest.mark.parametrize("swapped_chains", [[], [0], [0, 1]])
def test_chains_that_keep_one_labelling(swapped_chains):
    rng = np.random.default_rng(3)
    precision = 3 + 1 / 25
    mu = CLUSTERS.reshape(2, 3).sum(1) / precision + rng.normal(size=(4, 1000, 2)) / np.sqrt(precision)
    z = np.tile([0, 0, 0, 1, 1, 1], (4, 1000, 1))
    mu[swapped_chains], z[swapped_chains] = mu[swapped_chains, :, ::-1], 1 - z[swapped_chains]
    assert_evidence(bp.evidence(model_of(indicators), tree(mu=mu, z=z), random_seed=3), -14.076285)


def test_six_hundred_copies_from_a_thousand_draws():
    model = model_of(copies)
    idata = bp.sample(model, draws=250, random_seed=4)
    assert_evidence(bp.evidence(model, idata, method="bridge", random_seed=4), -2528.978, truth_error=5e-4)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
def test_nan_density_is_refused_by_name(method):
    with pytest.raises(bp.InvalidDensityError, match="`wall`"):
        bp.evidence(basic(extra=wall(np.nan)), method=method, potentials={"wall": "likelihood"}, random_seed=5)


def test_renamed_copy():
    renamed = model_of(lambda: pm.Normal("data", pm.Normal("centre"), 1, observed=Y), name="copy")
    comparison = bp.compare({"a": basic(), "b": renamed})
    assert comparison.log_bayes_factor("a", "b") == pytest.approx(0, abs=1e-12)
    assert "neither" in comparison.interpretation


def test_flat_prior_is_refused_by_name():
    with pytest.raises(bp.ImproperPriorError, match="`mu`"):
        bp.evidence(basic(prior=lambda: pm.Flat("mu")))


def test_no_free_variable_has_no_error():
    assert bp.evidence(basic(prior=lambda: 0), method="bridge").se == 0


@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_draws_of_other_data_are_refused(method):
    idata = bp.sample(basic(Y + 0.05), random_seed=6)
    with pytest.raises(bp.BadDrawsError, match="not this model's"):
        bp.evidence(basic(), idata, method=method)


@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_huge_bayes_factors(method):
    def point(prior):
        return model_of(lambda: pm.Normal("y", prior(), 0.1, observed=[1.0]))

    pairs = {
        47.197390: (point(lambda: pm.Normal("mu")), point(lambda: 0)),
        20128.811: (bp.models.coin(600_000, 400_000), bp.models.coin(600_000, 400_000, prior=0.5)),
    }
    for truth, (free, fixed) in pairs.items():
        comparison = bp.compare({"free": free, "fixed": fixed}, method=method, random_seed=7)
        assert comparison.log_bayes_factor("free", "fixed") == pytest.approx(truth, abs=1e-3)
        assert comparison.table["probability"].tolist() == pytest.approx([1, 0])


def test_predictive():
    predictive = bp.exact(basic()).predictive["y"]
    assert (predictive.mean(), predictive.var()) == pytest.approx((0.25, 1.25))
