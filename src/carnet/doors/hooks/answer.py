"""From what a client gives its hook to an operation, and back in the form that the client takes."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from carnet.domain.origin import Origin
from carnet.domain.results import Context
from carnet.errors import CarnetError
from carnet.runtime.backend import Backend, Requester

_PROMPT_CHARS = 1500


def answer(backend: Callable[[], Backend], request: Mapping[str, Any]) -> dict[str, str]:
    """What the hook is to print, on `stdout` and on `stderr`. It never fails."""
    try:
        text = _text(backend(), request)
    except Exception as error:  # noqa: BLE001
        said = error.message if isinstance(error, CarnetError) else type(error).__name__
        return {"stderr": f"Carnet's hook did nothing: {said}"}
    return {"stdout": _addressed(request["event"], request["client"], text)} if text else {}


def _text(backend: Backend, request: Mapping[str, Any]) -> str:
    event, client, environment = request["event"], request["client"], request["environment"]
    given = json.loads(request["input"].strip() or b"{}")
    named = environment.get("CURSOR_PROJECT_DIR") if client == "cursor" else None
    folder = Path(request["folder"], named or given.get("cwd") or ".").resolve()
    origin = Origin(
        actor=f"{client}/hook",
        environment=environment,
        folder=folder,
        project=environment.get("CARNET_PROJECT"),
        session=f"{client} {given.get('session_id') or given.get('conversation_id') or folder}",
    )
    ask = Requester(backend, origin)
    if event == "start":
        return ask.get(Context, "session_start").text
    if event == "prompt":
        # Gemini puts what the start hook said in front of the prompt.
        prompt = str(given.get("prompt") or "").rpartition("</hook_context>")[2].strip()
        return ask.get(Context, "session_prompt", query=prompt[:_PROMPT_CHARS]).text
    if given.get("stop_hook_active") or given.get("loop_count"):
        return ""
    return ask.get(Context, "session_stop", transcript=given.get("transcript_path")).text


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
