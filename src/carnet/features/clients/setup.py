"""`carnet setup`: connect clients or disconnect them, and say what came of it."""

from collections.abc import Sequence
from pathlib import Path

from carnet.api import Carnet
from carnet.domain.replies.parts import lines_of
from carnet.domain.results import Check, FileChange
from carnet.errors import CarnetError
from carnet.features.clients.catalog import Client, known_clients
from carnet.features.clients.changes import Change, Installer, registered
from carnet.features.clients.existing import Existing
from carnet.storage.config import Home
from carnet.storage.environment import expanded


class Setup:
    def __init__(self, home: Home, names: Sequence[str], *, remove: bool) -> None:
        known = known_clients()
        if unknown := [name for name in names if name not in known]:
            raise CarnetError(
                "usage", f"{unknown[0][:40]!r} is not a client. Choose from: {', '.join(known)}."
            )
        self.installer = Installer(home)
        self._remove = remove
        found = [name for name, client in known.items() if remove or client.is_installed()]
        self.clients: dict[str, Client] = {name: known[name] for name in names or found}
        if not self.clients:
            raise CarnetError("not_found", f"No client was found. Name one of: {', '.join(known)}.")
        staying = (c for c in known.values() if remove and c.name not in self.clients)
        self._spared = {file.path for c in staying if registered(c) for file in c.files}

    def run(self, *, apply: bool) -> tuple[list[FileChange], list[Check]]:
        """The changes and the refusals. Files are read anew, for clients rewrite them at will."""
        changes: dict[Path, FileChange] = {}
        refusals = []
        for client in self.clients.values():
            try:
                for change in self.installer.plan(client, remove=self._remove, spared=self._spared):
                    if apply:
                        self.installer.apply(client, change, remove=self._remove)
                    changes.setdefault(change.path, _described(client, change))
                if apply and self._remove:
                    self.installer.forget(client)
            except CarnetError as error:
                refusals.append(Check(name=client.name, status="failed", detail=error.message))
        return list(changes.values()), refusals


def _described(client: Client, change: Change) -> FileChange:
    action = "create" if change.old is None else "delete" if change.new is None else "edit"
    return FileChange(
        client=client.name, action=action, path=str(change.path), purpose=change.purpose
    )


def fetch_model(memory: Carnet) -> Check:
    absence = memory._session.run(lambda store: "" if store.embedder() else store.loader.absence)
    detail = f"Recall uses keywords only. {absence}" if absence else "Ready."
    return Check(name="embedding model", status="warning" if absence else "ok", detail=detail)


def import_existing(memory: Carnet, existing: Existing) -> Check:
    name = f"import {short(existing.path)}"
    try:
        there = memory._for(memory._actor, str(existing.repository or Path(expanded("~"))), None)
        there._project = None
        done = there.import_path(
            existing.path, scope="project" if existing.repository else "global"
        )
    except CarnetError as error:
        return Check(name=name, status="failed", detail=error.message)
    return Check(name=name, status="ok", detail=next(iter(lines_of(done))))


def set_remote(memory: Carnet, url: str, *, prompts: bool) -> Check:
    try:
        vaults = memory.sync(remote=url, prompts=prompts).vaults
    except CarnetError as error:
        return Check(name="sync", status="failed", detail=error.message)
    if failure := next((vault.last_error for vault in vaults if vault.last_error), None):
        return Check(name="sync", status="failed", detail=failure)
    return Check(name="sync", status="ok", detail="In step with the remote.")


def short(path: Path | str) -> str:
    path, user = Path(path), Path(expanded("~"))
    return str("~" / path.relative_to(user) if path.is_relative_to(user) else path)
