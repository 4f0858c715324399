"""Sequential Monte Carlo: a route to the evidence that needs no draws, and that weighs separate modes."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesproof.bridge.affine import Diagonal, fit_normal
from bayesproof.bridge.dynamics import Walkers
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.target import Sample, Target
from bayesproof.errors import UnreliableEstimateError
from bayesproof.inputs import Array

_KEPT_ESS = 0.9
_MAX_STAGES = 400


@dataclass(frozen=True)
class Populations:
    """Independent runs: a log evidence from each, and (run, particle, parameter) draws."""

    log_evidences: Array
    draws: Array

    @property
    def log_evidence(self) -> float:
        return float(special.logsumexp(self.log_evidences) - np.log(len(self.log_evidences)))

    @property
    def se(self) -> float:
        return float(np.exp(self.log_evidences - self.log_evidence).std(ddof=1) / np.sqrt(len(self.log_evidences)))


def covering(rows: Array, widening: float) -> Flow:
    """A normal to temper from: that of these points, with every standard deviation multiplied."""
    d = rows.shape[1]
    return Flow((*fit_normal(Sample.unevaluated(rows)).layers, Diagonal(np.zeros(d), np.full(d, widening))))


def temper(target: Target, flow: Flow, runs: int, particles: int, moves: int, rng: np.random.Generator) -> Populations:
    """Move particles from the flow to the target, resampling within each run as the weights spread."""
    start = flow.evaluate(target, rng.standard_normal((runs * particles, len(target.names))), with_score=True)
    walkers, beta, angle = Walkers(target, flow, start, rng), 0.0, 0.5
    log_evidences = np.zeros(runs)
    for _ in range(_MAX_STAGES):
        log_ratios = walkers.log_ratio.reshape(runs, particles)
        if not np.isfinite(log_ratios).any(1).all():
            break
        step = _next_step(log_ratios[np.isfinite(log_ratios)], 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        log_evidences += special.logsumexp(step * log_ratios, axis=1) - np.log(particles)
        cumulative = special.softmax(step * log_ratios, axis=1).cumsum(1) + np.arange(runs)[:, None]
        positions = (np.arange(particles) + rng.random((runs, 1))) / particles + np.arange(runs)[:, None]
        walkers.keep(np.searchsorted(cumulative.ravel(), positions.ravel()).clip(max=runs * particles - 1))
        for _ in range(moves if beta < 1 else 4 * moves):
            angle = walkers.tuned_step(beta, angle)
        if beta == 1:
            return Populations(log_evidences, flow.push(walkers.z)[0].reshape(runs, particles, -1))
    raise UnreliableEstimateError("Sequential Monte Carlo could not reach the posterior from its starting normal.")


def _next_step(log_ratios: Array, remaining: float) -> float:
    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * (log_ratios - log_ratios.max()))
        return weights.mean() ** 2 / (weights**2).mean() - _KEPT_ESS

    if surplus(np.log(remaining)) >= 0:
        return remaining
    return float(np.exp(optimize.brentq(surplus, -700, np.log(remaining), xtol=0.01)))
