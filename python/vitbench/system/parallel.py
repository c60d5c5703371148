"""Runs jobs in parallel, with one thread waiting on each."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(
    function: Callable[[T], R], items: Iterable[T], at_once: int | None = None, stop: Callable[[], None] | None = None
) -> list[R]:
    """Maps `function` over the items in threads, and keeps their order. The first error is raised at once.

    `stop` ends the other jobs, and their threads are then waited for. Without it, that is left to the caller.
    """
    item_list = list(items)
    pool = ThreadPoolExecutor(at_once or max(1, len(item_list)))
    try:
        futures = [pool.submit(function, item) for item in item_list]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    except BaseException:
        if stop is not None:
            stop()
        raise
    finally:
        pool.shutdown(wait=stop is not None, cancel_futures=True)
