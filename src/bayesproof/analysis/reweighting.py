"""The evidence under one prior, from draws made under others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy import special

from bayesproof import chains
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.integration import with_all_labellings
from bayesproof.analysis.sampling import convergence_fault, sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.bridge.partition import MAX_DOUBT
from bayesproof.errors import MismatchError, UnreliableEstimateError
from bayesproof.graph.audit import Audit
from bayesproof.graph.certificate import certify
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.draws import Trace, statistic
from bayesproof.graph.names import element_labels, reported
from bayesproof.graph.nuts import Settings
from bayesproof.graph.probes import from_prior
from bayesproof.inputs import Array
from bayesproof.results import Evidence

_SUMMARISED = 12
_REWEIGHTED_SE = 0.0025
_LARGEST_WEIGHT = 0.003
_PROBES = 256
_UNSEEN_DRAWS = 3


@dataclass(frozen=True)
class Fit:
    evidence: Evidence
    #: (chain, draw, value), unconstrained.
    draws: Array


def fit_prior(declared: Declared, audited: Audit, rng: np.random.Generator) -> Fit:
    idata = sample_declared(declared, Settings(), rng, progressbar=False)
    try:
        found = evidence_of(declared, audited, idata, "bridge", Options(effort=0.2), rng)
        draws = with_all_labellings(Density.of(declared), Trace.of(declared, idata), found, rng)
    except UnreliableEstimateError:
        found = evidence_of(declared, audited, None, "bridge", Options(), rng)
    else:
        # The bridge can make do with draws whose moments are far off.
        lacking = sum(found.diagnostics.get(key, 0.0) for key in ("missed_mass", "funnel_mass"))
        if lacking <= MAX_DOUBT and not convergence_fault(declared, draws, statistic(idata, "diverging")):
            return Fit(found, draws)
    note = "The chains did not cover the posterior, so its moments are left out."
    return Fit(replace(found, notes=(*found.notes, note)), np.empty((0, 0, declared.size)))


def moment_columns(declared: Declared, moments: Mapping[str, tuple[Array, Array]]) -> dict[str, float]:
    """Table columns for the first few parameters, from each variable's means and standard deviations."""
    named = (
        element
        for name, (mean, sd) in moments.items()
        for element in zip(element_labels(declared.model, name, mean.shape), mean.flat, sd.flat, strict=True)
    )
    row: dict[str, float] = {}
    for name, mean, sd in islice(named, _SUMMARISED):
        row |= {f"{name} mean": float(mean), f"{name} sd": float(sd)}
    return row


def weighted_moments(declared: Declared, rows: Array, weights: Array) -> dict[str, float]:
    moments = {}
    for name, values in reported(declared, declared.constrain(rows)).items():
        mean = np.tensordot(weights, values, 1)
        moments[name] = mean, np.sqrt(np.tensordot(weights, (values - mean) ** 2, 1))
    return moment_columns(declared, moments)


class Reweighter:
    """Draws from a few fitted priors stand in for the rest, as one mixture with known normalising constants."""

    def __init__(self, models: dict[int, tuple[Declared, Audit]]) -> None:
        self.models = models
        self.fits: dict[int, Fit] = {}
        layouts = {tuple((f.name, f.value_shape) for f in declared.free) for declared, _ in models.values()}
        is_plain = all(
            not audited.unnormalised and not declared.potentials and not any(f.is_discrete for f in declared.free)
            for declared, audited in models.values()
        )
        self.densities = (
            {k: Density.of(d, constants=a.constants) for k, (d, a) in models.items()}
            if len(layouts) == 1 and is_plain
            else {}
        )
        #: Each model's data and hyperparameters, before any fit adds inputs of its own.
        self._numbers = {k: [x for x in d.given.values() if isinstance(x, np.ndarray)] for k, (d, _) in models.items()}
        self._values: dict[tuple[int, int], Array] = {}

    def add(self, index: int, fit: Fit) -> None:
        # Draws that lack a labelling, a mode or a neck cannot speak for it under a new prior.
        is_whole = fit.evidence.diagnostics.keys().isdisjoint(["relabelled", "missed_mass", "funnel_mass"])
        if index in self.densities and fit.draws.size and is_whole:
            self.fits[index] = fit

    def next_to_fit(self, pending: list[int]) -> list[int]:
        """The ends of the grid first, and then the middle of each stretch that the weights do not reach."""
        if not self.densities:
            return pending
        if not self.fits:
            return sorted({pending[0], pending[-1]})
        return [int(run[len(run) // 2]) for run in np.split(pending, np.flatnonzero(np.diff(pending) > 1) + 1)]

    def _at(self, index: int) -> Array:
        for anchor, fit in self.fits.items():
            if (index, anchor) not in self._values:
                self._values[index, anchor] = self.densities[index].compiled(
                    fit.draws.reshape(-1, fit.draws.shape[-1])
                )[0]
        return np.array([self._values[index, anchor] for anchor in self.fits])

    def _is_between_fits(self, index: int) -> bool:
        """Whether it has the form of the fitted model on each side, and numbers between theirs.

        Any other prior may have mass where they have no draws, and even weights would not show that.
        """
        if not self.fits or not min(self.fits) < index < max(self.fits):
            return False
        three = max(k for k in self.fits if k < index), index, min(k for k in self.fits if k > index)
        forms = {(self.densities[k].compiled.address, *(x.shape for x in self._numbers[k])) for k in three}
        return len(forms) == 1 and not any(
            ((x < np.minimum(a, b)) | (x > np.maximum(a, b))).any()
            for a, x, b in zip(*(self._numbers[k] for k in three), strict=True)
        )

    @np.errstate(all="ignore")
    def _has_a_peak_unseen(self, index: int, rows: Array, log_evidence: float) -> bool:
        """Whether its prior leads to a point as high as the draws, which would have too large a weight."""
        density, rng = self.densities[index], np.random.default_rng(0)
        prior = from_prior(density.declared, rng, _PROBES)
        is_replaced = np.arange(rows.shape[1]) == rng.integers(rows.shape[1], size=(_PROBES, 1))
        points = np.where(is_replaced & np.isfinite(prior), prior, rng.choice(rows, _PROBES))
        heights = density.compiled(points)[0]
        fitted = [self.densities[k].compiled(points)[0] - fit.evidence.log_evidence for k, fit in self.fits.items()]
        weights = np.exp(heights - log_evidence - special.logsumexp(fitted, axis=0)) * len(fitted)
        return bool((weights[heights > np.median(self._at(index))] > _LARGEST_WEIGHT * len(rows)).any())

    def row(self, index: int) -> dict[str, Any] | None:
        """None where the fitted priors' draws cannot speak for this one, or its density is not certified."""
        if not self._is_between_fits(index):
            return None
        anchors = np.array([self._at(k) - fit.evidence.log_evidence for k, fit in self.fits.items()])
        mixture = special.logsumexp(anchors, axis=0) - np.log(len(anchors))
        logs = self._at(index) - mixture
        value = float(special.logsumexp(logs) - np.log(logs.size))
        weights = np.exp(logs - value)
        if not np.isfinite(weights).all():
            return None
        # Each fitted posterior's own weights are known to average 1, so they serve as control variates.
        controls = np.exp(anchors[1:] - mixture).reshape(len(anchors) - 1, -1).T - 1
        # That holds only to the fits' errors, and but for mass too small to have a draw. So large slopes have a cost.
        doubt = np.hypot(max(fit.evidence.se for fit in self.fits.values()), _UNSEEN_DRAWS / weights.size)
        centred, ridge = controls - controls.mean(0), (weights.size * doubt) ** 2 * np.eye(controls.shape[1])
        slopes = np.linalg.solve(centred.T @ centred + ridge, centred.T @ weights.ravel())
        adjusted = weights - (controls @ slopes).reshape(weights.shape)
        value += float(np.log(adjusted.mean()))
        error = np.linalg.norm(chains.mcse(adjusted.T.reshape(Settings.chains, -1, len(anchors)))) / len(anchors)
        se = float(np.linalg.norm([error, doubt, *(doubt * slopes)]))
        if not (np.isfinite(value) and se < _REWEIGHTED_SE and weights.max() / weights.size < _LARGEST_WEIGHT):
            return None
        rows = np.vstack([fit.draws.reshape(-1, fit.draws.shape[-1]) for fit in self.fits.values()])
        if self._has_a_peak_unseen(index, rows, value):
            return None
        try:
            certify(self.densities[index], rows[weights.ravel() >= np.median(weights)])
        except MismatchError:
            return None
        declared, audited = self.models[index]
        columns = weighted_moments(declared, rows, weights.ravel() / weights.size)
        return {"log_evidence": value, "se": se, "method": "reweighted", "notes": audited.notes} | columns
