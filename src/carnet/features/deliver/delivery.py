"""What arrives at one moment, and the memories that a file, command, error or prompt calls up."""

from collections.abc import Callable, Iterable, Iterator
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
    memories: list[Memory] = field(default_factory=list)
    """Those of `why` that are not handoffs, as they were when they were given."""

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
    for group in _resolved(caller, wanted[:_MOST_LINES], is_known):
        new = [(cue, line) for cue, line in group if cue.memory.id not in chosen]
        texts = [_briefly(cue, line) for cue, line in new]
        if new and not chosen:
            most = min(room - sum(size(text) + 1 for text in texts[1:]), _OTHER_BYTES)
            texts[0] = _fuller(*new[0], most) or texts[0]
        for (cue, line), text in zip(new, texts, strict=True):
            # Each needs those before it, so the first that does not fit ends the group.
            if size(text) >= room:
                omitted += 1
                break
            chosen[cue.memory.id] = cue, line, text
            room -= size(text) + 1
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
        memories=[cue.memory for cue, _, _ in chosen.values()],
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
) -> Iterator[list[tuple[Cue, Line]]]:
    """For each memory, or what overrides it here: what may replace it, and then itself."""
    own = {cue.memory.id: cue for cue in cues}
    for cue in cues:
        memory, holding = cue.memory, [Line.of(caller, cue.memory)]
        if is_overridden := "overridden" in holding[0].entry.flags:
            instead = [*exceptions(caller, memory), *winners(caller, memory)]
            holding = [Line.of(caller, other) for other in instead if not is_known(other)]
        why = f"it {'overrides' if is_overridden else 'may correct'} {memory.id}"
        for held in holding:
            yield [
                (own.get(line.memory.id) or Cue(line.memory, cue.bond, why), line)
                for line in held.after_its_rivals(caller)
                if not is_known(line.memory)
            ]


def _briefly(cue: Cue, line: Line) -> str:
    is_short = size(cue.memory.content) <= _SHORT_BYTES
    # A rule with more to it than its title is better read a little later than unread now.
    is_rule = cue.bond >= Bond.WIDE and size(cue.memory.content) <= _OTHER_BYTES
    return line.whole() if is_short or is_rule else line.in_short()


def _fuller(cue: Cue, line: Line, room: int) -> str:
    if size(cue.memory.content) < room and size(whole := line.whole()) < room:
        return whole
    most = min(room, _BEST_BYTES) - size(line.in_part("")) - 1
    # A fix follows its error, perhaps in the next paragraph.
    is_one_point = cue.start is not None and cue.bond in (Bond.NAMED, Bond.WIDE)
    passage = passage_at(cue.memory.content, cue.start or 0, most, is_one_point=is_one_point)
    return text if passage and size(text := line.in_part(passage)) < room else ""
