"""Survive a file in Numba's disk cache that was cut short, as by a full disk or a killed process.

Numba would fail on it at every run, so it is deleted and its code compiled anew.
"""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """`numba.njit` with a disk cache. Our own functions have few files, so those are looked over at once."""

    def decorate(function: Any) -> Any:
        dispatcher = numba.njit(cache=True, **options)(function)
        _delete_damaged(Path(dispatcher.stats.cache_path))
        return dispatcher

    return decorate


def past_damage[T](compile_or_load: Callable[[], T], folder: Path) -> T:
    """For a folder with too many files to look over until one fails."""
    try:
        return compile_or_load()
    except (pickle.UnpicklingError, EOFError):
        _delete_damaged(folder)
        return compile_or_load()


def _delete_damaged(folder: Path) -> None:
    for path in folder.glob("*.nb[ic]"):
        # Another process may be doing the same.
        with suppress(FileNotFoundError):
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                is_whole = file.read() == pickle.STOP
            if not is_whole:
                path.unlink()
