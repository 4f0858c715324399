"""Do the models score the same data in the same way? Otherwise the ratio of their evidences means nothing."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

import numpy as np
from scipy import special

from bayesproof.errors import IncomparableError
from bayesproof.graph.audit import Audit
from bayesproof.graph.dataset import constant_likelihood, on_point_masses
from bayesproof.graph.declared import Declared
from bayesproof.inputs import Array
from bayesproof.results import Dataset

_TOTALS = {"Multinomial", "DirichletMultinomial"}
_COUNTS = {"Binomial", "BetaBinomial", *_TOTALS}
_SEQUENCES = {"Bernoulli", "Categorical"}
#: Transforms of data, each with the log of its slope. Any of them may be shifted and rescaled afterwards.
_TRANSFORMS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (lambda y: y, np.zeros_like),
    "log": (np.log, lambda y: -np.log(y)),
    "log1p": (np.log1p, lambda y: -np.log1p(y)),
    "square root": (np.sqrt, lambda y: -np.log(4 * y) / 2),
    "reciprocal": (np.reciprocal, lambda y: -np.log(y**2)),
    "logit": (special.logit, lambda y: -np.log(y) - np.log1p(-y)),
}


def check_same_data(data: Mapping[str, Dataset]) -> tuple[str, ...]:
    """Refuse models of different data, and return notes on what could not be seen."""
    distinct: dict[object, str] = {}
    for name, d in data.items():
        distinct.setdefault(
            (d.size, d.digests, d.discrete, d.discrete_digest, d.determined, d.trials, d.is_partial), name
        )
    for a, b in combinations(distinct.values(), 2):
        _check_pair(f"Models {a!r} and {b!r}", data[a], data[b])
    notes = []
    if any(dataset.is_partial for dataset in data.values()):
        notes.append(
            "Data inside a Potential cannot be seen; the models are taken to describe the same data, on the same scale."
        )
    fixing = [name for name, dataset in data.items() if _TOTALS.intersection(dataset.families.values())]
    if 0 < len(fixing) < len(data):
        notes.append(
            f"Model {fixing[0]!r} takes the total of the counts as known. A model that does not must also predict "
            "that total, which counts against it."
        )
    return tuple(notes)


def _check_pair(pair: str, first: Dataset, second: Dataset) -> None:
    if set(first.digests).isdisjoint(second.digests):
        if min(first, second, key=lambda d: d.size).is_partial and first.size != second.size:
            return
        raise _different_values(pair, first, second)
    if first.trials and second.trials and first.trials != second.trials:
        raise IncomparableError(
            f"{pair} describe different data: {first.trials:.0f} trials against {second.trials:.0f}. If the "
            "number of trials is itself the hypothesis, the log Bayes factor is the difference of their `evidence`s."
        )
    if first.trials and second.trials and first.digests != second.digests:
        raise IncomparableError(f"{pair} describe different data: the same successes are out of other trials.")
    if first.size != second.size or first.discrete is None or second.discrete is None:
        return
    if len({first.determined, second.determined} - {None}) > 1:
        raise IncomparableError(
            f"{pair} have densities in different dimensions, whose ratio depends on the units: of {first.size} values, "
            f"{first.determined} are fixed by the rest in the first, as by a sum, and {second.determined} in the "
            "second. Give both the same constraint."
        )
    digests = {first.discrete_digest, second.discrete_digest} - {None}
    if first.discrete != second.discrete or len(digests) > 1:
        raise IncomparableError(
            f"{pair} score some of the same values differently, one by a probability and the other by a density, "
            f"whose ratio depends on the units. Of {first.size} values, the first gives a probability to "
            f"{first.discrete} and the second to {second.discrete}{' others' * (first.discrete == second.discrete)}. "
            "Make both discrete or both continuous, with the same censoring or hurdle."
        )


def _different_values(pair: str, first: Dataset, second: Dataset) -> IncomparableError:
    kinds = [set(dataset.families.values()) for dataset in (first, second)]
    described = " against ".join(f"{d.size} values in {list(d.families)}" for d in (first, second))
    if (kinds[0] & _COUNTS and kinds[1] & _SEQUENCES) or (kinds[1] & _COUNTS and kinds[0] & _SEQUENCES):
        return IncomparableError(
            f"{pair} describe different data: one the counts and the other the sequence ({described}). Their "
            "evidences differ by the binomial or multinomial coefficient. Use the same form in both."
        )
    return IncomparableError(
        f"{pair} describe different data ({described}). Fit both to the same values. To model a transform of the "
        "data, observe them on their own scale, with LogNormal or a `CustomDist(dist=...)`, whose Jacobian PyMC "
        'supplies. Or add the log Jacobian as a Potential, give it the role "likelihood" in `potentials`, and pass '
        f"`compare` the models themselves: it can check that of a change of units, {', '.join(list(_TRANSFORMS)[1:])}."
    )


def transformed_models(models: Mapping[str, tuple[Declared, Audit]], data: Mapping[str, Dataset]) -> dict[str, str]:
    """For each model that observes a transform of another's data, and has the right Jacobian, that other model."""
    if not any(data[name].is_partial for name in models):
        return {}
    jacobians = {name: value for name in models if (value := constant_likelihood(*models[name])) is not None}
    original = min(jacobians, key=lambda name: data[name].is_partial, default=None)
    if original is None:
        return {}
    found = {}
    masses, values = _masses_and_densities(models[original][0])
    for name in jacobians:
        if data[name].digests == data[original].digests:
            continue
        other_masses, other_values = _masses_and_densities(models[name][0])
        if not np.array_equal(masses, other_masses) or len(values) != len(other_values) or not len(values):
            continue
        needed = [*_log_jacobians(values, other_values), *(-j for j in _log_jacobians(other_values, values))]
        given = jacobians[name] - jacobians[original]
        if np.isclose(needed, given, rtol=1e-8, atol=1e-6).any():
            found[name] = original
        elif needed and len(np.unique(values)) > 2:
            raise IncomparableError(
                f"Model {name!r} observes a transform of the data of {original!r}, so the two describe different data "
                f"unless it has the log Jacobian, {needed[0]:.8g}, where it has {given:.8g}. Add that as a Potential, "
                'with the role "likelihood" in `potentials`.'
            )
    return found


def _masses_and_densities(declared: Declared) -> tuple[Array, Array]:
    """The sorted observations that are scored by a probability, and those that are scored by a density."""
    values = np.concatenate([np.empty(0), *(o.data.ravel() for o in declared.observed)])
    is_mass = np.concatenate([np.empty(0, bool), *(on_point_masses(declared, o).ravel() for o in declared.observed)])
    return np.sort(values[is_mass]), np.sort(values[~is_mass])


def _log_jacobians(values: Array, images: Array) -> Iterator[float]:
    """Those of each known transform that takes the values to the sorted images."""
    for transform, log_slope in _TRANSFORMS.values():
        with np.errstate(all="ignore"):
            mapped = np.sort(transform(values))
            stretch = np.ptp(images) / np.ptp(mapped) if np.ptp(mapped) else 1.0
            rising = stretch * (mapped - mapped[0])
            falling = stretch * (mapped[-1] - mapped[::-1])
            misfit = min(np.abs(images - images[0] - shape).max() for shape in (rising, falling))
            log_jacobian = float(log_slope(values).sum() + len(values) * np.log(stretch))
        if misfit <= 1e-8 * np.ptp(images) and np.isfinite(log_jacobian):
            yield log_jacobian
