"""Filtering memories by date, tag, source or author, from options or a question's words."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime

from carnet.model.fields import as_text
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.repository import display_path, origin_of, source_of
from carnet.system.environment import local_now
from carnet.text.dates import (
    Span,
    When,
    calendar_span,
    named_periods,
    named_span,
    span_between,
    without_periods,
)
from carnet.text.plain import checked_label, folded
from carnet.text.terms import stop_terms, terms

_DECISION_TERMS = frozenset(terms("decide decision agree choose chose settle"))
# A question with only these words has no subject, and asks for a recap.
_RECAP_TERMS = _DECISION_TERMS | frozenset(
    terms(
        """done work happen discuss talk say said tell told learn learnt remember save get got make
        made change go went up finish last time left leave off stop recap summary summarize
        summarise everything thing stuff recent recently lately earlier session conversation list
        show remind please give progress accomplish achieve complete project repo repository
        morning afternoon evening night since previous far"""
    )
)
_HISTORY_TERMS = _RECAP_TERMS | frozenset(
    terms("touch edit modify write wrote file commit history ever first add fix task reason")
)
_LAST_SESSION = re.compile(r"(?i)\b(?:last|previous) (?:session|conversation|time)\b")
_LATELY = re.compile(r"(?i)\b(?:recently|lately)\b")


@dataclass(frozen=True)
class Filter:
    """Conditions on a memory's date, tag, source, vault and author."""

    span: Span = Span()  # noqa: RUF009
    tag: str | None = None
    source: str | os.PathLike[str] | None = None
    vault: str | None = None
    by: str | None = None

    @classmethod
    def of(
        cls, since: When, until: When, tag: str | None, source: str | os.PathLike[str] | None
    ) -> "Filter":
        """Build a filter, treating empty strings as unset: agents send them for unused options."""
        span = span_between(since, until, local_now()) if since or until else Span()
        return cls(span, tag or None, source or None)

    def __bool__(self) -> bool:
        return bool(self.span) or bool(self._fields())

    def during(self, span: Span) -> "Filter":
        """Return this filter, narrowed to a period."""
        return replace(self, span=self.span.within(span))

    def test(self, caller: Caller) -> Callable[[Memory], bool]:
        """Return a function that tests a memory against this filter.

        A `source` that is a folder matches every file below it.
        """
        tests: list[Callable[[Memory], bool]] = [lambda memory: self.span.holds(memory.date)]
        if self.tag is not None:
            wanted = folded(checked_label(self.tag, "tag")).lstrip("#")
            tests.append(lambda m: wanted in (folded(own).lstrip("#") for own in m.tags))
        if self.source is not None:
            tests.append(_is_from(caller, checked_label(os.fspath(self.source), "source")))
        if self.vault is not None:
            vault = caller.store.vault(self.vault).name
            tests.append(lambda memory: memory.vault == vault)
        if self.by is not None:
            author = folded(checked_label(self.by, "author"))
            tests.append(lambda memory: author in folded(memory.by or ""))
        return lambda memory: all(test(memory) for test in tests)

    def numbers(self, caller: Caller) -> list[int] | None:
        """Return the index's row numbers of the matching memories, or None with no filter."""
        if not self:
            return None
        files = caller.store.files
        if not (words := self._fields()):
            return files.dated_within(self.span)
        numbers = {n for word in words for n in files.dated_within(self.span, word)}
        passes = self.test(caller)
        return [n for n, memory in files.numbered(numbers).items() if passes(memory)]

    def _fields(self) -> list[str]:
        """Return field names to search the index for: a matching memory has at least one of them.

        The list is empty if the filter has only dates, and `[""]` if any memory could match.
        """
        if self.tag is not None:
            return ["tags"]
        if self.source is not None:
            return ["sources", "imported_from"]
        return [""] if self.vault is not None or self.by is not None else []


def _is_from(caller: Caller, given: str) -> Callable[[Memory], bool]:
    path = caller.path(given).resolve()
    # The source may have been deleted, so derive its name from the nearest existing folder.
    folder = next(place for place in [path, *path.parents] if place.is_dir())
    prefix, owner = source_of(folder, caller.store.config.machine)
    name = prefix + display_path(path.relative_to(folder).as_posix()) if folder != path else prefix

    def is_from(memory: Memory) -> bool:
        sources = [*memory.sources, memory.text("imported_from")]
        if any(is_within(source, given) or is_within(source, str(path)) for source in sources):
            return True
        own = next((source for source in sources if is_within(source, name)), None)
        if not (own and name.startswith("repo:")):
            return bool(own)
        # A name such as CLAUDE.md occurs in many repositories, so check which one it came from.
        origin = next((as_text(entry.get("origin")) for entry in memory.entries("imported")), "")
        here = caller.project and memory.scope.project in caller.project.folders
        is_exact = origin.startswith(origin_of(memory.vault, memory.scope, owner, own))
        return is_exact or bool(here and caller.root and folder.is_relative_to(caller.root))

    return is_from


def is_within(source: str, place: str) -> bool:
    below = place if place.endswith(("/", "repo:")) else f"{place}/"
    return bool(source) and (
        source == place or source.startswith((below, f"{place}#", f"{place}:"))
    )


@dataclass(frozen=True)
class ParsedQuestion:
    """A question to `recall`, split into its subject and the period that it asks about."""

    text: str
    subject: str
    """The question without its time phrase. Empty if it asks for a recap of a period."""
    span: Span
    """The period that the question names. Memories from that period rank first."""
    wants_decisions: bool


def parse_question(text: str, now: Callable[[], datetime], *, is_filtered: bool) -> ParsedQuestion:
    span, subject = named_span(text, now)
    own = set(terms(without_periods(subject))) - stop_terms()
    if own - _RECAP_TERMS:
        return ParsedQuestion(text, subject, span, False)
    span = (
        span
        or _named_period(text, now())
        or named_span("past week" * bool(_LATELY.search(text)), now)[0]
    )
    is_recap = span or is_filtered or _LAST_SESSION.search(text)
    return ParsedQuestion(text, "" if is_recap else text, span, bool(own & _DECISION_TERMS))


def is_about_history(rest: str) -> bool:
    """Whether a question only asks what happened to a file, given its words without the file."""
    return not set(terms(without_periods(rest))) - stop_terms() - _HISTORY_TERMS


def _named_period(text: str, now: datetime) -> Span:
    """Return the period that the text names. With no year, take the latest such day or month."""
    for year, month, day in named_periods(text)[:1]:
        with suppress(ValueError):
            year = year or now.year - ((month, day) > (now.month, now.day))
            unit = "day" if day else "month" if month else "year"
            span = calendar_span(unit, date(year, month or 1, day or 1), now)
            return Span(span.start) if "since" in text.lower() else span
    return Span()
