"""What a user's names mean: variables as the model calls them, and elements as its summary table labels them."""

import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesproof.errors import InputError
from bayesproof.graph.bambi import intercepts
from bayesproof.graph.declared import Declared
from bayesproof.graph.identity import Points


def spellings(model: Any) -> dict[str, str]:
    """The full name for each way to write one. Inside a named model its prefix may be left out."""
    return {model.name_of(name): name for name in model.named_vars} | {name: name for name in model.named_vars}


def axis_labels(model: Any, name: str, shape: tuple[int, ...]) -> list[list[str]]:
    """For each axis, the labels of its coordinate; or its positions, if it has none."""
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    coordinates = [model.coords.get(dim) for dim in dims]
    return [
        list(pd.Index(labels if labels is not None and len(labels) == n else range(n), tupleize_cols=False).astype(str))
        for labels, n in zip(coordinates, shape, strict=True)
    ]


def element_labels(model: Any, name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{', '.join(labels)}]" if labels else name for labels in product(*axis_labels(model, name, shape))]


def position(name: str, labels: list[str], text: str) -> int:
    """Where an index points. In quotes it is a label; bare, a label or a position, if that leaves no doubt."""
    is_quoted = re.fullmatch(r"'.*'|\".*\"", text)
    label = text[1:-1] if is_quoted else text
    found = {i for i, candidate in enumerate(labels) if candidate == label}
    # A number means the same however it is written: a dose of 2 is labelled 2.0.
    if not found and not is_quoted:
        found = set(np.flatnonzero(pd.to_numeric(labels, "coerce") == pd.to_numeric(label, "coerce")).tolist())
    if not is_quoted and re.fullmatch(r"[-+]?[0-9]+", text) and -len(labels) <= int(text) < len(labels):
        counted = int(text) % len(labels)
        if found - {counted}:
            raise InputError(
                f"In `{name}[{text}]`, {text} could be a label or a position. Write the label in quotes: "
                f"{labels[min(found - {counted})]!r}, or {labels[counted]!r} for the one at that position."
            )
        return counted
    if len(found) != 1:
        shown = ", ".join(labels[:12]) + ", …" * (len(labels) > 12)
        raise InputError(f"`{name}` has {'more than one' if found else 'no'} element {text}; that axis has {shown}.")
    return found.pop()


def reported(declared: Declared, points: Points) -> Points:
    """Rows of the free variables as a summary shows them: with Bambi's intercept in place of the centred one."""
    names = intercepts(declared.model)
    graphs = declared.in_natural([declared.deterministics[name] for name in names.values()])
    shifted = dict(zip(names, declared.evaluate_natural(graphs, points), strict=True)) if names else {}
    return {names.get(name, name): shifted.get(name, values) for name, values in points.items()}
