"""Marginal likelihoods for PyMC models, checked against closed forms: right, or refused."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesproof.errors import (
    BadDrawsError,
    BayesproofError,
    ConvergenceWarning,
    ImproperPriorError,
    IncomparableError,
    InputError,
    InvalidDensityError,
    NotConjugateError,
    UnreliableEstimateError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from bayesproof.analysis.comparison import Comparison, compare
    from bayesproof.analysis.evidence import evidence
    from bayesproof.analysis.sampling import sample
    from bayesproof.graph.recognition import exact
    from bayesproof.results import Evidence
    from bayesproof.solution import Solution
    from bayesproof.verification.report import Report
    from bayesproof.verification.verify import verify

__version__ = "0.1.0"

# Loaded on first use, since importing PyMC takes seconds.
_HOMES = {
    "Comparison": "analysis.comparison",
    "Evidence": "results",
    "Report": "verification.report",
    "Solution": "solution",
    "compare": "analysis.comparison",
    "evidence": "analysis.evidence",
    "exact": "graph.recognition",
    "sample": "analysis.sampling",
    "verify": "verification.verify",
}
_SUBPACKAGES = ("bridge", "conjugate", "models", "plots")

__all__ = [
    "BadDrawsError",
    "BayesproofError",
    "Comparison",
    "ConvergenceWarning",
    "Evidence",
    "ImproperPriorError",
    "IncomparableError",
    "InputError",
    "InvalidDensityError",
    "NotConjugateError",
    "Report",
    "Solution",
    "UnreliableEstimateError",
    "UnsupportedModelError",
    "compare",
    "evidence",
    "exact",
    "sample",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
