"""Listing, adding and removing capabilities."""

from dataclasses import replace

from carnet.domain import frontmatter
from carnet.domain.capability import Action, parse_capability
from carnet.domain.layout import CAPABILITIES, PERSONAL, is_generated, kind_of, slug
from carnet.domain.memory import Memory
from carnet.domain.results import (
    ActionInfo,
    Capabilities,
    CapabilityInfo,
    Changed,
    SecretInfo,
    Secrets,
)
from carnet.domain.secrets import refuse_secret
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.broker.approvals import declared, find_file, is_approved, other_origins
from carnet.features.broker.secret_store import DEFAULT_CONNECTION, SecretStore
from carnet.features.projects.caller import Caller, mention
from carnet.storage.consent import is_held
from carnet.storage.store import Change, Store

_MOST_PROCEDURES = 20


def list_capabilities(caller: Caller, only: str | None) -> Capabilities:
    """`only` is a capability's name, or `capability.action`."""
    store = caller.store
    if only:
        name, _, action = only.partition(".")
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
    store.audit.mention(caller.actor, (procedure.id for procedure in procedures))
    return Capabilities(capabilities=found, procedures=list(map(mention, procedures)))


def describe(store: Store, name: str) -> CapabilityInfo:
    return _describe(store, *find_file(store, name))


def add(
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


def remove(caller: Caller, name: str) -> Changed:
    store = caller.store
    with store.writing():
        name, file = find_file(store, name)
        change = Change(store.writable(file.vault), file.path, None, "Removal", "a capability")
        store.save([change], caller.actor)
    return Changed(status="removed", ids=[name], paths=[store.path_of(file)])


def list_secrets(store: Store, vault: str = PERSONAL) -> Secrets:
    places = SecretStore(store.custodian(vault)).places().items()
    return Secrets(secrets=[SecretInfo(name=n, connection=c, stored_in=p) for (n, c), p in places])


def change_secret(
    caller: Caller, name: str, connection: str | None, value: str | None, vault: str = PERSONAL
) -> Secrets:
    """Set it, or with None remove it."""
    store, secrets = caller.store, SecretStore(caller.store.custodian(vault, "change"))
    connection = connection or DEFAULT_CONNECTION
    with store.writing():
        if value is None:
            secrets.remove(name, connection)
        else:
            secrets.set(name, connection, value)
    store.audit.record(
        caller.actor, "remove secret" if value is None else "set secret", [name], vault
    )
    return list_secrets(store, vault)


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
