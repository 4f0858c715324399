"""A quick sample of generated cases. The long run is `python -m benchmarks.generated`."""

import pytest

from tests.generator.cases import generate
from tests.generator.running import outcome_of


@pytest.mark.parametrize("seed", [*(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4)), *range(4, 10)])
def test_a_generated_case_is_right(seed):
    case = generate(seed)
    record = outcome_of(case)
    assert record["outcome"] == "right", f"{record['detail']}\n\n{case}"
