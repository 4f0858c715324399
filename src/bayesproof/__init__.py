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
    MismatchError,
    NotConjugateError,
    UnreliableEstimateError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from bayesproof.analysis.comparison import Comparison, compare
    from bayesproof.analysis.evidence import evidence
    from bayesproof.analysis.groups import by_group
    from bayesproof.analysis.hypotheses import hypotheses
    from bayesproof.analysis.posterior import occam, predict, swap_prior
    from bayesproof.analysis.sampling import sample
    from bayesproof.analysis.sensitivity import sensitivity
    from bayesproof.analysis.sequential import sequential
    from bayesproof.graph.editing import with_prior
    from bayesproof.graph.recognition import exact
    from bayesproof.results import Evidence
    from bayesproof.solution import Solution
    from bayesproof.storage import load, save
    from bayesproof.verification.calibration import calibrate
    from bayesproof.verification.derivation import check_derivation
    from bayesproof.verification.report import Report
    from bayesproof.verification.verify import verify

__version__ = "0.1.0"

# Loaded on first use, since importing PyMC takes seconds.
_HOMES = {
    "Comparison": "analysis.comparison",
    "Evidence": "results",
    "Report": "verification.report",
    "Solution": "solution",
    "by_group": "analysis.groups",
    "calibrate": "verification.calibration",
    "check_derivation": "verification.derivation",
    "compare": "analysis.comparison",
    "evidence": "analysis.evidence",
    "exact": "graph.recognition",
    "hypotheses": "analysis.hypotheses",
    "load": "storage",
    "occam": "analysis.posterior",
    "predict": "analysis.posterior",
    "sample": "analysis.sampling",
    "save": "storage",
    "sensitivity": "analysis.sensitivity",
    "sequential": "analysis.sequential",
    "swap_prior": "analysis.posterior",
    "verify": "verification.verify",
    "with_prior": "graph.editing",
}
_SUBPACKAGES = ("bridge", "conjugate", "estimators", "models", "plots")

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
    "MismatchError",
    "NotConjugateError",
    "Report",
    "Solution",
    "UnreliableEstimateError",
    "UnsupportedModelError",
    "by_group",
    "calibrate",
    "check_derivation",
    "compare",
    "evidence",
    "exact",
    "hypotheses",
    "load",
    "occam",
    "predict",
    "sample",
    "save",
    "sensitivity",
    "sequential",
    "swap_prior",
    "verify",
    "with_prior",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
