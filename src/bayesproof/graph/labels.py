"""Line up labelled values for a `pm.Data` with the labels that the model has."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from bayesproof import inputs
from bayesproof.errors import InputError


def lined_up(model: pm.Model, name: str, key: str, values: Any) -> Any:
    """The values, in the model's order along each axis that is not one of rows. Rows keep the order that they have."""
    if getattr(values, "ndim", None) != model[name].ndim:
        return values
    dims = model.named_vars_to_dims.get(name) or ()
    if isinstance(values, xr.DataArray) and set(values.dims) == set(dims):
        values = values.transpose(*dims)
    of_parameters = {dim for rv in model.free_RVs for dim in model.named_vars_to_dims.get(rv.name, ())}
    for axis, labels in _labelled_axes(values):
        dim = dims[axis] if axis < len(dims) else None
        if dim is None or model.coords.get(dim) is None:
            for other in sorted(of_parameters - {None}):
                if _is_shuffled(labels, _labels_of(model, other)):
                    raise InputError(
                        f"`{key}` has the labels of `{other}` in another order, and its `pm.Data` has no such dim. "
                        "Put them in the model's order, or pass an array."
                    )
        elif axis or dim in of_parameters:
            known = _labels_of(model, dim)
            has_spare_columns = axis and dim in of_parameters and labels.is_unique and known.isin(labels).all()
            if has_spare_columns or _is_shuffled(labels, known):
                order = labels.get_indexer(known)
                by_position = values if isinstance(values, xr.DataArray) else values.iloc
                values = by_position[(slice(None),) * axis + (order,)]
            elif len(labels) == len(known) and not labels.equals(known) and labels.isin(known).any():
                raise InputError(
                    f"`{key}` has the label {labels[labels != known][0]!r} where the model's `{dim}` has "
                    f"{known[labels != known][0]!r}. Use the model's labels, or pass an array."
                )
    return values


def refuse_if_shuffled(values: Mapping[str, Any]) -> None:
    """The same rows in two orders would be paired by position."""
    tables = {key: table for key, table in values.items() if isinstance(table, pd.Series | pd.DataFrame)}
    for one, other in combinations(tables, 2):
        if _is_shuffled(tables[one].index, tables[other].index):
            inputs.same_index(**{one: tables[one], other: tables[other]})


def _labelled_axes(values: Any) -> Iterator[tuple[int, pd.Index]]:
    if isinstance(values, pd.Series | pd.DataFrame):
        # Those are the labels that pandas gives to an array.
        yield from ((axis, x) for axis, x in enumerate(values.axes) if not x.equals(pd.RangeIndex(len(x))))
    elif isinstance(values, xr.DataArray):
        yield from ((axis, values.indexes[dim]) for axis, dim in enumerate(values.dims) if dim in values.indexes)


def _labels_of(model: pm.Model, dim: str) -> pd.Index:
    return pd.Index(model.coords.get(dim) or ())


def _is_shuffled(labels: pd.Index, known: pd.Index) -> bool:
    return len(labels) == len(known) and known.is_unique and not labels.equals(known) and known.isin(labels).all()
