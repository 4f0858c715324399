"""One face on the distributions that a claim may use: SciPy's, PyMC's, PreliZ's, or a function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import integrate, stats

from bayesproof import inputs
from bayesproof.conjugate import DirichletCategorical
from bayesproof.conjugate.special import dirichlet_logpdf
from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared, family, is_random, parameters
from bayesproof.graph.identity import Points
from bayesproof.graph.interpret import evaluate, evaluate_rows
from bayesproof.graph.recognition import ExactSolution
from bayesproof.inputs import Array
from bayesproof.solution import Solution, scipy_parameters


@dataclass(frozen=True, eq=False)
class Claimed:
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


def as_claimed(distribution: Any, name: str, event_ndim: int = 0) -> Claimed:
    """A function is taken to give the log density of the last `event_ndim` axes together."""
    kind = type(distribution)
    if isinstance(distribution, stats.distributions.rv_frozen):
        logpdf = distribution.logpdf if hasattr(distribution, "logpdf") else distribution.logpmf
        return Claimed(
            distribution.dist.name, logpdf, 0, scipy_parameters(distribution), distribution.dist, distribution
        )
    if kind.__name__ in _MULTIVARIATE:
        return _MULTIVARIATE[kind.__name__](distribution)
    if isinstance(distribution, Variable) and is_random(distribution.owner):
        return _from_pymc(distribution)
    if kind.__module__.startswith("preliz"):
        named = dict(zip(distribution.param_names, distribution.params, strict=True))
        if "multivariate" in kind.__module__:
            return as_claimed(distribution.rv_frozen, name)
        return Claimed(kind.__name__, distribution.logpdf, 0, named, kind, _Preliz(distribution))
    if hasattr(distribution, "icdf"):
        return Claimed(kind.__name__, distribution.logpdf, marginals=_RandomVariable(distribution))
    if callable(distribution) and not hasattr(distribution, "rvs") and not inspect.isclass(distribution):
        return Claimed(
            "function", lambda rows: np.array([np.sum(distribution(row)) for row in rows], float), event_ndim
        )
    raise InputError(
        f"The claim for `{name}` must be a frozen SciPy distribution such as `stats.beta(2, 3)`, a PyMC `.dist()`, a "
        f"PreliZ distribution or a log-density function, but is a {kind.__name__}."
    )


def _dirichlet(d: Any) -> Claimed:
    family_member = DirichletCategorical(d.alpha)
    return Claimed(
        "dirichlet", lambda p: dirichlet_logpdf(p, d.alpha), 1, {"alpha": d.alpha}, stats.dirichlet,
        family_member.marginals()["p"], lambda size, rng: family_member.draw(size, rng)["p"],
    )  # fmt: skip


def _dirichlet_multinomial(d: Any) -> Claimed:
    """By its cells, which is how a predictive is checked."""
    cells = DirichletCategorical(d.alpha).marginals()["p"].args
    return as_claimed(stats.betabinom(np.asarray(d.n, int)[..., None], *cells), "")


def _vector(name: str, d: Any, named: dict[str, Array], remake: Any, marginals: Any) -> Claimed:
    def draw(size: int, rng: np.random.Generator) -> Array:
        return d.rvs(size, random_state=rng).reshape(size, -1)

    return Claimed(name, d.logpdf, 1, named, remake, marginals, draw)


def _wishart(d: Any, remake: Any) -> Claimed:
    size = len(d.scale)
    # Only the diagonal has marginals with a name.
    diagonal = np.where(np.eye(size), d.scale, np.nan)
    is_inverse = remake is stats.invwishart
    marginals = (
        stats.invgamma((d.df - size + 1) / 2, scale=diagonal / 2)
        if is_inverse
        else stats.gamma(d.df / 2, scale=2 * diagonal)
    )
    return Claimed(
        "invwishart" if is_inverse else "wishart", lambda x: np.reshape(d.logpdf(np.moveaxis(x, 0, -1)), len(x)), 2,
        {"df": d.df, "scale": d.scale}, remake, marginals, lambda n, rng: d.rvs(n, random_state=rng).reshape(n, size, size),
    )  # fmt: skip


_MULTIVARIATE: dict[str, Callable[[Any], Claimed]] = {
    "dirichlet_frozen": _dirichlet,
    "dirichlet_multinomial_frozen": _dirichlet_multinomial,
    "multivariate_normal_frozen": lambda d: _vector(
        "multivariate_normal", d, {"mean": d.mean, "cov": d.cov}, stats.multivariate_normal,
        stats.norm(d.mean, np.sqrt(np.diag(d.cov))),
    ),
    "multivariate_t_frozen": lambda d: _vector(
        "multivariate_t", d, {"loc": d.loc, "shape": d.shape, "df": d.df}, stats.multivariate_t,
        stats.t(d.df, d.loc, np.sqrt(np.diag(d.shape))),
    ),
    "wishart_frozen": lambda d: _wishart(d, stats.wishart),
    "invwishart_frozen": lambda d: _wishart(d, stats.invwishart),
}  # fmt: skip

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
    "Wishart": lambda df, root: stats.wishart(df, root @ root.T),
}


def _from_pymc(rv: Variable) -> Claimed:
    """The usual families as SciPy's, which have quantiles and named parameters; any other by its logp."""
    if family(rv) in _PYMC_AS_SCIPY:
        values = [v.reshape(()) if v.size == 1 else v for v in evaluate(parameters(rv), {})]
        return as_claimed(_PYMC_AS_SCIPY[family(rv)](*values), "")

    def logpdf(rows: Array) -> Array:
        value = pt.tensor(dtype=rv.dtype, shape=rows.shape[1:])
        return evaluate_rows([pm.logp(rv, value)], {}, {value: rows})[0]

    return Claimed(family(rv), logpdf, getattr(rv.owner.op, "ndim_supp", 0))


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


@dataclass(frozen=True)
class Tabulated:
    """Quantiles and moments of a scalar distribution that is known only by its log density."""

    logpdf: Callable[[Array], Array]
    near: Array

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        knots = np.unique(np.quantile(self.near, np.linspace(0, 1, 101)))
        reach = (knots[-1] - knots[0]) * np.geomspace(1e-6, 100, 400)
        x = np.concatenate(
            [
                knots[0] - reach[::-1],
                np.interp(np.arange(3001) / 3000, np.linspace(0, 1, len(knots)), knots),
                knots[-1] + reach,
            ]
        )
        with np.errstate(all="ignore"):
            logs = np.nan_to_num(self.logpdf(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            cumulative = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), x, initial=0)
        return x, cumulative / cumulative[-1]

    def cdf(self, x: Array) -> Array:
        return np.interp(x, *self._table)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Array) -> Array:
        return np.interp(q, *self._table[::-1])

    def stats(self, moments: str) -> tuple[float, ...]:
        """A table cannot vouch for the tails that moments depend on."""
        return np.nan, np.nan, np.nan


@dataclass(frozen=True)
class Claim:
    """A `Solution`, checked for sense against the model that it is about."""

    posterior: dict[str, Claimed]
    predictive: dict[str, Claimed]
    log_evidence: float | None
    log_density: Callable[[Points], Array] | None
    map: dict[str, Array]

    @classmethod
    def read(cls, solution: Any, declared: Declared) -> "Claim":
        if not isinstance(solution, Solution):
            raise InputError(f"A claim must be a `bayesproof.Solution`, but is a {type(solution).__name__}.")
        free, observed = (
            {f.name: f.shape for f in declared.free},
            {o.name: o.data.shape for o in declared.observed},
        )

        def named(part: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
            given = getattr(solution, part) or {}
            if not isinstance(given, Mapping):
                raise InputError(
                    f"The claim's `{part}` must be a dict by variable name, from {list(shapes)}."
                )
            given = {
                name if name in shapes else declared.model.name_for(name): value
                for name, value in given.items()
            }
            if unknown := [name for name in given if name not in shapes]:
                raise InputError(
                    f"The claim's `{part}` names `{unknown[0]}`, but the model has only {list(shapes)} there."
                )
            return given

        def distributions(part: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Claimed]:
            given = named(part, shapes).items()
            claimed = {
                name: as_claimed(d, name, len(shapes[name]) * (part == "posterior")) for name, d in given
            }
            for name, one in claimed.items():
                if len(one.shape) > len(shapes[name]) or any(
                    a not in (1, b) for a, b in zip(one.shape[::-1], shapes[name][::-1], strict=False)
                ):
                    raise InputError(
                        f"The claimed {part} of `{name}` has shape {one.shape}, but the variable {shapes[name]}."
                    )
            return claimed

        evidence = solution.log_evidence
        claim = cls(
            distributions("posterior", free),
            distributions("predictive", observed),
            None
            if evidence is None
            else float(
                inputs.with_ndim("log_evidence", np.squeeze(inputs.numbers("log_evidence", evidence)), 0)
            ),
            solution.log_density
            if isinstance(solution, ExactSolution)
            else _by_point(solution.log_density, list(free)),
            {
                name: inputs.aligned(**{name: inputs.numbers(name, v), "the variable": np.empty(free[name])})[
                    0
                ]
                for name, v in named("map", free).items()
            },
        )
        if not (
            claim.posterior or claim.predictive or claim.log_density or claim.map or evidence is not None
        ):
            raise InputError("The claim is empty, so there is nothing to check.")
        return claim


def _by_point(function: Callable[..., Any] | None, names: list[str]) -> Callable[[Points], Array] | None:
    if function is None:
        return None
    if not callable(function):
        raise InputError(f"The claim's `log_density` must be a function of {names}.")
    signature = inspect.signature(function)
    try:
        signature.bind(**dict.fromkeys(names))
        takes_keywords = True
    except TypeError:
        takes_keywords = False
        if (
            sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in signature.parameters.values())
            != 1
        ):
            raise InputError(
                f"The claim's `log_density` must take {names} as keywords, or one dict of them."
            ) from None

    def at(points: Points) -> Array:
        rows = [dict(zip(points, values, strict=True)) for values in zip(*points.values(), strict=True)]
        with np.errstate(all="ignore"):
            return np.array(
                [np.sum(function(**row) if takes_keywords else function(row)) for row in rows], float
            )

    return at
