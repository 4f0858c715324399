"""Where a prior gathers as its scale shrinks, and how wide it is there, in the variable's unconstrained values.

These choose coordinates, so a rough answer costs only efficiency. But a centre must be exact in the limit.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof.graph.declared import Declared
from bayesproof.graph.variables import Free, family, parameters
from bayesproof.inputs import Array

type Spread = tuple[Variable, Variable]

#: The positions of the location and the scale among the parameters.
_LOCATION_SCALE = {
    **dict.fromkeys(("Cauchy", "Gumbel", "Laplace", "Logistic", "Moyal", "Normal", "SkewNormal"), (0, 1)),
    **dict.fromkeys(("LogitNormal", "LogNormal"), (0, 1)),
    "SkewStudentT": (2, 3),
    "StudentT": (1, 2),
}
#: For these, the location and the scale are those of the transformed value.
_TRANSFORMS = {"LogitNormal": ["logodds"], "LogNormal": ["log"], "ZeroSumNormal": ["zerosum"]}


@dataclass(frozen=True)
class Neck:
    """The graphs are of the model's variables."""

    centre: Variable
    width: Variable
    #: The elements that gather there.
    shrinks: Array


def neck_of(declared: Declared, free: Free) -> Neck | None:
    """None unless the prior has a location, and a scale that is random."""
    neck = of_prior(declared, free)
    return neck if neck and declared.used_by(neck.width) else None


def of_prior(declared: Declared, free: Free) -> Neck | None:
    if family(free.rv) in ("RandomWalk", "AutoRegressive"):
        return None if free.transform else _of_series(declared, free)
    spread = location_and_scale(free.rv)
    if spread is None:
        return None
    transforms, shrinks = _TRANSFORMS.get(_untruncated(free.rv)[0], []), np.ones(free.value_shape, bool)
    if free.transform_names == [*transforms, "ordered"] and not free.transforms[-1].positive:
        # The others are logs of gaps, which a scale only shifts.
        shrinks[..., 1:] = False
    elif not transforms and (ends := ends_of(declared, free)):
        spread = between(*spread, *ends)
    elif free.transform_names != transforms:
        return None
    return Neck(*spread, shrinks)


def location_and_scale(rv: Variable) -> Spread | None:
    """The location and the scale of each element."""
    name, arguments = _untruncated(rv)
    if name in _LOCATION_SCALE:
        location, scale = _LOCATION_SCALE[name]
        return arguments[location], arguments[scale]
    match name, arguments:
        case "ZeroSumNormal", [*_, scale, _]:
            return pt.zeros(()), scale
        case "MvNormal" | "MvStudentT", [*_, mean, covariance]:
            return mean, pt.sqrt(_diagonal(covariance))
        case "MatrixNormal", [mean, rows, columns]:
            return mean, pt.sqrt((rows**2).sum(-1)[..., :, None] * (columns**2).sum(-1)[..., None, :])
        case "KroneckerNormal", [mean, noise, *covariances] if rv.ndim == 1:
            variances = reduce(lambda a, b: pt.outer(a, b).ravel(), map(_diagonal, covariances))
            return mean, pt.sqrt(variances + noise**2)
        case "CAR", [mean, _, _, precision, *_]:
            return mean, precision[..., None] ** -0.5
    return None


def _diagonal(matrix: Variable) -> Variable:
    return pt.diagonal(matrix, axis1=-2, axis2=-1)


def _of_series(declared: Declared, free: Free) -> Neck | None:
    """With no noise, a series follows from its first values. If their scale is random too, they gather as well."""
    is_walk = family(free.rv) == "RandomWalk"
    if is_walk:
        initial, innovation, _ = free.rv.owner.inputs
        axis, order, step = -1 - initial.owner.op.ndim_supp, 1, location_and_scale(innovation)
    else:
        rhos, sigma, initial, *_ = free.rv.owner.inputs
        axis, order, step = -1, free.rv.owner.op.ar_order, (pt.zeros(()), sigma)
    if step is None or free.shape[axis] <= order:
        return None
    # Time is the first axis in all that follows.
    series = pt.moveaxis(free.rv, axis, 0)
    length, *shape = np.moveaxis(np.empty(free.shape, bool), axis, 0).shape
    first, first_width = series[:order], pt.zeros((order, *shape))
    shrinks = np.ones((length, *shape), bool)
    if (start := location_and_scale(initial)) is not None and declared.used_by(start[1]):
        first, first_width = (first_width + (x if is_walk else pt.moveaxis(pt.atleast_1d(x), -1, 0)) for x in start)
    else:
        shrinks[:order] = False
    drift, scale = (x + pt.zeros((length - order, *shape)) for x in step)
    centre = pt.concatenate([first, drift]).cumsum(0) if is_walk else _noiseless(first, rhos, order, length, shape)
    variance = (scale**2).cumsum(0) if is_walk else scale**2
    width = pt.concatenate([first_width + ~shrinks[:order], pt.sqrt(first_width[-1] ** 2 + variance)])
    return Neck(pt.moveaxis(centre, 0, axis), pt.moveaxis(width, 0, axis), np.moveaxis(shrinks, 0, axis))


def _noiseless(first: Variable, rhos: Variable, order: int, length: int, shape: list[int]) -> Variable:
    """An autoregression from its first values, by powers of its companion matrix. The state ends in a 1."""
    # Oldest lag first, then the constant, which may be absent.
    weights = pt.concatenate([rhos[..., ::-1] + pt.zeros((*shape, 1)), pt.zeros((*shape, 1))], axis=-1)[
        ..., : order + 1
    ]
    shift = np.eye(order + 1, k=1) + np.diag(np.arange(order + 1) == order)
    power = pt.broadcast_to(shift, (*shape, *shift.shape))[..., order - 1, :].set(weights)
    states = pt.concatenate([pt.moveaxis(first, 0, -1), pt.ones((*shape, 1))], axis=-1)[..., None]
    for _ in range((length - 1).bit_length()):
        states, power = pt.concatenate([states, power @ states], axis=-1), power @ power
    return pt.moveaxis(states[..., 0, :length], -1, 0)


def _untruncated(rv: Variable) -> tuple[str, list[Variable]]:
    """The family and the parameters, of the distribution itself or of the one that it truncates."""
    if family(rv) == "Truncated":
        return type(rv.owner.op.base_rv_op).__name__.removesuffix("RV"), rv.owner.inputs[2:-2]
    return family(rv).removeprefix("Truncated"), parameters(rv) or rv.owner.inputs


def ends_of(declared: Declared, free: Free) -> tuple[Variable | None, Variable | None] | None:
    """Of a variable that is sampled as the log of its distance from one end, or of the ratio of those from two."""
    if free.transform_names in (["log"], ["logodds"]):
        return pt.zeros(()), None if free.transform.name == "log" else pt.ones(())
    if free.transform_names != ["interval"] or not hasattr(free.transform, "args_fn"):
        return None
    low, high = (end if end is None else pt.as_tensor(end) for end in free.transform.args_fn(*free.rv.owner.inputs))
    known = [declared.constant(end) for end in (low, high) if end is not None]
    return (low, high) if known and all(end is None or np.isfinite(end).all() for end in known) else None


def between(location: Variable, scale: Variable, low: Variable | None, high: Variable | None) -> Spread:
    """The centre and width in those terms. Both are near enough, on whichever side of an end the location lies."""
    gaps = [sign * (location - end) for sign, end in ((1, low), (-1, high)) if end is not None]
    # The log of the mean distance from each end, in units of the scale.
    logs = [pt.arcsinh(gap / (2 * scale)) for gap in gaps]
    centre = logs[0] - logs[1] if len(logs) == 2 else logs[0] + pt.log(scale)
    return centre, sum(pt.sigmoid(-log) for log in logs)
