"""The lectures' remaining quantities. Expected values are from mpmath at 60 digits, or are fractions."""

import numpy as np
import pytest
from scipy import sparse, special, stats

import bayesproof as bp
from bayesproof import conjugate as cj
from bayesproof import estimators as est

X = [2.1, 3.4, 1.7, 2.9, 4.2]


def test_the_five_bernoulli_estimators():
    table = est.bernoulli_table(3, 10)
    np.testing.assert_allclose(table["estimate"], [0.3, 0.3, 4 / 11, 3 / 11, 4 / 12])
    np.testing.assert_allclose(
        (3 + table["added_ones"]) / (10 + table["added_ones"] + table["added_zeros"]), table["estimate"]
    )


def test_ml_map_and_bayes_predictives():
    table = est.estimator_table(cj.NormalMean(0.5, 2, 1.5**0.5), X, new=[3])
    np.testing.assert_allclose(table["mu"], [2.86, 2.6953488372093, 2.6953488372093])
    np.testing.assert_allclose(table["log_predictive"], [-1.12820442059209, -1.152608530922, -1.23306835709805])
    empty_bin = est.estimator_table(cj.BetaBernoulli(1, 1), cj.Tosses([0, 3, 7], [10, 7, 3]), new=[[1], [0], [1]])
    np.testing.assert_allclose(np.exp(empty_bin["log_predictive"]), [0, 0, 1 / 27])


def test_maximum_likelihood():
    np.testing.assert_allclose(est.gaussian_mle(X), [2.86, 0.8024, 1.003, -6.54432256018734])
    np.testing.assert_allclose(est.gaussian_score(X, 2, 1.5), [2.86666666666667, 0.0466666666666668])
    assert est.gaussian_mle(1e9 + np.array([-1.25, 0.5, 1.375, -0.75, 0.25, 1.125, -0.625]))[
        "variance"
    ] == pytest.approx(0.846938775510204)
    assert est.bernoulli_mle([True] * 47 + [False] * 53) == 0.47
    assert est.multinomial_mle(bp.models.lectures.MAIL)["urgent"] == pytest.approx(10 / 130)


def test_ml_is_the_least_divergence():
    np.testing.assert_allclose(est.least_kl(X, stats.norm, [0, 1])[0], [2.86, 0.8024**0.5], rtol=1e-6)
    (p,), divergence = est.least_kl([1, 0, 0, 0], stats.bernoulli, 0.5)
    assert (p, divergence) == pytest.approx((0.25, 0), abs=1e-6)


def test_a_prior_is_a_virtual_sample():
    prior = cj.NormalMean(0.5, 1.5**0.5, 1.5**0.5)
    assert est.virtual_sample(prior) == pytest.approx({"n": 1, "mean": 0.5})
    assert prior.update(X).mean == pytest.approx(np.mean([*X, 0.5]))
    assert est.virtual_sample(cj.BetaBernoulli(1.1, 1.1), "map") == pytest.approx({"ones": 0.1, "zeros": 0.1})


def test_reparameterisation_and_invariance():
    np.testing.assert_allclose(est.reparameterised(stats.uniform(-1, 3), np.log)([0.5, 1, 4]), [2 / 3, 1 / 3, 1 / 12])
    shift, stretch, at = (lambda y: y - 0.3), (lambda y: y / 2), [0.5, 1, 4]
    assert est.invariance_gap(est.location_prior, shift, at) < 1e-9 > est.invariance_gap(est.scale_prior, stretch, at)
    assert est.invariance_gap(est.location_prior, stretch, at) == pytest.approx(0.5)


def test_occams_razor_for_five_tosses():
    table = est.occam_coin(5)
    np.testing.assert_allclose(table["bayes_factor"][:3], [16 / 3, 16 / 15, 8 / 15])
    np.testing.assert_allclose(table["sequences"] @ table[["fair", "biased"]], 1)


def test_histograms():
    p, q = [5, 1, 2], [4, 0, 4]
    assert est.kl_divergence(p, q) == np.inf
    assert est.kl_divergence(q, p) == pytest.approx(0.235001814622868)
    assert est.kl_divergence(p, q, 1) == pytest.approx(0.0861588027805133)
    assert est.cross_entropy(p, q, 1) == pytest.approx(1.08108243535229)
    assert est.kl_divergence({"c": 4, "a": 4}, {"a": 5, "b": 1, "c": 2}) == pytest.approx(0.235001814622868)
    np.testing.assert_allclose(est.empty_bin_probability([0.1, 0.9], 3), [0.729, 0.001])


@pytest.mark.parametrize("pseudo_count", [0, 0.1])
def test_sparse_tables_give_every_pair(pseudo_count):
    counts = np.random.default_rng(0).poisson(1.5, (6, 5)) + np.eye(6, 5, dtype=int)
    shares = est.histogram(counts, pseudo_count)
    expected = special.rel_entr(shares[:, None], shares[:4]).sum(-1)
    np.testing.assert_allclose(
        est.kl_divergence(sparse.csr_matrix(counts), sparse.coo_array(counts[:4]), pseudo_count),
        expected,
        atol=1e-12,
    )


def test_variance_estimators_by_formula_and_by_simulation():
    assert [est.variance_risk(5, 2, ddof)["mse"] for ddof in (1, 0, -1)] == pytest.approx([2, 1.44, 4 / 3])

    def simulated(ddof):
        formulas = {"ML": lambda n: est.variance_risk(n, 2, ddof)}
        return est.sampling_distribution(
            {"ML": np.var}, stats.norm(0, 2**0.5), 2, [5, 20], formulas=formulas, random_seed=0
        )

    assert simulated(0).agrees
    assert not simulated(1).agrees


def test_unbiased_is_not_consistent():
    estimators = {
        "mean": np.mean,
        "first": lambda x: x[0],
        "smoothed": lambda x: (x.sum() + 1) / (len(x) + 2),
    }
    formulas = {
        "mean": lambda n: est.mean_risk(n, 0.21),
        "smoothed": lambda n: est.bernoulli_risk(n, 0.3, (1, 1)),
    }
    result = est.sampling_distribution(
        estimators,
        lambda rng, n: 1.0 * (rng.random(n) < 0.3),
        0.3,
        [4, 400],
        formulas=formulas,
        random_seed=0,
    )
    assert result.agrees
    assert result.miss_probability(0.1).loc[400].to_dict() == pytest.approx(
        {"first": 1, "mean": 0, "smoothed": 0}, abs=0.002
    )
