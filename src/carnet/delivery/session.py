"""The operations behind the hooks: what an agent is sent at each event of its session.

Each operation sends its text while it holds the lock on the session's state. If sending fails, the
state is not saved, so a later hook sends whatever the client did not get.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from carnet.clients.registry import client_behind, client_named
from carnet.delivery.client_files import import_client_memory
from carnet.delivery.context import (
    MIN_BUDGET,
    PROMPT_TOKENS,
    for_attempt,
    for_prompt,
    for_tool,
    stop_rules_for,
)
from carnet.delivery.message import MOST_TOKENS, Delivery, MatchKind
from carnet.delivery.reminders import (
    MANY_TOOL_CALLS,
    handoff_reminder,
    lessons_reminder,
)
from carnet.delivery.results import Context
from carnet.delivery.start import at_start
from carnet.delivery.state import (
    SessionState,
    can_save,
    corrections,
    note_places,
    session_state,
    track,
)
from carnet.errors import CarnetError
from carnet.model.edits import FileUse, only_reads
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.locate import record_checkout
from carnet.projects.survey import survey_of
from carnet.store.audit import Cost
from carnet.store.index import queries as index
from carnet.store.sessions import changing_activity, is_start_owed, note_latest, settle_start
from carnet.store.vault.sync_record import sync_record
from carnet.text.dates import sortable
from carnet.text.plain import digest, tokens_in

HandOver = Callable[[str], None]
"""A callback that sends text to the client, and raises if the client did not get it."""

# Clients cut a hook's text at 10,000 characters.
_HOOK_TOKENS = 2400
_BUDGET_SPENT = (
    "Carnet: this session's budget for stored notes is spent, so no more arrive by themselves. "
    "Use recall before you work on other files or commands."
)
_NOT_RECORDED = (
    "Carnet cannot write to its disk to record this attempt, so it will stop the next one too. "
    "If it is still right, ask the user to do it."
)


def start(
    caller: Caller,
    *,
    subagent: bool = False,
    resumed: bool = False,
    hand_over: HandOver | None = None,
) -> Context:
    """Send an agent the rules and unfinished work that its session starts with.

    Everything is sent again after a compaction. A `resumed` session gets only what it lacks.
    """
    if not subagent:
        with suppress(CarnetError, OSError):
            import_client_memory(caller, caller.path("."))
        record_checkout(caller)
        with changing_activity(caller.store.home) as recent:
            here = str(caller.root or caller.origin.folder)
            note_latest(recent.sessions, {here: caller.origin.session or ""})
        if caller.store.has_upkeep:
            # Have the survey ready for the first tool call.
            survey_of(caller, seconds=0)
    with session_state(caller.store.home, caller.origin) as state:
        changed = corrections(caller, state)
        again = "" if state.indexed is None else "resumed" if resumed else "again"
        if resumed and state.indexed is not None:
            found = _resumed_context(caller, state, changed.tokens)
        else:
            found = _start_context(caller, state, changed.tokens, subagent=subagent)
        return _send(
            caller, state, hand_over, [found, changed], "start", has_start=True, again=again
        )


def prompt(caller: Caller, query: str, hand_over: HandOver | None = None) -> Context:
    with session_state(caller.store.home, caller.origin) as state:
        state.prompts += 1
        changed = corrections(caller, state)
        missed = _missed_start(caller, state, changed.tokens)
        room = min(caller.store.config.start_budget, _HOOK_TOKENS - changed.tokens - PROMPT_TOKENS)
        late = missed or _late_arrivals(caller, state, room)
        tokens = min(PROMPT_TOKENS, _budget_left(caller, state))
        found = Delivery()
        if tokens >= MIN_BUDGET:
            found = for_prompt(caller, query, _client(caller), set(state.shown), tokens)
        state.record(found)
        state.near_prompts = list(dict.fromkeys([*state.near_prompts, *found.why, *found.left_out]))
        asked = lessons_reminder(caller, state) if _is_reminded_at_prompt(caller) else ""
        deliveries = [late, changed, found, Delivery(text=asked)]
        return _send(caller, state, hand_over, deliveries, "prompt", has_start=bool(missed))


def tool(
    caller: Caller,
    uses: Sequence[FileUse] = (),
    command: str | None = None,
    output: str | None = None,
    failed: bool = False,
    hand_over: HandOver | None = None,
) -> Context:
    """Send an agent the memories about the files, command or error of a tool call that has run.

    A command's output is searched for errors even on success, since a pipe can hide a failure.
    """
    error = output if failed or (command and not only_reads(command)) else None
    if not failed and (edited := [use.path for use in uses if use.kind == "edit"]):
        paths = (os.path.realpath(caller.path(path.replace("\0", ""))) for path in edited)
        with changing_activity(caller.store.home) as recent:
            note_latest(recent.edited, dict.fromkeys(paths, time.time()))
    with session_state(caller.store.home, caller.origin) as state:
        state.tool_calls = min(state.tool_calls + 1, MANY_TOOL_CALLS)
        changed = corrections(caller, state)
        missed = _missed_start(caller, state, changed.tokens)
        left, shown, found = _budget_left(caller, state), {*state.shown, *state.loaded}, Delivery()
        # Reserve the budget's second half for memories about this exact file, command or error.
        loosest_kind = (
            MatchKind.MODULE if 2 * left > caller.store.config.session_budget else MatchKind.NAMED
        )
        if left >= MIN_BUDGET:
            tokens, client = min(left, MOST_TOKENS), _client(caller)
            found = for_tool(
                caller,
                uses,
                command,
                error,
                client,
                shown,
                tokens,
                loosest_kind,
                state.near_prompts,
            )
            state.loaded += [id for id in found.loaded if id not in shown]
        elif state.spent and not state.was_told_budget_is_spent:
            found, state.was_told_budget_is_spent = Delivery(text=_BUDGET_SPENT), True
        state.record(found)
        late = _late_arrivals(caller, state, MOST_TOKENS - found.tokens - 1)
        deliveries = [missed or Delivery(), changed, found, late]
        return _send(caller, state, hand_over, deliveries, "tool", has_start=bool(missed))


def attempt(
    caller: Caller,
    command: str | None = None,
    uses: Sequence[FileUse] = (),
    hand_over: HandOver | None = None,
) -> Context:
    """Block the first attempt at a command or an edit that a memory marked `--stop` names."""
    if caller.store.unread:
        raise CarnetError("busy", "The index is still being built.")
    if not (matches := stop_rules_for(caller, command, uses)):
        return Delivery().context()
    with session_state(caller.store.home, caller.origin) as state:
        found = for_attempt(caller, [m for m in matches if _wording(m.memory) not in state.stopped])
        state.stopped += map(_wording, found.memories)
        state.record(found)
        is_unrecorded = found.stops and not can_save(caller.store.home, caller.origin, state)
        deliveries = [found, Delivery(text=_NOT_RECORDED if is_unrecorded else "")]
        return replace(_send(caller, state, hand_over, deliveries, "tool"), stops=found.stops)


def stop(
    caller: Caller, *, is_scripted: bool = False, hand_over: HandOver | None = None
) -> Context:
    """Remind an agent, as it ends its turn, to save what it learned and to write a handoff.

    A scripted run gets no reminder, since the extra turn would replace its result.
    """
    if is_scripted:
        return Delivery().context()
    with session_state(caller.store.home, caller.origin) as state:
        state.stops += 1
        asked = [lessons_reminder(caller, state), handoff_reminder(caller, state)]
        if any(asked) and not can_save(caller.store.home, caller.origin, state):
            # A reminder that cannot be recorded would block every stop.
            return Delivery().context()
        return _send(caller, state, hand_over, [Delivery(text=text) for text in asked], "stop")


def _start_context(
    caller: Caller, state: SessionState, reserved: int, *, subagent: bool
) -> Delivery:
    """Build the text that a session starts with, and reset the record of what it was shown.

    `reserved` tokens of the hook's limit are left for other text.
    """
    store = caller.store
    state.indexed, state.synced = index.latest(store.database), _synced(caller)
    found = at_start(
        caller,
        min(store.config.start_budget, _HOOK_TOKENS - reserved),
        _client(caller),
        with_work=not subagent,
    )
    state.shown, state.shown_in_part, state.stopped = [], [], []
    state.lost_on_resume, state.loaded = [], []
    state.record(found)
    state.spent, state.was_told_budget_is_spent = 0, False
    return found


def _resumed_context(caller: Caller, state: SessionState, reserved: int) -> Delivery:
    """Build the part of the session-start text that a resumed session has lost, or never had."""
    store, client, lost = caller.store, client_named(_client(caller)), set(state.lost_on_resume)
    state.indexed, state.synced = index.latest(store.database), _synced(caller)
    state.shown = [id for id in state.shown if id not in lost]
    state.shown_in_part = [id for id in state.shown_in_part if id not in lost]
    # Copilot CLI drops the rule files that it has loaded, too.
    state.lost_on_resume, state.loaded = [], []
    if "tool" not in client.kept_on_resume:
        state.stopped, state.spent, state.was_told_budget_is_spent = [], 0, False
    budget = min(store.config.start_budget, _HOOK_TOKENS - reserved)
    found = at_start(caller, budget, client.name)
    lacking = found.why.keys() - {*state.shown, *state.shown_in_part}
    if "start" in client.kept_on_resume or lacking != found.why.keys():
        found = at_start(caller, budget, client.name, only=lacking) if lacking else Delivery()
    # Like any start, this does not count against the session's budget.
    state.record(found)
    state.spent -= found.tokens
    return found


def _missed_start(caller: Caller, state: SessionState, reserved: int) -> Delivery | None:
    """Return the session-start text if the agent still has to get it, else None.

    That happens when the start hook, at first or after a compaction, did not deliver it.
    """
    if state.indexed is not None and not is_start_owed(caller.store.home, caller.origin):
        return None
    # The agent has seen any rule that stopped a command since the missed start.
    stopped, shown = (state.stopped, state.shown) if state.indexed is None else ([], [])
    found = _start_context(caller, state, reserved + PROMPT_TOKENS, subagent=_is_subagent(caller))
    state.stopped, state.shown = stopped, state.shown + shown
    return found


def _late_arrivals(caller: Caller, state: SessionState, tokens: int) -> Delivery:
    """Return the rules and handoffs that were synced or indexed after the session's start text.

    These are only the ones that the start text would have included, had they been there in time.
    """
    store, tokens = caller.store, min(tokens, _budget_left(caller, state))
    latest = index.latest(store.database)
    if state.indexed in (None, latest) or tokens < 2 * MIN_BUDGET:
        return Delivery()
    began = sortable(datetime.fromtimestamp(state.began, UTC)) or ""
    has_synced, client = _synced(caller) != state.synced, _client(caller)

    def is_late(id: str, written: str, by: str | None) -> bool:
        # The agent knows what it has just saved itself.
        is_theirs = has_synced and client_behind(by or "") != client_behind(client)
        return (written < began or is_theirs) and id not in (*state.shown, *state.shown_in_part)

    ids = {row[0] for row in index.arrived(store.database, state.indexed or 0) if is_late(*row)}
    found = at_start(caller, tokens, client, only=ids) if ids else Delivery()
    state.record(found)
    state.indexed, state.synced = latest, _synced(caller)
    return found


def _send(
    caller: Caller,
    state: SessionState,
    hand_over: HandOver | None,
    deliveries: list[Delivery],
    event: str,
    *,
    has_start: bool = False,
    again: str = "",
) -> Context:
    """Join the deliveries and send them to the client, and only then log them as delivered.

    `again` is the log's word for a start that is not the session's first.
    """
    context = Delivery(
        text="\n".join(filter(None, (delivery.text for delivery in deliveries))),
        why={id: reason for delivery in deliveries for id, reason in delivery.why.items()},
        episodes=[id for delivery in deliveries for id in delivery.episodes],
        omitted=sum(delivery.omitted for delivery in deliveries),
    ).context()
    track(caller, state, (memory for delivery in deliveries for memory in delivery.memories))
    if hand_over and context.text:
        hand_over(context.text)
    if has_start:
        settle_start(caller.store.home, caller.origin)
    if event not in client_named(_client(caller)).kept_on_resume:
        state.lost_on_resume += [*context.ids, *context.episodes]
    note_places(caller, deliveries)
    if context.text or event == "start":
        cost = Cost(
            tokens=tokens_in(context.text),
            project=caller.project.folders[0] if caller.project else "",
            # A subagent's tokens are its session's.
            session=digest(" ".join((caller.origin.session or "").split(" ")[:2])),
            event="subagent" if event == "start" and _is_subagent(caller) else again or event,
            places=sorted({place for own in deliveries for place in own.places.values() if place}),
            episodes=context.episodes,
        )
        action = "context" if event == "start" else "deliver"
        caller.store.audit.record(caller.actor, action, context.ids, cost=cost)
    return context


def _wording(memory: Memory) -> str:
    return digest(f"{memory.id} {memory.content}")


def _is_subagent(caller: Caller) -> bool:
    return (caller.origin.session or "").count(" ") > 1


def _is_reminded_at_prompt(caller: Caller) -> bool:
    """Whether to send the reminder to save memories at a prompt, as the stop hook cannot."""
    return not client_named(_client(caller)).reminds_at_stop and not _is_subagent(caller)


def _budget_left(caller: Caller, state: SessionState) -> int:
    return caller.store.config.session_budget - state.spent


def _client(caller: Caller) -> str:
    return caller.actor.partition("/")[0]


def _synced(caller: Caller) -> str:
    return " ".join(str(sync_record(vault).last_attempt) for vault in caller.store.vaults.values())
