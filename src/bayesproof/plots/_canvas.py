"""Figures in ArviZ's style that leave Matplotlib's settings as they were."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import arviz  # noqa: F401  (registers the style)
import matplotlib.pyplot as plt
from matplotlib.figure import Figure

_SETTINGS = {
    "figure.dpi": 90,
    "savefig.dpi": 90,
    "font.size": 11,
    "axes.titlesize": 12,
    "axes.labelsize": 11,
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
    "legend.fontsize": 9,
    # Users' names are text, even with dollar signs in them.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}
# The style's first colours by value: "C0" would be looked up when a figure is shown, outside the style.
BLUE, RED, GREY = "#36acc6", "#f66d7f", "0.45"


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with plt.style.context(["arviz-variat", _SETTINGS]):
            figure = draw(*args, **kwargs)
            figure.draw_without_rendering()
        # A notebook shows the returned figure; left open, it would be shown twice.
        if "inline" in plt.get_backend():
            plt.close(figure)
        return figure

    return in_style


def panels(
    count: int, columns: int = 3, width: float = 3.6, height: float = 2.8, **options: Any
) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(max(5.5, width * columns), height * rows),
        squeeze=False,
        layout="constrained",
        **options,
    )
    for unused in grid.flat[count:]:
        unused.remove()
    return figure, list(grid.flat[:count])


def log_axis(axis: Any) -> None:
    """A log scale whose labels need no mathematics."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
