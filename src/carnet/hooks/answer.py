"""Answering a hook: from the client's input to an operation, and back to the client's format."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.hooks.calls import HookCall, hook_call, is_scripted, tool_call
from carnet.model.origin import Origin
from carnet.runtime.backend import Backend, Requester
from carnet.store.config import Home, replace_file
from carnet.store.locks import Lock
from carnet.store.sessions import owe_start, session_file

HandOver = Callable[[str], None]


def answer(
    backend: Callable[[], Backend],
    request: Mapping[str, Any],
    send: Callable[[dict[str, Any]], None],
) -> None:
    """Call `send` once, with what the hook is to print (`stdout`, `stderr`) and its `status`.

    `send` returns when the client has the reply, and raises otherwise. Only what was sent counts as
    delivered.
    """
    has_sent = False

    def hand_over(text: str) -> None:
        nonlocal has_sent
        has_sent = True
        send(call.client.reply(call.event, text, call.given))

    reply = {}
    try:
        call = hook_call(request)
        _serve(backend, call, Home(request["home"]), hand_over)
    except Exception as error:  # noqa: BLE001
        said = error.message if isinstance(error, CarnetError) else type(error).__name__
        reply = {"stderr": f"Carnet's hook did nothing: {said}"}
    if not has_sent:
        send(reply)


def _serve(backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver) -> None:
    if call.event == "attempt" and (refusal := _refusal(call, home)):
        hand_over(refusal)
        return
    if call.client.only_context_event and call.event in ("prompt", "tool"):
        _serve_through_queue(backend, call, home, hand_over)
        return
    # Skip this check in tool hooks, which never repeat a text and have the least time.
    if call.event not in ("attempt", "tool"):
        with memo_of(home, call.origin) as memo:
            if not memo.lets_speak(call.registration, call.event):
                return
    if call.event in ("start", "subagent"):
        owe_start(home, call.origin)
    _ask(Requester(backend(), call.origin), call, hand_over)


def _refusal(call: HookCall, home: Home) -> str:
    """The guard's reason to refuse a tool call, or "". It works even while the store is broken."""
    from carnet.clients.guard import Guard

    used, origin = tool_call(call), call.origin
    guard = Guard(str(home.root), origin.folder or Path(), origin.environment)
    return guard.refusal(used.name, used.files, used.command)


def _serve_through_queue(
    backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver
) -> None:
    """Queue texts in the memo, and deliver them at the one event where the client reads output."""

    texts: list[str] = []

    def enqueue(text: str) -> None:
        texts.append(text)
        with memo_of(home, call.origin) as memo:
            memo.waiting.append(text)

    with memo_of(home, call.origin) as memo:
        if is_start := not memo.has_started or call.client.has_lost_context(call.given):
            owe_start(home, call.origin)
            memo.has_started, memo.waiting = True, []
    ask, is_heard = Requester(backend(), call.origin), call.event == call.client.only_context_event
    if is_start:
        ask.call("session_start", hand_over=enqueue)
    _ask(ask, call, enqueue)
    with memo_of(home, call.origin) as memo:
        # On a full disk the memo has kept none of this hook's texts.
        if is_heard and (waiting := dict.fromkeys([*memo.waiting, *texts])):
            hand_over("\n".join(waiting))
            memo.waiting = []


def _ask(ask: Requester, call: HookCall, hand_over: HandOver) -> None:
    event, given = call.event, call.given
    if event in ("start", "subagent"):
        ask.call("session_start", subagent=event == "subagent", hand_over=hand_over)
    elif event == "prompt":
        if (prompt := call.client.prompt(given, call.origin.transcript)) is not None:
            ask.call("session_prompt", query=prompt, hand_over=hand_over)
    elif event == "tool":
        used = tool_call(call)
        ask.call(
            "session_tool",
            files=used.files,
            command=used.command,
            output=used.output,
            failed=used.failed,
            hand_over=hand_over,
        )
    elif event == "attempt":
        if command := tool_call(call).command:
            ask.call("session_attempt", command=command, hand_over=hand_over)
    elif not call.client.is_repeated_stop(given):
        ask.call("session_stop", is_scripted=is_scripted(call), hand_over=hand_over)


# Longer than the gap between two hooks of one event, even with a slow user's hook between them.
_TURN_SECONDS = 60.0
_PATIENCE_SECONDS = 1.5


@dataclass
class Memo:
    speakers: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By event: the registration that answered it last, and when."""
    has_started: bool = False
    waiting: list[str] = field(default_factory=list)
    """The texts queued for the next event at which the client reads a hook's output."""

    def lets_speak(self, registration: str, event: str) -> bool:
        """Whether this registration answers the event. Of a plugin's and `setup`'s, the first wins.

        The client's settings cannot decide it: a listed hook may be untrusted, off or broken.
        """
        speaker, since = self.speakers.get(event, (registration, 0.0))
        if speaker != registration and abs(time.time() - since) < _TURN_SECONDS:
            return False
        self.speakers[event] = registration, time.time()
        return True


@contextmanager
def memo_of(home: Home, origin: Origin) -> Iterator[Memo]:
    file = session_file(home, origin, ".memo")
    lock = Lock(file.with_suffix(".memo-lock"))
    # Ignore errors: a missing home has no texts, and on a full disk a repeat beats silence.
    with suppress(OSError):
        for folder in (file.parents[1], file.parent):
            folder.mkdir(exist_ok=True)
        lock.acquire(_PATIENCE_SECONDS)
    try:
        memo = Memo()
        with suppress(OSError, ValueError, TypeError):
            memo = Memo(**json.loads(file.read_bytes()))
        yield memo
        with suppress(OSError):
            replace_file(file, json.dumps(vars(memo)).encode(), durable=False)
    finally:
        lock.release()
