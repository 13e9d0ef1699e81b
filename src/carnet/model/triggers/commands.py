"""Matching a command that was run against the commands that a memory declares or mentions."""

import re
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from carnet.model.standing import WHOLE_BYTES
from carnet.model.triggers.paths import READ_CHARS
from carnet.text.prose import sentence_at
from carnet.text.shell import Words, commands_in

# Subcommands that need one more word to identify what is run.
_GROUPS = frozenset(["run", "exec", "compose", "dlx", "pr", "manage.py", "mod", "db"])
_TAKES_A_VALUE = frozenset(["-C", "-c", "-F", "--filter", "--prefix", "--dir", "--cwd"])
_SHORT = {"--force": "-f", "--recursive": "-r", "-R": "-r", "--all": "-a", "--yes": "-y"}
_SCRIPT_RUNNERS = ("npm", "pnpm", "yarn", "bun")
# Programs whose name alone does not say what is being done.
_DOES_MANY_THINGS = re.compile(
    r"git|gh|make|go|cargo|docker|kubectl|np[mx]|pnpm|yarn|bunx?|node|python[\d.]*|pip|uvx?|sudo|env"
)
_FORBIDS = re.compile(r"\b(?:never|not|don.t|avoid|no)\b", re.IGNORECASE)
_STEPS = {("git", "commit"): "before commit", ("git", "push"): "before push"}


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


def phrases_for(run: Words) -> list[str]:
    """Return search phrases, one of which is in any text that mentions this command."""
    pairs = [f"{run[0]} {word}" for word in dict.fromkeys([*run[1:6], "run"])]
    step = [phrase for command, phrase in _STEPS.items() if begins_with(run, command)]
    return [*pairs, *step] if _DOES_MANY_THINGS.fullmatch(run[0]) else [run[0]]


def named_at(text: str, run: Words) -> int | None:
    """Return the offset at which the text mentions this command, or None."""
    text, program = text[:READ_CHARS], re.escape(run[0])
    for found in re.finditer(rf"(?<![\w-]){program}((?: +[\w@:=./-]*\w){{1,8}})", text):
        said = (run[0], *found[1].split())
        plain, options = _parted(said)
        plain = plain[: 3 if plain[1:] and plain[1] in _GROUPS else 2]
        if said[1].startswith("-") and said[1] not in (*_TAKES_A_VALUE, "-m"):
            plain, options = plain[:1], list(takewhile(lambda word: word[0] == "-", said[1:]))
        elif not _FORBIDS.search(sentence_at(text, found.start())):
            # Ignore options unless the sentence is a ban: bans are often about the option.
            options = []
        if begins_with(run, (*plain, *options)) and len(plain) + len(options) > 1:
            return found.start()
    ways = [phrase for command, phrase in _STEPS.items() if begins_with(run, command)]
    ways += [] if _DOES_MANY_THINGS.fullmatch(run[0]) else [f"`{run[0]}`"]
    # Only short notes count, since a long one uses these phrases in passing.
    starts = (text.lower().find(way) for way in ways if len(text) <= WHOLE_BYTES)
    return next((start for start in starts if start >= 0), None)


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
