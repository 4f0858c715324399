"""The same small model for every group of a table, all at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import conjugate as cj
from bayesproof import inputs
from bayesproof.analysis.group_quadrature import integrate_groups
from bayesproof.conjugate.special import (
    LOG_2PI,
    factorial_remainder,
    multinomial_logpmf,
    pair,
    poisson_logpmf,
)
from bayesproof.errors import InputError
from bayesproof.inputs import Array

type Sum = Callable[[Any], Array]


@dataclass(frozen=True)
class _Kind:
    """A likelihood: the conjugate family, its statistics by group, and the domain of its one parameter."""

    family: Callable[..., Any]
    statistics: Any
    domain: tuple[float, float]
    known: dict[str, Any]


def _tabulated(function: Callable[[Array], Array], counts: Array) -> Array:
    """Small counts repeat, so look them up."""
    top = counts.max(initial=0)
    return function(np.arange(top + 1))[counts.astype(int)] if top < len(counts) else function(counts)


def _read(name: str, y: Any, column: Callable[..., Array], groups: Array, add: Sum) -> _Kind:
    n = add(None)
    if name == "bernoulli":
        ones = add(inputs.binary(y.name, y))
        return _Kind(cj.BetaBernoulli, cj.Tosses(ones, n - ones), (0, 1), {})
    if name == "binomial":
        k, trials = inputs.counts(y.name, y), column("trials", inputs.counts)
        inputs.require(y.name, k, k <= trials, "not exceed `trials`")
        p = (add(k) / np.maximum(add(trials), 1))[groups]
        peak = add(multinomial_logpmf(pair(k, trials - k), pair(p, 1 - p)))
        return _Kind(cj.BetaBernoulli, cj.Tosses(add(k), add(trials - k), peak), (0, 1), {})
    if name == "poisson":
        k, exposure = inputs.counts(y.name, y), column("exposure", inputs.positive, 1.0)
        events, total = add(k), add(exposure)
        if k.max(initial=0) < 1e5:
            constant = add(
                k * np.log(exposure)
                - _tabulated(lambda c: factorial_remainder(c) + c * np.log(np.maximum(c, 1)) - c, k)
            )
            return _Kind(cj.PoissonGamma, cj.Events(events, total, constant), (0, np.inf), {})
        return _Kind(
            cj.PoissonGamma,
            cj.Events(events, total, log_peak=add(poisson_logpmf(k, (events / total)[groups] * exposure))),
            (0, np.inf),
            {},
        )
    if name == "exponential":
        return _Kind(cj.ExponentialGamma, cj.Events(n, add(inputs.non_negative(y.name, y))), (0, np.inf), {})
    x = inputs.finite(y.name, y)
    if name == "gaussian_precision":
        squares = add((x - column("mu", inputs.finite, 0.0)) ** 2)
        return _Kind(cj.NormalPrecision, cj.Events(n / 2, squares / 2, -n * LOG_2PI / 2), (0, np.inf), {})
    if name == "normal_gamma":
        mean = add(x) / n
        return _Kind(cj.NormalGamma, cj.Moments(n, mean, add((x - mean[groups]) ** 2)), (np.nan, np.nan), {})
    # With unequal noise, an observation counts for its precision.
    weight = column("sigma", inputs.positive, 1.0) ** -2.0
    total = add(weight)
    mean = add(weight * x) / total
    moments = cj.Moments(
        total, mean, add(weight * (x - mean[groups]) ** 2), (add(np.log(weight)) + (total - n) * LOG_2PI) / 2
    )
    return _Kind(lambda mean, sd: cj.NormalMean(mean, sd, np.ones(())), moments, (-np.inf, np.inf), {"tau": 1.0})


#: For each likelihood, the default prior and the further column that it takes.
_LIKELIHOODS = {
    "bernoulli": ((1, 1), None),
    "binomial": ((1, 1), "trials"),
    "poisson": ((1, 1), "exposure"),
    "exponential": ((1, 1), None),
    "gaussian_mean": ((0, 1), "sigma"),
    "gaussian_precision": ((1, 1), "mu"),
    "normal_gamma": ((0, 1, 1, 1), None),
}


def by_group(
    data: pd.DataFrame,
    by: str | Sequence[str],
    value: str,
    likelihood: str,
    *,
    prior: Any = None,
    null: float | None = None,
    interval: float = 0.95,
    **known: Any,
) -> pd.DataFrame:
    """Each group's posterior, evidence and, against the value `null`, Bayes factor. One row for each group.

    likelihood
        "bernoulli", "binomial" (with `trials=`), "poisson" (`exposure=`), "exponential", "gaussian_mean"
        (`sigma=`), "gaussian_precision" (`mu=`) or "normal_gamma". Those keywords take a column's name or a number.
    prior
        The conjugate prior's hyperparameters, as in `bayesproof.models`; for "normal_gamma", (mean, kappa,
        shape, rate). For the others it may be any PyMC `.dist()` or SciPy distribution, integrated numerically.
    """
    if likelihood not in _LIKELIHOODS:
        raise InputError(f"`likelihood` must be one of {list(_LIKELIHOODS)}, but is {likelihood!r}.")
    default, keyword = _LIKELIHOODS[likelihood]
    if unknown := known.keys() - {keyword}:
        raise InputError(f"The {likelihood} likelihood does not take `{min(unknown)}`.")
    keys = list(by) if isinstance(by, list | tuple) else [by]
    if isinstance(data, pd.DataFrame):
        data = _with_columns(data, keys)
    for name in (*keys, value, *(v for v in known.values() if isinstance(v, str))):
        if not isinstance(data, pd.DataFrame) or list(data.columns).count(name) != 1:
            raise InputError(
                f"`data` must be a DataFrame with one column {name!r}; it has {list(getattr(data, 'columns', []))}."
            )
    inputs.require("interval", interval, 0 < interval < 1, "be between 0 and 1")
    # Rows with no label form a group of their own, so that none is lost.
    grouped = data.groupby(keys, observed=True, dropna=False)
    sizes, groups = grouped.size(), grouped.ngroup().to_numpy()

    def add(values: Any) -> Array:
        return (
            sizes.to_numpy(float) * (1 if values is None else values)
            if not np.ndim(values)
            else np.bincount(groups, values, len(sizes))
        )

    def column(name: str, check: Callable[[str, Any], Array], default: float | None = None) -> Array:
        given = known.get(name, default)
        if given is None:
            raise InputError(f"The {likelihood} likelihood needs `{name}`.")
        return check(given, data[given]) if isinstance(given, str) else inputs.with_ndim(name, check(name, given), 0)

    kind, prior = _read(likelihood, data[value], column, groups, add), default if prior is None else prior
    key, levels = next(iter(kind.statistics.ml())), np.array([1 - interval, 1 + interval]) / 2
    if isinstance(prior, tuple | list):
        if len(prior) != len(default):
            raise InputError(f"`prior` must have {len(default)} hyperparameters, like {default}, but is {prior}.")
        columns = _closed_form(kind.family(*prior), kind.statistics, levels)
    elif likelihood == "normal_gamma":
        raise InputError("A Normal-Gamma prior must be given as (mean, kappa, shape, rate).")
    else:

        def log_likelihood(rows: Array, x: Array) -> Array:
            arrays = {
                f.name: v[rows] for f in fields(kind.statistics) if np.ndim(v := getattr(kind.statistics, f.name))
            }
            return replace(kind.statistics, **arrays).log_likelihood({key: x} | kind.known)

        columns = integrate_groups(log_likelihood, kind.statistics.ml()[key], kind.domain, prior, levels)
    table = pd.DataFrame({"n": sizes.to_numpy(), **columns}, index=sizes.index)
    if null is not None:
        table["log_bayes_factor"] = table["log_evidence"] - _log_null(kind, key, prior, null)
    return table


def _with_columns(data: pd.DataFrame, keys: list[Any]) -> pd.DataFrame:
    """With no index, whose levels become columns if they are keys. Where a name is both, the column is meant."""
    levels = [key for key in keys if key in data.index.names and key not in data.columns]
    return (data.reset_index(levels) if levels else data).reset_index(drop=True)


def _closed_form(prior: Any, statistics: Any, levels: Array) -> dict[str, Any]:
    marginals = prior.update(statistics).marginals()
    columns: dict[str, Any] = {}
    for name, marginal in marginals.items():
        prefix = f"{name}_" * (len(marginals) > 1)
        mean, variance = marginal.stats()
        summary = {
            "mean": mean,
            "sd": np.sqrt(variance),
            "lower": marginal.ppf(levels[0]),
            "upper": marginal.ppf(levels[1]),
        }
        columns |= {prefix + label: values for label, values in summary.items()}
    return columns | {"log_evidence": prior.log_evidence(statistics), "se": 0.0, "method": "exact"}


def _log_null(kind: _Kind, key: str, prior: Any, null: float) -> Array:
    point = inputs.with_ndim("null", inputs.finite("null", null), 0)
    if isinstance(kind.statistics, cj.Moments) and not kind.known:
        # The mean is fixed, and the precision keeps its prior.
        n = kind.statistics.n
        return cj.NormalPrecision(*prior[2:]).log_evidence(
            cj.Events(n / 2, kind.statistics.squares_about(point) / 2, -n * LOG_2PI / 2)
        )
    inputs.require("null", point, kind.domain[0] <= point <= kind.domain[1], f"lie in {kind.domain}")
    return kind.statistics.log_likelihood({key: point} | kind.known)
