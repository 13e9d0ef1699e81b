"""Following corrections forwards and backwards."""

from collections.abc import Callable, Iterator
from datetime import datetime

from carnet.index.files import Files
from carnet.model.memory import Memory


def successors(files: Files, memory: Memory) -> list[Memory]:
    """Forgotten ones too: forgetting a correction does not undo it."""
    newer = files.linking_to(memory.id, "supersedes") if memory.state != "current" else []
    return [m for m in newer if m.vault == memory.vault and m.status != "draft"]


def predecessors(files: Files, memory: Memory) -> list[Memory]:
    older = (m for id in memory.ids("supersedes") for m in files.with_id(id))
    return [m for m in older if m.vault == memory.vault and m.state != "current"]


def latest(files: Files, memory: Memory) -> list[Memory]:
    """What stands in this memory's place today. Two machines may each have corrected it."""
    return [m for m in _reach(files, memory, successors) if m.state == "current"]


def history(files: Files, memory: Memory) -> list[Memory]:
    """What this memory replaced, directly or not, newest first."""
    older = [m for m in _reach(files, memory, predecessors) if m.state == "outdated"]
    return sorted((m for m in older if m.id != memory.id), key=lambda m: str(m.date))[::-1]


def valid_at(files: Files, memory: Memory, moment: datetime) -> list[Memory]:
    """The versions of this memory that held at some moment."""

    def had_begun(version: Memory) -> bool:
        return version.date is None or version.date <= moment

    versions = _reach(files, memory, successors if had_begun(memory) else predecessors)
    return [
        version
        for version in versions
        if version.state in ("current", "outdated")
        and had_begun(version)
        and not any(map(had_begun, successors(files, version)))
    ]


def _reach(
    files: Files, start: Memory, step: Callable[[Files, Memory], list[Memory]]
) -> Iterator[Memory]:
    seen, waiting = {start.id}, [start]
    while waiting:
        memory = waiting.pop()
        yield memory
        further = [m for m in step(files, memory) if m.id not in seen]
        seen.update(m.id for m in further)
        waiting += further
