"""Bernoulli and Binomial data under a Beta prior: the Dirichlet family with two categories."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from bayesproof import inputs
from bayesproof.conjugate.dirichlet import CategoryCounts, DirichletCategorical
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.special import pair, ratio
from bayesproof.inputs import Array


@dataclass(frozen=True, eq=False)
class Tosses(Statistics):
    """Totals of successes and failures. `log_peak` is as in `CategoryCounts`."""

    successes: Array
    failures: Array
    log_peak: Array | None = None

    def __post_init__(self) -> None:
        validate(self, successes=inputs.non_negative, failures=inputs.non_negative)

    @property
    def categories(self) -> CategoryCounts:
        return CategoryCounts(pair(self.successes, self.failures), self.log_peak)

    def log_likelihood(self, point: Point) -> Array:
        return self.categories.log_likelihood({"p": pair(point["p"], 1 - point["p"])})

    def ml(self) -> Point:
        return {"p": ratio(self.successes, self.successes + self.failures)}


@dataclass(frozen=True, eq=False)
class BetaBernoulli(Family[Tosses]):
    """p ~ Beta(alpha, beta), x ~ Bernoulli(p). The posterior is Beta(alpha + ones, beta + zeros).

    With `trials=`, data are Binomial counts and the evidence has their coefficients.
    """

    alpha: Array
    beta: Array
    statistics_type = Tosses

    def __post_init__(self) -> None:
        validate(self, alpha=inputs.positive, beta=inputs.positive)

    @property
    def _categories(self) -> DirichletCategorical:
        return DirichletCategorical(pair(self.alpha, self.beta))

    def _summarise(self, data: Any, trials: Any = None) -> Tosses:  # type: ignore[override]
        if trials is None:
            tosses = np.atleast_1d(inputs.binary("data", data))
            return Tosses(tosses.sum(-1), (1 - tosses).sum(-1))
        inputs.same_index(data=data, trials=trials)
        successes, trials = inputs.aligned(
            data=np.atleast_1d(inputs.counts("data", data)), trials=inputs.counts("trials", trials)
        )
        inputs.require("data", successes, successes <= trials, "not exceed `trials`")
        totals = CategoryCounts.of_histograms(pair(successes, trials - successes))
        return Tosses(totals.counts[..., 0], totals.counts[..., 1], totals.log_peak)

    def _update(self, statistics: Tosses) -> Self:
        inputs.aligned(alpha=self.alpha, data=statistics.successes)
        return replace(self, alpha=self.alpha + statistics.successes, beta=self.beta + statistics.failures)

    def log_evidence(self, data: Any, **known: Any) -> Array:
        # Through both categories, as 1 − p has lost its digits when p is near 1.
        return self._categories.log_evidence(self.statistics(data, **known).categories)

    def log_bayes_factor(self, data: Any, against: Any = 0.5, **known: Any) -> Array:
        """This prior against the fixed value p = `against`; exact even where each evidence is huge."""
        null = inputs.probabilities("against", against)
        totals = CategoryCounts(self.statistics(data, **known).categories.counts, log_peak=np.zeros(()))
        return self._categories.log_evidence(totals) - totals.log_likelihood_ratio(pair(null, 1 - null))

    def marginals(self) -> dict[str, Any]:
        return {"p": stats.beta(self.alpha, self.beta)}

    def log_density(self, point: Point) -> Array:
        return self._categories.log_density({"p": pair(point["p"], 1 - point["p"])})

    def centre(self) -> Point:
        return {"p": self.alpha / (self.alpha + self.beta)}

    def mode(self) -> Point:
        return {"p": self._categories.mode()["p"][..., 0][()]}

    def predictive(self, trials: Any = 1) -> Any:  # type: ignore[override]
        """The number of successes in `trials` new tosses."""
        return stats.betabinom(inputs.counts("trials", trials).astype(int), self.alpha, self.beta)


@dataclass(frozen=True, eq=False)
class BetaNegativeBinomial(BetaBernoulli):
    """x is the number of failures before `successes` successes, each with probability p ~ Beta(alpha, beta)."""

    successes: Array

    def __post_init__(self) -> None:
        validate(self, alpha=inputs.positive, beta=inputs.positive, successes=inputs.positive)

    def _summarise(self, data: Any) -> Tosses:  # type: ignore[override]
        failures, r = inputs.aligned(
            data=np.atleast_1d(inputs.counts("data", data)), successes=self.successes[..., None]
        )
        totals = CategoryCounts.of_histograms(pair(r, failures))
        # The last toss is always a success, which takes a factor from the binomial coefficient.
        return Tosses(r.sum(-1), failures.sum(-1), totals.log_peak + np.log(r / (r + failures)).sum(-1))

    def predictive(self) -> Any:  # type: ignore[override]
        return stats.betanbinom(inputs.counts("successes", self.successes).astype(int), self.alpha, self.beta)


class BetaGeometric(BetaBernoulli):
    """x = 1, 2, … is the toss on which the first success comes, as in PyMC and SciPy."""

    def _summarise(self, data: Any) -> Tosses:  # type: ignore[override]
        tosses = np.atleast_1d(inputs.counts("data", inputs.positive("data", data)))
        return Tosses(np.asarray(tosses.shape[-1]), (tosses - 1).sum(-1))

    def predictive(self) -> Any:  # type: ignore[override]
        return stats.betanbinom(1, self.alpha, self.beta, loc=1)
