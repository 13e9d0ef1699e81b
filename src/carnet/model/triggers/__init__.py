"""Triggers: the files, code, commands and errors that make a memory relevant.

The index stores a few keys per memory, so matching a tool call takes only a lookup.
"""

from carnet.model.memory import Memory
from carnet.model.triggers.code import anchor_of, names_in
from carnet.model.triggers.commands import declared_command
from carnet.model.triggers.errors import Quote, declared_error, quoted_errors
from carnet.model.triggers.paths import named_paths
from carnet.text import globs

FILE, MODULE, COMMAND, NAME = "f:", "m:", "c:", "n:"
QUOTED_ERROR, DECLARED_ERROR = "e:", "E:"
STRING = "s:"
"""The prefix of a key for one of `contains`. Its anchor, a space and the string follow."""


def keys_of(memory: Memory) -> set[str]:
    patterns = [*memory.paths, *memory.watched, *(n.path for n in named_paths(memory.content))]
    keys = {FILE + key for key in globs.anchors_of(patterns)}
    keys |= {FILE + "*"} if memory.paths[:1] and memory.paths[0].startswith("!") else set()
    keys |= {MODULE + memory.scope.module} if memory.scope.module else set()
    keys |= {f"{STRING}{anchor_of(string)} {string}" for string in memory.contains}
    keys |= {NAME + name for name in names_in(memory.content)}
    keys |= {COMMAND + words[0] for words in map(declared_command, memory.commands) if words}
    prefix = DECLARED_ERROR if memory.errors else QUOTED_ERROR
    return keys | {prefix + word for quote in errors_of(memory) for word in quote.keys}


def errors_of(memory: Memory) -> tuple[Quote, ...]:
    """Return the errors that a memory declares, or else those that its text quotes."""
    return tuple(map(declared_error, memory.errors)) or quoted_errors(memory.content)


def terms_of(memory: Memory) -> list[str]:
    """Return the strings and identifiers that tie a memory to a repository's code."""
    return list(dict.fromkeys([*memory.contains, *names_in(memory.content)]))
