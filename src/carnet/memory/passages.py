"""The passages of past conversations that `recall` adds to its reply."""

import os
import re
import time
from dataclasses import replace
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from carnet.conversations.adding import archive_files, recent_transcripts
from carnet.conversations.places import filter_for
from carnet.conversations.ranking import Ranked, best_first, changes_first, in_context, remarks
from carnet.conversations.reading import NONE_YET, as_passages
from carnet.conversations.scrubbing import open_archive
from carnet.memory.budget import FoundPassage
from carnet.memory.filters import Filter, ParsedQuestion, is_within
from carnet.projects.caller import Caller
from carnet.store.archive import reading
from carnet.store.archive.database import Archive
from carnet.store.archive.embedding import backlog, embed_for
from carnet.store.archive.reading import ArchiveFilter, StoredPassage
from carnet.store.archive.search import PassageMatch, candidates
from carnet.text.plain import clip, one_line
from carnet.text.prose import sentence_at
from carnet.text.sections import PASSAGE_CHARS
from carnet.text.terms import query_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_MOST_CONVERSATIONS = 30
_MOST_PASSAGES = 400
_RECAP_BYTES = 260
# Shorter than this is "yes", "go on" or "Done".
_SUBSTANTIAL_CHARS = 25
_DECISION = re.compile(
    r"\b(?:decid(?:ed|e to)|decision|agreed|chose|settled on|go(?:ing)? with|went with|stick with"
    r"|let['’]s (?:use|keep|drop|switch)|we(?:['’]ll| will) (?:use|keep|drop)|switch(?:ed|ing)? to"
    r"|from now on)\b",
    re.IGNORECASE,
)

_FRESH_SECONDS = 0.5
_FRESH_BYTES = 8_000_000
_MOST_AWAITED_PASSAGES = 300
_UNDER_WAY_SECONDS = 1800
# This many top passages are reordered by time. The reply's budget seldom holds more.
_COMPARED = 5
# The margin over `strong` that a passage of full length needs to come unasked.
_CLEAR_IF_LONG = 0.15


def recap(
    archive: Archive, reach: ArchiveFilter, limit: int, *, decisions: bool
) -> list[StoredPassage]:
    """Return passages that summarise conversations: first request, last answer, other requests.

    With `decisions`, sentences that state a decision come first.
    """
    during = "conversation = ? AND time >= ? AND time < ? AND kind != 'tool' ORDER BY position"
    ranks, decided = [], []
    for talk in reading.conversations(archive, reach, _MOST_CONVERSATIONS):
        given = (talk.n, *reach.span.seconds, _MOST_PASSAGES)
        ends = (reading.where(archive, f"{during} {way} LIMIT ?", given) for way in ("ASC", "DESC"))
        own = sorted(set(chain.from_iterable(ends)))
        turns = [said for said in own if said.position == said.turn]
        asked, answered = (
            _substantial([s for s in turns if s.kind == k]) for k in ("user", "assistant")
        )
        rest = sorted(asked[1:], key=lambda said: -len(said.text))
        ranks.append([*asked[:1], *answered[-1:], *rest])
        for said in reversed(own) if decisions else ():
            if found := _DECISION.search(said.text):
                decided.append(said._replace(text=sentence_at(said.text, found.start())))
    decided.sort(key=lambda said: said.kind != "user")
    chosen: dict[int, StoredPassage] = {}
    for said in filter(None, chain(decided, *zip_longest(*ranks))):
        chosen.setdefault(said.n, said)
    return [
        s._replace(text=clip(one_line(s.text), _RECAP_BYTES)) for s in list(chosen.values())[:limit]
    ]


def _substantial(turns: list[StoredPassage]) -> list[StoredPassage]:
    return [said for said in turns if len(said.text) >= _SUBSTANTIAL_CHARS] or turns


def find_passages(
    caller: Caller,
    asked: ParsedQuestion,
    filters: Filter,
    limit: int,
    *,
    all_projects: bool,
    unasked: bool,
) -> tuple[list[FoundPassage], list[str]]:
    """Search past conversations, and return the matching passages and any notes for the reply.

    `unasked` means that the caller did not ask for conversations, so only confident matches count.
    """
    store, archive = caller.store, caller.store.archive
    if store.config.conversations.follow:
        files = recent_transcripts(caller, (), everywhere=True)
        archive_files(caller, files, _FRESH_SECONDS, largest=_FRESH_BYTES)
    if not open_archive(caller):
        return [], [] if unasked else [NONE_YET]
    embedder = store.embedder()
    notes = _catch_up(caller, embedder) if embedder else []
    with archive.transaction("DEFERRED"):
        reach = filter_for(caller, all_projects=all_projects, span=filters.span)
        reach = replace(reach, conversations=_from_source(caller, filters))
        then = replace(reach, span=reach.span.within(asked.span))
        under_way = _exchange_under_way(caller)
        if not asked.subject:
            told = recap(archive, then, limit + 1, decisions=asked.wants_decisions)
            passages = as_passages(
                caller,
                [said for said in told if (said.conversation, said.exchange) != under_way][:limit],
            )
            return [FoundPassage(replace(p, partial=p.text.endswith("…"))) for p in passages], notes

        def search(text: str, within: ArchiveFilter, *, strictly: bool) -> list[Ranked]:
            question, found = candidates(archive, text, within, embedder, limit)
            found = [
                heard
                for heard in found
                if (heard.said.conversation, heard.said.exchange) != under_way
            ]
            scored = in_context(question, found)
            ranked = best_first(scored, max(limit, _COMPARED))
            spare = ranked[:_COMPARED] + remarks(scored)
            ranked = [r for r in ranked if _is_sure(r.heard)] if strictly else ranked
            first = changes_first(ranked[:_COMPARED], spare, text)
            return first + ranked[_COMPARED:]

        best = search(asked.subject, then, strictly=True) if asked.span else []
        best += search(asked.text, reach, strictly=unasked)
        answers: dict[int, Ranked] = {}
        for ranked in filter(None, (_answering(archive, ranked) for ranked in best)):
            answers.setdefault(ranked.heard.said.n, ranked)
        best = list(answers.values())[:limit]
        if not (best or unasked or reach.places is None):
            notes.append("Other projects' conversations were not searched; all_projects does that.")
        passages = as_passages(caller, (ranked.heard.said for ranked in best))
    return [
        FoundPassage(replace(p, flags=["weak"] * (not _is_sure(r.heard))), r.focus[2])
        for p, r in zip(passages, best, strict=True)
    ], notes * (bool(best) or not unasked)


def _answering(archive: Archive, ranked: Ranked) -> Ranked | None:
    """If a matched passage only asks the same question, return the reply to it instead.

    Return None if it was asked recently and has no reply yet. Other matches are returned unchanged.
    """
    said = ranked.heard.said
    own = set(query_terms(said.text)) - ranked.weights.keys()
    adds_nothing = len(own) <= 1 and all(map(str.isalpha, own))
    if not (said.kind == "user" and said.text.rstrip('" \n').endswith("?") and adds_nothing):
        return ranked
    if reply := reading.last_reply(archive, said):
        return replace(ranked, heard=ranked.heard._replace(said=reply))
    return None if said.time > time.time() - _UNDER_WAY_SECONDS else ranked


def _is_sure(heard: PassageMatch) -> bool:
    """Whether a passage is a confident match for the question.

    A long passage needs a higher similarity, since it is more often similar by chance.
    """
    length = min(len(heard.said.text) / PASSAGE_CHARS, 1)
    return heard.match.is_clear(_CLEAR_IF_LONG * length)


def _catch_up(caller: Caller, embedder: "Embedder") -> list[str]:
    archive = caller.store.archive
    waiting = backlog(archive, _MOST_AWAITED_PASSAGES + 1)
    if not embed_for(archive, embedder, 5 if waiting <= _MOST_AWAITED_PASSAGES else 0):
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
    archive, client = caller.store.archive, caller.actor.lower()
    for talk in [] if caller.is_human else reading.conversations(archive, ArchiveFilter(), 8):
        is_recent = talk.ended > time.time() - _UNDER_WAY_SECONDS
        if is_recent and client.startswith(talk.client.partition("-")[0]):
            ending = "conversation = ? ORDER BY position DESC LIMIT 1"
            [last] = reading.where(archive, ending, (talk.n,))
            return None if last.kind == "assistant" else (talk.id, last.exchange)
    return None
