"""Questions put to one model's posterior, exactly where it has a closed form and by MCMC where it has not."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesproof import chains, inputs
from bayesproof.analysis import integration
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.sampling import convergence_fault, divergence_fault, fault_of_draws, sample_declared
from bayesproof.bridge import quadrature
from bayesproof.bridge.estimator import Options, refuse_if_too_few
from bayesproof.bridge.partition import MAX_DOUBT, NOTABLE, MissedModeError
from bayesproof.display import Displayed
from bayesproof.errors import (
    BadDrawsError,
    ImproperPriorError,
    InputError,
    NotConjugateError,
    UnreliableEstimateError,
    UnsupportedModelError,
)
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import as_distribution
from bayesproof.graph.draws import Trace, check_data, check_origin, from_tree, is_from_bambi, statistic
from bayesproof.graph.editing import snapshot, with_prior
from bayesproof.graph.identity import Points
from bayesproof.graph.names import element_labels, reported
from bayesproof.graph.nuts import Settings
from bayesproof.graph.predictive import refuse_if_too_many, replicate, unsimulated, with_summed_drawn
from bayesproof.graph.predictors import with_predictors
from bayesproof.graph.recognition import ExactSolution, recognise
from bayesproof.graph.variables import family
from bayesproof.inputs import Array
from bayesproof.results import Evidence

_CHAINS = 4
_DRAWS = 1000
#: A `PriorSwap` holds replicates of about this many of each variable's observations.
_SWAP_REPLICATED = 2500


class Posterior:
    def __init__(self, model: Any, idata: xr.DataTree | None, rng: np.random.Generator, progressbar: bool) -> None:
        # Draws of a Deterministic for each observation would take more memory than all the rest.
        self.declared = Declared(snapshot(model, deterministics=False))
        self.idata = idata
        self.rng = rng
        self.progressbar = progressbar
        #: What there is to say of the `draws`, once they have been made.
        self.notes: list[str] = []
        if is_from_bambi(idata):
            check_data(self.declared, idata)
        elif idata is not None and self.declared.free:
            check_origin(self.declared, idata, from_tree(self.declared, idata))

    @cached_property
    def exact(self) -> ExactSolution | None:
        with suppress(NotConjugateError):
            return recognise(self.declared)
        return None

    @cached_property
    def draws(self) -> tuple[Points, int]:
        """Rows of draws that give every mode its due, and the number of chains that they are in."""
        if not self.declared.free:
            return {}, _CHAINS
        # Bambi's draws are not those of the PyMC model.
        trace = None if self.idata is None or is_from_bambi(self.idata) else self._converged(self.idata)
        if self.exact:
            return self.exact.draw(_CHAINS * _DRAWS, self.rng), _CHAINS
        density = Density.of(self.declared)
        values = self._with_every_mode(density, trace, self.idata) if trace else self._sampled(density)
        # The bridge has vouched only for what was not summed out.
        rows, _ = with_summed_drawn(self.declared, density.summed, np.concatenate(values), self.rng)
        return self.declared.constrain(rows), len(values)

    def _sampled(self, density: Density) -> Array:
        idata = sample_declared(self.declared, Settings(), self.rng, self.progressbar)
        try:
            return self._with_every_mode(density, self._converged(idata), idata)
        except BadDrawsError:
            if (values := self._afresh_from_grid(density)) is None:
                raise
        self.notes.append("The chains could not be trusted, so the posterior was drawn from by quadrature.")
        return values

    def _converged(self, idata: xr.DataTree) -> Trace:
        trace = Trace.of(self.declared, idata)
        refuse_if_too_few(trace.values)
        if (fault := convergence_fault(self.declared, trace.values, None)) and not self._differ_by_labels(trace):
            raise BadDrawsError(f"The draws cannot be trusted: {fault}.")
        return trace

    def _differ_by_labels(self, trace: Trace) -> bool:
        """Whether the chains agree once they are put in one labelling."""
        density = Density.of(self.declared)
        if self.exact or not density.free:
            return False
        folded = integration.read_draws(density, trace, Options(), self.rng).folded
        return bool(folded.relabelled) and not fault_of_draws(folded.draws, folded.density.names, None)

    def _with_every_mode(self, density: Density, trace: Trace, idata: Any) -> Array:
        """(chain, draw, value) draws. A bridge is run for its search for what the chains have missed."""
        if not density.free:
            return trace.values
        try:
            found = integration.by_bridge(density, trace, Options(effort=0.1), self.rng).evidence
        except UnreliableEstimateError:
            found = integration.by_bridge(density, trace, Options(), self.rng).evidence
        missed, in_neck = (found.diagnostics.get(key, 0.0) for key in ("missed_mass", "funnel_mass"))
        if missed > NOTABLE and (values := self._from_grid(density, found)) is not None:
            self.notes.append(f"The chains lacked {missed:.2%} of the posterior, so it was drawn from by quadrature.")
            return values
        # Chains that diverge may turn back from a spike, and the bridge can count it without finding them at fault.
        if fault := divergence_fault(statistic(idata, "diverging")):
            if (values := self._afresh_from_grid(density)) is not None:
                self.notes.append(f"As {fault}, the posterior was drawn from by quadrature.")
                return values
            self.notes.append(f"The draws may be biased: {fault}.")
        if missed > MAX_DOUBT:
            raise MissedModeError(
                f"The draws lack a mode that holds {missed:.0%} of the posterior. Pass draws that cover it, as from "
                "`pm.sample_smc`; or write a model for each mode, and pool them by `compare`."
            )
        if missed + in_neck > NOTABLE:
            self.notes.append(f"The draws lack {missed + in_neck:.2%} of the posterior.")
        if relabelled := found.diagnostics.get("relabelled"):
            names = ", ".join(f"`{name}`" for name in relabelled)
            self.notes.append(f"The draws were spread over the labellings or signs of {names}, each by its weight.")
        return integration.with_all_labellings(density, trace, found, self.rng)

    def _afresh_from_grid(self, density: Density) -> Array | None:
        """Checked by a bridge that makes its own draws, and can make better ones."""
        if _fits_a_grid(density):
            with suppress(UnreliableEstimateError):
                return self._from_grid(density, integration.by_bridge(density, None, Options(), self.rng).evidence)
        return None

    def _from_grid(self, density: Density, bridged: Evidence) -> Array | None:
        """Nodes of a quadrature by their weights, if it finds all the mass that the bridge did."""
        if not _fits_a_grid(density):
            return None
        try:
            integral, weights = integration.by_quadrature(density, None)
        except UnreliableEstimateError:
            return None
        error = np.hypot(integral.evidence.se, bridged.se)
        if abs(integral.evidence.log_evidence - bridged.log_evidence) > min(5 * error + NOTABLE, MAX_DOUBT):
            return None
        return self.rng.choice(integral.typical, (_CHAINS, _DRAWS), p=weights / weights.sum())

    def evidence(self, potentials: Mapping[str, str] | None) -> Evidence:
        return evidence_of(
            self.declared,
            audit(self.declared, potentials),
            self.idata,
            "auto",
            Options(progressbar=self.progressbar),
            self.rng,
        )

    def summary(self, replicates: Points) -> pd.DataFrame:
        """Mean and sd of each parameter, and of a repeat of each variable's first observation."""
        rows = []
        for role, draws in (("posterior", reported(self.declared, self.draws[0])), ("predictive", replicates)):
            for name, values in ((name, values) for name, values in draws.items() if values[0].size):
                series = values.reshape(self.draws[1], len(values) // self.draws[1], -1)[
                    ..., : 1 if role == "predictive" else None
                ]
                mean, sd, error = series.mean((0, 1)), series.std((0, 1)), chains.mcse(series)
                known = getattr(self.exact, role, {}).get(name)
                if known is not None:
                    marginals = as_distribution(known, name).marginals
                    mean, sd = (
                        np.broadcast_to(v, values.shape[1:]).ravel()[: len(mean)]
                        for v in (marginals.mean(), marginals.std())
                    )
                labels = element_labels(self.declared.model, name, values.shape[1:]) if role == "posterior" else [name]
                rows.append(
                    pd.DataFrame(
                        {
                            "quantity": role,
                            "variable": labels,
                            "mean": mean,
                            "sd": sd,
                            "se": error * (known is None),
                        }
                    )
                )
        return pd.concat(rows, ignore_index=True)


def _fits_a_grid(density: Density) -> bool:
    return 0 < len(density.columns) <= quadrature.MAX_PARAMETERS and not any(f.is_discrete for f in density.free)


def predict(
    model: Any = None,
    idata: xr.DataTree | None = None,
    *,
    at: Mapping[str, Any] | pd.DataFrame | None = None,
    draws: int | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> dict[str, inputs.Array]:
    """Posterior predictive draws of each observed variable, on the first axis.

    `at` gives new values for the model's `pm.Data`, such as other predictors, by name or as the columns of a
    DataFrame; the model is not changed.
    `draws` is how many of the posterior's draws to use, evenly spaced. By default that is all of them.
    `exact(model).predictive` has the closed forms, and `Comparison.average` pools several models' draws.
    """
    posterior = Posterior(model, idata, inputs.generator(random_seed), progressbar)
    fitted = posterior.declared
    count = None if draws is None else inputs.whole_number("draws", draws, at_least=1)
    changed = Declared(with_predictors(fitted, dict(at))) if at is not None and len(at.keys()) else None
    if changed is None and idata is None and fitted.free:
        # Before the model is sampled.
        refuse_if_too_many(count or _CHAINS * _DRAWS, sum(o.data.size for o in fitted.observed))
    points = posterior.draws[0]
    if count is not None:
        points = {name: rows[np.linspace(0, len(rows) - 1, count).astype(int)] for name, rows in points.items()}
    if changed is None:
        return replicate(fitted, points, posterior.rng, count=count)
    try:
        for old, new in zip(fitted.free, changed.free, strict=True):
            if old.shape != new.shape:
                raise InputError(f"`at` changes the shape of `{old.name}`, whose new elements have no posterior.")
        return replicate(changed, points, posterior.rng, resize=fitted, count=count)
    except (ValueError, IndexError, AssertionError, TypeError) as error:
        if isinstance(error, InputError) and error.__cause__ is None:
            raise
        raise InputError(
            "The values in `at` do not fit the rest of the model. Give new values for every `pm.Data` that has a row "
            f"for each observation. {str(error).partition('\n')[0]}"
        ) from error


@dataclass(frozen=True, repr=False, eq=False)
class Occam(Displayed):
    """log evidence = `fit` − `penalty`.

    The fit is the posterior mean of the log likelihood. The penalty is the Kullback-Leibler divergence
    from prior to posterior: how much the model had to learn to fit that well. Both have the error `se`.
    """

    evidence: Evidence
    fit: float
    penalty: float
    se: float
    notes: tuple[str, ...] = ()

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        text = f"log evidence {self.evidence.log_evidence:.4f} = fit {self.fit:.3f} − Occam penalty {self.penalty:.3f}"
        return f"{text} (each ± {self.se:.1g})", None, [*self.evidence.notes, *self.notes]


def occam(
    model: Any = None,
    idata: xr.DataTree | None = None,
    *,
    potentials: Mapping[str, str] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Occam:
    """Split the log evidence into how well the model fits and what it pays for its freedom."""
    posterior = Posterior(model, idata, inputs.generator(random_seed), progressbar)
    declared = posterior.declared
    for observed in (o for o in declared.observed if family(o.rv) == "PartialObserved"):
        if getattr(observed.rv.owner.inputs[0].owner.op, "ndim_supp", None) != 0:
            raise UnsupportedModelError(
                f"PyMC gives `{observed.name}` one joint density with its missing values, so its fit cannot be told "
                "apart from their prior. `evidence` needs no such split; for `occam`, model the observed values alone."
            )
    evidence = posterior.evidence(potentials)
    audited = audit(declared, potentials)
    names = [o.name for o in declared.observed] + [
        name for name in declared.potentials if audited.roles[name] == "likelihood"
    ]
    points, chain_count = posterior.draws
    terms = sum(declared.evaluate_natural([declared.natural_terms[name].sum() for name in names], points), np.zeros(1))
    fit = float(terms.mean() + sum(audited.constants.get(name, 0) for name in names))
    error = float(chains.mcse(terms.reshape(chain_count, -1))) if len(terms) > 1 else 0.0
    return Occam(
        evidence, fit, fit - evidence.log_evidence, float(np.hypot(error, evidence.se)), tuple(posterior.notes)
    )


@dataclass(frozen=True, repr=False, eq=False)
class PriorSwap(Displayed):
    """A model under its own prior and under another, side by side. `model` is the new one."""

    model: pm.Model
    table: pd.DataFrame
    #: By "original" and "new": the evidence (None if improper), posterior draws, and predictive draws of
    #: the first 2,500 observations.
    evidences: Mapping[str, Evidence | None]
    draws: Mapping[str, Points]
    replicates: Mapping[str, Points]
    notes: tuple[str, ...] = ()

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        notes = [
            f"{label}: {repr(evidence).splitlines()[0] if evidence else 'no evidence'}"
            for label, evidence in self.evidences.items()
        ]
        for label, evidence in self.evidences.items():
            notes += [f"{label}: {note}" for note in (evidence.notes if evidence else ())]
        return "The original prior and the new one", self.table, [*notes, *self.notes]


def swap_prior(
    model: Any,
    priors: Mapping[str, Any],
    *,
    potentials: Mapping[str, str] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> PriorSwap:
    """Fit the model as it is and with other priors, by variable name, and set the results side by side."""
    rng, changed = inputs.generator(random_seed), with_prior(model, priors)
    fits = {label: Posterior(one, None, rng, progressbar) for label, one in (("original", model), ("new", changed))}
    evidences: dict[str, Evidence | None] = dict.fromkeys(fits)
    for label, fit in fits.items():
        with suppress(ImproperPriorError):
            evidences[label] = fit.evidence(potentials)
    obstacle = unsimulated(fits["original"].declared)
    replicates = {
        label: {} if obstacle else replicate(fit.declared, fit.draws[0], rng, most=_SWAP_REPLICATED)
        for label, fit in fits.items()
    }
    before, after = (fit.summary(replicates[label]) for label, fit in fits.items())
    table = before.merge(after, "left", on=["quantity", "variable"], suffixes=("_original", "_new"))
    draws = {label: reported(fit.declared, fit.draws[0]) for label, fit in fits.items()}
    notes = tuple(f"{label}: {note}" for label, fit in fits.items() for note in fit.notes)
    notes += (f"There are no predictions. {obstacle}",) * bool(obstacle)
    return PriorSwap(changed, table, evidences, draws, replicates, notes)
