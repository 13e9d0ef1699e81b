"""Using a second core while the first does something else."""

import marshal
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def meanwhile(work: Callable[[], T]) -> Callable[[], T]:
    """Start work that lets go of the interpreter, as the model does. Returns what waits for it."""
    from concurrent.futures import ThreadPoolExecutor

    # One for each piece of work, since a kept pool would not survive a caller's fork.
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result


def forked(work: Callable[[], T]) -> Callable[[], T]:
    """The same for work in Python, which needs a process. It must not use an open database.

    Where a fork is not safe, or it fails, the work is done by whoever waits for it.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return work
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:
        child = -1
    if not child:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(marshal.dumps(work()))  # type: ignore[arg-type]
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)

    def result() -> T:
        with open(reading, "rb") as pipe:
            data = pipe.read()
        return marshal.loads(data) if child > 0 and not os.waitpid(child, 0)[1] else work()

    return result
