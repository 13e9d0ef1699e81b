"""The capabilities that the user has approved, and the flagged texts that agents may read.

Both records are kept outside the vaults, so that no push can forge them.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from carnet.model.memory import Memory
from carnet.model.policy import Policy, wording
from carnet.store.config import Home
from carnet.text.concerns import UNMERGED, find_concerns, has_conflict_markers

APPROVALS = "approvals.json"
HELD = "_held"
"""The index-only field of a memory that awaits review here, whatever status its file has."""

_ADMITTED = "admitted.json"


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def void_approval(home: Home, capability: str, text: str | None) -> None:
    """Cancel a capability's approval if its file's text has changed, even if it is changed back."""
    approvals = home.read_state(APPROVALS)
    if approvals.get(capability, {}).get("digest") not in (None, text and digest_of(text)):
        # Keep the origin, to warn if the same secret is later sent to another one.
        approvals[capability]["digest"] = None
        home.save_state(APPROVALS, json.dumps(approvals, indent=1))


def doubts(memory: Memory, policy: Policy | None) -> dict[str, str]:
    """Return the reasons to keep a memory from agents until it is reviewed.

    Each reason is keyed by the digest of the offending text. `policy` is that of a shared vault,
    whose files anyone with push access may have written.
    """
    if memory.state not in ("current", "outdated"):
        return {}
    found = {digest_of(memory.body): UNMERGED} if has_conflict_markers(memory.body) else {}
    if not policy:
        return found
    texts = [memory.body, re.sub(r"[\W_]+", " ", memory.path), *_strings(memory.fields)]
    concerns = {concern.rule: concern.reason for concern in find_concerns("\n".join(texts))}
    if "instructions" in concerns and policy.instructions != "store":
        culprits = [text for text in texts if _has(text, "instructions")] or ["\n".join(texts)]
        found |= dict.fromkeys(map(digest_of, culprits), concerns["instructions"])
    # A teammate's verification is enough for personal data, which cannot harm its reader.
    is_settled = policy.sensitive == "store" or memory.is_human_verified
    if "sensitive" in concerns and not is_settled and _has(wording(memory), "sensitive"):
        found.setdefault(digest_of(wording(memory)), concerns["sensitive"])
    return found


def held_unless_admitted(home: Home, memory: Memory, found: dict[str, str]) -> Memory:
    """Return the memory as a draft to review, unless a person has allowed all its flagged texts.

    `found` is the result of `doubts`: a reason for each flagged text, by the text's digest.
    """
    admitted = home.read_state(_ADMITTED)
    reason = next((why for digest, why in found.items() if digest not in admitted), None)
    hold = {"status": "draft", "review": reason, HELD: True}
    return replace(memory, fields=memory.fields | hold) if reason else memory


def admit(home: Home, found: dict[str, str], *, withdraw: bool) -> None:
    """Record that a person lets agents read some flagged texts, or `withdraw` that permission.

    `found` is the result of `doubts`, whose keys are the texts' digests.
    """
    if found:
        known = home.read_state(_ADMITTED).keys()
        admitted = known - found.keys() if withdraw else known | found.keys()
        home.save_state(_ADMITTED, json.dumps(dict.fromkeys(sorted(admitted), 1)))


def is_held(memory: Memory) -> bool:
    """Whether a memory has flagged text, and so counts as a draft until a person allows it."""
    return HELD in memory.fields and memory.state == "draft"


def _has(text: str, rule: str) -> bool:
    return any(concern.rule == rule for concern in find_concerns(text))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(part)
