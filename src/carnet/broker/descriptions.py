"""Describing a capability or an upstream for a person or an agent."""

import json
import shlex
from typing import Any

from carnet.broker.approvals import declared, is_approved, next_command, other_origins
from carnet.broker.credentials import Credentials
from carnet.broker.results import CapabilityInfo
from carnet.errors import CarnetError
from carnet.model.actions import info_of
from carnet.model.capability import Target, Tool, Upstream, action_of
from carnet.model.memory import Memory
from carnet.store.config import Home
from carnet.store.consent import digest_of
from carnet.store.programs import Programs
from carnet.store.store import Store
from carnet.text.concerns import find_concerns
from carnet.text.plain import masked


def of_file(store: Store, name: str, file: Memory) -> CapabilityInfo:
    try:
        found = declared(store, name, file)
    except CarnetError as error:
        return of_invalid(name, file.vault, store.path_of(file), error.message)
    capability, auth, custodian = (
        found.capability,
        found.capability.auth,
        store.custodian(file.vault),
    )
    credentials, approved = Credentials.of(custodian, found), is_approved(store, found)
    remedy = credentials.lacking() if approved else next_command(found)
    elsewhere = [] if approved else other_origins(store, found)
    oauth = auth and auth.oauth
    return CapabilityInfo(
        name=name,
        title=capability.title,
        vault=file.vault,
        path=store.path_of(file),
        kind="command" if found.is_command else "http",
        state="needs_approval" if not approved else "needs_secret" if remedy else "ready",
        reason=f"The user can {custodian.remedy(remedy)}." if remedy else None,
        origin=capability.origin or None,
        base_url=capability.base_url or None,
        secret=(auth and auth.secret) or None,
        sent_as=f"{auth.style} {auth.name}" if auth else None,
        oauth={n: " ".join(v) if n == "scopes" else v for n, v in vars(oauth).items() if v}
        if oauth
        else {},
        headers=capability.headers,
        connections=credentials.connections(),
        actions=list(map(info_of, capability.actions.values())),
        text=capability.prose,
        digest=None if found.is_command and not found.program else found.digest,
        notes=[f"Take care: so far that secret has gone to {origin}." for origin in elsewhere],
        **(_running(found.program) if found.program else {}),
    )


def of_upstream(
    home: Home, upstream: Upstream, offered: dict[str, Tool] | None = None
) -> CapabilityInfo:
    """Describe an upstream. Given its `offered` tools, describe what an approval would allow."""
    name, credentials = upstream.name, Credentials.of(home, upstream)
    tools = upstream.tools if offered is None else upstream.wanted(offered)
    actions = upstream.actions.values() if offered is None else map(action_of, tools.values())
    lacking = credentials.lacking()
    is_pending = not upstream.tools or tools != upstream.tools
    remedy = lacking or (f"approve {name}" if is_pending or upstream.changed else None)
    changed = f"Changed, and off until approved again: {', '.join(upstream.changed[:8])}. "
    shown = json.dumps([upstream.target.digest, tools], sort_keys=True)
    return CapabilityInfo(
        name=name,
        title="MCP server",
        vault="",
        path=str(Programs(home).file_of(name)),
        kind="mcp",
        state="needs_secret" if lacking else "needs_approval" if is_pending else "ready",
        reason=f"{changed * bool(upstream.changed)}The user can {home.remedy(remedy)}."
        if remedy
        else None,
        base_url=upstream.target.url or None,
        connections=credentials.connections(),
        actions=list(map(info_of, actions)),
        unlisted=[own for own in offered or () if own not in tools],
        digest=None if offered is None else digest_of(shown),
        notes=[] if offered is None else _warnings(upstream, tools),
        **_running(upstream.target),
    )


def of_invalid(name: str, vault: str, path: str, reason: str) -> CapabilityInfo:
    return CapabilityInfo(
        name=name, title=name, vault=vault, path=masked(path), state="invalid", reason=reason
    )


def _warnings(upstream: Upstream, tools: dict[str, Tool]) -> list[str]:
    known = {*upstream.tools, *upstream.changed}
    found = {
        "Changed since you approved them": [
            n for n in tools if n in known and tools[n] != upstream.tools.get(n)
        ],
        "New since you approved it": [name for name in tools if known and name not in known],
        "Take care: these seem to give orders to an agent": [
            name
            for name, tool in tools.items()
            if any(
                c.rule == "instructions"
                for c in find_concerns(json.dumps(tool, ensure_ascii=False).replace("\\n", "\n"))
            )
        ],
    }
    return [f"{what}: {', '.join(names)}." for what, names in found.items() if names]


def _running(target: Target) -> dict[str, Any]:
    secrets = {variable: f"the secret {name}" for variable, name in target.secrets.items()}
    inherited = dict.fromkeys(target.inherited, "as in its client's environment")
    return {
        "program": shlex.join(target.command) or None,
        "variables": inherited | target.variables | secrets,
        "folder": target.folder or None,
    }
