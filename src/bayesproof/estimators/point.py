"""Maximum-likelihood, MAP and Bayes estimates, and what each predicts."""

from typing import Any

import numpy as np
import pandas as pd

from bayesproof import conjugate as cj
from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.inputs import Array


def _observations(array: Array) -> Array:
    if not np.size(array):
        raise InputError("`x` is empty, so there is no maximum-likelihood estimate.")
    return array


def bernoulli_mle(x: Any) -> Array:
    """The fraction of ones in a sequence, or in each column of a table."""
    return np.atleast_1d(_observations(inputs.binary("x", x))).mean(0)


def multinomial_mle(counts: Any) -> Any:
    """Each category's share of the counts, with its label if it has one."""
    counts = pd.Series(counts) if isinstance(counts, dict) else counts
    shares = cj.CategoryCounts(inputs.counts("counts", counts)).ml()["p"]
    inputs.require("counts", 0, np.isfinite(shares).all(), "not all be zero")
    return pd.Series(shares, counts.index) if isinstance(counts, pd.Series) else shares


def gaussian_mle(x: Any) -> pd.Series:
    """The mean, the variance with divisor n, the unbiased variance, and the log likelihood at the maximum."""
    moments = cj.Moments.of(inputs.with_ndim("x", _observations(inputs.finite("x", x)), 1))
    n, squares = float(moments.n), float(moments.sum_of_squares)
    peak = float(moments.log_likelihood(moments.ml())) if squares else np.inf
    values = {
        "mean": moments.mean,
        "variance": squares / n,
        "unbiased_variance": squares / (n - 1) if n > 1 else np.nan,
    }
    return pd.Series(values | {"log_likelihood": peak}, dtype=float)


def gaussian_score(x: Any, mean: float, variance: float) -> pd.Series:
    """The derivatives of the log likelihood, both of which vanish at the maximum."""
    moments, mu, v = cj.Moments.of(x), inputs.finite("mean", mean), inputs.positive("variance", variance)
    slopes = moments.n * (moments.mean - mu) / v, moments.squares_about(mu) / (2 * v**2) - moments.n / (2 * v)
    return pd.Series(slopes, ["mean", "variance"], dtype=float)


def estimator_table(prior: cj.Family[Any], data: Any, new: Any = None, **known: Any) -> pd.DataFrame:
    """The ML, MAP and Bayes (posterior mean) estimates under a conjugate prior.

    With `new` data, also their log predictive density: ML and MAP plug their estimate in, and Bayes
    averages over the posterior.
    """
    posterior = prior.update(data, **known)
    means = {name: marginal.mean() for name, marginal in posterior.marginals().items() if name in posterior.mode()}
    rows = {}
    for label, point in {"ML": prior.ml(data, **known), "MAP": posterior.mode(), "Bayes": means}.items():
        row = {
            name + (str(list(index)) if index else ""): np.asarray(value)[index]
            for name, value in point.items()
            for index in np.ndindex(np.shape(value))
        }
        if new is not None:
            with np.errstate(all="ignore"):
                plug_in = posterior.statistics(new).log_likelihood(posterior.centre() | point)
            row["log_predictive"] = np.sum(posterior.log_evidence(new) if label == "Bayes" else plug_in)
        rows[label] = row
    return pd.DataFrame.from_dict(rows, "index").astype(float).rename_axis("estimator")


def bernoulli_table(ones: int, n: int) -> pd.DataFrame:
    """The five estimates of a probability. Each is the ML estimate of a sample with a few tosses added.

    The estimate is also the predicted probability that the next toss is a one.
    """
    count, total = inputs.whole_number("ones", ones, 0), inputs.whole_number("n", n, 1)
    inputs.require("ones", count, count <= total, "not exceed `n`")
    tosses = cj.Tosses(np.array(count), np.array(total - count))
    priors = {"MAP, uniform": (1, 1), "MAP, favour ones": (2, 1), "MAP, favour zeros": (1, 2)}
    rows = {"ML": (tosses.ml()["p"], 0, 0)}
    rows |= {
        name: (cj.BetaBernoulli(*np.array(ab)).update(tosses).mode()["p"], ab[0] - 1, ab[1] - 1)
        for name, ab in priors.items()
    }
    rows["Bayes, uniform"] = cj.BetaBernoulli(*np.ones(2)).update(tosses).centre()["p"], 1, 1
    return pd.DataFrame.from_dict(rows, "index", columns=["estimate", "added_ones", "added_zeros"]).rename_axis(
        "estimator"
    )
