"""Which memories are given to an agent at the start of a session, and in what order."""

import re
from enum import IntEnum

from carnet.model.memory import Memory
from carnet.text.plain import size
from carnet.text.prose import sentences, states_rule

WHOLE_BYTES = 450
"""The size of the longest rule that is delivered in full at the start of a session."""

_FIRM = re.compile(r"\b(?:never|always|must|do not|don.t|without asking)\b", re.IGNORECASE)
_LABELLED = re.compile(r"\W*(?:how to apply|rule|lesson|takeaway)\W*:\W*", re.IGNORECASE)
_READ_CHARS = 4000


class Standing(IntEnum):
    """A memory's rank at session start, stored in the index. A person's rules outrank others'."""

    PINNED = 0
    PERSON_FIRM = 1
    PERSON = 2
    FIRM = 3
    RULE = 4
    PERSON_DECISION = 5
    DECISION = 6


def standing_of(memory: Memory) -> Standing | None:
    """Return a memory's rank among those given at session start, or None if it is not one."""
    if memory.state != "current":
        return None
    if memory.is_on("pinned"):
        return Standing.PINNED
    always = memory.is_on("alwaysApply")
    is_called_for = memory.paths or memory.commands or "alwaysApply" in memory.fields
    is_passing = any(name.startswith("handoff:") for name in memory.sources[:1]) and not (
        memory.is_on("lasting") or memory.is_human_verified
    )
    # Claude Code begins every CLAUDE.md that it writes with these words.
    is_preamble = memory.content.startswith("This file provides guidance to")
    if is_passing or is_preamble or (is_called_for and not always):
        return None
    by_person = is_by_a_person(memory)
    # Imported facts are excluded: any long note contains some rule, whatever its subject.
    is_own_fact = memory.type == "fact" and "imported" not in memory.fields
    # An instruction file's text is meant for every session, whatever its wording or language.
    is_instruction = memory.is_excerpt and not "".join(memory.sources).lower().endswith("memory.md")
    is_rule = memory.type in ("preference", "convention") or (is_own_fact and rule_in(memory))
    if always or is_rule or (is_instruction and size(memory.content) <= WHOLE_BYTES):
        if _FIRM.search(memory.content[:_READ_CHARS]):
            return Standing.PERSON_FIRM if by_person else Standing.FIRM
        return Standing.PERSON if by_person else Standing.RULE
    if memory.type == "decision" or memory.is_on("lasting"):
        return Standing.PERSON_DECISION if by_person else Standing.DECISION
    return None


def is_by_a_person(memory: Memory) -> bool:
    """Whether a person wrote or confirmed a memory. A file with no author counts as a person's."""
    return memory.is_human_verified or (memory.by or "human:").startswith("human:")


def rule_in(memory: Memory) -> str:
    """Return the sentences of a memory that say what to do, wherever they are in its text."""
    parts = sentences(memory.content[:_READ_CHARS])
    rules = [part for part in parts if states_rule(part)]
    labelled = (part[found.end() :] for part in parts if (found := _LABELLED.match(part)))
    return " ".join(rules or labelled)
