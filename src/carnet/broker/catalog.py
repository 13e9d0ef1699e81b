"""Adding, listing, describing, approving and removing capabilities and upstream MCP servers.

The operations on their secrets and artifacts are here too.
"""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from carnet.broker.approvals import (
    CapabilityFile,
    approval_command,
    approve_file,
    check_unchanged,
    find_file,
    find_upstream,
    is_approved,
    load_capability,
    other_origins,
    revoke_file,
)
from carnet.broker.requests import AddCapability, AddUpstream, NameProgram
from carnet.broker.results import (
    ArtifactList,
    Capabilities,
    CapabilityInfo,
    SecretInfo,
    Secrets,
    ToolChange,
)
from carnet.broker.secret_store import (
    DEFAULT_CONNECTION,
    Credentials,
    GrantName,
    SecretStore,
    grant_name,
)
from carnet.broker.targets import target_of
from carnet.errors import CarnetError
from carnet.model.actions import info_of
from carnet.model.capability import NAME, Target, Tool, Upstream, action_of, read_capability
from carnet.model.layout import CAPABILITIES, PERSONAL, is_generated, kind_of, slug
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.projects.caller import Caller, mention
from carnet.store.artifacts import Artifacts
from carnet.store.changes import Change
from carnet.store.config import Home
from carnet.store.consent import digest_of, is_held
from carnet.store.programs import Programs, revoke_capability, revoke_secret
from carnet.store.screening import telling_parts
from carnet.store.store import Store
from carnet.text import frontmatter
from carnet.text.concerns import find_concerns
from carnet.text.plain import clip, masked
from carnet.text.secrets import refuse_secret

_MAX_PROCEDURES = 20
_MAX_ACTIONS = 200


def list_capabilities(caller: Caller, name: str | None = None) -> Capabilities:
    """What can be invoked, and the procedures. `name` narrows it: `api` or `api.action`."""
    store = caller.store
    if name:
        name, _, action = name.partition(".")
        upstream = find_upstream(store, name)
        info = (
            describe_upstream(store.home, upstream)
            if upstream
            else _describe_for_caller(caller, *find_file(store, name))
        )
        actions = [a for a in info.actions if action in ("", a.name)] or [
            a for a in info.actions if fnmatchcase(a.name.lower(), action.lower())
        ]
        return Capabilities(capabilities=[replace(info, actions=actions, notes=[])], procedures=[])
    found = [
        _describe_for_caller(caller, name, file) for name, file in store.capabilities().items()
    ]
    found += [
        describe_invalid(masked(path.rpartition("/")[2]).removesuffix(".md"), vault, file, problem)
        for vault, path, problem in store.files.problems()
        for file in [str(store.vaults[vault].root / path)]
        if kind_of(path) == "capability" and all(file != c.path for c in found)
    ]
    found += list_upstreams(caller).capabilities
    procedures = store.files.seen(caller.visibility(type="procedure"), limit=_MAX_PROCEDURES)
    return Capabilities(
        capabilities=list(map(_abbreviated, found)), procedures=list(map(mention, procedures))
    )


def needing_attention(caller: Caller) -> list[str]:
    """Name the capabilities that wait for the caller's approval, or whose tools have changed.

    This only reads files, so it knows of a change once a call or a review has noticed it.
    """
    store = caller.store
    files = [
        name
        for name, file in store.capabilities().items()
        if store.may_administer(file.vault)
        and describe_file(store, name, file).state == "needs_approval"
    ]
    return files + [name for name, own in store.upstreams().items() if own.changed or not own.tools]


def show(
    caller: Caller, name: str, *, tools: Sequence[str] = (), read_only: bool = False
) -> CapabilityInfo | Callable[[], CapabilityInfo]:
    """Show what approving a capability would allow, and the `digest` for `approve_capability`.

    An MCP server is started for this, and `tools` and `read_only` choose among its tools.
    """
    if upstream := _with_tool_selection(caller.store, name, tools, read_only):
        home, offered = caller.store.home, tool_lister(caller.store, upstream)
        return lambda: describe_upstream(home, upstream, offered())
    return describe_file(caller.store, *find_file(caller.store, name))


def approve(
    caller: Caller, name: str, digest: str, *, tools: Sequence[str] = (), read_only: bool = False
) -> Changed | Callable[[], Changed]:
    """Let agents on this machine call a capability, as long as its text has this digest."""
    if upstream := _with_tool_selection(caller.store, name, tools, read_only):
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
            notes = delete_tokens(store, load_capability(store, name, file))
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
        SecretInfo(name=n, connection=c, stored_in=p)
        for (n, c), p in places
        if not isinstance(n, GrantName)
    ]
    return Secrets(secrets=kept)


def set_secret(
    caller: Caller, name: str, value: str, *, connection: str | None = None, vault: str = PERSONAL
) -> Secrets:
    """Store a secret for capabilities to use."""
    home, account = caller.store.custodian(vault, "change"), connection or DEFAULT_CONNECTION
    SecretStore(home).set(name, account, value)
    revoke_secret(home, name, account)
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
    revoke_secret(home, name, account)
    caller.store.audit.record(caller.actor, "remove secret", [name], vault)
    return secrets(caller, vault)


def _describe_for_caller(caller: Caller, name: str, file: Memory) -> CapabilityInfo:
    """Describe a capability. If its text is flagged for review, agents get only name and state."""
    info = describe_file(caller.store, name, file)
    if caller.is_human or not is_held(file) or info.state not in ("needs_approval", "invalid"):
        return info
    reason = f"It is kept from agents until the user runs `carnet approve {name}`."
    return CapabilityInfo(
        name=name, title=name, vault=info.vault, path=info.path, state=info.state, reason=reason
    )


def _abbreviated(info: CapabilityInfo) -> CapabilityInfo:
    """Keep only the action names of an MCP server or large API, for the list of capabilities."""
    if info.kind != "mcp" and len(info.actions) <= _MAX_ACTIONS:
        return info
    return replace(info, actions=[], unlisted=[action.name for action in info.actions])


def _with_tool_selection(
    store: Store, name: str, tools: Sequence[str], read_only: bool
) -> Upstream | None:
    """The named MCP server with the given choice of tools, or None if no server has the name.

    Without `tools` or `read_only`, the server's saved choice stays.
    """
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


def add(caller: Caller, asked: AddCapability) -> CapabilityInfo:
    """Add a capability from its Markdown file, or from some operations of an OpenAPI 3 document."""
    # Imported late, so that listing or approving a capability does not load the importers.
    from carnet.broker.openapi import MAX_DOCUMENT_BYTES, ImportOptions, from_openapi
    from carnet.importers.sources import read_file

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
        wanted = ImportOptions(
            asked.operation, secret or default, bool(secret), asked.base_url, user, client_id
        )
        text, notes = from_openapi(text, wanted)
    info = _save_capability(caller, name, text, vault=asked.vault, replacing=asked.replace)
    info.notes.extend(notes)
    return info


def name_program(caller: Caller, asked: NameProgram) -> CapabilityInfo:
    """Say what this machine runs for a command-line capability."""
    store = caller.store
    name, file = find_file(store, asked.name)
    found, program = load_capability(store, name, file), target_of(caller, asked, None)
    if not found.is_command or program.url:
        raise CarnetError("invalid", "Only a capability whose actions have args runs a program.")
    store.programs.name_program(found.key, program)
    revoke_capability(store.home, found.key)
    store.audit.record(caller.actor, "name program", [name], file.vault)
    return describe_file(store, name, file)


def _save_capability(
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
        revoke_capability(store.home, f"{vault}/{path}")
    return describe_file(store, *find_file(store, f"{vault}/{name}"))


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
            upstream = replace(old.approving({}), target=target, uses_oauth=is_same)
        store.programs.save(upstream)
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "add upstream", [name])
    return describe_upstream(store.home, upstream)


def list_upstreams(caller: Caller) -> Capabilities:
    store, reason = caller.store, "Its file is damaged. Remove it, and add it again."
    found = [describe_upstream(store.home, own) for own in store.upstreams().values()]
    for name in store.programs.damaged() if store.is_local else []:
        found.append(describe_invalid(name, "", str(store.programs.file_of(name)), reason))
    return Capabilities(capabilities=found, procedures=[])


def approve_tools(caller: Caller, upstream: Upstream, digest: str) -> Callable[[], Changed]:
    """Return a function that approves an MCP server's chosen tools.

    It raises unless they still match `digest`, the hash of what the user was shown.
    """
    store, name, ask = caller.store, upstream.name, tool_lister(caller.store, upstream)
    home, programs, audit = store.home, store.programs, store.audit

    def approve() -> Changed:
        offered = ask()
        if not (tools := upstream.wanted(offered)):
            has = clip(", ".join(offered), 600) or "none"
            raise CarnetError("not_found", f"No tool of {name} is chosen. It has: {has}.")
        with programs.changing():
            now = programs.upstreams().get(name, upstream)
            now = replace(now, chosen=upstream.chosen, read_only=upstream.read_only)
            check_unchanged(name, describe_upstream(home, now, offered).digest, digest)
            programs.save(now.approving(tools))
        audit.record(caller.actor, "approve", [name])
        return Changed(status="approved", ids=[name], paths=[str(programs.file_of(name))])

    return approve


def revoke_tools(caller: Caller, name: str) -> Changed:
    """Withdraw the approval of all of an MCP server's tools, and stop the server."""
    store = caller.store
    with store.programs.changing():
        if upstream := store.upstreams().get(name):
            store.programs.save(upstream.approving({}))
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "revoke", [name])
    return Changed(status="revoked", ids=[name], paths=[])


def remove_upstream(caller: Caller, name: str, *, even_if_moved: bool = False) -> Changed:
    """Unregister an MCP server and delete its OAuth tokens.

    Its secrets stay, since other capabilities may use them.
    """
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
        notes = delete_tokens(store, upstream) if upstream else []
        store.programs.file_of(name).unlink()
    revoke_capability(store.home, name)
    store.audit.record(caller.actor, "remove upstream", [name])
    return Changed(status="removed", ids=[name], paths=[], notes=notes)


def delete_tokens(store: Store, found: CapabilityFile | Upstream) -> list[str]:
    """Delete a removed capability's OAuth tokens, which nothing could list or revoke later."""
    secrets = SecretStore(store.home)
    kept = secrets.grants(grant_name(found)) if store.is_local else []
    for grant, account in kept:
        secrets.remove(grant, account)
    return ["Its tokens are deleted here, and were not revoked at its server."] * bool(kept)


def tool_lister(store: Store, upstream: Upstream) -> Callable[[], dict[str, Tool]]:
    """Return a function that connects to an MCP server and lists its tools, with no open store."""
    # The SDK takes a second to import.
    from carnet.broker.mcp_client import UpstreamClient

    credentials = Credentials.of(store.home, upstream)
    accounts = credentials.connections()
    account = accounts[0] if accounts and DEFAULT_CONNECTION not in accounts else DEFAULT_CONNECTION
    return UpstreamClient(upstream, credentials, account, store.running).tools


def describe_file(store: Store, name: str, file: Memory) -> CapabilityInfo:
    """Describe a capability file: its state, its actions and what approving it would allow."""
    try:
        found = load_capability(store, name, file)
    except CarnetError as error:
        return describe_invalid(name, file.vault, store.path_of(file), error.message)
    capability, auth, custodian = (
        found.capability,
        found.capability.auth,
        store.custodian(file.vault),
    )
    credentials, approved = Credentials.of(custodian, found), is_approved(store, found)
    remedy = credentials.setup_command() if approved else approval_command(found)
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
        **(_program_fields(found.program) if found.program else {}),
    )


def describe_upstream(
    home: Home, upstream: Upstream, offered: dict[str, Tool] | None = None
) -> CapabilityInfo:
    """Describe a registered MCP server and its approved tools.

    Given `offered`, the tools that the server lists, describe what a new approval would allow.
    """
    name, credentials = upstream.name, Credentials.of(home, upstream)
    tools = upstream.tools if offered is None else upstream.wanted(offered)
    actions = upstream.actions.values() if offered is None else map(action_of, tools.values())
    lacking = credentials.setup_command()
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
        changed=upstream.changed,
        changes=[] if offered is None else _tool_changes(upstream, tools),
        digest=None if offered is None else digest_of(shown),
        notes=[] if offered is None else _tool_warnings(upstream, tools),
        **_program_fields(upstream.target),
    )


def describe_invalid(name: str, vault: str, path: str, reason: str) -> CapabilityInfo:
    return CapabilityInfo(
        name=name, title=name, vault=vault, path=masked(path), state="invalid", reason=reason
    )


def _tool_changes(upstream: Upstream, tools: dict[str, Tool]) -> list[ToolChange]:
    def wording(part: object) -> str:
        return part if type(part) is str else json.dumps(part, ensure_ascii=False, sort_keys=True)

    approved = upstream.earlier | upstream.tools
    return [
        ToolChange(
            tool=name, part=part, old=wording(old.get(part, "")), new=wording(new.get(part, ""))
        )
        for name, new in tools.items()
        for old in [approved.get(name, new)]
        for part in old | new
        if old.get(part) != new.get(part)
    ]


def _tool_warnings(upstream: Upstream, tools: dict[str, Tool]) -> list[str]:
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


def _program_fields(target: Target) -> dict[str, Any]:
    secrets = {variable: f"the secret {name}" for variable, name in target.secrets.items()}
    inherited = dict.fromkeys(target.inherited, "as in its client's environment")
    return {
        "program": shlex.join(target.command) or None,
        "variables": inherited | target.variables | secrets,
        "folder": target.folder or None,
    }
