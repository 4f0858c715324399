"""A log evidence with its error and provenance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bayesproof.display import Displayed, format_with_error

#: Marks a field that a saved file may lack, and that its reader may ignore.
OPTIONAL = {"is_optional": True}


@dataclass(frozen=True)
class Dataset:
    """What an evidence is the probability of, in as much detail as a comparison needs."""

    size: int
    #: Hashes of the values as a multiset, so that reordering or splitting the data changes nothing.
    #: Binomial counts have a second, of successes and failures, which is how a Multinomial sees them.
    digests: tuple[int, ...]
    #: How many of the values are scored by a probability; the rest are scored by a density.
    #: None where a custom likelihood leaves that open.
    discrete: int | None
    #: The total of the trials behind any Binomial counts.
    trials: float
    #: The observed variables' distributions, by name.
    families: Mapping[str, str]
    #: More data may be inside a Potential, out of sight.
    is_partial: bool = False
    #: A hash of the values that are scored by a probability.
    discrete_digest: int | None = field(default=None, metadata=OPTIONAL)
    #: How many of the values are fixed by the others, as the last of a simplex is. A density leaves those out.
    determined: int | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True, repr=False, eq=False)
class Evidence(Displayed):
    """A log marginal likelihood and its standard error.

    `method` is "exact", "bridge" or "quadrature". `diagnostics` says how the figure was reached:
    for a bridge, the `proposal`, its `overlap` with the posterior (0 to 1), `pareto_k` of the
    weights, and which side the error is `limited_by`. `missed_mass` is there if the draws lack a
    mode that was counted, and is its share of the posterior. `funnel_mass` is the same for the neck of a funnel.
    """

    log_evidence: float
    se: float
    method: str
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    #: What was repaired or assumed on the way.
    notes: tuple[str, ...] = ()
    #: None for a density that is not a PyMC model.
    data: Dataset | None = None

    def __float__(self) -> float:
        return self.log_evidence

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        headline = f"log evidence {format_with_error(self.log_evidence, self.se)} ({self.method})"
        notes = list(self.notes)
        if "overlap" in self.diagnostics:
            summary = (
                "Proposal: {proposal}. Overlap {overlap:.2f}, Pareto k {pareto_k:.2f}, limited by the {limited_by}."
            )
            notes.insert(0, summary.format_map(self.diagnostics))
        return headline, None, notes
