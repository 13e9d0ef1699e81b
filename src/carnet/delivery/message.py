"""Composing the text sent to an agent: which memories fit the token budget, and a line for each."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache

from carnet.delivery.results import Context
from carnet.memory.precedence import exceptions, flagged, winners
from carnet.memory.related import corrections_of, possible_replacements
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, title_of
from carnet.model.results import Entry
from carnet.model.standing import WHOLE_BYTES, rule_in
from carnet.projects.caller import Caller
from carnet.text.plain import BYTES_PER_TOKEN, clip, folded, one_line, printable, size
from carnet.text.prose import infer_type, passage_at
from carnet.text.wrappers import escape_wrappers

_MORE = "browse for all"
_HEADLINE_BYTES = 200
_MOST_REPLACEMENTS = 3
_WRAPPED = re.compile(r"(?<=[^\n]{60})\n *(?![-*+>|#\n ]|\d+[.)] )")

MOST_TOKENS = 600

_FOOTER = "{:,} more apply; use recall."
_SHORT_BYTES = 260
_BEST_BYTES = 1300
_NEXT_BYTES = 620
_OTHER_BYTES = 420
_MOST_LINES = 24


@dataclass(frozen=True)
class Line:
    memory: Memory
    entry: Entry
    """The memory as results show it, which supplies the line's flags and labels."""
    is_under_heading: bool = False
    remark: str = ""

    @classmethod
    def of(cls, caller: Caller, memory: Memory) -> "Line":
        return cls(memory, flagged(caller, memory))

    def with_possible_replacements(self, caller: Caller) -> list["Line"]:
        """Return lines for the newer memories that may replace this one, and then this line."""
        likely = corrections_of(caller, self.memory)[:1]
        flags = [*self.entry.flags, *["maybe-outdated"] * bool(likely)]
        lines = {self.memory.id: replace(self, entry=replace(self.entry, flags=flags))}
        waiting = likely + (
            possible_replacements(caller, self.memory) if self.entry.questioned_by else []
        )
        # A possible replacement may itself have a possible replacement.
        while waiting and len(lines) <= _MOST_REPLACEMENTS:
            if (newer := waiting.pop(0)).id not in lines:
                lines[newer.id] = Line.of(caller, newer)
                waiting += possible_replacements(caller, newer)
        return list(lines.values())[::-1]

    def whole(self) -> str:
        return self._formatted(self._with_subject(self.memory.content))

    def in_part(self, passage: str) -> str:
        return self._formatted(f"{headline(self.memory)} … {passage}", _MORE)

    def in_short(self) -> str:
        return self._formatted(headline(self.memory), _MORE)

    def as_rule(self) -> str:
        """Format the memory whole if it is short, else as just its rule, else as its headline."""
        if size(self.memory.content) <= WHOLE_BYTES:
            return self.whole()
        rule = _short_rule(self.memory)
        return self._formatted(self._with_subject(rule), _MORE) if rule else self.in_short()

    def _with_subject(self, text: str) -> str:
        subject = "" if self.is_under_heading else _subject(self.memory)
        return f"{subject}: {text}" if subject else text

    def _formatted(self, text: str, *last: str) -> str:
        entry = self.entry
        remarks = [f"in {clip(one_line(entry.module), 40)}"] if entry.module else []
        remarks += [entry.vault] if entry.vault != PERSONAL else []
        remarks += [f"branch {clip(entry.branch, 40)}"] if entry.branch else []
        remarks += [f"from the task: {clip(entry.task, 60)}"] if entry.task else []
        remarks += [flag.upper() for flag in entry.flags]
        remarks += [f"gone: {clip(', '.join(entry.gone), 70)}"] if entry.gone else []
        if entry.questioned_by and "maybe-outdated" not in entry.flags:
            remarks += [f"may be replaced by {', '.join(m.id for m in entry.questioned_by)}"]
        remarks += [*filter(None, [self.remark]), *last]
        text = text if "```" in text else _WRAPPED.sub(" ", text)
        # Indented, so that no line of a memory can pass for another memory.
        text = "\n  ".join(line.rstrip() for line in text.split("\n") if line.strip())
        return escape_wrappers(
            f"- [{entry.id}] {text}" + (f" ({', '.join(remarks)})" if remarks else "")
        )


def has_short_form(memory: Memory) -> bool:
    """Whether a memory can be shown briefly and still make sense.

    A sentence that is cut off, or just the opening of a longer account, does not qualify.
    """
    if size(memory.content) <= WHOLE_BYTES or _short_rule(memory) or _description(memory):
        return True
    return bool(_subject(memory) or memory.content.startswith("#")) or (
        not memory.title.endswith("…")
        and infer_type(memory.title) in ("preference", "convention", "decision")
    )


def _short_rule(memory: Memory) -> str:
    is_one_story = size(memory.content) <= 4 * WHOLE_BYTES and not _description(memory)
    rule = rule_in(memory) if is_one_story else ""
    return rule if size(rule) <= WHOLE_BYTES else ""


def headline(memory: Memory) -> str:
    if description := _description(memory):
        return description
    if _subject(memory) or memory.content.startswith("#"):
        return clip(memory.title, _HEADLINE_BYTES)
    rule = rule_in(memory)
    return rule if 0 < size(rule) <= _HEADLINE_BYTES else memory.title


def _subject(memory: Memory, *, even_if_said: bool = False) -> str:
    """Return the title or heading to put before a memory's text, or "" if it adds nothing.

    With `even_if_said`, return it even if the text opens with the same words.
    """
    return _subject_of(memory.title, memory.content, even_if_said)


# Cached, since every session start calls this several times for each rule.
@lru_cache(maxsize=512)
def _subject_of(title: str, text: str, even_if_said: bool) -> str:
    opening = title_of(text)
    subject = title.removesuffix(opening).removesuffix(": ").rpartition(" / ")[2]
    words = set(re.findall(r"\w+", folded(subject)))
    said = set(re.findall(r"\w+", folded(text[: 2 * len(subject) + 20])))
    adds = even_if_said or len(words - said) * 2 >= len(words)
    return clip(subject, 90) if words and adds else ""


def heading_of(memory: Memory) -> str:
    """Return the heading of the list that a memory was imported from, if any."""
    return _subject(memory, even_if_said=True) if memory.is_excerpt else ""


def _description(memory: Memory) -> str:
    """Return a memory's description if it is short and can stand for the text, else "".

    An imported description cannot if it describes the whole source file, or if the text has been
    edited since.
    """
    is_apt = "imported" not in memory.fields or (memory.is_as_imported and not memory.is_excerpt)
    description = memory.text("description")
    return description if is_apt and size(description) <= _HEADLINE_BYTES else ""


class MatchKind(IntEnum):
    """How closely a memory is tied to the event that triggered it. Lower is delivered first."""

    ERROR = 0
    DECLARED = 1
    NAMED = 2
    PROMPT = 3
    WIDE = 4
    """Matched by an imported glob, or by a folder or glob that the text mentions."""
    MODULE = 5


@dataclass(frozen=True)
class Match:
    """A memory that a file, command, error or prompt has triggered."""

    memory: Memory
    kind: MatchKind
    why: str
    start: int | None = None
    """The offset in the memory's text of the part that matched."""


@dataclass(frozen=True)
class Delivery:
    text: str = ""
    why: dict[str, str] = field(default_factory=dict)
    """The reason for delivering each memory, by id."""
    omitted: int = 0
    in_part: list[str] = field(default_factory=list)
    """The ids of the memories that were shortened to a title or a rule."""
    stops: bool = False
    memories: list[Memory] = field(default_factory=list)
    """The delivered memories, except handoffs, as they were at delivery."""
    loaded: list[str] = field(default_factory=list)
    """The ids of the rules left out because this tool call makes the client load them itself."""

    @property
    def tokens(self) -> int:
        return -(-size(self.text) // BYTES_PER_TOKEN)

    def context(self) -> Context:
        return Context(
            text=escape_wrappers(self.text),
            ids=list(self.why),
            omitted=self.omitted,
            why=self.why,
            stops=self.stops,
        )


def deliver(
    caller: Caller,
    opening: str,
    matches: Iterable[Match],
    is_known: Callable[[Memory], bool],
    tokens: int = MOST_TOKENS,
) -> Delivery:
    """Compose the text that gives the matched memories to an agent, in at most `tokens` tokens.

    As many memories as fit get a short line, and then the best ones are expanded. Memories for
    which `is_known` is true are left out.
    """
    closest: dict[str, Match] = {}
    for match in sorted(matches, key=_order):
        if match.memory.state == "current":
            closest.setdefault(match.memory.id, match)
    wanted = [match for match in closest.values() if not is_known(match.memory)]
    room = tokens * BYTES_PER_TOKEN - size(opening) - size(_FOOTER) - 8
    chosen: dict[str, tuple[Match, Line, str]] = {}
    omitted = len(wanted[_MOST_LINES:])
    for group in _resolved(caller, wanted[:_MOST_LINES], is_known):
        new = [(match, line) for match, line in group if match.memory.id not in chosen]
        texts = [_short_line(match, line) for match, line in new]
        if new and not chosen:
            most = min(room - sum(size(text) + 1 for text in texts[1:]), _OTHER_BYTES)
            texts[0] = _longer_line(*new[0], most) or texts[0]
        for (match, line), text in zip(new, texts, strict=True):
            # A memory must not appear without its possible replacements, which come before it.
            if size(text) >= room:
                omitted += 1
                break
            chosen[match.memory.id] = match, line, text
            room -= size(text) + 1
    for position, (id, (match, line, text)) in enumerate(list(chosen.items())):
        most = min(room + size(text), _NEXT_BYTES) if position else room + size(text)
        if position < 3 and size(fuller := _longer_line(match, line, most)) > size(text):
            chosen[id] = match, line, fuller
            room -= size(fuller) - size(text)
    if not chosen:
        return Delivery(omitted=omitted)
    lines = [opening, *(text for _, _, text in chosen.values())]
    return Delivery(
        text=printable("\n".join(lines + [_FOOTER.format(omitted)] * bool(omitted))),
        why={id: match.why for id, (match, _, _) in chosen.items()},
        memories=[match.memory for match, _, _ in chosen.values()],
        omitted=omitted,
    )


def _order(match: Match) -> tuple[float, ...]:
    memory = match.memory
    if match.kind == MatchKind.PROMPT:
        return (match.kind,)
    # A short note that names a file is about it, and a long one may only list it.
    length = len(memory.content) // _OTHER_BYTES if match.kind == MatchKind.NAMED else 0
    when = memory.affirmed.timestamp() if memory.affirmed else 0.0
    is_imported = "imported" in memory.fields
    depth = len(memory.scope.module or "")
    return match.kind, length, is_imported, -depth, when if is_imported else -when


def _resolved(
    caller: Caller, matches: list[Match], is_known: Callable[[Memory], bool]
) -> Iterator[list[tuple[Match, Line]]]:
    """Yield the lines to show for each matched memory, in groups.

    An overridden memory is swapped for the memories that override it. A group lists the newer
    memories that may replace a memory, and then that memory.
    """
    own = {match.memory.id: match for match in matches}
    for match in matches:
        memory, holding = match.memory, [Line.of(caller, match.memory)]
        if is_overridden := "overridden" in holding[0].entry.flags:
            instead = [*exceptions(caller, memory), *winners(caller, memory)]
            holding = [Line.of(caller, other) for other in instead if not is_known(other)]
        why = f"it {'overrides' if is_overridden else 'may correct'} {memory.id}"
        for held in holding:
            yield [
                (own.get(line.memory.id) or Match(line.memory, match.kind, why), line)
                for line in held.with_possible_replacements(caller)
                if not is_known(line.memory)
            ]


def _short_line(match: Match, line: Line) -> str:
    is_short = size(match.memory.content) <= _SHORT_BYTES
    # Give a short rule in full even if that delays others, since a title alone goes unread.
    is_rule = match.kind >= MatchKind.WIDE and size(match.memory.content) <= _OTHER_BYTES
    return line.whole() if is_short or is_rule else line.in_short()


def _longer_line(match: Match, line: Line, room: int) -> str:
    if size(match.memory.content) < room and size(whole := line.whole()) < room:
        return whole
    most = min(room, _BEST_BYTES) - size(line.in_part("")) - 1
    # A fix follows its error, perhaps in the next paragraph.
    is_one_point = match.start is not None and match.kind in (MatchKind.NAMED, MatchKind.WIDE)
    passage = passage_at(match.memory.content, match.start or 0, most, is_one_point=is_one_point)
    return text if passage and size(text := line.in_part(passage)) < room else ""
