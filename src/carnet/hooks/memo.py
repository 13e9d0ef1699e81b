"""Disposable state that one hook of a session leaves for the next."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from carnet.model.origin import Origin
from carnet.store.config import Home, replace_file
from carnet.store.locks import Lock
from carnet.store.sessions import session_file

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
