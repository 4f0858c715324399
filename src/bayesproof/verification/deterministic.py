"""Settle what the identity cannot, still with no sampling: by a certified closed form, or else by quadrature."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from bayesproof.analysis.integration import by_quadrature
from bayesproof.errors import InputError, NotConjugateError, UnreliableEstimateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.graph.identity import Joint, Points, log_joint
from bayesproof.graph.predictive import observation_density
from bayesproof.graph.recognition import ExactSolution, recognise
from bayesproof.graph.variables import Free, Observed, element_names
from bayesproof.inputs import Array
from bayesproof.results import Evidence
from bayesproof.verification import diagnosis
from bayesproof.verification.claims import Claim
from bayesproof.verification.identity import Outcome, claimed_points, element_of, observation_count
from bayesproof.verification.report import rows

_CLOSED_FORM, _QUADRATURE = "closed form", "quadrature"


@dataclass(frozen=True)
class Grid:
    integral: Evidence
    points: Points
    weights: Array

    @property
    def tolerance(self) -> float:
        """For the mean of a smooth, bounded function."""
        return 1e-6 + 30 * self.integral.se


class Truth:
    """What can be known of a model without draws. Each part is computed when it is first needed."""

    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.obstacle = ""

    @cached_property
    def exact(self) -> ExactSolution | None:
        try:
            return recognise(self.declared)
        except NotConjugateError as error:
            self.obstacle = str(error)
            return None

    @cached_property
    def grid(self) -> Grid | None:
        density = Density.of(self.declared)
        with suppress(InputError, UnreliableEstimateError):
            if density.free:
                integral, weights = by_quadrature(density, None)
                points = self.declared.constrain(integral.typical)
                return Grid(integral.evidence, points, weights / weights.sum())
        return None

    @cached_property
    def rounding(self) -> float:
        """How far a sound formula's log density may be from ours."""
        assert self.exact is not None
        centre = {name: np.median(values, axis=0)[None] for name, values in self.exact.draw(9, 0).items()}
        return 8 * float(Joint.at(self.declared, centre).tolerance[0]) + 1e-11


def by_element(claimed: Distribution) -> Distribution:
    """A multivariate distribution as its elements' own, where it has them."""
    return as_distribution(claimed.marginals, "") if claimed.event_ndim and claimed.marginals else claimed


def predictive_probes(claimed: Distribution, observed: Observed, count: int = 3) -> list[tuple[int, Array]]:
    """A few elements of the data, each with central values of its claimed predictive."""
    probes, shape = [], observed.data.shape
    size = observed.data.size
    for element in sorted({0, size - 1} if np.prod(claimed.shape) > 1 else {0}) if size else []:
        values = np.unique(observed.data.ravel()[element:][:count])
        if claimed.marginals is not None:
            levels = np.linspace(0, 1, count + 2)[1:-1]
            one = element_of(claimed, shape, element) if claimed.remake and claimed.shape else claimed
            quantiles = np.array([np.broadcast_to(one.marginals.ppf(level), shape).flat[element] for level in levels])
            values = np.unique(quantiles) if np.isfinite(quantiles).all() else values
        probes.append((element, values))
    return probes


def density_of(claimed: Distribution, shape: tuple[int, ...], element: int, values: Array) -> Array:
    """One element's claimed density at each of the values."""
    with np.errstate(all="ignore"):
        if np.prod(claimed.shape) == 1:
            return np.exp(claimed.logpdf(values)).ravel()
        return np.exp([np.broadcast_to(claimed.logpdf(value), shape).flat[element] for value in values])


def check_deterministically(truth: Truth, claim: Claim, outcome: Outcome, offset: tuple[float, float] | None) -> None:
    declared, rng = truth.declared, np.random.default_rng(0)
    for free in declared.free:
        if free.name in claim.posterior and ("posterior", free.name) not in outcome.settled:
            if truth.exact:
                _against_exact(truth, "posterior", free.name, free.shape, claim.posterior[free.name], outcome, rng)
            elif not any(f.is_discrete for f in declared.free) and claim.posterior[free.name].marginals and truth.grid:
                _marginal_against_grid(truth.grid, free, claim.posterior[free.name], outcome)
    for observed in (o for o in declared.observed if o.name in claim.predictive):
        claimed = claim.predictive[observed.name]
        if truth.exact and observed.name in truth.exact.predictive:
            _against_exact(truth, "predictive", observed.name, observed.data.shape, claimed, outcome, rng)
        elif not any(f.is_discrete for f in declared.free) and truth.grid:
            _predictive_against_grid(declared, truth.grid, observed, by_element(claimed), outcome)
    if claim.log_evidence is not None and ("evidence", "") not in outcome.settled and offset is not None:
        _evidence(truth, claim.log_evidence, outcome, offset)
    if claim.map:
        _map(truth, claim, outcome)


def _evidence(truth: Truth, claimed: float, outcome: Outcome, offset: tuple[float, float]) -> None:
    if truth.exact:
        value, error, tolerance, against = truth.exact.log_integral, 0.0, truth.rounding, _CLOSED_FORM
    elif truth.grid:
        value, error, against = truth.grid.integral.log_evidence, truth.grid.integral.se, _QUADRATURE
        tolerance = 1e-8 + 10 * error
    else:
        return
    right, tolerance = value + offset[0], tolerance + 5 * offset[1]
    if not outcome.add(
        rows("log evidence", "", claimed, right, np.hypot(error, offset[1]), tolerance, against),
        ("evidence", ""),
    ):
        outcome.findings.append(diagnosis.diagnose_constant(truth.declared, claimed, right, tolerance, False))


def _against_exact(
    truth: Truth,
    part: str,
    name: str,
    shape: tuple[int, ...],
    claimed: Distribution,
    outcome: Outcome,
    rng: np.random.Generator,
) -> None:
    assert truth.exact is not None
    right = as_distribution(getattr(truth.exact, part)[name], name)
    if claimed.event_ndim != right.event_ndim:
        # A joint density of several elements can be compared only through the elements' own.
        if claimed.marginals is None:
            return
        right, claimed = by_element(right), by_element(claimed)
    is_shared = not right.event_ndim and np.prod(right.shape) == np.prod(claimed.shape) == 1
    shape, count = () if is_shared else shape, int(np.clip(200_000 // max(1, int(np.prod(shape))), 2, 24))
    values = claimed_points(right, shape, 24 if is_shared else count, rng)
    if values is None:
        return
    with np.errstate(all="ignore"):
        ours, theirs = (np.reshape(one.logpdf(values), (len(values), -1)) for one in (right, claimed))
        gaps = np.where(np.isfinite(ours), np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf), 0).max(0)
    element, tolerance = int(gaps.argmax()), truth.rounding
    if outcome.add(rows(f"{part} log density", name, 0.0, gaps[element], 0.0, tolerance, _CLOSED_FORM), (part, name)):
        return
    label = name
    if shape and not claimed.event_ndim and claimed.remake:
        label, claimed = element_names(name, shape)[element], element_of(claimed, shape, element)
        right = element_of(right, shape, element)
        values = right.marginals.ppf(np.linspace(0.02, 0.98, 24))
    values = values if values.ndim > 1 else np.unique(values)
    n = observation_count(truth.declared)
    outcome.findings += diagnosis.diagnose_distribution(
        part, label, claimed, values, right.total(values), 10 * tolerance, n, True
    )


def _marginal_against_grid(grid: Grid, free: Free, claimed: Distribution, outcome: Outcome) -> None:
    values = grid.points[free.name]
    gap = np.abs(diagnosis.non_uniformity(claimed, values, grid.weights)).max()
    if not outcome.add(
        rows("posterior CDF", free.name, 0.0, gap, grid.integral.se, grid.tolerance, _QUADRATURE),
        ("posterior", free.name),
    ):
        outcome.findings += diagnosis.diagnose_by_fit(free.name, claimed, values, grid.weights, grid.tolerance)


def _predictive_against_grid(
    declared: Declared, grid: Grid, observed: Observed, claimed: Distribution, outcome: Outcome
) -> None:
    for element, values in predictive_probes(claimed, observed, count=7):
        densities = observation_density(declared, observed, element, values, grid.points)
        if densities is None:
            return
        right, got = grid.weights @ densities, density_of(claimed, observed.data.shape, element, values)
        labels = [f"{observed.name} = {value:.4g}" for value in values]
        table = rows(
            "predictive density",
            labels,
            got,
            right,
            grid.integral.se * right,
            3 * grid.tolerance * right,
            _QUADRATURE,
        )
        if not outcome.add(table, ("predictive", observed.name)):
            one = element_of(claimed, observed.data.shape, element) if claimed.remake else claimed
            with np.errstate(divide="ignore"):
                truth, n = np.log(right), observation_count(declared)
            outcome.findings += diagnosis.diagnose_distribution(
                "predictive", observed.name, one, values, truth, 3 * grid.tolerance, n, True
            )
            return


def _map(truth: Truth, claim: Claim, outcome: Outcome) -> None:
    declared = truth.declared
    if truth.exact and truth.exact.map:
        right, against = dict(truth.exact.map), _CLOSED_FORM
        tolerances = {
            name: 1e-9 * np.abs(right[name]) + 1e-9 * np.ptp(values, axis=0)
            for name, values in truth.exact.draw(9, 0).items()
        }
    elif len(claim.map) == len(declared.free) and all(
        f.shape == f.value_shape and not f.is_discrete for f in declared.free
    ):
        (right, tolerances), against = _climb(declared, claim.map), "optimisation"
    else:
        return
    for name, got in claim.map.items():
        labels = element_names(name, got.shape)
        agrees = (np.abs(got - right[name]) <= tolerances[name]) | (np.isnan(got) & np.isnan(right[name]))
        table = rows("MAP", labels, got, right[name], 0.0, tolerances[name], against, agrees)
        if not outcome.add(table, ("map", "")):
            wrong = table[table["status"] == "fail"].iloc[0]
            outcome.findings.append(
                diagnosis.diagnose_value(
                    "map", wrong["variable"], wrong["exact"], wrong["sampled"], observation_count(declared)
                )
            )


def _climb(declared: Declared, claimed: Points) -> tuple[Points, Points]:
    """The mode of the model's own density nearest to the claimed one, and how well it is determined."""
    ends = np.cumsum([f.columns.stop - f.columns.start for f in declared.free])[:-1]

    def split(flat: Array) -> Points:
        parts = np.split(flat, ends, axis=-1)
        return {f.name: part.reshape(flat.shape[:-1] + f.shape) for f, part in zip(declared.free, parts, strict=True)}

    def height(rows: Array) -> Array:
        return np.nan_to_num(log_joint(declared, split(rows)), nan=-np.inf, neginf=-np.inf)

    start = np.concatenate([claimed[f.name].ravel() for f in declared.free])
    if not np.isfinite(height(start[None])[0]):
        start = np.concatenate([values.ravel() for values in declared.constrain(declared.start[None]).values()])
    lengths, peak = 2.0 ** np.arange(-45, 45), height(start[None])[0]
    sides = [
        np.fmax(*(height(start + sign * np.outer(lengths, axis)) for sign in (-1, 1))) for axis in np.eye(len(start))
    ]
    widths = np.array([lengths[(side < peak - 0.5).argmax()] for side in sides])
    found = optimize.minimize(
        lambda step: peak - height((start + step * widths)[None])[0],
        np.zeros(len(start)),
        method="Nelder-Mead",
        options={
            "initial_simplex": np.vstack([np.zeros(len(start)), 0.1 * np.eye(len(start))]),
            "xatol": 1e-8,
            "fatol": 1e-14,
        },
    )
    # A peak is flat, so its place is known only to the root of the density's rounding.
    rounding = Joint.at(declared, split(start[None])).tolerance[0]
    return split(start + found.x * widths), split(widths * 10 * np.sqrt(rounding))
