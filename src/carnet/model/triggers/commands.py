"""Matching a command that was run against the commands that a memory declares."""

import re
from fnmatch import fnmatchcase
from itertools import pairwise

from carnet.text.shell import Words, commands_in

_TAKES_A_VALUE = frozenset(["-C", "-c", "-F", "--filter", "--prefix", "--dir", "--cwd"])
_SHORT = {"--force": "-f", "--recursive": "-r", "-R": "-r", "--all": "-a", "--yes": "-y"}
_SCRIPT_RUNNERS = ("npm", "pnpm", "yarn", "bun")


def declared_command(pattern: str) -> Words:
    if "\\" in pattern or pattern.startswith("&"):
        from carnet.text.powershell import as_bash, looks_like_powershell

        pattern = as_bash(pattern) if looks_like_powershell(pattern) else pattern
    return next(iter(commands_in(pattern)), ())


def begins_with(run: Words, wanted: Words) -> bool:
    """Whether the command `run` starts with the command `wanted`.

    Options may be anywhere, and `-f` matches `--force`.
    """
    waiting, options = _parted(wanted)
    for before, word in pairwise(("", *_without_run(run))):
        if not waiting or word.startswith("-"):
            continue
        if word == waiting[0] or fnmatchcase(word, waiting[0]):
            waiting = waiting[1:]
        # A word that does not match must be an option's value.
        elif not before.startswith("-") or "=" in before:
            return False
    return bool(wanted) and not waiting and set(options) <= set(_parted(run)[1])


def _without_run(command: Words) -> Words:
    is_script = command[1:2] == ("run",) and command[0] in _SCRIPT_RUNNERS and command[2:]
    return (command[0], *command[2:]) if is_script else command


def _parted(command: Words) -> tuple[list[str], list[str]]:
    """Split a command into plain words and option names. `-rf` counts as two options."""
    words: list[str] = []
    options: list[str] = []
    for before, word in pairwise(("", *_without_run(command))):
        if re.fullmatch(r"-[A-Za-z]{2,6}", word):
            options += [f"-{letter}" for letter in word[1:]]
        elif word.startswith("-"):
            options.append(word.partition("=")[0])
        elif before not in _TAKES_A_VALUE or len(words) > 1:
            words.append(word)
    return words, [_SHORT.get(option, option) for option in options]
