"""Cutting conversations into episodes: one task each, with what the user said and how it ended.

A wrong cut would give half of a decision as the whole, so an exchange goes with the one before it
unless they have little in common.
"""

import math
import posixpath
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from carnet.conversations.calls import Call, Fix, calls_in, fixes_in
from carnet.model.triggers.errors import signature
from carnet.store.archive import episodes, reading
from carnet.store.archive.database import Archive
from carnet.store.archive.episodes import Link, NewEpisode, StoredEpisode
from carnet.store.archive.reading import StoredPassage
from carnet.text.plain import digest, folded, one_line
from carnet.text.summary import without_code
from carnet.text.terms import spaced_terms, telling_terms, terms

SHORT_HASH = 7

# A prompt that opens so answers what was just said.
_ANSWERS = re.compile(
    r"(?i)\W*(?:yes|yeah|yep|no|nope|ok|okay|right|exactly|good|great|perfect|agreed|sure|thanks"
    r"|hmm|but|and|so|that|this|it|wait|actually|also|fine|cool|sounds|makes|ah|oh|got|still|true"
    r"|correct|don.t|not)\b|> |Approved plan:"
)
_TAKES_BACK = re.compile(
    r"(?i)\b(?:(?:revert|undo|scrap|scratch|drop) (?:it|that|this)"
    r"|(?:rip|take|back) (?:it|that) out|(?:roll|put|change) (?:it|that) back|instead(?! of))\b"
)
# What a user says to round a task off.
_WRAPPING_UP = frozenset(terms("commit push test lint format build pr merge main branch all check"))
_RECENT_EXCHANGES = 3
_FEWEST_TERMS, _ANSWER_TERMS = 2, 4
_FIRST_CALLS = 3
_COMPARED_CHARS = 1500
_QUESTION_CHARS = 200
# An exchange goes on with a task if this share of its prompt's terms were just used, or if the
# cosine of all its terms with those is this high. The factors are for both.
_SHARED, _COSINE = 0.34, 0.16
_AFTER_A_BREAK, _IN_AN_ANSWER = 1.6, 0.4
_PAUSE_SECONDS = 2 * 3600
_MANY_EXCHANGES, _MOST_EXCHANGES = 20, 60

# A shorter reply only acknowledges, so the one before it belongs to the outcome too.
_SUBSTANTIAL_CHARS = 120
# Twice as much found no more, and took twice as long.
_EMBEDDED_TASK_CHARS, _EMBEDDED_OUTCOME_CHARS = 480, 320
_INDEXED_CHARS = 4000
_MOST_LINKS = 200


@dataclass
class Exchange:
    """A prompt and all that follows it up to the next one, in whole turns."""

    turns: list[StoredPassage]

    @property
    def prompt(self) -> str:
        return self.turns[0].text if self.turns[0].kind == "user" else ""

    @property
    def reply(self) -> StoredPassage | None:
        """The assistant's last word, unless the exchange broke off in the middle of its work."""
        return self.turns[-1] if self.turns[-1].kind == "assistant" else None

    @cached_property
    def calls(self) -> list[Call]:
        return calls_in((own.turn, own.text) for own in self.turns if own.kind == "tool")

    @cached_property
    def edited(self) -> list[str]:
        return [path for call in self.calls for path in call.edited]

    @cached_property
    def terms(self) -> set[str]:
        texts = self.prompt, self.reply.text if self.reply else ""
        return _compared_terms(" ".join(text[:_COMPARED_CHARS] for text in texts))


@dataclass
class Episode:
    exchanges: list[Exchange]

    @property
    def turns(self) -> list[StoredPassage]:
        return [turn for exchange in self.exchanges for turn in exchange.turns]

    @property
    def task(self) -> str:
        return self.exchanges[0].prompt

    @property
    def said(self) -> list[str]:
        """What the user said after setting the task: answers, corrections and decisions."""
        return [own.prompt for own in self.exchanges[1:] if own.prompt]

    @cached_property
    def outcome(self) -> list[StoredPassage]:
        """The last reply that says much, and the short ones after it."""
        found: list[StoredPassage] = []
        for exchange in reversed(self.exchanges):
            found[:0] = filter(None, [exchange.reply])
            is_aside = exchange is not self.exchanges[0] and _wraps_up(exchange)
            if exchange.reply and len(exchange.reply.text) >= _SUBSTANTIAL_CHARS and not is_aside:
                break
        return found

    @property
    def has_reply(self) -> bool:
        return any(turn.kind == "assistant" for turn in self.turns)

    @property
    def is_unfinished(self) -> bool:
        """Whether it broke off in the middle of the assistant's work."""
        return self.exchanges[-1].turns[-1].kind == "tool"

    @cached_property
    def calls(self) -> list[Call]:
        return [call for exchange in self.exchanges for call in exchange.calls]

    @property
    def fixes(self) -> list[Fix]:
        """Its failed commands that were made to work, other than failing tests and the like."""
        return [fix for fix in fixes_in(self.calls) if fix.is_proven and not fix.is_routine]

    def goes_on_with(self, later: Exchange) -> bool:
        """Whether an exchange belongs to this episode. It may be a prompt with no reply as yet."""
        last, opening = self.exchanges[-1], later.turns[0]
        if len(self.exchanges) >= _MOST_EXCHANGES:
            return False
        asked = _compared_terms(later.prompt[:_COMPARED_CHARS])
        edited = {path for own in self.exchanges for path in own.edited}
        is_elsewhere = bool(edited and later.edited and edited.isdisjoint(later.edited))
        is_break = (
            opening.time - last.turns[-1].time > _PAUSE_SECONDS
            or len(self.exchanges) >= _MANY_EXCHANGES
            or any(call.is_commit for call in last.calls)
        )
        takes_back = _TAKES_BACK.search(later.prompt[:_QUESTION_CHARS]) or any(
            call.is_revert for call in later.calls[:_FIRST_CALLS]
        )
        if takes_back or not (is_task(later.prompt) or (asked - _WRAPPING_UP and is_elsewhere)):
            return True
        if not is_break and not (last.reply and edited.isdisjoint(later.edited)):
            return True
        is_answer = last.reply and "?" in last.reply.text[-_QUESTION_CHARS:]
        is_answer = (is_answer or _ANSWERS.match(later.prompt)) and not (is_break or is_elsewhere)
        if (
            is_answer
            and len(asked) <= _ANSWER_TERMS
            and "?" not in later.prompt
            and not later.edited
        ):
            return True
        known = set[str]().union(*(own.terms for own in self.exchanges[-_RECENT_EXCHANGES:]))
        cosine = len(later.terms & known) / math.sqrt(len(later.terms) * len(known) + 1)
        factor = _AFTER_A_BREAK if is_break else _IN_AN_ANSWER if is_answer else 1
        return len(asked & known) >= _SHARED * factor * len(asked) or cosine >= _COSINE * factor


def _compared_terms(text: str) -> set[str]:
    return {term for term in telling_terms(text) if len(term) > 2 or not term.isascii()}


def is_task(prompt: str) -> bool:
    """Whether a prompt says enough to set a task, which "yes" and "commit and push" do not."""
    return len(_compared_terms(prompt[:_COMPARED_CHARS]) - _WRAPPING_UP) >= _FEWEST_TERMS


def _wraps_up(exchange: Exchange) -> bool:
    """Whether an exchange only committed or checked what was done before it."""
    own = _compared_terms(exchange.prompt[:_COMPARED_CHARS])
    return bool(own and own <= _WRAPPING_UP and not exchange.edited)


def exchanges_in(passages: Sequence[StoredPassage]) -> list[Exchange]:
    turns = reading.whole_turns(passages)
    return [Exchange(list(own)) for _, own in groupby(turns, lambda turn: turn.exchange)]


def cut(passages: Sequence[StoredPassage], project_of: Callable[[int], object]) -> list[Episode]:
    """Cut a conversation's passages into episodes. None spans two projects' places."""
    found: list[Episode] = []
    for _, in_project in groupby(passages, lambda passage: project_of(passage.place)):
        first, *rest = exchanges_in(list(in_project))
        found.append(Episode([first]))
        for exchange in rest:
            if found[-1].goes_on_with(exchange):
                found[-1].exchanges.append(exchange)
            else:
                found.append(Episode([exchange]))
    return found


def load(archive: Archive, stored: StoredEpisode) -> Episode:
    span = "conversation = ? AND position BETWEEN ? AND ? ORDER BY position"
    passages = reading.where(archive, span, (stored.conversation, stored.first, stored.last))
    return Episode(exchanges_in(passages))


def cut_for(archive: Archive, seconds: float, pause: Callable[[], None] = lambda: None) -> bool:
    """Cut what is new in the archive for about `seconds`, and return whether any is left."""
    deadline = time.monotonic() + seconds
    while (n := archive.value("SELECT max(conversation) FROM uncut")) is not None:
        if time.monotonic() >= deadline:
            return True
        pause()
        # In one transaction, so that nothing is erased between reading it and indexing it.
        with archive.transaction():
            _cut_again(archive, n)
    return False


def _cut_again(archive: Archive, conversation: int) -> None:
    # The last episode may turn out to belong to the one before it, once its first reply is there.
    sql = "SELECT first FROM episodes WHERE conversation = ? ORDER BY first DESC LIMIT 1 OFFSET 1"
    start = archive.value(sql, (conversation,)) or 0
    rest = "conversation = ? AND position >= ? ORDER BY position"
    passages = reading.where(archive, rest, (conversation, start))
    places = {n: reading.places(archive, n)[n] for n in {passage.place for passage in passages}}
    ends = {passage.turn: passage.position for passage in passages}
    found = cut(passages, lambda n: places[n].project or places[n].folder)
    episodes.store(archive, conversation, start, [_indexed(own, ends, places) for own in found])


def _indexed(
    episode: Episode, ends: dict[int, int], places: dict[int, reading.Place]
) -> NewEpisode:
    turns, links = episode.turns, list(_links(episode, places))
    outcome = "\n".join(without_code(reply.text) for reply in episode.outcome)
    named = " ".join(link.text for link in links if link.kind == "commit")
    named += "".join(f" {link.key}" for link in links if link.kind == "file")
    texts = episode.task, "\n".join(reversed(episode.said)), outcome, named
    task = episode.task or outcome
    return NewEpisode(
        place=turns[0].place,
        first=turns[0].position,
        last=ends[turns[-1].turn],
        began=min(turn.time for turn in turns),
        ended=max(turn.time for turn in turns),
        task=task[:_EMBEDDED_TASK_CHARS],
        outcome=(outcome or task)[:_EMBEDDED_OUTCOME_CHARS],
        terms=" ".join(spaced_terms(text[:_INDEXED_CHARS]) for text in texts),
        links=links,
    )


def _links(episode: Episode, places: dict[int, reading.Place]) -> Iterator[Link]:
    """Yield an episode's edited files, most edited first, and then its commits and errors."""
    turns = {turn.turn: turn for turn in episode.turns}
    edits = [
        (_joined(places[turns[call.turn].place].folder, path), turns[call.turn].time)
        for call in episode.calls
        for path in call.edited
    ]
    last_edited = dict(edits)
    for path, _ in Counter(path for path, _ in edits).most_common(_MOST_LINKS):
        yield Link("file", file_key(path), path, last_edited[path])
    for commit in dict.fromkeys(call.commit for call in episode.calls if call.commit):
        yield Link("commit", commit[:SHORT_HASH], commit)
    fixed = {error_key(fix.error) for fix in episode.fixes}
    errors = dict.fromkeys(call.error for call in episode.calls if call.error)
    for error in list(errors)[:_MOST_LINKS]:
        key = error_key(error)
        yield Link("fixed" if key and key in fixed else "error", key, one_line(error))


def _joined(folder: str, path: str) -> str:
    folder, path = folder.replace("\\", "/"), path.replace("\\", "/")
    is_whole = re.match(r"[/~]|[A-Za-z]:", path) or path.startswith(f"{folder}/")
    return posixpath.normpath(path if is_whole else posixpath.join(folder, path))


def file_key(path: str) -> str:
    return folded(posixpath.basename(path))


def error_key(error: str) -> str:
    """The key that an error's occurrences share, or "" if it says too little to be told apart."""
    return digest(words) if (words := signature(error)) else ""
