"""Keeping a process small under glibc, which holds on to freed memory unless it is told not to."""

import sys
from contextlib import suppress

_M_ARENA_MAX = -8


def release_free_memory() -> None:
    _call("malloc_trim", 0)


def share_one_heap() -> None:
    """Make later threads use one heap, since the free end of a thread's own is never released."""
    _call("mallopt", _M_ARENA_MAX, 1)


def _call(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        # musl has neither function, and needs neither.
        with suppress(AttributeError):
            getattr(ctypes.CDLL(None), function)(*arguments)
