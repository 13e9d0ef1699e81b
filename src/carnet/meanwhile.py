"""Using a second core for work that lets go of the interpreter, as the model does."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def meanwhile(work: Callable[[], T]) -> Callable[[], T]:
    """Start the work in a thread, and return what waits for its result."""
    from concurrent.futures import ThreadPoolExecutor

    # One for each piece of work, since a kept pool would not survive a caller's fork.
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result
