"""Plots in ArviZ's style. Each returns a Matplotlib figure; a result's `.plot()` picks the right one."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from bayesproof.analysis.comparison import Comparison
from bayesproof.analysis.posterior import Occam, PriorSwap
from bayesproof.analysis.sensitivity import Sensitivity
from bayesproof.analysis.sequential import Sequential
from bayesproof.estimators import SamplingDistribution
from bayesproof.plots import checks, distributions, selection
from bayesproof.plots.distributions import densities, posterior, predictive
from bayesproof.plots.selection import occam_razor, polynomial_fits
from bayesproof.results import Evidence
from bayesproof.solution import Solution
from bayesproof.verification.report import Report

__all__ = ["densities", "occam_razor", "polynomial_fits", "posterior", "predictive"]

_PLOTS: dict[type, Callable[..., Figure]] = {
    Comparison: selection.model_probabilities,
    Evidence: checks.overlap,
    Occam: selection.occam,
    PriorSwap: distributions.prior_swap,
    Report: checks.report,
    SamplingDistribution: selection.bias_and_variance,
    Sensitivity: selection.sensitivity,
    Sequential: selection.sequential,
    Solution: distributions.solution,
}


def plot(result: Any, *args: Any, **options: Any) -> Figure:
    return next(draw for kind, draw in _PLOTS.items() if isinstance(result, kind))(result, *args, **options)
