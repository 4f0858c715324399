"""Between ArviZ's trees of draws and flat arrays of a model's unconstrained values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
)

from bayesproof.errors import BadDrawsError, InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import evaluate_rows
from bayesproof.graph.variables import own_transform
from bayesproof.inputs import Array

_CHECKED_VALUES = 200_000
#: Well above the rounding of single precision.
_STEP_INSIDE = 1e-4
_REMEDY = "Pass draws of this very model and data, or none, to have it sampled."


def to_tree(declared: Declared, draws: Array, statistics: Mapping[str, Array], attrs: Mapping[str, Any]) -> xr.DataTree:
    """The usual groups, and `unconstrained_posterior`, from (chain, draw, value) draws."""
    rows = draws.reshape(-1, draws.shape[-1])
    derived = evaluate_rows(
        declared.in_values(list(declared.deterministics.values())), declared.given, declared.split(rows)
    )
    posterior = declared.constrain(rows) | dict(zip(declared.deterministics, derived, strict=True))
    values = declared.split(rows)
    unconstrained = {f.value_name: values[f.value] for f in declared.free if f.transform is not None}
    coords, dims = coords_and_dims_for_inferencedata(declared.model)

    def dataset(arrays: Mapping[str, Array], **options: Any) -> xr.Dataset:
        return dict_to_dataset_drop_incompatible_coords(arrays, coords=coords, dims=dims, attrs=dict(attrs), **options)

    def by_chain(arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {name: array.reshape(*draws.shape[:2], *array.shape[1:]) for name, array in arrays.items()}

    sampled = {
        "posterior": by_chain(posterior),
        "unconstrained_posterior": by_chain(unconstrained),
        "sample_stats": statistics,
    }
    fixed = {
        "observed_data": {o.name: o.data for o in declared.observed},
        "constant_data": find_constants(declared.model),
    }
    groups = {name: dataset(arrays) for name, arrays in sampled.items() if arrays}
    for name, arrays in fixed.items():
        if arrays:
            groups[name] = dataset({key: np.array(value) for key, value in arrays.items()}, sample_dims=[])
    return xr.DataTree.from_dict(groups)


def _group(idata: xr.DataTree, name: str) -> Mapping[Any, xr.DataArray]:
    return idata[name].data_vars if name in idata.children else {}


def _rows(array: xr.DataArray) -> Array:
    ordered = array.transpose("chain", "draw", ...).to_numpy()
    return ordered.reshape(ordered.shape[0] * ordered.shape[1], *ordered.shape[2:])


def from_tree(declared: Declared, idata: Any) -> Array:
    """(chain, draw, value) draws of all the free variables."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError("`idata` must be a DataTree with a posterior group, as `pm.sample` returns.")
    posterior, points = _group(idata, "posterior"), {}
    for free in declared.free:
        if free.name not in posterior:
            raise BadDrawsError(f"The draws lack the free variable `{free.name}`. {_REMEDY}")
        if not {"chain", "draw"} <= set(posterior[free.name].dims):
            raise InputError(
                f"`{free.name}` in `idata` needs chain and draw dimensions; select with lists, as in `chain=[0]`."
            )
        points[free.name] = _rows(posterior[free.name])
        if points[free.name].shape[1:] != free.shape:
            raise BadDrawsError(
                f"`{free.name}` has shape {free.shape}, but its draws {points[free.name].shape[1:]}. {_REMEDY}"
            )
        if not np.isfinite(points[free.name]).all():
            raise BadDrawsError(f"Some draws of `{free.name}` are NaN or infinite. {_REMEDY}")
    rows = _stored(declared, idata, points)
    rows = declared.unconstrain(points) if rows is None else rows
    _refuse_outside(declared, points, rows)
    _leave_boundaries(declared, rows)
    return rows.reshape(idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"], rows.shape[1])


def _stored(declared: Declared, idata: xr.DataTree, points: dict[str, Array]) -> Array | None:
    """The sampler's own unconstrained values, if they are still those of the posterior group."""
    stored = {**_group(idata, "unconstrained_posterior"), **_group(idata, "posterior")}
    count = len(next(iter(points.values())))
    if not all(f.value_name in stored and {"chain", "draw"} <= set(stored[f.value_name].dims) for f in declared.free):
        return None
    arrays = [_rows(stored[f.value_name]) for f in declared.free]
    if any(array.shape != (count, *f.value_shape) for f, array in zip(declared.free, arrays, strict=True)):
        return None
    rows = np.hstack([array.reshape(count, -1) for array in arrays], dtype=float)
    # A posterior that was edited differs in more than a stray draw.
    checked = slice(None, None, 1 + min(rows.size // _CHECKED_VALUES, count // 200))
    rebuilt = declared.constrain(rows[checked])
    return rows if all(np.allclose(rebuilt[k], points[k][checked], 1e-6, 1e-300) for k in points) else None


def _leave_boundaries(declared: Declared, rows: Array) -> None:
    for column in np.flatnonzero(~np.isfinite(rows).all(0)):
        values, name = rows[:, column], declared.column_names[column]
        finite = values[np.isfinite(values)]
        if len(finite) < 0.99 * len(values):
            raise BadDrawsError(
                f"Many draws of `{name}` lie on the boundary of its support. If they were only rounded "
                "to it, use `bp.sample`, which keeps the unconstrained values."
            )
        # A few values rounded to a boundary were at least as extreme as any other.
        rows[:, column] = np.nan_to_num(values, nan=finite.min(), neginf=finite.min(), posinf=finite.max())


def _refuse_outside(declared: Declared, points: dict[str, Array], rows: Array) -> None:
    """A draw that was rounded to a boundary is inside after a small step towards the others. No other is let pass."""
    if not len(rows):
        return
    if np.isnan(rows).any():
        moved = {name: values + _STEP_INSIDE * (values.mean(0) - values) for name, values in points.items()}
        rows = declared.unconstrain(moved | {f.name: points[f.name] for f in declared.free if f.is_discrete})
    for free in declared.free:
        values = points[free.name]
        outside = np.isnan(rows[:, free.columns]).any(1)
        if "simplex" in free.transform_names:
            outside |= (np.abs(values.sum(-1) - 1) > _STEP_INSIDE).reshape(len(values), -1).any(1)
        elif free.transform is None and (free.is_discrete or own_transform(free.rv) is not None):
            (term,) = declared.evaluate_natural([declared.natural_terms[free.name].sum()], points)
            outside |= (term == -np.inf) | (free.is_discrete and (values % 1).reshape(len(values), -1).any(1))
        if outside.any():
            raise BadDrawsError(f"{outside.sum()} draw(s) of `{free.name}` lie outside its support. {_REMEDY}")


def statistic(idata: xr.DataTree, *names: str) -> Array | None:
    """The first of these sampler statistics that is there for each draw of the posterior."""
    statistics, posterior = _group(idata, "sample_stats"), idata["posterior"]
    for name in names:
        if name in statistics and statistics[name].dims == ("chain", "draw") and statistics[name].dtype != object:
            wanted = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
            have = {dim: statistics[name][dim].to_numpy() for dim in wanted}
            if all(np.array_equal(wanted[dim], have[dim]) for dim in wanted):
                return statistics[name].to_numpy()
            if all(np.isin(wanted[dim], have[dim]).all() and len(set(have[dim])) == len(have[dim]) for dim in wanted):
                return statistics[name].sel(wanted).to_numpy()
    return None


@dataclass(frozen=True)
class Trace:
    """(chain, draw, value) draws of all the free variables, and the gradients that the sampler took for them."""

    values: Array
    steps: float | None

    @classmethod
    def of(cls, declared: Declared, idata: xr.DataTree) -> "Trace":
        values, steps = from_tree(declared, idata), statistic(idata, "n_steps")
        # Warm-up is not recorded, and is at least 400 iterations.
        return cls(values, None if steps is None else float(steps.mean()) * len(values) * (values.shape[1] + 400))


def is_from_bambi(idata: Any) -> bool:
    is_fit = isinstance(idata, xr.DataTree) and "posterior" in idata.children
    return is_fit and idata["posterior"].attrs.get("modeling_interface") == "bambi"


def check_data(declared: Declared, idata: Any) -> None:
    recorded = _group(idata, "observed_data")
    for o in declared.observed:
        if (
            o.name in recorded
            and recorded[o.name].dtype.kind in "fiub"
            and not _same_values(recorded[o.name].to_numpy(), o.data)
        ):
            raise BadDrawsError(
                f"The draws are not this model's: they were fitted to other data for `{o.name}`. {_REMEDY}"
            )


def check_origin(declared: Declared, idata: xr.DataTree, draws: Array) -> None:
    """Refuse draws whose own records show that they were made for other data or another model."""
    stored = statistic(idata, "logp", "lp")
    if stored is not None and not any(f.is_discrete for f in declared.free) and stored.size > 20:
        count = 8 if sum(o.data.size for o in declared.observed) > 100_000 else 40
        chosen = np.linspace(0, stored.size - 1, count).astype(int)
        rows = declared.split(draws.reshape(stored.size, -1)[chosen])
        ours = np.sum(evaluate_rows([term.sum() for term in declared.terms.values()], declared.given, rows), axis=0)
        # Where we add a transform that PyMC lacks, its sampler's density has no Jacobian for it.
        added = [f for f in declared.free if f.is_transform_ours]
        if added and idata["posterior"].attrs.get("inference_library") != "bayesproof":
            ours = ours - sum(evaluate_rows([declared.log_jacobian(f) for f in added], declared.given, rows))
        theirs = stored.ravel()[chosen].astype(float)
        if np.isfinite(ours).all() and np.isfinite(theirs).all() and theirs.std() > 0:
            # Some samplers store the negative. A constant offset does not change the posterior.
            gap = min((ours - theirs).std(), (ours + theirs).std())
            if gap <= 1e-3 * theirs.std() + 1e3 * np.finfo(stored.dtype).eps * np.abs(theirs).max():
                return
            # Statistics that bear no relation to the draws say nothing: the draws were replaced.
            check_data(declared, idata)
            if abs(np.corrcoef(ours, theirs)[0, 1]) > (0.6 if count > 8 else 0.95):
                raise BadDrawsError(
                    "The draws are not this model's: the log density that their sampler recorded differs from "
                    f"this model's at the same points. {_REMEDY}"
                )
    check_data(declared, idata)


def _same_values(a: Array, b: Array) -> bool:
    return a.size == b.size and (
        np.array_equal(a.ravel(), b.ravel()) or np.allclose(np.sort(a, None), np.sort(b, None), 1e-6, 0)
    )
