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
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.sampling import sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.display import Displayed
from bayesproof.errors import BadDrawsError, ImproperPriorError, InputError, NotConjugateError
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import as_distribution
from bayesproof.graph.draws import check_origin, from_tree
from bayesproof.graph.editing import copied, with_prior
from bayesproof.graph.identity import Points
from bayesproof.graph.nuts import Settings
from bayesproof.graph.predictive import replicate
from bayesproof.graph.recognition import ExactSolution, recognise
from bayesproof.graph.variables import element_names
from bayesproof.results import Evidence

_CHAINS, _DRAWS = 4, 1000


class Posterior:
    def __init__(self, model: Any, idata: xr.DataTree | None, rng: np.random.Generator, progressbar: bool) -> None:
        self.declared, self.idata, self.rng, self.progressbar = Declared(model), idata, rng, progressbar
        if idata is not None:
            check_origin(self.declared, idata, from_tree(self.declared, idata))

    @cached_property
    def exact(self) -> ExactSolution | None:
        with suppress(NotConjugateError):
            return recognise(self.declared)
        return None

    @cached_property
    def draws(self) -> tuple[Points, int]:
        """Rows of draws, and the number of chains that they are in."""
        if self.exact or not self.declared.free:
            return self.exact.draw(_CHAINS * _DRAWS, self.rng) if self.exact else {}, _CHAINS
        idata = self.idata or sample_declared(self.declared, Settings(), self.rng, self.progressbar)
        if (fault := idata["posterior"].attrs.get("convergence", "ok")) != "ok" and "diverged" not in fault:
            raise BadDrawsError(f"The draws cannot be trusted: {fault}.")
        values = from_tree(self.declared, idata)
        return self.declared.constrain(values.reshape(-1, self.declared.size)), len(values)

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
        for role, draws in (("posterior", self.draws[0]), ("predictive", replicates)):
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
                labels = element_names(name, values.shape[1:]) if role == "posterior" else [name]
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


def predict(
    model: Any = None,
    idata: xr.DataTree | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> dict[str, inputs.Array]:
    """Posterior predictive draws of each observed variable, on the first axis.

    `at` gives new values for the model's `pm.Data`, such as other predictors; the model is not changed.
    `exact(model).predictive` has the closed forms, and `Comparison.average` pools several models' draws.
    """
    posterior = Posterior(model, idata, inputs.generator(random_seed), progressbar)
    declared = posterior.declared
    if at:
        if unknown := [name for name in at if name not in {data.name for data in declared.model.data_vars}]:
            raise InputError(f"`at` names `{unknown[0]}`, which is not a `pm.Data` of the model.")
        copy = copied(declared.model)
        for name, values in at.items():
            variable = copy[name]
            check = inputs.finite if variable.dtype.startswith("float") else inputs.counts
            variable.set_value(inputs.with_ndim(name, check(name, values), variable.ndim).astype(variable.dtype))
        declared = Declared(copy)
    return replicate(declared, posterior.draws[0], posterior.rng, resize=bool(at))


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

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        text = f"log evidence {self.evidence.log_evidence:.4f} = fit {self.fit:.3f} − Occam penalty {self.penalty:.3f}"
        return f"{text} (each ± {self.se:.1g})", None, []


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
    declared, evidence = posterior.declared, posterior.evidence(potentials)
    audited = audit(declared, potentials)
    names = [o.name for o in declared.observed] + [
        name for name in declared.potentials if audited.roles[name] == "likelihood"
    ]
    points, chain_count = posterior.draws
    terms = sum(declared.evaluate_natural([declared.natural_terms[name].sum() for name in names], points), np.zeros(1))
    fit = float(terms.mean() + sum(audited.constants.get(name, 0) for name in names))
    error = float(chains.mcse(terms.reshape(chain_count, -1))) if len(terms) > 1 else 0.0
    return Occam(evidence, fit, fit - evidence.log_evidence, float(np.hypot(error, evidence.se)))


@dataclass(frozen=True, repr=False, eq=False)
class PriorSwap(Displayed):
    """A model under its own prior and under another, side by side. `model` is the new one."""

    model: pm.Model
    table: pd.DataFrame
    #: By "original" and "new": the evidence (None if improper), posterior draws and predictive draws.
    evidences: Mapping[str, Evidence | None]
    draws: Mapping[str, Points]
    replicates: Mapping[str, Points]

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        notes = [
            f"{label}: {repr(evidence).splitlines()[0] if evidence else 'no evidence'}"
            for label, evidence in self.evidences.items()
        ]
        return "The original prior and the new one", self.table, notes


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
    replicates = {label: replicate(fit.declared, fit.draws[0], rng, resize=False) for label, fit in fits.items()}
    before, after = (fit.summary(replicates[label]) for label, fit in fits.items())
    table = before.merge(after, "left", on=["quantity", "variable"], suffixes=("_original", "_new"))
    return PriorSwap(changed, table, evidences, {label: fit.draws[0] for label, fit in fits.items()}, replicates)
