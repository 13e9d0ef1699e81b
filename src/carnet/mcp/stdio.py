"""`carnet mcp`: one agent's own server, which ends when the agent does."""

import os
import signal
import threading

import anyio
from mcp.server.stdio import stdio_server

from carnet.api import Carnet
from carnet.mcp.server import build_server


def serve_stdio(memory: Carnet) -> None:
    # Loading the model any sooner would compete with the answer that the client is waiting for.
    warm_up = threading.Timer(0.05, memory._session.warm_up)
    warm_up.daemon = True
    server = build_server(memory, on_listed=lambda: None if warm_up.ident else warm_up.start())

    async def serve() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    def finish(*_: object) -> None:
        memory.close()
        # Neither the thread that waits on standard input nor one that loads the model will stop.
        os._exit(0)

    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: threading.Thread(target=finish).start())
    anyio.run(serve)
    finish()
