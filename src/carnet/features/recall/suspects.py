"""Corrections that nobody marked: the newer goes first, the older is flagged, and both stay."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.recall.compare import corrects, may_correct
from carnet.features.recall.resolve import Finding
from carnet.features.recall.statement import LONGEST, read
from carnet.storage.index.delivery import vector_of
from carnet.storage.index.search import Hit, cosine

NEAR_THE_TOP = 12
"""So many candidates are compared with each other, whether they answer the question or not."""

_SERIES = 3


def flag_suspects(
    caller: Caller, question: str, findings: list[Finding], dropped: list[Hit]
) -> list[Finding]:
    """`dropped` are close candidates that would not have been results by themselves."""
    top = findings[:NEAR_THE_TOP]
    known = {finding.key for finding in findings}
    spare = [Finding(hit.memory, hit) for hit in dropped]
    pool = [f for f in top + [f for f in spare if f.key not in known] if _is_judged(f.memory)]
    pool.sort(key=lambda finding: finding.memory.affirmed or 0, reverse=True)
    ordered: dict[tuple[str, str], Finding] = {}

    def place(finding: Finding, compared: bool) -> None:
        if finding.key in ordered:
            return
        since = finding.memory.affirmed if compared else None
        later = takewhile(lambda f: since and (f.memory.affirmed or since) > since, pool)
        newer = [f for f in later if _is_corrected(caller, finding, f)]
        if newer:
            finding = replace(finding, flags=[*finding.flags, "maybe-outdated"])
            if _is_asked_for(question, finding.memory, [f.memory for f in newer]):
                ordered[finding.key] = finding
        for correction in newer:
            # It answers the question as well as what it corrects does.
            is_weaker = correction.hit.match.strength != "strong"
            hit = replace(correction.hit, match=finding.hit.match) if is_weaker else correction.hit
            place(replace(correction, hit=hit), True)
        ordered[finding.key] = finding

    for position, finding in enumerate(findings):
        place(finding, position < NEAR_THE_TOP)
    return list(ordered.values())


def are_kept_apart(one: Memory, other: Memory) -> bool:
    """Whether someone has said that these are two facts."""
    if one.key and other.key and one.key != other.key:
        return True
    return one.id in other.ids("distinct_from") or other.id in one.ids("distinct_from")


def _is_judged(memory: Memory) -> bool:
    return bool(memory.affirmed) and memory.state == "current" and len(memory.content) <= LONGEST


def corrections_of(caller: Caller, memory: Memory, others: Iterable[Memory] = ()) -> list[Memory]:
    """With no question to find them by: among those that were linked to it as they were saved."""
    if not _is_judged(memory):
        return []
    store, visibility = caller.store, caller.visibility()
    pool = {m.id: m for m in [*store.files.linking_to(memory.id, "related"), *others]}
    return [
        other
        for other in pool.values()
        if _is_judged(other)
        and not (memory.sources and other.sources == memory.sources)
        and _may_follow(caller, memory, other)
        and visibility.sees(other)
        and corrects(memory.content, other.content, closeness(caller, memory, other))
    ]


def closeness(caller: Caller, one: Memory, other: Memory) -> float | None:
    """By the vectors that the index has, so no model is loaded."""
    return cosine(*(vector_of(caller.store.database, memory) for memory in (one, other)))


def _is_corrected(caller: Caller, older: Finding, newer: Finding) -> bool:
    old, new = older.memory, newer.memory
    return _may_follow(caller, old, new) and corrects(old.content, new.content, older.cosine(newer))


def _may_follow(caller: Caller, old: Memory, new: Memory) -> bool:
    return (
        bool(old.affirmed and new.affirmed and old.affirmed < new.affirmed)
        and may_correct(old.content, new.content)
        and old.state == "current"
        and old.machine == new.machine
        and caller.same_scope(old.scope, new.scope)
        # The values of one key are put in order by precedence, not by age.
        and not (old.key and new.key)
        and not are_kept_apart(old, new)
    )


def _is_asked_for(question: str, old: Memory, corrections: list[Memory]) -> bool:
    """Whoever asks in a memory's very words wants it first, unless it was plainly withdrawn."""
    asked, older = read(question[:LONGEST]), read(old.content)
    newer = read(corrections[0].content)
    # Many alike are a numbered series, and then to name what sets one apart is enough.
    wanted = older.claim - newer.claim if len(corrections) >= _SERIES else older.claim
    return wanted <= asked.content and not (newer.tells_change or older.claim <= newer.claim)
