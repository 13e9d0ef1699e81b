"""Whether memory is helping: what arrives, what it costs, and what each session was given.

All of it is read from the audit log, which has ids and no text. So a replay shows nothing that has
been purged, and a memory's old wording comes from git.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from typing import Any

from carnet.clients.registry import client_behind
from carnet.conversations.reading import show
from carnet.dashboard.explore import listed, page_of
from carnet.dashboard.results import (
    Given,
    Helping,
    Moment,
    Session,
    SessionPage,
    SessionsPage,
)
from carnet.delivery.message import Line
from carnet.errors import CarnetError
from carnet.memory.feedback import disputed_ids, disputes_of
from carnet.memory.lineage import Wordings
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.store.audit import is_by_an_agent
from carnet.store.index.queries import BrowseFilter, MemoryListing
from carnet.text.dates import format_time, parse_time
from carnet.text.plain import clip

LogEntry = dict[str, Any]

_SHOWN = 5
_SESSIONS, _MOMENTS = 30, 40
_MOST_GIVEN = 60
_TEXT_BYTES = 600
# A call this long after a session's last delivery is taken to be another session's.
_IDLE = timedelta(hours=4)


@dataclass
class _Log:
    """One session's entries, oldest first."""

    id: str
    entries: list[LogEntry] = field(default_factory=list)

    def tokens(self, *, asked: bool) -> int:
        costs = (entry["cost"] for entry in self.entries)
        return sum(cost.get("tokens", 0) for cost in costs if ("session" not in cost) == asked)


def _logs(entries: Iterable[LogEntry]) -> list[_Log]:
    """Sort the audit log's entries into sessions, the one that began last first.

    A call over MCP names no session. It goes to the one that was last active in its project, of the
    same client.
    """
    logs: dict[str, _Log] = {}
    active: dict[tuple[str, str], _Log] = {}
    for entry in reversed([entry for entry in entries if entry["cost"]]):
        cost = entry["cost"]
        place = client_behind(entry["by"]), cost.get("project", "")
        if id := cost.get("session"):
            active[place] = logs.setdefault(id, _Log(id))
        log = active.get(place)
        if log and (id or format_time(parse_time(log.entries[-1]["at"]) + _IDLE) > entry["at"]):
            log.entries.append(entry)
    return list(logs.values())[::-1]


def _session(caller: Caller, log: _Log) -> Session:
    first = log.entries[0]
    folder = first["cost"].get("project", "")
    # A project with no memory yet is not stored, and its folder is its name and a digest.
    is_stored = folder in caller.projects.folders
    name = caller.project_of(folder).name if is_stored else re.sub(r"-[0-9a-f]{8}$", "", folder)
    return Session(
        id=log.id,
        client=first["by"].partition("/")[0],
        project=name or None,
        began=first["at"],
        memories=len({id for entry in log.entries for id in entry["ids"]}),
        unasked_tokens=log.tokens(asked=False),
        asked_tokens=log.tokens(asked=True),
    )


def helping(caller: Caller, lately: list[LogEntry], days: list[str], memories: int) -> Helping:
    """Sum up the entries of these days. `memories` is the number of current memories."""
    store, logs = caller.store, _logs(lately)
    tokens = {}
    for day in days:
        own = [log for log in logs if log.entries[0]["at"].startswith(day)]
        tokens[day] = {
            kind: round(sum(log.tokens(asked=kind == "asked") for log in own) / (len(own) or 1))
            for kind in ("unasked", "asked")
        }
    deliveries = (e for e in lately if e["action"] in ("context", "deliver") and is_by_an_agent(e))
    arrivals = Counter(id for entry in deliveries for id in entry["ids"])
    frequent = _current(caller, (id for id, times in arrivals.most_common() if times > 1))
    disputes = ((m, disputes_of(caller, m)) for m in _current(caller, disputed_ids(caller)[::-1]))
    disputed = (
        (listed(memory), own.reason or "It was found beside the point.")
        for memory, own in disputes
        if own.wrong or own.places
    )
    uses = store.audit.last_uses()
    unused = memories - len(MemoryListing(store.database, BrowseFilter()).numbers_of(uses))
    waiting = MemoryListing(store.database, BrowseFilter(without=uses))
    oldest = waiting.by_date(0, _SHOWN, unused, oldest=True)
    return Helping(
        tokens=tokens,
        mean_tokens=round(
            sum(e["cost"].get("tokens", 0) for log in logs for e in log.entries) / (len(logs) or 1)
        ),
        sessions=len(logs),
        latest=[_session(caller, log) for log in logs[:_SHOWN]],
        arriving=[(listed(own), arrivals[own.id]) for own in islice(frequent, _SHOWN)],
        disputed=list(islice(disputed, _SHOWN)),
        never_used=list(map(listed, store.files.numbered(oldest).values())),
        unused=max(unused, 0),
        used_since=uses.get(""),
    )


def _current(caller: Caller, ids: Iterable[str]) -> Iterable[Memory]:
    found = (memory for id in ids for memory in caller.store.files.with_id(id)[:1])
    return (memory for memory in found if memory.state == "current")


def sessions_page(caller: Caller, start: int = 0) -> SessionsPage:
    logs = _logs(caller.store.audit.entries())
    paging = page_of(start, _SESSIONS, len(logs))
    shown = logs[paging.start :][:_SESSIONS]
    return SessionsPage(sessions=[_session(caller, log) for log in shown], paging=paging)


def session_page(caller: Caller, id: str, start: int = 0) -> SessionPage:
    if not (log := next((o for o in _logs(caller.store.audit.entries()) if o.id == id), None)):
        raise CarnetError("not_found", "The log has no such session. It keeps only the latest.")
    paging = page_of(start, _MOMENTS, len(log.entries))
    moments = [
        Moment(
            at=entry["at"],
            event=entry["cost"].get("event") or entry["action"],
            places=entry["cost"].get("places", []),
            tokens=entry["cost"].get("tokens", 0),
            given=[_given(caller, id, entry["at"]) for id in entry["ids"][:_MOST_GIVEN]],
            others=len(entry["ids"][_MOST_GIVEN:]),
            episodes=[(id, _title(caller, id)) for id in entry["cost"].get("episodes", [])],
        )
        for entry in log.entries[paging.start :][:_MOMENTS]
    ]
    return SessionPage(session=_session(caller, log), moments=moments, paging=paging)


def _given(caller: Caller, id: str, at: str) -> Given:
    """A memory in the short form in which it is delivered, as it was worded at that time."""
    if not (memory := next(iter(caller.store.files.with_id(id)), None)):
        return Given(memory=None, since="erased or deleted")
    if kind_of(memory.path) == "handoff":
        return Given(memory=replace(listed(memory), text=f"The handoff: {memory.title}"), since="")
    then, moment = memory, parse_time(at)
    # Git is asked only about files that have been written since.
    with suppress(OSError):
        if os.path.getmtime(caller.entry(memory).path) > moment.timestamp():
            then = Wordings(caller.store, memory).as_stored(memory, moment)
    text, latest = (clip(Line(m, caller.entry(m)).text(), _TEXT_BYTES) for m in (then, memory))
    since = memory.state if memory.state != "current" else "edited" if text != latest else ""
    return Given(memory=replace(listed(then), text=text), since=since)


def _title(caller: Caller, episode: str) -> str:
    with suppress(CarnetError):
        return show(caller, episode.partition("#")[0], 0, 1).conversation.title
    return ""
