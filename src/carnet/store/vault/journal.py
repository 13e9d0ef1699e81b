"""The journal of changes that are on disk but not committed. The next process commits them."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from carnet.store.config import replace_file
from carnet.store.vault.files import Vault
from carnet.system.files import remove


class Event(NamedTuple):
    """One line of the change log. It never holds a memory's text."""

    at: str
    verb: str
    id: str
    by: str
    path: str


OUTSIDE = Event("", "", "", "", "")
"""The event for files changed outside Carnet. Git has to be asked which they are."""


@dataclass
class Pending:
    """The journal's contents: what has changed since the last commit."""

    events: list[Event] = field(default_factory=list)
    versions: dict[str, list[bytes]] = field(default_factory=dict)
    """Every version of each file that Carnet has seen since the last commit."""
    written: dict[str, bytes | None] = field(default_factory=dict)
    """The contents that Carnet last wrote at each path, or None for a deletion."""

    @property
    def paths(self) -> set[str]:
        return {event.path for event in self.events if event.verb} | self.versions.keys()


def stale(catalog: str) -> Event:
    """Return a journal event that makes the next commit regenerate this catalog page."""
    return Event("", "", "", "", catalog)


def record(vault: Vault, events: Iterable[Event]) -> None:
    _append(vault, events)


def keep(vault: Vault, files: Mapping[str, bytes | None], *, own: bool) -> None:
    """Copy file contents to the journal, so they reach a commit even if the files change."""
    texts = ((path, data and data.decode(errors="surrogateescape")) for path, data in files.items())
    _append(vault, ({"path": path, "text": text or None, "own": own} for path, text in texts))


def is_pending(vault: Vault) -> bool:
    return (vault.scratch / "pending").exists()


def lines(vault: Vault) -> list[bytes]:
    """Read the journal's lines. Until `clear`, new lines are only ever appended."""
    return (vault.scratch / "pending").read_bytes().strip().split(b"\n")


def pending(vault: Vault) -> Pending:
    return parsed(lines(vault))


def parsed(lines: Iterable[bytes], without: Collection[str] = ()) -> Pending:
    found = Pending()
    for line in lines:
        entry = None
        with suppress(ValueError):
            entry = json.loads(line)
        match entry:
            case {"path": path} | [_, _, _, _, path] if path in without:
                pass
            case {"path": path, "text": text, "own": own}:
                data = text and text.encode(errors="surrogateescape")
                found.versions.setdefault(path, []).extend([data] if data else [])
                if own:
                    found.written[path] = data
            case [_, _, _, _, _]:
                found.events.append(Event(*entry))
            case _:
                found.events.append(OUTSIDE)
    return found


def clear(vault: Vault, count: int, but: Collection[str]) -> None:
    """Drop the journal's first `count` lines, except those about the paths in `but`."""
    with vault.files_lock.held():
        present = lines(vault)
        kept = [
            line for line in present[:count] if but and not parsed([line]).paths.isdisjoint(but)
        ]
        if kept := kept + present[count:]:
            replace_file(vault.scratch / "pending", b"\n".join(kept), durable=False)
        else:
            remove(vault.scratch / "pending")


def note_detour(vault: Vault, paths: Iterable[str]) -> None:
    """Record files written while the vault is off its branch, as switching back may drop them."""
    with (vault.scratch / "detour").open("a", encoding="utf-8") as note:
        note.writelines(f"{path}\n" for path in paths)


def has_detour(vault: Vault) -> bool:
    return (vault.scratch / "detour").exists()


def bring_back(vault: Vault) -> list[str]:
    """Restore files that were saved while git was off the main branch, and lost on switching back.

    Call it once the vault is on its branch again. Returns the restored paths.
    """
    note = vault.scratch / "detour"
    written = pending(vault).written if is_pending(vault) else {}
    paths = [
        path
        for path in note.read_text(encoding="utf-8").split("\n")
        if written.get(path) and not vault.scan(path)
    ]
    vault.write({path: written[path] for path in paths})
    remove(note)
    return paths


def _append(vault: Vault, entries: Iterable[object]) -> None:
    with (vault.scratch / "pending").open("a", encoding="utf-8") as journal:
        # The line break comes first, so that a line cut short by a crash spoils no other.
        journal.writelines(f"\n{json.dumps(entry)}" for entry in entries)
