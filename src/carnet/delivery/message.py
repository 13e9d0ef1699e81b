"""Composing the text sent to an agent: which memories fit the token budget, and a line for each."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache

from carnet.delivery.results import Context
from carnet.memory.precedence import exceptions, flagged, winners
from carnet.memory.related import corrections_of, possible_replacements
from carnet.model.card import DESCRIPTION_CHARS, WHOLE_BYTES, own_description, source_description
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, title_of
from carnet.model.results import Entry, what_is_gone
from carnet.projects.caller import Caller
from carnet.text.plain import BYTES_PER_TOKEN, clip, folded, one_line, printable, size, tokens_in
from carnet.text.prose import gist, has_conclusion, passage_at
from carnet.text.wrappers import escape_wrappers

_MORE = "browse for all"
_MOST_REPLACEMENTS = 3
_WRAPPED = re.compile(r"(?<=[^\n]{60})\n *(?![-*+>|#\n ]|\d+[.)] )")

MOST_TOKENS = 600

_FOOTER = "{:,} more apply; use recall."
_GIST_BYTES = 280
_WHOLE_IF_WANTED_BYTES = 1300
_NEXT_BYTES = 620
_MOST_LINES = 24
_MOST_EXPLAINED = 50

OVER_BUDGET = "the budget has no room for it"
ALREADY_GIVEN = "the session was already given it"
LOADED_BY_CLIENT = "the client loads its file by itself"
ON_ANOTHER_BRANCH = "it holds only on another branch, {}"
MUTED = "it was found beside the point here, so it waits for review"

WhyKnown = Callable[[Memory], str]
"""Says why an agent needs no delivery of a memory, or returns ""."""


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
        return self._formatted(f"{_headline(self.memory)} … {passage}", _MORE)

    def brief(self, most: int = WHOLE_BYTES) -> str:
        """Format the memory by its description, or else whole if that takes at most `most` bytes.

        Failing both, it gets its title and a few whole sentences.
        """
        text = self.text(most)
        is_whole = self.memory.content in text or _adds_nothing(self.memory.content, text)
        return self._formatted(text, *[] if is_whole else [_MORE])

    def text(self, most: int = WHOLE_BYTES) -> str:
        memory, content = self.memory, self.memory.content
        if description := own_description(memory):
            if len(content) > DESCRIPTION_CHARS or _adds_nothing(content, description):
                return description
            return content if _adds_nothing(description, content) else f"{description}\n{content}"
        if size(content) <= max(most, WHOLE_BYTES):
            return self._with_subject(content)
        headline, opening = _headline(memory), gist(content, _GIST_BYTES)
        # A source's description is a whole summary, unless it only says when a rule file applies.
        if source_description(memory) and "alwaysApply" not in memory.fields:
            return headline
        if not opening:
            return self._with_subject(clip(content, _WHOLE_IF_WANTED_BYTES))
        is_said = _adds_nothing(headline.rstrip("…"), opening) or self.is_under_heading
        return opening if is_said else f"{headline.rstrip('.')}: {opening}"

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
        remarks += [f"gone: {what_is_gone(entry, 70)}"] if entry.gone else []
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
    """Whether a memory can be shown briefly without cutting a sentence off."""
    is_short = size(memory.content) <= WHOLE_BYTES
    described = own_description(memory) or source_description(memory)
    return bool(is_short or described or gist(memory.content, _GIST_BYTES))


def _headline(memory: Memory) -> str:
    return own_description(memory) or source_description(memory) or clip(memory.title, 200)


def _adds_nothing(text: str, other: str) -> bool:
    words, others = (" ".join(re.findall(r"\w+", folded(own))) for own in (text[:1000], other))
    return len(text) <= 1000 and words in others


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


class MatchKind(IntEnum):
    """How closely a memory is tied to the event that triggered it. Lower is delivered first."""

    ERROR = 0
    DECLARED = 1
    NAMED = 2
    """Matched by a file or an identifier that the text names."""
    PROMPT = 3
    WIDE = 4
    """Matched by an imported glob."""
    MODULE = 5


@dataclass(frozen=True)
class Match:
    """A memory that a file, command, error or prompt has triggered."""

    memory: Memory
    kind: MatchKind
    why: str
    start: int | None = None
    """The offset in the memory's text of the part that matched."""
    place: str = ""
    """Where the memory would arrive: a file's path, or words such as `prompts`."""
    weight: float = 0
    """How much of the memory matched, which orders matches of one kind."""
    unmet: str = ""
    """Why the memory does not arrive although it nearly matched. Empty for a full match."""
    is_tentative: bool = False
    """Whether it counts only if the session's prompts, should there be any, are near it too."""


@dataclass(frozen=True)
class Delivery:
    text: str = ""
    why: dict[str, str] = field(default_factory=dict)
    """The reason for delivering each memory, by id."""
    places: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason why each memory that nearly arrived did not, by id."""
    omitted: int = 0
    in_part: list[str] = field(default_factory=list)
    """The ids of the memories that were shortened for want of room."""
    stops: bool = False
    memories: list[Memory] = field(default_factory=list)
    """The delivered memories, except handoffs, as they were at delivery."""
    loaded: list[str] = field(default_factory=list)
    """The ids of the rules left out because this tool call makes the client load them itself."""
    episodes: list[str] = field(default_factory=list)
    """The ids of the episodes in its brief of past work."""

    @property
    def tokens(self) -> int:
        return tokens_in(self.text)

    def context(self) -> Context:
        return Context(
            text=escape_wrappers(self.text),
            ids=list(self.why),
            omitted=self.omitted,
            why=self.why,
            left_out=dict(list(self.left_out.items())[:_MOST_EXPLAINED]),
            stops=self.stops,
            episodes=self.episodes,
        )

    def followed_by(self, brief: "Delivery") -> "Delivery":
        text = "\n".join(filter(None, [self.text, brief.text]))
        return replace(self, text=text, episodes=brief.episodes)


def deliver(
    caller: Caller,
    opening: str,
    matches: Iterable[Match],
    why_known: WhyKnown,
    tokens: int = MOST_TOKENS,
) -> Delivery:
    """Compose the text that gives the matched memories to an agent, in at most `tokens` tokens.

    As many memories as fit get a brief line, and then the best ones are expanded.
    """
    wanted, left_out = _wanted(matches, why_known)
    room = tokens * BYTES_PER_TOKEN - size(opening) - size(_FOOTER) - 8
    chosen: dict[str, tuple[Match, Line, str]] = {}
    cut = [match.memory.id for match in wanted[_MOST_LINES:]]
    for group in _resolved(caller, wanted[:_MOST_LINES], why_known, left_out):
        for match, line in (pair for pair in group if pair[0].memory.id not in chosen):
            # A memory must not appear without its possible replacements, which come before it.
            if size(text := line.brief()) >= room:
                cut.append(group[-1][0].memory.id)
                break
            chosen[match.memory.id] = match, line, text
            room -= size(text) + 1
    for position, (id, (match, line, text)) in enumerate(list(chosen.items())[:3]):
        most = min(room + size(text), _NEXT_BYTES) if position else room + size(text)
        fuller = _longer_line(match, line, most)
        if size(fuller) > size(text) or (fuller and match.start):
            chosen[id] = match, line, fuller
            room -= size(fuller) - size(text)
    left_out = left_out | dict.fromkeys(cut, OVER_BUDGET)
    lines = [opening, *(text for _, _, text in chosen.values())]
    return Delivery(
        text=printable("\n".join(lines + [_FOOTER.format(len(cut))] * bool(cut))) * bool(chosen),
        why={id: match.why for id, (match, _, _) in chosen.items()},
        places={id: match.place for id, (match, _, _) in chosen.items()},
        left_out={id: reason for id, reason in left_out.items() if id not in chosen},
        memories=[match.memory for match, _, _ in chosen.values()],
        omitted=len(cut),
    )


def _wanted(matches: Iterable[Match], why_known: WhyKnown) -> tuple[list[Match], dict[str, str]]:
    """Return each memory's closest match, best first, and the reasons for leaving others out."""
    closest: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: (bool(match.unmet), _order(match))):
        if match.memory.state == "current":
            closest.setdefault(match.memory.id, match)
    reasons = {id: match.unmet or why_known(match.memory) for id, match in closest.items()}
    wanted = [match for id, match in closest.items() if not reasons[id]]
    return wanted, {id: reason for id, reason in reasons.items() if reason}


def _order(match: Match) -> tuple[float, ...]:
    memory = match.memory
    if match.kind == MatchKind.PROMPT:
        return (match.kind,)
    # A short note that names a file is about it, and a long one may only list it.
    length = len(memory.content) // WHOLE_BYTES if match.kind == MatchKind.NAMED else 0
    when = memory.affirmed.timestamp() if memory.affirmed else 0.0
    is_imported = "imported" in memory.fields
    depth = len(memory.scope.module or "")
    return (
        match.kind,
        bool(length),
        -match.weight,
        length,
        is_imported,
        -depth,
        when if is_imported else -when,
    )


def _resolved(
    caller: Caller, matches: list[Match], why_known: WhyKnown, left_out: dict[str, str]
) -> Iterator[list[tuple[Match, Line]]]:
    """Yield the lines to show for each matched memory, in groups.

    An overridden memory is swapped for the memories that override it. A group lists the newer
    memories that may replace a memory, and then that memory. `left_out` gains the overridden.
    """
    own = {match.memory.id: match for match in matches}
    for match in matches:
        memory, holding = match.memory, [Line.of(caller, match.memory)]
        if is_overridden := "overridden" in holding[0].entry.flags:
            instead = [*exceptions(caller, memory), *winners(caller, memory)]
            holding = [Line.of(caller, other) for other in instead if not why_known(other)]
            left_out[memory.id] = overridden_by(instead)
        why = f"it {'overrides' if is_overridden else 'may correct'} {memory.id}"
        for held in holding:
            yield [
                (
                    own.get(line.memory.id)
                    or Match(line.memory, match.kind, why, place=match.place),
                    line,
                )
                for line in held.with_possible_replacements(caller)
                if not why_known(line.memory)
            ]


def overridden_by(others: list[Memory]) -> str:
    return f"it is overridden here by {', '.join(other.id for other in others[:2]) or 'another'}"


def _longer_line(match: Match, line: Line, room: int) -> str:
    """Return more of a memory that has no description and is closely tied to the event, or ""."""
    if own_description(match.memory) or match.kind == MatchKind.NAMED:
        return ""
    most = min(room, _WHOLE_IF_WANTED_BYTES)
    if size(match.memory.content) <= most and size(whole := line.whole()) < room:
        return whole
    if match.kind == MatchKind.PROMPT:
        # A note on one lesson is better told by its conclusion than by the section that matched.
        if has_conclusion(match.memory.content):
            return ""
        most = min(most, _NEXT_BYTES)
    # A fix follows its error, perhaps in the next paragraph.
    passage = passage_at(match.memory.content, match.start or 0, most - size(line.in_part("")) - 1)
    return text if passage and size(text := line.in_part(passage)) < room else ""
