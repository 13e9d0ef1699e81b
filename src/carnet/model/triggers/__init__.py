"""Triggers: the files, commands and errors that make a memory relevant.

The index stores a few keys per memory, so matching a tool call takes only a lookup.
"""

from carnet.model.memory import Memory
from carnet.model.triggers.commands import declared_command
from carnet.model.triggers.errors import quoted_errors
from carnet.model.triggers.paths import named_paths
from carnet.text import globs

FILE, MODULE, COMMAND, ERROR = "f:", "m:", "c:", "e:"


def keys_of(memory: Memory) -> set[str]:
    patterns = [*memory.paths, *memory.watched, *(n.path for n in named_paths(memory.content))]
    keys = {FILE + globs.anchor(choice) for p in patterns for choice in globs.choices(p)}
    keys |= {MODULE + memory.scope.module} if memory.scope.module else set()
    keys |= {COMMAND + words[0] for words in map(declared_command, memory.commands) if words}
    return keys | {ERROR + word for quote in quoted_errors(memory.content) for word in quote.keys}
