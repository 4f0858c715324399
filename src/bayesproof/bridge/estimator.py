"""The bridge sampler from end to end: check the draws, fit a proposal, spend the effort, solve."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest
from itertools import batched
from typing import Any

import numpy as np

from bayesproof import inputs
from bayesproof.bridge import checks, solver
from bayesproof.bridge.affine import fit_normal
from bayesproof.bridge.annealing import Annealed
from bayesproof.bridge.base import Base
from bayesproof.bridge.direct import Batch, Direct
from bayesproof.bridge.dynamics import step_cost
from bayesproof.bridge.funnels import fill_funnels
from bayesproof.bridge.proposal import fit_proposal
from bayesproof.bridge.target import Sample, Target
from bayesproof.display import progress
from bayesproof.errors import BadDrawsError, InputError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.results import Evidence
from bayesproof.threads import in_threads

PROPOSALS = ("auto", "normal", "warp3")
MAX_PARAMETERS = 20_000
#: With `target_se`, the effort stops at this many times the default.
EFFORT_CAP = 200
#: A target that would take this many times the cap at the best of rates is given up at once.
_HOPELESS = 4
_NEGLIGIBLE_SE = 3e-5
_SMALL_SE = 5e-4
_PILOT_UNITS = 8
#: The points grow by this factor after the choice to stop. A run that has missed a rare large ratio has both
#: a low estimate and a low error, so stopping on the spot would favour low estimates.
_LAST_GROWTH = 4
#: Nanoseconds on two cores, for all of the work.
_LEAST_BUDGET = 0.6e9
_SAMPLER_SHARE = 0.6
_FITTING_SHARE = 0.6
#: However long the fit took, this share of the budget goes on the bridge.
_LEAST_BRIDGING = 0.2
# Where the budget gives no usable answer, accuracy is worth more than time.
_USABLE_SE, _EXTRA_EFFORT = 0.05, 4
_MIN_EFFECTIVE_TERMS = 25
MAX_SE = 0.3
_MAX_FITTED_DRAWS = 20_000
_KEPT_STRONGEST = 4


@dataclass(frozen=True)
class Options:
    proposal: str = "auto"
    target_se: float | None = None
    progressbar: bool = False
    #: The gradient evaluations that the sampler made; the estimate takes about as long as they did.
    sampler_steps: float | None = None
    #: Stop short of `target_se` once more draws would buy more than more proposal points.
    can_add_draws: bool = False
    #: A multiple of the default effort.
    effort: float = 1.0

    def __post_init__(self) -> None:
        if self.proposal not in PROPOSALS:
            raise InputError(f"`proposal` must be one of {PROPOSALS}, but is {self.proposal!r}.")
        if self.target_se is not None:
            inputs.with_ndim("target_se", inputs.positive("target_se", self.target_se), 0)


def refuse_if_too_large(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise InputError(f"Bridge sampling takes up to {MAX_PARAMETERS:,} parameters; this model has {parameters:,}.")


def refuse_if_too_few(draws: Array) -> None:
    if draws[..., 0].size < checks.MIN_DRAWS or draws.shape[1] < 20:
        raise BadDrawsError(
            f"{draws.shape[0]} chain(s) of {draws.shape[1]} draws are too few for an evidence. Use at least "
            f"{checks.MIN_DRAWS} in all and 20 in a chain; 4 × 1,000 is usual."
        )


def refuse_if_rounded(error: float, evidence: Evidence) -> None:
    if error > MAX_SE:
        raise UnreliableEstimateError(
            f"The log density has a rounding error of {error:.1g}, as its terms are huge and cancel. Keep parameters "
            "from being so large, by narrower priors or by writing the limiting model; or rescale the data.",
            evidence,
        )


class Run:
    """The log of the target's integral over the modes that its (chain, draw, parameter) draws have visited."""

    def __init__(self, target: Target, draws: Array, options: Options, rng: np.random.Generator) -> None:
        refuse_if_too_large(draws.shape[-1])
        refuse_if_too_few(draws)
        self.target, self.options, self.rng = target, options, rng
        chain_count, length, d = draws.shape
        sample = checks.evaluate_draws(target, draws)
        checks.refuse_if_constant(draws, target.names)
        self.fault = checks.mixing_fault(draws, target.names)
        self.fault = self.fault or checks.distribution_fault(target, sample, chain_count, rng)
        self.is_classic = options.proposal != "auto"
        # With a fault, only a rough figure is wanted, to go with the refusal.
        self.whole_budget = 0.1 * _LEAST_BUDGET if self.fault else _budget(target, draws, options)
        spent = len(sample.x) * (100.0 * d + target.cost)
        if not self.is_classic and not self.fault:
            sample, moving_cost = fill_funnels(target, sample, rng)
            spent += moving_cost
        rows = np.arange(chain_count * length).reshape(chain_count, length)
        cut = length // 2 if self.is_classic else length - max(length // 4, min(length // 2, 20))
        fitting = rows[:, :cut].ravel()[:: 1 + chain_count * cut // _MAX_FITTED_DRAWS]
        fitted, held_out = in_threads(sample.__getitem__, [fitting, rows[:, cut:].ravel()])
        if self.is_classic:
            self.flow = fit_normal(fitted)
            self.draws = self.flow.pull(held_out)
        else:
            allowed = _FITTING_SHARE * max(self.whole_budget - spent, 0.4 * self.whole_budget)
            self.flow, self.draws, fitting_cost = fit_proposal(fitted, held_out, allowed, target.cost)
            spent += fitting_cost
        self.budget = max(self.whole_budget - spent, _LEAST_BRIDGING * self.whole_budget)
        self.chain_count = chain_count
        self.fitted_count = len(fitting)
        self.evaluations = len(sample.x)
        self._strongest: list[tuple[float, Array]] = []
        base = None if self.is_classic else Base(self.draws, rng)
        self.direct = Direct(target, self.flow, sample.x, rng, options.proposal != "normal", base)
        self._begin(self.direct, self.draws)

    def _begin(self, source: Direct | Annealed, draws: Sample) -> None:
        self.source, self.units, self.invalid = source, 0, 0.0
        self.invalid_point: Array | None = None
        self.held_out = source.at_draws(draws).reshape(self.chain_count, -1)
        self.evaluations += len(draws.x) * (source.evaluations_per_point - 1)
        self.effective_draws = solver.effective_draws(self.held_out)
        self.tally = solver.Tally(float(np.quantile(self.held_out, 0.25)))

    def _batches(self, units: int) -> Iterator[Batch]:
        size = min(self.source.units_per_job, max(1, units // 2))
        # A few at a time, to bound the memory and to let Ctrl-C through.
        for sizes in batched((min(size, units - start) for start in range(0, units, size)), 16):
            yield from self.target.run([self.source.job(size) for size in sizes])

    def _extend(self, total_units: int) -> solver.Bridge:
        for batch in self._batches(total_units - self.units):
            self.tally.add(batch.log_ratios, batch.sizes)
            self.evaluations += batch.log_ratios.size * self.source.evaluations_per_point
            self.invalid += batch.invalid
            self.invalid_point = batch.invalid_point if self.invalid_point is None else self.invalid_point
            if batch.strongest is not None:
                found = [*self._strongest, (batch.log_ratios.max(), batch.strongest)]
                self._strongest = nlargest(_KEPT_STRONGEST, found, key=lambda pair: pair[0])
        self.units = total_units
        # Draws would have been expected in that much of the proposal.
        if not self.is_classic and self.invalid / self.tally.sizes.sum() > 0.1 / self.fitted_count:
            raise checks.invalid_density("next to the draws", self.invalid_point)
        exponent = solver.SMOOTH if self.is_classic else solver.SHARP
        return solver.solve(self.tally, self.held_out, self.effective_draws, exponent)

    def _affordable(self, share: float = 1.0) -> int:
        return max(1, int(share * self.budget / self.source.unit_cost))

    def _spend(self) -> solver.Bridge:
        """Use the default effort, on direct ratios or on annealed paths, whichever promises less error."""
        if self.is_classic:
            return self._extend(max(1, round(self.held_out.size / self.source.points_per_unit)))
        may_anneal = self.held_out.var() > 1.5 and not self.fault
        # Poor overlap takes more points to measure.
        pilot = _PILOT_UNITS * (4 if may_anneal else 1)
        result = self._extend(min(pilot, _power_of_two(max(2, self._affordable(0.06)))))
        if may_anneal:
            self._consider_annealing(result)
        if isinstance(self.source, Annealed):
            return self._extend(max(8, self._affordable()))
        # Sobol points are best in powers of two, which matters only in few dimensions.
        most = self._affordable() if self.draws.x.shape[1] > 8 else _power_of_two(self._affordable(1.1))
        while _LAST_GROWTH * self.units < most and not self._will_suffice(result):
            result = self._extend(2 * self.units)
        return self._extend(min(most, _LAST_GROWTH * self.units)) if self.units < most else result

    def _will_suffice(self, result: solver.Bridge) -> bool:
        is_dear = _LAST_GROWTH * self.units * self.source.unit_cost > _LEAST_BUDGET / 2
        return result.se / np.sqrt(_LAST_GROWTH) < (_SMALL_SE if is_dear else _NEGLIGIBLE_SE)

    def _consider_annealing(self, direct: solver.Bridge) -> None:
        def by_ratios(budget: float) -> float:
            # With poor overlap the direct error falls more slowly than the square root of the effort.
            if direct.effective_terms < _MIN_EFFECTIVE_TERMS:
                return np.inf
            return direct.se**2 * (self.units * self.source.unit_cost / budget) ** 0.75

        ceiling = self.budget if by_ratios(self.budget) < _USABLE_SE**2 else _EXTRA_EFFORT * self.whole_budget
        annealed = Annealed(self.target, self.flow, self.draws, ceiling, self.rng)
        self.budget -= annealed.pilot_cost + self.units * self.source.unit_cost
        steps = annealed.evaluations_per_point
        paths = max(self.budget / step_cost(self.target, self.flow) / steps, 8 * solver.REPLICATES)
        by_paths = np.expm1(min(annealed.roughness / steps, 20)) / paths
        if by_paths < by_ratios(paths * annealed.unit_cost / solver.REPLICATES):
            rows = np.arange(len(self.draws.x)).reshape(self.chain_count, -1)
            each = int(np.clip(paths / 8 / self.chain_count, max(8, 64 / self.chain_count), rows.shape[1]))
            self._begin(annealed, self.draws[rows[:, np.linspace(0, rows.shape[1] - 1, each).astype(int)].ravel()])
            self.budget -= self.held_out.size * annealed.unit_cost / solver.REPLICATES

    def _reach(self, result: solver.Bridge, wanted: float, effort: float) -> solver.Bridge:
        cap = max(int(effort * self.whole_budget / self.source.unit_cost), self.units)
        with progress("Bridging", self.options.progressbar and result.se > wanted) as update:
            while result.se > wanted and self.units < cap:
                if self.options.can_add_draws and result.draws_variance > max(result.proposal_variance, wanted**2):
                    break
                # Even Sobol points seldom do better than an error in proportion to 1 / n.
                if self.units * result.se / wanted > _HOPELESS * cap:
                    break
                needed = min(cap, self.units * (result.se / wanted) ** 2)
                update(self.units, needed, f"se {result.se:.2g}, aiming for {wanted:.2g}")
                result = self._extend(min(cap, 2 * self.units))
        return result

    def finish(self) -> Evidence:
        result = self._spend()
        if not self.fault and not self.is_classic:
            result = self._reach(result, _USABLE_SE, _EXTRA_EFFORT)
        fault = self.fault or checks.missing_mass(self.tally, self.held_out, result, self.effective_draws)
        if self.options.target_se and not fault:
            result = self._reach(result, self.options.target_se, EFFORT_CAP)
        evidence = self._record(result)
        refuse_if_rounded(self.target.rounding, evidence)
        if self.fault:
            raise checks.bad_draws(self.fault, evidence)
        if result.effective_terms < _MIN_EFFECTIVE_TERMS or not result.se < MAX_SE:
            raise UnreliableEstimateError(
                f"The proposal hardly overlaps the posterior (overlap {result.overlap:.1g}), so the error cannot "
                "be known. Use more draws, or a parameterisation in which the posterior is closer to normal.",
                evidence,
            )
        if fault:
            raise checks.bad_draws(fault, evidence, checks.MissingMassError)
        return evidence

    def most_seen(self, log_evidence: float) -> float:
        """Past this, log ratios are too large for the proposal's side to count, and larger than any of the draws'."""
        return max(self._log_cap(log_evidence), self.direct.largest_ratio)

    def _log_cap(self, log_evidence: float) -> float:
        return log_evidence + np.log(self.tally.points / self.effective_draws)

    @property
    def held_out_points(self) -> Array:
        return self.flow.push(self.draws.x)[0]

    @np.errstate(all="ignore")
    def share_cut_off(self, x: Array, log_evidence: float) -> Array:
        """Of the mass at each point, how much the proposal's side leaves for the draws to supply."""
        log_ratios = self.direct.at_pulled(self.flow.pull(self.target.sample(x).without_score()))
        # A point that the flow cannot reach has no ratio.
        return np.nan_to_num(1 - solver.softly_capped(self._log_cap(log_evidence) - log_ratios, solver.SHARP), nan=1)

    def unseen_points(self, log_evidence: float) -> Array:
        """A few proposal points, if any, that fell on mass which neither side counts."""
        z = np.array([point for _, point in self._strongest])
        x = self.flow.push(np.vstack([z, -z]))[0]
        return x[(self.direct.log_ratio(x, with_scouts=True) > self.most_seen(log_evidence)) & np.isfinite(x).all(1)]

    def _record(self, result: solver.Bridge) -> Evidence:
        low, high = np.quantile(self.held_out - result.log_evidence, [0.01, 0.99])
        edges = np.linspace(min(low, -high, -1e-3) * 1.5, max(high, 1e-3) * 1.5, 61)
        proposed = np.histogram(self.tally.first - result.log_evidence, edges)[0] / len(self.tally.first)
        diagnostics: dict[str, Any] = {
            "proposal": self.options.proposal if self.is_classic else self.source.name,
            "overlap": result.overlap,
            "pareto_k": self.tally.pareto_k(),
            "limited_by": "draws" if result.draws_variance > result.proposal_variance else "proposal points",
            "se_from_draws": float(np.sqrt(result.draws_variance)),
            "se_from_proposal": float(np.sqrt(result.proposal_variance)),
            "proposal_points": self.tally.points,
            "effective_draws": self.effective_draws,
            "evaluations": self.evaluations,
            "log_ratio_histogram": {
                "edges": edges.tolist(),
                "proposal": proposed.tolist(),
                "draws": (np.histogram(self.held_out - result.log_evidence, edges)[0] / self.held_out.size).tolist(),
            },
        }
        rounding = self.target.rounding + 1e-14 * abs(result.log_evidence) + 1e-9
        return Evidence(result.log_evidence, float(np.hypot(result.se, rounding)), "bridge", diagnostics)


def _budget(target: Target, draws: Array, options: Options) -> float:
    """Nanoseconds for the whole estimate: under a second, or under the time that the sampler took."""
    steps = options.sampler_steps or 10 * draws[..., 0].size
    sampling = steps * (target.cost + 600) / 2
    return options.effort * max(_LEAST_BUDGET, _SAMPLER_SHARE * sampling)


def _power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)
