"""The integral over all modes: give each one that the chains missed a cell of the space, and bridge it there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesproof.bridge import checks
from bayesproof.bridge.descent import with_necks
from bayesproof.bridge.estimator import MAX_SE, Options, Run
from bayesproof.bridge.modes import Extent, Far, Mode, Search
from bayesproof.bridge.spill import Bridged, spilt_share
from bayesproof.bridge.target import Target
from bayesproof.bridge.tempering import temper
from bayesproof.errors import BadDrawsError, UnreliableEstimateError
from bayesproof.inputs import Array
from bayesproof.results import Evidence
from bayesproof.threads import serial_blas

MAX_MODES = 16
#: The share of the whole that may be known only roughly.
MAX_DOUBT = 0.01
#: Any draws lack about this share of the posterior, so less of it gets no note.
NOTABLE = 2.5e-4
#: Of the default budget, whatever the effort: a rough estimate must not miss a mode either.
_SEARCH_SHARE = 0.05
#: Where one climb costs this many such shares, even the fewest would take ten times as long as the bridge.
_MOST_SEARCH_SHARES = 25
_MAX_ROUNDS = 6
#: Mass below this many standard errors is left out.
_NEGLIGIBLE = 0.25
#: The width of a cell's border, as a share of its typical margin; and its limits, as a spike's margins can be any size.
_BORDER, _BORDER_NATS = 0.05, (2, 30)
#: A mode inside another is its own if it is higher by this many nats. A cell's bridge sees any lower one.
_SPIKE = 3
_MAX_REFITS, _SETTLED_MASS, _SETTLED_WIDTH = 6, 0.5, 1.25
_CHAINS, _PARTICLES, _MOVES = 4, 2000, 6
_UNMEASURED = "its mass could not be measured"


class MissedModeError(BadDrawsError):
    """A mode was found and cannot be counted. Other draws would not change that."""

    #: A log evidence that the modes found so far are sure to reach.
    least = -np.inf

    def is_met_by(self, evidence: Evidence) -> bool:
        return bool(evidence.log_evidence + 5 * evidence.se > self.least)


def bridge_all_modes(target: Target, draws: Array, far: Far, options: Options, rng: np.random.Generator) -> Evidence:
    """The log of the target's integral, from (chain, draw, parameter) draws."""
    with serial_blas():
        run, refusal = Run(target, draws, options, rng), None
        try:
            visited = run.finish()
        except checks.MissingMassError as error:
            refusal, visited = error, error.estimate
        # The classic proposals are for reproducing R.
        if options.proposal == "auto":
            search = Search(run, visited.log_evidence, draws.reshape(-1, draws.shape[-1]), far)
            budget = _SEARCH_SHARE * run.whole_budget / options.effort
            is_searched = search.climb_cost < _MOST_SEARCH_SHARES * budget
            if is_searched and _finds_mass(search, visited, budget):
                return _with_missed_modes(run, search, draws, visited, options, refusal)
            if search.climb_cost > budget:
                extent = "Only a brief" if is_searched else "No"
                note = f"{extent} search for other modes was made, as each climb is dear. A gradient makes it cheaper."
                visited = replace(visited, notes=(*visited.notes, note))
            if not refusal:
                return with_necks(run, draws.reshape(-1, draws.shape[-1]), visited)
    if refusal:
        raise refusal
    return visited


def _shares(modes: list[Mode], visited: Evidence) -> Array:
    return special.softmax([*(mode.log_mass for mode in modes), visited.log_evidence])[:-1]


def _finds_mass(search: Search, visited: Evidence, budget: float) -> bool:
    """Search for as long as that turns up mass enough to show against the error."""
    for index in range(_MAX_ROUNDS):
        new = search.run(budget, thorough=index > 0)
        shares = _shares(search.modes, visited)
        gained = shares[len(shares) - len(new) :]
        if gained.sum() < min(_NEGLIGIBLE * visited.se, MAX_DOUBT):
            return index > 0
        if np.sort(shares)[:-MAX_MODES].sum() > MAX_DOUBT:
            break
        for heavy in np.flatnonzero(gained > 1e-3 * gained.max()):
            search.stray_from(new[heavy])
    else:
        if gained.sum() < MAX_DOUBT:
            return True
    raise _refusal(search, visited, f"there are more such modes than the {MAX_MODES} that can be counted")


def _refusal(search: Search, visited: Evidence, reason: str) -> MissedModeError:
    error = MissedModeError(
        f"No chain visited a mode of the posterior at other values of `{search.distinction()}`, and {reason}. "
        "Rule out the modes that you do not mean, with bounded or narrower priors. If this is a scale that "
        "can shrink onto tied data, the evidence may be infinite: give it an inverse Gamma prior.",
        visited,
    )
    # A rough mass may be too high by a nat.
    error.least = np.logaddexp(visited.log_evidence - 5 * visited.se, max(m.log_mass for m in search.modes) - 1)
    return error


def _margin(own: Mode, others: list[Mode], x: Array) -> Array:
    """Positive in the mode's cell, where its normal is the highest. Any partition would keep the integral."""
    with np.errstate(all="ignore"):
        return own.log_density(x) - np.max([other.log_density(x) for other in others], axis=0)


def _border_doubt(margin: Array) -> float:
    """Draws near a border mean mass just over it, which the next cell's bridge may not see. Nor may it see a hole."""
    at_border = margin < np.clip(_BORDER * np.median(margin), *_BORDER_NATS)
    return float(np.where(at_border, 1, np.exp(-np.abs(margin))).mean())


def _in_cell(target: Target, own: Mode, others: list[Mode]) -> Target:
    cost = (1 + len(others)) * (own.flow.cost + 4 * len(target.names) + 20)
    return target.within(lambda x: _margin(own, others, x) > 0, cost)


@dataclass(frozen=True)
class _Sampled:
    """A mode with (chain, draw, parameter) draws of it."""

    draws: Array
    extent: Extent
    log_mass: float
    #: At the border of the cell in which the draws were made.
    doubt: float = 0.0

    @property
    def mode(self) -> Mode:
        return Mode(self.extent.normal, self.log_mass)

    def integrate(self, target: Target, others: list[Mode], options: Options, rng: np.random.Generator) -> Bridged:
        rows = self.draws.reshape(-1, self.draws.shape[-1])
        margin = _margin(self.mode, others, rows)
        inside = np.flatnonzero(margin > 0)
        if len(inside) < 0.9 * len(rows):
            raise UnreliableEstimateError("The modes run into each other.")
        # The few draws over the border give way to the next that is not.
        kept = rows[inside[np.searchsorted(inside, np.arange(len(rows))).clip(max=len(inside) - 1)]]
        run = Run(_in_cell(target, self.mode, others), kept.reshape(self.draws.shape), options, rng)
        part = with_necks(run, kept, run.finish())
        return Bridged(replace(part, se=float(np.hypot(part.se, max(self.doubt, _border_doubt(margin))))), run)


def _sample(search: Search, mode: Mode, others: list[Mode]) -> _Sampled | None:
    """Draws are of the fit's cell, and give a new fit. So they are made again until the two agree."""
    for _ in range(_MAX_REFITS):
        try:
            tempered = temper(_in_cell(search.target, mode, others), mode.flow, 1, _PARTICLES, _MOVES, search.rng)
        except UnreliableEstimateError:
            return None
        rows = search.rng.permutation(tempered.draws[0])
        # A mode that is narrower than the spacing of floats.
        if not np.ptp(rows, axis=0).all():
            return None
        # The peak may have been on the fringe of a mode that the chains did visit.
        is_home = search.home.holds(rows)
        if is_home.mean() > 0.5 and search.is_missed(rows, is_home).mean() < 0.1:
            return None
        doubt = _border_doubt(_margin(mode, others, rows))
        found = _Sampled(rows.reshape(_CHAINS, -1, search.d), Extent.of(rows), tempered.log_evidence, doubt)
        if abs(found.log_mass - mode.log_mass) < _SETTLED_MASS and mode.flow.invert(rows).std(0).max() < _SETTLED_WIDTH:
            break
        mode = found.mode
    return found


def _sample_modes(search: Search, draws: Array, visited: Evidence) -> tuple[list[_Sampled], list[float]]:
    """The heavy modes with their draws, the chains' own first; and the rough log masses of the rest."""
    modes = sorted(search.modes, key=lambda mode: -mode.log_mass)
    heavy = int((_shares(modes, visited)[::-1].cumsum() > min(_NEGLIGIBLE * visited.se, MAX_DOUBT / 10)).sum())
    sampled, rough = [_Sampled(draws, Extent.of(draws.reshape(-1, search.d)), visited.log_evidence)], []

    def stands_out(mode: Mode, other: Mode) -> bool:
        return mode.excess_over(other, search.d, search.rng) > _SPIKE

    for index, mode in enumerate(modes):
        around = (one.mode for one in sampled[1:] if one.extent.holds(mode.flow.centre(search.d))[0])
        if not all(stands_out(mode, other) for other in around):
            continue
        found = None
        if index < heavy and len(sampled) <= MAX_MODES:
            # Later modes are kept out too, or tempering would fall into those that are spikes within this one.
            later = [other for other in modes[index + 1 : heavy] if stands_out(other, mode)]
            found = _sample(search, mode, [*(one.mode for one in sampled), *later])
        if found:
            sampled.append(found)
        else:
            rough.append(mode.log_mass)
    return sampled, rough


def _integrate(
    search: Search, sampled: list[_Sampled], visited: Evidence, options: Options
) -> Iterator[Bridged | None]:
    """Each cell's integral, or None where it is refused."""
    for one, share in zip(sampled, special.softmax([one.log_mass for one in sampled]), strict=True):
        others = [other.mode for other in sampled if other is not one]
        # Longer chains would add draws only to their own mode.
        own = replace(
            options, effort=options.effort * max(share, 0.2), can_add_draws=options.can_add_draws and one is sampled[0]
        )
        try:
            part = one.integrate(search.target, others, own, search.rng)
        except UnreliableEstimateError as error:
            # Mass that the cell's own draws lack could be any amount.
            if isinstance(error, checks.MissingMassError) and share > MAX_DOUBT / 100:
                raise _refusal(search, visited, _UNMEASURED) from error
            yield None
        else:
            # Tempering measured a new cell too. If it found far more, it reached mass that the bridge did not.
            yield part if one is sampled[0] or one.log_mass < part.evidence.log_evidence + 1 else None


def _with_missed_modes(
    run: Run, search: Search, draws: Array, visited: Evidence, options: Options, refusal: BadDrawsError | None
) -> Evidence:
    sampled, rough = _sample_modes(search, draws, visited)
    if len(sampled) > 1:
        cells = list(_integrate(search, sampled, visited, options))
    elif refusal:
        raise refusal
    else:
        cells = [Bridged(with_necks(run, draws.reshape(-1, search.d), visited), run)]
    parts = [cell.evidence for cell in cells if cell is not None]
    rough += [one.log_mass for one, cell in zip(sampled, cells, strict=True) if cell is None]
    log_masses = [*(part.log_evidence for part in parts), *rough]
    total, (weights, doubts) = special.logsumexp(log_masses), np.split(special.softmax(log_masses), [len(parts)])
    # A rough mass has an error of its own size, and so has what lies between the cells.
    spilt = spilt_share(search.target, [one.mode for one in sampled], cells, total)
    se = float(np.hypot(np.linalg.norm(weights * [part.se for part in parts]), doubts.sum() + spilt))
    if doubts.sum() > MAX_DOUBT or not se < MAX_SE:
        raise _refusal(search, visited, _UNMEASURED)
    missed = float(-np.expm1(min(0, (cells[0].evidence if cells[0] else visited).log_evidence - total)))
    note = (
        f"No chain visited {100 * missed:.3g}% of the posterior, which lies at other values of "
        f"`{search.distinction()}`. The evidence counts it, but the draws do not represent it."
    )
    heaviest = max(parts, key=lambda part: part.log_evidence)
    notes = (*heaviest.notes, *[note] * (missed > NOTABLE))
    return Evidence(float(total), se, "bridge", {**heaviest.diagnostics, "missed_mass": missed}, notes)
