"""The Bayes factor as the data arrive."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import inputs
from bayesproof.analysis.comparison import compare
from bayesproof.analysis.parallel import run_all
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
