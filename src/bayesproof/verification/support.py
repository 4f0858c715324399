"""Where a variable can lie, whatever the other variables are."""

import numpy as np

from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import evaluate
from bayesproof.graph.variables import Free, family, parameters

#: Beyond this, `exp` has underflowed or overflowed, so a transform gives the very end of its range.
_FARTHEST = 750.0


def is_angle(free: Free) -> bool:
    return "circular" in free.transform_names


def count_range(declared: Declared, free: Free) -> tuple[float, float]:
    """Bounds on every element of a discrete variable. One that is not known is infinite."""
    name = family(free.rv)
    arguments = parameters(free.rv)

    def bound(position: int, unknown: float) -> np.ndarray:
        value = declared.constant(arguments[position])
        return np.array(unknown) if value is None else value

    if name == "Bernoulli":
        return 0, 1
    if name == "Categorical":
        (p,) = evaluate(declared.in_values(arguments), declared.given | declared.split(declared.start))
        return 0, p.shape[-1] - 1
    if name == "DiscreteUniform":
        return float(bound(0, -np.inf).min()), float(bound(1, np.inf).max())
    if name in ("Binomial", "BetaBinomial"):
        return 0, float(bound(0, np.inf).max())
    least = {"Poisson": 0, "NegBinomial": 0, "Geometric": 1}
    return least.get(name, -np.inf), np.inf


@np.errstate(all="ignore")
def scalar_range(declared: Declared, free: Free) -> tuple[float, float]:
    """The ends of a scalar variable's prior support."""
    if free.is_discrete:
        return count_range(declared, free)
    if is_angle(free):
        return -np.pi, np.pi
    if free.transform is None:
        return -np.inf, np.inf
    # An end may be another variable, so those go to their own ends too.
    rows = np.tile(declared.start, (64, 1))
    for other in declared.free:
        if not other.is_discrete:
            scale = 40 if other.transform else 1e30
            signs = np.random.default_rng(other.columns.start).choice([-1, 1], rows[:, other.columns].shape)
            rows[:, other.columns] = scale * signs
    rows[:, free.columns] = np.resize([-_FARTHEST, _FARTHEST], (len(rows), 1))
    ends = declared.constrain(rows)[free.name]
    ends = np.where(np.abs(ends) > 1e15, ends * np.inf, ends) if declared.parents(free.rv) else ends
    return float(np.nanmin(ends)), float(np.nanmax(ends))
