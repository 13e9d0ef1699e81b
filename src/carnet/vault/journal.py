"""Changes that are on disk but not yet committed. Whichever process comes next commits them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from carnet.vault.files import Vault


class Event(NamedTuple):
    """One line of the change log. It never holds a memory's text."""

    at: str
    verb: str
    id: str
    by: str
    path: str


OUTSIDE = Event("", "", "", "", "")
"""Files were changed by something other than Carnet, so git has to be asked which."""


def stale(catalog: str) -> Event:
    """A catalog page has to be written again, though nothing beside it awaits a commit."""
    return Event("", "", "", "", catalog)


def record(vault: Vault, events: Iterable[Event]) -> None:
    with (vault.scratch / "pending").open("a", encoding="utf-8") as journal:
        # The line break comes first, so that a line cut short by a crash spoils no other.
        journal.writelines(f"\n{json.dumps(event)}" for event in events)


def is_pending(vault: Vault) -> bool:
    return (vault.scratch / "pending").exists()


def pending(vault: Vault) -> list[Event]:
    events = []
    for line in (vault.scratch / "pending").read_bytes().strip().split(b"\n"):
        event = OUTSIDE
        with suppress(ValueError, TypeError):
            event = Event(*json.loads(line))
        events.append(event)
    return events


def clear(vault: Vault) -> None:
    (vault.scratch / "pending").unlink()
