"""A memory's card: the line that is delivered, and when. A memory with none gets a cautious one."""

from carnet.model.fields import TIMINGS, Timing
from carnet.model.memory import Memory
from carnet.text.frontmatter import Fields
from carnet.text.plain import size
from carnet.text.prose import infer_type

DESCRIPTION_CHARS = 300
WHOLE_BYTES = 450
"""The size up to which a text that has no description is always delivered whole."""
SHORT_NOTE_CHARS = 1500
"""The length up to which a note is taken to be about everything that it mentions."""

CARD = ("description", "when", "paths", "contains", "errors", "commands")
GUESSED = "type_guessed"
"""The field that marks a preference or convention which nobody declared to be one."""
CARD_BY = "card_by"
"""The field that names who wrote an imported memory's card, which so is not its source's."""

_RULE_TYPES = ("preference", "convention")


def guessed_type(text: str) -> Fields:
    """Return the fields that give a text the type which its wording suggests."""
    type = infer_type(text)
    return {"type": type} | ({GUESSED: True} if type in _RULE_TYPES else {})


def declared_timing(memory: Memory) -> Timing | None:
    return next((own for own in TIMINGS if own == memory.text("when").lower()), None)


def has_triggers(memory: Memory) -> bool:
    return bool(memory.paths or memory.contains or memory.commands or memory.errors)


def timing_of(memory: Memory) -> Timing:
    """Return when a memory is delivered: as its card says, or else as its author declared."""
    if memory.is_on("pinned"):
        return "always"
    if declared := declared_timing(memory):
        return declared
    if "alwaysApply" in memory.fields:
        return "always" if memory.is_on("alwaysApply") else "trigger"
    return "always" if not has_triggers(memory) and _is_declared_rule(memory) else "trigger"


def _is_declared_rule(memory: Memory) -> bool:
    if memory.is_on("lasting"):
        return True
    is_lesson = any(name.startswith("handoff:") for name in memory.sources[:1])
    # Claude Code begins every CLAUDE.md that it writes with these words.
    is_preamble = memory.content.startswith("This file provides guidance to")
    if is_preamble or (is_lesson and not memory.is_human_verified):
        return False
    # An instruction file's text is meant for every session, whatever its wording or language.
    is_instruction = memory.is_excerpt and not "".join(memory.sources).lower().endswith("memory.md")
    is_typed = memory.type in _RULE_TYPES and not memory.is_on(GUESSED)
    return is_typed or (is_instruction and size(memory.content) <= WHOLE_BYTES)


def own_description(memory: Memory) -> str:
    """Return the description that was written for delivery, and not by an imported source."""
    is_own = "imported" not in memory.fields or CARD_BY in memory.fields
    return _if_short(memory.text("description")) if is_own else ""


def source_description(memory: Memory) -> str:
    """Return an imported memory's description, unless it is of a whole file or an earlier text."""
    is_apt = memory.is_as_imported and not memory.is_excerpt
    return _if_short(memory.text("description")) if is_apt else ""


def _if_short(description: str) -> str:
    return description if len(description) <= DESCRIPTION_CHARS else ""
