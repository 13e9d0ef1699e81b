"""Reading a vault's files into the index."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from carnet.errors import CarnetError
from carnet.model.layout import claim, kind_of
from carnet.model.memory import Memory, date_problem
from carnet.model.policy import Policy
from carnet.store import consent
from carnet.store.change_tracker import WHOLE_VAULT, ChangeTracker
from carnet.store.config import Home, replace_file
from carnet.store.index.database import Database
from carnet.store.index.files import Files
from carnet.store.index.sections import Embeddings
from carnet.store.locks import PATIENCE_SECONDS, Suspended, wait_for
from carnet.store.vault import journal
from carnet.store.vault.catalog import MARK
from carnet.store.vault.files import Vault
from carnet.store.vault.history import was_purged
from carnet.store.vault.imported_claims import ImportedClaims
from carnet.text import frontmatter
from carnet.text.ids import PATTERN, derived_id
from carnet.text.plain import decode

BATCH = 250
"""How many files are indexed per hold of the lock, so that a rebuild starves no other process."""

_ONE_WRITE_SECONDS = 0.05
_RENAMED_PAGE = re.compile(rf"(?:^|/)(?:index|log)-{PATTERN}\.md$")


class Owner(Protocol):
    """What the indexer needs from its store: the user's vault policies, and change callbacks."""

    on_change: Callable[[], None]
    on_hand_edit: Callable[[Vault, str], list[str]]

    def custodian(self, vault: str) -> Home: ...

    def arrival_policy(self, vault: str) -> Policy | None: ...


class Indexer:
    def __init__(self, database: Database, files: Files, owner: Owner) -> None:
        self._owner = owner
        self._database = database
        self._files = files

    def screen_again(self, vault: Vault, tracker: ChangeTracker) -> None:
        """Queue a shared vault's files for re-indexing if its policy has changed."""
        policy = self._owner.arrival_policy(vault.name)
        if not policy:
            return
        note = vault.home.cache / f"screened-{vault.name}"
        wanted = f"{policy.sensitive} {policy.instructions}".encode()
        with suppress(OSError):
            if note.read_bytes() == wanted:
                return
        with suppress(OSError, CarnetError), vault.files_lock.held():
            self._files.distrust(vault.name)
            replace_file(note, wanted, durable=False)
        tracker.suspect(vault.name, [WHOLE_VAULT])

    def read_changed(
        self, vault: Vault, tracker: ChangeTracker, deadline: float, is_written: Callable[[], bool]
    ) -> None:
        """Index a vault's changed files in batches, until `deadline`.

        Waits for the files lock, but gives up if its holder is suspended or `is_written()` is true.
        """
        embeddings: Embeddings = {}
        lock = vault.files_lock

        def may_go_on(seconds: float) -> bool:
            end = min(time.monotonic() + seconds, deadline)
            while not lock.acquire(_ONE_WRITE_SECONDS) and not is_written():
                if time.monotonic() > end:
                    return end == deadline
            return True

        while tracker.unread(vault.name) and time.monotonic() < deadline:
            vault.home.create()
            with suppress(Suspended):
                if not wait_for(lock.path, may_go_on, PATIENCE_SECONDS):
                    raise lock.busy()
            if not lock.is_held:
                return
            try:
                batch = tracker.next_batch(vault.name, BATCH)
                self._take_in(vault, list(batch), embeddings)
                tracker.note_read(vault.name, batch)
            finally:
                lock.release()

    def _take_in(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        # Another process may have indexed them while this one waited for the lock.
        paths = [p for p in paths if vault.stamps(p) != self._files.stamps(vault.name, p)]
        if paths and vault.root.is_dir():
            # A vault that cannot be written to can still be read.
            with suppress(OSError, CarnetError):
                vault.create()
                journal.record(vault, [journal.OUTSIDE])
                paths += [new for path in paths for new in self._owner.on_hand_edit(vault, path)]
            self._owner.on_change()
        self.index(vault, paths, embeddings)

    def index(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        policy = self._owner.arrival_policy(vault.name)
        paths = paths + [own for path in paths if (own := vault.spelled(path)) != path]
        for path in (path for path in paths if kind_of(path) == "capability"):
            data, home = vault.committable(path), self._owner.custodian(vault.name)
            with suppress(OSError, CarnetError):
                consent.void_approval(home, f"{vault.name}/{path}", (data and decode(data)) or None)
        claims = ImportedClaims(vault)
        with self._database.transaction():
            # Read inside the transaction, so that the last to index a file has read it last.
            stamps = {path: vault.stamps(path).get(path) for path in paths}
            for path in paths:
                self._files.remove(vault.name, path, embeddings)
            while stamps:
                path, stamp = stamps.popitem()
                if not stamp:
                    continue
                memory, problem = _read(vault, path)
                memory = memory and claims.disowned(memory)
                if memory and (doubts := consent.doubts(memory, policy)):
                    home = self._owner.custodian(vault.name)
                    memory = consent.held_unless_admitted(home, memory, doubts)
                twin = memory and self._twin(memory)
                if memory and twin and claim(memory.path, memory.id) < claim(twin.path, twin.id):
                    stamps |= vault.stamps(twin.path)
                elif memory and twin:
                    memory = replace(memory, id=derived_id(path))
                    problem = f"It has the same id as {twin.path}, so it goes by {memory.id}."
                self._files.put(vault.name, path, stamp, memory, problem, embeddings)

    def _twin(self, memory: Memory) -> Memory | None:
        """Return another memory in the vault with the same id, as after a person copies a file."""
        same = self._files.with_id(memory.id)
        return next((m for m in same if m.vault == memory.vault and m.path != memory.path), None)


def _read(vault: Vault, path: str) -> tuple[Memory | None, str | None]:
    """Read a vault's file, and return (its memory or None, a message on any problem or None)."""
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
    if was_purged(vault, memory):
        return None, "Its memory was purged. Delete it, or remove its id to keep it as a new one."
    while vault.is_purged(memory.id):
        # A new file at a purged file's path must not inherit its id and so count as purged.
        memory = replace(memory, id=derived_id(memory.id))
    return memory, document.problem or date_problem(document.fields)
