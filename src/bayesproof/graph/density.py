"""A model's log density as a function of one flat vector, in coordinates that we may change."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

from bayesproof.bridge.target import Target
from bayesproof.errors import InputError
from bayesproof.graph.compiled import Compiled
from bayesproof.graph.declared import Declared
from bayesproof.graph.discrete import Summed, sum_out
from bayesproof.graph.faults import explain_impossible
from bayesproof.graph.guards import runs_in_python, within_bounds
from bayesproof.graph.interpret import (
    Evaluation,
    dependents,
    evaluate,
    evaluate_rows,
    is_foreign,
    scalar_op,
    substitute,
    values_or_nan,
)
from bayesproof.graph.probes import from_prior, possible_point
from bayesproof.graph.reduction import reduced_term
from bayesproof.graph.reference import total
from bayesproof.graph.rewrites import Rewrite
from bayesproof.graph.rounding import UNIT, cancellation, spread
from bayesproof.graph.stable import stabilise
from bayesproof.graph.structure import Structure
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array

#: Nats below the start.
_LOW = 10
# Rough nanoseconds for each element, gradient included, and the share that is left after the compiler has merged loops.
_FUSED = 0.5
_COSTS = {ps.Exp: 12, ps.Log: 12, ps.Log1p: 20, ps.Sigmoid: 20, ps.Pow: 4, ps.Softplus: 35, ps.GammaLn: 70}
_COSTS |= dict.fromkeys((ps.Erf, ps.Erfc, ps.Erfcx, ps.Tanh, ps.Sin, ps.Cos), 35)


@dataclass(frozen=True, eq=False)
class Density:
    """`output` as a function of `parameters`, one for each variable in `free` and shaped like its value.

    `values` are the variables' unconstrained values as PyMC defines them, in terms of the parameters.
    """

    declared: Declared
    free: list[Free]
    output: Variable
    parameters: list[Variable]
    values: list[Variable]
    #: The model's terms of which it is the sum, and the constant that is added to them.
    terms: tuple[str, ...]
    constant: float
    summed: list[Summed]
    #: Those that made it, and those that may not be used on it.
    rewrites: frozenset[Rewrite]
    without: frozenset[Rewrite]
    #: Makes it anew, before any change of coordinates, without the given rewrites.
    remake: Callable[[frozenset[Rewrite]], "Density"]
    #: From rows of the values to rows of the parameters.
    from_values: Callable[[Array], Array] = lambda rows: rows
    changes: tuple[str, ...] = ()
    #: Of the values with respect to the parameters; it is part of `output`.
    log_jacobian: Variable = pt.constant(0.0)  # noqa: RUF009
    #: The density before any change of coordinates, and its parameters in terms of ours.
    origin: "Density | None" = None
    origin_parameters: tuple[Variable, ...] = ()
    #: Its parameters are meant to reach only a part of the model's space.
    is_restricted: bool = False

    @classmethod
    def of(
        cls,
        declared: Declared,
        names: Collection[str] | None = None,
        constants: Mapping[str, float] | None = None,
        without: frozenset[Rewrite] = frozenset(),
    ) -> "Density":
        """The sum of the named terms, or of all, with missing `constants` added and discrete variables summed out."""
        terms = {name: term for name, term in declared.terms.items() if names is None or name in names}
        chosen = tuple(terms)
        constant = float(sum(value for name, value in (constants or {}).items() if name in terms))
        rewrites = {Rewrite.STABLE_LOGS, Rewrite.CACHE} - without
        summed: list[Summed] = []
        if Rewrite.SUMS not in without:
            terms, summed = sum_out(declared, terms, stabilise if Rewrite.STABLE_LOGS in rewrites else list)
            rewrites |= {Rewrite.SUMS} if summed else set()
        free = [f for f in declared.free if f.name in chosen and f not in [one.free for one in summed]]
        for observed in declared.observed if free and Rewrite.STATISTICS not in without else ():
            if observed.name in terms and (reduced := reduced_term(declared, observed)) is not None:
                terms[observed.name] = reduced
                rewrites.add(Rewrite.STATISTICS)
        values = [f.value for f in free]
        output = total([*terms.values(), declared.new_input(constant)])
        output, *tables = within_bounds([output, *(one.log_weights for one in summed)], values)
        return cls(
            declared,
            free,
            output=output,
            parameters=values,
            values=values,
            terms=chosen,
            constant=constant,
            summed=[replace(one, log_weights=table) for one, table in zip(summed, tables, strict=True)],
            rewrites=frozenset(rewrites),
            without=without,
            remake=partial(cls.of, declared, names, constants),
            changes=tuple(f"`{one.free.name}` was summed out." for one in summed),
        )

    @property
    def may_change(self) -> bool:
        return Rewrite.COORDINATES not in self.without

    def changed(
        self,
        new: Mapping[Variable, Variable],
        old: Mapping[Variable, Variable],
        log_jacobian: Variable,
        inverse: Callable[[Array], Array],
        note: str,
    ) -> "Density":
        """The same density where each key of `new` gives way to its value, and is `old[key]` in those terms."""
        origin_parameters = self.origin_parameters or self.parameters
        output, earlier, *rest = substitute([self.output, self.log_jacobian, *self.values, *origin_parameters], old)
        return replace(
            self,
            output=output + log_jacobian,
            parameters=[new.get(p, p) for p in self.parameters],
            values=rest[: len(self.values)],
            origin=self.origin or self,
            origin_parameters=tuple(rest[len(self.values) :]),
            log_jacobian=earlier + log_jacobian,
            from_values=lambda rows: inverse(self.from_values(rows)),
            changes=(*self.changes, note),
            rewrites=self.rewrites | {Rewrite.COORDINATES},
        )

    def restricted(self, change: Callable[["Density"], "Density"]) -> "Density":
        """After a change of coordinates onto a part of the space. That makes another density, so it is never undone."""
        return replace(
            change(self),
            origin=None,
            origin_parameters=(),
            is_restricted=True,
            remake=lambda without: self.remake(without).restricted(change),
        )

    @cached_property
    def columns(self) -> Array:
        """Where our values lie among all the model's."""
        return np.concatenate([np.arange(f.columns.start, f.columns.stop) for f in self.free] or [np.empty(0, int)])

    @cached_property
    def slices(self) -> dict[Free, slice]:
        ends = np.cumsum([prod(f.value_shape) for f in self.free])
        return {f: slice(int(end) - prod(f.value_shape), int(end)) for f, end in zip(self.free, ends, strict=True)}

    @property
    def names(self) -> list[str]:
        return [self.declared.column_names[i] for i in self.columns]

    def split(self, rows: Array) -> dict[Variable, Array]:
        return {
            p: rows[..., self.slices[f]].reshape(rows.shape[:-1] + f.value_shape).round(0).astype(p.dtype)
            if f.is_discrete
            else rows[..., self.slices[f]].reshape(rows.shape[:-1] + f.value_shape)
            for f, p in zip(self.free, self.parameters, strict=True)
        }

    def inputs_for(self, free: Free, *flat: Array) -> list[Variable]:
        """Graph inputs that hold the variable's part of each flat vector."""
        return [self.declared.new_input(x[self.slices[free]].reshape(free.value_shape)) for x in flat]

    def to_model(self, rows: Array) -> Array:
        """Rows of all the model's unconstrained values. Those that we lack are left at the initial point."""
        whole = np.tile(self.declared.start, (len(rows), 1))
        whole[:, self.columns] = self._flat(self.values, rows)
        return whole

    def _flat(self, graphs: Sequence[Variable], rows: Array) -> Array:
        arrays = evaluate_rows(graphs, self.declared.given, self.split(rows)) if graphs else [rows]
        return np.hstack([array.reshape(len(rows), prod(array.shape[1:])) for array in arrays])

    def to_origin(self, points: Array) -> Array:
        rows = points.reshape(-1, points.shape[-1])
        # A count keeps the fraction that spreads it over a unit interval.
        is_count = np.concatenate([np.full(prod(f.value_shape), f.is_discrete) for f in self.free])
        return np.where(is_count, rows, self._flat(self.origin_parameters, rows)).reshape(points.shape)

    def at_origin(self, rows: Array) -> Array:
        """The origin's log density at rows of its parameters, without compiling it."""
        assert self.origin is not None
        with np.errstate(all="ignore"):
            ours = self.from_values(self.origin._flat(self.origin.values, rows))
            return self.compiled(ours)[0] - self.log_jacobian_at(ours) + self.origin.log_jacobian_at(rows)

    def log_jacobian_at(self, rows: Array) -> Array:
        if Rewrite.COORDINATES not in self.rewrites:
            return np.zeros(len(rows))
        return evaluate_rows([self.log_jacobian], self.declared.given, self.split(rows))[0]

    def from_model(self, rows: Array) -> Array:
        return self.from_values(rows.take(self.columns, axis=1))

    @cached_property
    @np.errstate(all="ignore")
    def start(self) -> Array:
        """The model's initial point, or another if the density is zero there."""
        declared = self.declared
        own = np.nan_to_num(self.from_model(declared.start[None])[0], posinf=0, neginf=0)
        # This also raises what compiled code could not: an index that is out of range, or a Python operation's error.
        if np.isfinite(evaluate([self.output], declared.given | self.split(own))[0]) or not self.free:
            return own
        other = possible_point(
            declared, lambda rows: values_or_nan(self.output, declared.given, self.split(self.from_model(rows)))
        )
        return own if other is None else self.from_model(other[None])[0]

    @cached_property
    @np.errstate(all="ignore")
    def prior_rows(self) -> Array:
        """A few rows of the parameters that are spread as the prior is, with NaN where they cannot be."""
        return self.from_model(from_prior(self.declared, np.random.default_rng(0), 32))

    @cached_property
    def compiled(self) -> Compiled:
        near = self.start + np.random.default_rng(0).normal(0, 0.3, (8, len(self.columns)))
        structure = Structure(self.output, self.parameters, self.declared.given)
        # An impossible state is sure to make the gradient 0 × inf, so that needs no trial.
        tables = [one.log_weights for one in self.summed if one.states is not None]
        start = self.declared.given | self.declared.split(self.to_model(self.start[None])[0])
        if not all(np.isfinite(table).all() for table in evaluate(tables, start)):
            return Compiled(structure, self.without, zeros_absorb=True)
        compiled = Compiled(structure, self.without)
        far = self.prior_rows
        values, gradients = compiled(np.vstack([self.start, near, far[np.isfinite(far).all(1)]]))
        # A vague prior also leads to where a link has saturated. That matters only if the density is high there.
        matters = np.isfinite(values) & ((np.arange(len(values)) <= len(near)) | (values > values[0] - _LOW))
        if gradients is not None and np.isnan(gradients[matters]).any():
            return Compiled(structure, self.without, zeros_absorb=True)
        return compiled

    @property
    def is_ready(self) -> bool:
        """Whether it can be evaluated with no more compiling."""
        return not self.free or "compiled" in vars(self)

    def evaluate(self, rows: Array) -> Array:
        """By the code that is integrated, which with no parameter left is not compiled."""
        if self.free:
            return self.compiled(rows)[0]
        return np.full(len(rows), float(evaluate([self.stable_output], self.declared.given)[0]))

    @cached_property
    def stable_output(self) -> Variable:
        """As it is compiled."""
        return stabilise([self.output])[0] if Rewrite.STABLE_LOGS in self.rewrites else self.output

    def starts(self, rng: np.random.Generator, count: int = 64) -> Array:
        """Points scattered about the initial one, at which the density and its gradient are finite."""
        # PyMC starts at the prior's mean, which for a vague LogNormal is 1e20 times its median.
        low, median, high = np.quantile(self.prior_rows, [0, 0.5, 1], axis=0, method="nearest")
        inside = np.where((self.start < low) | (self.start > high), median, self.start)
        heights = self.compiled(np.array([self.start, inside]))[0]
        centre = inside if heights[1] > heights[0] + _LOW else self.start
        for width in (1.0, 0.1, 3.0, 1e-3, 10.0, 1e-6, 1e-9):
            points = centre + width * rng.uniform(-1, 1, (count, centre.size))
            values, gradients = self.compiled(points)
            usable = np.isfinite(values + (0 if gradients is None else gradients.sum(1)))
            if usable.sum() >= 4:
                return points[usable]
        raise explain_impossible(self.declared) or InputError(
            "The model's log density or its gradient is not finite near the initial point. Give the free "
            "variables an `initval` at which both are."
        )

    def target(self, typical: Array) -> Target:
        """The density for the array code. Its cost and rounding are judged at one typical point."""
        state = Evaluation(self.declared.given | self.split(typical))
        rounding = cancellation(self.output, state)
        varying, cost = dependents([self.output], self.parameters), 80.0
        for node in toposort([self.output]):
            if node.outputs[0] in varying and node.outputs[0] in state.values:
                cost += _FUSED * _cost(node, state)
        return Target(self.compiled, self.names, cost, rounding, thread_safe=True, rounding_by_formula=self._rounding)

    def _rounding(self, rows: Array) -> Array:
        """Terms that cancel show in their sizes. A difference that has lost its digits shows only when it is shaken."""
        output, given, values = self.stable_output, self.declared.given, self.split(rows)
        (sizes,) = evaluate_rows([output], given, values, Evaluation.magnitude)
        return np.maximum(UNIT * sizes, spread(output, given, values))


def _cost(node: Apply, state: Evaluation) -> float:
    output, op = node.outputs[0], getattr(node.op, "core_op", node.op)
    size = max(np.size(state.values.get(v, 0)) for v in (*node.inputs, output))
    if scalar_op(output):
        return size * _COSTS.get(scalar_op(output), 0.4) + 2 * (size > 1)
    if "linalg" in type(op).__module__:
        return 2000 + 0.3 * size**1.5 + 20 * size
    if isinstance(op, HasInnerGraph):
        return 500 + 100 * size
    return 50_000 if is_foreign(op) or runs_in_python(op) else 0.7 * size + 25 * (size > 1)
