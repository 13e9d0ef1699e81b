"""Corrections that nobody marked: those that Carnet suspects, and those that it has asked about.

Weak evidence reorders a pair. Strong evidence also flags the older memory.

The newer memory's file records the question, which is open until the two are marked distinct, or
one replaces the other or is forgotten. Until then the older is never shown without the newer.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from carnet.memory.filters import ParsedQuestion
from carnet.memory.lineage import Finding, latest
from carnet.model.memory import Memory
from carnet.model.sameness import Relation, compare
from carnet.projects.caller import Caller
from carnet.projects.staleness import is_elsewhere
from carnet.store.index.corrections import TOGETHER_SECONDS
from carnet.store.index.files import MAY_BE_REPLACED_BY, MAY_REPLACE
from carnet.store.index.periods import named_periods
from carnet.store.index.queries import vector_of
from carnet.store.index.search import cosine
from carnet.store.index.sections import Embeddings, passages
from carnet.text.correction_odds import LONGEST, overlap, read
from carnet.text.terms import query_terms, spaced_terms

_CHECKED = 10
_REORDERED = 5
# Thresholds for treating two memories as close and on the same subject.
_NEARLY_AS_GOOD = 0.55
_ALIKE = 0.5
_VERY_ALIKE = 0.7
_SHARED = 0.3

_NEIGHBOURS = 8
_ORDER: tuple[Relation, ...] = ("same", "corrects", "restates", "sibling")


def newer_first(
    caller: Caller, heard: ParsedQuestion, findings: list[Finding], passes: Callable[[Memory], bool]
) -> list[Finding]:
    """Put likely corrections before what they correct, adding unmatched ones that pass `passes`."""
    question = heard.text
    own = {finding.key: finding for finding in findings}
    ordered: dict[tuple[str, str], Finding] = {}
    asked, entered = set(query_terms(question)), set()
    # One batched look-up, which on a hub is much quicker than one per memory.
    first = [finding.memory for finding in findings[:_CHECKED]]
    suspected = {
        (memory.vault, memory.id): _applying(caller, memory, found)
        for memory, found in zip(first, caller.store.correcting(first), strict=True)
    }

    def place(finding: Finding, position: int) -> None:
        if finding.key in entered:
            return
        entered.add(finding.key)
        memory = finding.memory
        corrections = suspected.get((memory.vault, memory.id))
        if corrections is None:
            corrections = corrections_of(caller, memory) if position < _CHECKED else []
        if any(caller.same_scope(memory.scope, newer.scope) for newer in corrections):
            finding = replace(finding, flags=[*finding.flags, "maybe-outdated"])
        corrections = list(filter(passes, corrections))
        if corrections and (
            _is_asked_for(question, memory, corrections[0])
            or _is_of_the_time_named(heard, memory, corrections[0])
        ):
            ordered[finding.key] = finding
        for newer in corrections:
            # A correction matches the question as well as the memory that it corrects.
            known = own.get((newer.vault, newer.id))
            hit = (
                replace(known.hit, match=finding.hit.match)
                if known
                else replace(finding.hit, vector=None)
            )
            place(
                known if known and known.hit.match.strength == "strong" else Finding(newer, hit),
                position,
            )
        for other in findings[position + 1 : _REORDERED]:
            if _goes_before(caller, question, asked, other, finding) and not _is_of_the_time_named(
                heard, memory, other.memory
            ):
                place(other, findings.index(other))
        ordered[finding.key] = finding

    for position, finding in enumerate(findings):
        place(finding, position)
    return list(ordered.values())


def corrections_of(caller: Caller, memory: Memory) -> list[Memory]:
    """Return up to three likely corrections of a memory, newest first."""
    return _applying(caller, memory, caller.store.correcting([memory])[0])


def _applying(caller: Caller, memory: Memory, found: list[Memory]) -> list[Memory]:
    newer = [m for m in found if caller.visibility().sees(m) or caller.beside(m, memory)]
    newer = [other for other in newer if may_follow(caller, memory, other)]
    return sorted(newer, key=lambda other: str(other.affirmed), reverse=True)[:3]


def may_follow(caller: Caller, old: Memory, new: Memory) -> bool:
    """Whether `new` is later than `old` and could replace it."""
    is_later = bool(old.affirmed and new.affirmed and old.affirmed < new.affirmed)
    return is_later and could_replace(caller, old, new)


def could_replace(caller: Caller, old: Memory, new: Memory, *, was_asked: bool = False) -> bool:
    """Whether scopes, keys and `distinct_from` marks allow `new` to correct `old`."""
    is_narrower = bool(new.scope.project) and (
        not old.scope.project
        or (
            caller.is_own_project(old.scope)
            and not old.scope.module
            and caller.is_inside(new.scope.module or "")
        )
    )
    return (
        old.state == new.state == "current"
        and old.machine == new.machine
        and (caller.same_scope(old.scope, new.scope) or (is_narrower and not caller.binds(old)))
        # The values of one key are put in order by precedence, not by age.
        and not (old.key and new.key)
        and not are_kept_apart(old, new)
        and (was_asked or not _came_together(old, new))
        and (old.text("on_branch") == new.text("on_branch") or not is_elsewhere(caller, new))
    )


def are_kept_apart(one: Memory, other: Memory) -> bool:
    """Whether two memories are marked as distinct facts, by `distinct_from` or by their keys."""
    if one.key and other.key and one.key != other.key:
        return True
    return one.id in other.ids("distinct_from") or other.id in one.ids("distinct_from")


def closeness(caller: Caller, one: Memory, other: Memory) -> float | None:
    """Return the cosine of two memories' indexed vectors, without loading the model."""
    return cosine(*(vector_of(caller.store.database, memory) for memory in (one, other)))


def _came_together(old: Memory, new: Memory) -> bool:
    """Whether two memories came from one file, or at one time from one source or import."""
    is_one_source = bool(old.sources) and old.sources == new.sources
    is_import = all(m.fields.get("imported") or m.text("imported_from") for m in (old, new))
    gap = (new.date - old.date).total_seconds() if old.date and new.date else 0
    is_one_go = abs(gap) < TOGETHER_SECONDS and (is_one_source or is_import)
    return is_one_go or (is_one_source and old.is_excerpt and new.is_excerpt)


def _goes_before(
    caller: Caller, question: str, asked: set[str], newer: Finding, older: Finding
) -> bool:
    old, new = older.memory, newer.memory
    if newer.hit.match.score < _NEARLY_AS_GOOD * older.hit.match.score:
        return False
    if max(len(old.content), len(new.content)) > LONGEST or not may_follow(caller, old, new):
        return False
    shared, likeness = overlap(read(old.content), read(new.content)), older.cosine(newer)
    is_close = (
        shared >= 0.5
        if likeness is None
        else likeness >= _VERY_ALIKE or (likeness >= _ALIKE and shared >= _SHARED)
    )
    held = [asked.intersection(spaced_terms(memory.content).split()) for memory in (old, new)]
    return is_close and held[0] <= held[1] and not _quotes(question, old)


def _is_asked_for(question: str, old: Memory, correction: Memory) -> bool:
    """Whether the question picks `old` by its words or number, and `old` was not withdrawn."""
    older, newer = read(old.content), read(correction.content)
    is_withdrawn = newer.tells_change or older.denies != newer.denies
    asked, own = read(question).telling, older.telling - newer.telling
    is_picked = (bool(own) and older.telling <= asked) or any(w[:1].isdigit() for w in own & asked)
    return (is_picked or _quotes(question, old)) and not is_withdrawn


def _is_of_the_time_named(asked: ParsedQuestion, old: Memory, new: Memory) -> bool:
    periods = named_periods(asked.text)

    def fit(memory: Memory) -> float:
        fits = [period.fit(memory.date.isoformat()) for period in periods if memory.date]
        return max(fits, default=0) + asked.span.holds(memory.date)

    return fit(old) > fit(new)


def _quotes(question: str, memory: Memory) -> bool:
    return re.findall(r"\w+", question.casefold()) == re.findall(r"\w+", memory.content.casefold())


def questioning(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the visible memories recorded as possibly replacing this one, newest first."""
    if memory.state != "current":
        return []
    files = caller.store.files
    asked = files.linking_to(memory.id, MAY_REPLACE)
    asked += [newer for id in memory.ids(MAY_BE_REPLACED_BY) for newer in files.with_id(id)]
    # The question passes to whatever has replaced the memory that raised it.
    found = {
        newer.id: newer
        for first in asked
        if not are_kept_apart(first, memory)
        for newer in latest(files, first)
        if newer.id != memory.id
        and memory.id not in newer.ids("overrides")
        and (caller.visibility().sees(newer) or caller.beside(newer, memory))
        and could_replace(caller, memory, newer, was_asked=True)
    }
    return sorted(found.values(), key=lambda newer: str(newer.date), reverse=True)


def with_newer(
    caller: Caller, findings: list[Finding], limit: int, passes: Callable[[Memory], bool]
) -> list[Finding]:
    """Put each result's possible replacement right after it, unless that is listed earlier."""
    own = {finding.key: finding for finding in findings}
    ordered: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        ordered.setdefault(finding.key, finding)
        is_shown = len(ordered) <= limit
        for newer in filter(passes, questioning(caller, finding.memory)[:1] if is_shown else ()):
            key = newer.vault, newer.id
            ordered.setdefault(
                key, own.get(key) or Finding(newer, replace(finding.hit, vector=None))
            )
    return list(ordered.values())


def find_related(
    caller: Caller, memory: Memory, embeddings: Embeddings
) -> list[tuple[Memory, Relation]]:
    """Return current memories close to `memory` (stored or not): repeats, then corrections.

    `corrects` means that the later affirmed of the two likely corrects the other.
    """
    opening = next(iter(passages(memory)), "")
    stored = embeddings.get(opening)
    # The memory may have been filed under a project that the caller is not in.
    visibility = caller.visibility()
    if visibility.projects is not None and (project := memory.scope.project):
        visibility = replace(
            visibility, projects=visibility.projects | set(caller.project_of(project).folders)
        )
    found = [
        (other, _relation(memory, other, cosine))
        for other, cosine in caller.store.search.neighbours(
            opening, visibility, stored, _NEIGHBOURS
        )
        if (other.vault, other.id) != (memory.vault, memory.id)
    ]
    related = [pair for pair in found if pair[1] != "unrelated"]
    return sorted(related, key=lambda pair: _ORDER.index(pair[1]))


def _relation(memory: Memory, other: Memory, cosine: float | None) -> Relation:
    is_older = memory.affirmed and other.affirmed and memory.affirmed < other.affirmed
    older, newer = (memory, other) if is_older else (other, memory)
    relation = compare(older.content, newer.content, cosine)
    return "sibling" if relation != "unrelated" and are_kept_apart(memory, other) else relation
