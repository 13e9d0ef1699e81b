"""Open questions: `remember` asked whether an older memory still holds, and nobody has answered.

The newer memory's file records the question. It is open until the two are told apart, or one of
them is replaced by the other or forgotten. Until then the older is never shown without the newer.
"""

from collections.abc import Callable
from dataclasses import replace

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.recall.lineage import latest
from carnet.features.recall.resolve import Finding
from carnet.features.recall.suspects import are_kept_apart, could_replace
from carnet.storage.index.review_candidates import MAY_BE_REPLACED_BY, MAY_REPLACE


def questioning(caller: Caller, memory: Memory) -> list[Memory]:
    """The memories that apply here and have an open question against this one, newest first."""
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
    """Move or add what questions a result to just after it, unless that comes earlier already."""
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
