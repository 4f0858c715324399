"""The simulated side of a report: the draws, the bridge, and an independent method where there is no closed form."""

from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesproof import chains
from bayesproof.analysis import integration
from bayesproof.analysis.sampling import convergence_fault, sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.solver import REPLICATES
from bayesproof.errors import BadDrawsError, UnreliableEstimateError, UnsupportedModelError
from bayesproof.graph.certificate import with_fallback
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.distributions import Distribution
from bayesproof.graph.draws import Trace, check_origin, statistic
from bayesproof.graph.nuts import Settings
from bayesproof.graph.predictive import observation_density
from bayesproof.graph.recognition import ExactSolution
from bayesproof.graph.variables import Free, element_names
from bayesproof.inputs import Array
from bayesproof.results import Evidence
from bayesproof.verification import constants, sampled
from bayesproof.verification.claims import Claim
from bayesproof.verification.deterministic import MAX_PROBED, by_element, density_of, predictive_probes, probe_labels
from bayesproof.verification.identity import claimed_points
from bayesproof.verification.outcome import Kind, Outcome, Part
from bayesproof.verification.reference import Referee, Reference
from bayesproof.verification.report import BRIDGE, BRIDGE_AND, Finding, rows
from bayesproof.verification.support import is_angle

# A report needs an error bar to test, not the smallest one.
_OPTIONS = Options(effort=0.15)
_CURVES = 6
_MIN_DRAWS = 20
#: A mode that is due this many draws is not missing from them by chance.
_MISSED_DRAWS = 20
_PART_NAMES = {Kind.EVIDENCE: "constant", Kind.CONSTANT: "constant", Kind.PREDICTIVE: "predictive"}


class Simulation:
    def __init__(
        self, declared: Declared, idata: xr.DataTree | None, rng: np.random.Generator, progressbar: bool
    ) -> None:
        self.declared, self.rng = declared, rng
        self.idata = sample_declared(declared, Settings(), rng, progressbar) if idata is None else idata
        self.trace = Trace.of(declared, self.idata)
        self.values = self.trace.values
        self.shape = self.values.shape[:2]
        self.rows = self.values.reshape(-1, declared.size)
        self.points = declared.constrain(self.rows)
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.curves: dict[str, Any] = {}
        self._tests: list[sampled.Tests] = []
        self._origin = ""
        self._tables: list[pd.DataFrame] = []
        if self.shape[1] < _MIN_DRAWS:
            self._fault: str | None = f"chains of {self.shape[1]} draws are too short"
        else:
            self._fault = convergence_fault(declared, self.values, statistic(self.idata, "diverging"))
        if idata is not None:
            try:
                check_origin(declared, idata, self.values)
            except BadDrawsError as error:
                self._origin = str(error)

    def _by_chain(self, array: Array) -> Array:
        return array.reshape(*self.shape, -1)

    @property
    def covered(self) -> set[Part]:
        return {test.part for test in self._tests if test.part}

    def _add(self, part: Part, *tests: sampled.Tests) -> None:
        self._tests += [replace(test, part=part) for test in tests]

    def _bridge_on(self, density: Density, options: Options) -> Evidence:
        self._draws = integration.read_draws(density, self.trace, options, self.rng)
        if not density.free:
            return integration.without_parameters(density).evidence
        return integration.bridge_draws(self._draws, options, self.rng).evidence

    @cached_property
    def _bridge(self) -> Evidence | None:
        density = Density.of(self.declared)
        for options in (_OPTIONS, Options()):
            try:
                found = with_fallback(density, partial(self._bridge_on, options=options))
            except (UnreliableEstimateError, UnsupportedModelError) as error:
                doubt = f"The bridge gave no estimate. {error}"
                continue
            self.notes += found.notes
            if (missed := found.diagnostics.get("missed_mass", 0)) * len(self.rows) > _MISSED_DRAWS:
                # This needs no reference: the bridge has sampled and weighed that mass itself.
                error_of_share = found.se + np.sqrt(missed / len(self.rows))
                test = sampled.Tests(
                    "mass unvisited", "", 0.0, missed, error_of_share, REPLICATES // 2, against="bridge"
                )
                self._tests.append(test)
                self.doubts.append(f"The draws lack {100 * missed:.2g}% of the posterior, which the bridge found.")
            return found
        self.doubts.append(doubt)
        return None

    def _reference(self, referee: Referee) -> Reference | None:
        if referee.best is None:
            self.doubts.append(f"There is no second method to check against. {referee.obstacle}")
        elif referee.overlooks(self.rows):
            self.doubts.append(f"The draws have a mode that {referee.best.method} missed, so it cannot check them.")
            return None
        return referee.best

    def against_claim(
        self, claim: Claim, exact: ExactSolution | None, offset: tuple[float, float] | None, unsettled: set[Part]
    ) -> None:
        if self.shape[1] < _MIN_DRAWS:
            return
        with np.errstate(all="ignore"):
            for free in (f for f in self.declared.free if f.name in claim.posterior):
                self._marginal(free, claim.posterior[free.name])
                if (Kind.DEPENDENCE, free.name) in unsettled:
                    self._claimed_dependence(free, claim.posterior[free.name])
            self._predictive(claim, unsettled)
        if exact is not None:
            self._dependence(exact)
        if claim.log_evidence is not None and offset is not None and (found := self._bridge):
            error = np.hypot(found.se, offset[1]) + 1e-12 * (1 + abs(found.log_evidence))
            value = found.log_evidence + offset[0]
            test = sampled.Tests("log evidence", "", claim.log_evidence, value, error, REPLICATES // 2, against=BRIDGE)
            self._add((Kind.EVIDENCE, ""), test)

    def constants_against(
        self, referee: Referee, claim: Claim, outcome: Outcome, offset: tuple[float, float] | None
    ) -> None:
        """For constants that neither a closed form nor a grid has settled. The bridge alone cannot vouch for them."""
        is_open = claim.log_evidence is not None and (Kind.EVIDENCE, "") not in outcome.settled
        function = constants.open_constant(claim, outcome)
        if not (is_open or function) or (reference := self._reference(referee)) is None:
            return
        value, freedom, method = reference.log_integral, reference.freedom, reference.method
        if is_open and offset is not None:
            error = np.hypot(reference.se, offset[1])
            test = sampled.Tests("log evidence", "", claim.log_evidence, value + offset[0], error, freedom)
            self._add((Kind.EVIDENCE, ""), replace(test, against=method))
        if function:
            name, implied = function
            test = sampled.Tests("log mass", name or "joint", 0.0, value - implied.log_integral, reference.se, freedom)
            self._add((Kind.CONSTANT, name), replace(test, against=method))

    def _marginal(self, free: Free, claimed: Distribution) -> None:
        values, marginals = self.points[free.name], claimed.marginals
        if marginals is None:
            return
        names = np.array(element_names(free.name, free.shape))
        part = (Kind.POSTERIOR, free.name)
        if free.is_discrete:
            median = np.broadcast_to(marginals.ppf(0.5), free.shape)
            for check, level in (("P(≤ median)", median), ("P(< median)", median - 1)):
                exact = np.ravel(np.broadcast_to(marginals.cdf(level), free.shape))
                floor = np.sqrt(exact * (1 - exact) / len(values)) + 1e-12
                self._add(part, sampled.mean_of(check, names, self._by_chain(values <= level), exact, floor))
            return
        is_bounded = free.transform_names in (["log"], ["logodds"], ["simplex"])
        is_rounded = is_bounded and ((values < 1e-150) | (np.abs(1 - values) < 1e-12)).any()
        logs = self.declared.log_scale(free, self.rows) if is_rounded else None
        if logs is not None and free.transform_names == ["log"]:
            logs = logs[0], np.zeros(())
        uniform = self._by_chain(sampled.uniform_scores(marginals, values, logs))
        # A multivariate distribution may have elements whose own has no name, as off a Wishart's diagonal.
        is_named = ~np.isnan(np.broadcast_to(marginals.support()[0], free.shape)).ravel() | (not claimed.event_ndim)
        self._add(
            part, *sampled.marginal_tests(names, self._by_chain(values), uniform, marginals, free.shape, is_named)
        )
        curves = self.curves.setdefault("marginals", {})
        levels = np.linspace(0.002, 0.998, 120).reshape(-1, *[1] * len(free.shape))
        if len(curves) < _CURVES and len(names) <= 50:
            quantiles = np.broadcast_to(marginals.ppf(levels), (len(levels), *free.shape)).reshape(len(levels), -1)
            for element in np.flatnonzero(np.isfinite(quantiles).all(0))[: _CURVES - len(curves)]:
                series = uniform[..., element]
                curves[str(names[element])] = {
                    "quantiles": quantiles[:, element].tolist(),
                    "levels": levels.ravel().tolist(),
                    "ecdf": (np.searchsorted(np.sort(series, None), levels.ravel()) / series.size).tolist(),
                    "ess": float(chains.ess(series < 0.5)),
                }

    def _predictive(self, claim: Claim, unsettled: set[Part]) -> None:
        for observed in (o for o in self.declared.observed if o.name in claim.predictive):
            claimed = by_element(claim.predictive[observed.name])
            is_only_check = claim.is_users and (Kind.PREDICTIVE, observed.name) in unsettled
            elements = MAX_PROBED if is_only_check else min(2, prod(claimed.shape))
            for element, values in predictive_probes(claimed, observed, elements * (not claimed.event_ndim), count=3):
                densities = observation_density(self.declared, observed, element, values, self.points)
                if densities is None:
                    break
                exact = density_of(claimed, observed.data.shape, element, values)
                # A density's variance is at most peak × mean. The draws' own variance may miss a rare high one.
                floor = np.sqrt(densities.max(0) * exact) / len(densities) * 3 + 1e-12 * exact
                labels = probe_labels(observed, element, values)
                test = sampled.mean_of("predictive density", labels, self._by_chain(densities), exact, floor)
                self._add((Kind.PREDICTIVE, observed.name), test)

    def _claimed_dependence(self, free: Free, claimed: Distribution) -> None:
        names = np.array(element_names(free.name, free.shape))
        if claimed.draw is None or len(names) < 2:
            return
        if (theirs := claimed_points(claimed, free.shape, _reference_size(len(names)), self.rng)) is not None:
            tests = sampled.dependence_tests(
                names, self._by_chain(self.points[free.name]), theirs.reshape(-1, len(names))
            )
            self._add((Kind.DEPENDENCE, free.name), *tests)

    def _dependence(self, exact: ExactSolution) -> None:
        free = self.declared.free
        names = np.array([name for f in free for name in element_names(f.name, f.shape)])
        if len(names) > 1:
            reference = exact.draw(_reference_size(len(names)), self.rng)
            ours, theirs = (
                np.hstack([p[f.name].reshape(len(p[f.name]), -1) for f in free]) for p in (self.points, reference)
            )
            self._tests += sampled.dependence_tests(names, self._by_chain(ours), theirs)

    def against_other_method(self, referee: Referee, offset: tuple[float, float] | None) -> None:
        if self.shape[1] < _MIN_DRAWS:
            return
        found = self._bridge
        if (reference := self._reference(referee)) is None:
            return
        method = reference.method
        self.notes.append(f"The sampler and the bridge were checked against {method}, whose values stand as `exact`.")
        ours, theirs, compared = self.points, reference.points, self.declared.free
        if found and found.diagnostics.get("relabelled"):
            # Chains that differ only in their labelling are sound, so both sides are put in one labelling.
            folded = self._one_labelling(self.rows)
            self._fault = convergence_fault(
                self.declared, folded.reshape(self.values.shape), statistic(self.idata, "diverging")
            )
            ours = self.declared.constrain(folded)
            theirs = self.declared.constrain(self._one_labelling(reference.rows))
            compared = self._draws.folded.density.free
        for free in compared:
            names = np.array(element_names(free.name, free.shape))
            draws = self._by_chain(ours[free.name]).astype(float)
            values = theirs[free.name].reshape(-1, len(names)).astype(float)
            if is_angle(free):
                names = np.array([f"{function}({name})" for function in ("sin", "cos") for name in names])
                draws, values = (np.concatenate([np.sin(x), np.cos(x)], axis=-1) for x in (draws, values))
            self._tests += sampled.reference_tests(names, draws, values, reference)
        if found:
            check, shift = ("log integral", 0.0) if offset is None else ("log evidence", offset[0])
            exact, value = reference.log_integral + shift, found.log_evidence + shift
            error = np.hypot(found.se, reference.se)
            freedom = min(reference.freedom, REPLICATES // 2)
            self._tests.append(sampled.Tests(check, "", exact, value, error, freedom, against=BRIDGE_AND[method]))

    def _one_labelling(self, rows: Array) -> Array:
        folded = self._draws.folded
        return folded.density.to_model(folded.fold(folded.density.from_model(rows)))

    def tables(self, false_alarm_rate: float) -> list[pd.DataFrame]:
        self._tables = sampled.judge(self._tests, false_alarm_rate)
        if self._fault:
            self.doubts.insert(0, f"The draws cannot be trusted: {self._fault}.")
            for table in self._tables:
                table.loc[table["status"] != "not tested", "status"] = "inconclusive"
        if self._origin:
            self.doubts.insert(0, self._origin)
            return [
                *self._tables,
                rows("origin of the draws", "", np.nan, np.nan, np.nan, np.nan, "sampler's records"),
            ]
        return self._tables

    def findings(self, outcome: Outcome) -> list[Finding]:
        """For failures that no exact check has already explained."""
        for test, table in zip(self._tests, self._tables, strict=True):
            failed = table[table["status"] == "fail"]
            if len(failed) and not outcome.findings:
                return [_finding(test.part, failed.iloc[0], outcome)]
        return []


def _reference_size(parameters: int) -> int:
    return int(np.clip(4_000_000 // parameters, 1000, 16_000))


def _finding(part: Part | None, row: pd.Series, outcome: Outcome) -> Finding:
    kind, name = part or (Kind.JOINT, "")
    if (kind, name) in outcome.settled:
        return Finding("draws", name or None, "The claim holds exactly, so it is the draws that are wrong.")
    subject = "The log evidence" if kind is Kind.EVIDENCE else f"The {row['check']} of `{row['variable']}`"
    text = f"{subject} is claimed as {row['exact']:.6g}, but is {row['sampled']:.6g} ± {row['mc_error']:.2g}."
    parameter = "log_evidence" if kind is Kind.EVIDENCE else row["check"]
    return Finding(_PART_NAMES.get(kind, "posterior"), name or None, text, parameter, row["exact"], row["sampled"])
