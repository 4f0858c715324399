"""Free variables, as source text for PyMC and as SciPy distributions for the oracle."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy import special, stats

#: What `pm.math` means when an expression is worked out on arrays.
MATH = SimpleNamespace(
    abs=np.abs,
    dot=np.dot,
    exp=np.exp,
    invlogit=special.expit,
    invprobit=special.ndtr,
    log=np.log,
    log1pexp=lambda x: np.logaddexp(0, x),
    maximum=np.maximum,
    sigmoid=special.expit,
    softmax=special.softmax,
    sqrt=np.sqrt,
    stack=np.stack,
    switch=np.where,
    tanh=np.tanh,
    where=np.where,
)

LAWS = {
    "Normal": lambda mu, sigma: stats.norm(mu, sigma),
    "StudentT": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
    "Cauchy": lambda alpha, beta: stats.cauchy(alpha, beta),
    "Laplace": lambda mu, b: stats.laplace(mu, b),
    "Logistic": lambda mu, s: stats.logistic(mu, s),
    "Gumbel": lambda mu, beta: stats.gumbel_r(mu, beta),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "Triangular": lambda lower, c, upper: stats.triang((c - lower) / (upper - lower), lower, upper - lower),
    "TruncatedNormal": lambda mu, sigma, lower, upper=np.inf: stats.truncnorm(
        (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma
    ),
    "HalfNormal": lambda sigma: stats.halfnorm(0, sigma),
    "HalfCauchy": lambda beta: stats.halfcauchy(0, beta),
    "Exponential": lambda lam: stats.expon(0, 1 / lam),
    "Gamma": lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta),
    "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, 0, beta),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    "Weibull": lambda alpha, beta: stats.weibull_min(alpha, 0, beta),
    "Pareto": lambda alpha, m: stats.pareto(alpha, 0, m),
    "Beta": lambda alpha, beta: stats.beta(alpha, beta),
    "Bernoulli": lambda p: stats.bernoulli(p),
    "Binomial": lambda n, p: stats.binom(n, p),
    "Poisson": lambda mu: stats.poisson(mu),
    "DiscreteUniform": lambda lower, upper: stats.randint(lower, upper + 1),
    "Categorical": lambda p: stats.rv_discrete(values=(np.arange(len(p)), p)),
    # These two are the laws of the elements before they are made to sum to one, or to zero.
    "Dirichlet": lambda a: stats.gamma(a),
    "ZeroSumNormal": lambda sigma: stats.norm(0, sigma),
}
DISCRETE = {"Bernoulli", "Binomial", "Poisson", "DiscreteUniform", "Categorical"}
JOINT = {"Dirichlet", "ZeroSumNormal"}


def work_out(text, values):
    """The value of an expression, given those of the names in it."""
    return eval(text, {"np": np, "pm": SimpleNamespace(math=MATH), **values})


def keywords(arguments):
    return ", ".join(f"{key}={text}" for key, text in arguments.items())


@dataclass(frozen=True)
class Prior:
    family: str
    #: Source text, by PyMC's keyword.
    arguments: dict

    def law(self, values):
        return LAWS[self.family](**{key: work_out(text, values) for key, text in self.arguments.items()})

    def at_scores(self, scores, values):
        """Standard normal scores, with a column for each element, as draws from this prior."""
        law = self.law(values)
        shares = np.clip(special.ndtr(scores), 1e-15, 1 - 1e-15)
        if self.family == "Bernoulli":
            return (shares > 1 - law.args[0]).astype(int)
        if self.family == "Categorical":
            return np.searchsorted(np.cumsum(law.pk)[:-1], shares)
        draws = law.ppf(shares)
        if self.family == "Dirichlet":
            return draws / draws.sum(axis=-1, keepdims=True)
        if self.family == "ZeroSumNormal":
            return draws - draws.mean(axis=-1, keepdims=True)
        return draws.astype(int) if self.family in DISCRETE else draws

    def __str__(self):
        return f"pm.{self.family}.dist({keywords(self.arguments)})"


@dataclass(frozen=True)
class Variable:
    name: str
    prior: Prior
    #: What the grammar may assume of its values: "real", "positive", "probability" or "other".
    sort: str = "other"
    #: The power of the unit that it is measured in.
    power: int = 0
    #: None for a scalar.
    size: int | None = None
    #: "ordered", "none", "log" or "interval".
    transform: str | None = None
    #: The ends to which a "log" or "interval" transform cuts the prior, as source text.
    bounds: tuple = ()
    #: It has an element for each observation.
    is_per_row: bool = False
    #: Its elements are the components of a mixture, so a statement about one has no meaning.
    is_component: bool = False
    #: It is declared as a `CustomDist` with the same density.
    is_custom: bool = False

    @property
    def width(self):
        return self.size or 1

    @property
    def is_discrete(self):
        return self.prior.family in DISCRETE
