"""Listing, approving and removing capabilities of any kind, their secrets and their artifacts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from carnet.broker.approvals import approve_file, declared, find_file, find_upstream, revoke_file
from carnet.broker.descriptions import of_file, of_invalid, of_upstream
from carnet.broker.results import ArtifactList, Capabilities, CapabilityInfo, SecretInfo, Secrets
from carnet.broker.secret_store import DEFAULT_CONNECTION, SecretStore, is_grant
from carnet.broker.upstreams import (
    approve_tools,
    damaged_upstreams,
    drop_tokens,
    look_at,
    remove_upstream,
    revoke_tools,
)
from carnet.errors import CarnetError
from carnet.model.capability import Upstream
from carnet.model.layout import PERSONAL, kind_of
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller, mention
from carnet.store import programs
from carnet.store.artifacts import Artifacts
from carnet.store.changes import Change
from carnet.store.consent import is_held
from carnet.store.screening import telling_parts
from carnet.store.store import Store
from carnet.text.plain import masked

_MOST_PROCEDURES = 20
_MOST_ACTIONS = 200


def list_capabilities(caller: Caller, name: str | None = None) -> Capabilities:
    """What can be invoked, and the procedures. `name` narrows it: `api` or `api.action`."""
    store = caller.store
    if name:
        name, _, action = name.partition(".")
        upstream = find_upstream(store, name)
        info = (
            of_upstream(store.home, upstream)
            if upstream
            else _listed(caller, *find_file(store, name))
        )
        actions = [a for a in info.actions if action in ("", a.name)] or [
            a for a in info.actions if fnmatchcase(a.name.lower(), action.lower())
        ]
        return Capabilities(capabilities=[replace(info, actions=actions, notes=[])], procedures=[])
    found = [_listed(caller, name, file) for name, file in store.capabilities().items()]
    found += [
        of_invalid(masked(path.rpartition("/")[2]).removesuffix(".md"), vault, file, problem)
        for vault, path, problem in store.files.problems()
        for file in [str(store.vaults[vault].root / path)]
        if kind_of(path) == "capability" and all(file != c.path for c in found)
    ]
    found += [of_upstream(store.home, upstream) for upstream in store.upstreams().values()]
    found += damaged_upstreams(store)
    procedures = store.files.seen(caller.visibility(type="procedure"), limit=_MOST_PROCEDURES)
    return Capabilities(
        capabilities=list(map(_in_short, found)), procedures=list(map(mention, procedures))
    )


def show(
    caller: Caller, name: str, *, tools: Sequence[str] = (), read_only: bool = False
) -> CapabilityInfo | Callable[[], CapabilityInfo]:
    """Show what approving a capability would allow, and the `digest` for `approve_capability`.

    An MCP server is started for this, and `tools` and `read_only` choose among its tools.
    """
    if upstream := _choosing(caller.store, name, tools, read_only):
        return look_at(caller, upstream)
    return of_file(caller.store, *find_file(caller.store, name))


def approve(
    caller: Caller, name: str, digest: str, *, tools: Sequence[str] = (), read_only: bool = False
) -> Changed | Callable[[], Changed]:
    """Let agents on this machine call a capability, as long as its text has this digest."""
    if upstream := _choosing(caller.store, name, tools, read_only):
        return approve_tools(caller, upstream, digest)
    return approve_file(caller, name, digest)


def revoke(caller: Caller, name: str) -> Changed:
    """Withdraw this machine's approval of a capability."""
    upstream = find_upstream(caller.store, name)
    return revoke_tools(caller, upstream.name) if upstream else revoke_file(caller, name)


def remove(caller: Caller, name: str) -> Changed:
    """Delete a capability's file. Its secret stays."""
    store = caller.store
    if find_upstream(store, name):
        return remove_upstream(caller, name)
    with store.writing():
        revoke_file(caller, name)
        name, file = find_file(store, name)
        notes = []
        with suppress(CarnetError):
            notes = drop_tokens(store, declared(store, name, file))
        change = Change(store.writable(file.vault), file.path, None, "Removal", "a capability")
        store.save([change], caller.actor)
    if store.programs.program_of(key := f"{file.vault}/{file.path}"):
        store.programs.name_program(key, None)
    return Changed(status="removed", ids=[name], paths=[store.path_of(file)], notes=notes)


def artifacts(caller: Caller, limit: int | None = None) -> ArtifactList:
    found = Artifacts(caller.store.home).all()
    return ArtifactList(artifacts=found[:limit], omitted=len(found) - len(found[:limit]))


def secrets(caller: Caller, vault: str = PERSONAL) -> Secrets:
    """List the secrets' names. No operation returns a secret's value."""
    places = SecretStore(caller.store.custodian(vault)).places().items()
    kept = [
        SecretInfo(name=n, connection=c, stored_in=p) for (n, c), p in places if not is_grant(n)
    ]
    return Secrets(secrets=kept)


def set_secret(
    caller: Caller, name: str, value: str, *, connection: str | None = None, vault: str = PERSONAL
) -> Secrets:
    """Store a secret for capabilities to use."""
    home, account = caller.store.custodian(vault, "change"), connection or DEFAULT_CONNECTION
    SecretStore(home).set(name, account, value)
    programs.revoke_secret(home, name, account)
    caller.store.audit.record(caller.actor, "set secret", [name], vault)
    result = secrets(caller, vault)
    if not telling_parts(value):
        result.notes.append(
            "That value is easy to guess, so Carnet keeps no fingerprint by which to keep it out "
            "of memories."
        )
    return result


def remove_secret(
    caller: Caller, name: str, *, connection: str | None = None, vault: str = PERSONAL
) -> Secrets:
    """Delete a secret."""
    home, account = caller.store.custodian(vault, "change"), connection or DEFAULT_CONNECTION
    SecretStore(home).remove(name, account)
    programs.revoke_secret(home, name, account)
    caller.store.audit.record(caller.actor, "remove secret", [name], vault)
    return secrets(caller, vault)


def _listed(caller: Caller, name: str, file: Memory) -> CapabilityInfo:
    """Describe a capability. Agents get only its name if the policy holds back its text."""
    info = of_file(caller.store, name, file)
    if caller.is_human or not is_held(file) or info.state not in ("needs_approval", "invalid"):
        return info
    reason = f"It is kept from agents until the user runs `carnet approve {name}`."
    return CapabilityInfo(
        name=name, title=name, vault=info.vault, path=info.path, state=info.state, reason=reason
    )


def _in_short(info: CapabilityInfo) -> CapabilityInfo:
    """Cut an MCP server's or a large API's actions down to their names, for the full list."""
    if info.kind != "mcp" and len(info.actions) <= _MOST_ACTIONS:
        return info
    return replace(info, actions=[], unlisted=[action.name for action in info.actions])


def _choosing(store: Store, name: str, tools: Sequence[str], read_only: bool) -> Upstream | None:
    """The named upstream with the given choice of tools, or its last choice if none is given."""
    upstream = find_upstream(store, name)
    if not (tools or read_only):
        return upstream
    if not upstream:
        find_file(store, name)
        raise CarnetError("invalid", "Only an MCP server has tools to choose among.")
    if all(pattern.startswith("!") for pattern in tools):
        # Exclusions add to the earlier choice, so that no excluded tool comes back.
        chosen = list(dict.fromkeys([*upstream.chosen, *tools]))
        return replace(upstream, chosen=chosen, read_only=read_only or upstream.read_only)
    return replace(upstream, chosen=list(tools), read_only=read_only)
