"""Compare the density that is integrated with the user's untouched model, and fall back to a plainer one if it differs.

Each rewrite takes its assumptions from the graph. This is the veto on top of that: at the posterior's draws, at the
prior's and far from both, whether or not the density is finite there.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice, zip_longest

import numpy as np
from pytensor.graph.basic import Variable

from bayesproof.bridge.target import Target
from bayesproof.errors import BayesproofError, InputError, MismatchError, UnreliableEstimateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.discrete import Summed, Way, fill_in
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.jacobian import measured_log_jacobians
from bayesproof.graph.probes import from_prior, strayed
from bayesproof.graph.reference import Verdict, judge, total
from bayesproof.graph.rewrites import Rewrite
from bayesproof.inputs import Array

#: The model is evaluated at as many points as this many values allow, as each is a pass over the data.
_VALUES = 1_000_000
_FEWEST_POINTS, _MOST_POINTS = 4, 64
#: Ours is cheap, so it is evaluated at this many times as many, and the most telling are chosen.
_CANDIDATES = 4
#: Rows take turns at these ways of choosing discrete values. The last of each turn is then moved off the support.
_WAYS = [Way.BY_PROBABILITY, Way.ANY_POSSIBLE, Way.BY_PROBABILITY, Way.ANY] + [Way.BY_PROBABILITY, Way.ANY_POSSIBLE] * 2
_JACOBIAN_TOLERANCE = 1e-6


def with_fallback[T](density: Density, work: Callable[[Density], T]) -> T:
    """Do `work`, which must certify what it used. If that fails, do it again with each rewrite left out, then all."""
    try:
        return _attempt(density, work)
    except MismatchError as error:
        first = error
    suspects = [frozenset([rewrite]) for rewrite in Rewrite if rewrite in first.rewrites]
    for without in [*suspects, frozenset(Rewrite)]:
        plainer = density.remake(without)
        try:
            if first.values is not None:
                certify_at(plainer, plainer.from_model(first.values[None]), plainer.start[None])
            return _attempt(_noting(plainer), work)
        except MismatchError as error:
            last = error
    raise last


def _attempt[T](density: Density, work: Callable[[Density], T]) -> T:
    try:
        return work(density)
    except MismatchError:
        raise
    except BayesproofError as error:
        # A wrong density can fail in any way, and must not pass for a fault of the model.
        if isinstance(error, UnreliableEstimateError) or density.is_ready:
            try:
                certify(density)
            except MismatchError as found:
                raise found from error
        raise


def _noting(plainer: Density) -> Density:
    left_out = "any rewrite" if len(plainer.without) > 1 else next(iter(plainer.without)).value
    note = f"A rewritten density differed from the model's own, so one without {left_out} was used."
    return replace(plainer, changes=(*plainer.changes, note))


def watched(target: Target) -> tuple[Target, list[Array]]:
    """The target, and a list that gathers points at which it is NaN or +inf. Those must not just count as no mass."""
    seen: list[Array] = []

    def evaluate(x: Array) -> tuple[Array, Array | None]:
        values, gradients = target.evaluate(x)
        if len(seen) < _MOST_POINTS and not (is_valid := values < np.inf).all():
            seen.extend(x[~is_valid & np.isfinite(x).all(1)][:4])
        return values, gradients

    return replace(target, evaluate=evaluate), seen


@np.errstate(all="ignore")
def certify_at(density: Density, rows: Array, typical: Array) -> None:
    """Raise `MismatchError` unless the density is the model's at these rows of its parameters."""
    points = np.vstack([typical[:1], rows[: _point_count(density)]])
    _compare(density, _whole_counts(density, points), np.empty((0, density.declared.size)), np.random.default_rng(0))


@np.errstate(all="ignore")
def certify(density: Density, typical: Array | None = None) -> None:
    """Raise `MismatchError` unless the density is the model's.

    Given `typical` rows of its parameters, which are the posterior's, it must also be confirmed near those.
    """
    rng, count = np.random.default_rng(0), _point_count(density)
    centres = density.start[None] if typical is None else typical[rng.integers(len(typical), size=_MOST_POINTS)]
    if density.free:
        points, unreached = _most_telling(density, centres, count, rng)
    else:
        points, unreached = np.empty((count if density.summed else 1, 0)), np.empty((0, density.declared.size))
    verdict = _compare(density, points, unreached, rng)
    if typical is None:
        return
    # A sparse posterior can lie wholly where the model's own formula underflows, so look nearer to its start too.
    for share in (0.1, 0.01, 0.0):
        if not verdict.confirmed.any():
            start, values = density.declared.start, density.to_model(centres[:count])
            points = density.from_model(start + share * (values - start) + 0.1 * rng.standard_normal(values.shape))
            verdict = _compare(density, _whole_counts(density, points), unreached[:0], rng)
    if not verdict.confirmed.any():
        raise mismatch(density, "PyMC's own is not finite, or is all rounding error, near the draws")
    if Rewrite.COORDINATES in density.rewrites:
        _check_jacobian(density, centres[: 1 if centres.shape[1] > 200 else 3])


def _point_count(density: Density) -> int:
    declared = density.declared
    size = declared.size + sum(o.data.size for o in declared.observed if o.name in density.terms)
    states = max((one.copies for one in density.summed), default=1)
    return int(np.clip(_VALUES // max(1, size * states), _FEWEST_POINTS, _MOST_POINTS))


def _whole_counts(density: Density, rows: Array) -> Array:
    rows = rows.copy()
    for free in (f for f in density.free if f.is_discrete):
        rows[:, density.slices[free]] = np.floor(rows[:, density.slices[free]] + 0.5).clip(-1e9, 1e9)
    return rows


def _most_telling(density: Density, centres: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows of the parameters; and rows of the model's values that no parameters reach, which must have no mass."""
    many = _CANDIDATES * max(count, 16)
    prior = from_prior(density.declared, rng, many)
    wanted = np.vstack([prior, strayed(density.to_model(centres), rng, many)])
    wanted = wanted[np.isfinite(wanted).all(1)]
    mapped = density.from_model(wanted)
    is_reached = np.isfinite(mapped).all(1)
    wide = np.vstack([mapped[is_reached], strayed(centres, rng, many)])
    centres, wide = (_whole_counts(density, rows) for rows in (centres, wide))
    heights = density.evaluate(wide)
    kinds = [
        centres,
        # Mass that a rewrite has invented lies where ours is highest.
        wide[np.argsort(-np.where(heights < np.inf, heights, -np.inf))],
        wide[~(heights < np.inf)],
        wide[np.isneginf(heights)],
        wide[: len(prior)],
        rng.permutation(wide),
    ]
    in_turn = (row for row in chain.from_iterable(zip_longest(*kinds)) if row is not None)
    unreached = wanted[:0] if density.is_restricted else rng.permutation(wanted[~is_reached])[: count // 2]
    return np.array(list(islice(in_turn, count))), unreached


def _compare(density: Density, points: Array, unreached: Array, rng: np.random.Generator) -> Verdict:
    declared = density.declared
    jacobians = density.log_jacobian_at(points)
    values = np.vstack([density.to_model(points), unreached])
    claimed = np.append(density.evaluate(points) - jacobians - density.constant, np.full(len(unreached), -np.inf))
    slack = np.append(1e-13 * (np.abs(jacobians) + abs(density.constant)), np.zeros(len(unreached)))
    is_usable = np.isfinite(values).all(1) & np.isfinite(slack)
    values, claimed, slack = values[is_usable], claimed[is_usable], slack[is_usable]
    if not len(values):
        return Verdict(claimed, np.zeros(0, bool), None)
    for summed in reversed(density.summed):
        shares = fill_in(declared, summed, values, rng, np.resize(_WAYS, len(values)))
        claimed = np.where(np.isneginf(claimed), claimed, claimed + shares)
    if listed := [one for one in density.summed if one.states is not None]:
        # A sum that lacks a state would have mass just outside its own.
        for last in range(len(_WAYS) - 1, len(values), len(_WAYS)):
            values[last] = _outside(listed[rng.integers(len(listed))], values[last], rng)
            claimed[last] = -np.inf
    own = total([declared.untouched_terms[name] for name in density.terms])
    verdict = judge(own, declared.given, declared.split(values), claimed, slack, is_plain=not density.rewrites)
    if (row := verdict.difference) is not None:
        _refuse_if_undefined(declared, own, values[row])
        cause = f"ours is {claimed[row]:.8g} at a point where PyMC's is {verdict.values[row]:.8g}"
        raise mismatch(density, cause, values[row])
    return verdict


def _refuse_if_undefined(declared: Declared, own: Variable, values: Array) -> None:
    """Compiled code keeps an index in range, and so has mass where the model has no value. No fallback can help."""
    try:
        evaluate([own], declared.given | declared.split(values))
    except InputError as error:
        raise InputError(f"{error} The prior allows that{declared.place(values)}.") from error


def _outside(summed: Summed, row: Array, rng: np.random.Generator) -> Array:
    assert summed.states is not None
    moved = row.copy()
    columns = summed.free.columns
    moved[rng.integers(columns.start, columns.stop)] = rng.choice([summed.states.min() - 1, summed.states.max() + 1])
    return moved


def _check_jacobian(density: Density, rows: Array) -> None:
    rows = _whole_counts(density, rows)
    gaps = np.abs(measured_log_jacobians(density, rows) - density.log_jacobian_at(rows))
    if not np.median(gaps) < _JACOBIAN_TOLERANCE * rows.shape[1]:
        raise mismatch(density, f"the Jacobian of our coordinates is off by {np.median(gaps):.3g}")


def mismatch(density: Density, cause: str, values: Array | None = None) -> MismatchError:
    place = "" if values is None else density.declared.place(values)
    error = MismatchError(
        f"The log density could not be certified as the model's own: {cause}{place}. If a scale has shrunk onto tied "
        "data, the evidence may be infinite: give it an inverse Gamma prior. If the model has a custom operation, "
        "check that it gives the same value each time."
    )
    error.rewrites, error.values = density.rewrites, values
    return error
