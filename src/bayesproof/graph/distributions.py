"""One face on the distributions that users pass: SciPy's, PyMC's, PreliZ's, or a function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import stats

from bayesproof.conjugate import DirichletCategorical
from bayesproof.conjugate.special import dirichlet_logpdf
from bayesproof.errors import InputError
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.editing import resized
from bayesproof.graph.interpret import evaluate, evaluate_rows
from bayesproof.graph.predictive import simulate
from bayesproof.graph.variables import Free, family, is_random, own_transform, parameters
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
    #: False for a user's function, whose constant nothing vouches for.
    is_normalised: bool = True
    #: The shape of a distribution that has no `marginals` to show it.
    known_shape: tuple[int, ...] = ()

    def total(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.reshape(self.logpdf(rows), (len(rows), -1)).sum(1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.known_shape if self.marginals is None else np.shape(self.marginals.support()[0])


def as_distribution(distribution: Any, name: str, event_ndim: int = 0) -> Distribution:
    """A function is taken to give the log density of the last `event_ndim` axes together."""
    kind = type(distribution)
    if isinstance(distribution, Distribution):
        return distribution
    if isinstance(distribution, list | tuple | pd.Series) or (
        isinstance(distribution, np.ndarray) and distribution.ndim
    ):
        return _stacked([as_distribution(row, name) for row in distribution], name)
    if isinstance(distribution, stats.distributions.rv_frozen):
        logpdf = distribution.logpdf if hasattr(distribution, "logpdf") else distribution.logpmf
        return Distribution(
            distribution.dist.name, logpdf, 0, scipy_parameters(distribution), distribution.dist, distribution
        )
    if kind.__name__ in _MULTIVARIATE:
        return _MULTIVARIATE[kind.__name__](distribution)
    if isinstance(distribution, Variable) and is_random(distribution.owner):
        return _from_pymc(distribution, name)
    if kind.__module__.startswith("preliz"):
        named = dict(zip(distribution.param_names, distribution.params, strict=True))
        if "multivariate" in kind.__module__:
            return as_distribution(distribution.rv_frozen, name)
        return Distribution(kind.__name__, distribution.logpdf, 0, named, kind, _Preliz(distribution))
    if hasattr(distribution, "icdf"):
        return Distribution(kind.__name__, distribution.logpdf, marginals=_RandomVariable(distribution))
    if callable(distribution) and not hasattr(distribution, "rvs") and not inspect.isclass(distribution):
        label = f"The function for `{name}`, which must take a value of it and return its log density,"

        def by_row(rows: Array) -> Array:
            return np.array([log_value(distribution, row, label) for row in rows], float)

        return Distribution("function", by_row, event_ndim, is_normalised=False)
    raise InputError(
        f"The distribution for `{name}` must be a frozen SciPy distribution such as `stats.beta(2, 3)`, "
        "a PyMC `.dist()`, a PreliZ distribution, a list of those by row, or a log-density function, "
        f"but is a {kind.__name__}."
    )


def log_value(function: Callable[[Any], Any], argument: Any, label: str) -> float:
    """The sum of what a user's function returns, or NaN where its arithmetic fails."""
    try:
        value = function(argument)
        return float(np.sum(evaluate([value], {})[0] if isinstance(value, Variable) else value))
    except ArithmeticError:
        return np.nan
    except Exception as error:
        # This is how `math.log` reports a zero.
        if isinstance(error, ValueError) and str(error).startswith(("math domain error", "expected a positive")):
            return np.nan
        raise InputError(f"{label} raised {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class _Rows:
    """Marginals that differ along the first axis of `shape`."""

    rows: list[Any]
    shape: tuple[int, ...]

    def apply(self, functions: list[Callable[[Array], Array]], x: Any, event_ndim: int = 0) -> Array:
        x = np.broadcast_to(x, np.broadcast_shapes(np.shape(x), self.shape))
        axis = x.ndim - len(self.shape)
        shape = np.delete(x.shape, axis)[: x.ndim - 1 - event_ndim]
        return np.stack([np.reshape(f(x.take(i, axis)), shape) for i, f in enumerate(functions)], axis)

    def _gathered(self, results: list[tuple[Array, ...]]) -> tuple[Array, ...]:
        return tuple(
            np.stack([np.broadcast_to(v, self.shape[1:]) for v in part]) for part in zip(*results, strict=True)
        )

    def cdf(self, x: Array) -> Array:
        return self.apply([row.cdf for row in self.rows], x)

    def sf(self, x: Array) -> Array:
        return self.apply([row.sf for row in self.rows], x)

    def ppf(self, q: Array) -> Array:
        return self.apply([row.ppf for row in self.rows], q)

    def support(self) -> tuple[Array, ...]:
        return self._gathered([row.support() for row in self.rows])

    def stats(self, moments: str) -> tuple[Array, ...]:
        return self._gathered([row.stats(moments=moments) for row in self.rows])


def _stacked(rows: list[Distribution], name: str) -> Distribution:
    """Independent distributions, one for each index of the first axis."""
    if len({(row.shape, row.event_ndim) for row in rows}) != 1 or any(row.marginals is None for row in rows):
        raise InputError(
            f"The list for `{name}` must hold distributions of one shape that SciPy has, one for each row."
        )
    first = rows[0]
    if not first.shape and first.remake and len({(row.family, *row.parameters) for row in rows}) == 1:
        values = {key: np.array([row.parameters[key] for row in rows]) for key in first.parameters}
        return as_distribution(first.remake(**values), name)
    marginals = _Rows([row.marginals for row in rows], (len(rows), *first.shape))
    draws = [row.draw for row in rows if row.draw]
    return Distribution(
        first.family,
        lambda x: marginals.apply([row.logpdf for row in rows], x, first.event_ndim),
        first.event_ndim,
        marginals=marginals,
        draw=(lambda size, rng: np.stack([draw(size, rng) for draw in draws], axis=1)) if draws else None,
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


def _matrix_normal(d: Any) -> Distribution:
    return Distribution(
        "matrix_normal",
        lambda x: np.reshape(d.logpdf(x), x.shape[:-2]),
        2,
        marginals=stats.norm(d.mean, np.sqrt(np.outer(np.diag(d.rowcov), np.diag(d.colcov)))),
        draw=lambda size, rng: d.rvs(size, random_state=rng).reshape(size, *d.mean.shape),
    )


_MULTIVARIATE: dict[str, Callable[[Any], Distribution]] = {
    "matrix_normal_frozen": _matrix_normal,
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
    "MatrixNormal": lambda mean, rows, columns: stats.matrix_normal(mean, rows @ rows.T, columns @ columns.T),
    "MvNormal": stats.multivariate_normal,
    "MvStudentT": lambda df, mean, scale: stats.multivariate_t(mean, scale, df),
    "NegBinomial": stats.nbinom,
    "Normal": stats.norm,
    "Pareto": lambda shape, least: stats.pareto(shape, scale=least),
    "Poisson": stats.poisson,
    "StudentT": stats.t,
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Wishart": lambda df, root: stats.wishart(df, root @ root.T),
}


_UNVOUCHED = ("CustomDist", "Flat", "HalfFlat", "CAR", "ICAR")


def _as_scipy(rv: Variable, values: list[Any]) -> Distribution:
    """SciPy's multivariate distributions take one set of parameters, so rows of them are stacked."""
    op = rv.owner.op
    cores = (
        [value.shape[value.ndim - n :] for value, n in zip(values, op.ndims_params, strict=True)]
        if op.ndim_supp
        else []
    )
    batch = np.broadcast_shapes(*(v.shape[: v.ndim - len(core)] for v, core in zip(values, cores, strict=False)))
    if np.prod(batch) > 1:
        values = [np.broadcast_to(value, batch + core) for value, core in zip(values, cores, strict=True)]
        return _stacked([_as_scipy(rv, [np.asarray(v[i]) for v in values]) for i in range(batch[0])], family(rv))
    shapes = cores or [() if value.size == 1 else value.shape for value in values]
    arguments = (value.reshape(shape)[()] for value, shape in zip(values, shapes, strict=True))
    return as_distribution(_PYMC_AS_SCIPY[family(rv)](*arguments), family(rv))


def _from_pymc(rv: Variable, name: str) -> Distribution:
    """The usual families as SciPy's, which have quantiles and named parameters; any other by its logp."""
    if family(rv) in _PYMC_AS_SCIPY:
        if any(is_random(v.owner) for v in ancestors(parameters(rv))):
            raise InputError(f"The distribution for `{name}` has random parameters; give it numbers.")
        try:
            return _as_scipy(rv, evaluate(parameters(rv), {}))
        except (ValueError, np.linalg.LinAlgError) as error:
            raise InputError(f"The distribution for `{name}` has invalid parameters: {error}") from error

    def logpdf(rows: Array) -> Array:
        value = pt.tensor(dtype=rv.dtype, shape=rows.shape[1:])
        try:
            return evaluate_rows([pm.logp(rv, value)], {}, {value: rows})[0]
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(
                f"The distribution for `{name}` has no density for a value of shape {rows.shape[1:]}: {error}"
            ) from error

    event_ndim = getattr(rv.owner.op, "ndim_supp", 0)
    shape = tuple(int(length) for length in evaluate([rv.shape], {})[0])
    return Distribution(family(rv), logpdf, event_ndim, is_normalised=family(rv) not in _UNVOUCHED, known_shape=shape)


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
    return _as_scipy(free.rv, values).marginals


def _ends(declared: Declared, rv: Variable) -> Array:
    """Of a scalar prior's support. A mixture's components need not have a transform in common."""
    if family(rv) == "Mixture":
        each = np.array([_ends(declared, component) for component in parameters(rv)[1:]])
        return np.array([each.min(), each.max()])
    if (transform := own_transform(rv)) is None:
        return np.array([-np.inf, np.inf])
    both = evaluate(
        [transform.backward(pt.as_tensor(end), *rv.owner.inputs) for end in (-750.0, 750.0)], declared.given
    )
    return np.array([np.min(both), np.max(both)])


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
    ends = _ends(declared, declared.free[0].rv)
    rng, term = np.random.default_rng(0), declared.natural_terms["prior"]
    quartiles = np.quantile([simulate(declared, rng)[0]["prior"] for _ in range(100)], [0.25, 0.5, 0.75])
    return (
        lambda x: declared.evaluate_natural([term], {"prior": x})[0],
        (float(ends[0]), float(ends[1])),
        quartiles,
    )
