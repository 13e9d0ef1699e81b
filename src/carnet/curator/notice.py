"""Telling the user, once, that enough has piled up for the curator."""

from contextlib import suppress

from carnet.conversations.places import own_filter
from carnet.conversations.unlearned import unread
from carnet.curator.queue import judged_marks, mark, may_curate
from carnet.errors import CarnetError
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store import curation

_ENOUGH = 30
_LOOKED_AT = 100
_NOTICE = (
    f"Carnet has {_ENOUGH} or more notes and past tasks that nobody has looked over. Say "
    '"tidy my memory" to have this agent do it, or run `carnet tidy --with CLIENT` in a terminal. '
    "You can review and undo the result."
)


def pile_notice(caller: Caller, *, is_told: bool = False) -> Changed:
    """Return the notice for a session's start as a note, or record that the user has been told."""
    told = caller.store.home.state / "tidy-offered"
    if is_told:
        with suppress(OSError):
            told.touch(0o600)
    is_known = told.exists() and not _has_run_since(caller, told.stat().st_mtime)
    is_news = not (is_known or curation.consent(caller.store.home)) and _has_piled_up(caller)
    return Changed(status="noted", ids=[], paths=[], notes=[_NOTICE] * is_news)


def _has_piled_up(caller: Caller) -> bool:
    store = caller.store
    local = curation.verdicts(store.home).marks
    count = sum(
        mark(memory.content) not in judged_marks(memory) and memory.id not in local
        for memory in store.files.seen(caller.visibility(), limit=_LOOKED_AT)
        if may_curate(store, memory)
    )
    with suppress(CarnetError):
        if count < _ENOUGH and store.archive.open_if_current():
            count += len(unread(store.archive, own_filter(caller), limit=_ENOUGH))
    return count >= _ENOUGH


def _has_run_since(caller: Caller, moment: float) -> bool:
    """Whether the queue has been worked through, so that what waits now is a new pile."""
    last = next(curation.runs(caller.store.home), None)
    return bool(last and last.ended > moment and not (last.is_open or last.stopped))
