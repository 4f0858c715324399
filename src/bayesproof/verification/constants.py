"""A function that is claimed as a density must integrate to one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesproof.graph.declared import Declared
from bayesproof.graph.identity import Points
from bayesproof.verification import diagnosis
from bayesproof.verification.claims import Claim
from bayesproof.verification.outcome import Implied, Kind, Outcome
from bayesproof.verification.report import rows
from bayesproof.verification.support import scalar_range
from bayesproof.verification.tabulated import Table, tabulate, tabulate_counts


def tabulated(declared: Declared, claim: Claim, near: Points) -> dict[str, Table]:
    """For each scalar whose claimed posterior comes with no quantiles, if it can be integrated."""
    tables = {}
    for free in declared.free:
        claimed = claim.posterior.get(free.name)
        if claimed is not None and claimed.marginals is None and not free.shape:
            integrate = tabulate_counts if free.is_discrete else tabulate
            tables[free.name] = integrate(claimed.total, *scalar_range(declared, free), near[free.name])
    return {name: table for name, table in tables.items() if table.is_precise}


def with_quantiles(claim: Claim, tables: Mapping[str, Table]) -> Claim:
    completed = {name: replace(claim.posterior[name], marginals=table.marginals) for name, table in tables.items()}
    return replace(claim, posterior=claim.posterior | completed)


def judge_mass(outcome: Outcome, name: str, log_mass: float, error: float, tolerance: float, against: str) -> None:
    """`name` is the variable that the function is about, or "" for the joint density."""
    table = rows("log mass", name or "joint", 0.0, log_mass, error, tolerance, against)
    if not outcome.add(table, (Kind.CONSTANT, name)):
        outcome.findings.append(diagnosis.diagnose_mass(name, log_mass, tolerance))


def open_constant(claim: Claim, outcome: Outcome) -> tuple[str, Implied] | None:
    """A function whose constant the model's integral would settle, and the integral that it implies."""
    unsettled = [name for name in claim.functions if (Kind.CONSTANT, name) not in outcome.settled]
    if outcome.by_marginals and len(unsettled) == 1 and not has_wrong_constant(outcome):
        return unsettled[0], outcome.by_marginals
    if outcome.by_joint and claim.is_users and (Kind.CONSTANT, "") not in outcome.settled:
        return "", outcome.by_joint
    return None


def has_wrong_constant(outcome: Outcome) -> bool:
    return any(finding.part == "constant" for finding in outcome.findings)


def check_evidence_by_identity(
    declared: Declared, claim: Claim, outcome: Outcome, offset: tuple[float, float] | None
) -> None:
    implied = outcome.by_joint or outcome.by_marginals
    if implied is None or claim.log_evidence is None or offset is None or has_wrong_constant(outcome):
        return
    functions = claim.functions if implied is outcome.by_marginals else [""] * claim.is_users
    is_normalised = all((Kind.CONSTANT, name) in outcome.settled for name in functions)
    right = implied.log_integral + offset[0]
    tolerance = implied.tolerance + 5 * offset[1]
    holds = outcome.add(rows("log evidence", "", claim.log_evidence, right, offset[1], tolerance, "identity"))
    if is_normalised or not holds:
        outcome.settled.add((Kind.EVIDENCE, ""))
    if not holds:
        finding = diagnosis.diagnose_constant(declared, claim.log_evidence, right, tolerance, bool(declared.free))
        if functions and (not is_normalised or np.abs(claim.log_evidence - right) < 1e-5):
            finding = replace(finding, text=f"{finding.text} Or else the claimed density is not normalised.")
        outcome.findings.append(finding)
