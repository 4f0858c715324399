"""A claimed answer to a model, ours or a user's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesproof.display import Displayed, format_number


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Displayed):
    """Any part may be left out.

    posterior
        A distribution for each free variable, by name. Array parameters give an array variable's
        marginals. Frozen SciPy, PyMC `.dist()` and PreliZ distributions serve, as do a list of
        them by row and a function that returns the normalised log density.
    log_evidence
        The log marginal likelihood.
    log_density
        The normalised joint log posterior, where the marginals do not give it. It takes the
        variables as keywords, or as one dict, or the value of the only variable.
    predictive
        For each observed variable, the posterior predictive distribution of a repeated observation.
    map
        The joint posterior mode, in the variables as declared.
    """

    posterior: Mapping[str, Any] = field(default_factory=dict)
    log_evidence: float | None = None
    log_density: Callable[..., Any] | None = None
    predictive: Mapping[str, Any] = field(default_factory=dict)
    map: Mapping[str, Any] = field(default_factory=dict)

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        rows = [
            (name, role, describe(distribution))
            for role, group in (("posterior", self.posterior), ("predictive", self.predictive))
            for name, distribution in group.items()
        ]
        evidence = "no evidence" if self.log_evidence is None else f"log evidence {self.log_evidence:.6f}"
        return (
            f"Solution with {evidence}",
            pd.DataFrame(rows, columns=["variable", "role", "distribution"]),
            [],
        )


def scipy_parameters(distribution: Any) -> dict[str, Any]:
    """A frozen SciPy distribution's parameters by name, as they were passed."""
    names = [*(distribution.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return dict(zip(names, distribution.args, strict=False)) | distribution.kwds


def describe(distribution: Any) -> str:
    def show(value: Any) -> str:
        text = np.array2string(np.asarray(value, float), formatter={"all": format_number}, threshold=6, edgeitems=2)
        return " ".join(text.split())

    if hasattr(distribution, "kwds"):
        listed = ", ".join(f"{name}={show(value)}" for name, value in scipy_parameters(distribution).items())
        return f"{distribution.dist.name}({listed})"
    name = type(distribution).__name__
    if not name.endswith("_frozen"):
        return str(getattr(distribution, "__name__", distribution))
    known = [f"{key}={show(getattr(distribution, key))}" for key in ("alpha", "df") if hasattr(distribution, key)]
    return f"{name.removesuffix('_frozen')}({', '.join(known)})"
