"""Listing and reading conversations, quoting a transcript, and citing a passage as a source."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from carnet.clients.transcripts.files import shortened
from carnet.conversations.followed import read_followed
from carnet.conversations.places import Exclusions, filter_for, name_of
from carnet.conversations.results import (
    Conversation,
    Conversations,
    Passage,
    Transcript,
    passage_block,
)
from carnet.conversations.scrubbing import open_archive
from carnet.errors import CarnetError
from carnet.model.results import PAGE_BYTES, counted
from carnet.projects.caller import Caller
from carnet.store.archive import reading
from carnet.store.archive.reading import ArchiveFilter, StoredConversation, StoredPassage
from carnet.store.archive.writing import sources
from carnet.system.environment import local_now, time_zone
from carnet.text.dates import When, span_between
from carnet.text.ids import typed_id
from carnet.text.plain import clip, masked, one_line, size
from carnet.text.sections import read_passage_id

_TITLE_BYTES = 100
_MOST_ON_A_PAGE = 200

_SOURCE_CHARS = 250


_CITATION = re.compile(r"(?P<file>.+?)(?P<at>(?P<chat>#[^#/]+)?:(?P<number>\d{1,9}))")


def list_conversations(
    caller: Caller,
    *,
    all_projects: bool = False,
    since: When = None,
    until: When = None,
    limit: int | None = None,
    start: int = 0,
) -> Conversations:
    """This project's conversations, the latest first."""
    archive, span = caller.store.archive, span_between(since, until, local_now())
    notes = read_followed(caller)
    if not open_archive(caller):
        return Conversations(conversations=[], omitted=0, notes=notes)
    with archive.transaction("DEFERRED"):
        within = filter_for(caller, all_projects=all_projects, span=span)
        found = reading.conversations(archive, within, min(limit or -1, 2**31), start)
        count = reading.count_conversations(archive, within)
        others = reading.count_conversations(archive, replace(within, places=None)) - count
        faulty = [source.problem for source in sources(archive).values() if source.problem]
        notes += [f"Other projects have {others:,} more; use --all-projects."] * bool(others)
        if faulty:
            files = counted(len(faulty), "transcript")
            notes.append(f"{files} could not be read in full, such as {faulty[-1]}")
        omitted = max(count - start - len(found), 0)
        return Conversations(conversations=described(caller, found), omitted=omitted, notes=notes)


def show(caller: Caller, id: str, start: int = 0, limit: int | None = None) -> Transcript:
    """Return a conversation's turns: all, or those in about `limit` passages from `start`."""
    conversation, archive = find_conversation(caller, id), caller.store.archive
    found = reading.passages_of(archive, conversation, start, min(limit or -1, 2**31))
    if found and limit:
        found += [p for p in turn_at(caller, conversation, found[-1].position) if p.n > found[-1].n]
    return _transcript(caller, conversation, found)


def page_around(caller: Caller, id: str, cursor: int | None) -> Transcript:
    """Return one page of a conversation, from the position `cursor`.

    Without a cursor, start a little before the passage that `id` names, or at the beginning.
    """
    conversation, archive = find_conversation(caller, id), caller.store.archive
    position = (read_passage_id(id) or ("", None))[1]
    first = max((position or 0) - 3, 0) if cursor is None else cursor
    if cursor is None and position is not None:
        turn_at(caller, conversation, position)
    found = reading.passages_of(archive, conversation, first, _MOST_ON_A_PAGE)
    costs = [size(passage_block(passage)) + 1 for passage in as_passages(caller, found)]
    lead = sum(said.position < (position or 0) for said in found) if cursor is None else 0
    while lead and sum(costs[:lead]) > PAGE_BYTES / 3:
        found, costs, lead = found[1:], costs[1:], lead - 1
    while len(found) > lead + 1 and sum(costs) > PAGE_BYTES - 300:
        found, costs = found[:-1], costs[:-1]
    return _transcript(caller, conversation, found)


def find_conversation(
    caller: Caller, reference: str, *, even_excluded: bool = False
) -> StoredConversation:
    """Find a conversation by its id, a prefix of its id, or the id of one of its passages."""
    archive, prefix = caller.store.archive, typed_id(reference[:40]).partition("#")[0]
    is_prefix = prefix.isascii() and prefix.isalnum()
    found = (
        reading.conversations_with_prefix(archive, prefix)
        if is_prefix and open_archive(caller)
        else []
    )
    hidden = Exclusions(caller).hidden_conversations() if found and not even_excluded else set()
    found = [conversation for conversation in found if conversation.n not in hidden]
    if len(found) > 1:
        ids = ", ".join(conversation.id for conversation in found)
        raise CarnetError("ambiguous", f"Several ids begin with {prefix}: {ids}. Give more of it.")
    if not found or ("#" in reference and not read_passage_id(reference)):
        raise CarnetError(
            "not_found",
            f"No conversation has the id {clip(masked(one_line(reference[:500])), 40)!r}. "
            "Look it up with `carnet conversations list`.",
        )
    return found[0]


def turn_at(caller: Caller, conversation: StoredConversation, position: int) -> list[StoredPassage]:
    """Return all the passages of the turn (message) that includes the passage at `position`."""
    turn = "(SELECT turn FROM passages WHERE conversation = ?1 AND position = ?2)"
    within = f"conversation = ?1 AND position BETWEEN {turn} AND ?2 + 999 AND turn = {turn}"
    if not (found := reading.where(caller.store.archive, within, (conversation.n, position))):
        raise CarnetError(
            "not_found", f"The conversation {conversation.id} has no passage {position}."
        )
    return found


def as_passages(caller: Caller, found: Iterable[StoredPassage]) -> list[Passage]:
    places = reading.places(caller.store.archive)
    return [
        Passage(
            id=passage.id,
            text=passage.text.strip("\n "),
            role="user" if passage.kind == "user" else "assistant",
            date=local_time(passage.time),
            conversation=passage.conversation,
            project=name_of(caller, places[passage.place]),
            source=passage.file + passage.locator,
            client=passage.client,
            tools=passage.kind == "tool",
        )
        for passage in found
    ]


def described(caller: Caller, found: list[StoredConversation]) -> list[Conversation]:
    archive = caller.store.archive
    places, openings = reading.places(archive), (reading.opening_of(archive, t) for t in found)
    return [
        Conversation(
            id=conversation.id,
            title=clip(one_line(opening.text.replace("<pasted>", "")), _TITLE_BYTES),
            client=conversation.client,
            project=name_of(caller, places[conversation.place]),
            began=local_time(conversation.began),
            date=local_time(conversation.ended),
            passages=conversation.passages,
            source=opening.file,
        )
        for conversation, opening in zip(found, openings, strict=True)
    ]


def _transcript(
    caller: Caller, conversation: StoredConversation, found: list[StoredPassage]
) -> Transcript:
    rest = (
        reading.passages_of(caller.store.archive, conversation, found[-1].position + 1, 1)
        if found
        else []
    )
    turns = reading.whole_turns(found)
    is_cut = {said.turn for said in rest} | {s.turn for s in turns if s.position != s.turn}
    return Transcript(
        conversation=described(caller, [conversation])[0],
        passages=[
            replace(passage, partial=said.turn in is_cut)
            for said, passage in zip(turns, as_passages(caller, turns), strict=True)
        ],
        cursor=str(rest[0].position) if rest else None,
    )


def local_time(seconds: float) -> str:
    # Clamp the time: a transcript may give one that the time zone cannot represent.
    moment = datetime.fromtimestamp(min(max(seconds, 86400), 3e10), time_zone())
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def cited(caller: Caller, source: str) -> StoredPassage | None:
    """If a memory's `source` is a passage id, return the first passage of that turn, else None.

    Passage ids are valid only on the machine whose archive made them.
    """
    id, position = read_passage_id(source) or ("", None)
    with suppress(CarnetError):
        if position is not None and caller.store.is_local:
            return turn_at(caller, find_conversation(caller, id), position)[0]
    return None


def passages_cited(caller: Caller, cited_by: Sequence[str]) -> dict[str, str]:
    """Return, by source, the id of the archived turn that each of a memory's sources cites."""
    archive, found = caller.store.archive, {}
    parts = list(filter(None, map(_CITATION.fullmatch, cited_by)))
    if not (parts and caller.store.is_local and open_archive(caller)):
        return {}
    hidden = Exclusions(caller).hidden_conversations()
    shown, parameters = ArchiveFilter(hidden=hidden).condition("conversation", "time", "time")
    for source in parts:
        name = os.path.basename(source["file"])
        for n, path in archive.rows("SELECT n, path FROM files WHERE instr(path, ?)", (name,)):
            if source_at(path, source["at"]) != source[0]:
                continue
            # Tool calls are stored several to a turn, under the line of the first.
            at = "locator || ':' || turn = ?" if source["chat"] else "substr(locator, 2) + 0 <= ?"
            given = source["at"] if source["chat"] else int(source["number"])
            nearest = (
                f"file = ? AND {at} AND {shown} ORDER BY substr(locator, 2) + 0 DESC, position"
            )
            for said in reading.where(archive, f"{nearest} LIMIT 1", (n, given, *parameters)):
                if said.cited_at == source["at"] or said.kind == "tool":
                    found[source[0]] = said.id
    return found


def source_of(passage: StoredPassage) -> str:
    return source_at(passage.file, passage.cited_at)


def source_at(file: str, locator: str) -> str:
    return masked(shortened(file) + locator)[-_SOURCE_CHARS:]


def cited_sources(caller: Caller) -> set[str]:
    """The sources of all memories that cite a transcript, so that no lesson is suggested twice.

    Forgotten memories count too.
    """
    files = caller.store.files
    found = (memory for ending in (".json", ".db#", ".zip#") for memory in files.quoting(ending))
    return {source for memory in found for source in memory.sources}
