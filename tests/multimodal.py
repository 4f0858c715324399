"""Posteriors with modes that are not relabellings of each other, and draws that stay in one of them.

Each function declares a model on new data. It returns the log evidence, by a grid or a sum, and a point of one mode.
"""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.draws import to_tree
from bayesproof.graph.nuts import Settings, run_nuts


def _midpoints(low, high, count):
    step = (high - low) / count
    return low + step * (np.arange(count) + 0.5), np.log(step)


def _over_amplitude(y, curves, prior_sd, noise):
    """For each row of curves, the log density of y = amplitude × curve + noise, with a normal amplitude."""
    precision = (curves**2).sum(-1) / noise**2 + prior_sd**-2
    gain = (curves @ y / noise**2) ** 2 / precision - np.log(precision * prior_sd**2)
    return stats.norm.logpdf(y, 0, noise).sum() + gain / 2


def _wave(rng, phase, log_prior):
    t = np.linspace(0, 6, 60)
    y = 2 * np.sin(2 * t + 1) + rng.normal(0, 0.5, 60)
    pm.Normal("y", pm.Normal("amplitude", 0, 3) * pt.sin(2 * t + phase), 0.5, observed=y)
    grid, step = _midpoints(0, 2 * np.pi, 4000)
    terms = _over_amplitude(y, np.sin(2 * t + grid[:, None]), 3, 0.5) + log_prior(grid)
    return special.logsumexp(terms) + step, {"amplitude": 2, "phase": 1}


def amplitude_and_phase(rng):
    return _wave(rng, pm.Uniform("phase", 0, 2 * np.pi), lambda grid: -np.log(2 * np.pi))


def amplitude_and_angle(rng):
    """The second mode lies on the seam of the turn."""
    return _wave(rng, pm.VonMises("phase", 0, 0.3), lambda grid: stats.vonmises.logpdf(grid, 0.3))


def aliases(rng):
    t = np.arange(30.0)
    y = np.cos(1.1 * t) + rng.normal(0, 0.3, 30)
    pm.Normal("y", pm.Normal("amplitude", 0, 2) * pt.cos(pm.Uniform("frequency", 0, 12) * t), 0.3, observed=y)
    grid, step = _midpoints(0, 12, 30_000)
    terms = _over_amplitude(y, np.cos(grid[:, None] * t), 2, 0.3)
    return special.logsumexp(terms) + step - np.log(12), {"frequency": 1.1, "amplitude": 1}


def absorption_or_elimination(rng):
    """The flip-flop of pharmacokinetics: the two rates can trade places."""
    t = np.linspace(0.25, 12, 14)

    def curve(into, out, exp=np.exp):
        return into / (into - out) * (exp(-out * t) - exp(-into * t))

    y = 5 * curve(1.5, 0.2) + rng.normal(0, 0.1, 14)
    rates = pm.LogNormal("into", 0, 1.2), pm.LogNormal("out", -1, 1.2)
    pm.Normal("y", pm.Normal("dose", 0, 30) * curve(*rates, pt.exp), 0.1, observed=y)
    grid, step = _midpoints(-2.5, 1.2, 500)
    u, v = grid[:, None], grid + 0.003
    terms = _over_amplitude(y, curve(np.exp(u)[..., None], np.exp(v)[..., None]), 30, 0.1)
    terms += stats.norm.logpdf(u, 0, 1.2) + stats.norm.logpdf(v, -1, 1.2)
    return special.logsumexp(terms) + 2 * step, {"into": 1.5, "out": 0.2, "dose": 5}


def two_clusters(rng, copies=1):
    y = np.repeat([0, 40], 12) + np.tile(rng.normal(0, 0.3, 12), 2)
    pm.Cauchy("y", pm.Normal("centre", 0, 50, shape=copies), 0.3, observed=np.tile(y[:, None], copies))
    grid, step = _midpoints(-5, 45, 25_000)
    terms = stats.cauchy.logpdf(y, grid[:, None], 0.3).sum(1) + stats.norm.logpdf(grid, 0, 50)
    return copies * (special.logsumexp(terms) + step), {"centre": np.zeros(copies)}


def eight_combinations(rng):
    return two_clusters(rng, copies=3)


def one_coordinate_among_many(rng):
    truth, point = two_clusters(rng)
    z = rng.normal(0, 1.4, 300)
    pm.Normal("z", pm.Normal("effect", shape=300), 1, observed=z)
    return truth + stats.norm.logpdf(z, 0, 2**0.5).sum(), point | {"effect": z / 2}


def beside_a_long_series(rng):
    truth, point = two_clusters(rng)
    z, steps = rng.normal(0, 0.1, 150).cumsum() + rng.normal(size=150), np.arange(1, 151)
    pm.Normal("z", pm.GaussianRandomWalk("level", 0, 0.1, init_dist=pm.Normal.dist(0, 0.1), shape=150), observed=z)
    covariance = np.eye(150) + 0.01 * np.minimum.outer(steps, steps)
    return truth + stats.multivariate_normal.logpdf(z, cov=covariance), point | {"level": np.zeros(150)}


def beside_a_hierarchy(rng):
    truth, point = two_clusters(rng)
    z = rng.normal(0, 1.5, 40)
    pm.Normal("z", pm.HalfNormal("sd", 2) * pm.Normal("effect", shape=40), observed=z)
    grid, step = _midpoints(0, 8, 2000)
    terms = stats.norm.logpdf(z, 0, np.hypot(1, grid[:, None])).sum(1) + stats.halfnorm.logpdf(grid, 0, 2)
    return truth + special.logsumexp(terms) + step, point | {"sd": 1, "effect": z / 2}


def prior_or_data(rng):
    """Either the prior is right and the noise is large, or the data are."""
    y = rng.normal(12, 0.3, 12)
    pm.Normal("y", pm.StudentT("mean", nu=12, mu=0, sigma=0.1), pm.InverseGamma("sd", 3, 2), observed=y)
    (mean, mean_step), (log_sd, sd_step) = _midpoints(-4, 18, 4000), _midpoints(-3, 5, 400)
    squares, sd = ((y - mean[:, None]) ** 2).sum(1, keepdims=True), np.exp(log_sd)
    terms = stats.t.logpdf(mean[:, None], 12, 0, 0.1) + stats.invgamma.logpdf(sd, 3, scale=2) + log_sd
    terms = terms - 12 * log_sd - 6 * np.log(2 * np.pi) - squares / (2 * sd**2)
    return special.logsumexp(terms) + mean_step + sd_step, {"mean": 0, "sd": 10}


def kinked_roots(rng):
    y = 25 + rng.normal(size=2)
    pm.Laplace("y", (pm.Normal("x", 0, 10, shape=2) - 1) ** 2, 0.3, observed=y)
    grid, step = _midpoints(-10, 10, 400_000)
    terms = stats.norm.logpdf(grid, 0, 10) + stats.laplace.logpdf(y[:, None], (grid - 1) ** 2, 0.3)
    return (special.logsumexp(terms, axis=1) + step).sum(), {"x": 1 + np.sqrt(y)}


def mixture_prior(rng):
    y, weights, means, sds = rng.normal(0, 10), [0.7, 0.3], [-20, 30], [0.5, 0.1]
    pm.Normal("y", pm.NormalMixture("mean", weights, means, sds), 30, observed=[y])
    return special.logsumexp(stats.norm.logpdf(y, means, np.hypot(30, sds)), b=weights), {"mean": -20}


def two_beacons(rng):
    """Distances to two beacons leave a position and its mirror image."""
    beacons, place = np.array([[3.0, 1], [-2, 6]]), np.array([5.0, 7])
    y = np.linalg.norm(place - beacons, axis=1) + rng.normal(0, 0.1, 2)
    pm.Normal("y", pt.sqrt(((pm.Normal("place", 0, 8, shape=2) - beacons) ** 2).sum(1)), 0.1, observed=y)
    grid, step = _midpoints(-8, 12, 1000)
    points = np.stack(np.meshgrid(grid, grid), -1)
    terms = stats.norm.logpdf(y, np.linalg.norm(points[..., None, :] - beacons, axis=-1), 0.1).sum(-1)
    return special.logsumexp(terms + stats.norm.logpdf(points, 0, 8).sum(-1)) + 2 * step, {"place": place}


def either_peak(rng):
    """One line is fitted to a spectrum that has two."""
    t = np.linspace(0, 100, 200)
    noise = rng.normal(0, 0.2, 100)
    y = np.exp(-((t - 20) ** 2) / 4) + np.exp(-((t - 80) ** 2) / 4) + np.append(noise, noise[::-1])
    shape = pt.exp(-((t - pm.Normal("position", 40, 30)) ** 2) / 4)
    pm.Normal("y", pm.Normal("height", 0, 2) * shape, 0.2, observed=y)
    grid, step = _midpoints(-20, 120, 14_000)
    terms = _over_amplitude(y, np.exp(-((t - grid[:, None]) ** 2) / 4), 2, 0.2) + stats.norm.logpdf(grid, 40, 30)
    return special.logsumexp(terms) + step, {"position": 20, "height": 1}


def moving_average(rng):
    """An MA(1) series is as likely under θ as under 1 / θ with less noise."""
    n = 40
    shocks = rng.normal(size=n + 1)
    y, band = shocks[1:] + 0.2 * shocks[:-1], np.eye(n, k=1) + np.eye(n, k=-1)
    theta, variance = pm.Normal("theta", 0, 3), pm.InverseGamma("variance", 1, 0.02)
    eigenvalues, vectors = np.linalg.eigh(band)
    pm.Normal("y", 0, pt.sqrt(variance * (1 + theta**2 + theta * eigenvalues)), observed=y @ vectors)
    grid, step = _midpoints(-25, 25, 25_000)
    spread = 1 + grid[:, None] ** 2 + grid[:, None] * eigenvalues
    terms = -np.log(2 * np.pi * spread).sum(1) / 2 - (1 + n / 2) * np.log(
        0.02 + ((y @ vectors) ** 2 / spread).sum(1) / 2
    )
    terms += special.gammaln(1 + n / 2) + np.log(0.02) + stats.norm.logpdf(grid, 0, 3)
    return special.logsumexp(terms) + step, {"theta": 0.2, "variance": 1}


def spike_and_slab(rng):
    """The spike lies among the draws, and is too narrow for any chain to enter."""
    y = rng.normal(1.5, 0.5)
    pm.Normal("y", pm.NormalMixture("effect", [0.5, 0.5], 0, [1e-5, 3]), 1, observed=y)
    return np.log(stats.norm.pdf(y, 0, np.hypot(1, [1e-5, 3])).mean()), {"effect": 2}


def spikes_within_spikes(rng):
    x = rng.normal(size=(40, 3))
    y = x @ [1, 0.4, 0] + rng.normal(size=40)
    pm.Normal("y", x @ pm.NormalMixture("slope", [0.5, 0.5], 0, [1e-4, 2], shape=3), 1, observed=y)
    covariances = [np.eye(40) + x * np.square(sds) @ x.T for sds in product([1e-4, 2], repeat=3)]
    each = [stats.multivariate_normal.logpdf(y, cov=covariance) for covariance in covariances]
    return special.logsumexp(each) - np.log(8), {"slope": [1, 0.4, 0.2]}


def spike_by_hand(rng):
    """The prior's own mass must be measured, spike and all, and it cannot be drawn from."""
    y, sds = rng.normal(2.5, 0.5), np.array([1e-4, 3])
    effect = pm.CustomDist("effect", logp=lambda x: pt.logsumexp(pm.logp(pm.Normal.dist(0, sds), x)) - np.log(2))
    pm.Normal("y", effect, 1, observed=y)
    return np.log(stats.norm.pdf(y, 0, np.hypot(1, sds)).mean()), {"effect": 2}


def kinked_spike(rng):
    y, scales = rng.normal(3), np.array([1e-4, 2])
    pm.Normal("y", pm.Mixture("effect", [0.5, 0.5], pm.Laplace.dist(0, scales)), 1, observed=y)
    grid, step = _midpoints(-40, 40, 400_000)
    terms = stats.laplace.logpdf(grid) + stats.norm.logpdf(y - np.outer(scales, grid))
    return special.logsumexp(terms) + step - np.log(2), {"effect": 2}


MODELS = [
    amplitude_and_phase,
    amplitude_and_angle,
    aliases,
    absorption_or_elimination,
    two_clusters,
    eight_combinations,
    one_coordinate_among_many,
    beside_a_long_series,
    beside_a_hierarchy,
    prior_or_data,
    kinked_roots,
    mixture_prior,
    two_beacons,
    either_peak,
    moving_average,
    spike_and_slab,
    spikes_within_spikes,
    spike_by_hand,
    kinked_spike,
]


def in_one_mode(declare, seed):
    """The model, draws from chains that all start in one mode, and the log evidence."""
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        truth, point = declare(rng)
    declared = Declared(model)
    start = declared.unconstrain({name: np.asarray(value, float)[None] for name, value in point.items()})
    starts = start + 1e-3 * rng.normal(size=(8, declared.size))
    draws, _ = run_nuts(Density.of(declared).compiled, starts, Settings(), rng, False)
    return model, to_tree(declared, draws, {}, {}), truth
