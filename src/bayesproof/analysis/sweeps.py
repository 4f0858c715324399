"""The evidence along a grid of priors, and the Bayes factor as the data arrive."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate, optimize, special

from bayesproof import chains, inputs
from bayesproof.analysis.comparison import check_same_data, compare
from bayesproof.analysis.evidence import evidence, evidence_of
from bayesproof.analysis.parallel import run_all
from bayesproof.analysis.sampling import sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.display import Displayed
from bayesproof.errors import InputError, NotConjugateError, UnreliableEstimateError
from bayesproof.graph.audit import Audit, audit, describe_data
from bayesproof.graph.declared import Declared, element_names
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import as_distribution
from bayesproof.graph.draws import from_tree
from bayesproof.graph.nuts import Settings
from bayesproof.graph.recognition import recognise
from bayesproof.inputs import Array
from bayesproof.results import Evidence

MAX_GRID = 2000
_SUMMARISED = 12
_REWEIGHTED_SE = 0.0025
_LARGEST_WEIGHT = 0.003


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Displayed):
    """A row of `table` for each prior.

    On a numeric grid, `optimum` is the value with the greatest evidence (empirical Bayes), `maximum` the
    log Bayes factor there (or the log evidence, with no rival), and `crossings` the values at which the
    Bayes factor is 1. All three are refined between the grid's points.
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


@dataclass(frozen=True)
class _Fit:
    evidence: Evidence
    #: (chain, draw, value), unconstrained.
    draws: Array


def _fit(declared: Declared, audited: Audit, rng: np.random.Generator) -> _Fit:
    idata = sample_declared(declared, Settings(), rng, progressbar=False)
    try:
        found = evidence_of(declared, audited, idata, "bridge", Options(effort=0.2), rng)
    except UnreliableEstimateError:
        return _Fit(evidence_of(declared, audited, None, "bridge", Options(), rng), np.empty((0, 0, declared.size)))
    return _Fit(found, from_tree(declared, idata))


def _moments(declared: Declared, rows: Array, weights: Array) -> dict[str, float]:
    points = declared.constrain(rows)
    row: dict[str, float] = {}
    named = [
        pair
        for f in declared.free
        for pair in zip(element_names(f.name, f.shape), points[f.name].reshape(len(rows), -1).T, strict=True)
    ]
    for name, values in named[:_SUMMARISED]:
        mean = float(weights @ values)
        row |= {f"{name} mean": mean, f"{name} sd": np.sqrt(weights @ (values - mean) ** 2)}
    return row


def _exact_row(declared: Declared, audited: Audit) -> dict[str, Any] | None:
    with suppress(NotConjugateError):
        if not audited.unnormalised and not audited.constants:
            solution = recognise(declared)
            named: list[tuple[str, float, float]] = []
            for f in declared.free:
                marginals = as_distribution(solution.posterior[f.name], f.name).marginals
                named += zip(
                    element_names(f.name, f.shape),
                    np.ravel(marginals.mean()),
                    np.ravel(marginals.std()),
                    strict=True,
                )
            moments = {
                f"{name} {key}": value
                for name, mean, sd in named[:_SUMMARISED]
                for key, value in (("mean", mean), ("sd", sd))
            }
            return {"log_evidence": solution.log_integral, "se": 0.0, "method": "exact"} | moments
    return None


class _Reweighter:
    """Draws from a few fitted priors stand in for the rest, as one mixture with known normalising constants."""

    def __init__(self, models: dict[int, tuple[Declared, Audit]]) -> None:
        self.models = models
        self.fits: dict[int, _Fit] = {}
        layouts = {tuple((f.name, f.value_shape) for f in declared.free) for declared, _ in models.values()}
        is_plain = all(
            not audited.unnormalised and not declared.potentials and not any(f.is_discrete for f in declared.free)
            for declared, audited in models.values()
        )
        self.densities = (
            {k: Density.of(d, constants=a.constants) for k, (d, a) in models.items()}
            if len(layouts) == 1 and is_plain
            else {}
        )
        self._values: dict[tuple[int, int], Array] = {}

    def add(self, index: int, fit: _Fit) -> None:
        # Draws of one labelling of a mixture cannot speak for the others under a new prior.
        if index in self.densities and fit.draws.size and not any("labellings" in note for note in fit.evidence.notes):
            self.fits[index] = fit

    def _at(self, index: int) -> Array:
        for anchor, fit in self.fits.items():
            if (index, anchor) not in self._values:
                self._values[index, anchor] = self.densities[index].compiled(
                    fit.draws.reshape(-1, fit.draws.shape[-1])
                )[0]
        return np.array([self._values[index, anchor] for anchor in self.fits])

    def row(self, index: int) -> dict[str, Any] | None:
        """None where the weights are too uneven, or where the prior is not between two that were fitted."""
        if not self.fits or not min(self.fits) < index < max(self.fits):
            return None
        anchors = np.array([self._at(k) - fit.evidence.log_evidence for k, fit in self.fits.items()])
        mixture = special.logsumexp(anchors, axis=0) - np.log(len(anchors))
        logs = self._at(index) - mixture
        value = float(special.logsumexp(logs) - np.log(logs.size))
        weights = np.exp(logs - value)
        if not np.isfinite(weights).all():
            return None
        # Each fitted posterior's own weights are known to average 1, so they serve as control variates.
        controls = np.exp(anchors[1:] - mixture).reshape(len(anchors) - 1, -1).T - 1
        slopes = np.linalg.lstsq(controls - controls.mean(0), weights.ravel(), rcond=1e-3)[0]
        adjusted = weights - (controls @ slopes).reshape(weights.shape)
        value += float(np.log(adjusted.mean()))
        error = np.linalg.norm(chains.mcse(adjusted.T.reshape(Settings.chains, -1, len(anchors)))) / len(anchors)
        se = float(np.hypot(error, max(fit.evidence.se for fit in self.fits.values())))
        if not (se < _REWEIGHTED_SE and weights.max() / weights.size < _LARGEST_WEIGHT):
            return None
        rows = np.vstack([fit.draws.reshape(-1, fit.draws.shape[-1]) for fit in self.fits.values()])
        return {"log_evidence": value, "se": se, "method": "reweighted"} | _moments(
            self.models[index][0], rows, weights.ravel() / weights.size
        )


def sensitivity(
    build: Callable[[Any], Any],
    grid: Iterable[Any],
    *,
    against: Any = None,
    potentials: Mapping[str, str] | None = None,
    executor: Executor | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Sensitivity:
    """The evidence and the posterior of `build(value)` for each value of a grid of priors.

    `against` is a rival model or `Evidence`, for Bayes factors. Without a closed form, a few priors are
    fitted and their draws reweighted for the rest; more are fitted wherever the weights fail. A prior
    that cannot be fitted gets a row of NaN and a note.
    """
    values, rng = list(grid), inputs.generator(random_seed)
    if not 1 <= len(values) <= MAX_GRID:
        raise InputError(f"`grid` must have from 1 to {MAX_GRID:,} values, but has {len(values):,}.")
    is_numeric = all(np.ndim(v) == 0 and isinstance(v, int | float | np.number) for v in values)
    values = sorted(set(values)) if is_numeric else values
    models = {k: (declared := Declared(build(v)), audit(declared, potentials)) for k, v in enumerate(values)}
    rival = (
        against
        if against is None or isinstance(against, Evidence)
        else evidence(against, random_seed=rng, progressbar=progressbar)
    )
    data = {
        "the grid's first": describe_data(*models[0]),
        "the grid's last": describe_data(*models[len(values) - 1]),
    }
    notes = list(check_same_data(data | ({"against": rival.data} if rival and rival.data else {})))
    rows = {k: row for k, model in models.items() if (row := _exact_row(*model))}
    pending, seeds = [k for k in models if k not in rows], rng.spawn(len(values))
    reweighter = _Reweighter({k: models[k] for k in pending})
    while pending:
        runs = np.split(pending, np.flatnonzero(np.diff(pending) > 1) + 1)
        chosen = (
            pending
            if not reweighter.densities
            else [int(run[len(run) // 2]) for run in runs]
            if reweighter.fits
            else sorted({pending[0], pending[-1]})
        )
        for k, fit in zip(
            chosen,
            run_all([partial(_fit, *models[k], seeds[k]) for k in chosen], executor, "Fitting", progressbar),
            strict=True,
        ):
            if isinstance(fit, Exception):
                rows[k] = {"log_evidence": np.nan, "se": np.nan, "method": "failed"}
                notes.append(f"At {values[k]}: {fit}")
                continue
            draws = fit.draws.reshape(-1, fit.draws.shape[-1])
            rows[k] = {
                "log_evidence": fit.evidence.log_evidence,
                "se": fit.evidence.se,
                "method": fit.evidence.method,
            }
            rows[k] |= _moments(models[k][0], draws, np.full(len(draws), 1 / len(draws))) if len(draws) else {}
            reweighter.add(k, fit)
        rows |= {k: row for k in pending if k not in rows and (row := reweighter.row(k))}
        pending = [k for k in pending if k not in rows]
    table = pd.DataFrame(
        [rows[k] for k in models], index=pd.Index(values if is_numeric else map(str, values), name="prior")
    )
    if table["log_evidence"].isna().all():
        raise UnreliableEstimateError(f"No prior of the grid could be fitted. {notes[-1]}")
    baseline = rival.log_evidence if rival else 0.0
    if rival:
        table.insert(3, "log_bayes_factor", table["log_evidence"] - baseline)
        table.insert(4, "log_bayes_factor_se", np.hypot(table["se"], rival.se))
    curve = table["log_evidence"].dropna() - baseline
    if not is_numeric or len(curve) < 3 or all(isinstance(v, int | np.integer) for v in values):
        return Sensitivity(
            table,
            values[int(np.nanargmax(table["log_evidence"]))],
            float(curve.max()),
            _crossings(curve, _smooth(curve)) if rival and is_numeric and len(curve) > 1 else (),
            tuple(notes),
        )
    is_exact = (table["method"] == "exact").all()
    function = (lambda value: recognise(Declared(build(value))).log_integral - baseline) if is_exact else _smooth(curve)
    best = int(curve.argmax())
    if best in (0, len(curve) - 1):
        optimum, maximum = float(curve.index[best]), float(curve.iloc[best])
        notes.append("The optimum is at the end of the grid, so the true one may lie beyond it.")
    else:
        bounds = curve.index[[best - 1, best + 1]]
        found = optimize.minimize_scalar(
            lambda v: -function(v), bounds=bounds, method="bounded", options={"xatol": 1e-7 * np.ptp(bounds)}
        )
        optimum, maximum = float(found.x), float(-found.fun)
    return Sensitivity(table, optimum, maximum, _crossings(curve, function) if rival else (), tuple(notes))


def _smooth(curve: pd.Series) -> Callable[[float], float]:
    """An interpolant, on the log scale if the grid is spread over one."""
    x = curve.index.to_numpy(float)
    scale = np.log if x[0] > 0 and x[-1] > 30 * x[0] else np.asarray
    spline = interpolate.Akima1DInterpolator(scale(x), curve.to_numpy(), extrapolate=True)
    return lambda value: float(spline(scale(value)))


def _crossings(curve: pd.Series, function: Callable[[float], float]) -> tuple[float, ...]:
    signs, x = np.sign(curve.to_numpy()), curve.index.to_numpy(float)
    return tuple(float(optimize.brentq(function, x[k], x[k + 1])) for k in np.flatnonzero(signs[:-1] * signs[1:] < 0))


@dataclass(frozen=True, repr=False, eq=False)
class Sequential(Displayed):
    """A row of `table` for each sample size and model. Bayes factors are against the last model."""

    table: pd.DataFrame
    reference: str
    notes: tuple[str, ...] = ()

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        wide = self.table[self.table["model"] != self.reference].pivot(
            index="n", columns="model", values="log_bayes_factor"
        )
        return (
            f"Log Bayes factors against {self.reference!r}",
            wide.iloc[::-1].iloc[:: 1 + len(wide) // 13].iloc[::-1].reset_index(),
            list(self.notes),
        )


def sequential(
    build: Callable[[Any], Mapping[str, Any]],
    data: Any,
    *,
    sizes: Iterable[int] | None = None,
    executor: Executor | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> Sequential:
    """Compare the models `build(data[:n])` as n grows: at `sizes`, or at up to 40 even steps.

    `options` go to `compare`. A size at which that fails, as with too few data for an improper prior,
    is left out with a note.
    """
    steps = np.unique(
        np.linspace(0, len(data), 41)[1:].round() if sizes is None else inputs.counts("sizes", list(sizes))
    ).astype(int)
    steps = steps[steps > 0] if sizes is None else steps
    if not len(steps) or steps[-1] > len(data):
        raise InputError(f"`sizes` must lie between 0 and the {len(data)} rows of `data`.")

    def step(n: int, rng: np.random.Generator) -> pd.DataFrame:
        models = build(data.iloc[:n] if hasattr(data, "iloc") else data[:n])
        comparison, last = compare(models, random_seed=rng, progressbar=False, **options), list(models)[-1]
        probability = comparison.table["probability"]
        rows = [
            (
                n,
                name,
                comparison.log_bayes_factor(name, last),
                comparison.log_bayes_factor_se(name, last),
                probability[name],
            )
            for name in models
        ]
        return pd.DataFrame(rows, columns=["n", "model", "log_bayes_factor", "se", "probability"])

    jobs = [
        partial(step, int(n), rng)
        for n, rng in zip(steps, inputs.generator(random_seed).spawn(len(steps)), strict=True)
    ]
    results = run_all(jobs, executor, "Comparing", progressbar)
    tables = [result for result in results if not isinstance(result, Exception)]
    if not tables:
        raise results[-1]
    notes = tuple(
        f"At n = {n}: {result}" for n, result in zip(steps, results, strict=True) if isinstance(result, Exception)
    )
    return Sequential(pd.concat(tables, ignore_index=True), tables[0]["model"].iloc[-1], notes)
