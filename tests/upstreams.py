"""Servers for the broker to call: a scripted one, the SDK's over HTTP, and real ones from npm."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from mcp.server import MCPServer
from starlette.responses import JSONResponse

from helpers import eventually

FOLDER = Path(__file__).parent / "servers"
UNRULY = [sys.executable, "-S", str(FOLDER / "unruly.py")]
SECRET = "vq8" + "Lm2/Zt+9xW4"


def installed(name):
    path = FOLDER / "node_modules" / name
    if not path.exists() and not os.environ.get("REQUIRE_NODE"):
        pytest.skip("left out: `make test-slow` installs these servers where there is npm")
    return path


def node():
    """The program itself. `node` on the PATH may be a launcher, whose child would outlive it."""
    return subprocess.check_output(["node", "--print", "process.execPath"], text=True).strip()


def approve(memory, name, **choice):
    return memory.approve_capability(name, memory.capability(name, **choice).digest, **choice)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and b"Z" not in state


def all_have_ended(log=Path("started")):
    """The processes that `unruly.py` noted in its folder."""
    pids = log.read_text().split()
    assert pids
    eventually(lambda: not any(map(is_running, pids)))


@contextmanager
def remote_server(admits, issuer=None, held=None, **options):
    """`admits` is given the Authorization header. Yields the URL, and each header that it saw.

    `held` is a listening socket, with which a server can be started again at the same address.
    """
    server, seen = MCPServer("notes"), []

    @server.tool()
    def whoami(times: int = 1) -> str:
        """Say who is signed in."""
        return seen[-1] * times

    inner = server.streamable_http_app(**options)

    async def app(scope, receive, send):
        answer = inner
        if scope["type"] == "http":
            seen.append(dict(scope["headers"]).get(b"authorization", b"").decode())
            if issuer and "oauth-protected-resource" in scope["path"]:
                about = {"authorization_servers": [issuer], "scopes_supported": ["notes"]}
                answer = JSONResponse(about | {"resource": url})
            elif not admits(seen[-1]):
                answer = JSONResponse({"error": seen[-1]}, 401, {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, send)

    with held.dup() if held else socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0, ws="none")
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: running.started)
        try:
            yield url, seen
        finally:
            running.should_exit = True
            thread.join()
