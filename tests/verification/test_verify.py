import json

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesproof as bp
from bayesproof import models
from tests.helpers import BASIC_LOG_EVIDENCE, Y, basic, model_of, tree

COIN = -np.log(251)


def failed(report):
    return set(report.table.loc[report.table["status"] == "fail", "check"])


@pytest.mark.parametrize(
    "name",
    [n for n in models.LECTURES | models.NON_CONJUGATE if "degree" not in n or n.endswith("n8_degree2")],
)
def test_shipped_model(name):
    bp.verify((models.LECTURES | models.NON_CONJUGATE)[name].build(), false_alarm_rate=1e-4, random_seed=0).assert_ok()


def test_a_report_has_every_kind_of_row():
    table = bp.verify(models.LECTURES["normal_gamma"].build(), random_seed=0).table
    kinds = {
        "identity",
        "log evidence",
        "mean",
        "sd",
        "5% quantile",
        "largest CDF gap",
        "spread correlation",
        "predictive density",
    }
    assert kinds <= set(table["check"])
    assert np.isfinite(table[["exact", "sampled", "mc_error", "detectable"]].to_numpy()).all()


def preliz_beta(a, b):
    return pytest.importorskip("preliz").Beta(a, b)


def beta_function(a, b):
    return lambda theta: (a - 1) * np.log(theta) + (b - 1) * np.log1p(-theta) - special.betaln(a, b)


@pytest.mark.parametrize("beta", [stats.beta, pm.Beta.dist, preliz_beta, beta_function])
def test_kinds_of_claim_and_a_relative_error_of_1e_7(beta):
    def report(a, log_evidence=COIN):
        return bp.verify(models.coin(), bp.Solution({"theta": beta(a, 110)}, log_evidence), random_seed=0)

    report(142).assert_ok()
    assert failed(report(142 * (1 + 1e-7))) >= {"identity"}
    assert failed(report(142, COIN * (1 + 1e-7))) == {"log evidence"}


@pytest.mark.parametrize(
    "log_density",
    [lambda mu: stats.norm.logpdf(mu, 0.25, 0.5), lambda point: stats.norm.logpdf(point["mu"], 0.25, 0.5)],
)
def test_a_joint_density_by_keywords_or_by_dict(log_density):
    bp.verify(
        basic(),
        bp.Solution(log_density=log_density, log_evidence=stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + 1)),
        random_seed=0,
    ).assert_ok()


def test_the_diagnosis_names_the_parameter():
    report = bp.verify(
        models.poisson([3, 0, 2], (2, 0.5)),
        bp.Solution({"lam": stats.gamma(7, scale=1 / 2.5)}),
        random_seed=0,
    )
    assert "rate should be 3.5, got 2.5" in str(report.diagnosis[0])
    with pytest.raises(AssertionError, match="n − 1 for n"):
        report.assert_ok()


def normal_gamma():
    return models.LECTURES["normal_gamma"].build()


def test_right_marginals_with_the_wrong_dependence():
    marginals = bp.exact(normal_gamma()).posterior
    alone = bp.verify(normal_gamma(), bp.Solution(marginals), random_seed=0)
    assert alone.verdict == "pass"
    assert "dependence" in alone.notes[-1]
    independent = bp.Solution(
        marginals, log_density=lambda mu, tau: marginals["mu"].logpdf(mu) + marginals["tau"].logpdf(tau)
    )
    assert failed(bp.verify(normal_gamma(), independent, random_seed=0)) == {"identity"}


def test_wrong_draws_fail():
    rng, exact = np.random.default_rng(0), bp.exact(normal_gamma())
    draws = {name: values.reshape(4, 1000) for name, values in exact.draw(4000, rng).items()}
    assert bp.verify(normal_gamma(), idata=tree(**draws), random_seed=0).verdict == "pass"
    assert "mean" in failed(bp.verify(normal_gamma(), idata=tree(**draws | {"mu": draws["mu"] + 0.06}), random_seed=0))
    assert "sd" in failed(
        bp.verify(normal_gamma(), idata=tree(**draws | {"mu": 1.15 * draws["mu"] - 0.15 * 2.69}), random_seed=0)
    )
    shuffled = draws | {"mu": rng.permuted(draws["mu"], axis=1)}
    assert "spread correlation" in failed(bp.verify(normal_gamma(), idata=tree(**shuffled), random_seed=0))


def test_the_wrong_model_fails():
    assert bp.verify(basic(prior=lambda: pm.Normal("mu", 0, 1.01)), bp.exact(basic()), random_seed=0).verdict == "fail"
    assert bp.verify(basic(), idata=bp.sample(basic(Y + 0.01), random_seed=0), random_seed=0).verdict == "fail"


@pytest.mark.parametrize("fault", ["short", "slow", "apart"])
def test_untrustworthy_draws_are_inconclusive(fault):
    z = np.random.default_rng(0).normal(size=(4, 1000))
    z = {"short": z[:, :10], "slow": np.repeat(z[:, :10], 100, axis=1), "apart": z + np.c_[[-1, 1, 0, 0]]}[fault]
    assert bp.verify(basic(), idata=tree(mu=0.25 + 0.5 * z), random_seed=0).verdict == "inconclusive"


def test_false_alarms_are_controlled_for_the_whole_report():
    model = models.binomial(np.arange(40) % 9, 10, pooled=False)
    exact, rng = bp.exact(model), np.random.default_rng(0)
    claim = bp.Solution(exact.posterior)
    reports = [
        bp.verify(
            model,
            claim,
            idata=tree(theta=exact.draw(2000, rng)["theta"].reshape(2, 1000, 40)),
            false_alarm_rate=0.1,
            random_seed=rng,
        )
        for _ in range(20)
    ]
    assert sum(report.verdict == "fail" for report in reports) <= 6


@pytest.mark.parametrize(
    ("part", "right", "wrong"),
    [
        ("log_evidence", stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + 1), BASIC_LOG_EVIDENCE + 1e-5),
        ("predictive", {"y": stats.norm(0.25, 1.25**0.5)}, {"y": stats.norm(0.25, 1.25)}),
        ("map", {"mu": 0.25}, {"mu": 1 / 3}),
    ],
)
@pytest.mark.parametrize("is_recognised", [True, False])
def test_partial_claims(part, right, wrong, is_recognised):
    model = basic() if is_recognised else basic(prior=lambda: pm.SkewNormal("mu", alpha=0))
    passed = bp.verify(model, bp.Solution(**{part: right}), random_seed=0)
    passed.assert_ok()
    assert "the posterior of `mu`" in passed.notes[-1]
    assert bp.verify(model, bp.Solution(**{part: wrong}), random_seed=0).diagnosis[0].part == part.replace(
        "log_evidence", "constant"
    )


def test_one_marginal_of_a_family_that_we_do_not_know():
    def declare():
        pm.Normal("y", pm.SkewNormal("a", alpha=0) + pm.Normal("b"), 1, observed=1.5)

    bp.verify(model_of(declare), bp.Solution({"a": stats.norm(0.5, (2 / 3) ** 0.5)}), random_seed=0).assert_ok()
    finding = bp.verify(
        model_of(declare), bp.Solution({"a": stats.norm(0.501, (2 / 3) ** 0.5)}), random_seed=0
    ).diagnosis[0]
    assert (finding.parameter, finding.right) == ("mean", pytest.approx(0.5, abs=1e-5))


def test_an_evidence_claimed_under_an_improper_prior_fails():
    report = bp.verify(basic(prior=lambda: pm.Flat("mu")), bp.Solution(log_evidence=-3.1), random_seed=0)
    assert report.verdict == "fail"
    assert "improper" in report.diagnosis[0].text


def test_no_closed_form_names_the_method_and_can_fail():
    model = models.coin(prior=pm.LogitNormal.dist(0, 1))
    report = bp.verify(model, random_seed=0)
    assert "quadrature" in report.notes[-1]
    assert (
        bp.verify(model, idata=tree(theta=np.random.default_rng(0).beta(145, 110, (4, 1000))), random_seed=0).verdict
        == "fail"
    )


@pytest.mark.parametrize(
    ("claim", "match"),
    [
        (bp.Solution(), "empty"),
        (bp.Solution({"m": stats.norm()}), "`m`"),
        (bp.Solution({"mu": stats.norm}), "frozen"),
        (bp.Solution({"mu": stats.norm([0, 1])}), "shape"),
        ({"mu": stats.norm()}, "Solution"),
    ],
)
def test_claims_that_make_no_sense(claim, match):
    with pytest.raises(bp.InputError, match=match):
        bp.verify(basic(), claim)


def test_exports_keep_names_as_text(tmp_path):
    name = "<img src=x onerror=alert(1)>$a^$"
    report = bp.verify(basic(prior=lambda: pm.Normal(name)), bp.Solution({name: stats.norm(0.3, 0.5)}), random_seed=0)
    assert json.loads(report.to_json())["diagnosis"][0]["right"] == pytest.approx(0.25)
    assert report.to_pandas().equals(report.table)
    page = report.to_html(tmp_path / "page.html")
    assert "<img src=x" not in page
    assert "&lt;img src=x" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "http" not in page.replace("data:image", "").partition("base64")[0]
