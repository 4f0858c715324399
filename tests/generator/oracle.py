"""The log evidence of a program, from PyMC's own likelihood and SciPy's priors.

It is the prior mean of the likelihood. Whatever cuts or tilts the prior (a transform, a Potential, an inequality)
is a weight, and the mean of that weight is divided out. Missing rows are left out, which integrates over them.
"""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from pytensor.graph.replace import clone_replace

from tests.generator import rowwise
from tests.generator.integration import Estimate, OutOfReachError, log_mean
from tests.generator.priors import work_out
from tests.generator.program import Layout, run, source

MAX_SE = 0.02
_MAX_STATES = 20_000
_MAX_COUNT = 200
_VALUES_AT_ONCE = 60_000


@dataclass(frozen=True)
class Restriction:
    """What a statement means. An element is a variable's name and an index; a number is source text."""

    #: For each element that is no longer free, the element or number whose value it takes.
    ties: dict = field(default_factory=dict)
    #: Pairs of a lesser and a greater side.
    orders: tuple = ()


class Oracle:
    def __init__(self, program, restriction=None):
        self.program = program
        self.restriction = restriction or Restriction()
        self.model = run(source(program, Layout()))["model"]
        self.likelihoods = [self._likelihood(observation) for observation in program.observations]
        self.tilts = [self.model[name] for name in program.prior_potentials]
        self.elements = [(v.name, index) for v in program.variables for index in range(v.width)]
        self.free = [element for element in self.elements if element not in self.restriction.ties]

    def _likelihood(self, observation):
        variable = self.model[observation.name]
        if observation.form == "potential":
            return variable
        # PyMC rewrites the random variables under a derived distribution, and their names would be lost.
        given = {free: free.type(name=free.name) for free in self.model.free_RVs}
        return pm.logp(clone_replace(variable, given), self.model.rvs_to_values[variable])

    def _side(self, side, values):
        return work_out(side, values) if isinstance(side, str) else values[side[0]][:, side[1]]

    def values_at(self, scores):
        """Each variable's values, with a row for each point and a column for each element."""
        values = {"unit": self.program.unit}
        ties = self.restriction.ties
        for variable in self.program.variables:
            elements = [(variable.name, index) for index in range(variable.width)]
            # Tied elements have the same prior, so with one score they have one value.
            sources = [ties.get(element, element) for element in elements]
            own = [np.zeros(len(scores)) if isinstance(s, str) else scores[:, self.free.index(s)] for s in sources]
            with np.errstate(all="ignore"):
                draws = variable.prior.at_scores(np.stack(own, axis=1), values)
            for index, number in enumerate(sources):
                if isinstance(number, str):
                    draws[:, index] = work_out(number, values)
            values[variable.name] = draws
        return values

    def _sum(self, terms, values, left_out):
        points = len(values[self.program.variables[0].name])
        step = max(_VALUES_AT_ONCE // self.program.rows, 512)
        total = np.zeros(points)
        for start in range(0, points, step):
            rows = slice(start, start + step)
            named = {
                v.name: values[v.name][rows] if v.size else values[v.name][rows, 0] for v in self.program.variables
            }
            for logs, missing in zip(rowwise.evaluate(terms, named), left_out, strict=True):
                kept = np.delete(logs, missing, axis=1) if missing else logs
                with np.errstate(all="ignore"):
                    total[rows] += kept.reshape(len(kept), -1).sum(axis=1)
        return total

    def log_likelihood(self, values):
        return self._sum(self.likelihoods, values, [observation.missing for observation in self.program.observations])

    def log_weight(self, values):
        logs = self._sum(self.tilts, values, [()] * len(self.tilts))
        for variable in self.program.variables:
            draws = values[variable.name]
            if variable.transform == "ordered":
                logs[(np.diff(draws) <= 0).any(axis=1)] = -np.inf
            if variable.bounds:
                low, high = (work_out(bound, values) for bound in variable.bounds)
                logs[((draws <= low) | (draws >= high)).any(axis=1)] = -np.inf
        for lesser, greater in self.restriction.orders:
            logs[self._side(lesser, values) >= self._side(greater, values)] = -np.inf
        return logs

    def _log_product(self, values):
        weights = self.log_weight(values)
        logs = weights + np.where(weights > -np.inf, self.log_likelihood(values), 0)
        if not (logs < np.inf).all():
            raise OutOfReachError("the likelihood is not a number somewhere")
        return logs

    def _supports(self):
        """The values of each element, if all are discrete and there are few enough states to list."""
        if not all(variable.is_discrete for variable in self.program.variables):
            return None
        supports = []
        for variable in self.program.variables:
            low, high = (0, 1) if variable.prior.family == "Bernoulli" else variable.prior.law({}).support()
            supports += [np.arange(int(low), int(high if np.isfinite(high) else _MAX_COUNT) + 1)] * variable.width
        return supports if np.prod([float(len(support)) for support in supports]) <= _MAX_STATES else None

    def _enumerated(self, supports):
        states = np.stack([grid.ravel() for grid in np.meshgrid(*supports)], axis=1)
        values = {"unit": self.program.unit}
        logs = np.zeros(len(states))
        for variable in self.program.variables:
            first = self.elements.index((variable.name, 0))
            values[variable.name] = states[:, first : first + variable.width]
            logs += variable.prior.law(values).logpmf(values[variable.name]).sum(axis=1)
        value = float(np.logaddexp.reduce(logs + self._log_product(values)))
        if not np.isfinite(value):
            raise OutOfReachError("the data are impossible")
        return Estimate(value, 1e-10 * (1 + abs(value)))

    def log_evidence(self, rng, effort=1):
        if supports := self._supports():
            return self._enumerated(supports)
        dimension = max(len(self.free), 1)
        size = effort * (512 if self.program.rows > 100 else 1024)
        estimate = log_mean(lambda scores: self._log_product(self.values_at(scores)), dimension, rng, size)
        is_cut = any(variable.bounds or variable.transform == "ordered" for variable in self.program.variables)
        if is_cut or self.tilts or self.restriction.orders:
            estimate -= log_mean(lambda scores: self.log_weight(self.values_at(scores)), dimension, rng, 512 * effort)
        if estimate.se > MAX_SE:
            raise OutOfReachError("the standard error is too large")
        return estimate
