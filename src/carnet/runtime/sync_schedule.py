"""Deciding when to start a background sync, and with which caller's environment variables.

Any Carnet process may start one.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from carnet.store.store import Store
from carnet.store.vault.sync_record import has_remote, sync_record
from carnet.system.processes import start_detached

INTERVAL_SECONDS = 300.0
UNREACHABLE = 3
"""The exit code of a background sync that failed at the remote. Another environment may work."""

# The least time between attempts, so that a busy server's writes are pushed together.
_SOONEST_SECONDS = 3.0
_MOST_ENVIRONMENTS = 8
_MOST_TRIED = 3
_SYNC_VARIABLES = (
    *("CARNET_AUTO_SYNC", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "GIT_SSH_COMMAND"),
    *("GIT_CONFIG_GLOBAL", "HTTPS_PROXY", "https_proxy"),
)


class Schedule:
    def __init__(self) -> None:
        self._wanted_at = -1.0
        self._attempted_at = 0.0
        self._started = -_SOONEST_SECONDS
        self._waiter: threading.Thread | None = None
        self._mutex = threading.Lock()
        self._environments: dict[object, Mapping[str, str]] = {}
        """Recent callers' environments, one per set of SSH, git and proxy settings, newest last."""
        self._worked: object = None

    @property
    def _wanted(self) -> bool:
        return self._wanted_at >= self._attempted_at

    def want(self) -> None:
        self._wanted_at = time.time()

    def note_sync(self) -> None:
        self._attempted_at = time.time()

    def note_caller(self, environment: Mapping[str, str]) -> bool:
        """Keep a caller's environment for syncs. Return whether its sync settings are new."""
        key = tuple(map(environment.get, _SYNC_VARIABLES))
        with self._mutex:
            is_new = self._environments.pop(key, None) is None
            self._environments[key] = environment
            for old in list(self._environments)[:-_MOST_ENVIRONMENTS]:
                del self._environments[old]
        return is_new

    def seconds_to_wait(self) -> float:
        """Return the seconds until `tick` is next worth calling."""
        return _SOONEST_SECONDS if self._wanted else INTERVAL_SECONDS / 5

    def tick(self, store: Store, *, last_chance: bool = False) -> None:
        """Start a background sync if there is something to push, or the last sync was long ago."""
        vaults = list(filter(has_remote, store.vaults.values()))
        with self._mutex:
            if not vaults or not (candidates := self._candidates()):
                self.note_sync()
                return
            # Count any process's attempt, or each of many servers would start its own.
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
                first = _start(store.home.root, candidates[0][1])
                arguments = first, store.home.root, candidates
                self._waiter = threading.Thread(target=self._follow, args=arguments, daemon=True)
                self._waiter.start()

    def is_running(self, store: Store) -> bool:
        self.tick(store)
        return bool(self._waiter and self._waiter.is_alive())

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for a background sync to end. A slower sync keeps running."""
        if self._waiter:
            self._waiter.join(seconds)

    def _candidates(self) -> list[tuple[object, Mapping[str, str]]]:
        """Return a few callers' environments to try a sync with, the likeliest to work first.

        The order and the limit matter, since a server may ban a client after failed logins.
        """

        def promise(pair: tuple[object, Mapping[str, str]]) -> tuple[bool, bool]:
            return pair[0] == self._worked, os.path.exists(pair[1].get("SSH_AUTH_SOCK", ""))

        willing = [
            (key, environment)
            for key, environment in reversed(self._environments.items())
            if environment.get("CARNET_AUTO_SYNC", "").lower() not in ("0", "false", "no", "off")
        ]
        return sorted(willing, key=promise, reverse=True)[:_MOST_TRIED]

    def _follow(
        self,
        first: "subprocess.Popen[bytes]",
        home: Path,
        candidates: list[tuple[object, Mapping[str, str]]],
    ) -> None:
        with suppress(OSError):
            for position, (key, environment) in enumerate(candidates):
                if (_start(home, environment) if position else first).wait() != UNREACHABLE:
                    self._worked = key
                    return


def _start(home: Path, environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    # -P, so that no module of the user's current folder is imported by accident.
    command = [sys.executable, "-P", "-m", "carnet.runtime.background_sync", str(home)]
    return start_detached(command, cwd=home, env=environment)
