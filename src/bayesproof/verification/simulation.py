"""The simulated side of a report: the draws, the bridge, and an independent method where there is no closed form."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesproof import chains
from bayesproof.analysis import integration
from bayesproof.analysis.sampling import convergence_fault, sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.partition import NOTABLE
from bayesproof.bridge.solver import REPLICATES
from bayesproof.errors import BadDrawsError, UnreliableEstimateError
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
from bayesproof.verification import sampled
from bayesproof.verification.claims import Claim, Tabulated
from bayesproof.verification.deterministic import Truth, by_element, density_of, predictive_probes
from bayesproof.verification.identity import Outcome
from bayesproof.verification.report import Finding, rows

# A report needs an error bar to test, not the smallest one.
_OPTIONS = Options(effort=0.15)
_TEMPERING_RUNS = 16
_CURVES = 6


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
        self.covered: set[tuple[str, str]] = set()
        self.curves: dict[str, Any] = {}
        self._tests: list[sampled.Tests] = []
        self._origin = ""
        self._tables: list[pd.DataFrame] = []
        if self.shape[1] < 20:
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

    def _bridge(self, draws: integration.Draws) -> Evidence | None:
        for options in (_OPTIONS, Options()):
            try:
                found = integration.bridge_draws(draws, options, self.rng).evidence
            except UnreliableEstimateError as error:
                doubt = f"The bridge gave no estimate. {error}"
                continue
            if found.diagnostics.get("missed_mass", 0) > NOTABLE:
                self.notes.append(found.notes[-1])
            return found
        self.doubts.append(doubt)
        return None

    def _draws(self) -> integration.Draws:
        return integration.read_draws(Density.of(self.declared), self.trace, _OPTIONS, self.rng)

    def against_claim(self, claim: Claim, exact: ExactSolution | None, offset: tuple[float, float] | None) -> None:
        if self.shape[1] < 20:
            return
        with np.errstate(all="ignore"):
            for free in (f for f in self.declared.free if f.name in claim.posterior):
                self._marginal(free, claim.posterior[free.name])
            self._predictive(claim)
        if exact is not None:
            self._dependence(exact)
        if claim.log_evidence is not None and offset is not None:
            draws = self._draws()
            found = (
                self._bridge(draws) if draws.density.free else integration.without_parameters(draws.density).evidence
            )
            if found is not None:
                error = np.hypot(found.se, offset[1]) + 1e-12
                test = sampled.Tests(
                    "log evidence",
                    "",
                    claim.log_evidence,
                    found.log_evidence + offset[0],
                    error,
                    REPLICATES // 2,
                    against="bridge",
                )
                self._tests.append(test)
                self.covered.add(("evidence", ""))

    def _marginal(self, free: Free, claimed: Distribution) -> None:
        values, marginals = self.points[free.name], claimed.marginals
        if marginals is None and not free.shape and not free.is_discrete:
            marginals = Tabulated(claimed.total, values)
        if marginals is None:
            return
        names = np.array(element_names(free.name, free.shape))
        self.covered.add(("posterior", free.name))
        if free.is_discrete:
            median = np.broadcast_to(marginals.ppf(0.5), free.shape)
            for check, level in (("P(≤ median)", median), ("P(< median)", median - 1)):
                exact = np.ravel(np.broadcast_to(marginals.cdf(level), free.shape))
                floor = np.sqrt(exact * (1 - exact) / len(values))
                self._tests.append(sampled.mean_of(check, names, self._by_chain(values <= level), exact, floor))
            return
        is_bounded = free.transform_names in (["log"], ["logodds"], ["simplex"])
        is_rounded = is_bounded and ((values < 1e-150) | (np.abs(1 - values) < 1e-12)).any()
        logs = self.declared.log_scale(free, self.rows) if is_rounded else None
        if logs is not None and free.transform_names == ["log"]:
            logs = logs[0], np.zeros(())
        uniform = self._by_chain(sampled.uniform_scores(marginals, values, logs))
        self._tests += sampled.marginal_tests(names, self._by_chain(values), uniform, marginals, free.shape)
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

    def _predictive(self, claim: Claim) -> None:
        for observed in (o for o in self.declared.observed if o.name in claim.predictive):
            claimed = by_element(claim.predictive[observed.name])
            for element, values in predictive_probes(claimed, observed):
                densities = observation_density(self.declared, observed, element, values, self.points)
                if densities is None:
                    continue
                index = np.unravel_index(element, observed.data.shape)
                name = f"{observed.name}[{', '.join(map(str, index))}]" if np.prod(claimed.shape) > 1 else observed.name
                exact = density_of(claimed, observed.data.shape, element, values)
                # A density's variance is at most peak × mean. The draws' own variance may miss a rare high one.
                floor = np.sqrt(densities.max(0) * exact) / len(densities) * 3 + 1e-12 * exact
                labels = [f"{name} = {value:.4g}" for value in values]
                self._tests.append(
                    sampled.mean_of("predictive density", labels, self._by_chain(densities), exact, floor)
                )
                self.covered.add(("predictive", observed.name))

    def _dependence(self, exact: ExactSolution) -> None:
        free = self.declared.free
        names = np.array([name for f in free for name in element_names(f.name, f.shape)])
        if len(names) > 1:
            reference = exact.draw(int(np.clip(4_000_000 // len(names), 1000, 16_000)), self.rng)
            ours, theirs = (
                np.hstack([p[f.name].reshape(len(p[f.name]), -1) for f in free]) for p in (self.points, reference)
            )
            self._tests += sampled.dependence_tests(names, self._by_chain(ours), theirs)

    def against_other_method(self, truth: Truth, offset: tuple[float, float] | None) -> None:
        """Quadrature in up to three dimensions, and sequential Monte Carlo in more."""
        if self.shape[1] < 20:
            return
        draws = self._draws()
        if not draws.density.free:
            self.doubts.append("Every variable is discrete and was summed out, so there is no second method.")
            return
        ours = self._natural(draws, draws.folded.rows)
        if draws.folded.notes:
            # Chains that differ only in their labelling are sound.
            self._fault = convergence_fault(
                self.declared,
                draws.folded.density.to_model(draws.folded.rows).reshape(self.values.shape),
                statistic(self.idata, "diverging"),
            )
        if not draws.folded.notes and truth.grid is not None:
            grid, method, freedom = truth.grid, "quadrature", REPLICATES // 2
            integral, weights = (grid.integral.log_evidence, grid.integral.se), grid.weights[None]
            theirs = {name: grid.points[name][None] for name in ours}
        else:
            method, freedom = "sequential Monte Carlo", _TEMPERING_RUNS - 1
            try:
                runs = integration.by_tempering(draws, _TEMPERING_RUNS, 400, self.rng)
            except UnreliableEstimateError as refusal:
                self.doubts.append(str(refusal))
                return
            if runs.se > 0.1:
                self.doubts.append(f"Sequential Monte Carlo is too noisy here to check against (error {runs.se:.2g}).")
                return
            integral, weights = (
                (runs.log_evidence, runs.se),
                np.full(runs.draws.shape[:2], 1 / runs.draws.shape[1]),
            )
            flat = self._natural(draws, runs.draws.reshape(-1, runs.draws.shape[-1]))
            theirs = {name: values.reshape(*weights.shape, *values.shape[1:]) for name, values in flat.items()}
        self.notes.append(f"The sampler and the bridge were checked against {method}, whose values stand as `exact`.")
        for name, values in ours.items():
            self._compare_samples(name, values, theirs[name], weights, method)
        if (found := self._bridge(draws)) is not None:
            check, shift = ("log integral", 0.0) if offset is None else ("log evidence", offset[0])
            error = np.hypot(found.se, integral[1])
            self._tests.append(
                sampled.Tests(
                    check,
                    "",
                    integral[0] + shift,
                    found.log_evidence + shift,
                    error,
                    freedom,
                    against=f"bridge and {method}",
                )
            )

    def _natural(self, draws: integration.Draws, points: Array) -> dict[str, Array]:
        natural = self.declared.constrain(draws.folded.density.to_model(points))
        return {free.name: natural[free.name] for free in draws.density.free}

    def _compare_samples(self, name: str, ours: Array, theirs: Array, weights: Array, method: str) -> None:
        """On bounded, smooth functions: heavy tails spoil a mean, and a grid cannot resolve a sharp quantile."""
        names = np.array(element_names(name, ours.shape[1:]))
        ours, theirs = self._by_chain(ours), theirs.reshape(*weights.shape, -1)
        varies = ours.std((0, 1)) > 1e-12 * np.abs(ours).max((0, 1))
        names, ours, theirs = names[varies], ours[..., varies], theirs[..., varies]
        low, middle, high = np.quantile(ours, [0.1, 0.5, 0.9], axis=(0, 1))
        width = np.maximum(high - low, 1e-3 * ours.std((0, 1)))
        features = {"bounded mean": lambda x: middle + 2 * width * np.tanh((x - middle) / (2 * width))}
        for label, level in (("10%", low), ("50%", middle), ("90%", high)):
            features[f"mass below {label} quantile"] = lambda x, level=level: special.expit(10 * (level - x) / width)  # type: ignore[misc]
        for check, feature in features.items() if len(names) else ():
            means = np.einsum("rn,rnd->rd", weights, feature(theirs))
            error = means.std(0, ddof=1) / np.sqrt(len(means)) if len(means) > 1 else 2e-3 * feature(ours).std((0, 1))
            test = sampled.mean_of(check, names, feature(ours), means.mean(0), error, f"draws and {method}")
            self._tests.append(
                test
                if len(means) == 1
                else replace(test, degrees_of_freedom=np.minimum(test.degrees_of_freedom, len(means) - 1))
            )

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
        failed = [row for table in self._tables for _, row in table[table["status"] == "fail"].head(1).iterrows()]
        if outcome.findings or not failed:
            return []
        row = failed[0]
        part = {"log evidence": "constant", "predictive density": "predictive"}.get(row["check"], "posterior")
        name = row["variable"].partition(" = ")[0].partition("[")[0]
        if ("evidence" if part == "constant" else part, name) in outcome.settled:
            return [Finding("draws", name or None, "The claim holds exactly, so it is the draws that are wrong.")]
        text = f"The {row['check']} of `{row['variable']}`" if name else "The log evidence"
        text += f" is claimed as {row['exact']:.6g}, but is {row['sampled']:.6g} ± {row['mc_error']:.2g}."
        return [
            Finding(
                part,
                name or None,
                text,
                row["check"].replace("log evidence", "log_evidence"),
                row["exact"],
                row["sampled"],
            )
        ]
