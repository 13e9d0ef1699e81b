"""What is known of one context of a client. It is disposable, and holds no text."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from carnet.domain.origin import Origin
from carnet.features.deliver.delivery import Delivery
from carnet.storage.config import Home, replace_file
from carnet.storage.locks import Lock
from carnet.storage.sessions import session_file

_PATIENCE_SECONDS = 1.5


@dataclass
class Progress:
    began: float = field(default_factory=time.time)
    shown: list[str] = field(default_factory=list)
    titled: list[str] = field(default_factory=list)
    """The start gave only their titles, so they can still arrive in full."""
    heeded: list[str] = field(default_factory=list)
    """Digests of the memories, each in one wording, that have stopped a command."""
    given: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By id: a digest of the wording that the session has, and the revision at the last check.

    It outlasts a compaction or a resume, after which the agent may still have the old words.
    """
    spent: int = 0
    """Tokens since the start."""
    knows_budget_is_spent: bool = False
    indexed: int | None = None
    """How far the index went when standing rules were last looked for. None before a start."""
    synced: str = ""
    prompts: int = 0
    stops: int = 0
    reminded: bool = False
    has_saved: bool = False
    """It has remembered something, or was asked to."""
    bookmark: dict[str, Any] = field(default_factory=dict)
    """How far its transcript was read for lessons."""

    def note(self, delivery: Delivery) -> None:
        self.shown += [id for id in delivery.why if id not in delivery.in_part]
        self.titled += delivery.in_part
        self.spent += delivery.tokens


@contextmanager
def progress_of(home: Home, origin: Origin) -> Iterator[Progress]:
    """One hook at a time, since an agent calls several tools at once. An error saves nothing."""
    file = session_file(home, origin)
    lock = Lock(file.with_suffix(".lock"))
    # On a full disk a memory may be shown twice, which is better than never.
    with suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        lock.acquire(_PATIENCE_SECONDS)
    try:
        progress, before = Progress(), b""
        with suppress(OSError, ValueError, TypeError):
            progress = Progress(**json.loads(before := file.read_bytes()))
        yield progress
        with suppress(OSError):
            if (after := json.dumps(vars(progress)).encode()) != before:
                replace_file(file, after, durable=False)
    finally:
        lock.release()


def check_writable(home: Home, origin: Origin, progress: Progress) -> None:
    """Raise `OSError` if there is no room to save the progress."""
    trial = session_file(home, origin, ".trial")
    replace_file(trial, json.dumps(vars(progress)).encode(), durable=False)
    trial.unlink(missing_ok=True)
