"""The episodes and passages of past conversations that `recall` adds to its reply."""

import os
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from carnet.clients.registry import client_behind
from carnet.conversations.episodes import cut_for
from carnet.conversations.followed import read_followed
from carnet.conversations.places import filter_for
from carnet.conversations.related import named_in
from carnet.conversations.scrubbing import open_archive
from carnet.conversations.searching import FoundPassage, Search
from carnet.memory.filters import Filter, ParsedQuestion, is_about_history, is_within
from carnet.projects.caller import Caller
from carnet.store.archive import episodes, reading
from carnet.store.archive.embedding import backlog, embed_episodes_for, embed_for, episode_backlog
from carnet.store.archive.reading import ArchiveFilter

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_MOST_RECAPPED = 100
_CUTTING_SECONDS = 3
_EMBEDDING_SECONDS = 5
_MOST_AWAITED_PASSAGES = 300
_MOST_AWAITED_EPISODES = 60
_UNDER_WAY_SECONDS = 1800


def find_passages(
    caller: Caller,
    asked: ParsedQuestion,
    filters: Filter,
    limit: int,
    budget: int,
    *,
    all_projects: bool,
    unasked: bool,
    only_named: bool = False,
) -> tuple[list[FoundPassage], list[str]]:
    """Search past conversations, and return what was found and any notes for the reply.

    `unasked` means that the caller did not ask for conversations, so only confident matches count.
    With `only_named`, only the episodes of a file or a commit that the question asks about do.
    """
    store, archive = caller.store, caller.store.archive
    notes = read_followed(caller)
    if not open_archive(caller):
        return [], [] if unasked else notes
    embedder = store.embedder()
    notes += _catch_up(caller, None if only_named else embedder)
    with archive.transaction("DEFERRED"):
        reach = filter_for(caller, all_projects=all_projects, span=filters.span)
        reach = replace(reach, conversations=_from_source(caller, filters))
        then = replace(reach, span=reach.span.within(asked.span))
        search = Search(caller, embedder, limit, _exchange_under_way(caller))
        if not asked.subject:
            recap = episodes.latest(archive, then, max(limit + 1, _MOST_RECAPPED))
            if asked.wants_decisions:
                recap.sort(key=lambda own: not episodes.has_later_prompts(archive, own))
            return search.listed(recap, budget), notes
        named, rest = named_in(caller, asked.subject, then, limit + 1)
        if is_about_history(rest) and (found := search.listed(named, budget, asked.subject)):
            return found, notes
        if only_named:
            return [], []
        found = search.answers(asked.subject, then, strictly=True) if asked.span else []
        found += search.answers(asked.text, reach, strictly=unasked)
    found = list({own.passage.id: own for own in found}.values())[:limit]
    if not (found or unasked or reach.places is None):
        option = "--all-projects" if caller.origin.is_command else "all_projects"
        notes.append(f"Other projects' conversations were not searched; {option} does that.")
    return found, notes * (bool(found) or not unasked)


def _catch_up(caller: Caller, embedder: "Embedder | None") -> list[str]:
    """Cut and embed what is new, unless that would take long. Return a note if any is left."""
    archive = caller.store.archive
    if cut_for(archive, _CUTTING_SECONDS):
        caller.store.on_conversations()
        return ["Some conversations are not cut into episodes yet. `carnet reindex` finishes them."]
    if not embedder:
        return []
    if episode_backlog(archive, _MOST_AWAITED_EPISODES + 1) <= _MOST_AWAITED_EPISODES:
        embed_episodes_for(archive, embedder, _EMBEDDING_SECONDS)
    is_little = backlog(archive, _MOST_AWAITED_PASSAGES + 1) <= _MOST_AWAITED_PASSAGES
    if not embed_for(archive, embedder, _EMBEDDING_SECONDS * is_little):
        return []
    caller.store.on_conversations()
    return ["Some passages can be found by keywords only as yet. `carnet reindex` finishes them."]


def _from_source(caller: Caller, filters: Filter) -> list[int] | None:
    if filters.source is None:
        return None
    path = os.path.realpath(caller.path(filters.source))
    return [n for n, file in reading.first_files(caller.store.archive) if is_within(file, path)]


def _exchange_under_way(caller: Caller) -> tuple[str, int] | None:
    """Return the conversation id and exchange number that the calling agent is still answering.

    Searches leave that exchange out, since it contains the question and would match best.
    """
    archive, client = caller.store.archive, client_behind(caller.actor)
    for talk in [] if caller.is_human else reading.conversations(archive, ArchiveFilter(), 8):
        is_recent = talk.ended > time.time() - _UNDER_WAY_SECONDS
        if is_recent and client == client_behind(talk.client):
            ending = "conversation = ? ORDER BY position DESC LIMIT 1"
            [last] = reading.where(archive, ending, (talk.n,))
            return None if last.kind == "assistant" else (talk.id, last.exchange)
    return None
