"""The log Jacobian of a change of coordinates, from the derivatives of its map and not from its formula."""

import numpy as np
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesproof.graph.coordinates import MAX_WHITENED
from bayesproof.graph.density import Density
from bayesproof.graph.interpret import evaluate_rows
from bayesproof.inputs import Array

_ENTRIES_AT_ONCE = 2_000_000


def measured_log_jacobians(density: Density, rows: Array) -> Array:
    """Of the model's values with respect to the density's parameters, at each row."""
    pairs = [(p, v) for p, v in zip(density.parameters, density.values, strict=True) if p.dtype.startswith("float")]
    flat = pt.concatenate([value.ravel() for _, value in pairs])
    size = sum(np.prod(parameter.type.shape, dtype=int) for parameter, _ in pairs)
    weights = pt.tensor(shape=(size,))
    slopes = pt.grad((flat * weights).sum(), [parameter for parameter, _ in pairs], disconnected_inputs="ignore")
    step, found = max(1, _ENTRIES_AT_ONCE // size), []
    for row in rows:
        given, blocks = density.declared.given | density.split(row), []
        for start in range(0, size, step):
            # Differences of neighbouring rows keep the determinant, and cancel what all rows share, such as a mean.
            # They lose the digits of the smaller row, which a decorrelated model cannot spare.
            shape = min(step, size - start), size
            differences = np.eye(*shape, start) - (size > MAX_WHITENED) * np.eye(*shape, start - 1)
            parts = evaluate_rows(slopes, given, {weights: differences})
            blocks.append(sparse.csr_array(np.hstack([part.reshape(shape[0], -1) for part in parts])))
        found.append(_log_determinant(sparse.vstack(blocks, "csc")))
    return np.array(found)


def _log_determinant(matrix: sparse.csc_array) -> float:
    try:
        return float(np.log(np.abs(splu(matrix).U.diagonal())).sum())
    except RuntimeError:
        return -np.inf
