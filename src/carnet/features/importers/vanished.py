"""Memories whose source has been imported again and no longer has them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from carnet.domain.dates import format_time, now
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory
from carnet.domain.retention import is_due
from carnet.errors import CarnetError
from carnet.features.importers.authority import protection_from_files
from carnet.features.importers.batch import Batch

GONE = "gone_from_source"
"""The field that lets a later import bring the memory back."""


class Additions:
    """The memories that an import has added from one file, some of which may reword older ones."""

    def __init__(self, batch: Batch, added: Iterable[Memory]) -> None:
        self._caller = batch.caller
        self._added = [(new, _words(new)) for new in added if new.state == "current"]

    def rewording(self, old: Memory) -> Memory | None:
        """One of them that has at least half of its words in common with the old memory."""
        own = _words(old)
        alike = (new for new, words in self._added if 4 * len(own & words) >= len(own) + len(words))
        return next((new for new in alike if self._caller.beside(old, new)), None)


def retire(batch: Batch, memory: Memory, path: str, *, is_withdrawn: bool) -> None:
    """Make a memory history if its source has withdrawn it, and otherwise flag it for a person."""
    if memory.state != "current" or memory.is_on(GONE):
        return
    missing = f"The memory {memory.id} is no longer in it"
    # A vault that refuses this writer keeps the memory as it is.
    with suppress(CarnetError):
        if reason := protection_from_files(batch.caller, memory):
            batch.warn(path, f"{missing}, and is kept. {reason}")
        elif is_withdrawn and not memory.entries("verified"):
            batch.warn(path, f"{missing}, and is now history.")
            batch.revise(memory, {"status": "deprecated", GONE: True}, "retired")
        elif not is_due(memory, now()):
            batch.warn(path, f"{missing}, and is flagged stale.")
            batch.revise(memory, {"stale_after": format_time(now()), GONE: True}, "retired")


def reinstate(batch: Batch, memory: Memory) -> bool:
    """Undo `retire` for a memory that is back in its source, and return whether it was needed."""
    if fields := reinstatement(batch, memory):
        batch.revise(memory, fields, "updated")
        batch.added.append(replace(memory, fields=memory.fields | fields))
    return bool(fields)


def reinstatement(batch: Batch, memory: Memory) -> Fields:
    """The fields that undo `retire` for a memory that is back in its source, if there are any."""
    if not memory.is_on(GONE) or protection_from_files(batch.caller, memory):
        return {}
    if memory.state == "current":
        return {GONE: None, "stale_after": None}
    is_replaced = memory.state != "outdated" or memory.superseded
    return {} if is_replaced else {GONE: None, "status": None}


def _words(memory: Memory) -> set[str]:
    return set(re.findall(r"\w+", memory.body[:2000].casefold()))
