"""Run many fits, one after another or on any `concurrent.futures` executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import nullcontext

import cloudpickle

from bayesproof.display import progress
from bayesproof.threads import finish_lazy_imports, serial_blas


def _attempt[T](job: Callable[[], T]) -> T | Exception:
    try:
        return job()
    except Exception as error:
        return error


def _attempt_packed(packed: bytes) -> bytes:
    return cloudpickle.dumps(_attempt(cloudpickle.loads(packed)))


def run_all[T](
    jobs: Sequence[Callable[[], T]], executor: Executor | None, description: str, progressbar: bool
) -> list[T | Exception]:
    """Each job's result or its exception, in order. Jobs carry their own seeds, so where they run changes nothing."""
    results: dict[int, T | Exception] = {}
    # This thread outlasts a pool's, so it holds the limit for them.
    with progress(description, progressbar) as update, nullcontext() if executor is None else serial_blas():
        if executor is None:
            for index, job in enumerate(jobs):
                update(index, len(jobs), f"{index}/{len(jobs)}")
                results[index] = _attempt(job)
            return list(results.values())
        finish_lazy_imports()
        futures = {}
        try:
            for index, job in enumerate(jobs):
                # PyMC models hold closures, which the standard pickle of a process pool cannot send.
                futures[executor.submit(_attempt_packed, cloudpickle.dumps(job))] = index
            for future in as_completed(futures):
                results[futures[future]] = _attempt(lambda: cloudpickle.loads(future.result()))  # noqa: B023
                update(len(results), len(jobs), f"{len(results)}/{len(jobs)}")
        finally:
            for future in futures:
                future.cancel()
    return [results[index] for index in range(len(jobs))]
