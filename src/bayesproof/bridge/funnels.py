"""Carry draws into the neck of a funnel.

NUTS can miss the neck, several per cent of the mass, without one divergence. A proposal fitted to
such draws misses it too, and the estimate is then too low by far more than its error. Behind a
coupling layer the funnel is straight, and a few Markov steps there reach all of it.
"""

from functools import partial

import numpy as np

from bayesproof.bridge.dynamics import Walkers, step_cost
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.proposal import fit_straightener
from bayesproof.bridge.target import Sample, Target

_STEPS = 10
_MAX_ROUNDS = 5
_STUCK = 15


def _moved(target: Target, flow: Flow, draws: Sample, rng: np.random.Generator) -> Sample:
    walkers, angle = Walkers(target, flow, flow.pull(draws), rng), 0.6
    for _ in range(_STEPS):
        angle = walkers.tuned_step(1.0, angle)
    return target.sample(flow.push(walkers.z)[0])


def fill_funnels(target: Target, draws: Sample, rng: np.random.Generator) -> tuple[Sample, float]:
    """The draws, each moved by a kernel that leaves the posterior unchanged, and the nanoseconds spent."""
    spent = 0.0
    for _ in range(_MAX_ROUNDS):
        n, d = draws.x.shape
        # A chain that sticks at the neck cuts the funnel short, so that it looks milder than it is.
        is_stuck = (draws.x[_STUCK:, 0] == draws.x[:-_STUCK, 0]).any()
        flow, hubs, cost = fit_straightener(draws[:: 1 + n // (4001 if d < 250 else 1001)], 2 if is_stuck else 5)
        spent += cost
        if not len(hubs):
            break
        halves = draws[: n // 2], draws[n // 2 :]
        jobs = [partial(_moved, target, flow, *job) for job in zip(halves, rng.spawn(2), strict=True)]
        moved = Sample.joined(target.run(jobs))
        spent += (_STEPS + 2) * n * step_cost(target, flow)
        points = moved.x
        if not moved.is_finite:
            break
        before, draws = draws.x[:, hubs], moved if draws.score is not None else moved.without_score()
        # Stop once no more draws land in the outer 1% than were there already.
        low, high = np.quantile(before, [0.005, 0.995], axis=0)
        outer = np.maximum((points[:, hubs] < low).mean(0), (points[:, hubs] > high).mean(0))
        if outer.max() < 0.005 + 3.5 * np.sqrt(0.005 / len(points)):
            break
    return draws, spent
