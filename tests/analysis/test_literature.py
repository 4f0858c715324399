import pytest

import bayesproof as bp
from tests import literature
from tests.helpers import assert_evidence
from tests.shared import needs_reference, reference_list

CASES = reference_list("evidence.json", "cases")
PROPER = [pytest.param(c, n, id=f"{c['id']}-{n}") for c in CASES if not c["improper_prior"] for n in c["models"]]


@needs_reference
@pytest.mark.parametrize(("case", "name"), PROPER)
def test_log_evidence(case, name):
    model, reference = literature.build(case, name), case["models"][name]
    evidence = bp.evidence(model, potentials=literature.potentials(model), random_seed=0)
    assert_evidence(evidence, reference["log_evidence"], truth_error=reference["reference_error"])


@needs_reference
@pytest.mark.parametrize("case", [c for c in CASES if c["improper_prior"]], ids=lambda case: case["id"])
@pytest.mark.slow
def test_bayes_factors_under_a_shared_improper_prior(case):
    models = {name: literature.build(case, name) for name in case["models"]}
    comparison = bp.compare(models, shared_improper=literature.SHARED_IMPROPER[case["id"]], random_seed=0)
    null, *others = case["models"]
    for name in others:
        truth = case["models"][name]["log_evidence"] - case["models"][null]["log_evidence"]
        error = comparison.log_bayes_factor_se(name, null)
        assert error < 0.02
        assert abs(comparison.log_bayes_factor(name, null) - truth) < 4 * error + 2e-8
