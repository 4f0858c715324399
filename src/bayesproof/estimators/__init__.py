"""The lectures' point estimators, priors, histograms and frequentist properties, on arrays."""

from bayesproof.estimators.histograms import (
    cross_entropy,
    empty_bin_probability,
    histogram,
    kl_divergence,
    least_kl,
)
from bayesproof.estimators.point import (
    bernoulli_mle,
    bernoulli_table,
    estimator_table,
    gaussian_mle,
    gaussian_score,
    multinomial_mle,
)
from bayesproof.estimators.priors import (
    invariance_gap,
    location_prior,
    occam_coin,
    reparameterised,
    scale_prior,
    virtual_sample,
)
from bayesproof.estimators.sampling import (
    SamplingDistribution,
    bernoulli_risk,
    mean_risk,
    sampling_distribution,
    variance_risk,
)

__all__ = [
    "SamplingDistribution",
    "bernoulli_mle",
    "bernoulli_risk",
    "bernoulli_table",
    "cross_entropy",
    "empty_bin_probability",
    "estimator_table",
    "gaussian_mle",
    "gaussian_score",
    "histogram",
    "invariance_gap",
    "kl_divergence",
    "least_kl",
    "location_prior",
    "mean_risk",
    "multinomial_mle",
    "occam_coin",
    "reparameterised",
    "sampling_distribution",
    "scale_prior",
    "variance_risk",
    "virtual_sample",
]
