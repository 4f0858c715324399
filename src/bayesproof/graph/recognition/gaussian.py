"""Solve all of a model's normal priors and likelihoods together, as rows of one least-squares problem."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesproof.conjugate import LeastSquares, LinearRegression, NormalGammaRegression
from bayesproof.conjugate.special import normal_logpdf, ratio
from bayesproof.errors import NotConjugateError
from bayesproof.graph.recognition.blocks import Block, improper_posterior
from bayesproof.graph.recognition.probe import MAX_COEFFICIENTS, Atoms, Probe
from bayesproof.graph.reduction import MAX_DESIGN_SIZE
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Rows:
    """Independent residuals `response − design @ atoms`, each with precision `weight` × a rate (or × 1 at −1)."""

    design: sparse.csr_array
    response: Array
    weight: Array
    rate: Array

    def log_density(self, atoms: Array) -> float:
        precision = self.weight * np.append(atoms, 1)[self.rate]
        return float(normal_logpdf(self.response - self.design @ atoms, precision).sum())


@dataclass(frozen=True)
class Normal:
    """A normal variable's mean and precision in terms of the atoms, before they are broadcast to its shape."""

    offset: Array
    slopes: sparse.csr_array
    factor: Array
    rate: Array
    #: For a multivariate normal, the Cholesky factor of the covariance over its first entry.
    correlation_root: Array | None = None

    @classmethod
    def independent(cls, atoms: Atoms, name: str, mean: Variable, sd: Variable) -> "Normal":
        return cls(*Probe(atoms, mean, name).affine(), *Probe(atoms, sd**-2.0, name).multiple_of_rate())

    @classmethod
    def multivariate(cls, atoms: Atoms, name: str, mean: Variable, covariance: Variable) -> "Normal":
        first = covariance[..., :1, :1]
        factor, rate = Probe(atoms, 1 / first[..., 0], name).multiple_of_rate()
        shape = Probe(atoms, covariance / first, name)
        fixed = shape(shape.base)
        if not np.allclose(shape(atoms.random(np.random.default_rng(1), 2)), fixed, 1e-9, 1e-12):
            raise shape.refusal("its covariance must be a constant matrix over one Gamma-distributed value")
        return cls(*Probe(atoms, mean, name).affine(), factor, rate, np.linalg.cholesky(fixed))

    def rows(self, data: Array, own_atoms: Array | None = None) -> Rows:
        """The rows for these data, or for the free variable that has these atoms (with zeros as data)."""
        source = np.broadcast_to(np.arange(self.offset.size).reshape(self.offset.shape), data.shape).ravel()
        design, response = self.slopes[source], (data - self.offset).ravel()
        if own_atoms is not None:
            design = design - sparse.csr_array(
                (np.ones(data.size), (np.arange(data.size), own_atoms.ravel())), design.shape
            )
        weight, rate = (np.broadcast_to(array, data.shape).ravel() for array in (self.factor, self.rate))
        if self.correlation_root is not None:
            # Each element given those before it: a unit triangle, so the density needs no Jacobian.
            width = data.shape[-1]
            sds = np.diagonal(self.correlation_root, axis1=-2, axis2=-1)
            blocks = np.broadcast_to(sds[..., None] * np.linalg.inv(self.correlation_root), (*data.shape, width))
            count = data.size // width
            mixing = sparse.bsr_array(
                (blocks.reshape(-1, width, width), np.arange(count), np.arange(count + 1)), (data.size,) * 2
            )
            design, response = sparse.csr_array(mixing @ design), mixing @ response
            weight = weight / np.broadcast_to(sds**2, data.shape).ravel()
        return Rows(design, response, weight, rate)


def solve(
    all_rows: list[Rows], coefficients: Array, shape: Array, rate: Array, names: Array
) -> tuple[list[Block], Array]:
    """Blocks for the `coefficients` and the rates tied to them, and which atoms those rates are.

    `shape` and `rate` hold each rate's Gamma parameters by atom, and gain what the rows add to them.
    """
    size = len(shape)
    design = sparse.csr_array(sparse.vstack([rows.design for rows in all_rows], format="csr"))
    design.eliminate_zeros()
    response, weight, owner = (
        np.concatenate([getattr(r, key) for r in all_rows]) for key in ("response", "weight", "rate")
    )
    used = np.diff(design.indptr) > 0
    known = ~used & (owner >= 0)
    shape += np.bincount(owner[known], minlength=size) / 2
    rate += np.bincount(owner[known], (weight * response**2)[known], size) / 2
    design, response, weight, owner = design[used], response[used], weight[used], owner[used]
    first = design.indices[design.indptr[:-1]]
    links = (
        np.append(np.repeat(first, np.diff(design.indptr)), first[owner >= 0]),
        np.append(design.indices, owner[owner >= 0]),
    )
    component = connected_components(
        sparse.coo_array((np.ones(len(links[0]), bool), links), (size, size)), directed=False
    )[1]
    row_component = component[first]
    owners = np.full(size, -1)
    owners[row_component] = owner
    if (mixed := owners[row_component] != owner).any():
        raise NotConjugateError(
            f"`{names[first[mixed.argmax()]]}` is not conjugate: with an unknown variance, its prior's variance and "
            "the data's must be multiples of the same variable, as in a Normal-Gamma prior."
        )
    widths = np.bincount(component[coefficients], minlength=size)
    counts = np.bincount(row_component, minlength=size)
    blocks = []

    def add(columns: Array, mean: Array, root: Array, squares: Array) -> None:
        group = component[columns[..., 0]]
        tied = owners[group]
        if (tied < 0).all():
            block = Block(LinearRegression(mean, root, np.ones(())), {"w": columns})
        else:
            shape[tied] += (counts[group] - widths[group]) / 2
            rate[tied] += squares / 2
            if not (np.all(shape[tied] > 0) and np.all(rate[tied] > 0)):
                raise improper_posterior(names[np.ravel(tied)[0]])
            block = Block(NormalGammaRegression(mean, root, shape[tied], rate[tied]), {"w": columns, "tau": tied})
        if not block.posterior.is_proper or not np.isfinite(mean).all():
            raise improper_posterior(names[columns.flat[0]])
        blocks.append(block)

    # Coefficients that stand alone, such as group means, are solved all at once.
    slope = design.data[design.indptr[:-1]]
    precision = np.bincount(first, weight * slope**2, size)
    mean = ratio(np.bincount(first, weight * slope * response, size), precision, 0.0)
    mean += ratio(np.bincount(first, weight * slope * (response - slope * mean[first]), size), precision, 0.0)
    squares = np.bincount(first, weight * (response - slope * mean[first]) ** 2, size)
    alone = coefficients[widths[component[coefficients]] == 1]
    for chosen in (alone[owners[component[alone]] < 0], alone[owners[component[alone]] >= 0]):
        if len(chosen):
            add(chosen[:, None], mean[chosen, None], np.sqrt(precision[chosen, None, None]), squares[chosen])
    order = np.argsort(row_component, kind="stable") if (widths > 1).any() else first
    starts = np.append(0, np.cumsum(counts))
    for group in np.flatnonzero(widths > 1):
        columns, rows = (
            coefficients[component[coefficients] == group],
            order[starts[group] : starts[group + 1]],
        )
        if len(columns) > MAX_COEFFICIENTS or len(columns) * len(rows) > MAX_DESIGN_SIZE:
            raise NotConjugateError(f"`{names[columns[0]]}` is one of {len(columns):,} linked coefficients: too many.")
        scale = np.sqrt(weight[rows])
        fit = LeastSquares.of(response[rows] * scale, design[rows][:, columns].toarray() * scale[:, None])
        add(columns, np.nan_to_num(fit.ml()["w"]), fit.root, fit.residual_squares)
    return blocks, owners[owners >= 0]
