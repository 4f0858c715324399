"""Run a case through the library's public names, and judge what comes back. Nothing else here imports the library."""

import traceback
import warnings
from contextlib import suppress

import numpy as np

import bayesproof as bp
from tests.generator.integration import OutOfReachError
from tests.generator.program import run

#: Past this many standard errors, the oracle looks again with fresh points, and more of them.
_SUSPICIOUS = 3
_SECOND_EFFORT = 8


def outcome_of(case):
    """A record whose "outcome" is "right", "wrong", "refused" or "crashed"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = run(case.model) | {"bp": bp}
        try:
            exec(case.call, names)
        except bp.BayesproofError as error:
            return {"outcome": "refused", "detail": f"{type(error).__name__}: {error}"}
        except Exception as error:
            return crash(error)
        judge = _judge_verdict if case.kind == "claim" else _judge_evidence
        return judge(case, names["result"])


def crash(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return {"outcome": "crashed", "detail": f"{type(error).__name__} in {frame.name}: {str(error)[:300]}"}


def _judge_verdict(case, report):
    detail = f"{report.verdict} for a {'right' if case.expected else 'wrong'} claim"
    if report.verdict == "inconclusive":
        return {"outcome": "refused", "detail": detail}
    return {"outcome": "right" if (report.verdict == "pass") == case.expected else "wrong", "detail": detail}


def _judge_evidence(case, result):
    expected = case.expected
    if case.oracle and abs(result.log_evidence - expected.value) > _SUSPICIOUS * np.hypot(result.se, expected.se):
        with suppress(OutOfReachError):
            expected = case.oracle.log_evidence(np.random.default_rng(0), _SECOND_EFFORT)
    error = result.log_evidence - expected.value
    return {
        "outcome": "right" if abs(error) <= 5 * (result.se + expected.se) < np.inf else "wrong",
        "detail": f"{result.log_evidence:.5f} ± {result.se:.1g} ({result.method}) "
        f"for {expected.value:.5f} ± {expected.se:.1g}",
        "z": float(error / np.hypot(result.se, expected.se)),
        "se": float(result.se),
        "oracle_se": expected.se,
    }
