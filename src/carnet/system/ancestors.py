"""The environments that this process and its ancestors were started with."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress


def starting_environments() -> Iterator[dict[str, str]]:
    """Yield the environments of this process and then its ancestors, except unreadable ones."""
    if sys.platform == "linux":
        # Importing psutil would add a tenth to the time of every command.
        yield from _from_proc()
    else:
        import psutil

        with suppress(psutil.Error):
            for process in [psutil.Process(), *psutil.Process().parents()]:
                with suppress(psutil.Error, OSError):
                    yield process.environ()


def _from_proc() -> Iterator[dict[str, str]]:
    process = "self"
    with suppress(OSError):
        while process != "0":
            with suppress(PermissionError), open(f"/proc/{process}/environ", "rb") as file:
                pairs = (pair.partition("=") for pair in os.fsdecode(file.read()).split("\0"))
                yield {name: value for name, _, value in pairs}
            with open(f"/proc/{process}/stat", "rb") as file:
                # The program's name, in brackets, may hold spaces.
                process = file.read().rpartition(b")")[2].split()[1].decode()
