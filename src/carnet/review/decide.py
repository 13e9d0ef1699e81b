"""Approving, rejecting and confirming."""

from collections.abc import Callable, Sequence

from carnet.errors import CarnetError
from carnet.lifecycle.forget import changed, find_all, forgetting
from carnet.model.memory import Memory
from carnet.project.caller import Caller
from carnet.remember.confirm import confirmation
from carnet.remember.consolidate import is_later, supersession
from carnet.remember.screen import protection
from carnet.results import Changed
from carnet.review.inbox import Matter, matter_of
from carnet.store import Change


def confirm(caller: Caller, ids: Sequence[str]) -> Changed:
    with caller.store.writing():
        memories = find_all(caller, ids)
        for memory in memories:
            if memory.state != "current":
                raise CarnetError("outdated", f"{memory.id} is {memory.state}, not current.")
            if not memory.is_human_verified and (reason := protection(caller, memory)):
                raise CarnetError("policy", reason)
        caller.store.save([_confirming(caller, memory) for memory in memories], caller.actor)
    return changed(caller, "confirmed", memories)


def approve(caller: Caller, ids: Sequence[str]) -> Changed:
    return changed(caller, "approved", _settle(caller, ids, _approval))


def reject(caller: Caller, ids: Sequence[str]) -> Changed:
    return changed(caller, "rejected", _settle(caller, ids, _rejection))


def _settle(
    caller: Caller, ids: Sequence[str], decide: Callable[[Caller, Matter], list[Change]]
) -> list[Memory]:
    if not caller.is_human:
        raise CarnetError("policy", "Only a person can approve or reject. Ask the user.")
    store = caller.store
    uses = store.audit.last_uses()
    store.embed_backlog(5)
    with store.writing():
        memories = find_all(caller, ids)
        for memory in memories:
            if not matter_of(caller, memory, uses):
                raise CarnetError(
                    "not_found", f"Nothing about {memory.id} awaits review. See `carnet review`."
                )
        # One at a time, because settling one matter can change or end the next.
        for memory in memories:
            if matter := matter_of(caller, caller.find(memory.id), uses):
                store.save(decide(caller, matter), caller.actor)
    return memories


def _approval(caller: Caller, matter: Matter) -> list[Change]:
    memory = matter.memory
    if matter.kind == "pending" and memory.state == "draft":
        return _publication(caller, memory, matter.others)
    if matter.kind == "pending" and matter.others:
        return supersession(caller, matter.others[0], [memory], {}, "Approval")
    if matter.kind == "pending":
        if any(proposal.get("replace_with") for proposal in memory.entries("disputed")):
            raise CarnetError("outdated", f"What was to replace {memory.id} is gone. Reject it.")
        return [forgetting(caller, memory)]
    beside = [other for other in matter.others if caller.beside(memory, other)]
    fields = confirmation(caller, memory, beside[0] if matter.kind == "duplicate" else None)
    if matter.kind != "conflict":
        fields |= {"key": beside[0].key} if beside and beside[0].key and not memory.key else {}
    # A rival in another vault or scope cannot be superseded from here.
    apart = [forgetting(caller, other) for other in matter.others if other not in beside]
    return [*supersession(caller, memory, beside, fields, "Approval"), *apart]


def _publication(caller: Caller, draft: Memory, replaced: list[Memory]) -> list[Change]:
    """What was stored while the draft waited may be later than it, and then it is a conflict."""
    named = draft.ids("supersedes")
    losers = [m for m in replaced if m.id in named or not is_later(m, draft)]
    fields = {"status": None, "review": None, "verified": confirmation(caller, draft)["verified"]}
    return supersession(caller, draft, losers, fields, "Approval")


def _rejection(caller: Caller, matter: Matter) -> list[Change]:
    memory = matter.memory
    if matter.kind == "pending" and memory.state == "current":
        return [caller.store.revision(memory, "Rejection", {"disputed": None})]
    if matter.kind in ("correction", "duplicate"):
        apart = {"distinct_from": [*memory.ids("distinct_from"), matter.others[0].id]}
        return [caller.store.revision(memory, "Rejection", apart)]
    return [forgetting(caller, memory, "Rejection")]


def _confirming(caller: Caller, memory: Memory) -> Change:
    return caller.store.revision(memory, "Confirmation", confirmation(caller, memory))
