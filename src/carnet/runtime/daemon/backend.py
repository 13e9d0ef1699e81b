"""The backend for CLI commands, which runs operations in the daemon if it is up, or else here."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from carnet.errors import CarnetError
from carnet.model.origin import Origin
from carnet.runtime.daemon.connection import Lost, ask, is_wanted
from carnet.runtime.daemon.serialising import deserialised, serialised
from carnet.runtime.operations import find

if TYPE_CHECKING:
    from carnet.runtime.local import LocalBackend


class DaemonBackend:
    def __init__(self, home: str) -> None:
        self._home = home
        self._local: LocalBackend | None = None
        self._writer: Origin | None = None
        """Who last wrote through the daemon. If set, a git commit is requested for them on exit."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # After Ctrl-C nobody wants to wait, and the daemon commits by itself.
        if self._writer and not exception[0]:
            with suppress(CarnetError):
                self.call("commit", {}, self._writer)
        if self._local:
            self._local.close()

    def call(self, operation: str, arguments: Mapping[str, Any], origin: Origin) -> object:
        rules = find(operation).rules
        if is_wanted(origin.environment) and not rules.in_own_process:
            sent = time.time()
            try:
                answer = self._ask(operation, arguments, origin)
            except Lost:
                answer, origin = {}, replace(origin, first_sent=sent)
            for warning in answer.get("warnings", ()):
                print(warning, file=sys.stderr)
            if "error" in answer:
                raise CarnetError(*answer["error"])
            if "result" in answer:
                self._writer = origin if rules.writes else self._writer
                return deserialised(answer["result"])
        if not self._local:
            from carnet.runtime.local import LocalBackend
            from carnet.store.config import Home

            self._local = LocalBackend(Home(self._home), lasting=False)
        return self._local.call(operation, arguments, origin)

    def _ask(self, operation: str, arguments: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
        """Send an operation to the daemon. Return {} if this process has to run it instead."""
        reached = None
        # Losing the daemon here is safe: the operation cannot start without its arguments.
        with suppress(Lost):
            greeting = {
                "door": "call",
                "operation": operation,
                "environment": dict(origin.environment),
            }
            reached = ask(self._home, greeting, start=False)
        if not reached:
            return {}
        connection, _ = reached
        try:
            connection.send({"arguments": serialised(arguments), "origin": serialised(origin)})
            return connection.receive()
        finally:
            connection.close()
