"""The evidence of a model whose prior is cut to where some inequalities hold, and renormalised."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesproof.analysis import integration
from bayesproof.analysis.counting import counted_integral
from bayesproof.analysis.sampling import converge
from bayesproof.bridge.estimator import Options
from bayesproof.conjugate.distributions import interval_mass
from bayesproof.errors import InputError, NotConjugateError, UnsupportedModelError
from bayesproof.graph.audit import Audit, prior_terms
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import prior_distribution
from bayesproof.graph.editing import started_at
from bayesproof.graph.effects import with_random_scales
from bayesproof.graph.linear import Element, Linear, linear_forms, variables_in
from bayesproof.graph.nuts import Settings
from bayesproof.graph.probes import from_prior
from bayesproof.graph.recognition import recognise
from bayesproof.graph.regions import Inequality, Region, onto_region
from bayesproof.graph.statements import Margin
from bayesproof.inputs import Array
from bayesproof.results import Evidence

_LEAST_MASS = 1e-280
_PILOT = Settings(draws=200, chains=2)


class Restriction:
    """Inequalities that cannot hold are refused on construction, before anything is fitted."""

    def __init__(self, declared: Declared, audited: Audit, margins: Sequence[Margin]) -> None:
        self.declared = declared
        self.audited = audited
        self.margins = margins
        self.names: set[str] = set()
        pairs: list[Inequality | None] = []
        for margin in margins:
            forms = linear_forms(declared, margin.graph)
            if forms is None:
                self.names.update(variables_in(declared, margin.graph))
                pairs.append(None)
            for form in forms or ():
                if np.isnan(form.constant) or not np.isfinite(list(form.weights.values())).all():
                    raise InputError("An inequality must have finite numbers.")
                if form.weights:
                    self.names.update(element.name for element in form.weights)
                    pairs.append(_as_pair(form))
                elif form.constant < 0 or (form.constant == 0 and margin.is_strict):
                    raise InputError("One of its inequalities can never hold, given the rest of it.")
        if any(free.is_discrete and free.name in self.names for free in declared.free):
            raise InputError("It bounds a discrete variable. Give that the restricted prior and use `compare`.")
        self.inequalities = [pair for pair in pairs if pair]
        region = Region.of(declared, self.inequalities) if self.inequalities else None
        self.is_simple = all(pairs)
        self.region = region if self.is_simple else None

    def evidence(self, whole: Evidence, options: Options, rng: np.random.Generator) -> Evidence:
        """The whole model's evidence, times the region's posterior mass over its prior mass."""
        if not self.names or whole.log_evidence == -np.inf:
            return whole
        # A statement holds in some labellings and not in others, and chains would see only one of them.
        if ambiguous := self.names.intersection(whole.diagnostics.get("relabelled", ())):
            raise UnsupportedModelError(
                f"The labels or sign of `{min(ambiguous)}` can be exchanged, exactly or nearly, so a statement about "
                "it holds in some modes and not in others. Fix a labelling with "
                "`transform=pm.distributions.transforms.ordered`, or a sign with a positive prior; or give it a "
                "truncated prior and use `compare`."
            )
        if self.is_simple and whole.method == "exact" and (ratio := self._exact_ratio()) is not None:
            return replace(whole, log_evidence=whole.log_evidence + ratio)
        prior = prior_terms(self.declared, [*self.audited.unnormalised, *self.names])
        above, below = (self._integral(terms, options, rng) for terms in (None, prior))
        return replace(
            above,
            log_evidence=above.log_evidence - below.log_evidence,
            se=float(np.hypot(above.se, below.se)),
            notes=tuple(dict.fromkeys([*self.audited.notes, *above.notes, *below.notes])),
            data=whole.data,
        )

    def _exact_ratio(self) -> float | None:
        element, *others = {side for pair in self.inequalities for side in pair if isinstance(side, Element)}
        free = next(f for f in self.declared.free if f.name == element.name)
        prior = None if others else prior_distribution(self.declared, free)
        with suppress(NotConjugateError):
            posterior = recognise(self.declared).posterior[free.name]
            if prior is not None and hasattr(posterior, "cdf"):
                low = max((less for less, _ in self.inequalities if isinstance(less, float)), default=-np.inf)
                high = min((more for _, more in self.inequalities if isinstance(more, float)), default=np.inf)
                after, before, first, last = (
                    np.broadcast_to(values, free.shape).flat[element.position]
                    for values in (*(interval_mass(d, low, high) for d in (posterior, prior)), *posterior.support())
                )
                if before > _LEAST_MASS and (high <= first or last <= low):
                    return -np.inf
                return float(np.log(after / before)) if min(after, before) > _LEAST_MASS else None
        return None

    def _integral(self, terms: set[str] | None, options: Options, rng: np.random.Generator) -> Evidence:
        """Of the named terms, or of all, over the region."""
        region, plain = self.region, Density.of(self.declared, terms, self.audited.constants)
        # An effect that is mapped onto a region could no longer be non-centred, and its funnel would stay.
        is_effect = not self.names.isdisjoint(free.name for free in with_random_scales(plain))
        if region is None or (is_effect and plain.compiled.has_gradient):
            return counted_integral(self.declared, self.margins, terms, self.audited.constants, options, rng)
        centre, spread = _location(plain, terms is None, rng)
        point = self.declared.constrain(region.nearest(centre, spread)[None])
        declared = Declared(started_at(self.declared.model, {name: rows[0] for name, rows in point.items()}))
        whole = Density.of(declared, terms, self.audited.constants)
        density = whole.restricted(partial(onto_region, region=region, spread=spread))
        return integration.by_bridge(density, None, options, rng, is_whole=False).evidence


def _as_pair(form: Linear) -> Inequality | None:
    """That the form is positive, as a bound on one element or an order of two, if it is either."""
    (element, weight), *others = form.weights.items()
    solved = form.solved_for(element)
    if others and (solved.constant or list(solved.weights.values()) != [1.0]):
        return None
    limit = others[0][0] if others else solved.constant
    return (limit, element) if weight > 0 else (element, limit)


def _location(density: Density, has_data: bool, rng: np.random.Generator) -> tuple[Array, Array]:
    """A typical row of the model's unconstrained values under the density, and their spreads, roughly."""
    run = converge(density, _PILOT, rng, progressbar=False, retry=False) if has_data else None
    rows = from_prior(density.declared, rng, _PILOT.draws) if run is None else run.density.to_model(run.rows)
    rows = np.where(np.isfinite(rows), rows, density.declared.start)
    low, centre, high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0, method="nearest")
    return centre, np.where(high > low, (high - low) / 2, 1.0)
