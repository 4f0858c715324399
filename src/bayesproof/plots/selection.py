"""Models against each other."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesproof import inputs
from bayesproof.analysis.comparison import Comparison, compare
from bayesproof.analysis.posterior import Occam, Posterior
from bayesproof.analysis.sensitivity import Sensitivity
from bayesproof.analysis.sequential import Sequential
from bayesproof.conjugate import polynomial_design
from bayesproof.errors import InputError
from bayesproof.estimators import SamplingDistribution, occam_coin
from bayesproof.inputs import Array
from bayesproof.plots._canvas import BLUE, GREY, RED, log_axis, panels, styled


@styled
def model_probabilities(comparison: Comparison) -> Figure:
    """The twenty most probable models."""
    table = comparison.table.head(20)
    figure, (axes,) = panels(1, height=1.3 + 0.35 * len(table))
    labels = [str(name) for name in table.index]
    axes.bar_label(
        axes.barh(labels, table["probability"], xerr=2 * table["probability_se"], label="posterior"),
        fmt="{:.3g}",
        padding=6,
    )
    axes.plot(table["prior_probability"], labels, "|", color="k", ms=14, label="prior")
    axes.invert_yaxis()
    axes.set(xlabel="probability", xlim=(0, 1.12), xticks=np.linspace(0, 1, 6))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@styled
def polynomial_fits(
    models: Mapping[str, Any],
    x: Any,
    y: Any,
    truth: Callable[[Array], Array] | None = None,
    random_seed: inputs.Seed = None,
) -> Figure:
    """Each of `models.polynomial`'s fits, with a 95% band for the curve and its posterior probability."""
    rng, points = inputs.generator(random_seed), inputs.finite("x", x)
    table, grid = compare(models, random_seed=rng).table, np.linspace(points.min(), points.max(), 100)
    figure, all_axes = panels(len(models), columns=4, width=2.7, sharey=True)
    for axes, (name, model) in zip(all_axes, models.items(), strict=True):
        weights = Posterior(model, None, rng, progressbar=True).draws[0].get("w")
        if weights is None:
            raise InputError(f"Model {name!r} has no coefficients `w`, as `models.polynomial` gives.")
        low, middle, high = np.quantile(
            weights @ polynomial_design(grid, weights.shape[1] - 1).T, [0.025, 0.5, 0.975], axis=0
        )
        axes.fill_between(grid, low, high, alpha=0.3, linewidth=0, color=BLUE)
        axes.plot(grid, middle, color=BLUE, label="fit")
        if truth:
            axes.plot(grid, truth(grid), color=RED, linestyle="--", label="truth")
        axes.plot(points, inputs.finite("y", y), "o", color="k", ms=3)
        axes.set(title=f"{name}: p = {table.loc[name, 'probability']:.2f}", xlabel="x")
    all_axes[0].legend()
    return figure


@styled
def occam_razor(n: int = 5, prior: tuple[float, float] = (1, 1)) -> Figure:
    """A fair coin and a biased one, over every sequence of n tosses. Each has a total probability of one."""
    table = occam_coin(n, prior)
    edges = np.append(0, table["sequences"].cumsum())
    figure, (axes,) = panels(1, height=3.2)
    for column in ("fair", "biased"):
        axes.stairs(table[column], edges, baseline=None, linewidth=2, label=f"{column} coin")
    wide = table["sequences"].to_numpy() > edges[-1] / 40
    axes.set_xticks(((edges[:-1] + edges[1:]) / 2)[wide], table.index[wide])
    axes.set(xlabel=f"all {edges[-1]:.6g} sequences, by number of heads", ylabel="evidence", ylim=(0, None))
    axes.legend(loc="upper center")
    return figure


@styled
def occam(result: Occam) -> Figure:
    figure, (axes,) = panels(1, height=2.2)
    parts = {"fit": result.fit, "Occam penalty": -result.penalty, "log evidence": result.fit - result.penalty}
    labels = [f"{name}\n{value:.2f}" for name, value in parts.items()]
    axes.barh(labels, list(parts.values()), left=[0, result.fit, 0], color=[BLUE, RED, GREY])
    axes.invert_yaxis()
    axes.set_xlabel("nats")
    return figure


@styled
def sensitivity(result: Sensitivity) -> Figure:
    """The Bayes factor (or the evidence) and the posterior of the parameter that moves most, against the prior."""
    table, x = result.table, result.table.index
    movement = {
        column: (table[column].max() - table[column].min()) / table[column.removesuffix("mean") + "sd"].median()
        for column in table
        if column.endswith(" mean")
    }
    means = list(pd.Series(movement, dtype=float).fillna(0).nlargest(1).index)
    figure, grid = panels(1 + len(means), width=4.6, height=3.2)
    has_rival = "log_bayes_factor" in table
    y, error = (
        (table["log_bayes_factor"], table["log_bayes_factor_se"]) if has_rival else (table["log_evidence"], table["se"])
    )
    is_plain = has_rival and y.abs().max() < 7 and y.max() < 3.5
    shown = np.exp if is_plain else np.asarray
    grid[0].plot(x, shown(y))
    grid[0].fill_between(x, shown(y - 2 * error), shown(y + 2 * error), alpha=0.3, linewidth=0)
    grid[0].set_ylabel("Bayes factor" if is_plain else "log Bayes factor" if has_rival else "log evidence")
    if has_rival:
        grid[0].axhline(shown(0.0), color=GREY, linewidth=1)
    if x.dtype.kind in "fi":
        grid[0].plot(
            [result.optimum],
            [shown(result.maximum)],
            "o",
            color=RED,
        )
        grid[0].plot(result.crossings, shown(np.zeros(len(result.crossings))), "x", color="k")
        grid[0].set_title(f"maximum at {result.optimum:.3g}")
    for column in means:
        mean, sd = table[column], table[column.removesuffix("mean") + "sd"]
        grid[1].plot(x, mean)
        grid[1].fill_between(x, mean - sd, mean + sd, alpha=0.3, linewidth=0)
        grid[1].set_ylabel(f"{column} ± sd")
    for axes in grid:
        axes.set_xlabel("prior")
        if x.dtype.kind in "fi" and x[0] > 0 and x[-1] > 30 * x[0]:
            log_axis(axes.xaxis)
    return figure


@styled
def sequential(result: Sequential) -> Figure:
    figure, (axes,) = panels(1, height=3.2)
    for name, rows in result.table[result.table["model"] != result.reference].groupby("model", sort=False):
        axes.plot(rows["n"], rows["log_bayes_factor"], marker=".", label=f"{name} against {result.reference}")
    axes.axhline(0, color=GREY, linewidth=1)
    axes.set(xlabel="observations", ylabel="log Bayes factor")
    axes.legend()
    return figure


@styled
def bias_and_variance(result: SamplingDistribution) -> Figure:
    """The estimates at the smallest n, the two parts of their error, and, given several n, how it falls."""
    table = result.table
    names, sizes = table.index.unique("estimator"), table.index.unique("n")
    figure, grid = panels(2 + (len(sizes) > 1), height=3.1)
    n = sizes.min()
    span = np.quantile([result.estimates[name, n] for name in names], [0.002, 0.99])
    for name in names:
        grid[0].hist(
            result.estimates[name, n],
            35,
            tuple(span),
            density=True,
            histtype="step",
            linewidth=1.5,
            label=name,
        )
    grid[0].axvline(result.truth, color="k", linestyle="--", label="truth")
    grid[0].set(xlabel=f"estimate at n = {n}", yticks=[])
    first = table.xs(n, level="n")
    grid[1].barh(first.index, first["variance"], color="0.7", label="variance")
    grid[1].barh(first.index, first["bias"] ** 2, left=first["variance"], color="0.2", label="bias²")
    grid[1].invert_yaxis()
    grid[1].set(xlabel=f"mean squared error at n = {n}", xlim=(0, 1.5 * first["mse"].max()))
    for axes in grid[:2]:
        axes.legend()
    for axes in grid[2:]:
        for name in names:
            axes.plot(table.loc[name, "mse"], marker=".")
        log_axis(axes.xaxis)
        log_axis(axes.yaxis)
        axes.set(xlabel="n", ylabel="mean squared error")
    return figure
