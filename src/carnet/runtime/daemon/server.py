"""The daemon's server, which runs until it is idle, stopped or outdated, or its home is gone."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from carnet.errors import CarnetError
from carnet.runtime.daemon.connection import Address, Connection, Lost, installation
from carnet.runtime.daemon.serialising import deserialised, serialised
from carnet.runtime.local import LocalBackend
from carnet.runtime.operations import TABLE, find
from carnet.store.config import Home
from carnet.system import channel
from carnet.system.heap import share_one_heap
from carnet.system.processes import end_after

Handler = Callable[["Daemon", Connection, dict[str, Any]], None]
"""A handler that serves one connection, given its first message."""

IDLE_SECONDS = 900.0

_HEARTBEAT_SECONDS = 0.5
_GREETING_SECONDS = 10.0
_CODE_CHECK_SECONDS = 5.0
_SHUTDOWN_SECONDS = 45
_MODEL_CACHE_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_ENDPOINT",
    "XDG_CACHE_HOME",
)

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class Daemon:
    def __init__(
        self, home: str, listener: channel.Listener, handlers: Mapping[str, Handler]
    ) -> None:
        self.leaving = threading.Event()
        self._home, self._listener = Home(home), listener
        self._home.pin()
        self._lock = Address(home).lock
        self._handlers = {"call": _call, "start": _start, "status": _status, **handlers}
        self._installation, self._code = installation(), _code_stamp()
        self._mutex = threading.Lock()
        self._backend: LocalBackend | None = None
        self._connections = 0
        self._last_used = time.monotonic()

    @property
    def backend(self) -> LocalBackend:
        """The backend, created on first use so that an error in the settings reaches a caller."""
        with self._mutex:
            self._backend = self._backend or LocalBackend(self._home, lasting=True, is_server=True)
            return self._backend

    def run(self) -> NoReturn:
        logging.getLogger("carnet").addHandler(_WarningForwarder())
        # By default, a thread waits 5 ms for the GIL after each small query.
        sys.setswitchinterval(0.0005)
        share_one_heap()
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=self.leave).start())
        for work in (self._accept, self._warm_up):
            threading.Thread(target=work, daemon=True).start()
        idle_seconds, next_check = _idle_seconds(), time.monotonic() + _CODE_CHECK_SECONDS
        while not self.leaving.wait(_HEARTBEAT_SECONDS):
            if self._backend and self._backend.is_busy:
                self._last_used = time.monotonic()
            is_idle = not self._connections and time.monotonic() - self._last_used > idle_seconds
            if not self._owns_the_address() or is_idle:
                self.leave()
            elif time.monotonic() > next_check:
                next_check = time.monotonic() + _CODE_CHECK_SECONDS
                # An editable installation changes file by file.
                if _code_stamp() != self._code:
                    self.leave()
        self._finish()

    def leave(self) -> None:
        """Begin to shut down: free the socket for a new daemon, but finish requests in progress."""
        with self._mutex:
            if self.leaving.is_set():
                return
            self._listener.release()
            self.leaving.set()

    def _finish(self) -> NoReturn:
        end_after(_SHUTDOWN_SECONDS)
        # If the home is gone, any further work would recreate it.
        if self._has_its_home():
            while self._connections:
                time.sleep(0.01)
            if self._backend:
                self._backend.close()
        os._exit(0)

    def _owns_the_address(self) -> bool:
        with suppress(OSError):
            self._listener.touch()
        with suppress(OSError):
            # The address changes once the home is found not to be on a local disk.
            is_current = Address(str(self._home.root)).lock == self._lock
            return is_current and self._listener.is_reachable() and not self._home.has_moved
        return False

    def _has_its_home(self) -> bool:
        with suppress(OSError):
            return self._listener.has_its_lock() and not self._home.has_moved
        return False

    def _can_serve(self, request: dict[str, Any]) -> bool:
        """Whether this daemon can serve a request, or must exit so that a new one does.

        It must exit for a caller from another installation of Carnet, or if it lacks the embedding
        model and the caller has other Hugging Face settings.
        """
        given = request.get("environment", os.environ)
        could_do_better = any(
            given.get(name) != os.environ.get(name) for name in _MODEL_CACHE_VARIABLES
        )
        lacks_embedder = self._backend and self._backend.lacks_embedder
        is_same = request.get("installation") == self._installation
        return is_same and not (lacks_embedder and could_do_better)

    def _warm_up(self) -> None:
        with suppress(CarnetError):
            self.backend.load()
        # Import the operations early: after an upgrade the files would be another version's.
        for operation in TABLE.values():
            if not operation.rules.in_own_process and not operation.place.startswith(
                "carnet.dashboard"
            ):
                operation.function  # noqa: B018

    def _accept(self) -> None:
        while True:
            try:
                accepted = self._listener.accept()
            except OSError:
                # Out of file descriptors: wait for a caller to disconnect.
                time.sleep(0.1)
                continue
            with self._mutex:
                self._connections += 1
            threading.Thread(target=self._serve, args=(accepted,), daemon=True).start()

    def _serve(self, accepted: channel.Stream) -> None:
        request: dict[str, Any] = {}
        try:
            # Without a timeout, a silent caller would keep the daemon alive for ever.
            accepted.settimeout(_GREETING_SECONDS)
            request = (connection := Connection(accepted)).receive()
            self._answer(connection, request)
        except Lost:
            pass
        except Exception as error:  # noqa: BLE001
            # The caller redoes the work and sees the error, whose message may quote a memory.
            traceback.print_tb(error.__traceback__)
            print(type(error).__name__, file=sys.stderr)
        finally:
            # Leave a stop request's connection open: its closing signals that the process ended.
            accepted.detach() if request.get("door") == "stop" else accepted.close()
            with self._mutex:
                self._connections -= 1
                if request.get("door") not in (None, "status"):
                    self._last_used = time.monotonic()

    def _answer(self, connection: Connection, request: dict[str, Any]) -> None:
        # Never rename this key: a relay that was started before an upgrade reaches the new daemon.
        kind = request.get("door")
        if (
            kind == "stop"
            or self.leaving.is_set()
            or not (kind == "status" or self._can_serve(request))
        ):
            self.leave()
            connection.send({"leaving": True})
        elif kind in self._handlers:
            self._handlers[kind](self, connection, request)


def _call(daemon: Daemon, connection: Connection, request: dict[str, Any]) -> None:
    operation = find(request["operation"])
    if operation.rules.in_own_process:
        return
    connection.send({"accepted": True})
    given = deserialised(connection.receive())
    _warnings.set(warnings := list[str]())
    answer: dict[str, Any]
    try:
        result = daemon.backend.call(operation.name, given["arguments"], given["origin"])
        answer = {"result": serialised(result)}
    except CarnetError as error:
        answer = {"error": (error.code, error.message)}
    connection.send(answer | {"warnings": warnings})


def _start(daemon: Daemon, connection: Connection, request: dict[str, Any]) -> None:
    _status(daemon, connection, request)
    with suppress(CarnetError):
        daemon.backend.resume(request.get("environment", os.environ))


def _status(daemon: Daemon, connection: Connection, request: dict[str, Any]) -> None:
    connection.send({"pid": os.getpid()})


def _code_stamp() -> int:
    with suppress(OSError, ValueError):
        return max(file.stat().st_mtime_ns for file in Path(__file__).parents[2].rglob("*.py"))
    return 0


def _idle_seconds() -> float:
    with suppress(KeyError, ValueError):
        return float(os.environ["CARNET_DAEMON_IDLE"])
    return IDLE_SECONDS


class _WarningForwarder(logging.Handler):
    """A logging handler that sends warnings to the current request's caller, not to the log.

    A warning may name a memory's file, and a purge does not erase the log.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if (warnings := _warnings.get()) is not None:
            warnings.append(record.getMessage())
        elif record.exc_info and (error := record.exc_info[1]):
            traceback.print_tb(error.__traceback__)
            print(type(error).__name__, file=sys.stderr)
