"""Put analytic and simulated answers side by side."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import xarray as xr

from bayesproof import inputs
from bayesproof.analysis.custom_likelihoods import check_custom_likelihoods
from bayesproof.analysis.evidence import prior_mass
from bayesproof.bridge.estimator import Options
from bayesproof.display import progress
from bayesproof.errors import ImproperPriorError, InputError, UnsupportedModelError
from bayesproof.graph.audit import audit
from bayesproof.graph.building_blocks import has_custom_density
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.faults import explain_impossible
from bayesproof.graph.identity import Points
from bayesproof.solution import Solution
from bayesproof.verification import constants
from bayesproof.verification.claims import Claim
from bayesproof.verification.deterministic import Truth, check_deterministically
from bayesproof.verification.identity import check_identity
from bayesproof.verification.outcome import Kind, Outcome, Part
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
    declared, rng = Declared(model), inputs.generator(random_seed)
    with progress("Verifying", progressbar):
        return verify_declared(declared, claim, idata, rate, potentials, rng, progressbar)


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
    truth = Truth(declared, rng)
    is_users = solution is not None
    solution = solution if is_users else truth.exact
    claim = None if solution is None else Claim.read(solution, declared, is_users)
    if claim is None and not declared.free:
        raise InputError(
            f"The model has neither a free variable nor a closed form, so there is nothing to verify. {truth.obstacle}"
        )
    notes: list[str] = []
    audited = Outcome()
    offset = _offset(declared, claim, potentials, rng, audited, notes)
    parts = _parts(claim)
    simulation = None
    outcome = deepcopy(audited)
    completed = claim
    if claim is not None and not (always_sample and declared.free):
        completed = _decide(truth, claim, None, offset, rng, outcome)
    if declared.free and (always_sample or (parts - outcome.settled and not outcome.findings)):
        simulation = Simulation(declared, idata, rng, progressbar)
        outcome = audited
        completed = claim and _decide(truth, claim, simulation.points, offset, rng, outcome)
    unsettled = parts - outcome.settled
    doubts = []
    if simulation is not None:
        if completed is None:
            notes.append(f"There is no closed form: {truth.obstacle}")
            simulation.against_other_method(truth.referee, offset)
        else:
            is_whole = outcome.by_joint or outcome.by_marginals
            simulation.against_claim(completed, truth.exact if is_whole else None, offset, unsettled)
            if is_users:
                simulation.constants_against(truth.referee, completed, outcome, offset)
        outcome.tables += simulation.tables(false_alarm_rate)
        outcome.curves |= simulation.curves
        unsettled -= simulation.covered
        notes += simulation.notes
        doubts += simulation.doubts
        if is_users:
            outcome.findings += simulation.findings(outcome)
    for kind, name in sorted(unsettled, key=str) if not outcome.findings else ():
        # Our own predictive is not what a verdict on a model is about, and large data put it out of reach.
        is_optional = kind is Kind.PREDICTIVE and not is_users
        (notes if is_optional else doubts).append(f"The {kind.value}{name and f' of `{name}`'} could not be checked.")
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


def _decide(
    truth: Truth,
    claim: Claim,
    draws: Points | None,
    offset: tuple[float, float] | None,
    rng: np.random.Generator,
    outcome: Outcome,
) -> Claim:
    """The checks with no Monte Carlo error, for which draws are only places to look. Returns the claim completed."""
    declared = truth.declared
    possible = check_identity(declared, claim, draws, rng, outcome)
    if possible is None and (fault := explain_impossible(declared)):
        raise fault
    if claim.is_users:
        return check_deterministically(truth, claim, draws or possible, outcome, offset)
    constants.check_evidence_by_identity(declared, claim, outcome, offset)
    return constants.with_quantiles(claim, constants.tabulated(declared, claim, draws)) if draws else claim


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
        if any(has_custom_density(declared, observed.rv) for observed in declared.observed):
            density = Density.of(declared)
            near = density.starts(rng) if density.free else np.empty((1, 0))
            check_custom_likelihoods(declared, audited, density.to_model(near), rng)
        mass = prior_mass(declared, audited, "bridge", Options(), rng)
    except (ImproperPriorError, UnsupportedModelError) as error:
        if claimed is None:
            notes.append(f"The evidence was not checked. {error}")
        elif isinstance(error, UnsupportedModelError):
            raise
        else:
            outcome.add(rows("log evidence", "", claimed, np.nan, np.nan, np.nan, "audit"), (Kind.EVIDENCE, ""))
            outcome.findings.append(Finding("constant", None, str(error), "log_evidence", claimed))
        return None
    notes += [*audited.notes, *mass.notes]
    return sum(audited.constants.values()) - mass.log_evidence, mass.se


def _parts(claim: Claim | None) -> set[Part]:
    """All that must be checked before the claim can pass."""
    if claim is None:
        return set()
    distributions = claim.posterior | claim.predictive
    multivariate = [name for name, claimed in distributions.items() if claimed.draw and np.prod(claimed.shape) > 1]
    has_joint = claim.log_density is not None
    names = {
        Kind.POSTERIOR: list(claim.posterior),
        Kind.DEPENDENCE: multivariate * claim.is_users,
        Kind.CONSTANT: claim.functions + [""] * (has_joint and claim.is_users),
        Kind.PREDICTIVE: list(claim.predictive) * (claim.is_users or bool(claim.posterior)),
        Kind.JOINT: [""] * has_joint,
        Kind.EVIDENCE: [""] * (claim.log_evidence is not None),
        Kind.MAP: [""] * (claim.is_users and bool(claim.map)),
    }
    return {(kind, name) for kind in names for name in names[kind]}


def _unclaimed(declared: Declared, claim: Claim, outcome: Outcome) -> list[str]:
    missing = [
        f"the posterior of `{f.name}`"
        for f in declared.free
        if f.name not in claim.posterior and claim.log_density is None
    ]
    if not missing and (Kind.JOINT, "") not in outcome.settled:
        missing.append("the dependence between the parameters (give `log_density`)")
    missing += (
        ["the evidence"] * (claim.log_evidence is None)
        + ["the predictive"] * (not claim.predictive)
        + ["the MAP"] * (not claim.map)
    )
    return [f"Not claimed, so not checked: {', '.join(missing)}."] if missing else []
