"""The `bayesproof` command. PyMC is imported only once there is work to do."""

import argparse
import json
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
        "its dicts of models and its functions that return one. Every Solution in it is checked: with several "
        "models, name each MODEL_claim.",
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
            from bayesproof.verification.scripts import read_script

            jobs |= {f"{name}:{key}": job for key, job in read_script(Path(name)).items()}
        else:
            raise bp.InputError(f"{name!r} is neither a Python file nor a lecture model; see `bayesproof list`.")
    return jobs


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
