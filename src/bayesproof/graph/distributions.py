"""One face on the distributions that users pass: SciPy's, PyMC's, PreliZ's, or a function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import stats

from bayesproof.conjugate import DirichletCategorical
from bayesproof.conjugate.special import dirichlet_logpdf
from bayesproof.errors import InputError
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.editing import resized
from bayesproof.graph.interpret import evaluate, evaluate_rows
from bayesproof.graph.predictive import simulate
from bayesproof.graph.variables import Free, family, is_random, parameters
from bayesproof.inputs import Array
from bayesproof.solution import scipy_parameters


@dataclass(frozen=True, eq=False)
class Distribution:
    """A distribution. `logpdf` takes rows of values, and sums over the last `event_ndim` axes only."""

    family: str
    logpdf: Callable[[Array], Array]
    event_ndim: int = 0
    parameters: Mapping[str, Array] = field(default_factory=dict)
    #: The same family with other parameters.
    remake: Callable[..., Any] | None = None
    #: The elements' own distributions, with SciPy's `cdf`, `ppf` and `stats`.
    marginals: Any = None
    #: Draws of a multivariate distribution, from a count and a generator.
    draw: Callable[[int, np.random.Generator], Array] | None = None

    def total(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.reshape(self.logpdf(rows), (len(rows), -1)).sum(1)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.marginals is None else np.shape(self.marginals.support()[0])


def as_distribution(distribution: Any, name: str, event_ndim: int = 0) -> Distribution:
    """A function is taken to give the log density of the last `event_ndim` axes together."""
    kind = type(distribution)
    if isinstance(distribution, stats.distributions.rv_frozen):
        logpdf = distribution.logpdf if hasattr(distribution, "logpdf") else distribution.logpmf
        return Distribution(
            distribution.dist.name, logpdf, 0, scipy_parameters(distribution), distribution.dist, distribution
        )
    if kind.__name__ in _MULTIVARIATE:
        return _MULTIVARIATE[kind.__name__](distribution)
    if isinstance(distribution, Variable) and is_random(distribution.owner):
        return _from_pymc(distribution)
    if kind.__module__.startswith("preliz"):
        named = dict(zip(distribution.param_names, distribution.params, strict=True))
        if "multivariate" in kind.__module__:
            return as_distribution(distribution.rv_frozen, name)
        return Distribution(kind.__name__, distribution.logpdf, 0, named, kind, _Preliz(distribution))
    if hasattr(distribution, "icdf"):
        return Distribution(kind.__name__, distribution.logpdf, marginals=_RandomVariable(distribution))
    if callable(distribution) and not hasattr(distribution, "rvs") and not inspect.isclass(distribution):
        return Distribution(
            "function", lambda rows: np.array([np.sum(distribution(row)) for row in rows], float), event_ndim
        )
    raise InputError(
        f"The distribution for `{name}` must be a frozen SciPy distribution such as `stats.beta(2, 3)`, "
        "a PyMC `.dist()`, a "
        f"PreliZ distribution or a log-density function, but is a {kind.__name__}."
    )


def _dirichlet(d: Any) -> Distribution:
    family_member = DirichletCategorical(d.alpha)
    return Distribution(
        "dirichlet",
        lambda p: dirichlet_logpdf(p, d.alpha),
        1,
        {"alpha": d.alpha},
        stats.dirichlet,
        family_member.marginals()["p"],
        lambda size, rng: family_member.draw(size, rng)["p"],
    )


def _dirichlet_multinomial(d: Any) -> Distribution:
    """By its cells, which is how a predictive is checked."""
    cells = DirichletCategorical(d.alpha).marginals()["p"].args
    return as_distribution(stats.betabinom(np.asarray(d.n, int)[..., None], *cells), "")


def _vector(name: str, d: Any, named: dict[str, Array], remake: Any, marginals: Any) -> Distribution:
    def draw(size: int, rng: np.random.Generator) -> Array:
        return d.rvs(size, random_state=rng).reshape(size, -1)

    return Distribution(name, d.logpdf, 1, named, remake, marginals, draw)


def _wishart(d: Any, remake: Any) -> Distribution:
    size = len(d.scale)
    # Only the diagonal has marginals with a name.
    diagonal = np.where(np.eye(size), d.scale, np.nan)
    is_inverse = remake is stats.invwishart
    marginals = (
        stats.invgamma((d.df - size + 1) / 2, scale=diagonal / 2)
        if is_inverse
        else stats.gamma(d.df / 2, scale=2 * diagonal)
    )
    return Distribution(
        "invwishart" if is_inverse else "wishart",
        lambda x: np.reshape(d.logpdf(np.moveaxis(x, 0, -1)), len(x)),
        2,
        {"df": d.df, "scale": d.scale},
        remake,
        marginals,
        lambda n, rng: d.rvs(n, random_state=rng).reshape(n, size, size),
    )


_MULTIVARIATE: dict[str, Callable[[Any], Distribution]] = {
    "dirichlet_frozen": _dirichlet,
    "dirichlet_multinomial_frozen": _dirichlet_multinomial,
    "multivariate_normal_frozen": lambda d: _vector(
        "multivariate_normal",
        d,
        {"mean": d.mean, "cov": d.cov},
        stats.multivariate_normal,
        stats.norm(d.mean, np.sqrt(np.diag(d.cov))),
    ),
    "multivariate_t_frozen": lambda d: _vector(
        "multivariate_t",
        d,
        {"loc": d.loc, "shape": d.shape, "df": d.df},
        stats.multivariate_t,
        stats.t(d.df, d.loc, np.sqrt(np.diag(d.shape))),
    ),
    "wishart_frozen": lambda d: _wishart(d, stats.wishart),
    "invwishart_frozen": lambda d: _wishart(d, stats.invwishart),
}

_PYMC_AS_SCIPY: dict[str, Callable[..., Any]] = {
    "Bernoulli": stats.bernoulli,
    "Beta": stats.beta,
    "BetaBinomial": stats.betabinom,
    "Dirichlet": stats.dirichlet,
    "DirichletMultinomial": lambda n, a: stats.dirichlet_multinomial(a, n),
    "Exponential": lambda scale: stats.gamma(1, scale=scale),
    "Gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "InvGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "MvNormal": stats.multivariate_normal,
    "NegBinomial": stats.nbinom,
    "Normal": stats.norm,
    "Pareto": lambda shape, least: stats.pareto(shape, scale=least),
    "Poisson": stats.poisson,
    "StudentT": stats.t,
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Wishart": lambda df, root: stats.wishart(df, root @ root.T),
}


def _as_scipy(name: str, values: list[Any]) -> Distribution:
    return as_distribution(_PYMC_AS_SCIPY[name](*(v.reshape(()) if v.size == 1 else v for v in values)), name)


def _from_pymc(rv: Variable) -> Distribution:
    """The usual families as SciPy's, which have quantiles and named parameters; any other by its logp."""
    if family(rv) in _PYMC_AS_SCIPY:
        return _as_scipy(family(rv), evaluate(parameters(rv), {}))

    def logpdf(rows: Array) -> Array:
        value = pt.tensor(dtype=rv.dtype, shape=rows.shape[1:])
        return evaluate_rows([pm.logp(rv, value)], {}, {value: rows})[0]

    return Distribution(family(rv), logpdf, getattr(rv.owner.op, "ndim_supp", 0))


@dataclass(frozen=True)
class _Preliz:
    distribution: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.distribution, name)

    def support(self) -> tuple[Array, ...]:
        return np.broadcast_arrays(*self.distribution.support, *self.distribution.params)[:2]

    def stats(self, moments: str) -> tuple[Array, ...]:
        return self.mean(), self.var(), self.kurtosis()


@dataclass(frozen=True)
class _RandomVariable:
    """SciPy's newer kind of distribution, such as `stats.Normal(mu=0, sigma=1)`."""

    distribution: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.distribution, {"ppf": "icdf", "sf": "ccdf"}.get(name, name))

    def stats(self, moments: str) -> tuple[Array, ...]:
        return self.mean(), self.variance(), self.kurtosis(convention="excess")


def prior_distribution(declared: Declared, free: Free) -> Any:
    """The variable's prior marginals as a frozen SciPy distribution, if they are one of the usual ones."""
    values = [declared.constant(p) for p in parameters(free.rv)]
    if family(free.rv) not in _PYMC_AS_SCIPY or declared.added_transforms(free) or any(v is None for v in values):
        return None
    return _as_scipy(family(free.rv), values).marginals


def scalar_prior(prior: Any) -> tuple[Callable[[Array], Array], tuple[float, float], Array]:
    """A continuous scalar prior's log density on arrays, its support, and about where its quartiles are."""
    distribution = as_distribution(prior, "prior")
    if distribution.marginals is not None and not distribution.shape and not hasattr(prior, "logpmf"):
        low, high = map(float, distribution.marginals.support())
        return distribution.logpdf, (low, high), distribution.marginals.ppf([0.25, 0.5, 0.75])
    if not isinstance(prior, Variable) or prior.ndim or not prior.dtype.startswith("float"):
        raise InputError("`prior` must be hyperparameters, or one continuous PyMC `.dist()` or SciPy distribution.")
    with pm.Model(model=None) as model:
        model.register_rv(resized("prior", prior, ()), "prior")
    declared = Declared(model)
    if audit(declared, None).unnormalised:
        raise InputError("`prior` must be one of PyMC's own distributions, which are known to be normalised.")
    ends = (
        np.sort(declared.constrain(np.array([[-750.0], [750.0]]))["prior"])
        if declared.free[0].transform
        else [-np.inf, np.inf]
    )
    rng, term = np.random.default_rng(0), declared.natural_terms["prior"]
    quartiles = np.quantile([simulate(declared, rng)[0]["prior"] for _ in range(100)], [0.25, 0.5, 0.75])
    return (
        lambda x: declared.evaluate_natural([term], {"prior": x})[0],
        (float(ends[0]), float(ends[1])),
        quartiles,
    )
