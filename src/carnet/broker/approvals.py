"""Approvals: a capability runs only once the user approves its exact bytes on this machine."""

import json
from dataclasses import dataclass

from carnet.errors import CarnetError
from carnet.model.actions import Action
from carnet.model.capability import Capability, Target, Upstream, read_capability
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store import programs
from carnet.store.config import Home
from carnet.store.consent import APPROVALS, digest_of
from carnet.store.store import Store
from carnet.text.dates import format_time, now
from carnet.text.plain import masked


@dataclass(frozen=True)
class CapabilityFile:
    """A capability read from its file, which may be newer than the index."""

    name: str
    vault: str
    key: str
    capability: Capability
    text_digest: str
    program: Target | None
    """The program that this machine runs, for a command-line capability."""

    @property
    def actions(self) -> dict[str, Action]:
        return self.capability.actions

    @property
    def is_command(self) -> bool:
        return not self.capability.base_url

    @property
    def digest(self) -> str:
        """A hash of what the user is shown for approval: the capability's file and its program."""
        return (
            digest_of(self.text_digest + self.program.digest) if self.program else self.text_digest
        )

    @property
    def pin(self) -> dict[str, str | None]:
        """The values that an approval stores. A change in any of them needs a new approval."""
        auth = self.capability.auth
        return {
            "digest": self.text_digest,
            "origin": self.capability.origin,
            "secret": (auth and auth.secret) or None,
            "program": self.program.digest if self.program else None,
        }


def find_capability(store: Store, name: str) -> CapabilityFile | Upstream:
    """Return the upstream MCP server or the capability file with this name."""
    return find_upstream(store, name) or load_capability(store, *find_file(store, name))


def find_upstream(store: Store, name: str) -> Upstream | None:
    """Find a registered (upstream) MCP server by name.

    It shadows a capability file of the same name, which can still be reached as `vault/name`.
    """
    return store.upstreams().get(name.strip().lower())


def find_file(store: Store, name: str) -> tuple[str, Memory]:
    """Return a capability's name and file, given `name` or `vault/name`. Raise if there is none."""
    files, wanted = store.capabilities(), name.strip().lower()
    for known, file in files.items():
        if wanted in (known, f"{file.vault}/{known}"):
            return known, file
    names = [*files, *store.upstreams()]
    others = f"Choose from: {', '.join(names[:20])}." if names else "None has been added yet."
    raise CarnetError("not_found", f"No capability is called {masked(name[:500])[:64]!r}. {others}")


def load_capability(store: Store, name: str, file: Memory) -> CapabilityFile:
    """Read and parse a capability's file, adding the program configured for it on this machine."""
    text, key = store.vaults[file.vault].read(file.path), f"{file.vault}/{file.path}"
    capability = read_capability(file.vault, file.path, text)
    if not store.is_local and (
        not capability.base_url or (capability.auth and capability.auth.oauth)
    ):
        raise CarnetError(
            "invalid", "A hub runs no program and signs in nowhere. Use it on your machine."
        )
    program = None if capability.base_url else store.programs.program_of(key)
    return CapabilityFile(name, file.vault, key, capability, digest_of(text), program)


def approval_error(
    store: Store, found: CapabilityFile | Upstream, action: str
) -> CarnetError | None:
    """The error to raise if the action is not approved, or None if it is."""
    if isinstance(found, Upstream):
        if action in found.changed:
            return changed_tool_error(found.name, action)
        if found.tools:
            return None
        remedy = store.home.remedy(f"approve {found.name}")
    elif is_approved(store, found):
        return None
    else:
        remedy = store.custodian(found.vault).remedy(approval_command(found))
    return unapproved_error(found.name, remedy)


def unapproved_error(name: str, remedy: str) -> CarnetError:
    message = f"{name} is new or has changed, so nothing was sent. Ask the user to {remedy}."
    return CarnetError("needs_approval", message)


def approval_command(found: CapabilityFile) -> str:
    """The `carnet` subcommand that the user must run next to get a capability approved."""
    lacks_program = found.is_command and not found.program
    return (
        f"capabilities program {found.name} -- PROGRAM"
        if lacks_program
        else f"approve {found.name}"
    )


def changed_tool_error(name: str, tool: str) -> CarnetError:
    return CarnetError(
        "needs_approval",
        f"{name} has changed its tool {tool} since it was approved, so nothing was sent. "
        f"Ask the user to run `carnet approve {name}` here.",
    )


def is_approved(store: Store, found: CapabilityFile) -> bool:
    return is_approved_in(store.custodian(found.vault), found)


def is_approved_in(custodian: Home, found: CapabilityFile) -> bool:
    """Whether the capability, exactly as it is now, is approved in the Carnet home `custodian`."""
    approval = custodian.read_state(APPROVALS).get(found.key, {})
    return all(approval.get(part) == value for part, value in found.pin.items())


def other_origins(store: Store, found: CapabilityFile) -> list[str]:
    """The other HTTP origins that are approved to receive this capability's secret.

    They are used to warn the user before the secret goes to a new origin.
    """
    secret, approvals = (
        found.pin["secret"],
        store.custodian(found.vault).read_state(APPROVALS).values(),
    )
    origins = {
        approval["origin"] for approval in approvals if secret and approval["secret"] == secret
    }
    return sorted(origins - {found.capability.origin})


def approve_file(caller: Caller, name: str, digest: str) -> Changed:
    """Approve a capability, if it still matches the `digest` of what the user was shown."""
    store = caller.store
    with store.writing():
        name, file = find_file(store, name)
        found = load_capability(store, name, file)
        custodian = store.custodian(found.vault, "change")
        if found.is_command and not found.program:
            raise CarnetError("invalid", f"First run `carnet {approval_command(found)}`.")
        check_unchanged(found.name, found.digest, digest)
        approval = found.pin | {"at": format_time(now())}
        approvals = custodian.read_state(APPROVALS) | {found.key: approval}
        custodian.save_state(APPROVALS, json.dumps(approvals, indent=1))
        store.admit(file)
    store.audit.record(caller.actor, "approve", [found.name], found.vault)
    return Changed(status="approved", ids=[found.name], paths=[store.path_of(file)])


def revoke_file(caller: Caller, name: str) -> Changed:
    """Withdraw a capability's approval, and stop its running programs."""
    store = caller.store
    with store.writing():
        name, file = find_file(store, name)
        custodian = store.custodian(file.vault, "change")
        approvals = custodian.read_state(APPROVALS)
        approvals.pop(f"{file.vault}/{file.path}", None)
        custodian.save_state(APPROVALS, json.dumps(approvals, indent=1))
    programs.revoke_capability(custodian, f"{file.vault}/{file.path}")
    store.audit.record(caller.actor, "revoke", [name], file.vault)
    return Changed(status="revoked", ids=[name], paths=[])


def check_unchanged(name: str, digest: str | None, shown: str) -> None:
    """Raise unless a capability's current `digest` is the one that the user was `shown`."""
    if digest != shown:
        raise CarnetError("changed", f"{name} changed after it was shown. Review it again.")
