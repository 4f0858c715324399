"""Is the mean error zero? Among many unbiased cases one in twenty has |z| over 2, so they are tested together."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.accuracy.cases import CASES
from benchmarks.accuracy.runs import OUT, run_ours
from benchmarks.tables import markdown

SEEDS = 200
_LEVEL = 0.05
_FORMATS = {"RMSE": ".1e", "Mean error": ".1e", "Bias z": ".1f", "Within 2 se": ".1%", "Worst, in se": ".1f"}


def _summary(name, first):
    runs = pd.DataFrame(run_ours(name, SEEDS, first))
    given = runs[runs["refusal"].isna()]
    error = given["error"]
    return {
        "Case": name + " *" * CASES[name].held_out,
        "Runs": len(runs),
        "Refused": len(runs) - len(given),
        "RMSE": np.sqrt((error**2).mean()),
        "Mean error": error.mean(),
        "Bias z": error.mean() / error.sem(),
        "Within 2 se": (error.abs() < 2 * given["se"]).mean(),
        "Worst, in se": (error / given["se"]).abs().max(),
    }


def _tests(z):
    """A name, a statistic and its p-value for each way in which bias could show."""
    largest, squares, pooled = np.abs(z).max(), z @ z, z.sum() / np.sqrt(len(z))
    yield "In one case: the largest size of z", largest, 1 - (1 - 2 * stats.norm.sf(largest)) ** len(z)
    yield f"In many cases: Σ z², on {len(z)} degrees of freedom", squares, stats.chi2.sf(squares, len(z))
    yield f"In one direction: Σ z / √{len(z)}", pooled, 2 * stats.norm.sf(abs(pooled))


def _table(rows):
    return markdown([{key: format(value, _FORMATS.get(key, "")) for key, value in row.items()} for row in rows])


def study(names, first):
    rows = [_summary(name, first) for name in names]
    table = pd.DataFrame(rows)
    tests = [
        {
            "Bias": name,
            "Statistic": f"{value:.1f}",
            "p": f"{p:.2g}",
            f"Visible at {_LEVEL:.0%}": "yes" if p < _LEVEL else "no",
        }
        for name, value, p in _tests(table["Bias z"].to_numpy())
    ]
    covered = np.average(table["Within 2 se"], weights=table["Runs"] - table["Refused"])
    parts = [_table(rows), f"The truth is within 2 se in {covered:.1%} of these runs.", markdown(tests)]
    text = "\n\n".join(parts)
    (OUT / "bias.md").write_text(text + "\n", encoding="utf-8")
    return text
