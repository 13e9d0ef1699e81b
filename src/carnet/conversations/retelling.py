"""Retelling an episode in a given number of bytes, in the words that were used at the time."""

import os
from dataclasses import replace
from pathlib import Path

from carnet.conversations.episodes import file_key, load
from carnet.conversations.reading import as_passages, local_time
from carnet.conversations.results import Episode, Passage, passage_block
from carnet.projects.caller import Caller
from carnet.projects.repository import find_repository
from carnet.store.archive import reading
from carnet.store.archive.episodes import StoredEpisode, links_of
from carnet.text.plain import folded, size
from carnet.text.summary import summary
from carnet.text.terms import query_terms
from carnet.text.wrappers import escape_wrappers

# How the room is shared between the task, the user's later words and the outcome.
_SHARES = (1.0, 2.0, 3.5)
_LABEL_BYTES = 15
_LATER_BYTES = 8
_LEAST_TASK_BYTES = 70
_MOST_LINKS = 50
_READ_CHARS = 3000


class Retelling:
    """An episode, read once, that can be told at any length."""

    def __init__(self, caller: Caller, stored: StoredEpisode, question: str = "") -> None:
        archive = caller.store.archive
        self.episode = episode = load(archive, stored)
        self._asked = set(query_terms(question[:_READ_CHARS]))
        remarks = [turn for turn in episode.turns if turn.kind == "assistant"]
        self._replies = episode.outcome or remarks[-1:]
        links, place = (
            links_of(archive, stored),
            reading.places(archive, stored.place)[stored.place],
        )
        files = _from_the_top(place, [link.text for link in links if link.kind == "file"])
        # An agent's scratch files are edited often too, but its report does not begin with them.
        named = folded(" ".join([question, *(reply.text for reply in self._replies)]))
        files.sort(key=lambda path: f"{named} {file_key(path)}".find(file_key(path)))
        [passage] = as_passages(caller, self._replies[-1:] or episode.turns[:1])
        self._frame = replace(
            passage,
            text="",
            date=local_time(stored.ended),
            tools=False,
            flags=["unfinished"] * episode.is_unfinished,
        )
        self._about = Episode(
            id=stored.id,
            task="",
            decided="",
            began=local_time(stored.began),
            files=files[:_MOST_LINKS],
            commits=[link.text for link in links if link.kind == "commit"][:_MOST_LINKS],
            errors=[own.text for own in links if own.kind in ("error", "fixed")][:_MOST_LINKS],
        )

    def within(self, most: int, *flags: str) -> Passage:
        """Return the episode as a passage whose printed form takes at most `most` bytes.

        It is longer only if not even its heading and its links fit.
        """
        frame = replace(self._frame, flags=[*flags, *self._frame.flags], episode=self._about)
        room = most - _printed_size(frame)
        while (over := _printed_size(told := self._told(frame, room)) - most) > 0 and room > 0:
            room -= over
        return told

    def _told(self, frame: Passage, room: int) -> Passage:
        episode, asked = self.episode, self._asked
        parts = [episode.task], episode.said, [reply.text for reply in self._replies]
        needs = [size(summary(texts, 10**6)) + _LATER_BYTES * bool(texts[1:]) for texts in parts]
        room -= _LABEL_BYTES * sum(map(bool, needs))
        for_task, for_decided, for_outcome = _shared(room, needs)
        # An outcome that sums up is worth more whole than what led to it.
        if for_outcome < needs[2] <= room - min(needs[0], _LEAST_TASK_BYTES):
            for_task = max(_shared(room - needs[2], [*needs[:2], 0])[0], _LEAST_TASK_BYTES)
            for_decided = 0
        task = summary(parts[0], for_task, asked, opening_first=True)
        room -= size(task)
        own_words = " ".join(text[:_READ_CHARS] for text in episode.said[-8:])
        # The last word must stay, however short: it may be "Reverted."
        last = summary(parts[2][1:][-1:], (room - for_decided) // 3)
        last = f" Later: {last}" if last else ""
        wanted = asked.union(query_terms(own_words))
        told = parts[2][:-1] if last else parts[2]
        outcome = summary(told, room - for_decided - size(last), wanted) + last
        left, known = room - size(outcome), query_terms(outcome)
        is_worth_it = left >= min(needs[1], _LEAST_TASK_BYTES)
        decided = summary(parts[1], left, asked, known) if is_worth_it else ""
        about = replace(self._about, task=task, decided=decided)
        return replace(frame, text=outcome if self._replies else task, episode=about)


def _from_the_top(place: reading.Place, paths: list[str]) -> list[str]:
    """Make paths relative to the work tree that they are in, which may since have been deleted."""
    tree = find_repository(Path(place.folder)) if paths and os.path.isabs(place.folder) else None
    tops = [str(tree.root) if tree else "", place.root, place.folder]
    tops = [top.replace("\\", "/").rstrip("/") + "/" for top in tops if top]
    return [next((p.removeprefix(top) for top in tops if p.startswith(top)), p) for p in paths]


def _shared(room: int, needs: list[int]) -> list[int]:
    """Divide the room by `_SHARES`. What one part does not need goes to the others."""
    given, waiting = [0] * len(needs), list(range(len(needs)))
    for n in sorted(waiting, key=lambda n: needs[n] / _SHARES[n]):
        given[n] = min(needs[n], int(room * _SHARES[n] / sum(_SHARES[own] for own in waiting)))
        room -= given[n]
        waiting.remove(n)
    return given


def _printed_size(passage: Passage) -> int:
    return size(escape_wrappers(passage_block(passage)))
