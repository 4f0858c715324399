"""A sequence of labels."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
from bayesproof.models._prior import by_category, weights

from bayesproof import inputs


def categorical(x: Any, prior: Any = 1.0, *, categories: Sequence[Any] | None = None) -> pm.Model:
    """x ~ Categorical(p), with p ~ Dirichlet(prior): one concentration, one for each category, or a dict.

    The categories are those given, a categorical column's own, a dict prior's keys, or else the labels
    seen, sorted. One that was never seen changes the evidence, so name them all.
    """
    categories = list(prior.keys()) if categories is None and hasattr(prior, "keys") else categories
    codes, labels = inputs.category_codes("x", x, categories)
    with pm.Model(coords={"category": labels}) as model:
        pm.Categorical("x", weights("p", by_category(prior, labels), len(labels)), observed=codes)
    return model
