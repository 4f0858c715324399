"""The user's model as PyMC itself compiles it, with none of our rewrites."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any

import numba
import numpy as np
import pymc as pm
from pytensor.gradient import NullTypeGradError

from bayesproof.errors import UnreliableEstimateError
from bayesproof.graph.compiling import as_tuple, compiling, wrapper
from bayesproof.graph.declared import Declared
from bayesproof.graph.interpret import evaluate_rows
from bayesproof.graph.variables import Free
from bayesproof.inputs import Array

#: Rows evaluated, times the values in the data and the parameters: some minutes' work.
MAX_WORK = 3e10
_PRIOR_DRAWS = 1000
_SOURCE = """
def by_row(rows, results, shared):
    for i in range(len(rows)):
        row = rows[i]
        arguments = {arguments} + shared
        try:
            results[i] = inner(*arguments)[0].ravel()
        except Exception:
            results[i] = np.nan
"""


class Untouched:
    """Functions of rows of the unconstrained values, in the columns of `declared`."""

    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.model = declared.model
        #: PyMC takes these on their own scale, where we have given them a transform.
        self._retransformed = [f for f in declared.free if f.is_transform_ours]
        if chained := [f for f in self._retransformed if self.model.rvs_to_transforms[self.model[f.name]] is not None]:
            raise UnreliableEstimateError(f"The transform of `{chained[0].name}` does not cover its support.")
        self._jacobians = [declared.log_jacobian(f) for f in self._retransformed]
        self._shapes = [f.shape if f in self._retransformed else f.value_shape for f in declared.free]
        self._row_work = 30 + declared.size + sum(np.size(value) for value in declared.given.values())
        self._work = 0

    def log_density(self, rows: Array) -> Array:
        self._work += len(rows) * self._row_work
        if self._work > MAX_WORK:
            raise UnreliableEstimateError("PyMC's own density would take too long to integrate on so much data.")
        return self._with_jacobians(self._logp, rows)

    def log_prior(self, rows: Array) -> Array:
        return self._with_jacobians(self._prior_logp, rows)

    @np.errstate(all="ignore")
    def _with_jacobians(self, logp: Callable[[Array], Array], rows: Array) -> Array:
        declared = self.declared
        if not self._retransformed:
            return logp(rows)[:, 0]
        natural = declared.constrain(rows)
        values = [
            natural[f.name].reshape(len(rows), -1) if f in self._retransformed else rows[:, f.columns]
            for f in declared.free
        ]
        jacobians = evaluate_rows(self._jacobians, declared.given, declared.split(rows))
        return logp(np.hstack(values))[:, 0] + sum(jacobians)

    @cached_property
    def _logp(self) -> Callable[[Array], Array]:
        return self._by_row(self.model.compile_logp, 1)

    @cached_property
    def _prior_logp(self) -> Callable[[Array], Array]:
        return self._by_row(partial(self.model.compile_logp, list(self.model.free_RVs)), 1)

    @cached_property
    def gradient(self) -> Callable[[Array], Array] | None:
        if self._retransformed or any(f.is_discrete for f in self.declared.free):
            return None
        try:
            return self._by_row(self.model.compile_dlogp, self.declared.size)
        except (NotImplementedError, NullTypeGradError):
            return None

    def _by_row(self, compile_: Callable[..., Any], width: int) -> Callable[[Array], Array]:
        """Loop in compiled code, as a call from Python costs more than a small model does."""
        arguments = []
        start = 0
        for value, shape in zip(self.model.value_vars, self._shapes, strict=True):
            dtype = "bool_" if value.dtype == "bool" else value.dtype
            arguments.append(f"row[{start}:{start + prod(shape)}].astype(np.{dtype}).reshape({shape})")
            start += prod(shape)
        source = _SOURCE.format(arguments=as_tuple(arguments))

        def compile_loop() -> tuple[Any, tuple[Any, ...]]:
            function = compile_(mode="NUMBA").f
            shared = tuple(cell.value for cell in function.input_storage[len(arguments) :])
            if any(isinstance(value, np.random.Generator) for value in shared):
                raise UnreliableEstimateError("PyMC's own density of this model is random.")
            plain, may_be_kept = wrapper(source, "by_row", function.vm.jit_fn, {})
            loop = numba.njit(plain, cache=may_be_kept)
            loop(np.empty((0, start)), np.empty((0, width)), shared)
            return loop, shared

        loop, shared = compiling(compile_loop)

        def by_row(rows: Array) -> Array:
            results = np.empty((len(rows), width))
            loop(np.array(rows, float, order="C"), results, shared)
            return results

        return by_row

    @np.errstate(all="ignore")
    def prior_rows(self, rng: np.random.Generator) -> tuple[Array, bool]:
        """Draws of the prior, and whether they all are. What cannot be drawn is spread about the initial point."""
        declared = self.declared

        def drawn(variables: list[Free]) -> dict[str, Array]:
            try:
                values = pm.draw([self.model[f.name] for f in variables], _PRIOR_DRAWS, rng, mode="FAST_COMPILE")
            except (NotImplementedError, ValueError):
                return {}
            return {f.name: value for f, value in zip(variables, values, strict=True)}

        points = drawn(declared.free)
        is_whole = bool(points)
        for free in [] if is_whole else declared.free:
            missing = np.full((_PRIOR_DRAWS, *free.shape), 0 if free.is_discrete else np.nan)
            points |= drawn([free]) or {free.name: missing}
        rows = declared.unconstrain(points)
        nearby = declared.start + 2 * rng.standard_normal(rows.shape)
        return np.where(np.isfinite(rows), rows, nearby), is_whole
