"""Categorical and Multinomial data under a Dirichlet prior."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special, stats

from bayesproof import inputs
from bayesproof.conjugate.family import Family, Point, Statistics, validate
from bayesproof.conjugate.special import deviance, dirichlet_logpdf, multinomial_logpmf, ratio
from bayesproof.errors import InputError
from bayesproof.inputs import Array


@dataclass(frozen=True, eq=False)
class CategoryCounts(Statistics):
    """Totals by category, on the last axis.

    `log_peak` is the log likelihood at its maximum. By default it is that of one ordered sequence,
    with no multinomial coefficient.
    """

    counts: Array
    log_peak: Array | None = None

    def __post_init__(self) -> None:
        validate(self, counts=inputs.non_negative)

    @classmethod
    def of_histograms(cls, histograms: Array) -> Self:
        """Multinomial rows on the axis before the categories, with their coefficients."""
        totals = histograms.sum(-2)
        p = ratio(totals, totals.sum(-1, keepdims=True), 0.0)
        return cls(totals, multinomial_logpmf(histograms, p[..., None, :]).sum(-1))

    def log_likelihood_ratio(self, p: Array) -> Array:
        """The log likelihood less its maximum."""
        return -deviance(self.counts, self.counts.sum(-1, keepdims=True) * p).sum(-1)

    def log_likelihood(self, point: Point) -> Array:
        peak = self.log_peak
        if peak is None:
            peak = special.xlogy(self.counts, np.nan_to_num(self.ml()["p"])).sum(-1)
        return peak + self.log_likelihood_ratio(point["p"])

    def ml(self) -> Point:
        return {"p": ratio(self.counts, self.counts.sum(-1, keepdims=True))}


@dataclass(frozen=True, eq=False)
class DirichletCategorical(Family[CategoryCounts]):
    """p ~ Dirichlet(alpha), x ~ Categorical(p). The posterior is Dirichlet(alpha + counts).

    Raw data are category codes 0, 1, …, in the order seen.
    """

    alpha: Array
    statistics_type = CategoryCounts

    def __post_init__(self) -> None:
        validate(self, alpha=inputs.positive)
        if np.shape(self.alpha)[-1:] < (2,):
            raise InputError("`alpha` needs an entry for each of at least two categories.")

    def _summarise(self, data: Any) -> CategoryCounts:  # type: ignore[override]
        codes, size = np.atleast_1d(inputs.counts("data", data)), self.alpha.shape[-1]
        inputs.require("data", codes, codes < size, f"hold category codes below {size}")
        groups = np.arange(np.prod(codes.shape[:-1], dtype=int)).reshape(*codes.shape[:-1], 1)
        totals = np.bincount((groups * size + codes.astype(int)).ravel(), minlength=groups.size * size)
        return CategoryCounts(totals.reshape(*codes.shape[:-1], size))

    def _update(self, statistics: CategoryCounts) -> Self:
        return type(self)(np.add(*inputs.aligned(alpha=self.alpha, counts=statistics.counts)))

    def marginals(self) -> dict[str, Any]:
        # Summing the others, where total − alpha would lose a small one beside a large one.
        before = np.cumsum(np.insert(self.alpha[..., :-1], 0, 0, axis=-1), axis=-1)
        after = np.cumsum(np.insert(self.alpha[..., :0:-1], 0, 0, axis=-1), axis=-1)[..., ::-1]
        return {"p": stats.beta(self.alpha, before + after)}

    def log_density(self, point: Point) -> Array:
        return dirichlet_logpdf(point["p"], self.alpha)

    def centre(self) -> Point:
        return {"p": self.alpha / self.alpha.sum(-1, keepdims=True)}

    def mode(self) -> Point:
        excess = self.alpha - 1
        bounded = (excess >= 0).all(-1, keepdims=True)
        return {"p": np.where(bounded, ratio(excess, excess.sum(-1, keepdims=True)), np.nan)}

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Point:
        rng = inputs.generator(random_seed)
        shape = (size, *self.alpha.shape)
        # Gamma(a) is Gamma(a + 1) U^(1/a), whose log does not underflow at small a.
        log_gamma = np.log(rng.gamma(self.alpha + 1, size=shape)) - rng.exponential(size=shape) / self.alpha
        return {"p": special.softmax(log_gamma, axis=-1)}

    def predictive(self, trials: Any = 1) -> Any:  # type: ignore[override]
        """The histogram of `trials` new items."""
        return stats.dirichlet_multinomial(self.alpha, inputs.counts("trials", trials))


class DirichletMultinomial(DirichletCategorical):
    """As `DirichletCategorical`, but raw data are histograms, so the evidence has their coefficients.

    Data are one histogram, or one a row.
    """

    def _summarise(self, data: Any) -> CategoryCounts:  # type: ignore[override]
        histograms = inputs.counts("data", data)
        if histograms.shape == (0,):
            histograms = histograms.reshape(0, self.alpha.shape[-1])
        if histograms.shape[-1:] != self.alpha.shape[-1:]:
            raise InputError(f"`data` has shape {histograms.shape}, but `alpha` has shape {self.alpha.shape}.")
        return CategoryCounts.of_histograms(np.atleast_2d(histograms))
