"""Moving memories to another scope, topic or vault, keeping their ids and links."""

from collections.abc import Sequence
from dataclasses import replace

from carnet.errors import CarnetError
from carnet.memory.compose import Placement
from carnet.memory.consolidate import key_holders, outranked
from carnet.memory.forget import changed, find_all, planned
from carnet.memory.lineage import history
from carnet.memory.writes import draft_fields, objection, protection
from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL, Scope, checked_topic, forwarding_note, kind_of, topic_of
from carnet.model.links import relinked
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store.changes import Change
from carnet.store.store import Store
from carnet.store.vault.sync_record import remote_url, shown
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields


def move(
    caller: Caller,
    ids: Sequence[str],
    *,
    scope: str | None = None,
    module: str | None = None,
    topic: str | None = None,
    vault: str | None = None,
    keep_modules: bool = False,
    dry_run: bool = False,
) -> Changed:
    if not (scope or module or vault) and topic is None:
        raise CarnetError("invalid", "Say where to: give a scope, a module, a topic or a vault.")
    with caller.store.writing():
        # Here `--project` names the destination, so it must not restrict the look-up.
        anywhere = replace(caller, origin=replace(caller.origin, only_project=False))
        memories = find_all(anywhere, ids)
        for memory in memories:
            _check(caller, memory, vault)
        to_scope = caller.scope(scope, module) if scope or module else None
        if dry_run:
            return planned(caller, memories)
        # Look each up again: an earlier move may have rewritten its links or moved it too.
        done = []
        for memory in (caller.find(own.id) for own in memories):
            if keep_modules and to_scope and to_scope.project:
                to_scope = Scope(to_scope.project, memory.scope.module)
            done.append(_move(caller, memory, to_scope, topic, vault))
    moved = [own for own in done if own.status != "unchanged"] or done
    return Changed(
        status="pending" if any(own.status == "pending" for own in moved) else moved[0].status,
        ids=[id for own in moved for id in own.ids],
        paths=[path for own in moved for path in own.paths],
        notes=list(dict.fromkeys(note for own in moved for note in own.notes)),
    )


def _check(caller: Caller, memory: Memory, vault: str | None) -> None:
    """Raise if a memory cannot be moved. Run before any move, so a refusal changes nothing."""
    if kind_of(memory.path) != "memory":
        raise CarnetError("invalid", "A handoff cannot be moved. Export it and hand it off again.")
    if reason := protection(caller, memory):
        raise CarnetError("policy", reason)
    for name in (vault or memory.vault, memory.vault):
        caller.store.writable(name)


def _move(
    caller: Caller, memory: Memory, scope: Scope | None, topic: str | None, vault: str | None
) -> Changed:
    store, to_scope = caller.store, memory.scope if scope is None else scope
    to_vault = store.writable(vault or memory.vault)
    to_topic = topic_of(memory.path, memory.id) if topic is None else topic.strip()
    to_topic = checked_topic(to_topic) if topic and to_topic else to_topic
    stays = to_vault == memory.vault and caller.same_scope(memory.scope, to_scope)
    if stays and to_topic == topic_of(memory.path, memory.id):
        return changed(caller, "unchanged", [memory])
    to_scope = memory.scope if stays else to_scope
    # Superseded versions move too, except to another vault, whose readers never saw them.
    versions = [memory, *(history(store.files, memory) if to_vault == memory.vault else ())]
    placement = Placement(store.files)
    paths = {m.path: placement.path(to_vault, to_scope, to_topic, m.title, m.id) for m in versions}
    moved = replace(memory, vault=to_vault, path=paths[memory.path])
    held = None if stays or memory.state != "current" else _objection(caller, moved)
    changes = _changes(store, versions, paths, to_vault, held)
    store.save([*caller.project_changes(to_vault, to_scope), *changes], caller.actor)
    rivals = (old for id in memory.ids("overrides") for old in store.files.with_id(id))
    notes = [
        f"It no longer overrides {old.id}: both hold now. `carnet forget {old.id}` drops that one."
        for old in rivals
        if old.state == "current" and caller.same_scope(old.scope, to_scope)
    ]
    return changed(caller, "pending" if held else "moved", [moved], *filter(None, [held]), *notes)


def _objection(caller: Caller, moved: Memory) -> str | None:
    """Return why a move must wait for a person's review, or None.

    Either the policy requires it, or a person has verified a memory with the same key that the
    moved one would compete with.
    """
    rivals = [*key_holders(caller, moved), *outranked(caller, moved)]
    reasons = (protection(caller, rival) for rival in rivals if rival.is_human_verified)
    return objection(caller, moved) or next(filter(None, reasons), None)


def _changes(
    store: Store, versions: list[Memory], paths: dict[str, str], vault: str, held: str | None
) -> list[Change]:
    """Return a move's changes, new files first, so a crash leaves a copy and never a loss."""
    origin = versions[0].vault

    def body(memory: Memory) -> str:
        # Relative links cannot cross vaults.
        moves = paths if vault == origin else {}
        return relinked(memory.path, memory.body, moves, lambda p: bool(store.files.at(origin, p)))

    additions, removals = [], []
    for memory in versions:
        if (vault, paths[memory.path]) != (origin, memory.path):
            fields = draft_fields(held) if held and memory.state == "current" else {}
            if vault not in (origin, PERSONAL):
                fields |= _without_private(memory)
            change = store.revision(memory, "Move", fields, body(memory))
            additions.append(replace(change, vault=vault, path=paths[memory.path]))
            removals.append(Change(origin, memory.path, None, "Move", memory.id))
    linking = {
        memory.path: memory
        for path in paths
        for memory in store.files.linking_to(path, "path")
        if memory.vault == origin == vault and memory.path not in paths
    }
    repairs = [store.revision(memory, "Update", {}, body(memory)) for memory in linking.values()]
    return additions + repairs + _forwarding(store, versions[0], vault) + removals


def _forwarding(store: Store, memory: Memory, vault: str) -> list[Change]:
    """Add or remove a forwarding note, for the user's machines that lack the target vault."""
    path = forwarding_note(memory.id)
    if vault == memory.vault or (vault == PERSONAL and not store.files.stamps(PERSONAL, path)):
        return []
    url = remote_url(store.vaults[vault])
    fields = {"type": "note", "title": memory.title, "vault": vault, "remote": url and shown(url)}
    text = frontmatter.render({name: value for name, value in fields.items() if value}, "")
    return [
        Change(PERSONAL, path, None if vault == PERSONAL else text, "Move", "a forwarding note")
    ]


def _without_private(memory: Memory) -> Fields:
    """Return fields that strip local paths and personal memories' ids, for a shared vault."""
    shared = [
        e for e in memory.entries("sources") if not as_text(e.get("resource")).startswith("~")
    ]
    sources = {"sources": shared or None} if len(shared) < len(memory.entries("sources")) else {}
    return {
        "related": None,
        "distinct_from": None,
        "may_replace": None,
        "may_be_replaced_by": None,
        "overrides": None,
        "imported_from": None,
        **sources,
    }
