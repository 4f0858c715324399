"""Tests of draws against claimed distributions, with one false-alarm rate for all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesproof import chains
from bayesproof.inputs import Array
from bayesproof.verification.outcome import Part
from bayesproof.verification.reference import Reference
from bayesproof.verification.report import rows

QUANTILES = (0.05, 0.5, 0.95)
_MAX_PAIRS = 45


@dataclass(frozen=True)
class Tests:
    """Tests of one kind, whose limit is set once the whole report's tests have been counted."""

    check: str
    variables: Any
    exact: Any
    sampled: Any
    error: Any
    #: Of the error itself, which is estimated.
    degrees_of_freedom: Any
    #: The difference in standard errors, where it is not simply the difference over `error`.
    z: Any = None
    against: str = "draws"
    #: A limit in standard errors from a tail probability, where it is not Student's.
    limit: Callable[[float], Any] | None = None
    #: The part of a claim that is tested.
    part: Part | None = None
    #: A moment has no finite error under heavy tails, and the quantiles then stand in for it.
    is_moment: bool = False


def judge(tests: list[Tests], false_alarm_rate: float) -> list[pd.DataFrame]:
    """Share the rate equally among the tests (Bonferroni), which holds however they are correlated."""
    share = false_alarm_rate / max(1, sum(np.size(t.variables) for t in tests))
    tables = []
    for t in tests:
        limit = t.limit(share) if t.limit else -special.stdtrit(t.degrees_of_freedom, share / 2)
        with np.errstate(all="ignore"):
            difference = np.subtract(t.sampled, t.exact)
            z = np.where(difference == 0, 0, difference / t.error) if t.z is None else t.z
        table = rows(t.check, t.variables, t.exact, t.sampled, t.error, limit * t.error, t.against, np.abs(z) <= limit)
        if t.is_moment:
            table.loc[~np.isfinite(table["mc_error"]), "status"] = "not tested"
        else:
            table.loc[~np.isfinite(table["mc_error"]), "status"] = "inconclusive"
        tables.append(table[table["exact"].notna()] if t.is_moment else table)
    return tables


def _freedom(ess: Array) -> Array:
    return np.clip(ess / 12, 5, 300)


def mean_of(check: str, names: Any, terms: Array, exact: Any, exact_error: Any = 0.0, against: str = "draws") -> Tests:
    """Whether (chain, draw, column) terms have the means `exact`."""
    ess = chains.ess(terms)
    error = np.hypot(terms.std((0, 1), ddof=1) / np.sqrt(ess), exact_error)
    return Tests(check, names, exact, terms.mean((0, 1)), error, _freedom(ess), against=against)


def marginal_tests(
    names: Array, draws: Array, uniform: Array, marginals: Any, shape: tuple[int, ...], tested: Array
) -> list[Tests]:
    """`draws` and their claimed CDF values `uniform` are (chain, draw, element). `tested` picks the elements."""
    names, draws, uniform = (array[..., tested] for array in (names, draws, uniform))

    def flat(values: Any) -> Array:
        return np.broadcast_to(values, shape).ravel()[tested]

    def quantile(p: Any) -> Array:
        if not np.ndim(p):
            return flat(marginals.ppf(p))
        levels = np.full(tested.shape, 0.5)
        levels[tested] = p
        return flat(marginals.ppf(levels.reshape(shape)))

    mean, variance, kurtosis = map(flat, marginals.stats(moments="mvk"))
    tests, least_ess = [], np.full(len(names), np.inf)
    squares = (draws - draws.mean((0, 1))) ** 2
    # The larger of the claimed and the observed spread keeps a skewed mean from raising false alarms.
    for check, terms, exact, spread in (
        ("mean", draws, mean, variance),
        ("sd", squares, variance, (kurtosis + 2) * variance**2),
    ):
        ess, found = chains.ess(terms), terms.mean((0, 1))
        error = np.sqrt(np.maximum(spread, terms.var((0, 1))) / ess)
        if check == "mean":
            tests.append(Tests(check, names, exact, found, error, _freedom(ess), is_moment=True))
        else:
            sd = np.sqrt(exact)
            z = (found - exact) / error
            tests.append(Tests(check, names, sd, np.sqrt(found), error / (2 * sd), _freedom(ess), z, is_moment=True))
    ordered = np.sort(draws.reshape(-1, len(names)).T)
    for p in QUANTILES:
        below = uniform < p
        ess, share = np.minimum(chains.ess(below), 2 * below[..., 0].size), below.mean((0, 1))
        # The binomial deviance is nearly normal even in the tail, where the proportion itself is skewed.
        z = np.sqrt(2 * ess * (special.rel_entr(share, p) + special.rel_entr(1 - share, 1 - p)).clip(0))
        step = np.minimum(np.sqrt(p * (1 - p) / ess), 0.04)
        found = ordered[:, int(p * ordered.shape[1])]
        # On the side where the draws fell: near a spike the quantile function is far from straight.
        with np.errstate(all="ignore"):
            error = np.where(z > 1, np.abs(found - quantile(p)) / z, (quantile(p + step) - quantile(p - step)) / 2)
        tests.append(
            Tests(
                f"{p:.0%} quantile",
                names,
                quantile(p),
                found,
                error,
                _freedom(ess),
                z,
            )
        )
        least_ess = np.minimum(least_ess, ess)
    ranks = np.sort(uniform.reshape(-1, len(names)).T)
    distance = np.abs(ranks - (np.arange(ranks.shape[1]) + 0.5) / ranks.shape[1]).max(1)
    # The Dvoretzky-Kiefer-Wolfowitz bound, in units of the CDF's largest standard error.
    limit = lambda share: np.sqrt(2 * np.log(2 / share))  # noqa: E731
    return [
        *tests,
        Tests("largest CDF gap", names, 0.0, distance, 0.5 / np.sqrt(least_ess), None, limit=limit),
    ]


def uniform_scores(marginals: Any, draws: Array, logs: tuple[Array, Array] | None) -> Array:
    """The CDF at the draws. `logs` are log x and log(1 − x), which survive where x rounds to 0 or 1.

    Out there the CDF is a power of x, and two points give the power.
    """
    with np.errstate(all="ignore"):
        uniform = np.asarray(marginals.cdf(draws), float)
        if logs is None:
            return uniform
        for side, log, near, nearer in ((0, logs[0], 1e-100, 1e-150), (1, logs[1], 2.0**-30, 2.0**-40)):
            if (beyond := log < np.log(nearer)).any():
                outer, inner = (marginals.sf(1 - x) if side else marginals.cdf(x) for x in (near, nearer))
                tail = np.nan_to_num(inner * (inner / outer) ** ((log - np.log(nearer)) / np.log(nearer / near)))
                uniform = np.where(beyond, 1 - tail if side else tail, uniform)
    return uniform


def choose_pairs(count: int) -> list[tuple[int, int]]:
    """All pairs of a few parameters, or neighbours spread over many."""
    if count * (count - 1) // 2 <= _MAX_PAIRS:
        return list(combinations(range(count), 2))
    return [(int(i), int(i) + 1) for i in np.unique(np.linspace(0, count - 2, _MAX_PAIRS).astype(int))]


def dependence_tests(names: Array, draws: Array, reference: Array) -> list[Tests]:
    """Rank correlations of (chain, draw, element) draws against those of independent draws of the exact joint.

    The second kind, of one element's distance from its median with another, is what a Normal-Gamma has.
    """
    pairs = np.array(choose_pairs(len(names)))
    used, index = np.unique(pairs, return_inverse=True)
    left, right = index.reshape(pairs.shape).T
    knots = np.quantile(reference[:, used], np.linspace(0, 1, 65), axis=0).T

    def scores(x: Array) -> Array:
        return np.stack([np.searchsorted(k, x[..., j]) / 65 * 2 - 1 for j, k in zip(used, knots, strict=True)], axis=-1)

    ours, theirs, tests = scores(draws), scores(reference), []
    kinds = (
        ("rank correlation", False, left, right),
        ("spread correlation", True, np.append(left, right), np.append(right, left)),
    )
    for check, folded, a, b in kinds:
        first, second = (np.abs(theirs) if folded else theirs)[:, a], theirs[:, b]
        scale = first.std(0) * second.std(0) + 1e-12
        products = (first - first.mean(0)) * (second - second.mean(0)) / scale
        terms = ((np.abs(ours) if folded else ours)[..., a] - first.mean(0)) * (ours[..., b] - second.mean(0)) / scale
        labels = [f"{names[used[i]]}, {names[used[j]]}" for i, j in zip(a, b, strict=True)]
        tests.append(mean_of(check, labels, terms, products.mean(0), products.std(0) / np.sqrt(len(products))))
    return tests


def reference_tests(names: Array, draws: Array, theirs: Array, reference: Reference) -> list[Tests]:
    """(chain, draw, element) draws against the reference's (point, element) values.

    On bounded, smooth functions: heavy tails spoil a mean, and a grid cannot resolve a sharp quantile.
    """
    weights = reference.run_weights
    low, middle, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=(0, 1))
    # Draws that never move have no width of their own, and an element that cannot move has none at all.
    distance = reference.weights @ np.abs(theirs - middle)
    width = np.where(high > low, high - low, distance) + 1e-9 * np.abs(middle) + 1e-300
    features = {"bounded mean": lambda x: middle + 2 * width * np.tanh((x - middle) / (2 * width))}
    for label, level in (("10%", low), ("50%", middle), ("90%", high)):
        features[f"mass below {label} quantile"] = lambda x, level=level: special.expit(10 * (level - x) / width)  # type: ignore[misc]
    tests = []
    for check, feature in features.items():
        values = feature(theirs)
        means = np.einsum("rn,rnd->rd", weights, values.reshape(*weights.shape, -1))
        spread = np.sqrt(reference.weights @ (values - means.mean(0)) ** 2)
        error = means.std(0, ddof=1) / np.sqrt(len(means)) if len(means) > 1 else (2e-3 + 3 * reference.se) * spread
        # The draws' own spread says nothing of values so rare that there is none among them.
        floor = 3 * np.ptp(values, axis=0) / draws[..., 0].size
        error = np.hypot(error, floor) + 1e-12 * np.abs(means.mean(0))
        test = mean_of(check, names, feature(draws), means.mean(0), error, f"draws and {reference.method}")
        tests.append(replace(test, degrees_of_freedom=np.minimum(test.degrees_of_freedom, reference.freedom)))
    return tests
