"""The commands that `setup` registers, spelled for the shell that each client runs them in."""

import re
import shlex
import sys

from carnet.clients.base import path_from
from carnet.clients.registry import client_named


def carnet_command(*arguments: str) -> list[str]:
    # This needs no PATH. Without -P, a module in the user's repository could shadow Carnet's.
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
        # Without `&`, PowerShell treats a quoted program name as a string.
        line = f"& {line}"
    if event == "attempt" and client.refuses_tool_if_hook_fails:
        # Always exit 0, or the failing hook would block tools once Carnet is uninstalled.
        return f"{line} & exit 0" if shell == "cmd" else f"{line}; exit 0"
    if shell == "powershell" and client.listens_by_exit_status:
        # PowerShell would turn any status but 0 into 1.
        return f"{line}; exit $LASTEXITCODE"
    return line


def _quoted(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w:/.-]+", word):
        return word
    # PowerShell expands $ in double quotes, and also ends a string at a curly quote.
    return f'"{word}"' if shell == "cmd" else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
