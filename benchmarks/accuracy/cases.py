"""Models with known evidence. Each function declares its model and returns the truth, found without bayesproof."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import integrate, special, stats

from tests import literature
from tests.shared import REFERENCE, reference_list


@dataclass(frozen=True)
class Case:
    declare: Callable[[np.random.Generator], float]
    kind: str
    #: Not looked at while the estimator was being tuned.
    held_out: bool = False
    draws: int = 1000
    #: Jia and Seljak's standard error on 12,000 draws.
    published_error: float | None = None

    def build(self):
        with pm.Model() as model:
            return model, float(self.declare(np.random.default_rng(2024)))


CASES: dict[str, Case] = {}


def case(kind, needs_reference=False, **options):
    def register(declare):
        if REFERENCE.is_dir() or not needs_reference:
            CASES[declare.__name__] = Case(declare, kind, **options)

    return register


def log_trapezoid(log_values, *axes):
    for axis in reversed(axes):
        log_values = special.logsumexp(log_values, axis=-1) + np.log(axis[1] - axis[0])
    return log_values


def gaussian(y, covariance):
    return stats.multivariate_normal.logpdf(y, cov=covariance)


def filtered(grid, first, step, likelihoods):
    """The evidence of a Markov series, by the forward algorithm on a grid."""
    width, total = grid[1] - grid[0], 0.0
    belief = first * width
    for likelihood in likelihoods:
        belief = belief * likelihood
        total, belief = total + np.log(belief.sum()), step @ belief * width / belief.sum()
    return total


def published(identifier, name):
    (entry,) = (c for c in reference_list("evidence.json", "cases") if c["id"] == identifier)
    return pd.read_csv(REFERENCE / entry["data"]), entry["models"][name]["log_evidence"]


@case("bounded")
def three_tails(rng):
    pm.Bernoulli("y", pm.Beta("theta", 1, 1), observed=[0, 0, 0])
    return np.log(1 / 4)


@case("skewed")
def normal_gamma(rng):
    y, tau = rng.normal(2, 1.5, 6), pm.Gamma("tau", 2, 3)
    pm.Normal("y", pm.Normal("mu", 0, tau=0.5 * tau), tau=tau, observed=y)
    return stats.multivariate_t.logpdf(y, shape=1.5 * (np.eye(6) + 2), df=4)


@case("bimodal")
def two_modes(rng):
    means = np.array([[-1.2, -0.8, 0.5, 0, 1], [1.2, 0.8, -0.5, 0.3, 0]])
    covariances = np.eye(5) * 0.5, np.eye(5) * 0.8 + 0.3
    parts = [pm.MvNormal.dist(m, c) for m, c in zip(means, covariances, strict=True)]
    y = rng.normal(0, 0.5, 5)
    pm.Normal("y", pm.Mixture("x", [0.4, 0.6], parts), 3, observed=y)
    return special.logsumexp(
        [gaussian(y - m, c + 9 * np.eye(5)) for m, c in zip(means, covariances, strict=True)], b=[0.4, 0.6]
    )


@case("GLM", needs_reference=True)
def pima(rng):
    data, _ = published("pima", "M1")
    literature.pima(data, "M1")
    # The published value has an error of 1e-4, so it is refined here by Gauss-Hermite quadrature.
    x = data[["npreg", "glu", "bmi", "ped"]]
    x, y, mode = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()]), data.y.to_numpy(), np.zeros(5)
    for _ in range(30):
        p = special.expit(x @ mode)
        curvature = x.T * (p * (1 - p)) @ x + np.eye(5) / 100
        mode += np.linalg.solve(curvature, x.T @ (y - p) - mode / 100)
    root, (nodes, weights) = (
        np.linalg.cholesky(np.linalg.inv(curvature)),
        np.polynomial.hermite_e.hermegauss(9),
    )
    index = np.indices((9,) * 5).reshape(5, -1).T
    b = mode + nodes[index] @ root.T
    joint = special.log_expit((2 * y - 1) * (b @ x.T)).sum(1) + stats.norm.logpdf(b, 0, 10).sum(1)
    return special.logsumexp(joint + (np.log(weights) + nodes**2 / 2)[index].sum(1)) + np.log(np.diag(root)).sum()


@case("hierarchical, non-centred")
def eight_schools(rng):
    # Rubin (1981).
    y, sd = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    pm.Normal("y", pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8), sd, observed=y)
    return -31.3113473523


@case("heavy-tailed")
def student_t(rng):
    a = rng.normal(size=(20, 40))
    pm.MvStudentT("x", nu=5, mu=np.zeros(20), scale=a @ a.T / 40)
    return 0


@case("hierarchical, centred", needs_reference=True)
def hier_normal(rng):
    data, truth = published("hier_normal", "H1")
    literature.hier_normal(data, "H1")
    return truth


@case("simplex")
def dirichlet(rng):
    counts = rng.multinomial(80, rng.dirichlet(np.ones(30)))
    pm.Multinomial("y", 80, pm.Dirichlet("p", np.ones(30)), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, np.ones(30), 80)


@case("correlated")
def regression(rng):
    x = rng.normal(size=(200, 100)) + 0.5 * rng.normal(size=(200, 1))
    y, tau = x @ rng.normal(size=100) + rng.normal(size=200), pm.Gamma("tau", 2, 2)
    pm.Normal("y", x @ pm.Normal("w", 0, tau=tau, shape=100), tau=tau, observed=y)
    return stats.multivariate_t.logpdf(y, shape=np.eye(200) + x @ x.T, df=4)


@case("latent time series")
def local_level(rng):
    y = rng.normal(0, 0.5, 100).cumsum() + rng.normal(0, 0.5, 100)
    level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("sd"), init_dist=pm.Normal.dist(), steps=99)
    pm.Normal("y", level, 0.5, observed=y)
    steps, sds = np.minimum.outer(np.arange(100), np.arange(100)), np.linspace(0.02, 2, 400)
    return log_trapezoid(
        [gaussian(y, 1 + sd**2 * steps + 0.25 * np.eye(100)) + stats.halfnorm.logpdf(sd) for sd in sds], sds
    )


def poisson_rates(rng, size):
    y = rng.poisson(2, size)
    pm.Poisson("y", pm.Gamma("rate", 1, 1, shape=size), observed=y)
    return -(y + 1).sum() * np.log(2)


@case("skewed")
def poisson_100(rng):
    return poisson_rates(rng, 100)


@case("skewed")
def poisson_1000(rng):
    return poisson_rates(rng, 1000)


@case("sparse, with local scales")
def horseshoe(rng):
    y = rng.normal(size=20) + np.r_[[4, -3, 5], np.zeros(17)]
    tau, local = pm.HalfNormal("tau", 0.5), pm.HalfStudentT("local", 3, 1, shape=20)
    pm.Normal("y", pm.Normal("z", shape=20) * local * tau, 1, observed=y)
    own, shared = np.linspace(-22, 10, 641), np.linspace(-14, 2, 321)
    likelihood = stats.norm.logpdf(y[:, None], 0, np.sqrt(1 + np.exp(2 * (shared[:, None, None] + own))))
    each = log_trapezoid(likelihood + np.log(2) + stats.t.logpdf(np.exp(own), 3) + own, own)
    return log_trapezoid(each.sum(1) + stats.halfnorm.logpdf(np.exp(shared), 0, 0.5) + shared, shared)


@case("latent time series")
def heavy_walk(rng):
    y = (0.3 * rng.standard_t(3, 50)).cumsum() + rng.normal(0, 0.6, 50)
    x = pm.RandomWalk("x", init_dist=pm.Normal.dist(), innovation_dist=pm.StudentT.dist(3, sigma=0.3), steps=49)
    pm.Normal("y", x, 0.6, observed=y)
    grid = np.linspace(y.min() - 6, y.max() + 6, 1201)
    step = stats.t.pdf(grid[:, None], 3, grid, 0.3)
    return filtered(grid, stats.norm.pdf(grid), step, stats.norm.pdf(y[:, None], grid, 0.6))


def walk_of_log_rates(y):
    x = pm.GaussianRandomWalk("x", sigma=0.3, init_dist=pm.Normal.dist(), steps=len(y) - 1)
    pm.Poisson("y", pt.exp(x), observed=y)
    grid = np.linspace(-12, 8, 1001)
    step = stats.norm.pdf(grid[:, None], grid, 0.3)
    return filtered(grid, stats.norm.pdf(grid), step, stats.poisson.pmf(y[:, None], np.exp(grid)))


@case("latent time series")
def long_walk(rng):
    return walk_of_log_rates(rng.poisson(np.exp(1 + np.sin(np.arange(600) / 30))))


# The four targets of Jia and Seljak (2019). The truths are recomputed where a quadrature can do it.


@case("hard", draws=3000, published_error=0.017)
def funnel(rng):
    scale, x = pm.Uniform("scale", -4, 4), pm.Uniform("x", -30, 30, shape=15)
    pm.Potential(
        "likelihood",
        pm.logp(pm.Normal.dist(), scale) + pm.logp(pm.Normal.dist(0, pt.exp(scale / 2)), x).sum(),
    )
    inside = integrate.quad(
        lambda v: stats.norm.pdf(v) * special.erf(30 * np.exp(-v / 2) / 2**0.5) ** 15, -4, 4, epsabs=0
    )[0]
    return np.log(inside) - np.log(8) - 15 * np.log(60)


@case("hard", draws=3000, published_error=0.053)
def banana(rng):
    y = pm.Uniform("x", -15, 15, shape=32) @ stats.special_ortho_group.rvs(32, random_state=rng)
    pm.Potential("likelihood", -(100 * (y[::2] ** 2 - y[1::2]) ** 2 + (y[::2] - 1) ** 2).sum())
    # The box cuts off less than 1e-6 of the mass.
    return 16 * np.log(np.pi / 10) - 32 * np.log(30)


@case("hard", draws=3000, published_error=0.093)
def cauchy(rng):
    x = pm.Uniform("x", -100, 100, shape=48)
    pm.Potential("likelihood", pt.log((1 / (1 + (x - 5) ** 2) + 1 / (1 + (x + 5) ** 2)) / (2 * np.pi)).sum())
    return 48 * np.log((np.arctan(95) + np.arctan(105)) / np.pi / 200)


@case("hard", draws=3000, published_error=0.065)
def ring(rng):
    x = pm.Uniform("x", -5, 5, shape=64)
    pm.Potential("likelihood", -((x**2 + pt.roll(x, 1) ** 2 - 2) ** 2).sum())
    grid = np.linspace(-5, 5, 801)
    transfer = np.exp(-((grid[:, None] ** 2 + grid**2 - 2) ** 2)) * (grid[1] - grid[0]) / 10
    return np.log((np.linalg.eigvalsh(transfer) ** 64).sum())


@case("bimodal", held_out=True)
def prior_conflict(rng):
    y = np.array([5.0, 0.5])
    pm.Cauchy("y", pm.StudentT("x", 3, shape=2), 0.7, observed=y)
    masses = [
        integrate.quad(lambda x, v=v: stats.t.pdf(x, 3) * stats.cauchy.pdf(v, x, 0.7), -np.inf, np.inf, epsabs=0)[0]
        for v in y
    ]
    return np.log(masses).sum()


@case("correlated", held_out=True, needs_reference=True)
def radiata(rng):
    data, truth = published("radiata", "M2")
    literature.radiata(data, "M2")
    return truth


@case("heavy-tailed", held_out=True)
def robust_regression(rng):
    x = rng.normal(1, 1, 8)
    y = 1 + 0.5 * x + rng.standard_t(3, 8)
    pm.StudentT(
        "y",
        3,
        mu=pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x,
        sigma=pm.LogNormal("sd", 0, 0.7),
        observed=y,
    )
    line, log_sds = np.linspace(-14, 14, 701), np.linspace(-4, 3.5, 76)
    residuals, prior = y - line[:, None, None] - line[:, None] * x, stats.norm.logpdf(line, 0, 3)
    constant = stats.t.logpdf(0, 3)
    slices = [
        log_trapezoid(
            (constant - s - 2 * np.log1p((residuals / np.exp(s)) ** 2 / 3)).sum(-1) + prior + prior[:, None],
            line,
            line,
        )
        for s in log_sds
    ]
    return log_trapezoid(np.array(slices) + stats.norm.logpdf(log_sds, 0, 0.7), log_sds)


@case("hierarchical, centred", held_out=True)
def beta_binomial(rng):
    y = rng.binomial(40, rng.beta(3, 6, 30))
    mean, strength = pm.Beta("mean", 2, 2), pm.LogNormal("strength", 2, 0.7)
    pm.Binomial("y", 40, pm.Beta("p", mean * strength, (1 - mean) * strength, shape=30), observed=y)
    m, s = np.linspace(0.002, 0.998, 499), np.linspace(-2, 7, 301)
    a, b = np.outer(m, np.exp(s))[..., None], np.outer(1 - m, np.exp(s))[..., None]
    return log_trapezoid(
        stats.betabinom.logpmf(y, 40, a, b).sum(-1)
        + stats.beta.logpdf(m, 2, 2)[:, None]
        + stats.norm.logpdf(s, 2, 0.7),
        m,
        s,
    )


@case("hierarchical, non-centred", held_out=True)
def crossed_effects(rng):
    rows, columns = rng.integers(25, size=90), rng.integers(15, size=90)
    y = rng.normal(0, 0.6, 25)[rows] + rng.normal(0, 0.3, 15)[columns] + rng.normal(size=90)
    effects = [
        pm.HalfNormal(f"sd_{k}") * pm.Normal(k, shape=n)[i] for k, n, i in (("row", 25, rows), ("column", 15, columns))
    ]
    pm.Normal("y", pm.Normal("mu") + sum(effects), 1, observed=y)
    sds, same_row, same_column = np.arange(0.025, 3, 0.05), rows[:, None] == rows, columns[:, None] == columns
    grid = [[gaussian(y, 1 + a**2 * same_row + b**2 * same_column + np.eye(90)) for b in sds] for a in sds]
    return log_trapezoid(grid + stats.halfnorm.logpdf(sds) + stats.halfnorm.logpdf(sds)[:, None], sds, sds)


@case("latent time series", held_out=True)
def poisson_walk(rng):
    y = rng.poisson(np.exp(0.5 + rng.normal(0, 0.3, 60).cumsum()))
    return walk_of_log_rates(y)


@case("simplex", held_out=True)
def transitions(rng):
    counts = rng.poisson(1.5, (8, 8))
    pm.Multinomial("y", counts.sum(1), pm.Dirichlet("p", np.full((8, 8), 1.5)), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, np.full(8, 1.5), counts.sum(1)).sum()


@case("bounded", held_out=True)
def truncated_means(rng):
    y = rng.normal(0.5, 1, 300)
    pm.Normal("y", pm.Uniform("x", 0, 2, shape=300), 0.7, observed=y)
    return np.log((stats.norm.cdf(2, y, 0.7) - stats.norm.cdf(0, y, 0.7)) / 2).sum()


@case("latent time series", held_out=True)
def volatility(rng):
    y = rng.normal(0, np.exp(np.sin(np.arange(120) / 12)))
    h = pm.AR("h", rho=[0.9], sigma=0.6, init_dist=pm.Normal.dist(), shape=120)
    pm.Normal("y", 0, pt.exp(h / 2), observed=y)
    grid = np.linspace(-14, 12, 1301)
    step = stats.norm.pdf(grid[:, None], 0.9 * grid, 0.6)
    return filtered(grid, stats.norm.pdf(grid), step, stats.norm.pdf(y[:, None], 0, np.exp(grid / 2)))


@case("hierarchical GLM", held_out=True)
def group_logits(rng):
    n = rng.integers(3, 25, 35)
    y = rng.binomial(n, special.expit(rng.normal(-1, 0.9, 35)))
    logit = pm.Normal("mu", 0, 2) + pm.Exponential("sd", 1) * pm.Normal("z", shape=35)
    pm.Binomial("y", n, logit_p=logit, observed=y)
    means, log_sds, z = np.linspace(-4, 2, 101), np.linspace(-6, 1.5, 151), np.linspace(-9, 9, 301)

    def given(log_sd):
        logits = means[:, None, None] + np.exp(log_sd) * z
        likelihood = np.log(special.comb(n, y))[:, None] + y[:, None] * logits + n[:, None] * special.log_expit(-logits)
        each = log_trapezoid(likelihood + stats.norm.logpdf(z), z)
        return log_trapezoid(each.sum(1) + stats.norm.logpdf(means, 0, 2), means) + log_sd - np.exp(log_sd)

    return log_trapezoid([given(log_sd) for log_sd in log_sds], log_sds)
