"""Rules that the user has stated in several sessions, as proposals for review.

A proposal is not stored in any vault until it is approved.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from carnet.conversations.places import Exclusions, seen_from
from carnet.conversations.reading import cited_sources, source_of
from carnet.conversations.scrubbing import open_archive
from carnet.errors import CarnetError
from carnet.memory.compose import Placement, compose
from carnet.memory.requests import Remember
from carnet.memory.writes import objection
from carnet.model.memory import Memory
from carnet.model.sameness import is_same_rule, rule_terms
from carnet.projects.caller import Caller
from carnet.store.archive import reading, writing
from carnet.store.archive.database import Archive
from carnet.store.archive.embedding import use_model
from carnet.store.archive.reading import Place, StoredPassage
from carnet.store.index.search import similarity_of
from carnet.store.index.sections import StoredEmbedding, embed
from carnet.store.store import Store
from carnet.text.ids import derived_id
from carnet.text.plain import digest
from carnet.text.prose import own_words
from carnet.text.statements import instructions_in, is_personal, names_project

_SCANNED_AT_ONCE = 200
_MOST_STATEMENTS = 1500
_MOST_PROPOSALS = 20
_MOST_SOURCES = 5


@dataclass(frozen=True)
class _Statement:
    n: int
    said: StoredPassage
    text: str
    type: str
    vector: bytes | None

    @cached_property
    def subject(self) -> frozenset[str]:
        return rule_terms(self.text)


@dataclass(frozen=True)
class RepeatedRule:
    """A rule that the user stated in several sessions, and the request that would store it."""

    id: str
    request: Remember
    place: Place
    sessions: int
    keys: list[int]
    """Hashes of the user's statements, saved on rejection so the rule is not proposed again."""


def note_statements(store: Store, seconds: float) -> bool:
    """Scan newly archived user messages for rules, and record them in the `statements` table.

    Stop after about `seconds`, and return whether any messages may be left.
    """
    archive, deadline = store.archive, time.monotonic() + seconds
    while time.monotonic() < deadline:
        [(reached, epoch)] = archive.rows("SELECT scanned_for_statements, epoch FROM totals")
        new = "p.n > ? AND kind = 'user' ORDER BY p.n LIMIT ?"
        if not (found := reading.where(archive, new, (reached, _SCANNED_AT_ONCE))):
            return False
        turns = reading.whole_turns(found)
        # A full batch may cut its last turn short. No single turn fills a batch.
        is_full = len(found) == _SCANNED_AT_ONCE
        turns, last = (turns[:-1], turns[-1].n - 1) if is_full else (turns, found[-1].n)
        rows = [(turn.n, *own) for turn in turns for own in instructions_in(own_words(turn.text))]
        with archive.transaction():
            # Save nothing if another process was quicker, or a turn was erased or redacted.
            claim = (
                "UPDATE totals SET scanned_for_statements = ?"
                " WHERE scanned_for_statements = ? AND epoch = ? RETURNING 1"
            )
            if archive.rows(claim, (last, reached, epoch)):
                archive.for_each("INSERT INTO statements VALUES (NULL, ?, ?, ?, NULL)", rows)
    return True


def embed_statements(store: Store, seconds: float) -> bool:
    archive, deadline = store.archive, time.monotonic() + seconds
    sql = "SELECT n, text FROM statements WHERE vector IS NULL ORDER BY n DESC LIMIT 16"
    while (rows := archive.rows(sql)) and (embedder := store.embedder()):
        if time.monotonic() > deadline:
            return True
        use_model(archive, embedder.identity)
        embeddings = embed(embedder, (text for _, text in rows))
        vectors = [(embeddings[text].vector, n, text) for n, text in rows]
        archive.for_each("UPDATE statements SET vector = ? WHERE n = ? AND text = ?", vectors)
    return False


def repeated(caller: Caller, seconds: float) -> list[RepeatedRule]:
    """Return the rules that the user stated in several sessions and that no memory has yet.

    The most often stated come first, each in its latest wording.
    """
    store, archive = caller.store, caller.store.archive
    if not (caller.is_human and store.is_local and open_archive(caller)):
        return []
    note_statements(store, seconds)
    embed_statements(store, seconds)
    places, found = reading.places(archive), list[RepeatedRule]()
    statements = _statements(archive, Exclusions(caller).hidden_conversations())
    groups = [group for group in _grouped(statements, places) if _sessions(group) > 1]
    cited = cited_sources(caller) if groups else set()
    for group in sorted(groups, key=lambda group: -_sessions(group)):
        latest, keys = group[0], [int(digest(f"settled {own.text}")[:14], 16) for own in group]
        sources = list(dict.fromkeys(source_of(own.said) for own in group))
        projects = {places[own.said.place].project for own in group}
        spans_projects = len(projects) > 1 and not names_project(latest.text)
        place = (
            Place("")
            if spans_projects or is_personal(latest.text, latest.type)
            else places[latest.said.place]
        )
        if len(found) == _MOST_PROPOSALS:
            break
        if writing.taken_among(archive, keys) or _is_known(caller, latest, place, cited, sources):
            continue
        said_at = datetime.fromtimestamp(min(latest.said.time, time.time()), UTC)
        request = Remember(
            text=latest.text, type=latest.type, source=sources[:_MOST_SOURCES], date=said_at
        )
        id = derived_id("repeated", group[-1].said.id, group[-1].text)
        found.append(RepeatedRule(id, request, place, _sessions(group), keys))
    return found


def _statements(archive: Archive, hidden: set[int]) -> list[_Statement]:
    """Return the rules found in the user's messages, latest first, except in `hidden` sessions."""
    sql = (
        "SELECT s.n, passage, s.text, type, vector FROM statements AS s CROSS JOIN passages AS p"
        f" ON p.n = passage WHERE conversation NOT {reading.AMONG} ORDER BY s.n DESC LIMIT ?"
    )
    with archive.transaction("DEFERRED"):
        rows = archive.rows(sql, (json.dumps(list(hidden)), _MOST_STATEMENTS))
        said = {own.n: own for own in reading.numbered(archive, {row[1] for row in rows})}
    found = [_Statement(n, said[passage], *rest) for n, passage, *rest in rows]
    return sorted(found, key=lambda own: (own.said.time, own.n), reverse=True)


def _grouped(statements: list[_Statement], places: dict[int, Place]) -> list[list[_Statement]]:
    groups: list[list[_Statement]] = []
    by_term: dict[str, list[int]] = {}
    for own in statements:
        near = sorted({n for term in own.subject for n in by_term.get(term, [])[-40:]})
        # "In this repo" means something different in each project.
        if names_project(own.text):
            near = [
                n
                for n in near
                if places[groups[n][0].said.place].project == places[own.said.place].project
            ]
        same = (
            n
            for n in near
            if is_same_rule(
                own.text, groups[n][0].text, similarity_of(own.vector, groups[n][0].vector)
            )
        )
        if (number := next(same, None)) is not None:
            groups[number].append(own)
            continue
        for term in own.subject:
            by_term.setdefault(term, []).append(len(groups))
        groups.append([own])
    return groups


def _sessions(group: list[_Statement]) -> int:
    return len({own.said.conversation for own in group})


def _is_known(
    caller: Caller, own: _Statement, place: Place, cited: set[str], sources: list[str]
) -> bool:
    store = caller.store
    if store.files.with_text(own.text) or not cited.isdisjoint(sources):
        return True
    embedder = store.embedder()
    stored = StoredEmbedding(embedder.identity, own.vector) if embedder and own.vector else None
    folders = caller.project_of(place.project).folders if place.project else ()
    visibility = replace(caller.visibility(), projects=frozenset(folders))
    close = store.search.neighbours(own.text, visibility, stored, 5)
    return any(is_same_rule(own.text, memory.content[:400], likeness) for memory, likeness in close)


def proposals(caller: Caller) -> list[tuple[RepeatedRule, Caller, Memory]]:
    """Return the rules that the user stated in several sessions, ready for review.

    Each comes with a caller in its project, and the memory that approving it would store.
    """
    found, waiting = [], []
    # A damaged archive must not hold up the memories' own review. `doctor` reports it.
    with suppress(CarnetError):
        waiting = repeated(caller, 1 if caller.store.has_upkeep else 5)
    for said in waiting:
        there = seen_from(caller, said.place)
        try:
            memory = compose(there, said.request, Placement(caller.store.files), said.id)
            objection(there, memory)
        except CarnetError:
            # The policy refuses this memory.
            continue
        found.append((said, there, memory))
    return found
