"""The Bayes factor as the data arrive."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import inputs
from bayesproof.analysis.comparison import compare
from bayesproof.analysis.parallel import run_all
from bayesproof.analysis.sweeps import grouped_notes, held
from bayesproof.display import Displayed
from bayesproof.errors import InputError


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

    outcomes: dict[int, Any] = {}
    jobs = {}
    for n, rng in zip(map(int, steps), inputs.generator(random_seed).spawn(len(steps)), strict=True):
        try:
            jobs[n] = partial(
                _step, n, _built(build, data.iloc[:n] if hasattr(data, "iloc") else data[:n]), rng, options
            )
        except Exception as error:
            outcomes[n] = error
    outcomes |= zip(jobs, run_all(list(jobs.values()), executor, "Comparing", progressbar), strict=True)
    failures = {n: outcomes[n] for n in sorted(outcomes) if isinstance(outcomes[n], Exception)}
    done = {n: outcomes[n] for n in jobs if n not in failures}
    if not done:
        raise failures[max(failures)]
    table = pd.concat([rows for rows, _ in done.values()], ignore_index=True)
    notes = grouped_notes([(f"n = {n}", notes) for n, (_, notes) in done.items()])
    notes += [f"At n = {n}: {error}" for n, error in failures.items()]
    return Sequential(table, table["model"].iloc[-1], tuple(notes))


def _built(build: Callable[[Any], Mapping[str, Any]], data: Any) -> Mapping[str, Any]:
    models = build(data)
    if not isinstance(models, Mapping):
        raise InputError("`build` must return a dict of at least two models by name.")
    # A copy, so as to keep what `compare` reads from the dicts of the default tests.
    kept = copy(models) if isinstance(models, dict) else {}
    kept.update({name: held(entry) for name, entry in models.items()})
    return kept


def _step(
    n: int, models: Mapping[str, Any], rng: np.random.Generator, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    comparison = compare(models, random_seed=rng, progressbar=False, **options)
    last = list(models)[-1]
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
    table = pd.DataFrame(rows, columns=["n", "model", "log_bayes_factor", "se", "probability"])
    return table, [*comparison.notes, *comparison.notes_by_model()]
