"""`remember`: storing a memory, and asking its author about the older ones that it may correct."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from carnet.errors import CarnetError
from carnet.memory.compose import Placement, advice_on_wording, compose, forecast
from carnet.memory.consolidate import Plan, consolidate, key_holders
from carnet.memory.related import find_related, may_follow, questioning
from carnet.memory.requests import Remember
from carnet.memory.results import Remembered
from carnet.memory.writes import (
    keeping_apart,
)
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.results import FRAME
from carnet.model.sameness import Relation
from carnet.projects.caller import Caller, mention
from carnet.store.changes import Change
from carnet.store.index.database import DamagedIndex
from carnet.store.index.files import MAY_BE_REPLACED_BY, MAY_REPLACE
from carnet.store.index.queries import vector_of
from carnet.store.index.search import cosine
from carnet.store.index.sections import Embeddings, passages
from carnet.text import frontmatter
from carnet.text.correction_odds import PLAUSIBLE, odds_of_correction
from carnet.text.frontmatter import Fields
from carnet.text.ids import PATTERN, is_id, typed_id
from carnet.text.passages import read_passage_id
from carnet.text.plain import folded, one_line, printable
from carnet.text.wrappers import inert

_HEADING = re.compile(rf"\[({PATTERN})\] (?:[^|:]{{1,30}}(?: \| .*|(?: \([a-z, -]+\))?: ))?")
_MOST_QUOTED = 100
# Shorter text can occur in a stored note and still deserve a memory of its own.
_SHORTEST_SECTION = 60


_VERY_CLOSE = 0.8
_SHORTEST_PREFIX = 4
# An id with a typo or two. A name such as "postgresql16" has no digit between its letters.
_NEARLY_AN_ID = re.compile(r"(?=.*\d[a-z])[0-9a-z]{10,14}")

_MOST_RELATED = 3
_RELATING_SECONDS = 0.02


def echoed(caller: Caller, text: str) -> Memory | None:
    """Return the first memory that the text quotes, if the text adds nothing to its quotes."""
    ids = list(dict.fromkeys(re.findall(rf"\[({PATTERN})\] ", text)))[:_MOST_QUOTED]
    quoted = [memory for id in ids for memory in caller.store.files.with_id(id)]
    if not quoted:
        return _note_quoted(caller, text)
    texts = [printable(f"{m.title}\n{m.content}\n{one_line(m.content)}") for m in quoted]
    texts += map(inert, list(texts))
    lines = {folded(line).strip("# ") for text in texts for line in text.split("\n")} | {""}
    whole = folded(" ".join(texts))

    def is_known(part: str) -> bool:
        # A few words taken out of a line can say the opposite of the line.
        is_excerpt = part.endswith("…") or len(part) >= _SHORTEST_SECTION
        return part.strip("# ") in lines or (is_excerpt and part.rstrip("…") in whole)

    for line in map(str.strip, text.split("\n")):
        if FRAME.match(line):
            continue
        heading = _HEADING.match(line)
        said = line[heading.end() :] if heading else line
        parts = said.removeprefix("# ").split(" > ") if said.startswith("# ") else [said]
        if not all(is_known(folded(part)) for part in parts):
            return None
    return quoted[0]


def _note_quoted(caller: Caller, text: str) -> Memory | None:
    """Return the long note of which the text is a section, as a result's `text` may be."""
    if len(text) < _SHORTEST_SECTION:
        return None
    notes = caller.store.files.with_section(text.removesuffix("…"), caller.visibility())
    return next((note for note in notes if note.content != text), None)


def memory_meant(caller: Caller, request: Remember) -> Memory | None:
    """Return the memory whose id is the request's text. Raise on a typo, to retire nothing."""
    text = request.text[:40]
    id = typed_id(text)
    is_known = len(id) >= _SHORTEST_PREFIX and id.isalnum() and bool(caller.store.files.with_id(id))
    if request.replaces or request.distinct_from or request.find_by:
        is_meant = is_known or bool(_NEARLY_AN_ID.fullmatch(text.strip().strip("[]").lower()))
    else:
        is_meant = is_known and is_id(id)
    return caller.find(text) if is_meant else None


def restated(caller: Caller, memory: Memory, request: Remember) -> tuple[Caller, Remember]:
    """Return the caller and request with the text, scope and vault of a stored memory."""
    if memory.state != "current":
        raise CarnetError("outdated", f"{memory.id} is {memory.state}, not current.")
    scope, is_local = memory.scope, bool(memory.machine)
    given = (request.scope, request.module, request.vault)
    own = (scope.kind, scope.module, memory.vault)
    if any(a and a.casefold() != str(b).casefold() for a, b in zip(given, own, strict=True)):
        raise CarnetError(
            "invalid",
            f"{memory.id} stays where it is ({memory.vault}, {scope.kind}). Leave out the scope "
            "and vault, or give its text in place of its id.",
        )
    placed = replace(request, scope=scope.kind, module=scope.module, vault=memory.vault)
    there = replace(caller, project=caller.project_of(scope.project)) if scope.project else caller
    return there, replace(placed, text=memory.body, this_machine=is_local)


def without_personal_ids(caller: Caller, new: Memory) -> tuple[Memory, list[Memory]]:
    """Take personal memories out of a shared one's `distinct_from`, and return them too."""
    apart = [caller.find(id) for id in new.ids("distinct_from")]
    personal = [memory for memory in apart if memory.vault == PERSONAL != new.vault]
    if not personal:
        return new, []
    kept = [memory.id for memory in apart if memory not in personal]
    fields = {name: v for name, v in (new.fields | {"distinct_from": kept}).items() if v}
    return replace(new, fields=fields), personal


def doubted(
    caller: Caller, kept: Memory, related: list[tuple[Memory, Relation]], embeddings: Embeddings
) -> Memory | None:
    """Return the older memory that `kept` may correct, to ask its author about."""
    database, stored = caller.store.database, embeddings.get(next(iter(passages(kept)), ""))
    vector = stored.vector if stored else None
    # On a hub, a vault has no index until its first memory is stored.
    if not stored and caller.store.files.at(kept.vault, kept.path):
        vector = vector_of(database, kept)
    # Treat a draft as current: its `may_replace` field takes effect once it is approved.
    new = replace(kept, fields=kept.fields | {"status": None}) if kept.state == "draft" else kept
    for old, relation in related:
        if relation == "same" or not may_follow(caller, old, new):
            continue
        likeness = cosine(vector_of(database, old), vector)
        if (
            relation in ("corrects", "restates")
            or (likeness or 0) >= _VERY_CLOSE
            or odds_of_correction(old.content, kept.content, likeness) >= PLAUSIBLE
        ):
            return old
    return None


def with_question(caller: Caller, plan: Plan, old: Memory) -> list[Change]:
    """The plan's changes, which also record that its memory may replace the old one."""
    new = plan.memory
    # A shared file must say nothing of a personal one.
    holder, name, other = (
        (old, MAY_BE_REPLACED_BY, new)
        if old.vault == PERSONAL != new.vault
        else (new, MAY_REPLACE, old)
    )
    if other.id in holder.ids(name) or old in questioning(caller, new):
        return plan.changes
    fields: Fields = {name: [*holder.ids(name), other.id]}
    changes = list(plan.changes)
    for position, change in enumerate(changes):
        if change.id == holder.id and change.text:
            changes[position] = replace(change, text=frontmatter.revise(change.text, fields))
            return changes
    return [*changes, caller.store.revision(holder, "Update", fields)]


def how_to_settle(caller: Caller, old: Memory, new: Memory) -> str:
    if caller.is_human or caller.origin.is_command:
        call, either, other = f"`carnet remember {new.id}`", "--replaces ", "--distinct-from "
    else:
        call, either, other = f"remember, text={new.id}", "replaces=", "distinct_from="
    is_exception = new.vault == PERSONAL and not caller.same_scope(old.scope, new.scope)
    if old.vault == new.vault or is_exception:
        return (
            f"Does {old.id} still hold? Settle it with {call} and {either}{old.id} if it does "
            f"not, or {other}{old.id} if both are true."
        )
    remedy = f"give the whole text with {either}{old.id}, which stores it there"
    return (
        f"Does {old.id}, in the vault {old.vault}, still hold? If both are true, say so with "
        f"{call} and {other}{old.id}. If not, {'forget it' if old.vault == PERSONAL else remedy}."
    )


def remember(caller: Caller, request: Remember) -> Remembered:
    """Store one memory. A `key` or `replaces` makes it supersede an earlier one.

    With `replaces` or `distinct_from`, the `text` can be the id of a stored memory.
    """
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


def _with_passages_named(caller: Caller, request: Remember) -> Remember:
    """Cite source passages by file, and use their date so that a later memory still wins."""
    given = [request.source] if isinstance(request.source, str) else request.source or ()
    if not any(map(read_passage_id, given)):
        return request
    from carnet.conversations.reading import cited, source_of

    found = [cited(caller, source) for source in given]
    sources = [source_of(said) if said else own for said, own in zip(found, given, strict=True)]
    times = [min(max(said.time, 0), time.time()) for said in found if said and not request.replaces]
    said_at = datetime.fromtimestamp(max(times), UTC) if times else None
    return replace(request, source=sources, date=request.date or said_at)


def _linked(new: Memory, close: list[tuple[Memory, Relation]]) -> Memory:
    """Link close memories of the same vault. A shared file must not name a personal one."""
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
