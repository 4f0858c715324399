"""Carry draws into the neck of a funnel.

NUTS can miss the neck, several per cent of the mass, without one divergence. A proposal fitted to
such draws misses it too, and the estimate is then too low by far more than its error. Behind a
coupling layer the funnel is straight, and a few Markov steps there reach all of it.
"""

import numpy as np

from bayesproof.bridge.dynamics import Walkers, step_cost
from bayesproof.bridge.proposal import fit_straightener
from bayesproof.bridge.target import Sample, Target

_STEPS = 10
_MAX_ROUNDS = 5


def fill_funnels(target: Target, draws: Sample, rng: np.random.Generator) -> tuple[Sample, float]:
    """The draws, each moved by a kernel that leaves the posterior unchanged, and the nanoseconds spent."""
    spent = 0.0
    for _ in range(_MAX_ROUNDS):
        flow, hubs, cost = fit_straightener(draws[:: 1 + len(draws.x) // 4001])
        spent += cost
        if not len(hubs):
            break
        walkers, angle = Walkers(target, flow, flow.pull(draws), rng), 0.6
        for _ in range(_STEPS):
            angle = walkers.tuned_step(1.0, angle)
        spent += _STEPS * len(draws.x) * step_cost(target, flow)
        points = flow.push(walkers.z)[0]
        moved = Sample(points, *target.evaluate(points))
        if not moved.is_finite:
            break
        before, draws = draws.x[:, hubs], moved if draws.score is not None else moved.without_score()
        # Stop once no more draws land in the outer 1% than were there already.
        low, high = np.quantile(before, [0.005, 0.995], axis=0)
        outer = np.maximum((points[:, hubs] < low).mean(0), (points[:, hubs] > high).mean(0))
        if outer.max() < 0.005 + 3.5 * np.sqrt(0.005 / len(points)):
            break
    return draws, spent
