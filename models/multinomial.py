"""Histograms: of spam, urgent and normal mail, or of the words on a page."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from bayesproof.models._prior import by_category, weights

from bayesproof import inputs
from bayesproof.errors import InputError


def multinomial(counts: Any, prior: Any = 1.0) -> pm.Model:
    """counts ~ Multinomial(their total, p), with p ~ Dirichlet(prior).

    `counts` is one histogram (a dict or a Series names its categories) or a table with one in each row.
    `prior` is one concentration, one for each category, or a dict.
    """
    counts = pd.Series(counts) if isinstance(counts, dict) else counts
    data = inputs.counts("counts", counts)
    if data.ndim not in (1, 2):
        raise InputError(f"`counts` must be a histogram or a table of them, but has shape {data.shape}.")
    labels = list(counts.keys() if hasattr(counts, "keys") else np.arange(data.shape[-1]))
    with pm.Model(coords={"category": labels}) as model:
        p = weights("p", by_category(prior, labels), len(labels))
        pm.Multinomial("counts", n=data.sum(-1).astype(int), p=p, observed=data)
    return model
