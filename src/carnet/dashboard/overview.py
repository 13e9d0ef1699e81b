"""The data for the overview page and the review inbox."""

import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice, takewhile
from typing import Any

from carnet.curator.runs import to_review
from carnet.dashboard.explore import page_of
from carnet.dashboard.results import Overview, RecentChange, ReviewCard, ReviewPage, Use
from carnet.errors import CarnetError
from carnet.memory.decisions import losers_to
from carnet.memory.review import InboxItem, some_review_items, versions
from carnet.model.layout import LOG, PERSONAL
from carnet.projects.caller import Caller, mention
from carnet.store.audit import USES
from carnet.store.consent import is_held
from carnet.store.index.queries import BrowseFilter, MemoryListing
from carnet.store.vault.catalog import log_entries
from carnet.sync.remote import last_syncs
from carnet.text.dates import format_time, now
from carnet.text.ids import is_id
from carnet.text.plain import masked

_SUSPECTS = 50
_COMPARED = 20
_PAGE = 20
_OF_EACH_KIND = 5
_MOST_PROBLEMS = 20
_FORGET = "It is forgotten, and can be restored."
_KEEP_BOTH = "Both stay, and this is not asked again."

_DAYS = 14
_RECENT = 8
_NAMED = 3
_LOOKS = ("mention", "list", "export")


def urgent_items(caller: Caller, depth: int = 1) -> tuple[list[InboxItem], bool]:
    """Return the review items, and whether none was left out. `depth` multiplies search limits."""
    return some_review_items(caller, _SUSPECTS * depth, _COMPARED * depth)


def review_page(caller: Caller, kind: str = "", start: int = 0, depth: int = 1) -> ReviewPage:
    """A page of review items of one kind, or without `kind` the first few of each."""
    found, is_whole = urgent_items(caller, depth)
    of_kind = [item for item in found if item.kind == kind]
    paging, files = page_of(start, _PAGE, len(of_kind)), caller.store.files
    chosen = of_kind[paging.start : paging.start + _PAGE]
    if not kind:
        kinds = groupby(found, lambda item: item.kind)
        chosen = [item for _, own in kinds for item in islice(own, _OF_EACH_KIND)]
    problems, memories = files.problems(), sum(count for _, _, count in files.folders())
    return ReviewPage(
        cards=[_card(caller, item) for item in chosen],
        versions=list(versions(caller, chosen).values()),
        counts=dict(Counter(item.kind for item in found)),
        paging=paging,
        is_whole=is_whole,
        compared=_COMPARED * depth * (memories > _COMPARED * depth),
        problems=[(masked(path), what) for _, path, what in problems[:_MOST_PROBLEMS]],
        more_problems=len(problems[_MOST_PROBLEMS:]),
        runs=[] if kind else to_review(caller),
    )


def _card(caller: Caller, item: InboxItem) -> ReviewCard:
    others = [(caller.entry(other), other.machine) for other in item.others]
    return ReviewCard(
        kind=item.kind,
        reason=item.reason,
        sides=[(caller.entry(item.memory), item.memory.machine), *others],
        answers=_answers(caller, item),
    )


def _answers(caller: Caller, item: InboxItem) -> list[tuple[str, str]]:
    memory, others = item.memory, item.others
    if item.kind == "conflict":
        is_apart = not all(caller.same_location(memory, other) for other in others)
        fate = "become history, or are forgotten if they are in another vault or scope"
        return [("Keep this one", f"The others {fate if is_apart else 'become its history'}.")]
    if item.kind == "correction":
        replacing = f"{others[0].id} becomes history, and {memory.id} takes its place."
        if not caller.same_location(memory, others[0]):
            replacing = f"In its own project, {memory.id} overrides {others[0].id}."
        return [("Replace the older", replacing), ("Both are true", _KEEP_BOTH)]
    if item.kind == "duplicate":
        merging = f"{others[0].id} becomes history, and {memory.id} gets its tags and sources."
        return [("Merge", merging), ("They differ", _KEEP_BOTH)]
    if item.kind in ("stale", "unused", "disputed"):
        keep = "Still true" if item.kind == "stale" else "Keep"
        return [(keep, "It is confirmed in your name."), ("Forget", _FORGET)]
    return _for_pending(item)


def _for_pending(item: InboxItem) -> list[tuple[str, str]]:
    memory, others = item.memory, item.others
    if memory.state == "current":
        keep = ("Keep it", "The request is dropped, and nothing else changes.")
        if others:
            replacing = f"{memory.id} becomes history, and {others[0].id} takes its place."
            return [("Replace it", replacing), keep]
        return [("Forget it", _FORGET), keep]
    storing = f"It is stored in the vault {memory.vault}, and agents get it."
    if is_held(memory):
        storing = "Your agents get it from now on."
    elif others:
        losers = [loser.id for loser in losers_to(memory, others)]
        rivals = [other.id for other in others if other.id not in losers]
        storing += f" It replaces {', '.join(losers)}." * bool(losers)
        storing += f" It then conflicts with {', '.join(rivals)}, which is later." * bool(rivals)
    return [("Approve", storing), ("Reject", _FORGET)]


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
    listing, uses = MemoryListing(store.database, BrowseFilter()), store.audit.last_uses()
    return Overview(
        attention=dict(Counter(item.kind for item in items)),
        runs=len(to_review(caller)),
        is_whole=is_whole,
        problems=len(store.files.problems()),
        memories=listing.count(),
        projects=len(caller.projects.all),
        unused=max(listing.count() - len(listing.numbers_of(uses)), 0),
        used_since=uses.get(""),
        uses=[_use(caller, entry) for entry in islice(deliveries, _RECENT)],
        changes=_recent_changes(caller),
        days=days,
        actors=list(actors.values()),
        machines=_machines(caller) if store.is_local else [],
    )


def _kind_of(entry: dict[str, Any]) -> str | None:
    """Classify an audit entry: `reads` by an agent, `writes` to a memory, or else None."""
    if entry["action"] in USES:
        return None if entry["by"].startswith("human:") else "reads"
    return "writes" if entry["action"] not in _LOOKS and any(map(is_id, entry["ids"])) else None


def _use(caller: Caller, entry: dict[str, Any]) -> Use:
    found = (caller.store.files.with_id(id) for id in entry["ids"][:_NAMED] if is_id(id))
    memories = [mention(own[0]) for own in found if own]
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
