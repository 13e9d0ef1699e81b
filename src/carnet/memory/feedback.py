"""`feedback`: a report that a memory was wrong or beside the point, and what follows.

It is kept on this machine, and counts until the memory is changed or a person confirms it.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.memory.requests import Verdict
from carnet.memory.results import Usage
from carnet.model.fields import as_text
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.projects.repository import stamp_of
from carnet.store.audit import AuditFilter, is_by_an_agent
from carnet.store.sessions import changing_activity, locked_state, read_state
from carnet.text.plain import clip, digest, one_line

# How often a memory must be beside the point to stop arriving at one place, or by one trigger.
_AT_A_PLACE, _BY_A_TRIGGER = 3, 6
_MOST_KEPT = 50


@dataclass
class Disputes:
    """What has been said against one version of a memory."""

    version: str = ""
    wrong: list[str] = field(default_factory=list)
    """Who said that it is wrong."""
    places: list[str] = field(default_factory=list)
    """For each time that it was beside the point: where it had arrived, if it had."""
    triggers: list[str] = field(default_factory=list)

    @property
    def reason(self) -> str:
        """Why the memory needs review, or ""."""
        if self.wrong:
            return f"{clip(self.wrong[-1], 40)} says that it is wrong."
        if len(self.places) < _AT_A_PLACE:
            return ""
        place = Counter(self.places).most_common(1)[0][0]
        where = f", most often at {clip(one_line(place), 60)}" if place else ""
        return f"It was found beside the point {len(self.places)} times{where}."


@dataclass
class _Record:
    memories: dict[str, dict[str, Any]] = field(default_factory=dict)


def feedback(caller: Caller, id: str, verdict: Verdict) -> Changed:
    """Say that a memory is `wrong`, or was `irrelevant` where it last arrived."""
    memory = caller.find_here(id)
    if memory.state != "current":
        raise CarnetError("outdated", f"{memory.id} is {memory.state}, so it no longer arrives.")
    with changing_activity(caller.store.home) as recent:
        # Each delivery can be disputed once.
        place, trigger = recent.places.pop(memory.id, ["", ""])
    with locked_state(_file(caller), _Record) as record:
        disputes = _of(record, memory)
        if verdict == "wrong":
            disputes.wrong = [*disputes.wrong, caller.actor][-_MOST_KEPT:]
        else:
            disputes.places = [*disputes.places, place][-_MOST_KEPT:]
            disputes.triggers = [*disputes.triggers, trigger][-_MOST_KEPT:]
        record.memories[memory.id] = vars(disputes)
    caller.store.audit.record(caller.actor, "dispute", [memory.id])
    notes = []
    if verdict == "wrong":
        option = "--replaces " if caller.origin.is_command else "replaces="
        notes.append(f"If you know what is true, remember that with {option}{memory.id}.")
    elif place and _mutes(caller, memory, disputes, place, trigger):
        notes.append(f"It no longer arrives at {one_line(place)}, and waits for review.")
    return Changed(status="noted", ids=[memory.id], paths=[], notes=notes)


def disputes_of(caller: Caller, memory: Memory) -> Disputes:
    record = _record(caller)
    return _of(record, memory) if memory.id in record.memories else Disputes()


def disputed_ids(caller: Caller) -> list[str]:
    return list(_record(caller).memories)


def is_muted(caller: Caller, memory: Memory, place: str, why: str) -> bool:
    """Whether a memory has stopped arriving at a place, or by the trigger that `why` names."""
    disputes = disputes_of(caller, memory)
    return bool(disputes.places) and _mutes(caller, memory, disputes, place, digest(why))


def log_of(caller: Caller, memory: Memory) -> list[dict[str, Any]]:
    """Return the audit log's entries for a memory, newest first."""
    return caller.store.audit.search(AuditFilter(id=memory.id), 0, 10**6)[0]


def usage_in(entries: list[dict[str, Any]]) -> Usage:
    """Count how often a memory arrived, was opened and was disputed, by its entries in the log."""
    by_agents = Counter(own["action"] for own in entries if is_by_an_agent(own))
    return Usage(
        arrived=by_agents["context"] + by_agents["deliver"],
        opened=by_agents["browse"],
        disputed=sum(own["action"] == "dispute" for own in entries),
    )


def _mutes(caller: Caller, memory: Memory, disputes: Disputes, place: str, trigger: str) -> bool:
    # Agents cannot silence what a person has vouched for.
    return not (memory.is_human_verified or caller.binds(memory)) and (
        disputes.places.count(place) >= _AT_A_PLACE
        or disputes.triggers.count(trigger) >= _BY_A_TRIGGER
    )


def _of(record: _Record, memory: Memory) -> Disputes:
    known = record.memories.get(memory.id)
    if known and known.get("version") == _version(memory):
        return Disputes(**known)
    return Disputes(_version(memory))


def _version(memory: Memory) -> str:
    card = [memory.paths, memory.contains, memory.commands, memory.errors]
    vouched = [e for e in memory.entries("verified") if as_text(e.get("by")).startswith("human:")]
    texts = [memory.content, memory.text("description"), memory.text("when")]
    return digest(repr([texts, card, vouched]))


def _file(caller: Caller) -> Path:
    return caller.store.home.state / "feedback.json"


def _record(caller: Caller) -> _Record:
    return _read(file := _file(caller), stamp_of(file))


@lru_cache(maxsize=4)
def _read(file: Path, stamp: int) -> _Record:
    return read_state(file, _Record)
