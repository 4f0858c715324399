"""Restrict a density to a region given by inequalities, by a change of variable onto just that region.

With no wall to hit, the region can lie as far into the tail as it likes.
"""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Variable

from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Element:
    free: Free
    index: tuple[int, ...]


#: The first is less than the second.
type Inequality = tuple[Element | float, Element | float]


def _unconstrained(declared: Declared, element: Element, values: Array) -> Array:
    """The element's unconstrained values; ±inf for those outside its support."""
    free = element.free
    if free.transform is None:
        return values
    inputs = free.rv.owner.inputs
    ends = [
        evaluate([free.transform.backward(pt.full(free.shape, end), *inputs)], declared.given)[0][element.index]
        for end in (-745.0, 709.0)
    ]
    mapped = [
        evaluate([free.transform.forward(pt.full(free.shape, v), *inputs)], declared.given)[0][element.index]
        for v in values
    ]
    return np.where(values <= ends[0], -np.inf, np.where(values >= ends[1], np.inf, mapped))


def can_restrict(declared: Declared, inequalities: list[Inequality]) -> bool:
    """Whether each inequality is the same inequality between unconstrained values."""
    for pair in inequalities:
        elements = [side for side in pair if isinstance(side, Element)]
        for free in (element.free for element in elements):
            bounds_vary = free.transform_names == ["interval"] and declared.parents(free.rv)
            if free.is_discrete or bounds_vary or free.transform_names not in ([], ["log"], ["logodds"], ["interval"]):
                return False
        tests = [_unconstrained(declared, element, np.array([-2.5, 0.3, 0.6, 7.0])) for element in elements]
        if len(tests) == 2 and not np.array_equal(tests[0], tests[1]):
            return False
        if any(test[0] > test[-1] for test in tests):
            return False
    return True


def restricted(density: Density, inequalities: list[Inequality]) -> Density:
    """Each element in turn is mapped onto the interval that the constants and those before it leave."""
    declared = density.declared
    elements = list(dict.fromkeys(side for pair in inequalities for side in pair if isinstance(side, Element)))
    count = len(elements)
    below, low, high = np.zeros((count, count), bool), np.full(count, -np.inf), np.full(count, np.inf)
    for less, more in inequalities:
        if isinstance(less, Element) and isinstance(more, Element):
            below[elements.index(less), elements.index(more)] = True
        elif isinstance(less, Element):
            high[elements.index(less)] = min(
                high[elements.index(less)], *_unconstrained(declared, less, np.array([more]))
            )
        elif isinstance(more, Element):
            low[elements.index(more)] = max(
                low[elements.index(more)], *_unconstrained(declared, more, np.array([less]))
            )
    for k in range(count):
        below |= below[:, [k]] & below[[k]]
    low = np.maximum(low, np.where(below, low[:, None], -np.inf).max(0))
    high = np.minimum(high, np.where(below, high, np.inf).min(1))
    if below.diagonal().any() or (low >= high).any():
        raise InputError("The hypothesis is impossible under the model's prior.")
    new = {element.free.value: element.free.value.type() for element in elements}
    old, log_jacobian = dict(new), pt.zeros(())
    placed: list[Variable] = []
    for k, element in enumerate(elements):
        lows = [declared.new_input(low[k])] * bool(low[k] > -np.inf) + [placed[j] for j in range(k) if below[j, k]]
        highs = [declared.new_input(high[k])] * bool(high[k] < np.inf) + [placed[j] for j in range(k) if below[k, j]]
        value, jacobian = _onto(
            new[element.free.value][element.index],
            pt.max(pt.stack(lows)) if lows else None,
            pt.min(pt.stack(highs)) if highs else None,
        )
        placed.append(value)
        log_jacobian += jacobian
        whole = old[element.free.value]
        old[element.free.value] = pt.set_subtensor(whole[element.index], value) if element.index else value
    # Only the initial point is ever mapped this way round, and any point serves for that.
    return density.changed(new, old, log_jacobian, lambda rows: rows, "The hypothesis restricts the prior.").as_origin()


def _onto(u: Variable, low: Variable | None, high: Variable | None) -> tuple[Variable, Variable]:
    interval = IntervalTransform(lambda: (low, high))
    return interval.backward(u), interval.log_jac_det(u)
