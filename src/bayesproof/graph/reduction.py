"""Replace a likelihood by its sufficient statistics, so that an evaluation costs the same at any n.

The prior plays no part. The conditions on the parameters are those of the declared term's own graph.
"""

from collections.abc import Callable
from itertools import permutations
from math import prod

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesproof.conjugate.regression import LeastSquares
from bayesproof.conjugate.special import LOG_2PI
from bayesproof.graph.declared import Declared
from bayesproof.graph.dependence import summands
from bayesproof.graph.interpret import Evaluation, dependents, evaluate, scalar_op
from bayesproof.graph.likelihoods import Gaussian, Power, standard_form, total
from bayesproof.graph.variables import Observed
from bayesproof.inputs import Array

MIN_OBSERVATIONS = 256
MAX_DESIGN_SIZE = 200_000_000
#: A power of two so large that, times a coefficient, it swallows any offset exactly.
HUGE = 2.0**200
_MAX_COEFFICIENTS = 500


class _IrreducibleError(Exception):
    pass


def reduced_term(declared: Declared, observed: Observed) -> Variable | None:
    """The observed variable's summed log likelihood, from statistics of its data."""
    form = standard_form(declared, observed) if observed.data.size >= MIN_OBSERVATIONS else None
    if form is None:
        return None
    reducer = _Reducer(declared, form.shape)
    try:
        with np.errstate(all="ignore"):
            parts = [reducer.power(p) for p in form.powers if np.any(p.events) or np.any(p.exposure)]
            parts += [reducer.gaussian(form.gaussian)] if form.gaussian else []
            constant = reducer.constant + total(form.constant(), form.shape)
            conditions = [reducer.condition(c) for c in summands([declared.terms[observed.name]]).conditions]
    except _IrreducibleError:
        return None
    # Data on the edge of the support, or outside it, are left to the declared term.
    if not np.isfinite(constant):
        return None
    return pt.switch(pt.all(conditions), sum(parts, declared.new_input(constant)), -np.inf)


class _Reducer:
    def __init__(self, declared: Declared, shape: tuple[int, ...]) -> None:
        self.declared, self.shape = declared, shape
        self.state = Evaluation(declared.given | declared.split(declared.start))
        self.small = prod(shape) // 4
        self.constant = 0.0
        self.varying: set[Variable] = set()

    def _in_values(self, *graphs: Variable) -> list[Variable]:
        converted = self.declared.in_values(graphs)
        self.varying |= dependents(converted, [f.value for f in self.declared.free])
        return converted

    def _peel(self, x: Variable) -> tuple[Array, Variable]:
        """x as a positive constant array, such as exposures, times the rest."""
        one, kind = np.ones(()), scalar_op(x)
        if x not in self.varying:
            return self.state[x].astype(float), pt.ones((1,) * x.ndim)
        if self.state[x].size <= self.small:
            return one, x
        if kind is ps.Sign:
            return one, pt.sign(self._peel(x.owner.inputs[0])[1])
        if kind is ps.Pow and x.owner.inputs[1] not in self.varying and self.state[x.owner.inputs[1]].size == 1:
            factor, rest = self._peel(x.owner.inputs[0])
            return factor ** self.state[x.owner.inputs[1]], rest ** x.owner.inputs[1]
        if kind in (ps.Mul, ps.TrueDiv, ps.Reciprocal, ps.Sqrt, ps.Abs, ps.Identity):
            factors, rests = zip(*map(self._peel, x.owner.inputs), strict=True)
            if all((factor > 0).all() for factor in factors):
                holders = [pt.tensor(shape=(None,) * x.ndim) for _ in factors]
                padded = [f.reshape((1,) * (x.ndim - f.ndim) + f.shape) for f in factors]
                return evaluate([x.owner.op(*holders)], dict(zip(holders, padded, strict=True)))[0], x.owner.op(*rests)
        return one, x

    def _split(self, x: Variable) -> tuple[Array, Variable]:
        factor, rest = self._peel(x)
        self.varying |= dependents([rest], [f.value for f in self.declared.free])
        return factor, rest

    def _pick(self, x: Variable, index: tuple[Array, ...], keep: Callable[[Array], Variable]) -> Variable:
        """The elements of x at `index`, as a vector. All that tells them apart is passed through `keep`."""
        shape, node = self.state[x].shape, x.owner
        index = tuple(
            i if n > 1 else np.zeros(1, int) for i, n in zip(index[len(index) - x.ndim :], shape, strict=True)
        )
        if prod(shape) == 1:
            return x.reshape((1,))
        if x not in self.varying:
            return keep(self.state[x][index])
        if prod(shape) <= self.small:
            return x.ravel()[keep(np.ravel_multi_index(index, shape))]
        if node and isinstance(node.op, Elemwise):
            return node.op(*(self._pick(v, index, keep) for v in node.inputs))
        if node is None or not self.varying.isdisjoint(node.inputs[1:]):
            if node and isinstance(node.op, Dot) and node.inputs[0] not in self.varying and shape[1:] in ((), (1,)):
                return (keep(self.state[node.inputs[0]][index[0]]) @ node.inputs[1]).ravel()
        elif isinstance(node.op, DimShuffle | Subtensor | AdvancedSubtensor):
            source = self.state[node.inputs[0]]
            numbered = np.arange(source.size, dtype=float).reshape(source.shape)
            positions = evaluate([x], {v: self.state[v] for v in node.inputs} | {node.inputs[0]: numbered})[0]
            return self._pick(node.inputs[0], np.unravel_index(positions[index].astype(int), source.shape), keep)
        raise _IrreducibleError

    def _group(self, *graphs: Variable) -> tuple[Callable[[Array], Array], Callable[[Array], Array], list[Variable]]:
        """Pool observations that share these parameters: a sum by group, its inverse, and the groups' parameters."""
        shape = np.broadcast_shapes((1,) * len(self.shape), *(self.state[x].shape for x in graphs))
        if prod(shape) == 1:
            pooled = [x.reshape((1,)) for x in graphs]
            return lambda values: np.array([total(values, self.shape)]), lambda values: values[0], pooled
        everywhere = tuple(np.indices(shape).reshape(len(shape), -1))
        columns: list[Array] = []

        def collect(array: Array) -> Variable:
            columns.extend(array.reshape(len(array), -1).T)
            return pt.tensor(dtype=array.dtype.name, shape=(None,) * array.ndim)

        for x in graphs:
            self._pick(x, everywhere, collect)
        groups = np.zeros(prod(shape), int)
        for column in columns:
            sample = column[:: max(1, len(column) // 4000)]
            if len(column) > self.small and len(pd.unique(sample)) > 0.99 * len(sample):
                raise _IrreducibleError
            codes, levels = pd.factorize(column)
            groups = pd.factorize(groups * len(levels) + codes)[0]
        count = groups.max() + 1
        if count > self.small:
            raise _IrreducibleError
        members = np.empty(count, int)
        members[groups] = np.arange(len(groups))
        chosen = tuple(i[members] for i in everywhere)
        labels = np.broadcast_to(groups.reshape(shape), self.shape)

        def add(values: Array) -> Array:
            return np.bincount(labels.ravel(), np.broadcast_to(values, self.shape).ravel(), count)

        return (
            add,
            lambda values: values[labels],
            [self._pick(x, chosen, self.declared.new_input) for x in graphs],
        )

    def condition(self, holds: Variable) -> Variable:
        """Whether all of a condition holds, from one entry for each group of observations."""
        self.varying |= dependents([holds], [f.value for f in self.declared.free])
        if holds not in self.varying:
            return self.declared.new_input(self.state[holds].all())
        if self.state[holds].size <= self.small:
            return pt.all(holds)
        if scalar_op(holds) in (ps.GE, ps.GT, ps.LE, ps.LT):
            for side, other in permutations(holds.owner.inputs):
                if other not in self.varying and not np.any(self.state[other]):
                    # A sign does not depend on positive factors, such as exposures.
                    (rest,) = self._group(self._split(side)[1])[2]
                    return pt.all(holds.owner.op(*(rest if v is side else 0 for v in holds.owner.inputs)))
        return pt.all(self._group(holds)[2][0])

    def power(self, power: Power) -> Variable:
        factor, rest = self._split(*self._in_values(power.rate))
        add, _, (rate,) = self._group(rest)
        self.constant += total(power.events * np.log(factor), self.shape) if (factor != 1).any() else 0.0
        events, exposure = (self.declared.new_input(add(v)) for v in (power.events, power.exposure * factor))
        logs = pt.switch(pt.eq(events, 0), 0.0, events * pt.log(rate)).sum()
        return logs - (exposure * rate).sum() if np.ndim(power.exposure) or power.exposure else logs

    def gaussian(self, gaussian: Gaussian) -> Variable:
        mean, whole_sd = self._in_values(gaussian.mean, gaussian.sd)
        factor, sd = self._split(whole_sd)
        weight, new = factor**-2.0, self.declared.new_input
        self.constant -= total(np.log(factor) + LOG_2PI / 2, self.shape)
        try:
            add, spread, (mean, sd) = self._group(mean, sd)
            weights = add(weight)
            centre = add(weight * gaussian.data) / weights
            deviation = gaussian.data - spread(centre)
            # The centre is rounded, so the deviations do not sum to zero.
            weighted = weight * deviation
            gap, drift = new(centre) - mean, new(2 * add(weighted))
            squares = new(add(weighted * deviation)) + gap * (new(weights) * gap + drift)
            counts = add(np.ones(()))
        except _IrreducibleError:
            if self.state[sd].size > 1:
                raise
            squares, counts = (
                self._regression_squares(mean, gaussian.data, 1 / factor),
                np.array([float(prod(self.shape))]),
            )
        return -(new(counts) * pt.log(sd) + squares / (2 * sd**2)).sum()

    def _regression_squares(self, mean: Variable, data: Array, scale: Array) -> Variable:
        """The weighted sum of squares, where the mean is linear in a few values."""
        is_small = {
            v: self.state[v].size <= min(self.small, _MAX_COEFFICIENTS)
            for v in self.varying
            if hasattr(v.type, "shape")
        }
        nodes = list(toposort([mean], blockers=[v for v, small in is_small.items() if small]))
        nodes = [node for node in nodes if node.outputs[0] in self.varying]
        frontier = list(dict.fromkeys(v for node in nodes for v in node.inputs if is_small.get(v)))
        sizes = [self.state[v].size for v in frontier]
        if not all(self._is_linear(node.outputs[0]) for node in nodes) or not 0 < sum(sizes) <= self.small:
            raise _IrreducibleError
        if sum(sizes) > _MAX_COEFFICIENTS or sum(sizes) * data.size > MAX_DESIGN_SIZE:
            raise _IrreducibleError
        fixed = {v: self.state[v] for node in nodes for v in node.inputs if v not in self.varying}

        def at(coefficients: Array) -> Array:
            pieces = np.split(coefficients, np.cumsum(sizes)[:-1])
            values = {v: piece.reshape(self.state[v].shape) for v, piece in zip(frontier, pieces, strict=True)}
            return np.broadcast_to(evaluate([mean], fixed | values)[0], self.shape)

        design = np.array([(at(HUGE * unit) * (scale / HUGE)).ravel() for unit in np.eye(sum(sizes))]).T
        offset = at(np.zeros(sum(sizes)))
        if not np.isfinite(design.sum() + offset.sum()):
            raise _IrreducibleError
        fit, new = LeastSquares.of(((data - offset) * scale).ravel(), design), self.declared.new_input
        coefficients = pt.concatenate([v.ravel() for v in frontier])
        return ((new(fit.root) @ (coefficients - new(fit.anchor)) - new(fit.rotated)) ** 2).sum() + new(
            fit.residual_squares
        )

    def _is_linear(self, x: Variable) -> bool:
        varying, kind = [v in self.varying for v in x.owner.inputs], scalar_op(x)
        if kind is ps.Mul or isinstance(getattr(x.owner.op, "core_op", x.owner.op), Dot):
            return sum(varying) == 1
        if kind is ps.TrueDiv or isinstance(x.owner.op, DimShuffle | Subtensor | AdvancedSubtensor | Sum):
            return not any(varying[1:])
        return kind in (ps.Add, ps.Sub, ps.Neg, ps.Identity)
