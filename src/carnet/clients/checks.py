"""Checking that each connected client is set up correctly, and that its server answers."""

import re
import shutil
from collections.abc import Iterable, Iterator
from typing import Any

from carnet.clients.catalog import ClientSettings
from carnet.clients.changes import Installer, read, registered
from carnet.clients.files import OwnFile
from carnet.clients.trial import Launch, variables_of
from carnet.errors import CarnetError
from carnet.model.results import Check
from carnet.store.config import Home
from carnet.system.environment import variables


def check_clients(home: Home, clients: Iterable[ClientSettings]) -> Iterator[Check]:
    installer = Installer(home)
    answers: dict[Launch, bool] = {}
    for client in clients:
        entry = registered(client)
        if not entry and not installer.has_connected(client):
            continue
        remedy = f"Run `carnet setup {client.name}`."
        try:
            outdated = installer.plan(client)
            if not isinstance(entry, dict):
                lost = f"{client.registry.path} has lost Carnet."
                raise CarnetError("config", f"{lost} {remedy} If that was meant, add --remove.")
            if "command" not in entry:
                yield Check(name=client.name, status="ok", detail="Set up by hand; not tried.")
                continue
            command = (launch := Launch.of(entry)).command
            if not command or not shutil.which(command[0]):
                raise CarnetError("config", f"Its command {entry['command']} is gone. {remedy}")
            if launch not in answers:
                answers[launch] = launch.lists_tools()
            if not answers[launch]:
                raise CarnetError(
                    "config", f"The server does not answer. Run `{' '.join(command)}` to see why."
                )
        except CarnetError as error:
            yield Check(name=client.name, status="failed", detail=error.message)
            continue
        if missing := _not_forwarded(client, entry):
            names = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" * (len(missing) > 3))
            fault = f"it is not given {names}, so syncing, secrets or a model may fail. {remedy}"
        elif outdated:
            fault = f"{outdated[0].path} is not up to date. {remedy}"
        elif taken := _taken_script(client):
            line = taken.text.splitlines()[-1]
            fault = f"{taken.path} is your own, and does not call Carnet. Have it run: {line}"
        elif garbled := _garbled(entry):
            fault = f"the client expands the $ in the value of {garbled}. Choose one without a $."
        else:
            yield Check(name=client.name, status="ok", detail="Connected, and the server answers.")
            continue
        yield Check(name=client.name, status="warning", detail=f"The server answers, but {fault}")


def round_trips(clients: Iterable[ClientSettings]) -> Iterator[Check]:
    """Check saving and recalling with each distinct server command that the clients start."""
    launches = (Launch.of(entry) for client in clients if (entry := registered(client)))
    for launch in dict.fromkeys(launches):
        if launch.remembers():
            detail = "A trial memory was saved and recalled as an agent would, then thrown away."
            yield Check(name="round trip", status="ok", detail=detail)
        else:
            command = " ".join(launch.command)
            detail = f"`{command}` could not save and recall a memory. Run `carnet doctor`."
            yield Check(name="round trip", status="failed", detail=detail)


def _taken_script(client: ClientSettings) -> OwnFile | None:
    """The Carnet hook script whose path is taken by a script of the user's own, if any."""
    scripts = (file for file in client.files if isinstance(file, OwnFile) and file.is_program)
    return next((file for file in scripts if b"carnet" not in (read(file.path) or b"")), None)


def _not_forwarded(client: ClientSettings, entry: dict[str, Any]) -> list[str]:
    """The needed variables that the entry does not forward, with those that are set first."""
    listed = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
    missing = [n for n in client.withheld if n not in listed and n not in variables_of(entry)]
    return sorted(missing, key=lambda name: name not in variables())


def _garbled(entry: dict[str, Any]) -> str | None:
    """A forwarded variable with a $ in its value, which a client expands again despite quotes."""
    forwarded = (name for name, value in variables_of(entry).items() if value == f"${name}")
    return next((n for n in forwarded if re.search(r"\$[A-Za-z_{]", variables().get(n, ""))), None)
