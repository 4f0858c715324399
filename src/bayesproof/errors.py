"""Every way in which bayesproof declines to give an answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class BayesproofError(Exception):
    """Base of every refusal.

    `estimate` holds the doubtful result, where one was computed, for inspection only.
    """

    def __init__(self, message: str, estimate: Any = None) -> None:
        super().__init__(message)
        self.estimate = estimate


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Say which model or statement a refusal is about."""
    try:
        yield
    except BayesproofError as error:
        error.args = (f"{subject}: {error}",)
        raise


class InputError(BayesproofError, ValueError):
    """An argument, or the data in a model, is invalid."""


class NotConjugateError(BayesproofError):
    """The model has no closed form that bayesproof knows."""


class ImproperPriorError(BayesproofError):
    """A prior or the posterior has infinite mass, so no evidence exists."""


class UnsupportedModelError(BayesproofError):
    """The model's density is not fit for an evidence as it is declared."""


class UnreliableEstimateError(BayesproofError):
    """An estimate was attempted and cannot be trusted."""


class BadDrawsError(UnreliableEstimateError):
    """The draws are not a usable sample of this model's posterior."""


class InvalidDensityError(UnreliableEstimateError):
    """The log density is NaN or +inf where the posterior has mass; `point` is such a place."""

    point: Any = None


class MismatchError(UnreliableEstimateError):
    """The density that would be integrated is not the model's own, or could not be compared with it.

    `rewrites` are those that made it, and `values` are the model's unconstrained values at which the two differ.
    """

    rewrites: frozenset[Any] = frozenset()
    values: Any = None


class IncomparableError(BayesproofError):
    """The models do not describe the same data in the same way."""


class ConvergenceWarning(UserWarning):
    """The draws that `sample` returned failed a convergence check."""
