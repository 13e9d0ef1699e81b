"""The data for the review inbox: its items as cards, each with what its answers would do."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

from carnet.curator.runs import to_review
from carnet.dashboard.explore import page_of
from carnet.dashboard.results import Answer, ReviewCard, ReviewCards, ReviewPage, Side
from carnet.memory.decisions import can_replace, losers_to
from carnet.memory.history import find_if_present
from carnet.memory.review import InboxItem, review_items_of, some_review_items, versions
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.store.consent import is_held
from carnet.store.vault.history import machines_of
from carnet.text.plain import masked

_SUSPECTS = 50
_COMPARED = 20
_PAGE = 20
_OF_EACH_KIND = 5
_MOST_PROBLEMS = 20
_FORGET = "It is forgotten, and can be restored."
_KEEP_BOTH = "Both stay, and this is not asked again."


def urgent_items(caller: Caller, depth: int = 1) -> tuple[list[InboxItem], bool]:
    """Return the review items, and whether none was left out. `depth` multiplies search limits."""
    return some_review_items(caller, _SUSPECTS * depth, _COMPARED * depth)


def review_page(caller: Caller, kind: str = "", start: int = 0, depth: int = 1) -> ReviewPage:
    """A page of review items of one kind, or without `kind` the first few of each."""
    found, is_whole = urgent_items(caller, depth)
    of_kind = [item for item in found if item.kind == kind]
    paging, files = page_of(start, _PAGE, len(of_kind)), caller.store.files
    chosen = of_kind[paging.start : paging.start + _PAGE]
    if not kind:
        kinds = groupby(found, lambda item: item.kind)
        chosen = [item for _, own in kinds for item in islice(own, _OF_EACH_KIND)]
    problems, memories = files.problems(), sum(count for _, _, count in files.folders())
    return ReviewPage(
        cards=[card_of(caller, item) for item in chosen],
        counts=dict(Counter(item.kind for item in found)),
        paging=paging,
        is_whole=is_whole,
        compared=_COMPARED * depth * (memories > _COMPARED * depth),
        problems=[(masked(path), what) for _, path, what in problems[:_MOST_PROBLEMS]],
        more_problems=len(problems[_MOST_PROBLEMS:]),
        runs=[] if kind else to_review(caller),
    )


def still_open(caller: Caller, ids: Sequence[str], seen: Sequence[str]) -> ReviewCards:
    """The cards of those of these memories whose questions are still as a page showed them."""
    uses, cards = caller.store.audit.last_uses(), []
    for memory in filter(None, (find_if_present(caller, id) for id in ids)):
        items = review_items_of(caller, memory, uses)
        cards += [card_of(caller, item) for item in items if item.version in seen][:1]
    return ReviewCards(cards=cards)


def card_of(caller: Caller, item: InboxItem) -> ReviewCard:
    memories = [item.memory, *item.others]
    machines = _machines(caller, memories) if item.kind == "conflict" else {}
    return ReviewCard(
        kind=item.kind,
        reason=item.reason,
        sides=[
            Side(entry=caller.entry(own), only_on=own.machine, written_on=machines.get(own.id, ""))
            for own in memories
        ],
        answers=_answers(caller, item),
        versions=list(versions(caller, [item]).values()),
    )


def _machines(caller: Caller, memories: list[Memory]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in {memory.vault for memory in memories}:
        found |= machines_of(caller.store.vaults[name], [m for m in memories if m.vault == name])
    return found


def _answers(caller: Caller, item: InboxItem) -> list[Answer]:
    memory, others = item.memory, item.others
    if item.kind == "conflict":
        is_apart = not all(caller.same_location(memory, other) for other in others)
        fate = "become history, or are forgotten if they are in another vault or scope"
        fate = fate if is_apart else "become its history"
        return [Answer(label="Keep this one", effect=f"The others {fate}.", outcome="chosen")]
    if item.kind == "correction":
        effect, outcome = _replacing(caller, memory, others[0])
        return [
            Answer(label="Replace the older", effect=effect, outcome=outcome),
            Answer(label="Both are true", effect=_KEEP_BOTH, outcome="both"),
        ]
    if item.kind == "duplicate":
        merging = f"{others[0].id} becomes history, and {memory.id} gets its tags and sources."
        return [
            Answer(label="Merge", effect=merging, outcome="merged"),
            Answer(label="They differ", effect=_KEEP_BOTH, outcome="both"),
        ]
    if item.kind in ("stale", "unused", "disputed"):
        keep = "Still true" if item.kind == "stale" else "Keep"
        return [
            Answer(label=keep, effect="It is confirmed in your name.", outcome="confirmed"),
            Answer(label="Forget", effect=_FORGET, outcome="forgotten"),
        ]
    return _for_pending(item)


def _replacing(caller: Caller, newer: Memory, older: Memory) -> tuple[str, str]:
    """What approving a correction does, and the key of the message that says it was done."""
    if caller.same_location(newer, older):
        return f"{older.id} becomes history, and {newer.id} takes its place.", "replaced"
    if can_replace(caller, newer, older):
        return f"Where it applies, {newer.id} overrides {older.id}.", "overridden"
    if older.vault == PERSONAL:
        return f"Your own {older.id} is forgotten, and can be restored.", "forgotten"
    return f"First move {newer.id} to the vault {older.vault}, so its readers see it.", "replaced"


def _for_pending(item: InboxItem) -> list[Answer]:
    memory, others = item.memory, item.others
    if memory.state == "current":
        keep = Answer(
            label="Keep it",
            effect="The request is dropped, and nothing else changes.",
            outcome="kept",
        )
        if others:
            replacing = f"{memory.id} becomes history, and {others[0].id} takes its place."
            return [Answer(label="Replace it", effect=replacing, outcome="replaced"), keep]
        return [Answer(label="Forget it", effect=_FORGET, outcome="forgotten"), keep]
    storing = f"It is stored in the vault {memory.vault}, and agents get it."
    if is_held(memory):
        storing = "Your agents get it from now on."
    elif others:
        losers = [loser.id for loser in losers_to(memory, others)]
        rivals = [other.id for other in others if other.id not in losers]
        storing += f" It replaces {', '.join(losers)}." * bool(losers)
        storing += f" It then conflicts with {', '.join(rivals)}, which is later." * bool(rivals)
    return [
        Answer(label="Approve", effect=storing, outcome="approved"),
        Answer(label="Reject", effect=_FORGET, outcome="forgotten"),
    ]
