"""What a session of a coding client is told as it starts, at each prompt, and as it stops."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from carnet.domain.replies import render
from carnet.domain.results import Context
from carnet.domain.text import digest
from carnet.errors import CarnetError
from carnet.features.clients.claude_memory import pick_up
from carnet.features.deliver.context import context
from carnet.features.handoff.resume import brief, candidates
from carnet.features.projects.caller import Caller
from carnet.features.recall.answer import Query, recall, record_shown
from carnet.storage.config import replace_file
from carnet.storage.index.terms import query_terms, terms

REMINDER = (
    "Carnet: if this work is unfinished, call the handoff tool now with the goal, decisions, "
    "failed attempts and next step, so that any agent can resume it. If it is finished, just say "
    "so briefly. You will not be reminded again."
)
_MANY_TOOL_CALLS = 15
_MANY_TURNS = 10
_TOOL_CALL = re.compile(
    rb'"type": ?"(?:tool_use|function_call|custom_tool_call)"|"functionResponse"'
)
_TRANSCRIPT_BYTES = 8 * 1024 * 1024
_PROMPT_RESULTS, _PROMPT_BUDGET = 3, 400
_CHATTER = (
    "yes no ok okay sure thanks thank please continue go ahead on proceed do it done fix next"
)
_KEPT_SECONDS = 7 * 86400


@dataclass
class _Progress:
    """What is known of one session of a client. It is disposable, and holds no text."""

    began: float = field(default_factory=time.time)
    shown: list[str] = field(default_factory=list)
    prompts: int = 0
    stops: int = 0
    reminded: bool = False


def start(caller: Caller) -> Context:
    progress = _progress(caller)
    with suppress(CarnetError, OSError):
        pick_up(caller, caller.path("."))
        for old in _file(caller).parent.iterdir():
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()
    # After a compaction the agent has lost what it was shown, so the list starts again.
    standing = context(caller)
    progress.shown = standing.ids
    # A memory that is shown twice does no harm.
    with suppress(OSError):
        _keep(caller, progress)
    return standing


def prompt(caller: Caller, query: str) -> Context:
    progress = _progress(caller)
    progress.prompts += 1
    parts, ids = [], []
    # On a machine that has just woken up, the sync may have brought it only after the start.
    late = candidates(caller) if progress.prompts <= _PROMPT_RESULTS else []
    is_news = len(late) == 1 and late[0].id not in progress.shown
    if is_news and late[0].date and late[0].date.timestamp() < progress.began:
        parts.append(brief(caller, late[0], _PROMPT_BUDGET * 4))
        ids.append(late[0].id)
        caller.store.audit.record(caller.actor, "context", [late[0].id])

    if not query.startswith("/") and set(query_terms(query)) - set(terms(_CHATTER)):
        asked = Query(query=query, limit=_PROMPT_RESULTS, budget=_PROMPT_BUDGET, catch_up=0.3)
        reply, unsure = recall(caller, asked), {"weak", "overridden"}
        fresh = [
            e for e in reply.results if not unsure & set(e.flags) and e.id not in progress.shown
        ]
        if fresh:
            parts.append(
                "From Carnet. " + render(replace(reply, results=fresh, omitted=0, notes=[]))
            )
            ids += [entry.id for entry in fresh]
            record_shown(caller, "recall", fresh)
    progress.shown += ids
    with suppress(OSError):
        _keep(caller, progress)
    return Context(text="\n".join(parts), ids=ids, omitted=0)


def stop(caller: Caller, transcript: str | None = None) -> Context:
    progress, text = _progress(caller), ""
    if not progress.reminded:
        progress.stops += 1
        turns = max(progress.prompts, progress.stops)
        if turns >= _MANY_TURNS or _tool_calls(caller, transcript) >= _MANY_TOOL_CALLS:
            progress.reminded = True
            folders = caller.project.folders if caller.project else ("",)
            dates = filter(None, (h.date for h in caller.store.files.handoffs(folders)))
            text = "" if any(date.timestamp() >= progress.began for date in dates) else REMINDER
        # If this fails nothing is said, since a reminder would then hold up every stop.
        _keep(caller, progress)
    return Context(text=text, ids=[], omitted=0)


def _tool_calls(caller: Caller, transcript: str | None) -> int:
    if not (transcript and os.path.isfile(path := caller.path(transcript))):
        return 0
    with path.open("rb") as file:
        return len(_TOOL_CALL.findall(file.read(_TRANSCRIPT_BYTES)))


def _file(caller: Caller) -> Path:
    return caller.store.home.cache / "sessions" / digest(caller.origin.session or "")


def _progress(caller: Caller) -> _Progress:
    with suppress(OSError, ValueError, TypeError):
        return _Progress(**json.loads(_file(caller).read_bytes()))
    return _Progress()


def _keep(caller: Caller, progress: _Progress) -> None:
    (file := _file(caller)).parent.mkdir(exist_ok=True)
    replace_file(file, json.dumps(asdict(progress)).encode(), durable=False)
