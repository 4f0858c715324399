"""Is the model's density a normalised prior times a normalised likelihood? MCMC never needs to know."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import special

from bayesproof.errors import ImproperPriorError, InputError, UnsupportedModelError
from bayesproof.graph.building_blocks import distributions_in
from bayesproof.graph.constants import NORMALISED_DENSITIES, missing_constant
from bayesproof.graph.declared import Declared
from bayesproof.graph.supports import refuse_if_off_support
from bayesproof.graph.variables import Free, Observed, family, parameters

ROLES = ("likelihood", "prior")
# Under its own transform each of these integrates to one. Any other prior has its mass measured.
NORMALISED = frozenset(
    """
    AsymmetricLaplace AutoRegressive Bernoulli Beta BetaBinomial Binomial CAR Categorical Cauchy Dirichlet
    DirichletMultinomial DiscreteUniform DiscreteWeibull EulerMaruyama ExGaussian Exponential GARCH11 Gamma Geometric
    Gumbel HalfCauchy HalfNormal HalfStudentT HyperGeometric Interpolated InvGamma KroneckerNormal Kumaraswamy
    LKJCholeskyCov LKJCorr Laplace LogNormal Logistic LogitNormal MatrixNormal Mixture Moyal Multinomial MvNormal
    MvStudentT NegBinomial Normal Pareto PartialObserved Poisson RandomWalk Rice SkewNormal SkewStudentT
    StickBreakingWeights StudentT Triangular Truncated TruncatedNormal Uniform VonMises Wald WeibullBeta Wishart
    ZeroSumNormal
    """.split()  # noqa: SIM905
)
_POSITIVE = {
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "InvGamma",
    "LogNormal",
    "WeibullBeta",
}
_POINT_MASSES = {"Censored", "DiracDelta", "Hurdle"}
_NO_DENSITY = {
    "PolyaGamma": "the series for a PolyaGamma breaks down far in its tail, so sum the variable out",
    "ICAR": "PyMC's ICAR density lacks a constant that depends on sigma. Use CAR, or a ZeroSumNormal or MvNormal",
    "MinibatchRandomVariable": "`total_size` rescales its likelihood. Observe the whole data set",
    "Simulator": "a Simulator has only an approximate likelihood. Give it a real one",
}


@dataclass
class Audit:
    #: Log constants that the declared density lacks, by term.
    constants: dict[str, float] = field(default_factory=dict)
    #: Priors and Potentials whose joint mass must be measured, and why.
    unnormalised: dict[str, str] = field(default_factory=dict)
    #: Those of them that no constant can mend: their mass must turn out to be one.
    must_be_normalised: set[str] = field(default_factory=set)
    #: Terms that make up the improper prior that the caller has allowed.
    improper: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def audit(declared: Declared, potentials: Mapping[str, str] | None, allowed_improper: Collection[str] = ()) -> Audit:
    """Repair what can be repaired, and refuse the rest by name."""
    result = Audit(roles=_roles(declared, potentials or {}))
    shaped = set()
    for name, potential in declared.potentials.items():
        used = declared.used_by(potential)
        if result.roles[name] == "prior" and used and all(free.name in allowed_improper for free in used):
            result.improper.append(name)
        elif result.roles[name] == "prior":
            result.unnormalised[name] = f"the Potential `{name}` is part of the prior"
            shaped.update(used)
    for variable in declared.variables:
        inside = [family(rv) for rv in distributions_in(declared, variable.rv)]
        for name in sorted(_NO_DENSITY.keys() & inside):
            raise UnsupportedModelError(f"`{variable.name}` has no exact density: {_NO_DENSITY[name]}.")
        flat = sorted({"Flat", "HalfFlat"}.intersection(inside))
        if variable.name in allowed_improper and (flat or inside[0] == "CustomDist"):
            result.improper.append(variable.name)
        elif flat and variable not in shaped:
            how = f"a {flat[0]} prior" if inside[0] in flat else f"a {flat[0]} distribution inside its {inside[0]}"
            raise improper_prior(f"`{variable.name}` has {how}, which is improper")
        elif isinstance(variable, Free):
            _audit_prior(declared, variable, inside, result)
        if NORMALISED_DENSITIES.keys() & inside:
            _measure_constant(declared, variable, inside, result)
    return result


def improper_prior(cause: str) -> ImproperPriorError:
    return ImproperPriorError(
        f"{cause}, so the model has no evidence. Give it a proper prior; or, if all your models share this one, "
        "get Bayes factors from `compare(..., shared_improper=[...])`, or from `sensitivity` in the same way."
    )


def _roles(declared: Declared, given: Mapping[str, str]) -> dict[str, str]:
    model, roles = declared.model, {}
    known = [*declared.potentials, *(o.name for o in declared.observed)]
    for name, role in given.items():
        if role not in ROLES:
            raise InputError(f"`potentials` must map each name to one of {ROLES}, but `{name}` has {role!r}.")
        if model.name_for(name) not in known and name not in known:
            raise InputError(
                f"`potentials` names `{name}`, but the model's Potentials are {list(declared.potentials)}."
            )
        roles[name if name in known else model.name_for(name)] = role
    roles |= {potential.name: "likelihood" for potential in on_the_data(model) if potential.name not in roles}
    if unclear := [name for name in declared.potentials if name not in roles]:
        example = ", ".join(f'"{name}": "likelihood" or "prior"' for name in unclear)
        raise UnsupportedModelError(
            f"The role of the Potential `{unclear[0]}` is not plain from the model: part of a prior must be "
            f"normalised, and part of a likelihood must not. Pass potentials={{{example}}}."
        )
    return roles


def on_the_data(model: pm.Model) -> list[Variable]:
    """The Potentials that use an observed variable, or the `pm.Data` that it observes."""
    data = {v for v in ancestors(model.rvs_to_values[rv] for rv in model.observed_RVs) if isinstance(v, SharedVariable)}
    data.update(model.observed_RVs)
    return [one for one in model.potentials if not data.isdisjoint(ancestors([one], blockers=model.basic_RVs))]


def _audit_prior(declared: Declared, free: Free, inside: list[str], result: Audit) -> None:
    refuse_if_off_support(declared, free)
    name = free.name
    added = declared.added_transforms(free)
    if not free.is_discrete and (masses := sorted(_POINT_MASSES.intersection(inside))):
        raise UnsupportedModelError(
            f"The prior of `{name}` has a point mass ({masses[0]}), which the sampler and the bridge cannot see. Use "
            "Truncated or a constant, or write the point mass with a discrete indicator."
        )
    known = NORMALISED | (_POINT_MASSES if free.is_discrete else set())
    if not known.issuperset(inside):
        result.unnormalised[name] = f"`{name}` has a custom or unfamiliar density"
        # A constant cannot make up for a lost point mass, or for a factor that depends on other variables.
        is_plain = isinstance(free.rv.owner.op, CustomDistRV) and not declared.parents(free.rv)
        if not is_plain and not {"Flat", "HalfFlat"}.intersection(inside):
            result.must_be_normalised.add(name)
    elif inside[0] == "LKJCholeskyCov" and not _POSITIVE.issuperset(inside[1:]):
        result.unnormalised[name] = f"only the positive part of the `sd_dist` of `{name}` is used"
    elif len(added) == 1 and added[0].name == "ordered" and not added[0].positive and _is_exchangeable(declared, free):
        result.constants[name] = prod(free.shape[:-1]) * float(special.gammaln(free.shape[-1] + 1))
        result.notes.append(f"The ordered prior of `{name}` was normalised by {free.shape[-1]}!.")
    elif added:
        result.unnormalised[name] = f"the transform of `{name}` may cut its prior"


def _is_exchangeable(declared: Declared, free: Free) -> bool:
    if (
        getattr(free.rv.owner.op, "ndim_supp", None) != 0
        or not parameters(free.rv)
        or free.transform_names[0] == "circular"
    ):
        return False
    if family(free.rv) in ("Mixture", "Interpolated", "Truncated"):
        return False
    values = [declared.constant(p) for p in parameters(free.rv) if p.ndim and not p.type.broadcastable[-1]]
    return all(value is not None and (value == value[..., :1]).all() for value in values)


def _measure_constant(declared: Declared, variable: Free | Observed, inside: list[str], result: Audit) -> None:
    name = variable.name
    if nested := sorted(NORMALISED_DENSITIES.keys() & inside[1:]):
        if isinstance(variable, Observed) or "CAR" in nested:
            raise UnsupportedModelError(
                f"PyMC's {nested[0]} density may lack a constant, which inside `{name}` cannot be supplied. Use a "
                f"plain {nested[0]}, or another distribution."
            )
        result.unnormalised.setdefault(name, f"`{name}` has an {nested[0]} inside it")
        result.must_be_normalised.add(name)
    # A prior with another transform has its whole mass measured, constant and all.
    is_cut = isinstance(variable, Free) and declared.added_transforms(variable)
    if inside[0] not in NORMALISED_DENSITIES or is_cut:
        return
    constant = missing_constant(declared, variable)
    if constant is None:
        cause = f"the density that PyMC {pm.__version__} gives `{name}` is not of the shape of a true {inside[0]}"
        if isinstance(variable, Observed) or declared.parents(variable.rv):
            raise UnsupportedModelError(f"No constant can mend the model: {cause}. Upgrade PyMC.")
        result.unnormalised[name] = cause
    elif constant:
        result.constants[name] = constant
        result.notes.append(f"The constant that PyMC's {inside[0]} density lacks was added for `{name}`.")


def prior_terms(declared: Declared, names: Collection[str]) -> set[str]:
    """The named terms, and the priors of all the variables that they depend on."""
    pending = [f for f in declared.free if f.name in names]
    pending += declared.used_by(*(p for name, p in declared.potentials.items() if name in names))
    for free in pending:
        pending += [parent for parent in declared.parents(free.rv) if parent not in pending]
    return {*names, *(free.name for free in pending)}


def improper_signature(declared: Declared, result: Audit) -> tuple[object, ...]:
    """Equal for two models if their improper priors are the same function of the same variables."""
    variables = {v.name: v for v in declared.variables}
    shared = sorted(name for name in result.improper if name in variables)
    kinds = [
        (
            declared.model.name_of(name),
            family(variables[name].rv),
            getattr(variables[name], "shape", ()),
        )
        for name in shared
    ]
    points = declared.constrain(np.tile(declared.start, (3, 1)))
    for name in points.keys() & shared:
        points[name] = np.multiply.outer([0.3, 0.8, 2.1], np.ones(points[name].shape[1:]))
    simple = [name for name in result.improper if name not in variables or not declared.parents(variables[name].rv)]
    values = declared.evaluate_natural([declared.natural_terms[name].sum() for name in simple], points)
    cuts = [[t.name for t in declared.added_transforms(v)] for name in shared if isinstance(v := variables[name], Free)]
    return kinds, cuts, sum(values, np.zeros(3)).round(9).tolist()
