"""Using a second core while the first does something else."""

import marshal
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Callable[[], T]:
    """Start work that lets go of the interpreter, as the model does. Returns what waits for it."""
    try:
        return _pool(os.getpid()).submit(work).result
    except RuntimeError:
        # No thread can be had, as once the program's main thread has ended.
        return work


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """One for each process, since its threads do not survive a caller's fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="carnet")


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
        finally:
            os._exit(0)
    os.close(writing)

    def result() -> T:
        with open(reading, "rb") as pipe:
            data = pipe.read()
        # It is gone already if whoever started this process has SIGCHLD ignored.
        with suppress(ChildProcessError):
            if child > 0:
                os.waitpid(child, 0)
        try:
            return cast(T, marshal.loads(data))
        except EOFError:
            return work()

    return result
