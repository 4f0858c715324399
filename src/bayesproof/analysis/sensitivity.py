"""The evidence and the posterior along a grid of priors."""

from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import inputs
from bayesproof.analysis import curves
from bayesproof.analysis.comparison import read_models, shared_names
from bayesproof.analysis.evidence import closed_form, evidence_of
from bayesproof.analysis.parallel import run_all
from bayesproof.analysis.reweighting import Fit, Reweighter, fit_prior, moment_columns, weighted_moments
from bayesproof.analysis.same_data import check_same_data
from bayesproof.analysis.sweeps import grouped_notes, held
from bayesproof.bridge.estimator import Options
from bayesproof.display import Displayed
from bayesproof.errors import InputError, NotConjugateError, UnreliableEstimateError
from bayesproof.graph.audit import Audit
from bayesproof.graph.bambi import intercepts
from bayesproof.graph.dataset import describe_data
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import as_distribution
from bayesproof.graph.names import reported

MAX_GRID = 2000
_INTERCEPT_DRAWS = 100_000

type Row = dict[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Displayed):
    """A row of `table` for each prior.

    On a numeric grid, `optimum` is the value with the greatest evidence (empirical Bayes), `maximum` the
    log Bayes factor there (or the log evidence, with no rival), and `crossings` the values at which the
    Bayes factor is 1. All three are refined between the grid's points, around each peak and trough that its rows
    show. On a grid of integers, which may be degrees or counts, the optimum is one of them.
    """

    table: pd.DataFrame
    optimum: Any
    maximum: float
    crossings: tuple[float, ...]
    notes: tuple[str, ...] = ()

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        what = "log Bayes factor" if "log_bayes_factor" in self.table else "log evidence"
        optimum = f"{self.optimum:.6g}" if isinstance(self.optimum, float) else self.optimum
        notes = [f"The Bayes factor is 1 at {', '.join(f'{x:.6g}' for x in self.crossings)}."] * bool(self.crossings)
        shown = self.table.iloc[:: 1 + len(self.table) // 13].reset_index().dropna(axis=1, how="all")
        return f"The {what} is greatest, {self.maximum:.6g}, at {optimum}", shown, [*notes, *self.notes]


def _exact_row(declared: Declared, audited: Audit, rng: np.random.Generator) -> Row | None:
    with suppress(NotConjugateError):
        if solution := closed_form(declared, audited):
            moments = {}
            centred = intercepts(declared.model)
            # Bambi's intercept is a sum of dependent variables, whose marginals do not give its own.
            draws = reported(declared, solution.draw(_INTERCEPT_DRAWS, rng)) if centred else {}
            for free in declared.free:
                name = centred.get(free.name, free.name)
                if free.name in centred:
                    mean, sd = draws[name].mean(0), draws[name].std(0)
                else:
                    marginals = as_distribution(solution.posterior[name], name).marginals
                    mean, sd = marginals.mean(), marginals.std()
                moments[name] = np.reshape(mean, free.shape), np.reshape(sd, free.shape)
            row = {"log_evidence": solution.log_integral, "se": 0.0, "method": "exact"}
            return row | moment_columns(declared, moments)
    return None


def _fitted_row(declared: Declared, fit: Fit) -> Row:
    draws, found = fit.draws.reshape(-1, fit.draws.shape[-1]), fit.evidence
    columns = weighted_moments(declared, draws, np.full(len(draws), 1 / len(draws))) if len(draws) else {}
    return {"log_evidence": found.log_evidence, "se": found.se, "method": found.method, "notes": found.notes} | columns


def _rows(
    models: list[tuple[Declared, Audit]], executor: Executor | None, rng: np.random.Generator, progressbar: bool
) -> tuple[list[Row], dict[int, Exception]]:
    """A row for each prior, exact, reweighted or fitted; and why some fits failed."""
    rows = {k: row for k, model in enumerate(models) if (row := _exact_row(*model, rng))}
    pending, seeds, failures = [k for k in range(len(models)) if k not in rows], rng.spawn(len(models)), {}
    reweighter = Reweighter({k: models[k] for k in pending})
    while pending:
        chosen = reweighter.next_to_fit(pending)
        fits = run_all([partial(fit_prior, *models[k], seeds[k]) for k in chosen], executor, "Fitting", progressbar)
        for k, fit in zip(chosen, fits, strict=True):
            if isinstance(fit, Exception):
                rows[k], failures[k] = {"log_evidence": np.nan, "se": np.nan, "method": "failed"}, fit
            else:
                rows[k] = _fitted_row(models[k][0], fit)
                reweighter.add(k, fit)
        rows |= {k: row for k in pending if k not in rows and (row := reweighter.row(k))}
        pending = [k for k in pending if k not in rows]
    return [rows[k] for k in range(len(models))], failures


def sensitivity(
    build: Callable[[Any], Any],
    grid: Iterable[Any],
    *,
    against: Any = None,
    shared_improper: Collection[str] = (),
    potentials: Mapping[str, str] | None = None,
    executor: Executor | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Sensitivity:
    """The evidence and the posterior of `build(value)` for each value of a grid of priors.

    `against` is a rival model or `Evidence`, for Bayes factors, and `shared_improper` is as in `compare`.
    Without a closed form, a few priors are fitted and their draws reweighted for the rest; more are
    fitted wherever the weights fail. A prior that cannot be fitted gets a row of NaN and a note.
    """
    values, rng = list(grid), inputs.generator(random_seed)
    if not 1 <= len(values) <= MAX_GRID:
        raise InputError(f"`grid` must have from 1 to {MAX_GRID:,} values, but has {len(values):,}.")
    is_numeric = all(np.ndim(v) == 0 and isinstance(v, int | float | np.number) for v in values)
    values = sorted(set(values)) if is_numeric else values
    shared = shared_names(shared_improper)
    if shared and against is None:
        raise InputError("`shared_improper` leaves only Bayes factors, so give a rival model as `against`.")
    against = None if against is None else held(against)
    built = {f"{k + 1} of the grid": held(build(value)) for k, value in enumerate(values)}
    read = read_models(built if against is None else built | {"against": against}, potentials or {}, shared)
    models = [read[name][:2] for name in built]
    rival = against
    if "against" in read:
        rival = evidence_of(*read["against"], "auto", Options(progressbar=progressbar), rng)
    data = {name: describe_data(*model) for name, model in zip(built, models, strict=True)}
    notes = list(check_same_data(data | ({"against": rival.data} if rival and rival.data else {})))
    rows, failures = _rows(models, executor, rng, progressbar)
    notes += [f"The rival: {note}" for note in (rival.notes if rival else ())]
    notes += grouped_notes([(str(value), row.pop("notes", ())) for value, row in zip(values, rows, strict=True)])
    notes += [f"At {values[k]}: {error}" for k, error in failures.items()]
    table = pd.DataFrame(rows, index=pd.Index(values if is_numeric else map(str, values), name="prior"))
    if table["log_evidence"].isna().all():
        raise UnreliableEstimateError(f"No prior of the grid could be fitted. {notes[-1]}")
    baseline = rival.log_evidence if rival else 0.0
    if rival:
        table.insert(3, "log_bayes_factor", table["log_evidence"] - baseline)
        table.insert(4, "log_bayes_factor_se", np.hypot(table["se"], rival.se))
    curve = table["log_evidence"].dropna() - baseline
    typical_error = float(table["se"].median())
    if shared:
        table = table.drop(columns=["log_evidence", "se"])
    if not is_numeric:
        best = values[int(np.nanargmax(table["log_bayes_factor" if rival else "log_evidence"]))]
        return Sensitivity(table, best, float(curve.max()), (), tuple(notes))

    def at(value: float) -> float:
        (model,) = read_models({str(value): held(build(value))}, models[0][1].roles, shared).values()
        return evidence_of(*model, "auto", Options(effort=0.2), rng).log_evidence - baseline

    if len(curve) < 3 or all(isinstance(v, int | np.integer) for v in values):
        found = curves.at_points(curve, bool(rival))
    elif (table["method"] == "exact").all():
        found = curves.exactly(curve, at, bool(rival))
    else:
        found = curves.by_fits(curve, at, bool(rival), typical_error)
    if len(values) > 1 and found.optimum in curve.index[[0, -1]]:
        end = "the grid" if found.optimum in (values[0], values[-1]) else "the priors that could be fitted"
        notes.append(f"The optimum is at the end of {end}, so the true one may lie beyond it.")
    return Sensitivity(table, found.optimum, found.maximum, found.crossings, (*notes, *found.notes))
