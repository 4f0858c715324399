"""Where no flow fits well, bridge along paths that move gradually from the proposal to the posterior.

A path's log weight (Neal 2001) plays the part of the log ratio: forward paths start at proposal
points, reverse paths start at draws, and the same bridge equation joins them (Crooks 2000). The
variance of the log weight falls as 1 / steps, where that of a direct ratio grows exponentially.
"""

from collections.abc import Callable

import numpy as np

from bayesproof.bridge.direct import Batch
from bayesproof.bridge.dynamics import Walkers, step_cost
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.solver import REPLICATES
from bayesproof.bridge.target import Sample, Target
from bayesproof.inputs import Array

_PILOT_WALKERS = 128
_PILOT_STEPS = 64
_MIN_PATHS = 12 * REPLICATES


class Annealed:
    evaluations_per_point: int
    points_per_unit = REPLICATES

    def __init__(self, target: Target, flow: Flow, draws: Sample, budget: float, rng: np.random.Generator) -> None:
        """Tune on a pilot run back from some of `draws`, which have been pulled through the flow."""
        self.target, self.flow, self.rng = target, flow, rng
        self.has_score = draws.score is not None
        walkers = Walkers(target, flow, draws[np.linspace(0, len(draws.x) - 1, _PILOT_WALKERS).astype(int)], rng)
        angle = 0.5
        for _ in range(12):
            angle = walkers.tuned_step(1.0, angle)
        # The pilot steps evenly in thermodynamic length, and takes more steps where that is long.
        betas, angles, spreads, work = [1.0], [angle], [_spread(walkers.log_ratio)], np.zeros(_PILOT_WALKERS)
        stride = max(spreads[0], 1.0) / _PILOT_STEPS * 1.5
        while betas[-1] > 0:
            stride *= 1.01
            betas.append(max(0.0, betas[-1] - min(stride / spreads[-1], 2 / _PILOT_STEPS)))
            work += (betas[-2] - betas[-1]) * walkers.log_ratio
            angles.append(walkers.tuned_step(betas[-1], angles[-1]))
            spreads.append(_spread(walkers.log_ratio))
        self.pilot_cost = (len(betas) + 12) * _PILOT_WALKERS * step_cost(target, flow)
        #: The variance of a path's log weight, times its number of steps.
        self.roughness = _spread(work) ** 2 * len(betas)
        affordable = (budget - self.pilot_cost) / step_cost(target, flow) / _MIN_PATHS
        steps = int(np.clip(min(2 * self.roughness, affordable), 16, 20_000))
        # Short steps mix slowly, so the schedule lingers where they are short.
        effort = np.array(spreads) / np.sqrt(angles)
        length = np.append(0, np.cumsum(-np.diff(betas) * (effort[1:] + effort[:-1])))
        self.betas = np.interp(np.linspace(length[-1], 0, steps + 1), length, betas)
        smoothed = np.convolve(np.pad(np.log(angles), 4, mode="edge"), np.ones(9) / 9, mode="valid")
        self.angles = np.exp(np.interp(self.betas, betas[::-1], smoothed[::-1]))
        self.evaluations_per_point = steps
        self.unit_cost = REPLICATES * steps * step_cost(target, flow)
        self.units_per_job = 2 ** int(np.log2(np.clip(5e4 / (REPLICATES * len(target.names)), 1, 16)))
        self.units_per_job = min(self.units_per_job, 2 ** int(np.log2(max(1, budget / self.unit_cost / 3))))
        self.name = f"{flow.name}, annealed in {steps} steps"

    def _log_weights(self, start: Sample, rng: np.random.Generator, reverse: bool) -> Array:
        walkers, order = Walkers(self.target, self.flow, start, rng), slice(None, None, -1 if reverse else 1)
        betas, angles = self.betas[order], self.angles[order]
        work = abs(betas[1] - betas[0]) * walkers.log_ratio
        for k in range(1, len(betas) - 1):
            walkers.step(betas[k], angles[k])
            work += abs(betas[k + 1] - betas[k]) * walkers.log_ratio
        return work

    def at_draws(self, draws: Sample) -> Array:
        return self._log_weights(draws, self.rng.spawn(1)[0], reverse=True)

    def job(self, units: int) -> Callable[[], Batch]:
        rng = self.rng.spawn(1)[0]

        def run() -> Batch:
            z = rng.standard_normal((units * REPLICATES, len(self.target.names)))
            start = self.flow.evaluate(self.target, z, with_score=self.has_score)
            work = self._log_weights(start, rng, reverse=False)
            return Batch(work.reshape(REPLICATES, units), np.full(REPLICATES, float(units)))

        return run


def _spread(values: Array) -> float:
    """A standard deviation that a few wild values do not decide."""
    return float(np.clip(values, *np.quantile(values, [0.02, 0.98])).std()) + 1e-9
