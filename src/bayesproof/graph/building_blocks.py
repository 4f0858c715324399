"""The unnamed distributions that a model's variable is built from."""

from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesproof.graph.declared import Declared
from bayesproof.graph.variables import family, is_random


def is_custom(rv: Variable) -> bool:
    """Whether it was made by `CustomDist`, of `pymc` or of `pymc.dims`."""
    op = rv.owner.op
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return family(rv) == "CustomDist"
    # `pymc.dims` makes a class for each variable, with no base of its own, and gives it this function.
    return getattr(getattr(op, "rv_op", None), "__module__", None) == "pymc.dims.distributions.custom"


def distributions_in(declared: Declared, rv: Variable) -> list[Variable]:
    """The variable, then the unnamed distributions that it is built from."""
    named = {v.rv for v in declared.variables}
    found = [rv, *(v for v in declared.ancestors(rv.owner.inputs) if v not in named and is_random(v.owner))]
    for outer in found:
        op = outer.owner.op
        if isinstance(op, OpFromGraph) and (is_custom(outer) or family(outer) in ("Truncated", "LogitNormal")):
            found += [v for v in ancestors(op.inner_outputs) if is_random(v.owner)]
    return found


def has_own_logp(rv: Variable) -> bool:
    """Whether a user wrote its log density. One that PyMC derives from `dist=` is normalised."""
    return is_custom(rv) and not getattr(rv.owner.op, "inline_logprob", False)


def has_custom_density(declared: Declared, rv: Variable) -> bool:
    return any(map(has_own_logp, distributions_in(declared, rv)))
