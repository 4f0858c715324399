"""The ways in which a lecture model's prior can be given."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph.editing import point_of, resized
from bayesproof.inputs import Array

#: Hyperparameters in a tuple; a number, for a point prior; a PyMC `.dist()`; a function that declares
#: the variable from its name and `shape`; or the name of one of the lecture's priors.
type Prior = tuple[Any, ...] | float | str | Variable | Callable[..., Variable]
type Check = Callable[[str, Any], Array]


def declare(
    name: str,
    prior: Prior,
    conjugate: Callable[..., Variable],
    hyperparameters: Mapping[str, Check],
    *,
    shape: tuple[int, ...] = (),
    dims: str | None = None,
    point: Check = inputs.finite,
    named: Mapping[str, Prior] | None = None,
) -> Variable:
    """Add the variable to the model in context. `conjugate` takes a name and the `hyperparameters`, in order."""
    if isinstance(prior, str):
        if prior not in (named or {}):
            raise InputError(f"The prior of `{name}` may be named {list(named or [])}, but not {prior!r}.")
        prior = (named or {})[prior]
    if (value := point_of(prior)) is not None and np.ndim(value) == 0:
        return pt.full(shape, point("prior", value))
    if isinstance(prior, Variable):
        return pm.modelcontext(None).register_rv(resized(name, prior, shape), name, dims=dims and (dims,))
    if callable(prior):
        return prior(name, shape=shape)
    if not isinstance(prior, tuple | list) or len(prior) != len(hyperparameters):
        raise InputError(
            f"The prior of `{name}` must be ({', '.join(hyperparameters)}), a number or a PyMC distribution, "
            f"not {prior!r}."
        )
    values = {
        key: check(f"prior {key}", value) for (key, check), value in zip(hyperparameters.items(), prior, strict=True)
    }
    for key, value in values.items():
        if value.size > 1 and value.shape != shape:
            raise InputError(f"`prior {key}` has shape {value.shape}, but `{name}` has shape {shape}.")
    return conjugate(
        name,
        *(value if value.size > 1 else value.item() for value in values.values()),
        shape=shape,
        dims=dims,
    )


def probability(name: str, prior: Prior, shape: tuple[int, ...] = ()) -> Variable:
    named: dict[str, Prior] = {
        "uniform": (1, 1),
        "favour_ones": (2, 1),
        "favour_zeros": (1, 2),
        "jeffreys": (0.5, 0.5),
    }
    checks = {"alpha": inputs.positive, "beta": inputs.positive}
    return declare(name, prior, pm.Beta, checks, shape=shape, point=inputs.probabilities, named=named)


def rate(name: str, prior: Prior) -> Variable:
    """A rate or a precision. Its invariant prior, 1/λ, is flat in its log."""
    invariant = lambda name, shape: pm.Deterministic(name, pt.exp(pm.Flat(f"log_{name}")))  # noqa: E731
    checks = {"shape": inputs.positive, "rate": inputs.positive}
    return declare(name, prior, pm.Gamma, checks, point=inputs.positive, named={"invariant": invariant})


def weights(name: str, prior: Any, count: int) -> Variable:
    """A point on the simplex of the dimension "category". Numbers are the Dirichlet's concentrations."""
    if count < 2:
        raise InputError("There must be at least two categories; name them all in `categories`.")
    prior = prior if isinstance(prior, Variable | str) or callable(prior) else (prior,)
    dirichlet = lambda name, alpha, shape, dims: pm.Dirichlet(name, alpha * np.ones(shape), dims=dims)  # noqa: E731
    named: dict[str, Prior] = {"uniform": (1,), "jeffreys": (0.5,)}
    return declare(name, prior, dirichlet, {"alpha": inputs.positive}, shape=(count,), dims="category", named=named)


def column(name: str, values: Any, check: Check = inputs.finite) -> Array:
    """One observation for each entry. Counts stay floats, since PyMC wraps large integers around."""
    array = np.atleast_1d(check(name, values))
    return inputs.with_ndim(name, array[:, 0] if array.shape[1:] == (1,) else array, 1)


def by_category(prior: Any, labels: list[Any]) -> Any:
    """Concentrations given by label, put in the categories' order."""
    if not hasattr(prior, "keys"):
        return prior
    if set(prior.keys()) != set(labels):
        raise InputError(f"`prior` has the categories {list(prior.keys())}, but the data have {labels}.")
    return [prior[label] for label in labels]
