"""Constants that some versions of PyMC omit or get wrong, measured against the normalised densities."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import sparse, special

from bayesproof.conjugate.special import LOG_2PI
from bayesproof.errors import UnsupportedModelError
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import Evaluation
from bayesproof.graph.variables import Free, Observed, family, parameters
from bayesproof.inputs import Array

#: The value of any graph of the model's variables, at one point.
type Reader = Callable[[Variable], Array]


def _car(rv: Variable, read: Reader, is_transformed: bool) -> float:
    """Normal, with precision tau (D − alpha W), where D holds each node's number of neighbours."""
    mu, neighbours, alpha, tau = (read(parameter) for parameter in parameters(rv)[:4])
    if sparse.issparse(neighbours):
        neighbours = sparse.csr_array(neighbours).toarray()
    neighbours = neighbours.reshape(neighbours.shape[-2:])
    precision = tau.item() * (np.diag(neighbours.sum(0)) - alpha.item() * neighbours)
    deviations = (read(rv) - mu).reshape(-1, len(precision))
    log_determinant = np.linalg.slogdet(precision).logabsdet - len(precision) * LOG_2PI
    return float(len(deviations) * log_determinant - (deviations @ precision * deviations).sum()) / 2


def _lkj_factor(diagonal: Array, eta: Array) -> float:
    """Of the entries below the diagonal of a correlation matrix's Cholesky factor, whose rows are independent.

    Row i has i such entries, with a density on the unit ball that goes as a power of the diagonal entry.
    """
    n = diagonal.shape[-1]
    i = np.arange(1, n)
    shape = eta.item() + (n - 1 - i) / 2
    log_volume = i / 2 * np.log(np.pi) + special.gammaln(shape) - special.gammaln(shape + i / 2)
    return float((2 * (shape - 1) * np.log(diagonal[..., 1:]) - log_volume).sum())


def _lkj_corr(rv: Variable, read: Reader, is_transformed: bool) -> float:
    diagonal = np.diagonal(read(rv), axis1=-2, axis2=-1)
    # The transform scales each row, with a one appended, to unit length.
    log_jacobian = (np.arange(2, 2 + diagonal.shape[-1]) * np.log(diagonal)).sum() if is_transformed else 0
    return _lkj_factor(diagonal, read(parameters(rv)[1])) + log_jacobian


def _lkj_cholesky_cov(rv: Variable, read: Reader, is_transformed: bool) -> float:
    size, eta, sd_dist = parameters(rv)
    n = int(read(size))
    factor = np.zeros((n, n))
    factor[np.tril_indices(n)] = read(rv)
    sds = np.linalg.norm(factor, axis=1)
    diagonal = factor.diagonal() / sds
    # Each row is in polar coordinates, and the transform takes the log of its last entry.
    log_jacobian = (np.log(diagonal) - np.arange(n) * np.log(sds)).sum()
    if is_transformed:
        log_jacobian += np.log(factor.diagonal()).sum()
    return _lkj_factor(diagonal, read(eta)) + read(pm.logp(sd_dist, sds, warn_rvs=False)).sum() + log_jacobian


NORMALISED_DENSITIES = {"CAR": _car, "LKJCorr": _lkj_corr, "LKJCholeskyCov": _lkj_cholesky_cov}


def nearby_points(declared: Declared, steps: Array) -> Array:
    """Rows of values at these distances from the initial point. They are the same on every call."""
    directions = np.random.default_rng(0).uniform(-1, 1, (len(steps), declared.size))
    for free in declared.free:
        directions[:, free.columns] *= not free.is_discrete
    return declared.start + steps[:, None] * directions


@np.errstate(all="ignore")
def missing_constant(declared: Declared, variable: Free | Observed) -> float | None:
    """What the variable's term lacks: 0 if that is only rounding, and None if it is more than a constant."""
    name = family(variable.rv)
    is_transformed = isinstance(variable, Free) and variable.transform is not None
    pairs = []
    # Nearer points are for a parameter whose prior reaches beyond the values that are allowed.
    for row in nearby_points(declared, np.repeat([0.5, 0.05, 0.001], 3)):
        state = Evaluation(declared.given | declared.split(row))
        stated = float(np.sum(state[declared.terms[variable.name]]))
        if np.isfinite(stated):
            values = {free.rv: declared.constrain(row[None])[free.name][0] for free in declared.free}
            natural = Evaluation(declared.given | values | {o.rv: o.data for o in declared.observed})
            pairs.append((NORMALISED_DENSITIES[name](variable.rv, natural.__getitem__, is_transformed), stated))
        if len(pairs) == 3:
            break
    else:
        raise UnsupportedModelError(
            f"The constant of the {name} density of `{variable.name}` cannot be measured, as that density is not "
            "finite around the initial point. Check its parameters, or give them an `initval`."
        )
    gaps = np.subtract(*np.transpose(pairs))
    rounding = 1e-9 + 1e-11 * np.abs(pairs).max()
    if not np.ptp(gaps) <= rounding:
        return None
    return float(gaps.mean()) if abs(gaps.mean()) > rounding else 0.0
