"""The first page: what needs attention, what has changed, and who has been busy."""

import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import takewhile

from carnet.domain.dates import now
from carnet.domain.ids import is_id
from carnet.domain.layout import LOG
from carnet.domain.views import Overview, RecentChange
from carnet.errors import CarnetError
from carnet.features.dashboard.review import MOST_MATTERS, pressing_matters
from carnet.features.projects.caller import Caller
from carnet.storage.audit import USES
from carnet.storage.vault.catalog import log_entries

_DAYS = 14
_READS = (*USES, "list", "export")
_RECENT = 8


def overview(caller: Caller) -> Overview:
    store = caller.store
    names = [f"{now() - timedelta(back):%Y-%m-%d}" for back in reversed(range(_DAYS))]
    days = {name: {"reads": 0, "writes": 0} for name in names}
    actors: dict[str, tuple[str, dict[str, int], str]] = {}
    for entry in takewhile(lambda entry: entry["at"] >= names[0], store.audit.entries()):
        if entry["action"] == "mention":
            continue
        kind, actor = "reads" if entry["action"] in _READS else "writes", entry["by"].split("/")[0]
        if entry["at"][:10] in days:
            days[entry["at"][:10]][kind] += 1
        actors.setdefault(actor, (actor, {"reads": 0, "writes": 0}, entry["at"]))[1][kind] += 1
    return Overview(
        attention=dict(Counter(matter.kind for matter in pressing_matters(caller))),
        most=MOST_MATTERS,
        problems=len(store.files.problems()),
        memories=sum(count for _, _, count in store.files.folders()),
        projects=len(caller.projects.all),
        changes=_recent_changes(caller),
        days=days,
        actors=list(actors.values())[:_RECENT],
    )


def _recent_changes(caller: Caller) -> list[RecentChange]:
    """From the vaults' logs, which have other machines' changes too."""
    entries = set()
    for vault in caller.store.vaults.values():
        with suppress(OSError, CarnetError):
            entries |= log_entries(vault.read(LOG))
    changes = []
    # Projects' and capabilities' own files are logged as "a project" and the like.
    of_memories = (entry for entry in entries if "**: a " not in entry[2])
    for day, time, line in sorted(of_memories, reverse=True)[:_RECENT]:
        if said := re.fullmatch(r"\* \*\*(.+?)\*\*: (.+?) by (.*) at \S+", line):
            verb, what, by = said.groups()
            found = caller.store.files.with_id(what) if is_id(what) else []
            entry = caller.entry(found[0]) if found else None
            what = what if is_id(what) else what.capitalize()
            changes.append(
                RecentChange(at=f"{day}T{time}Z", verb=verb, what=what, by=by, entry=entry)
            )
    return changes
