"""A real file system of a few megabytes, which only the commands of one test can see."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from helpers import CARNET


@dataclass
class Disk:
    path: Path
    """As the commands see it."""
    outside: Path
    """As the test sees it."""

    def leave(self, kilobytes):
        """Fill all but so much."""
        self.empty()
        assert shutil.disk_usage(self.outside).total < 2**23, "This is not the small disk."
        # A server may be writing too, so the free space cannot be measured ahead.
        with open(self.outside / "filler", "wb", buffering=0) as filler:
            # The write stops short where the disk is full, and fails if it is full already.
            with suppress(OSError):
                filler.write(bytes(2**23))
            filler.truncate(max(filler.tell() - kilobytes * 1024, 0))

    def empty(self):
        with suppress(FileNotFoundError):
            os.unlink(self.outside / "filler")


@contextmanager
def small_disk(path):
    """While it lasts, `CARNET` runs in a mount namespace that has it."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    path.mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs permission to mount in a namespace")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        CARNET[:0] = enter
        try:
            yield Disk(path, Path(f"/proc/{holder.pid}/root{path}"))
        finally:
            del CARNET[: len(enter)]
