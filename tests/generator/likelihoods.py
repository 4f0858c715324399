"""Observed variables: a family, expressions for its parameters, and data that are simulated or degenerate."""

import re
from dataclasses import dataclass, replace

import numpy as np

from tests.generator.grammar import ImplausibleError
from tests.generator.priors import Prior
from tests.generator.program import Column, Observation, has_formula, in_units

_CAN_BE_WRAPPED = {"Normal", "Laplace", "Exponential", "LogNormal", "Weibull", "Poisson"}
_CAN_BE_MISSING = {"Normal", "StudentT", "Laplace", "Bernoulli", "Binomial", "Poisson"}


@dataclass(frozen=True)
class Draft:
    family: str
    arguments: dict
    values: np.ndarray
    power: int = 0
    #: The parameter that lets the density grow without bound on tied data, if it is random.
    spread: str = ""


class Observer:
    def __init__(self, writer, depth):
        self.writer = writer
        self.rng = writer.rng
        self.rows = writer.program.rows
        self.depth = depth
        self.is_cut = False

    def slot(self, sort, power=0, is_main=True):
        """Text for a parameter, and its true value in each row."""
        writer = self.writer
        form = writer.choose(
            expression=6 if is_main else 4,
            known=0 if is_main else 3,
            loose=(2.0 if is_main else 0.7) * (sort != "real" and writer.budget > 0),
        )
        if form == "loose":
            self.is_cut = True
            text = writer.loose(sort, power)
        elif form == "known":
            text = writer.constant(sort, power)
        else:
            text = writer.expression(sort, power, self.depth if is_main else writer.pick(0, 0, 1, 2))
        values = np.broadcast_to(writer.value(text), self.rows)
        low, high = {"real": (-50, 50), "positive": (0.01, 100), "probability": (0.001, 0.999)}[sort]
        if not ((low < values) & (values < high)).all():
            raise ImplausibleError
        return text, values

    def measurements(self):
        writer = self.writer
        # A model may be about the noise, and then that is what gets the parameters.
        if writer.choose(about_the_centre=3, about_the_noise=2) == "about_the_noise":
            scale, scales = self.slot("positive", 1)
            centre, centres = self.slot("real", 1, is_main=False)
        else:
            centre, centres = self.slot("real", 1)
            scale, scales = self.slot("positive", 1, is_main=False)
        family = writer.choose(Normal=8, StudentT=1, Laplace=0.7, Logistic=0.4)
        if family == "Normal":
            width = writer.spell(
                *[{"sigma": scale}] * 3, {"sigma": scale} if self.is_cut else {"tau": f"{scale} ** -2.0"}
            )
            return Draft(family, {"mu": centre, **width}, self.rng.normal(centres, scales), 1, scale)
        if family == "StudentT":
            values = centres + scales * self.rng.standard_t(4, self.rows)
            return Draft(family, {"nu": "4", "mu": centre, "sigma": scale}, values, 1, scale)
        if family == "Laplace":
            return Draft(family, {"mu": centre, "b": scale}, self.rng.laplace(centres, scales), 1, scale)
        return Draft(family, {"mu": centre, "s": scale}, self.rng.logistic(centres, scales), 1, scale)

    def durations(self):
        family = self.writer.choose(Exponential=3, Gamma=1.5, LogNormal=1.5, Weibull=1, Uniform=0.7)
        if family == "LogNormal":
            centre, centres = self.slot("real")
            scale, scales = self.slot("positive", is_main=False)
            values = self.rng.lognormal(centres, scales)
            return Draft(family, {"mu": f"{centre} + np.log(unit)", "sigma": scale}, values, 1, scale)
        if family in ("Weibull", "Uniform"):
            scale, scales = self.slot("positive", 1)
            if family == "Uniform":
                return Draft(family, {"lower": "0", "upper": scale}, self.rng.uniform(0, scales), 1)
            return Draft(family, {"alpha": "1.5", "beta": scale}, scales * self.rng.weibull(1.5, self.rows), 1)
        rate, rates = self.slot("positive", -1)
        if family == "Exponential":
            return Draft(family, {"lam": rate}, self.rng.exponential(1 / rates), 1)
        shape, shapes = self.slot("positive", is_main=False)
        return Draft(family, {"alpha": shape, "beta": rate}, self.rng.gamma(shapes, 1 / rates), 1, shape)

    def counts(self):
        mean, means = self.slot("positive")
        family = self.writer.choose(Poisson=5, NegativeBinomial=1, ZeroInflatedPoisson=1)
        if family == "Poisson":
            return Draft(family, {"mu": mean}, self.rng.poisson(means))
        if family == "NegativeBinomial":
            shape, shapes = self.slot("positive", is_main=False)
            return Draft(family, {"mu": mean, "alpha": shape}, self.rng.poisson(self.rng.gamma(shapes, means / shapes)))
        share, shares = self.slot("probability", is_main=False)
        return Draft(family, {"psi": share, "mu": mean}, self.rng.poisson(means) * self.rng.binomial(1, shares))

    def successes(self):
        chance, chances = self.slot("probability")
        family = self.writer.choose(Bernoulli=4, Binomial=3, Geometric=0.6)
        if family == "Bernoulli":
            return Draft(family, {"p": chance}, self.rng.binomial(1, chances))
        if family == "Geometric":
            return Draft(family, {"p": chance}, self.rng.geometric(chances))
        match self.writer.choose(equal_trials=3, own_trials=2, unknown_trials=0.6):
            case "equal_trials":
                trials = self.writer.number(0, 3, 10, 20)
            case "own_trials":
                trials = self.writer.column("trials", self.rng.integers(1, 12, self.rows))
            case _:
                trials = self.writer.declare(Prior("DiscreteUniform", {"lower": "2", "upper": "20"}))
        return Draft(family, {"n": trials, "p": chance}, self.rng.binomial(self.writer.value(trials), chances))

    def categories(self):
        writer = self.writer
        form = writer.choose(simplex=2, remainder=1.5, softmax=1, cutpoints=3)
        if form == "cutpoints":
            size = writer.pick(2, 3)
            prior = Prior("Normal", {"mu": writer.pick("0", "0", f"np.linspace(-1, 1, {size})"), "sigma": "2"})
            cutpoints = writer.declare(prior, sort="real", size=size, transform="ordered")
            predictor, predictors = self.slot("real", is_main=False)
            latent = predictors + self.rng.logistic(size=self.rows)
            arguments = {"eta": predictor, "cutpoints": cutpoints}
            return Draft("OrderedLogistic", arguments, np.searchsorted(writer.value(cutpoints), latent))
        if form == "simplex":
            chances = writer.simplex(writer.pick(3, 4))
        elif form == "softmax":
            chances = f"pm.math.softmax({writer.variable('real', 0, 3)}, axis=-1)"
        else:
            first = writer.variable("probability", 0)
            second = writer.leaf("probability", 0)
            chances = f"pm.math.stack([{first}, {second}, 1 - {first} - {second}])"
        shares = writer.value(chances)
        if shares.min() <= 0:
            raise ImplausibleError
        return Draft("Categorical", {"p": chances}, self.rng.choice(len(shares), self.rows, p=shares))

    def mixture(self):
        writer = self.writer
        weights = writer.pick(
            lambda: writer.simplex(2), lambda: "np.array([0.5, 0.5])", lambda: "np.array([0.3, 0.7])"
        )()
        centres = writer.variable("real", 1, 2, is_component=True)
        scale = writer.leaf("positive", 1)
        labels = self.rng.choice(2, self.rows, p=writer.value(weights))
        values = self.rng.normal(writer.value(centres)[labels], writer.value(scale))
        return Draft("NormalMixture", {"w": weights, "mu": centres, "sigma": scale}, values, 1, scale)

    def is_random(self, text):
        program = self.writer.program
        names = [*(variable.name for variable in program.variables), *program.deterministics]
        return not set(re.findall(r"\w+", text)).isdisjoint(names)

    def data(self, draft):
        values = draft.values
        is_whole = values.dtype.kind == "i"
        if not is_whole:
            digits = 4 if self.rows <= 30 else 7
            values = np.array([float(f"{value:.{digits}g}") for value in values])
        can_tie = not self.is_random(draft.spread)
        match self.writer.choose(simulated=5, zeros=2 * is_whole, equal=0.6 * can_tie, empty=0.6 * is_whole):
            case "zeros":
                values = np.full(self.rows, int(draft.family == "Geometric"))
            case "equal":
                values = np.full(self.rows, values.min())
            case "empty":
                values = np.where(values == values.max(), values.min(), values)
        # A scale that can shrink onto tied data makes the evidence infinite.
        if not can_tie and len(set(values)) < self.rows:
            raise ImplausibleError
        if not is_whole and not (np.abs(values) > 1e-6).all():
            raise ImplausibleError
        return values

    def observe(self, name):
        writer = self.writer
        kind = writer.choose(measurements=5, successes=3, counts=2.2, durations=1.3, categories=1.2, mixture=0.4)
        draft = getattr(self, kind)()
        values = self.data(draft)
        can_wrap = draft.family in _CAN_BE_WRAPPED
        can_limit = can_wrap and self.rows > 2 and len(set(values)) > 2
        form = writer.choose(
            plain=12,
            as_potential=0.8 * (kind not in ("categories", "mixture")),
            as_custom=1.2 * can_wrap,
            Censored=1.2 * can_limit,
            Truncated=0.7 * can_limit,
            missing=1.0 * (draft.family in _CAN_BE_MISSING and self.rows > 2),
        )
        column = Column(f"{name}_data", values, draft.power)
        observation = Observation(name, draft.family, draft.arguments, column, densities=self.rows * draft.power)
        if form == "as_potential":
            return replace(observation, form="potential")
        if form == "as_custom":
            # A formula by hand has no check on its parameters.
            is_safe = has_formula(draft) and not self.is_cut
            return replace(observation, form=writer.spell("logp", "dist", "formula" if is_safe else "logp"))
        if form == "missing":
            missing = tuple(self.rng.choice(self.rows, writer.pick(1, 2), replace=False).tolist())
            return replace(observation, missing=missing, densities=(self.rows - len(missing)) * draft.power)
        if form == "Truncated":
            side, limit = writer.pick(
                ("upper", np.ceil(values.max()) + 1), ("lower", values.min() - abs(values.min()) / 2)
            )
            limit = int(limit) if values.dtype.kind == "i" else float(f"{limit:.3g}")
            return replace(observation, form=form, limits={side: in_units(limit, draft.power)})
        if form == "Censored":
            side, share = writer.pick(("lower", 0.3), ("upper", 0.7))
            limit = np.quantile(values, share, method="nearest").item()
            values = np.maximum(values, limit) if side == "lower" else np.minimum(values, limit)
            densities = int((values != limit).sum()) * draft.power
            limits = {"lower": None, "upper": None, side: in_units(limit, draft.power)}
            return replace(
                observation, form=form, limits=limits, column=replace(column, values=values), densities=densities
            )
        return observation


def observe(writer, depth):
    """Add one or two observed variables to the writer's program."""
    for name in ("y", "y2")[: 1 + (writer.rng.random() < 0.12)]:
        observer = Observer(writer, depth)
        observation = observer.observe(name)
        if not any(map(observer.is_random, observation.arguments.values())):
            raise ImplausibleError
        writer.program.observations.append(observation)
