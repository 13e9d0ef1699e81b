"""What arrives at one moment, and the memories that a file, command, error or prompt calls up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from carnet.domain.memory import Memory
from carnet.domain.results import Context
from carnet.domain.sentences import passage_at
from carnet.domain.text import BYTES_PER_TOKEN, printable, size
from carnet.domain.wrappers import inert
from carnet.features.deliver.lines import Line
from carnet.features.projects.caller import Caller
from carnet.features.recall.precedence import exceptions, winners
from carnet.features.recall.suspects import corrections_of

MOST_TOKENS = 600

_FOOTER = "{:,} more apply; use recall."
_SHORT_BYTES = 260
_BEST_BYTES = 1300
_NEXT_BYTES = 620
_OTHER_BYTES = 420
_MOST_LINES = 24


class Bond(IntEnum):
    """How closely a memory is tied to what happened. The closest comes first."""

    ERROR = 0
    DECLARED = 1
    NAMED = 2
    PROMPT = 3
    WIDE = 4
    """Declared for files of a kind, or named by a folder."""
    MODULE = 5


@dataclass(frozen=True)
class Cue:
    memory: Memory
    bond: Bond
    why: str
    start: int | None = None
    """Where in its text it speaks of the matter."""


@dataclass(frozen=True)
class Delivery:
    text: str = ""
    why: dict[str, str] = field(default_factory=dict)
    """By id."""
    omitted: int = 0
    in_part: list[str] = field(default_factory=list)
    """Those of which only a title or a rule was given."""
    stops: bool = False

    @property
    def tokens(self) -> int:
        return -(-size(self.text) // BYTES_PER_TOKEN)

    def context(self) -> Context:
        return Context(
            text=inert(self.text),
            ids=list(self.why),
            omitted=self.omitted,
            why=self.why,
            stops=self.stops,
        )


def deliver(
    caller: Caller,
    opening: str,
    cues: Iterable[Cue],
    is_known: Callable[[Memory], bool],
    tokens: int = MOST_TOKENS,
) -> Delivery:
    """As many as fit get a line, and then the best get more."""
    closest: dict[str, Cue] = {}
    for cue in sorted(cues, key=_order):
        if cue.memory.state == "current":
            closest.setdefault(cue.memory.id, cue)
    wanted = [cue for cue in closest.values() if not is_known(cue.memory)]
    room = tokens * BYTES_PER_TOKEN - size(opening) - size(_FOOTER) - 8
    chosen: dict[str, tuple[Cue, Line, str]] = {}
    omitted = len(wanted[_MOST_LINES:])
    for cue, line in _resolved(caller, wanted[:_MOST_LINES], is_known):
        is_short = size(cue.memory.content) <= _SHORT_BYTES
        # A rule with more to it than its title is better read a little later than unread now.
        is_rule = cue.bond >= Bond.WIDE and size(cue.memory.content) <= _OTHER_BYTES
        text = line.whole() if is_short or is_rule else line.in_short()
        if not chosen:
            text = _fuller(cue, line, min(room, _OTHER_BYTES)) or text
        if size(text) < room:
            chosen[cue.memory.id] = cue, line, text
            room -= size(text) + 1
        else:
            omitted += 1
    for position, (id, (cue, line, text)) in enumerate(list(chosen.items())):
        most = min(room + size(text), _NEXT_BYTES) if position else room + size(text)
        if position < 3 and size(fuller := _fuller(cue, line, most)) > size(text):
            chosen[id] = cue, line, fuller
            room -= size(fuller) - size(text)
    if not chosen:
        return Delivery(omitted=omitted)
    lines = [opening, *(text for _, _, text in chosen.values())]
    return Delivery(
        text=printable("\n".join(lines + [_FOOTER.format(omitted)] * bool(omitted))),
        why={id: cue.why for id, (cue, _, _) in chosen.items()},
        omitted=omitted,
    )


def _order(cue: Cue) -> tuple[float, ...]:
    memory = cue.memory
    if cue.bond == Bond.PROMPT:
        return (cue.bond,)
    # A short note that names a file is about it, and a long one may only list it.
    length = len(memory.content) // _OTHER_BYTES if cue.bond == Bond.NAMED else 0
    when = memory.affirmed.timestamp() if memory.affirmed else 0.0
    is_imported = "imported" in memory.fields
    depth = len(memory.scope.module or "")
    return cue.bond, length, is_imported, -depth, when if is_imported else -when


def _resolved(
    caller: Caller, cues: list[Cue], is_known: Callable[[Memory], bool]
) -> list[tuple[Cue, Line]]:
    """As `recall` has it: what holds in place of a memory, or may correct it, comes first."""
    found: dict[str, tuple[Cue, Line]] = {}
    for cue in cues:
        memory, line = cue.memory, Line.of(caller, cue.memory)
        is_overridden = "overridden" in line.entry.flags
        before = [*exceptions(caller, memory), *winners(caller, memory)] if is_overridden else []
        if corrections := corrections_of(caller, memory):
            line = line.maybe_outdated()
        for other in (m for m in before + corrections[:1] if not is_known(m)):
            why = f"it {'overrides' if is_overridden else 'may correct'} {memory.id}"
            found.setdefault(other.id, (Cue(other, cue.bond, why), Line.of(caller, other)))
        if not is_overridden:
            found[memory.id] = cue, line
    return list(found.values())


def _fuller(cue: Cue, line: Line, room: int) -> str:
    if size(cue.memory.content) < room and size(whole := line.whole()) < room:
        return whole
    most = min(room, _BEST_BYTES) - size(line.in_part("")) - 1
    # A fix follows its error, perhaps in the next paragraph.
    is_one_point = cue.start is not None and cue.bond in (Bond.NAMED, Bond.WIDE)
    passage = passage_at(cue.memory.content, cue.start or 0, most, is_one_point=is_one_point)
    return text if passage and size(text := line.in_part(passage)) < room else ""
