"""Are these draws from this density? An error bar cannot tell, so it is tested apart."""

import numpy as np
from scipy import special

from bayesproof import chains
from bayesproof.bridge import affine
from bayesproof.bridge.dynamics import Walkers
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.solver import BEYOND_DRAWS, Bridge, Tally
from bayesproof.bridge.target import Sample, Target
from bayesproof.errors import BadDrawsError, InvalidDensityError
from bayesproof.inputs import Array
from bayesproof.results import Evidence
from bayesproof.threads import in_blocks

MIN_DRAWS = 100
_MAX_RHAT = 1.1
_MIN_ESS = 40
_SCREENING_RATE = 0.003
_COLUMNS_AT_ONCE = 128
_MOVES = 20
_MOVED_DRAWS = 2000
# Smaller flaws do not matter: the proposal side, which does not depend on the draws, outweighs them.
_MATERIAL_SHIFT = 0.12
_MATERIAL_MASS = 0.04
_FAR_BELOW = 5


class MissingMassError(BadDrawsError):
    """The draws are sound where they went, but they did not go everywhere."""


def evaluate_draws(target: Target, draws: Array) -> Sample:
    x = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]), dtype=float)
    if not np.isfinite(x).all():
        raise bad_draws(f"some draws of `{target.names[int(np.isfinite(x).all(0).argmin())]}` are not finite", None)
    sample = target.sample(x)
    log_density = sample.log_density
    if not (log_density < np.inf).all():
        raise invalid_density("at some of the draws", x[(log_density < np.inf).argmin()])
    if np.isneginf(log_density).any():
        raise bad_draws(f"{np.isneginf(log_density).sum()} of them have zero density", None)
    return sample if sample.is_finite else sample.without_score()


def bad_draws(fault: str, estimate: Evidence | None, kind: type[BadDrawsError] = BadDrawsError) -> BadDrawsError:
    return kind(
        f"The draws are not a sample of this posterior: {fault}. If you passed them, check that they come from "
        "this model and data. Otherwise sample for longer, or reparameterise. If the data have ties or can be fitted "
        "exactly, check that the noise cannot vanish, as the evidence would then be infinite.",
        estimate,
    )


def invalid_density(where: str, point: Array | None) -> InvalidDensityError:
    error = InvalidDensityError(
        f"The log density is NaN or +inf {where}, so the mass there is unknown. Make it finite, or -inf "
        "where the density is meant to be zero."
    )
    error.point = point
    return error


def refuse_if_constant(draws: Array, names: list[str]) -> None:
    stuck = (draws == draws[:1, :1]).all((0, 1))
    if stuck.any():
        raise bad_draws(f"`{names[int(stuck.argmax())]}` has the same value in every draw", None)


def mixing_fault(draws: Array, names: list[str]) -> str | None:
    return chains.Mixing.of(draws).fault(names, _MAX_RHAT, _MIN_ESS)


def _surprise(terms: Array, false_alarms: float) -> Array:
    """Each column's mean in standard errors, as a multiple of the limit for that rate over all columns."""
    z = np.abs(terms.mean((0, 1))) / (terms.std((0, 1)) + 1e-300) * np.sqrt(terms[..., 0].size)
    limit = -special.ndtri(false_alarms / 2 / terms.shape[-1])
    # Autocorrelation is costly to measure, and matters only for the columns that look suspect without it.
    suspect = np.flatnonzero(z > limit)
    if len(suspect):
        z[suspect] *= np.sqrt(np.minimum(1, chains.ess(terms[..., suspect]) / terms[..., 0].size))
    return z / limit


def _gradients_agree(draws: Sample, chain_count: int) -> bool:
    """Stein's identities: under a smooth density the score s has mean 0, and (x − m) s has mean −1."""
    if draws.score is None:
        return False
    d = draws.x.shape[1]
    x, score = draws.x.reshape(chain_count, -1, d), draws.score.reshape(chain_count, -1, d)

    def test_block(block: slice) -> tuple[bool, Array]:
        moment = (x[..., block] - x[..., block].mean((0, 1))) * score[..., block] + 1
        rate = _SCREENING_RATE * moment.shape[-1] / d
        return all((_surprise(terms, rate) < 1).all() for terms in (score[..., block], moment)), moment.sum(-1)

    passed, sums = zip(*in_blocks(test_block, d, _COLUMNS_AT_ONCE), strict=True)
    return all(passed) and bool(_surprise(np.sum(sums, axis=0)[..., None], _SCREENING_RATE)[0] < 1)


def distribution_fault(target: Target, draws: Sample, chain_count: int, rng: np.random.Generator) -> str | None:
    """Draws of the target keep their distribution when a kernel for the target moves them.

    The gradients screen at no cost. Walls and jumps in the density upset them, so the moves decide.
    """
    if _gradients_agree(draws, chain_count):
        return None
    n, d = draws.x.shape
    rows = np.arange(n).reshape(chain_count, -1)[:, :: max(1, n // _MOVED_DRAWS)]
    flow = affine.fit_normal(draws) if n > 20 * d else Flow((affine.fit_diagonal(draws.without_score()),))
    start = draws[rows.ravel()]
    walkers, angle = Walkers(target, flow, flow.pull(start), rng), 0.7
    for _ in range(_MOVES):
        angle = walkers.tuned_step(1.0, angle)
    moved = flow.push(walkers.z)[0]
    bound = chains.Winsoriser.fit(np.column_stack([start.x, start.log_density]))
    before = bound(np.column_stack([start.x, start.log_density]))
    after = bound(np.column_stack([moved, target.evaluate(moved)[0]]))
    change = np.hstack([after - before, np.abs(after[:, :d]) - np.abs(before[:, :d])])
    surprise = _surprise(change.reshape(*rows.shape, -1), 0.0005)
    size = change.mean(0) / np.append(np.ones(d + 1), np.full(d, 0.8))
    flawed = (surprise > 1) & (np.abs(size) > _MATERIAL_SHIFT)
    if not flawed.any():
        return None
    # The log density shifts whenever anything does, so a named coordinate is the better clue.
    worst = int((flawed * np.abs(size) * np.where(np.arange(len(size)) == d, 1e-6, 1)).argmax())
    if worst == d:
        return f"their log density is too {'low' if size[d] > 0 else 'high'} on the whole"
    if worst < d:
        return f"the draws of `{target.names[worst]}` are too {'low' if size[worst] > 0 else 'high'}"
    return f"the draws of `{target.names[worst - d - 1]}` are too {'narrow' if size[worst] > 0 else 'wide'}"


def missing_mass(tally: Tally, held_out: Array, bridge: Bridge, effective_draws: float) -> str | None:
    """Proposal points whose ratios exceed every draw's show posterior mass that the chains did not visit."""
    # By Markov's inequality, only a share exp(-t) of true draws have a log ratio t below the log evidence.
    if np.median(held_out) < bridge.log_evidence - _FAR_BELOW:
        return "nearly all of the estimate comes from where no chain went"
    counts, log_ratios = tally.histogram()
    beyond = log_ratios > held_out.max() + BEYOND_DRAWS
    relative = np.exp(np.minimum(log_ratios[beyond] - bridge.log_evidence, 50)) / tally.sizes.sum()
    # One lucky point proves little, unless it alone outweighs the whole estimate many times.
    largest = relative.max(initial=0)
    mass = counts[beyond] @ relative - (largest if largest < 10 else 0)
    if mass > max(_MATERIAL_MASS, 25 / effective_draws):
        return f"about {mass / max(1, mass + 0.5):.0%} of the posterior lies where no chain went"
    return None
