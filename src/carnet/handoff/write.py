"""Storing, closing and removing handoffs, and the ltm client's push, list, pull and delete."""

from dataclasses import replace

from carnet.errors import CarnetError
from carnet.handoff.briefing import lessons, local_work_fields, local_work_warning, markdown
from carnet.handoff.packet import Packet, split_lasting, validated_packet, without_private_parts
from carnet.handoff.results import HandedOff, PacketList, Resumed
from carnet.handoff.resume import (
    clear_resumed,
    describe,
    find_handoff,
    open_handoffs,
    packet_id,
    packet_of,
    resumed_ids,
)
from carnet.memory.compose import Placement, compose
from carnet.memory.consolidate import consolidate
from carnet.memory.requests import Remember
from carnet.memory.writes import creation, draft_fields, forgetting, objection, protection
from carnet.model.fields import as_text
from carnet.model.layout import HANDOFFS, PERSONAL
from carnet.model.memory import Memory, time_of, title_of
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store.changes import Change
from carnet.text.dates import format_time, now, sortable
from carnet.text.ids import derived_id
from carnet.text.plain import clip, digest, one_line
from carnet.text.private import LEFT_OUT

_LINKS = ("follows", "replaces")
_MAX_NAMED = 3
_PENDING_REASON = "It was drawn from a handoff that awaits review, and is settled with it."


def hand_off(
    caller: Caller, packet: Packet, *, vault: str | None = None, allow_unredacted: bool = False
) -> HandedOff:
    """Store a Core Memory Packet. It needs only a `goal` and a `next_step`."""
    store, repository = caller.store, caller.repository
    if allow_unredacted:
        caller.origin.require_person("let absolute paths and public keys through")
    given, packet = packet, without_private_parts(packet)
    left_out = [LEFT_OUT] if packet != given else []
    if caller.origin.first_sent:
        for begun in map(
            packet_of, filter(caller.saved_by_earlier_try, store.files.handoffs(None))
        ):
            if begun.get("goal") == packet.get("goal"):
                # Reusing the id replaces the interrupted handoff, and adds its missing lessons.
                packet = {"id": begun["id"]} | packet
    packet, lasting = split_lasting(packet)
    packet = validated_packet(packet, _project(caller), allow_unredacted=allow_unredacted)
    if not caller.project and (named := packet.get("project", {}).get("name")):
        caller = replace(caller, project=caller.projects.named(named))
    open_before = open_handoffs(caller)
    vault, scope = store.writable(vault or store.default_vault), caller.scope(None, None)
    id, title = derived_id("handoff", packet["id"]), title_of(one_line(packet["goal"]))
    if store.vaults[vault].is_purged(id):
        raise CarnetError("purged", "A handoff with this id was purged. Leave out the id.")
    body = markdown(packet)
    fields = {
        "type": "handoff",
        "id": id,
        "title": title,
        "generated": {"by": caller.actor, "at": format_time(now())},
        "branch": repository and repository.branch(),
        "commit": repository and repository.commit(),
        "where": local_work_fields(caller),
        "packet": packet,
        "body_digest": digest(body),
    }
    placement = Placement(store.files)
    path = placement.path(vault, scope, HANDOFFS, title, id)
    new = Memory(vault, path, id, {name: v for name, v in fields.items() if v}, body)
    held = objection(caller, new)
    learned = _lessons(caller, packet, lessons(lasting), vault, placement)
    embeddings = store.embeddings_for(learned)
    with store.saving():
        earlier = next((m for m in store.files.with_id(id) if m.vault == vault), None)
        # A retry has to go on, since the first attempt may have died before it saved the lessons.
        if earlier and not caller.saved_by_earlier_try(earlier):
            if packet_of(earlier) == packet and earlier.state != "forgotten":
                return _result(caller, earlier, [])
            if held or not caller.same_scope(earlier.scope, scope):
                message = "Another handoff has this packet's id. Leave out the id."
                raise CarnetError("exists", message)
        if earlier and (reason := protection(caller, earlier)):
            raise CarnetError("policy", f"{reason} Leave out the id.")
        resumed = None if earlier else _resumed_parent(caller, new, open_before)
        if earlier:
            links = {name: v for name, v in earlier.fields.items() if name in _LINKS}
            new = replace(new, path=earlier.path, fields=new.fields | links)
        else:
            # Write `follows` even when empty: its absence marks the older handoff format.
            new = replace(new, fields=new.fields | {"follows": [resumed.id] if resumed else []})
        new = replace(new, fields=new.fields | draft_fields(held)) if held else new
        store.save(creation(caller, new, "Handoff"), caller.actor)
        if earlier:
            store.save(_forget_dropped_lessons(caller, earlier, learned), caller.actor)
        kept = []
        for memory in learned:
            plan = consolidate(caller, memory, dated=False)
            # Successive handoffs repeat the same lessons, which must not confirm or revive them.
            known = [
                m for m in store.files.with_text(memory.body) if caller.same_location(memory, m)
            ]
            if memory.is_on("lasting") and not held:
                store.save(_mark_lasting(caller, known), caller.actor)
            if plan.status != "duplicate" and not known:
                waiting = replace(memory, fields=memory.fields | draft_fields(_PENDING_REASON))
                changes = creation(caller, waiting, "Proposal") if held else plan.changes
                store.save(changes, caller.actor, embeddings)
                kept.append(plan.memory.id)
    clear_resumed(caller)
    branch, answer = new.text("branch"), _result(caller, new, kept)
    others = [h for h in open_handoffs(caller) if h.id != id and h.text("branch") == branch]
    about = [] if held else _related_notes(caller, resumed, others)
    return replace(answer, notes=[*about, *left_out, *local_work_warning(new), *answer.notes])


def _resumed_parent(caller: Caller, new: Memory, still_open: list[Memory]) -> Memory | None:
    """Return the open handoff that a new one continues, going by what its author resumed.

    Return None if the new handoff names its own parent, or if there is no single match.
    """
    if packet_of(new).get("parent_id"):
        return None
    ids = resumed_ids(caller)
    # A shared file must say nothing of another vault.
    found = [h for h in still_open if h.id in ids and new.vault in (h.vault, PERSONAL)]
    if len(found) > 1:
        found = [handoff for handoff in found if handoff.title == new.title]
    return found[0] if len(found) == 1 else None


def _related_notes(caller: Caller, resumed: Memory | None, others: list[Memory]) -> list[str]:
    """Return notes that name the resumed handoff and the branch's other open ones."""
    notes = [(resumed, "It continues {}, which you resumed.")] if resumed else []
    notes += [
        (other, "{} is open too. If this continues it, close it.") for other in others[:_MAX_NAMED]
    ]
    caller.store.audit.mention(caller.actor, (handoff.id for handoff, _ in notes))
    return [note.format(f"{packet_id(h)} ({clip(h.title, 60)})") for h, note in notes]


def _mark_lasting(caller: Caller, lessons: list[Memory]) -> list[Change]:
    passing = (m for m in lessons if m.state == "current" and not m.is_on("lasting"))
    mark = {"lasting": True}
    return [caller.store.revision(m, "Update", mark) for m in passing if not protection(caller, m)]


def _forget_dropped_lessons(caller: Caller, earlier: Memory, learned: list[Memory]) -> list[Change]:
    """Return changes that forget the memories drawn from an earlier version of a handoff.

    Only the decisions and dead ends that the new version no longer has are forgotten.
    """
    dropped = {text for _, text in lessons(packet_of(earlier))} - {m.body for m in learned}
    return [
        forgetting(caller, memory)
        for text in dropped
        for memory in caller.store.files.with_text(text)
        if memory.state == "current"
        and memory.sources == [f"handoff:{packet_id(earlier)}"]
        and caller.same_location(memory, earlier)
        and not protection(caller, memory)
    ]


def close(caller: Caller, id: str) -> Changed:
    """Mark a handoff as finished."""
    with caller.store.saving():
        handoff = find_handoff(caller, id)
        # Finishing the user's work is an agent's job, and a closed handoff can still be resumed.
        if handoff.vault != PERSONAL:
            _check_unprotected(caller, handoff)
        mark = {"closed": {"by": caller.actor, "at": format_time(now())}}
        caller.store.save([caller.store.revision(handoff, "Close", mark)], caller.actor)
    return _changed(caller, "closed", handoff)


def remove(caller: Caller, id: str) -> Changed:
    """Forget a handoff. The memories saved from its decisions and dead ends stay."""
    with caller.store.saving():
        handoff = find_handoff(caller, id)
        _check_unprotected(caller, handoff)
        caller.store.save([forgetting(caller, handoff)], caller.actor)
    note = f"`carnet restore {handoff.id}` brings it back, and `forget --purge` erases it."
    return replace(_changed(caller, "removed", handoff), notes=[note])


def _check_unprotected(caller: Caller, handoff: Memory) -> None:
    if reason := protection(caller, handoff):
        raise CarnetError("policy", reason)


def _project(caller: Caller) -> dict[str, str] | None:
    if not caller.project:
        return None
    remote = caller.repository and caller.repository.remote
    ref = {"ref": remote[:256]} if remote and not remote.startswith("file:") else {}
    return {"name": caller.project.name[:128], **ref}


def _lessons(
    caller: Caller, packet: Packet, lasting: list[tuple[str, str]], vault: str, placement: Placement
) -> list[Memory]:
    """Build a memory for each decision and dead end in a packet, unless the policy refuses it.

    As memories they outlast the handoff, and can be corrected.
    """
    memories, task = [], clip(one_line(packet["goal"]), 120)
    for type, text in lessons(packet):
        request = Remember(text=text, type=type, vault=vault, source=f"handoff:{packet['id']}")
        try:
            memory = compose(caller, request, placement)
            marks = {"task": task} | ({"lasting": True} if (type, text) in lasting else {})
            memory = replace(memory, fields=memory.fields | marks)
            objection(caller, memory)
            memories.append(memory)
        except CarnetError as error:
            if error.code != "policy":
                raise
    return memories


def _result(caller: Caller, handoff: Memory, kept: list[str]) -> HandedOff:
    return HandedOff(
        id=packet_id(handoff),
        status="pending" if handoff.state == "draft" else "stored",
        path=caller.store.path_of(handoff),
        project=caller.entry(handoff).project,
        memories=kept,
        notes=[*filter(None, [handoff.text("review")]), *caller.store.notices()],
    )


def _changed(caller: Caller, status: str, handoff: Memory) -> Changed:
    return Changed(status=status, ids=[packet_id(handoff)], paths=[caller.store.path_of(handoff)])


def push_packet(caller: Caller, packet: Packet, vault: str) -> HandedOff:
    for earlier in (h for h in caller.store.files.handoffs(None) if h.vault == vault):
        if packet_id(earlier) == packet["id"]:
            if not caller.store.is_own(earlier):
                raise CarnetError("taken", "Someone else's packet has that id. Use a new one.")
            if project := earlier.scope.project:
                caller = replace(caller, project=caller.project_of(project))
    return hand_off(caller, packet, vault=vault)


def list_packets(caller: Caller, vault: str, limit: int) -> PacketList:
    found = [handoff for handoff in _visible(caller) if handoff.vault == vault]
    dated = [(time_of(packet_of(h).get("created_at")) or h.date, h) for h in found]
    dated.sort(key=lambda pair: sortable(pair[0]) or "", reverse=True)
    return PacketList(
        packets=[
            {
                "id": packet_id(handoff),
                "created_at": format_time(created) if created else None,
                "goal": as_text(packet_of(handoff).get("goal")),
            }
            for created, handoff in dated[:limit]
        ]
    )


def pull_packet(caller: Caller, id: str) -> Resumed:
    handoff = _with_packet_id(caller, id)[0]
    caller.store.audit.record(caller.actor, "resume", [handoff.id], handoff.vault)
    packet, about = packet_of(handoff), describe(caller, handoff, handoff.state)
    return Resumed(status="ok", packet=packet, briefing="", candidates=[about])


def remove_packet(caller: Caller, id: str) -> Changed:
    store = caller.store
    with store.writing():
        found = _with_packet_id(caller, id)
        own = [h for h in found if store.is_own(h)] or [
            h for h in found if store.may_administer(h.vault)
        ]
        if not own:
            raise CarnetError("forbidden", "Only its author or an owner can delete a packet.")
        # One id can be in several vaults. Sharing a packet and then deleting it removes both.
        writable = [h for h in own if not store.config.vaults[h.vault].read_only] or own
        for handoff in writable:
            if handoff.state != "draft" and (reason := protection(caller, handoff)):
                raise CarnetError("forbidden", reason)
        store.save([forgetting(caller, handoff) for handoff in writable], caller.actor)
    return Changed(status="removed", ids=[id], paths=[])


def _visible(caller: Caller) -> list[Memory]:
    """Return the handoffs that are not forgotten. A draft is visible only to its author."""
    return [
        handoff
        for handoff in caller.store.files.handoffs(None)
        if handoff.state != "forgotten"
        and (handoff.state != "draft" or caller.store.is_own(handoff))
    ]


def _with_packet_id(caller: Caller, id: str) -> list[Memory]:
    """Return the handoffs with a packet id: the caller's own first, then the latest stored."""
    if found := [handoff for handoff in _visible(caller) if packet_id(handoff) == id]:
        return sorted(found, key=caller.store.is_own, reverse=True)
    raise CarnetError("not_found", "You have no packet with that id.")
