"""Listing and removing capabilities, their secrets and their artifacts."""

from dataclasses import replace

from carnet.domain.capability import Action
from carnet.domain.layout import PERSONAL, kind_of
from carnet.domain.memory import Memory
from carnet.domain.results import (
    ActionInfo,
    ArtifactList,
    Capabilities,
    CapabilityInfo,
    Changed,
    SecretInfo,
    Secrets,
)
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.broker.approvals import declared, find_file, is_approved, other_origins, revoke
from carnet.features.broker.secret_store import DEFAULT_CONNECTION, SecretStore
from carnet.features.projects.caller import Caller, mention
from carnet.storage.artifacts import Artifacts
from carnet.storage.consent import is_held
from carnet.storage.saving import Change
from carnet.storage.store import Store

_MOST_PROCEDURES = 20


def list_capabilities(caller: Caller, name: str | None = None) -> Capabilities:
    """`name` is a capability's name, or `capability.action`."""
    store = caller.store
    if name:
        name, _, action = name.partition(".")
        info = _listed(caller, *find_file(store, name))
        actions = [a for a in info.actions if action in ("", a.name)]
        return Capabilities(capabilities=[replace(info, actions=actions, notes=[])], procedures=[])
    found = [_listed(caller, name, file) for name, file in store.files.capabilities().items()]
    found += [
        _invalid(store, masked(path.rpartition("/")[2]).removesuffix(".md"), vault, path, problem)
        for vault, path, problem in store.files.problems()
        if kind_of(path) == "capability"
        and all(str(store.vaults[vault].root / path) != c.path for c in found)
    ]
    procedures = store.files.seen(caller.visibility(type="procedure"), limit=_MOST_PROCEDURES)
    return Capabilities(capabilities=found, procedures=list(map(mention, procedures)))


def show(caller: Caller, name: str) -> CapabilityInfo:
    return describe(caller.store, name)


def describe(store: Store, name: str) -> CapabilityInfo:
    return _describe(store, *find_file(store, name))


def remove(caller: Caller, name: str) -> Changed:
    store = caller.store
    with store.writing():
        revoke(caller, name)
        name, file = find_file(store, name)
        change = Change(store.writable(file.vault), file.path, None, "Removal", "a capability")
        store.save([change], caller.actor)
    return Changed(status="removed", ids=[name], paths=[store.path_of(file)])


def artifacts(caller: Caller, limit: int | None = None) -> ArtifactList:
    found = Artifacts(caller.store.home).all()
    return ArtifactList(artifacts=found[:limit], omitted=len(found) - len(found[:limit]))


def secrets(caller: Caller, vault: str = PERSONAL) -> Secrets:
    places = SecretStore(caller.store.custodian(vault)).places().items()
    return Secrets(secrets=[SecretInfo(name=n, connection=c, stored_in=p) for (n, c), p in places])


def set_secret(
    caller: Caller, name: str, value: str, *, connection: str | None = None, vault: str = PERSONAL
) -> Secrets:
    kept = SecretStore(caller.store.custodian(vault, "change"))
    with caller.store.writing():
        kept.set(name, connection or DEFAULT_CONNECTION, value)
    caller.store.audit.record(caller.actor, "set secret", [name], vault)
    return secrets(caller, vault)


def remove_secret(
    caller: Caller, name: str, *, connection: str | None = None, vault: str = PERSONAL
) -> Secrets:
    kept = SecretStore(caller.store.custodian(vault, "change"))
    with caller.store.writing():
        kept.remove(name, connection or DEFAULT_CONNECTION)
    caller.store.audit.record(caller.actor, "remove secret", [name], vault)
    return secrets(caller, vault)


def _listed(caller: Caller, name: str, file: Memory) -> CapabilityInfo:
    """An agent learns only the name of one whose wording the policy holds back."""
    info = _describe(caller.store, name, file)
    if caller.is_human or not is_held(file) or info.state not in ("needs_approval", "invalid"):
        return info
    reason = f"It is kept from agents until the user runs `carnet approve {name}`."
    return CapabilityInfo(
        name=name, title=name, vault=info.vault, path=info.path, state=info.state, reason=reason
    )


def _describe(store: Store, name: str, file: Memory) -> CapabilityInfo:
    try:
        found = declared(store, name, file)
    except CarnetError as error:
        return _invalid(store, name, file.vault, file.path, error.message)
    capability, auth = found.capability, found.capability.auth
    custodian = store.custodian(file.vault)
    connections = [
        c for secret, c in SecretStore(custodian).places() if auth and secret == auth.secret
    ]
    approved, usable = is_approved(store, found), bool(connections or not auth)
    remedy = (
        f"approve {name}" if not approved else auth and not usable and f"secret set {auth.secret}"
    )
    elsewhere = [] if approved else other_origins(store, found)
    return CapabilityInfo(
        name=name,
        title=capability.title,
        vault=file.vault,
        path=store.path_of(file),
        state="needs_approval" if not approved else "ready" if usable else "needs_secret",
        reason=f"The user can {custodian.remedy(remedy)}." if remedy else None,
        origin=capability.origin,
        base_url=capability.base_url,
        secret=auth.secret if auth else None,
        sent_as=f"{auth.style} {auth.name}" if auth else None,
        headers=capability.headers,
        connections=connections,
        actions=list(map(_action, capability.actions.values())),
        text=capability.prose,
        digest=found.digest,
        notes=[f"Take care: so far that secret has gone to {origin}." for origin in elsewhere],
    )


def _invalid(store: Store, name: str, vault: str, path: str, reason: str) -> CapabilityInfo:
    file = masked(str(store.vaults[vault].root / path))
    return CapabilityInfo(
        name=name, title=name, vault=vault, path=file, state="invalid", reason=reason
    )


def _action(action: Action) -> ActionInfo:
    params = {
        name: {
            "type": p.type,
            "in": p.place,
            "required": p.required,
            "description": p.description,
            "enum": list(p.choices),
        }
        for name, p in action.parameters.items()
    }
    return ActionInfo(
        name=action.name,
        description=action.description,
        method=action.method,
        path=action.path,
        params=params,
    )
