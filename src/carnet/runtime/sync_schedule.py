"""When to sync without being asked. There is no daemon: any process may start an attempt."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from carnet.storage.store import Store
from carnet.storage.vault.sync_record import has_remote, sync_record

INTERVAL_SECONDS = 300.0

# A busy server's writes go out together.
_SOONEST_SECONDS = 3.0


class Schedule:
    def __init__(self, *, pull_at_start: bool) -> None:
        self._wanted_at = time.time() if pull_at_start else -1.0
        self._attempted_at = 0.0
        self._started = -_SOONEST_SECONDS
        self._waiter: threading.Thread | None = None

    @property
    def _wanted(self) -> bool:
        return self._wanted_at >= self._attempted_at

    def note_commit(self) -> None:
        self._wanted_at = time.time()

    def note_sync(self) -> None:
        self._attempted_at = time.time()

    def seconds_to_wait(self) -> float:
        """Until `tick` is next worth calling."""
        return _SOONEST_SECONDS if self._wanted else INTERVAL_SECONDS / 5

    def tick(self, store: Store, *, last_chance: bool = False) -> None:
        """Start an attempt if there is something to push, or the last one was long ago."""
        vaults = list(filter(has_remote, store.vaults.values()))
        if not vaults or os.environ.get("CARNET_AUTO_SYNC", "").lower() in (
            "0",
            "false",
            "no",
            "off",
        ):
            self.note_sync()
            return
        # Any process's attempt will do, or each of many servers would start its own.
        oldest = min(sync_record(vault).last_attempt for vault in vaults)
        if (age := time.time() - oldest) >= 0:
            self._attempted_at = max(self._attempted_at, oldest)
        running = self._waiter and self._waiter.is_alive()
        if not (self._wanted or (abs(age) > INTERVAL_SECONDS and not running)):
            return
        if not last_chance and (running or time.monotonic() - self._started < _SOONEST_SECONDS):
            return
        self._attempted_at, self._started = time.time(), time.monotonic()
        with suppress(OSError):
            process = subprocess.Popen(
                # -P, so that no module of the user's current folder is imported by accident.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "carnet.runtime.background_sync",
                    str(store.home.root),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=store.home.root,
                start_new_session=True,
            )
            self._waiter = threading.Thread(target=process.wait, daemon=True)
            self._waiter.start()

    def wait(self, seconds: float) -> None:
        """Give a running attempt a moment. It goes on by itself if it needs longer."""
        if self._waiter:
            self._waiter.join(seconds)
