"""Other people's estimators. Each takes a problem and a seed, and returns a log evidence and the CPU seconds it took.

They run on one thread, so CPU time is their wall time on an idle machine, less any waiting on our pipes.
"""

import os
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

_CLEANUP = ExitStack()


@cache
def _r_pipes():
    folder = Path(_CLEANUP.enter_context(tempfile.TemporaryDirectory()))
    for name in ("ask", "answer"):
        os.mkfifo(folder / name)
    command = ["Rscript", Path(__file__).with_name("bridgesampling.R"), folder / "ask", folder / "answer"]
    # R serves all the seeds, so it must not inherit the limit on one run.
    resource.prlimit(subprocess.Popen(command).pid, resource.RLIMIT_CPU, (resource.RLIM_INFINITY,) * 2)
    return (folder / "ask").open("rb"), (folder / "answer").open("wb")


def r_bridgesampling(method, problem, seed):
    ask, answer = _r_pipes()
    draws = problem.draws(seed)
    answer.write(np.array([*draws.shape, method, seed], float).tobytes() + draws.tobytes())
    answer.flush()
    while np.frombuffer(ask.read(8))[0] == 0:
        answer.write(np.float64(problem.log_density(np.frombuffer(ask.read(8 * draws.shape[-1])))).tobytes())
        answer.flush()
    return tuple(np.frombuffer(ask.read(16)))


def morphz(problem, seed):
    import morphZ

    rows = problem.draws(seed).reshape(-1, problem.size)
    np.random.seed(seed)  # noqa: NPY002
    started = time.process_time()
    # Its default pairs up coordinates, which needs two and takes time in their square.
    kind = "2_group" if 2 <= problem.size <= 12 else "indep"
    result = morphZ.evidence(rows, problem.log_density, n_resamples=2000, morph_type=kind, show_progress=False)
    return result[0][0], time.process_time() - started


def pymc_smc(problem, seed):
    started = time.process_time()
    idata = pm.sample_smc(
        2000,
        chains=1,
        cores=1,
        model=problem.model,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )
    stages = np.hstack(idata["sample_stats"]["log_marginal_likelihood"].values.ravel()).astype(float)
    return stages[~np.isnan(stages)][-1], time.process_time() - started


@cache
def _unit_cube(model):
    """Maps from the unit cube to the prior, and on to the log likelihood; None without quantile functions."""
    from pytensor.graph.replace import graph_replace

    cube, start, values = pt.vector(), 0, {}
    shapes = model.eval_rv_shapes()
    for rv in model.free_RVs:
        shape = tuple(map(int, shapes[rv.name]))
        u, start = cube[start : start + int(np.prod(shape))].reshape(shape), start + int(np.prod(shape))
        try:
            values[rv] = graph_replace(pm.icdf(rv, u, warn_rvs=False), values, strict=False)
        except NotImplementedError:
            return None
    terms = [pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False).sum() for rv in model.observed_RVs] + model.potentials
    return (pm.compile([cube], graph_replace(pt.add(*terms, 0.0), values)), start) if terms else None


def dynesty(problem, seed):
    import dynesty

    if _unit_cube(problem.model) is None:
        raise NotImplementedError
    function, size = _unit_cube(problem.model)
    function(special.expit(np.zeros(size)))
    started = time.process_time()
    sampler = dynesty.NestedSampler(lambda u: float(function(u)), lambda u: u, size, rstate=np.random.default_rng(seed))
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], time.process_time() - started


ON_OUR_DRAWS = {
    "R normal": partial(r_bridgesampling, 1),
    "R Warp-III": partial(r_bridgesampling, 2),
    "MorphZ": morphz,
}
ON_THEIR_OWN = {"PyMC SMC": pymc_smc, "dynesty": dynesty}
PEERS = ON_OUR_DRAWS | ON_THEIR_OWN
