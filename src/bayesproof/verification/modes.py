"""Check a claimed MAP estimate."""

import numpy as np
from scipy import optimize

from bayesproof.graph.declared import Declared
from bayesproof.graph.identity import Joint, Points, log_joint
from bayesproof.graph.recognition import ExactSolution
from bayesproof.graph.variables import element_names
from bayesproof.inputs import Array
from bayesproof.verification import diagnosis
from bayesproof.verification.claims import Claim
from bayesproof.verification.identity import observation_count
from bayesproof.verification.outcome import Kind, Outcome
from bayesproof.verification.reference import Referee
from bayesproof.verification.report import rows

_RIVALS = 2000
_RESTARTS = 4


def check_map(exact: ExactSolution | None, referee: Referee, claim: Claim, outcome: Outcome) -> None:
    declared = referee.declared
    can_climb = len(claim.map) == len(declared.free) and all(
        f.shape == f.value_shape and not f.is_discrete for f in declared.free
    )
    if exact and exact.map:
        right, against = dict(exact.map), "closed form"
        tolerances = {
            name: 1e-9 * np.abs(right[name]) + 1e-9 * np.ptp(values, axis=0)
            for name, values in exact.draw(9, 0).items()
        }
    elif can_climb and referee.best:
        chosen = referee.rng.choice(len(referee.best.rows), _RIVALS, p=referee.best.weights)
        found = _climb(declared, claim.map, declared.constrain(referee.best.rows[np.unique(chosen)]))
        if found is None:
            return
        (right, tolerances), against = found, "optimisation"
    else:
        return
    for name, got in claim.map.items():
        labels = element_names(name, got.shape)
        agrees = (np.abs(got - right[name]) <= tolerances[name]) | (np.isnan(got) & np.isnan(right[name]))
        table = rows("MAP", labels, got, right[name], 0.0, tolerances[name], against, agrees)
        if not outcome.add(table, (Kind.MAP, "")):
            wrong = table[table["status"] == "fail"].iloc[0]
            outcome.findings.append(
                diagnosis.diagnose_value(
                    "map", wrong["variable"], wrong["exact"], wrong["sampled"], observation_count(declared)
                )
            )


def _climb(declared: Declared, claimed: Points, rivals: Points) -> tuple[Points, Points] | None:
    """The mode above the claimed point, or above a rival that is higher; and how well it is determined."""
    ends = np.cumsum([f.columns.stop - f.columns.start for f in declared.free])[:-1]

    def split(flat: Array) -> Points:
        parts = np.split(flat, ends, axis=-1)
        return {f.name: part.reshape(flat.shape[:-1] + f.shape) for f, part in zip(declared.free, parts, strict=True)}

    def height(rows: Array) -> Array:
        return np.nan_to_num(log_joint(declared, split(rows)), nan=-np.inf, neginf=-np.inf)

    def depth(step: Array) -> float:
        return peak - height((start + step * widths)[None])[0]

    columns = [np.concatenate([claimed[f.name][None], rivals[f.name]]) for f in declared.free]
    candidates = np.hstack([column.reshape(len(column), -1) for column in columns])
    heights = height(candidates)
    # A peak is flat, so its place is known only to the root of the density's rounding.
    rounding = Joint.at(declared, split(candidates[[heights.argmax()]])).tolerance[0]
    first = int((heights >= heights.max() - rounding).argmax())
    start = candidates[first]
    peak = heights[first]
    lengths = 2.0 ** np.arange(-45, 45)
    axes = np.eye(len(start))
    sides = [np.fmax(*(height(start + sign * np.outer(lengths, axis)) for sign in (-1, 1))) for axis in axes]
    widths = np.array([lengths[(side < peak - 0.5).argmax()] for side in sides])
    step = np.zeros(len(start))
    for _ in range(_RESTARTS):
        options = {"initial_simplex": np.vstack([step, step + 0.1 * axes]), "xatol": 1e-8, "fatol": rounding}
        found = optimize.minimize(depth, step, method="Nelder-Mead", options=options)
        if found.success:
            return split(start + found.x * widths), split(widths * 10 * np.sqrt(rounding))
        step = found.x
    return None
