"""`upstream move` and `restore`: moving an MCP server from coding clients to Carnet, and back.

Nothing says which environment variables a server reads, so it keeps all that are not secret, frozen
at their current values. An agent that could set a variable such as NODE_OPTIONS for a call could
get at the server's keys.
"""

import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from carnet.broker.approvals import find_upstream
from carnet.broker.catalog import describe_upstream, remove_upstream, tool_lister
from carnet.broker.process import ALWAYS_PASSED
from carnet.broker.requests import AddUpstream
from carnet.broker.results import MovableServer, MovableServers
from carnet.broker.secret_store import DEFAULT_CONNECTION, MAX_CHARS, Credentials, SecretStore
from carnet.broker.targets import MAX_SECONDS, credentials_in, is_secret, target_of
from carnet.clients.servers import (
    Configured,
    clear_backups,
    configured_servers,
    objection_in,
    write_entry,
)
from carnet.errors import CarnetError
from carnet.model.capability import Upstream
from carnet.model.layout import slug
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store import programs
from carnet.system.environment import expanded
from carnet.text.plain import masked
from carnet.text.structured import map_strings

# Variables that describe the terminal, the shell, the client or Carnet, and are not carried over.
_IGNORED_VARIABLES = re.compile(
    r"_\w*|PATH|(?:OLD)?PWD|SHLVL|PS\d|PROMPT\w*|HIST\w+|LINES|COLUMNS|LS_?COLORS|LESS\w*|MAIL"
    r"|(?:COLOR)?TERM(?:_\w+|INFO\w*|CAP)?|(?:NO|FORCE)_COLOR|TMUX\w*|STY|WINDOWID|GPG_TTY"
    r"|SSH_(?:TTY|CLIENT|CONNECTION)|XDG_(?:SESSION|SEAT|VTNR)\w*|CLAUDECODE"
    r"|(?:CARNET|CLAUDE|CODEX|GEMINI_CLI|OPENCODE|CURSOR|VSCODE|ITERM|KITTY|WT|ZSH|BASH|XPC)_\w+"
)
# Variables that change with each login, and so are read each time the server starts.
_LOGIN_VARIABLES = (
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
)
_PROXY = re.compile(r"(?i)(?:https?|all)_proxy")
_COMMON_WORDS = {"api", "mcp", "server", "key", "token", "secret", "my", "python", "node", "bin"}
_SCRIPT_BYTES = 2**20

_ASSIGNED = re.compile(r"(([\w-]+)(?:=|: ?)(?:Bearer )?)(.+)")
_SECRET_PLACEHOLDER = re.compile(r"<the secret (\w+)>")


@dataclass(frozen=True)
class InheritedEnvironment:
    """The environment variables that an MCP server keeps or loses when it is moved into Carnet."""

    plain: dict[str, str | None] = field(default_factory=dict)
    """The variables that are not secret. None means to read the value at each start."""
    secret: dict[str, str] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    """The names of secret variables that seem to be meant for another program."""


def inherited_environment(
    entries: list[Configured], is_secret: Callable[[str, str], bool], wanted: list[str]
) -> InheritedEnvironment:
    """Choose which of a client's environment variables an MCP server keeps when moved into Carnet.

    A secret variable is kept if it is in `wanted`, is a proxy setting, or the server's name,
    settings or script refer to it.
    """
    first, found = entries[0], InheritedEnvironment()
    environment = {name: value for own in entries for name, value in own.environment.items()}
    described = " ".join([first.name, *map(os.path.basename, first.command), *first.variables])
    words = set(re.findall(r"[a-z]+", described.lower())) - _COMMON_WORDS
    named = set(re.findall(r"\w+", " ".join([*first.command, *map(_script_text, first.command)])))
    named.update(wanted)
    for name, value in sorted(environment.items()):
        if name in first.variables or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            continue
        if name in ALWAYS_PASSED or (_IGNORED_VARIABLES.fullmatch(name) and name not in wanted):
            continue
        if name in _LOGIN_VARIABLES:
            found.plain[name] = None
        elif not is_secret(name, value):
            found.plain[name] = value
        elif name in named or name.lower().partition("_")[0] in words or _PROXY.fullmatch(name):
            found.secret[name] = value
        else:
            found.withheld.append(name)
    return found


def _script_text(word: str) -> str:
    """The first megabyte of the text file at the absolute path `word`, or an empty string."""
    with suppress(OSError, ValueError):
        if os.path.isabs(word) and os.path.isfile(word):
            with open(word, "rb") as file:
                data = file.read(_SCRIPT_BYTES)
            return "" if b"\0" in data else data.decode(errors="replace")
    return ""


@dataclass(frozen=True)
class _MovePlan:
    """How one MCP server would be moved into Carnet, or the `obstacle` that prevents it."""

    name: str
    entries: list[Configured]
    """The server's entry in the settings of each coding client that has it."""
    command: list[str]
    fixed: dict[str, str]
    hidden: dict[str, str]
    """The values to store as secrets, by variable name."""
    inheritance: InheritedEnvironment
    settings: set[str]
    """The names of the server's variables, headers and options."""
    obstacle: str


@dataclass(frozen=True)
class SecretOverrides:
    """The variables, headers and options that the user marked as secret or as plain."""

    secret: Sequence[str] = ()
    plain: Sequence[str] = ()

    def is_secret(self, name: str, value: str) -> bool:
        if name in self.secret or name in self.plain:
            return name in self.secret
        return is_secret(name, value)


def list_movable(caller: Caller, overrides: SecretOverrides) -> MovableServers:
    plans = _plans(caller, overrides)
    known = {name for plan in plans for name in plan.settings}
    if unknown := [name for name in (*overrides.secret, *overrides.plain) if name not in known]:
        said = masked(unknown[0][:200])
        raise CarnetError("not_found", f"No server has a variable, header or option {said!r}.")
    servers = [
        MovableServer(
            name=plan.name,
            clients=[entry.client for entry in plan.entries],
            runs="" if plan.obstacle else shlex.join(plan.command),
            secrets=list(plan.hidden),
            plain=list(plan.fixed),
            folder=plan.entries[0].folder or "~",
            left_out=sorted({tool for entry in plan.entries for tool in entry.rules.denied}),
            inherited=list(plan.inheritance.plain),
            withheld=plan.inheritance.withheld,
            obstacle=plan.obstacle or None,
        )
        for plan in plans
    ]
    advice = [
        "Check what stays readable. --secret NAME and --plain NAME correct a wrong guess.",
        "A moved server is not told the client's folder or roots. Leave one that needs them.",
    ]
    return MovableServers(servers=servers, notes=advice * any(not s.obstacle for s in servers))


def move(
    caller: Caller, name: str, *, secret: Sequence[str] = (), plain: Sequence[str] = ()
) -> Changed:
    """Move an MCP server from the coding clients' settings into Carnet.

    It is removed from the clients only after Carnet has connected to it and listed its tools.
    """
    store, plans = caller.store, _plans(caller, SecretOverrides(secret, plain))
    plan = next((own for own in plans if own.name == name.lower()), None)
    if not plan:
        raise CarnetError("not_found", f"No client has a server called {masked(name[:200])!r}.")
    if plan.obstacle:
        raise CarnetError("invalid", f"{plan.name} cannot be moved. {plan.obstacle}")
    secrets, known = SecretStore(store.home), find_upstream(store, plan.name)
    names = {
        own: _secret_name(secrets, f"{plan.name}_{own}", value)
        for own, value in plan.hidden.items()
    }
    upstream = _upstream(caller, plan, names)
    if plan.name in store.capabilities() or (known and not _is_same(known, upstream)):
        raise CarnetError(
            "exists", f"Carnet has another {plan.name}. Remove or rename one of them."
        )
    if known:
        # Keep the user's earlier choice of tools, minus those that this client forbids.
        denied = [own for own in upstream.chosen if own.startswith("!")]
        denied += [f"!{tool}" for tool in known.tools.keys() - upstream.wanted(known.tools).keys()]
        chosen = list(dict.fromkeys([*known.chosen, *denied])) if known.tools else upstream.chosen
        target = replace(known.target, inherited=upstream.target.inherited | known.target.inherited)
        upstream = replace(known, chosen=chosen, target=target)
    values = {names[own]: value for own, value in plan.hidden.items()}
    for number, text in enumerate(_texts_with_keys(plan, values), 1):
        values[_secret_name(secrets, f"{plan.name}_entry_{number}", text)] = text
    if not all(value.isprintable() and 0 < len(value) <= MAX_CHARS for value in values.values()):
        message = "One of its keys is empty, very long or of several lines, and cannot be stored."
        raise CarnetError("invalid", f"{plan.name} cannot be moved. {message}")
    new = [own for own in values if not secrets.get(own, DEFAULT_CONNECTION)]
    for own in new:
        secrets.set(own, DEFAULT_CONNECTION, values[own])
    advice = _withheld_notes(plan.inheritance)
    try:
        offered = tool_lister(store, upstream)()
        if not (tools := upstream.wanted(known.tools if known and known.tools else offered)):
            raise CarnetError("invalid", f"The clients' rules leave no tool of {plan.name}.")
    except CarnetError as error:
        for own in new:
            secrets.remove(own, DEFAULT_CONNECTION)
        if not known:
            programs.revoke_capability(store.home, plan.name)
        if error.code == "needs_secret" and not names:
            with store.programs.changing():
                store.programs.save(upstream)
        message = " ".join([error.message, "It has not been moved.", *advice])
        raise CarnetError(error.code, message) from None
    kept = [
        {
            "client": own.client,
            "name": own.name,
            "entry": map_strings(own.entry, lambda t: _with_placeholders(t, values)),
        }
        for own in plan.entries
    ]
    others = [
        own for own in upstream.moved_from if own["client"] not in {e.client for e in plan.entries}
    ]
    upstream = replace(upstream, tools=tools, moved_from=[*others, *kept])
    with store.programs.changing():
        store.programs.save(upstream)
    store.audit.record(caller.actor, "approve", [plan.name])
    paths = [str(write_entry(own.client, own.name, None)) for own in plan.entries]
    keys = [part for value in plan.hidden.values() for part in (value, *credentials_in(value))]
    copies = [str(copy) for own in plan.entries for copy in clear_backups(store.home, own, keys)]
    notes = [
        f"Agents can call {len(tools)} of its {len(offered)} tools with invoke. "
        f"`carnet upstream restore {plan.name}` undoes this.",
        *describe_upstream(store.home, upstream, offered).notes,
        *advice,
        *[f"Its key is also in {', '.join(copies)}. Delete it there."] * bool(copies),
    ]
    return Changed(status="moved", ids=[plan.name], paths=paths, notes=notes)


def project_rule_error(upstream: Upstream, folder: Path | None, tool: str) -> CarnetError | None:
    """The error to raise if the project's client settings forbid a moved MCP server's tool.

    This is checked at each call, since the move may not have seen that project's settings.
    """
    command = upstream.target.command or [upstream.target.url]
    for own in upstream.moved_from:
        if reason := folder and objection_in(folder, own["client"], own["name"], command, tool):
            return CarnetError("policy", f"{upstream.name}.{tool} was not called. {reason}")
    return None


def restore(caller: Caller, name: str) -> Changed:
    store, upstream = caller.store, find_upstream(caller.store, name)
    if not upstream or not upstream.moved_from:
        raise CarnetError("not_found", f"No server called {masked(name[:200])!r} has been moved.")
    credentials = Credentials.of(store.home, upstream)

    def filled(text: str) -> str:
        return _SECRET_PLACEHOLDER.sub(
            lambda kept: credentials.value(kept[1], DEFAULT_CONNECTION), text
        )

    entries = [own | {"entry": map_strings(own["entry"], filled)} for own in upstream.moved_from]
    paths = [str(write_entry(own["client"], own["name"], own["entry"])) for own in entries]
    remove_upstream(caller, upstream.name, even_if_moved=True)
    names = dict.fromkeys(
        [*credentials.secrets, *_SECRET_PLACEHOLDER.findall(json.dumps(upstream.moved_from))]
    )
    left = f"Still among the secrets: {', '.join(names)}."
    return Changed(
        status="restored",
        ids=[upstream.name],
        paths=paths,
        notes=[left] * bool(names),
    )


def _plans(caller: Caller, overrides: SecretOverrides) -> list[_MovePlan]:
    alike: dict[str, list[Configured]] = {}
    for own in configured_servers(filter(None, [caller.origin.folder])):
        key = [slug(own.name, "server", 40), own.command, own.variables, own.folder, own.obstacle]
        alike.setdefault(json.dumps(key, sort_keys=True), []).append(own)
    plans: dict[str, _MovePlan] = {}
    for entries in sorted(alike.values(), key=lambda entries: bool(entries[0].obstacle)):
        first, name = entries[0], slug(entries[0].name, "server", 40)
        name = f"{name}-{first.client}" if name in plans else name
        plans[name] = _plan(name, entries, overrides)
    return list(plans.values())


def _plan(name: str, entries: list[Configured], overrides: SecretOverrides) -> _MovePlan:
    first = entries[0]
    is_remote = bool(first.command) and "://" in first.command[0]
    hidden = {
        own: value.removeprefix("Bearer ")
        if own.lower() == "authorization" and is_remote
        else value
        for own, value in first.variables.items()
        if overrides.is_secret(own, value)
    }
    fixed = {own: value for own, value in first.variables.items() if own not in hidden}
    command, obstacle, settings = first.command[:1], first.obstacle, set(first.variables)
    for before, word in itertools.pairwise(first.command):
        assigned = _ASSIGNED.fullmatch(word)
        option = before if before.startswith("-") and not word.startswith("--") else ""
        opening, named, value = assigned.groups() if assigned else ("", option, word)
        settings |= {option, named}
        if (
            assigned
            and named not in overrides.plain
            and not _is_secret_assignment(overrides, named, value)
        ):
            opening, named, value = "", option, word
        if overrides.is_secret(named, value):
            hidden[variable := f"ARGUMENT_{len(command)}"] = value
            word = f"{opening}${{{variable}}}"
        command.append(word)
    if is_remote and overrides.is_secret("URL", command[0]):
        obstacle = "Its URL holds a key. Give the key as a header, with `carnet upstream add`."

    def matches_key(variable: str, value: str) -> bool:
        # The entry may have taken its key from a variable with a harmless name.
        return value in hidden.values() or overrides.is_secret(variable, value)

    inheritance = inherited_environment(entries, matches_key, [*overrides.secret, *overrides.plain])
    settings |= {"URL", *(variable for own in entries for variable in own.environment)}
    hidden |= inheritance.secret
    return _MovePlan(name, entries, command, fixed, hidden, inheritance, settings, obstacle)


def _is_secret_assignment(overrides: SecretOverrides, name: str, value: str) -> bool:
    """Whether `name=value` is a secret setting, and not just the opening of a URL."""
    return not value.startswith("//") and overrides.is_secret(name, value)


def _withheld_notes(inheritance: InheritedEnvironment) -> list[str]:
    if not inheritance.withheld:
        return []
    names = ", ".join(inheritance.withheld)
    return [f"It does not get {names} from your environment. --secret NAME would store one for it."]


def _texts_with_keys(plan: _MovePlan, secrets: dict[str, str]) -> list[str]:
    """The strings in a server's client settings that still show a key once `secrets` are removed.

    Examples are `postgres://app:password@${HOST}`, and a secret variable that is not carried over.
    """
    plain = {*plan.command, *plan.fixed.values()}
    inner = [part for value in secrets.values() for part in credentials_in(value)]
    found = []
    for name, text in (pair for own in plan.entries for pair in _texts(own.entry)):
        if text not in plain and _with_placeholders(text, secrets) == text:
            matches_key = any(part in text for part in inner) or credentials_in(text)
            if matches_key or ("$" not in text and "{" not in text and _holds_key(name, text)):
                found.append(text)
    return list(dict.fromkeys(found))


def _holds_key(name: str, text: str) -> bool:
    """Whether a setting holds a key, not a variable's name like Codex's `bearer_token_env_var`."""
    return not re.fullmatch(r"[A-Z_]+", text) and is_secret(name, text)


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield (key, string) for each string nested in a server's entry in a client's settings."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(part, key if isinstance(key, str) else name)


def _secret_name(secrets: SecretStore, wanted: str, value: str) -> str:
    """A secret name based on `wanted` that is unused, or already holds this value."""
    stem = re.sub(r"\W|^(?=\d)", "_", wanted.upper(), flags=re.ASCII)[:60]
    names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
    return next(name for name in names if secrets.get(name, DEFAULT_CONNECTION) in (None, value))


def _upstream(caller: Caller, plan: _MovePlan, secrets: dict[str, str]) -> Upstream:
    """Build the record of an MCP server being moved, allowing no tool that a client forbade."""
    naming = AddUpstream(
        name=plan.name,
        command=plan.command,
        secret=[f"{own}={name}" for own, name in secrets.items()],
        env=[f"{own}={value}" for own, value in plan.fixed.items()],
        folder=plan.entries[0].folder or None,
        timeout=min(max(AddUpstream.timeout, *(own.seconds for own in plan.entries)), MAX_SECONDS),
    )
    lists = [set(names) for own in plan.entries for names in own.rules.allowed]
    allowed = (sorted(set.intersection(*lists)) or ["!*"]) if lists else ["*"]
    denied = sorted({f"!{tool}" for own in plan.entries for tool in own.rules.denied})
    target = target_of(caller, naming, Path(expanded("~")))
    return Upstream(plan.name, replace(target, inherited=plan.inheritance.plain), allowed + denied)


def _is_same(one: Upstream, other: Upstream) -> bool:
    parts = ("command", "url", "secrets", "variables")
    return all(getattr(one.target, part) == getattr(other.target, part) for part in parts)


def _with_placeholders(text: str, values: dict[str, str]) -> str:
    """Replace each secret value in a text with `<the secret NAME>`."""
    names = {value: name for name, value in values.items()}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(pattern, lambda found: f"<the secret {names[found[0]]}>", text) if names else text
