"""`carnet hook`: a relay that passes the client's input to the daemon, and prints the answer.

An error never fails the hook. It blocks only a tool call that a `--stop` rule names, or that
`Guard` forbids. A client waits for it at every prompt and tool, so it imports next to nothing.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from carnet.runtime.daemon.connection import Lost, ask, is_wanted, own_folder
from carnet.system.home_root import home_root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_DEADLINE_SECONDS = 4.0
# The clients allow 15 seconds.
_DEADLINES = {"tool": 2.0, "attempt": 14.0}
# How long `attempt` waits for the daemon before it looks for stop rules in the vaults' files.
_FALLBACK_SECONDS = 2.0
_MOST_BYTES = 8 * 1024 * 1024


class _Output:
    """A thread-safe printer of the hook's reply. The timeout thread may exit at any point."""

    def __init__(self, *, needs_json: bool) -> None:
        self._needs_json = needs_json
        self._has_text = False
        self._printing = _thread.allocate_lock()

    def print(self, reply: dict[str, Any]) -> None:
        with self._printing:
            # The daemon and the fallback may both answer, and a client can parse only one reply.
            if self._has_text:
                return
            self._has_text = "stdout" in reply
            for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
                if name in reply:
                    stream.buffer.write(f"{reply[name]}\n".encode(errors="replace"))
                    stream.buffer.flush()
            self._needs_json &= "stdout" not in reply

    def end_after(self, seconds: float) -> NoReturn:
        try:
            time.sleep(seconds)
            # The lock is never released, so nothing more is printed or counted as delivered.
            if self._printing.acquire(timeout=0.5) and self._needs_json:
                os.write(sys.stdout.fileno(), b"{}\n")
        finally:
            os._exit(0)


def run_hook(event: str, client: str, home: str | None) -> NoReturn:
    # Cursor blocks a tool whose hook prints no JSON, and Antigravity one whose hook prints any.
    output = _Output(
        needs_json=client == "cursor" if event == "attempt" else client == "antigravity"
    )
    # Start the deadline's thread. The hook is safe to interrupt at any point.
    _thread.start_new_thread(output.end_after, (_DEADLINES.get(event, _DEADLINE_SECONDS),))
    try:
        # Cursor runs Claude Code's hooks as well as its own.
        if not (client == "claude-code" and "CURSOR_VERSION" in os.environ):
            _relay(event, client, home_root(home), output)
    except Exception as error:  # noqa: BLE001
        output.print({"stderr": f"Carnet's hook did nothing: {type(error).__name__}"})
    finally:
        output.end_after(0)


def _relay(event: str, client: str, home: str, output: _Output) -> None:
    request = {
        "door": "hook",
        "event": event,
        "client": client,
        "home": home,
        "input": sys.stdin.buffer.read(_MOST_BYTES),
        "folder": own_folder(),
        "environment": dict(os.environ),
        "pid": os.getpid(),
    }
    if event == "attempt":
        _thread.start_new_thread(_fall_back, (request, output))
    try:
        reached = ask(home, request, start=True) if is_wanted(os.environ) else None
    except Lost:
        reached = None
    if not reached:
        _answer_here(home, request, output)
        return
    connection, reply = reached
    output.print(reply)
    if "stdout" in reply or "stderr" in reply:
        try:
            connection.send({"printed": True})
            # Wait for the daemon to record the delivery and hang up. The next hook relies on it.
            connection.read(1)
        except Lost:
            return


def _fall_back(request: dict[str, Any], output: _Output) -> None:
    """If the daemon is slow to check a tool call, check it from the vaults' files, then exit."""
    time.sleep(_FALLBACK_SECONDS)
    from carnet.hooks.answer import answer

    def send(reply: dict[str, Any]) -> None:
        # If the fallback has failed too, leave the daemon the rest of the time.
        if "stderr" in reply:
            _thread.exit()
        output.print(reply)

    answer(None, request, send)
    output.end_after(0)


def _answer_here(home: str, request: dict[str, Any], output: _Output) -> None:
    import gc
    from functools import cache

    gc.disable()  # The process ends before there is garbage worth collecting.
    from carnet.hooks.answer import answer
    from carnet.runtime.local import LocalBackend
    from carnet.store.config import Home

    backend = cache(lambda: LocalBackend(Home(home), lasting=False))
    answer(backend, request, output.print)
    if backend.cache_info().currsize:
        backend().close()
