"""The sampling distribution of any estimator by simulation, and the formulas to hold it against."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import inputs
from bayesproof.display import Displayed
from bayesproof.errors import InputError
from bayesproof.inputs import Array

type Risk = dict[str, float]

MAX_VALUES = 2_000_000_000


def _risk(bias: Any, variance: Any) -> Risk:
    return {"bias": float(bias), "variance": float(variance), "mse": float(variance + bias**2)}


def mean_risk(n: int, variance: float) -> Risk:
    """Of the sample mean."""
    return _risk(0, inputs.positive("variance", variance) / inputs.whole_number("n", n, 1))


def variance_risk(n: int, variance: float, ddof: float = 0) -> Risk:
    """Of Σ(x − x̄)² / (n − ddof) for Gaussian data. ddof = 0 is ML, 1 is unbiased, and −1 has the least error."""
    unit = inputs.positive("variance", variance) / inputs.positive("n − ddof", inputs.whole_number("n", n, 1) - ddof)
    return _risk((n - 1) * unit - variance, 2 * (n - 1) * unit**2)


def bernoulli_risk(n: int, p: float, pseudo_counts: tuple[float, float] = (0, 0)) -> Risk:
    """Of (ones + a) / (n + a + b), for pseudo-counts (a, b)."""
    a, b = inputs.non_negative("pseudo_counts", pseudo_counts)
    total, truth = inputs.whole_number("n", n, 1) + a + b, inputs.probabilities("p", p)
    return _risk((n * truth + a) / total - truth, n * truth * (1 - truth) / total**2)


@dataclass(frozen=True, repr=False, eq=False)
class SamplingDistribution(Displayed):
    """A row of `table` for each estimator and sample size, and the simulated `estimates` under the same keys."""

    table: pd.DataFrame
    estimates: Mapping[tuple[str, int], Array]
    truth: float

    @property
    def agrees(self) -> bool:
        """Whether every formula that was given is within five standard errors of the simulation."""
        if "agrees" not in self.table:
            raise InputError("No `formulas` were given to compare with.")
        return bool(self.table["agrees"].dropna().all())

    def miss_probability(self, tolerance: float) -> pd.DataFrame:
        """P(|estimate − truth| > tolerance) by sample size. For a consistent estimator it falls to zero."""
        misses = {key: np.mean(np.abs(values - self.truth) > tolerance) for key, values in self.estimates.items()}
        return pd.Series(misses).rename_axis(["estimator", "n"]).unstack("estimator")

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        shown = self.table.drop(columns=["bias_se", "variance_se", "bias_formula", "variance_formula"], errors="ignore")
        return f"Sampling distributions around the true value {self.truth:.6g}", shown.reset_index(), []


def sampling_distribution(
    estimators: Callable[[Array], float] | Mapping[str, Callable[[Array], float]],
    population: Any,
    truth: float,
    n: int | Iterable[int],
    *,
    formulas: Mapping[str, Callable[[int], Risk]] | None = None,
    repeats: int = 4000,
    random_seed: inputs.Seed = None,
) -> SamplingDistribution:
    """The bias, variance and mean squared error of each estimator, a function of one sample, at each size n.

    `population` is a frozen SciPy distribution, or a function `(rng, n)` that returns one sample. `formulas`
    gives, by estimator, a function from n to the exact figures, such as `lambda n: variance_risk(n, 2.0)`.
    """
    named = (
        estimators if isinstance(estimators, Mapping) else {getattr(estimators, "__name__", "estimator"): estimators}
    )
    sizes = [inputs.whole_number("n", size, 1) for size in np.atleast_1d(list(n) if isinstance(n, Iterable) else n)]
    count, rng, value = (
        inputs.whole_number("repeats", repeats, 10),
        inputs.generator(random_seed),
        float(inputs.finite("truth", truth)),
    )
    if unknown := (formulas or {}).keys() - named.keys():
        raise InputError(f"`formulas` names {min(unknown)!r}, but the estimators are {list(named)}.")
    if count * sum(sizes) > MAX_VALUES:
        raise InputError(f"That is more than {MAX_VALUES:,} simulated values. Lower `repeats` or `n`.")
    estimates, rows = {}, {}
    for size in sizes:
        found = []
        for part in np.array_split(np.arange(count), 1 + count * size // 2_000_000):
            samples = (
                population.rvs((len(part), size), random_state=rng)
                if hasattr(population, "rvs")
                else [population(rng, size) for _ in part]
            )
            found += [[estimator(np.copy(sample)) for estimator in named.values()] for sample in samples]
        for name, values in zip(
            named, inputs.with_ndim("the estimates", inputs.finite("the estimates", found), 2).T, strict=True
        ):
            estimates[name, size] = values
            terms = {
                "bias": values - value,
                "variance": (values - values.mean()) ** 2 * count / (count - 1),
                "mse": (values - value) ** 2,
            }
            row: dict[str, Any] = {
                label: x
                for key, t in terms.items()
                for label, x in ((key, t.mean()), (f"{key}_se", t.std() / np.sqrt(count)))
            }
            if formulas and name in formulas:
                exact = formulas[name](size)
                row |= {f"{key}_formula": exact[key] for key in terms}
                row["agrees"] = all(
                    abs(row[key] - exact[key]) <= 5 * row[f"{key}_se"] + 1e-12 + 3 * abs(exact[key]) / count
                    for key in terms
                )
            rows[name, size] = row
    table = pd.DataFrame.from_dict({(name, size): rows[name, size] for name in named for size in sizes}, "index")
    return SamplingDistribution(table.rename_axis(["estimator", "n"]), estimates, value)
