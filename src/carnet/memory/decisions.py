"""Approving and rejecting review items, and confirming memories."""

from collections.abc import Callable, Sequence

from carnet.errors import CarnetError
from carnet.memory.compose import Placement, compose
from carnet.memory.consolidate import consolidate, is_later
from carnet.memory.forget import changed, find_all, planned
from carnet.memory.lineage import drawn_from
from carnet.memory.remember import restated
from carnet.memory.requests import Remember
from carnet.memory.review import InboxItem, ShownVersions, review_items_of
from carnet.memory.writes import (
    confirmation,
    forgetting,
    keeping_apart,
    protection,
    supersession,
)
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.projects.locate import in_project_of
from carnet.store.changes import Change
from carnet.store.consent import is_held
from carnet.text.plain import Several


def confirm(caller: Caller, ids: Sequence[str], *, dry_run: bool = False) -> Changed:
    with caller.store.saving():
        memories = find_all(caller, ids)
        for memory in memories:
            if memory.state != "current":
                raise CarnetError("outdated", f"{memory.id} is {memory.state}, not current.")
            if not memory.is_human_verified and (reason := protection(caller, memory)):
                raise CarnetError("policy", reason)
        if dry_run:
            return planned(caller, memories)
        caller.store.save([_confirming(caller, memory) for memory in memories], caller.actor)
    notes = [
        f"{memory.id} watches files that are not at hand. Where they have changed, it stays stale "
        "until it is confirmed there."
        for memory in memories
        if memory.watched and not in_project_of(caller, memory).root
    ]
    return changed(caller, "confirmed", memories, *notes[:5])


def approve(
    caller: Caller, ids: Sequence[str], seen: Several = None, *, dry_run: bool = False
) -> Changed:
    return _decide(caller, ids, seen, _approve, "approved", dry_run)


def reject(
    caller: Caller, ids: Sequence[str], seen: Several = None, *, dry_run: bool = False
) -> Changed:
    return _decide(caller, ids, seen, _reject, "rejected", dry_run)


def _decide(
    caller: Caller,
    ids: Sequence[str],
    seen: Several,
    decide: Callable[[Caller, InboxItem], None],
    status: str,
    dry_run: bool,
) -> Changed:
    store, given = caller.store, {seen} if isinstance(seen, str) else set(seen or ())
    uses = store.audit.last_uses()
    store.embed_backlog(5)

    def open_items(id: str) -> list[InboxItem]:
        return list(review_items_of(caller, caller.find(id), uses))

    with store.writing():
        memories, record, left = find_all(caller, ids), ShownVersions(store.home), []
        for memory in memories:
            # The file watcher may lag, and the decision would then apply to outdated indexed text.
            on_disk = store.vaults[memory.vault].stamps(memory.path)
            if on_disk != store.files.stamps(memory.vault, memory.path):
                raise CarnetError("changed", f"{memory.id} has just changed. Review it again.")
        meant = [_item_shown(m.id, open_items(m.id), given, record) for m in memories]
        if dry_run:
            # An approval also changes the memories that the approved one replaces.
            replaced = [m for item in meant for m in item.others if decide is _approve]
            return planned(caller, [*memories, *replaced])
        # One at a time, because deciding one review item can change or remove the next.
        for position, item in enumerate(meant):
            others = open_items(item.memory.id) if position else [item]
            if same := next((m for m in others if m.version == item.version), None):
                decide(caller, same)
            elif others:
                left.append(item.memory.id)
        following = {m.id: next((t.version for t in open_items(m.id)), None) for m in memories}
        record.note_settled(following)
    notes = [f"An earlier decision changed {id}, which was left. Review it again." for id in left]
    return changed(caller, status, [m for m in memories if m.id not in left], *notes)


def _item_shown(
    id: str, open_items: list[InboxItem], given: set[str], record: ShownVersions
) -> InboxItem:
    """Return the review item that the person was shown. Raise if it has changed since."""
    if not open_items:
        raise CarnetError("not_found", f"Nothing about {id} awaits review. See `carnet review`.")
    shown = given or set(filter(None, [record.version(id)]))
    for item in open_items if shown else open_items[:1]:
        if item.version in shown or not (shown or record.is_unseen(id, item.version)):
            return item
    raise CarnetError(
        "changed",
        f"Nothing was decided, because the question about {id} is not the one that was shown. "
        "Review it again.",
    )


def _approve(caller: Caller, item: InboxItem) -> None:
    store, memory = caller.store, item.memory
    if item.kind == "correction":
        _correct(caller, memory, item.others[0])
        return
    if item.kind == "pending" and memory.state == "current" and item.others:
        _replace(caller, item.others[0], memory)
        return
    lessons = [lesson for lesson in _lessons(caller, memory) if lesson.state == "draft"]
    for own in [item, *(InboxItem("pending", lesson, "") for lesson in lessons)]:
        if not (is_held(own.memory) and store.config.vaults[memory.vault].read_only):
            store.save(_approval(caller, own), caller.actor)
        if own.memory.state == "draft":
            store.admit(own.memory)


def _reject(caller: Caller, item: InboxItem) -> None:
    lessons = [m for m in _lessons(caller, item.memory) if m.state in ("current", "draft")]
    changes = [forgetting(caller, lesson, "Rejection") for lesson in lessons]
    caller.store.save([*_rejection(caller, item), *changes], caller.actor)


def _lessons(caller: Caller, handoff: Memory) -> list[Memory]:
    """Return the memories drawn from a handoff that are approved or rejected along with it.

    These are the ones that have no other source, and that no person has verified.
    """
    drawn = drawn_from(caller.store.files, handoff)
    return [memory for memory in drawn if len(memory.sources) == 1 and not memory.is_human_verified]


def _approval(caller: Caller, item: InboxItem) -> list[Change]:
    memory = item.memory
    if is_held(memory):
        return [caller.store.revision(memory, "Approval", confirmation(caller, memory))]
    if item.kind == "pending" and memory.state == "draft":
        return _publication(caller, memory, item.others)
    if item.kind == "pending":
        if any(proposal.get("replace_with") for proposal in memory.entries("disputed")):
            raise CarnetError("outdated", f"What was to replace {memory.id} is gone. Reject it.")
        return [forgetting(caller, memory)]
    beside = [other for other in item.others if caller.same_location(memory, other)]
    fields = confirmation(caller, memory, beside[0] if item.kind == "duplicate" else None)
    if item.kind != "conflict":
        fields |= {"key": beside[0].key} if beside and beside[0].key and not memory.key else {}
    # A rival in another vault or scope cannot be superseded from here.
    apart = [forgetting(caller, other) for other in item.others if other not in beside]
    return [*supersession(caller, memory, beside, fields, "Approval"), *apart]


def can_replace(caller: Caller, newer: Memory, older: Memory) -> bool:
    """Whether `newer` can supersede or override `older`, as it mostly cannot across vaults."""
    is_override = newer.vault == PERSONAL and not caller.same_scope(older.scope, newer.scope)
    return older.vault == newer.vault or is_override


def _correct(caller: Caller, newer: Memory, older: Memory) -> None:
    if can_replace(caller, newer, older):
        changes = [_confirming(caller, _replace(caller, newer, older))]
    elif older.vault == PERSONAL:
        changes = [forgetting(caller, older)]
    else:
        raise CarnetError(
            "invalid",
            f"{older.id} is in the vault {older.vault}, whose readers do not see {newer.id}. To "
            f"correct it for them, run `carnet move {newer.id} --vault {older.vault}` and then "
            f"`carnet remember {newer.id} --replaces {older.id}`.",
        )
    caller.store.save(changes, caller.actor)


def _replace(caller: Caller, newer: Memory, older: Memory) -> Memory:
    """Make `newer` replace `older` as `remember --replaces` does, and return it as saved.

    It inherits the key, tags, paths, pin and stop flag, or becomes an override if its scope is
    narrower.
    """
    there, request = restated(caller, newer, Remember(text="", replaces=older.id))
    new = compose(there, request, Placement(caller.store.files))
    caller.store.save(consolidate(there, new, dated=False, same=[newer]).changes, caller.actor)
    return caller.find(newer.id)


def _publication(caller: Caller, draft: Memory, replaced: list[Memory]) -> list[Change]:
    fields = {"status": None, "review": None, "verified": confirmation(caller, draft)["verified"]}
    return supersession(caller, draft, losers_to(draft, replaced), fields, "Approval")


def losers_to(draft: Memory, rivals: list[Memory]) -> list[Memory]:
    """Return the memories among `rivals` that a draft supersedes when it is approved.

    A rival with a later date is superseded only if the draft names it. Otherwise the two conflict.
    """
    return [m for m in rivals if m.id in draft.ids("supersedes") or not is_later(m, draft)]


def _rejection(caller: Caller, item: InboxItem) -> list[Change]:
    memory = item.memory
    if item.kind == "pending" and memory.state == "current":
        return [caller.store.revision(memory, "Rejection", {"disputed": None})]
    if item.kind in ("correction", "duplicate"):
        # A shared file must say nothing of a personal one.
        keeper, other = sorted([memory, item.others[0]], key=lambda m: m.vault != PERSONAL)
        return [keeping_apart(caller, keeper, other, "Rejection")]
    return [forgetting(caller, memory, "Rejection")]


def _confirming(caller: Caller, memory: Memory) -> Change:
    return caller.store.revision(memory, "Confirmation", confirmation(caller, memory))
