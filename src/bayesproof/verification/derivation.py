"""Check a formula in general, on many generated data sets and hyperparameters."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesproof import inputs
from bayesproof.display import progress
from bayesproof.errors import BayesproofError, InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.predictive import simulate
from bayesproof.graph.variables import family
from bayesproof.solution import Solution
from bayesproof.verification.report import COLUMNS, Finding, Report, rows
from bayesproof.verification.verify import read_rate, verify_declared

_SIZES = (1, 2, 3, 5, 8, 20, 100, 1000)
_KINDS: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "positive": lambda rng, n: round(float(np.exp(rng.uniform(-1, 2.3))), 2),
    "real": lambda rng, n: round(float(rng.normal(0, 3)), 2),
    "probability": lambda rng, n: round(float(rng.uniform(0.05, 0.95)), 2),
    "count": lambda rng, n: int(rng.integers(2, 13)),
}
_REAL_NAMES = ("mu", "mean", "loc", "m0")
_COUNT_NAMES = ("trials", "n", "successes")


@dataclass(frozen=True, repr=False, eq=False)
class DerivationReport(Report):
    """A report with the rows of all the cases. `counterexample` has the arguments of the smallest that failed."""

    counterexample: Mapping[str, Any] | None = None
    cases: int = 0

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        _, table, notes = Report(
            self.table[self.table["case"] == self.table["case"].max()][COLUMNS],
            0,
            self.diagnosis,
            self.doubts,
            self.notes,
        )._parts()
        if self.counterexample is None:
            return f"Verdict: {self.verdict} ({len(self.table):,} checks on {self.cases} cases)", None, notes
        with np.printoptions(threshold=12, precision=4):
            case = ", ".join(f"{name}={value}" for name, value in self.counterexample.items())
        return f"Verdict: fail, first at {case}", table, notes


def check_derivation(
    build_model: Callable[..., Any],
    derive: Callable[..., Solution],
    *,
    cases: int = 50,
    arguments: Mapping[str, Any] | None = None,
    potentials: Mapping[str, str] | None = None,
    false_alarm_rate: float = 0.001,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> DerivationReport:
    """Check `derive(data, **hyperparameters)` against `build_model(data, **hyperparameters)`, smallest cases first.

    The first parameter is the data, which are simulated from the model: n = 1 to 1,000, half of them from
    parameters far out in the prior. The other parameters are varied too. `arguments` may say how, by name:
    "positive", "real", "probability", "count", a function `(rng, n)`, or a value to keep. Otherwise one
    whose default is not positive, or whose name starts with mu, mean, loc or m0, is real; `trials`, `n`
    and `successes` are counts; any other number is positive. Give a function for data that are not one vector.
    """
    count, rate, rng = (
        inputs.whole_number("cases", cases, 1),
        read_rate(false_alarm_rate),
        inputs.generator(random_seed),
    )
    generators = _generators(build_model, arguments or {})
    tables, failed = [], None
    doubts: dict[str, None] = {}
    notes: dict[str, None] = {}
    with progress("Checking", progressbar) as update:
        for number, (n, is_far) in enumerate(_plan(count)):
            update(number, count, f"n = {n}")
            values, declared = _case(build_model, generators, n, is_far, rng)
            try:
                claim = _call(derive, values)
            except (ArithmeticError, ValueError, IndexError) as error:
                finding = Finding("formula", None, f"The formula raised {type(error).__name__}: {error}")
                report = Report(rows("formula runs", "", np.nan, np.nan, np.nan, np.nan, "identity"), rate, (finding,))
            else:
                if claim is None:
                    raise InputError("`derive` must return a `bayesproof.Solution`, but returned None.")
                report = verify_declared(
                    declared, claim, None, rate / count, potentials, rng, False, always_sample=False
                )
            tables.append(report.table.assign(case=number, n=n))
            doubts |= dict.fromkeys(report.doubts)
            notes |= dict.fromkeys(report.notes)
            if report.verdict == "fail":
                failed = values
                break
    whole = DerivationReport(
        pd.concat(tables, ignore_index=True),
        rate,
        doubts=tuple(doubts),
        notes=tuple(notes),
        cases=len(tables),
    )
    return (
        whole
        if failed is None
        else replace(whole, diagnosis=report.diagnosis, curves=report.curves, counterexample=failed)
    )


def _plan(count: int) -> Iterator[tuple[int, bool]]:
    for number, position in enumerate(np.linspace(0, len(_SIZES) - 0.01, count)):
        yield _SIZES[int(position)], number % 2 == 1


def _call(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    """With copies, in case the function works in place."""
    data, *_ = copies = [np.copy(value) if isinstance(value, np.ndarray) else value for value in values.values()]
    return function(data, **dict(list(zip(values, copies, strict=True))[1:]))


def _generators(build_model: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Callable[..., Any] | None]:
    """By parameter; None for data that are to be simulated."""
    parameters = [
        p for p in inspect.signature(build_model).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    names = [p.name for p in parameters]
    if not names or arguments.keys() - set(names):
        raise InputError(f"`build_model` must take the data first, and every name in `arguments`; it takes {names}.")
    generators: dict[str, Callable[..., Any] | None] = {}
    for p in parameters:
        how, has_default = arguments.get(p.name), p.default is not p.empty
        if p.name in arguments:
            if isinstance(how, str) and how not in _KINDS:
                raise InputError(f"`arguments` has {how!r} for `{p.name}`; the kinds are {list(_KINDS)}.")
            generators[p.name] = (
                _KINDS[how] if isinstance(how, str) else how if callable(how) else lambda rng, n, value=how: value
            )
        elif not generators:
            generators[p.name] = None
        elif not has_default or (isinstance(p.default, int | float) and not isinstance(p.default, bool)):
            is_real = p.name.startswith(_REAL_NAMES) or (has_default and p.default <= 0)
            generators[p.name] = _KINDS["real" if is_real else "count" if p.name in _COUNT_NAMES else "positive"]
    return generators


def _case(
    build_model: Callable[..., Any],
    generators: dict[str, Any],
    n: int,
    is_far: bool,
    rng: np.random.Generator,
) -> tuple[dict[str, Any], Declared]:
    data_name = next(iter(generators))
    for _ in range(20):
        values = {name: np.ones(n) if generate is None else generate(rng, n) for name, generate in generators.items()}
        declared = Declared(_call(build_model, values))
        if generators[data_name] is not None:
            return values, declared
        if len(declared.observed) != 1 or declared.observed[0].data.shape != (n,):
            raise InputError(
                "The data of this model are not one vector, so say how to make them: "
                f"arguments={{{data_name!r}: lambda rng, n: ...}}."
            )
        try:
            values[data_name] = data = _simulate(declared, is_far, rng)
        except (BayesproofError, ValueError, OverflowError):
            continue
        # Data that have rounded to the edge of their support test the arithmetic, not the formula.
        if (
            np.isfinite(data).all()
            and np.abs(data).max() < 1e6
            and (data.dtype.kind != "f" or np.abs(data).min() > 1e-9)
        ):
            return values, Declared(_call(build_model, values))
    raise InputError(
        f"No usable data could be simulated. Give `arguments` for the hyperparameters, or for {data_name!r}."
    )


def _simulate(declared: Declared, is_far: bool, rng: np.random.Generator) -> inputs.Array:
    rows_ = declared.start[None] + rng.standard_normal(declared.size)
    fixed = {name: value[0] for name, value in declared.constrain(rows_).items()} if declared.free else {}
    improper = {f.name: fixed[f.name] for f in declared.free if family(f.rv) in ("Flat", "HalfFlat")}
    parameters, data = simulate(declared, rng, improper)
    if is_far and declared.free and not any(f.is_discrete for f in declared.free):
        drawn = declared.unconstrain({name: value[None] for name, value in parameters.items()})
        step = drawn - declared.start
        moved = declared.constrain(
            drawn
            + np.clip(3 * step, -3, 3)
            + np.sign(step)
            * np.where(
                [f.transform is None for f in declared.free for _ in range(f.columns.stop - f.columns.start)],
                5 * np.abs(step),
                0,
            )
        )
        data = simulate(declared, rng, {name: value[0] for name, value in moved.items()})[1]
    return next(iter(data.values()))
