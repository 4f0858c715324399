"""Bayes factors for statements about a model's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesproof import inputs
from bayesproof.analysis.comparison import Comparison, prior_weights
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.restriction import Restriction
from bayesproof.bridge.estimator import Options
from bayesproof.errors import ImproperPriorError, InputError, naming
from bayesproof.graph import editing, ties
from bayesproof.graph.audit import Audit, audit, prior_terms
from bayesproof.graph.dataset import describe_data
from bayesproof.graph.declared import Declared
from bayesproof.graph.faults import explain_impossible
from bayesproof.graph.linear import always_equal, variables_in
from bayesproof.graph.statements import read
from bayesproof.graph.variables import family
from bayesproof.results import Evidence

UNRESTRICTED = "unrestricted"


def hypotheses(
    model: Any,
    *statements: str,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Weigh statements about parameters against each other, or one against the model as it is.

    A statement is a point ("theta == 0.5"), a tie ("a == b"), a bound ("theta > 0.5"), an interval
    ("-0.1 < delta < 0.1") or an order ("mu[0] < mu[1] < mu['placebo']"), or several joined by "and".
    Tied parameters become one, with the prior that they share. An inequality then cuts the prior and
    renormalises it. The name "unrestricted" is the model itself. Improper priors on other variables
    cancel, and leave Bayes factors without evidences.
    """
    is_text = all(isinstance(statement, str) for statement in statements)
    names = list(dict.fromkeys([*statements, UNRESTRICTED] if len(statements) == 1 else statements)) if is_text else []
    if len(names) < 2:
        raise InputError('Give at least one statement, each as a string of its own, such as "theta > 0.5".')
    declared = Declared(editing.snapshot(model))
    weights = prior_weights(names, prior)
    rng = inputs.generator(random_seed)
    options = Options(progressbar=progressbar)
    improper = tuple(f.name for f in declared.free if family(f.rv) in ("Flat", "HalfFlat"))
    read_all = {name: _read(declared, name, potentials or {}, improper) for name in names}
    wholes: dict[str, Evidence] = {}
    evidences = {}
    for name, (key, restriction) in read_all.items():
        with naming(f"Statement {name!r}"):
            if key not in wholes:
                wholes[key] = _whole(restriction.declared, restriction.audited, options, rng)
            evidences[name] = restriction.evidence(wholes[key], options, rng)
    if all(evidence.log_evidence == -np.inf for evidence in evidences.values()):
        raise explain_impossible(declared) or InputError("The data are impossible under every one of the statements.")
    return Comparison(evidences, dict(zip(names, weights.tolist(), strict=True)), improper)


def _read(
    declared: Declared, text: str, potentials: Mapping[str, str], improper: tuple[str, ...]
) -> tuple[str, Restriction]:
    """The inequalities, on the model in which the equalities hold; and a key that is the same for the same model."""
    if text == UNRESTRICTED:
        return repr([]), Restriction(declared, audit(declared, potentials, improper), [])
    statement = read(declared, text)
    with naming(f"Statement {text!r}"):
        _refuse_improper(prior_terms(declared, variables_in(declared, *statement.graphs)).intersection(improper))
        solved = ties.solve(declared, statement.differences, [margin.graph for margin in statement.margins])
        roles = dict(potentials)
        if solved:
            declared, new_roles = editing.assigned(declared, solved, keep=statement.names)
            roles |= new_roles
            _refuse_improper(set(improper).difference(declared.natural))
            statement = read(declared, text)
        key = repr([(element, form.constant, sorted(form.weights.items())) for element, form in solved.items()])
        return key, Restriction(declared, audit(declared, roles, improper), statement.margins)


def _refuse_improper(names: set[str]) -> None:
    if names:
        raise ImproperPriorError(
            f"`{min(names)}` has an improper prior, so no statement that rests on it has a Bayes factor."
        )


def _whole(declared: Declared, audited: Audit, options: Options, rng: np.random.Generator) -> Evidence:
    likelihood = [o.name for o in declared.observed] + [
        name for name in declared.potentials if audited.roles[name] == "likelihood"
    ]
    for name in likelihood:
        if always_equal(declared, declared.natural_terms[name], -np.inf).any():
            note = f"The data of `{name}` are impossible under this statement."
            return Evidence(-np.inf, 0.0, "exact", notes=(note,), data=describe_data(declared, audited))
    return evidence_of(declared, audited, None, "auto", options, rng)
