"""Every model of the two lectures, with its data.

The coin and the mail counts are the lectures' own. They give no other data, so the rest is ours; the
polynomial examples in particular are a reconstruction, a quadratic plus a fixed wiggle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
from bayesproof.models.bernoulli import bernoulli
from bayesproof.models.categorical import categorical
from bayesproof.models.coin import coin
from bayesproof.models.exponential import exponential
from bayesproof.models.gaussian_mean import gaussian_mean
from bayesproof.models.gaussian_precision import gaussian_precision
from bayesproof.models.multinomial import multinomial
from bayesproof.models.normal_gamma import normal_gamma
from bayesproof.models.poisson import poisson
from bayesproof.models.regression import polynomial

from bayesproof.conjugate import NormalMean
from bayesproof.inputs import Array

MEASUREMENTS = (2.1, 3.4, 1.7, 2.9, 4.2)
NOISE_SD = 1.5**0.5
MAIL = {"spam": 100, "urgent": 10, "normal": 20}
WORDS = {"the": 31, "of": 17, "prior": 9, "data": 6, "model": 3, "razor": 1, "zebra": 0, "quartz": 0}
_TOSSES = (1, 0, 0, 1, 0, 0, 0, 1, 0, 0)
_FEATURES = np.arange(10)[:, None] < np.array([0, 3, 7])
_CURVES = {
    8: ([-2, -1.5, -1, -0.25, 0.5, 1, 1.5, 2], [4.3, 1.9, 2.6, 0.4, 1.5, 0.2, 1.9, 1.6]),
    32: (
        np.linspace(-1.9375, 1.9375, 32),
        [2.596, 4.799, 2.268, 3.252, 2.252, 2.018, 2.549, 1.096, 3.158, 0.486,
         1.33, 0.189, 2.564, 0.205, 1.361, 0.533, 0.471, 1.174, -0.107, 2.127, -0.373,
         0.643, -0.326, 2.221, 0.033, 1.361, 0.705, 0.814, 1.689, 0.58, 2.986, 0.658],
    ),
}  # fmt: skip


def polynomial_data(n: int) -> tuple[Array, Array]:
    """x and y of our reconstruction of the polynomial example, at n = 8 or 32."""
    x, y = _CURVES[n]
    return np.array(x, float), np.array(y)


@dataclass(frozen=True)
class Entry:
    description: str
    build: Callable[[], pm.Model]


def _mean(prior: object) -> Callable[[], pm.Model]:
    return partial(gaussian_mean, MEASUREMENTS, NOISE_SD, prior)


_MAP = float(NormalMean(*np.array([0.5, 2, NOISE_SD])).update(MEASUREMENTS).mode()["mu"])
LECTURES = {
    "gaussian_mean": Entry("Gaussian mean, known variance, Gaussian prior", _mean((0.5, 2))),
    "gaussian_mean_flat": Entry("the same under the flat prior (no evidence)", _mean("flat")),
    "gaussian_mean_at_ml": Entry("point prior at the ML estimate", _mean("ml")),
    "gaussian_mean_at_map": Entry("point prior at the MAP estimate", _mean(_MAP)),
    "gaussian_mean_at_point": Entry("point prior at 0.5", _mean(0.5)),
    "gaussian_precision": Entry(
        "Gaussian precision, known mean, Gamma prior", partial(gaussian_precision, MEASUREMENTS, 2.5, (2, 3))
    ),
    "gaussian_scale_invariant": Entry(
        "the same under the prior 1/σ (no evidence)",
        partial(gaussian_precision, MEASUREMENTS, 2.5, "invariant"),
    ),
    "normal_gamma": Entry(
        "Gaussian mean and precision, Normal-Gamma prior",
        partial(normal_gamma, MEASUREMENTS, (1, 0.5), (2, 3)),
    ),
    "normal_invariant": Entry(
        "the same under the invariant priors (no evidence)",
        partial(normal_gamma, MEASUREMENTS, "flat", "invariant"),
    ),
    **{
        f"bernoulli_{prior}": Entry(
            f"3 ones in 10 tosses, {prior.replace('_', '-')} prior", partial(bernoulli, _TOSSES, prior)
        )
        for prior in ("uniform", "favour_ones", "favour_zeros")
    },
    "bernoulli_vector": Entry("three independent Bernoullis, one with an empty bin", partial(bernoulli, _FEATURES)),
    "three_tails": Entry("three tails, pseudo-counts of 0.1", partial(coin, 0, 3, (0.1, 0.1))),
    "coin_biased": Entry("141 heads and 109 tails, uniform prior", coin),
    "coin_fair": Entry("141 heads and 109 tails, a fair coin", partial(coin, prior=0.5)),
    "poisson": Entry("Poisson counts, Gamma prior", partial(poisson, [3, 0, 2, 5, 1, 4], (2, 0.5))),
    "exponential": Entry("Exponential times, Gamma prior", partial(exponential, [0.8, 2.3, 0.1, 1.4, 3.7], (3, 2))),
    "spam_sequence": Entry(
        "100 spam, 10 urgent, 20 normal, as a sequence",
        partial(categorical, np.repeat(list(MAIL), list(MAIL.values())), categories=list(MAIL)),
    ),
    "spam_counts": Entry("the same as Multinomial counts", partial(multinomial, MAIL)),
    "word_histogram": Entry("word counts with empty bins, Dirichlet(0.5) prior", partial(multinomial, WORDS, 0.5)),
    **{
        f"polynomial_{kind}_n{n}_degree{degree}": Entry(
            f"degree {degree}, {n} points, {text} (a reconstruction)",
            partial(polynomial, *polynomial_data(n), degree, (0, 10**0.5), **noise),
        )
        for kind, text, noise in (
            ("known", "known noise", {"sigma": NOISE_SD}),
            ("unknown", "Normal-Gamma", {"precision_prior": (2, 3)}),
        )
        for n in _CURVES
        for degree in range(4)
    },
}
