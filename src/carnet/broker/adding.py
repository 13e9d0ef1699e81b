"""Adding a capability from its own file, or from an OpenAPI document, and naming its program."""

import re

from carnet.broker.approvals import declared, find_file
from carnet.broker.descriptions import of_file
from carnet.broker.openapi import MAX_DOCUMENT_BYTES, Wanted, from_openapi
from carnet.broker.requests import AddCapability, NameProgram
from carnet.broker.results import CapabilityInfo
from carnet.broker.targets import target_of
from carnet.errors import CarnetError
from carnet.importers.sources import read_file
from carnet.model.capability import read_capability
from carnet.model.layout import CAPABILITIES, PERSONAL, is_generated, slug
from carnet.projects.caller import Caller
from carnet.store import programs
from carnet.store.changes import Change
from carnet.text import frontmatter
from carnet.text.secrets import refuse_secret


def add(caller: Caller, asked: AddCapability) -> CapabilityInfo:
    """Add a capability from its Markdown file, or from some operations of an OpenAPI 3 document."""
    path, notes = caller.path(asked.file), list[str]()
    secret, user, client_id = asked.secret, asked.user, asked.client_id
    is_openapi = bool(asked.operation) or path.suffix.lower() in (".json", ".yaml", ".yml")
    options = {"base-url": asked.base_url, "secret": secret, "user": user, "client-id": client_id}
    if not is_openapi and (given := [option for option, value in options.items() if value]):
        message = f"--{given[0]} is for an OpenAPI document. Write it into the Markdown file."
        raise CarnetError("usage", message)
    if client_id and (secret or user):
        raise CarnetError(
            "usage", "--client-id signs in with OAuth, so give no --secret or --user."
        )
    text = read_file(path, MAX_DOCUMENT_BYTES) if is_openapi else read_file(path)
    name = asked.name or path.stem
    if is_openapi:
        default = re.sub(r"\W+", "_", f"{name}_TOKEN", flags=re.ASCII).upper().lstrip("0123456789")
        wanted = Wanted(
            asked.operation, secret or default, bool(secret), asked.base_url, user, client_id
        )
        text, notes = from_openapi(text, wanted)
    info = _store(caller, name, text, vault=asked.vault, replacing=asked.replace)
    info.notes.extend(notes)
    return info


def name_program(caller: Caller, asked: NameProgram) -> CapabilityInfo:
    """Say what this machine runs for a command-line capability."""
    store = caller.store
    name, file = find_file(store, asked.name)
    found, program = declared(store, name, file), target_of(caller, asked, None)
    if not found.is_command or program.url:
        raise CarnetError("invalid", "Only a capability whose actions have args runs a program.")
    store.programs.name_program(found.key, program)
    programs.revoke_capability(store.home, found.key)
    store.audit.record(caller.actor, "name program", [name], file.vault)
    return of_file(store, name, file)


def _store(
    caller: Caller, name: str, text: str, *, vault: str | None, replacing: bool
) -> CapabilityInfo:
    store, name = caller.store, slug(name, "api", 64)
    vault, path = store.writable(vault or PERSONAL), f"{CAPABILITIES}/{name}.md"
    refuse_secret(text, "capability")
    document = frontmatter.parse(text)
    if document.problem or is_generated(path):
        raise CarnetError("invalid", document.problem or f"A capability cannot be called {name}.")
    if name in store.upstreams():
        raise CarnetError("exists", f"An upstream is called {name}. Give another --name.")
    read_capability(vault, path, text)
    with store.writing():
        if store.files.stamps(vault, path) and not replacing:
            raise CarnetError("exists", f"There is a capability {name} already. Pass --replace.")
        text = frontmatter.revise(text, {"type": "capability"})
        store.save([Change(vault, path, text, "Update", "a capability")], caller.actor)
    if replacing:
        programs.revoke_capability(store.home, f"{vault}/{path}")
    return of_file(store, *find_file(store, f"{vault}/{name}"))
