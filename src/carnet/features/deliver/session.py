"""What a coding client is told as it starts, at each prompt and tool, and as it stops."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from carnet.domain.dates import sortable
from carnet.domain.results import Context
from carnet.errors import CarnetError
from carnet.features.clients.claude_memory import pick_up
from carnet.features.deliver.at_command import only_reads
from carnet.features.deliver.delivery import MOST_TOKENS, Bond, Delivery
from carnet.features.deliver.moments import (
    MIN_BUDGET,
    PROMPT_TOKENS,
    for_attempt,
    for_prompt,
    for_tool,
    stopping,
)
from carnet.features.deliver.progress import Progress, drop_old, progress_of
from carnet.features.deliver.reminders import to_hand_off, to_save_lessons, to_save_this
from carnet.features.deliver.start import at_start
from carnet.features.projects.caller import Caller
from carnet.features.projects.checkouts import note_checkout
from carnet.storage.index import delivery as index
from carnet.storage.vault.sync_record import sync_record

_ASKED_AT_ONCE = ("opencode", "copilot", "cline", "windsurf", "antigravity")


def start(caller: Caller, *, subagent: bool = False) -> Context:
    """After a compaction too, when the agent has lost what it was shown."""
    store = caller.store
    if not subagent:
        with suppress(CarnetError, OSError):
            pick_up(caller, caller.path("."))
        drop_old(caller)
        note_checkout(caller)
    with progress_of(caller) as progress:
        progress.indexed, progress.synced = index.latest(store.database), _synced(caller)
        found = at_start(caller, store.config.start_budget, _client(caller), with_work=not subagent)
        progress.shown = [id for id in found.why if id not in found.in_part]
        progress.titled, progress.heeded, progress.spent = found.in_part, [], 0
    store.audit.record(caller.actor, "context", list(found.why))
    return found.context()


def prompt(caller: Caller, query: str) -> Context:
    with progress_of(caller) as progress:
        progress.prompts += 1
        news = _news(caller, progress, caller.store.config.start_budget)
        tokens = min(PROMPT_TOKENS, _left(caller, progress))
        found = Delivery()
        if tokens >= MIN_BUDGET:
            shown = set(progress.shown)
            found = for_prompt(caller, query, _client(caller), lambda m: m.id in shown, tokens)
        progress.note(found)
        asked = to_save_this(caller, progress, query) if _is_asked_at_once(caller) else ""
    return _given(caller, news, found, Delivery(text=asked))


def tool(
    caller: Caller,
    files: Sequence[str] = (),
    command: str | None = None,
    output: str | None = None,
    failed: bool = False,
) -> Context:
    """After a tool has run. A pipe hides a command's failure, so its output is read either way."""
    error = output if failed or (command and not only_reads(command)) else None
    with progress_of(caller) as progress:
        left, shown, found = _left(caller, progress), set(progress.shown), Delivery()
        # The second half is kept for what is about this very file, command or error.
        loosest = Bond.MODULE if 2 * left > caller.store.config.session_budget else Bond.NAMED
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
        progress.note(found)
        news = _news(caller, progress, MOST_TOKENS - found.tokens - 1)
    return _given(caller, found, news)


def attempt(caller: Caller, command: str) -> Context:
    """Before a command runs."""
    if not (cues := stopping(caller, command)):
        return Delivery().context()
    # If the attempt cannot be noted nothing is said, or the command could never run.
    with progress_of(caller, must_keep=True) as progress:
        found = for_attempt(caller, cues, progress.heeded)
        progress.heeded += found.why
        progress.note(found)
    return _given(caller, found)


def stop(caller: Caller) -> Context:
    # If this cannot be noted nothing is said, since a reminder would then hold up every stop.
    with progress_of(caller, must_keep=True) as progress:
        progress.stops += 1
        asked = [to_save_lessons(caller, progress), to_hand_off(caller, progress)]
    return Delivery(text="\n".join(filter(None, asked))).context()


def _news(caller: Caller, progress: Progress, tokens: int) -> Delivery:
    """What the session would have started with, had a sync or the index not been late."""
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


def _given(caller: Caller, *deliveries: Delivery) -> Context:
    why = {id: reason for delivery in deliveries for id, reason in delivery.why.items()}
    if why:
        caller.store.audit.record(caller.actor, "deliver", list(why))
    return Delivery(
        text="\n".join(filter(None, (delivery.text for delivery in deliveries))),
        why=why,
        omitted=sum(delivery.omitted for delivery in deliveries),
        stops=deliveries[0].stops,
    ).context()


def _is_asked_at_once(caller: Caller) -> bool:
    """Their stop cannot be held, or comes without a transcript that has the prompt."""
    is_subagent = (caller.origin.session or "").count(" ") > 1
    return _client(caller) in _ASKED_AT_ONCE and not is_subagent


def _left(caller: Caller, progress: Progress) -> int:
    return caller.store.config.session_budget - progress.spent


def _client(caller: Caller) -> str:
    return caller.actor.partition("/")[0]


def _synced(caller: Caller) -> str:
    return " ".join(str(sync_record(vault).last_attempt) for vault in caller.store.vaults.values())
