"""Spread array work over a few cores. NumPy and our compiled code release the GIL."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache

from threadpoolctl import ThreadpoolController

THREADS = min(os.cpu_count() or 1, 4)
_BLAS_OWNER = threading.RLock()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Our own threads keep the cores busy, and small products are slower on several.

    The limit is the whole process's, so one thread at a time sets it. Another would take it for the setting to restore.
    """
    if not _BLAS_OWNER.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _BLAS_OWNER.release()


def finish_lazy_imports() -> None:
    """JAX may be set to load on first use. SciPy looks into it, and a second thread would find it half loaded."""
    getattr(sys.modules.get("jax"), "Array", None)


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2:
        return [function(item) for item in items]
    finish_lazy_imports()
    # Each item gets the caller's context, which holds NumPy's setting for floating-point warnings.
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda item, context: context.run(function, item), items, [copy_context() for _ in items]))


def in_blocks[T](function: Callable[[slice], T], count: int, size: int) -> list[T]:
    """Apply to even slices of `range(count)`, none longer than `size`. They do not depend on the number of cores."""
    blocks = 2 * -(-count // (2 * size)) if 2 * count > size else 1
    return in_threads(function, [slice(count * i // blocks, count * (i + 1) // blocks) for i in range(blocks)])
