"""An error that is planted in any rewrite must be caught, and the answer must then come from a plainer density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof.bridge import folding
from bayesproof.errors import MismatchError
from bayesproof.graph import compiled, discrete, reduction, stable, structure, symmetry, walls
from bayesproof.graph.certificate import certify, certify_at
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.dependence import Span
from bayesproof.graph.recognition import network
from bayesproof.graph.reference import judge
from bayesproof.graph.rewrites import Rewrite
from tests.faults import test_density as awkward
from tests.helpers import BASIC_LOG_EVIDENCE, Y, assert_evidence, basic, model_of


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    """Code with a planted error must not serve another test."""
    monkeypatch.setattr(compiled, "_cache", type(compiled._cache)())


def assert_mended(declare, rewrite, **options):
    with pm.Model() as model:
        truth = declare()
    evidence = bp.evidence(model, random_seed=0, progressbar=False, **options)
    assert_evidence(evidence, truth, max_se=0.05, truth_error=6e-5)
    assert any(f"without {rewrite.value}" in note for note in evidence.notes), evidence.notes


def log_quad(function, low, high):
    return np.log(integrate.quad(function, low, high, epsabs=0, limit=200)[0])


def test_a_sum_that_misreads_dependence(monkeypatch):
    true_spans = discrete.spans
    monkeypatch.setattr(discrete, "spans", lambda *given: [Span(s.first, s.first) for s in true_spans(*given)])
    assert_mended(awkward.levels_either_side_of_a_switch, Rewrite.SUMS)


def test_a_sum_that_lacks_a_state(monkeypatch):
    monkeypatch.setattr(discrete, "_support", lambda declared, free: np.arange(3))
    model = basic(prior=lambda: pm.DiscreteUniform("k", 0, 3) + pm.Normal("mu"))
    with pytest.raises(MismatchError):
        certify(Density.of(Declared(model)))


def test_statistics_with_a_wrong_constant(monkeypatch):
    def declare():
        y = np.tile(Y, 100)
        pm.Normal("y", pm.Normal("mu"), 1, observed=y)
        return stats.multivariate_normal.logpdf(y, cov=np.eye(300) + 1)

    monkeypatch.setattr(reduction, "LOG_2PI", 1.8378)
    assert_mended(declare, Rewrite.STATISTICS, method="bridge")


@pytest.mark.parametrize("method", ["bridge", "quadrature"])
def test_statistics_that_drop_a_condition(monkeypatch, method):
    monkeypatch.setattr(reduction._Reducer, "condition", lambda self, holds: np.True_)
    assert_mended(awkward.a_probability_with_no_events, Rewrite.STATISTICS, method=method)


def test_a_stable_log_that_assumes_a_sign(monkeypatch):
    true_product = stable._product

    def product(*factors):
        parts = true_product(*factors)
        return parts and stable._Factored(parts.log if parts.rest is None else parts.log + pt.log(parts.rest))

    monkeypatch.setattr(stable, "_product", product)
    assert_mended(awkward.the_square_of_a_product, Rewrite.STABLE_LOGS)
    idata = bp.sample(model_of(awkward.the_square_of_a_product), chains=1, random_seed=0)
    assert "without stable logs" in idata["posterior"].attrs["changes"]


def test_coordinates_with_a_wrong_jacobian(monkeypatch):
    def declare():
        pm.Poisson("y", pm.Gamma("rate", 0.5, 1), observed=0)
        return -0.5 * np.log(2)

    true_change = Density.changed
    monkeypatch.setattr(
        Density, "changed", lambda self, a, b, jacobian, *rest: true_change(self, a, b, jacobian + 1e-3, *rest)
    )
    assert_mended(declare, Rewrite.COORDINATES, method="bridge")


def test_coordinates_that_do_not_reach_all_the_mass(monkeypatch):
    density = Density.of(Declared(basic()))
    rows = np.random.default_rng(0).uniform(-0.4, 1, (100, 1))
    cut, rows = walls._stretched(density, np.array([-0.5]), np.array([np.nan]), rows)
    with pytest.raises(MismatchError, match="ours is -inf"):
        certify(cut, rows)


def squared(extra=lambda x: None):
    x = pm.Normal("x", 0, 3, initval=3)
    pm.Normal("y", x**2, 0.5, observed=9.0)
    extra(x)
    return log_quad(lambda x: 2 * stats.norm.pdf(x, 0, 3) * stats.norm.pdf(9, x**2, 0.5), 2, 4)


def test_a_relabelling_that_is_counted_twice(monkeypatch):
    def doubled(inner, group, *rest):
        return folding.fold_group(inner, [*group, *group], *rest)

    monkeypatch.setattr(symmetry, "fold_group", doubled)
    assert_mended(squared, Rewrite.RELABELLING)


def test_a_symmetry_that_holds_only_near_the_draws():
    model = model_of(lambda: squared(lambda x: pm.Potential("far", pt.switch((x > -2) & (x < -0.5), 1.0, 0.0))))
    density, rng = Density.of(Declared(model)), np.random.default_rng(0)
    folded = symmetry.fold(density, 3 + 0.08 * rng.standard_normal((4, 200, 1)))
    both = density.compiled(np.array([[1.0], [-1.0]]))[0]
    assert folded.target.evaluate(np.array([[1.0]]))[0][0] == pytest.approx(special.logsumexp(both))


def test_cached_code_of_another_model(monkeypatch):
    def declare():
        pm.Normal("y", pm.Normal("mu"), 1, observed=Y)
        return BASIC_LOG_EVIDENCE

    true_init = structure.Structure.__init__

    def same_key(self, *arguments):
        true_init(self, *arguments)
        self.key = "every model"

    monkeypatch.setattr(structure.Structure, "__init__", same_key)
    bp.evidence(basic(prior=lambda: -pm.Normal("mu")), method="bridge", random_seed=0)
    assert_mended(declare, Rewrite.CACHE, method="bridge")


def test_a_closed_form_that_holds_only_near_the_posterior(monkeypatch):
    monkeypatch.setattr(network.Network, "_read_potential", lambda *arguments: None)
    model = basic(extra=lambda mu: pm.Potential("far", pt.switch(mu < -2.5, 20.0, 0.0)))
    with pytest.raises(bp.NotConjugateError, match="does not reproduce"):
        bp.exact(model)


def test_a_model_that_no_density_matches_is_refused():
    class Drifting(Op):
        itypes = otypes = (pt.dscalar,)
        calls = 0

        def perform(self, node, inputs, outputs):
            self.calls += 1
            outputs[0][0] = np.asarray(1e-4 * (self.calls % 97))

        def pullback(self, inputs, outputs, cotangents):
            return [pt.zeros(())]

    with pytest.raises(MismatchError, match="same value each time"):
        bp.sample(basic(extra=lambda mu: pm.Potential("noise", Drifting()(mu))), draws=50, random_seed=0)


def test_digits_that_the_model_loses_to_underflow_are_no_difference():
    density = Density.of(Declared(model_of(lambda: pm.Gamma("rate", 0.01, 1))))
    rows = np.linspace(-750, -730, 41)[:, None]
    assert np.abs(np.log(np.exp(rows[20:])) - rows[20:]).max() > 1e-4
    certify_at(density, rows, rows[:1] + 745)


@pytest.mark.parametrize(
    ("claimed", "is_plain", "differs"), [(-900, False, True), (-900, True, False), (-3, True, True)]
)
def test_the_plainest_density_may_differ_only_where_there_is_no_mass(claimed, is_plain, differs):
    x = pt.scalar()
    rows, claims = {x: np.array([1.0, -1.0])}, np.array([-1.0, claimed])
    verdict = judge(pt.switch(x > 0, -x, -np.inf), {}, rows, claims, is_plain=is_plain)
    assert (verdict.difference == 1) == differs
