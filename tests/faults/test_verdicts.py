"""Claims in the forms that people write, right and wrong."""

import math
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from bayesproof import models
from bayesproof.cli import main
from tests.helpers import Y, basic, model_of, tree


def verify(model, idata=None, **parts):
    return bp.verify(model, bp.Solution(**parts), idata=idata, random_seed=0, progressbar=False)


def coin():
    """Its posterior is Beta(7, 4)."""
    return models.coin(5, 2, (2, 2))


def unrecognised():
    """Its posterior is Normal(0.25, 0.5)."""
    return basic(prior=lambda: pm.SkewNormal("mu", alpha=0))


def kernel(t):
    return np.log(840 * t**6 * (1 - t) ** 3)


@pytest.mark.parametrize(
    ("build", "name", "right"),
    [(coin, "theta", kernel), (unrecognised, "mu", stats.norm(0.25, 0.5).logpdf)],
)
@pytest.mark.parametrize("is_joint", [False, True])
def test_a_function_must_have_the_right_constant(build, name, right, is_joint):
    def report(shift):
        def function(t):
            return right(t) + shift

        return verify(build(), log_density=function) if is_joint else verify(build(), posterior={name: function})

    report(0).assert_ok()
    for shift in (100, -1e-4):
        wrong = report(shift)
        assert wrong.verdict == "fail"
        assert (wrong.diagnosis[0].part, wrong.diagnosis[0].got) == ("constant", pytest.approx(shift, rel=1e-3))


def test_slips_in_a_density_and_in_the_evidence_do_not_cancel():
    evidence = stats.betabinom.logpmf(5, 7, 2, 2)
    assert verify(coin(), log_density=lambda theta: kernel(theta) + 3, log_evidence=evidence - 3).verdict == "fail"


@pytest.mark.parametrize("part", ["posterior", "log_density"])
def test_a_derivation_must_have_the_right_constant(part):
    def verdict(shift):
        def derive(x, a, b):
            def function(lam):
                return stats.gamma.logpdf(lam, a + x.sum(), scale=1 / (b + len(x))) + shift

            return bp.Solution(**{part: {"lam": function} if part == "posterior" else function})

        return bp.check_derivation(lambda x, a, b: models.poisson(x, (a, b)), derive, cases=4, random_seed=0).verdict

    assert (verdict(0), verdict(100)) == ("pass", "fail")


def test_a_formula_is_not_asked_about_values_outside_the_support():
    verify(coin(), posterior={"theta": lambda t: math.log(840 * t**6 * (1 - t) ** 3)}).assert_ok()
    rate = models.poisson([3, 1], (1, 1))
    verify(rate, posterior={"lam": lambda x: np.log(3**5 / 24 * x**4 * np.exp(-3 * x))}).assert_ok()


def test_a_marginal_function_is_decided_by_quadrature():
    y = np.random.default_rng(0).normal(1, 2, 40)

    def claim(n):
        def unnormalised(mu):
            return stats.norm.logpdf(mu, 0, 3) - (2 + n / 2) * np.log((1 + ((y - mu) ** 2).sum() / 2) / 50)

        mass = integrate.quad(lambda mu: np.exp(unnormalised(mu)), -9, 11, points=[1], epsabs=0, epsrel=1e-12)[0]
        return {"mu": lambda mu: unnormalised(mu) - np.log(mass)}

    model = model_of(lambda: pm.Normal("y", pm.Normal("mu", 0, 3), tau=pm.Gamma("tau", 2, 1), observed=y))
    verify(model, posterior=claim(40)).assert_ok()
    table = verify(model, posterior=claim(39)).table
    assert set(table.loc[table["status"] == "fail", "against"]) == {"quadrature"}


@pytest.mark.parametrize("centre", [2, -3.1])
def test_an_angle_may_be_claimed_on_any_turn(centre):
    model = model_of(lambda: pm.VonMises("x", pm.VonMises("mu", centre, 1), 2, observed=centre))
    for claimed in (stats.vonmises(3, loc=centre), stats.vonmises(3, centre + 2 * np.pi), pm.VonMises.dist(centre, 3)):
        verify(model, posterior={"mu": claimed}).assert_ok()
    verify(model, map={"mu": centre + 2 * np.pi}).assert_ok()
    assert verify(model, posterior={"mu": stats.vonmises(3.01, loc=centre)}).verdict == "fail"


@pytest.mark.parametrize(("centre", "kappa"), [(3, 2), (-1, 0.2), (3.1, 30)])
def test_an_angle_among_other_variables(centre, kappa):
    with pm.Model() as model:
        mu = pm.VonMises("mu", pm.Data("centre", float(centre)), 1)
        pm.VonMises("x", mu, pm.Data("kappa", float(kappa)), observed=model["centre"])
        pm.Normal("b", pm.math.cos(mu))
    verify(model, posterior={"mu": stats.vonmises(1 + kappa, centre)}).assert_ok()
    assert verify(model, posterior={"mu": stats.vonmises(1 + kappa, centre + 0.002)}).verdict == "fail"


def test_the_sd_of_the_draws_is_their_own():
    draws = np.random.default_rng(0).normal(0.25, 0.5, (4, 1000))
    table = verify(basic(), tree(mu=draws), posterior={"mu": stats.norm(3, 0.5)}).table.set_index("check")
    assert table.loc["sd", "sampled"] == pytest.approx(draws.std())
    assert table.loc["sd", "status"] == "pass"


COUNTS = np.array([[3, 1, 0], [2, 2, 5]])


@pytest.mark.parametrize(
    "form",
    [pm.Dirichlet.dist, lambda a: [stats.dirichlet(row) for row in a], lambda a: tuple(map(pm.Dirichlet.dist, a))],
)
def test_distributions_by_row(form):
    model = model_of(lambda: pm.Multinomial("y", COUNTS.sum(1), pm.Dirichlet("p", np.ones((2, 3))), observed=COUNTS))
    verify(model, posterior={"p": form(COUNTS + 1.0)}).assert_ok()
    assert verify(model, posterior={"p": form(COUNTS + np.c_[[1.0, 1.1]])}).verdict == "fail"


def test_a_matrix_normal():
    y = COUNTS.astype(float)
    model = model_of(lambda: pm.Normal("y", pm.Normal("m", shape=(2, 3)), 1, observed=y))
    verify(model, posterior={"m": stats.matrix_normal(y / 2, np.eye(2) / 2, np.eye(3))}).assert_ok()
    correlated = [[0.5, 0.1], [0.1, 0.5]]
    assert verify(model, posterior={"m": stats.matrix_normal(y / 2, correlated, np.eye(3))}).verdict == "fail"


@pytest.mark.parametrize("prior", [lambda: pm.Normal("mu"), lambda: pm.SkewNormal("mu", alpha=0)])
def test_data_in_a_column(prior):
    model = basic(Y[:, None], prior)
    bp.verify(model, random_seed=0).assert_ok()
    verify(model, predictive={"y": stats.norm(0.25, 1.25**0.5)}).assert_ok()
    assert verify(model, predictive={"y": stats.norm([[0.25], [0.26], [0.25]], 1.25**0.5)}).verdict == "fail"


@pytest.mark.parametrize(
    "parts",
    [
        {"log_density": lambda a, b: a + b},
        {"log_density": lambda mean: -(mean**2)},
        {"log_density": lambda point: point["sigma"]},
        {"posterior": {"mu": lambda mu, tau: mu}},
        {"posterior": {"mu": lambda mu: "0"}},
        {"posterior": {"mu": stats.multivariate_normal([0, 0])}},
        {"posterior": {"mu": stats.norm([0, 0], [1, 1, 1])}},
        {"posterior": {"mu": []}},
        {"posterior": {"mu": pm.Laplace.dist([0, 1], 1)}},
        {"map": {"mu": [1, 2]}},
    ],
)
def test_claims_that_cannot_be_used_are_named(parts):
    with pytest.raises(bp.InputError, match=r"`mu`|`log_density`"):
        verify(models.LECTURES["normal_gamma"].build(), **parts)


def chain_of_five():
    """Too many parameters for a grid, and no closed form that is recognised. Returns the posterior too."""
    design = np.eye(5) + np.eye(5, k=1)
    y = np.array([0.5, -1, 2, 0, 1])

    def declare():
        w = pm.math.concatenate([pm.SkewNormal("a", alpha=0, shape=1), pm.Normal("b", shape=4)])
        pm.Normal("y", design @ w, 1, observed=y)

    covariance = np.linalg.inv(np.eye(5) + design.T @ design)
    return model_of(declare), covariance @ design.T @ y, covariance


def test_a_joint_density_of_many_parameters_must_have_the_right_constant():
    model, mean, covariance = chain_of_five()
    right = stats.multivariate_normal(mean, covariance)
    verify(model, log_density=lambda a, b: right.logpdf(np.append(a, b))).assert_ok()
    report = verify(model, log_density=lambda a, b: right.logpdf(np.append(a, b)) + np.log(2))
    assert (report.verdict, report.diagnosis[0].part) == ("fail", "constant")


def test_a_claim_that_only_draws_can_check_is_checked_whole():
    model, mean, covariance = chain_of_five()

    def verdict(matrix):
        return verify(model, posterior={"b": stats.multivariate_normal(mean[1:], matrix[1:, 1:])}).verdict

    assert verdict(covariance) == "pass"
    assert verdict(np.diag(np.diag(covariance))) == "fail"
    invalid = stats.norm(mean[1:], np.sqrt(np.diag(covariance))[1:] * [1, 1, -1, 1])
    assert verify(model, posterior={"b": invalid}).verdict != "pass"


@pytest.mark.parametrize(
    "claimed", [stats.norm(4, 1), pm.SkewNormal.dist(mu=4, sigma=1, alpha=0), stats.norm(4, 1).logpdf]
)
def test_a_lost_truncation_fails_though_little_mass_is_cut(claimed):
    model = model_of(lambda: pm.Normal("y", pm.HalfFlat("mu"), 1, observed=4.0))
    assert verify(model, posterior={"mu": claimed}).verdict == "fail"
    verify(model, posterior={"mu": stats.truncnorm(-4, np.inf, loc=4)}).assert_ok()


def test_a_joint_predictive_does_not_pass_on_its_marginals_alone():
    claimed = stats.multivariate_normal([0.25] * 3, 1.55 * np.eye(3) - 0.3)
    assert verify(basic(), predictive={"y": claimed}).verdict == "inconclusive"


def test_a_minor_mode_is_not_the_map():
    model = model_of(lambda: pm.Normal("y", pm.NormalMixture("mu", [0.3, 0.7], [-5, 5], 1), 10, observed=0))
    verify(model, map={"mu": 5 / 1.01}).assert_ok()
    assert verify(model, map={"mu": -5 / 1.01}).verdict == "fail"


def test_an_altered_closed_form_is_a_users_claim():
    exact = bp.exact(coin())
    altered = replace(exact, log_density=lambda theta: kernel(theta) + 1, log_evidence=None)
    assert bp.verify(coin(), altered, random_seed=0).verdict == "fail"


ONE = """
import bayesproof as bp
from scipy import stats
model = bp.models.coin(5, 2, (2, 2))
RIGHT, WRONG = {"theta": stats.beta(7, 4)}, {"theta": stats.beta(7, 5)}
"""


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ("answer = bp.Solution(RIGHT)", 0),
        ("answer = bp.Solution(WRONG)", 1),
        ("model_claim = bp.Solution(RIGHT)\n_second = bp.Solution(WRONG)", 1),
        ("answers = {'mine': [bp.Solution(WRONG)]}", 1),
        ("def answer():\n    return bp.Solution(WRONG)", 1),
        ("claim = WRONG", 1),
        ("model = {'a': model, 'b': bp.models.coin()}\nmodel_claim = {'a': bp.Solution(WRONG)}", 1),
        ("other = bp.models.coin()\nanswer = bp.Solution(RIGHT)", 2),
        ("other = bp.models.coin()\nmodle_claim = bp.Solution(RIGHT)", 2),
    ],
)
def test_no_solution_in_a_file_is_ignored(tmp_path, lines, status):
    (tmp_path / "file.py").write_text(ONE + lines)
    try:
        found = main(["verify", str(tmp_path / "file.py"), "--seed", "0"])
    except SystemExit as exit_:
        found = exit_.code
    assert found == status


def test_a_count_by_enumeration():
    model = model_of(lambda: pm.Normal("y", pm.Binomial("k", 4, 0.5) + pm.Normal("b"), 1, observed=3))
    k = np.arange(5)
    logs = special.log_softmax(stats.binom.logpmf(k, 4, 0.5) + stats.norm.logpdf(3, k, 2**0.5))
    verify(model, posterior={"k": lambda k: logs[k]}).assert_ok()
    assert verify(model, posterior={"k": lambda k: logs[k] + 0.01}).verdict == "fail"
    nearly = np.exp(logs) + np.array([0, 1e-4, -1e-4, 0, 0])
    assert verify(model, posterior={"k": stats.rv_discrete(values=(k, nearly))()}).verdict == "fail"


def test_the_integral_of_a_likelihood_with_no_constant_is_not_an_evidence():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -((y - mu) ** 2) / 2, observed=[0.3, -0.5, 1.2])
    with pytest.raises(bp.UnsupportedModelError, match="custom density of `y`"):
        bp.verify(model, bp.Solution(log_evidence=-4.214963 + 1.5 * np.log(2 * np.pi)), random_seed=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("cut", "below"), [(0.35, -np.inf), (0.2, 5.0)])
def test_a_claim_that_is_wrong_only_in_a_tail(cut, below, seed):
    claim = bp.Solution(log_density=lambda t: stats.beta.logpdf(t, 7, 4) if t > cut else below)
    assert bp.verify(bp.models.coin(5, 2, (2, 2)), claim, random_seed=seed).verdict == "fail"


def test_an_end_of_the_support_may_be_off_by_rounding():
    model = basic([-1.0, -2.0], prior=lambda: pm.HalfNormal("mu"))
    claimed = stats.truncnorm(3**0.5, np.inf, -1, 3**-0.5)
    assert claimed.support()[0] != 0
    verify(model, posterior={"mu": claimed}).assert_ok()


@pytest.mark.parametrize(("scale", "verdict"), [(9.8, "pass"), (8.8, "fail")])
def test_the_predictive_of_a_censored_likelihood(scale, verdict):
    model = model_of(
        lambda: pm.Censored("y", pm.Exponential.dist(pm.Gamma("l", 2, 1)), upper=1e9, observed=[1, 2.5, 5.3])
    )
    assert verify(model, predictive={"y": stats.lomax(5, scale=scale)}).verdict == verdict
