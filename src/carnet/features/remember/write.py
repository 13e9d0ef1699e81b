"""`remember`, from the request to the answer."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from carnet.domain.memory import Memory
from carnet.domain.passages import read_passage_id
from carnet.domain.results import Remembered
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller, mention
from carnet.features.recall.compare import Relation
from carnet.features.remember.consolidate import Plan, consolidate, key_holders
from carnet.features.remember.echo import echoed
from carnet.features.remember.placement import Placement
from carnet.features.remember.related import find_related
from carnet.features.remember.request import Request, compose
from carnet.features.remember.triggers import advice_on_wording, forecast
from carnet.features.remember.verdicts import (
    doubted,
    how_to_settle,
    keeping_apart,
    memory_meant,
    restated,
    with_question,
    without_personal_ids,
)
from carnet.storage.index.database import DamagedIndex

_MOST_RELATED = 3
_RELATING_SECONDS = 0.02


def remember(caller: Caller, request: Request) -> Remembered:
    store = caller.store
    if meant := memory_meant(caller, request):
        caller, request = restated(caller, meant, request)
    request = _with_passages_named(caller, request)
    new = compose(caller, request, Placement(store.files))
    if not request.replaces and (holders := key_holders(caller, new)):
        new = compose(caller, request, Placement(store.files), holder=holders[0])
    if caller.origin.first_sent:
        for stored in filter(caller.saved_before, store.files.with_text(new.body)):
            losers = [caller.find(id) for id in stored.ids("supersedes")]
            done = Plan("superseded" if losers else "created", stored, superseded=losers)
            return _answer(caller, Plan("pending", stored) if stored.state == "draft" else done, [])
    if not (request.key or request.replaces or request.distinct_from) and (
        quoted := echoed(caller, new.body)
    ):
        said = (
            [] if quoted.state == "current" else [f"That memory is {quoted.state}, and stays so."]
        )
        return _answer(caller, Plan("duplicate", quoted, notes=said), [])
    embeddings = store.embeddings_for([new])
    close = find_related(caller, new, embeddings)
    same = [memory for memory, relation in close if relation == "same"]
    with store.saving():
        stored, personal = without_personal_ids(caller, _linked(new, close))
        plan = consolidate(
            caller,
            stored,
            dated=bool(request.date),
            deadline=bool(request.stale_after),
            same=same,
        )
        apart = [keeping_apart(caller, memory, plan.memory, "Update") for memory in personal]
        related = _unsettled(new, plan, close)
        old = doubted(caller, plan.memory, related, embeddings) if plan.changes else None
        changes = with_question(caller, plan, old) if old else plan.changes
        store.save([*changes, *apart], caller.actor, embeddings)
    with suppress(CarnetError, DamagedIndex):
        store.relate(_RELATING_SECONDS)
    return _answer(caller, plan, related, old)


def _unsettled(
    new: Memory, plan: Plan, close: list[tuple[Memory, Relation]]
) -> list[tuple[Memory, Relation]]:
    settled = {memory.id for memory in [plan.memory, *plan.superseded]} | {
        id
        for memory in (new, plan.memory)
        for name in ("supersedes", "overrides", "distinct_from")
        for id in memory.ids(name)
    }
    return [pair for pair in close if pair[0].id not in settled][:_MOST_RELATED]


def _with_passages_named(caller: Caller, request: Request) -> Request:
    """A passage is cited by its file, and dates the memory, which must not undo a later one."""
    given = [request.source] if isinstance(request.source, str) else request.source or ()
    if not any(map(read_passage_id, given)):
        return request
    from carnet.features.conversations.citing import cited, source_of

    found = [cited(caller, source) for source in given]
    sources = [source_of(said) if said else own for said, own in zip(found, given, strict=True)]
    times = [min(max(said.time, 0), time.time()) for said in found if said and not request.replaces]
    said_at = datetime.fromtimestamp(max(times), UTC) if times else None
    return replace(request, source=sources, date=request.date or said_at)


def _linked(new: Memory, close: list[tuple[Memory, Relation]]) -> Memory:
    """Within its own vault only, since a shared file must say nothing of a personal one."""
    ids = [memory.id for memory, _ in close if memory.vault == new.vault][:_MOST_RELATED]
    ids = list(dict.fromkeys([*new.ids("related"), *ids]))
    return replace(new, fields=new.fields | {"related": ids}) if ids else new


def _answer(
    caller: Caller, plan: Plan, related: list[tuple[Memory, Relation]], old: Memory | None = None
) -> Remembered:
    entry = caller.entry(plan.memory)
    is_current = plan.memory.state == "current"
    return Remembered(
        status=plan.status,
        id=entry.id,
        path=entry.path,
        superseded=[memory.id for memory in plan.superseded],
        related=[mention(memory) for memory, _ in related],
        type=entry.type,
        scope=entry.scope,
        project=entry.project,
        module=entry.module,
        vault=entry.vault,
        overrides=plan.memory.ids("overrides") if plan.status != "pending" else [],
        paths=entry.paths,
        commands=entry.commands,
        delivery=forecast(caller, plan.memory) if plan.status != "pending" else "",
        notes=[
            *plan.notes,
            *([how_to_settle(caller, old, plan.memory)] if old and is_current else []),
            *advice_on_wording(plan.memory),
            *caller.store.notices(),
        ],
    )
