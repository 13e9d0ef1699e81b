"""Retrieving the memories and actions that bear on a request."""

import re
from dataclasses import dataclass

from carnet.domain.results import Entry
from carnet.domain.text import checked_text, masked
from carnet.features.projects.caller import Caller
from carnet.features.query.actions import Offer, named_in, offers_in
from carnet.features.query.matching import Target, scores
from carnet.features.recall.answer import MAX_QUERY_BYTES, Query, recall, record_shown

_MEMORIES = 6
_PROCEDURES = 4
_BUDGET = 4000
# Embedding takes some milliseconds an action, so beyond this many, keywords choose which.
_MOST_EMBEDDED = 200
_NOT_TO_FOLLOW = {"outdated", "overridden"}


@dataclass(frozen=True)
class Recollection:
    entry: Entry
    score: float
    names: list[Offer]
    """The actions that it names, if it is a procedure in force."""


@dataclass(frozen=True)
class Evidence:
    """It holds nothing of the store, so it can be used after the store is let go."""

    request: str
    memories: list[Recollection]
    actions: list[tuple[Offer, float]]
    """Best first, and scored on one scale with the memories."""
    offers: list[Offer]
    notes: list[str]


def gather(caller: Caller, request: str) -> Evidence:
    given = checked_text(request, "request", MAX_QUERY_BYTES)
    request = masked(given)
    recalled = recall(caller, Query(query=request, limit=_MEMORIES, budget=_BUDGET))
    entries, notes = recalled.results, list(recalled.notes)
    if request != given:
        notes.insert(0, "The request holds what looks like a secret, and was read only up to it.")
    if recalled.status == "ambiguous":
        notes.insert(0, "Several things fit that name. Say which one you mean.")
    if offers := offers_in(caller.store):
        asked = Query(query=request, limit=_PROCEDURES, budget=_BUDGET, type="procedure")
        known = {entry.id for entry in entries}
        entries = entries + [e for e in recall(caller, asked).results if e.id not in known]
    record_shown(caller, "query", entries)

    likely = offers
    if len(offers) > _MOST_EMBEDDED:
        by_keyword = scores(request, [offer.target for offer in offers], None)
        likely = [offer for offer, _ in _ranked(offers, by_keyword)[:_MOST_EMBEDDED]]
    named = [_steps_of(caller, entry, offers) for entry in entries]
    targets = [*map(_target, entries, named), *(offer.target for offer in likely)]
    found = scores(request, targets, caller.store.embedder())
    memories = list(map(Recollection, entries, found, named))
    return Evidence(request, memories, _ranked(likely, found[len(entries) :]), offers, notes)


def _target(entry: Entry, steps: list[Offer]) -> Target:
    """A procedure tends to open with its occasion, and its steps say more than their names."""
    if entry.type != "procedure":
        return Target(entry.text, entry.text)
    purpose = re.split(r"[:,\n]|\. ", entry.title)[0]
    described = " ".join(f"{offer.action.description[:100]}." for offer in steps)
    return Target(purpose, f"{entry.text} {described}")


def _steps_of(caller: Caller, entry: Entry, offers: list[Offer]) -> list[Offer]:
    if entry.type != "procedure" or _NOT_TO_FOLLOW & set(entry.flags):
        return []
    return named_in(caller.find(entry.id).content, offers)


def _ranked(offers: list[Offer], found: list[float]) -> list[tuple[Offer, float]]:
    return sorted(zip(offers, found, strict=True), key=lambda pair: -pair[1])
