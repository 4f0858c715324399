"""A Markov kernel that moves many points at once, between the proposal and the posterior."""

import numpy as np

from bayesproof.bridge.flow import Flow
from bayesproof.bridge.target import Sample, Target
from bayesproof.inputs import Array


def step_cost(target: Target, flow: Flow) -> float:
    """Roughly the nanoseconds that one walker's step takes, with the cores shared."""
    return (target.cost + 2 * flow.cost + 35 * len(target.names) + 300) / target.cores


class Walkers:
    """Hamiltonian Monte Carlo with persistent momentum on normal^(1 − β) × target^β, in the flow's coordinates.

    The normal part of the motion is an exact rotation, so steps are long wherever the flow fits.
    Without gradients this is the preconditioned Crank-Nicolson sampler.
    """

    def __init__(self, target: Target, flow: Flow, start: Sample, rng: np.random.Generator) -> None:
        self.target, self.flow, self.rng = target, flow, rng
        self.z = start.x.copy()
        self.log_ratio, self.force = self._energy(start)
        self.momentum = rng.standard_normal(self.z.shape)
        self.has_force = start.score is not None

    @staticmethod
    def _energy(sample: Sample) -> tuple[Array, Array]:
        log_ratio = sample.log_ratio
        force = np.zeros_like(sample.x) if sample.score is None else sample.score + sample.x
        # A force of zero is a valid choice wherever the gradient is not finite.
        force[~np.isfinite(force.sum(1))] = 0
        return np.where(log_ratio < np.inf, log_ratio, -np.inf), force

    def keep(self, rows: Array) -> None:
        """Replace the walkers by these of them, each with a fresh momentum."""
        self.z, self.log_ratio, self.force = self.z[rows], self.log_ratio[rows], self.force[rows]
        self.momentum = self.rng.standard_normal(self.z.shape)

    def step(self, beta: float, angle: float) -> float:
        """One Metropolis-corrected step; returns the share of walkers that moved."""
        n = len(self.z)
        # Keep direction for about half a turn.
        memory = np.exp(-angle / 3) if self.has_force else 0.0
        before = self.rng.standard_normal(self.z.shape)
        before *= np.sqrt(1 - memory**2)
        before += memory * self.momentum
        # Steps of several lengths, so that no walker is trapped where the density is stiff.
        angles = angle * np.where(self.rng.random((n, 1)) < 0.15, 0.3, 1.0)
        kick, cos, sin = beta * np.tan(angles / 2), np.cos(angles), np.sin(angles)
        with np.errstate(all="ignore"):
            momentum = before + kick * self.force
            z = cos * self.z + sin * momentum
            momentum *= cos
            momentum -= sin * self.z
            log_ratio, force = self._energy(self.flow.evaluate(self.target, z, with_score=self.has_force))
            momentum += kick * force
            squares = np.vecdot(z, z) + np.vecdot(momentum, momentum)
            squares -= np.vecdot(self.z, self.z) + np.vecdot(before, before)
            stay = ~(beta * (log_ratio - self.log_ratio) - squares / 2 > -self.rng.exponential(size=n))
        z[stay], log_ratio[stay], force[stay] = self.z[stay], self.log_ratio[stay], self.force[stay]
        momentum[stay] = -before[stay]
        self.z, self.log_ratio, self.force, self.momentum = z, log_ratio, force, momentum
        return float(1 - stay.mean())

    def tuned_step(self, beta: float, angle: float) -> float:
        """Take a step, and return a better angle for the next."""
        wanted = 0.85 if self.has_force else 0.35
        return float(min(1.3, angle * np.exp(1.5 * (self.step(beta, angle) - wanted))))
