"""The ltm client's push, list, pull and delete, on the same handoffs that agents resume."""

from dataclasses import replace

from carnet.errors import CarnetError
from carnet.handoff.packet import Packet
from carnet.handoff.results import HandedOff, PacketList, Resumed
from carnet.handoff.resume import describe, packet_id, packet_of
from carnet.handoff.write import hand_off
from carnet.memory.writes import forgetting, protection
from carnet.model.fields import as_text
from carnet.model.memory import Memory, time_of
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.text.dates import format_time, sortable


def push(caller: Caller, packet: Packet, vault: str) -> HandedOff:
    for earlier in (h for h in caller.store.files.handoffs(None) if h.vault == vault):
        if packet_id(earlier) == packet["id"]:
            if not caller.store.is_own(earlier):
                raise CarnetError("taken", "Someone else's packet has that id. Use a new one.")
            if project := earlier.scope.project:
                caller = replace(caller, project=caller.project_of(project))
    return hand_off(caller, packet, vault=vault)


def listing(caller: Caller, vault: str, limit: int) -> PacketList:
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


def pull(caller: Caller, id: str) -> Resumed:
    handoff = _with_id(caller, id)[0]
    caller.store.audit.record(caller.actor, "resume", [handoff.id], handoff.vault)
    packet, about = packet_of(handoff), describe(caller, handoff, handoff.state)
    return Resumed(status="ok", packet=packet, briefing="", candidates=[about])


def remove(caller: Caller, id: str) -> Changed:
    store = caller.store
    with store.writing():
        found = _with_id(caller, id)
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


def _with_id(caller: Caller, id: str) -> list[Memory]:
    """Return the handoffs with a packet id: the caller's own first, then the latest stored."""
    if found := [handoff for handoff in _visible(caller) if packet_id(handoff) == id]:
        return sorted(found, key=caller.store.is_own, reverse=True)
    raise CarnetError("not_found", "You have no packet with that id.")
