"""The memories that apply to a shell line."""

import os
import re
from collections.abc import Iterator

from carnet.domain.cues import COMMAND
from carnet.domain.cues.commands import begins_with, declared_command, named_at, phrases_for
from carnet.domain.memory import Memory
from carnet.domain.shell import Words, commands_in, parse
from carnet.domain.text import clip
from carnet.features.deliver.delivery import Bond, Cue
from carnet.features.projects.caller import Caller
from carnet.storage.environment import expanded
from carnet.storage.index.delivery import cued, holding

_READERS = re.compile(
    r"cat|sed|head|tail|nl|less|more|bat|rg|grep|awk|ls|find|fd|wc|echo|printf|cd|pwd|sort|uniq|jq"
    r"|diff|tree|(?:ba|z)?sh -\w*c|carnet|git (?:--no-pager )?(?:diff|show|log|grep|blame|status)"
)
_MOST_FILES = 8
_MOST_COMMANDS = 40
_MOST_NAMED = 3
# With fewer words than this besides the command, a memory only says that the command exists.
_WORTH_SAYING = 5


def only_reads(line: str) -> bool:
    """Then an error in its output is only some file's text."""
    return all(map(_reads, commands_in(line)))


def declared_for(caller: Caller, line: str) -> Iterator[Cue]:
    store, commands = caller.store, commands_in(line)
    keys = (COMMAND + words[0] for words in commands)
    for memory in store.files.numbered(cued(store.database, keys, caller.visibility())).values():
        for pattern in memory.commands:
            if any(begins_with(run, declared_command(pattern)) for run in commands):
                yield Cue(memory, Bond.DECLARED, f"its commands have {pattern}")


def at_command(caller: Caller, line: str) -> Iterator[Cue]:
    yield from declared_for(caller, line)
    store = caller.store
    commands = [run for run in commands_in(line) if not _reads(run)][:_MOST_COMMANDS]
    phrases = [phrase for run in commands for phrase in phrases_for(run)]
    found = store.files.numbered(holding(store.database, phrases, caller.visibility())).values()
    named = [
        Cue(memory, Bond.NAMED, f"it names {clip(' '.join(run), 60)}", start)
        for memory in found
        if not memory.commands and _applies_here(caller, memory)
        for run in commands
        if (start := named_at(memory.content, run)) is not None and _says_more(memory, run)
    ]
    yield from sorted(named, key=lambda cue: len(cue.memory.content))[:_MOST_NAMED]


def files_in(caller: Caller, line: str) -> list[str]:
    """Some clients read and write through the shell."""
    folder = caller.path(".")
    found: list[str] = []
    for command in parse(line)[:_MOST_COMMANDS]:
        if command.program == "cd" and command.words[1:]:
            folder /= expanded(command.words[1])
        words = [*command.words[:40], *command.outputs, *command.sources]
        paths = (str(folder / word) for word in words if not word.startswith("-"))
        found += filter(os.path.isfile, paths)
    return list(dict.fromkeys(found))[:_MOST_FILES]


def _reads(run: Words) -> bool:
    return any(_READERS.fullmatch(" ".join(run[:length])) for length in (1, 2, 3))


def _applies_here(caller: Caller, memory: Memory) -> bool:
    return not memory.scope.module or caller.is_inside(memory.scope.module)


def _says_more(memory: Memory, run: Words) -> bool:
    prose = re.sub(r"`[^`]*`", "", memory.content[:1000])
    forbids = re.search(r"(?i)\b(?:never|not|don.t|avoid|before|must|always)\b", prose)
    return bool(forbids) or len(set(re.findall(r"\w+", prose)) - set(run)) >= _WORTH_SAYING
