"""Retrieving the memories and actions that bear on a request."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from carnet.broker.query.actions import (
    Offer,
    Target,
    fits,
    forbidden_in,
    named_in,
    offers_in,
    targets_of,
)
from carnet.memory.recall import MAX_QUERY_BYTES, recall, record_shown
from carnet.memory.requests import Recall
from carnet.model.memory import title_of
from carnet.model.results import Entry
from carnet.projects.caller import Caller
from carnet.store.index import action_vectors
from carnet.store.index.action_vectors import Embedded
from carnet.store.index.database import Database
from carnet.text.plain import checked_text, masked
from carnet.text.private import without_private

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_QUESTION = re.compile(
    r"(?!(?:can|could|would|will) you\b|please\b|do (?:an?|the)\b|have (?!we|i|you))"
    r"(?:(?:wh(?:at|o|om|ose|en|ere|y|ich)|how|is|are|was|were|do|does|did|has|have|should"
    r"|explain|tell me (?:about|how|why))\b|.*[?？]$)",
    re.IGNORECASE | re.DOTALL,
)
_CLAUSE_END = re.compile(
    r"[:,.](?!\w)| [-\u2013\u2014(]| (?:first )?(?:call|run|use|invoke) (?=`|\S+[._]\w)"
)
_CLAUSE_BREAK = re.compile(r"(?<=[.;!])\s|\n|,? (?:and|but|or|then) (?=if |unless |otherwise )")
_CONDITION = re.compile(
    r"\b(?:if|unless|otherwise|in case|should (?:it|that|this)|on failure)\b"
    r"|^\W*(?:to )?(?:undo|revert|roll ?back)\b",
    re.IGNORECASE,
)
_MEMORIES = 6
_PROCEDURES = 4
_BUDGET = 4000
_EMBEDDING_SECONDS = 4
_NOT_TO_FOLLOW = {"outdated", "overridden"}


@dataclass(frozen=True)
class Recollection:
    entry: Entry
    names: list[Offer] = field(default_factory=list)
    """The actions that the memory names, if it is a procedure in force."""
    purposes: list[str] = field(default_factory=list)
    """What the procedure says it is for: its opening clause, its title and its `find_by`."""


@dataclass(frozen=True)
class Evidence:
    """The memories and actions found for a request. It stays usable after the store is released."""

    request: str
    memories: list[Recollection]
    actions: list[tuple[Offer, float]]
    """The matching actions with their scores, best first."""
    offers: list[Offer]
    notes: list[str]


def gather(caller: Caller, request: str) -> Evidence:
    given = checked_text(without_private(request), "request", MAX_QUERY_BYTES)
    request = masked(given)
    recalled = recall(caller, Recall(query=request, limit=_MEMORIES, budget=_BUDGET))
    entries, notes = recalled.results, list(recalled.notes)
    if request != given:
        notes.insert(0, "The request holds what looks like a secret, and was read only up to it.")
    if recalled.status == "ambiguous":
        notes.insert(0, "Several things fit that name. Say which one you mean.")
    if offers := offers_in(caller.store):
        asked = Recall(query=request, limit=_PROCEDURES, budget=_BUDGET, type="procedure")
        known = {entry.id for entry in entries}
        entries = entries + [e for e in recall(caller, asked).results if e.id not in known]
    record_shown(caller, "query", entries)

    memories = [_recollection(caller, entry, offers) for entry in entries]
    targets = targets_of(offers)
    embedded: Embedded = {}
    if embedder := caller.store.embedder():
        index, paired = caller.store.database, list(zip(offers, targets, strict=True))
        for part in index.parts:
            of_part = [target for offer, target in paired if index.part(offer.vault) is part]
            embedded |= _embedded(part, embedder, request, of_part)
        if left := sum(not embedded.keys() >= set(target) for target in targets):
            caller.store.on_change()
            notes.append(
                f"{left:,} new actions were matched by keyword only. `carnet reindex` embeds them."
            )
    found, asks = fits(request, targets, embedder, embedded), is_question(request)
    forbidden = forbidden_in(request, offers)
    actions = [
        (offer, fit + offer.prior(asks))
        for offer, fit in zip(offers, found, strict=True)
        if fit > 0 and offer.label not in forbidden
    ]
    return Evidence(request, memories, sorted(actions, key=lambda pair: -pair[1]), offers, notes)


def is_question(request: str) -> bool:
    return bool(_QUESTION.match(request))


def _embedded(
    index: Database, embedder: "Embedder", request: str, targets: list[Target]
) -> Embedded:
    """The actions' embeddings. New ones take milliseconds each, so keyword matches go first."""
    known = action_vectors.keep_only(index, {text for own in targets for text in own})
    if not (new := [target for target in targets if not known.keys() >= set(target)]):
        return known
    ranked = sorted(zip(fits(request, new, None, {}), new, strict=True), reverse=True)
    texts = dict.fromkeys(text for _, target in ranked for text in target if text not in known)
    return known | action_vectors.embed(index, embedder, texts, _EMBEDDING_SECONDS)


def _recollection(caller: Caller, entry: Entry, offers: list[Offer]) -> Recollection:
    if entry.type != "procedure" or _NOT_TO_FOLLOW & set(entry.flags):
        return Recollection(entry)
    memory = caller.find(entry.id)
    openings = [_CLAUSE_END.split(text)[0] for text in (memory.title, title_of(memory.content))]
    # A rollback, or anything else that is done only in some cases, is for the caller to decide.
    purpose, *rest = _CLAUSE_BREAK.split(memory.content)
    always = [purpose, *(part for part in rest if not _CONDITION.search(part))]
    return Recollection(entry, named_in("\n".join(always), offers), [*openings, *memory.find_by])
