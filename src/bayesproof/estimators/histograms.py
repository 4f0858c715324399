"""Empty bins, pseudo-counts, and the Kullback-Leibler divergence between histograms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.inputs import Array


def empty_bin_probability(p: Any, n: Any) -> Array:
    """That a bin of probability p is still empty after n observations."""
    return np.exp(special.xlog1py(inputs.counts("n", n), -inputs.probabilities("p", p)))


def histogram(counts: Any, pseudo_count: float = 0.0) -> Any:
    """Counts, in the last axis, as probabilities after adding a pseudo-count to each."""
    counts = pd.Series(counts) if isinstance(counts, dict) else counts
    padded = inputs.non_negative("counts", counts.toarray() if sparse.issparse(counts) else counts)
    padded = padded + inputs.non_negative("pseudo_count", pseudo_count)
    shares = padded / inputs.positive("the total of counts", padded.sum(-1, keepdims=True))
    return pd.Series(shares, counts.index) if isinstance(counts, pd.Series) else shares


def _labelled(counts: Any) -> Any:
    return pd.Series(counts, dtype=float) if isinstance(counts, dict) else counts


def _rows(name: str, counts: Any) -> sparse.csr_array:
    rows = sparse.csr_array(
        counts if sparse.issparse(counts) else np.atleast_2d(inputs.non_negative(name, counts)),
        dtype=float,
        copy=True,
    )
    rows = sparse.csr_array(rows.reshape(-1, rows.shape[-1]))
    rows.sum_duplicates()
    rows.eliminate_zeros()
    inputs.non_negative(name, rows.data)
    return rows


def _with_values(matrix: sparse.csr_array, values: Array) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _entropies(p: Any, q: Any, pseudo_count: float) -> tuple[Array, Array]:
    """The cross-entropy of each row of p with each of q, and p's own entropy, touching only the filled bins."""
    p, q = _labelled(p), _labelled(q)
    if all(isinstance(h, pd.Series | pd.DataFrame) for h in (p, q)):
        # A label that one side lacks is an empty bin there.
        labels = p.keys().union(q.keys(), sort=False)
        p, q = (h.reindex(labels, axis=h.ndim - 1, fill_value=0) for h in (p, q))
    a, b, c = _rows("p", p), _rows("q", q), float(inputs.non_negative("pseudo_count", pseudo_count))
    bins = a.shape[1]
    if b.shape[1] != bins:
        raise InputError(f"Lengths do not match: `p` has {bins} bins, and `q` has {b.shape[1]}.")
    total_a, total_b = (
        inputs.positive(f"the total of {name}", m.sum(1) + c * bins) for name, m in (("p", a), ("q", b))
    )
    # Logs are taken relative to an empty bin's, which keeps them sparse.
    floor = np.log(c) if c else 0.0
    logs = _with_values(b, np.log(b.data + c) - floor)
    cross = np.log(total_b) - floor - ((a @ logs.T).toarray() + c * logs.sum(1)) / total_a[:, None]
    if not c:
        filled = _with_values(a, np.ones(a.nnz))
        cross[(filled @ _with_values(b, np.ones(b.nnz)).T).toarray() < filled.sum(1)[:, None]] = np.inf
    own = np.log(total_a) - floor - _with_values(a, (a.data + c) * (np.log(a.data + c) - floor)).sum(1) / total_a
    shape = [len(total) for h, total in ((p, total_a), (q, total_b)) if np.ndim(h) > 1]
    return cross.reshape(shape), np.broadcast_to(own[:, None], cross.shape).reshape(shape)


def cross_entropy(p: Any, q: Any, pseudo_count: float = 0.0) -> Array:
    """−Σ p log q in nats, for counts as in `kl_divergence`."""
    return _entropies(p, q, pseudo_count)[0][()]


def kl_divergence(p: Any, q: Any, pseudo_count: float = 0.0) -> Array:
    """KL(p ‖ q) in nats between histograms of counts; infinite where q has an empty bin that p has not.

    Each is one histogram or a table with one in each row, dense or sparse; tables give every pair of rows.
    Labelled histograms are matched by label.
    """
    cross, own = _entropies(p, q, pseudo_count)
    return np.maximum(cross - own, 0)[()]


def least_kl(x: Any, family: Callable[..., Any], start: Any) -> tuple[Array, float]:
    """The parameters that bring `family(*parameters)`, a SciPy distribution, nearest the empirical distribution.

    That is the ML estimate. Also returns the divergence; for a density, less the constant that is infinite.
    """
    values, counts = np.unique(inputs.with_ndim("x", inputs.finite("x", x), 1), return_counts=True)
    shares = histogram(counts)

    def divergence(parameters: Array) -> float:
        model = family(*parameters)
        with np.errstate(all="ignore"):
            logs = model.logpmf(values) - np.log(shares) if hasattr(model, "logpmf") else model.logpdf(values)
        return float(np.nan_to_num(-shares @ logs, nan=np.inf, posinf=np.inf))

    first = np.atleast_1d(inputs.finite("start", start))
    inputs.require("start", first, np.isfinite(divergence(first)), "give the data a positive density")
    found = optimize.minimize(
        divergence, first, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13, "maxfev": 5000}
    )
    if not found.success:
        raise InputError(f"No minimum was found from `start`: {found.message}")
    return found.x, float(found.fun)
