"""What a verification or a bridge saw."""

from collections.abc import Mapping
from typing import Any

import arviz as az
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayesproof.errors import InputError
from bayesproof.plots._canvas import BLUE, GREY, RED, panels, styled
from bayesproof.results import Evidence
from bayesproof.verification.report import Report


@styled
def overlap(evidence: Evidence) -> Figure:
    """The log ratio of posterior to proposal, at points from each. The more they overlap, the smaller the error."""
    if "log_ratio_histogram" not in evidence.diagnostics:
        raise InputError(
            f'An overlap plot needs a bridge, and this evidence is {evidence.method}. Use method="bridge".'
        )
    histogram = evidence.diagnostics["log_ratio_histogram"]
    figure, (axes,) = panels(1, height=3.2)
    for key, label, colour in (("proposal", "proposal points", BLUE), ("draws", "posterior draws", RED)):
        axes.stairs(histogram[key], histogram["edges"], fill=True, alpha=0.5, label=label, color=colour)
    axes.set(
        xlabel="log (posterior / proposal)",
        ylabel="share of points",
        title=f"Overlap {evidence.diagnostics['overlap']:.3f}",
    )
    axes.legend()
    return figure


def kinds_of(result: Report) -> list[str]:
    """The plots that the report has data for, the most telling first."""
    failed = set(result.table.loc[result.table["status"] == "fail", "against"])
    order = ["ranks", "choices", *(["residual", "ecdf"] if "identity" in failed else ["ecdf", "residual"])]
    keys = {"ecdf": "marginals", "residual": "residuals"}
    return [kind for kind in order if result.curves.get(keys.get(kind, kind))] + ["checks"]


@styled
def report(result: Report, kind: str | None = None) -> Figure:
    """ "ecdf": draws against the claimed CDF, with a band. "residual": the identity. "checks": every row."""
    kind = kind or kinds_of(result)[0]
    if kind not in kinds_of(result):
        raise InputError(f"This report has the plots {kinds_of(result)}, not {kind!r}.")
    if kind == "checks":
        return _checks(result)
    if kind == "ranks":
        ranks = xr.Dataset({name: (("chain", "draw"), [values]) for name, values in result.curves["ranks"].items()})
        size = 3.8 * min(3, len(ranks)), 3.0 * -(-len(ranks) // 3)
        found = az.plot_ecdf_pit(
            xr.DataTree.from_dict({"prior_sbc": ranks}),
            col_wrap=3,
            backend="matplotlib",
            figure_kwargs={"figsize": size},
        )
        return found.viz["figure"].item()
    return {"ecdf": _ecdf, "residual": _residual, "choices": _choices}[kind](result.curves)


def _ecdf(curves: Mapping[str, Any]) -> Figure:
    """ArviZ's band assumes independent draws, so this one is drawn from the effective sample size."""
    figure, grid = panels(len(curves["marginals"]))
    for axes, (name, curve) in zip(grid, curves["marginals"].items(), strict=True):
        levels = np.array(curve["levels"])
        band = 3.5 * np.sqrt(levels * (1 - levels) / curve["ess"])
        axes.fill_between(levels, -band, band, color=GREY, alpha=0.2, linewidth=0, label="3.5 standard errors")
        axes.plot(levels, np.array(curve["ecdf"]) - levels)
        axes.set(title=name, xlabel="claimed CDF", ylabel="ECDF − CDF")
    grid[0].legend(loc="lower center")
    return figure


def _residual(curves: Mapping[str, Any]) -> Figure:
    figure, grid = panels(len(curves["residuals"]))
    for axes, (name, curve) in zip(grid, curves["residuals"].items(), strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(curve["x"], curve["residual"], "o", ms=4)
        axes.set(xlabel=name, ylabel="log joint − log claim")
    return figure


def _checks(result: Report) -> Figure:
    table = result.table[result.table["status"] != "not tested"]
    table = table.assign(
        share=((table["sampled"] - table["exact"]).abs() / table["detectable"]).fillna(0).clip(upper=3)
    )
    worst = table.groupby("check", sort=False)["share"].max()
    figure, (axes,) = panels(1, height=1.2 + 0.28 * len(worst))
    axes.barh(worst.index, worst, color=np.where(worst > 1, RED, BLUE))
    axes.axvline(1, color=GREY, linestyle="--")
    axes.invert_yaxis()
    axes.set_xlabel("largest difference, as a share of the limit")
    return figure


def _choices(curves: Mapping[str, Any]) -> Figure:
    """ArviZ's calibration plot wants draws of the outcome, so the probabilities are spelled out as such."""
    levels, choices = (np.arange(1000) + 0.5) / 1000, curves["choices"]
    predicted = {}
    for name, choice in choices.items():
        # Shuffled, as the band takes the simulations' outcomes to be independent.
        outcomes = np.random.default_rng(0).permuted(levels[None, :, None] < np.array(choice["probability"]), axis=1)
        predicted[name] = (("chain", "draw", "simulation"), outcomes.astype(int))
    observed = {name: ("simulation", np.array(c["true"], int)) for name, c in choices.items()}
    tree = xr.DataTree.from_dict({"posterior_predictive": xr.Dataset(predicted), "observed_data": xr.Dataset(observed)})
    found = az.plot_ppc_pava(tree, backend="matplotlib", figure_kwargs={"figsize": (4.5 * len(choices), 3.6)})
    figure = found.viz["figure"].item()
    for axes in figure.axes:
        axes.set(xlabel="stated probability of the model", ylabel="how often it was true")
    return figure
