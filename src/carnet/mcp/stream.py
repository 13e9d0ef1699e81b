"""Serving one agent's MCP session over the socket from its `carnet mcp` process."""

import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, cast

import anyio
import anyio.to_thread

# First, or two threads that begin with different parts of the SDK can deadlock its import.
import mcp  # noqa: F401
from mcp.server.stdio import stdio_server

from carnet.clients.registry import all_clients, is_second_server
from carnet.errors import CarnetError
from carnet.mcp.server import (
    Context,
    build_server,
    client_name,
    has_approved_capability,
    shared_vaults,
)
from carnet.mcp.tools import TOOLS
from carnet.mcp.workspace import Workspace
from carnet.model.origin import Origin
from carnet.runtime.backend import Requester
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from carnet.system import channel

# A new `Home` reads the table of mounts, while the client waits.
_home_at = cache(Home)

_LOOK_SECONDS = 0.25
# How long to wait at shutdown for the last call's answer to be written.
_LAST_WORDS_SECONDS = 0.05


def serve(
    backend: Callable[[], LocalBackend],
    greeting: Mapping[str, Any],
    stream: channel.Stream,
    leaving: threading.Event,
) -> None:
    """Serve an MCP session until the relay disconnects or the daemon sets `leaving`."""
    environment = greeting["environment"]
    for client in all_clients():
        environment = client.repair_environment(environment)
    home, workspace = _home_at(greeting["home"]), Workspace(greeting["folder"], environment)
    is_off = workspace.is_off(home, backend, greeting["project"])
    if not is_off:
        workspace.record(home)
    repeats = dict(greeting["repeats"])
    is_used = threading.Event()

    def origin() -> Origin:
        return workspace.origin(greeting["project"])

    def requester(context: Context) -> Requester:
        is_used.set()
        first_sent = repeats.pop(context.request_id, None)
        actor, session = client_name(context), greeting.get("session")
        return Requester(
            backend(), replace(origin(), actor=actor, session=session, first_sent=first_sent)
        )

    def warm_up() -> None:
        # The agent gets any error at its first call.
        with suppress(CarnetError):
            backend().warm_up(environment)

    # Warm up only after the tools are listed, which a client waits for at start-up.
    timer = threading.Timer(0.05, warm_up)
    timer.daemon = True
    server = build_server(
        requester,
        tools=() if is_off or is_second_server(environment) else TOOLS,
        shared=shared_vaults(home),
        on_listed=lambda: None if is_off or timer.ident else timer.start(),
        before_call=workspace.ask_for_roots,
        can_invoke=lambda _: has_approved_capability(home),
        announces_changes=True,
    )

    async def session() -> None:
        lines = _Lines(stream, leaving, lambda: backend().wait_until_idle())
        async with stdio_server(cast(Any, lines), cast(Any, _Writer(stream))) as (
            reader,
            writer,
        ):
            await server.run(reader, writer, server.create_initialization_options())

    # An OSError means that the relay has gone, so there is nobody to report it to.
    try:
        anyio.run(session)
    except* OSError:
        pass
    if is_used.is_set():
        with suppress(CarnetError):
            if backend().has_home:
                Requester(backend(), origin()).commit()


class _Lines:
    """A socket reader with just the part of the file interface that the SDK uses."""

    def __init__(
        self, stream: channel.Stream, leaving: threading.Event, finish: Callable[[], None]
    ):
        self._stream, self._leaving, self._finish = stream, leaving, finish

    async def __aiter__(self) -> AsyncIterator[str]:
        parts: list[bytes] = []
        while not self._leaving.is_set():
            if not await channel.becomes_readable(self._stream, _LOOK_SECONDS):
                continue
            if not (data := self._stream.recv(1 << 16)):
                return
            *whole, rest = data.split(b"\n")
            for end in whole if any(parts) else _handshake_first(whole):
                yield b"".join([*parts, end]).decode(errors="replace")
                parts = []
            parts.append(rest)
        with suppress(CarnetError):
            await anyio.to_thread.run_sync(self._finish)
        await anyio.sleep(_LAST_WORDS_SECONDS)


def _handshake_first(lines: list[bytes]) -> list[bytes]:
    """Put `initialize` before a `server/discover` that the client gave up waiting for.

    The SDK would otherwise keep to the protocol of `server/discover`, and refuse `initialize`.
    """
    if lines and b'"server/discover"' in lines[0]:
        return sorted(lines, key=lambda line: not re.search(rb'"method": ?"initialize"', line))
    return lines


class _Writer:
    """A file-like socket writer for the SDK. It may block: each session has its own thread."""

    def __init__(self, stream: channel.Stream) -> None:
        self._stream = stream

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            data = data[self._stream.send(data) :]

    async def flush(self) -> None:
        pass
