"""Solve a statement's equalities: which elements give way, and to what.

The solution is the reduced echelon form of the equations, so it does not depend on their order or spelling. An
element only ever gives way to those of its own level of the model or above, so no cycle can arise.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np
from pytensor.graph.basic import Variable

from bayesproof.errors import InputError
from bayesproof.graph.audit import prior_terms
from bayesproof.graph.bambi import intercepts
from bayesproof.graph.declared import Declared
from bayesproof.graph.dims import as_tensors
from bayesproof.graph.editing import refuse_if_joint
from bayesproof.graph.identity import Points
from bayesproof.graph.interpret import Evaluation, generators
from bayesproof.graph.linear import Element, Linear, linear_forms, variables_in
from bayesproof.graph.names import element_labels
from bayesproof.inputs import Array

_DRAWS = 32
#: Nats that a density loses, at the least, over six decades on its way to zero.
_VANISHING = 5
_REMEDY = "Write the null model and use `compare`."


def solve(declared: Declared, differences: Sequence[Variable], margins: Sequence[Variable]) -> dict[Element, Linear]:
    """Each element that gives way, as a function of those that do not, where all the differences are zero.

    The `margins` are positive where the statement's inequalities hold.
    """
    above = {f.name: prior_terms(declared, [f.name]) - {f.name} for f in declared.free}
    centred = intercepts(declared.model)

    def rank(element: Element) -> tuple[bool, int, Element]:
        return element.name in centred, len(above[element.name]), element

    solved: dict[Element, Linear] = {}
    for equation in (form for difference in differences for form in _equations(declared, difference)):
        while equation.weights and (last := max(equation.weights, key=rank)) in solved:
            equation = equation.replacing(last, solved[last])
        if equation.weights:
            solved[last] = equation.solved_for(last)
        elif equation.constant:
            raise InputError("Its equalities contradict each other.")
    solved = {element: solved[element] for element in sorted(solved, key=rank)}
    for element in solved:
        for other in [other for other in solved[element].weights if other in solved]:
            solved[element] = solved[element].replacing(other, solved[other])
    if solved:
        _Priors(declared, solved, above).check(margins)
    return solved


def _equations(declared: Declared, difference: Variable) -> list[Linear]:
    forms = linear_forms(declared, difference)
    if forms is None:
        raise InputError(f"An equality must be linear in the free variables. {_REMEDY}")
    if not all(np.isfinite([form.constant, *form.weights.values()]).all() for form in forms):
        raise InputError("An equality must have finite numbers.")
    return forms


class _Priors:
    """Refuses a solution that the priors rule out, or that leaves it open which of them is to be kept."""

    def __init__(self, declared: Declared, solved: Mapping[Element, Linear], above: Mapping[str, set[str]]) -> None:
        self.declared = declared
        self.solved = solved
        self.above = above
        self.free = {f.name: f for f in declared.free}
        self.names = {e.name for element, form in solved.items() for e in (element, *form.weights)}

    def check(self, margins: Sequence[Variable]) -> None:
        for name, count in Counter(element.name for element in self.solved).items():
            if count < prod(self.free[name].shape):
                refuse_if_joint(self.declared, self.free[name])
        #: The variables of all the elements that stand or fall with each one that stays.
        peers = defaultdict(set)
        for element, form in self.solved.items():
            if len(form.weights) == 1:
                peers[next(iter(form.weights))].add(element.name)
        for element, form in self.solved.items():
            is_discrete = self.free[element.name].is_discrete
            if any(self.free[other.name].is_discrete != is_discrete for other in form.weights):
                raise InputError(f"It ties a discrete variable to a continuous one. {_REMEDY}")
            if is_discrete and not all(float(x).is_integer() for x in (form.constant, *form.weights.values())):
                raise InputError(f"`{self._label(element)}` takes only whole numbers.")
            if not form.weights:
                self._check_point(element, margins)
            elif element.name in intercepts(self.declared.model):
                continue
            elif all(self.above[element.name] & {other.name, *peers[other]} for other in form.weights):
                self._check_support(element)
            else:
                self._check_same_prior(element, form)

    def _label(self, element: Element) -> str:
        return element_labels(self.declared.model, element.name, self.free[element.name].shape)[element.position]

    @cached_property
    def _drawn(self) -> Points:
        """Rows of the free variables, from the prior for those that matter here."""
        declared, rng = self.declared, np.random.default_rng(0)
        is_real = np.concatenate([np.full(f.columns.stop - f.columns.start, not f.is_discrete) for f in declared.free])
        points = declared.constrain(declared.start + is_real * rng.normal(size=(_DRAWS, declared.size)))
        needed = prior_terms(declared, self.names)
        for name in sorted(needed, key=lambda name: (len(self.above[name]), name)):
            free = self.free[name]
            # A draw would not respect a transform that cuts the prior, as the points that we have do.
            if not declared.added_transforms(free):
                points[name] = self._from_prior(name, points, rng)
        return points

    def _from_prior(self, name: str, points: Points, rng: np.random.Generator) -> Array:
        declared, rv = self.declared, self.free[name].rv
        (graph,) = as_tensors(declared.in_natural([rv.owner.clone().outputs[rv.index]]))
        rows = []
        for row in range(_DRAWS):
            parents = {declared.natural[other]: np.asarray(points[other][row]) for other in self.above[name]}
            try:
                rows.append(Evaluation(declared.given | parents | generators([graph], rng))[graph])
            except (NotImplementedError, ValueError):
                rows.append(points[name][row])
        return np.array(rows)

    @cached_property
    def _tied(self) -> Points:
        """The same rows, with the equalities made to hold."""
        points = {name: rows.copy() for name, rows in self._drawn.items()}
        for element, form in self.solved.items():
            terms = (weight * _column(self._drawn[e.name], e) for e, weight in form.weights.items())
            _column(points[element.name], element)[:] = sum(terms, form.constant)
        return points

    def _log_prior(self, name: str, points: Points) -> Array:
        """Rows shaped like the variable. Elements that are not independent each have their joint density."""
        declared, free = self.declared, self.free[name]
        (term,) = declared.evaluate_natural([declared.natural_terms[name]], points)
        term = np.broadcast_to(term.reshape(term.shape + (1,) * (points[name].ndim - term.ndim)), points[name].shape)
        if declared.added_transforms(free):
            is_cut = np.isnan(declared.unconstrain(points)[:, free.columns]).any(1)
            term = np.where(is_cut.reshape(-1, *[1] * len(free.shape)), -np.inf, term)
        if "simplex" in free.transform_names:
            # PyMC's density does not look at the total.
            term = np.where(np.abs(points[name].sum(-1, keepdims=True) - 1) < 1e-9, term, -np.inf)
        return np.ascontiguousarray(term)

    @cached_property
    def _when_tied(self) -> Points:
        return {name: self._log_prior(name, self._tied) for name in self.names}

    @cached_property
    def _when_alone(self) -> Points:
        """With each variable's parents left as they were drawn: an equality may put those at an edge, such as 0."""
        return {name: self._log_prior(name, self._drawn | {name: self._tied[name]}) for name in self.names}

    @cached_property
    def _is_near_support(self) -> Points:
        found = {}
        for name in self.names:
            values = self._tied[name]
            found[name] = (self._when_alone[name] > -np.inf) | (self._when_tied[name] > -np.inf)
            for side in () if self.free[name].is_discrete else (-1, 1):
                nudged = values + side * (1e-12 * np.abs(values) + 1e-100)
                found[name] |= self._log_prior(name, self._drawn | {name: nudged}) > -np.inf
        return found

    def _stepped(self, share: float) -> Points:
        return {
            name: rows + share * (self._drawn[name] - rows) if rows.dtype.kind == "f" else rows
            for name, rows in self._tied.items()
        }

    def _is_possible_jointly(self, element: Element, margins: Sequence[Variable]) -> bool:
        """Its parents may be fixed or bounded too. A small step towards the prior's draws takes any off an edge."""
        points = self._stepped(1e-9)
        is_possible = _column(self._log_prior(element.name, points), element) > -np.inf
        # As a scale goes to zero, so does the density of any value but the location.
        own = {element.name: self._tied[element.name]}
        near, nearer = (_column(self._log_prior(element.name, self._stepped(s) | own), element) for s in (1e-6, 1e-12))
        is_possible &= ~(nearer < near - _VANISHING)
        on_parents = [m for m in margins if self.above[element.name].intersection(variables_in(self.declared, m))]
        if is_possible.all() or not on_parents:
            return bool(is_possible.any())
        values = self.declared.evaluate_natural(on_parents, points)
        return bool((is_possible & np.all([(x >= 0).reshape(_DRAWS, -1).all(1) for x in values], axis=0)).any())

    def _check_point(self, element: Element, margins: Sequence[Variable]) -> None:
        is_possible = _column(self._is_near_support[element.name], element).any()
        if not is_possible or (self.above[element.name] and not self._is_possible_jointly(element, margins)):
            raise InputError(
                f"The prior of `{self._label(element)}` rules out {self.solved[element].constant:g}. If that is "
                "meant, fix it by `with_prior` and use `compare`."
            )

    def _check_support(self, element: Element) -> None:
        if not _column(self._is_near_support[element.name], element).all():
            raise InputError(f"`{self._label(element)}` cannot take all the values of what it is tied to. {_REMEDY}")

    def _check_same_prior(self, element: Element, form: Linear) -> None:
        (other, weight), *more = form.weights.items()
        cuts = [[t.name for t in self.declared.added_transforms(self.free[e.name])] for e in (element, other)]
        log_jacobian = 0.0 if self.free[element.name].is_discrete else np.log(abs(weight))
        for densities in () if more or cuts[0] != cuts[1] else (self._when_tied, self._when_alone):
            ours, theirs = (_column(densities[e.name], e) for e in (element, other))
            if np.isfinite(theirs).any():
                if np.allclose(ours + log_jacobian, theirs, rtol=1e-9, atol=1e-7):
                    return
                break
        labels = " and ".join(f"`{self._label(e)}`" for e in sorted([element, *form.weights]))
        raise InputError(
            f"The priors of {labels} do not agree under this equality, so the answer would depend on which of them "
            "is kept. Give them the same prior by `with_prior`, or write the null model and use `compare`."
        )


def _column(rows: Array, element: Element) -> Array:
    return rows.reshape(len(rows), -1)[:, element.position]
