"""The marginal likelihood of any PyMC model: right, or refused with the cause."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesproof import inputs
from bayesproof.analysis import integration
from bayesproof.analysis.custom_likelihoods import check_custom_likelihoods
from bayesproof.analysis.propriety import reaches_overflow, refuse_if_improper
from bayesproof.bridge.estimator import Options
from bayesproof.display import progress
from bayesproof.errors import InputError, NotConjugateError, UnreliableEstimateError, UnsupportedModelError
from bayesproof.graph import audit as auditing
from bayesproof.graph.audit import Audit
from bayesproof.graph.dataset import describe_data
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.draws import Trace, check_data, check_origin, is_from_bambi
from bayesproof.graph.recognition import ExactSolution, recognise
from bayesproof.graph.variables import family
from bayesproof.inputs import Array
from bayesproof.results import Dataset, Evidence

METHODS = ("auto", "exact", "bridge", "quadrature")


def evidence(
    model: Any = None,
    idata: xr.DataTree | None = None,
    *,
    method: str = "auto",
    target_se: float | None = None,
    potentials: Mapping[str, str] | None = None,
    proposal: str = "auto",
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Evidence:
    """The log marginal likelihood of a model, with its standard error.

    idata
        Draws from any sampler. Without them the model is sampled.
    method
        "auto" is "exact" where a closed form is recognised and "bridge" elsewhere. "bridge" never
        uses a closed form. "quadrature" takes up to three parameters.
    target_se
        Keep adding proposal points or draws until the error is this small.
    potentials
        The role of each Potential by name, "likelihood" or "prior". A prior is normalised.
    proposal
        "normal" or "warp3" gives the classic estimators of R's bridgesampling.

    Raises a `BayesproofError` that names the cause and the remedy wherever the answer could be wrong.
    """
    declared = Declared(model)
    options = Options(proposal, target_se, progressbar)
    return evidence_of(
        declared, auditing.audit(declared, potentials), idata, method, options, inputs.generator(random_seed)
    )


def evidence_of(
    declared: Declared,
    audit: Audit,
    idata: xr.DataTree | None,
    method: str,
    options: Options,
    rng: np.random.Generator,
) -> Evidence:
    if method not in METHODS:
        raise InputError(f"`method` must be one of {METHODS}, but is {method!r}.")
    if is_from_bambi(idata):
        # Bambi drops some variables from its draws and shifts the intercept, so they are not the PyMC model's.
        check_data(declared, idata)
        audit, idata = (
            replace(audit, notes=[*audit.notes, "Bambi rewrites its draws, so the model was sampled anew."]),
            None,
        )
    trace = None
    if idata is not None and declared.free:
        trace = Trace.of(declared, idata)
        check_origin(declared, idata, trace.values)
    if method == "exact" or (method == "auto" and options.proposal == "auto"):
        with suppress(*[NotConjugateError] * (method == "auto")):
            if solution := closed_form(declared, audit):
                data = _checked_data(declared, audit, declared.start[None], rng)
                return Evidence(solution.log_integral, 0.0, "exact", data=data)
    if audit.unnormalised and options.target_se:
        options = replace(options, target_se=options.target_se / np.sqrt(2))
    mass = prior_mass(declared, audit, method, options, rng)
    density = Density.of(declared, constants=audit.constants)
    # Before, as a sampler is slow to give up; and after, as the draws show which way to look.
    refuse_if_improper(density, audit.improper)
    integral = _integrate(density, trace, method, options, rng, is_whole=True)
    refuse_if_improper(density, audit.improper, integral.typical)
    result = integral.evidence
    return replace(
        result,
        log_evidence=result.log_evidence - mass.log_evidence,
        se=float(np.hypot(result.se, mass.se)),
        diagnostics={**result.diagnostics, **mass.diagnostics},
        notes=(*audit.notes, *mass.notes, *result.notes),
        data=_checked_data(declared, audit, integral.typical, rng),
    )


def _checked_data(declared: Declared, audit: Audit, typical: Array, rng: np.random.Generator) -> Dataset:
    return describe_data(declared, audit, check_custom_likelihoods(declared, audit, typical, rng))


def closed_form(declared: Declared, audit: Audit) -> ExactSolution | None:
    """The solution whose integral is the evidence, or None where the declared density lacks a constant."""
    if audit.unnormalised:
        raise NotConjugateError(f"There is no closed form: {next(iter(audit.unnormalised.values()))}.")
    solution = recognise(declared)
    return None if audit.constants else solution


def _integrate(
    density: Density,
    trace: Trace | None,
    method: str,
    options: Options,
    rng: np.random.Generator,
    is_whole: bool,
) -> integration.Integral:
    if not density.free:
        return integration.without_parameters(density)
    if method == "quadrature":
        with progress("Integrating", options.progressbar):
            return integration.by_quadrature(density, options.target_se)[0]
    return integration.by_bridge(density, trace, options, rng, is_whole)


def prior_mass(declared: Declared, audit: Audit, method: str, options: Options, rng: np.random.Generator) -> Evidence:
    """The log mass of the prior as declared, by which the integral must be divided."""
    if not audit.unnormalised:
        return Evidence(0.0, 0.0, "exact")
    names, reasons = (
        auditing.prior_terms(declared, audit.unnormalised),
        "; ".join(audit.unnormalised.values()),
    )
    if tangled := names.intersection(audit.improper):
        raise UnsupportedModelError(
            f"The prior needs normalising ({reasons}), but that part of it depends on the improper `{min(tangled)}`. "
            "Use a distribution that is normalised already, such as Truncated."
        )
    density = Density.of(declared, names, audit.constants)
    # Only these can have infinite mass; for any other prior a failure is the estimate's.
    suspects = [f for f in density.free if f.name in audit.unnormalised and family(f.rv) not in auditing.NORMALISED]
    try:
        integral = _integrate(density, None, method, replace(options, proposal="auto"), rng, is_whole=False)
    except UnreliableEstimateError as error:
        if suspects:
            raise auditing.improper_prior(f"The prior of `{suspects[0].name}` appears to be improper") from error
        raise UnreliableEstimateError(f"The prior needs normalising ({reasons}), and that failed. {error}") from error
    for free in suspects:
        if reaches_overflow(free, integral.typical):
            raise auditing.improper_prior(f"The prior of `{free.name}` appears to be improper")
    mass = integral.evidence
    if audit.must_be_normalised and abs(mass.log_evidence) > 5 * mass.se + 1e-4:
        # Other parts of the prior may be cut on purpose, so look at the custom part alone.
        alone = auditing.prior_terms(declared, audit.must_be_normalised)
        if cut := alone & (audit.unnormalised.keys() - audit.must_be_normalised):
            raise UnsupportedModelError(
                f"The prior of `{min(audit.must_be_normalised)}` must have mass 1. That cannot be told apart from the "
                f"mass of `{min(cut)}`, on which it depends: {audit.unnormalised[min(cut)]}. Write one of them with "
                "PyMC's own distributions, such as Truncated."
            )
        if alone >= names:
            raise UnsupportedModelError(
                f"The prior of `{min(audit.must_be_normalised)}` has mass {np.exp(mass.log_evidence):.4g}, not 1. "
                "Dividing by that is unsafe, as it may have a point mass, or lack a factor that depends on other "
                "variables. Give it a normalised density."
            )
        prior_mass(
            declared,
            replace(audit, unnormalised={n: audit.unnormalised[n] for n in audit.must_be_normalised}),
            method,
            options,
            rng,
        )
    note = f"The prior was divided by its measured mass, exp({mass.log_evidence:.5f}), as {reasons}."
    return replace(mass, diagnostics={"log_prior_mass": mass.log_evidence, "log_prior_mass_se": mass.se}, notes=(note,))
