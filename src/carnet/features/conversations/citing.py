"""A passage as the source of a memory."""

from contextlib import suppress

from carnet.domain.passages import read_passage_id
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.conversations.showing import find_talk, turn_at
from carnet.features.projects.caller import Caller
from carnet.features.transcripts.files import shortened
from carnet.storage.archive.reading import Said

_SOURCE_CHARS = 250


def cited(caller: Caller, source: str) -> Said | None:
    """The turn that a source names by a passage's id. An id means nothing on another machine."""
    id, position = read_passage_id(source) or ("", None)
    with suppress(CarnetError):
        if position is not None and caller.store.is_local:
            return turn_at(caller, find_talk(caller, id), position)[0]
    return None


def source_of(said: Said) -> str:
    return source_at(said.file, said.cited_at)


def source_at(file: str, locator: str) -> str:
    return masked(shortened(file) + locator)[-_SOURCE_CHARS:]


def cited_sources(caller: Caller) -> set[str]:
    """By memories in any state, so that what was forgotten is not offered again."""
    files = caller.store.files
    found = (memory for ending in (".json", ".db#", ".zip#") for memory in files.quoting(ending))
    return {source for memory in found for source in memory.sources}
