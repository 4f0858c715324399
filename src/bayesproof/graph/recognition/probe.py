"""Find how a parameter depends on the free variables by evaluating it, so that spelling does not matter.

A guess is made from a few chosen points and tested at random ones on scales from tiny to huge. Only
smooth operations are let through, and a smooth function that agrees there agrees everywhere.
"""

from collections.abc import Container
from dataclasses import dataclass, field
from math import prod

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import CAReduce
from scipy import sparse

from bayesproof.errors import NotConjugateError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import dependents, evaluate, scalar_op
from bayesproof.graph.reduction import HUGE, MAX_DESIGN_SIZE
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array

MAX_COEFFICIENTS = 3000
_SMOOTH = (
    *(
        ps.Add,
        ps.Sub,
        ps.Neg,
        ps.Mul,
        ps.TrueDiv,
        ps.Reciprocal,
        ps.Pow,
        ps.Sqr,
        ps.Sqrt,
        ps.Identity,
        ps.Second,
    ),
    *(ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Sigmoid, ps.Softplus),
)
_LINEAR_ALGEBRA = ("Cholesky", "MatrixInverse", "Solve", "SolveTriangular", "CholeskySolve")
_STRUCTURAL = (
    *(
        "DimShuffle",
        "Subtensor",
        "AdvancedSubtensor",
        "IncSubtensor",
        "AdvancedIncSubtensor",
        "Reshape",
        "Alloc",
    ),
    *(
        "Join",
        "MakeVector",
        "SpecifyShape",
        "Dot",
        "Einsum",
        "CumOp",
        "Repeat",
        "AllocDiag",
        "ExtractDiag",
        "Split",
    ),
    *("ViewOp", "DeepCopyOp", "StructuredDot", "Shape", "Shape_i", *_LINEAR_ALGEBRA),
)


class InvalidUpdateError(NotConjugateError):
    """The model has a conjugate form, but its numbers do not work out. Invalid data may be the cause."""


@dataclass
class Atoms:
    """The model's variables as one flat vector, in which each positive variable stands as a rate λ.

    A variable v with power k has λ = v^k, or λ = exp(k v) if it is also in `logarithmic`.
    """

    declared: Declared
    #: The index of each element, in the variable's shape.
    index: dict[Free, Array] = field(init=False)
    powers: dict[Free, float] = field(default_factory=dict)
    logarithmic: set[Free] = field(default_factory=set)
    #: For each variable on a simplex, its number of categories; 1 for a lone probability.
    simplexes: dict[Free, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ends = np.cumsum([0, *(prod(f.shape) for f in self.declared.free)])
        self.size = int(ends[-1])
        self.index = {
            f: np.arange(a, b).reshape(f.shape) for f, a, b in zip(self.declared.free, ends, ends[1:], strict=False)
        }

    def natural(self, atoms: Array) -> dict[str, Array]:
        points = {}
        for free, index in self.index.items():
            value, power = atoms[..., index], self.powers.get(free, 1)
            points[free.name] = (
                np.log(value) / power if free in self.logarithmic else value if power == 1 else value ** (1 / power)
            )
        return points

    def from_natural(self, points: dict[str, Array]) -> tuple[Array, Array]:
        """The atoms, and log |d atoms / d variables|."""
        shapes = [np.shape(points[f.name])[: np.ndim(points[f.name]) - len(f.shape)] for f in self.index]
        batch = shapes[0] if shapes else ()
        atoms, log_jacobian = np.empty((*batch, self.size)), np.zeros(batch)
        for free, index in self.index.items():
            value, power = np.asarray(points[free.name], float).reshape(*batch, -1), self.powers.get(free, 1)
            if free in self.logarithmic:
                value, log_jacobian = (
                    np.exp(power * value),
                    log_jacobian + (np.log(abs(power)) + power * value).sum(-1),
                )
            elif power != 1:
                value, log_jacobian = (
                    value**power,
                    log_jacobian + (np.log(abs(power)) + (power - 1) * np.log(value)).sum(-1),
                )
            atoms[..., index.ravel()] = value
        return atoms, log_jacobian

    def random(self, rng: np.random.Generator, orders: float) -> Array:
        """A valid point whose values range over this many powers of ten either way."""
        atoms = rng.uniform(0.5, 2, self.size) * 10 ** (orders * rng.uniform(-1, 1, self.size))
        for free, index in self.index.items():
            if free in self.simplexes:
                weights = rng.uniform(0.1, 1, (*free.shape, 2))
                total = weights.sum(-1) if self.simplexes[free] == 1 else weights[..., 0].sum(-1, keepdims=True)
                atoms[index] = weights[..., 0] / total
            elif free not in self.powers:
                atoms[index] *= rng.choice([-1, 1], free.shape)
        return atoms


class Probe:
    """One parameter of one variable, as a function of the atoms."""

    def __init__(self, atoms: Atoms, graph: Variable, owner: str) -> None:
        declared = atoms.declared
        self.atoms, self.owner = atoms, owner
        self.parents = declared.used_by(graph)
        (self._graph,) = declared.in_natural([graph])
        varying = dependents([self._graph], declared.natural.values())
        for node in toposort([self._graph]):
            if type(node.op).__name__ in ("Shape", "Shape_i") or varying.isdisjoint(node.inputs):
                varying.difference_update(node.outputs)
            elif not _is_smooth(node, varying):
                raise self.refusal(f"it goes through {getattr(node.op, 'scalar_op', node.op)}")
        self._rng = np.random.default_rng(0)
        self.base = atoms.random(self._rng, 0)

    def refusal(self, reason: str) -> NotConjugateError:
        names = ", ".join(f"`{free.name}`" for free in self.parents)
        return NotConjugateError(f"`{self.owner}` is not conjugate to {names}: {reason}.")

    def __call__(self, atoms: Array) -> Array:
        declared = self.atoms.declared
        point = {declared.natural[name]: value for name, value in self.atoms.natural(atoms).items()}
        return np.asarray(evaluate([self._graph], declared.given | point)[0], float)

    def _trials(self) -> list[Array]:
        if not self.parents:
            return []
        wide = self.atoms.random(self._rng, 8)
        real = [
            i.ravel()
            for f, i in self.atoms.index.items()
            if f not in self.atoms.powers and f not in self.atoms.simplexes
        ]
        large = self.atoms.random(self._rng, 0)
        large[np.concatenate([np.empty(0, int), *real])] *= 1e12
        mirrored = large.copy()
        mirrored[np.concatenate([np.empty(0, int), *real])] *= -1
        return [self.atoms.random(self._rng, 0), wide, large, mirrored]

    def _columns(self, wanted: Container[Free]) -> Array:
        return np.concatenate([np.empty(0, int), *(self.atoms.index[f].ravel() for f in self.parents if f in wanted)])

    def multiple_of_rate(self) -> tuple[Array, Array]:
        """(factor, atom) such that each element is factor × that rate; the atom is −1 for a constant."""
        columns, point = self._columns(self.atoms.powers), self.base.copy()
        point[columns] = 1
        factor = self(point)
        point[columns] = np.arange(len(columns)) + 2
        position = np.nan_to_num(np.rint(self(point) / factor), nan=1).clip(1, len(columns) + 1).astype(int) - 2
        atom = np.append(columns, -1)[position]
        for trial in self._trials():
            if not np.allclose(self(trial), factor * np.append(trial, 1)[atom], 1e-9, 0):
                raise self.refusal("its rate or precision must be a constant times one Gamma-distributed value")
        return factor, atom

    def probability(self) -> Array:
        """For each element, the atom that it is, plus `atoms.size` if it is one minus that; −1 for a constant."""
        columns, size = self._columns(self.atoms.simplexes), self.atoms.size
        lone = self._columns([f for f, count in self.atoms.simplexes.items() if count == 1])
        cells, values, trials = np.concatenate([columns, lone + size]), self(self.base), self._trials()
        if not len(cells) and not trials:
            return np.full(values.shape, -1)

        def weights(atoms: Array) -> Array:
            return np.concatenate([atoms, 1 - atoms, [np.nan]])

        cells = np.append(cells[weights(self.base)[cells].argsort()], -1)
        cell = cells[np.searchsorted(weights(self.base)[cells[:-1]], values * (1 - 1e-12))]
        cell = np.where(self(trials[0]) == values, -1, cell)
        for trial in trials:
            if not np.allclose(self(trial), np.where(cell < 0, values, weights(trial)[cell]), 1e-9, 0):
                raise self.refusal("each probability must be a Beta value, one minus it, or a Dirichlet weight")
        return cell

    def affine(self) -> tuple[Array, sparse.csr_array]:
        """(offset, matrix) such that the flattened parameter is offset + matrix @ atoms."""
        atoms = self.atoms
        columns = self._columns([f for f in self.parents if f not in atoms.powers and f not in atoms.simplexes])

        def at(values: Array | float) -> Array:
            point = self.base.copy()
            point[columns] = values
            return self(point)

        offset = at(0.0)
        flat, shape = offset.ravel(), (offset.size, atoms.size)
        if not np.isfinite(flat).all():
            raise InvalidUpdateError(str(self.refusal("its mean must be finite and linear in normal variables")))

        def slopes(direction: Array | float) -> Array:
            return np.nan_to_num((at(HUGE * direction).ravel() - flat) / HUGE, nan=0, posinf=0, neginf=0)

        def holds(matrix: sparse.csr_array) -> bool:
            return all(
                (np.abs(self(t).ravel() - flat - matrix @ t) <= 1e-10 * (np.abs(flat) + abs(matrix) @ np.abs(t))).all()
                for t in self._trials()
            )

        # Group means use one variable in each row, and can be read in two passes however many there are.
        factor = slopes(1.0)
        rows = np.flatnonzero(factor)
        position = np.rint(slopes(np.arange(len(columns)) + 1.0)[rows] / factor[rows]).clip(1, len(columns)) - 1
        matrix = sparse.csr_array((factor[rows], (rows, columns[position.astype(int)])), shape)
        if holds(matrix):
            return offset, matrix
        if len(columns) > MAX_COEFFICIENTS or len(columns) * offset.size > MAX_DESIGN_SIZE:
            raise self.refusal(f"a regression with {offset.size:,} rows and {len(columns):,} columns is too large")
        if len(columns):
            design = sparse.csr_array(np.column_stack([slopes(unit) for unit in np.eye(len(columns))]))
            matrix = sparse.csr_array((design.data, columns[design.indices], design.indptr), shape)
        if not holds(matrix):
            raise self.refusal("its mean must be linear in normal variables, with constant coefficients")
        return offset, matrix


def _is_smooth(node: Apply, varying: set[Variable]) -> bool:
    kind, op = scalar_op(node.outputs[0]), getattr(node.op, "core_op", node.op)
    if kind is ps.Switch:
        return node.inputs[0] not in varying
    if kind is ps.Cast:
        return node.outputs[0].dtype == "float64"
    if kind in (ps.Abs, ps.Sign):
        # PyMC applies these to every precision. Without a sum below them, they can only bend at zero.
        return not any(v in varying and scalar_op(v) in (ps.Add, ps.Sub) for v in ancestors(node.inputs))
    if kind or isinstance(op, CAReduce):
        return (kind or type(op.scalar_op)) in _SMOOTH
    return type(op).__name__ in _STRUCTURAL
