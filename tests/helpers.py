"""Small models and assertions that several test files use."""

import numpy as np
import pymc as pm
import xarray as xr

Y = np.array([0.3, -0.5, 1.2])
#: Of `basic()`: y is jointly normal with covariance I + 11ᵀ.
BASIC_LOG_EVIDENCE = -4.214963


def model_of(declare, **options):
    with pm.Model(**options) as model:
        declare()
    return model


def basic(y=Y, prior=lambda: pm.Normal("mu", 0, 1), extra=lambda mu: None, **options):
    with pm.Model(**options) as model:
        mu = prior()
        pm.Normal("y", mu, 1, observed=y)
        extra(mu)
    return model


def tree(**draws):
    """Draws by (chain, draw, ...), with nothing to say where they came from."""
    variables = {k: (["chain", "draw", *(f"{k}_{i}" for i in range(v.ndim - 2))], v) for k, v in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def assert_evidence(evidence, truth, max_se=0.02, truth_error=1e-6):
    assert evidence.se < max_se
    assert abs(evidence.log_evidence - truth) <= 4 * evidence.se + truth_error, (evidence, truth)
