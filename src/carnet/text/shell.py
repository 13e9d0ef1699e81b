"""The commands in a shell line, as Bash's grammar reads them. Nothing is run or expanded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

Words = tuple[str, ...]

_READ_CHARS = 1_000_000
_MOST_NESTING = 6
# `env` takes any word with a `=` for an assignment, whatever the name.
_ASSIGNMENT = re.compile(r"[^-=/][^=/]*=.*", re.DOTALL)
_OPTION = re.compile(r"-.*|[\d.]+[smhd]?|\{", re.DOTALL)
_EXPANSION = re.compile(r"\$\w+|\$\{.*\}|\$\(.*\)|`.*`", re.DOTALL)
_ESCAPED = re.compile(r"_u((?:0[0-9a-f]|10)[0-9a-f]{4})_")
_SHELLS = frozenset(["sh", "bash", "zsh", "dash", "ksh", "fish"])
_WINDOWS_SHELLS = ("pwsh", "powershell", "cmd")
_RUNS_SCRIPT = ("-c", "-lc", "--command")
_COMMAND_NODES = ("command", "declaration_command", "unset_command")
# Programs that run the rest of their arguments as a command, each with its options that take a
# value.
_WRAPPERS = {
    "sudo": "-u -g -C -D -h -p -R -T -U --user --group --chdir",
    "doas": "-u -C",
    "env": "-u -C -P --unset --chdir",
    "dotenv": "-e -c -v -f",
    "exec": "-a",
    "time": "-f -o",
    "timeout": "-s -k --signal --kill-after",
    "nice": "-n",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "xargs": "-I -n -P -L -d -a -E -s",
    "watch": "-n --interval",
    "flock": "-w -E --timeout --wait --conflict-exit-code",
    "runuser": "-u -g --user --group",
    "npx": "-p --package",
    "uvx": "-p --python --from --with",
    "uv run": "-p --python --with --project --directory --package --group --extra --env-file",
    **dict.fromkeys(("nohup", "setsid", "command", "builtin", "bunx", "caffeinate"), ""),
    **dict.fromkeys(("cross-env", "dotenv run", "coproc", "unbuffer", "chronic"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "pipx run", "python -m"), ""),
    **dict.fromkeys(("pnpm exec", "npm exec", "yarn exec", "bundle exec"), ""),
    **dict.fromkeys(("pnpm dlx", "yarn dlx", "pnpm", "yarn"), ""),
}
# After `pnpm` or `yarn`, any other word may be a program that the project has installed.
_PACKAGE_MANAGER_VERBS = ("run", "test", "dev", "build", "lint", "check", "install", "add")


@dataclass(frozen=True)
class Command:
    """One simple command, with its quotes taken off."""

    words: Words
    assignments: Words = ()
    """The variables that the command sets, each as `NAME=value`."""
    outputs: Words = ()
    """The files that the command's output is redirected to."""
    appended: Words = ()
    """Those of `outputs` that keep what they have."""
    sources: Words = ()
    """The files that the command's input is redirected from."""
    input: str = ""
    """The command's standard input: a here-document, a here-string, or text piped from `echo`."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2].removesuffix(".exe") if self.words else ""

    @property
    def is_wrapper(self) -> bool:
        """Whether the command only starts other commands, which `parse` returns after it."""
        # Code for PowerShell can also change files by itself, so the guard must see it too.
        if (
            not self.words
            or self.program in ("find", "pwsh", "powershell")
            or _EXPANSION.fullmatch(self.words[0])
        ):
            return False
        return bool(_script_of(self) or _wrapped(self))


def commands_in(line: str) -> list[Words]:
    """Each command that the line runs, by its program's name. `sudo make` gives `make` too."""
    # `env A=1 make` is `make`, just as `A=1 make` is.
    commands = (c for c in parse(line) if c.words and not (c.program == "env" and c.is_wrapper))
    return list(dict.fromkeys((c.program, *c.words[1:]) for c in commands))


@lru_cache(maxsize=16)
def parse(line: str, nesting: int = _MOST_NESTING) -> tuple[Command, ...]:
    """Parse a line into its commands, in order, each followed by any commands that it wraps."""
    from tree_sitter import Language, Parser
    from tree_sitter_bash import language

    # Bash joins continued lines before it reads words, and the grammar does not.
    source = line[:_READ_CHARS].replace("\r\n", "\n").replace("\\\n", "")
    if "<<" in source:
        # The grammar takes quadratic time over a long line of a here-document.
        source = re.sub(r"(?m)^(.{4000}).+(.{4000})$", r"\1\2", source)
    # The grammar's scanner crashes the process on some characters outside ASCII.
    source = re.sub(r"[^\x01-\x7f]", lambda found: f"_u{ord(found[0]):06x}_", source)
    root = Parser(Language(language())).parse(source.encode()).root_node
    found = _simple_commands(root)
    return tuple(inner for command in found for inner in _with_inner_commands(command, nesting))


def _simple_commands(root: Node) -> Iterator[Command]:
    # A stack, since a long `&&` list is nested deeper than Python recurses.
    waiting: list[tuple[Node, list[Node], str]] = [(root, [], "")]
    while waiting:
        node, redirections, piped = waiting.pop()
        children = node.named_children
        below: list[tuple[Node, list[Node], str]] = [(child, [], "") for child in children]
        if node.type in _COMMAND_NODES:
            yield _redirected(_command_of(node, piped), [*children, *redirections])
        elif node.type == "redirected_statement" and node.child_by_field_name("body"):
            below[0] = children[0], [*children[1:], *redirections], piped
        elif node.type in ("list", "pipeline", "negated_command") and children:
            if node.type == "pipeline":
                below[1:] = [(after, [], _echoed(before)) for before, after in pairwise(children)]
            # The grammar hangs the `> file` of `a && b > file` on the whole list.
            below[-1] = children[-1], redirections, below[-1][2]
        elif node.type == "variable_assignment":
            yield Command((), (_unquoted(node),))
        elif redirections or node.type == "redirected_statement":
            yield _redirected(Command(()), redirections or children)
        waiting += reversed(below)


def _command_of(node: Node, piped: str) -> Command:
    parts = [part for part in node.children if not part.type.endswith(("_redirect", "comment"))]
    if node.type == "command":
        parts = [part for part in parts if part.type != "variable_assignment"]
    return Command(tuple(map(_unquoted, parts)), input=piped)


def _redirected(command: Command, nodes: list[Node]) -> Command:
    for node in nodes:
        # The grammar takes the arguments that follow a redirection for a part of it.
        if node.type == "file_redirect":
            targets = tuple(map(_unquoted, node.children_by_field_name("destination")))
            command = replace(command, words=command.words + targets[1:])
            operators = {part.type for part in node.children}
            if operators & {">", ">>", "&>", "&>>", ">|"}:
                command = replace(command, outputs=command.outputs + targets[:1])
                if operators & {">>", "&>>"}:
                    command = replace(command, appended=command.appended + targets[:1])
            elif "<" in operators:
                command = replace(command, sources=command.sources + targets[:1])
        elif node.type == "heredoc_redirect":
            arguments = tuple(map(_unquoted, node.children_by_field_name("argument")))
            body = "".join(_text(part) for part in node.children if part.type == "heredoc_body")
            command = replace(command, words=command.words + arguments, input=body)
            command = _redirected(command, node.children)
        elif node.type == "herestring_redirect":
            command = replace(command, input=_unquoted(node.children[-1]))
    return command


def _echoed(node: Node) -> str:
    name = node.child_by_field_name("name") if node.type == "command" else None
    if name and _text(name) in ("echo", "printf"):
        return " ".join(map(_unquoted, node.children_by_field_name("argument")))
    return ""


def _with_inner_commands(command: Command, nesting: int) -> Iterator[Command]:
    yield command
    if not (command.words and nesting):
        return
    if script := _script_of(command):
        yield from parse(script, nesting - 1)
    elif inner := _wrapped(command):
        yield from _with_inner_commands(inner, nesting - 1)


def _script_of(command: Command) -> str:
    """The shell code that a command is given to run."""
    arguments = command.words[1:]
    if command.program == "eval":
        return " ".join(arguments)
    if command.program == "env":
        for position, word in enumerate(takewhile(lambda word: word[:1] == "-", arguments), 1):
            if split := re.fullmatch(r"(?s)(?:-[iv]*S|--split-string=?)(.*)", word):
                return " ".join(["env", split[1], *arguments[position:]])
    if command.program == "watch" and (inner := _wrapped(command)):
        return " ".join(inner.words)
    if command.program in ("su", "runuser", "flock"):
        return next((after for word, after in pairwise(arguments) if word in _RUNS_SCRIPT), "")
    if command.program.lower() in _WINDOWS_SHELLS:
        from carnet.text.powershell import as_bash

        return as_bash(_windows_script(arguments) or command.input)
    if command.program not in _SHELLS:
        return ""
    for position, word in enumerate(arguments):
        if re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", word):
            return next((rest for rest in arguments[position:] if not rest.startswith("-")), "")
    return command.input if all(word.startswith("-") for word in arguments) else ""


def _windows_script(arguments: Words) -> str:
    """The code after PowerShell's `-Command` or cmd's `/c`. The two are alike enough to parse."""
    for position, word in enumerate(map(str.lower, arguments), 1):
        if word in ("/c", "//c", "/k") or (word[1:] and "-command".startswith(word)):
            return " ".join(arguments[position:])
        if word == "-ec" or (word[1:] and "-encodedcommand".startswith(word)):
            from base64 import b64decode

            with suppress(ValueError):
                return b64decode("".join(arguments[position:][:1])).decode("utf-16-le")
    return ""


def _wrapped(command: Command) -> Command | None:
    """The command that a wrapper such as `sudo` or `find -exec` runs."""
    program, rest = re.sub(r"^python[\d.]+$", "python", command.program), command.words[1:]
    if _EXPANSION.fullmatch(command.words[0]):
        # It may stand for a wrapper or for assignments, as in `env $(cat .env) make`.
        return _after_options(command, rest)
    if program == "python":
        rest = rest[rest.index("-m") :] if "-m" in rest[:3] else rest
    if program == "find":
        starts = (n + 1 for n, word in enumerate(rest) if word in ("-exec", "-execdir"))
        return _after_options(command, rest[next(starts, len(rest)) :])
    # As in `aws-vault exec prod -- terraform apply`.
    if rest[:1] in (("exec",), ("run",)) and "--" in rest and program not in _WRAPPERS:
        is_script = program in ("npm", "bun", "cargo") and rest[0] == "run"
        if not is_script and f"{program} {rest[0]}" not in _WRAPPERS:
            return _after_options(command, rest[rest.index("--") + 1 :])
    if rest and f"{program} {rest[0]}" in _WRAPPERS:
        program, rest = f"{program} {rest[0]}", rest[1:]
    if program not in _WRAPPERS or not rest:
        return None
    if program in ("pnpm", "yarn") and rest[0] in _PACKAGE_MANAGER_VERBS:
        return None
    if program == "command" and rest[0] in ("-v", "-V"):
        return None
    inner = _after_options(command, rest, _WRAPPERS[program].split())
    # The first word after the options of `flock` is its lock file.
    return _after_options(command, inner.words[1:]) if inner and program == "flock" else inner


def _after_options(
    wrapper: Command, words: Words, with_value: Sequence[str] = ()
) -> Command | None:
    """The command that follows a wrapper's options and assignments, which may be in any order."""
    position, assignments = 0, list[str]()
    while position < len(words):
        word = words[position]
        if _ASSIGNMENT.fullmatch(word) and not _EXPANSION.fullmatch(word):
            assignments.append(word)
        elif not _OPTION.fullmatch(word):
            break
        # In a cluster such as `-Eu root`, the last option can take a value.
        option = f"-{word[-1]}" if re.fullmatch(r"-[A-Za-z]+", word) else word
        is_attached = len(word) > 2 and word[:2] in with_value
        position += 2 if option in with_value and not is_attached else 1
    inner = Command(words[position:], tuple(assignments), input=wrapper.input)
    return inner if inner.words or assignments else None


def _unquoted(node: Node) -> str:
    text = _text(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
    if node.type == "ansi_c_string":
        return text[2:-1].replace("\\n", "\n").replace("\\'", "'")
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return "".join(map(_unquoted, node.children))
    return re.sub(r"\\(.)", r"\1", text) if node.type == "word" else text


def _text(node: Node) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), (node.text or b"").decode())
