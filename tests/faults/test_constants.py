import numpy as np
import pymc as pm
import pytest
from pymc.distributions import multivariate, transforms
from pymc.logprob.abstract import _logprob
from scipy import sparse, stats

import bayesproof as bp
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from tests.helpers import Y, assert_evidence, model_of

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
CAR_CONSTANT = (np.log(2) - 3 * np.log(2 * np.pi)) / 2


@pytest.fixture
def shift_logp():
    """Stand in for another version of PyMC, whose log density differs by `change(value)`."""
    originals = {}

    def shift(kind, change):
        original = originals.setdefault(kind, _logprob.dispatch(kind))
        _logprob.register(kind)(lambda op, values, *a, **k: original(op, values, *a, **k) + change(values[0]))

    yield shift
    for kind, original in originals.items():
        _logprob.register(kind)(original)


def constants(declare):
    return audit(Declared(model_of(declare)), None).constants


def lkj_corr():
    pm.LKJCorr("x", n=3, eta=2)


def lkj_with_random_eta():
    pm.LKJCorr("x", n=5, eta=pm.Gamma("eta", 3, 1))


def lkj_cov():
    pm.LKJCholeskyCov("x", n=4, eta=1.5, sd_dist=pm.Exponential.dist(pm.Gamma("rate", 2, 1)))


@pytest.mark.parametrize(
    ("declare", "kind"),
    [
        (lkj_corr, multivariate.LKJCorrRV),
        (lkj_with_random_eta, multivariate.LKJCorrRV),
        (lkj_cov, multivariate._LKJCholeskyCovRV),
    ],
)
def test_a_constant_is_added_only_if_it_is_missing(declare, kind, shift_logp):
    assert constants(declare) == {}
    shift_logp(kind, lambda value: 1.3547)
    assert constants(declare) == {"x": pytest.approx(-1.3547)}


@pytest.mark.parametrize("shift", [0, -0.7])
def test_an_observed_correlation(shift, shift_logp):
    shift_logp(multivariate.LKJCorrRV, lambda value: shift)
    model = model_of(lambda: pm.LKJCorr("x", n=2, eta=3, observed=np.linalg.cholesky([[1, 0.4], [0.4, 1]])))
    assert bp.evidence(model).log_evidence == pytest.approx(stats.beta(3, 3, -1, 2).logpdf(0.4))


@pytest.mark.parametrize("shift", [0, CAR_CONSTANT])
@pytest.mark.parametrize(("data", "matrix"), [(Y, np.array), (Y, sparse.csr_matrix), (np.stack([Y, -2 * Y]), np.array)])
def test_an_observed_car_is_a_normal(data, matrix, shift, shift_logp):
    shift_logp(multivariate.CARRV, lambda value: shift)
    found = bp.evidence(model_of(lambda: pm.CAR("y", np.zeros(3), matrix(PATH), 0.5, 2, observed=data)))
    covariance = np.linalg.inv(2 * (np.diag(PATH.sum(1)) - 0.5 * PATH))
    assert found.log_evidence == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(data).sum())
    assert any("constant" in note for note in found.notes) == (shift == 0)


def test_a_density_of_the_wrong_shape_is_not_mended_by_a_constant(shift_logp):
    shift_logp(multivariate.LKJCorrRV, lambda value: value[-1, -1])
    found = bp.evidence(model_of(lambda: pm.LKJCorr("x", n=2, eta=2)), method="quadrature")
    assert_evidence(found, 0)
    assert "not of the shape of a true LKJCorr" in repr(found)
    with pytest.raises(bp.UnsupportedModelError, match="No constant can mend"):
        constants(lkj_with_random_eta)


def mixed_zero_sums():
    pm.Mixture("x", [0.5, 0.5], [pm.ZeroSumNormal.dist(sd, shape=3) for sd in (1, 2)])


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Dirichlet("x", [1, 2, 3], default_transform=transforms.logodds),
        lambda: pm.StickBreakingWeights("x", 2, 3, default_transform=transforms.log),
        lambda: pm.ZeroSumNormal(
            "x", shape=(3, 3), n_zerosum_axes=2, default_transform=transforms.ZeroSumTransform([-1])
        ),
        lambda: pm.LKJCorr("x", n=3, eta=2, default_transform=transforms.Interval(-2, 2)),
        mixed_zero_sums,
    ],
)
def test_a_transform_that_leaves_the_support_is_refused(declare):
    with pytest.raises(bp.UnsupportedModelError, match=r"`x`.*does not keep to"):
        bp.evidence(model_of(declare))


@pytest.mark.filterwarnings("ignore:The sum_to_1")
def test_another_transform_onto_the_support_is_measured():
    model = model_of(lambda: pm.Dirichlet("x", [4, 5, 6], default_transform=transforms.sum_to_1))
    assert "x" in audit(Declared(model), None).unnormalised
