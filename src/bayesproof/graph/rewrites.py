"""The ways in which the density that is integrated may differ in form from the one that the user wrote."""

from enum import Enum


class Rewrite(Enum):
    """In the order in which they are given up, where the certificate fails."""

    RELABELLING = "folding relabellings"
    COORDINATES = "other coordinates"
    STATISTICS = "sufficient statistics"
    CACHE = "cached code"
    STABLE_LOGS = "stable logs"
    SUMS = "summing discrete variables out"
