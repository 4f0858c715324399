"""`exact` on many spellings, against integrals that know nothing of conjugacy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import bayesproof as bp
from tests.helpers import Y, basic, model_of

COUNTS, TIMES, X = np.array([3, 0, 2]), np.array([0.8, 2.3, 0.1]), np.array([-1.0, 0.5, 2.0])
COVARIANCE = np.array([[1.0, 0.3, 0], [0.3, 2, 0.5], [0, 0.5, 1]])


def beta():
    return pm.Beta("v", 2, 3)


def gamma():
    return pm.Gamma("v", 2, 3)


BETA, GAMMA = stats.beta(2, 3), stats.gamma(2, scale=1 / 3)
#: The model; its prior; and its likelihood in SciPy's terms.
ONE_PARAMETER = {
    "beta by mean": (
        lambda: pm.Bernoulli("y", pm.Beta("v", mu=0.4, nu=5), observed=[1, 0, 0]),
        BETA,
        lambda p: p * (1 - p) ** 2,
    ),
    "uniform": (
        lambda: pm.Binomial("y", 5, pm.Uniform("v", 0, 1), observed=COUNTS),
        stats.uniform(),
        lambda p: stats.binom.pmf(COUNTS, 5, p),
    ),
    "complement": (
        lambda: pm.Binomial("y", [5, 2, 4], 1 - beta(), observed=COUNTS),
        BETA,
        lambda p: stats.binom.pmf(COUNTS, [5, 2, 4], 1 - p),
    ),
    "logit": (
        lambda: pm.Bernoulli("y", logit_p=pm.math.logit(beta()), observed=[True, False]),
        BETA,
        lambda p: p * (1 - p),
    ),
    "two categories": (
        lambda: pm.Categorical("y", [(p := beta()), 1 - p], observed=[0, 1, 1]),
        BETA,
        lambda p: p * (1 - p) ** 2,
    ),
    "geometric": (
        lambda: pm.Geometric("y", beta(), observed=COUNTS + 1),
        BETA,
        lambda p: stats.geom.pmf(COUNTS + 1, p),
    ),
    "negative binomial": (
        lambda: pm.NegativeBinomial("y", n=3, p=beta(), observed=COUNTS),
        BETA,
        lambda p: stats.nbinom.pmf(COUNTS, 3, p),
    ),
    "exposure": (
        lambda: pm.Poisson("y", pm.Data("t", TIMES) * gamma(), observed=pm.Data("k", COUNTS)),
        GAMMA,
        lambda r: stats.poisson.pmf(COUNTS, r * TIMES),
    ),
    "log link": (
        lambda: pm.Poisson("y", pt.exp(pt.log(gamma()) + X), observed=COUNTS),
        GAMMA,
        lambda r: stats.poisson.pmf(COUNTS, r * np.exp(X)),
    ),
    "exponential prior": (
        lambda: pm.Exponential("y", pm.Exponential("v", scale=2), observed=TIMES),
        stats.expon(scale=2),
        lambda r: stats.expon.pdf(TIMES, scale=1 / r),
    ),
    "mean time": (
        lambda: pm.Exponential("y", scale=pm.InverseGamma("v", 2, 3), observed=TIMES),
        stats.invgamma(2, scale=3),
        lambda s: stats.expon.pdf(TIMES, scale=s),
    ),
    "chi squared": (
        lambda: pm.Poisson("y", pm.ChiSquared("v", 3), observed=COUNTS),
        stats.chi2(3),
        lambda r: stats.poisson.pmf(COUNTS, r),
    ),
    "gamma rate": (
        lambda: pm.Gamma("y", 2.5, gamma(), observed=TIMES),
        GAMMA,
        lambda r: stats.gamma.pdf(TIMES, 2.5, scale=1 / r),
    ),
    "inverse gamma data": (
        lambda: pm.InverseGamma("y", 2.5, gamma(), observed=TIMES),
        GAMMA,
        lambda r: stats.invgamma.pdf(TIMES, 2.5, scale=r),
    ),
    "pareto shape": (
        lambda: pm.Pareto("y", gamma(), 0.05, observed=TIMES),
        GAMMA,
        lambda a: stats.pareto.pdf(TIMES, a, scale=0.05),
    ),
    "laplace": (
        lambda: pm.Laplace("y", 1, 1 / gamma(), observed=Y),
        GAMMA,
        lambda r: stats.laplace.pdf(Y, 1, 1 / r),
    ),
    "half normal": (
        lambda: pm.HalfNormal("y", tau=gamma(), observed=TIMES),
        GAMMA,
        lambda t: stats.halfnorm.pdf(TIMES, scale=t**-0.5),
    ),
    "precision": (
        lambda: pm.Normal("y", 1, tau=gamma(), observed=Y),
        GAMMA,
        lambda t: stats.norm.pdf(Y, 1, t**-0.5),
    ),
    "deterministic sd": (
        lambda: pm.Normal("y", 1, pm.Deterministic("sd", 1 / pt.sqrt(gamma())), observed=Y),
        GAMMA,
        lambda t: stats.norm.pdf(Y, 1, t**-0.5),
    ),
    "variance": (
        lambda: pm.Normal("y", 1, pm.InverseGamma("v", 2, 3) ** 0.5, observed=Y),
        stats.invgamma(2, scale=3),
        lambda v: stats.norm.pdf(Y, 1, v**0.5),
    ),
    "unequal noise": (
        lambda: pm.Normal("y", 2 - pm.Normal("v", 1, tau=0.25) * X, TIMES, observed=Y),
        stats.norm(1, 2),
        lambda m: stats.norm.pdf(Y, 2 - m * X, TIMES),
    ),
    "log normal": (
        lambda: pm.LogNormal("y", pm.Normal("v"), 0.7, observed=TIMES),
        stats.norm(),
        lambda m: stats.lognorm.pdf(TIMES, 0.7, scale=np.exp(m)),
    ),
    "correlated noise": (
        lambda: pm.MvNormal("y", pm.Normal("v") * np.ones(3), COVARIANCE, observed=Y),
        stats.norm(),
        lambda m: stats.multivariate_normal.pdf(Y - m, cov=COVARIANCE),
    ),
    "two data sets": (
        lambda: (
            pm.Poisson("y", (r := gamma()), observed=COUNTS),
            pm.Exponential("t", 2 * r, observed=TIMES),
        ),
        GAMMA,
        lambda r: stats.poisson.pmf(COUNTS, r) * stats.expon.pdf(TIMES, scale=0.5 / r),
    ),
    "no data": (lambda: pm.Poisson("y", gamma(), observed=np.array([])), GAMMA, lambda r: 1.0),
}


@pytest.mark.parametrize("name", ONE_PARAMETER)
def test_one_parameter(name):
    declare, prior, likelihood = ONE_PARAMETER[name]
    solution = bp.exact(model_of(declare))
    low, high = prior.ppf([1e-14, 1 - 1e-9])

    def integral(weight, upper=high):
        points = [p for p in prior.ppf([0.01, 0.5, 0.99, 0.9999]) if p < upper]
        return integrate.quad(
            lambda v: weight(v) * prior.pdf(v) * np.prod(likelihood(v)), low, upper, points=points, epsabs=0
        )[0]

    evidence, posterior = integral(lambda v: 1), solution.posterior["v"]
    assert solution.log_evidence == pytest.approx(np.log(evidence), abs=1e-6)
    assert posterior.mean() == pytest.approx(integral(lambda v: v) / evidence, rel=1e-5)
    assert integral(lambda v: 1, posterior.ppf(0.2)) / evidence == pytest.approx(0.2, rel=1e-5)
    around = solution.map["v"] * np.array([0.999, 1, 1.001])
    assert np.argmax([prior.pdf(v) * np.prod(likelihood(v)) for v in around]) == 1


def gaussian(covariance, mean=0):
    return stats.multivariate_normal.logpdf(Y - mean, cov=covariance)


def student(shape, df=4):
    return stats.multivariate_t.logpdf(Y, shape=shape, df=df)


def separate_slopes():
    pm.Normal("y", pm.Normal("a", 1, 2) + pm.Normal("b", 0, 3) * X, 0.5, observed=Y)
    return gaussian(4 + 9 * np.outer(X, X) + 0.25 * np.eye(3), 1)


def correlated_prior():
    design = np.vander(X, 3)
    pm.Normal("y", design @ pm.MvNormal("w", np.zeros(3), chol=np.linalg.cholesky(COVARIANCE)), 1, observed=Y)
    return gaussian(design @ COVARIANCE @ design.T + np.eye(3))


def hierarchy_with_known_variances():
    pm.Normal("y", pm.Normal("theta", pm.Normal("mu", 0, 2), 3, shape=2)[[0, 0, 1]], 1, observed=Y)
    return gaussian(4 + 9 * np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]) + np.eye(3))


def normal_inverse_gamma():
    variance = pm.InverseGamma("variance", 2, 3)
    pm.Normal("y", pm.Normal("mu", 0, pt.sqrt(variance / 0.5)), pt.sqrt(variance), observed=Y)
    return student(1.5 * (np.eye(3) + 2))


def normal_gamma_with_a_covariance():
    tau = pm.Gamma("tau", 2, 3)
    pm.Normal("y", pm.MvNormal("w", np.zeros(3), cov=COVARIANCE / tau), tau=tau, observed=Y)
    return student(1.5 * (np.eye(3) + COVARIANCE))


def normal_gamma_groups():
    tau = pm.Gamma("tau", 2, 3, shape=3)
    pm.Normal("y", pm.Normal("mu", 0, tau=tau), tau=tau, observed=Y)
    return stats.t.logpdf(Y, 4, scale=np.sqrt(3)).sum()


def independent_blocks():
    pm.modelcontext(None).add_coord("site", list("ab"))
    pm.Poisson("k", pm.Gamma("rate", 2, 1, dims="site")[[1, 0]], observed=[3, 0])
    pm.Binomial("heads", 5, pm.Beta("p", [1, 2], 3), observed=[2, 4])
    pm.StudentT("noise", 3, observed=Y)
    parts = (
        stats.nbinom.logpmf([3, 0], 2, 0.5),
        stats.betabinom.logpmf([2, 4], 5, [1, 2], 3),
        stats.t.logpdf(Y, 3),
    )
    return sum(part.sum() for part in parts)


def transition_matrix():
    before, after = np.array([0, 0, 1, 0]), np.array([2, 1, 1, 2])
    pm.Categorical("y", pm.Dirichlet("p", np.ones((2, 3)))[before], observed=after)
    return np.log(1 / 3 * 1 / 4 * 2 / 5 * 1 / 3)


def several_histograms():
    counts, alpha = np.array([[3, 0, 2], [1, 1, 4]]), np.array([0.5, 2, 1])
    pm.Multinomial("y", counts.sum(1), pm.Dirichlet("p", alpha), observed=counts)
    logpmf = stats.dirichlet_multinomial.logpmf
    return logpmf(counts[0], alpha, 5) + logpmf(counts[1], alpha + counts[0], 6)


@pytest.mark.parametrize(
    "declare",
    [
        separate_slopes,
        correlated_prior,
        hierarchy_with_known_variances,
        normal_inverse_gamma,
        normal_gamma_with_a_covariance,
        normal_gamma_groups,
        independent_blocks,
        transition_matrix,
        several_histograms,
    ],
)
def test_several_parameters(declare):
    with pm.Model():
        truth = declare()
        solution = bp.exact()
    assert solution.log_evidence == pytest.approx(truth, abs=1e-10)
    for name, values in solution.draw(20_000, random_seed=0).items():
        marginal = solution.posterior[name]
        assert (np.abs(values.mean(0) - marginal.mean()) < 5 * np.sqrt(marginal.var() / 20_000)).all()


def log_sd():
    return pt.exp(pm.Flat("scale"))


def half_flat_sd():
    sd = pm.HalfFlat("scale")
    pm.Potential("invariant", -pt.log(sd))
    return sd


@pytest.mark.parametrize(("sd", "to_sd"), [(log_sd, np.exp), (half_flat_sd, lambda x: x)])
def test_invariant_priors_have_a_posterior_but_no_evidence(sd, to_sd):
    solution = bp.exact(model_of(lambda: pm.Normal("y", pm.Flat("mu"), sd(), observed=Y)))
    assert solution.log_evidence is None
    interval = stats.ttest_1samp(Y, 0).confidence_interval(0.9)
    assert solution.posterior["mu"].interval(0.9) == pytest.approx(tuple(interval))
    assert to_sd(solution.posterior["scale"].ppf(0.1)) == pytest.approx(np.sqrt(3 * Y.var() / stats.chi2.isf(0.1, 2)))


def test_improper_posterior_is_refused():
    with pytest.raises(bp.ImproperPriorError, match="posterior of `mu`"):
        bp.exact(basic(np.array([]), prior=lambda: pm.Flat("mu")))


LOOK_ALIKES = {
    "scaled probability": lambda: pm.Binomial("y", 5, 0.9 * beta(), observed=2),
    "squared probability": lambda: pm.Binomial("y", 5, beta() ** 2, observed=2),
    "clipped far away": lambda: pm.Binomial("y", 500, pt.clip(beta(), 0, 0.999), observed=20),
    "background rate": lambda: pm.Poisson("y", gamma() + 1e-6, observed=COUNTS),
    "product of rates": lambda: pm.Poisson("y", gamma() * pm.Gamma("u", 2, 1), observed=COUNTS),
    "gamma on a scale": lambda: pm.Exponential("y", scale=gamma(), observed=TIMES),
    "gamma on an sd": lambda: pm.Normal("y", 0, gamma(), observed=Y),
    "gamma on a mean": lambda: pm.Normal("y", gamma(), 1, observed=Y),
    "gamma on a shape": lambda: pm.Gamma("y", gamma(), 1, observed=TIMES),
    "semi-conjugate": lambda: pm.Normal("y", pm.Normal("v"), tau=pm.Gamma("tau", 2, 1), observed=Y),
    "slightly curved": lambda: pm.Normal("y", (m := pm.Normal("v")) + 1e-12 * m**3, 1, observed=Y),
    "kink far away": lambda: pm.Normal("y", pt.abs(pm.Normal("v") + 50) - 50, 1, observed=Y),
    "narrow bump": lambda: pm.Normal("y", (m := pm.Normal("v")) + pt.switch(abs(m) < 1e-4, 1, 0), 1, observed=Y),
    "interaction": lambda: pm.Normal("y", pm.Normal("v") * pm.Normal("u"), 1, observed=Y),
    "hyperprior": lambda: pm.Poisson("y", pm.Gamma("v", pm.HalfNormal("u"), 1), observed=COUNTS),
    "ordered": lambda: pm.Normal("y", pm.Normal("v", X, transform=pm.distributions.transforms.ordered), observed=Y),
    "potential": lambda: pm.Potential("p", -(pm.Normal("v") ** 2)),
    "student likelihood": lambda: pm.StudentT("y", 1e6, mu=pm.Normal("v"), observed=Y),
    "merged categories": lambda: pm.Bernoulli("y", pm.Dirichlet("v", np.ones(3))[0], observed=[1, 0]),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_are_refused_by_name(name):
    with pytest.raises(bp.NotConjugateError, match=r"`[vupy]`"):
        bp.exact(model_of(LOOK_ALIKES[name]))


def test_a_wrong_formula_is_caught_by_the_certificate(monkeypatch):
    from bayesproof.graph.recognition import network

    accumulate = network._accumulate
    monkeypatch.setattr(
        network,
        "_accumulate",
        lambda totals, atom, amounts, shape: accumulate(totals, atom, amounts * (1 + 1e-8), shape),
    )
    with pytest.raises(bp.NotConjugateError, match="does not reproduce"):
        bp.exact(bp.models.coin())


def test_extremes():
    assert bp.exact(bp.models.coin(500_000_050_000_000, 499_999_950_000_000)).log_evidence == pytest.approx(
        -34.5387763949107
    )
    counts = [5_000_000_000, 3]
    assert bp.exact(bp.models.poisson(counts)).posterior["lam"].mean() == pytest.approx((sum(counts) + 1) / 3)
    years, (_, y) = [1992, 1994, 1996, 1999, 2002, 2004, 2006, 2008], bp.models.polynomial_data(8)
    cubic = bp.models.polynomial(years, y, 3, (0, 10**0.5), sigma=1.5**0.5)
    assert bp.exact(cubic).log_evidence == pytest.approx(-47.605366100378, rel=1e-8)
    sparse = bp.exact(bp.models.coin(10, 0, (0.001, 0.001)))
    assert sparse.log_evidence == pytest.approx(special.betaln(10.001, 0.001) - special.betaln(0.001, 0.001))
    offset = 1e9 + np.array([-1.25, 0.5, 1.375, -0.75, 0.25, 1.125, -0.625])
    assert bp.exact(bp.models.normal_gamma(offset, (1e9, 0.5), (2, 3))).log_evidence == pytest.approx(-11.4551125022906)


def test_ten_thousand_group_means():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20_000)
    model = model_of(lambda: pm.Normal("y", pm.Normal("mu", shape=10_000)[np.arange(20_000) // 2], 1, observed=y))
    truth = stats.multivariate_normal.logpdf(y.reshape(-1, 2), cov=np.eye(2) + 1).sum()
    assert bp.exact(model).log_evidence == pytest.approx(truth)
