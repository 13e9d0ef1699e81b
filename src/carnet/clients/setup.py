"""`carnet setup`: connecting or disconnecting clients, and reporting the result."""

from collections.abc import Sequence
from pathlib import Path

from carnet.clients.catalog import ClientSettings, known_clients
from carnet.clients.changes import Change, Installer, registered
from carnet.errors import CarnetError
from carnet.model.results import Check, FileChange
from carnet.store.config import Home
from carnet.system.environment import expanded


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
        self.clients: dict[str, ClientSettings] = {name: known[name] for name in names or found}
        if not self.clients:
            raise CarnetError("not_found", f"No client was found. Name one of: {', '.join(known)}.")
        staying = (c for c in known.values() if remove and c.name not in self.clients)
        self._spared = {file.path for c in staying if registered(c) for file in c.files}

    def run(self, *, apply: bool) -> tuple[list[FileChange], list[Check]]:
        """Return the changes and failures. Rereads each file, as clients often rewrite them."""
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


def _described(client: ClientSettings, change: Change) -> FileChange:
    action = "create" if change.old is None else "delete" if change.new is None else "edit"
    return FileChange(
        client=client.name, action=action, path=str(change.path), purpose=change.purpose
    )


def short(path: Path | str) -> str:
    path, user = Path(path), Path(expanded("~"))
    return str("~" / path.relative_to(user) if path.is_relative_to(user) else path)
