"""A Bambi model as a PyMC model whose names mean what Bambi's own summaries mean by them.

Bambi centres the predictors, samples the intercept of that regression, and reports it shifted back under the same
name. Here the sampled one is `Intercept_centered`, and `Intercept` is a Deterministic.
"""

from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof.graph.draft import Draft, Entry, twin
from bayesproof.graph.variables import family


def from_bambi(model: Any) -> Any:
    """Any other model is returned as it is."""
    if not type(model).__module__.startswith("bambi."):
        return model
    if not model.built:
        model.build()
    plain = model.backend.model
    draft = Draft(plain)
    for part in model.backend.distributional_components.values():
        if part.design_matrix_without_intercept is None:
            continue
        terms = [part.component.intercept_term, *part.component.common_terms.values()]
        intercept, *slopes = (plain[term.alias or term.name] for term in terms)
        rows = [slope if slope.ndim > intercept.ndim else slope[None] for slope in slopes]
        shift = pt.dot(part.design_matrix_without_intercept.mean(0).astype(float), pt.concatenate(rows))
        _uncentre(draft, intercept.name, shift)
    return draft.build()


def _uncentre(draft: Draft, name: str, shift: Variable) -> None:
    old = draft.entries[name]
    sampled = twin(old.variable)
    if family(sampled) == "Flat":
        # A shift leaves this prior as it is, and `shared_improper` must find it under the user's name.
        draft.redefine(name, "deterministic", sampled + shift)
        draft.entries[name] = Entry("free", sampled, old.dims)
        return
    # The difference of these two, in this order, is how `shift_of` finds the shift again.
    reported = old.variable - shift
    reported.tag.is_intercept = True
    draft.entries[name] = Entry("deterministic", reported, old.dims)
    draft.add(f"{name}_centered", old)


def intercepts(model: Any) -> dict[str, str]:
    """The name of each reported intercept, by that of the free variable which is its centred form."""
    marked = [d for d in model.deterministics if getattr(d.tag, "is_intercept", False)]
    return {d.owner.inputs[0].name: d.name for d in marked if d.owner.inputs[0] in model.free_RVs}


def shift_of(intercept: Variable) -> Variable:
    """The centred intercept less the reported one."""
    return intercept.owner.inputs[1]
