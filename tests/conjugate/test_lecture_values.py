"""The closed forms against the lectures' quantities, computed by mpmath at 60 digits."""

import numpy as np
import pytest
from scipy import special

from bayesproof import conjugate as cj
from tests.shared import needs_reference, reference_list


def normal_known_variance(x, sigma2, x_new, mu0=0, sigma0_2=np.inf):
    prior = cj.NormalMean(mu0, np.sqrt(sigma0_2), np.sqrt(sigma2))
    post = prior.update(x)
    values = {
        "ml_mean": prior.ml(x)["mu"],
        "posterior_mean": post.mean,
        "posterior_var": post.marginals()["mu"].var(),
        "predictive_var": post.predictive().var(),
        "log_predictive": post.predictive().logpdf(x_new),
    }
    for name, point in {"map": post.mode(), "ml": prior.ml(x)}.items():
        values[f"log_predictive_{name}"] = cj.NormalMean(point["mu"], 0, sigma2**0.5).log_evidence([x_new])
    return values | ({"log_evidence": prior.log_evidence(x)} if prior.is_proper else {})


def gaussian_mle(x, **_):
    moments = cj.Moments.of(x)
    ml = moments.ml()
    return {"mean": ml["mu"], "var_ml": 1 / ml["tau"], "max_log_likelihood": moments.log_likelihood(ml)}


def bernoulli_estimators(s, n):
    tosses = cj.Tosses(s, n - np.array(s))
    priors = {"uniform": (1, 1), "favour_ones": (2, 1), "favour_zeros": (1, 2)}
    modes = {f"map_{k}": cj.BetaBernoulli(*ab).update(tosses).mode()["p"] for k, ab in priors.items()}
    bayes = cj.BetaBernoulli(1, 1).update(tosses).predictive().pmf(1)
    return modes | {"ml": tosses.ml()["p"], "bayes_uniform": bayes}


def multivariate_bernoulli(s, n, x_new):
    prior, tosses = cj.BetaBernoulli(1, 1), cj.Tosses(s, n - np.array(s))
    predictive = prior.update(tosses).predictive().pmf(x_new).prod()
    return {"predictive_bayes": predictive, "log_evidence": prior.log_evidence(tosses).sum()}


def beta_bernoulli(n1, n0, a1, a0):
    prior, sequence = cj.BetaBernoulli(a1, a0), cj.Tosses(n1, n0)
    post, counts = prior.update(sequence), prior.statistics(n1, trials=n1 + n0)
    return {
        "posterior": [post.alpha, post.beta],
        "posterior_mean": post.marginals()["p"].mean(),
        "posterior_var": post.marginals()["p"].var(),
        "posterior_mode": post.mode()["p"],
        "log_evidence_sequence": prior.log_evidence(sequence),
        "log_evidence_counts": prior.log_evidence(counts),
        "log_evidence_h0_sequence": sequence.log_likelihood({"p": 0.5}),
        "log_evidence_h0_counts": counts.log_likelihood({"p": 0.5}),
        "log_bf10": prior.log_bayes_factor(sequence),
    }


def gamma_values(prior, x, x_new):
    post = prior.update(x)
    predictive = post.predictive()
    return {
        "posterior_shape": post.shape,
        "posterior_rate": post.rate,
        "posterior_mean": post.marginals()["lam"].mean(),
        "posterior_var": post.marginals()["lam"].var(),
        "log_predictive": (predictive.logpmf if isinstance(prior, cj.PoissonGamma) else predictive.logpdf)(x_new),
        "log_evidence": prior.log_evidence(x),
    }


def normal_gamma(x, mu0, kappa0, alpha0, beta0, x_new):
    prior = cj.NormalGamma(mu0, kappa0, alpha0, beta0)
    post = prior.update(x)
    return {
        "mu_n": post.mean,
        "kappa_n": post.kappa,
        "alpha_n": post.shape,
        "beta_n": post.rate,
        "posterior_var_mu": post.marginals()["mu"].var(),
        "posterior_mean_tau": post.marginals()["tau"].mean(),
        "log_predictive": post.predictive().logpdf(x_new),
        "log_evidence": prior.log_evidence(x),
    }


def dirichlet_multinomial(counts, alpha):
    prior = cj.DirichletMultinomial(alpha)
    post = prior.update(counts)
    return {
        "ml": prior.ml(counts)["p"],
        "posterior": post.alpha,
        "posterior_mean": post.predictive().mean(),
        "posterior_mode": post.mode()["p"],
        "log_evidence_sequence": prior.log_evidence(cj.CategoryCounts(counts)),
        "log_evidence_counts": prior.log_evidence(counts),
    }


def polynomial(make_prior, x, y, x_new):
    rows = []
    for degree in range(4):
        prior, design = make_prior(np.zeros(degree + 1)), cj.polynomial_design(x, degree)
        post = prior.update(y, design=design)
        predictive = post.predictive(cj.polynomial_design(x_new, degree))
        rows.append(
            {
                "log_evidence": prior.log_evidence(y, design=design),
                "posterior_mean": post.mean,
                "posterior_sd": post.marginals()["w"].std(),
                "predictive_mean": predictive.mean(),
                "predictive_var": predictive.var(),
                "predictive_scale2": predictive.args[-1] ** 2,
                "b_n": getattr(post, "rate", None),
            }
        )
    values = {key: [row[key] for row in rows] for key in rows[0]}
    return values | {"model_probability": special.softmax(values["log_evidence"])}


KINDS = {
    "normal_known_variance": normal_known_variance,
    "normal_flat_prior": normal_known_variance,
    "gaussian_mle": gaussian_mle,
    "bernoulli_estimators": bernoulli_estimators,
    "multivariate_bernoulli": multivariate_bernoulli,
    "beta_bernoulli": beta_bernoulli,
    "poisson_gamma": lambda shape, rate, **data: gamma_values(cj.PoissonGamma(shape, rate), **data),
    "exponential_gamma": lambda shape, rate, **data: gamma_values(cj.ExponentialGamma(shape, rate), **data),
    "normal_known_mean": lambda shape, rate, mu, **data: gamma_values(cj.NormalPrecision(shape, rate, mu), **data),
    "normal_gamma": normal_gamma,
    "dirichlet_multinomial": dirichlet_multinomial,
    "polynomial_known_noise": lambda sigma2, prior_var, **data: polynomial(
        lambda mean: cj.LinearRegression.from_covariance(mean, prior_var, sigma2**0.5), **data
    ),
    "polynomial_nig": lambda v0, a0, b0, **data: polynomial(
        lambda mean: cj.NormalGammaRegression.from_covariance(mean, v0, a0, b0), **data
    ),
}
ENTRIES = [entry for entry in reference_list("lectures.json", "entries") if entry["kind"] in KINDS]


@needs_reference
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["id"])
def test_reference_value(entry):
    values = KINDS[entry["kind"]](**entry["inputs"])
    shared = values.keys() & entry["expected"].keys()
    assert len(shared) >= 2
    # The absolute tolerance is the one that the reference file states.
    rtol = 1e-6 if entry["id"].startswith("extreme") else 1e-10
    for key in shared:
        if entry["expected"][key] is None:
            assert np.isnan(values[key]).all(), key
        else:
            got, want = (np.hstack([*v] if np.iterable(v) else [v]) for v in (values[key], entry["expected"][key]))
            np.testing.assert_allclose(got, want, rtol=rtol, atol=1e-12, err_msg=key)
