"""Noticing which files of a vault differ from the index, and reading them into it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from carnet.domain import frontmatter
from carnet.domain.ids import PATTERN, derived_id, is_id
from carnet.domain.layout import claim, kind_of
from carnet.domain.memory import Memory, date_problem
from carnet.domain.policy import Policy
from carnet.domain.text import decode
from carnet.errors import CarnetError
from carnet.storage import consent
from carnet.storage.config import Home
from carnet.storage.index.database import Database
from carnet.storage.index.files import Files
from carnet.storage.index.sections import Embeddings
from carnet.storage.parallel import forked
from carnet.storage.vault.catalog import MARK
from carnet.storage.vault.files import Vault, is_indexed
from carnet.storage.vault.watch import Watcher

_RENAMED_PAGE = re.compile(rf"(?:^|/)(?:index|log)-{PATTERN}\.md$")


class Custody(Protocol):
    """Where the user's own decisions about a vault are found."""

    def custodian(self, vault: str) -> Home: ...

    def arrival_policy(self, vault: str) -> Policy | None: ...


class Indexer:
    def __init__(self, database: Database, files: Files, custody: Custody) -> None:
        self._custody = custody
        self._database = database
        self._files = files
        self._watchers: dict[str, Watcher] = {}
        self._scans: dict[str, Callable[[], dict[str, str]]] = {}

    def look_ahead(self, vault: Vault) -> None:
        """Begin the look at every file that the next `changed_paths` needs."""
        self._scans[vault.name] = forked(vault.scan)

    def changed_paths(self, vault: Vault, *, watch: bool, everything: bool) -> list[str]:
        """Deleted files first, so that one that was moved by hand keeps its id and embedding."""
        on_disk: dict[str, str] = {}
        indexed: dict[str, str] = {}
        suspects = self._suspects(vault, watch)
        for path in {""} if everything else suspects:
            indexed |= self._files.stamps(vault.name, path)
            begun = None if path else self._scans.pop(vault.name, None)
            on_disk |= begun() if begun else vault.scan(path)
        differing = [path for path, stamp in on_disk.items() if indexed.pop(path, "") != stamp]
        differing = [*filter(is_indexed, differing), *indexed]
        return sorted(
            differing, key=lambda path: (path in on_disk, kind_of(path) != "project", path)
        )

    def _suspects(self, vault: Vault, watch: bool) -> set[str]:
        """The paths to look at. The empty one is the whole vault."""
        if watcher := self._watchers.get(vault.name):
            try:
                touched = watcher.changes()
            except OSError:
                self._watchers.pop(vault.name).close()
            else:
                few = len(touched) < 1000
                return touched if few and all(map(str.isprintable, touched)) else {""}
        if watch:
            # No folder yet, or the system has run out of watches: looking at every file works too.
            with suppress(OSError):
                self._watchers[vault.name] = Watcher(vault.root)
        return {""}

    def index(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        stamps = {path: vault.stamps(path).get(path) for path in paths}
        policy = self._custody.arrival_policy(vault.name)
        for path in (path for path in paths if kind_of(path) == "capability"):
            data, home = vault.committable(path), self._custody.custodian(vault.name)
            with suppress(OSError, CarnetError):
                consent.void_approval(home, f"{vault.name}/{path}", (data and decode(data)) or None)
        with self._database.transaction():
            for path in paths:
                self._files.remove(vault.name, path, embeddings)
            while stamps:
                path, stamp = stamps.popitem()
                if not stamp:
                    continue
                memory, problem = _read(vault, path)
                if memory and (doubts := consent.doubts(memory, policy)):
                    home = self._custody.custodian(vault.name)
                    memory = consent.held_unless_admitted(home, memory, doubts)
                twin = memory and self._twin(memory)
                if memory and twin and claim(memory.path, memory.id) < claim(twin.path, twin.id):
                    stamps |= vault.stamps(twin.path)
                elif memory and twin:
                    memory = replace(memory, id=derived_id(path))
                    problem = f"It has the same id as {twin.path}, so it goes by {memory.id}."
                self._files.put(vault.name, path, stamp, memory, problem, embeddings)

    def _twin(self, memory: Memory) -> Memory | None:
        """The other file with this id, when a person has copied one."""
        same = self._files.with_id(memory.id)
        return next((m for m in same if m.vault == memory.vault and m.path != memory.path), None)

    def stop_watching(self) -> None:
        while self._watchers:
            self._watchers.popitem()[1].close()


def _read(vault: Vault, path: str) -> tuple[Memory | None, str | None]:
    """A file as a memory, and what is wrong with it. One bad file never stops the rest."""
    kind = kind_of(path)
    if kind == "stray":
        return None, "It is in no project's folder, so it has no scope. Move it."
    if kind is None:
        return None, None
    try:
        document = frontmatter.parse(vault.read_screened(path))
    except CarnetError as error:
        return None, error.message
    except OSError as error:
        return None, f"It cannot be read: {error.strerror}."
    if _RENAMED_PAGE.search(path) and document.body.endswith(MARK):
        return None, "It is a stray copy of a generated page, and is not read. Delete it."
    fields = {name: value for name, value in document.fields.items() if name != consent.HELD}
    memory = Memory.of_file(vault.name, path, fields, document.body)
    while not is_id(memory.text("id").lower()) and vault.is_purged(memory.id):
        # A new file at the path of a purged one must not inherit its id, and with it its fate.
        memory = replace(memory, id=derived_id(memory.id))
    return memory, document.problem or date_problem(document.fields)
