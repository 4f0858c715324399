"""Run many fits, one after another or on any `concurrent.futures` executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed

import cloudpickle

from bayesproof.display import progress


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
    with progress(description, progressbar) as update:
        if executor is None:
            for index, job in enumerate(jobs):
                update(index, len(jobs), f"{index}/{len(jobs)}")
                results[index] = _attempt(job)
            return list(results.values())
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
