"""Find a support on which each factor of a likelihood has mass one.

A formula seldom says where it holds, or whether it is a probability or a density, so each reading that fits the
data is tried. Any one that gives mass one makes the formula a proper likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from bayesproof.analysis.line_mass import Lines, Mass
from bayesproof.graph.factors import Factors
from bayesproof.inputs import Array

#: The most that a missing constant may move a log evidence, beyond the error of measuring it; and the most that
#: this error, which is a generous bound, may be.
_NEGLIGIBLE = 1e-4
_MAX_ERROR = 0.02
_USUAL_ENDS = (0, 1, -1, np.pi, -np.pi, 2 * np.pi)
#: Ends to try on each side. Each costs a pass over all the data, so large data get fewer.
_MOST_ENDS = 12
_FEWEST_ENDS = 4


@dataclass(frozen=True)
class Verdict:
    is_normalised: bool
    #: If so, which observations are scored by a probability; None if it can be read either way.
    is_probability: Array | None = None
    #: If not, what was found instead.
    finding: str = ""


@dataclass(frozen=True)
class _Reading:
    low: Array
    high: Array
    mass: Mass
    #: Which observations lie on a point mass.
    is_probability: Array


@np.errstate(all="ignore")
def judge(factors: Factors, is_float: bool) -> Verdict:
    """`is_float` is whether the distribution's type allows fractions."""
    is_whole = (factors.data == np.round(factors.data)).all()
    most_ends = int(np.clip(1e6 / factors.data.size, _FEWEST_ENDS, _MOST_ENDS))
    verdicts = []
    if is_whole:
        verdicts.append(_Search(factors, most_ends, is_lattice=True).verdict())
    if is_float:
        # Once it is known to be a probability, a quick look tells whether it is a density too.
        is_settled = any(verdict.is_normalised for verdict in verdicts)
        verdicts.append(_Search(factors, 2 if is_settled else most_ends, is_lattice=False).verdict())
    passed = [verdict for verdict in verdicts if verdict.is_normalised]
    if len(passed) > 1:
        # A smooth function that is wide has the same sum as integral.
        return Verdict(True)
    return passed[0] if passed else Verdict(False, finding=", and ".join(verdict.finding for verdict in verdicts))


class _Search:
    def __init__(self, factors: Factors, most_ends: int, is_lattice: bool) -> None:
        self._factors = factors
        self._most_ends = most_ends
        self._is_lattice = is_lattice
        self._data = factors.data
        self._spread = float(self._data.std() if np.ptp(self._data) else abs(self._data[0]) or 1)
        self._lines = self._make_lines()

    def _everywhere(self, value: float) -> Array:
        return np.full(self._data.size, float(value))

    def _at(self, points: Array) -> Array:
        return self._factors(points[None])[0]

    def _start(self) -> Array:
        """The data, except that those which may lie on a point mass are moved to where there is a density."""
        if self._is_lattice:
            return self._data
        places = [self._everywhere(0), self._everywhere(1), *self._factors.thresholds]
        is_special = np.any([self._data == place for place in places], axis=0)
        step = np.where(self._data <= self._data.mean(), 1e-3, -1e-3) * self._spread
        near, further, behind = self._factors(self._data + step * [[1], [2], [-1]])
        is_blocked = (near == further) & np.isfinite(behind) & (behind != near)
        return self._data + is_special * np.where(is_blocked, -step, step)

    def _make_lines(self) -> Lines:
        factors = self._factors
        start = self._start()
        scale = self._everywhere(self._spread)
        rounding = factors.rounding
        if not self._is_lattice:
            if (start > 0).all():
                scale = np.minimum(scale, start)
            jitter = np.ptp(factors(start * (1 + np.finfo(float).eps * np.arange(3)[:, None])), axis=0)
            rounding = np.maximum(rounding, np.where(jitter < 1e-5, jitter, 0))
        guess = np.nan_to_num(self._at(start), neginf=0) + np.log(scale)
        return Lines(
            log_density=lambda points: np.where(factors.is_scored, factors(points), -np.inf),
            start=start,
            scale=scale,
            reach=100 * (self._spread + np.abs(self._data).max()),
            is_lattice=self._is_lattice,
            tolerance=np.maximum(np.clip(_NEGLIGIBLE / 100 / start.size, 1e-10, 1e-7), 4 * rounding),
            # Where a constant is shared, no one factor need have a mass near one.
            floor=guess - 12 if factors.shared else self._everywhere(0),
            ceiling=np.maximum(guess, 0) + 100 + abs(factors.shared),
        )

    def _ends(self, side: int) -> list[Array]:
        """Possible ends of the support on one side, the likeliest first."""
        factors = self._factors
        outermost = side * (side * self._data).max()
        usual = [0, 1, outermost] if self._is_lattice else _USUAL_ENDS
        ends = [self._everywhere(side * np.inf)]
        for end in (*factors.thresholds, *map(self._everywhere, usual), *factors.numbers):
            holds_data = (side * (end - self._data) >= 0).all() and (side * (end - self._lines.start) >= 0).all()
            if holds_data and not any(np.array_equal(end, other) for other in ends):
                ends.append(end)
        return sorted(ends[: self._most_ends], key=lambda end: not self._is_wall(end, side))

    def _is_wall(self, end: Array, side: int) -> bool:
        if np.isinf(end).all():
            return False
        if self._is_lattice:
            return side < 0 and not end.any()
        return bool(np.isneginf(self._at(end + side * 1e-6 * self._spread)).all())

    def _readings(self) -> Iterator[_Reading]:
        ends = self._ends(-1), self._ends(1)
        nothing = self._everywhere(-np.inf)

        @cache
        def mass_to(side: int, index: int) -> Mass:
            return self._lines.mass_to(ends[side][index])

        def point_mass(place: Array) -> Mass:
            logs = self._at(np.where(np.isfinite(place), place, self._data))
            return Mass(np.where(np.isfinite(place), logs, -np.inf), nothing)

        for i, j in sorted(product(range(len(ends[0])), range(len(ends[1]))), key=sum):
            low = ends[0][i]
            high = ends[1][j]
            mass = mass_to(0, i) + mass_to(1, j)
            yield _Reading(low, high, mass, np.full(self._data.size, self._is_lattice))
            if self._is_lattice or not np.isfinite(mass.log).any():
                continue
            inside = [place for place in (self._everywhere(0), *self._factors.thresholds) if (low < place).all()]
            for places in ([low], [high], [low, high], *([place] for place in inside if (place < high).all())):
                is_on_one = np.any([self._data == place for place in places], axis=0)
                yield _Reading(low, high, sum(map(point_mass, places), mass), is_on_one)

    def _is_tail_probability(self, reading: _Reading) -> Array:
        """Which factors fall steadily from one at an end of the support, as those of censored observations do."""
        found = np.zeros(self._data.size, bool)
        shares = np.r_[0, np.geomspace(1e-12, 1, 13)[:-1], np.linspace(0.2, 1, 5)][:, None]
        for end, side in ((reading.low, -1), (reading.high, 1)):
            if self._is_lattice:
                # P(Y > y) is one only below the least value.
                origins = [end, end + side]
            else:
                origins = [end - side * np.maximum(np.spacing(np.abs(end)), 1e-100 * self._spread)]
            for origin in origins:
                far = self._data + side * self._spread * np.r_[np.geomspace(1e12, 0.1, len(shares) - 1), 0][:, None]
                points = np.where(np.isinf(end), far, origin + (self._data - origin) * shares)
                logs = self._factors(np.round(points) if self._is_lattice else points)
                found |= (np.abs(logs[0]) < 1e-6) & (np.diff(logs, axis=0) <= 1e-9).all(0)
        return found

    def verdict(self) -> Verdict:
        factors = self._factors
        # An observation that its factor ignores is missing, conditioned on, or known only to lie in some range.
        is_event = ~factors.is_scored & (factors.at_data <= 0)
        misfit = np.where(is_event, 0, np.inf)
        error = self._everywhere(0)
        is_probability = is_event.copy()
        # What the formula gives at a jump is no value of its density, so it must count as a point mass.
        beside = self._at(self._data + 1e-3 * (self._lines.start - self._data))
        is_on_jump = np.abs(beside - factors.at_data) > 0.01
        example = None
        for reading in self._readings():
            is_covered = factors.is_scored & (reading.is_probability | ~is_on_jump)
            logs = np.where(is_covered, reading.mass.log, np.inf)
            errors = np.where(factors.is_scored, np.exp(reading.mass.log_error - logs), 0)
            if example is None and np.isfinite(logs).any() and is_covered[factors.is_scored].all():
                example = logs
            whole = np.where(factors.is_scored, logs, factors.at_data).sum() + factors.shared
            # The first state of a chain may be given, or be uniform with its constant among the shared ones.
            uniform = np.log(reading.high - reading.low + self._is_lattice)[~factors.is_scored].sum()
            if factors.shared and _is_negligible(whole + np.array([0, uniform]), errors.sum()).any():
                return Verdict(True, reading.is_probability | ~factors.is_scored)
            is_unit = _is_negligible(logs, errors)
            if factors.shared or not is_unit.any():
                continue
            is_better = is_unit & (np.abs(logs) < np.abs(misfit))
            misfit = np.where(is_better, logs, misfit)
            error = np.where(is_better, errors, error)
            is_probability = np.where(is_better, reading.is_probability, is_probability)
            is_tail = self._is_tail_probability(reading) & factors.is_scored
            is_probability |= is_tail & np.isinf(misfit)
            misfit[is_tail & np.isinf(misfit)] = 0
            if _is_negligible(misfit.sum(), error.sum()):
                # Exp(-y) is both a density and the probability of a tail.
                is_ambiguous = (is_tail & ~is_probability).any()
                return Verdict(True, None if is_ambiguous else is_probability)
            if is_unit.all() and np.isinf([reading.low, reading.high]).all():
                # Each is nearly right on the whole line, so it is their small errors that add up.
                break
        return Verdict(False, finding=self._finding(example, misfit))

    def _finding(self, example: Array | None, misfit: Array) -> str:
        verb = "sums" if self._is_lattice else "integrates"
        if example is None:
            return f"{verb} to no finite mass"
        if np.isfinite(misfit).all():
            return f"{verb} to exp({misfit.sum():.3g}) over all of its data"
        if self._factors.shared:
            total = np.where(self._factors.is_scored, example, self._factors.at_data).sum() + self._factors.shared
            return f"{verb} to exp({total:.3g}) over all of its data"
        position = int(np.isinf(misfit).argmax())
        mass = np.exp(example[position])
        digits = 3 if abs(mass - 1) > 0.05 else 6
        return f"{verb} to {mass:.{digits}g} for the observation at position {position}"


def _is_negligible(log_mass: Array, error: Array) -> Array:
    return (np.abs(log_mass) <= _NEGLIGIBLE + error) & (error <= _MAX_ERROR)
