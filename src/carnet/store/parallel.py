"""Running work that releases the GIL, such as the embedding model, in a background thread."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

S = TypeVar("S")
T = TypeVar("T")

# More threads would take over a developer's machine, for work that nobody is waiting for.
_MOST_CORES = 4


def in_thread(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work` in a thread, and return a function that waits for its result."""
    try:
        return _pool(os.getpid()).submit(work).result
    except RuntimeError:
        # No thread can be had, as once the program's main thread has ended.
        return work


def on_all_cores(work: Callable[[S], T], items: Sequence[S]) -> list[T]:
    """Apply `work` to each item, in a thread for each core, and return the results in order."""
    threads = min(os.cpu_count() or 1, _MOST_CORES, len(items))
    if threads < 2:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    # Not the shared pool, where a question would have to wait behind this work.
    with ThreadPoolExecutor(threads, thread_name_prefix="carnet") as pool:
        try:
            results = pool.map(work, items)
        except RuntimeError:
            results = map(work, items)
        return list(results)


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """Return the thread pool for a process id. A pool's threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="carnet")
