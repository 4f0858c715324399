"""Turn data as people hold it into float arrays, or say which argument is wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesproof.errors import InputError

type Array = NDArray[Any]
type Seed = int | np.random.Generator | np.random.SeedSequence | None

LARGEST_COUNT = 2**53


def require(name: str, values: Any, holds: Any, rule: str) -> None:
    """Raise unless `holds` is true everywhere, quoting the first value that breaks `rule`."""
    if np.all(holds):
        return
    values, holds = np.broadcast_arrays(values, holds)
    index = tuple(int(i) for i in np.argwhere(~holds)[0])
    place = f" at position {index[0] if len(index) == 1 else index}" if index else ""
    raise InputError(f"`{name}` must {rule}, but has {values[index]}{place}.")


def numbers(name: str, values: Any) -> Array:
    """Floats, with NaN for whatever is marked missing."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray):
            values = values.to_numpy()
        array = np.asanyarray(values)
        if array.dtype.kind in "mMc":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return np.ma.filled(array.astype(float, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must hold real numbers: {error}.") from None


def finite(name: str, values: Any) -> Array:
    array = numbers(name, values)
    require(name, array, np.isfinite(array), "be finite, with no missing values")
    return array


def positive(name: str, values: Any) -> Array:
    array = finite(name, values)
    require(name, array, array > 0, "be positive")
    return array


def non_negative(name: str, values: Any) -> Array:
    array = finite(name, values)
    require(name, array, array >= 0, "not be negative")
    return array


def probabilities(name: str, values: Any) -> Array:
    array = non_negative(name, values)
    require(name, array, array <= 1, "be at most 1")
    return array


def counts(name: str, values: Any) -> Array:
    array = non_negative(name, values)
    require(name, array, array == np.floor(array), "hold whole numbers")
    require(name, array, array <= LARGEST_COUNT, "be at most 2**53, the largest exact count")
    return array


def binary(name: str, values: Any) -> Array:
    array = finite(name, values)
    require(name, array, (array == 0) | (array == 1), "hold only 0 and 1, or booleans")
    return array


def whole_number(name: str, value: Any, at_least: int) -> int:
    array = counts(name, value)
    if array.ndim or array < at_least:
        raise InputError(f"`{name}` must be one whole number, at least {at_least}, but is {value}.")
    return int(array)


def with_ndim(name: str, array: Array, ndim: int) -> Array:
    if array.ndim != ndim:
        raise InputError(f"`{name}` must have {ndim} dimension(s), but has shape {array.shape}.")
    return array


def aligned(**arrays: Array) -> tuple[Array, ...]:
    """Broadcast the arrays together, naming them if their shapes disagree."""
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"`{name}` has shape {np.shape(array)}" for name, array in arrays.items())
        raise InputError(f"Lengths do not match: {shapes}.") from None


def matched(name: str, values: Array, data_name: str, data: Array) -> Array:
    """One value for all of the data, or one for each."""
    if values.shape not in ((), (1,), data.shape):
        raise InputError(f"Lengths do not match: `{name}` has shape {values.shape}, and `{data_name}` {data.shape}.")
    return np.broadcast_to(values, data.shape)


def same_index(**columns: Any) -> None:
    """Refuse pandas objects whose rows are labelled differently: pairing by position would be a guess."""
    indexed = [(name, c.index) for name, c in columns.items() if isinstance(c, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise InputError(
                f"`{indexed[0][0]}` and `{name}` have different indexes. Align them, or pass arrays "
                "to pair them by position."
            )


def category_codes(name: str, labels: Any, categories: Sequence[Any] | None) -> tuple[Array, list[Any]]:
    """Integer codes and their categories: those given, a categorical column's own, or the sorted labels."""
    column = pd.Series(labels)
    require(name, column.to_numpy(), column.notna().to_numpy(), "have no missing labels")
    index = pd.Index(pd.Categorical(column).categories if categories is None else categories)
    if not index.is_unique:
        raise InputError("`categories` must not repeat a label.")
    codes = index.get_indexer(column)
    require(name, column.to_numpy(), codes >= 0, f"hold only the categories {list(index)}")
    return codes, list(index)


def generator(random_seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"`random_seed` must be a non-negative integer or a Generator: {error}.") from None
