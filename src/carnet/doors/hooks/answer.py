"""What a coding client runs at the start of a session, on each prompt, and when its agent stops.

A hook must never get in the agent's way: whatever goes wrong, it prints nothing and succeeds.
"""

import json
import os
import re
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from carnet.domain.replies import render
from carnet.domain.replies.parts import DEFAULT_BUDGET
from carnet.domain.text import digest
from carnet.errors import CarnetError
from carnet.features.clients.claude_memory import pick_up
from carnet.features.deliver.context import context
from carnet.features.handoff.resume import brief, candidates
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import locate
from carnet.runtime.local import Session
from carnet.storage.config import Home, replace_file

DEADLINE_SECONDS = 4.0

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
_PROMPT_CHARS, _PROMPT_RESULTS, _PROMPT_BUDGET = 1500, 3, 400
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


def run_hook(event: str, client: str, home: str | None) -> NoReturn:
    # In a thread, so that nothing can outlast the deadline: being cut short is safe anywhere.
    worker = threading.Thread(target=_answer_quietly, args=(event, client, home), daemon=True)
    worker.start()
    worker.join(DEADLINE_SECONDS)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)


def _answer_quietly(event: str, client: str, home: str | None) -> None:
    # Cursor runs Claude Code's hooks as well as its own.
    if client == "claude-code" and "CURSOR_VERSION" in os.environ:
        return
    try:
        given = json.loads(sys.stdin.buffer.read(_TRANSCRIPT_BYTES).strip() or b"{}")
        _answer(event, client, Home(home), given)
    except Exception as error:  # noqa: BLE001
        said = error.message if isinstance(error, CarnetError) else type(error).__name__
        print(f"Carnet's hook did nothing: {said}", file=sys.stderr)


def _answer(event: str, client: str, home: Home, given: dict[str, Any]) -> None:
    named = os.environ.get("CURSOR_PROJECT_DIR") if client == "cursor" else None
    cwd = Path(named or given.get("cwd") or ".").resolve()
    name = f"{client} {given.get('session_id') or given.get('conversation_id') or cwd}"
    file, progress = home.cache / "sessions" / digest(name), _Progress()
    with suppress(OSError, ValueError, TypeError):
        progress = _Progress(**json.loads(file.read_bytes()))

    def work(caller: Caller) -> str:
        caller.store.loader.may_download = False
        if event == "start":
            return _start(caller, progress, cwd)
        return (_prompt if event == "prompt" else _stop)(caller, progress, given)

    session, project = Session(home, lasting=False), os.environ.get("CARNET_PROJECT")
    try:
        text = session.run(lambda store: work(locate(store, f"{client}/hook", cwd, project)), 2)
        try:
            file.parent.mkdir(exist_ok=True)
            replace_file(file, json.dumps(asdict(progress)).encode(), durable=False)
        except OSError:
            # A memory shown twice does no harm, but a reminder would hold up every stop.
            if event == "stop":
                raise
        if text:
            print(_addressed(event, client, text), flush=True)
    finally:
        session.close()


def _start(caller: Caller, progress: _Progress, cwd: Path) -> str:
    with suppress(CarnetError, OSError):
        pick_up(caller, cwd)
        for old in (caller.store.home.cache / "sessions").iterdir():
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()
    # After a compaction the agent has lost what it was shown, so the list starts again.
    standing = context(caller, DEFAULT_BUDGET)
    progress.shown = standing.ids
    return standing.text


def _prompt(caller: Caller, progress: _Progress, given: dict[str, Any]) -> str:
    from carnet.features.recall.answer import Query, answer, record_shown
    from carnet.storage.index.terms import query_terms, terms

    progress.prompts += 1
    parts = []
    # On a machine that has just woken up, the sync may have brought it only after the start.
    late = candidates(caller) if progress.prompts <= _PROMPT_RESULTS else []
    is_news = len(late) == 1 and late[0].id not in progress.shown
    if is_news and late[0].date and late[0].date.timestamp() < progress.began:
        parts.append(brief(caller, late[0], _PROMPT_BUDGET * 4))
        progress.shown.append(late[0].id)
        caller.store.audit.record(caller.actor, "context", [late[0].id])

    # Gemini puts what the start hook said in front of the prompt.
    prompt = str(given.get("prompt") or "").rpartition("</hook_context>")[2].strip()[:_PROMPT_CHARS]
    if not prompt.startswith("/") and set(query_terms(prompt)) - set(terms(_CHATTER)):
        query = Query(text=prompt, limit=_PROMPT_RESULTS, budget=_PROMPT_BUDGET, catch_up=0.3)
        reply = answer(caller, query)
        unsure = {"weak", "overridden"}
        fresh = [
            e for e in reply.results if not unsure & set(e.flags) and e.id not in progress.shown
        ]
        if fresh:
            parts.append(
                "From Carnet. " + render(replace(reply, results=fresh, omitted=0, notes=[]))
            )
            progress.shown += [entry.id for entry in fresh]
            record_shown(caller, "recall", fresh)
    return "\n".join(parts)


def _stop(caller: Caller, progress: _Progress, given: dict[str, Any]) -> str:
    if progress.reminded or given.get("stop_hook_active") or given.get("loop_count"):
        return ""
    progress.stops += 1
    calls = 0
    if (path := given.get("transcript_path")) and os.path.isfile(path):
        with open(path, "rb") as transcript:
            calls = len(_TOOL_CALL.findall(transcript.read(_TRANSCRIPT_BYTES)))
    if calls < _MANY_TOOL_CALLS and max(progress.prompts, progress.stops) < _MANY_TURNS:
        return ""
    progress.reminded = True
    handoffs = caller.store.files.handoffs(caller.project.folders if caller.project else ("",))
    is_handed_off = any(h.date and h.date.timestamp() >= progress.began for h in handoffs)
    return "" if is_handed_off else REMINDER


def _addressed(event: str, client: str, text: str) -> str:
    """The text in the form that this client takes at this event."""
    if client == "opencode":
        return text
    if client == "cursor":
        return json.dumps({"followup_message" if event == "stop" else "additional_context": text})
    if event == "stop":
        return json.dumps({"decision": "block", "reason": text})
    on_prompt = "BeforeAgent" if client == "gemini" else "UserPromptSubmit"
    name = "SessionStart" if event == "start" else on_prompt
    return json.dumps({"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}})
