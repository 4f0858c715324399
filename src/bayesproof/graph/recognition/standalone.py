"""Families outside the network of rates and coefficients: Pareto-Uniform and Normal-Wishart."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from bayesproof.conjugate import Largest, NormalWishart, ParetoUniform, Scatter
from bayesproof.conjugate.multivariate import wishart_logpdf
from bayesproof.errors import NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.identity import Points
from bayesproof.graph.recognition.probe import Atoms, Probe
from bayesproof.graph.variables import Free, Observed, family, parameters
from bayesproof.inputs import Array


def fixed(declared: Declared, name: str, graphs: list[Variable]) -> list[Array]:
    values = [declared.constant(graph) for graph in graphs]
    if any(value is None for value in values):
        raise NotConjugateError(
            f"`{name}` is not conjugate: a parameter that must be fixed depends on other variables."
        )
    return [np.asarray(value, float) for value in values]


def children(declared: Declared, free: Free, kind: str) -> list[Observed]:
    found = [o for o in declared.observed if free in declared.parents(o.rv)]
    if others := [o for o in found if family(o.rv) != kind]:
        raise NotConjugateError(f"`{others[0].name}` is not conjugate to `{free.name}`, which needs {kind} data.")
    return found


class UpperEnd:
    """A Pareto variable, or several, as the width of uniform data."""

    def __init__(self, declared: Declared, free: Free) -> None:
        self.free, self.observed = [free], children(declared, free, "Uniform")
        self._name = free.name
        prior = ParetoUniform(
            *(np.broadcast_to(v, free.shape) for v in fixed(declared, free.name, parameters(free.rv)))
        )
        atoms, size = Atoms(declared, {free: 1.0}), int(np.prod(free.shape))
        counts, largest, log_jacobian, self._plain = np.zeros(size), np.zeros(size), 0.0, []
        for observed in self.observed:
            lower, upper = parameters(observed.rv)
            (start,) = fixed(declared, observed.name, [lower])
            factor, atom = Probe(atoms, upper - lower, observed.name).multiple_of_rate()
            if (atom < 0).any():
                raise NotConjugateError(f"Not all of `{observed.name}` depends on `{free.name}`.")
            factor, element = (
                np.broadcast_to(a, observed.data.shape).ravel() for a in (factor, atom - atoms.index[free].min())
            )
            counts += np.bincount(element, minlength=size)
            np.maximum.at(largest, element, (observed.data - start).ravel() / factor)
            log_jacobian -= np.log(factor).sum()
            self._plain += [observed.name] * bool(not free.shape and (factor == 1).all() and not start.any())
        statistics = Largest(counts.reshape(free.shape), largest.reshape(free.shape))
        self._posterior = prior.update(statistics)
        self.log_integral = float(np.sum(prior.log_evidence(statistics)) + log_jacobian)

    def log_density(self, points: Points) -> Array:
        values = self._posterior.log_density({"upper": np.asarray(points[self._name])})
        return values.sum(tuple(range(-len(self.free[0].shape), 0)))

    def draw(self, size: int, rng: np.random.Generator) -> Points:
        return {self._name: self._posterior.draw(size, rng)["upper"]}

    def mode(self) -> Points:
        return {self._name: self._posterior.mode()["upper"]}

    def marginals(self) -> dict[str, Any]:
        return {self._name: self._posterior.marginals()["upper"]}

    def predictives(self) -> dict[str, Any]:
        return {name: self._posterior.predictive() for name in self._plain}


class PrecisionMatrix:
    """A Wishart variable as the precision of multivariate normal data, whose mean is known or normal."""

    def __init__(self, declared: Declared, free: Free) -> None:
        means = [f for f in declared.free if free in declared.parents(f.rv)]
        self.free, self.observed, self._declared = (
            [free, *means],
            children(declared, free, "MvNormal"),
            declared,
        )
        if (
            len(free.shape) != 2
            or len(means) > 1
            or any(family(f.rv) != "MvNormal" or len(f.shape) != 1 for f in means)
        ):
            raise NotConjugateError(
                f"`{free.name}` is conjugate only as one precision matrix, with at most one MvNormal mean."
            )
        df, root = fixed(declared, free.name, parameters(free.rv))
        width, rng = len(root), np.random.default_rng(0)
        self._trial = Atoms(declared).natural(rng.normal(size=Atoms(declared).size)) | {
            free.name: stats.wishart.rvs(width + 3, np.eye(width), random_state=rng)
        }
        rows = [np.empty((0, width))]
        for observed in self.observed:
            mean, covariance = parameters(observed.rv)
            is_mean = not means or np.allclose(self._at(mean, observed.name), self._trial[means[0].name], 1e-12, 0)
            if not is_mean or not np.isclose(self._multiple(covariance, observed.name), 1, 1e-9, 0):
                raise NotConjugateError(
                    f"`{observed.name}` must have exactly `{free.name}` as its precision, and the prior's mean."
                )
            rows.append((observed.data - (0 if means else self._at(mean, observed.name))).reshape(-1, width))
        data = np.vstack(rows)
        self._keys = {f.name: key for f, key in zip(self.free, ("precision", "mu"), strict=False)}
        if means:
            mean, covariance = parameters(means[0].rv)
            prior = NormalWishart(
                self._at(mean, means[0].name),
                1 / self._multiple(covariance, means[0].name),
                df,
                root @ root.T,
            )
            self._posterior, self.log_integral = prior.update(data), float(prior.log_evidence(data))
        else:
            # The mean is known, so it plays no part; any kappa serves.
            scale = np.linalg.inv(np.linalg.inv(root @ root.T) + data.T @ data)
            self._posterior = NormalWishart(np.zeros(width), np.ones(()), df + len(data), (scale + scale.T) / 2)
            centre = self._posterior.centre()
            fit = Scatter.of(data, width).log_likelihood(centre) + wishart_logpdf(
                centre["precision"], df, root @ root.T
            )
            self.log_integral = float(fit - self.log_density({free.name: centre["precision"]}))

    def _at(self, graph: Variable, name: str) -> Array:
        """At one trial point. If a constant turns out to vary, the certificate fails."""
        atoms = Atoms(self._declared)
        return Probe(atoms, graph, name)(atoms.from_natural(self._trial)[0])

    def _multiple(self, covariance: Variable, name: str) -> Array:
        """c such that the covariance is c times the inverse of the Wishart variable."""
        product = self._at(covariance, name) @ self._trial[self.free[0].name]
        if not np.allclose(product, product.flat[0] * np.eye(product.shape[-1]), 1e-9, 1e-9 * abs(product.flat[0])):
            raise NotConjugateError(f"The precision of `{name}` must be a multiple of `{self.free[0].name}`.")
        return product.flat[0]

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: values[key] for name, key in self._keys.items()}

    def log_density(self, points: Points) -> Array:
        point = {key: np.asarray(points[name]) for name, key in self._keys.items()}
        if "mu" in point:
            return self._posterior.log_density(point)
        return wishart_logpdf(point["precision"], self._posterior.df, self._posterior.scale)

    def draw(self, size: int, rng: np.random.Generator) -> Points:
        return self._named(self._posterior.draw(size, rng))

    def mode(self) -> Points:
        lowered = self._posterior.df - (len(self.free) == 1) - len(self._posterior.mean)
        return self._named(
            {
                "mu": self._posterior.mean,
                "precision": np.where(lowered > 0, lowered, np.nan) * self._posterior.scale,
            }
        )

    def marginals(self) -> dict[str, Any]:
        return self._named(self._posterior.marginals())

    def predictives(self) -> dict[str, Any]:
        return {o.name: self._posterior.predictive() for o in self.observed if len(self.free) > 1}
