"""Answering a hook: from the client's input to an operation, and back to the client's format."""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from carnet.clients.heard import note_heard
from carnet.errors import CarnetError
from carnet.hooks.calls import HookCall, hook_call, is_scripted, tool_call
from carnet.hooks.offer import Notice, notice_at
from carnet.model.origin import Origin
from carnet.projects.switch import is_off_for_run, mark_session_off
from carnet.runtime.backend import Backend, Requester
from carnet.store.config import Home
from carnet.store.sessions import is_start_owed, locked_state, owe_start, read_state, session_file
from carnet.system.environment import using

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
    """Handle a hook's request, and call `send` once with the `stdout` or `stderr` to print.

    `send` returns when the client has the reply, and raises otherwise. Only what was sent counts as
    delivered. An `attempt`, the hook before a tool call, is answered even if the backend fails or
    is None.
    """
    has_sent = False
    notice: Notice | None = None

    def hand_over(text: str) -> None:
        nonlocal has_sent
        if has_sent:
            raise BrokenPipeError
        has_sent = True
        if notice:
            send(call.client.start_reply(text, notice.text, call.given))
            notice.note_told()
        else:
            send(call.client.reply(call.event, text, call.given))

    reply = {}
    try:
        call = hook_call(request)
        home = _home_at(request["home"])
        try:
            # Check tool calls even where Carnet is off, as an agent can change its folder or its
            # environment.
            if call.event == "attempt":
                _attempt(backend, call, home, hand_over)
            elif backend:
                notice = notice_at(call, home, backend)
                if not _serve_unless_off(backend, call, home, hand_over):
                    mark_session_off(home, call.client.name, call.session_id)
                elif notice and not has_sent:
                    hand_over("")
        finally:
            is_plugin = call.origin.environment.get("CARNET_PLUGIN")
            note_heard(home, call.client.name, "plugin-hooks" if is_plugin else "hooks")
    except Exception as error:  # noqa: BLE001
        said = error.message if isinstance(error, CarnetError) else type(error).__name__
        reply = {"stderr": f"Carnet's hook did nothing: {said}"}
    if not has_sent:
        send(reply)


def _serve_unless_off(
    backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver
) -> bool:
    """Answer the hook, or return False if a person has switched Carnet off for its session."""
    if is_off_for_run(call.origin.environment):
        return False
    try:
        _serve(backend, call, home, hand_over)
    except CarnetError as error:
        if error.code != "off":
            raise
        return False
    return True


def _serve(backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver) -> None:
    if call.client.only_context_event and call.event in ("prompt", "tool"):
        _serve_through_queue(backend, call, home, hand_over)
        return
    if _is_duplicate(call, home):
        return
    if call.client.has_lost_context(call.given):
        # The client ignores this hook's output, so the next hook sends the session-start text.
        owe_start(home, call.origin)
        return
    if call.client.compaction_mark and call.event in ("start", "prompt", "tool"):
        _notice_compaction(call, home)
    if call.event not in ("start", "subagent"):
        _call_operation(Requester(backend(), call.origin), call, hand_over)
        return
    # A start text that is still pending follows a compaction, so the agent has kept nothing.
    resumed = call.client.resumes(call.given) and not is_start_owed(home, call.origin)
    owe_start(home, call.origin)
    Requester(backend(), call.origin).session_start(
        subagent=call.event == "subagent", resumed=resumed, hand_over=hand_over
    )


def _notice_compaction(call: HookCall, home: Home) -> None:
    """Have the session-start text sent again if the transcript's new rows show a compaction."""
    with using(call.origin.environment):
        path = str(call.origin.transcript or call.client.live_transcript(call.given) or "")
    # A subagent's hooks name its parent's transcript.
    if call.client.subagent_id(call.given) or not os.path.isfile(path):
        return
    with suppress(OSError), _hook_state(home, call.origin) as state, open(path, "rb") as file:
        offset = state.offsets.get(path, 0)
        offset = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
        # The last row may still be incomplete.
        for row in takewhile(lambda row: row.endswith(b"\n"), file):
            offset += len(row)
            if re.search(call.client.compaction_mark, row):
                owe_start(home, call.origin)
        state.offsets[path] = offset


def _is_duplicate(call: HookCall, home: Home) -> bool:
    """Whether the hook is installed twice, by a plugin and `setup`, and the other copy answers."""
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
    """Refuse a tool call that `Guard` forbids, or that a `--stop` rule names.

    `Guard` keeps an agent from posing as the user, and from misusing Carnet's own files.
    """
    from carnet.clients.guard import Guard

    used, origin = tool_call(call), call.origin
    guard = Guard(str(home.root), origin.folder or Path(), origin.environment)
    if refusal := guard.refusal(used.name, used.files, used.command):
        hand_over(refusal)
        return
    edits = [use for use in used.uses if any(use.added)]
    if not (used.command or edits):
        return
    if backend:
        # Whatever is wrong with the backend, the files can still be read.
        with suppress(Exception):
            ask = Requester(backend(), origin)
            ask.session_attempt(command=used.command, uses=edits, hand_over=hand_over)
            return
    from carnet.delivery.stop_rules import attempt_from_files

    attempt_from_files(home.root, origin, used.command, edits, hand_over)


def _serve_through_queue(
    backend: Callable[[], Backend], call: HookCall, home: Home, hand_over: HandOver
) -> None:
    """Answer a hook for a client that reads hook output at only one event.

    Texts from other events are queued on disk, and sent at that event.
    """
    texts: list[str] = []

    def enqueue(text: str) -> None:
        texts.append(text)
        with _hook_state(home, call.origin) as state:
            state.queue.append(text)

    with using(call.origin.environment):
        compacted = call.client.compaction_time(call.given)
    with _hook_state(home, call.origin) as state:
        has_lost = compacted > state.compacted or call.client.has_lost_context(call.given)
        if is_start := has_lost or not state.has_started:
            owe_start(home, call.origin)
            state.has_started, state.compacted, state.queue = True, compacted, []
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
    if event == "prompt":
        if (prompt := call.client.prompt(given, call.origin.transcript)) is not None:
            ask.session_prompt(query=prompt, hand_over=hand_over)
    elif event == "tool":
        used = tool_call(call)
        ask.session_tool(
            uses=used.uses,
            command=used.command,
            output=used.output,
            failed=used.failed,
            hand_over=hand_over,
        )
    elif not call.client.is_repeated_stop(given):
        ask.session_stop(is_scripted=is_scripted(call), hand_over=hand_over)


@dataclass
class _HookState:
    """The state that a session's hooks share, kept in a file between their runs."""

    claims: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By event: which installed copy of the hook answered it last, and when."""
    registrations: list[str] = field(default_factory=list)
    """Every installed copy of the hook (a plugin's, `setup`'s) that tried to answer an event."""
    offsets: dict[str, int] = field(default_factory=dict)
    """By path: how far the session's transcript has been searched for a compaction."""
    compacted: int = 0
    """The client's `compaction_time` when the session-start text was last sent."""
    has_started: bool = False
    queue: list[str] = field(default_factory=list)
    """The texts queued for the next event at which the client reads a hook's output."""

    def claim(self, registration: str, event: str) -> bool:
        """Claim an event for one installed copy of the hook. Return False if another copy has it.

        A plugin and `setup` may each install the hook, and the first to run wins. The client's
        settings cannot decide it: a listed hook may be untrusted, off or broken.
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
