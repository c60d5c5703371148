"""Threads that each wait on a job."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(
    function: Callable[[T], R], items: Iterable[T], at_once: int | None = None, stop: Callable[[], None] | None = None
) -> list[R]:
    """Results in the items' order. The first error is raised at once.

    `stop` ends the other jobs, and their threads are then waited for. Without it, that is left to the caller.
    """
    todo = list(items)
    pool = ThreadPoolExecutor(at_once or max(1, len(todo)))
    try:
        futures = [pool.submit(function, item) for item in todo]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    except BaseException:
        if stop is not None:
            stop()
        raise
    finally:
        pool.shutdown(wait=stop is not None, cancel_futures=True)
