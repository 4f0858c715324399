"""Speed targets, then each public call at two sizes: python -m benchmarks.speed [targets|calls]"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bayesproof as bp
from bayesproof import models
from benchmarks.tables import markdown
from tests.derivations import DERIVATIONS

rng = np.random.default_rng(0)
QUIET = {"progressbar": False}
SMALL = """
import numpy as np, pymc as pm, time
y = np.random.default_rng(0).normal(size=50)
with pm.Model() as model:
    pm.Normal("y", pm.StudentT("mu", 4, sigma=3), pm.HalfNormal("sd", 2), observed=y)
started = time.perf_counter()
"""


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def in_new_process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def non_conjugate(y):
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("mu", 4, sigma=rng.uniform(2, 4)), pm.HalfNormal("sd", 2), observed=y)
    return model


def by_pymc(model):
    return pm.sample(model=model, chains=4, nuts_sampler="nutpie", quiet=True, compute_convergence_checks=False)


def refits(n, build=non_conjugate, ours=bp.sample, repeats=7, peer_repeats=3):
    """Seconds and least effective sample size, each time on a model built anew with new data."""
    data, results = [rng.normal(1, 2, n + k) for k in range(repeats + 1)], {}

    def run(name, fit):
        results[name] = fit(build(data[len(results) % len(data)] + rng.normal()))

    run("warm", lambda model: ours(model, **QUIET))
    mine = seconds(lambda: run("ours", lambda model: ours(model, **QUIET)), repeats)
    theirs = seconds(lambda: run("pymc", by_pymc), peer_repeats) if peer_repeats else np.nan
    return (
        mine,
        theirs,
        [
            min(float(v) for v in pm.stats.ess(results[k]).values())
            for k in ("ours", "pymc")
            if ours is bp.sample and k in results
        ],
    )


def group_table(groups, rows):
    site = rng.integers(groups, size=rows)
    return pd.DataFrame({"site": site, "hit": rng.random(rows) < rng.beta(2, 5, groups)[site]})


def groups_by_hand(data):
    totals = data.groupby("site")["hit"].agg(["sum", "size"])
    posterior = stats.beta(1 + totals["sum"], 1 + totals["size"] - totals["sum"])
    evidence = special.betaln(*posterior.args)
    columns = {
        "mean": posterior.mean(),
        "sd": posterior.std(),
        "lower": posterior.ppf(0.025),
        "upper": posterior.ppf(0.975),
    }
    return pd.DataFrame(columns | {"log_evidence": evidence, "log_bayes_factor": evidence + totals["size"] * np.log(2)})


def targets():
    by_pymc(non_conjugate(rng.normal(size=50)))
    for label, n, peer_repeats, target in (
        ("small model", 50, 3, "10× faster"),
        ("n = 1e6", 10**6, 1, "20× faster"),
    ):
        ours, theirs, ess = refits(n, peer_repeats=peer_repeats)
        yield (
            f"Refit, {label}, against `pm.sample`",
            target,
            f"{theirs / ours:.1f}× ({ours:.3f} s against {theirs:.2f} s; ESS {ess[0]:.0f} against {ess[1]:.0f})",
        )
    yield (
        "Refit, n = 1e7",
        "only the pass over the data grows",
        f"{refits(10**7, repeats=2, peer_repeats=0)[0]:.2f} s",
    )
    by_pymc(models.normal_gamma(rng.normal(size=50)))
    ours, theirs, _ = refits(50, models.normal_gamma, bp.verify)
    yield (
        "Repeated `verify`, against `pm.sample` alone",
        "0.5 of the time",
        f"{ours / theirs:.2f} ({ours:.2f} s against {theirs:.2f} s)",
    )
    programs = (
        SMALL + "import bayesproof as bp; bp.evidence(model, bp.sample(model)); print(time.perf_counter() - started)",
        SMALL + "pm.sample(model=model, chains=4, quiet=True); print(time.perf_counter() - started)",
    )
    ours, theirs = ([float(in_new_process(code)[-1]) for _ in range(2)][-1] for code in programs)
    yield (
        "First `sample` and `evidence` in a new process, against the first `pm.sample`",
        "1.3 of the time",
        f"{ours / theirs:.2f} ({ours:.1f} s against {theirs:.1f} s)",
    )
    command = [sys.executable, "-m", "bayesproof"]
    whole = min(
        seconds(lambda: subprocess.run([*command, "verify"], capture_output=True, check=True)) for _ in range(2)
    )
    yield "`bayesproof verify`, warm disk cache", "45 s", f"{whole:.0f} s"
    yield (
        "`bayesproof --help`",
        "0.3 s",
        f"{seconds(lambda: subprocess.run([*command, '--help'], capture_output=True, check=True), 3):.2f} s",
    )
    words = (
        "import numpy as np, time, resource, bayesproof as bp\n"
        "p = 1 / np.arange(1, 2001) ** 1.2; counts = np.random.default_rng(0).multinomial(1500, "
        "p / p.sum()); t = time.perf_counter()\n"
        "verdict = bp.verify(bp.models.multinomial(counts, 0.01), random_seed=0).verdict\n"
        "print(verdict, time.perf_counter() - t, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, "
        "(counts == 0).sum())"
    )
    verdict, spent, peak, empty = in_new_process(words)
    yield (
        f"2,000 words ({empty} empty), u = 0.01",
        "pass in 60 s and 2 GB",
        f"{verdict} in {float(spent):.0f} s and {float(peak):.1f} GB",
    )
    data = group_table(10_000, 10**6)
    ours, theirs = (
        seconds(work, 5)
        for work in (
            lambda: bp.by_group(data, "site", "hit", "bernoulli", null=0.5),
            lambda: groups_by_hand(data),
        )
    )
    yield (
        "Closed forms for 10,000 groups, against pandas and SciPy by hand",
        "2× the time",
        f"{ours / theirs:.2f}× ({ours:.3f} s)",
    )
    yield (
        "The same with a logit-normal prior",
        "10 s",
        f"{seconds(lambda: bp.by_group(data, 'site', 'hit', 'bernoulli', prior=pm.LogitNormal.dist(0, 1))):.1f} s",
    )
    poisson = DERIVATIONS["poisson"]
    yield (
        "`check_derivation`, 50 cases",
        "2 s",
        f"{seconds(lambda: bp.check_derivation(poisson.build, poisson.formula(), **QUIET), 3):.2f} s",
    )

    def coin(sd):
        return models.coin(prior=pm.LogitNormal.dist(0, sd))

    grid = np.geomspace(0.05, 5, 50)
    ours = seconds(lambda: bp.sensitivity(coin, grid, **QUIET))
    theirs = 50 * np.median(
        [seconds(lambda sd=sd: pm.sample_smc(model=coin(sd), chains=2, cores=1, **QUIET)) for sd in grid[::12]]
    )
    yield (
        "`sensitivity`, 50 priors, against `pm.sample_smc` (5 timed)",
        "10× faster",
        f"{theirs / ours:.0f}× ({ours:.1f} s against {theirs:.0f} s)",
    )


def rates(size):
    with pm.Model() as model:
        pm.Poisson("y", pm.LogNormal("rate", 0, 1, shape=size), observed=rng.poisson(2, size))
    return model


def student(n):
    with pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("mu"), sigma=pm.HalfNormal("sd"), observed=rng.standard_t(4, n))
    return model


def saving(size):
    with tempfile.TemporaryDirectory() as folder:
        bp.save(Path(folder) / "fit.nc", bp.sample(rates(size), **QUIET))
        bp.load(Path(folder) / "fit.nc")


def normal(n):
    return models.normal_gamma(rng.normal(size=n))


CALLS = {
    "`exact`, observations": (10**5, lambda n: bp.exact(normal(n))),
    "`sample`, parameters": (100, lambda d: bp.sample(rates(d), **QUIET)),
    "`evidence`, parameters": (100, lambda d: bp.evidence(rates(d), **QUIET)),
    "`evidence`, observations": (10**5, lambda n: bp.evidence(non_conjugate(rng.normal(size=n)), **QUIET)),
    "`evidence`, observations with no sufficient statistic": (
        1000,
        lambda n: bp.evidence(student(n), **QUIET),
    ),
    "`evidence`, 1 / `target_se`": (2000, lambda k: bp.evidence(rates(100), target_se=1 / k, **QUIET)),
    "`compare`, models": (
        10,
        lambda k: bp.compare({str(a): models.coin(prior=(a, a)) for a in range(1, k + 1)}),
    ),
    "`verify`, parameters": (
        20,
        lambda d: bp.verify(models.binomial(rng.integers(9, size=d), 9, pooled=False), **QUIET),
    ),
    "`calibrate`, simulations": (20, lambda k: bp.calibrate(models.coin(), simulations=k, **QUIET)),
    "`hypotheses`, observations": (
        10**4,
        lambda n: bp.hypotheses(non_conjugate(rng.normal(size=n)), "mu > 0", **QUIET),
    ),
    "`swap_prior`, observations": (
        300,
        lambda n: bp.swap_prior(models.poisson(rng.poisson(3, n)), {"lam": pm.LogNormal.dist()}, **QUIET),
    ),
    "`predict`, observations": (300, lambda n: bp.predict(normal(n))),
    "`occam`, observations": (10**4, lambda n: bp.occam(normal(n))),
    "`sensitivity`, priors": (
        20,
        lambda k: bp.sensitivity(lambda a: models.coin(prior=(a, a)), np.geomspace(1, 100, k)),
    ),
    "`sequential`, observations": (
        1000,
        lambda n: bp.sequential(
            lambda x: {"a": models.bernoulli(x), "b": models.bernoulli(x, 0.5)}, rng.random(n) < 0.5, **QUIET
        ),
    ),
    "`by_group`, rows": (10**6, lambda n: bp.by_group(group_table(n // 100, n), "site", "hit", "bernoulli")),
    "`sample`, `save` and `load`, parameters": (100, saving),
    "`with_prior`, observations": (
        10**5,
        lambda n: bp.with_prior(models.poisson(rng.poisson(3, n)), {"lam": pm.LogNormal.dist()}),
    ),
    "`estimators.gaussian_mle`, observations": (10**6, lambda n: bp.estimators.gaussian_mle(rng.normal(size=n))),
    "`estimators.sampling_distribution`, observations": (
        100,
        lambda n: bp.estimators.sampling_distribution({"mean": np.mean}, stats.norm(), 0.0, n),
    ),
    "`plots.posterior`, observations": (10**4, lambda n: plt.close(bp.plots.posterior(normal(n)))),
    "`check_derivation`, cases": (
        20,
        lambda k: bp.check_derivation(DERIVATIONS["poisson"].build, DERIVATIONS["poisson"].formula(), cases=k, **QUIET),
    ),
}


def calls():
    for label, (size, work) in CALLS.items():
        row = {"Call, and what grows": label, "Usual size": f"{size:,}"}
        for name, scaled in (("usual", size), ("10×", 10 * size)):
            tracemalloc.start()
            work(scaled)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            row |= {
                f"Seconds, {name}": f"{seconds(partial(work, scaled)):.2g}",
                f"MB, {name}": f"{peak / 1e6:.0f}",
            }
        print(row, file=sys.stderr, flush=True)
        yield row


if __name__ == "__main__":
    if sys.argv[1:] != ["calls"]:
        rows = []
        for row in targets():
            print(row, file=sys.stderr, flush=True)
            rows.append(dict(zip(("Work", "Target", "Measured"), row, strict=True)))
        print(markdown(rows), end="\n\n")
    if sys.argv[1:] != ["targets"]:
        print(markdown(list(calls())))
