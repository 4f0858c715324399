"""Accuracy of the evidence against the peers: python -m benchmarks.accuracy [--quick | --bias] [--fresh] [CASE ...]"""

import argparse
import os
import shutil

from benchmarks.accuracy import bias, report, runs
from benchmarks.accuracy.cases import CASES
from benchmarks.accuracy.peers import PEERS

QUICK = ["three_tails", "normal_gamma", "eight_schools", "poisson_100"]
#: CPU seconds for all of a peer's seeds on one case.
CAPS = {"R normal": 240, "R Warp-III": 240, "MorphZ": 100, "PyMC SMC": 10, "dynesty": 10}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--quick", action="store_true", help="four cases and three seeds")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--fresh",
        action="store_true",
        help="discard kept results, which is needed after any change to the code",
    )
    parser.add_argument("--no-peers", action="store_true", help="run bayesproof alone")
    parser.add_argument(
        "--bias", action="store_true", help=f"run bayesproof alone on {bias.SEEDS} seeds, and test for bias"
    )
    parser.add_argument("--first-seed", type=int, default=0, help="with --bias, to repeat the study on other seeds")
    options = parser.parse_args()
    names, seeds = (
        options.cases or (QUICK if options.quick else list(CASES)),
        3 if options.quick else options.seeds,
    )
    if options.fresh:
        shutil.rmtree(runs.OUT, ignore_errors=True)
    if options.bias:
        print(bias.study(names, options.first_seed))
        return
    for name in names:
        print(name, flush=True)
        runs.run_ours(name, seeds)
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    for method in [] if options.no_peers else PEERS:
        if method.startswith("R ") and not shutil.which("Rscript"):
            print(f"{method} is left out: install r-cran-bridgesampling.")
            continue
        for name in names:
            runs.run_peer(name, method, seeds, CAPS[method])
    print(report.write(names, seeds))


if __name__ == "__main__":
    main()
