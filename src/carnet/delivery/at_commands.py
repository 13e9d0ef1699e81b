"""Finding the memories that a shell line or a tool's failure triggers, by look-ups in the index."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from carnet.delivery.message import Match, MatchKind
from carnet.model.triggers import COMMAND, DECLARED_ERROR, QUOTED_ERROR, errors_of
from carnet.model.triggers.commands import begins_with, declared_command
from carnet.model.triggers.errors import Output
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.store.index.queries import triggered_by
from carnet.system.environment import expanded
from carnet.text.plain import clip
from carnet.text.shell import commands_in, parse

COMMANDS = "its commands"
"""The place of a match by a command."""

_FOLDER_OPTION = re.compile(r"\0(?:-C|--?chdir|--(?:directory|dir|cwd|prefix))[\0=]([^\0]+)")
_MOST_COMMANDS = 40

_COMMON_ERROR = 25
_HEAD_CHARS, _TAIL_CHARS = 20_000, 40_000


def at_command(caller: Caller, line: str) -> Iterator[Match]:
    """Yield the memories whose `commands` field names a command that the shell line runs.

    Memories of any other project that the line enters, as with `cd`, are included.
    """
    store, commands = caller.store, commands_in(line)
    keys = [COMMAND + words[0] for words in commands]
    # Finding a folder's project is slow, and few programs have a memory in any project.
    if not triggered_by(store.database, keys, caller.visibility(all_projects=True)):
        return
    callers = [caller, *_callers_after_cd(caller, line)]
    numbers = {n for each in callers for n in triggered_by(store.database, keys, each.visibility())}
    for memory in store.files.numbered(numbers).values():
        for pattern in memory.commands:
            if any(begins_with(run, declared_command(pattern)) for run in commands):
                why = f"its commands have {pattern}"
                yield Match(memory, MatchKind.DECLARED, why, place=COMMANDS)


def _callers_after_cd(caller: Caller, line: str) -> Iterator[Caller]:
    """Yield a caller for each other folder that a line enters with `cd`, `git -C` or the like."""
    folders = [folder] if (folder := caller.origin.folder) else []
    for command in parse(line)[:_MOST_COMMANDS] if folders else ():
        is_cd = command.program in ("cd", "pushd")
        named = _FOLDER_OPTION.findall("\0".join(command.words[:40]))
        for name in command.words[1:][-1:] if is_cd else named:
            if "\0" in name or len(name) > 4000:
                continue
            # A subshell or an option leaves the folder unchanged, so try each earlier one too.
            places = (os.path.realpath(base / expanded(name)) for base in reversed(folders))
            there = next(map(Path, filter(os.path.isdir, places)), None)
            if there and there not in folders:
                folders.append(there)
                yield relocate(caller, folder=there, project=caller.origin.project, dry_run=True)


def at_error(caller: Caller, text: str) -> Iterator[Match]:
    """Yield the memories whose declared or quoted errors are in a tool's output.

    A quotation that many memories share is ignored, since it does not say which of them applies.
    """
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]}\n{text[-_TAIL_CHARS:]}"
    store, output = caller.store, Output(text)
    database, visibility = store.database, caller.visibility()
    quoted = (QUOTED_ERROR + words for words in (*output.places, *output.stretches))
    numbers = triggered_by(database, quoted, visibility, rarer_than=_COMMON_ERROR)
    numbers |= triggered_by(database, (DECLARED_ERROR + own for own in output.places), visibility)
    for memory in store.files.numbered(numbers).values():
        if quote := next(filter(output.has, errors_of(memory)), None):
            how = "its errors have" if memory.errors else "it quotes the error:"
            why = f"{how} {clip(' '.join(quote.words), 80)}"
            yield Match(memory, MatchKind.ERROR, why, quote.start, place="its error")
