"""The integral over a region of any shape: that of the whole density, times the share of its draws in the region.

Where few draws get there, a penalty on all that is outside drives them in. It leaves the inside as it was.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import getitem

import numpy as np

from bayesproof import chains
from bayesproof.analysis import integration
from bayesproof.analysis.sampling import Run, converge
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.partition import MAX_DOUBT
from bayesproof.errors import UnreliableEstimateError
from bayesproof.graph.certificate import with_fallback
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.editing import with_penalty
from bayesproof.graph.interpret import Evaluation, evaluate_rows
from bayesproof.graph.nuts import Settings
from bayesproof.graph.statements import Margin
from bayesproof.inputs import Array
from bayesproof.results import Evidence

_PILOT, _COUNT = Settings(draws=200, chains=2, maxdepth=8), Settings(draws=10_000)
_ENOUGH_SHARE, _MIN_HITS = 0.1, 50
#: Each round makes the penalty at least this many times as steep.
_ROUNDS, _STEEPER = 7, 3
_NEARER = 0.8
_ROUNDING = 1e-14
_REMEDY = "State it as bounds on, or an order among, free variables whose priors have fixed scales."


def counted_integral(
    declared: Declared,
    margins: Sequence[Margin],
    terms: set[str] | None,
    constants: Mapping[str, float],
    options: Options,
    rng: np.random.Generator,
) -> Evidence:
    """Of the named terms, or of all, over where every margin is positive."""
    plain = Density.of(declared, terms, constants)
    count = partial(_counted, declared=declared, margins=margins, options=options, rng=rng)
    if (driven := _driven_in(plain, margins, constants, rng)) is not None:
        # A region in several pieces makes as many modes, and may still be counted as it was.
        with suppress(UnreliableEstimateError):
            return with_fallback(driven, count)
    return with_fallback(plain, count)


def _driven_in(
    plain: Density, margins: Sequence[Margin], constants: Mapping[str, float], rng: np.random.Generator
) -> Density | None:
    """With a penalty that is steep enough; None if it needs none, or none is."""
    declared, density = plain.declared, plain
    widths = [np.array(np.inf)] * len(margins)
    shortfall = np.inf
    for _ in range(_ROUNDS):
        pilot = converge(density, _PILOT, rng, progressbar=False, retry=False)
        if pilot is None:
            break
        values = _values(declared, margins, pilot)
        if _holds(margins, values).mean() > _ENOUGH_SHARE:
            return None if density is plain else density
        # Draws that a steeper penalty brings no nearer have nowhere to go.
        shortfall, before = -sum(float(np.minimum(x, 0).sum()) for x in values), shortfall
        if not 0 < shortfall < _NEARER * before:
            break
        widths = [np.fmin(width / _STEEPER, _width_inside(x)) for width, x in zip(widths, values, strict=True)]
        model, name = with_penalty(declared, [margin.graph for margin in margins], widths)
        density = Density.of(Declared(model), {*plain.terms, name}, constants)
    return None


def _values(declared: Declared, margins: Sequence[Margin], run: Run) -> list[Array]:
    points = run.density.declared.constrain(run.density.to_model(run.rows))
    rows = {variable: points[name] for name, variable in declared.natural.items()}
    graphs = [margin.graph for margin in margins]
    values, sizes = (evaluate_rows(graphs, declared.given, rows, read) for read in (getitem, Evaluation.magnitude))
    # Weights that sum to one, say, do so only to rounding, which must not decide a statement about their sum.
    return [x * ~(np.abs(x) < _ROUNDING * size).all(0) for x, size in zip(values, sizes, strict=True)]


def _holds(margins: Sequence[Margin], values: list[Array]) -> Array:
    each = (x > 0 if margin.is_strict else x >= 0 for margin, x in zip(margins, values, strict=True))
    return np.all([holds.reshape(len(holds), -1).all(1) for holds in each], axis=0)


def _width_inside(values: Array) -> Array:
    """Far in a normal's tail, the mass beyond a bound lies within spread / z of it."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    spread = np.where(high > low, (high - low) / 2, 1.0)
    return spread / (1 + np.maximum(-centre, 0) / spread)


def _counted(
    density: Density, declared: Declared, margins: Sequence[Margin], options: Options, rng: np.random.Generator
) -> Evidence:
    run = converge(density, _COUNT, rng, options.progressbar)
    if run is None or run.mixing_fault or run.folded.notes:
        raise UnreliableEstimateError(
            f"This statement needs well-mixed NUTS draws with one labelling, and the model gives none. {_REMEDY}"
        )
    hits = _holds(margins, _values(declared, margins, run)).reshape(run.draws.shape[:2])
    if hits.mean() * chains.ess(hits) < _MIN_HITS:
        raise UnreliableEstimateError(f"Only {hits.sum()} of {hits.size:,} draws satisfy the statement. {_REMEDY}")
    # The count's error is the larger, so a short bridge will do.
    thinned = integration.Draws(run.density, run.draws[:, ::10])
    whole = integration.bridge_draws(thinned, replace(options, effort=0.3), rng).evidence
    # The draws say nothing of a mode that they missed, nor of a funnel's neck.
    missed = whole.diagnostics.get("missed_mass", 0.0)
    if missed > MAX_DOUBT * hits.mean():
        raise UnreliableEstimateError(
            f"This statement needs draws from every mode, and the chains missed one. {_REMEDY}"
        )
    unseen = missed + whole.diagnostics.get("funnel_mass", 0.0) + 1 / hits.size
    se = float(np.hypot(whole.se, np.hypot(chains.mcse(hits), unseen) / hits.mean()))
    return Evidence(whole.log_evidence + float(np.log(hits.mean())), se, "counted draws", notes=whole.notes)
