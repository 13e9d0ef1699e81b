"""Running work that releases the GIL, such as the embedding model, in a background thread."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work` in a thread, and return a function that waits for its result."""
    try:
        return _pool(os.getpid()).submit(work).result
    except RuntimeError:
        # No thread can be had, as once the program's main thread has ended.
        return work


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """Return the thread pool for a process id. A pool's threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="carnet")
