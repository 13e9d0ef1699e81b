"""The variables that a server got from its client's environment, without its entry naming them.

Nothing says which of them it reads. So it keeps all that are plain, with the values that they have
now: an agent that could set one at a call, such as NODE_OPTIONS, could get at the server's keys.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from carnet.features.broker.process import ALWAYS_PASSED

if TYPE_CHECKING:
    from carnet.features.clients.servers import Configured

# They describe the terminal, the shell, the client or Carnet.
_INCIDENTAL = re.compile(
    r"_\w*|PATH|(?:OLD)?PWD|SHLVL|PS\d|PROMPT\w*|HIST\w+|LINES|COLUMNS|LS_?COLORS|LESS\w*|MAIL"
    r"|(?:COLOR)?TERM(?:_\w+|INFO\w*|CAP)?|(?:NO|FORCE)_COLOR|TMUX\w*|STY|WINDOWID|GPG_TTY"
    r"|SSH_(?:TTY|CLIENT|CONNECTION)|XDG_(?:SESSION|SEAT|VTNR)\w*|CLAUDECODE"
    r"|(?:CARNET|CLAUDE|CODEX|GEMINI_CLI|OPENCODE|CURSOR|VSCODE|ITERM|KITTY|WT|ZSH|BASH|XPC)_\w+"
)
# They change with each login, so they are read at each start.
_OF_THE_LOGIN = (
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
)
_PROXY = re.compile(r"(?i)(?:https?|all)_proxy")
_COMMON_WORDS = {"api", "mcp", "server", "key", "token", "secret", "my", "python", "node", "bin"}
_SCRIPT_BYTES = 2**20


@dataclass(frozen=True)
class Inheritance:
    plain: dict[str, str | None] = field(default_factory=dict)
    """None stands for the value at each start."""
    secret: dict[str, str] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    """Keys that seem to be for something else."""


def inheritance_of(
    entries: list["Configured"], is_secret: Callable[[str, str], bool], wanted: list[str]
) -> Inheritance:
    """A key is kept if it is `wanted`, or the server's name, entry or script points to it."""
    first, found = entries[0], Inheritance()
    environment = {name: value for own in entries for name, value in own.environment.items()}
    described = " ".join([first.name, *map(os.path.basename, first.command), *first.variables])
    words = set(re.findall(r"[a-z]+", described.lower())) - _COMMON_WORDS
    named = set(re.findall(r"\w+", " ".join([*first.command, *map(_script, first.command)])))
    named.update(wanted)
    for name, value in sorted(environment.items()):
        if name in first.variables or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            continue
        if name in ALWAYS_PASSED or (_INCIDENTAL.fullmatch(name) and name not in wanted):
            continue
        if name in _OF_THE_LOGIN:
            found.plain[name] = None
        elif not is_secret(name, value):
            found.plain[name] = value
        elif name in named or name.lower().partition("_")[0] in words or _PROXY.fullmatch(name):
            found.secret[name] = value
        else:
            found.withheld.append(name)
    return found


def _script(word: str) -> str:
    """The opening of the file that an argument names, if it is text."""
    with suppress(OSError, ValueError):
        if os.path.isabs(word) and os.path.isfile(word):
            with open(word, "rb") as file:
                data = file.read(_SCRIPT_BYTES)
            return "" if b"\0" in data else data.decode(errors="replace")
    return ""
