"""Save a fit and its results in one netCDF file, which ArviZ and xarray open as it is.

docs/saving.md describes the format.
"""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayesproof.analysis.comparison import Comparison
from bayesproof.errors import InputError
from bayesproof.json_forms import decode, encode
from bayesproof.results import Evidence
from bayesproof.verification.report import Report

FORMAT_VERSION = 1
_GROUP = "bayesproof"


@dataclass(frozen=True)
class Saved:
    idata: xr.DataTree | None = None
    evidence: Evidence | None = None
    comparison: Comparison | None = None
    report: Report | None = None


def _unstorable(variable: xr.Variable) -> Any:
    """The variable's values, unless netCDF can hold them."""
    values = variable.to_numpy()
    is_text = values.dtype == object and all(isinstance(item, str) for item in values.flat)
    if is_text and not isinstance(variable.dtype, pd.CategoricalDtype):
        return None
    if isinstance(variable.dtype, pd.api.extensions.ExtensionDtype):
        return variable.to_index()
    return values if values.dtype == object else None


def _split(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """What netCDF can hold, and the rest: attributes, and arrays of Python objects or of pandas' own types."""
    stacked = {
        name: index.names for name, index in dataset.indexes.items() if index.nlevels > 1 and name in dataset.dims
    }
    dataset = dataset.reset_index(list(stacked))
    odd = {
        name: (variable.dims, values, name in dataset.coords)
        for name, variable in dataset.variables.items()
        if (values := _unstorable(variable)) is not None
    }
    rest = {
        "attrs": dataset.attrs,
        "variable_attrs": {name: v.attrs for name, v in dataset.variables.items() if v.attrs},
        "objects": odd,
        "levels": {name: list(levels) for name, levels in stacked.items()},
    }
    plain = dataset.drop_vars(odd).drop_encoding().drop_attrs()
    plain.attrs = {key: value for key, value in dataset.attrs.items() if isinstance(value, str)}
    return plain, rest


def _join(dataset: xr.Dataset, rest: dict[str, Any]) -> xr.Dataset:
    for name, (dims, values, is_coordinate) in rest["objects"].items():
        dataset = (
            dataset.assign_coords({name: (dims, values)}) if is_coordinate else dataset.assign({name: (dims, values)})
        )
    if levels := rest.get("levels"):
        dataset = dataset.set_index(levels)
    for name, attrs in rest["variable_attrs"].items():
        dataset[name].attrs = attrs
    dataset.attrs = rest["attrs"]
    return dataset.drop_encoding()


def save(path: str | os.PathLike[str], *results: Any, **named: Any) -> None:
    """Write draws, an `Evidence`, a `Comparison` and a `Report`, or any of them, to one file.

    The file is written beside the old one and then takes its place, so a failure leaves the old one whole.
    """
    kinds = {"idata": xr.DataTree, "evidence": Evidence, "comparison": Comparison, "report": Report}
    contents: dict[str, Any] = {}
    for name, result in [*((None, result) for result in results), *named.items()]:
        kind = next((key for key, cls in kinds.items() if isinstance(result, cls)), None)
        if kind is not None and name not in (None, kind):
            raise InputError(f"The keyword for this {type(result).__name__} is `{kind}`, not `{name}`.")
        if result is not None and (kind is None or kind in contents):
            raise InputError(
                f"A file holds at most one each of {list(kinds)}; it cannot take this {type(result).__name__}."
            )
        contents |= {} if kind is None else {kind: result}
    target = Path(path).expanduser().resolve()
    if not contents or target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Give something to save, and a file name in a folder that exists; the name is {str(path)!r}.")
    idata, groups, extras = contents.pop("idata", None), {}, None
    if idata is not None:
        if _GROUP in idata.children:
            raise InputError(f"`idata` has a group {_GROUP!r}; read saved files with `bayesproof.load`.")
        parts = {node.relative_to(idata): _split(node.to_dataset(inherit=False)) for node in idata.subtree}
        groups, extras = (
            {key: part[0] for key, part in parts.items()},
            {key: part[1] for key, part in parts.items()},
        )
    text = json.dumps(encode(contents | {"groups": extras}), allow_nan=False)
    groups[_GROUP] = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "contents": text})
    with tempfile.TemporaryDirectory(prefix=".bayesproof-", dir=target.parent) as folder:
        draft = Path(folder) / "draft.nc"
        xr.DataTree.from_dict(groups).to_netcdf(draft, engine="h5netcdf")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> Saved:
    """Read a file that `save` wrote, wholly into memory. Nothing in it is run."""
    try:
        with xr.open_datatree(Path(path).expanduser(), engine="h5netcdf") as tree:
            version = int(tree[_GROUP].attrs["format_version"])
            if version > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}, from a newer bayesproof. Upgrade to read it.")
            contents = decode(json.loads(tree[_GROUP].attrs["contents"]))
            nodes = {node.relative_to(tree): node for node in tree.subtree}
            groups = {
                key: _join(nodes[key].to_dataset(inherit=False).load(), rest)
                for key, rest in (contents["groups"] or {}).items()
            }
    except (FileNotFoundError, InputError):
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} was not written by `bayesproof.save`, or is damaged: {error}") from error
    contents.pop("groups")
    return Saved(xr.DataTree.from_dict(groups) if groups else None, **contents)
