"""Textbook derivations, each with the slips that people make in it. The tests and a benchmark share them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import betaln, gammaln, multigammaln

from bayesproof import Solution

LOG_2PI = np.log(2 * np.pi)


@dataclass(frozen=True)
class Derivation:
    build: Callable
    #: Takes `slip`, a set with the name of at most one slip, before the model's own arguments.
    derive: Callable
    #: What each slip should be pinned to: the part, and the parameter or constant.
    slips: dict[str, tuple[str, str]]
    arguments: dict = field(default_factory=dict)

    def formula(self, slip=None):
        return lambda *args, **named: self.derive({slip}, *args, **named)


DERIVATIONS: dict[str, Derivation] = {}
CONSTANT = ("constant", "log_evidence")


def posterior(parameter):
    return "posterior", parameter


def derivation(declare, slips, **arguments):
    def register(derive):
        def build(*args, **named):
            with pm.Model() as model:
                declare(*args, **named)
            return model

        build.__wrapped__ = declare
        DERIVATIONS[derive.__name__] = Derivation(build, derive, slips, arguments)

    return register


def gamma_solution(slip, a, b, events, exposure, constant, **rest):
    shape, rate = a + events, b + exposure
    evidence = (
        constant
        + gammaln(shape)
        - shape * np.log(rate)
        + ("no prior normaliser" not in slip) * (a * np.log(b) - gammaln(a))
    )
    return Solution({"v": stats.gamma(shape, scale=rate if "rate for scale" in slip else 1 / rate)}, evidence, **rest)


@derivation(
    lambda x, a, b: pm.Bernoulli("x", pm.Beta("v", a, b), observed=x),
    {
        "n for failures": posterior("beta"),
        "exponent for parameter": posterior("alpha"),
        "swapped": posterior("alpha|beta"),
        "coefficient added": CONSTANT,
        "no prior normaliser": CONSTANT,
        "mean for mode": ("map", "map"),
        "prior predictive": ("predictive", "p"),
    },
    a=lambda rng, n: 1 + rng.uniform(0.1, 5),
    b=lambda rng, n: 1 + rng.uniform(0.1, 5),
)
def bernoulli(slip, x, a, b):
    s, n = x.sum(), len(x)
    alpha, beta = a + s - ("exponent for parameter" in slip), b + n - s * ("n for failures" not in slip)
    alpha, beta = (a + n - s, b + s) if "swapped" in slip else (alpha, beta)
    evidence = betaln(alpha, beta) - betaln(a, b) * ("no prior normaliser" not in slip)
    evidence += ("coefficient added" in slip) * (gammaln(n + 1) - gammaln(s + 1) - gammaln(n - s + 1))
    mode = (a + s) / (a + b + n) if "mean for mode" in slip else (a + s - 1) / (a + b + n - 2)
    predictive = stats.bernoulli(a / (a + b) if "prior predictive" in slip else (a + s) / (a + b + n))
    return Solution({"v": stats.beta(alpha, beta)}, evidence, predictive={"x": predictive}, map={"v": mode})


@derivation(
    lambda x, a, b, trials: pm.Binomial("x", trials, pm.Beta("v", a, b), observed=x),
    {
        "no coefficient": CONSTANT,
        "trials counted once": posterior("beta"),
        "no prior": posterior("alpha"),
        "tiny": posterior("alpha"),
    },
)
def binomial(slip, x, a, b, trials):
    alpha = (1 if "no prior" in slip else a) + x.sum()
    beta = b + (trials - x[-1] if "trials counted once" in slip else (trials - x).sum())
    coefficient = ("no coefficient" not in slip) * (
        gammaln(trials + 1) - gammaln(x + 1) - gammaln(trials - x + 1)
    ).sum()
    return Solution(
        {"v": stats.beta(alpha * (1 + 1e-7 * ("tiny" in slip)), beta)},
        coefficient + betaln(alpha, beta) - betaln(a, b),
    )


@derivation(
    lambda x, a, b: pm.Geometric("x", pm.Beta("v", a, b), observed=x),
    {
        "support from zero": posterior("beta"),
        "one success": posterior("alpha"),
        "no prior normaliser": CONSTANT,
    },
)
def geometric(slip, x, a, b):
    alpha, beta = (
        a + (1 if "one success" in slip else len(x)),
        b + x.sum() - len(x) * ("support from zero" not in slip),
    )
    return Solution(
        {"v": stats.beta(alpha, beta)},
        betaln(alpha, beta) - betaln(a, b) * ("no prior normaliser" not in slip),
    )


@derivation(
    lambda x, a, b, successes: pm.NegativeBinomial("x", n=successes, p=pm.Beta("v", a, b), observed=x),
    {
        "r for nr": posterior("alpha"),
        "no coefficient": CONSTANT,
        "binomial coefficient": CONSTANT,
        "mean for sum": posterior("beta"),
    },
)
def negative_binomial(slip, x, a, b, successes):
    alpha, beta = (
        a + successes * (1 if "r for nr" in slip else len(x)),
        b + (x.mean() if "mean for sum" in slip else x.sum()),
    )
    r = successes + ("binomial coefficient" in slip)
    coefficient = ("no coefficient" not in slip) * (gammaln(x + r) - gammaln(r) - gammaln(x + 1)).sum()
    return Solution({"v": stats.beta(alpha, beta)}, coefficient + betaln(alpha, beta) - betaln(a, b))


@derivation(
    lambda x, a, b: pm.Poisson("x", pm.Gamma("v", a, b), observed=x),
    {
        "rate for scale": posterior("rate"),
        "n - 1": posterior("rate"),
        "mean for sum": posterior("shape"),
        "no factorials": CONSTANT,
        "no prior normaliser": CONSTANT,
        "p for 1 - p": ("predictive", "p"),
    },
)
def poisson(slip, x, a, b):
    p = (1 if "p for 1 - p" in slip else b + len(x)) / (b + len(x) + 1)
    constant, predictive = (
        -gammaln(x + 1).sum() * ("no factorials" not in slip),
        {"x": stats.nbinom(a + x.sum(), p)},
    )
    return gamma_solution(
        slip,
        a,
        b,
        x.mean() if "mean for sum" in slip else x.sum(),
        len(x) - ("n - 1" in slip),
        constant,
        predictive=predictive,
    )


@derivation(
    lambda x, a, b: pm.Exponential("x", pm.Gamma("v", a, b), observed=x),
    {
        "n and sum swapped": posterior("shape|rate"),
        "rate for scale": posterior("rate"),
        "n + 1": posterior("shape"),
        "no prior normaliser": CONSTANT,
        "predictive scale": ("predictive", "scale"),
    },
)
def exponential(slip, x, a, b):
    events, exposure = (x.sum(), len(x)) if "n and sum swapped" in slip else (len(x) + ("n + 1" in slip), x.sum())
    predictive = stats.lomax(a + len(x), scale=(b + x.sum()) ** (-1 if "predictive scale" in slip else 1))
    return gamma_solution(slip, a, b, events, exposure, 0, predictive={"x": predictive})


@derivation(
    lambda x, a, b, k: pm.Gamma("x", k, pm.Gamma("v", a, b), observed=x),
    {
        "n for nk": posterior("shape"),
        "rate for scale": posterior("rate"),
        "k for k - 1": CONSTANT,
        "one gamma function": CONSTANT,
    },
)
def gamma(slip, x, a, b, k):
    constant = (k - ("k for k - 1" not in slip)) * np.log(x).sum() - gammaln(k) * (
        1 if "one gamma function" in slip else len(x)
    )
    return gamma_solution(slip, a, b, len(x) * (1 if "n for nk" in slip else k), x.sum(), constant)


@derivation(
    lambda x, a, b, least: pm.Pareto("x", pm.Gamma("v", a, b), least, observed=x),
    {"minimum ignored": posterior("rate"), "no jacobian": CONSTANT, "rate for scale": posterior("rate")},
    least=lambda rng, n: rng.uniform(0.2, 0.9),
)
def pareto(slip, x, a, b, least):
    exposure = np.abs(np.log(x / (1 if "minimum ignored" in slip else least))).sum()
    return gamma_solution(slip, a, b, len(x), exposure, -np.log(x).sum() * ("no jacobian" not in slip))


@derivation(
    lambda x, a, b, mu: pm.Normal("x", mu, tau=pm.Gamma("v", a, b), observed=x),
    {
        "n for n/2": posterior("shape"),
        "half lost": posterior("rate"),
        "sample mean": posterior("rate"),
        "no 2 pi": CONSTANT,
        "one 2 pi": CONSTANT,
    },
)
def precision(slip, x, a, b, mu):
    squares = ((x - (x.mean() if "sample mean" in slip else mu)) ** 2).sum()
    constant = -LOG_2PI / 2 * (0 if "no 2 pi" in slip else 1 if "one 2 pi" in slip else len(x))
    return gamma_solution(
        slip,
        a,
        b,
        len(x) / (1 if "n for n/2" in slip else 2),
        squares / (1 if "half lost" in slip else 2),
        constant,
    )


def normal_solution(slip, z, mu0, sd0, sigma, constant=0):
    n, precision = len(z), 1 / sd0**2 + len(z) / sigma**2
    mean, sd = (
        (mu0 / sd0**2 * ("prior mean lost" not in slip) + z.sum() / sigma**2) / precision,
        precision**-0.5,
    )
    evidence = stats.norm.logpdf(z, mean, sigma).sum() + stats.norm.logpdf(mean, mu0, sd0) + np.log(sd) + LOG_2PI / 2
    shown = (
        sd**2
        if "variance for sd" in slip
        else precision
        if "precision for sd" in slip
        else (precision - ("n - 1" in slip) / sigma**2) ** -0.5
    )
    return (
        {"v": stats.norm(mean, shown)},
        evidence + constant + n * LOG_2PI / 2 * ("no 2 pi" in slip),
        mean,
        sd,
    )


@derivation(
    lambda x, mu0, sd0, sigma: pm.Normal("x", pm.Normal("v", mu0, sd0), sigma, observed=x),
    {
        "variance for sd": posterior("sd"),
        "precision for sd": posterior("sd"),
        "n - 1": posterior("sd"),
        "prior mean lost": posterior("mean"),
        "no 2 pi": CONSTANT,
        "plug-in predictive": ("predictive", "sd"),
        "ml for map": ("map", "map"),
    },
)
def normal(slip, x, mu0, sd0, sigma):
    marginals, evidence, mean, sd = normal_solution(slip, x, mu0, sd0, sigma)
    predictive = stats.norm(mean, sigma if "plug-in predictive" in slip else np.hypot(sd, sigma))
    return Solution(
        marginals,
        evidence,
        predictive={"x": predictive},
        map={"v": x.mean() if "ml for map" in slip else mean},
    )


@derivation(
    lambda x, mu0, sd0, sigma: pm.LogNormal("x", pm.Normal("v", mu0, sd0), sigma, observed=x),
    {"no jacobian": CONSTANT, "no logs": posterior("mean"), "variance for sd": posterior("sd")},
    sd0=lambda rng, n: rng.uniform(0.2, 0.8),
    sigma=lambda rng, n: rng.uniform(0.2, 0.8),
)
def log_normal(slip, x, mu0, sd0, sigma):
    return Solution(
        *normal_solution(
            slip,
            x if "no logs" in slip else np.log(x),
            mu0,
            sd0,
            sigma,
            -np.log(x).sum() * ("no jacobian" not in slip),
        )[:2]
    )


def declare_normal_gamma(x, mu0, kappa, a, b):
    tau = pm.Gamma("tau", a, b)
    pm.Normal("x", pm.Normal("mu", mu0, tau=kappa * tau), tau=tau, observed=x)


@derivation(
    declare_normal_gamma,
    {
        "cross term lost": posterior("rate"),
        "(n - 1)/2": posterior("shape"),
        "df halved": posterior("df"),
        "scale squared": posterior("scale"),
        "kappa ratio upside down": CONSTANT,
        "no 2 pi": CONSTANT,
        "jacobian in joint": posterior(r"log\(tau\)"),
    },
)
def normal_gamma(slip, x, mu0, kappa, a, b):
    n, k = len(x), kappa + len(x)
    mean, shape = (kappa * mu0 + x.sum()) / k, a + n / 2
    spread, cross = b + n * x.var() / 2, kappa * n * (x.mean() - mu0) ** 2 / (2 * k)
    rate, scale = spread + cross, np.sqrt((spread + cross) / (shape * k))
    evidence = (
        gammaln(shape) - gammaln(a) + a * np.log(b) - shape * np.log(rate) - n * LOG_2PI / 2 * ("no 2 pi" not in slip)
    )
    evidence += np.log(kappa / k) / (-2 if "kappa ratio upside down" in slip else 2)

    def log_density(mu, tau):
        joint = stats.gamma.logpdf(tau, shape, scale=1 / rate) + stats.norm.logpdf(mu, mean, (k * tau) ** -0.5)
        return joint + np.log(tau) * ("jacobian in joint" in slip)

    marginals = {
        "tau": stats.gamma(
            shape - ("(n - 1)/2" in slip) / 2, scale=1 / (spread if "cross term lost" in slip else rate)
        ),
        "mu": stats.t(shape * (1 if "df halved" in slip else 2), mean, scale ** (2 if "scale squared" in slip else 1)),
    }
    return Solution(marginals, evidence, log_density)


@derivation(
    lambda x, a, least: pm.Uniform("x", 0, pm.Pareto("v", a, least), observed=x),
    {
        "prior minimum ignored": posterior("scale"),
        "data ignored": posterior("scale"),
        "n - 1": posterior("shape"),
        "shape ratio lost": CONSTANT,
    },
)
def uniform(slip, x, a, least):
    shape, top = a + len(x), max(least, x.max())
    shown = x.max() if "prior minimum ignored" in slip else least if "data ignored" in slip else top
    evidence = np.log(a / shape) * ("shape ratio lost" not in slip) + a * np.log(least) - shape * np.log(top)
    return Solution({"v": stats.pareto(shape - ("n - 1" in slip), scale=shown)}, evidence)


@derivation(
    lambda x, alpha: pm.Multinomial("x", x.sum(), pm.Dirichlet("v", alpha), observed=x),
    {
        "no coefficient": CONSTANT,
        "pseudo-counts for the mode": posterior("alpha"),
        "one category missed": posterior(r"alpha\[0\]"),
        "one gamma term": CONSTANT,
    },
    x=lambda rng, n: rng.multinomial(n, rng.dirichlet(np.ones(4))),
    alpha=lambda rng, n: rng.uniform(1.2, 4, 4),
)
def multinomial(slip, x, alpha):
    def log_beta(u):
        return (4 * gammaln(u[0]) if "one gamma term" in slip else gammaln(u).sum()) - gammaln(u.sum())

    shown = alpha + x * (np.arange(4) >= ("one category missed" in slip)) - ("pseudo-counts for the mode" in slip)
    coefficient = (gammaln(x.sum() + 1) - gammaln(x + 1).sum()) * ("no coefficient" not in slip)
    return Solution({"v": stats.dirichlet(shown)}, coefficient + log_beta(alpha + x) - log_beta(alpha))


def random_matrix(rng, n):
    return stats.wishart.rvs(6, np.eye(2) / 4, random_state=rng)


def random_rows(rng, n):
    return rng.normal(rng.normal(0, 5, 2), 1, (n, 2))


@derivation(
    lambda x, prior, noise: pm.MvNormal("x", pm.MvNormal("v", np.ones(2), prior), noise, observed=x),
    {
        "precision for covariance": posterior("cov"),
        "n lost": posterior("cov"),
        "prior mean lost": posterior("mean"),
        "2 pi per row": CONSTANT,
    },
    x=random_rows,
    prior=random_matrix,
    noise=random_matrix,
)
def multivariate_normal(slip, x, prior, noise):
    inv, normal = np.linalg.inv, stats.multivariate_normal
    covariance = inv(inv(prior) + len(x) * inv(noise))
    mean = covariance @ (inv(prior).sum(1) * ("prior mean lost" not in slip) + inv(noise) @ x.sum(0))
    evidence = (
        np.sum(normal.logpdf(x, mean, noise))
        + normal.logpdf(mean, np.ones(2), prior)
        - normal.logpdf(mean, mean, covariance)
    )
    shown = (
        inv(covariance)
        if "precision for covariance" in slip
        else inv(inv(prior) + inv(noise))
        if "n lost" in slip
        else covariance
    )
    return Solution({"v": normal(mean, shown)}, evidence + len(x) * LOG_2PI / 2 * ("2 pi per row" in slip))


def declare_normal_wishart(x, kappa, df, scale):
    precision = pm.Wishart("precision", df, scale)
    pm.MvNormal("x", pm.MvNormal("mu", np.zeros(2), tau=kappa * precision), tau=precision, observed=x)


@derivation(
    declare_normal_wishart,
    {
        "scale not inverted": posterior("scale"),
        "n/2 for n": posterior("df"),
        "cross term lost": posterior("scale"),
        "2 pi for pi": CONSTANT,
    },
    x=random_rows,
    scale=random_matrix,
    df="count",
)
def normal_wishart(slip, x, kappa, df, scale):
    n, mean = len(x), x.mean(0)
    scatter, cross = (
        np.linalg.inv(scale) + (x - mean).T @ (x - mean),
        kappa * n / (kappa + n) * np.outer(mean, mean),
    )
    evidence = (
        multigammaln((df + n) / 2, 2)
        - multigammaln(df / 2, 2)
        + np.log(kappa / (kappa + n))
        - n * np.log(np.pi * (1 + ("2 pi for pi" in slip)))
    )
    evidence -= (df * np.linalg.slogdet(scale)[1] + (df + n) * np.linalg.slogdet(scatter + cross)[1]) / 2
    shown = (
        scatter + cross
        if "scale not inverted" in slip
        else np.linalg.inv(scatter + cross * ("cross term lost" not in slip))
    )
    return Solution({"precision": stats.wishart(df + n / (2 if "n/2 for n" in slip else 1), shown)}, evidence)


@derivation(
    lambda y, sd0, sigma: pm.Normal(
        "y", np.vander(np.linspace(0.5, 2, len(y)), 2) @ pm.Normal("v", 0, sd0, shape=2), sigma, observed=y
    ),
    {
        "noise lost from the mean": posterior("mean"),
        "sd for variance": posterior("cov"),
        "determinant lost": CONSTANT,
    },
)
def regression(slip, y, sd0, sigma):
    design = np.vander(np.linspace(0.5, 2, len(y)), 2)
    covariance = np.linalg.inv(np.eye(2) / sd0**2 + design.T @ design / sigma**2)
    mean = covariance @ design.T @ y / (1 if "noise lost from the mean" in slip else sigma**2)
    evidence = stats.norm.logpdf(y, design @ mean, sigma).sum() + stats.norm.logpdf(mean, 0, sd0).sum() + LOG_2PI
    evidence += np.linalg.slogdet(covariance)[1] / 2 * ("determinant lost" not in slip)
    shown = np.linalg.inv(np.eye(2) / sd0 + design.T @ design / sigma**2) if "sd for variance" in slip else covariance
    return Solution({"v": stats.multivariate_normal(mean, shown)}, evidence)
