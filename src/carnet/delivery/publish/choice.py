"""Which memories may be published: current, about the project, and not yet in the repository."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from carnet.clients.base import user_folder
from carnet.delivery.start import is_shareable
from carnet.errors import CarnetError
from carnet.importers.sources import read_file
from carnet.memory.precedence import flagged
from carnet.memory.related import corrections_of
from carnet.model.card import own_description, timing_of
from carnet.model.memory import Memory
from carnet.model.published import MARKERS
from carnet.projects.caller import Caller
from carnet.projects.includes import included_by
from carnet.text.blocks import CONTEXT_MARKERS, split

_BREAK = re.compile(r"(?m)^\s*(?:[-*+]|\d+[.)]|#+)\s|\n\s*\n|(?<=[.!?])\s")
_HOME_PATH = re.compile(r"(?<![\w./-])(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/]\w|~/\S*\.jsonl")


def statements_in(text: str) -> set[str]:
    """A text's sentences and list items, without case, markup or line breaks.

    They are compared whole, since "Use tabs" is a part of "Never use tabs".
    """
    parts = _BREAK.split(text.casefold())
    return {" ".join(re.findall(r"\w+|[<>=!]=|[<>]", part)) for part in parts} - {""}


def said_in(root: Path, rule_files: Iterable[str]) -> set[str]:
    """What a repository's rule files say, apart from the blocks that Carnet keeps in them."""
    files = [root / name for name in rule_files]
    said: set[str] = set()
    for file in {*files, *(other for own in files for other in included_by(own, root))}:
        with suppress(CarnetError):
            text = read_file(file)
            for markers in (MARKERS, CONTEXT_MARKERS):
                before, _, after = split(text, markers)
                text = f"{before}\n\n{after}"
            said |= statements_in(text)
    return said


def objection(caller: Caller, memory: Memory, said: set[str]) -> str:
    """Why a memory is not to be published, or "" if it may be. `said` is from `said_in`."""
    texts = [memory.content, own_description(memory)]
    if memory.state != "current":
        return f"it is {'a draft' if memory.state == 'draft' else memory.state}"
    if not caller.is_own_project(memory.scope):
        return "it is not this project's"
    is_personal = any(_HOME_PATH.search(text) or f"{user_folder()}/" in text for text in texts)
    is_imported = "imported" in memory.fields and "".join(memory.sources[:1]).startswith("repo:")
    if is_imported or any(own and own <= said for own in map(statements_in, texts)):
        return "the repository already says it"
    if is_personal or not is_shareable(caller, memory):
        return "it is personal"
    if timing_of(memory) == "asked":
        return "it comes only when it is asked for"
    entry = flagged(caller, memory)
    if entry.flags or entry.questioned_by or corrections_of(caller, memory):
        return f"it is flagged {next(iter(entry.flags), 'maybe-outdated')}"
    return ""
