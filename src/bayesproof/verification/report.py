"""The outcome of a verification."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesproof.display import Displayed

COLUMNS = ["check", "variable", "exact", "sampled", "mc_error", "detectable", "status", "against"]
ENUMERATION = "enumeration"
QUADRATURE = "quadrature"
TEMPERING = "sequential Monte Carlo"
#: The `against` of rows whose `sampled` value is the bridge's.
BRIDGE = "bridge"
BRIDGE_AND = {method: f"{BRIDGE} and {method}" for method in (ENUMERATION, QUADRATURE, TEMPERING)}
_ROWS_SHOWN = 40


def rows(
    check: str,
    variable: Any,
    exact: Any,
    sampled: Any,
    error: Any,
    detectable: Any,
    against: str,
    passed: Any = None,
) -> pd.DataFrame:
    """Rows that pass where the two values are within `detectable`, unless `passed` says otherwise."""
    with np.errstate(invalid="ignore"):
        passed = np.abs(np.subtract(sampled, exact)) <= detectable if passed is None else passed
    columns = np.broadcast_arrays(
        *map(np.ravel, (variable, exact, sampled, error, detectable, np.where(passed, "pass", "fail")))
    )
    return pd.DataFrame(dict(zip(COLUMNS, [check, *columns, against], strict=True)))


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a claim."""

    #: "posterior", "constant", "predictive" or "map".
    part: str
    variable: str | None
    text: str
    parameter: str | None = None
    got: float | None = None
    right: float | None = None
    #: The usual slip that would explain it, if one does.
    slip: str | None = None

    def __str__(self) -> str:
        return self.text + (f" That looks like {self.slip}." if self.slip else "")


@dataclass(frozen=True, repr=False, eq=False)
class Report(Displayed):
    """Distribution and computed values side by side.

    In `table`, `exact` is the closed form or the claim, and `sampled` is what the method in `against`
    found, with its `mc_error`. `detectable` is the smallest difference that would have failed.
    """

    table: pd.DataFrame
    #: The most often that a right claim with right draws fails, for the report as a whole.
    false_alarm_rate: float
    diagnosis: tuple[Finding, ...] = ()
    #: Why the report cannot pass, even though nothing failed.
    doubts: tuple[str, ...] = ()
    #: What was not checked, and what was used in place of a closed form.
    notes: tuple[str, ...] = ()
    #: Plain arrays for `plot`.
    curves: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Sequence[pd.DataFrame], false_alarm_rate: float, **rest: Any) -> "Report":
        table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
        return cls(table, false_alarm_rate, **rest)

    @property
    def verdict(self) -> str:
        """ "pass", "fail" or "inconclusive"."""
        status = set(self.table["status"])
        if "fail" in status:
            return "fail"
        return "inconclusive" if self.doubts or "inconclusive" in status or "pass" not in status else "pass"

    def assert_ok(self) -> None:
        """Raise AssertionError, with the whole report as its message, unless the verdict is "pass"."""
        __tracebackhide__ = True
        if self.verdict != "pass":
            raise AssertionError(repr(self))

    def to_pandas(self) -> pd.DataFrame:
        return self.table.copy()

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, with None for what is missing or infinite."""
        findings = pd.DataFrame([asdict(finding) for finding in self.diagnosis])
        return {
            "verdict": self.verdict,
            "false_alarm_rate": self.false_alarm_rate,
            "diagnosis": _records(findings),
            "doubts": list(self.doubts),
            "notes": list(self.notes),
            "table": _records(self.table),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def to_html(self, path: str | Path | None = None) -> str:
        """One self-contained page with the plots, also written to `path` if that is given."""
        return import_module("bayesproof.plots.page").write_page({"Report": self}, path)

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        counts = self.table["status"].value_counts()
        headline = (
            f"Verdict: {self.verdict} ({', '.join(f'{n} {status}' for status, n in counts.items()) or 'no checks'})"
        )
        table, notes = self.table, [*map(str, self.diagnosis), *self.doubts, *self.notes]
        if len(table) > _ROWS_SHOWN:
            closeness = ((table["sampled"] - table["exact"]).abs() / table["detectable"]).fillna(0).clip(upper=1)
            urgency = closeness + 2 * (table["status"] == "fail") + (table["against"] != "draws")
            table = table.loc[urgency.nlargest(_ROWS_SHOWN // 2).index.sort_values()]
            notes.append(
                f"Shown are {len(table)} of {len(self.table):,} rows, those nearest to failing; `.table` has all."
            )
        brief = {
            name: table[name].map(lambda x: "" if np.isnan(x) else f"{x:.2g}") for name in ("mc_error", "detectable")
        }
        return headline, table.assign(**brief), notes


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    finite = table.replace([np.inf, -np.inf], np.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")


def summarise(outcomes: Mapping[str, Any]) -> pd.DataFrame:
    """A line of text for each report, or for the error that took its place."""
    lines = []
    for name, report in outcomes.items():
        line = dict.fromkeys(["model", "verdict", "checks", "exact log evidence", "bridge", "se", "identity"], "")
        line |= {"model": name, "verdict": "error"}
        if isinstance(report, Report):
            table = report.table
            line |= {"verdict": report.verdict, "checks": str((table["status"] != "not tested").sum())}
            evidence = table[table["check"] == "log evidence"]
            line["exact log evidence"] = f"{evidence['exact'].iloc[0]:.5f}" if len(evidence) else "none"
            for _, row in evidence[evidence["against"].isin([BRIDGE, *BRIDGE_AND.values()])].iterrows():
                line |= {"bridge": f"{row['sampled']:.5f}", "se": f"{row['mc_error']:.0e}"}
            if len(identity := table[table["against"] == "identity"]):
                line["identity"] = f"{(identity['sampled'] - identity['exact']).abs().max():.0e}"
        lines.append(line)
    return pd.DataFrame(lines)
