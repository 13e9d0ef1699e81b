"""Adding a capability from its own file, or from an OpenAPI document."""

import os
import re
from collections.abc import Sequence

from carnet.domain import frontmatter
from carnet.domain.capability import parse_capability
from carnet.domain.layout import CAPABILITIES, PERSONAL, is_generated, slug
from carnet.domain.memory import Memory
from carnet.domain.results import (
    CapabilityInfo,
)
from carnet.domain.secrets import refuse_secret
from carnet.errors import CarnetError
from carnet.features.broker.catalog import describe
from carnet.features.broker.openapi import from_openapi
from carnet.features.importers.sources import read_file
from carnet.features.projects.caller import Caller
from carnet.storage.saving import Change


def add(
    caller: Caller,
    file: str | os.PathLike[str],
    *,
    name: str | None = None,
    operation: Sequence[str] = (),
    base_url: str | None = None,
    secret: str | None = None,
    vault: str | None = None,
    replace: bool = False,
) -> CapabilityInfo:
    path = caller.path(file)
    text, name = read_file(path), name or path.stem
    if operation or path.suffix.lower() in (".json", ".yaml", ".yml"):
        default = re.sub(r"\W+", "_", f"{name}_TOKEN", flags=re.ASCII).upper().lstrip("0123456789")
        text = from_openapi(text, operation, base_url=base_url, secret=secret or default)
    return _store(caller, name, text, vault=vault, replacing=replace)


def _store(
    caller: Caller, name: str, text: str, *, vault: str | None, replacing: bool
) -> CapabilityInfo:
    store, name = caller.store, slug(name, "api", 64)
    vault, path = store.writable(vault or PERSONAL), f"{CAPABILITIES}/{name}.md"
    refuse_secret(text, "capability")
    document = frontmatter.parse(text)
    if document.problem or is_generated(path):
        raise CarnetError("invalid", document.problem or f"A capability cannot be called {name}.")
    parse_capability(Memory.of_file(vault, path, document.fields, document.body))
    with store.writing():
        if store.files.stamps(vault, path) and not replacing:
            raise CarnetError("exists", f"There is a capability {name} already. Pass --replace.")
        text = frontmatter.revise(text, {"type": "capability"})
        store.save([Change(vault, path, text, "Update", "a capability")], caller.actor)
    return describe(store, f"{vault}/{name}")
