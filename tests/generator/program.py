"""A generated model, and its source text."""

import re
import textwrap
import warnings
from dataclasses import dataclass, field

import numpy as np

from tests.generator.priors import JOINT, keywords

IMPORTS = "import numpy as np\nimport pymc as pm\nfrom scipy import special, stats\n"
_IN_DIMS = {
    *("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Gumbel", "Uniform", "TruncatedNormal", "HalfNormal"),
    *("HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal", "Weibull", "Pareto", "Beta", "Bernoulli"),
    *("Binomial", "Poisson", "NegativeBinomial", "Geometric", "BetaBinomial", "ZeroSumNormal"),
}
_NOT_IN_DIMS = re.compile(r"invprobit|stack|dot\(|softmax|np\.array| @ ")
_CUSTOM_DENSITIES = {
    "Normal": "-0.5 * ((value - mu) / sigma) ** 2 - pm.math.log(sigma) - 0.5 * np.log(2 * np.pi)",
    "Laplace": "-pm.math.abs(value - mu) / b - pm.math.log(2 * b)",
    "Exponential": "pm.math.switch(value >= 0, pm.math.log(lam) - lam * value, -np.inf)",
}


@dataclass(frozen=True)
class Column:
    """Data. Those in the model's unit are stored for a unit of one."""

    name: str
    values: np.ndarray
    power: int = 0


@dataclass(frozen=True)
class Observation:
    name: str
    family: str
    arguments: dict
    column: Column
    #: "plain", "potential", "formula", "logp", "dist", "Censored" or "Truncated".
    form: str = "plain"
    limits: dict = field(default_factory=dict)
    missing: tuple = ()
    #: How many of the values are scored by a density in the model's unit.
    densities: int = 0


@dataclass
class Program:
    rows: int
    unit: float = 1.0
    #: Parents come before their children.
    variables: list = field(default_factory=list)
    columns: list = field(default_factory=list)
    #: Expressions by name.
    deterministics: dict = field(default_factory=dict)
    prior_potentials: dict = field(default_factory=dict)
    observations: list = field(default_factory=list)

    @property
    def roles(self):
        likelihoods = {o.name: "likelihood" for o in self.observations if o.form == "potential"}
        return dict.fromkeys(self.prior_potentials, "prior") | likelihoods

    @property
    def suits_dims(self):
        parts = [v.prior for v in self.variables] + self.observations
        texts = [text for part in parts for text in part.arguments.values()] + list(self.deterministics.values())
        return (
            all(part.family in _IN_DIMS for part in parts)
            and not any(v.transform or v.is_custom for v in self.variables)
            and all(o.form == "plain" and not o.missing for o in self.observations)
            and not self.prior_potentials
            and not any(_NOT_IN_DIMS.search(text) for text in texts)
        )


@dataclass(frozen=True)
class Layout:
    """Ways to write a program down that leave its meaning alone. The default is the plainest."""

    uses_data: bool = False
    uses_coords: bool = False
    uses_dims: bool = False
    hides_missing: bool = False
    #: Shuffles the declarations.
    order: int | None = None

    @classmethod
    def draw(cls, program, rng):
        return cls(
            uses_data=rng.random() < 0.3,
            uses_coords=rng.random() < 0.3,
            uses_dims=rng.random() < 0.25 and program.suits_dims,
            hides_missing=True,
            order=int(rng.integers(2**31)),
        )


def in_units(text, power):
    return {0: f"{text}", 1: f"{text} * unit", -1: f"{text} / unit"}.get(power, f"{text} * unit**{power}")


def source(program, layout):
    """Python that defines `model`."""
    lines = {v.name: _variable(v, layout) for v in program.variables}
    for name, text in program.deterministics.items():
        lines[name] = f'{name} = pm.Deterministic("{name}", {text})'
    for name, text in program.prior_potentials.items():
        lines[name] = f'pm.Potential("{name}", {text})'
    lines |= {o.name: _observation(o, layout) for o in program.observations}
    arrays = [_array(column) for column in program.columns]
    containers = [_container(column, layout) for column in program.columns]
    for observation in program.observations:
        column = observation.column
        arrays.append(_array(column, observation.missing if layout.hides_missing else ()))
        if not observation.missing:
            containers.append(_container(column, layout))
    body = "\n".join([*filter(None, containers), *_in_order(lines, layout.order)])
    imports, coords = IMPORTS, ""
    if layout.uses_dims:
        imports += "import pymc.dims as pmd\n"
        body = body.replace("pm.", "pmd.").replace("math.switch", "math.where")
        body = body.replace("math.invlogit", "math.sigmoid").replace("math.log1pexp", "math.softplus")
    if layout.uses_dims or layout.uses_coords:
        lengths = {"row": program.rows} | {_dimension(v): v.size for v in program.variables if v.size}
        coords = "coords={" + ", ".join(f'"{name}": range({n})' for name, n in lengths.items()) + "}"
    head = "\n".join([imports, f"unit = {program.unit:g}", *arrays])
    return f"{head}\nwith pm.Model({coords}) as model:\n{textwrap.indent(body, '    ')}\n"


def _in_order(lines, seed):
    """Any order in which each name is declared before it is used."""
    needs = {name: set(re.findall(r"\w+", line)) - {name} for name, line in lines.items()}
    waiting = list(lines) if seed is None else np.random.default_rng(seed).permutation(list(lines)).tolist()
    while waiting:
        name = next(name for name in waiting if needs[name].isdisjoint(waiting))
        waiting.remove(name)
        yield lines[name]


def _array(column, missing=()):
    values = column.values.tolist()
    if not missing and column.values.ndim == 1 and len(values) > 4 and len(set(values)) == 1:
        text = f"np.full({len(values)}, {values[0]})"
    else:
        text = "np.array([" + ", ".join("np.nan" if i in missing else str(x) for i, x in enumerate(values)) + "])"
    return in_units(textwrap.fill(f"{column.name} = {text}", 110, subsequent_indent="    "), column.power)


def _container(column, layout):
    if not (layout.uses_data or layout.uses_dims):
        return None
    dims = ', dims=("row",)' if layout.uses_dims else ""
    return f'{column.name} = pm.Data("{column.name}", {column.name}{dims})'


def _dimension(variable):
    return "row" if variable.is_per_row else f"{variable.name}_level"


def _variable(variable, layout):
    prior, options = variable.prior, {}
    if variable.size and (layout.uses_dims or layout.uses_coords):
        key = "core_dims" if layout.uses_dims and prior.family in JOINT else "dims"
        options[key] = f'("{_dimension(variable)}",)'
    elif variable.size:
        options["shape"] = variable.size
    match variable.transform:
        case "ordered":
            options["transform"] = "pm.distributions.transforms.ordered"
            start = np.linspace(-1, 1, variable.size) if variable.sort == "real" else _rising_start(variable)
            options["initval"] = in_units(f"np.array({start.round(3).tolist()})", variable.power)
        case "none":
            options["default_transform"] = None
        case "log":
            options["transform"] = "pm.distributions.transforms.log"
            options["initval"] = in_units(f"np.ones({variable.size})" if variable.size else 1.0, variable.power)
        case "interval":
            options["transform"] = f"pm.distributions.transforms.Interval({', '.join(variable.bounds)})"
    if variable.is_custom:
        call = f'pm.CustomDist("{variable.name}", {_custom(prior, "formula", options)})'
    else:
        call = f'pm.{prior.family}("{variable.name}", {keywords(prior.arguments | options)})'
    return f"{variable.name} = {call}"


def _rising_start(variable):
    start = np.linspace(0.3, 0.7, variable.size)
    return start if variable.sort == "probability" else start + 0.5


def _custom(part, form, options):
    names = ", ".join(part.arguments)
    inner = keywords({key: key for key in part.arguments})
    if form == "dist":
        function = f"dist=lambda {names}, size: pm.{part.family}.dist({inner}, size=size)"
    elif form == "logp":
        # Some families take their size from their parameters, and PyMC then cannot broadcast them to the value.
        function = f"logp=lambda value, {names}: pm.logp(pm.{part.family}.dist({inner}, size=value.shape), value)"
    else:
        function = f"logp=lambda value, {names}: {_CUSTOM_DENSITIES[part.family]}"
    return ", ".join(filter(None, [*part.arguments.values(), function, keywords(options)]))


def has_formula(part):
    return part.family in _CUSTOM_DENSITIES and "tau" not in part.arguments and "scale" not in part.arguments


def _observation(observation, layout):
    name, family, data = observation.name, observation.family, observation.column
    options = {"observed": data.name}
    if layout.uses_dims:
        options["dims"] = '("row",)'
    unnamed = f"pm.{family}.dist({keywords(observation.arguments)})"
    if observation.form == "plain":
        return f'pm.{family}("{name}", {keywords(observation.arguments | options)})'
    if observation.form == "potential":
        return f'pm.Potential("{name}", pm.logp({unnamed}, {data.name}))'
    if observation.form in ("Censored", "Truncated"):
        return f'pm.{observation.form}("{name}", {unnamed}, {keywords(observation.limits | options)})'
    if data.values.dtype.kind == "i" and observation.form == "logp":
        options["dtype"] = '"int64"'
    return f'pm.CustomDist("{name}", {_custom(observation, observation.form, options)})'


def run(text):
    """The names that the source defines."""
    names = {}
    with warnings.catch_warnings():
        # PyMC warns of each imputation.
        warnings.simplefilter("ignore")
        exec(text, names)
    return names
