"""Finding the transcripts of followed sessions, and archiving them a little at a time."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from carnet.clients.transcripts.files import clients_transcripts, files_at
from carnet.conversations.intake import Intake
from carnet.projects.caller import Caller

_NONE_KEPT = "To keep conversations, run `carnet conversations follow` or `conversations add PATH`."
_BEING_READ = "Agents' sessions are still being read, so some may be missing. Try again shortly."

_PATIENCE_SECONDS = 0.3
_FRESH_SECONDS = 0.5
_FRESH_BYTES = 8_000_000


def read_followed(caller: Caller) -> list[str]:
    """Archive what is new in followed sessions, for a moment. Return a note if some may be missing.

    Readers of the archive call this, since the daemon may be behind or not in use.
    """
    if not caller.store.config.conversations.follow:
        return [] if caller.store.archive.open() else [_NONE_KEPT]
    files = recent_transcripts(caller, (), everywhere=True)
    archive_files(caller, files, _FRESH_SECONDS, largest=_FRESH_BYTES)
    return [_BEING_READ] if files else []


def recent_transcripts(
    caller: Caller,
    named: Iterable[str],
    *,
    everywhere: bool,
    pause: Callable[[], None] = lambda: None,
) -> list[str]:
    """Recently changed transcripts, oldest first. `named` are paths that hooks have reported."""
    roots = [*named, *(map(str, clients_transcripts()) if everywhere else ())]
    oldest = time.time() - 86400 * caller.store.config.conversations.keep_days
    changed = {}
    for file in (f for root in roots for f in files_at(root) if isinstance(f, str)):
        pause()
        with suppress(OSError):
            changed[file] = os.path.getmtime(file)
    return sorted((file for file in changed if changed[file] > oldest), key=changed.__getitem__)


def archive_files(
    caller: Caller,
    files: list[str],
    seconds: float,
    *,
    largest: float = float("inf"),
    pause: Callable[[], None] = lambda: None,
) -> None:
    """Archive transcript files for about `seconds`, popping each from the end of `files`."""
    archive, deadline = caller.store.archive, time.monotonic() + seconds
    if not (files and archive.open(create=True) and archive.writers.acquire(_PATIENCE_SECONDS)):
        return
    try:
        with Intake(caller, by_hand=False, pause=pause) as intake:
            while files and time.monotonic() < deadline:
                pause()
                if 0 < intake.unread_bytes(file := files.pop()) <= largest:
                    intake.take(file)
    finally:
        archive.writers.release()
