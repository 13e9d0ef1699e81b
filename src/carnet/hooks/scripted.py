"""Detecting whether a script runs the client, and so takes the last message as its result."""

import os
import re
import sys
from contextlib import suppress

from carnet.hooks.calls import HookCall


def is_scripted(call: HookCall) -> bool:
    client = call.client
    if client.says_it_is_scripted(call.origin.environment):
        return True
    if not client.one_shot_program or not call.pid:
        return False
    # Most clients do not report this to their hooks, so inspect the client's process.
    import psutil

    name, flags = client.one_shot_program, set(client.one_shot_arguments)
    with suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(call.pid)
        # Skip the shells and launchers, which all have the hook's own arguments.
        while process and re.search(r"\bhook\W+stop\W+--client\b", " ".join(process.cmdline())):
            process = process.parent()
        words = process.cmdline() if process else []
        # Node.js and its options come before the client's script.
        if process and re.search(name, " ".join([w for w in words if not w.startswith("-")][:2])):
            if flags & {word.partition("=")[0] for word in words}:
                return True
            if sys.platform != "win32" and client.is_one_shot_without_terminal:
                return not _reads_keys(process.terminal())
    return False


def _reads_keys(terminal: str | None) -> bool:
    """Whether the terminal is in raw mode, as it is under an interactive client."""
    if sys.platform != "win32" and terminal:
        import termios

        with suppress(OSError, termios.error):
            descriptor = os.open(terminal, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                return not termios.tcgetattr(descriptor)[3] & termios.ICANON
            finally:
                os.close(descriptor)
    return bool(terminal)
