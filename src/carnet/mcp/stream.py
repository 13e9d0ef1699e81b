"""One agent's MCP session, on the socket that its relay is at the other end of."""

import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, cast

import anyio
import anyio.to_thread
from mcp.server.stdio import stdio_server

from carnet.clients.plugins import is_second_server
from carnet.clients.registry import all_clients
from carnet.errors import CarnetError
from carnet.mcp.server import Context, build_server, client_name, shared_vaults
from carnet.mcp.tools import TOOLS
from carnet.mcp.workspace import Workspace
from carnet.model.origin import Origin
from carnet.runtime.backend import Requester, origin_at
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from carnet.system import channel

_LOOK_SECONDS = 0.25
# For the answer of the last call to be written.
_LAST_WORDS_SECONDS = 0.05


def serve(
    backend: Callable[[], LocalBackend],
    greeting: Mapping[str, Any],
    stream: channel.Stream,
    leaving: threading.Event,
) -> None:
    """Until the relay has no more to say, or the daemon is `leaving`."""
    environment = greeting["environment"]
    for client in all_clients():
        environment = client.repair_environment(environment)
    workspace = cache(lambda: Workspace(greeting["folder"], environment))
    repeats = dict(greeting["repeats"])
    is_used = threading.Event()

    def origin() -> Origin:
        return origin_at(workspace().folder, environment, project=greeting["project"])

    def requester(context: Context) -> Requester:
        is_used.set()
        first_sent = repeats.pop(context.request_id, None)
        actor, session = client_name(context), greeting.get("session")
        return Requester(
            backend(), replace(origin(), actor=actor, session=session, first_sent=first_sent)
        )

    def warm_up() -> None:
        # Whatever is wrong is told to the agent at its first call.
        with suppress(CarnetError):
            backend().warm_up(environment)

    # Not before the tools are listed, which a client waits for as it starts.
    timer = threading.Timer(0.05, warm_up)
    timer.daemon = True
    server = build_server(
        requester,
        tools=() if is_second_server(environment) else TOOLS,
        shared=shared_vaults(Home(greeting["home"])),
        on_listed=lambda: None if timer.ident else timer.start(),
        before_call=lambda context: workspace().ask_for_roots(context),
    )

    async def session() -> None:
        lines = _Lines(stream, leaving, lambda: backend().wait_until_idle())
        async with stdio_server(cast(Any, lines), cast(Any, _Writer(stream))) as (
            reader,
            writer,
        ):
            await server.run(reader, writer, server.create_initialization_options())

    # The relay has gone, and with it whoever could be told.
    try:
        anyio.run(session)
    except* OSError:
        pass
    if is_used.is_set():
        with suppress(CarnetError):
            if backend().has_home:
                Requester(backend(), origin()).call("commit")


class _Lines:
    """As much of a file as the SDK reads."""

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
    """A client that tires of waiting for `server/discover` sends `initialize` after it.

    The SDK would keep to the protocol of the first, and refuse the second.
    """
    if lines and b'"server/discover"' in lines[0]:
        return sorted(lines, key=lambda line: not re.search(rb'"method": ?"initialize"', line))
    return lines


class _Writer:
    """As much of a file as the SDK writes. Each session has a thread of its own to block."""

    def __init__(self, stream: channel.Stream) -> None:
        self._stream = stream

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            data = data[self._stream.send(data) :]

    async def flush(self) -> None:
        pass
