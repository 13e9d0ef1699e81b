"""Answering a hook: from the client's input to an operation, and back to the client's format."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.hooks.calls import HookCall, hook_call, is_scripted, tool_call
from carnet.model.origin import Origin
from carnet.runtime.backend import Backend, Requester
from carnet.store.config import Home
from carnet.store.sessions import locked_state, owe_start, read_state, session_file

HandOver = Callable[[str], None]

# Longer than the gap between two hooks of one event, even with a slow user's hook between them.
_CLAIM_SECONDS = 60.0
# A new `Home` reads the table of mounts to find its cache folder, which is too slow for each hook.
_home_at = cache(Home)


def answer(
    backend: Callable[[], Backend] | None,
    request: Mapping[str, Any],
    send: Callable[[dict[str, Any]], None],
) -> None:
    """Call `send` once, with what the hook is to print (`stdout`, `stderr`) and its `status`.

    `send` returns when the client has the reply, and raises otherwise. Only what was sent counts as
    delivered. An `attempt` is also answered if the backend fails, or is None.
    """
    has_sent = False

    def hand_over(text: str) -> None:
        nonlocal has_sent
        if has_sent:
            raise BrokenPipeError
        has_sent = True
        send(call.client.reply(call.event, text, call.given))

    reply = {}
    try:
        call = hook_call(request)
        home = _home_at(request["home"])
        if call.event == "attempt":
            _attempt(backend, call, home, hand_over)
        elif backend:
            _serve(backend, call, home, hand_over)
    except Exception as error:  # noqa: BLE001
        said = error.message if isinstance(error, CarnetError) else type(error).__name__
        reply = {"stderr": f"Carnet's hook did nothing: {said}"}
    if not has_sent:
        send(reply)


def _serve(backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver) -> None:
    if call.client.only_context_event and call.event in ("prompt", "tool"):
        _serve_through_queue(backend, call, home, hand_over)
        return
    if _is_duplicate(call, home):
        return
    if call.event in ("start", "subagent"):
        owe_start(home, call.origin)
    _call_operation(Requester(backend(), call.origin), call, hand_over)


def _is_duplicate(call: HookCall, home: Home) -> bool:
    """Whether another registration of the hook, a plugin's or `setup`'s, answers this event."""
    # A tool hook never repeats a text, and has the least time.
    if call.event == "tool":
        return False
    if call.event == "prompt":
        # Locking is slow, and needless if the session's start came through this registration alone.
        known = read_state(_state_file(home, call.origin), _HookState)
        if "start" in known.claims and known.registrations == [call.registration]:
            return False
    with _hook_state(home, call.origin) as state:
        return not state.claim(call.registration, call.event)


def _attempt(
    backend: Callable[[], Backend] | None, call: HookCall, home: Home, hand_over: HandOver
) -> None:
    """Refuse a tool call that the guard forbids, or a command that a `--stop` rule names."""
    from carnet.clients.guard import Guard

    used, origin = tool_call(call), call.origin
    guard = Guard(str(home.root), origin.folder or Path(), origin.environment)
    if refusal := guard.refusal(used.name, used.files, used.command):
        hand_over(refusal)
        return
    if not used.command:
        return
    if backend:
        # Whatever is wrong with the backend, the files can still be read.
        with suppress(Exception):
            ask = Requester(backend(), origin)
            ask.session_attempt(command=used.command, hand_over=hand_over)
            return
    from carnet.delivery.stop_rules import attempt_from_files

    attempt_from_files(home.root, origin, used.command, hand_over)


def _serve_through_queue(
    backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver
) -> None:
    """Queue texts on disk, and deliver them at the one event where the client reads output."""
    texts: list[str] = []

    def enqueue(text: str) -> None:
        texts.append(text)
        with _hook_state(home, call.origin) as state:
            state.queue.append(text)

    with _hook_state(home, call.origin) as state:
        if is_start := not state.has_started or call.client.has_lost_context(call.given):
            owe_start(home, call.origin)
            state.has_started, state.queue = True, []
    ask, is_read = Requester(backend(), call.origin), call.event == call.client.only_context_event
    if is_start:
        ask.session_start(hand_over=enqueue)
    _call_operation(ask, call, enqueue)
    with _hook_state(home, call.origin) as state:
        # On a full disk the queue has kept none of this hook's texts.
        if is_read and (queued := dict.fromkeys([*state.queue, *texts])):
            hand_over("\n".join(queued))
            state.queue = []


def _call_operation(ask: Requester, call: HookCall, hand_over: HandOver) -> None:
    event, given = call.event, call.given
    if event in ("start", "subagent"):
        ask.session_start(subagent=event == "subagent", hand_over=hand_over)
    elif event == "prompt":
        if (prompt := call.client.prompt(given, call.origin.transcript)) is not None:
            ask.session_prompt(query=prompt, hand_over=hand_over)
    elif event == "tool":
        used = tool_call(call)
        ask.session_tool(
            files=used.files,
            command=used.command,
            output=used.output,
            failed=used.failed,
            hand_over=hand_over,
        )
    elif not call.client.is_repeated_stop(given):
        ask.session_stop(is_scripted=is_scripted(call), hand_over=hand_over)


@dataclass
class _HookState:
    """What one hook of a session leaves for the next."""

    claims: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By event: the registration that answered it last, and when."""
    registrations: list[str] = field(default_factory=list)
    """All the registrations that have tried to claim an event."""
    has_started: bool = False
    queue: list[str] = field(default_factory=list)
    """The texts queued for the next event at which the client reads a hook's output."""

    def claim(self, registration: str, event: str) -> bool:
        """Whether this registration answers the event. Of a plugin's and `setup`'s, the first wins.

        The client's settings cannot decide it: a listed hook may be untrusted, off or broken.
        """
        self.registrations = sorted({*self.registrations, registration})
        holder, since = self.claims.get(event, (registration, 0.0))
        if holder != registration and abs(time.time() - since) < _CLAIM_SECONDS:
            return False
        self.claims[event] = registration, time.time()
        return True


def _hook_state(home: Home, origin: Origin) -> AbstractContextManager[_HookState]:
    return locked_state(_state_file(home, origin), _HookState)


def _state_file(home: Home, origin: Origin) -> Path:
    # A purge deletes the files with this suffix, since the queue quotes memories.
    return session_file(home, origin, ".memo")
