"""Each function gives a log density, its gradient, exact draws and the log of its integral."""

import numpy as np
from scipy import special, stats

SHAPES = np.array([1.0, 2.0, 5.0])


def skewed(rng, shapes=SHAPES):
    draws = np.log(rng.gamma(shapes, size=(4, 1000, len(shapes))))
    return (
        lambda x: (shapes * x - np.exp(x)).sum(1),
        lambda x: shapes - np.exp(x),
        draws,
        special.gammaln(shapes).sum(),
    )


def funnel(rng):
    def gradient(x):
        slopes = -x * np.exp(-x[:, :1])
        slopes[:, 0] = -x[:, 0] / 4 - 2.5 + (x[:, 1:] ** 2).sum(1) * np.exp(-x[:, 0]) / 2
        return slopes

    draws = rng.normal(size=(4, 1000, 6))
    draws[..., 0] *= 2
    draws[..., 1:] *= np.exp(draws[..., :1] / 2)
    return (
        lambda x: stats.norm.logpdf(x[:, 0], 0, 2) + stats.norm.logpdf(x[:, 1:], 0, np.exp(x[:, :1] / 2)).sum(1),
        gradient,
        draws,
        0,
    )


def heavy(rng):
    t = stats.multivariate_t(np.zeros(8), df=4)
    return t.logpdf, lambda x: -12 * x / (4 + (x * x).sum(1, keepdims=True)), t.rvs((4, 1000), rng), 0


def curved(rng):
    turn = stats.special_ortho_group.rvs(4, random_state=1)

    def log_density(x):
        u, v = np.split(x @ turn, 2, axis=1)
        return -(u**2 / 2 + 50 * (v - u**2) ** 2).sum(1)

    def gradient(x):
        u, v = np.split(x @ turn, 2, axis=1)
        return np.hstack([-u + 200 * u * (v - u**2), -100 * (v - u**2)]) @ turn.T

    u = rng.normal(size=(4, 1000, 2))
    return (
        log_density,
        gradient,
        np.concatenate([u, u**2 + rng.normal(0, 0.1, u.shape)], -1) @ turn.T,
        2 * np.log(0.2 * np.pi),
    )


def walled(rng):
    return (
        lambda x: np.where((x > 0).all(1), -(x**2).sum(1) / 2, -np.inf),
        lambda x: -x,
        np.abs(rng.normal(size=(4, 1000, 2))),
        np.log(np.pi / 2),
    )


def switching(rng, d=30):
    """A series in which each value is normal about plus or minus the cosine of the last."""

    def parts(x):
        centre = 0.8 * np.cos(1.5 * x[:, :-1])
        return centre, x[:, 1:], np.tanh(4 * centre * x[:, 1:])

    def log_density(x):
        centre, value, _ = parts(x)
        steps = np.logaddexp(stats.norm.logpdf(value, centre, 0.5), stats.norm.logpdf(value, -centre, 0.5))
        return stats.norm.logpdf(x[:, 0]) + steps.sum(1)

    def gradient(x):
        (centre, value, lean), slopes = parts(x), np.zeros_like(x)
        slopes[:, 0] = -x[:, 0]
        slopes[:, 1:] += 4 * (centre * lean - value)
        slopes[:, :-1] -= 4 * (value * lean - centre) * 1.2 * np.sin(1.5 * x[:, :-1])
        return slopes

    draws = rng.normal(size=(4, 1000, d))
    for k in range(1, d):
        draws[..., k] = rng.choice([-0.8, 0.8], (4, 1000)) * np.cos(1.5 * draws[..., k - 1]) + draws[..., k] / 2
    return log_density, gradient, draws, (d - 1) * np.log(2)
