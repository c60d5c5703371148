"""Threads that each wait on a job."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Iterable[T], at_once: int | None = None) -> list[R]:
    """Results in the items' order. The first error is raised at once, and leaves the caller to end the other jobs."""
    todo = list(items)
    pool = ThreadPoolExecutor(at_once or max(1, len(todo)))
    try:
        futures = [pool.submit(function, item) for item in todo]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
