"""Applying the policy to a write, and protecting what a person has verified from agents."""

from dataclasses import replace

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.text.frontmatter import Fields


def objection(caller: Caller, memory: Memory) -> str | None:
    """Return why a write must wait for review, or None. Raise if the policy refuses it."""
    policy = caller.store.policy(memory.vault)
    verdict = policy.judge(memory, human=caller.is_human, shared=memory.vault != PERSONAL)
    if verdict.action == "refuse":
        raise CarnetError("policy", f"Refused. {verdict.reason} See `carnet policy`.")
    return verdict.reason if verdict.action == "review" else None


def protection(caller: Caller, memory: Memory) -> str | None:
    """Return why the caller may only propose to replace or forget a memory, or None."""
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
    """Return the memory, as a draft if the policy requires a review."""
    reason = objection(caller, memory)
    if not reason or memory.state == "draft":
        return memory
    return replace(memory, fields=memory.fields | draft_fields(reason))
