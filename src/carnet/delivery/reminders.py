"""Reminders that an agent gets once a session: to save what it learned, and to write a handoff."""

import os
import re
from datetime import UTC, datetime

from carnet.delivery.state import SessionState
from carnet.projects.caller import Caller
from carnet.store.curation import consent
from carnet.store.index.queries import authors_since
from carnet.text.dates import sortable

_HAND_OFF = (
    "Carnet: if this work is unfinished, call the handoff tool now with the goal, decisions, "
    "failed attempts and next step, so that any agent can resume it. If it is finished, just say "
    "so briefly. You will not be reminded again."
)
_SAVE = (
    "Carnet: nothing was remembered in this session. If the user stated a rule, corrected you or "
    "made a decision that will still matter next month, or you met a dead end, call the remember "
    "tool: one fact a call, with its card. Usually there is none, and then do nothing. Do not "
    "repeat an answer. You will not be asked again."
)
MANY_TOOL_CALLS = 15
_MANY_TURNS = 10
_TOOL_CALL = re.compile(
    rb'"type": ?"(?:tool_use|function_call|custom_tool_call|tool\.execution_start)"'
    rb'|"functionResponse"'
)
_TRANSCRIPT_BYTES = 8 * 1024 * 1024


def handoff_reminder(caller: Caller, state: SessionState) -> str:
    if state.reminded or not _is_long(caller, state):
        return ""
    state.reminded = True
    folders = caller.project.folders if caller.project else ("",)
    dates = filter(None, (handoff.date for handoff in caller.store.files.handoffs(folders)))
    return "" if any(date.timestamp() >= state.began for date in dates) else _HAND_OFF


def lessons_reminder(caller: Caller, state: SessionState) -> str:
    """Ask the agent of a long session to judge whether anything in it is worth remembering."""
    store = caller.store
    if state.has_saved or not (store.config.asks_for_lessons and _is_long(caller, state)):
        return ""
    state.has_saved = True
    # The curator will read this session anyway, at no cost to the user's attention.
    is_read_later = store.config.conversations.follow and consent(store.home)
    return "" if is_read_later or _has_remembered(caller, state) else _SAVE


def _is_long(caller: Caller, state: SessionState) -> bool:
    # Hooks do not see every tool, and a client may write its transcript late, so count in both.
    is_long = max(state.prompts, state.stops) >= _MANY_TURNS or state.tool_calls >= MANY_TOOL_CALLS
    return is_long or _tool_calls(caller) >= MANY_TOOL_CALLS


def _has_remembered(caller: Caller, state: SessionState) -> bool:
    began = sortable(datetime.fromtimestamp(state.began, UTC)) or ""
    authors = authors_since(caller.store.database, began, caller.visibility())
    return any(not author.startswith("process:") for author in authors)


def _tool_calls(caller: Caller) -> int:
    if not os.path.isfile(caller.origin.transcript or ""):
        return 0
    with open(caller.origin.transcript or "", "rb") as file:
        return len(_TOOL_CALL.findall(file.read(_TRANSCRIPT_BYTES)))
