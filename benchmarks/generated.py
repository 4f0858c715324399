"""Right or refused, on generated models: python -m benchmarks.generated --first-seed 0 --count 1000"""

import argparse
import json
import multiprocessing
import os
import time
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

from rich.console import Console
from rich.progress import track

from benchmarks.tables import markdown
from tests.generator.cases import KINDS, generate, kind_of
from tests.generator.running import crash, outcome_of
from tests.quick_llvm import index_modules

OUTCOMES = ("right", "wrong", "refused", "crashed", "timed out")
# Compiled code is never freed, so a worker grows with each model.
CASES_A_WORKER = 60


def record_of(seed):
    start = time.process_time()
    try:
        case = generate(seed)
        record = {"redrawn": case.redrawn, "oracle_seconds": time.process_time() - start} | outcome_of(case)
    except Exception as error:
        record = crash(error)
        record["detail"] = f"In the generator: {record['detail']}"
    return record | {"seconds": time.process_time() - start}


def serve(connection):
    index_modules()
    while True:
        connection.send(record_of(connection.recv()))


class Worker:
    """A process that runs one case at a time."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end,), daemon=True)
        self.process.start()
        other_end.close()
        self.cases_left = CASES_A_WORKER

    def begin(self, seed, time_limit):
        self.seed = seed
        self.deadline = time.monotonic() + time_limit
        self.cases_left -= 1
        self.connection.send(seed)

    def collect(self):
        """The record of its case, or None while that is still running."""
        if self.connection.poll():
            try:
                return self.connection.recv()
            except (EOFError, ConnectionError):
                self.stop()
                return {"outcome": "crashed", "detail": f"The worker died with status {self.process.exitcode}."}
        if time.monotonic() > self.deadline:
            self.stop()
            return {"outcome": "timed out", "detail": ""}
        return None

    def stop(self):
        self.cases_left = 0
        self.process.kill()
        self.process.join()


def records_of(seeds, workers, time_limit):
    waiting = list(reversed(seeds))
    busy, idle = [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                busy.append(idle.pop() if idle else Worker())
                busy[-1].begin(waiting.pop(), time_limit)
            wait([worker.connection for worker in busy], timeout=1)
            for worker in list(busy):
                if record := worker.collect():
                    busy.remove(worker)
                    if worker.cases_left:
                        idle.append(worker)
                    else:
                        worker.stop()
                    yield {"seed": worker.seed, "kind": kind_of(worker.seed)} | record
    finally:
        for worker in busy + idle:
            worker.stop()


def describe(record):
    return f"{record['seed']} ({record['kind']}) {record['outcome']}: {' '.join(record['detail'].split())[:200]}"


def summary(name, records):
    counts = Counter(record["outcome"] for record in records)
    scores = [abs(record["z"]) for record in records if "z" in record]
    seconds = [record["seconds"] for record in records if "seconds" in record]
    return {
        "Kind": name,
        "Cases": len(records),
        **{outcome.capitalize(): counts[outcome] for outcome in OUTCOMES},
        "Within 2 se": f"{sum(score <= 2 for score in scores) / len(scores):.1%}" if scores else "",
        "Drafts redrawn": sum(len(record.get("redrawn", ())) for record in records),
        "CPU seconds a case": f"{sum(seconds) / len(seconds):.1f}" if seconds else "",
    }


def run(seeds, path, workers, time_limit):
    """Each seed's record, from the file if it is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    records = {record["seed"]: record for record in map(json.loads, path.read_text().splitlines())}
    missing = [seed for seed in seeds if seed not in records]
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    for record in track(records_of(missing, workers, time_limit), "Cases", len(missing), console=console):
        records[record["seed"]] = record
        with path.open("a") as file:
            print(json.dumps(record), file=file)
        if record["outcome"] != "right":
            console.print(describe(record))
        if not console.is_terminal and len(records) % 25 == 0:
            console.print(f"{sum(seed in records for seed in seeds)} of {len(seeds)} cases")
    return [records[seed] for seed in seeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000, help="how many consecutive seeds")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="skip seeds of other kinds")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--time-limit", type=float, default=180, help="seconds for each case")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(__file__).parent / "out" / "generated.jsonl",
        help="seeds that are in this file are not run again, so name another after a change to the code",
    )
    parser.add_argument("--show", type=int, metavar="SEED", help="print one case as a script, and run nothing")
    arguments = parser.parse_args()
    if arguments.show is not None:
        print(generate(arguments.show))
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    span = range(arguments.first_seed, arguments.first_seed + arguments.count)
    seeds = [seed for seed in span if kind_of(seed) in arguments.kinds]
    records = run(seeds, arguments.out, arguments.workers, arguments.time_limit)
    rows = [summary(kind, [record for record in records if record["kind"] == kind]) for kind in arguments.kinds]
    print(markdown([*rows, summary("all", records)]), end="\n\n")
    for record in records:
        if record["outcome"] != "right":
            print(describe(record))
    return int(any(record["outcome"] not in ("right", "refused") for record in records))


if __name__ == "__main__":
    raise SystemExit(main())
