"""The episodes that the curator has not read yet, and that so may still hold a lesson."""

import json
import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from carnet.conversations.episodes import cut_for
from carnet.conversations.followed import read_followed
from carnet.conversations.places import filter_for
from carnet.conversations.reading import cited_sources, source_of
from carnet.conversations.results import Lessons, Passage, passage_block
from carnet.conversations.retelling import Retelling
from carnet.conversations.scrubbing import open_archive
from carnet.model.results import PAGE_BYTES, read_cursor
from carnet.projects.caller import Caller
from carnet.store.archive import episodes
from carnet.store.archive.database import Archive
from carnet.store.archive.episodes import StoredEpisode
from carnet.store.archive.reading import AMONG, ArchiveFilter
from carnet.store.curation import Stretch
from carnet.text.plain import size

IDLE_SECONDS = 1800
"""How long a session has to be silent for its last episode to count as finished."""

_TASK = "The curator has not read these yet. `tidy` gives them out to be judged."
_EPISODE_BYTES = 600
_CUTTING_SECONDS = 5

_VERDICTS = f"verdicts AS v WHERE v.conversation = e.conversation AND run NOT {AMONG}"


def unread(
    archive: Archive, within: ArchiveFilter, undone: Collection[str] = (), limit: int = -1
) -> list[StoredEpisode]:
    """List the finished episodes that have no verdict, the latest first.

    The verdicts of the `undone` runs do not count.
    """
    sql, parameters = within.condition("conversation", "began", "ended")
    # One that a person added by hand is not waited for.
    is_finished = (
        "EXISTS (SELECT 1 FROM conversations AS c WHERE c.n = e.conversation"
        " AND (c.ended < ? OR c.added >= c.ended)) OR EXISTS (SELECT 1 FROM episodes AS later"
        " WHERE later.conversation = e.conversation AND later.first > e.first)"
    )
    has_verdict = f"EXISTS (SELECT 1 FROM {_VERDICTS} AND e.last BETWEEN v.first AND v.last)"
    return episodes.where(
        archive,
        f"{sql} AND NOT {has_verdict} AND ({is_finished}) ORDER BY ended DESC, e.n DESC LIMIT ?",
        [*parameters, json.dumps(list(undone)), time.time() - IDLE_SECONDS, limit],
    )


def first_unread(archive: Archive, episode: StoredEpisode, undone: Collection[str]) -> int:
    """The position from which an episode is new to the curator: it may have grown, or be long."""
    sql = f"SELECT (SELECT max(v.last) + 1 FROM {_VERDICTS} AND v.last BETWEEN e.first AND e.last)"
    given = json.dumps(list(undone)), episode.n
    return int(archive.value(f"{sql} FROM episodes AS e WHERE n = ?", given) or episode.first)


def is_read(archive: Archive, stretch: Stretch, undone: Collection[str]) -> bool:
    sql = f"SELECT 1 FROM (SELECT ? AS conversation) AS e, {_VERDICTS} AND ? BETWEEN first AND last"
    return bool(archive.rows(sql, (stretch.conversation, json.dumps(list(undone)), stretch.last)))


def note_read(archive: Archive, stretches: Iterable[Stretch], run: str) -> None:
    rows = ((own.conversation, own.first, own.last, run) for own in stretches)
    archive.for_each("REPLACE INTO verdicts VALUES (?, ?, ?, ?)", rows)


def open_episodes(caller: Caller) -> bool:
    """Open the archive and cut what is new in it. Return False if there is none."""
    if not (caller.store.is_local and open_archive(caller)):
        return False
    cut_for(caller.store.archive, _CUTTING_SECONDS)
    return True


def unlearned(caller: Caller, cursor: str | None = None, *, all_projects: bool = False) -> Lessons:
    """A page of the episodes that the curator has not read, and that no memory cites."""
    notes = read_followed(caller)
    if not open_episodes(caller):
        return Lessons(passages=[], notes=notes)
    found = unread(caller.store.archive, filter_for(caller, all_projects=all_projects))
    start = read_cursor(cursor) if cursor else 2**62
    cited, room, page = cited_sources(caller), PAGE_BYTES - 300, list[Passage]()
    for stored in sorted((own for own in found if own.n <= start), reverse=True):
        retelling = Retelling(caller, stored)
        if cited.isdisjoint(map(source_of, retelling.episode.turns)):
            passage = replace(retelling.within(_EPISODE_BYTES), partial=True)
            if (room := room - size(passage_block(passage)) - 1) < 0 and page:
                return Lessons(passages=page, cursor=str(stored.n), notes=[_TASK, *notes])
            page.append(passage)
    return Lessons(passages=page, notes=[_TASK] * bool(page) + notes)
