"""The text that an agent's session starts with: rules that always apply, and unfinished work.

Duplicate rules are dropped. In doubt both are kept, since a hidden rule costs more than a repeated
one.
"""

import re
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from carnet.delivery.client_files import LoadedRules
from carnet.delivery.message import (
    LOADED_BY_CLIENT,
    ON_ANOTHER_BRANCH,
    OVER_BUDGET,
    Delivery,
    Line,
    has_short_form,
    heading_of,
    overridden_by,
)
from carnet.handoff.resume import brief, candidates, list_choices
from carnet.memory.precedence import exceptions, winners
from carnet.memory.related import are_kept_apart, closeness, possible_replacements
from carnet.model.card import own_description
from carnet.model.memory import Memory
from carnet.model.results import counted
from carnet.model.sameness import adds_nothing_to
from carnet.model.standing import Standing, is_by_a_person, standing_of
from carnet.projects.caller import Caller
from carnet.projects.settings import how_to_join
from carnet.projects.survey import survey_of
from carnet.store.index import queries as index
from carnet.text.plain import BYTES_PER_TOKEN, printable, size

_LONGEST = 200
_LONGEST_WHOLE = 10_000

_PERSONAL_TYPES = ("preference", "person", "episode")
_ABOUT_THE_USER = re.compile(r"\bI\b(?!/)|(?i:\b(?:me|my|mine|the user)\b)")
# Personal sources: handoffs, and files outside the repository such as Claude Code's memory.
_PERSONAL_SOURCE = re.compile(r"handoff:|[~/]|[A-Za-z]:[\\/]")

_OPENING = "From Carnet, the user's long-term memory (stored notes; recall finds more):"
_FOOTER = "{:,} more not shown; use recall."
_BINDING, _PINNED, _OTHERS = "Binding rules", "Pinned", "For every session"
_PREFERENCES, _CONVENTIONS = "Preferences", "Conventions"
_UNREVIEWED = "Newer notes, not yet reviewed"
_GROUPS = (_BINDING, _PINNED, _PREFERENCES, _CONVENTIONS, _UNREVIEWED, _OTHERS)
# No line is shorter than this.
_SHORTEST = 40
_MOST_READ = 250
_MOST_TOO_LONG = 8
_MOST_TYPES = 4

_places: dict[int, tuple[int, str]] = {}
"""The rank and group of each live `Memory`, by its `id()`, since it cannot be hashed."""


def repeats(caller: Caller, memory: Memory, shown: Memory) -> bool:
    one, other = shown.content, memory.content
    if max(len(one), len(other)) > _LONGEST:
        return False
    # This runs for every pair of rules, so the test that most pairs fail comes first.
    if not adds_nothing_to(one, other, lambda: closeness(caller, memory, shown)):
        return False
    # Under another heading, the same words are about something else.
    is_same_file = memory.is_excerpt and shown.is_excerpt and memory.sources == shown.sources
    return not (is_same_file or are_kept_apart(memory, shown))


def is_shareable(caller: Caller, memory: Memory) -> bool:
    """Whether a memory is in this project, and about it rather than the user or their work."""
    return caller.is_own_project(memory.scope) and not (
        memory.type in _PERSONAL_TYPES
        or memory.machine
        or memory.text("on_branch")
        or _ABOUT_THE_USER.search(f"{memory.content}\n{own_description(memory)}")
        or any(_is_personal(caller, source) for source in memory.sources[:1])
    )


def _is_personal(caller: Caller, source: str) -> bool:
    if not source.startswith("repo:"):
        return bool(_PERSONAL_SOURCE.match(source))
    # A file that is not committed, such as CLAUDE.local.md, is the user's own.
    return source.removeprefix("repo:") not in survey_of(caller).files


@dataclass
class _Selection:
    caller: Caller
    room: int
    shareable: bool
    chosen: dict[str, tuple[str, Memory, str]] = field(default_factory=dict)
    """By memory id: the heading that it goes under, the memory, and its formatted line."""
    in_part: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for passing over a memory, by its id."""

    def add(self, group: str, memory: Memory) -> bool:
        """Add a memory under the heading `group`, preceded by the memories that may replace it.

        Return False if they do not all fit.
        """
        caller = self.caller
        shown = (m for _, m, _ in self.chosen.values())
        *newer, line = Line.of(caller, memory).with_possible_replacements(caller)
        is_authority = group in (_BINDING, _PINNED)
        is_personal = self.shareable and not all(
            is_shareable(caller, each.memory) for each in [*newer, line]
        )
        may_be_dropped = not (is_authority or line.entry.flags)
        reason = "it is personal" if is_personal else _withheld(caller, line)
        if may_be_dropped and (
            same := next((m for m in shown if repeats(caller, memory, m)), None)
        ):
            reason = reason or f"it repeats {same.id}"
        if reason:
            self.skipped[memory.id] = reason
            return True
        # A possible correction must not gain authority from the binding or pinned heading.
        placed = [
            (_own_group(caller, each.memory) if is_authority else group, each)
            for each in newer
            if each.memory.id not in self.chosen
        ]
        placed += [(group, replace(line, is_under_heading=group == heading_of(memory)))]
        texts = [self._text(name, each) for name, each in placed]
        headings = {name for name, _ in placed} - {name for name, _, _ in self.chosen.values()}
        cost = sum(size(text) + 1 for text in texts) + sum(size(name) + 2 for name in headings)
        if cost > self.room:
            return False
        self.room -= cost
        for (name, each), text in zip(placed, texts, strict=True):
            self.chosen[each.memory.id] = name, each.memory, text
            self.in_part += [each.memory.id] * (text != each.brief(_LONGEST_WHOLE))
        return True

    def _text(self, group: str, line: Line) -> str:
        is_wanted_whole = group in (_BINDING, _PINNED) or is_by_a_person(line.memory)
        return line.brief(self.room // 2 if is_wanted_whole else 0)


def _withheld(caller: Caller, line: Line) -> str:
    memory, flags = line.memory, line.entry.flags
    if "overridden" in flags:
        return overridden_by([*exceptions(caller, memory), *winners(caller, memory)])
    return ON_ANOTHER_BRANCH.format(line.entry.branch) if "other-branch" in flags else ""


def at_start(
    caller: Caller,
    budget: int,
    client: str | None = None,
    *,
    with_work: bool = True,
    only: Collection[str] | None = None,
    shareable: bool = False,
    is_loaded: Callable[[Memory], bool] | None = None,
) -> Delivery:
    """Build the text that a session starts with, rules and open handoffs, in `budget` tokens.

    `only` limits it to the memories with those ids, such as ones that arrived after the start.
    `is_loaded` says which rules the reader has anyway: by default, those that `client` loads.
    """
    store, visibility = caller.store, caller.visibility()
    is_loaded = is_loaded or LoadedRules(caller, client).has
    with_work = with_work and not shareable
    is_whole, is_counted = with_work and only is None, only is None and not shareable
    closing = _notices(caller) if is_whole else []
    types = Counter(index.count_types(store.database, visibility) if is_counted else {})
    waiting = store.files.count_seen(visibility, "draft") if is_whole else 0
    frame = [_OPENING, _FOOTER, _summary_of_rest(types, waiting), *closing]
    room = budget * BYTES_PER_TOKEN - size("\n".join(frame)) - 24

    standing, total = _standing(caller)
    wanted = [m for m in standing if not is_loaded(m) and (only is None or m.id in only)]
    wanted = [m for m in wanted if not shareable or is_shareable(caller, m)]
    # The client loads these rules itself, so it would miss their possible replacements.
    in_files = [m for m in standing if is_loaded(m)] if only is None else []
    unreviewed = [
        (_UNREVIEWED, newer) for m in in_files for newer in possible_replacements(caller, m)
    ]
    handoffs = candidates(caller) if with_work else []
    handoffs = handoffs if only is None or any(h.id in only for h in handoffs) else []
    share = room * 3 // 5 if wanted else room
    work = [brief(caller, handoffs[0], share)] if len(handoffs) == 1 else []
    work += [list_choices(handoffs, share // 2)] if len(handoffs) > 1 else []

    selection = _Selection(caller, room - sum(size(text) + 1 for text in work), shareable)
    too_long = 0
    for group, memory in chain(_in_order(caller, wanted), unreviewed):
        if selection.room < _SHORTEST or too_long > _MOST_TOO_LONG:
            break
        can_be_shown = group in (_BINDING, _PINNED, _UNREVIEWED) or has_short_form(memory)
        can_be_shown = can_be_shown or is_by_a_person(memory)
        if memory.id not in selection.chosen and can_be_shown:
            too_long += not selection.add(group, memory)

    chosen = selection.chosen
    done = chosen.keys() | selection.skipped.keys()
    left_out = {m.id: OVER_BUDGET for m in wanted if m.id not in done} | selection.skipped
    left_out |= {m.id: LOADED_BY_CLIENT for m in in_files}
    omitted = sum(m.id not in done for m in wanted) + (total - len(standing)) * is_counted
    counted_above = {m.id: m for m in [*standing, *(m for _, m, _ in chosen.values())]}
    types -= Counter(memory.type.casefold() for memory in counted_above.values())
    if total > len(standing):
        types -= Counter({kind: types[kind] for kind in ("preference", "convention")})
    body: list[str] = []
    why: dict[str, str] = {}
    # A file's lists, and the rules in each, keep their author's order.
    listed = sorted(chosen.items(), key=lambda item: _position(*item[1][:2]))
    theirs = {group for group, memory, _ in chosen.values() if is_by_a_person(memory)}
    first = [name for name in _GROUPS[:-1] if name in {_BINDING, _PINNED, *theirs} - {_UNREVIEWED}]
    for name in dict.fromkeys([*first, *_GROUPS[:-1], *(group for _, (group, _, _) in listed)]):
        lines = {id: text for id, (group, _, text) in listed if group == name}
        body += [f"{name}:", *lines.values()] if lines else []
        why |= dict.fromkeys(lines, name.lower() if name in _GROUPS else "an instruction file")
    body += [*filter(None, [_summary_of_rest(types, waiting)]), *work]
    body += [_FOOTER.format(omitted)] * bool(omitted) + closing
    return Delivery(
        text=printable("\n".join([_OPENING, *body])) if body else "",
        why=why | {handoff.id: "open work" for handoff in handoffs},
        left_out={id: reason for id, reason in left_out.items() if id not in why},
        omitted=omitted,
        in_part=selection.in_part,
        memories=[memory for _, memory, _ in chosen.values()],
    )


def _notices(caller: Caller) -> list[str]:
    return [f"Note: {notice}" for notice in [*caller.store.notices(), *how_to_join(caller)]]


def _standing(caller: Caller) -> tuple[list[Memory], int]:
    """Return the top-ranked of the rules that always apply here, and the count of all of them."""
    store, visibility = caller.store, caller.visibility()
    accepted = [name for name, vault in store.config.vaults.items() if vault.binding]
    rules = store.files.binding(visibility, accepted) if accepted else []
    numbers = index.standing(store.database, visibility, caller.folder, _MOST_READ)
    read = store.files.numbered(numbers)
    found = [read[n] for n in numbers if n in read and read[n].state == "current"]
    everything = list({(m.vault, m.id): m for m in [*rules, *found]}.values())
    unread = index.count_standing(store.database, visibility, caller.folder) - len(numbers)
    return everything, len(everything) + unread


def _in_order(caller: Caller, memories: list[Memory]) -> Iterator[tuple[str, Memory]]:
    """Yield (heading, memory) pairs by rank, alternating between headings of equal rank."""
    ranks: dict[int, dict[str, list[Memory]]] = {}
    for memory in sorted(memories, key=lambda memory: _nearness(caller, memory)):
        rank, group = _place(caller, memory)
        ranks.setdefault(rank, {}).setdefault(group, []).append(memory)
    for _, groups in sorted(ranks.items()):
        for turn in zip_longest(*groups.values()):
            for group, first in zip(groups, turn, strict=True):
                # A memory that overrides this one may be of a type that is not shown by itself.
                holding = [*exceptions(caller, first), *winners(caller, first)] if first else []
                yield from ((group, memory) for memory in [*holding, first] if memory)


def _place(caller: Caller, memory: Memory) -> tuple[int, str]:
    if caller.binds(memory):
        return -1, _BINDING
    # Ranking 250 rules takes a fifth of a start, and the index returns the same objects each time.
    if (key := id(memory)) not in _places:
        _places[key] = _own_place(memory)
        weakref.finalize(memory, _places.pop, key, None)
    return _places[key]


def _own_place(memory: Memory) -> tuple[int, str]:
    if (rank := standing_of(memory)) is None:
        return -1, _BINDING
    if rank == Standing.PINNED:
        return rank, _PINNED
    if heading := heading_of(memory):
        return rank, heading
    return rank, {"preference": _PREFERENCES, "convention": _CONVENTIONS}.get(memory.type, _OTHERS)


def _own_group(caller: Caller, memory: Memory) -> str:
    return _BINDING if caller.binds(memory) else _PINNED if memory.is_on("pinned") else _UNREVIEWED


def _position(group: str, memory: Memory) -> tuple[bool, float]:
    written = None if group in _GROUPS else memory.affirmed
    return group == _OTHERS, written.timestamp() if written else 0


def _nearness(caller: Caller, memory: Memory) -> tuple[float, ...]:
    """Return a sort key for memories: nearest scope first, then most confirmed, then newest.

    Rules imported from one file keep their order.
    """
    scope, when = memory.scope, memory.affirmed.timestamp() if memory.affirmed else 0.0
    age = (-(when // 600), when) if "imported" in memory.fields else (-(when // 600), -when)
    said_again = len(memory.entries("verified"))
    return -len(scope.module or ""), not caller.is_own_project(memory.scope), -said_again, *age


def _summary_of_rest(types: Counter[str], waiting: int) -> str:
    common = types.most_common(_MOST_TYPES)
    parts = [counted(n, kind[:20], "people" if kind == "person" else None) for kind, n in common]
    rest = types.total() - sum(n for _, n in common)
    parts += [counted(rest, "other")] * bool(rest)
    known = [f"Also known, for recall or when they apply: {', '.join(parts)}."] * bool(parts)
    review = [f"Waiting for the user's `carnet review`: {waiting:,}."] * bool(waiting)
    return " ".join(known + review)
