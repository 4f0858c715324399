"""Linear and polynomial regression, with the noise known or under a Normal-Gamma prior."""

from typing import Any

import pymc as pm
from bayesproof.models._prior import Prior, column, declare, rate

from bayesproof import inputs
from bayesproof.conjugate import polynomial_design
from bayesproof.errors import InputError


def regression(
    design: Any, y: Any, prior: Prior = (0, 1), *, sigma: float | None = None, precision_prior: Prior = (1, 1)
) -> pm.Model:
    """y ~ Normal(design w, sigma), with each w ~ Normal(mean, sd). Add a column of ones for an intercept.

    Without `sigma`, the precision is tau ~ Gamma(shape, rate), and the prior's sd is in units of the noise.
    """
    inputs.same_index(design=design, y=y)
    x, data = inputs.finite("design", design), column("y", y)
    x = inputs.with_ndim("design", x[:, None] if x.ndim == 1 else x, 2)
    if len(x) != len(data):
        raise InputError(f"Lengths do not match: `design` has {len(x)} rows, and `y` has {len(data)}.")
    with pm.Model(coords={"coefficient": list(getattr(design, "columns", range(x.shape[1])))}) as model:
        noise = (
            rate("tau", precision_prior) ** -0.5
            if sigma is None
            else inputs.with_ndim("sigma", inputs.positive("sigma", sigma), 0)
        )

        def conjugate(name: str, mean: Any, sd: Any, **size: Any) -> Any:
            return pm.Normal(name, mean, sd * noise if sigma is None else sd, **size)

        checks = {"mean": inputs.finite, "sd": inputs.positive}
        w = declare("w", prior, conjugate, checks, shape=x.shape[1:], dims="coefficient", named={"flat": pm.Flat})
        pm.Normal("y", pm.math.dot(pm.Data("design", x), w), noise, observed=data)
    return model


def polynomial(x: Any, y: Any, degree: int, prior: Prior = (0, 1), **noise: Any) -> pm.Model:
    """`regression` on the raw powers 1, x, …, x^degree. Shifting or scaling x changes what the prior says."""
    inputs.same_index(x=x, y=y)
    points, data = column("x", x), column("y", y)
    if len(points) != len(data):
        raise InputError(f"Lengths do not match: `x` has {len(points)} values, and `y` has {len(data)}.")
    return regression(polynomial_design(points, degree), data, prior, **noise)
