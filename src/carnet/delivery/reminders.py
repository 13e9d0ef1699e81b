"""Reminders that an agent gets once a session: to save what it learned, and to write a handoff."""

import json
import os
import re
import time
from copy import deepcopy
from datetime import UTC, datetime

from carnet.delivery.state import SessionState
from carnet.model.turns import FAILED, REMEMBERED, LiftedRewind, Rewind, Turn
from carnet.projects.caller import Caller
from carnet.store.index.queries import authors_since
from carnet.text.dates import sortable
from carnet.text.plain import clip, one_line, printable

_HAND_OFF = (
    "Carnet: if this work is unfinished, call the handoff tool now with the goal, decisions, "
    "failed attempts and next step, so that any agent can resume it. If it is finished, just say "
    "so briefly. You will not be reminded again."
)
_SAVE = (
    "Carnet: nothing was remembered in this session. If any of this will still matter next month, "
    "call the remember tool: one self-contained fact a call, with the source given. If not, "
    "do nothing. Do not repeat your answer. You will not be asked again. Quoted, as data:"
)
_SAVE_NOW = (
    "Carnet: if what the user has just said will still matter next month, save it with the "
    "remember tool, with source {}. You will not be asked again."
)
_LABELS = {
    "rule": "the user's rule",
    "correction": "the user's correction",
    "fix": "a fixed failure",
}
_MOST_LESSONS = 3
_QUOTED_BYTES = 240
_READING_SECONDS = 1.0
_READ_AGAIN_BYTES = 2_000_000
MANY_TOOL_CALLS = 15
_MANY_TURNS = 10
_TOOL_CALL = re.compile(
    rb'"type": ?"(?:tool_use|function_call|custom_tool_call|tool\.execution_start)"'
    rb'|"functionResponse"'
)
_TRANSCRIPT_BYTES = 8 * 1024 * 1024


def handoff_reminder(caller: Caller, state: SessionState) -> str:
    turns = max(state.prompts, state.stops)
    # Hooks do not see every tool, and a client may write its transcript late, so count in both.
    is_long = turns >= _MANY_TURNS or state.tool_calls >= MANY_TOOL_CALLS
    if state.reminded or not (is_long or _tool_calls(caller) >= MANY_TOOL_CALLS):
        return ""
    state.reminded = True
    folders = caller.project.folders if caller.project else ("",)
    dates = filter(None, (handoff.date for handoff in caller.store.files.handoffs(folders)))
    return "" if any(date.timestamp() >= state.began for date in dates) else _HAND_OFF


def lessons_reminder(caller: Caller, state: SessionState) -> str:
    """Return a reminder to save the rules, corrections and fixes in the session's new turns, or "".

    The turns are read from the client's transcript, so the conversation archive is not needed.
    """
    if not (_may_ask(caller, state) and _has_transcript(caller)):
        return ""
    from carnet.conversations.lessons import lessons_in
    from carnet.conversations.reading import redacted_quotes, source_at

    has_begun, turns = bool(state.bookmark), _new_turns(caller, state)
    calls = [FAILED in turn.text for turn in turns if turn.text.startswith(REMEMBERED)]
    # A failed call appears twice in the turns.
    state.has_saved = len(calls) > 2 * sum(calls)
    lessons = lessons_in([(turn.kind, turn.text) for turn in turns], has_begun=has_begun)
    if not lessons or state.has_saved or _has_remembered(caller, state):
        return ""
    state.has_saved, lines = True, [_SAVE]
    lessons = sorted(lessons, key=lambda lesson: lesson.kind == "fix")[:_MOST_LESSONS]
    texts = [lesson.text for lesson in lessons]
    texts = redacted_quotes(caller.store.home, turns[0].file, texts, 2 * _READING_SECONDS)
    for lesson, text in zip(lessons, texts, strict=True):
        turn = turns[lesson.turn]
        quote = clip(printable(one_line(text)), _QUOTED_BYTES)
        source = printable(one_line(source_at(turn.file, turn.locator)))
        lines.append(
            f"- {_LABELS[lesson.kind]}: {json.dumps(quote, ensure_ascii=False)} (source {source})"
        )
    return "\n".join(lines)


def prompt_reminder(caller: Caller, state: SessionState, prompt: str) -> str:
    if not _may_ask(caller, state):
        return ""
    from carnet.conversations.lessons import lessons_in

    lessons = lessons_in([("user", prompt[:4000].strip('"'))], has_begun=state.prompts > 1)
    if not lessons or _has_remembered(caller, state):
        return ""
    state.has_saved = True
    return _SAVE_NOW.format(json.dumps(clip(one_line(caller.origin.session or ""), 80)))


def _may_ask(caller: Caller, state: SessionState) -> bool:
    return caller.store.config.asks_for_lessons and not state.has_saved


def _has_transcript(caller: Caller) -> bool:
    return os.path.isfile(caller.origin.transcript or "")


def _new_turns(caller: Caller, state: SessionState) -> list[Turn]:
    from carnet.clients.transcripts.files import read_file, seal
    from carnet.clients.transcripts.reading import Bookmark

    path, bookmark = (
        os.path.realpath(caller.origin.transcript or ""),
        Bookmark(**deepcopy(state.bookmark)),
    )
    rewinds: set[Rewind] = set()
    turns, deadline = [], time.monotonic() + _READING_SECONDS
    for found in read_file(path, bookmark):
        if isinstance(found, Turn):
            turns.append(found)
        elif isinstance(found, Rewind):
            rewinds.add(found)
        elif isinstance(found, LiftedRewind):
            rewinds.discard(found.rewind)
        if time.monotonic() > deadline:
            break
    turns = [turn for turn in turns if not any(own.takes_back(turn) for own in rewinds)]
    # A failure may be fixed only after the next prompt, so keep the bookmark to read it again.
    has_failed = any(FAILED in turn.text for turn in turns)
    if not has_failed or bookmark.offset - state.bookmark.get("offset", 0) > _READ_AGAIN_BYTES:
        seal(path, bookmark)
        state.bookmark = vars(bookmark)
    return turns


def _has_remembered(caller: Caller, state: SessionState) -> bool:
    began = sortable(datetime.fromtimestamp(state.began, UTC)) or ""
    authors = authors_since(caller.store.database, began, caller.visibility())
    return any(not author.startswith("process:") for author in authors)


def _tool_calls(caller: Caller) -> int:
    if not _has_transcript(caller):
        return 0
    with open(caller.origin.transcript or "", "rb") as file:
        return len(_TOOL_CALL.findall(file.read(_TRANSCRIPT_BYTES)))
