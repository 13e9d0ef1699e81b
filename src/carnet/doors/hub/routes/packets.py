"""The ltm client's routes for packets, over the same handoffs that agents resume."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from carnet.domain.dates import format_time, sortable
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory, as_text, time_of
from carnet.doors.hub.memory import Hosted
from carnet.doors.hub.routes.api import Call, route
from carnet.errors import CarnetError
from carnet.features.handoff.resume import packet_id, packet_of
from carnet.features.handoff.write import hand_off
from carnet.features.lifecycle.forget import forgetting
from carnet.features.projects.caller import Caller

T = TypeVar("T")

_REQUIRED = ("ltm_version", "id", "created_at", "goal", "next_step")
_MOST_LISTED = 500


@route("POST", "/v1/packets", 201)
def push(call: Call) -> dict[str, Any]:
    vault, packet = call.access.writable(call["team"] or PERSONAL).name, call.body
    if missing := [name for name in _REQUIRED if packet.get(name) is None]:
        raise CarnetError("invalid", f"The packet has no {', '.join(missing)}.")

    def store(caller: Caller) -> str:
        for earlier in (h for h in caller.store.files.handoffs(None) if h.vault == vault):
            if packet_id(earlier) == packet["id"]:
                if not call.access.wrote(earlier):
                    raise CarnetError("taken", "Someone else's packet has that id. Use a new one.")
                if project := earlier.scope.project:
                    caller = replace(caller, project=caller.project_of(project))
        return hand_off(caller, packet, vault=vault, allow_unredacted=False).id

    try:
        return {"id": _run(call, store)}
    except CarnetError as error:
        if error.code != "too_large":
            raise
        # To this client, a packet that is too large is an invalid one.
        raise CarnetError("invalid", error.message) from None


@route("GET", "/v1/packets")
def listing(call: Call) -> dict[str, Any]:
    vault = call.access.place(call["team"] or PERSONAL).name
    limit = call["limit"].isdecimal() and min(int(call["limit"][:6]), _MOST_LISTED)
    found = _run(call, lambda caller: [h for h in _visible(call, caller) if h.vault == vault])
    dated = [(time_of(packet_of(h).get("created_at")) or h.date, h) for h in found]
    dated.sort(key=lambda pair: sortable(pair[0]) or "", reverse=True)
    return {
        "packets": [
            {
                "id": packet_id(handoff),
                "created_at": created and format_time(created),
                "goal": as_text(packet_of(handoff).get("goal")),
            }
            for created, handoff in dated[: limit or 50]
        ]
    }


@route("GET", "/v1/packets/{id:path}")
def pull(call: Call) -> dict[str, Any]:
    def read(caller: Caller) -> dict[str, Any]:
        handoff = _with_id(call, caller)[0]
        caller.store.audit.record(caller.actor, "resume", [handoff.id], handoff.vault)
        return packet_of(handoff)

    return _run(call, read)


@route("DELETE", "/v1/packets/{id:path}")
def remove(call: Call) -> None:
    access = call.access

    def forget(caller: Caller) -> None:
        with caller.store.writing():
            found = _with_id(call, caller)
            own = [h for h in found if access.wrote(h)] or [
                h for h in found if access.places[h.vault].role == "owner"
            ]
            if not own:
                raise CarnetError("forbidden", "Only its author or an owner can delete a packet.")
            # One id can be in several vaults. Sharing a packet and then deleting it removes both.
            writable = [h for h in own if access.may_write(access.places[h.vault])] or own
            caller.store.save([forgetting(caller, handoff) for handoff in writable], caller.actor)

    _run(call, forget)


def _run(call: Call, work: Callable[[Caller], T]) -> T:
    return Hosted(call.replica, call.access, call.access.holder)._run(work)


def _visible(call: Call, caller: Caller) -> list[Memory]:
    """One that awaits review is shown only to its author."""
    return [
        handoff
        for handoff in caller.store.files.handoffs(None)
        if handoff.state != "forgotten" and (handoff.state != "draft" or call.access.wrote(handoff))
    ]


def _with_id(call: Call, caller: Caller) -> list[Memory]:
    """The caller's own first, and of those the one that was stored last."""
    if found := [h for h in _visible(call, caller) if packet_id(h) == call["id"]]:
        return sorted(found, key=call.access.wrote, reverse=True)
    raise CarnetError("not_found", "You have no packet with that id.")
