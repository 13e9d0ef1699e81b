"""`carnet setup`: connecting or disconnecting clients, and installing Carnet permanently first."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from carnet.clients.catalog import ClientSettings, known_clients
from carnet.clients.changes import Change, Installer, registered
from carnet.clients.heard import forget_heard
from carnet.clients.registry import client_named
from carnet.clients.results import FileChange
from carnet.errors import CarnetError
from carnet.model.results import Check
from carnet.store.config import Home
from carnet.system.environment import expanded, variables


class Setup:
    def __init__(self, home: Home, names: Sequence[str], *, remove: bool) -> None:
        known, names = known_clients(), [client_named(name).name for name in names]
        if unknown := [name for name in names if name not in known]:
            raise CarnetError(
                "usage", f"{unknown[0][:40]!r} is not a client. Choose from: {', '.join(known)}."
            )
        self.installer = Installer(home)
        self._home, self._remove = home, remove
        found = [name for name, client in known.items() if remove or client.is_installed()]
        self.clients: dict[str, ClientSettings] = {name: known[name] for name in names or found}
        if not self.clients:
            raise CarnetError("not_found", f"No client was found. Name one of: {', '.join(known)}.")
        still_connected = (c for c in known.values() if remove and c.name not in self.clients)
        self._shared_paths = {
            file.path for c in still_connected if registered(c) for file in c.files
        }

    def run(self, *, apply: bool) -> tuple[list[FileChange], list[Check]]:
        """Plan each client's file changes, make them if `apply`, and return them with any failures.

        Every run reads the files again, as clients often rewrite them.
        """
        changes: dict[Path, FileChange] = {}
        refusals = []
        for client in self.clients.values():
            try:
                for change in self.installer.plan(
                    client, remove=self._remove, spared=self._shared_paths
                ):
                    if apply:
                        self.installer.apply(client, change, remove=self._remove)
                    if apply and "hook" in change.purpose:
                        # The client may not run the new hooks, as Codex does not until trusted.
                        forget_heard(self._home, client.name, "hooks")
                    changes.setdefault(change.path, _described(client, change))
                if apply and self._remove:
                    self.installer.forget(client)
                    forget_heard(self._home, client.name, "hooks", "plugin-hooks", "plugin-server")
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


def is_in_a_cache() -> bool:
    """Whether Carnet runs from a uv or pipx cache, and so is not permanently installed.

    Only the virtual environment's parent folders are checked for a `CACHEDIR.TAG`, since uv puts
    one in every virtual environment too.
    """
    return any((folder / "CACHEDIR.TAG").is_file() for folder in Path(sys.prefix).resolve().parents)


def own_source() -> str:
    """Return the URL that this copy of Carnet was installed from, as the installer recorded it."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("carnet").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise _cannot_install("does not say where it came from")
    if not (control := origin.get("vcs_info")):
        return str(origin["url"])
    revision = control.get("requested_revision")
    return f"{control['vcs']}+{origin['url']}" + (f"@{revision}" if revision else "")


def install(source: str) -> Path:
    """Install Carnet from `source` with `uv tool install`, and return its command's path."""
    if not (uv := variables().get("UV") or shutil.which("uv")):
        raise _cannot_install("uv is not there to install it")
    # Without --reinstall-package, uv would keep an older copy from the same source.
    _run(uv, "tool", "install", "--reinstall-package", "carnet", f"carnet @ {source}")
    return Path(_run(uv, "tool", "dir", "--bin"), "carnet")


def _run(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", env=variables())
    if done.returncode:
        raise _cannot_install("uv could not install it, for the reason above")
    return done.stdout.strip()


def _cannot_install(reason: str) -> CarnetError:
    return CarnetError(
        "config",
        f"This Carnet runs from a cache that may be emptied, and {reason}. "
        "Install it with `uv tool install` or `pipx install`, then run `carnet setup`.",
    )
