"""The data for a single memory's page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from carnet.conversations.reading import passages_cited
from carnet.dashboard.results import LastChange, MemoryPage, Reach, Wording
from carnet.dashboard.review import card_of
from carnet.delivery.at_files import files_reached
from carnet.memory.browse import linked
from carnet.memory.cards import forecast, given_card, given_lists, remarks_on_card
from carnet.memory.feedback import log_of, usage_in
from carnet.memory.forget import place_of, version_of
from carnet.memory.lineage import Wordings, history, latest
from carnet.memory.precedence import flagged
from carnet.memory.requests import Edit
from carnet.memory.review import review_items_of
from carnet.memory.undo import last_commits
from carnet.model.card import declared_timing, timing_of
from carnet.model.fields import as_text
from carnet.model.layout import kind_of, topic_of
from carnet.model.memory import Memory, is_title_of, review_date
from carnet.projects.caller import Caller
from carnet.projects.locate import in_project_of
from carnet.projects.survey import survey_of
from carnet.projects.switch import why_off
from carnet.store.audit import LOOKS, USES
from carnet.text.plain import MAX_TEXT_BYTES, clip

_MOST_WORDINGS = 30
_MOST_READS = 5000
_MOST_LINKS = 12
_MOST_FILES = 100


def memory_page(caller: Caller, id: str) -> MemoryPage:
    memory, vaults = caller.find(id), caller.store.config.vaults
    caller, project = _at_home(caller, memory), memory.scope.project
    wordings, links = _wordings(caller, memory), linked(caller, memory)
    logged = log_of(caller, memory)
    reads = logged[:_MOST_READS]
    entry, due = flagged(caller, memory), review_date(memory)
    text = clip(entry.text, MAX_TEXT_BYTES)
    items = review_items_of(caller, memory, {}, compare=False)
    asking = (item for item in items if item.kind in ("pending", "conflict", "correction"))
    return MemoryPage(
        memory=replace(entry, text=text),
        version=version_of(memory),
        state=memory.state,
        review=memory.text("review"),
        file=memory.path,
        project=project,
        topic=topic_of(memory.path, memory.id),
        machine=memory.machine,
        due=str(due.date()) if due else None,
        confirmations=[
            (as_text(check.get("by")), as_text(check.get("at")))
            for check in memory.entries("verified")
        ],
        sources=memory.sources,
        passages=passages_cited(caller, memory.sources),
        watches=[as_text(file.get("path")) for file in memory.entries("watch")],
        own_title="" if is_title_of(memory.title, memory.content) else memory.title,
        is_whole=text == entry.text,
        is_writable=not vaults[memory.vault].read_only,
        is_memory=kind_of(memory.path) == "memory",
        place=place_of(memory),
        wordings=wordings[:_MOST_WORDINGS],
        earlier=len(wordings[_MOST_WORDINGS:]),
        timing=declared_timing(memory) or "",
        usage=usage_in(logged),
        readers=_readers(caller, reads),
        readers_since=reads[-1]["at"] if len(logged) > _MOST_READS else None,
        links=list(map(caller.entry, links[:_MOST_LINKS])),
        more_links=len(links[_MOST_LINKS:]),
        reach=_reach(caller, memory),
        questions=[card_of(caller, item) for item in islice(asking, 1)],
    )


def _at_home(caller: Caller, memory: Memory) -> Caller:
    return in_project_of(caller, memory) if memory.scope.project else replace(caller, project=None)


def try_card(caller: Caller, asked: Edit) -> Reach:
    """Say where a memory would arrive with another card, and save nothing."""
    memory = caller.find(asked.id)
    caller = _at_home(caller, memory)
    fields = memory.fields | given_card(asked) | given_lists(caller, asked)
    return _reach(caller, replace(memory, fields=fields))


def _reach(caller: Caller, memory: Memory) -> Reach:
    if kind_of(memory.path) != "memory" or memory.state != "current":
        return Reach(delivery="", remarks=[], files=[], reached=0, total=0)
    files = [] if timing_of(memory) == "asked" else files_reached(caller, memory)
    return Reach(
        delivery=why_off(caller) or forecast(caller, memory),
        remarks=remarks_on_card(caller, memory),
        files=files[:_MOST_FILES],
        reached=len(files),
        total=len(survey_of(caller).files),
    )


def _wordings(caller: Caller, memory: Memory) -> list[Wording]:
    """Return a memory's versions, newest first: its chain of corrections, and its own edits."""
    store = caller.store
    newest = next(iter(latest(store.files, memory)), memory)
    line = [newest, *history(store.files, newest)]
    caller.store.audit.mention(caller.actor, (own.id for own in line if own.id != memory.id))
    found = []
    for own in line:
        edits = Wordings(store, own).before(own) if own.id == memory.id else []
        versions = [own, *(edit.memory for edit in edits)]
        found += [
            Wording(
                id=own.id,
                text=clip(version.content, MAX_TEXT_BYTES),
                date=next((as_text(e.get("at")) for e in version.entries("generated")), None),
                by=version.by,
                how="edited"
                if version is not versions[-1]
                else "written"
                if own is line[-1]
                else "corrected",
                is_current=version.state == "current",
            )
            for version in versions
        ]
    return found


def _readers(caller: Caller, entries: list[dict[str, Any]]) -> list[tuple[str, int, str]]:
    """Return each reader's name, read count and last read time from a memory's audit entries.

    The most recent reader comes first, and the caller is left out.
    """
    reads = [e for e in entries if e["action"] in (*USES, *LOOKS) and e["by"] != caller.actor]
    last = {entry["by"]: entry["at"] for entry in reversed(reads)}
    return [(by, count, last[by]) for by, count in Counter(entry["by"] for entry in reads).items()]


def last_change(caller: Caller, ids: Sequence[str], since: float) -> LastChange:
    """Return the change that Undo reverses: the caller's to any of these memories, `since` then.

    A request that wrote nothing has none, so that Undo never reaches back to an older change.
    """
    store = caller.store
    if not store.is_local:
        found = (memory for id in ids for memory in store.files.with_id(id)[:1])
        made = {"-".join(last_commits(caller, memory, since)) for memory in found} - {""}
        return LastChange(reference=made.pop() if len(made) == 1 else "")
    for change in store.changes.newest_first(since=since):
        if any(step.id in ids for step in change.steps):
            return LastChange(reference=change.id if change.by == caller.actor else "")
    return LastChange(reference="")
