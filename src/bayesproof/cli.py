"""The `bayesproof` command. PyMC is imported only once there is work to do."""

import argparse
import json
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import bayesproof as bp

type Job = Callable[[], tuple[Any, Any]]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bayesproof", description=bp.__doc__)
    parser.add_argument("--version", action="version", version=bp.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="name the lecture models, then the non-conjugate cases")
    verify = commands.add_parser(
        "verify",
        help="check sampled answers against closed forms",
        epilog="Exit status: 0 if every model passes, 1 if any does not, 2 for a mistake in the command.",
    )
    verify.add_argument(
        "models",
        nargs="*",
        metavar="NAME or FILE.py",
        help="lecture models (all by default), or Python files. A file's top-level PyMC models are verified, as are "
        "its dicts of models and its functions that return one; a Solution named MODEL_claim, or claim, is checked.",
    )
    verify.add_argument("--seed", type=int, help="make the run reproducible")
    verify.add_argument("--json", action="store_true", help="print the full reports as JSON")
    verify.add_argument(
        "--html",
        type=Path,
        metavar="PAGE",
        nargs="?",
        const=Path("bayesproof.html"),
        help="also write one page",
    )
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        if options.command == "list":
            width = max(map(len, _catalogue()))
            for name, entry in _catalogue().items():
                print(f"{name:<{width}}  {entry.description}")
            return 0
        if options.seed is not None and options.seed < 0:
            raise bp.InputError("--seed must not be negative.")
        if options.html and (options.html.suffix.lower() not in (".html", ".htm") or not options.html.parent.is_dir()):
            raise bp.InputError(f"--html needs a name that ends in .html, in a folder that exists, not {options.html}.")
        # What a user's file prints must not end up inside the JSON.
        with redirect_stdout(sys.stderr):
            outcomes = _verify(_jobs(options.models), options.seed)
    except bp.InputError as error:
        parser.exit(2, f"bayesproof: {error}\n")
    except KeyboardInterrupt:
        return 130
    if options.json:
        records = {
            name: o.to_dict() if isinstance(o, bp.Report) else {"verdict": "error", "error": str(o)}
            for name, o in outcomes.items()
        }
        print(json.dumps(records, indent=1, allow_nan=False))
    else:
        _print(outcomes)
    if options.html:
        from bayesproof.plots.page import write_page

        write_page(outcomes, options.html)
    return int(not all(isinstance(o, bp.Report) and o.verdict == "pass" for o in outcomes.values()))


def _catalogue() -> dict[str, Any]:
    return bp.models.LECTURES | bp.models.NON_CONJUGATE


def _jobs(names: list[str]) -> dict[str, Job]:
    jobs: dict[str, Job] = {}
    lectures = _catalogue()
    for name in names or bp.models.LECTURES:
        if name in lectures:
            jobs[name] = lambda name=name: (lectures[name].build(), None)  # type: ignore[misc]
        elif Path(name).suffix == ".py" and Path(name).is_file():
            jobs |= {f"{name}:{key}": job for key, job in _read_file(Path(name)).items()}
        else:
            raise bp.InputError(f"{name!r} is neither a Python file nor a lecture model; see `bayesproof list`.")
    return jobs


def _read_file(path: Path) -> dict[str, Job]:
    from inspect import isfunction, signature

    from pymc.model.core import BaseModel

    sys.path.insert(0, str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise bp.InputError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    for name, value in list(names.items()):
        if isinstance(value, dict) and not name.startswith("_"):
            names |= {f"{name}[{key}]": item for key, item in value.items() if isinstance(item, BaseModel)}
    models = {name: value for name, value in names.items() if isinstance(value, BaseModel) and not name.startswith("_")}
    for name, value in names.items():
        if isfunction(value) and value.__module__ == names["__name__"] and not name.startswith("_"):
            # Only a function that plainly builds a model is called; others may do anything.
            builds = "Model" in value.__code__.co_names or "Model" in str(signature(value).return_annotation)
            if (
                builds
                and all(p.default is not p.empty for p in signature(value).parameters.values())
                and name != "main"
            ):
                models[name] = value
    if not models:
        raise bp.InputError(f"{path} defines no PyMC model at its top level.")

    def job(name: str) -> tuple[Any, Any]:
        claim = names.get(f"{name}_claim", names.get("claim") if len(models) == 1 else None)
        return models[name]() if isfunction(models[name]) else models[name], claim

    if "claim" in names and len(models) > 1:
        raise bp.InputError(
            f"{path} has several models, so name each claim after its model, as in {next(iter(models))}_claim."
        )
    return {name: partial(job, name) for name in models}


def _verify(jobs: dict[str, Job], seed: int | None) -> dict[str, Any]:
    from zlib import crc32

    from bayesproof.analysis.parallel import run_all

    def run(name: str) -> Any:
        # Seeded by name, so that one model alone repeats its result in the whole run.
        own_seed = None if seed is None else seed * 2**32 + crc32(name.encode())
        return bp.verify(*jobs[name](), false_alarm_rate=0.001 / len(jobs), random_seed=own_seed, progressbar=False)

    return dict(zip(jobs, run_all([partial(run, name) for name in jobs], None, "Verifying", True), strict=True))


def _print(outcomes: dict[str, Any]) -> None:
    from bayesproof.verification.report import summarise

    print(summarise(outcomes).to_string(index=False))
    for name, outcome in outcomes.items():
        if len(outcomes) == 1 or not isinstance(outcome, bp.Report) or outcome.verdict != "pass":
            print(f"\n{name}\n{outcome if isinstance(outcome, bp.Report) else f'{type(outcome).__name__}: {outcome}'}")
    passed = sum(isinstance(o, bp.Report) and o.verdict == "pass" for o in outcomes.values())
    print(f"\n{passed} of {len(outcomes)} models pass.")
