"""A capability is inert until the user has approved these very bytes on this machine."""

import json
from dataclasses import dataclass
from functools import lru_cache

from carnet.domain import frontmatter
from carnet.domain.capability import Capability, parse_capability
from carnet.domain.dates import format_time, now
from carnet.domain.memory import Memory
from carnet.domain.results import Changed
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.storage.consent import APPROVALS, digest_of
from carnet.storage.store import Store


@dataclass(frozen=True)
class Declared:
    """A capability as its file has it now, and not as the index last saw it."""

    name: str
    vault: str
    key: str
    capability: Capability
    digest: str

    @property
    def pin(self) -> dict[str, str | None]:
        auth = self.capability.auth
        return {
            "digest": self.digest,
            "origin": self.capability.origin,
            "secret": auth.secret if auth else None,
        }


def find_file(store: Store, name: str) -> tuple[str, Memory]:
    files, wanted = store.files.capabilities(), name.strip().lower()
    for known, file in files.items():
        if wanted in (known, f"{file.vault}/{known}"):
            return known, file
    others = f"There is: {', '.join(list(files)[:20])}." if files else "None has been added yet."
    raise CarnetError("not_found", f"No capability is called {masked(name[:500])[:64]!r}. {others}")


def declared(store: Store, name: str, file: Memory) -> Declared:
    text = store.vaults[file.vault].read(file.path)
    capability = _parsed(file.vault, file.path, text)
    return Declared(name, file.vault, f"{file.vault}/{file.path}", capability, digest_of(text))


def is_approved(store: Store, found: Declared) -> bool:
    approval = store.custodian(found.vault).read_state(APPROVALS).get(found.key, {})
    return all(approval.get(part) == value for part, value in found.pin.items())


def other_origins(store: Store, found: Declared) -> list[str]:
    """Where else its secret has been allowed to go. A new place for it deserves a second look."""
    secret, approvals = (
        found.pin["secret"],
        store.custodian(found.vault).read_state(APPROVALS).values(),
    )
    origins = {
        approval["origin"] for approval in approvals if secret and approval["secret"] == secret
    }
    return sorted(origins - {found.capability.origin})


def approve(caller: Caller, name: str, digest: str) -> Changed:
    """`digest` is that of the content which the user was shown."""
    store = caller.store
    with store.writing():
        name, file = find_file(store, name)
        found = declared(store, name, file)
        custodian = store.custodian(found.vault, "change")
        if found.digest != digest:
            raise CarnetError(
                "changed", f"{found.name} changed while you were looking. Look again."
            )
        approval = found.pin | {"at": format_time(now())}
        approvals = custodian.read_state(APPROVALS) | {found.key: approval}
        custodian.save_state(APPROVALS, json.dumps(approvals, indent=1))
        store.admit(file)
    store.audit.record(caller.actor, "approve", [found.name], found.vault)
    return Changed(status="approved", ids=[found.name], paths=[store.path_of(file)])


def revoke(caller: Caller, name: str) -> Changed:
    store = caller.store
    with store.writing():
        name, file = find_file(store, name)
        custodian = store.custodian(file.vault, "change")
        approvals = custodian.read_state(APPROVALS)
        approvals.pop(f"{file.vault}/{file.path}", None)
        custodian.save_state(APPROVALS, json.dumps(approvals, indent=1))
    store.audit.record(caller.actor, "revoke", [name], file.vault)
    return Changed(status="revoked", ids=[name], paths=[])


@lru_cache(maxsize=128)
def _parsed(vault: str, path: str, text: str) -> Capability:
    document = frontmatter.parse(text)
    if document.problem:
        raise CarnetError("invalid", "Its frontmatter is not valid YAML.")
    return parse_capability(Memory.of_file(vault, path, document.fields, document.body))
