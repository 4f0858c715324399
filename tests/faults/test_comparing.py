import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof.analysis.propriety import refuse_if_improper
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from tests.helpers import model_of

WITH_ZEROS = np.array([0.0, 0.0, 1.3, 0.4, 2.0])
POSITIVE = np.array([0.5, 1.3, 0.4, 2.0])


def exact(log_evidence, se=0.0, notes=()):
    return bp.Evidence(log_evidence, se, "exact", notes=notes)


def test_notes_are_printed_by_model():
    comparison = bp.compare({"a": exact(0, notes=("The draws lack a mode.",)), "b": exact(1)})
    assert "Model 'a': The draws lack a mode." in repr(comparison)
    assert "The draws lack a mode." in comparison._repr_html_()


def test_an_impossible_model_has_a_bayes_factor_of_zero(tmp_path):
    bp.save(tmp_path / "f.nc", bp.compare({"a": exact(-np.inf), "null": exact(-2, 0.1), "a + b": exact(-np.inf)}))
    comparison = bp.load(tmp_path / "f.nc").comparison
    assert comparison.table["probability"].to_dict() == {"null": 1, "a": 0, "a + b": 0}
    assert not comparison.table.isna().any(axis=None)
    assert comparison.log_bayes_factor("a", "null") == -np.inf
    assert "impossible under 'a'" in repr(comparison)
    assert comparison.inclusion().loc["a"].tolist() == pytest.approx([2 / 3, 0, -np.inf, 0.1])
    with pytest.raises(bp.IncomparableError, match="both"):
        comparison.log_bayes_factor("a", "a + b")
    with pytest.raises(bp.InputError, match="every model"):
        bp.compare({"a": exact(-np.inf), "b": exact(-np.inf)})


@pytest.mark.parametrize("columns", [["CD4+", "CD4"], ["null", "`null`"], ["a", "b", "a + b"]])
def test_columns_keep_their_names_as_terms(columns, tmp_path):
    rng = np.random.default_rng(0)
    predictors = pd.DataFrame(rng.normal(size=(12, len(columns))), columns=columns)
    rivals = bp.models.regression_test(predictors, rng.normal(size=12), subsets=True)
    assert len(rivals) == 2 ** len(columns)
    # Each term triples the evidence, so each has an inclusion Bayes factor of 3.
    rivals.update({name: exact(np.log(3) * len(model.coords["predictor"])) for name, model in rivals.items()})
    rivals.shared_improper = ()
    bp.save(tmp_path / "f.nc", bp.compare(rivals))
    found = bp.load(tmp_path / "f.nc").comparison.inclusion()["log_bayes_factor"]
    assert found.to_dict() == pytest.approx(dict.fromkeys(columns, np.log(3)))


def test_terms_are_read_from_a_users_own_names():
    comparison = bp.compare({name: exact(0) for name in ("CD4+ + age", "CD4+", "age+sex", "null")})
    assert comparison.inclusion()["probability"].to_dict() == pytest.approx({"CD4+": 0.5, "age": 0.5, "sex": 0.25})


def test_inclusion_errors_match_simulation():
    logs = np.array([0.0, -1.0, -0.5, -2.0])
    errors = np.array([0.01, 0.02, 0.03, 0.04])
    comparison = bp.compare(dict(zip(["a", "b", "a + b", "null"], map(exact, logs, errors), strict=True)))
    shares = special.softmax(np.random.default_rng(0).normal(logs, errors, (100_000, 4)), axis=1)
    expected = special.logit(shares @ [[1, 0], [0, 1], [1, 1], [0, 0]]).std(0)
    assert comparison.inclusion()["se"].tolist() == pytest.approx(expected, rel=0.01)


def test_many_evidences_take_little_memory():
    data = bp.evidence(bp.models.coin()).data
    gains = np.linspace(-3, 3, 15)
    evidences = {
        " + ".join(f"x{j}" for j in np.flatnonzero(has)) or "null": bp.Evidence(gains @ has, 0.01, "bridge", data=data)
        for has in product([0, 1], repeat=15)
    }
    tracemalloc.start()
    found = bp.compare(evidences).inclusion()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert found.loc[[f"x{j}" for j in range(15)], "log_bayes_factor"].tolist() == pytest.approx(gains)


def censored(lower=0, upper=None, y=WITH_ZEROS):
    pm.Censored("y", pm.Normal.dist(1, 1), lower, upper, observed=y)


def hurdle():
    pm.HurdleGamma("y", 0.6, 2, 1, observed=WITH_ZEROS)


def clipped():
    pm.CustomDist("y", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, np.inf), observed=WITH_ZEROS)


def censored_mixture():
    parts = [pm.Censored.dist(pm.Normal.dist(mu), 0, None) for mu in (0, 1)]
    pm.Mixture("y", [0.5, 0.5], parts, observed=WITH_ZEROS)


def censored_with_dims():
    pm.modelcontext(None).add_coord("row", range(5))
    pmd.Censored("y", pmd.Normal.dist(1, 1), lower=0, observed=pmd.as_xtensor(WITH_ZEROS, dims=["row"]), dims="row")


def plain():
    pm.Normal("y", 1, 1, observed=WITH_ZEROS)


@pytest.mark.parametrize("declare", [censored, hurdle, clipped, censored_mixture, censored_with_dims])
def test_point_masses_are_compared_only_with_point_masses(declare):
    with pytest.raises(bp.IncomparableError, match="probability to 2 and the second to 0"):
        bp.compare({"a": model_of(declare), "b": model_of(plain)})
    assert np.isfinite(bp.compare({"a": model_of(declare), "b": model_of(hurdle)}).log_bayes_factor("a", "b"))


def test_it_matters_which_values_have_point_masses():
    with pytest.raises(bp.IncomparableError, match="1 others"):
        bp.compare(
            {"a": model_of(lambda: censored(0.4, None, POSITIVE)), "b": model_of(lambda: censored(None, 2, POSITIVE))}
        )
    unreached = bp.compare({"a": model_of(lambda: censored(-1)), "b": model_of(plain)})
    assert unreached.log_bayes_factor("a", "b") == pytest.approx(0, abs=1e-12)


def test_data_inside_potentials_are_said_to_be_unseen():
    def hidden(y):
        return model_of(lambda: pm.Potential("fit", pm.logp(pm.Normal.dist(), y)))

    comparison = bp.compare({"y": hidden(POSITIVE), "log": hidden(np.log(POSITIVE))}, potentials={"fit": "likelihood"})
    assert "cannot be seen" in repr(comparison)


def against_transformed(values, log_jacobian):
    with pm.Model() as transformed:
        pm.Normal("z", observed=values)
        pm.Potential("jacobian", pt.as_tensor(log_jacobian))
    models = {"z": transformed, "y": model_of(lambda: pm.Normal("y", observed=POSITIVE))}
    return bp.compare(models, potentials={"jacobian": "likelihood"})


@pytest.mark.parametrize(
    ("values", "log_jacobian", "equivalent"),
    [
        (np.log(POSITIVE), -np.log(POSITIVE), stats.lognorm(1)),
        (np.log10(POSITIVE)[::-1], -np.log(POSITIVE * np.log(10)), stats.lognorm(np.log(10))),
        ((1 - POSITIVE) / 50, -4 * np.log(50), stats.norm(1, 50)),
    ],
)
def test_transformed_data_with_their_jacobian(values, log_jacobian, equivalent):
    expected = (equivalent.logpdf(POSITIVE) - stats.norm.logpdf(POSITIVE)).sum()
    assert against_transformed(values, log_jacobian).log_bayes_factor("z", "y") == pytest.approx(expected)
    with pytest.raises(bp.IncomparableError, match="unless it has the log Jacobian"):
        against_transformed(values, -log_jacobian)


def test_a_jacobian_does_not_excuse_other_data():
    with pytest.raises(bp.IncomparableError, match="different data"):
        against_transformed(np.log(POSITIVE) + np.array([0, 0, 0.1, 0]), -np.log(POSITIVE))


@pytest.mark.parametrize(
    ("y", "constrained"),
    [
        ([0.2, 0.3, 0.5], lambda y: pm.Dirichlet("y", [1, 2, 3], observed=y)),
        ([0.2, 0.3, -0.5], lambda y: pm.ZeroSumNormal("y", 1, observed=y)),
    ],
)
def test_densities_in_different_dimensions(y, constrained):
    rivals = {"plain": model_of(lambda: pm.Normal("y", observed=y)), "tied": model_of(lambda: constrained(y))}
    with pytest.raises(bp.IncomparableError, match="different dimensions"):
        bp.compare(rivals)


def test_the_same_successes_out_of_other_trials():
    rivals = {str(n): bp.models.binomial([1, 0, 3, 2], n) for n in ([5, 5, 10, 10], [10, 10, 5, 5])}
    with pytest.raises(bp.IncomparableError, match="other trials"):
        bp.compare(rivals)


COUNTS = np.random.default_rng(3).negative_binomial(1, 0.08, 60)
SPREAD = np.array([10.0, -8, 3, 15, -12, 6])
DOSES = np.array([0.5, 1, 2, 4, 8, 16])
IMPROPER_POSTERIORS = {
    "a plain far below the peak": lambda: pm.NegativeBinomial("y", 12, pm.HalfFlat("a"), observed=COUNTS),
    "separation": lambda: pm.Bernoulli("y", logit_p=pm.Flat("a"), observed=[0, 0, 0]),
    "too few data": lambda: pm.StudentT("y", 3, mu=pm.Flat("a"), sigma=pm.HalfFlat("b"), observed=[1, -1.5]),
    "a curve that tends to a line": lambda: pm.Normal(
        "y", pm.HalfFlat("a") * DOSES / (pm.HalfFlat("b") + DOSES), 0.05, observed=DOSES / (1 + DOSES)
    ),
    "the log of a scale": lambda: pm.StudentT("y", 9, sigma=(4 + pt.exp(pm.Flat("a"))) ** 0.5, observed=SPREAD),
    "the log of a funnel's scale": lambda: pm.Normal(
        "y", pm.Normal("effect", 1, pt.exp(pm.Flat("a")), shape=6), 2, observed=SPREAD
    ),
    "log odds": lambda: pm.ZeroInflatedPoisson("y", pm.math.invlogit(pm.Flat("a")), 4, observed=[0] * 12 + [3, 5, 4]),
    "a product": lambda: pm.Poisson("y", pm.HalfFlat("a") * pm.Beta("p", 1, 1), observed=[3, 5, 4]),
    "a product far below the peak": lambda: (
        pm.Normal("y", pm.Flat("a") * (strength := pm.Normal("strength")), observed=SPREAD),
        pm.Normal("x", strength, 0.1, observed=1),
    ),
    "a scale on tied data": lambda: pm.Normal("y", 1, pm.HalfFlat("a"), observed=[1, 1, 1]),
}


@pytest.mark.parametrize("name", IMPROPER_POSTERIORS)
def test_an_improper_posterior_has_no_bayes_factor(name):
    model = model_of(IMPROPER_POSTERIORS[name])
    with pytest.raises(bp.ImproperPriorError, match=r"posterior (of `a` )?is improper"):
        bp.compare({"one": model, "other": model}, shared_improper=sorted({"a", "b"} & set(model.named_vars)))


PROPER_POSTERIORS = {
    "large units": lambda: pm.Logistic("y", pm.Flat("a"), 1e9, observed=1e9 * SPREAD),
    "small units": lambda: pm.Cauchy("y", pm.Flat("a"), pm.HalfFlat("b"), observed=1e-12 * SPREAD),
    "a fall that soon overflows": lambda: pm.Poisson("y", pt.exp(pm.Flat("a") / 1e6), observed=[3, 1]),
    "a plain between walls": lambda: pm.Uniform("y", (a := pm.Flat("a")) - 1e6, a + 1e6, observed=SPREAD),
    "a funnel": lambda: pm.Normal(
        "y", pm.Normal("effect", pm.Flat("a"), pm.HalfFlat("b"), shape=6), 2, observed=SPREAD
    ),
    "a shape whose terms cancel": lambda: pm.Gamma("y", (a := pm.HalfFlat("a")), a, observed=DOSES),
    "a product": lambda: pm.Poisson("y", pm.HalfFlat("a") * pm.Beta("p", 1.5, 1), observed=[3, 5, 4]),
    "overlapping classes": lambda: pm.Bernoulli("y", logit_p=pm.Flat("a") * DOSES, observed=[0, 1, 0, 1, 1, 1]),
}


@pytest.mark.parametrize("name", PROPER_POSTERIORS)
def test_a_proper_posterior_is_let_through(name):
    assert refuse_if_improper(Density.of(Declared(model_of(PROPER_POSTERIORS[name]))), ["a", "b"]) is None


def test_a_posterior_that_is_only_just_proper():
    def of(mu):
        return model_of(lambda: pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=[1, -1.5]))

    comparison = bp.compare({"a": of(0), "b": of(1)}, shared_improper="sigma", random_seed=0)
    # The integral over sigma goes as one over the root of the sum of squares.
    error = comparison.log_bayes_factor("a", "b") - np.log(6.25 / 3.25) / 2
    assert abs(error) < 4 * comparison.log_bayes_factor_se("a", "b") + 1e-6


def test_a_point_mass_is_not_added_to_a_density():
    def of(continuous):
        return model_of(lambda: pm.Mixture("y", [0.4, 0.6], [pm.DiracDelta.dist(0.0), continuous], observed=WITH_ZEROS))

    truth = 2 * np.log(0.4) + (np.log(0.6) + stats.lognorm.logpdf(WITH_ZEROS[2:], 1)).sum()
    assert bp.evidence(of(pm.LogNormal.dist())).log_evidence == pytest.approx(truth)
    with pytest.raises(bp.UnsupportedModelError, match="At 0, the mixture `y` adds a probability to a density"):
        bp.evidence(of(pm.Normal.dist()))
