"""Walk down a funnel that no change of coordinates has straightened, and weigh what the bridge left out.

Neither chains nor proposal points enter a neck, so nothing in the bridge's error shows its mass. But a thin slab
across a funnel is nearly normal. Each is weighed by tempering, from a normal that is fitted to the slab above it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from bayesproof.bridge.ascent import differenced
from bayesproof.bridge.estimator import Run
from bayesproof.bridge.target import Sample, Target
from bayesproof.bridge.tempering import covering, temper
from bayesproof.errors import BadDrawsError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.results import Evidence

#: Past this, tempering would take too long, so a neck is refused.
MAX_PARAMETERS = 1000
#: With a lighter tail of ratios than this, the proposal has followed any funnel that there is.
_LEAST_PARETO_K = 0.2
#: The descent begins at this quantile, from a fit to the draws beyond three times as much.
_START = 0.07
#: The log of the factor by which squared gradients have grown there, in a tail that narrows.
_LEAST_NARROWING = 0.5
_MOST_TAILS, _MOST_SLABS, _PARTICLES, _MOVES = 2, 10, 1000, 3
#: Each slab is this many times as thick as the last. The first is one standard deviation.
_THICKER = 1.15
#: In standard errors of the bridge: a slab that is lighter ends the descent, and less mass in all is left out.
_LIGHT_SLAB, _NEGLIGIBLE = 0.2, 0.5
#: Of the mass that is added. Tempering falls short in the deepest slabs, and past this many parameters by ever more.
_RELATIVE_ERROR, _FEW = 0.25, 30
#: A descent that stops short leaves this many times its last slab in doubt.
_SLABS_LEFT = 3
#: Shares of the whole: past the first the bridge is the smaller part, and past the second the end is not in sight.
_MOST_ADDED, _MOST_UNFINISHED = 0.2, 0.01


class FunnelError(BadDrawsError):
    """Much of the mass is in a neck. More draws would not change that."""


@dataclass(frozen=True)
class _Tail:
    column: int
    #: 1 for the upper tail, and −1 for the lower.
    side: int
    #: Of the depth, which is the coordinate times the side.
    start: float

    def depth(self, x: Array) -> Array:
        return self.side * x[:, self.column]

    def is_between(self, low: float, high: float, x: Array) -> Array:
        return (low <= self.depth(x)) & (self.depth(x) < high)


def with_necks(run: Run, rows: Array, visited: Evidence) -> Evidence:
    """The run's estimate from these draws, with any mass that it lacks in the tails where the posterior narrows."""
    if rows.shape[1] == 1 or not visited.diagnostics["pareto_k"] > _LEAST_PARETO_K:
        return visited
    tails = list(islice(_narrowing_tails(run.target, rows), _MOST_TAILS))
    found = [_lacking(run, rows, visited, tail, tails[:k]) for k, tail in enumerate(tails)]
    lacking, unfinished = np.reshape(found, (-1, 2)).T
    if lacking.sum() + _SLABS_LEFT * unfinished.sum() < _NEGLIGIBLE * visited.se:
        return visited
    share = float(lacking.sum() / (1 + lacking.sum()))
    name = run.target.names[tails[int((lacking + unfinished).argmax())].column]
    if share > _MOST_ADDED or unfinished.sum() > _MOST_UNFINISHED:
        amount = f"At least {share:.0%}" if share > _MOST_UNFINISHED else "An unknown part"
        raise FunnelError(
            f"{amount} of the posterior lies down a funnel in `{name}`, where the draws do not go. Write "
            "the effects non-centred, as a scale times standard variables; or keep the scale's prior away from zero. "
            "If it can shrink onto tied data, the evidence may be infinite.",
            visited,
        )
    note = f"About {share:.1%} of the posterior lies down a funnel in `{name}`, where the draws are too few."
    error = _RELATIVE_ERROR * max(1, rows.shape[1] / _FEW) * share + _SLABS_LEFT * unfinished.sum()
    return replace(
        visited,
        log_evidence=visited.log_evidence + float(np.log1p(lacking.sum())),
        se=float(np.hypot(visited.se, error)),
        diagnostics={**visited.diagnostics, "funnel_mass": share},
        notes=(*visited.notes, *[note] * (share > 0.001)),
    )


def _narrowing_tails(target: Target, rows: Array) -> Iterator[_Tail]:
    """Those in which the other coordinates' gradients are largest, in that order."""
    draws = target.sample(rows[:: 1 + len(rows) // (4001 if rows.shape[1] < MAX_PARAMETERS else 1001)])
    if draws.score is None:
        few = draws.x[:: 1 + len(draws.x) // 1001]
        draws = Sample(few, *differenced(target.evaluate, few, few.std(0)))
    if draws.score is None or not draws.is_finite:
        return
    squares = (draws.score * draws.x.std(0)) ** 2
    # A sum that leaves one column out, with no subtraction to lose the others.
    padded = np.pad(squares, ((0, 0), (1, 1)))
    others = np.log(padded.cumsum(1)[:, :-2] + padded[:, ::-1].cumsum(1)[:, -3::-1] + 1e-300)
    found = []
    for side in (-1, 1):
        starts = np.quantile(side * draws.x, 1 - _START, axis=0)
        is_beyond = side * draws.x >= starts
        rises = (others * is_beyond).sum(0) / is_beyond.sum(0) - others.mean(0)
        found += [(rise, _Tail(column, side, float(starts[column]))) for column, rise in enumerate(rises)]
    yield from (tail for rise, tail in sorted(found, key=lambda pair: -pair[0]) if rise > _LEAST_NARROWING)


def _lacking(run: Run, rows: Array, visited: Evidence, tail: _Tail, earlier: list[_Tail]) -> tuple[float, float]:
    """The tail's mass that the bridge lacks, over the evidence; and the last slab's part, if more may lie beyond."""

    def cut_off(x: Array) -> float:
        is_ours = np.all([tail.depth(x) >= tail.start, *(one.depth(x) < one.start for one in earlier)], axis=0)
        return float((is_ours * run.share_cut_off(x, visited.log_evidence)).mean())

    # Until a slab has been weighed, the whole tail is in doubt.
    total, last, above = 0.0, _START, _START
    for log_mass, particles in _slabs(run.target, rows, tail, run.rng):
        mass = float(np.exp(min(log_mass - visited.log_evidence, 30)))
        # Far down, a high density may be rounding error. The proposal cannot count what lies there either.
        if (run.target.rounding_at(particles[:: _PARTICLES // 8]) > run.target.tolerated_rounding).mean() >= 0.5:
            last = max(last, min(mass, above))
            break
        last, above = mass * cut_off(particles), mass
        total += last
        if mass < _LIGHT_SLAB * visited.se:
            last = 0.0
            break
    # The proposal's side counts none of that, but the draws supply some.
    return max(0.0, total - cut_off(run.held_out_points)), last


def _slabs(target: Target, rows: Array, tail: _Tail, rng: np.random.Generator) -> Iterator[tuple[float, Array]]:
    """The log mass of each slab in turn, and draws of it."""
    low, thickness, d = tail.start, float(tail.depth(rows).std()), rows.shape[1]
    particles = rows[tail.depth(rows) >= np.quantile(tail.depth(rows), 1 - 3 * _START)]
    for _ in range(_MOST_SLABS if d <= MAX_PARAMETERS else 0):
        particles[:, tail.column] = tail.side * rng.uniform(low, low + thickness, len(particles))
        if not np.ptp(particles, axis=0).all():
            return
        slab = target.within(partial(tail.is_between, low, low + thickness))
        try:
            found = temper(slab, covering(particles, 1 + 1 / d), 1, _PARTICLES, _MOVES, rng)
        except UnreliableEstimateError:
            return
        particles = found.draws[0]
        yield found.log_evidence, particles
        low, thickness = low + thickness, thickness * _THICKER
