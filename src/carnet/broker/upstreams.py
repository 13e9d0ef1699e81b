"""Adding and removing MCP servers, and approving their tools."""

import re
from collections.abc import Callable
from dataclasses import replace

from carnet.broker.approvals import Declared, check_unchanged
from carnet.broker.credentials import Credentials, grant_of
from carnet.broker.descriptions import of_invalid, of_upstream
from carnet.broker.requests import AddUpstream
from carnet.broker.results import Capabilities, CapabilityInfo
from carnet.broker.secret_store import DEFAULT_CONNECTION, SecretStore
from carnet.broker.targets import target_of
from carnet.errors import CarnetError
from carnet.model.capability import NAME, Tool, Upstream
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store.programs import revoke_capability
from carnet.store.store import Store
from carnet.text.plain import clip, masked


def add_upstream(caller: Caller, asked: AddUpstream) -> CapabilityInfo:
    """Record an MCP server by its command or its URL. `remove_capability` forgets it."""
    store, name = caller.store, asked.name.strip().lower()
    if not re.fullmatch(NAME, name):
        raise CarnetError("invalid", "An upstream's name is up to 64 letters, digits, - and _.")
    target = target_of(caller, asked, caller.origin.folder)
    with store.programs.changing():
        old = store.upstreams().get(name)
        if old and not asked.replace:
            raise CarnetError("exists", f"There is an upstream {name} already. Pass --replace.")
        if not old and name in store.capabilities():
            raise CarnetError("exists", f"A capability is called {name}. Choose another name.")
        upstream = Upstream(name, target)
        if old:
            has_key = "authorization" in map(str.lower, target.secrets)
            is_same = old.uses_oauth and old.target.url == target.url and not has_key
            upstream = replace(old, target=target, tools={}, changed=[], uses_oauth=is_same)
        store.programs.save(upstream)
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "add upstream", [name])
    return of_upstream(store.home, upstream)


def list_upstreams(caller: Caller) -> Capabilities:
    found = [of_upstream(caller.store.home, own) for own in caller.store.upstreams().values()]
    return Capabilities(capabilities=found + damaged_upstreams(caller.store), procedures=[])


def damaged_upstreams(store: Store) -> list[CapabilityInfo]:
    reason = "Its file is damaged. Remove it, and add it again."
    names = store.programs.damaged() if store.is_local else []
    return [of_invalid(name, "", str(store.programs.file_of(name)), reason) for name in names]


def look_at(caller: Caller, upstream: Upstream) -> Callable[[], CapabilityInfo]:
    home, offered = caller.store.home, offered_by(caller.store, upstream)
    return lambda: of_upstream(home, upstream, offered())


def approve_tools(caller: Caller, upstream: Upstream, digest: str) -> Callable[[], Changed]:
    store, name, ask = caller.store, upstream.name, offered_by(caller.store, upstream)
    home, programs, audit = store.home, store.programs, store.audit

    def approve() -> Changed:
        offered = ask()
        if not (tools := upstream.wanted(offered)):
            has = clip(", ".join(offered), 600) or "none"
            raise CarnetError("not_found", f"That leaves no tool of {name}. It has: {has}.")
        with programs.changing():
            now = programs.upstreams().get(name, upstream)
            now = replace(now, chosen=upstream.chosen, read_only=upstream.read_only)
            check_unchanged(name, of_upstream(home, now, offered).digest, digest)
            programs.save(replace(now, tools=tools, changed=[]))
        audit.record(caller.actor, "approve", [name])
        return Changed(status="approved", ids=[name], paths=[str(programs.file_of(name))])

    return approve


def revoke_tools(caller: Caller, name: str) -> Changed:
    store = caller.store
    with store.programs.changing():
        if upstream := store.upstreams().get(name):
            store.programs.save(replace(upstream, tools={}, changed=[]))
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "revoke", [name])
    return Changed(status="revoked", ids=[name], paths=[])


def remove_upstream(caller: Caller, name: str, *, even_if_moved: bool = False) -> Changed:
    """Remove an upstream and its OAuth tokens. Its secrets stay, since others may use them."""
    store, name = caller.store, name.strip().lower()
    with store.programs.changing():
        upstream = store.upstreams().get(name)
        if not upstream and name not in store.programs.damaged():
            raise CarnetError("not_found", f"No upstream is called {masked(name[:500])[:64]!r}.")
        if upstream and upstream.moved_from and not even_if_moved:
            raise CarnetError(
                "needs_confirmation",
                f"{name} was moved here, so no client would have it. `carnet upstream restore "
                f"{name}` puts it back, and `carnet upstream remove {name} --yes` drops it.",
            )
        notes = drop_tokens(store, upstream) if upstream else []
        store.programs.file_of(name).unlink()
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "remove upstream", [name])
    return Changed(status="removed", ids=[name], paths=[], notes=notes)


def drop_tokens(store: Store, found: Declared | Upstream) -> list[str]:
    """Delete a removed capability's OAuth tokens, which nothing could list or revoke later."""
    secrets = SecretStore(store.home)
    kept = secrets.grants(grant_of(found)) if store.is_local else []
    for grant, account in kept:
        secrets.remove(grant, account)
    return ["Its tokens are deleted here, and were not revoked at its server."] * bool(kept)


def offered_by(store: Store, upstream: Upstream) -> Callable[[], dict[str, Tool]]:
    # The SDK takes a second to import.
    from carnet.broker.upstream_calls import Line

    credentials = Credentials.of(store.home, upstream)
    accounts = credentials.connections()
    account = accounts[0] if accounts and DEFAULT_CONNECTION not in accounts else DEFAULT_CONNECTION
    return Line(upstream, credentials, account, store.running).tools
