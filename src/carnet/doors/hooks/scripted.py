"""Whether a script runs the client, and so takes the agent's last message for the result."""

import os
import re
import sys
from contextlib import suppress

from carnet.doors.hooks.calls import HookCall

# For each client: its program, and the arguments with which that runs one prompt and exits.
_ONE_SHOT = {
    "codex": (r"codex", {"exec", "e", "review", "mcp-server"}),
    "gemini": (r"gemini", {"-p", "--prompt"}),
    "copilot": (r"copilot", {"-p", "--prompt", "--headless"}),
    "cursor": (r"cursor-agent", {"-p", "--print"}),
    "antigravity": (r"\bagy\b", {"-p", "--print", "--prompt"}),
}
# These also run one prompt and exit when their input or output is not a terminal.
_NEED_A_TERMINAL = ("gemini", "copilot")


def is_scripted(call: HookCall) -> bool:
    environment = call.origin.environment
    if call.client == "claude-code":
        # `claude -p` is sdk-cli, and the Agent SDK is sdk-ts or sdk-py.
        is_sdk = environment.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        return is_sdk or environment.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"
    if call.client not in _ONE_SHOT or not call.pid:
        return False
    # The other clients do not tell their hooks, so their process has to show it.
    import psutil

    name, flags = _ONE_SHOT[call.client]
    with suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(call.pid)
        # Past the shells and launchers, which all have the hook's own arguments.
        while process and re.search(r"\bhook\W+stop\W+--client\b", " ".join(process.cmdline())):
            process = process.parent()
        words = process.cmdline() if process else []
        # Node.js and its options come before the client's script.
        if process and re.search(name, " ".join([w for w in words if not w.startswith("-")][:2])):
            if flags & {word.partition("=")[0] for word in words}:
                return True
            if sys.platform != "win32" and call.client in _NEED_A_TERMINAL:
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
