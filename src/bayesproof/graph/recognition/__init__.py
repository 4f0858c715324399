"""Find the closed form of a plain PyMC model, and certify it on that model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bayesproof import inputs
from bayesproof.errors import BayesproofError, InputError, NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.faults import explain_impossible
from bayesproof.graph.identity import Joint, Points, point_count
from bayesproof.graph.probes import from_prior, strayed
from bayesproof.graph.recognition.modified import Mixed, Restricted, truncation
from bayesproof.graph.recognition.network import recognise_network
from bayesproof.graph.recognition.part import Part, Product
from bayesproof.graph.recognition.probe import InvalidUpdateError
from bayesproof.graph.recognition.standalone import PrecisionMatrix, UpperEnd
from bayesproof.graph.reference import judge
from bayesproof.graph.variables import Free, family
from bayesproof.inputs import Array
from bayesproof.solution import Solution


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ExactSolution(Solution):
    """A closed form that has been certified on its model."""

    #: log of the integral of the declared density. It is the log evidence if every prior is proper.
    log_integral: float
    _draw: Callable[[int, np.random.Generator], Points] = field(repr=False)

    def draw(self, size: int, random_seed: inputs.Seed = None) -> Points:
        """Independent draws of the joint posterior."""
        return self._draw(inputs.whole_number("size", size, at_least=1), inputs.generator(random_seed))


def exact(model: Any = None) -> ExactSolution:
    """The closed-form posterior, predictive, MAP and log evidence of a conjugate PyMC model.

    Raises `NotConjugateError`, with what is in the way, for any other model. Under an improper prior
    the solution has a posterior but its `log_evidence` is None.
    """
    return recognise(Declared(model))


def recognise(declared: Declared) -> ExactSolution:
    for free in declared.free:
        if declared.added_transforms(free):
            raise NotConjugateError(
                f"`{free.name}` has the transform {free.transform_names[-1]}, which may cut its prior."
            )
    try:
        with np.errstate(all="ignore"):
            return _certified(declared)
    except (BayesproofError, IndexError, ValueError) as error:
        # Invalid data can make a conjugate model fail in any of these ways, and are the better thing to report.
        unlike = isinstance(error, NotConjugateError) and not isinstance(error, InvalidUpdateError)
        if not unlike and (fault := explain_impossible(declared)):
            raise fault from None
        if isinstance(error, InputError) or not isinstance(error, BayesproofError):
            raise NotConjugateError(f"The model looks conjugate, but its update is not valid: {error}") from error
        raise


def _solve(declared: Declared, priors: dict[Free, Variable]) -> Part:
    """`priors` stand in for the declared ones of some variables."""
    for free in (f for f in declared.free if f not in priors):

        def solve(prior: Variable, free: Free = free) -> Part:
            return _solve(declared, priors | {free: prior})

        if family(free.rv) == "Mixture":
            return Mixed(declared, free, solve)
        if found := truncation(declared, free):
            return Restricted(declared, free, solve, *found)
    parts: list[Any] = [UpperEnd(declared, f) for f in declared.free if family(f.rv) == "Pareto"]
    parts += [PrecisionMatrix(declared, f) for f in declared.free if family(f.rv) == "Wishart" and f.shape[-1] > 1]
    taken = [variable for part in parts for variable in (*part.free, *part.observed)]
    free_left, observed_left = (
        [f for f in declared.free if f not in taken],
        [o for o in declared.observed if o not in taken],
    )
    for variable in (v for v in declared.variables if v not in taken):
        if used := [parent for parent in declared.parents(variable.rv) if parent in taken]:
            raise NotConjugateError(f"`{variable.name}` is not conjugate to `{used[0].name}`.")
    return Product([*parts, recognise_network(declared, free_left, observed_left, priors)])


def _certified(declared: Declared) -> ExactSolution:
    whole = _solve(declared, {})
    _certify(declared, whole)

    def log_density(point: Points | None = None, /, **named: Array) -> Array:
        return whole.log_density({**(point or {}), **named})[()]

    is_proper = not any(family(f.rv) in ("Flat", "HalfFlat") for f in declared.free)
    return ExactSolution(
        posterior=whole.marginals(),
        log_evidence=whole.log_integral if is_proper else None,
        log_density=log_density if declared.free else None,
        predictive=whole.predictives(),
        map=whole.mode(),
        log_integral=whole.log_integral,
        _draw=whole.draw,
    )


def interior(declared: Declared, points: Points) -> Points:
    """Draws moved off the boundaries that sparse posteriors round to. The identity holds anywhere."""
    moved = dict(points)
    for free in declared.free:
        if free.transform_names == ["log"]:
            moved[free.name] = points[free.name].clip(1e-30, 1e30)
        elif free.transform_names == ["logodds"]:
            moved[free.name] = points[free.name].clip(1e-30, 1 - 1e-9)
        elif family(free.rv) == "Dirichlet":
            clipped = points[free.name].clip(1e-30)
            moved[free.name] = clipped / clipped.sum(-1, keepdims=True)
        elif family(free.rv) in ("Normal", "MvNormal"):
            moved[free.name] = np.nan_to_num(points[free.name]).clip(-1e30, 1e30)
    return moved


def _certify(declared: Declared, whole: Part) -> None:
    """Bayes' rule must hold to rounding at the posterior's draws. It is then tried at the prior's, and far off."""
    rng, count = np.random.default_rng(0), min(16, point_count(declared))
    points = interior(declared, whole.draw(count, rng))
    joint = Joint.at(declared, points)
    claimed = whole.log_density(points)
    error = np.abs(joint.values - claimed - whole.log_integral)
    if not (error <= joint.tolerance + 1e-14 * np.abs(claimed)).all():
        raise _uncertified(error.max())
    if not declared.free:
        return
    typical = declared.unconstrain(points)
    rows = np.vstack([typical[:1], from_prior(declared, rng, count // 2), strayed(typical, rng, count)])
    points = interior(declared, declared.constrain(np.nan_to_num(rows, posinf=0, neginf=0)))
    claimed = whole.log_density(points) + whole.log_integral
    natural = {variable: points[name] for name, variable in declared.natural.items()}
    verdict = judge(declared.natural_total, declared.given, natural, claimed, 1e-13 * abs(whole.log_integral))
    if verdict.difference is not None:
        raise _uncertified(np.abs(claimed - verdict.values)[verdict.difference])


def _uncertified(gap: float) -> NotConjugateError:
    return InvalidUpdateError(
        "The model looks conjugate, but the closed form does not reproduce its own log density "
        f"(they differ by up to {gap:.2g})."
    )
