"""The order in which memories are given to an agent at the start of a session."""

from enum import IntEnum

from carnet.model.card import timing_of
from carnet.model.memory import Memory


class Standing(IntEnum):
    """A memory's rank at session start, stored in the index. A person's rules outrank others'."""

    PINNED = 0
    PERSON = 1
    OTHER = 2
    LESSON = 3


def standing_of(memory: Memory) -> Standing | None:
    """Return a memory's rank among those given at session start, or None if it is not one."""
    if memory.state != "current" or timing_of(memory) != "always":
        return None
    if memory.is_on("pinned"):
        return Standing.PINNED
    if memory.is_on("lasting") and not memory.is_human_verified:
        return Standing.LESSON
    return Standing.PERSON if is_by_a_person(memory) else Standing.OTHER


def is_by_a_person(memory: Memory) -> bool:
    """Whether a person wrote or confirmed a memory. A file with no author counts as a person's."""
    return memory.is_human_verified or (memory.by or "human:").startswith("human:")
