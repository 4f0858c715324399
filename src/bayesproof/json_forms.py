"""Results and labels as JSON, in the forms that docs/saving.md lists."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayesproof.analysis.comparison import Comparison
from bayesproof.errors import InputError
from bayesproof.results import OPTIONAL, Dataset, Evidence
from bayesproof.verification.derivation import DerivationReport
from bayesproof.verification.report import Finding, Report

# Only these are ever built from a file.
_RECORDS = {record.__name__: record for record in (Comparison, Dataset, DerivationReport, Evidence, Finding, Report)}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": pd.Timedelta,
    "Decimal": Decimal,
}


def encode(value: Any) -> Any:
    """JSON for a value. Every object is tagged with its kind, so nothing in users' data can be mistaken for a tag."""
    if is_dataclass(value) and type(value).__name__ in _RECORDS:
        record: dict[str, Any] = {"record": type(value).__name__, "fields": {}, "optional": {}}
        for field in fields(value):
            part = "optional" if field.metadata == OPTIONAL else "fields"
            record[part][field.name] = encode(getattr(value, field.name))
        return record
    if isinstance(value, pd.DataFrame):
        return {"table": [[name, str(column.dtype), encode(column.tolist())] for name, column in value.items()]}
    if isinstance(value, pd.Index):
        return _encode_index(value)
    if isinstance(value, pd.Interval):
        return {"interval": encode([value.left, value.right]), "closed": value.closed}
    if isinstance(value, pd.Period):
        return {"period": value.ordinal, "frequency": value.freqstr}
    if value is pd.NaT or value is pd.NA:
        return {"missing": str(value)}
    if isinstance(value, datetime.datetime | np.datetime64):
        return _encode_moment(pd.Timestamp(value))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"kind": "timedelta", "text": pd.Timedelta(value).isoformat()}
    if isinstance(value, datetime.date | datetime.time | Decimal) and type(value).__name__ in _FROM_TEXT:
        return {"kind": type(value).__name__, "text": str(value)}
    if isinstance(value, np.ndarray):
        return {"array": encode(value.ravel().tolist()), "dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, Mapping):
        return {"mapping": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, list):
        return [encode(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(
        f"A value of type {type(value).__name__} cannot be saved: {value!r}. Convert it to text or numbers."
    )


def _encode_moment(moment: Any) -> Any:
    if moment is pd.NaT:
        return encode(moment)
    # The text has the offset from UTC, but a named zone also says how that changes.
    zone = getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)
    return {"moment": moment.isoformat(), "zone": zone, "unit": moment.unit}


def _encode_index(index: pd.Index) -> Any:
    if isinstance(index, pd.CategoricalIndex):
        return {"categories": encode(index.categories), "codes": index.codes.tolist(), "ordered": index.ordered}
    # The type of times and intervals is plain from their values, and a zone's name cannot always be read back.
    is_implied = isinstance(index, pd.DatetimeIndex | pd.IntervalIndex)
    return {"index": encode(index.tolist()), "dtype": None if is_implied else str(index.dtype)}


def decode(value: Any) -> Any:
    match value:
        case list():
            return [decode(item) for item in value]
        case {"record": name, "fields": named}:
            known = {field.name for field in fields(_RECORDS[name])}
            optional = {key: item for key, item in value.get("optional", {}).items() if key in known}
            return _RECORDS[name](**{key: decode(item) for key, item in (named | optional).items()})
        case {"table": columns}:
            return pd.DataFrame({name: pd.Series(decode(items), dtype=dtype) for name, dtype, items in columns})
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.fromiter(decode(items), dtype, len(items)).reshape(shape)
        case {"mapping": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"tuple": items}:
            return tuple(decode(items))
        case {"float": text}:
            return float(text)
        case {"categories": categories, "codes": codes, "ordered": ordered}:
            return pd.CategoricalIndex(pd.Categorical.from_codes(codes, decode(categories), ordered))
        case {"index": items, "dtype": dtype}:
            return pd.Index(decode(items), dtype=dtype, tupleize_cols=False)
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(decode(left), decode(right), closed)
        case {"period": ordinal, "frequency": frequency}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"moment": text, "zone": zone, "unit": unit}:
            moment = pd.Timestamp(text).as_unit(unit)
            return moment.tz_convert(zone) if zone else moment
        case {"missing": text}:
            return pd.NaT if text == "NaT" else pd.NA
        case {"kind": kind, "text": text}:
            return _FROM_TEXT[kind](text)
    return value
