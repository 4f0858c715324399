"""What a verification has found so far, and which parts of the claim that settles."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import pandas as pd

from bayesproof.verification.report import Finding


class Kind(Enum):
    POSTERIOR = "posterior"
    #: Among the elements of one multivariate distribution.
    DEPENDENCE = "dependence among the elements"
    #: Of a function that stands for a variable's posterior, or for the joint one.
    CONSTANT = "normalising constant"
    JOINT = "joint density"
    PREDICTIVE = "predictive"
    EVIDENCE = "evidence"
    MAP = "MAP"


#: One part of a claim, and the variable that it is about, or "".
type Part = tuple[Kind, str]


@dataclass(frozen=True)
class Implied:
    """The log integral of the model's density, if the claimed posterior has the right constant."""

    log_integral: float
    tolerance: float


@dataclass
class Outcome:
    tables: list[pd.DataFrame] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    settled: set[Part] = field(default_factory=set)
    #: The variables that are independent of the rest, and whose claimed posterior has the right shape.
    alone: list[str] = field(default_factory=list)
    curves: dict[str, Any] = field(default_factory=dict)
    #: By the claim's `log_density`, and by its marginals, where they give the whole posterior up to a constant.
    by_joint: Implied | None = None
    by_marginals: Implied | None = None

    def add(self, table: pd.DataFrame, *settles: Part) -> bool:
        self.tables.append(table)
        self.settled.update(settles)
        return bool((table["status"] == "pass").all())
