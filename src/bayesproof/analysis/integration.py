"""The integral of a model's density, or of a part of it, by bridge sampling or by quadrature."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesproof.analysis.exact_fits import refuse_if_fitted_exactly
from bayesproof.analysis.heavy_tails import checked_for_ties
from bayesproof.analysis.sampling import SHORT_DEPTH, converge, prepared, sample_by_pymc, smoothed
from bayesproof.bridge import estimator, quadrature
from bayesproof.bridge.checks import MissingMassError
from bayesproof.bridge.descent import FunnelError
from bayesproof.bridge.modes import Far
from bayesproof.bridge.partition import MissedModeError, bridge_all_modes
from bayesproof.bridge.target import Target
from bayesproof.bridge.tempering import covering, temper
from bayesproof.display import progress
from bayesproof.errors import (
    BadDrawsError,
    InputError,
    InvalidDensityError,
    MismatchError,
    UnreliableEstimateError,
    UnsupportedModelError,
)
from bayesproof.graph import symmetry
from bayesproof.graph.branches import may_jump
from bayesproof.graph.certificate import certify, certify_at, mismatch, watched, with_fallback
from bayesproof.graph.density import Density
from bayesproof.graph.draws import Trace
from bayesproof.graph.faults import explain_impossible, invalid_terms
from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.nuts import Settings
from bayesproof.graph.overflow import refuse_if_cut_by_overflow
from bayesproof.graph.power_tails import with_short_tails
from bayesproof.graph.predictive import with_summed_drawn
from bayesproof.graph.probes import from_prior
from bayesproof.graph.rounding import EXACT, cancellation
from bayesproof.graph.scales import rescaled
from bayesproof.inputs import Array
from bayesproof.results import Evidence

#: With `target_se`, chains are lengthened up to this many draws.
MAX_DRAWS = 64_000
#: Past this many parameters, a few thousand particles no longer weigh modes reliably.
MAX_TEMPERED = 30
_JUMP_PILOT = Settings(draws=50, chains=4, tune=150, maxdepth=SHORT_DEPTH)


@dataclass(frozen=True)
class Integral:
    evidence: Evidence
    #: Rows of the model's unconstrained values that are typical of the integrand.
    typical: Array


@dataclass(frozen=True)
class Draws:
    """(chain, draw, parameter) draws in the coordinates of `density`, and the sampler's work for them."""

    density: Density
    points: Array
    steps: float | None = None
    #: Whether NUTS stalls on this density, so that more draws are better made by tempering.
    stalls: bool = False

    @property
    def rows(self) -> Array:
        return self.points.reshape(-1, self.points.shape[-1])

    @cached_property
    def folded(self) -> symmetry.Folding:
        return symmetry.fold(self.density, self.points)


@contextmanager
def _certified(density: Density, target: Target, typical: Array) -> Iterator[Target]:
    """The target to integrate. Wherever that finds it NaN or +inf, the model itself is asked."""
    certify(density, typical)
    refuse_if_cut_by_overflow(density, typical)
    target, invalid = watched(target)
    try:
        yield target
    except InvalidDensityError as error:
        if error.point is not None:
            values = density.to_model(error.point[None])
            if not (terms := ", ".join(f"`{name}`" for name in invalid_terms(density.declared, values[0]))):
                raise mismatch(density, "ours is NaN or +inf at a point where PyMC's is not", values[0]) from error
            error.args = (f"{error} The term at fault is {terms}{density.declared.place(values[0])}.",)
        raise
    if invalid:
        certify_at(density, np.array(invalid), typical)


def _scattered(density: Density, rng: np.random.Generator, count: int) -> Array:
    with np.errstate(all="ignore"):
        return density.from_model(from_prior(density.declared, rng, count))


def without_parameters(plain: Density) -> Integral:
    def integrate(density: Density) -> Integral:
        if density.free:
            return _bridge(density, None, estimator.Options(), np.random.default_rng(0), is_whole=False)
        declared, nothing = density.declared, np.empty((1, 0))
        value = float(density.evaluate(nothing)[0])
        if not np.isfinite(value):
            raise explain_impossible(declared) or InputError(f"The model's log density is {value}.")
        certify(density, nothing)
        error = cancellation(density.stable_output, Evaluation(declared.given))
        evidence = Evidence(value, error * (error > EXACT), "exact", notes=density.changes)
        estimator.refuse_if_rounded(error, evidence)
        return Integral(evidence, declared.start[None])

    return with_fallback(plain, integrate)


def by_quadrature(plain: Density, target_se: float | None) -> tuple[Integral, Array]:
    """Also the posterior weight of each of the integral's `typical` rows."""
    refuse_if_fitted_exactly(plain)
    integral, weights = with_fallback(plain, partial(_on_a_grid, target_se=target_se))
    return _checked_for_ties(plain, integral), weights


def _checked_for_ties(plain: Density, integral: Integral) -> Integral:
    return replace(integral, evidence=checked_for_ties(plain, integral.evidence, integral.typical[0]))


def _on_a_grid(density: Density, target_se: float | None) -> tuple[Integral, Array]:
    quadrature.refuse_if_too_large(len(density.columns))
    if unsummed := [f.name for f in density.free if f.is_discrete]:
        raise InputError(f'`{unsummed[0]}` is discrete, with too many values to sum. Use method="bridge".')
    density, rng = prepared(density), np.random.default_rng(0)
    near = density.starts(rng, 8)
    far = near.mean(0) + np.geomspace(2, 100, 24)[:, None] * rng.standard_normal((24, near.shape[1]))
    spread = _scattered(density, rng, 8)
    starts = np.vstack([near, far, spread[np.isfinite(spread).all(1)]])
    folded = symmetry.wrap(density, near)
    starts = folded.fold(starts)
    with _certified(density, folded.target, near) as target:
        evidence, grid = quadrature.integrate(target, starts[np.isfinite(target.evaluate(starts)[0])], target_se)
    certify(density, rng.choice(grid.points, 100, p=grid.weights / grid.weights.sum()))
    order = np.argsort(-grid.weights)
    return Integral(replace(evidence, notes=density.changes), density.to_model(grid.points[order])), grid.weights[order]


def by_bridge(
    plain: Density,
    trace: Trace | None,
    options: estimator.Options,
    rng: np.random.Generator,
    is_whole: bool = True,
) -> Integral:
    """From the given draws, or from our own, which are redone if they are refused.

    A density that is not the whole model cannot be handed to PyMC's samplers.
    """
    refuse_if_fitted_exactly(plain)
    with progress("Integrating", options.progressbar):
        integral = with_fallback(plain, partial(_bridge, trace=trace, options=options, rng=rng, is_whole=is_whole))
    return _checked_for_ties(plain, integral)


def _bridge(
    plain: Density, trace: Trace | None, options: estimator.Options, rng: np.random.Generator, is_whole: bool
) -> Integral:
    estimator.refuse_if_too_large(len(plain.columns))
    options = replace(options, can_add_draws=True)
    if trace is not None:
        draws = read_draws(plain, trace, options, rng)
        integral = bridge_draws(draws, options, rng)
    else:
        draws = _sample(plain, Settings(), options, rng, is_whole, _stalls_at_jumps(plain, rng))
        try:
            integral = bridge_draws(draws, options, rng)
        except (FunnelError, InvalidDensityError, MismatchError):
            raise
        except MissedModeError as error:
            draws, integral = _weigh_modes(draws, error, options, rng)
        except UnreliableEstimateError:
            draws, integral = _sample_better(plain, options, rng, is_whole, draws.stalls)
    length = max(draws.points.shape[1], Settings.draws)
    while options.target_se and integral.evidence.se > options.target_se:
        length *= 4
        if length > MAX_DRAWS or length * len(plain.columns) > 2e7 or integral.evidence.se > 100 * options.target_se:
            raise UnreliableEstimateError(
                f"The standard error is {integral.evidence.se:.2g}, and `target_se` is out of reach within the cap of "
                f"{estimator.EFFORT_CAP} times the default effort and {MAX_DRAWS:,} draws a chain.",
                integral.evidence,
            )
        longer = _sample(plain, Settings(draws=length), options, rng, is_whole, draws.stalls)
        # The cap on the bridge's effort stays that of the first draws, or it would grow with the chains.
        integral = bridge_draws(replace(longer, steps=draws.steps), options, rng)
    return integral


def read_draws(plain: Density, trace: Trace, options: estimator.Options, rng: np.random.Generator) -> Draws:
    rows = trace.values.reshape(-1, trace.values.shape[-1])
    # The classic proposals are for reproducing R, which works in the declared coordinates.
    if options.proposal == "auto" and len(rows):
        density, points = smoothed(rescaled(plain, rows), rows)
        if (bent := with_short_tails(density, points)) is not density:
            density, points = bent, bent.from_model(rows)
    else:
        density, points = plain, plain.from_model(rows)
    for free in density.free:
        if free.is_discrete:
            points[:, density.slices[free]] += rng.uniform(-0.5, 0.5, points[:, density.slices[free]].shape)
    return Draws(density, points.reshape(*trace.values.shape[:2], points.shape[1]), trace.steps)


def with_all_labellings(plain: Density, trace: Trace, found: Evidence, rng: np.random.Generator) -> Array:
    """The (chain, draw, value) draws that gave this evidence, spread over any labellings or signs that it counted."""
    if "relabelled" not in found.diagnostics:
        return trace.values
    folded = read_draws(plain, trace, estimator.Options(), rng).folded
    if folded.spread is None:
        raise BadDrawsError("The draws lack labellings or signs that the evidence counts.", found)
    rows, _ = with_summed_drawn(plain.declared, plain.summed, folded.density.to_model(folded.spread(rng)), rng)
    return rows.reshape(trace.values.shape)


def _sample(
    plain: Density,
    settings: Settings,
    options: estimator.Options,
    rng: np.random.Generator,
    is_whole: bool,
    stalls: bool,
) -> Draws:
    run = None if stalls else converge(plain, settings, rng, options.progressbar)
    if run is not None:
        stalls = run.is_slow and len(plain.columns) <= MAX_TEMPERED
        if not (stalls and run.mixing_fault):
            steps = float(run.statistics["n_steps"].mean()) * settings.chains * (settings.draws + run.settings.tune)
            return Draws(run.density, run.draws, steps, stalls)
    if is_whole and not stalls:
        try:
            idata = sample_by_pymc(plain.declared, settings, rng, options.progressbar)
            return read_draws(plain, Trace.of(plain.declared, idata), options, rng)
        except UnsupportedModelError:
            # Our density keeps an index in range, where PyMC's does not.
            if len(plain.columns) > MAX_TEMPERED:
                raise
    starts = plain.starts(rng)
    scattered = Draws(plain, 5 * (starts - starts.mean(0))[None] + starts.mean(0), stalls=stalls)
    return _tempered(scattered, rng, from_the_prior=is_whole or stalls, settings=settings)


def _stalls_at_jumps(plain: Density, rng: np.random.Generator) -> bool:
    """No step is small enough for a jump, so NUTS shrinks it until each draw takes a thousand. Tempering does not."""
    if len(plain.columns) > MAX_TEMPERED or not may_jump(plain.declared):
        return False
    pilot = converge(plain, _JUMP_PILOT, rng, progressbar=False, retry=False)
    return pilot is None or pilot.is_slow


def _tempered(draws: Draws, rng: np.random.Generator, from_the_prior: bool, settings: Settings) -> Draws:
    """New draws that give each mode its due, from a normal that covers all the chains and is wider than they are."""
    first = _one_population(draws, rng, from_the_prior, settings)
    if (density := with_short_tails(first.density, first.rows)) is first.density:
        return first
    points = density.from_model(first.density.to_model(first.rows)).reshape(first.points.shape)
    return _one_population(replace(first, density=density, points=points), rng, from_the_prior, settings)


def _one_population(draws: Draws, rng: np.random.Generator, from_the_prior: bool, settings: Settings) -> Draws:
    rows = draws.folded.rows
    if from_the_prior:
        wide = _scattered(draws.folded.density, rng, len(rows))
        wide = draws.folded.fold(np.where(np.isfinite(wide), wide, rows))
        rows = np.vstack([rows, wide.clip(*np.quantile(wide, [0.05, 0.95], axis=0))])
    flow = covering(rows, 1 + min(0.5, 2 / np.sqrt(rows.shape[1])))
    points = temper(
        draws.folded.target, flow, runs=1, particles=settings.chains * settings.draws, moves=12, rng=rng
    ).draws[0]
    # Particles that share an ancestor are neighbours, and would look like a chain that drifts.
    shuffled = rng.permutation(points).reshape(settings.chains, settings.draws, -1)
    return replace(draws, density=draws.folded.density, points=shuffled)


def _sample_better(
    plain: Density, options: estimator.Options, rng: np.random.Generator, is_whole: bool, stalls: bool
) -> tuple[Draws, Integral]:
    """Longer chains cure slow mixing, and more of them find more modes; tempering then weighs those modes."""
    longer = Settings(draws=2500, chains=8, tune=1000, target_accept=0.9)
    draws = _sample(plain, longer, options, rng, is_whole, stalls)
    try:
        return draws, bridge_draws(draws, options, rng)
    except FunnelError:
        raise
    except BadDrawsError as error:
        return _weigh_modes(draws, error, options, rng)


def _weigh_modes(
    draws: Draws, refusal: BadDrawsError, options: estimator.Options, rng: np.random.Generator
) -> tuple[Draws, Integral]:
    """The last resort, for chains that stayed in different modes, or that missed some which could not be counted."""
    if draws.points.shape[-1] > MAX_TEMPERED or not np.abs(draws.points).max() < 1e15:
        raise refusal
    is_missed = isinstance(refusal, MissedModeError)
    try:
        tempered = _tempered(
            draws, rng, from_the_prior=is_missed or isinstance(refusal, MissingMassError), settings=Settings()
        )
        integral = bridge_draws(tempered, options, rng)
    except MissedModeError as error:
        if is_missed:
            raise refusal from error
        return _weigh_modes(draws, error, options, rng)
    except UnreliableEstimateError as error:
        if is_missed and not isinstance(error, MismatchError):
            raise refusal from error
        raise
    # A new search may not come upon a mode that the first one weighed.
    if isinstance(refusal, MissedModeError) and not refusal.is_met_by(integral.evidence):
        raise refusal
    note = "The chains did not give each mode its due, so the draws were made by tempering."
    return tempered, replace(integral, evidence=replace(integral.evidence, notes=(*integral.evidence.notes, note)))


def bridge_draws(draws: Draws, options: estimator.Options, rng: np.random.Generator) -> Integral:
    estimator.refuse_if_too_few(draws.points)
    folded = draws.folded
    with _certified(folded.density, folded.target, folded.rows) as target:
        far = Far(partial(_scattered, folded.density, rng), folded.fold)
        evidence = bridge_all_modes(target, folded.draws, far, replace(options, sampler_steps=draws.steps), rng)
    typical = draws.density.to_model(draws.rows[:: max(1, len(draws.rows) // 200)])
    notes, diagnostics = (*folded.density.changes, *folded.notes, *evidence.notes), evidence.diagnostics
    if folded.relabelled:
        diagnostics = {**diagnostics, "relabelled": list(folded.relabelled)}
    return Integral(replace(evidence, notes=notes, diagnostics=diagnostics), typical)
