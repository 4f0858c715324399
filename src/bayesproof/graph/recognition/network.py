"""Recognise a model built of Beta, Dirichlet, Gamma and normal variables with conjugate likelihoods."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice, product
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse, special, stats

from bayesproof.conjugate import BetaBernoulli, DirichletCategorical, PoissonGamma
from bayesproof.conjugate.distributions import negated_log_gamma
from bayesproof.conjugate.special import dirichlet_logpdf, gamma_logpdf, pair
from bayesproof.errors import NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.likelihoods import Form, standard_form, student_or_normal, total
from bayesproof.graph.recognition import gaussian
from bayesproof.graph.recognition.blocks import Block, improper_posterior
from bayesproof.graph.recognition.probe import Atoms, Probe
from bayesproof.graph.rounding import EXACT, cancellation
from bayesproof.graph.variables import Free, Observed, family, parameters
from bayesproof.inputs import Array

# A flat prior may be on a precision, a variance, a standard deviation or its inverse.
_FLAT_POWERS = (1.0, -1.0, -2.0, 2.0)


def recognise_network(
    declared: Declared, free: list[Free], observed: list[Observed], priors: dict[Free, Variable]
) -> "Network":
    """`priors` stand in for the distributions that some of the variables were declared with."""
    forms = {o.name: standard_form(declared, o) for o in observed}
    scales = [p.rate for form in forms.values() if form for p in form.powers]
    scales += [form.gaussian.sd for form in forms.values() if form and form.gaussian]
    scaling = declared.used_by(*scales)
    flat = [f for f in free if family(f.rv) == "HalfFlat" or (family(f.rv) == "Flat" and f in scaling)]
    *others, last = islice(product(_FLAT_POWERS, repeat=len(flat)), 16)
    for powers in others:
        with suppress(NotConjugateError):
            return Network(declared, free, observed, priors, forms, dict(zip(flat, powers, strict=True)))
    return Network(declared, free, observed, priors, forms, dict(zip(flat, last, strict=True)))


class Network:
    """Holds the prior's parameters by atom, adds each likelihood's statistics to them, and reads off the posterior."""

    def __init__(
        self,
        declared: Declared,
        free: list[Free],
        observed: list[Observed],
        priors: dict[Free, Variable],
        forms: dict[str, Form | None],
        flat_powers: dict[Free, float],
    ) -> None:
        self.declared, self.free, self.atoms = declared, free, Atoms(declared, dict(flat_powers))
        size = self.atoms.size
        #: Dirichlet weights; the second half belongs to one minus each lone probability.
        self.weight = np.zeros(2 * size)
        self.shape, self.rate = np.zeros((2, size))
        self._log_terms: list[Callable[[Array], float]] = []
        self._predictives: dict[str, Callable[[], Any]] = {}
        self._rows: list[gaussian.Rows] = []
        normals = [f for f in free if not self._read_prior(f, priors.get(f, f.rv))]
        for f in normals:
            if family(f.rv) != "Flat":
                self._add_rows(self._normal(f.name, priors.get(f, f.rv)).rows(np.zeros(f.shape), self.atoms.index[f]))
        for name, potential in declared.potentials.items():
            self._read_potential(name, potential)
        for o in observed:
            self._read_likelihood(o, forms[o.name])
        self.blocks = self._solve(normals)
        self.centre = self._fill(lambda posterior: posterior.centre(), self.atoms.random(np.random.default_rng(0), 0))
        self.log_integral = sum(term(self.centre) for term in self._log_terms) - float(self._log_density(self.centre))

    def _read_prior(self, free: Free, rv: Variable) -> bool:
        """Record a prior on a probability or a rate; False for a normal one, which needs all those first."""
        name, index, atoms = family(rv), self.atoms.index[free], self.atoms
        if name in ("Normal", "MvNormal") or (name == "Flat" and free not in atoms.powers):
            return False
        if name in ("Flat", "HalfFlat"):
            power = atoms.powers[free]
            if name == "Flat":
                atoms.logarithmic.add(free)
            else:
                self.shape[index] = 1 / power
            exponent = self.shape[index] - 1
            self._log_terms.append(lambda at: float((exponent * np.log(at[index]) - np.log(abs(power))).sum()))
            return True
        values = [self.declared.constant(p) for p in parameters(rv)]
        if name not in ("Beta", "Uniform", "Dirichlet", "Gamma", "Exponential", "InvGamma", "Wishart"):
            raise NotConjugateError(f"`{free.name}` has a {name} prior, which is not one of the conjugate ones.")
        if any(value is None for value in values):
            parents = ", ".join(f"`{f.name}`" for f in self.declared.parents(rv))
            raise NotConjugateError(f"The prior of `{free.name}` depends on {parents or 'a random variable'}.")
        if name == "Wishart":
            # In one dimension it is a Gamma.
            name, values = (
                "Gamma",
                [np.asarray(values[0])[..., None, None] / 2, 2 * np.asarray(values[1]) ** 2],
            )
        first, last = (np.broadcast_to(np.asarray(value, float), free.shape) for value in (values[0], values[-1]))
        if name == "Uniform":
            if (first != 0).any() or (last != 1).any():
                raise NotConjugateError(f"`{free.name}` is uniform, which is conjugate only from 0 to 1.")
            first = last
        if name == "Dirichlet":
            atoms.simplexes[free], self.weight[index] = free.shape[-1], first
            self._log_terms.append(lambda at: float(dirichlet_logpdf(at[index], first).sum()))
        elif name in ("Beta", "Uniform"):
            atoms.simplexes[free], self.weight[index], self.weight[index + atoms.size] = 1, first, last
            self._log_terms.append(
                lambda at: float(dirichlet_logpdf(pair(at[index], 1 - at[index]), pair(first, last)).sum())
            )
        else:
            shape = np.ones(free.shape) if name == "Exponential" else first
            rate = last if name == "InvGamma" else 1 / last
            atoms.powers[free], self.shape[index], self.rate[index] = (
                -1 if name == "InvGamma" else 1,
                shape,
                rate,
            )
            self._log_terms.append(lambda at: float(gamma_logpdf(at[index], shape, rate).sum()))
        return True

    def _read_potential(self, name: str, potential: Variable) -> None:
        """Only a power of a HalfFlat variable, which is how the prior 1/σ is written."""
        probe = Probe(self.atoms, potential.sum(), name)
        if len(probe.parents) != 1 or family(probe.parents[0].rv) != "HalfFlat":
            raise NotConjugateError(f"The Potential `{name}` is in the way.")
        index, trial = self.atoms.index[probe.parents[0]], self.atoms.random(np.random.default_rng(1), 8)
        power = float(probe(probe.base) / np.log(probe.base[index]).sum())
        if not np.isclose(probe(trial), power * np.log(trial[index]).sum(), 1e-10, 0):
            raise NotConjugateError(f"The Potential `{name}` is in the way.")
        self.shape[index] += round(power, 12)
        self._log_terms.append(lambda at: float(probe(at)))

    def _normal(self, name: str, rv: Variable) -> gaussian.Normal:
        build = gaussian.Normal.multivariate if family(rv) == "MvNormal" else gaussian.Normal.independent
        return build(self.atoms, name, *parameters(rv))

    def _add_rows(self, rows: gaussian.Rows) -> None:
        self._rows.append(rows)
        self._log_terms.append(rows.log_density)

    def _read_likelihood(self, observed: Observed, form: Form | None) -> None:
        name = observed.name
        if family(observed.rv) == "MvNormal":
            normal = self._normal(name, observed.rv)
            self._add_rows(normal.rows(observed.data))
            self._predictives[name] = lambda: self._normal_predictive(normal, student_or_normal)
        elif form is None:
            if parents := self.declared.parents(observed.rv):
                raise NotConjugateError(
                    f"`{name}` has a {family(observed.rv)} likelihood, which has no conjugate prior for "
                    f"`{parents[0].name}` that is known here."
                )
            term = self.declared.natural_terms[name].sum()
            if cancellation(term, Evaluation(self.declared.given)) > EXACT:
                raise NotConjugateError(f"PyMC's density of `{name}` is the difference of huge terms, so is not exact.")
            self._log_terms.append(lambda _: float(self.declared.constant(term)))  # type: ignore[arg-type]
        elif form.gaussian:
            normal = gaussian.Normal.independent(self.atoms, name, form.gaussian.mean, form.gaussian.sd)
            self._add_rows(normal.rows(form.gaussian.data))
            self._log_terms.append(lambda _: total(form.constant(), form.shape))
            self._predictives[name] = lambda: self._normal_predictive(normal, form.predictive)
        else:
            self._read_powers(name, form)

    def _read_powers(self, name: str, form: Form) -> None:
        probes = [Probe(self.atoms, power.rate, name) for power in form.powers]
        found = [(np.ones(()), p.probability()) if form.is_categorical else p.multiple_of_rate() for p in probes]
        for power, (factor, atom) in zip(form.powers, found, strict=True):
            if np.any(power.events):
                _accumulate(self.weight if form.is_categorical else self.shape, atom, power.events, form.shape)
            if np.any(power.exposure):
                _accumulate(self.rate, atom, power.exposure * factor, form.shape)

        def log_likelihood(at: Array) -> float:
            rates = [probe(at) for probe in probes]
            if form.stable:
                return float(form.stable(*rates).sum())
            powers = [
                (p, rate) for p, rate in zip(form.powers, rates, strict=True) if np.any(p.events) or np.any(p.exposure)
            ]
            return total(
                form.constant() + sum(special.xlogy(p.events, r) - p.exposure * r for p, r in powers),
                form.shape,
            )

        def predictive() -> Any:
            if form.predictive is None or any((atom < 0).any() for _, atom in found):
                return None
            if form.is_categorical:
                return form.predictive(*(_lone(self.weight[atom]) for _, atom in found))
            factor, atom = found[0]
            return form.predictive(_lone(self.shape[atom]), _lone(self.rate[atom] / factor))

        self._log_terms.append(log_likelihood)
        self._predictives[name] = predictive

    def _solve(self, normals: list[Free]) -> list[Block]:
        atoms, tied = self.atoms, np.empty(0, int)
        blocks: list[Block] = []
        names = np.repeat(np.array([f.name for f in atoms.index], object), [i.size for i in atoms.index.values()])
        if self._rows:
            coefficients = np.concatenate([tied, *(atoms.index[f].ravel() for f in normals)])
            blocks, tied = gaussian.solve(self._rows, coefficients, self.shape, self.rate, names)
        elif normals:
            raise improper_posterior(normals[0].name)
        rates = np.setdiff1d(np.concatenate([tied, *(atoms.index[f].ravel() for f in atoms.powers)]), tied)
        if (improper := ~((self.shape[rates] > 0) & (self.rate[rates] > 0))).any():
            raise improper_posterior(names[rates[improper.argmax()]])
        if len(rates):
            blocks.append(Block(PoissonGamma(self.shape[rates], self.rate[rates]), {"lam": rates}))
        for free, count in atoms.simplexes.items():
            index = atoms.index[free]
            own, other = self.weight[index], self.weight[index + atoms.size]
            blocks.append(Block(BetaBernoulli(own, other) if count == 1 else DirichletCategorical(own), {"p": index}))
        return blocks

    def _fill(self, read: Callable[[Any], dict[str, Array]], atoms: Array) -> Array:
        for block in self.blocks:
            values = read(block.posterior)
            for key, index in block.atoms.items():
                atoms[..., index] = values[key]
        return atoms

    def _log_density(self, atoms: Array) -> Array:
        values = (
            b.posterior.log_density({key: atoms[..., index] for key, index in b.atoms.items()}) for b in self.blocks
        )
        return sum((np.reshape(v, (*atoms.shape[:-1], -1)).sum(-1) for v in values), np.zeros(atoms.shape[:-1]))

    def _natural(self, atoms: Array) -> dict[str, Array]:
        points = self.atoms.natural(atoms)
        return {f.name: points[f.name] for f in self.free}

    def log_density(self, points: dict[str, Array]) -> Array:
        with np.errstate(all="ignore"):
            atoms, log_jacobian = self.atoms.from_natural(points)
            return np.nan_to_num(self._log_density(atoms) + log_jacobian, nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def draw(self, size: int, rng: np.random.Generator) -> dict[str, Array]:
        with np.errstate(divide="ignore", over="ignore"):
            return self._natural(
                self._fill(lambda posterior: posterior.draw(size, rng), np.ones((size, self.atoms.size)))
            )

    def mode(self) -> dict[str, Array]:
        """The mode of the variables as declared, which for a variance is not that of its precision."""
        atoms = self._fill(lambda posterior: posterior.mode(), np.ones(self.atoms.size))
        exponent = self.shape.copy()
        for block in self.blocks:
            if "tau" in block.atoms:
                exponent[block.atoms["tau"]] += block.atoms["w"].shape[-1] / 2
        for free, power in self.atoms.powers.items():
            index = self.atoms.index[free]
            remaining = exponent[index] - (0 if free in self.atoms.logarithmic else 1 / power)
            atoms[index] = np.where(remaining >= 0, remaining / self.rate[index], np.nan)
        return self._natural(atoms)

    def _normal_parts(self) -> tuple[sparse.csr_array, Array]:
        """A root of the coefficients' covariance at unit rates, and the rate that scales each (or −1)."""
        size = self.atoms.size
        entries: list[tuple[Array, ...]] = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        owner = np.full(size, -1)
        for block in self.blocks:
            if "w" in block.atoms:
                index, root = block.atoms["w"], np.linalg.inv(block.posterior.root)  # type: ignore[attr-defined]
                entries.append(
                    tuple(a.ravel() for a in np.broadcast_arrays(root, index[..., None], index[..., None, :]))
                )
                owner[index] = np.asarray(block.atoms.get("tau", -1))[..., None]
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), (size, size)), owner

    def _student(self, owner: Array, loc: Array, variance: Array) -> tuple[Array, Array, Array]:
        shape, rate = np.append(self.shape, 1)[owner], np.append(self.rate, 1)[owner]
        return np.where(owner < 0, np.inf, 2 * shape), loc, np.sqrt(variance * rate / shape)

    def _normal_predictive(self, normal: gaussian.Normal, build: Any) -> Any:
        loc = normal.offset + (normal.slopes @ self.centre).reshape(normal.offset.shape)
        leverage = (normal.slopes @ self._normal_parts()[0]).power(2).sum(1).reshape(loc.shape)
        noise = 1 if normal.correlation_root is None else (normal.correlation_root**2).sum(-1)
        return build(*map(_lone, self._student(normal.rate, loc, leverage + noise / normal.factor)))

    def predictives(self) -> dict[str, Any]:
        return {name: found for name, build in self._predictives.items() if (found := build()) is not None}

    def marginals(self) -> dict[str, Any]:
        root, owner = self._normal_parts()
        variance, marginals = root.power(2).sum(1), {}
        for free in self.free:
            index = self.atoms.index[free]
            if free in self.atoms.powers:
                marginals[free.name] = self._rate_marginal(free, self.shape[index], self.rate[index])
            elif free not in self.atoms.simplexes:
                marginals[free.name] = student_or_normal(
                    *self._student(owner[index], self.centre[index], variance[index])
                )
            elif self.atoms.simplexes[free] == 1:
                marginals[free.name] = stats.beta(self.weight[index], self.weight[index + self.atoms.size])
            else:
                weights = self.weight[index]
                marginals[free.name] = (
                    stats.dirichlet(weights) if index.ndim == 1 else DirichletCategorical(weights).marginals()["p"]
                )
        return marginals

    def _rate_marginal(self, free: Free, shape: Array, rate: Array) -> Any:
        power = self.atoms.powers[free]
        if free in self.atoms.logarithmic:
            return (stats.loggamma if power > 0 else negated_log_gamma)(
                shape, loc=-np.log(rate) / power, scale=1 / abs(power)
            )
        if abs(power) == 1:
            return stats.gamma(shape, scale=1 / rate) if power > 0 else stats.invgamma(shape, scale=rate)
        return stats.gengamma(shape, power, scale=rate ** (-1 / power))


def _accumulate(totals: Array, atom: Array, amounts: Any, shape: tuple[int, ...]) -> None:
    """Add the amounts to their atoms' totals; an atom of −1 is a constant and takes nothing."""
    shape = np.broadcast_shapes(shape, atom.shape)
    atom, amounts = (np.broadcast_to(array, shape).ravel() for array in (atom, amounts))
    totals += np.bincount(atom + 1, amounts, len(totals) + 1)[1:]


def _lone(array: Array) -> Array:
    """A parameter that all observations share is a scalar."""
    return array.reshape(()) if array.size == 1 else array
