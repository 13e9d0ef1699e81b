"""`carnet daemon start`, `stop` and `status`."""

import os
from contextlib import closing, suppress

from carnet.errors import CarnetError
from carnet.model.results import Check
from carnet.runtime.daemon.connection import Address, Lost, ask, connect, is_wanted
from carnet.runtime.results import DaemonStatus
from carnet.system import channel


def status(home: str) -> DaemonStatus:
    address = Address(home)
    if connection := connect(address):
        with closing(connection), suppress(Lost, OSError):
            connection.send({"door": "status"})
            if pid := connection.receive().get("pid"):
                return DaemonStatus(running=True, pid=pid, socket=channel.endpoint(address.lock))
    return DaemonStatus(running=False)


def start(home: str) -> DaemonStatus:
    if not is_wanted(os.environ):
        raise CarnetError("no_daemon", "No daemon was started, because CARNET_DAEMON turns it off.")
    from carnet.store.config import Home

    # For a home that is not on a local disk, this creates the socket's folder.
    Home(home).local  # noqa: B018
    # Try twice, since the first daemon reached may have hung.
    for _ in range(2):
        with suppress(Lost):
            if reached := ask(home, {"door": "start", "environment": dict(os.environ)}, start=True):
                reached[0].close()
                return status(home)
    address = Address(home)
    raise CarnetError(
        "no_daemon",
        f"The daemon could not be started. It needs a socket in {address.folder}, which must be "
        "yours alone, and may have left a log there. Everything works without it, more slowly.",
    )


def stop(home: str) -> DaemonStatus:
    """Stop the daemon, and wait until it has committed what was saved and has exited."""
    if connection := connect(Address(home)):
        with closing(connection), suppress(Lost):
            connection.send({"door": "stop"})
            connection.receive()
            # No timeout: the daemon has cleared its pid, and ends itself if it takes too long.
            connection.socket.settimeout(None)
            connection.read(1)
    return DaemonStatus(running=False, stopped=bool(connection))


def check(home: str) -> Check:
    if (found := status(home)).running:
        detail = f"Running, as process {found.pid}."
    elif is_wanted(os.environ):
        detail = "Not running. An agent's hook or server starts it."
    else:
        detail = "Not in use, so each agent and hook loads the model itself."
    return Check(name="daemon", status="ok", detail=detail)
