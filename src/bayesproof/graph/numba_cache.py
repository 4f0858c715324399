"""Survive a file in Numba's disk cache that was cut short, as by a full disk or a killed process."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path

from pytensor.link.numba.cache import NUMBA_CACHE_PATH


def compiled_past_damage[T](compile_or_load: Callable[[], T]) -> T:
    """Numba would fail on such a file at every run, so it is deleted and its code compiled anew."""
    try:
        return compile_or_load()
    except (pickle.UnpicklingError, EOFError):
        for path in Path(NUMBA_CACHE_PATH).glob("*.nb[ic]"):
            if _is_cut_short(path):
                path.unlink(missing_ok=True)
        return compile_or_load()


def _is_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read() != pickle.STOP
