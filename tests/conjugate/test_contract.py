"""What every family must satisfy. The oracle is SciPy's likelihood, which knows nothing of conjugacy."""

import inspect
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesproof as bp
from bayesproof import conjugate as cj
from bayesproof.conjugate.family import Family
from tests.helpers import model_of

REALS, TIMES, COUNTS = [0.3, -0.5, 1.2, 2.0], [0.8, 2.3, 0.6, 1.4], [3, 1, 2, 5]
ROWS = [[0.3, 1.0], [-0.5, 0.2], [1.2, 2.5], [2.0, 0.1]]
DESIGN, MATRIX = np.vander([-1, 0, 0.5, 2], 2), np.array([[2.0, 0.5], [0.5, 1.0]])


@dataclass
class Case:
    prior: Family
    data: list
    #: SciPy's log prior at a point, and its distribution of the data there.
    log_prior: object
    likelihood: object
    #: The same in PyMC, from the data.
    declare: object
    known: dict = field(default_factory=dict)


def beta(p):
    return stats.beta.logpdf(p, 2, 3)


def gamma(lam):
    return stats.gamma.logpdf(lam, 2, scale=1 / 3)


def normal(mu):
    return stats.norm.logpdf(mu, 1, 2)


def dirichlet(p):
    return stats.dirichlet.logpdf(p, [2, 0.5, 3])


def p():
    return pm.Beta("p", 2, 3)


def lam():
    return pm.Gamma("lam", 2, 3)


def mu():
    return pm.Normal("mu", 1, 2)


def weights():
    return pm.Dirichlet("p", [2, 0.5, 3])


def normal_gamma(x):
    tau = pm.Gamma("tau", 2, 3)
    pm.Normal("x", pm.Normal("mu", 1, tau=0.5 * tau), tau=tau, observed=x)


def normal_gamma_regression(x):
    tau = pm.Gamma("tau", 2, 3)
    pm.Normal("x", DESIGN @ pm.MvNormal("w", [1, 0], MATRIX / tau), tau=tau, observed=x)


def normal_wishart(x):
    precision = pm.Wishart("precision", 4, MATRIX)
    pm.MvNormal("x", pm.MvNormal("mu", [1, 0], tau=0.5 * precision), tau=precision, observed=x)


mvn, inv = stats.multivariate_normal, np.linalg.inv
CASES = [
    Case(
        cj.BetaBernoulli(2, 3),
        [1, 0, 0, 1],
        beta,
        stats.bernoulli,
        lambda x: pm.Bernoulli("x", p(), observed=x),
    ),
    Case(
        cj.BetaBernoulli(2, 3),
        COUNTS,
        beta,
        lambda p: stats.binom(6, p),
        lambda x: pm.Binomial("x", 6, p(), observed=x),
        {"trials": 6},
    ),
    Case(cj.BetaGeometric(2, 3), COUNTS, beta, stats.geom, lambda x: pm.Geometric("x", p(), observed=x)),
    Case(
        cj.BetaNegativeBinomial(2, 3, 4),
        COUNTS,
        beta,
        lambda p: stats.nbinom(4, p),
        lambda x: pm.NegativeBinomial("x", n=4, p=p(), observed=x),
    ),
    Case(
        cj.DirichletCategorical([2, 0.5, 3]),
        [0, 2, 2, 1],
        dirichlet,
        lambda p: stats.rv_discrete(values=(range(3), p))(),
        lambda x: pm.Categorical("x", weights(), observed=x),
    ),
    Case(
        cj.DirichletMultinomial([2, 0.5, 3]),
        [[1, 2, 0], [0, 0, 3], [1, 1, 1], [2, 0, 1]],
        dirichlet,
        lambda p: stats.multinomial(3, p),
        lambda x: pm.Multinomial("x", 3, weights(), observed=x),
    ),
    Case(
        cj.PoissonGamma(2, 3),
        COUNTS,
        gamma,
        lambda lam: stats.poisson(1.5 * lam),
        lambda x: pm.Poisson("x", 1.5 * lam(), observed=x),
        {"exposure": 1.5},
    ),
    Case(
        cj.ExponentialGamma(2, 3),
        TIMES,
        gamma,
        lambda lam: stats.expon(scale=1 / lam),
        lambda x: pm.Exponential("x", lam(), observed=x),
    ),
    Case(
        cj.GammaGamma(2, 3, 2.5),
        TIMES,
        gamma,
        lambda lam: stats.gamma(2.5, scale=1 / lam),
        lambda x: pm.Gamma("x", 2.5, lam(), observed=x),
    ),
    Case(
        cj.GammaPareto(2, 3, 0.5),
        TIMES,
        gamma,
        lambda lam: stats.pareto(lam, scale=0.5),
        lambda x: pm.Pareto("x", lam(), 0.5, observed=x),
    ),
    Case(
        cj.NormalPrecision(2, 3, 1),
        REALS,
        gamma,
        lambda lam: stats.norm(1, lam**-0.5),
        lambda x: pm.Normal("x", 1, tau=lam(), observed=x),
    ),
    Case(
        cj.NormalMean(1, 2, 0.7),
        REALS,
        normal,
        lambda mu: stats.norm(mu, 0.7),
        lambda x: pm.Normal("x", mu(), 0.7, observed=x),
    ),
    Case(
        cj.LogNormalMean(1, 2, 0.7),
        TIMES,
        normal,
        lambda mu: stats.lognorm(0.7, scale=np.exp(mu)),
        lambda x: pm.LogNormal("x", mu(), 0.7, observed=x),
    ),
    Case(
        cj.NormalGamma(1, 0.5, 2, 3),
        REALS,
        lambda mu, tau: gamma(tau) + stats.norm.logpdf(mu, 1, (0.5 * tau) ** -0.5),
        lambda mu, tau: stats.norm(mu, tau**-0.5),
        normal_gamma,
    ),
    Case(
        cj.ParetoUniform(3, 1.5),
        TIMES,
        lambda upper: stats.pareto.logpdf(upper, 3, scale=1.5),
        lambda upper: stats.uniform(0, upper),
        lambda x: pm.Uniform("x", 0, pm.Pareto("upper", 3, 1.5), observed=x),
    ),
    Case(
        cj.LinearRegression.from_covariance([1, 0], MATRIX, 0.7),
        REALS,
        lambda w: mvn.logpdf(w, [1, 0], MATRIX),
        lambda w: stats.norm(DESIGN @ w, 0.7),
        lambda x: pm.Normal("x", DESIGN @ pm.MvNormal("w", [1, 0], MATRIX), 0.7, observed=x),
        {"design": DESIGN},
    ),
    Case(
        cj.NormalGammaRegression.from_covariance([1, 0], MATRIX, 2, 3),
        REALS,
        lambda w, tau: gamma(tau) + mvn.logpdf(w, [1, 0], MATRIX / tau),
        lambda w, tau: stats.norm(DESIGN @ w, tau**-0.5),
        normal_gamma_regression,
        {"design": DESIGN},
    ),
    Case(
        cj.MvNormalMean([1, 0], MATRIX, np.diag([0.5, 2])),
        ROWS,
        lambda mu: mvn.logpdf(mu, [1, 0], MATRIX),
        lambda mu: mvn(mu, [0.5, 2]),
        lambda x: pm.MvNormal("x", pm.MvNormal("mu", [1, 0], MATRIX), np.diag([0.5, 2]), observed=x),
    ),
    Case(
        cj.NormalWishart([1, 0], 0.5, 4, MATRIX),
        ROWS,
        lambda mu, precision: stats.wishart.logpdf(precision, 4, MATRIX) + mvn.logpdf(mu, [1, 0], inv(0.5 * precision)),
        lambda mu, precision: mvn(mu, inv(precision)),
        normal_wishart,
    ),
]
each_family = pytest.mark.parametrize("case", CASES, ids=lambda case: type(case.prior).__name__)


def logp(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution, "logpmf") else distribution.logpdf(x)


def log_likelihood(case, point):
    return np.sum(logp(case.likelihood(**point), case.data))


def rows_of(draws):
    return [dict(zip(draws, values, strict=True)) for values in zip(*draws.values(), strict=True)]


def part(case, rows):
    return case.data[rows], {k: v[rows] if np.ndim(v) else v for k, v in case.known.items()}


def test_every_family_has_a_case():
    families = {f for f in vars(cj).values() if inspect.isclass(f) and issubclass(f, Family) and f is not Family}
    assert families == {type(case.prior) for case in CASES}


@each_family
def test_bayes_rule(case):
    posterior, evidence = (
        case.prior.update(case.data, **case.known),
        case.prior.log_evidence(case.data, **case.known),
    )
    for point in rows_of(posterior.draw(8, 0)):
        assert case.prior.log_density(point) == pytest.approx(case.log_prior(**point), abs=1e-10)
        assert case.log_prior(**point) + log_likelihood(case, point) - posterior.log_density(point) == pytest.approx(
            evidence, abs=1e-10
        )


@each_family
def test_draws_follow_the_marginals(case):
    posterior = case.prior.update(case.data, **case.known)
    draws = posterior.draw(20_000, 1)
    for name, marginal in posterior.marginals().items():
        assert (np.abs(draws[name].mean(0) - marginal.mean()) < 5 * np.sqrt(marginal.var() / 20_000)).all()
        np.testing.assert_allclose(draws[name].var(0), marginal.var(), rtol=0.2)


@each_family
def test_mode_and_ml_are_maxima(case):
    posterior = case.prior.update(case.data, **case.known)
    mode, ml = posterior.mode(), case.prior.ml(case.data, **case.known)
    for point in rows_of(posterior.draw(10, 2)):
        for best, height in ((mode, posterior.log_density), (ml, lambda at: log_likelihood(case, at))):
            assert height({k: best[k] + 1e-3 * (point[k] - best[k]) for k in point}) < height(best)


@each_family
def test_updates_in_steps_and_from_statistics(case):
    (first, known_first), (rest, known_rest) = part(case, slice(1)), part(case, slice(1, None))
    halfway, whole = case.prior.update(first, **known_first), case.prior.update(case.data, **case.known)
    point, statistics = rows_of(whole.draw(1, 3))[0], case.prior.statistics(case.data, **case.known)
    assert halfway.update(rest, **known_rest).log_density(point) == pytest.approx(whole.log_density(point))
    chained = case.prior.log_evidence(first, **known_first) + halfway.log_evidence(rest, **known_rest)
    assert chained == pytest.approx(case.prior.log_evidence(statistics))


@each_family
def test_predictive_is_the_evidence_of_one_more(case):
    (earlier, known), (last, known_last) = part(case, slice(3)), part(case, slice(3, None))
    posterior, value = case.prior.update(earlier, **known), last[0]
    if isinstance(posterior, cj.DirichletCategorical):
        value = value if np.ndim(value) else np.eye(3)[value]
        predictive = posterior.predictive(np.sum(value))
    else:
        predictive = posterior.predictive(**known_last)
    assert np.sum(logp(predictive, value)) == pytest.approx(posterior.log_evidence(last, **known_last))


@each_family
def test_empty_data_give_the_prior(case):
    data, known = part(case, slice(0))
    point = rows_of(case.prior.draw(1, 4))[0]
    assert case.prior.update(data, **known).log_density(point) == pytest.approx(case.log_prior(**point))
    assert case.prior.log_evidence(data, **known) == pytest.approx(0, abs=1e-12)


@each_family
def test_groups_broadcast(case):
    groups = np.array([case.data, np.repeat(case.data[:2], 2, axis=0)])
    separately = [case.prior.log_evidence(group, **case.known) for group in groups]
    np.testing.assert_allclose(case.prior.log_evidence(groups, **case.known), separately)


@each_family
def test_missing_values_are_named(case):
    data = np.array(case.data, float)
    data.flat[1] = np.nan
    with pytest.raises(bp.InputError, match="`data`"):
        case.prior.update(data, **case.known)


@each_family
def test_is_recognised_in_pymc(case):
    solution, posterior = (
        bp.exact(model_of(lambda: case.declare(case.data))),
        case.prior.update(case.data, **case.known),
    )
    point = rows_of(posterior.draw(1, 5))[0]
    assert solution.log_evidence == pytest.approx(case.prior.log_evidence(case.data, **case.known), abs=1e-10)
    assert solution.log_density(point) == pytest.approx(posterior.log_density(point), abs=1e-9)
    for name, value in posterior.mode().items():
        np.testing.assert_allclose(solution.map[name], value)


@pytest.mark.parametrize(
    "case",
    CASES[2:4] + CASES[8:10] + CASES[12:13] + CASES[14:15] + CASES[17:],
    ids=lambda case: type(case.prior).__name__,
)
@pytest.mark.slow
def test_sampling_agrees_for_the_families_beyond_the_lectures(case):
    bp.verify(model_of(lambda: case.declare(case.data)), false_alarm_rate=1e-4, random_seed=0).assert_ok()


def test_normal_wishart_in_one_dimension_is_a_normal_gamma():
    def declare():
        precision = pm.Wishart("precision", 3, np.array([[4.0]]))
        pm.MvNormal("x", pm.MvNormal("mu", [1.0], tau=0.5 * precision), tau=precision, observed=np.c_[REALS])

    truth = stats.multivariate_t.logpdf(REALS, np.ones(4), (np.eye(4) + 2) / 12, df=3)
    assert cj.NormalWishart([1], 0.5, 3, [[4]]).log_evidence(np.c_[REALS]) == pytest.approx(truth)
    assert cj.NormalGamma(1, 0.5, 1.5, 1 / 8).log_evidence(REALS) == pytest.approx(truth)
    assert bp.exact(model_of(declare)).log_evidence == pytest.approx(truth)


def test_priors_broadcast():
    strengths = np.array([1, 10, 100])
    expected = stats.betabinom.logpmf(141, 250, strengths, strengths)
    np.testing.assert_allclose(cj.BetaBernoulli(strengths, strengths).log_evidence(141, trials=250), expected)


@pytest.mark.parametrize(
    "held",
    [
        [True, False, True],
        pd.Series([1, 0, 1], dtype="Int8"),
        pd.Series([True, False, True], dtype="boolean"),
        pd.Categorical([1, 0, 1]),
    ],
)
def test_data_as_people_hold_it(held):
    assert cj.BetaBernoulli(1, 1).log_evidence(held) == pytest.approx(np.log(1 / 12))


@pytest.mark.parametrize("prior", [cj.NormalMean(0, np.inf, 1), cj.NormalGamma.invariant(), cj.NormalPrecision(0, 0)])
def test_improper_priors_have_a_predictive_but_no_evidence(prior):
    assert np.isfinite(prior.update(REALS).predictive().logpdf(0))
    with pytest.raises(bp.ImproperPriorError):
        prior.log_evidence(REALS)
