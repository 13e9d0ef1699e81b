"""The tool calls that the hook refuses, because they would let an agent act as the person.

Carnet knows an agent's command by its environment, and takes a changed file in its home for a
person's edit. So an agent may neither hide that environment nor change those files itself.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from carnet.clients.registry import agent_variables
from carnet.system import HOME_VARIABLE
from carnet.text.shell import Command, parse

_IMPERSONATION = (
    "Carnet refused this command, which would run Carnet as the user and not as you. Run `carnet` "
    "directly. What only a person can do, ask the user to do in a terminal of their own."
)
_OWN_FILES = (
    "Carnet refused this, because its files, settings and secrets are the user's. To change a "
    "memory, use Carnet's tools or the `carnet` command. For anything else, ask the user."
)

_HUB_TOKEN = re.compile(r"carnet_[0-9a-f]{48}")
_MARKER = re.compile(rf"(?<![A-Z_])(?:{'|'.join(agent_variables())})\b")
_RUNS_CARNET = re.compile(
    r"(?<![\w.-])carnet(?:\.exe)?[\"']?,? +[\"']?(?:[a-z-]+(?![\w./-])|\$)"
    r"|\b(?:import|from) carnet\b"
)
# These start a command with a new environment, or on a terminal, as if a person had typed it.
_LAUNCHERS = re.compile(
    r"sudo|su|doas|runuser|pkexec|ssh|at|batch|crontab|systemd-run|launchctl|osascript|schtasks"
    r"|tmux|screen|zellij|script|expect|unbuffer|socat"
)
_INTERPRETERS = re.compile(r"python[\d.]*|node|bun|deno|perl|ruby|php|pwsh|powershell")
_CLEARS_ENVIRONMENT = re.compile(r"\benviron\.clear\b|\benv ?[=:] ?(?:\{|dict\()|\bpty\b")
_KEYRINGS = ("secret-tool", "keyring", "security", "kwallet-query", "cmdkey")
_LISTERS = re.compile(r"cd|pushd|popd|pwd|ls|stat|du|tree|test|echo|printf|file|export")
_READERS = re.compile(r"cat|head|tail|less|nl|wc|grep|rg|diff|bat|sort|uniq|cut|jq")
_GIT_READS = frozenset(["log", "show", "diff", "status", "blame", "grep", "ls-files"])
_EDITING_TOOL = re.compile(r"edit|write|creat|replace|patch|insert|delete", re.IGNORECASE)
# These folders hold tokens, secrets and every project's conversations.
_PRIVATE = ("state", "hub")
_READABLE = ("vault", "vaults", "cache", "config.toml")


class Guard:
    def __init__(self, home: str, folder: Path, environment: Mapping[str, str]) -> None:
        self._home, self._folder = Path(os.path.realpath(home)), folder
        self._before, self._variables = folder, dict(environment)

    def refusal(self, tool: str, files: Sequence[str], line: str | None) -> str:
        """The message with which to refuse a tool call, or empty if the call may run."""
        commands = parse(line) if line else ()
        if any(map(_runs_carnet, commands)) and any(map(_hides_the_client, commands)):
            return _IMPERSONATION
        if any(_launches_carnet(command, commands) for command in commands):
            return _IMPERSONATION
        if self._holds_machine_token(line or ""):
            return _OWN_FILES
        edits = _EDITING_TOOL.search(tool) and self._home_entries(files)
        return _OWN_FILES if edits or any(map(self._misuses_home, commands)) else ""

    def _holds_machine_token(self, line: str) -> bool:
        """Whether a shell line has this machine's token for a hub, which can push as the user.

        Most clients run no hook before their own tool reads a file, so an agent may have seen it.
        """
        with suppress(OSError):
            if tokens := _HUB_TOKEN.findall(line):
                stored = (self._home / "state/hubs.json").read_bytes()
                return any(token.encode() in stored for token in tokens)
        return False

    def _misuses_home(self, command: Command) -> bool:
        """Whether a command changes files in Carnet's home, or reads its private files or secrets.

        Call this for a shell line's commands in order, since it tracks `cd` and variables.
        """
        program, arguments = command.program, command.words[1:]
        for name, _, value in (pair.partition("=") for pair in command.assignments):
            self._variables[name] = self._expanded(value)
        if self._home_entries(command.outputs) or self._home_entries(command.sources) & set(
            _PRIVATE
        ):
            return True
        if program in ("cd", "pushd", "popd"):
            is_back = program == "popd" or arguments[-1:] == ("-",)
            there = self._folder / self._expanded(arguments[-1] if arguments else "~")
            self._folder, self._before = self._before if is_back else there, self._folder
        if program in _KEYRINGS:
            return any("carnet" in word for word in arguments)
        if _LISTERS.fullmatch(program) or not program or _is_carnet(command) or command.is_wrapper:
            return False
        named = [word.rpartition("=")[2] for word in arguments if re.match(r"[^-]|.*=", word)]
        if _INTERPRETERS.fullmatch(program):
            named += re.findall(r"[~$/][\w${}./-]+", " ".join([*arguments, command.input]))
        if program in ("cp", "rsync") and not self._home_entries(named[-1:]):
            return bool(self._home_entries(named) - set(_READABLE))
        if _only_reads(command):
            return bool(self._home_entries(named) - set(_READABLE))
        return bool(self._home_entries([*named, "."]))

    def _home_entries(self, paths: Iterable[str]) -> set[str]:
        """The top-level entries of Carnet's home that the paths are in. `*` is the home itself."""
        found = set()
        for path in paths:
            if len(path) < 4096 and "\0" not in path:
                real = Path(os.path.realpath(self._folder / self._expanded(path)))
                if real.is_relative_to(self._home):
                    found.add(next(iter(real.relative_to(self._home).parts), "*"))
        return found & {"*", *_PRIVATE, *_READABLE}

    def _expanded(self, word: str) -> str:
        word = re.sub(r"^~(?=/|$)", f"${HOME_VARIABLE}", word)
        return re.sub(r"\$\{?(\w+)\}?", lambda name: self._variables.get(name[1], name[0]), word)


def _is_carnet(command: Command) -> bool:
    return command.program == "carnet"


def _runs_carnet(command: Command) -> bool:
    is_code = _INTERPRETERS.fullmatch(command.program)
    return _is_carnet(command) or bool(is_code and _RUNS_CARNET.search(_all_text(command)))


def _hides_the_client(command: Command) -> bool:
    program, text = command.program, _all_text(command)
    if any(_MARKER.match(pair) for pair in command.assignments):
        return True
    if _INTERPRETERS.fullmatch(program):
        return bool(_MARKER.search(text) or _CLEARS_ENVIRONMENT.search(text))
    if program == "exec":
        return "-c" in command.words[1:2]
    if program == "env":
        options = takewhile(lambda word: "carnet" not in word, command.words)
        if not {"-", "-i", "--ignore-environment"}.isdisjoint(options):
            return True
    # A variable's name may be computed, as in `unset ${!CLAUDE*}`.
    is_computed = program == "unset" and "$" in text
    is_named = program in ("env", "unset", "export", "declare") and _MARKER.search(text)
    return bool(is_computed or is_named)


def _launches_carnet(command: Command, line: Sequence[Command]) -> bool:
    if not _LAUNCHERS.fullmatch(command.program):
        return False
    # Carnet may be named through a variable or a substitution elsewhere in the line.
    is_indirect = "$" in _all_text(command) and any("carnet" in c.words[-1:] for c in line)
    return is_indirect or bool(_RUNS_CARNET.search(_all_text(command)))


def _only_reads(command: Command) -> bool:
    arguments = command.words[1:]
    match command.program:
        case "git":
            return not _GIT_READS.isdisjoint(arguments[:4])
        case "sed":
            return not any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments)
        case "tar":
            return bool(re.match(r"-?[a-z]*[ct]", arguments[0] if arguments else ""))
        case "awk":
            return "-i" not in arguments
        case "find":
            return not {"-delete", "-exec", "-execdir"} & set(arguments)
    return bool(_READERS.fullmatch(command.program))


def _all_text(command: Command) -> str:
    return " ".join([*command.words, command.input])
