"""The mass that falls between modes: a heavy tail crosses its cell's border, and the next cell's bridge misses it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesproof.bridge.affine import Diagonal
from bayesproof.bridge.estimator import Run
from bayesproof.bridge.flow import Flow
from bayesproof.bridge.modes import Mode
from bayesproof.bridge.target import Target, log_standard_normal
from bayesproof.results import Evidence

_POINTS = 8000


@dataclass(frozen=True)
class Bridged:
    """A cell's integral, and the run that gave it."""

    evidence: Evidence
    run: Run


@np.errstate(all="ignore")
def spilt_share(target: Target, modes: Sequence[Mode], cells: Sequence[Bridged | None], log_total: float) -> float:
    """Roughly, by importance sampling from each cell's proposal made wider. A cell with no bridge is None."""
    d, share = len(target.names), 0.0
    wider = Diagonal(np.zeros(d), np.full(d, 1 + 2 / np.sqrt(d)))
    for source in filter(None, cells):
        z = source.run.rng.standard_normal((_POINTS, d))
        x, log_det, _ = Flow((*source.run.flow.layers, wider)).push(z)
        masses = np.exp(target.evaluate(x)[0] + log_det - log_standard_normal(z) - log_total) / _POINTS
        owners = np.argmax([mode.log_density(x) for mode in modes], axis=0)
        for index, cell in enumerate(cells):
            if cell and cell is not source and (is_there := (owners == index) & (masses > 0)).any():
                share += masses[is_there] @ cell.run.share_cut_off(x[is_there], cell.evidence.log_evidence)
    return float(share)
