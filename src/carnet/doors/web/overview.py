"""The overview and the review inbox."""

import re
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from starlette.responses import Response

from carnet.domain.dates import now
from carnet.domain.ids import is_id
from carnet.domain.layout import LOG
from carnet.domain.text import masked
from carnet.doors.web.pages import PageRequest, onwards, page
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.features.review.inbox import KINDS, Matter, matters, mention_all, versions
from carnet.features.sync import commands
from carnet.runtime.local import Session
from carnet.storage.audit import USES
from carnet.storage.store import Store
from carnet.storage.vault.catalog import log_entries

MOST_MATTERS = 50
_COMPARED = 20
_DAYS = 14
_READS = (*USES, "list", "export")
_RECENT = 8


def _matters(caller: Caller) -> list[Matter]:
    return matters(caller, most=MOST_MATTERS, compared=_COMPARED)


@page("/")
def overview(visit: PageRequest) -> Response:
    def gather(caller: Caller) -> dict[str, Any]:
        store = caller.store
        return {
            "attention": Counter(matter.kind for matter in _matters(caller)),
            "problems": len(store.files.problems()),
            "memories": sum(count for _, _, count in store.files.folders()),
            "projects": len(caller.projects.all),
            "changes": _recent_changes(caller),
            **_activity(store),
        }

    vaults = [] if visit.hub_url else visit.memory.sync_status(ask_remotes=False).vaults
    return visit.show("overview", vaults=vaults, most=MOST_MATTERS, **visit.run(gather))


@page("/sync", "POST")
def sync(visit: PageRequest) -> Response:
    # In a session of its own, so that a slow remote holds up no other request.
    session = Session(visit.run(lambda caller: caller.store.home), lasting=False)
    with closing(session):
        session.run_sync(
            lambda store: commands.sync(store, Path(), url=None, vault=None, prompts=False)
        )
    return onwards("/", "synced")


@page("/review")
def review(visit: PageRequest) -> Response:
    def gather(caller: Caller) -> dict[str, Any]:
        found = _matters(caller)
        chosen = [matter for matter in found if visit["kind"] in ("", matter.kind)]
        mention_all(caller, chosen[:MOST_MATTERS])
        return {
            "versions": versions(caller, chosen[:MOST_MATTERS]).values(),
            "counts": Counter(matter.kind for matter in found),
            "more": len(chosen) >= MOST_MATTERS,
            "items": [
                (matter, caller.entry(matter.memory), list(map(caller.entry, matter.others[:3])))
                for matter in chosen[:MOST_MATTERS]
            ],
            "problems": [
                (masked(path), what) for _, path, what in caller.store.files.problems()[:20]
            ],
        }

    return visit.show("review", kinds=KINDS, kind=visit["kind"], **visit.run(gather))


@page("/review", "POST")
def decide(visit: PageRequest) -> Response:
    """One item's button names its id; the buttons for all that are ticked name none."""
    approving = "approve" in visit.given
    one = visit["approve"] or visit["reject"]
    ids = [one] if one else visit.given.getlist("id")
    result = (visit.memory.approve if approving else visit.memory.reject)(
        ids, seen=visit.given.getlist("seen")
    )
    return onwards("/review", result.status, kind=visit["kind"])


def _recent_changes(caller: Caller) -> list[dict[str, Any]]:
    """From the vaults' logs, which have other machines' changes too."""
    entries = set()
    for vault in caller.store.vaults.values():
        with suppress(OSError, CarnetError):
            entries |= log_entries(vault.read(LOG))
    changes: list[dict[str, Any]] = []
    # Projects' and capabilities' own files are logged as "a project" and the like.
    of_memories = (entry for entry in entries if "**: a " not in entry[2])
    for day, time, line in sorted(of_memories, reverse=True)[:_RECENT]:
        if said := re.fullmatch(r"\* \*\*(.+?)\*\*: (.+?) by (.*) at \S+", line):
            verb, what, by = said.groups()
            found = caller.store.files.with_id(what) if is_id(what) else []
            entry = caller.entry(found[0]) if found else None
            what = what if is_id(what) else what.capitalize()
            changes.append(
                {"at": f"{day}T{time}Z", "verb": verb, "what": what, "by": by, "entry": entry}
            )
    caller.store.audit.mention(caller.actor, (c["what"] for c in changes if c["entry"]))
    return changes


def _activity(store: Store) -> dict[str, Any]:
    days = [f"{now() - timedelta(back):%Y-%m-%d}" for back in reversed(range(_DAYS))]
    by_day: dict[str, Counter[str]] = {day: Counter() for day in days}
    by_actor: dict[str, Counter[str]] = {}
    last_seen: dict[str, str] = {}
    for entry in takewhile(lambda entry: entry["at"] >= days[0], store.audit.entries()):
        if entry["action"] == "mention":
            continue
        kind = "reads" if entry["action"] in _READS else "writes"
        actor = entry["by"].partition("/")[0]
        by_day.get(entry["at"][:10], Counter())[kind] += 1
        by_actor.setdefault(actor, Counter())[kind] += 1
        last_seen.setdefault(actor, entry["at"])
    return {
        "days": by_day,
        "busiest": max(1, *(counts.total() for counts in by_day.values())),
        "actors": [(actor, counts, last_seen[actor]) for actor, counts in by_actor.items()][
            :_RECENT
        ],
    }
