"""Conjugate models with their textbook posteriors, written as claims for `verify`, right or with a slip."""

from dataclasses import dataclass, replace

import numpy as np

from tests.generator.oracle import Oracle
from tests.generator.priors import Prior
from tests.generator.program import Column, Observation

_IN_SCIPY = {
    "Beta": "stats.beta({alpha}, {beta})",
    "Gamma": "stats.gamma({alpha}, scale=1 / {beta})",
    "InverseGamma": "stats.invgamma({alpha}, scale={beta})",
    "Normal": "stats.norm({mu}, {sigma})",
}
_KERNELS = {
    "Beta": "({alpha} - 1) * np.log({x}) + ({beta} - 1) * np.log(1 - {x}) - special.betaln({alpha}, {beta})",
    "Gamma": "{alpha} * np.log({beta}) + ({alpha} - 1) * np.log({x}) - {beta} * {x} - special.gammaln({alpha})",
    "InverseGamma": "{alpha} * np.log({beta}) - ({alpha} + 1) * np.log({x}) - {beta} / {x} - special.gammaln({alpha})",
    "Normal": "-0.5 * (({x} - {mu}) / {sigma}) ** 2 - np.log({sigma}) - 0.5 * np.log(2 * np.pi)",
}


@dataclass(frozen=True)
class Posterior:
    name: str
    family: str
    #: Numbers, or arrays with an element for each group.
    parameters: dict

    @property
    def texts(self):
        return {
            key: f"np.array({value.tolist()})" if np.ndim(value) else f"({float(value)!r})"
            for key, value in self.parameters.items()
        }

    @property
    def distribution(self):
        return Prior(self.family, self.texts)

    def log_density(self):
        return _KERNELS[self.family].format(x=self.name, **self.texts)


def conjugate_pair(writer, observed):
    """Add a variable and its data to the program, and return its posterior."""
    rng, program = writer.rng, writer.program
    rows, unit = program.rows, program.unit
    size = writer.pick(None, None, 2, 3)
    group = writer.groups(size) if size else None
    first, second = writer.pick(0.5, 1, 2, 5), writer.pick(1, 2, 4)

    def declare(family, power=0, **arguments):
        name = writer.declare(Prior(family, arguments), size=size, power=power)
        text = f"{name}[{group}]" if size else name
        return name, text, np.broadcast_to(writer.value(text), rows)

    def total(values):
        values = np.broadcast_to(values, rows)
        return np.bincount(writer.value(group), values, size) if size else values.sum()

    def observe(family, values, power=0, **arguments):
        values = values.round(4) + 1e-4 if power else values * (rng.random() < 0.85)
        column = Column(f"{observed}_data", values, power)
        program.observations.append(Observation(observed, family, arguments, column))
        return values * unit**power

    match writer.pick("successes", "counts", "durations", "mean", "precision", "variance"):
        case "successes":
            name, text, true = declare("Beta", alpha=str(first), beta=str(second))
            trials = writer.pick(1, 5, 20)
            if trials == 1:
                y = observe("Bernoulli", rng.binomial(1, true), p=text)
            else:
                y = observe("Binomial", rng.binomial(trials, true), n=str(trials), p=text)
            return Posterior(name, "Beta", {"alpha": first + total(y), "beta": second + total(trials - y)})
        case "counts":
            name, text, true = declare("Gamma", alpha=str(first), beta=str(second))
            exposure = writer.column("exposure", rng.uniform(0.5, 3, rows).round(1))
            y = observe("Poisson", rng.poisson(true * writer.value(exposure)), mu=writer.product(text, exposure))
            return Posterior(name, "Gamma", {"alpha": first + total(y), "beta": second + total(writer.value(exposure))})
        case "durations":
            name, text, true = declare("Gamma", -1, alpha=str(first + 1), beta=f"{second} * unit")
            y = observe("Exponential", rng.exponential(1 / true), 1, lam=text)
            return Posterior(name, "Gamma", {"alpha": first + 1 + total(1), "beta": second * unit + total(y)})
        case "mean":
            name, text, true = declare("Normal", 1, mu=f"{first} * unit", sigma=f"{second} * unit")
            y = observe("Normal", rng.normal(true, 1), 1, mu=text, sigma="unit")
            precision = 1 / second**2 + total(1)
            mean = (first * unit / second**2 + total(y)) / precision
            return Posterior(name, "Normal", {"mu": mean, "sigma": unit / np.sqrt(precision)})
        case "precision":
            family = "Gamma"
            name, text, true = declare(family, -2, alpha=str(first + 1), beta=f"{second} * unit**2")
            y = observe("Normal", rng.normal(0, true**-0.5), 1, mu="0", tau=text)
        case _:
            family = "InverseGamma"
            name, text, true = declare(family, 2, alpha=str(first + 1), beta=f"{second} * unit**2")
            y = observe("Normal", rng.normal(0, true**0.5), 1, mu="0", sigma=f"pm.math.sqrt({text})")
    return Posterior(name, family, {"alpha": first + 1 + total(1) / 2, "beta": second * unit**2 + total(y**2) / 2})


def log_evidence(program, posteriors):
    """By Bayes' rule at the posterior median."""
    values = {"unit": program.unit}
    total = 0.0
    for variable, posterior in zip(program.variables, posteriors, strict=True):
        law = posterior.distribution.law({})
        point = values[variable.name] = np.reshape(law.median(), (1, -1))
        total += (variable.prior.law(values).logpdf(point) - law.logpdf(point)).sum()
    return float(total + Oracle(program).log_likelihood(values)[0])


def _slipped(writer, posterior):
    key = writer.pick(*posterior.parameters)
    right = posterior.parameters[key]
    if key == "mu":
        wrong = right + writer.pick(0.05, 0.5, -2) * posterior.parameters["sigma"]
    else:
        wrong = right + writer.pick(0.5, 1) if key == "alpha" else right * writer.pick(0.5, 1.02, 2)
    return replace(posterior, parameters=posterior.parameters | {key: wrong})


def claim(writer, posteriors, evidence):
    """Source for a `Solution`, and whether it is right."""
    form = writer.pick("scipy", "scipy", "pymc", "function", "joint", "evidence")
    if form == "function" and any(variable.size for variable in writer.program.variables):
        form = "joint"
    has_evidence = form == "evidence" or writer.rng.random() < 0.5
    slips = ["evidence"] * has_evidence + ["parameter"] * (form != "evidence")
    slips += ["constant"] * (form in ("function", "joint"))
    slip = writer.pick(*slips) if writer.rng.random() < 0.5 else None
    offset = writer.pick(0.05, -0.7, 100.0)
    constant = f" + {offset}" if slip == "constant" else ""
    if slip == "parameter":
        posteriors = [_slipped(writer, posteriors[0]), *posteriors[1:]]
    parts = {"log_evidence": repr(evidence + offset * (slip == "evidence"))} if has_evidence else {}
    if form == "joint":
        terms = " + ".join(f"np.sum({posterior.log_density()})" for posterior in posteriors)
        parts["log_density"] = f"lambda {', '.join(posterior.name for posterior in posteriors)}: {terms}{constant}"
    elif form != "evidence":
        spellings = {
            "scipy": lambda p: _IN_SCIPY[p.family].format(**p.texts),
            "pymc": lambda p: str(p.distribution),
            "function": lambda p: f"lambda {p.name}: {p.log_density()}{constant}",
        }
        parts["posterior"] = "{" + ", ".join(f'"{p.name}": {spellings[form](p)}' for p in posteriors) + "}"
    return "bp.Solution(" + ", ".join(f"{key}={text}" for key, text in parts.items()) + ")", slip is None
