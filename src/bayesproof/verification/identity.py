"""Decide a claimed posterior by Bayes' rule, with no sampling.

log joint − log posterior is the same at every point, and is the log evidence. A spread in it means a
wrong posterior; an offset means a wrong constant.
"""

import numpy as np

from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.graph.identity import Joint, Points, log_joint, point_count
from bayesproof.graph.probes import from_prior
from bayesproof.graph.recognition import interior
from bayesproof.graph.variables import Free, element_names
from bayesproof.inputs import Array
from bayesproof.verification import diagnosis
from bayesproof.verification.claims import Claim
from bayesproof.verification.outcome import Implied, Kind, Outcome
from bayesproof.verification.report import Finding, rows

# A user's formula rounds more than ours: differences of log-Gammas lose a factor of log n.
_SLACK = 4
_EDGE = 1e-8
_TAILS = np.array([1e-9, 1e-6, 1e-3, 0.1])


def observation_count(declared: Declared) -> int:
    return sum(o.data.size for o in declared.observed)


def claimed_points(claimed: Distribution, shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Array | None:
    with np.errstate(all="ignore"):
        if claimed.draw is not None:
            repeats = int(np.prod(shape) // np.prod(claimed.shape))
            points = claimed.draw(count * repeats, rng)
            points = (
                points.reshape(count, *shape) if shape[len(shape) - len(claimed.shape) :] == claimed.shape else points
            )
        elif claimed.marginals is not None:
            points = claimed.marginals.ppf(rng.uniform(0.002, 0.998, (count, *shape)))
        else:
            return None
    return points if points.shape == (count, *shape) and np.isfinite(points).all() else None


def _points(declared: Declared, claim: Claim, draws: Points | None, width: float, rng: np.random.Generator) -> Points:
    """Half from the claim, if it can be drawn from, and half from the model, so that neither hides a region."""
    count = max(point_count(declared), 8)
    if draws is None:
        scatter = width * rng.standard_normal((count, declared.size))
        for free in declared.free:
            scatter[:, free.columns] = (
                np.rint(scatter[:, free.columns]) if free.is_discrete else scatter[:, free.columns]
            )
        points = declared.constrain(declared.start + scatter)
    else:
        chosen = rng.integers(len(next(iter(draws.values()))), size=count)
        points = {name: values[chosen] for name, values in draws.items()}
        # A sparse posterior's draws can all have rounded to one end, and a spread cannot show at one point.
        if len(np.unique(np.hstack([x.reshape(count, -1) for x in interior(declared, points).values()]), axis=0)) == 1:
            return _points(declared, claim, None, width, rng)
        points = _with_tails(declared, points, draws, rng)
    for free in (f for f in declared.free if f.name in claim.posterior):
        own = claimed_points(claim.posterior[free.name], free.shape, count // 2, rng)
        if own is not None:
            points[free.name] = np.concatenate([own.astype(points[free.name].dtype), points[free.name][count // 2 :]])
    return interior(declared, points)


def _with_tails(declared: Declared, points: Points, draws: Points, rng: np.random.Generator) -> Points:
    """The last third give way to draws of the prior and to stretched draws. A claim may be wrong only there."""
    count = len(next(iter(points.values()))) // 6
    rows = declared.unconstrain(interior(declared, {name: x[:: 1 + len(x) // 500] for name, x in draws.items()}))
    centre = np.median(rows, axis=0)
    stretched = centre + rng.uniform(2, 6, (count, 1)) * (rng.choice(rows, count) - centre)
    wide = np.vstack([from_prior(declared, rng, count), stretched])
    tails = declared.constrain(np.where(np.isfinite(wide), wide, centre))
    return {name: np.concatenate([values[: -2 * count], tails[name]]) for name, values in points.items()}


def _with_edges(values: Array, claimed: Distribution, free: Free) -> Array:
    """Add points just either side of the claimed support's ends, unless those are 0 or 1."""
    if claimed.event_ndim or claimed.marginals is None or free.is_discrete:
        return values
    edges = []
    for end, level in zip(claimed.marginals.support(), (_EDGE, 1 - _EDGE), strict=True):
        movable = np.isfinite(end) & (end != 0) & (end != 1)
        if movable.any():
            # An end that was computed as location + a × scale can be a rounding error away from 0.
            with np.errstate(invalid="ignore"):
                step = np.fmax(_EDGE * np.abs(end), np.abs(claimed.marginals.ppf(level) - end))
                edges += [np.where(movable, end + side * step, values[0]) for side in (-1, 1)]
    return np.concatenate([values, np.reshape(edges, (-1, *free.shape))])


def _spread(joint: Joint, claimed: Array) -> tuple[float, float, Array, int]:
    """The residual that most exceeds its tolerance, that tolerance, all residuals, and the most precise point."""
    with np.errstate(invalid="ignore"):
        residual = joint.values - claimed
        # Where both are too small to matter, one may have underflowed, or be the log of a subnormal float.
        negligible = (joint.values < np.nanmax(joint.values) - 600) & ~(
            claimed > np.max(claimed, where=np.isfinite(claimed), initial=-np.inf) - 600
        )
        ignored = (
            (np.isneginf(joint.values) & ~(claimed > -np.inf))
            | (negligible & (~np.isfinite(residual) | ((claimed > -800) & (claimed < -650))))
            | np.isnan(joint.values)
        )
        tolerance = _SLACK * (joint.tolerance + 1e-15 * np.nan_to_num(np.abs(claimed), posinf=0))
        best = int(np.where(np.isfinite(residual) & ~ignored, tolerance, np.inf).argmin())
        gaps = np.where(ignored, 0, np.nan_to_num(np.abs(residual - residual[best]), nan=np.inf, posinf=np.inf))
    # A claim that is nowhere finite is not excused by the points that are ignored.
    gaps[best] = 0 if np.isfinite(residual[best]) and not ignored[best] else np.inf
    worst = int((gaps / (tolerance + tolerance[best])).argmax())
    return (
        float(gaps[worst]),
        float(tolerance[worst] + tolerance[best]),
        np.where(ignored, np.nan, residual),
        best,
    )


def _stands_alone(declared: Declared, free: Free, event_ndim: int, points: Points, rng: np.random.Generator) -> bool:
    """Whether the log joint is a sum of a part in each of this variable's elements and a part in the rest."""
    if len(points) == 1 and np.prod(free.shape[: len(free.shape) - event_ndim]) == 1:
        return True
    count = min(8, len(points[free.name]) - 1)
    a, b = ({name: values[start : start + count] for name, values in points.items()} for start in (0, 1))
    batch = free.shape[: len(free.shape) - event_ndim]
    swapped = (rng.random((count, *batch)) < 0.5).reshape(count, *batch, *[1] * event_ndim)
    swapped[0] = True
    corners = [
        a,
        b,
        a | {free.name: np.where(swapped, b[free.name], a[free.name])},
        b | {free.name: np.where(swapped, a[free.name], b[free.name])},
    ]
    joint = Joint.at(declared, {name: np.concatenate([corner[name] for corner in corners]) for name in points})
    values, tolerance = joint.values.reshape(4, -1), joint.tolerance.reshape(4, -1).sum(0)
    usable = np.isfinite(values[:2]).all(0)
    return bool(usable.any() and (np.abs([1, 1, -1, -1] @ values[:, usable]) <= tolerance[usable]).all())


def check_identity(
    declared: Declared, claim: Claim, draws: Points | None, rng: np.random.Generator, outcome: Outcome
) -> Points | None:
    """Settle the claim's shape, though not its constants. Returns points that the model allows, if it found enough."""
    # The data may rule out all that is near the initial point, as they do for a Uniform's upper end.
    for width in (1, 3, 10):
        points = _points(declared, claim, draws, width, rng) if declared.free else {}
        joint = Joint.at(declared, points)
        possible = np.isfinite(joint.values)
        if possible.sum() >= min(4, possible.size):
            break
    else:
        return None
    inside = {name: values[possible] for name, values in points.items()}
    alone = [
        f
        for f in declared.free
        if f.name in claim.posterior
        # A spread cannot show at one point.
        and len(np.unique(inside[f.name], axis=0)) > 1
        and _stands_alone(declared, f, claim.posterior[f.name].event_ndim, inside, rng)
    ]
    passed = [_check_alone(declared, claim.posterior[f.name], f, joint, outcome) for f in alone]
    outcome.alone = [f.name for f, holds in zip(alone, passed, strict=True) if holds]
    if len(alone) == len(declared.free):
        if all(passed):
            claimed = sum((claim.posterior[name].total(values) for name, values in points.items()), np.zeros(1))
            outcome.by_marginals = _implied(joint, claimed)
        if claim.log_density is None:
            outcome.settled.add((Kind.JOINT, ""))
    if claim.log_density is not None and any(len(np.unique(values, axis=0)) > 1 for values in inside.values()):
        _check_joint(joint, claim.log_density(points), outcome)
    return inside


@np.errstate(all="ignore")
def check_tails(declared: Declared, claimed: Distribution, free: Free, near: Points, outcome: Outcome) -> None:
    """A claim that lacks a truncation has the right shape wherever the model has mass, but has mass elsewhere too."""
    if claimed.marginals is None or free.shape != free.value_shape:
        return
    levels = np.concatenate([_TAILS, 1 - _TAILS]).reshape(-1, *[1] * len(free.shape))
    values = np.broadcast_to(claimed.marginals.ppf(levels), (len(levels), *free.shape))
    points = interior(declared, {name: np.repeat(x[:1], len(levels), axis=0) for name, x in near.items()})
    # A value that has rounded to an end, or that would overflow, says nothing about the support.
    is_plain = (np.abs(values) < 1e30) & (free.is_discrete | ((np.abs(values) > 1e-30) & (np.abs(values - 1) > 1e-9)))
    for end in () if free.is_discrete else claimed.marginals.support():
        is_plain &= ~np.isclose(values, end, 1e-9, 0)
    values = np.where(is_plain, values, points[free.name]).astype(points[free.name].dtype)
    is_outside = np.isneginf(log_joint(declared, points | {free.name: values})) & np.isfinite(claimed.total(values))
    if is_outside.any():
        mass = np.tile(_TAILS, 2)[is_outside].max()
        outcome.add(
            rows("mass outside the support", free.name, 0.0, mass, 0.0, 0.0, "identity"), (Kind.CONSTANT, free.name)
        )
        text = f"The posterior of `{free.name}` has at least {mass:g} of its mass where the model has none."
        outcome.findings.append(Finding("posterior", free.name, text, "support", slip="a lost truncation"))
        outcome.by_marginals = None


def _implied(joint: Joint, claimed: Array) -> Implied:
    _, _, residual, best = _spread(joint, claimed)
    return Implied(float(residual[best]), _SLACK * float(joint.tolerance[best] + 1e-15 * abs(claimed[best])))


def _check_joint(joint: Joint, claimed: Array, outcome: Outcome) -> None:
    gap, tolerance, residual, best = _spread(joint, claimed)
    with np.errstate(invalid="ignore"):
        _keep_residual(outcome, joint.points, residual - residual[best])
    if outcome.add(rows("identity", "joint", 0.0, gap, 0.0, tolerance, "identity"), (Kind.JOINT, "")):
        outcome.by_joint = _implied(joint, claimed)
        return
    outcome.settled.add((Kind.CONSTANT, ""))
    used = ~np.isnan(residual) | np.isnan(claimed)
    chosen = {name: values[used] for name, values in joint.points.items()}
    slack = _SLACK * joint.tolerance[used].max()
    outcome.findings.append(
        diagnosis.diagnose_residual("posterior", chosen, residual[used], slack, "The joint posterior is wrong.")
    )


def _keep_residual(outcome: Outcome, points: Points, residual: Array) -> None:
    for name, values in list(points.items())[:6]:
        label = element_names(name, values.shape[1:])[0] if values[0].size < 1000 else name
        curve = {
            "x": values.reshape(len(values), -1)[:, 0].astype(float).tolist(),
            "residual": residual.tolist(),
        }
        outcome.curves.setdefault("residuals", {}).setdefault(label, curve)


def _varying(declared: Declared, joint: Joint, name: str, values: Array) -> Joint:
    """The joint along one variable, with the others held at the highest point."""
    if len(joint.points) == 1 and np.array_equal(values, joint.points[name]):
        return joint
    top = np.nanargmax(joint.values)
    return Joint.at(
        declared,
        {k: np.repeat(v[[top]], len(values), axis=0) for k, v in joint.points.items()} | {name: values},
    )


def _check_alone(declared: Declared, claimed: Distribution, free: Free, whole: Joint, outcome: Outcome) -> bool:
    values = _with_edges(whole.points[free.name], claimed, free)
    joint = _varying(declared, whole, free.name, values)
    gap, tolerance, residual, best = _spread(joint, claimed.total(values))
    table = rows("identity", free.name, 0.0, gap, 0.0, tolerance, "identity")
    if outcome.add(table, (Kind.POSTERIOR, free.name), (Kind.DEPENDENCE, free.name)):
        _keep_residual(outcome, {free.name: values}, residual - residual[best])
        return True
    name = free.name
    outcome.settled.add((Kind.CONSTANT, name))
    if free.shape and not claimed.event_ndim and claimed.remake:
        name, claimed, values, joint = _worst_element(declared, claimed, free, joint)
        residual = _spread(joint, claimed.total(values))[2]
    finite = residual[np.isfinite(residual)]
    _keep_residual(outcome, {name: values}, residual - (np.median(finite) if len(finite) else 0))
    n, slack = (
        observation_count(declared),
        10 * _SLACK * float(joint.tolerance[np.isfinite(joint.values)].max()),
    )
    findings = diagnosis.diagnose_distribution("posterior", name, claimed, values, joint.values, slack, n, False)
    support = _support_finding(name, claimed, values, joint, declared, free) if np.isinf(gap) else []
    outcome.findings += support + [
        f for f in findings if not support or f.parameter not in (None, support[0].parameter)
    ]
    return False


def _support_finding(
    name: str, claimed: Distribution, values: Array, joint: Joint, declared: Declared, free: Free
) -> list[Finding]:
    """Where the model's density really begins, if the claim puts that elsewhere."""
    if free.shape or claimed.marginals is None:
        return []
    inside = values[np.isfinite(joint.values)].min()
    outside = min(values.min(), 0.0)
    for _ in range(14):
        grid = np.linspace(outside, inside, 17)
        first = int(np.isfinite(_varying(declared, joint, name, grid).values).argmax())
        outside, inside = grid[max(first - 1, 0)], grid[first]
    got = float(claimed.marginals.support()[0])
    if outside <= 0 <= inside:
        inside = 0.0
    if np.isclose(got, inside, 1e-9, 1e-12):
        return []
    text = f"`{name}`: the lower end of the support {diagnosis.right_and_got(got, inside)}."
    return [
        Finding(
            "posterior",
            name,
            text,
            "scale" if claimed.family == "pareto" else "lower end",
            got,
            float(inside),
        )
    ]


def element_of(claimed: Distribution, shape: tuple[int, ...], element: int) -> Distribution:
    """One element of a distribution with array parameters."""
    values = {key: np.broadcast_to(value, shape).flat[element] for key, value in claimed.parameters.items()}
    return as_distribution(claimed.remake(**values), "")  # type: ignore[misc]


def _worst_element(
    declared: Declared, claimed: Distribution, free: Free, joint: Joint
) -> tuple[str, Distribution, Array, Joint]:
    """Halve the set of elements that vary until one that spoils the identity is left."""
    values = joint.points[free.name].reshape(len(joint.values), -1)
    base, suspects = values[np.nanargmax(joint.values)], np.arange(values.shape[1])

    def along(elements: Array) -> tuple[Array, Joint]:
        moved = np.tile(base, (len(values), 1))
        moved[:, elements] = values[:, elements]
        return moved.reshape(-1, *free.shape), _varying(declared, joint, free.name, moved.reshape(-1, *free.shape))

    while len(suspects) > 1:
        first, second = np.array_split(suspects, 2)
        moved, there = along(first)
        gap, tolerance, _, _ = _spread(there, claimed.total(moved))
        suspects = first if gap > tolerance else second
    element = int(suspects[0])
    return (
        element_names(free.name, free.shape)[element],
        element_of(claimed, free.shape, element),
        values[:, element],
        along(suspects)[1],
    )
