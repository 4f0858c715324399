"""The settings under which PyTensor compiles anything for us, and the means to call its code from our own."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from itertools import batched
from typing import Any

import numba
import numpy as np
import pytensor
from pytensor.link.numba import cache

from bayesproof.numba_cache import past_damage


class _Settings:
    """They are the whole process's, so the first thread to need them sets them, and the last restores the old ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                # With fast math, code from the disk cache rounds otherwise than new code, so a seed would not repeat.
                self._restore.enter_context(pytensor.config.change_flags(numba__fastmath=False))
                self._restore.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Numba will use object mode|Cannot cache compiled function")
                warnings.filterwarnings("ignore", category=numba.NumbaPerformanceWarning)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()


_settings = _Settings()


def as_tuple(arguments: Sequence[str]) -> str:
    """Source for a tuple of these expressions. Numba cannot compile the bytecode for more than 30 in one go."""
    return " + ".join(f"({', '.join(group)},)" for group in batched(arguments, 25)) or "()"


def wrapper(source: str, name: str, inner: Any, names: dict[str, Any]) -> tuple[Any, bool]:
    """The function `name` in `source`, which calls PyTensor's compiled `inner`; and whether Numba may cache it."""
    inner_key = cache.CACHED_SRC_FUNCTIONS.get(inner.py_func)
    key = inner_key and sha256((inner_key + source).encode()).hexdigest()
    names = {"np": np, "inner": inner, "__name__": __name__, **names}
    return cache.compile_numba_function_src(source, name, names, cache_key=key), bool(key)


def compiling[T](work: Callable[[], T]) -> T:
    """Do any work that has PyTensor compile a graph."""
    with _settings.held():
        return past_damage(work, cache.NUMBA_CACHE_PATH)
