"""Run nutpie's NUTS on a compiled density."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numba
import numpy as np
import nutpie
import psutil
import pyarrow
from nutpie import _lib

from bayesproof.display import progress
from bayesproof.errors import BadDrawsError, InputError
from bayesproof.graph.compiled import Compiled
from bayesproof.inputs import Array

#: For each value that is stored, as measured: at the peak of `sample`, and of the address space in nutpie.
_BYTES_USED, _BYTES_RESERVED = 32, 100
_STATISTICS = (
    "diverging",
    "energy",
    "logp",
    "n_steps",
    "depth",
    "maxdepth_reached",
    "step_size",
    "mean_tree_accept",
)


@dataclass(frozen=True)
class Settings:
    draws: int = 1000
    chains: int = 4
    tune: int = 400
    target_accept: float = 0.8
    adaptation: str = "diag"
    maxdepth: int = 10


def _copy(size: int, expanded_size: int, point: Any, expanded: Any, data: Any) -> int:
    for i in range(size):
        expanded[i] = point[i]
    return 0


@cache
def _copier() -> Any:
    """nutpie wants a function from a point to the variables to store. We store the point."""
    doubles = numba.types.CPointer(numba.float64)
    signature = numba.int64(numba.uint64, numba.uint64, doubles, doubles, numba.types.voidptr)
    return numba.cfunc(signature, cache=True)(_copy)


@dataclass(frozen=True)
class _Model:
    """The part of nutpie's `CompiledModel` that `nutpie.sample` uses."""

    compiled: Compiled
    starts: Array

    @property
    def n_dim(self) -> int:
        return self.compiled.size

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *progress_and_store: Any) -> Any:
        size, sizes = self.n_dim, {"unconstrained_parameter": self.n_dim}
        model = _lib.PyMcModel(
            _lib.LogpFunc(self.compiled.address, self.compiled.data_address, self),
            _lib.ExpandFunc(size, size, _copier().address, 0, self),
            _lib.PyVariable.new_variables(["x"], ["float64"], [(size,)], sizes, {}),
            size,
            sizes,
            {},
            lambda seed: self.starts[seed % len(self.starts)].copy(),
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *progress_and_store)


def _refuse_if_too_large(values: int) -> None:
    """nutpie aborts the whole process where it cannot have its memory."""
    process, shares = psutil.Process(), [psutil.virtual_memory().available / _BYTES_USED]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        shares.append((limit - process.memory_info().vms) / _BYTES_RESERVED)
    if values > min(shares):
        raise InputError(
            f"Sampling would store {values:,} values (chains × iterations × parameters), but there is memory for only "
            f"{int(min(shares)):,}. Ask for fewer draws."
        )


def run_nuts(
    compiled: Compiled, starts: Array, settings: Settings, rng: np.random.Generator, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """(chain, draw, parameter) draws and the sampler's statistics. Each chain starts at one of `starts`."""
    _refuse_if_too_large(settings.chains * (settings.draws + settings.tune) * compiled.size)
    compiled.errors.clear()
    with progress("Sampling", progressbar) as update:

        def report(chains: list[Any]) -> None:
            done, total = sum(c.finished_draws for c in chains), sum(c.total_draws for c in chains)
            update(done, total, f"{len(chains)} chains, {sum(c.divergences for c in chains)} divergences")

        # Not blocking, as nutpie would answer Ctrl-C with a partial trace and carry on.
        sampler = nutpie.sample(
            _Model(compiled, starts),
            **vars(settings),
            seed=int(rng.integers(2**63)),
            progress_bar=False,
            progress_callback=report if progressbar else None,
            return_raw_trace=True,
            blocking=False,
        )
        try:
            draws, statistics = sampler.wait().get_arrow_trace()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        except BaseException as error:
            # A Rust panic is not an Exception.
            if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
                raise
            raise BadDrawsError(f"The sampler failed: {str(error).splitlines()[0]}.") from error
    if compiled.errors:
        raise compiled.errors.pop()

    def column(batches: list[Any], name: str) -> Array:
        arrays = [pyarrow.array(batch.column(name))[settings.tune :] for batch in batches]
        return np.stack([(a.flatten() if name == "x" else a).to_numpy(zero_copy_only=False) for a in arrays])

    points = column(draws, "x").reshape(settings.chains, settings.draws, -1)
    return points, {name: column(statistics, name) for name in _STATISTICS}
