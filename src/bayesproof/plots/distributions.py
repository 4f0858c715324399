"""Priors, posteriors and predictives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from bayesproof import inputs
from bayesproof.analysis.posterior import Posterior, PriorSwap
from bayesproof.errors import InputError
from bayesproof.graph.distributions import as_distribution, prior_distribution
from bayesproof.graph.draws import from_tree
from bayesproof.graph.predictive import replicate
from bayesproof.graph.variables import element_names
from bayesproof.inputs import Array
from bayesproof.plots._canvas import BLUE, GREY, RED, panels, styled
from bayesproof.solution import Solution

MAX_PANELS = 9


def _elements(draws: Mapping[str, Array]) -> list[tuple[str, str, int, Array]]:
    """The label, variable, position and draws of the first few elements."""
    return [
        (label, name, k, values.reshape(len(values), -1)[:, k])
        for name, values in draws.items()
        for k, label in enumerate(element_names(name, values.shape[1:])[:MAX_PANELS])
    ][:MAX_PANELS]


def _histogram(axes: Any, values: Array, span: Any = None, **style: Any) -> Array:
    """Returns the points at which to draw a curve over it."""
    low, high = np.quantile(values, [0.003, 0.997]) if span is None else span
    is_discrete = values.dtype.kind != "f" and high - low < 80
    edges = np.arange(np.floor(low) - 0.5, high + 1) if is_discrete else np.linspace(low, max(high, low + 1e-12), 36)
    axes.stairs(np.histogram(values, edges)[0] / len(values) / np.diff(edges), edges, **style)
    axes.set_yticks([])
    return edges[:-1] + 0.5 if is_discrete else np.linspace(edges[0], edges[-1], 200)


def _curve(axes: Any, distribution: Any, x: Array, shape: tuple[int, ...], element: int, **style: Any) -> None:
    is_discrete = hasattr(distribution, "pmf")
    x = np.unique(np.round(x)) if is_discrete else x
    with np.errstate(all="ignore"):
        heights = (distribution.pmf if is_discrete else distribution.pdf)(x.reshape(-1, *[1] * len(shape)))
    axes.plot(
        x,
        np.broadcast_to(heights, (len(x), *shape)).reshape(len(x), -1)[:, element],
        **({"marker": "o", "ms": 4} if is_discrete else {}) | style,
    )


@styled
def posterior(model: Any = None, idata: xr.DataTree | None = None, random_seed: inputs.Seed = None) -> Figure:
    """The prior, the exact posterior where there is one, and the draws, for the first nine parameters."""
    fit = Posterior(model, idata, inputs.generator(random_seed), progressbar=True)
    declared = fit.declared
    if not declared.free:
        raise InputError("The model has no free variable to plot.")
    draws = fit.draws[0] if idata is None else declared.constrain(from_tree(declared, idata).reshape(-1, declared.size))
    elements, free = _elements(draws), {f.name: f for f in declared.free}
    figure, grid = panels(len(elements))
    for axes, (label, name, k, values) in zip(grid, elements, strict=True):
        x = _histogram(axes, values, fill=True, color=BLUE, alpha=0.45, label="draws")
        top = 1.25 * axes.get_ylim()[1]
        if fit.exact:
            _curve(
                axes,
                as_distribution(fit.exact.posterior[name], name).marginals,
                x,
                free[name].shape,
                k,
                color="k",
                label="exact posterior",
            )
        if (prior := prior_distribution(declared, free[name])) is not None:
            _curve(axes, prior, x, free[name].shape, k, color=GREY, linestyle="--", label="prior")
        axes.set(xlabel=label, ylim=(0, top))
    grid[0].legend()
    return figure


@styled
def predictive(model: Any = None, idata: xr.DataTree | None = None, random_seed: inputs.Seed = None) -> Figure:
    """The posterior predictive of each observed variable, pooled over its observations, with the data beneath."""
    fit = Posterior(model, idata, inputs.generator(random_seed), progressbar=True)
    observed = [o for o in fit.declared.observed if o.data.size][:MAX_PANELS]
    if not observed:
        raise InputError("The model has no data to predict.")
    step = 1 + sum(o.data.size for o in observed) // 500
    replicates = replicate(
        fit.declared, {name: values[::step] for name, values in fit.draws[0].items()}, fit.rng, resize=False
    )
    figure, grid = panels(len(observed))
    for axes, o in zip(grid, observed, strict=True):
        values = replicates[o.name].ravel()
        low, high = np.quantile(values, [0.003, 0.997])
        x = _histogram(
            axes,
            values,
            (min(low, o.data.min()), max(high, o.data.max())),
            fill=True,
            color=BLUE,
            alpha=0.45,
            label="simulated",
        )
        known = fit.exact.predictive.get(o.name) if fit.exact else None
        if known is not None and hasattr(known, "dist") and not np.ndim(known.support()[0]):
            _curve(axes, known, x, (), 0, color="k", label="exact")
        shown = o.data.ravel()[:: 1 + o.data.size // 500]
        axes.plot(shown, np.zeros(len(shown)), "|", color=RED, ms=16, mew=2, label="data", clip_on=False)
        axes.set_xlabel(o.name)
    grid[0].legend()
    return figure


@styled
def solution(result: Solution) -> Figure:
    """The marginal densities."""
    marginals = {name: as_distribution(d, name) for name, d in result.posterior.items()}
    ends = {
        name: d.marginals.ppf(np.reshape([0.002, 0.998], (2, *[1] * len(d.shape))))
        for name, d in marginals.items()
        if d.marginals
    }
    elements = [element for element in _elements(ends) if np.isfinite(element[3]).all()]
    if not elements:
        raise InputError("The solution has no marginal distribution to plot.")
    figure, grid = panels(len(elements))
    for axes, (label, name, k, (low, high)) in zip(grid, elements, strict=True):
        _curve(axes, marginals[name].marginals, np.linspace(low, high, 200), marginals[name].shape, k)
        axes.set(xlabel=label, yticks=[], ylim=(0, None))
    return figure


@styled
def prior_swap(result: PriorSwap) -> Figure:
    """Posteriors and predictives under both priors."""
    first = {
        label: {f"predictive of {k}": v.reshape(len(v), -1)[:, 0] for k, v in r.items() if v.size}
        for label, r in result.replicates.items()
    }
    series = {
        label: {e[0]: e[3] for e in _elements(draws)[:6] + _elements(first[label])[:3]}
        for label, draws in result.draws.items()
    }
    figure, grid = panels(len(series["original"]))
    for axes, name in zip(grid, series["original"], strict=True):
        present = {label: values[name] for label, values in series.items() if name in values}
        span = np.quantile(np.concatenate(list(present.values())), [0.003, 0.997])
        for (label, values), colour in zip(present.items(), (BLUE, RED), strict=False):
            _histogram(axes, values, span, fill=True, alpha=0.45, color=colour, label=f"{label} prior")
        axes.set_xlabel(name)
    grid[0].legend()
    return figure


@styled
def densities(curves: Mapping[str, Any], low: float, high: float, xlabel: str = "") -> Figure:
    """Frozen SciPy distributions or density functions, by label, on one axis."""
    figure, (axes,) = panels(1, height=3.2)
    x = np.linspace(low, high, 400)
    for label, curve in curves.items():
        if isinstance(curve, stats.distributions.rv_frozen):
            _curve(axes, curve, x, (), 0, label=label)
        else:
            axes.plot(x, curve(x), label=label)
    axes.set(xlabel=xlabel, ylabel="density", ylim=(0, None))
    axes.legend()
    return figure
