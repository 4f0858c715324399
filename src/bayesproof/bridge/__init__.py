"""Bridge sampling on any log density and an array of its draws, with no PyMC."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesproof import inputs
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.modes import Far
from bayesproof.bridge.partition import bridge_all_modes
from bayesproof.bridge.target import Target
from bayesproof.errors import InputError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.results import Evidence

__all__ = ["estimate"]


def estimate(
    log_density: Callable[[Array], Any],
    draws: Any,
    *,
    gradient: Callable[[Array], Any] | None = None,
    vectorized: bool = True,
    proposal: str = "auto",
    target_se: float | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Evidence:
    """The log of the integral of exp(`log_density`), from draws of the normalised density.

    `draws` has shape (chain, draw, parameter), (draw, parameter) or (draw,), in the order sampled.
    `log_density` and `gradient` take an (n, parameter) array, or one point if not `vectorized`.
    Return -inf outside the support; parameters on the whole real line give the smallest error.
    `proposal` may name the classic "normal" or "warp3".
    """
    points = inputs.finite("draws", draws)
    if not 1 <= points.ndim <= 3 or not points.size:
        raise InputError(f"`draws` must be (chain, draw, parameter) or (draw, parameter), but is {points.shape}.")
    points = points[:, None] if points.ndim == 1 else points
    points = points[None] if points.ndim == 2 else points
    d = points.shape[-1]

    def call(name: str, function: Callable[[Array], Any], x: Array, shape: tuple[int, ...]) -> Array:
        # A copy, in case the function works in place.
        with np.errstate(all="ignore"):
            values = np.asarray(function(x.copy()) if vectorized else [function(row) for row in x.copy()], float)
        # SciPy drops the first axis of a single row.
        if values.size != np.prod(shape) or (len(x) > 1 and len(values) != len(x)):
            raise InputError(
                f"`{name}` gave shape {values.shape} for {len(x)} points, not {shape}. If it takes one point "
                "at a time, pass `vectorized=False`."
            )
        return values.reshape(shape)

    def evaluate(x: Array) -> tuple[Array, Array | None]:
        values = call("log_density", log_density, x, x.shape[:1])
        return values, None if gradient is None else call("gradient", gradient, x, x.shape)

    cost = (200 + 20 * d if vectorized else 20_000) * (1 if gradient is None else 2)
    target = Target(evaluate, [f"x[{i}]" for i in range(d)], cost)
    options, rng = Options(proposal, target_se, progressbar), inputs.generator(random_seed)
    result = bridge_all_modes(target, points, Far(), options, rng)
    if target_se is not None and result.se > target_se:
        raise UnreliableEstimateError(
            f"The standard error is {result.se:.2g} at the cap on effort, short of `target_se`; it is limited by "
            f"the {result.diagnostics['limited_by']}.",
            result,
        )
    return result
