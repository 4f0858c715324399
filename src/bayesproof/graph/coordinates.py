"""Changes of variable that make hard posteriors easy to sample and to bridge.

Each is a substitution into the declared density, with its Jacobian. Their settings come from that
density or from draws of it, never from a closed form.
"""

import numpy as np
import pytensor.tensor as pt
from scipy import optimize, special

from bayesproof.bridge.ascent import laplace
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.variables import Free, family, listed, parameters
from bayesproof.inputs import Array

MAX_WHITENED = 200
_NARROW = 1e-8
#: From the median to the last percentile, which is 4 at a concentration of 1.
_LONG_TAIL = 10
_CONCENTRATIONS = {"Beta": 2, "Dirichlet": 1, "Gamma": 1, "InvGamma": 1}


def sparse_variables(declared: Declared, also_random: bool = False) -> list[Free]:
    """Variables whose prior has a concentration below 1, or with `also_random`, might have."""
    found = []
    for free in declared.free:
        if family(free.rv) in _CONCENTRATIONS and free.transform_names in (["log"], ["logodds"], ["simplex"]):
            values = [declared.constant(p) for p in parameters(free.rv)[: _CONCENTRATIONS[family(free.rv)]]]
            if any(also_random if value is None else (value < 0.9).any() for value in values):
                found.append(free)
    return found


def with_long_tails(declared: Declared, rows: Array) -> list[Free]:
    """Variables whose concentration is random, and in these draws of the model is often small."""
    random = [free for free in sparse_variables(declared, also_random=True) if declared.parents(free.rv)]
    return [free for free in random if (_tail_lengths(rows[:, free.columns]) > _LONG_TAIL).any()]


def _tail_lengths(rows: Array) -> Array:
    return np.diff(np.quantile(rows, [0.01, 0.5, 0.99], axis=0), axis=0)


def compressed_tails(density: Density, variables: list[Free], rows: Array | None = None) -> Density:
    """Shorten the long flat tail that an empty bin has on the log scale.

    Its density is nearly constant for 1 / concentration units and then meets a cliff. With
    v = knee + u − exp(−u), and the mirror image where the tail is to the right, both are of size 1 in u.
    A random concentration may be large at the mode and small elsewhere, which only `rows` of draws can show.
    """
    seen = [] if rows is None else with_long_tails(density.declared, rows)
    variables = [free for free in density.free if free in variables or free in seen]
    if not variables or not density.may_change or not all(not f.is_discrete for f in density.free):
        return density
    size, zeros = len(density.columns), np.zeros(len(density.columns))
    # First without any warp, to look at the density through the same compiled code.
    references = {free: np.full(free.value_shape[:-1], free.value_shape[-1]) for free in variables if _is_simplex(free)}
    plain = _warped(density, variables, references, zeros, zeros, zeros)
    if not plain.compiled.has_gradient:
        return density
    knee = _knee(plain, variables)
    for free, last in references.items():
        logs = _with_reference(knee[density.slices[free]].reshape(free.value_shape), last)
        references[free] = logs.argmax(-1)
        knee[density.slices[free]] = _relative(logs, references[free]).ravel()
    plain = _warped(density, variables, references, zeros, zeros, zeros)
    chosen = np.zeros(size, bool)
    for free in variables:
        chosen[density.slices[free]] = True
    slopes = plain.compiled(knee + np.outer([-30.0, 30.0], chosen))[1]
    assert slopes is not None
    for free in references:
        # Raising all the ratios together only lowers the reference, whose slope is then shared among them.
        shares = slopes[1, density.slices[free]].reshape(free.value_shape)
        slopes[1, density.slices[free]] = np.broadcast_to(shares.sum(-1, keepdims=True), shares.shape).ravel()
    is_long = chosen & (np.abs(slopes) < 0.9)
    # With no cliff on either side, compressing both tails would open a valley between them.
    if rows is not None and seen:
        lengths = _tail_lengths(plain.from_model(rows))
        is_seen = chosen & (lengths > _LONG_TAIL) & (lengths > 2 * lengths[::-1])
        is_long = np.where(is_seen.any(0), is_seen, is_long)
    left, right = is_long & ~is_long.all(0)
    return _warped(density, variables, references, knee * chosen, left.astype(float), right.astype(float))


def _is_simplex(free: Free) -> bool:
    return free.transform_names == ["simplex"]


def _with_reference(ratios: Array, reference: Array) -> Array:
    """Log weights of all the categories, from their log ratios to the one at index `reference`."""
    others = np.arange(ratios.shape[-1] + 1) != reference[..., None]
    logs = np.zeros((*ratios.shape[:-1], ratios.shape[-1] + 1))
    logs[..., others] = ratios.reshape(*ratios.shape[: ratios.ndim - others.ndim], -1)
    return logs


def _relative(logs: Array, reference: Array) -> Array:
    others = np.arange(logs.shape[-1]) != reference[..., None]
    ratios = logs - (logs * ~others).sum(-1, keepdims=True)
    return ratios[..., others].reshape(*logs.shape[:-1], -1)


def _knee(plain: Density, variables: list[Free]) -> Array:
    """The mode with one more count in every bin, which lies at the edge of each cliff."""

    def objective(point: Array) -> tuple[float, Array]:
        values, gradients = plain.compiled(point[None])
        assert gradients is not None
        value, gradient = values[0], gradients[0]
        for free in variables:
            v = point[plain.slices[free]].reshape(free.value_shape)
            if free.transform_names == ["log"]:
                sign = -1 if family(free.rv) == "InvGamma" else 1
                value, gradient[plain.slices[free]] = (
                    value + sign * v.sum(),
                    gradient[plain.slices[free]] + sign,
                )
                continue
            v = v if _is_simplex(free) else v[..., None]
            logs = special.log_softmax(np.concatenate([v, np.zeros_like(v[..., :1])], axis=-1), axis=-1)
            value += logs.sum()
            gradient[plain.slices[free]] += (1 - logs.shape[-1] * np.exp(logs[..., :-1])).ravel()
        return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e100, np.zeros_like(point))

    return optimize.minimize(
        objective, plain.start, jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-13}
    ).x


def _warped(
    density: Density,
    variables: list[Free],
    references: dict[Free, Array],
    knee: Array,
    left: Array,
    right: Array,
) -> Density:
    new, old, log_jacobian = {}, {}, pt.zeros(())
    for free in variables:
        parameter = density.parameters[density.free.index(free)]
        u = new[parameter] = parameter.type()
        shift, a, b = density.inputs_for(free, knee, left, right)
        # The amplitude is inside the exponent too, so that a side which is off cannot overflow.
        down, up = a * pt.exp(-a * u), b * pt.exp(b * u)
        value = shift + u - down + up
        log_jacobian += pt.log1p(down + up).sum()
        if free in references:
            # From ratios to a well-filled category to PyMC's ratios to the geometric mean.
            count = free.shape[-1]
            order = _with_reference(
                1.0 + np.arange(value.type.shape[-1]) + np.zeros(free.value_shape), references[free]
            )
            padded = pt.concatenate([pt.zeros((*free.value_shape[:-1], 1)), value], axis=-1)
            offsets = count * np.arange(order.size // count).reshape(*order.shape[:-1], 1)
            logs = padded.ravel()[density.declared.new_input(order.astype(int) + offsets)]
            value = (logs - logs.mean(-1, keepdims=True))[..., :-1]
            log_jacobian -= np.log(count) * offsets.size
        old[parameter] = pt.specify_shape(value, free.value_shape)

    def inverse(values: Array) -> Array:
        v = values.copy()
        for free, reference in references.items():
            centred = v[:, density.slices[free]].reshape(-1, *free.value_shape)
            logs = np.concatenate([centred, -centred.sum(-1, keepdims=True)], axis=-1)
            v[:, density.slices[free]] = _relative(logs, reference).reshape(len(v), -1)
        v -= knee
        bent = np.flatnonzero(left + right)
        a, b, goal = left[bent], right[bent], v[:, bent]
        u = np.where(np.where(goal < 0, a, b) > 0, np.sign(goal) * np.log1p(np.abs(goal)), goal)
        for _ in range(6):
            down, up = a * np.exp(-a * u), b * np.exp(b * u)
            u -= (u - down + up - goal) / (1 + down + up)
        v[:, bent] = u
        return v

    return density.changed(new, old, log_jacobian, inverse, f"The long tails of {listed(variables)} were compressed.")


@np.errstate(all="ignore")
def in_prior_units(density: Density) -> Density:
    """Stretch the coordinates whose prior is so narrow that a sampler's first steps, of about 1, could not adapt."""
    if not density.may_change or all(free.transform is not None or free.is_discrete for free in density.free):
        return density
    low, centre, high = np.quantile(density.prior_rows, [0.25, 0.5, 0.75], axis=0)
    is_narrow = (high - low > 0) & (high - low < _NARROW)
    variables = [free for free in density.free if not free.is_discrete and is_narrow[density.slices[free]].any()]
    if not variables:
        return density
    shift, scale = np.where(is_narrow, centre, 0.0), np.where(is_narrow, high - low, 1.0)
    new, old, log_jacobian = {}, {}, pt.zeros(())
    for free in variables:
        parameter = density.parameters[density.free.index(free)]
        new[parameter] = parameter.type()
        own_shift, own_scale = density.inputs_for(free, shift, scale)
        old[parameter] = own_shift + own_scale * new[parameter]
        log_jacobian += pt.log(own_scale).sum()
    note = f"The units of {listed(variables)} were changed."
    return density.changed(new, old, log_jacobian, lambda rows: (rows - shift) / scale, note)


def whitened(density: Density, start: Array) -> Density:
    """Remove the correlations at the mode, however strong they are."""
    found = laplace(density.compiled, start) if density.may_change else None
    if found is None:
        return density
    mode, matrix = found
    new = {parameter: parameter.type() for parameter in density.parameters}
    flat = pt.concatenate([u.ravel() for u in new.values()]) @ density.declared.new_input(matrix)
    flat += density.declared.new_input(mode)
    old = {
        p: flat[density.slices[f]].reshape(f.value_shape) for f, p in zip(density.free, density.parameters, strict=True)
    }
    log_jacobian = density.declared.new_input(np.linalg.slogdet(matrix)[1])
    inverse = lambda values: np.linalg.solve(matrix.T, (values - mode).T).T  # noqa: E731
    return density.changed(new, old, log_jacobian, inverse, "The parameters were decorrelated.")
