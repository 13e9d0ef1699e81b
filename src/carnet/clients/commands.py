"""The commands that `setup` registers, spelled for the shell that each client runs them in."""

import re
import shlex
import sys

from carnet.clients.base import path_from
from carnet.clients.registry import client_named


def carnet_command(*arguments: str) -> list[str]:
    # It needs no PATH. Without -P, a module in the user's repository could stand in for ours.
    return [sys.executable, "-P", "-m", "carnet", *arguments]


def hook_command(event: str, client: str) -> list[str]:
    home = path_from("CARNET_HOME")
    return carnet_command("hook", event, "--client", client, *(["--home", home] if home else []))


def hook_line(event: str, name: str, platform: str) -> str:
    client, words, shell = client_named(name), hook_command(event, name), "bash"
    if platform == "win32":
        words = [word.replace("\\", "/") for word in words]
        shell = client.windows_shell
    line = shlex.join(words) if shell == "bash" else " ".join(_quoted(w, shell) for w in words)
    if shell == "powershell" and line.startswith("'"):
        # Or it takes a quoted program for mere text.
        line = f"& {line}"
    if event == "attempt" and client.refuses_tool_if_hook_fails:
        # The hook would fail once Carnet is uninstalled.
        return f"{line} & exit 0" if shell == "cmd" else f"{line}; exit 0"
    if shell == "powershell" and client.listens_by_exit_status:
        # PowerShell would turn any status but 0 into 1.
        return f"{line}; exit $LASTEXITCODE"
    return line


def _quoted(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w:/.-]+", word):
        return word
    # PowerShell expands a $ between double quotes, and ends a text at a curly quote too.
    return f'"{word}"' if shell == "cmd" else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
