"""Writing changes to a vault's files, and the record of this machine's latest ones, for `undo`."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from carnet.store.config import Home, replace_file
from carnet.store.vault import journal, overwritten
from carnet.store.vault.commit import Commit
from carnet.store.vault.files import Vault
from carnet.store.vault.git import detour
from carnet.store.vault.objects import blob_sha
from carnet.text.dates import format_time, now
from carnet.text.ids import new_id

KEPT = 1000
PURGE = "Purge"
CURATOR = "process:curator"
"""The author of what the curator changes, whichever model judged it."""


class Step(NamedTuple):
    """One file's part in a change, with the hashes of its contents before and after."""

    vault: str
    path: str
    id: str
    verb: str
    before: str | None
    after: str | None

    def erased(self) -> "Step":
        return Step(self.vault, "", self.id, PURGE, None, None)


@dataclass(frozen=True)
class RecordedChange:
    """One change that `undo` can reverse, with a step for each file that it wrote."""

    id: str
    at: str
    by: str
    undoes: str | None
    steps: list[Step]


class Changes:
    """The record of recent changes that `undo` reads: a file for each, named to sort by time."""

    def __init__(self, home: Home) -> None:
        self._folder = home.state / "changes"
        self._name: str | None = None
        self._is_open = False
        self.undoes: str | None = None

    def begin(self) -> None:
        """Start a change, which groups all steps recorded until the next `begin`."""
        self._name, self._is_open, self.undoes = None, True, None

    def resume(self, id: str) -> None:
        """Add the next steps to the change with this id, which is started if there is none."""
        self.begin()
        self._name = self._new_name(time.time_ns())[:21] + id
        # It is the latest change again, which is the one that a bare `undo` means.
        for name in (name for name in self._names() if name.partition("-")[2] == id):
            (self._folder / name).rename(self._folder / self._name)

    def undone(self) -> set[str]:
        """The ids of the changes that have been undone, and not brought back since."""
        found: set[str] = set()
        for name in reversed(self._names()):
            # Only the first line is read, since an import's record has one for each memory.
            with suppress(OSError, ValueError), (self._folder / name).open("rb") as file:
                *_, undoes = json.loads(file.readline())
                if undoes and name.partition("-")[2] not in found:
                    found.add(undoes)
        return found

    def record(self, by: str, steps: Iterable[Step]) -> str | None:
        """Add file writes to the change that `begin` started, and return the change's id.

        Returns None if `begin` was not called, as on a hub.
        """
        if not self._is_open:
            return None
        self._name = self._name or self._new_name(time.time_ns())
        return self._append(self._name, by, steps, self.undoes)

    def record_apart(self, by: str, steps: Iterable[Step], nanoseconds: int) -> str | None:
        """Record a change that was noticed late, such as a manual edit, as of the given time."""
        return self._append(f"{nanoseconds:020}-{new_id()[:8]}", by, steps, None)

    def newest_first(self, id: str = "", since: float = 0) -> Iterator[RecordedChange]:
        """Yield the changes whose id starts with `id`, newest first, back to the time `since`."""
        for name in reversed([name for name in self._names() if int(name[:20]) >= since * 1e9]):
            if name.partition("-")[2].startswith(id) and (change := _read(self._folder / name)):
                yield change

    def drop_old(self) -> None:
        for name in self._names()[:-KEPT]:
            (self._folder / name).unlink(missing_ok=True)

    def erase(self, vault: str, absent: Callable[[set[str]], set[str]]) -> None:
        """Remove the path and hashes from each recorded file write whose contents were purged.

        A path has to go because a memory's file is named after its text. `absent` returns those of
        the given hashes that git no longer has.
        """
        changes = {name: _read(self._folder / name) for name in self._names()}
        steps = [s for c in changes.values() if c for s in c.steps if s.vault == vault]
        gone = absent({sha for step in steps for sha in (step.before, step.after) if sha})
        purged = {step for step in steps if gone & {step.before, step.after}}
        for name, change in changes.items():
            if change and not purged.isdisjoint(change.steps):
                clean = [step.erased() if step in purged else step for step in change.steps]
                lines = map(json.dumps, [[change.at, change.by, change.undoes], *clean])
                replace_file(self._folder / name, "\n".join(lines).encode())

    def _new_name(self, nanoseconds: int) -> str:
        # Sort after the newest change, even if the clock has been set back since.
        newest = max((int(name[:20]) for name in self._names()[-1:]), default=0)
        return f"{max(nanoseconds, newest + 2):020}-{new_id()[:8]}"

    def _names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self._folder) if name[:20].isdigit())
        return []

    def _append(self, name: str, by: str, steps: Iterable[Step], undoes: str | None) -> str | None:
        # The vault's files are already written, so a failure to record that is ignored.
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            with (self._folder / name).open("a", encoding="utf-8") as file:
                if not file.tell():
                    file.write(json.dumps([format_time(now().replace(microsecond=0)), by, undoes]))
                file.writelines(f"\n{json.dumps(step)}" for step in steps)
            return name.partition("-")[2]
        return None


def _read(path: Path) -> RecordedChange | None:
    with suppress(OSError, ValueError):
        head, *lines = path.read_text(encoding="utf-8").split("\n")
        at, by, undoes = json.loads(head)
        return RecordedChange(path.name.partition("-")[2], at, by, undoes, _steps(lines))
    return None


def _steps(lines: list[str]) -> list[Step]:
    steps = []
    for line in lines:
        # A crash can cut the last line short.
        with suppress(ValueError, TypeError):
            steps.append(Step(*json.loads(line)))
    return steps


@dataclass(frozen=True)
class Change:
    """A file's new contents (None deletes it), with the verb and id for the change log."""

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
