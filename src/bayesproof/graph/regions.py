"""Restrict a density to a region given by inequalities, by a change of variable onto just that region.

With no wall to hit, the region can lie as far into the tail as it likes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.dims import with_dims_of
from bayesproof.graph.interpret import evaluate, evaluate_rows
from bayesproof.graph.linear import Element
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array

#: The first is less than the second.
type Inequality = tuple[Element | float, Element | float]

# An unconstrained value that any elementwise transform takes to the end of the support.
_FAR = 1e4


def _free(declared: Declared, element: Element) -> Free:
    return next(free for free in declared.free if free.name == element.name)


def _mapped(declared: Declared, element: Element, direction: str, value: float) -> float:
    """One value of the element, through its transform's `forward` or `backward`."""
    free = _free(declared, element)
    if free.transform is None:
        return value
    values = with_dims_of(free.rv, pt.as_tensor(np.full(free.shape, value)))
    graphs = declared.in_values([getattr(free.transform, direction)(values, *free.rv.owner.inputs)])
    return float(evaluate(graphs, declared.given | declared.split(declared.start))[0].flat[element.position])


def _ends(declared: Declared, element: Element) -> tuple[float, float] | None:
    """The element's values as its unconstrained value goes to −∞ and +∞; None unless that is all there is to know."""
    free = _free(declared, element)
    if free.is_discrete or free.transform_names not in ([], ["log"], ["logodds"], ["interval"]):
        return None
    if free.transform is None:
        return -np.inf, np.inf
    (values,) = declared.in_values([free.rv])
    if any(other.value in set(ancestors([values])) for other in declared.parents(free.rv)):
        return None
    first, last = (_mapped(declared, element, "backward", end) for end in (-_FAR, _FAR))
    return None if abs(first) == _FAR else (first, last)


@dataclass(frozen=True)
class Region:
    """Bounds on, and an order among, unconstrained values. Each holds all that the others imply."""

    elements: list[Element]
    #: Of the elements, among all the model's unconstrained values.
    columns: list[int]
    #: [i, j] is true if element i must be less than element j.
    below: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, declared: Declared, inequalities: Sequence[Inequality]) -> "Region | None":
        """None unless each inequality is also one between unconstrained values."""
        elements = sorted({side for pair in inequalities for side in pair if isinstance(side, Element)})
        ends = {element: found for element in elements if (found := _ends(declared, element))}
        if len(ends) < len(elements):
            return None
        index = {element: i for i, element in enumerate(elements)}
        below = np.zeros((len(elements), len(elements)), bool)
        low, high = np.full(len(elements), -np.inf), np.full(len(elements), np.inf)
        for pair in inequalities:
            named = [side for side in pair if isinstance(side, Element)]
            first, last = ends[named[0]]
            if ends[named[-1]] != (first, last):
                return None
            less, more = pair if first < last else pair[::-1]
            if isinstance(less, Element) and isinstance(more, Element):
                below[index[less], index[more]] = True
                continue
            bound = next(side for side in pair if not isinstance(side, Element))
            if min(first, last) < bound < max(first, last):
                bound = _mapped(declared, named[0], "forward", bound)
            else:
                bound = -np.inf if (bound <= min(first, last)) == (first < last) else np.inf
            i = index[named[0]]
            if isinstance(less, Element):
                high[i] = min(high[i], bound)
            else:
                low[i] = max(low[i], bound)
        for k in range(len(elements)):
            below |= below[:, [k]] & below[[k]]
        low = np.maximum(low, np.where(below, low[:, None], -np.inf).max(0))
        high = np.minimum(high, np.where(below, high, np.inf).min(1))
        if below.diagonal().any() or (low >= high).any():
            raise InputError("It is impossible under the model's prior.")
        return cls(elements, [_free(declared, e).columns.start + e.position for e in elements], below, low, high)

    def interval(self, k: int, values: Array) -> tuple[float, float]:
        """What the bounds, and these values of the elements before it, leave for element k."""
        earlier = values[:k]
        return (
            float(earlier[self.below[:k, k]].max(initial=self.low[k])),
            float(earlier[self.below[k, :k]].min(initial=self.high[k])),
        )

    def nearest(self, centre: Array, spread: Array) -> Array:
        """A point well inside the region, about where a density with this centre and spread has its mass there."""
        point = centre.copy()
        for k, column in enumerate(self.columns):
            low, high = self.interval(k, point[self.columns])
            outside = max(low - centre[column], centre[column] - high, 0.0) / spread[column]
            # Far in a normal's tail, the mass beyond a bound lies within spread / z of it.
            gap = min(spread[column] / (1 + outside), (high - low) / 2)
            point[column] = np.clip(centre[column], low + gap, high - gap)
        return point


def onto_region(density: Density, region: Region, spread: Array) -> Density:
    """Each element in turn is mapped onto the interval that the bounds and those before it leave.

    The model's initial point must be in the region. It becomes zero, and a unit step from it is about one `spread`.
    """
    declared = density.declared
    start = declared.start[region.columns]
    variables = [_free(declared, element) for element in region.elements]
    new = {free.value: free.value.type() for free in variables}
    old = dict(new)
    log_jacobian = pt.zeros(())
    placed: list[Variable] = []
    inverses = []
    given = [free.value.ravel()[element.position] for free, element in zip(variables, region.elements, strict=True)]
    for k, (free, element) in enumerate(zip(variables, region.elements, strict=True)):
        shift, scale = map(
            declared.new_input, _standardised(start[k], *region.interval(k, start), spread[region.columns[k]])
        )
        u = shift + scale * new[free.value].ravel()[element.position]
        onto = _onto(declared, region, k, placed)
        placed.append(onto.backward(u))
        log_jacobian += onto.log_jac_det(u) + pt.log(scale)
        inverses.append((_onto(declared, region, k, given).forward(given[k]) - shift) / scale)
        index = tuple(map(int, np.unravel_index(element.position, free.shape)))
        old[free.value] = pt.set_subtensor(old[free.value][index], placed[k]) if index else placed[k]
    columns = np.searchsorted(density.columns, region.columns)

    def inverse(rows: Array) -> Array:
        """Not finite outside the region."""
        result = rows.copy()
        result[:, columns] = np.column_stack(evaluate_rows(inverses, declared.given, density.split(rows)))
        return result

    return density.changed(new, old, log_jacobian, inverse, "The hypothesis restricts the prior.")


def _onto(declared: Declared, region: Region, k: int, earlier: Sequence[Variable]) -> IntervalTransform:
    lows = [earlier[j] for j in range(k) if region.below[j, k]]
    highs = [earlier[j] for j in range(k) if region.below[k, j]]
    for ends, bound in ((lows, region.low[k]), (highs, region.high[k])):
        if np.isfinite(bound):
            ends.append(declared.new_input(bound))
    low = pt.max(pt.stack(lows)) if lows else None
    high = pt.min(pt.stack(highs)) if highs else None
    return IntervalTransform(lambda: (low, high))


def _standardised(value: float, low: float, high: float, spread: float) -> tuple[float, float]:
    """Where the interval's transform takes the value, and what it makes of the spread there."""
    gaps = np.array([value - low, high - value])
    is_bounded = np.isfinite(gaps)
    if not is_bounded.any():
        return value, spread
    logs = np.log(gaps[is_bounded])
    return float(logs[0] - logs[1:].sum()), min(1.0, spread * float((1 / gaps).sum()))
