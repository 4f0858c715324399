"""How often the checks are wrong: python -m benchmarks.reliability [slips|claims|alarms|refusals|modes]"""

import re
import sys
from collections import Counter

import numpy as np
import pymc as pm

import bayesproof as bp
from bayesproof import models
from benchmarks.tables import markdown
from tests import multimodal
from tests.derivations import DERIVATIONS

QUIET = {"progressbar": False}


def slips():
    caught = pinned = total = 0
    for derivation in DERIVATIONS.values():
        for slip, (part, parameter) in derivation.slips.items():
            report = bp.check_derivation(
                derivation.build,
                derivation.formula(slip),
                arguments=derivation.arguments,
                random_seed=1,
                **QUIET,
            )
            total, caught = total + 1, caught + (report.verdict == "fail")
            pinned += any(f.part == part and bool(re.match(parameter, f.parameter or "")) for f in report.diagnosis[:1])
    return (
        f"Planted slips in {len(DERIVATIONS)} derivations",
        f"{caught} of {total} caught, {pinned} pinned to the right parameter or constant",
    )


def claims():
    """Half with ordinary hyperparameters, and half with Beta and Gamma ones from 0.001 to a million."""
    failures = cases = 0
    for derivation in DERIVATIONS.values():
        names = [
            name
            for name in ("a", "b")
            if name in derivation.build.__wrapped__.__code__.co_varnames and name not in derivation.arguments
        ]
        for extremes in ({}, dict.fromkeys(names, lambda rng, n: 10 ** rng.uniform(-3, 6))):
            report = bp.check_derivation(
                derivation.build,
                derivation.formula(),
                arguments=derivation.arguments | extremes,
                cases=59,
                random_seed=1,
                **QUIET,
            )
            cases, failures = cases + report.cases, failures + (report.verdict != "pass")
            if report.verdict != "pass":
                print(report, file=sys.stderr)
    return "Correct claims, extremes included", f"{failures} failures in {cases:,}"


def alarms(reports=200, rate=0.1):
    """At a rate high enough to measure. The default rate's alarms are counted in the same reports."""
    names = [
        "coin_biased",
        "normal_gamma",
        "poisson",
        "spam_counts",
        "gaussian_mean",
        "bernoulli_vector",
        "three_tails",
        "polynomial_known_n8_degree2",
    ]
    verdicts, strict = Counter(), 0
    for seed in range(reports):
        model = models.LECTURES[names[seed % len(names)]].build()
        idata = bp.sample(model, random_seed=seed, **QUIET)
        verdict = bp.verify(model, idata=idata, false_alarm_rate=rate, random_seed=seed).verdict
        verdicts[verdict] += 1
        strict += verdict == "fail" and bp.verify(model, idata=idata, random_seed=seed).verdict == "fail"
    text = (
        f"{verdicts['fail']} in {reports} at a stated {rate:.0%}; {strict} at the default 0.1%; "
        f"{verdicts['inconclusive']} inconclusive"
    )
    return "False alarms of `verify` on right models", text


def _ordinary(kind, rng):
    n = int(rng.integers(20, 200))
    x, group = rng.normal(size=(n, 4)), rng.integers(8, size=n)
    signal = x @ rng.normal(0, 0.5, 4)
    with pm.Model() as model:
        line = pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=4)
        if kind == 0:
            pm.Normal("y", line, pm.HalfNormal("sd"), observed=signal + rng.normal(size=n))
        elif kind == 1:
            pm.Bernoulli("y", logit_p=line, observed=signal + rng.logistic(size=n) > 0)
        elif kind == 2:
            pm.NegativeBinomial(
                "y",
                mu=pm.math.exp(line),
                alpha=pm.Gamma("alpha", 2, 0.5),
                observed=rng.poisson(np.exp(signal) * rng.gamma(4, 0.25, n)),
            )
        elif kind == 3:
            pm.StudentT(
                "y",
                pm.Gamma("nu", 2, 0.1),
                mu=line,
                sigma=pm.HalfCauchy("sd", 1),
                observed=signal + rng.standard_t(4, n),
            )
        else:
            effects = pm.HalfNormal("group_sd") * pm.Normal("z", shape=8)
            pm.Normal(
                "y",
                line + effects[group],
                pm.HalfNormal("sd"),
                observed=signal + rng.normal(0, 0.5, 8)[group] + rng.normal(size=n),
            )
    return model


def refusals(fits=300):
    """On given draws, so that the estimator cannot hide a refusal by sampling again."""
    refused = 0
    for seed in range(fits):
        model = _ordinary(seed % 5, np.random.default_rng(seed))
        try:
            bp.evidence(model, bp.sample(model, retry=False, random_seed=seed, **QUIET), random_seed=seed, **QUIET)
        except bp.BayesproofError as error:
            refused += 1
            print(seed, error, file=sys.stderr)
    return (
        "False refusals: linear, logistic, count, robust and multilevel regressions",
        f"{refused} in {fits}",
    )


def modes(seeds=range(1000, 1010)):
    """Every chain starts in one mode, as happens by chance to one fit in eight where there are two."""
    outcomes = Counter()
    for declare in multimodal.MODELS:
        own = Counter()
        for seed in seeds:
            model, idata, truth = multimodal.in_one_mode(declare, seed)
            try:
                found = bp.evidence(model, idata, random_seed=seed, **QUIET)
                # The grids are good to about 1e-6.
                z = abs(found.log_evidence - truth) / np.hypot(found.se, 1e-6)
                own["within 2 se" if z < 2 else "within 2 to 5 se" if z < 5 else "wrong"] += 1
            except bp.BayesproofError:
                own["refused"] += 1
        print(declare.__name__, dict(own), file=sys.stderr)
        outcomes += own
    counts = (f"{outcomes[key]} {key}" for key in ("within 2 se", "within 2 to 5 se", "refused", "wrong"))
    return f"Chains that all start in one of several modes, on {len(multimodal.MODELS)} models", ", ".join(counts)


if __name__ == "__main__":
    studies = [
        study for study in (slips, claims, alarms, refusals, modes) if study.__name__ in sys.argv or len(sys.argv) == 1
    ]
    print(markdown([dict(zip(("Study", "Measured"), study(), strict=True)) for study in studies]))
