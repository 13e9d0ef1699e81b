"""Answering a question from the archive: with passages for a detail, and episodes for a task."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from carnet.conversations.episodes import load
from carnet.conversations.ranking import Ranked, best_first, changes_first, in_context, remarks
from carnet.conversations.reading import as_passages
from carnet.conversations.related import LIKELY, SURE, is_later, on_its_subject
from carnet.conversations.results import Passage
from carnet.conversations.retelling import Retelling
from carnet.projects.caller import Caller
from carnet.store.archive import episodes, reading
from carnet.store.archive.episode_search import EpisodeMatch, matches
from carnet.store.archive.episodes import StoredEpisode
from carnet.store.archive.reading import ArchiveFilter
from carnet.store.archive.search import PassageMatch, candidates
from carnet.text.plain import BYTES_PER_TOKEN
from carnet.text.sections import PASSAGE_CHARS
from carnet.text.terms import query_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_UNANSWERED_SECONDS = 1800
# This many top passages are reordered by time. The reply's budget seldom holds more.
_COMPARED = 5
# The margin over `strong` that a passage of full length needs to come unasked.
_CLEAR_IF_LONG = 0.15

# A text with this many terms, unless it is one question, describes a task.
_TASK_TERMS = 16
_QUESTION_CHARS = 400
# The confidence for an episode to be shown at all, and the most that may come before the best.
_POSSIBLE, _MOST_LATER = 0.15, 2
_FULL_BYTES, _SHORT_BYTES, _LEAST_BYTES = 1200, 600, 340
_SHORT_PROMPT_CHARS = 250


class FoundPassage(NamedTuple):
    passage: Passage
    focus: int = 0
    """The offset of the most relevant text, used when only part of the passage fits."""
    within: Callable[[int], Passage] | None = None
    """For an episode: tells it again in so many bytes."""


@dataclass
class Search:
    caller: Caller
    embedder: "Embedder | None"
    limit: int
    under_way: tuple[str, int] | None
    """The conversation and the exchange in which the question is being asked."""

    def listed(
        self, found: Sequence[StoredEpisode], budget: int, question: str = ""
    ) -> list[FoundPassage]:
        """Tell all of these episodes, each as fully as the budget of tokens allows."""
        found = [own for own in found if not self._has_just_begun(own)][: self.limit]
        share = int(0.9 * budget * BYTES_PER_TOKEN / max(len(found), 1))
        most = min(max(share, _LEAST_BYTES), _FULL_BYTES)
        return [_told(Retelling(self.caller, own, question), most) for own in found]

    def answers(self, text: str, within: ArchiveFilter, *, strictly: bool) -> list[FoundPassage]:
        """Return what answers a question, best first. `strictly` leaves out what is doubtful."""
        archive, embedder = self.caller.store.archive, self.embedder
        with embedder.sharing(text) if embedder else nullcontext():
            close = matches(archive, text, within, embedder)
            close = [match for match in close if not self._has_just_begun(match.episode)]
            hits = self._hits(text, within, close, strictly=strictly)
        wanted = [m for m in close if m.confidence >= (LIKELY if strictly else _POSSIBLE)]
        order = self._as_task if _describes_task(text) else self._as_question
        chosen = list(order(hits, wanted))
        likely = [match for match in close if match.confidence >= LIKELY]
        later = self._later_words(chosen[0], likely, within) if chosen else []
        return self._found([*later, *chosen], {*later, *(own.episode for own in likely)}, text)

    def _later_words(
        self, best: StoredEpisode | Ranked, likely: list[EpisodeMatch], within: ArchiveFilter
    ) -> list[StoredEpisode]:
        """Return the episodes that took the best result's subject up again, the latest first."""
        for first in (match for match in likely if _is_of(best, match.episode)):
            same = on_its_subject(self.caller.store.archive, first, within)
            later = [match.episode for match in same if is_later(match, first)]
            later = [own for own in later if not self._has_just_begun(own)]
            if isinstance(best, Ranked):
                # `changes_first` has seen to a detail that was changed in the same conversation.
                return [own for own in later if own.conversation != first.episode.conversation][:1]
            return later[:_MOST_LATER]
        return []

    def _hits(
        self, text: str, within: ArchiveFilter, close: list[EpisodeMatch], *, strictly: bool
    ) -> list[Ranked]:
        archive = self.caller.store.archive
        question, found = candidates(archive, text, within, self.embedder, self.limit)
        found = [h for h in found if (h.said.conversation, h.said.exchange) != self.under_way]
        scored = in_context(question, found, close)
        ranked = best_first(scored, max(self.limit, _COMPARED))
        spare = ranked[:_COMPARED] + remarks(scored)
        ranked = [r for r in ranked if _is_sure(r.heard)] if strictly else ranked
        return changes_first(ranked[:_COMPARED], spare, text) + ranked[_COMPARED:]

    def _as_task(
        self, hits: list[Ranked], wanted: list[EpisodeMatch]
    ) -> Iterator[StoredEpisode | Ranked]:
        """Yield the episodes that match, and then what else is sure to, or might if none does."""
        told = [match.episode for match in wanted[:_COMPARED]]
        others = [hit for hit in hits if not any(_is_of(hit, episode) for episode in told)]
        yield from told
        yield from self._as_question([h for h in others if not told or _is_sure(h.heard)], [])

    def _as_question(
        self, hits: list[Ranked], wanted: list[EpisodeMatch]
    ) -> Iterator[StoredEpisode | Ranked]:
        """Yield the passages that match, with an episode wherever one of them only sets a task."""
        archive = self.caller.store.archive
        own = [
            episodes.around(archive, h.heard.said.conversation, h.heard.said.position) for h in hits
        ]
        best = next((match for match in wanted[:1] if match.confidence >= LIKELY), None)
        # Its passages may have other words, and not be embedded yet.
        if best and best.episode not in own[:_COMPARED] and best.confidence >= SURE:
            yield best.episode
        for n, (hit, episode) in enumerate(zip(hits, own, strict=True)):
            if episode and self._only_sets_task(hit, episode):
                yield episode
            elif answer := _answering(self.caller, hit):
                yield answer
                if not n and best and best.episode == episode and self._has_more(answer, episode):
                    yield episode
        yield from (match.episode for match in wanted[:1] if match is best or not hits)

    def _only_sets_task(self, hit: Ranked, stored: StoredEpisode) -> bool:
        """Whether a passage is of a request, so that the episode's outcome answers better."""
        said = hit.heard.said
        if said.kind != "user" or said.turn != stored.first:
            return False
        episode = load(self.caller.store.archive, stored)
        is_short = len(episode.task) <= _SHORT_PROMPT_CHARS
        return bool(episode.outcome) and bool("?" in episode.task if is_short else episode.calls)

    def _has_more(self, hit: Ranked, stored: StoredEpisode) -> bool:
        """Whether an episode's outcome came after a passage of it."""
        outcome = load(self.caller.store.archive, stored).outcome
        return bool(outcome) and outcome[-1].turn > hit.heard.said.turn

    def _has_just_begun(self, episode: StoredEpisode) -> bool:
        """Whether an episode is the very one in which the question is being asked."""
        conversation, exchange = self.under_way or ("", -1)
        return episode.conversation_id == conversation and episode.first == exchange

    def _found(
        self, chosen: list[StoredEpisode | Ranked], likely: set[StoredEpisode], text: str
    ) -> list[FoundPassage]:
        found: dict[str, FoundPassage] = {}
        told: set[StoredEpisode] = set()
        for own in chosen:
            if len(found) >= self.limit:
                break
            if isinstance(own, Ranked):
                [passage] = as_passages(self.caller, [own.heard.said])
                passage = replace(passage, flags=["weak"] * (not _is_sure(own.heard)))
                found.setdefault(passage.id, FoundPassage(passage, own.focus[2]))
            elif own not in told:
                told.add(own)
                is_weak = own not in likely
                most, flags = (_SHORT_BYTES, ["weak"]) if is_weak else (_FULL_BYTES, [])
                episode = _told(Retelling(self.caller, own, text), most, *flags)
                found.setdefault(episode.passage.id, episode)
        return list(found.values())


def _told(retelling: Retelling, most: int, *flags: str) -> FoundPassage:
    def within(room: int) -> Passage:
        return retelling.within(room, *flags)

    return FoundPassage(within(most), within=within)


def _describes_task(text: str) -> bool:
    is_question = len(text) <= _QUESTION_CHARS and "?" in text
    return not is_question and len(query_terms(text)) >= _TASK_TERMS


def _is_of(result: StoredEpisode | Ranked, episode: StoredEpisode) -> bool:
    if not isinstance(result, Ranked):
        return result == episode
    return episode.has(result.heard.said)


def _answering(caller: Caller, ranked: Ranked) -> Ranked | None:
    """If a matched passage only asks the same question, return the reply to it instead.

    Return None if it was asked recently and has no reply yet. Other matches are returned unchanged.
    """
    said = ranked.heard.said
    own = set(query_terms(said.text)) - ranked.weights.keys()
    adds_nothing = len(own) <= 1 and all(map(str.isalpha, own))
    if not (said.kind == "user" and said.text.rstrip('" \n').endswith("?") and adds_nothing):
        return ranked
    if reply := reading.last_reply(caller.store.archive, said):
        return replace(ranked, heard=ranked.heard._replace(said=reply))
    return None if said.time > time.time() - _UNANSWERED_SECONDS else ranked


def _is_sure(heard: PassageMatch) -> bool:
    """Whether a passage is a confident match for the question.

    A long passage needs a higher similarity, since it is more often similar by chance.
    """
    length = min(len(heard.said.text) / PASSAGE_CHARS, 1)
    return heard.match.is_clear(_CLEAR_IF_LONG * length)
