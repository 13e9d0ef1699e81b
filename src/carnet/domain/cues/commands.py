"""Whether a command that was run is one that a memory declares or speaks of."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile

from carnet.domain.cues.paths import READ_CHARS
from carnet.domain.sentences import sentence_at
from carnet.domain.shell import Words, commands_in

# After one of these, it takes another word to say what is run.
_GROUPS = frozenset(["run", "run-script", "exec", "compose", "dlx", "pr", "manage.py", "mod"])
_TAKES_A_VALUE = frozenset(["-C", "-c", "-F", "--filter", "--prefix", "--dir", "--cwd"])
_FORBIDS = re.compile(r"\b(?:never|not|don.t|avoid|no)\b", re.IGNORECASE)


def declared_command(pattern: str) -> Words:
    return next(iter(commands_in(pattern)), ())


def begins_with(run: Words, wanted: Words) -> bool:
    """Options may stand anywhere: `git push origin --force` is a `git push --force`."""
    (plain, options), (words, given) = _parted(wanted), _parted(run)
    fits = all(a == b or fnmatchcase(a, b) for a, b in zip(words, plain, strict=False))
    return bool(plain) and len(words) >= len(plain) and fits and set(options) <= set(given)


def leading_pairs(run: Words) -> list[str]:
    """A text that names this command has one of these in it."""
    words, options = _parted(run)
    return [f"{run[0]} {word}" for word in dict.fromkeys([*words[1:2], *run[1:2], *options[:3]])]


def named_at(text: str, run: Words) -> int | None:
    """Where the text speaks of this command. A program's name alone says too little."""
    spelt = rf"(?<![\w-]){re.escape(run[0])}((?: +[\w@:=./-]*\w){{1,8}})"
    for found in re.finditer(spelt, text[:READ_CHARS]):
        said = (run[0], *found[1].split())
        plain, options = _parted(said)
        plain = plain[: 3 if plain[1:] and plain[1] in _GROUPS else 2]
        if said[1].startswith("-") and said[1] not in (*_TAKES_A_VALUE, "-m"):
            plain, options = plain[:1], list(takewhile(lambda word: word[0] == "-", said[1:]))
        elif not _FORBIDS.search(sentence_at(text, found.start())):
            # What is forbidden is often the option, and what is advised is the command.
            options = []
        if begins_with(run, (*plain, *options)) and len(plain) + len(options) > 1:
            return found.start()
    return None


def _parted(command: Words) -> tuple[list[str], list[str]]:
    """Its plain words, and its options' names with `-rf` as two."""
    words: list[str] = []
    options: list[str] = []
    for before, word in zip(("", *command), command, strict=False):
        if re.fullmatch(r"-[A-Za-z]{2,3}", word):
            options += [f"-{letter}" for letter in word[1:]]
        elif word.startswith("-"):
            options.append(word.partition("=")[0])
        elif before not in _TAKES_A_VALUE or len(words) > 1:
            words.append(word)
    return words, options
