"""Say which term of a model is not finite, and why."""

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import toposort

from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.variables import family
from bayesproof.inputs import Array


def invalid_terms(declared: Declared, values: Array) -> list[str]:
    """The terms that are NaN or +inf at these unconstrained values."""
    state = Evaluation(declared.given | declared.split(values))
    return [name for name, term in declared.untouched_terms.items() if not np.sum(state[term]) < np.inf]


def explain_impossible(declared: Declared) -> InputError | None:
    """The error to raise if some term is not finite at the model's initial point."""
    state = Evaluation(declared.given | declared.split(declared.start))
    rvs = {variable.name: variable.rv for variable in declared.variables}
    data = {observed.name: observed.data for observed in declared.observed}
    for name, term in declared.terms.items():
        value = np.asarray(state[term])
        if np.isfinite(value).all():
            continue
        label = f"`{name}` ({family(rvs[name]) if name in rvs else 'Potential'})"
        nodes = list(toposort([term]))
        constants = [declared.given[v] for node in nodes for v in node.inputs if v in declared.given]
        # An infinite bound is no fault, so an infinity is blamed only for a NaN.
        if any(np.isnan(x).any() or (np.isinf(x).any() and np.isnan(value).any()) for x in constants):
            return InputError(f"A parameter or predictor of {label} holds NaN or infinity.")
        for node in nodes:
            if isinstance(node.op, CheckParameterValue) and not all(state[v] for v in node.inputs[1:]):
                return InputError(f"The parameters of {label} must satisfy {node.op.msg}, but do not.")
        if name in data and value.shape == data[name].shape[: value.ndim] and not np.isnan(value).any():
            index = tuple(int(i) for i in np.argwhere(~np.isfinite(value))[0])
            found = data[name][index]
            wrapped = np.any(found < 0) and data[name].dtype.kind == "i"
            hint = " PyMC wraps integers past 2**31 − 1 around: pass large counts as floats." if wrapped else ""
            place = f" at position {', '.join(map(str, index))}" if index else ""
            return InputError(f"{label} cannot take the observed value {found}{place}.{hint}")
        return InputError(
            f"The log density of {label} is {value.sum()} at the initial point. Check its parameters, or give "
            "the free variables an `initval` at which it is finite."
        )
    return None
