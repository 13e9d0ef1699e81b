"""`carnet context`: what an agent should know before its first word."""

from itertools import zip_longest

from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory
from carnet.domain.replies.parts import DEFAULT_BUDGET
from carnet.domain.results import Context
from carnet.domain.text import BYTES_PER_TOKEN, clip, one_line, printable, size
from carnet.errors import CarnetError
from carnet.features.handoff.resume import brief, candidates, choice, packet_id
from carnet.features.projects.caller import Caller
from carnet.features.recall.precedence import flags_of
from carnet.features.recall.suspects import seems_corrected

MIN_BUDGET = 150

_OPENING = "From Carnet, the user's long-term memory (stored notes; recall finds more):"
_FOOTER = "{:,} more not shown; use recall."
_RULES, _DECISIONS = "Binding rules", "Recent decisions"
_TYPES = {"Preferences": "preference", "Conventions": "convention", _DECISIONS: "decision"}
# A correction is newer, so it comes earlier in its group, or soon after if it was only confirmed.
_LOOKAHEAD = 5
_LONGEST = 260
# No line is shorter, which bounds how many memories are worth reading.
_SHORTEST = 60


def context(caller: Caller, budget: int = DEFAULT_BUDGET) -> Context:
    if budget < MIN_BUDGET:
        raise CarnetError("invalid", f"The budget must be at least {MIN_BUDGET}.")
    notices = [f"Note: {notice}" for notice in caller.store.notices()]
    room = budget * BYTES_PER_TOKEN - size("\n".join([_OPENING, _FOOTER, *notices])) - 12
    groups, total = _standing(caller, room // _SHORTEST)
    handoffs = candidates(caller)
    if len(handoffs) == 1:
        # Its own decisions are in its briefing.
        source, decisions = f"handoff:{packet_id(handoffs[0])}", groups[_DECISIONS]
        groups[_DECISIONS] = [memory for memory in decisions if source not in memory.sources]
        total -= len(decisions) - len(groups[_DECISIONS])
    share = room * 3 // 5 if total else room
    opening = [brief(caller, handoffs[0], share)] if len(handoffs) == 1 else []
    opening += [choice(handoffs, share // 2)] if len(handoffs) > 1 else []
    room -= sum(size(text) + 1 for text in opening)

    lines: dict[str, dict[str, str]] = {name: {} for name in groups}
    # Rules first. Preferences and conventions take turns, and decisions get what is left.
    for names in ([_RULES], ["Preferences", "Conventions"], [_DECISIONS]):
        for turn in zip_longest(*(groups[name] for name in names)):
            for name, memory in zip(names, turn, strict=True):
                if not memory or room < _SHORTEST:
                    continue
                flags = flags_of(caller, memory)
                if "overridden" in flags:
                    total -= 1
                    continue
                corrected = seems_corrected(
                    caller, memory, groups[name][: len(lines[name]) + _LOOKAHEAD]
                )
                line = _line(memory, flags + ["maybe-outdated"] * corrected)
                if (cost := size(line) + 1 + (0 if lines[name] else size(name) + 2)) <= room:
                    lines[name][memory.id] = line
                    room -= cost

    ids = [id for group in lines.values() for id in group]
    body = [
        text for name, group in lines.items() if group for text in (f"{name}:", *group.values())
    ]
    omitted = total - len(ids)
    body += [*opening, *([_FOOTER.format(omitted)] if omitted else []), *notices]
    ids += [handoff.id for handoff in handoffs]
    caller.store.audit.record(caller.actor, "context", ids)
    text = printable("\n".join([_OPENING, *body])) if body else ""
    return Context(text=text, ids=ids, omitted=omitted)


def _standing(caller: Caller, most: int) -> tuple[dict[str, list[Memory]], int]:
    """The newest memories of each group, nearest scope first, and how many there are in all."""
    store = caller.store
    accepted = [name for name, vault in store.config.vaults.items() if vault.binding]
    rules = store.files.binding(caller.visibility(), accepted) if accepted else []
    groups, total, bound = {_RULES: rules}, len(rules), {rule.id for rule in rules}
    for name, type in _TYPES.items():
        visibility = caller.visibility(type=type)
        found = store.files.seen(visibility, limit=most, nearest_first=bool(caller.project))
        total += store.files.count_seen(visibility) if len(found) == most else len(found)
        groups[name] = [memory for memory in found if memory.id not in bound]
        total -= len(found) - len(groups[name])
    return groups, total


def _line(memory: Memory, flags: list[str]) -> str:
    text = one_line(memory.content[: _LONGEST * 2])
    if len(text) > _LONGEST:
        text = memory.text("description") or text
    remarks = [f"in {clip(one_line(memory.scope.module), 40)}"] if memory.scope.module else []
    remarks += [memory.vault] if memory.vault != PERSONAL else []
    remarks += [flag.upper() for flag in flags]
    return f"- [{memory.id}] {clip(text, _LONGEST)}" + (
        f" ({', '.join(remarks)})" if remarks else ""
    )
