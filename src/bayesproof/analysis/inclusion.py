"""The evidence for including each term, over models that have some terms and lack others."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd
from scipy import special

from bayesproof.errors import InputError
from bayesproof.inputs import Array


def terms_in_name(name: Hashable) -> list[str]:
    """The terms of a model that a user has named as in R. A plus sign that joins nothing is part of a term."""
    if not isinstance(name, str):
        raise InputError(f"The terms of the model {name!r} cannot be read from its name. Pass `terms`.")
    terms = [term.strip() for term in re.split(r"\+(?=\s*[^\s+])", name)]
    return [term for term in terms if term != "null"]


class _Weights:
    """Models' weights, summed inside and outside a set of them in time that goes with the size of the set."""

    def __init__(self, logs: Array, errors: Array) -> None:
        self._logs = logs - logs.max()
        self._errors = errors
        self._best = logs.argmax()
        self._weights = np.exp(self._logs)
        self._variances = (self._weights * errors) ** 2
        self._total = self._weights.sum()
        self._total_variance = self._variances.sum()

    def _log_sum(self, members: Array) -> tuple[float, float]:
        logs = self._logs[members]
        if not np.isfinite(logs).any():
            return -np.inf, 0.0
        weights = np.exp(logs - logs.max())
        return logs.max() + np.log(weights.sum()), np.linalg.norm(weights * self._errors[members]) / weights.sum()

    def log_odds(self, members: Array) -> tuple[float, float]:
        """Of the members against the rest, with the standard error."""
        inside, inside_se = self._log_sum(members)
        if self._best in members:
            # The rest may be too light to find by subtraction.
            outside, outside_se = self._log_sum(np.delete(np.arange(len(self._logs)), members))
        else:
            rest = self._total - self._weights[members].sum()
            outside = np.log(rest)
            outside_se = np.sqrt(max(self._total_variance - self._variances[members].sum(), 0)) / rest
        return float(inside - outside), float(np.hypot(inside_se, outside_se))


def inclusion_table(models: pd.DataFrame, terms: Mapping[str, Collection[str]]) -> pd.DataFrame:
    """From `Comparison.table`, and each model's terms."""
    position = {name: row for row, name in enumerate(models.index)}
    members = defaultdict(list)
    for name, listed in terms.items():
        for term in dict.fromkeys([listed] if isinstance(listed, str) else listed):
            members[term].append(position[name])
    with np.errstate(divide="ignore"):
        log_prior = np.log(models["prior_probability"].to_numpy())
    prior = _Weights(log_prior, np.zeros(len(models)))
    posterior = _Weights(log_prior + models["log_bayes_factor"].to_numpy(), models["se"].to_numpy())
    rows = {}
    for term, holders in members.items():
        before, _ = prior.log_odds(np.array(holders))
        after, se = posterior.log_odds(np.array(holders))
        rows[term] = special.expit(before), special.expit(after), after - before, se
    return pd.DataFrame.from_dict(rows, "index", columns=["prior_probability", "probability", "log_bayes_factor", "se"])
