"""Put analytic and simulated answers side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesproof import inputs
from bayesproof.analysis.evidence import prior_mass
from bayesproof.bridge.estimator import Options
from bayesproof.errors import ImproperPriorError, InputError, UnsupportedModelError
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.faults import explain_impossible
from bayesproof.solution import Solution
from bayesproof.verification.claims import Claim
from bayesproof.verification.deterministic import Truth, check_deterministically
from bayesproof.verification.identity import Outcome, check_identity
from bayesproof.verification.report import Finding, Report, rows
from bayesproof.verification.simulation import Simulation


def verify(
    model: Any = None,
    claim: Solution | None = None,
    *,
    idata: xr.DataTree | None = None,
    false_alarm_rate: float = 0.001,
    potentials: Mapping[str, str] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Report:
    """Check a closed form, the sampler and the bridge against each other.

    claim
        Your own `Solution`, whole or in part. By default it is the model's recognised closed form;
        if there is none, the sampler and the bridge are checked against an independent method.
    idata
        Draws to check. Without them the model is sampled.
    false_alarm_rate
        The most often that a report fails when everything is right, however many rows it has.
    """
    rate = read_rate(false_alarm_rate)
    return verify_declared(Declared(model), claim, idata, rate, potentials, inputs.generator(random_seed), progressbar)


def read_rate(false_alarm_rate: float) -> float:
    rate = inputs.with_ndim("false_alarm_rate", inputs.positive("false_alarm_rate", false_alarm_rate), 0)
    inputs.require("false_alarm_rate", rate, rate < 1, "be below 1")
    return float(rate)


def verify_declared(
    declared: Declared,
    solution: Solution | None,
    idata: xr.DataTree | None,
    false_alarm_rate: float,
    potentials: Mapping[str, str] | None,
    rng: np.random.Generator,
    progressbar: bool,
    always_sample: bool = True,
) -> Report:
    truth, is_users = Truth(declared), solution is not None
    notes: list[str] = []
    solution = solution if is_users else truth.exact
    claim = None if solution is None else Claim.read(solution, declared)
    outcome = Outcome()
    offset = _offset(declared, claim, potentials, rng, outcome, notes)
    simulation = None
    if always_sample and declared.free:
        simulation = Simulation(declared, idata, rng, progressbar)
    if claim is not None:
        check_identity(declared, claim, simulation.points if simulation else None, offset, rng, outcome)
        if not outcome.tables and (fault := explain_impossible(declared)):
            raise fault
        if is_users:
            check_deterministically(truth, claim, outcome, offset)
    unsettled = _parts(claim, is_users) - outcome.settled
    if simulation is None and unsettled and declared.free:
        simulation = Simulation(declared, idata, rng, progressbar)
    doubts = []
    if simulation is not None:
        if claim is None:
            notes.append(f"There is no closed form: {truth.obstacle}")
            simulation.against_other_method(truth, offset)
        else:
            simulation.against_claim(claim, truth.exact if outcome.posterior_is_right else None, offset)
        outcome.tables += simulation.tables(false_alarm_rate)
        outcome.curves |= simulation.curves
        unsettled -= simulation.covered
        notes, doubts = notes + simulation.notes, simulation.doubts
        if is_users:
            outcome.findings += simulation.findings(outcome)
    elif claim is None:
        raise InputError(
            f"The model has neither a free variable nor a closed form, so there is nothing to verify. {truth.obstacle}"
        )
    for part, name in sorted(unsettled):
        (doubts if is_users else notes).append(f"The claimed {part}{name and f' of `{name}`'} could not be checked.")
    if is_users and claim is not None:
        notes += _unclaimed(declared, claim, outcome)
    return Report.of(
        outcome.tables,
        false_alarm_rate,
        diagnosis=tuple(outcome.findings),
        doubts=tuple(doubts),
        notes=tuple(notes),
        curves=outcome.curves,
    )


def _offset(
    declared: Declared,
    claim: Claim | None,
    potentials: Mapping[str, str] | None,
    rng: np.random.Generator,
    outcome: Outcome,
    notes: list[str],
) -> tuple[float, float] | None:
    """What to add to the log integral of the declared density to get the log evidence, and its error."""
    claimed = None if claim is None else claim.log_evidence
    try:
        audited = audit(declared, potentials)
        if claim is not None and claimed is None:
            return None
        mass = prior_mass(declared, audited, "bridge", Options(), rng)
    except (ImproperPriorError, UnsupportedModelError) as error:
        if claimed is None:
            notes.append(f"The evidence was not checked. {error}")
        elif isinstance(error, UnsupportedModelError):
            raise
        else:
            outcome.add(rows("log evidence", "", claimed, np.nan, np.nan, np.nan, "audit"), ("evidence", ""))
            outcome.findings.append(Finding("constant", None, str(error), "log_evidence", claimed))
        return None
    return sum(audited.constants.values()) - mass.log_evidence, mass.se


def _parts(claim: Claim | None, is_users: bool) -> set[tuple[str, str]]:
    if claim is None:
        return set()
    parts = {("posterior", name) for name in claim.posterior} | {
        ("predictive", name) for name in claim.predictive if is_users or claim.posterior
    }
    wholes = {
        "joint": claim.log_density is not None,
        "evidence": claim.log_evidence is not None,
        "map": is_users and claim.map,
    }
    return parts | {(part, "") for part, is_claimed in wholes.items() if is_claimed}


def _unclaimed(declared: Declared, claim: Claim, outcome: Outcome) -> list[str]:
    missing = [
        f"the posterior of `{f.name}`"
        for f in declared.free
        if f.name not in claim.posterior and claim.log_density is None
    ]
    if not missing and ("joint", "") not in outcome.settled:
        missing.append("the dependence between the parameters (give `log_density`)")
    missing += (
        ["the evidence"] * (claim.log_evidence is None)
        + ["the predictive"] * (not claim.predictive)
        + ["the MAP"] * (not claim.map)
    )
    return [f"Not claimed, so not checked: {', '.join(missing)}."] if missing else []
