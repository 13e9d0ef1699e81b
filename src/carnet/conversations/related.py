"""The episodes that belong to a file or a commit, and those that take an earlier one up again."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from carnet.conversations.episodes import SHORT_HASH, Episode, file_key, load
from carnet.projects.caller import Caller
from carnet.store.archive import episodes
from carnet.store.archive.database import Archive
from carnet.store.archive.episode_search import EpisodeMatch, alike
from carnet.store.archive.episodes import StoredEpisode
from carnet.store.archive.reading import ArchiveFilter
from carnet.text.dates import Span
from carnet.text.plain import folded

SURE, LIKELY = 0.63, 0.48
"""The confidences from which a task is plainly about an episode, and probably about it."""

_HASH = re.compile(r"(?<![\w/.-])(?=[a-f]*\d)[0-9a-f]{7,64}(?![\w/-])")
_WORD = re.compile(r"[^\s`'\"“”‘’,;?!<>]+")
_MOST_WORDS = 40
_LONGEST_CALLS = timedelta(minutes=10)
_CLOCK_SECONDS = 5
_SAME_SUBJECT = 0.55


def named_in(
    caller: Caller, question: str, within: ArchiveFilter, limit: int
) -> tuple[list[StoredEpisode], str]:
    """Return the episodes that made a commit, or else edited a file, that a question names.

    The latest come first. Also return what is left of the question without those files' names, or
    "" if it names such a commit.
    """
    archive, rest = caller.store.archive, []
    hashes = _HASH.findall(question.lower())[:3]
    made = {n for hash in hashes for n in _that_committed(caller, hash, within)}
    if found := made and episodes.latest(archive, within, limit, among=made):
        return found, ""
    edited: dict[int, float] = {}
    for word in _WORD.findall(question)[:_MOST_WORDS]:
        edited |= (own := dict(_that_edited(archive, word)))
        rest += [] if own else [word]
    found = episodes.latest(archive, within, among=edited) if edited else []
    return sorted(found, key=lambda episode: -edited[episode.n])[:limit], " ".join(rest)


def _that_edited(archive: Archive, word: str) -> Iterator[tuple[int, float]]:
    path = re.sub(r"^(?:\./|@|\((?!\w+\)/))|(?::\d+)*[.:)]*$", "", folded(word).replace("\\", "/"))
    for n, edited, time in episodes.linked(archive, "file", file_key(path)):
        if f"/{folded(edited)}".endswith(f"/{path.lstrip('~/')}"):
            yield n, time


def _that_committed(caller: Caller, hash: str, within: ArchiveFilter) -> list[int]:
    archive = caller.store.archive
    if linked := episodes.linked(archive, "commit", hash[:SHORT_HASH]):
        return [n for n, *_ in linked]
    # Git may have been quiet, or the commit rebased since. The author's date outlasts both.
    asked = "log", "-1", "--format=%at %s", f"{hash}^{{commit}}", "--"
    seconds, _, subject = (caller.repository.ask(*asked) if caller.repository else "").partition(
        " "
    )
    if not seconds.isdigit():
        return []
    then = datetime.fromtimestamp(int(seconds), UTC)
    span = within.span.within(Span(then - _LONGEST_CALLS, then + _LONGEST_CALLS))
    near = episodes.latest(archive, replace(within, span=span))
    return [own.n for own in near if _committed(load(archive, own), int(seconds), subject)]


def _committed(episode: Episode, moment: int, subject: str) -> bool:
    """Whether an episode ran `git commit` at that time, and git reported no other subject."""
    reported = [call.commit[SHORT_HASH:].partition(" ")[2] for call in episode.calls if call.commit]
    if reported:
        return any(own[:40] == subject[:40] for own in reported)
    committing, turns = {call.turn for call in episode.calls if call.is_commit}, episode.turns
    # Calls are stored several to a turn, under the time of the first.
    ends = [*(turn.time for turn in turns[1:]), turns[-1].time + _LONGEST_CALLS.total_seconds()]
    return any(
        turn.turn in committing and turn.time - _CLOCK_SECONDS <= moment <= end + _CLOCK_SECONDS
        for turn, end in zip(turns, ends, strict=True)
    )


def on_its_subject(
    archive: Archive, match: EpisodeMatch, within: ArchiveFilter
) -> list[EpisodeMatch]:
    """Return the other episodes on the very subject of one, the latest first.

    They are found by that episode and not by the question, since a change of mind often comes of
    a new problem, which has other words.
    """
    same = (other for other in alike(archive, match, within) if other.confidence >= _SAME_SUBJECT)
    return sorted(same, key=lambda other: (other.episode.ended, other.episode.n), reverse=True)


def is_later(one: EpisodeMatch, other: EpisodeMatch) -> bool:
    return (one.episode.ended, one.episode.n) > (other.episode.ended, other.episode.n)
