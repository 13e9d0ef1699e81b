"""Writing changes to a vault's files, with the records that a commit and `undo` need of them."""

from contextlib import suppress
from dataclasses import dataclass

from carnet.storage.changes import PURGE, Step
from carnet.storage.vault import journal, overwritten
from carnet.storage.vault.branch import detour
from carnet.storage.vault.commit import Commit
from carnet.storage.vault.files import Vault
from carnet.storage.vault.objects import blob_sha


@dataclass(frozen=True)
class Change:
    """New contents for a file, or None to delete it, and how the log is to put it."""

    vault: str
    path: str
    text: str | None
    verb: str
    id: str


def write_changes(vault: Vault, changes: list[Change], by: str, at: str) -> list[Step]:
    vault.create()
    after = {c.path: None if c.text is None else c.text.encode() for c in changes}
    before = {c.path: None if c.verb == PURGE else vault.committable(c.path) for c in changes}
    journal.record(vault, (journal.Event(at, c.verb, c.id, by, c.path) for c in changes))
    journal.keep(vault, {path: data for path, data in before.items() if data}, own=False)
    vault.write(after)
    with suppress(OSError):
        journal.keep(vault, after, own=True)
        if detour(vault.git):
            journal.note_detour(vault, after)
    shas = {path: (_sha(before[path]), _sha(after[path])) for path in after}
    overwritten.note(vault, shas, by_others=not by.startswith("human:"))
    steps = (Step(vault.name, c.path, c.id, c.verb, *shas[c.path]) for c in changes)
    return [step.erased() if step.verb == PURGE else step for step in steps]


def _sha(data: bytes | None) -> str | None:
    return blob_sha(data) if data else None


def steps_by_hand(vault: Vault, done: Commit) -> list[Step]:
    return [
        Step(vault.name, event.path, event.id, event.verb, old and old.sha, new and new.sha)
        for event, old, new in done.by_hand
    ]
