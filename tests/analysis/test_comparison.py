import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayesproof.models import coin
from scipy import integrate, stats

import bayesproof as bp
from tests.helpers import Y, basic, model_of


def test_the_lectures_coin():
    comparison = bp.compare({"biased": coin(), "fair": coin(prior=0.5)})
    assert np.exp(comparison.log_bayes_factor("biased", "fair")) == pytest.approx(0.611072669469702)
    assert comparison.table["probability"].to_dict() == pytest.approx(
        {"fair": 0.620704465385263, "biased": 0.379295534614737}
    )
    assert "1.64 times as probable under 'fair'" in comparison.interpretation


def test_models_pairs_and_evidences_mix():
    model = coin()
    entries = {
        "pair": (model, bp.sample(model, random_seed=0)),
        "model": coin(prior=0.5),
        "evidence": bp.evidence(model),
    }
    table = bp.compare(entries, method="bridge", random_seed=0).table
    assert table["method"].to_dict() == {"model": "exact", "pair": "bridge", "evidence": "exact"}
    assert table.loc["pair", "log_evidence"] == pytest.approx(-5.52545293913178, abs=4 * table.loc["pair", "se"])


@pytest.mark.parametrize("prior", [[3, 1], {"b": 0.25, "a": 0.75}, pd.Series({"b": 1, "a": 3})])
def test_prior_weights_and_errors_are_carried_through(prior):
    comparison = bp.compare(
        {"a": bp.Evidence(-1.0, 0.03, "bridge"), "b": bp.Evidence(-0.5, 0.04, "bridge")}, prior=prior
    )
    noisy = 0.5 + np.random.default_rng(0).normal(0, 0.05, 200_000)
    probability = 3 / (3 + np.exp(noisy))
    row = comparison.table.loc["a"]
    assert (row["probability"], row["probability_se"]) == pytest.approx(
        (probability.mean(), probability.std()), rel=0.01
    )
    assert comparison.table.loc["b", "log_bayes_factor_se"] == pytest.approx(0.05)


def rate_model(distribution):
    return model_of(lambda: distribution("y", pm.Gamma("m", 2, 1), observed=[1, 3]))


@pytest.mark.parametrize(
    ("a", "b", "match"),
    [
        (basic, lambda: basic(Y + 1), "different data"),
        (basic, lambda: basic(Y[:2]), "3 values.*2 values"),
        (coin, lambda: coin(141, 200), "250 trials against 341"),
        (lambda: bp.evidence(basic()), lambda: bp.evidence(basic(2 * Y)), "different data"),
        (
            lambda: rate_model(pm.Poisson),
            lambda: rate_model(pm.Exponential),
            "probability and the other by a density",
        ),
    ],
)
def test_different_data_are_refused(a, b, match):
    with pytest.raises(bp.IncomparableError, match=match):
        bp.compare({"a": a(), "b": b()})


def test_the_same_data_in_another_arrangement_are_accepted():
    def split():
        mu = pm.Normal("mu")
        pm.Normal("last", mu, 1, observed=Y[2])
        pm.Normal("first", mu, 1, observed=Y[1::-1])

    for a, b in ((basic(), model_of(split)), (coin(), bp.models.multinomial([141, 109]))):
        assert bp.compare({"a": a, "b": b}).log_bayes_factor("a", "b") == pytest.approx(0, abs=1e-10)


def scale_model(effect, power=-1):
    with pm.Model() as model:
        sd = pm.HalfFlat("sd")
        pm.Potential("invariant", power * pt.log(sd))
        pm.Normal("y", effect() * sd, sd, observed=Y)
    return model


def test_shared_improper_prior_gives_bayes_factors_only():
    models = {"null": scale_model(lambda: 0), "effect": scale_model(lambda: pm.Normal("delta"))}
    comparison = bp.compare(models, shared_improper=["sd"], potentials={"invariant": "prior"}, random_seed=0)
    t = stats.ttest_1samp(Y, 0).statistic
    marginal = integrate.quad(lambda delta: stats.norm.pdf(delta) * stats.nct.pdf(t, 2, delta * np.sqrt(3)), -8, 8)[0]
    error = comparison.log_bayes_factor("effect", "null") - np.log(marginal / stats.t.pdf(t, 2))
    assert abs(error) < 4 * comparison.log_bayes_factor_se("effect", "null") < 0.01
    assert comparison.table["log_evidence"].isna().all()
    with pytest.raises(bp.IncomparableError):
        _ = comparison.evidences


def test_an_improper_prior_must_really_be_shared():
    with pytest.raises(bp.IncomparableError, match="'b' has no improper prior on `mu`"):
        bp.compare({"a": basic(prior=lambda: pm.Flat("mu")), "b": basic()}, shared_improper=["mu"])
    models = {"a": scale_model(lambda: 0), "b": scale_model(lambda: 0, power=-2)}
    with pytest.raises(bp.IncomparableError, match="same improper prior"):
        bp.compare(models, shared_improper=["sd"], potentials={"invariant": "prior"})


def test_a_refusal_names_the_model():
    with pytest.raises(bp.ImproperPriorError, match="Model 'flat': `mu`"):
        bp.compare({"fine": basic(), "flat": basic(prior=lambda: pm.Flat("mu"))})


@pytest.mark.parametrize("prior", [[1], [1, -1], [0, 0], {"a": 1, "c": 1}])
def test_bad_prior(prior):
    with pytest.raises(bp.InputError, match="`prior`"):
        bp.compare({"a": basic(), "b": basic()}, prior=prior)


def test_names_stay_text_in_html():
    html = bp.compare({"<script>x</script>": coin(), "fair": coin(prior=0.5)})._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_a_total_that_only_one_model_must_predict_is_noted():
    counts = [12, 30, 18]
    fixed, free = bp.models.multinomial(counts), bp.models.poisson(counts)
    assert "'fixed' takes the total of the counts as known" in bp.compare({"fixed": fixed, "free": free}).notes[0]
    assert not bp.compare({"fixed": fixed, "other": bp.models.multinomial(counts, 2.0)}).notes


def test_predictions_to_average_may_be_a_series():
    comparison = bp.compare({"a": bp.models.coin(), "b": bp.models.coin(prior=0.5)})
    assert comparison.average(pd.Series({"b": 1.0, "a": 0.0})) == pytest.approx(comparison.table["probability"]["b"])
