"""Capabilities declared in a vault's files, and programs and MCP servers set up on one machine.

A capability's file may name a secret, but never contains one. It never names a program.
"""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

from carnet.errors import CarnetError
from carnet.model.actions import (
    TYPES,
    Action,
    Inexpressible,
    Parameter,
    Schemas,
    check_holes,
    is_set,
)
from carnet.model.fields import as_list, as_text
from carnet.model.memory import Memory
from carnet.system.locality import is_loopback
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields
from carnet.text.plain import digest
from carnet.text.structured import load_json

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
SECRET_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
MEDIA_TYPE = r"[\w.+-]{1,80}/[\w.+-]{1,100}(?:; ?[\w-]+=[\w.-]+){0,3}"
ACTIONS_BLOCK = "```json actions\n"
"""The first line of the code block that holds actions too large for the frontmatter."""

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_BODIES = {"body", "form", "content"}
_STYLES = ("repeat", "comma", "space", "pipe", "deep", "json")
_PARAMETER = r"[\w$@+][\w.\[\]$<>:@+-]{0,63}"
_PATH = re.compile(r"(?:/(?!/)(?:[\w.~!$&'*+(),;=:@-]|\{[^{}/]+\})*)+", re.ASCII)
_HEADER = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
_TRANSPORT_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
# With these headers a caller could replace the credential, or redirect or change the request.
_NOT_FOR_CALLERS = re.compile(
    r"(?i)(?:proxy-)?authorization|cookie|content-type|accept-encoding|forwarded"
    r"|x-(?:forwarded-.*|(?:http-)?method(?:-override)?|(?:original|rewrite)-url)"
)
_MOST_ACTIONS = 5000

Tool = dict[str, Any]
"""An MCP tool's definition, as its server lists it."""


@dataclass(frozen=True)
class OAuth:
    """A capability's OAuth settings. Every URL is explicit, so that approval covers it."""

    token_url: str
    authorization_url: str
    device_url: str
    revocation_url: str
    issuer: str
    client_id: str
    client_secret: str
    """The name under which the client secret is stored."""
    scopes: tuple[str, ...]


@dataclass(frozen=True)
class Auth:
    secret: str
    """The secret's name. Empty with OAuth."""
    style: str
    """How the secret is sent: `header`, `query` or `basic`."""
    name: str
    """The name of the header, the query parameter or the basic-auth user."""
    prefix: str
    oauth: OAuth | None = None


@dataclass(frozen=True)
class Capability:
    name: str
    vault: str
    title: str
    prose: str
    base_url: str
    """The API's base URL. Empty for a command."""
    origin: str
    """The base URL's scheme, host and port, all three explicit."""
    auth: Auth | None
    headers: dict[str, str]
    actions: dict[str, Action]


def capability_name(file: Memory) -> str:
    return file.path.rpartition("/")[2].rpartition(".")[0].lower()


@lru_cache(maxsize=128)
def read_capability(vault: str, path: str, text: str) -> Capability:
    """Parse a capability's file, or raise an `invalid` error that says what is wrong."""
    document = frontmatter.parse(text)
    if document.problem:
        raise _invalid(document.problem.partition(", so it is")[0] + ".")
    file = Memory.of_file(vault, path, document.fields, document.body)
    fields = _table(file.fields, "The frontmatter")
    name = _matching(capability_name(file), NAME, "The file's name")
    title = file.text("title") or name
    base_url = as_text(fields.get("base_url")).rstrip("/")
    if not base_url and fields.keys() & {"command", "program"}:
        raise _invalid(
            "A vault cannot name a program. Take it out, and name it on each machine with "
            "`carnet capabilities program`, or for an MCP server `carnet upstream add`."
        )
    prose, declared = _prose_and_actions(file.body, fields.get("actions"))
    if not base_url and all("args" in action for action in declared.values()):
        commands = {key: _command(key, action) for key, action in declared.items()}
        return Capability(name, vault, title, prose, "", "", None, {}, commands)
    auth = _auth(_table(fields["auth"], "auth")) if fields.get("auth") else None
    headers = {
        header_name(header): _matching(as_text(value), r"[ -~]{1,500}", f"The header {header}")
        for header, value in _table(fields.get("headers"), "headers").items()
    }
    origin = checked_origin(base_url, "base_url")
    actions = {key: request_action(key, action, auth) for key, action in declared.items()}
    return Capability(name, vault, title, prose, base_url, origin, auth, headers, actions)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return f"{parts.scheme}://{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def checked_origin(url: str, what: str) -> str:
    # The pattern is strict, so that no two parsers or people can disagree about the host.
    shape = re.fullmatch(
        r"(?i:https?)://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?(/.*)?", url
    )
    if not shape or int(shape[2] or 1) not in range(1, 65536) or not _is_path(shape[3] or "/"):
        raise _invalid(f"{what} must be an https URL with no user, query or fragment.")
    if "{" in url:
        raise _invalid(f"{what} cannot have a placeholder.")
    if url.lower().startswith("http:") and not is_loopback(shape[1].lower().strip("[]")):
        raise _invalid("Plain http is for this machine only. Use https.")
    try:
        return origin_of(url)
    except ValueError as error:
        raise _invalid(f"{what} has no valid host.") from error


def checked_endpoint(url: str, what: str) -> str:
    """Validate an endpoint's URL, which unlike a base URL may have a query."""
    checked_origin(url.partition("?")[0], what)
    return _matching(url, r"[!-\"$-~]{1,2000}", what)


def _prose_and_actions(body: str, declared: object) -> tuple[str, dict[str, Fields]]:
    before, opening, rest = body.partition(ACTIONS_BLOCK)
    if opening and not declared:
        block, _, after = rest.partition("\n```")
        body = f"{before}{after}".strip()
        try:
            declared = load_json(block)
        except ValueError as error:
            raise _invalid(f"Its block of actions is not valid JSON ({error}).") from error
    actions = _table(declared, "actions", keep_case=True)
    if not 0 < len(actions) <= _MOST_ACTIONS:
        raise _invalid(f"It must have from 1 to {_MOST_ACTIONS:,} actions.")
    return body, {_matching(k, NAME, "An action's name"): _table(v, k) for k, v in actions.items()}


def _auth(table: Fields) -> Auth:
    if table.get("oauth") and "secret" not in table:
        return Auth(
            "", "header", "Authorization", "Bearer ", _oauth(_table(table["oauth"], "oauth"))
        )
    secret = _matching(as_text(table.get("secret")), SECRET_NAME, "auth's secret")
    styles = [style for style in ("header", "query", "basic") if style in table]
    if len(styles) != 1:
        raise _invalid("auth needs exactly one of header, query and basic.")
    [style], prefix = styles, str(table.get("prefix") or "")
    name = as_text(table[style])
    if style == "header":
        header_name(name)
    else:
        _matching(name, _PARAMETER if style == "query" else r"[^:]{0,200}", f"auth's {style}")
    return Auth(secret, style, name, _matching(prefix, r"(?:[!-~][ -~]{0,63})?", "auth's prefix"))


def _oauth(table: Fields) -> OAuth:
    names = ("token_url", "authorization_url", "device_url", "revocation_url", "issuer")
    urls = {n: (url := as_text(table.get(n))) and checked_endpoint(url, n) for n in names}
    if not urls["token_url"] or not (start := urls["authorization_url"] or urls["device_url"]):
        raise _invalid("oauth needs a token_url, and an authorization_url or a device_url.")
    urls["issuer"] = urls["issuer"] or "/".join(start.split("/")[:3])
    secret = _matching(as_text(table.get("client_secret")), f"(?:{SECRET_NAME})?", "client_secret")
    scopes = " ".join(map(as_text, as_list(table.get("scopes")))).split()
    client_id = _matching(as_text(table.get("client_id")), r"[!-~]{1,500}", "oauth's client_id")
    return OAuth(**urls, client_id=client_id, client_secret=secret, scopes=tuple(scopes))


def request_action(name: str, table: Fields, auth: Auth | None = None) -> Action:
    method, path = as_text(table.get("method")).upper() or "GET", as_text(table.get("path"))
    if method not in _METHODS:
        raise _invalid(f"The method of {name} must be one of {', '.join(_METHODS)}.")
    if not _is_path(path):
        raise _invalid(f"The path of {name} must begin with /, and have no query, // or '..'.")
    placeholders = set(PLACEHOLDER.findall(path))
    default = "query" if method in ("GET", "HEAD", "DELETE") else "body"
    parameters = {
        key: _parameter(key, about, "path" if key in placeholders else default)
        for key, about in _declared_parameters(name, table).items()
    }
    for parameter in parameters.values():
        _check_sendable(name, parameter, auth)
    if placeholders != {p.sent_as for p in parameters.values() if p.place == "path"}:
        raise _invalid(f"The path of {name} and its params that are `in: path` do not match.")
    bodies = [p.place for p in parameters.values() if p.place in _BODIES]
    reads = method in ("GET", "HEAD")
    if reads and bodies:
        raise _invalid(f"{name} is a {method}, which has no body.")
    if len(set(bodies)) > 1 or bodies.count("content") > 1:
        raise _invalid(f"{name} can have params in the body, in a form or as content: not two.")
    media = _media(name, as_text(table.get("media")), parameters) if bodies else ""
    return Action(name, as_text(table.get("description")), parameters, reads, method, path, media)


def _media(action: str, named: str, parameters: dict[str, Parameter]) -> str:
    in_form = [p for p in parameters.values() if p.place == "form"]
    if not in_form:
        return _matching(named or JSON, MEDIA_TYPE, f"The media of {action}")
    media = MULTIPART if any("file" in p.types for p in in_form) else named.lower() or FORM
    if media not in (FORM, MULTIPART):
        raise _invalid(f"{action} has a form, so its media must be {FORM} or {MULTIPART}.")
    return media


def _check_sendable(action: str, parameter: Parameter, auth: Auth | None) -> None:
    name, place = parameter.sent_as, parameter.place
    if place not in ("path", "query", "header", *_BODIES):
        raise _invalid(f"{name} must be in: path, query, header, body, form or content.")
    if place == "header" and _NOT_FOR_CALLERS.fullmatch(header_name(name)):
        raise _invalid(f"The header {name} cannot be a parameter.")
    if auth and auth.style == place and auth.name.lower() == name.lower():
        raise _invalid(f"{action} has a parameter with the name that auth uses.")
    if "file" in parameter.types and place not in ("form", "content"):
        raise _invalid(f"{name} is of type file, which cannot go in the {place}.")
    needs_style = parameter.type == "object" or (parameter.type, place) == ("array", "path")
    if needs_style and place not in _BODIES and not parameter.style:
        raise _invalid(f"{name} is of type {parameter.type}, so it needs a style.")
    if place in ("path", "header") and parameter.style not in ("", "comma", "json"):
        raise _invalid(f"{name} is in the {place}, where its style must be comma or json.")


def _command(name: str, table: Fields) -> Action:
    if not isinstance(table["args"], list):
        raise _invalid(f"The args of {name} must be a list of words.")
    groups = [group if isinstance(group, list) else [group] for group in table["args"]]
    if not all(type(w) in (str, int) and "\0" not in str(w) for group in groups for w in group):
        raise _invalid(f'The args of {name} must be words. Put holes in quotes, as in "{{path}}".')
    declared = _declared_parameters(name, table)
    parameters = {key: _parameter(key, about, "argument") for key, about in declared.items()}
    places = [parameter.place for parameter in parameters.values()]
    if not set(places) <= {"argument", "input"} or places.count("input") > 1:
        raise _invalid(f"The params of {name} must be arguments, but for one that is `in: input`.")
    about, words = as_text(table.get("description")), (tuple(map(str, group)) for group in groups)
    action = Action(name, about, parameters, is_set(table, "reads"), arguments=tuple(words))
    check_holes(action)
    return action


def _declared_parameters(action: str, table: Fields) -> dict[str, Fields]:
    declared = _table(table.get("params"), f"params of {action}", keep_case=True)
    return {
        _matching(name, _PARAMETER, "A parameter's name"): _table(about, name)
        for name, about in declared.items()
    }


def _parameter(name: str, table: Fields, default_place: str) -> Parameter:
    types = tuple(as_text(own).lower() for own in as_list(table.get("type"))) or ("string",)
    if not set(types) <= TYPES.keys():
        raise _invalid(f"The type of {name} must be among: {', '.join(TYPES)}.")
    place = as_text(table.get("in")).lower() or default_place
    style, pattern = as_text(table.get("style")).lower(), str(table.get("pattern") or "")
    if style not in ("", *_STYLES):
        raise _invalid(f"The style of {name} must be one of: {', '.join(_STYLES)}.")
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise _invalid(f"The pattern of {name} is not a regular expression.") from error
    return Parameter(
        name,
        types,
        place,
        required=place == "path" or is_set(table, "required"),
        description=as_text(table.get("description")),
        choices=tuple(own) if isinstance(own := table.get("enum"), list) else tuple(as_list(own)),
        shape=as_text(table.get("shape")),
        sent_as=as_text(table.get("as")) or name,
        style=style,
        pattern=pattern,
        flag=as_text(table.get("flag")) if types == ("boolean",) else "",
        nullable=place == "body" and is_set(table, "nullable"),
    )


def _is_path(path: str) -> bool:
    return (
        len(path) < 1000 and bool(_PATH.fullmatch(path)) and not {".", ".."} & set(path.split("/"))
    )


def header_name(name: str) -> str:
    if name.lower() in _TRANSPORT_HEADERS:
        raise _invalid(f"The header {name} cannot be set.")
    return _matching(name, _HEADER, "A header's name")


def _table(value: object, what: str, *, keep_case: bool = False) -> Fields:
    if not isinstance(value, dict | None):
        raise _invalid(f"{what[:64]} must be a mapping.")
    return {key if keep_case else key.lower(): item for key, item in (value or {}).items()}


def _matching(value: str, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, value, re.ASCII):
        raise _invalid(f"{what[:80]} is missing, or is not one that can be used.")
    return value


def _invalid(message: str) -> CarnetError:
    return CarnetError("invalid", message)


@dataclass(frozen=True)
class Target:
    """How to reach a capability's program or MCP server: a command to run, or a remote `url`.

    `variables` and `secrets` are environment variables for a command, and HTTP headers for a URL.
    """

    command: list[str] = field(default_factory=list)
    url: str = ""
    secrets: dict[str, str] = field(default_factory=dict)
    """For each variable, the name of the secret that it holds."""
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    """The working folder. Empty means the caller's."""
    search_path: str = ""
    """The PATH of whoever added the program. Apps started from a desktop have a minimal one."""
    seconds: float = 60.0
    idle_seconds: float = 300.0
    inherited: dict[str, str | None] = field(default_factory=dict)
    """Variables that the server got from the client it was moved from. None: read at start."""

    @property
    def shown(self) -> str:
        return self.url or shlex.join(self.command)

    @cached_property
    def digest(self) -> str:
        # Approvals pin this digest. An empty `inherited` is omitted to keep older ones valid.
        parts = {name: own for name, own in asdict(self).items() if own or name != "inherited"}
        return digest(json.dumps(parts, sort_keys=True))


@dataclass(frozen=True)
class Upstream:
    name: str
    target: Target
    chosen: list[str] = field(default_factory=lambda: ["*"])
    """Patterns for the tools that the user wants. A leading `!` excludes tools."""
    read_only: bool = False
    """Whether to allow only tools that declare themselves read-only."""
    tools: dict[str, Tool] = field(default_factory=dict)
    """The approved tools, as defined at approval. Agents see no other wording."""
    changed: list[str] = field(default_factory=list)
    """The names of approved tools whose definitions have since changed."""
    earlier: dict[str, Tool] = field(default_factory=dict)
    """The `changed` tools as they were approved, to show the user what is different."""
    uses_oauth: bool = False
    moved_from: list[dict[str, Any]] = field(default_factory=list)
    """The MCP server entries that this one replaced in clients' settings, without secrets."""

    @cached_property
    def actions(self) -> dict[str, Action]:
        return {name: action_of(tool) for name, tool in self.tools.items()}

    def approving(self, tools: dict[str, Tool]) -> "Upstream":
        """Return a copy in which exactly these tools are approved."""
        return replace(self, tools=tools, changed=[], earlier={})

    def wanted(self, offered: Mapping[str, Tool]) -> dict[str, Tool]:
        wanted = [pattern for pattern in self.chosen if not pattern.startswith("!")] or ["*"]
        unwanted = [pattern[1:] for pattern in self.chosen if pattern.startswith("!")]

        return {
            name: tool
            for name, tool in offered.items()
            if any(_fits(name, pattern) for pattern in wanted)
            if not any(is_named_by(name, pattern) for pattern in unwanted)
            if _reads(tool) or not self.read_only
        }


def spelled_by_clients(name: str) -> str:
    """A server's or a tool's name as clients write it in their permission rules."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def is_named_by(tool: str, rule: str) -> bool:
    return _fits(tool, rule) or _fits(spelled_by_clients(tool), rule)


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.lower(), pattern.lower())


def action_of(tool: Tool) -> Action:
    schema = tool.get("inputSchema") or {}
    try:
        parameters = _parameters(schema)
        others = schema.get("additionalProperties", not parameters) is not False
    except (Inexpressible, ValueError, LookupError, TypeError, AttributeError):
        # The server checks its own arguments.
        parameters, others = {}, True
    about = as_text(tool.get("description") or tool.get("title"))
    return Action(tool["name"], about, parameters, _reads(tool), takes_others=others)


def _reads(tool: Tool) -> bool:
    return (tool.get("annotations") or {}).get("readOnlyHint") is True


def _parameters(schema: dict[str, Any]) -> dict[str, Parameter]:
    schemas = Schemas(schema)
    properties, required = schemas.properties(schema)
    return {
        name: Parameter(
            name,
            tuple("string" if own == "file" else own for own in as_list(about["type"])),
            "tool",
            name in required,
            about.get("description", ""),
            tuple(about.get("enum", ())),
            about.get("shape", ""),
        )
        for name, part in properties.items()
        for about in [schemas.fields(part)]
    }
