"""What the policy makes of a write, and who may change what a person has vouched for."""

from dataclasses import replace

from carnet.domain.frontmatter import Fields
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller


def objection(caller: Caller, memory: Memory) -> str | None:
    """Why this write has to wait for review, if it has to. Raises if it is refused."""
    policy = caller.store.policy(memory.vault)
    verdict = policy.judge(memory, human=caller.is_human, shared=memory.vault != PERSONAL)
    if verdict.action == "refuse":
        raise CarnetError("policy", f"Refused. {verdict.reason} See `carnet policy`.")
    return verdict.reason if verdict.action == "review" else None


def protection(caller: Caller, memory: Memory) -> str | None:
    """Why this caller can only propose to replace or forget a memory."""
    if caller.is_human:
        return None
    if memory.is_human_verified:
        return f"A person verified {memory.id}, so only a person can overrule it."
    shared_writes = caller.store.policy(memory.vault).shared_writes
    if memory.vault == PERSONAL or shared_writes == "store":
        return None
    if shared_writes == "refuse":
        raise CarnetError("policy", "Refused. Agents may not change this shared vault.")
    return f"{memory.id} is in a shared vault, so a person has to agree."


def draft_fields(reason: str) -> Fields:
    return {"status": "draft", "review": reason}


def screened(caller: Caller, memory: Memory) -> Memory:
    """The memory, as a draft if the policy wants it reviewed."""
    reason = objection(caller, memory)
    if not reason or memory.state == "draft":
        return memory
    return replace(memory, fields=memory.fields | draft_fields(reason))
