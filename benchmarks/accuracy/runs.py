"""Make the draws and run each method on them. Results are kept on disk, so that a long study can be resumed."""

import json
import multiprocessing
import os
import resource
import signal
import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import bayesproof as bp
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.draws import from_tree
from benchmarks.accuracy.cases import CASES
from benchmarks.accuracy.peers import PEERS

OUT = Path(__file__).parents[1] / "out"


@dataclass
class Problem:
    name: str

    def __post_init__(self):
        self.case = CASES[self.name]
        self.model, self.truth = self.case.build()
        self.declared = Declared(self.model)
        self.size = self.declared.size

    def sample(self, seed):
        """Plain NUTS, as any user would have it, with no second attempt."""
        with warnings.catch_warnings(action="ignore", category=bp.ConvergenceWarning):
            return bp.sample(self.model, draws=self.case.draws, retry=False, random_seed=seed, progressbar=False)

    def draws(self, seed):
        path = OUT / "draws" / f"{self.name}-{seed}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path.with_suffix(".part.npy"), from_tree(self.declared, self.sample(seed)))
            path.with_suffix(".part.npy").rename(path)
        return np.load(path)

    @cached_property
    def _compiled(self):
        return Density.of(self.declared).compiled

    def log_density(self, point):
        value = self._compiled(point[None])[0][0]
        return value if value < np.inf else -np.inf


def results_file(name, method):
    return OUT / "accuracy" / f"{name}-{method.replace(' ', '_')}.jsonl"


def read(name, method):
    path = results_file(name, method)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _record(name, method, **row):
    results_file(name, method).parent.mkdir(parents=True, exist_ok=True)
    with results_file(name, method).open("a") as file:
        file.write(json.dumps(row) + "\n")


def run_ours(name, seeds, first=0):
    """A row for each of that many seeds, counting from `first`."""
    method = f"bayesproof from {first}" if first else "bayesproof"
    if len(read(name, method)) < seeds:
        _run_ours(name, method, range(first + len(read(name, method)), first + seeds))
    return read(name, method)[:seeds]


def _run_ours(name, method, seeds):
    problem = Problem(name)
    options = {
        "method": "bridge",
        "progressbar": False,
        "potentials": {p.name: "likelihood" for p in problem.model.potentials},
    }
    started = time.perf_counter()
    problem.log_density(problem.declared.start)
    compilation = time.perf_counter() - started
    for seed in seeds:
        started = time.perf_counter()
        idata = problem.sample(seed)
        sampled, refusal = time.perf_counter(), None
        try:
            evidence = bp.evidence(problem.model, idata, random_seed=seed, **options)
        except bp.UnreliableEstimateError as error:
            evidence, refusal = error.estimate, str(error)
        _record(
            name,
            method,
            error=evidence and evidence.log_evidence - problem.truth,
            se=evidence and evidence.se,
            refusal=refusal,
            seconds=time.perf_counter() - sampled,
            sampling=sampled - started,
            compilation=compilation,
            size=problem.size,
            proposal=evidence and evidence.diagnostics["proposal"],
            missed_mass=evidence and evidence.diagnostics.get("missed_mass"),
        )


def _peer_process(name, method, seeds, cap):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    problem, spent = Problem(name), sum(row["seconds"] for row in read(name, method))
    problem.log_density(problem.declared.start)
    for seed in range(len(read(name, method)), seeds):
        if spent > cap:
            return
        problem.draws(seed if method.startswith(("R", "M")) else 0)
        # One run may take the whole cap, and no more.
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time() + cap + 1), resource.RLIM_INFINITY))
        try:
            estimate, seconds = PEERS[method](problem, seed)
        except NotImplementedError:
            results_file(name, method).with_suffix(".unsupported").touch()
            return
        resource.setrlimit(resource.RLIMIT_CPU, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        _record(name, method, error=float(estimate - problem.truth), seconds=seconds)
        spent += seconds


def run_peer(name, method, seeds, cap):
    """Up to `seeds` runs within about `cap` CPU seconds, in a process of its own so that the cap can be enforced."""
    finished = results_file(name, method).with_suffix(f".done-{seeds}-{cap}")
    if finished.exists():
        return
    finished.parent.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.accuracy.runs"])
    process = context.Process(target=_peer_process, args=(name, method, seeds, cap))
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGXCPU):
        results_file(name, method).with_suffix(".failed").touch()
    finished.touch()
