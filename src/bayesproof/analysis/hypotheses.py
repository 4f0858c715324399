"""Bayes factors for statements about a model's parameters."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof import chains, inputs
from bayesproof.analysis import integration
from bayesproof.analysis.comparison import Comparison, prior_weights
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.sampling import converge
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.partition import MAX_DOUBT
from bayesproof.conjugate.distributions import interval_mass
from bayesproof.errors import (
    ImproperPriorError,
    InputError,
    NotConjugateError,
    UnreliableEstimateError,
    UnsupportedModelError,
)
from bayesproof.graph import editing, regions
from bayesproof.graph.audit import Audit, audit, prior_terms
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import prior_distribution
from bayesproof.graph.interpret import evaluate_rows
from bayesproof.graph.nuts import Settings
from bayesproof.graph.recognition import recognise
from bayesproof.graph.regions import Element, Inequality
from bayesproof.graph.variables import family
from bayesproof.results import Evidence

UNRESTRICTED = "unrestricted"
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_MIN_HITS = 50


def hypotheses(
    model: Any,
    *statements: str,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Weigh statements about parameters against each other, or one against the model as it is.

    A statement is a point ("theta == 0.5", "a == b"), a bound ("theta > 0.5"), an interval
    ("-0.1 < delta < 0.1") or an order ("mu[0] < mu[1] < mu[2]"), or several joined by "and". An
    inequality cuts the prior and renormalises it. The name "unrestricted" is the model itself.
    Improper priors on other variables cancel, and leave Bayes factors without evidences.
    """
    is_text = all(isinstance(statement, str) for statement in statements)
    names = list(dict.fromkeys([*statements, UNRESTRICTED] if len(statements) == 1 else statements)) if is_text else []
    if len(names) < 2:
        raise InputError('Give at least one statement, each as a string of its own, such as "theta > 0.5".')
    declared, weights, rng = Declared(model), prior_weights(names, prior), inputs.generator(random_seed)
    improper = tuple(f.name for f in declared.free if family(f.rv) in ("Flat", "HalfFlat"))
    parsed = {name: _parse(declared, name) for name in names}
    for statement in parsed.values():
        if tangled := prior_terms(declared, [f.name for f in statement.variables(declared)]).intersection(improper):
            raise ImproperPriorError(
                f"`{min(tangled)}` has an improper prior, so no statement that rests on it has a Bayes factor."
            )
    options, evidences, wholes = Options(progressbar=progressbar), {}, {}
    for name, statement in parsed.items():
        fixed = _fix(declared, statement.equalities)
        audited, key = audit(fixed, potentials, improper), tuple(map(ast.dump, sum(statement.equalities, ())))
        if key not in wholes:
            wholes[key] = evidence_of(fixed, audited, None, "auto", options, rng)
        evidences[name] = (
            _restrict(fixed, audited, statement.inequalities, wholes[key], options, rng)
            if statement.inequalities
            else wholes[key]
        )
    return Comparison(evidences, dict(zip(names, weights.tolist(), strict=True)), improper)


type _Pair = tuple[ast.expr, ast.expr]


@dataclass(frozen=True)
class _Statement:
    equalities: list[_Pair]
    inequalities: list[_Pair]

    def variables(self, declared: Declared) -> list[Any]:
        return declared.used_by(
            *(_graph(declared, side) for pair in self.equalities + self.inequalities for side in pair)
        )


def _parse(declared: Declared, text: str) -> _Statement:
    """The text is read as data; nothing in it is run."""
    statement = _Statement([], [])
    if text == UNRESTRICTED:
        return statement
    source, odd = (
        text,
        sorted((f.name for f in declared.free if not f.name.isidentifier()), key=len, reverse=True),
    )
    for index, name in enumerate(odd):
        source = source.replace(name, f"_name{index}_")
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except SyntaxError:
        tree = ast.Constant(None)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = {f"_name{index}_": name for index, name in enumerate(odd)}.get(node.id, node.id)
    for part in tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]:
        if not isinstance(part, ast.Compare) or not all(
            isinstance(op, ast.Eq | ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in part.ops
        ):
            raise InputError(f'{text!r} is not a statement such as "theta == 0.5", "a < b < c" or "0 < x and x < y".')
        for op, (left, right) in zip(part.ops, pairwise([part.left, *part.comparators]), strict=True):
            if any(
                f.is_discrete for f in declared.used_by(_graph(declared, left), _graph(declared, right))
            ) and not isinstance(op, ast.Eq):
                raise InputError(
                    f"{text!r} bounds a discrete variable. Give it the restricted prior and use `compare`."
                )
            (statement.equalities if isinstance(op, ast.Eq) else statement.inequalities).append(
                (right, left) if isinstance(op, ast.Gt | ast.GtE) else (left, right)
            )
    return statement


def _number(node: ast.expr) -> float | None:
    with suppress(InputError):
        return float(_evaluate(node, None))
    return None


def _evaluate(node: ast.expr, look_up: Callable[[str], Variable] | None) -> Any:
    match node:
        case ast.Constant(value=int() | float() as value):
            return np.float64(value)
        case ast.UnaryOp(op=ast.USub()):
            return -_evaluate(node.operand, look_up)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            return _ARITHMETIC[type(node.op)](_evaluate(node.left, look_up), _evaluate(node.right, look_up))
        case ast.Name() if look_up:
            return look_up(node.id)
        case ast.Subscript(value=ast.Name(id=name)) if look_up:
            return look_up(name)[_index(node)]
    raise InputError(f"{ast.unparse(node)!r} is not a number, a variable, an element of one, or arithmetic on those.")


def _index(node: ast.Subscript) -> tuple[int, ...]:
    numbers = [_number(part) for part in (node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])]
    if not all(number is not None and number.is_integer() for number in numbers):
        raise InputError(f"{ast.unparse(node)!r} must be indexed by whole numbers.")
    return tuple(int(number) for number in numbers if number is not None)


def _graph(declared: Declared, node: ast.expr) -> Variable:
    _element(declared, node)
    return pt.as_tensor(
        _evaluate(
            node,
            lambda name: (
                declared.deterministics[name] if name in declared.deterministics else editing.find(declared, name).rv
            ),
        )
    )


def _element(declared: Declared, node: ast.expr) -> Element | None:
    """A free variable or a part of one, if that is what the node is."""
    name, index = (node.value, _index(node)) if isinstance(node, ast.Subscript) else (node, ())
    if not isinstance(name, ast.Name) or name.id in declared.deterministics:
        return None
    free = editing.find(declared, name.id)
    if len(index) > len(free.shape) or not all(-n <= i < n for i, n in zip(index, free.shape, strict=False)):
        raise InputError(f"{ast.unparse(node)!r} is outside `{free.name}`, which has shape {free.shape}.")
    return Element(free, tuple(i % n for i, n in zip(index, free.shape, strict=False)))


def _fix(declared: Declared, equalities: list[_Pair]) -> Declared:
    """In `a == b == c`, each later one takes the value of the first; a number gives its value to all."""
    assignments: list[_Pair] = []
    for left, right in equalities:
        source = next((value for target, value in assignments if ast.dump(target) == ast.dump(left)), left)
        if _element(declared, right) is None:
            assignments = [(t, right if ast.dump(v) == ast.dump(source) else v) for t, v in assignments] + [
                (source, right)
            ]
        else:
            assignments.append((right, source))
    for target, value in assignments:
        element, number = _element(declared, target), _number(value)
        if element is None:
            raise InputError(
                f"One side of an equality must be a free variable or an element of one, not {ast.unparse(target)!r}."
            )
        free = element.free
        if element.index and (free.rv.owner.op.ndim_supp or declared.added_transforms(free)):
            raise InputError(
                f"The elements of `{free.name}` are tied together, so one cannot be fixed alone. "
                "Write the null model and use `compare`."
            )
        if number is not None and not element.index:
            declared = Declared(editing.with_prior(declared.model, {free.name: number}))
            continue

        declared = Declared(editing.rewired(declared, free, partial(_assigned, element, value)))
    return declared


def _assigned(element: Element, value: ast.expr, look_up: Callable[[str], Variable]) -> Variable:
    whole, new = look_up(element.free.name), _evaluate(value, look_up)
    return pt.set_subtensor(whole[element.index], new) if element.index else pt.broadcast_to(new, element.free.shape)


def _restrict(
    declared: Declared,
    audited: Audit,
    pairs: list[_Pair],
    whole: Evidence,
    options: Options,
    rng: np.random.Generator,
) -> Evidence:
    """The whole model's evidence, times the region's posterior mass over its prior mass."""
    sides = [
        [_number(side) if _element(declared, side) is None else _element(declared, side) for side in pair]
        for pair in pairs
    ]
    is_simple = all(
        isinstance(side, float) or (isinstance(side, Element) and len(side.index) == len(side.free.shape))
        for pair in sides
        for side in pair
    ) and not any(all(isinstance(side, float) for side in pair) for pair in sides)
    inequalities: list[Inequality] = [(a, b) for a, b in sides if a is not None and b is not None]
    named = [f.name for f in _Statement([], pairs).variables(declared)]
    # A statement holds in some labellings and not in others, and chains would see only one of them.
    if ambiguous := [name for name in named if name in whole.diagnostics.get("relabelled", ())]:
        raise UnsupportedModelError(
            f"The labels or sign of `{ambiguous[0]}` can be exchanged, so a statement about it has no one meaning. "
            "Fix a labelling with `transform=pm.distributions.transforms.ordered`, or a sign with a positive prior."
        )
    names = prior_terms(declared, [*audited.unnormalised, *named])
    posterior, prior = (
        Density.of(declared, constants=audited.constants),
        Density.of(declared, names, audited.constants),
    )
    if is_simple and whole.method == "exact" and (ratio := _exact_ratio(declared, inequalities)) is not None:
        return replace(whole, log_evidence=whole.log_evidence + ratio)
    if is_simple and regions.can_restrict(declared, inequalities):
        above, below = (
            integration.by_bridge(regions.restricted(d, inequalities), None, options, rng, is_whole=False).evidence
            for d in (posterior, prior)
        )
        return replace(
            above,
            log_evidence=above.log_evidence - below.log_evidence,
            se=float(np.hypot(above.se, below.se)),
            data=whole.data,
        )
    (inside, first), (before, second) = (_counted_mass(density, pairs, options, rng) for density in (posterior, prior))
    se = float(np.linalg.norm([whole.se, first, second]))
    return Evidence(whole.log_evidence + inside - before, se, "counted draws", data=whole.data)


def _exact_ratio(declared: Declared, inequalities: list[Inequality]) -> float | None:
    elements = {side for pair in inequalities for side in pair if isinstance(side, Element)}
    element = elements.pop()
    prior = None if elements else prior_distribution(declared, element.free)
    with suppress(NotConjugateError):
        posterior = recognise(declared).posterior[element.free.name]
        if prior is not None and hasattr(posterior, "cdf"):
            low = max((less for less, _ in inequalities if isinstance(less, float)), default=-np.inf)
            high = min((more for _, more in inequalities if isinstance(more, float)), default=np.inf)
            masses = [
                np.broadcast_to(interval_mass(d, low, high), element.free.shape)[element.index]
                for d in (posterior, prior)
            ]
            return float(np.log(masses[0] / masses[1])) if min(masses) > 1e-280 else None
    return None


def _counted_mass(
    density: Density, pairs: list[_Pair], options: Options, rng: np.random.Generator
) -> tuple[float, float]:
    """For statements about derived quantities: the log share of draws that satisfy them, and its error."""
    declared = density.declared
    run = converge(density, Settings(draws=10_000), rng, options.progressbar)
    if run is None or run.mixing_fault or run.folded.notes:
        raise UnreliableEstimateError(
            "This statement needs well-mixed NUTS draws with one labelling, and the model gives none."
        )
    # The bridge is run only for its search for other modes.
    thinned = integration.Draws(run.density, run.draws[:, ::10])
    missed = integration.bridge_draws(thinned, Options(effort=0.1), rng).evidence.diagnostics.get("missed_mass", 0.0)
    (holds,) = declared.in_values(
        [pt.all([pt.all(_graph(declared, less) < _graph(declared, more)) for less, more in pairs])]
    )
    values = run.density.to_model(run.draws.reshape(-1, run.draws.shape[-1]))
    hits = evaluate_rows([holds], declared.given, declared.split(values))[0].reshape(run.draws.shape[:2])
    if hits.mean() * chains.ess(hits) < _MIN_HITS:
        raise UnreliableEstimateError(
            f"Only {hits.sum()} of {hits.size:,} draws satisfy the statement. To go far into a tail, "
            "state it as bounds on, "
            "or an order among, free variables."
        )
    if missed > MAX_DOUBT * hits.mean():
        raise UnreliableEstimateError(
            "This statement needs draws from every mode, and the chains missed one. State it as bounds on, or an "
            "order among, free variables."
        )
    return float(np.log(hits.mean())), float(np.hypot(chains.mcse(hits), 1 / hits.size + missed) / hits.mean())
