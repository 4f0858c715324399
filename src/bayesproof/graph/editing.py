"""New models from old: other priors, other data, or parameters that are fixed or tied."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions.transforms import DimTransform
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Chain, _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.type import XTensorType
from pytensor.xtensor.vectorization import XRV

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.graph import bambi
from bayesproof.graph.declared import Declared, resolve_model
from bayesproof.graph.dims import with_dims_of
from bayesproof.graph.draft import Draft, Entry, as_tensor, twin
from bayesproof.graph.interpret import evaluate, substitute
from bayesproof.graph.linear import Element, Linear, always_equal
from bayesproof.graph.names import spellings
from bayesproof.graph.variables import Free, family, is_random, own_transform, parameters
from bayesproof.inputs import Array

#: Families that shrink onto a point with their scale: the positions of the location, if any, and of the scale.
_SHRINKING: dict[str, tuple[int | None, int]] = {
    **dict.fromkeys(("Cauchy", "Gumbel", "Laplace", "LogNormal", "Logistic", "Normal", "HalfNormal"), (0, 1)),
    "Exponential": (None, 0),
    "HalfCauchy": (None, -1),
    "HalfStudentT": (None, 1),
    "SkewNormal": (0, 1),
    "StudentT": (1, 2),
    "ZeroSumNormal": (None, 0),
}


def snapshot(model: Any, *, deterministics: bool = True) -> pm.Model:
    """A copy that later calls of `pm.set_data` cannot reach. Bambi's intercepts are kept in any case."""
    draft = Draft(resolve_model(model))
    if not deterministics:
        for name in {d.name for d in draft.model.deterministics}.difference(bambi.intercepts(draft.model).values()):
            del draft.entries[name]
    return draft.build()


def started_at(model: Any, point: Mapping[str, Array]) -> pm.Model:
    """A copy with these initial values."""
    draft = Draft(model)
    for name, value in point.items():
        draft.update(name, initval=value)
    return draft.build()


def with_penalty(declared: Declared, margins: Sequence[Variable], widths: Sequence[Array]) -> tuple[pm.Model, str]:
    """A copy whose density falls off like a normal's where a margin is negative; and the name of that Potential."""
    swaps = {v: v.type.make_constant(declared.given[v]) for v in ancestors(margins) if v in declared.given}
    swaps |= {natural: as_tensor(declared.model[name]) for name, natural in declared.natural.items()}
    shortfalls = (
        pt.minimum(margin, 0) / width for margin, width in zip(substitute(margins, swaps), widths, strict=True)
    )
    draft = Draft(declared.model)
    name = draft.add("outside the statement", Entry("potential", -sum((x**2).sum() for x in shortfalls) / 2))
    return draft.build(), name


def with_data(model: Any, data: Mapping[str, Any]) -> pm.Model:
    """A copy of the model with other observations."""
    if set(data) != {rv.name for rv in model.observed_RVs}:
        raise InputError(
            f"The simulated data are {list(data)}, but the model observes {[rv.name for rv in model.observed_RVs]}."
        )
    draft = Draft(model)
    for name, values in data.items():
        rv = model[name]
        draft.update(name, observations=with_dims_of(rv, pt.as_tensor(values).astype(rv.dtype)))
    return draft.build()


def as_type(name: str, values: Array, dtype: str) -> Array:
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    if not dtype.startswith("float"):
        inputs.require(
            name, values, cast == values, f"hold whole numbers, as the model declares it {dtype} and not float"
        )
    return cast


def point_of(prior: Any) -> Any:
    """The number that a point prior stands for, or None for any other prior."""
    if isinstance(prior, Variable) and is_random(prior.owner) and family(prior) == "DiracDelta":
        return evaluate(prior.owner.inputs[-1:], {})[0]
    return prior if isinstance(prior, int | float | np.number | np.ndarray) else None


def resized(name: str, prior: Any, shape: tuple[int, ...]) -> Variable:
    """A copy of a `.dist()` in this shape, so that one distribution can serve in several models."""
    if not isinstance(prior, Variable) or prior.name or not is_random(prior.owner):
        raise InputError(
            f"The prior of `{name}` must be made by `.dist()`, as in `pm.Normal.dist(0, 1)`, or be a number."
        )
    if any(v.name and is_random(v.owner) for v in ancestors([prior])):
        raise InputError(f"The prior of `{name}` must not depend on a model's variables.")
    if isinstance(prior.type, XTensorType):
        raise InputError(f"Make the prior of `{name}` with `pymc`, not `pymc.dims`. It takes the variable's dims.")
    support = prior.owner.op.ndim_supp
    own = tuple(pm.pytensorf.constant_fold([*prior.shape]))
    fits = len(own) <= len(shape) and all(
        a == b or (a == 1 and i >= support) for i, (a, b) in enumerate(zip(own[::-1], shape[::-1], strict=False))
    )
    if not fits:
        raise InputError(f"The prior of `{name}` has shape {tuple(map(int, own))}, but the variable has shape {shape}.")
    return change_dist_size(prior, shape[: len(shape) - support])


def with_prior(model: Any, priors: Mapping[str, Any]) -> pm.Model:
    """A copy of the model with other priors on the named variables: PyMC `.dist()`s, or numbers to fix them at.

    A variable keeps its dims, and any transform that was added to it, such as `ordered`. Hyperpriors that are left
    with no use are dropped.
    """
    if not isinstance(priors, Mapping):
        raise InputError('`priors` must be a dict by name, such as {"mu": pm.Normal.dist(0, 1)}.')
    declared = Declared(snapshot(model))
    draft = Draft(declared.model)
    centred = {name: sampled for sampled, name in bambi.intercepts(declared.model).items()}
    unchanged = {free.name: free for free in declared.free}
    for key, prior in priors.items():
        name = spellings(declared.model).get(key, key)
        free = unchanged.pop(centred.get(name, name), None)
        if free is None:
            known = [*centred, *(f.name for f in declared.free)]
            raise InputError(f"`{key}` is not one of the model's free variables, {known}, or is given two priors.")
        _set_prior(draft, declared, name, free, prior)
        if name in centred:
            shift = bambi.shift_of(declared.model[name])
            draft.redefine(free.name, "deterministic", draft.entries[name].variable + shift)
    return _finished(draft).model


def _set_prior(draft: Draft, declared: Declared, name: str, free: Free, prior: Any) -> None:
    point = prior if isinstance(prior, list) else point_of(prior)
    if point is not None:
        values = inputs.aligned(**{name: inputs.finite(name, point), "the variable": np.empty(free.shape)})[0]
        if values.shape != free.shape:
            raise InputError(f"The value of `{name}` has shape {values.shape}, but the variable has {free.shape}.")
        draft.redefine(name, "data", pt.constant(as_type(name, values, free.rv.dtype)))
        return
    if isinstance(prior, Variable) and not prior.name and (plain := _elementwise(prior, _dims(draft, name, prior))):
        prior = _drawn_from(*plain) if isinstance(prior.type, XTensorType) else prior
    rv = resized(name, prior, free.shape)
    if rv.dtype != free.rv.dtype:
        raise InputError(
            f"The prior of `{name}` must be {'discrete' if free.is_discrete else 'continuous'}, as the old one is."
        )
    initval = draft.entries[name].initval
    if initval is not None and not isinstance(initval, str):
        value = pt.as_tensor(np.broadcast_to(initval, free.shape).astype(rv.dtype))
        initval = initval if np.isfinite(evaluate([pm.logp(rv, value)], {})[0]).all() else None
    draft.redefine(name, "free", rv, _kept_transform(declared, free, rv), initval)


def _dims(draft: Draft, name: str, prior: Variable) -> tuple[Any, ...]:
    dims = tuple(draft.entries[name].dims or ())
    if isinstance(prior.type, XTensorType) and not set(prior.type.dims) <= set(dims):
        raise InputError(f"The prior of `{name}` has the dims {prior.type.dims}, but the variable has {dims}.")
    return dims


def _added_transforms(declared: Declared, free: Free) -> list[Any]:
    """Those that say something of the variable, and are not just its distribution's way to the real line."""
    if not isinstance(free.transform, DimTransform):
        return declared.added_transforms(free)
    plain = _elementwise(free.rv, free.rv.type.dims)
    if plain is None:
        return []
    own = own_transform(_drawn_from(*plain))
    return free.transforms[int(own is not None and own.name == free.transform_names[0]) :]


def _kept_transform(declared: Declared, free: Free, rv: Variable) -> Any:
    """The new prior's own transform, and those that the model added to the old one's."""
    added = _added_transforms(declared, free)
    if not added:
        return _default_transform(rv.owner.op, rv)
    own = own_transform(rv)
    old_own = free.transforms[: -len(added)]
    only_orders = all(link.name == "ordered" and not link.positive for link in added)
    if any(isinstance(link, DimTransform) for link in added):
        links = None
    elif only_orders and _rises(own, rv, {}) and all(_rises(link, free.rv, declared.given) for link in old_own):
        links = added if own is None else [own, *added]
    elif not old_own:
        links = added
    else:
        is_same = family(rv) == family(free.rv) or (own is not None and own.name == old_own[0].name != "interval")
        links = [own, *added] if is_same else None
    if links is None:
        raise InputError(
            f"`{free.name}` has the transform {added[0].name!r}, which would mean something else on this prior. "
            "Write the model with the new prior."
        )
    return links[0] if len(links) == 1 else Chain(links)


def _rises(transform: Any, rv: Variable, given: Mapping[Variable, Any]) -> bool:
    """Whether the transform keeps the order of the elements. An interval with only an upper end reverses it."""
    if transform is None or transform.name != "interval":
        return transform is None or transform.name in ("log", "logodds")
    low, high = transform.args_fn(*rv.owner.inputs)
    if low is None or high is None:
        return high is None
    return any(is_random(v.owner) for v in ancestors([low])) or bool(np.isfinite(evaluate([low], given)[0]).all())


def _elementwise(rv: Variable, dims: tuple[Any, ...] | None) -> tuple[RandomVariable, list[Variable]] | None:
    """The operation and parameters of a plain distribution of independent elements, whichever API made it."""
    while rv.owner and isinstance(rv.owner.op, Transpose):
        rv = rv.owner.inputs[0]
    op = rv.owner and rv.owner.op
    core = op.core_op if isinstance(op, XRV) else op
    if not isinstance(core, RandomVariable) or core.ndim_supp or any(core.ndims_params):
        return None
    if not isinstance(op, XRV):
        return None if family(rv) == "CustomDist" else (op, parameters(rv))
    arguments = rv.owner.inputs[len(rv.owner.inputs) - len(core.ndims_params) :]
    return core, [
        as_tensor(argument).dimshuffle([argument.dims.index(d) if d in argument.dims else "x" for d in dims or ()])
        for argument in arguments
    ]


def _drawn_from(op: RandomVariable, arguments: list[Variable], size: tuple[int, ...] | None = None) -> Variable:
    return op.make_node(pt.random.shared_rng(seed=None), size, *arguments).default_output()


def assigned(
    declared: Declared, values: Mapping[Element, Linear], keep: Collection[str]
) -> tuple[Declared, dict[str, str]]:
    """The model in which each of these elements is its function of the others, and the roles of any new Potentials.

    A variable that loses some elements becomes a Deterministic of the rest, which are named `<name>_free`.
    """
    draft = Draft(declared.model)
    roles = {}
    for free in declared.free:
        forms = {element.position: form for element, form in values.items() if element.name == free.name}
        if not forms:
            continue
        rv = declared.model[free.name]
        if free.name in bambi.intercepts(declared.model) and any(form.weights for form in forms.values()):
            # The reported intercept and the slopes are dependent, so a value for it says something of them too.
            density = pm.logp(twin(rv), rv).ravel()[list(forms)].sum()
            roles[draft.add(f"{free.name}_prior", Entry("potential", density))] = "prior"
        _assign(draft, declared, free, forms)
    return _finished(draft, keep), roles


def _assign(draft: Draft, declared: Declared, free: Free, forms: dict[int, Linear]) -> None:
    size = prod(free.shape)
    constants = as_type(free.name, np.array([form.constant for form in forms.values()]), free.rv.dtype)
    if len(forms) == size and not any(form.weights for form in forms.values()):
        draft.redefine(free.name, "data", pt.constant(constants[np.argsort(list(forms))].reshape(free.shape)))
        return
    # Every entry is a weighted sum of entries of one pool: the rest of the variable, other variables, and numbers.
    pool, kept = _rest(draft, declared, free, ~np.isin(np.arange(size), list(forms)))
    places = {Element(free.name, int(position)): i for i, position in enumerate(kept)}
    sources = {element.name for form in forms.values() for element in form.weights} - {free.name}
    for source in (f for f in declared.free if f.name in sources):
        pool.append(as_tensor(declared.model[source.name]).ravel())
        first = len(places)
        places |= {Element(source.name, i): first + i for i in range(prod(source.shape))}
    sums = {int(position): [(i, 1.0)] for i, position in enumerate(kept)}
    for i, (position, form) in enumerate(forms.items()):
        sums[position] = [(places[element], weight) for element, weight in form.weights.items()]
        if form.constant or not form.weights:
            sums[position].append((len(places) + i, 1.0))
    width = max(map(len, sums.values()))
    table = np.array([sums[position] + [(0, 0.0)] * (width - len(sums[position])) for position in range(size)])
    indices, weights = table[..., 0].astype(int), table[..., 1]
    if indices.max() >= len(places):
        pool.append(pt.constant(constants))
    if width == 1 and (weights == 1).all():
        entries = pt.concatenate(pool)[indices[:, 0]]
    else:
        entries = (pt.concatenate(pool)[indices] * weights).sum(-1).astype(free.rv.dtype)
    draft.redefine(free.name, "deterministic", entries.reshape(free.shape))


def _rest(draft: Draft, declared: Declared, free: Free, stays: Array) -> tuple[list[Variable], Array]:
    """A flat free variable for the elements that stay, if any do; and the old positions of its elements."""
    if not stays.any():
        return [], np.flatnonzero(stays)
    old = draft.entries[free.name]
    refuse_if_joint(declared, free)
    plain = _elementwise(old.variable, old.dims)
    if plain is None:
        # This distribution cannot be cut down. Its spare elements are independent of all else, and integrate to one.
        whole = twin(old.variable)
        draft.add(f"{free.name}_free", Entry("free", whole, old.dims, old.transform, old.initval))
        return [as_tensor(whole).ravel()], np.arange(stays.size)
    kept = np.flatnonzero(stays)
    arguments = [
        p.squeeze() if all(p.type.broadcastable) else pt.broadcast_to(p, free.shape).ravel()[kept] for p in plain[1]
    ]
    rv = _drawn_from(plain[0], arguments, kept.shape)
    has_values = old.initval is not None and not isinstance(old.initval, str)
    initval = np.broadcast_to(old.initval, free.shape).ravel()[kept] if has_values else old.initval
    draft.add(f"{free.name}_free", Entry("free", rv, None, _default_transform(rv.owner.op, rv), initval))
    return [rv], kept


def refuse_if_joint(declared: Declared, free: Free) -> None:
    """Only where its elements are independent can some of a variable be taken away."""
    if _added_transforms(declared, free) or declared.natural_terms[free.name].ndim < len(free.shape):
        raise InputError(
            f"The elements of `{free.name}` are tied together, so one cannot be fixed alone. "
            "Write the null model and use `compare`."
        )


def _finished(draft: Draft, keep: Collection[str] = ()) -> Declared:
    """The new model, in which whatever has been left with a scale of zero is its own location."""
    declared = Declared(draft.build(keep))
    # Each round removes at least one element, and may take away the scale of a later variable.
    for _ in range(len(declared.free)):
        draft = Draft(declared.model)
        if not [free for free in declared.free if _shrink(draft, declared, free)]:
            break
        declared = Declared(draft.build(keep))
    return declared


def _location_and_scale(rv: Variable, dims: tuple[Any, ...] | None) -> tuple[Variable, Variable] | None:
    plain = _elementwise(rv, dims)
    if plain is None and (not is_random(rv.owner) or isinstance(rv.type, XTensorType)):
        return None
    name = family(_drawn_from(*plain) if plain else rv)
    if name not in _SHRINKING:
        return None
    arguments = plain[1] if plain else parameters(rv)
    location, scale = _SHRINKING[name]
    point = pt.zeros(()) if location is None else arguments[location]
    width = arguments[scale]
    # A multivariate family's scale is one number for all the elements of its last axes.
    width = pt.shape_padright(width, rv.ndim - width.ndim) if rv.owner.op.__dict__.get("ndim_supp") else width
    return pt.exp(point) if name == "LogNormal" else point, width


def _shrink(draft: Draft, declared: Declared, free: Free) -> bool:
    old = draft.entries[free.name]
    found = _location_and_scale(free.rv, old.dims)
    if found is None:
        return False
    is_point = np.broadcast_to(always_equal(declared, declared.in_natural([found[1]])[0], 0.0), free.shape).ravel()
    if not is_point.any():
        return False
    location, _ = _location_and_scale(old.variable, old.dims) or found
    value = pt.broadcast_to(location, free.shape).astype(free.rv.dtype)
    pool, kept = _rest(draft, declared, free, ~is_point)
    if pool:
        order = np.where(is_point, len(kept) + np.arange(is_point.size), np.searchsorted(kept, range(is_point.size)))
        value = pt.concatenate([*pool, value.ravel()])[order].reshape(free.shape)
    draft.redefine(free.name, "deterministic", value)
    return True
