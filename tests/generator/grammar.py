"""Expressions of three sorts (real, positive, probability), which declare variables and data as they need them.

Each is written in a given power of the model's unit, so the whole model can be rescaled. The sorts keep every
expression defined wherever the prior has mass.
"""

import re
from collections import defaultdict

import numpy as np

from tests.generator.priors import Prior, Variable, work_out
from tests.generator.program import Column, Program, has_formula, in_units

# None of these is a keyword of a distribution, so a name in a line of source always means the variable.
_NAMES = (
    *("theta", "phi", "psi_0", "gamma", "delta", "kappa", "rho", "omega", "zeta", "xi", "effect", "level", "gain"),
    *("base", "shift", "slope", "weight", "drift", "null", "d", "e", "f", "g", "h", "k", "q", "r", "u", "v", "z"),
    *("theta_log", "b0", "b1", "b10", "Intercept", "θ", "λ", "σ"),
)


class ImplausibleError(Exception):
    """The draft is not a model that someone would fit to such data."""


class Writer:
    """`rng` decides what the model means, and `style` how it is spelled."""

    def __init__(self, rng, style, rows, budget, emphasis=(), levels=(2, 3, 3, 4)):
        self.rng = rng
        self.style = style
        self.program = Program(rows)
        #: How many more continuous parameters may be declared.
        self.budget = budget
        #: The sizes that a vector may have.
        self.levels = levels
        #: How many more tiers of hyperparameters a prior may have.
        self.tiers_left = self.pick(1, 1, 1, 2)
        #: The values from which the data are simulated.
        self.truth = {"unit": 1.0}
        # Each model has tastes of its own, so that rare constructs meet each other far more often than by chance.
        self.tastes = defaultdict(lambda: 0.05 + rng.gamma(0.6) / 0.6, emphasis)
        self.names = style.permutation(_NAMES).tolist()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def choose(self, **weights):
        shares = np.array([weight * self.tastes[name] for name, weight in weights.items()], float)
        return list(weights)[self.rng.choice(len(shares), p=shares / shares.sum())]

    def spell(self, *spellings):
        return spellings[self.style.integers(len(spellings))]

    def name(self):
        if not self.names:
            raise ImplausibleError
        return self.names.pop()

    def number(self, power, *options):
        text = in_units(self.pick(*options), power)
        return f"({text})" if power else text

    def value(self, text):
        with np.errstate(all="ignore"):
            return work_out(text, self.truth)

    def column(self, stem, values, power=0):
        name = f"{stem}_{len(self.program.columns)}"
        self.program.columns.append(Column(name, values, power))
        self.truth[name] = values
        return name

    def covariate(self, power=0):
        rows = self.program.rows
        values = self.pick(self.rng.normal(size=rows), np.linspace(-1, 1, rows), self.rng.integers(2, size=rows) * 1.0)
        return self.column("x", values.round(2), power)

    def groups(self, size):
        """Labels for the rows; the last group is sometimes empty."""
        used = size - (size > 2 and self.rng.random() < 0.15)
        return self.column("group", np.arange(self.program.rows) % used)

    def declare(self, prior, **details):
        variable = Variable(self.name(), prior, **details)
        draw = prior.at_scores(0.8 * self.rng.normal(size=variable.width), self.truth)
        if variable.transform == "ordered":
            draw = np.sort(draw)
        if variable.bounds:
            draw = np.clip(draw, self.value(variable.bounds[0]) + 0.1, self.value(variable.bounds[1]) - 0.1)
        self.truth[variable.name] = draw if variable.size else draw[0]
        self.program.variables.append(variable)
        self.budget -= 0 if variable.is_discrete else variable.width
        return variable.name

    def prior(self, sort, power, is_nested=False):
        """A nested prior has random hyperparameters."""
        rules = {"real": self._real_prior, "positive": self._positive_prior, "probability": self._probability_prior}
        return rules[sort](power, is_nested)

    def _real_prior(self, power, is_nested):
        centre = self.number(power, 0, 0, 0.5, 1, -0.5)
        spread = self.number(power, 0.5, 1, 1, 2)
        if is_nested:
            nesting = self.pick("centre", "spread", "both")
            centre = centre if nesting == "spread" else self.expression("real", power, self.pick(0, 0, 1), False)
            spread = spread if nesting == "centre" else self.expression("positive", power, self.pick(0, 0, 1), False)
        ends = {"lower": self.number(power, -1, -2), "upper": self.number(power, 2, 3)}
        normal = Prior("Normal", {"mu": centre, "sigma": spread})
        others = [
            Prior("StudentT", {"nu": self.number(0, 3, 4, 7), "mu": centre, "sigma": spread}),
            Prior("Laplace", {"mu": centre, "b": spread}),
            Prior("Logistic", {"mu": centre, "s": spread}),
        ]
        if not is_nested:
            others += [
                Prior("Cauchy", {"alpha": centre, "beta": spread}),
                Prior("Gumbel", {"mu": centre, "beta": spread}),
                Prior("Uniform", ends),
                Prior("Triangular", {"c": centre, **ends}),
                Prior("TruncatedNormal", normal.arguments | ends),
            ]
        return normal if self.rng.random() < 0.65 else self.pick(*others)

    def _positive_prior(self, power, is_nested):
        size = self.leaf("positive", power) if is_nested else self.number(power, 0.5, 1, 1, 2)
        shape = self.number(0, 0.5, 2, 2, 3, 5)
        options = [
            Prior("HalfNormal", {"sigma": size}),
            Prior("Exponential", {"lam": f"1 / {size}"}),
            Prior("Gamma", {"alpha": shape, "beta": f"{shape} / {size}"}),
            Prior("InverseGamma", {"alpha": "3", "beta": f"2 * {size}"}),
        ]
        if not is_nested:
            lognormal = Prior("LogNormal", {"mu": f"np.log({size})", "sigma": self.number(0, 0.3, 0.5, 1)})
            options += [*options, lognormal, lognormal]
            options += [
                Prior("HalfCauchy", {"beta": size}),
                Prior("Weibull", {"alpha": "1.5", "beta": size}),
                Prior("Pareto", {"alpha": "3", "m": f"0.5 * {size}"}),
                Prior("Uniform", {"lower": self.number(power, 0, 0.2), "upper": f"3 * {size}"}),
                Prior("TruncatedNormal", {"mu": size, "sigma": size, "lower": "0"}),
            ]
        return self.pick(*options)

    def _probability_prior(self, power, is_nested):
        if is_nested:
            mean = self.declare(Prior("Beta", {"alpha": "3", "beta": "3"}), sort="probability")
            weight = self.number(0, 6, 10, 20)
            return Prior("Beta", {"alpha": f"{mean} * {weight}", "beta": f"(1 - {mean}) * {weight}"})
        beta = Prior("Beta", {"alpha": self.number(0, 0.5, 1, 1, 2, 5), "beta": self.number(0, 0.5, 1, 2, 3, 5)})
        uniform = Prior("Uniform", {"lower": self.number(0, 0, 0, 0.1), "upper": self.number(0, 1, 0.8)})
        bell = Prior("TruncatedNormal", {"mu": "0.4", "sigma": "0.3", "lower": "0", "upper": "1"})
        return self.pick(beta, beta, beta, beta, uniform, bell)

    def variable(self, sort, power, size=None, **details):
        """A new continuous variable."""
        self.budget -= size or 1
        alike = [v for v in self.program.variables if (v.sort, v.power) == (sort, power) and not v.transform]
        can_nest = self.budget > 0 and self.tiers_left > 0
        origin = self.choose(fresh=5, nested=(3 if size else 0.6) * can_nest, copied=2 * bool(alike))
        self.tiers_left -= 1
        prior = self.pick(*alike).prior if origin == "copied" else self.prior(sort, power, origin == "nested")
        self.tiers_left += 1
        self.budget += size or 1
        can_cut = prior.family == "Normal" and origin == "fresh"
        can_order = bool(size) and size <= 4 and prior.family in ("Normal", "StudentT", "Gamma", "LogNormal", "Beta")
        detail = self.choose(
            untouched=8,
            ordered=2.0 * can_order,
            none=0.4 * (sort != "real"),
            interval=0.4 * can_cut,
            log=0.2 * can_cut,
            custom=0.3 * (sort == "real" and has_formula(prior)),
            potential=0.7 * (not size or size <= 3),
        )
        if detail in ("ordered", "none", "interval", "log"):
            details["transform"] = detail
        if detail == "interval":
            details["bounds"] = (self.number(power, -1, -2), self.number(power, 1.5, 3))
        if detail == "log":
            details["bounds"] = ("0", "np.inf")
        name = self.declare(prior, sort=sort, power=power, size=size, is_custom=detail == "custom", **details)
        if detail == "potential":
            self.constrain(name, sort, power, [v.name for v in alike if not v.size])
        return name

    def constrain(self, name, sort, power, peers):
        """A Potential that is part of the prior."""
        edge = self.number(power, 0.3, 0.5) if sort == "probability" else self.number(power, 0.7, 1)
        other = self.pick(edge, *peers)
        if self.rng.random() < 0.6:
            condition = f"{name} {self.pick('<', '>')} {other}"
            text = self.spell(
                f"pm.math.switch({condition}, 0, -np.inf)", f"pm.math.log(pm.math.switch({condition}, 1.0, 0.0))"
            )
        else:
            distance = f"({name} - {other}) / {self.number(power, 0.5, 1)}"
            text = self.pick(f"-0.5 * ({distance}) ** 2", f"-pm.math.abs({distance})")
        self.program.prior_potentials[f"constraint_{len(self.program.prior_potentials)}"] = text

    def constant(self, sort, power):
        options = {"real": (0.5, 1, 2, 3, "(-1)"), "positive": (0.5, 1, 1.5, 2), "probability": (0.1, 0.3, 0.6, 0.9)}
        return self.number(power, *options[sort])

    def leaf(self, sort, power):
        known = [v.name for v in self.program.variables if (v.sort, v.power, v.size) == (sort, power, None)]
        if self.budget > 0 and (not known or self.rng.random() < 0.9):
            return self.variable(sort, power)
        return self.pick(*known) if known and self.rng.random() < 0.25 else self.constant(sort, power)

    def indicator(self, varies, depth=1, must_vary=False):
        """An expression that is zero or one."""
        rows = self.program.rows
        form = self.choose(
            flag=3 * (not must_vary),
            row_flags=3 * (varies and rows <= 12),
            group_flags=2 * varies,
            both=4 * (depth > 0),
            change_point=1.5 * (varies and rows > 2),
            threshold=0.5 * (varies and self.budget > 0),
        )
        if form == "both":
            first = self.indicator(varies and self.rng.random() < 0.4, 0)
            second = self.indicator(varies, 0, must_vary=varies)
            return self.pick(f"({first} * {second})", f"({first} * {second})", f"({first} * (1 - {second}))")
        if form == "change_point":
            change = self.declare(Prior("DiscreteUniform", {"lower": "1", "upper": str(rows - 1)}))
            time = self.column("time", np.arange(rows))
            return self.spell(f"(1 * ({time} >= {change}))", f"pm.math.switch({time} < {change}, 0, 1)")
        if form == "threshold":
            return f"(1 * ({self.covariate()} > {self.leaf('real', 0)}))"
        chance = self.number(0, 0.2, 0.3, 0.4, 0.5, 0.7)
        match self.choose(known_chance=5, random_chance=self.budget > 0, dependent_chance=0.5 * (depth > 0)):
            case "random_chance":
                chance = self.leaf("probability", 0)
            case "dependent_chance":
                chance = f"pm.math.switch({self.indicator(False, 0)}, 0.8, {chance})"
        prior = Prior("Bernoulli", {"p": chance})
        if form == "flag":
            return self.declare(prior)
        if form == "row_flags":
            return self.declare(prior, size=rows, is_per_row=True)
        size = self.pick(2, 3, 4)
        return f"{self.declare(prior, size=size)}[{self.groups(size)}]"

    def count(self):
        """A whole number, divided by its typical size."""
        top = self.pick(4, 10, 40, 1024, 1025)
        prior, typical = self.pick(
            (Prior("DiscreteUniform", {"lower": "1", "upper": str(top)}), top / 2),
            (Prior("Poisson", {"mu": "3"}), 4),
            (Prior("Binomial", {"n": "6", "p": "0.4"}), 3),
        )
        return f"(({self.declare(prior)} + 1) / {typical})"

    def expression(self, sort, power, depth, varies=True):
        """If it `varies`, it may have a value for each row; otherwise it is a scalar."""
        if depth <= 0:
            return self.leaf(sort, power)
        has_room = varies and self.budget >= 2
        form = self.choose(
            leaf=1.5,
            arithmetic=7,
            switch=0.8,
            gate=1.8,
            indexed=2.5 * has_room,
            chosen=0.5 * has_room,
            named=0.4 * varies,
        )

        def part(sort=sort, power=power):
            return self.expression(sort, power, depth - self.pick(1, 1, 2), varies)

        match form:
            case "leaf":
                return self.leaf(sort, power)
            case "switch":
                flag, first, second = self.indicator(varies), part(), part()
                return self.spell(
                    f"pm.math.switch({flag}, {first}, {second})",
                    f"pm.math.where({flag} > 0, {first}, {second})",
                    f"({flag} * {first} + (1 - {flag}) * {second})",
                )
            case "gate":
                gated = self.product(self.indicator(varies), part())
                if sort == "probability":
                    return f"(0.05 + 0.9 * {gated})"
                return gated if sort == "real" else f"({self.number(power, 0.1, 0.5)} + {gated})"
            case "indexed":
                return self.indexed(sort, power)
            case "chosen":
                size = self.pick(2, 2, 3)
                chances = self.pick(*{2: ([0.5, 0.5], [0.3, 0.7]), 3: ([0.2, 0.3, 0.5],)}[size])
                each = self.program.rows <= 11 and self.rng.random() < 0.6
                label = self.declare(
                    Prior("Categorical", {"p": str(chances)}), size=self.program.rows if each else None, is_per_row=each
                )
                return f"{self.variable(sort, power, size, is_component=True)}[{label}]"
            case "named":
                return self.named(self.expression(sort, power, depth, varies))
        rules = {"real": self._real, "positive": self._positive, "probability": self._probability}
        return rules[sort](power, part, varies)

    def named(self, text):
        if set(re.findall(r"\w+", text)).isdisjoint(variable.name for variable in self.program.variables):
            return text
        name = self.name()
        self.program.deterministics[name] = text
        self.truth[name] = self.value(text)
        return name

    def product(self, first, second):
        return self.spell(f"({first} * {second})", f"({second} * {first})")

    def total(self, first, second):
        return self.spell(f"({first} + {second})", f"({second} + {first})")

    def indexed(self, sort, power):
        size = min(self.pick(*self.levels), max(self.budget, 2))
        group = self.groups(size)
        form = self.choose(effects=5, non_centred=sort == "real", zero_sum=0.7 * (sort == "real"), shares=0.5)
        if form == "non_centred":
            scores = self.declare(Prior("Normal", {"mu": "0", "sigma": "1"}), sort="real", size=size)
            return self.product(self.leaf("positive", power), f"{scores}[{group}]")
        if form == "zero_sum":
            prior = Prior("ZeroSumNormal", {"sigma": self.number(power, 1, 2)})
            return f"{self.declare(prior, power=power, size=size)}[{group}]"
        if form == "shares":
            share = f"{self.simplex(size)}[{group}]"
            return share if sort == "probability" else self.product(share, self.leaf(sort, power))
        return f"{self.variable(sort, power, size)}[{group}]"

    def simplex(self, size):
        weights = [self.pick(0.5, 1.0, 1.0, 2.0, 4.0) for _ in range(size)]
        return self.declare(Prior("Dirichlet", {"a": f"np.array({weights})"}), size=size)

    def _real(self, power, part, varies):
        form = self.choose(
            total=2,
            slope=3 * varies,
            design=1.0 * (varies and self.budget >= 2),
            product=1,
            scaled=2,
            ratio=0.8,
            log=0.4,
            saturation=0.4,
            hinge=0.4,
            count=0.4,
        )
        match form:
            case "total":
                return self.total(part(), part())
            case "slope":
                own = self.pick(0, 0, 1)
                return self.total(part(), self.product(self.leaf("real", power - own), self.covariate(own)))
            case "design":
                size = min(self.pick(*self.levels), self.budget)
                design = self.column("X", (self.rng.normal(size=(self.program.rows, size)) / size**0.5).round(2))
                coefficients = self.variable("real", power, size)
                return self.spell(f"pm.math.dot({design}, {coefficients})", f"({design} @ {coefficients})")
            case "product":
                return self.product(part(), part("real", 0))
            case "scaled":
                return self.product(part("positive"), part("real", 0))
            case "ratio":
                return self.ratio(part(), part("positive", 0))
            case "log":
                return self.sized(f"pm.math.log({part('positive', 0)})", power)
            case "saturation":
                return self.sized(f"pm.math.tanh({part('real', 0)})", power)
            case "hinge":
                return f"pm.math.maximum({part()}, 0)"
        return self.product(self.count(), part())

    def _positive(self, power, part, varies):
        form = self.choose(
            exp=2.5,
            softplus=0.6,
            magnitude=4,
            product=1,
            ratio=0.8,
            total=0.6,
            root=0.7 * (abs(power) < 2),
            power=0.6,
            exposure=1.0 * varies,
            count=0.4,
        )
        match form:
            case "exp":
                return self.sized(f"pm.math.exp({part('real', 0)})", power)
            case "softplus":
                return self.sized(f"pm.math.log1pexp({part('real', 0)})", power)
            case "magnitude":
                signed = part("real", 0)
                match self.choose(alone=1, times=3, over=1):
                    case "times":
                        signed = self.product(self.variable("positive", 0), signed)
                    case "over":
                        signed = self.ratio(signed, self.variable("positive", 0))
                square = self.spell(f"({signed} ** 2)", f"({signed} ** 2)", f"({signed} * {signed})")
                return self.sized(self.pick(square, square, f"pm.math.abs({signed})"), power)
            case "product":
                return self.product(part(), part(self.pick("positive", "probability"), 0))
            case "ratio":
                return self.ratio(part(), part("positive", 0))
            case "total":
                return self.total(part(), part())
            case "root":
                variance = part("positive", 2 * power)
                return self.spell(f"pm.math.sqrt({variance})", f"({variance} ** 0.5)")
            case "power":
                exponent = (
                    self.leaf("probability", 0) if self.rng.random() < 0.3 else self.number(0, 2, 1.5, -1.0, -0.5)
                )
                return self.sized(f"({part('positive', 0)} ** {exponent})", power)
            case "exposure":
                return self.product(
                    part(), self.column("exposure", self.rng.uniform(0.5, 3, self.program.rows).round(1))
                )
        return self.product(self.count(), part())

    def _probability(self, power, part, varies):
        match self.choose(logit=4, probit=1, product=1.2, complement=0.6, power=0.5, hazard=0.6, odds=0.6):
            case "logit":
                odds = part("real")
                return self.spell(
                    f"pm.math.sigmoid({odds})", f"pm.math.invlogit({odds})", f"(1 / (1 + pm.math.exp(-{odds})))"
                )
            case "probit":
                return f"pm.math.invprobit({part('real')})"
            case "product":
                return self.product(part(), part())
            case "complement":
                return f"(1 - {part()})"
            case "power":
                return f"({part()} ** {self.number(0, 2, 3, 0.5)})"
            case "hazard":
                return f"(1 - pm.math.exp(-{part('positive')}))"
        odds = part("positive")
        return f"({odds} / ({odds} + {part('positive')}))"

    def ratio(self, above, below):
        return self.spell(f"({above} / {below})", f"({above} * (1 / {below}))")

    def sized(self, text, power):
        return f"({in_units(text, power)})" if power else text

    def loose(self, sort, power):
        """A parameter that can leave its range, so that the likelihood cuts the prior."""
        if sort == "probability":
            centre, spread = self.number(0, 0.2, 0.3, 0.5, 0.7), self.number(0, 0.1, 0.2, 0.3)
        else:
            centre, spread = self.number(power, 1, 1.5, 2), self.number(power, 0.5, 1)
        prior = Prior("Normal", {"mu": centre, "sigma": spread})
        match self.choose(bare=5, grouped=1, linear=1, excess=1):
            case "grouped":
                return f"{self.declare(prior, power=power, size=2)}[{self.groups(2)}]"
            case "linear":
                slope = self.declare(Prior("Normal", {"mu": "0", "sigma": f"0.3 * {spread}"}), power=power)
                return self.total(self.declare(prior, power=power), self.product(slope, self.covariate()))
            case "excess":
                first = self.variable(sort, power)
                if sort == "probability":
                    return self.total(first, self.leaf(sort, power))
                return f"({first} - {self.number(power, 0.2, 0.5)})"
        return self.declare(prior, power=power)
