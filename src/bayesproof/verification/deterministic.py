"""Settle what the identity cannot, still with no sampling: by a certified closed form, or else by quadrature."""

from functools import cached_property

import numpy as np

from bayesproof.errors import NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.graph.identity import Joint, Points
from bayesproof.graph.predictive import observation_density
from bayesproof.graph.recognition import ExactSolution, recognise
from bayesproof.graph.variables import Free, Observed, element_names
from bayesproof.inputs import Array
from bayesproof.verification import constants, diagnosis
from bayesproof.verification.claims import Claim
from bayesproof.verification.identity import check_tails, claimed_points, element_of, observation_count
from bayesproof.verification.modes import check_map
from bayesproof.verification.outcome import Kind, Outcome
from bayesproof.verification.reference import Referee, Reference
from bayesproof.verification.report import QUADRATURE, Finding, rows
from bayesproof.verification.support import is_angle

_CLOSED_FORM = "closed form"
#: Each element of the data whose predictive is checked takes a pass over the points.
MAX_PROBED = 32
_NARROW_FAILURE = 1e-3


class Truth:
    """What can be known of a model without draws. Each part is computed when it is first needed."""

    def __init__(self, declared: Declared, rng: np.random.Generator) -> None:
        self.declared = declared
        self.referee = Referee(declared, rng)
        self.obstacle = ""

    @cached_property
    def exact(self) -> ExactSolution | None:
        try:
            return recognise(self.declared)
        except NotConjugateError as error:
            self.obstacle = str(error)
            return None

    @cached_property
    def rounding(self) -> float:
        """How far a sound formula's log density may be from ours."""
        assert self.exact is not None
        centre = {name: np.median(values, axis=0)[None] for name, values in self.exact.draw(9, 0).items()}
        return 8 * float(Joint.at(self.declared, centre).tolerance[0]) + 1e-11

    def integral(self) -> tuple[float, float, float, str] | None:
        """The log integral of the declared density, its error, a tolerance, and the method."""
        if self.exact:
            return self.exact.log_integral, 0.0, self.rounding, _CLOSED_FORM
        grid = self.referee.grid
        return None if grid is None else (grid.log_integral, grid.se, 1e-8 + 10 * grid.se, grid.method)


def by_element(claimed: Distribution) -> Distribution:
    """A multivariate distribution as its elements' own, where it has them."""
    return as_distribution(claimed.marginals, "") if claimed.event_ndim and claimed.marginals else claimed


def predictive_probes(claimed: Distribution, observed: Observed, elements: int, count: int) -> list[tuple[int, Array]]:
    """Some elements of the data, each with central values of its claimed predictive."""
    probes, shape = [], observed.data.shape
    size = observed.data.size
    for element in np.linspace(0, size - 1, min(size, elements)).round().astype(int).tolist():
        values = np.unique(observed.data.ravel()[element:][:count])
        if claimed.marginals is not None:
            levels = np.linspace(0, 1, count + 2)[1:-1]
            one = element_of(claimed, shape, element) if claimed.remake and claimed.shape else claimed
            quantiles = np.array([np.broadcast_to(one.marginals.ppf(level), shape).flat[element] for level in levels])
            values = np.unique(quantiles) if np.isfinite(quantiles).all() else values
        probes.append((element, values))
    return probes


def probe_labels(observed: Observed, element: int, values: Array) -> list[str]:
    index = ", ".join(map(str, np.unravel_index(element, observed.data.shape)))
    return [f"{observed.name}{index and f'[{index}]'} = {value:.4g}" for value in values]


def density_of(claimed: Distribution, shape: tuple[int, ...], element: int, values: Array) -> Array:
    """One element's claimed density at each of the values."""
    with np.errstate(all="ignore"):
        if claimed.marginals is None and claimed.shape:
            filled = np.multiply.outer(values, np.ones(shape, values.dtype))
            return np.exp(claimed.logpdf(filled)).reshape(len(values), -1)[:, element]
        if np.prod(claimed.shape) == 1:
            return np.exp(claimed.logpdf(values)).ravel()
        return np.exp([np.broadcast_to(claimed.logpdf(value), shape).flat[element] for value in values])


def check_deterministically(
    truth: Truth, claim: Claim, near: Points | None, outcome: Outcome, offset: tuple[float, float] | None
) -> Claim:
    """Returns the claim with quantiles for its functions, which are tabulated about the points `near`."""
    declared = truth.declared
    rng = np.random.default_rng(0)

    def is_open(kind: Kind, name: str) -> bool:
        return (kind, name) not in outcome.settled

    claimed_free = [f for f in declared.free if f.name in claim.posterior]
    for free in claimed_free if truth.exact else ():
        if is_open(Kind.POSTERIOR, free.name) or (free.name in claim.functions and is_open(Kind.CONSTANT, free.name)):
            _against_exact(truth, Kind.POSTERIOR, free.name, free.shape, claim.posterior[free.name], outcome, rng)
    tables = {} if near is None else constants.tabulated(declared, claim, near)
    for name, table in tables.items():
        if name in claim.functions and is_open(Kind.CONSTANT, name):
            constants.judge_mass(outcome, name, table.log_mass, table.error, 1e-8 + 10 * table.error, QUADRATURE)
    completed = constants.with_quantiles(claim, tables)
    for free in claimed_free:
        claimed = completed.posterior[free.name]
        if free.name in outcome.alone and near is not None:
            check_tails(declared, claimed, free, near, outcome)
        if is_open(Kind.POSTERIOR, free.name) and claimed.marginals is not None and truth.referee.grid:
            slack = 30 * tables[free.name].error if free.name in tables else 0
            check = _counts_against_grid if free.is_discrete else _marginal_against_grid
            check(truth.referee, free, claimed, slack, outcome)
    while (found := constants.open_constant(claim, outcome)) and (integral := truth.integral()):
        name, implied = found
        value, error, tolerance, against = integral
        constants.judge_mass(outcome, name, value - implied.log_integral, error, tolerance + implied.tolerance, against)
    for observed in (o for o in declared.observed if o.name in claim.predictive):
        claimed = claim.predictive[observed.name]
        if truth.exact and observed.name in truth.exact.predictive:
            _against_exact(truth, Kind.PREDICTIVE, observed.name, observed.data.shape, claimed, outcome, rng)
        if is_open(Kind.PREDICTIVE, observed.name) and not by_element(claimed).event_ndim and truth.referee.grid:
            _predictive_against_grid(declared, truth.referee.grid, observed, by_element(claimed), outcome)
    constants.check_evidence_by_identity(declared, claim, outcome, offset)
    if claim.log_evidence is not None and is_open(Kind.EVIDENCE, "") and offset is not None:
        _evidence(truth, claim.log_evidence, outcome, offset)
    if claim.map:
        check_map(truth.exact, truth.referee, claim, outcome)
    return completed


def _evidence(truth: Truth, claimed: float, outcome: Outcome, offset: tuple[float, float]) -> None:
    if (integral := truth.integral()) is None:
        return
    value, error, tolerance, against = integral
    right = value + offset[0]
    tolerance += 5 * offset[1]
    table = rows("log evidence", "", claimed, right, np.hypot(error, offset[1]), tolerance, against)
    if not outcome.add(table, (Kind.EVIDENCE, "")):
        outcome.findings.append(diagnosis.diagnose_constant(truth.declared, claimed, right, tolerance, False))


def _against_exact(
    truth: Truth,
    kind: Kind,
    name: str,
    shape: tuple[int, ...],
    claimed: Distribution,
    outcome: Outcome,
    rng: np.random.Generator,
) -> None:
    assert truth.exact is not None
    is_posterior = kind is Kind.POSTERIOR
    right = as_distribution((truth.exact.posterior if is_posterior else truth.exact.predictive)[name], name)
    settles = [(kind, name), *[(Kind.CONSTANT, name)] * is_posterior]
    if (
        is_posterior
        and claimed.marginals is None
        and _function_against_exact(truth, name, shape, claimed, right, outcome)
    ):
        return
    if claimed.event_ndim != right.event_ndim:
        # A joint density of several elements can be compared only through the elements' own.
        if claimed.marginals is None:
            return
        right, claimed = by_element(right), by_element(claimed)
    else:
        settles.append((Kind.DEPENDENCE, name))
    is_shared = not right.event_ndim and np.prod(right.shape) == np.prod(claimed.shape) == 1
    shape, count = () if is_shared else shape, int(np.clip(200_000 // max(1, int(np.prod(shape))), 2, 24))
    values = claimed_points(right, shape, 24 if is_shared else count, rng)
    if values is None:
        return
    with np.errstate(all="ignore"):
        ours = np.reshape(right.logpdf(values), (len(values), -1))
        # A function for a predictive takes one observation at a time.
        singly = not claimed.is_normalised and not claimed.event_ndim
        theirs = np.reshape(claimed.logpdf(values.ravel() if singly else values), (len(values), -1))
        if not np.isfinite(ours).any(0).all():
            return
        gaps = np.where(np.isfinite(ours), np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf), 0).max(0)
    element, tolerance = int(gaps.argmax()), truth.rounding
    if outcome.add(rows(f"{kind.value} log density", name, 0.0, gaps[element], 0.0, tolerance, _CLOSED_FORM), *settles):
        return
    label = name
    if shape and not claimed.event_ndim and claimed.remake and right.remake:
        label, claimed = element_names(name, shape)[element], element_of(claimed, shape, element)
        right = element_of(right, shape, element)
        values = right.marginals.ppf(np.linspace(0.02, 0.98, 24))
    values = values if values.ndim > 1 else np.unique(values)
    n = observation_count(truth.declared)
    outcome.findings += diagnosis.diagnose_distribution(
        kind.value, label, claimed, values, right.total(values), 10 * tolerance, n, True
    )


def _function_against_exact(
    truth: Truth, name: str, shape: tuple[int, ...], claimed: Distribution, right: Distribution, outcome: Outcome
) -> bool:
    """Whether the function has the closed form's shape, in which case its constant is judged."""
    values = claimed_points(right, shape, 24, np.random.default_rng(0))
    if values is None:
        return False
    ours = right.total(values)
    gaps = claimed.total(values[np.isfinite(ours)]) - ours[np.isfinite(ours)]
    if len(gaps) < 4 or not np.isfinite(gaps).all():
        return False
    tolerance = truth.rounding + 1e-14 * np.abs(gaps).max()
    if np.ptp(gaps) > tolerance:
        return False
    table = rows("posterior log density", name, 0.0, np.ptp(gaps), 0.0, tolerance, _CLOSED_FORM)
    outcome.add(table, (Kind.POSTERIOR, name))
    constants.judge_mass(outcome, name, float(np.median(gaps)), 0.0, truth.rounding, _CLOSED_FORM)
    return True


def _marginal_against_grid(referee: Referee, free: Free, claimed: Distribution, slack: float, outcome: Outcome) -> None:
    grid = referee.grid
    assert grid is not None

    def features(points: Points) -> Array:
        return diagnosis.uniformity_features(claimed, points[free.name], is_angle(free))

    values = grid.points[free.name]
    tolerance = grid.tolerance + slack
    gaps = np.abs(grid.weights @ features(grid.points))
    # A grid that resolves the density may not resolve these functions, so a narrow failure is looked at again.
    if tolerance < gaps.max() < _NARROW_FAILURE:
        worst = gaps.argmax()
        if (refined := referee.mean_of(lambda points: features(points)[:, worst])) is None:
            return
        tolerance += 10 * refined[1] + 2 * abs(gaps[worst] - abs(refined[0]))
    gap = gaps.max()
    table = rows("posterior CDF", free.name, 0.0, gap, grid.se, tolerance, grid.method)
    if not outcome.add(table, (Kind.POSTERIOR, free.name)):
        outcome.findings += diagnosis.diagnose_by_fit(
            free.name, claimed, values, grid.weights, tolerance, is_angle(free)
        )


def _counts_against_grid(referee: Referee, free: Free, claimed: Distribution, slack: float, outcome: Outcome) -> None:
    grid = referee.grid
    assert grid is not None
    values = grid.points[free.name]
    levels = range(values.min() - 1, values.max() + 1)
    gap = np.abs([np.tensordot(grid.weights, values <= k, 1) - claimed.marginals.cdf(k) for k in levels]).max()
    table = rows("posterior CDF", free.name, 0.0, gap, grid.se, grid.tolerance + slack, grid.method)
    if not outcome.add(table, (Kind.POSTERIOR, free.name)):
        text = f"The posterior of `{free.name}` is wrong: its CDF is off by up to {gap:.3g}."
        outcome.findings.append(Finding("posterior", free.name, text))


def _predictive_against_grid(
    declared: Declared, grid: Reference, observed: Observed, claimed: Distribution, outcome: Outcome
) -> None:
    for element, values in predictive_probes(claimed, observed, MAX_PROBED, count=7):
        densities = observation_density(declared, observed, element, values, grid.points)
        if densities is None:
            return
        right, got = grid.weights @ densities, density_of(claimed, observed.data.shape, element, values)
        labels = probe_labels(observed, element, values)
        table = rows(
            "predictive density",
            labels,
            got,
            right,
            grid.se * right,
            3 * grid.tolerance * right,
            grid.method,
        )
        if not outcome.add(table, (Kind.PREDICTIVE, observed.name)):
            one = element_of(claimed, observed.data.shape, element) if claimed.remake else claimed
            with np.errstate(divide="ignore"):
                truth, n = np.log(right), observation_count(declared)
            outcome.findings += diagnosis.diagnose_distribution(
                "predictive", observed.name, one, values, truth, 3 * grid.tolerance, n, True
            )
            return
