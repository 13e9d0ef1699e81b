"""Asking whoever saved a memory whether an older one still holds, and reading the answer."""

import re
from dataclasses import replace

from carnet.domain import frontmatter
from carnet.domain.frontmatter import Fields
from carnet.domain.ids import is_id, typed_id
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.features.recall.compare import Relation
from carnet.features.recall.open_questions import questioning
from carnet.features.recall.suspects import may_follow
from carnet.features.remember.consolidate import Plan
from carnet.features.remember.request import Request
from carnet.storage.index.correction_odds import PLAUSIBLE, odds_of_correction
from carnet.storage.index.delivery import vector_of
from carnet.storage.index.review_candidates import MAY_BE_REPLACED_BY, MAY_REPLACE
from carnet.storage.index.search import cosine
from carnet.storage.index.sections import Embeddings, passages
from carnet.storage.saving import Change

_VERY_CLOSE = 0.8
_SHORTEST_PREFIX = 4
# An id with a slip or two. A name such as "postgresql16" has no digit between its letters.
_NEARLY_AN_ID = re.compile(r"(?=.*\d[a-z])[0-9a-z]{10,14}")


def memory_meant(caller: Caller, request: Request) -> Memory | None:
    """An id stands for a memory's text and place. A mistyped one must not retire anything."""
    text = request.text[:40]
    id = typed_id(text)
    is_known = len(id) >= _SHORTEST_PREFIX and id.isalnum() and bool(caller.store.files.with_id(id))
    if request.replaces or request.distinct_from or request.find_by:
        is_meant = is_known or bool(_NEARLY_AN_ID.fullmatch(text.strip().strip("[]").lower()))
    else:
        is_meant = is_known and is_id(id)
    return caller.find(text) if is_meant else None


def restated(caller: Caller, memory: Memory, request: Request) -> tuple[Caller, Request]:
    """The request, with the text and place of a memory that is stored already."""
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
    """A shared file must say nothing of a personal one, so those keep the verdict themselves."""
    apart = [caller.find(id) for id in new.ids("distinct_from")]
    personal = [memory for memory in apart if memory.vault == PERSONAL != new.vault]
    if not personal:
        return new, []
    kept = [memory.id for memory in apart if memory not in personal]
    fields = {name: v for name, v in (new.fields | {"distinct_from": kept}).items() if v}
    return replace(new, fields=fields), personal


def keeping_apart(caller: Caller, memory: Memory, other: Memory, verb: str) -> Change:
    ids = list(dict.fromkeys([*memory.ids("distinct_from"), other.id]))
    return caller.store.revision(memory, verb, {"distinct_from": ids})


def doubted(
    caller: Caller, kept: Memory, related: list[tuple[Memory, Relation]], embeddings: Embeddings
) -> Memory | None:
    """The older memory about which whoever saves `kept` is to be asked."""
    database, stored = caller.store.database, embeddings.get(next(iter(passages(kept)), ""))
    vector = stored.vector if stored else None
    # On a hub, a vault has no index to ask before its first memory.
    if not stored and caller.store.files.at(kept.vault, kept.path):
        vector = vector_of(database, kept)
    # A draft's question waits in its file until it is approved.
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
