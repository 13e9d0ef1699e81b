"""What a coding client is told as it starts, at each prompt and tool, and as it stops.

Each operation sends its text while it holds the lock on the session's progress. If sending fails,
the progress is not saved, so whatever the client did not get is still due.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from carnet.clients.registry import client_named
from carnet.delivery.client_memory import pick_up
from carnet.delivery.matching import only_reads
from carnet.delivery.message import MOST_TOKENS, Delivery, MatchKind
from carnet.delivery.moments import (
    MIN_BUDGET,
    PROMPT_TOKENS,
    for_attempt,
    for_prompt,
    for_tool,
    stopping,
)
from carnet.delivery.progress import Progress, check_writable, corrections, progress_of, watch
from carnet.delivery.reminders import to_hand_off, to_save_lessons, to_save_this
from carnet.delivery.start import at_start
from carnet.errors import CarnetError
from carnet.model.memory import Memory
from carnet.model.results import Context
from carnet.projects.caller import Caller
from carnet.projects.checkouts import note_checkout
from carnet.store.index import queries as index
from carnet.store.sessions import drop_old, is_start_owed, settle_start
from carnet.store.vault.sync_record import sync_record
from carnet.text.dates import sortable
from carnet.text.plain import digest

HandOver = Callable[[str], None]
"""A callback that sends text to the client, and raises if the client did not get it."""

# Clients cut a hook's text at 10,000 characters.
_HOOK_TOKENS = 2400
_BUDGET_SPENT = (
    "Carnet: this session's budget for stored notes is spent, so no more arrive by themselves. "
    "Use recall before you work on other files or commands."
)


def start(caller: Caller, *, subagent: bool = False, hand_over: HandOver | None = None) -> Context:
    """Deliver the start context. Also runs after a compaction, which loses what was shown."""
    if not subagent:
        with suppress(CarnetError, OSError):
            pick_up(caller, caller.path("."))
        drop_old(caller.store.home)
        note_checkout(caller)
    with progress_of(caller.store.home, caller.origin) as progress:
        changed = corrections(caller, progress)
        found = _begin(caller, progress, changed.tokens, subagent=subagent)
        return _give(caller, progress, hand_over, [found, changed], "context", has_start=True)


def prompt(caller: Caller, query: str, hand_over: HandOver | None = None) -> Context:
    with progress_of(caller.store.home, caller.origin) as progress:
        progress.prompts += 1
        changed = corrections(caller, progress)
        missed = _missed_start(caller, progress, changed.tokens)
        room = min(caller.store.config.start_budget, _HOOK_TOKENS - changed.tokens - MOST_TOKENS)
        news = missed or _news(caller, progress, room)
        tokens = min(PROMPT_TOKENS, _left(caller, progress))
        found = Delivery()
        if tokens >= MIN_BUDGET:
            shown = set(progress.shown)
            found = for_prompt(caller, query, _client(caller), lambda m: m.id in shown, tokens)
        progress.note(found)
        asked = to_save_this(caller, progress, query) if _is_asked_at_once(caller) else ""
        deliveries = [news, changed, found, Delivery(text=asked)]
        return _give(caller, progress, hand_over, deliveries, has_start=bool(missed))


def tool(
    caller: Caller,
    files: Sequence[str] = (),
    command: str | None = None,
    output: str | None = None,
    failed: bool = False,
    hand_over: HandOver | None = None,
) -> Context:
    """Deliver after a tool has run. Output is read even on success, as a pipe hides failure."""
    error = output if failed or (command and not only_reads(command)) else None
    with progress_of(caller.store.home, caller.origin) as progress:
        changed = corrections(caller, progress)
        missed = _missed_start(caller, progress, changed.tokens)
        left, shown, found = _left(caller, progress), set(progress.shown), Delivery()
        # Reserve the budget's second half for memories about this exact file, command or error.
        loosest = (
            MatchKind.MODULE if 2 * left > caller.store.config.session_budget else MatchKind.NAMED
        )
        if left >= MIN_BUDGET:
            found = for_tool(
                caller,
                files,
                command,
                error,
                _client(caller),
                lambda memory: memory.id in shown,
                min(left, MOST_TOKENS),
                loosest,
            )
        elif progress.spent and not progress.knows_budget_is_spent:
            found, progress.knows_budget_is_spent = Delivery(text=_BUDGET_SPENT), True
        progress.note(found)
        news = _news(caller, progress, MOST_TOKENS - found.tokens - 1)
        deliveries = [missed or Delivery(), changed, found, news]
        return _give(caller, progress, hand_over, deliveries, has_start=bool(missed))


def attempt(caller: Caller, command: str, hand_over: HandOver | None = None) -> Context:
    """Stop a command's first attempt if a memory is marked to stop it."""
    if not (cues := stopping(caller, command)):
        return Delivery().context()
    with progress_of(caller.store.home, caller.origin) as progress:
        found = for_attempt(caller, cues, lambda memory: _wording(memory) in progress.heeded)
        progress.heeded += map(_wording, found.memories)
        progress.note(found)
        # If the attempt cannot be recorded, do not stop it, or the command could never run.
        check_writable(caller.store.home, caller.origin, progress)
        return replace(_give(caller, progress, hand_over, [found]), stops=found.stops)


def stop(
    caller: Caller, *, is_scripted: bool = False, hand_over: HandOver | None = None
) -> Context:
    """Send reminders at a stop. Scripts get none: the extra turn would replace their result."""
    if is_scripted:
        return Delivery().context()
    with progress_of(caller.store.home, caller.origin) as progress:
        progress.stops += 1
        asked = [to_save_lessons(caller, progress), to_hand_off(caller, progress)]
        if any(asked):
            # If the reminder cannot be recorded, do not send it, or it would block every stop.
            check_writable(caller.store.home, caller.origin, progress)
        return _give(caller, progress, hand_over, [Delivery(text=text) for text in asked])


def _begin(caller: Caller, progress: Progress, reserved: int, *, subagent: bool) -> Delivery:
    """Build the start context and reset the progress, leaving `reserved` tokens for other text."""
    store = caller.store
    progress.indexed, progress.synced = index.latest(store.database), _synced(caller)
    found = at_start(
        caller,
        min(store.config.start_budget, _HOOK_TOKENS - reserved),
        _client(caller),
        with_work=not subagent,
    )
    progress.shown, progress.titled, progress.heeded = [], [], []
    progress.note(found)
    progress.spent, progress.knows_budget_is_spent = 0, False
    return found


def _missed_start(caller: Caller, progress: Progress, reserved: int) -> Delivery | None:
    """Return the start context if the start hook timed out or was killed, or else None."""
    # A hook that died before it reached Carnet left no record, but its client keeps a transcript.
    never_came = progress.indexed is None and os.path.isfile(caller.origin.transcript or "")
    if not (never_came or is_start_owed(caller.store.home, caller.origin)):
        return None
    # A command that was stopped since the lost start is in the agent's context.
    heeded = progress.heeded if progress.indexed is None else []
    found = _begin(caller, progress, reserved + MOST_TOKENS, subagent=_is_subagent(caller))
    progress.heeded = heeded
    return found


def _news(caller: Caller, progress: Progress, tokens: int) -> Delivery:
    """Return what the start context would have included had a sync or indexing not been late."""
    store, tokens = caller.store, min(tokens, _left(caller, progress))
    latest = index.latest(store.database)
    if progress.indexed in (None, latest) or tokens < 2 * MIN_BUDGET:
        return Delivery()
    began = sortable(datetime.fromtimestamp(progress.began, UTC)) or ""
    has_synced, client = _synced(caller) != progress.synced, _client(caller)

    def is_news(id: str, written: str, by: str | None) -> bool:
        # The agent knows what it has just saved itself.
        is_theirs = has_synced and not (by or "").startswith(client.partition("-")[0])
        return (written < began or is_theirs) and id not in (*progress.shown, *progress.titled)

    ids = {row[0] for row in index.arrived(store.database, progress.indexed or 0) if is_news(*row)}
    found = at_start(caller, tokens, client, only=ids) if ids else Delivery()
    progress.note(found)
    progress.indexed, progress.synced = latest, _synced(caller)
    return found


def _give(
    caller: Caller,
    progress: Progress,
    hand_over: HandOver | None,
    deliveries: list[Delivery],
    action: str = "deliver",
    *,
    has_start: bool = False,
) -> Context:
    """Hand the deliveries to the client, and only then record them."""
    context = Delivery(
        text="\n".join(filter(None, (delivery.text for delivery in deliveries))),
        why={id: reason for delivery in deliveries for id, reason in delivery.why.items()},
        omitted=sum(delivery.omitted for delivery in deliveries),
    ).context()
    watch(caller, progress, (memory for delivery in deliveries for memory in delivery.memories))
    if hand_over and context.text:
        hand_over(context.text)
    if has_start:
        settle_start(caller.store.home, caller.origin)
    if context.ids or action == "context":
        caller.store.audit.record(caller.actor, action, context.ids)
    return context


def _wording(memory: Memory) -> str:
    return digest(f"{memory.id} {memory.content}")


def _is_subagent(caller: Caller) -> bool:
    return (caller.origin.session or "").count(" ") > 1


def _is_asked_at_once(caller: Caller) -> bool:
    """Whether the reminder to save comes with the prompt, because it cannot wait for the stop."""
    return not client_named(_client(caller)).reminds_at_stop and not _is_subagent(caller)


def _left(caller: Caller, progress: Progress) -> int:
    return caller.store.config.session_budget - progress.spent


def _client(caller: Caller) -> str:
    return caller.actor.partition("/")[0]


def _synced(caller: Caller) -> str:
    return " ".join(str(sync_record(vault).last_attempt) for vault in caller.store.vaults.values())
