"""Listing the rules, corrections and fixes in past conversations that no memory cites yet."""

from dataclasses import replace
from functools import partial

from carnet.conversations.lessons import lessons_in
from carnet.conversations.places import filter_for
from carnet.conversations.reading import NONE_YET, as_passages, cited_sources, source_of
from carnet.conversations.results import Lessons, Passage, passage_block
from carnet.conversations.scrubbing import open_archive
from carnet.model.results import PAGE_BYTES, read_cursor
from carnet.projects.caller import Caller
from carnet.store.archive import reading
from carnet.store.archive.reading import StoredConversation
from carnet.text.plain import clip, size

_TASK = (
    "No memory cites these. Remember what will still matter, one fact a call, with source set to "
    "the passage's id. Skip the rest."
)
_MOST_CONVERSATIONS = 100
_MOST_IN_ONE = 1000
_LESSON_BYTES = 400


def unlearned(caller: Caller, cursor: str | None = None, *, all_projects: bool = False) -> Lessons:
    """A page of the rules, corrections and fixes in conversations that no memory cites."""
    archive = caller.store.archive
    if not open_archive(caller):
        return Lessons(passages=[], notes=[NONE_YET])
    first, skipped = divmod(read_cursor(cursor), _MOST_IN_ONE) if cursor else (2**62, 0)
    every = reading.conversations(archive, filter_for(caller, all_projects=all_projects))
    talks = sorted(
        (conversation for conversation in every if conversation.n <= first), reverse=True
    )
    cited, room, page = cited_sources(caller), PAGE_BYTES - 300, list[Passage]()
    done = partial(Lessons, passages=page)
    for count, conversation in enumerate(talks):
        if count == _MOST_CONVERSATIONS:
            return done(cursor=str(conversation.n * _MOST_IN_ONE), notes=[_TASK] * bool(page))
        for n, (passage, source) in enumerate(_lessons_of(caller, conversation)):
            if source not in cited and (conversation.n != first or n >= skipped):
                if (room := room - size(passage_block(passage)) - 1) < 0:
                    return done(cursor=str(conversation.n * _MOST_IN_ONE + n), notes=[_TASK])
                page.append(passage)
    return done(notes=[_TASK] * bool(page))


def _lessons_of(caller: Caller, conversation: StoredConversation) -> list[tuple[Passage, str]]:
    """A conversation's rules, corrections and fixes, each with the source a memory would cite."""
    turns = reading.whole_turns(reading.passages_of(caller.store.archive, conversation))
    lessons = lessons_in([(turn.kind, turn.text) for turn in turns])[: _MOST_IN_ONE - 1]
    found = [turns[lesson.turn] for lesson in lessons]
    return [
        (
            replace(
                passage, text=clip(lesson.text, _LESSON_BYTES), flags=[lesson.kind], partial=True
            ),
            source_of(said),
        )
        for lesson, said, passage in zip(lessons, found, as_passages(caller, found), strict=True)
    ]
