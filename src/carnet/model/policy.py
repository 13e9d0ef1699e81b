"""The memory policy: which writes are stored, which wait for review, and which are refused."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from carnet.model.memory import Memory, known_type
from carnet.text.concerns import UNMERGED, find_concerns, has_conflict_markers

Action = Literal["store", "review", "refuse"]
ACTIONS: tuple[Action, ...] = ("store", "review", "refuse")
"""The policy's actions, from the loosest to the strictest."""

_RULE_VALUES = {"scope": ("global", "project", "module"), "by": ("agent", "human")}


@dataclass(frozen=True)
class Rule:
    """A policy rule, which applies to writes that match all of the conditions that it sets."""

    action: Action
    type: str | None = None
    scope: str | None = None
    by: str | None = None

    def __str__(self) -> str:
        named = [f"{name} {getattr(self, name)}" for name in ("type", "scope", "by")]
        return ", ".join(part for part in named if not part.endswith(" None")) or "every write"


@dataclass(frozen=True)
class Verdict:
    action: Action
    reason: str = ""


@dataclass(frozen=True)
class Policy:
    sensitive: Action = "review"
    instructions: Action = "review"
    shared_writes: Action = "review"
    temporary_days: int = 7
    rules: tuple[Rule, ...] = ()

    def amended(self, table: dict[str, Any]) -> "Policy":
        """Return a copy with a `[policy]` table applied. Raise ValueError for a bad setting."""
        changes: dict[str, Any] = {}
        for name, value in _lowered(table, [setting.name for setting in fields(self)]).items():
            if name == "rules":
                if not isinstance(value, list):
                    raise ValueError("rules must be written as [[policy.rules]]")
                changes[name] = self.rules + tuple(map(_rule, value))
            elif name == "temporary_days":
                if type(value) is not int or not 1 <= value <= 3650:
                    raise ValueError("temporary_days must be a number from 1 to 3650")
                changes[name] = value
            else:
                changes[name] = _one_of(name, value, ACTIONS)
        return replace(self, **changes)

    def tightened(self, table: dict[str, Any]) -> "Policy":
        """Return a copy with a vault's stricter settings applied. A vault cannot loosen any."""
        wanted = self.amended(table)
        return Policy(
            max(self.sensitive, wanted.sensitive, key=ACTIONS.index),
            max(self.instructions, wanted.instructions, key=ACTIONS.index),
            max(self.shared_writes, wanted.shared_writes, key=ACTIONS.index),
            min(self.temporary_days, wanted.temporary_days),
            wanted.rules,
        )

    def judge(self, memory: Memory, *, human: bool, shared: bool) -> Verdict:
        """Return the strictest verdict that applies to writing this memory."""
        by = "human" if human else "agent"
        verdicts = [Verdict("store")]
        if shared and not human:
            verdicts.append(Verdict(self.shared_writes, "An agent wrote it to a shared vault."))
        verdicts += [
            Verdict(getattr(self, concern.rule), concern.reason)
            for concern in find_concerns(wording(memory))
        ]
        if has_conflict_markers(memory.body):
            verdicts.append(Verdict("review", UNMERGED))
        verdicts += [
            Verdict(rule.action, f"The policy says so for {rule}.")
            for rule in self.rules
            if rule.type in (None, memory.type.casefold())
            and rule.scope in (None, memory.scope.kind)
            and rule.by in (None, by)
        ]
        return max(verdicts, key=lambda verdict: ACTIONS.index(verdict.action))


def wording(memory: Memory) -> str:
    """Return all the text that a memory's author wrote: its body, labels and key."""
    labels = [memory.text("title"), memory.text("description"), *memory.tags, *memory.sources]
    return "\n".join([memory.body, *labels, *memory.contains, *memory.errors, memory.text("key")])


def _rule(table: object) -> Rule:
    given = _lowered(table, [setting.name for setting in fields(Rule)])
    limits = {
        name: _one_of(name, given[name], allowed)
        for name, allowed in _RULE_VALUES.items()
        if name in given
    }
    type = known_type(str(given["type"])).casefold() if "type" in given else None
    return Rule(_one_of("action", given.get("action"), ACTIONS), type, **limits)


def _lowered(table: object, known: list[str]) -> dict[str, Any]:
    """Normalise a table's keys. Reject unknown ones: a typo would silently protect nothing."""
    if not isinstance(table, dict):
        raise ValueError("each rule must be a table")
    lowered = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if unknown := sorted(lowered.keys() - set(known)):
        raise ValueError(f"{unknown[0]} is not one of {', '.join(known)}")
    return lowered


def _one_of(name: str, value: object, allowed: tuple[str, ...]) -> Any:
    if (word := str(value).strip().lower()) not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}")
    return word
