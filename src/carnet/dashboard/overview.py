"""The data for the overview page."""

import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice, takewhile
from typing import Any

from carnet.broker.catalog import needing_attention
from carnet.curator.runs import to_review
from carnet.curator.steps import VERB
from carnet.dashboard.explore import listed
from carnet.dashboard.results import Overview, RecentChange, Use
from carnet.dashboard.review import urgent_items
from carnet.dashboard.usage import helping
from carnet.errors import CarnetError
from carnet.model.layout import LOG, PERSONAL
from carnet.model.results import counted
from carnet.projects.caller import Caller
from carnet.store.audit import LOOKS, USES, is_by_an_agent
from carnet.store.index.queries import BrowseFilter, MemoryListing
from carnet.store.vault.catalog import log_entries
from carnet.sync.remote import last_syncs
from carnet.text.dates import format_time, now
from carnet.text.ids import is_id

_DAYS = 14
_RECENT = 6
_NAMED = 3


def overview(caller: Caller) -> Overview:
    store = caller.store
    names = [f"{now() - timedelta(back):%Y-%m-%d}" for back in reversed(range(_DAYS))]
    days = {name: {"reads": 0, "writes": 0} for name in names}
    actors: dict[str, tuple[str, dict[str, int], str]] = {}
    lately = list(takewhile(lambda entry: entry["at"] >= names[0], store.audit.entries()))
    for entry in lately:
        if not (kind := _kind_of(entry)):
            continue
        actor = entry["by"].split("/")[0] if store.is_local else entry["by"]
        if entry["at"][:10] in days:
            days[entry["at"][:10]][kind] += 1
        actors.setdefault(actor, (actor, {"reads": 0, "writes": 0}, entry["at"]))[1][kind] += 1
    deliveries = (e for e in lately if _kind_of(e) == "reads" and e["ids"])
    items, is_whole = urgent_items(caller)
    memories = MemoryListing(store.database, BrowseFilter()).count()
    return Overview(
        attention=dict(Counter(item.kind for item in items)),
        runs=len(to_review(caller)),
        capabilities=len(needing_attention(caller)),
        is_whole=is_whole,
        problems=len(store.files.problems()),
        memories=memories,
        projects=len(caller.projects.all),
        helping=helping(caller, lately, names, memories),
        uses=[_use(caller, entry) for entry in islice(deliveries, _RECENT)],
        changes=_recent_changes(caller),
        days=days,
        actors=list(actors.values()),
        machines=_machines(caller) if store.is_local else [],
    )


def _kind_of(entry: dict[str, Any]) -> str | None:
    """Classify an audit entry: `reads` by an agent, `writes` to a memory, or else None."""
    if entry["action"] in USES:
        return "reads" if is_by_an_agent(entry) else None
    is_write = entry["action"] not in (*LOOKS, "export", "dispute")
    return "writes" if is_write and any(map(is_id, entry["ids"])) else None


def _use(caller: Caller, entry: dict[str, Any]) -> Use:
    found = (caller.store.files.with_id(id) for id in entry["ids"][:_NAMED] if is_id(id))
    memories = [listed(own[0]) for own in found if own]
    others = len(entry["ids"]) - len(memories)
    return Use(
        at=entry["at"], by=entry["by"], action=entry["action"], memories=memories, others=others
    )


def _machines(caller: Caller) -> list[tuple[str, str]]:
    synced = last_syncs(caller.store.vaults[PERSONAL])
    synced.pop(caller.store.config.machine, None)
    latest_first = sorted(synced.items(), key=lambda pair: -pair[1])
    return [(name, format_time(datetime.fromtimestamp(at, UTC))) for name, at in latest_first]


def _recent_changes(caller: Caller) -> list[RecentChange]:
    """The latest changes to memories, from the vaults' logs, which cover other machines too."""
    entries = set()
    for vault in caller.store.vaults.values():
        with suppress(OSError, CarnetError):
            entries |= log_entries(vault.read(LOG))
    changes = []
    # Projects' and capabilities' own files are logged as "a project" and the like.
    of_memories = sorted((entry for entry in entries if "**: a " not in entry[2]), reverse=True)
    # The curator marks every memory that it reads, so a run would fill the list.
    rows = groupby(of_memories, lambda entry: entry[2].startswith(f"* **{VERB}**") or entry)
    for (day, time, line), *more in islice((list(own) for _, own in rows), _RECENT):
        if said := re.fullmatch(r"\* \*\*(.+?)\*\*: (.+?) by (.*) at \S+", line):
            verb, what, by = said.groups()
            what = counted(len(more) + 1, "memory", "memories") if more else what
            found = caller.store.files.with_id(what) if is_id(what) else []
            entry = caller.entry(found[0]) if found else None
            what = what if is_id(what) else what.capitalize()
            changes.append(
                RecentChange(at=f"{day}T{time}Z", verb=verb, what=what, by=by, entry=entry)
            )
    return changes
