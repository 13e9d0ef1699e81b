"""A capability: an HTTP API as a vault file declares it. It names a secret, and never holds one."""

import ipaddress
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory, as_list, as_text
from carnet.errors import CarnetError

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
SECRET_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_PARAMETER = r"[\w$][\w.\[\]$-]{0,63}"
_PATH = re.compile(r"(?:/(?!/)(?:[\w.~!$&'()*+,;=:@-]|\{[^{}/]+\})*)+", re.ASCII)
_HEADER = r"[A-Za-z][A-Za-z0-9-]{0,63}"
_TRANSPORT_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
_MOST_ACTIONS = 200


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    place: str
    """`path`, `query` or `body`."""
    required: bool
    description: str
    choices: tuple[Any, ...]

    def typed(self, value: Any) -> Any:
        """A command line has only text to give, and an agent often gives a number for an id."""
        if self.type == "string" and type(value) is int:
            value = str(value)
        elif self.type != "string" and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                value = json.loads(value.lower() if self.type == "boolean" else value)
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if type(value) not in TYPES[self.type] or not is_finite:
            raise CarnetError("invalid", f"{self.name} must be of type {self.type}.")
        choices, items = list(map(str, self.choices)), value if type(value) is list else [value]
        if choices and not all(str(item) in choices for item in items):
            raise CarnetError("invalid", f"{self.name} must be one of: {', '.join(choices[:20])}.")
        return value


@dataclass(frozen=True)
class Action:
    name: str
    description: str
    method: str
    path: str
    parameters: dict[str, Parameter]


@dataclass(frozen=True)
class Auth:
    secret: str
    style: str
    """`header`, `query` or `basic`."""
    name: str
    """Of the header, the query parameter or the user."""
    prefix: str


@dataclass(frozen=True)
class Capability:
    name: str
    vault: str
    title: str
    prose: str
    base_url: str
    origin: str
    """Scheme, host and port, all three spelt out."""
    auth: Auth | None
    headers: dict[str, str]
    actions: dict[str, Action]


def capability_name(file: Memory) -> str:
    return file.path.rpartition("/")[2].rpartition(".")[0].lower()


def parse_capability(file: Memory) -> Capability:
    """Raises an `invalid` error that says what is wrong with the file."""
    fields = _table(file.fields, "The frontmatter")
    name = _matching(capability_name(file), NAME, "The file's name")
    base_url = as_text(fields.get("base_url")).rstrip("/")
    auth = _auth(_table(fields["auth"], "auth")) if fields.get("auth") else None
    headers = {
        _header(header): _matching(as_text(value), r"[ -~]{1,500}", f"The header {header}")
        for header, value in _table(fields.get("headers"), "headers").items()
    }
    declared = _table(fields.get("actions"), "actions", keep_case=True)
    if not 0 < len(declared) <= _MOST_ACTIONS:
        raise _invalid(f"It must have from 1 to {_MOST_ACTIONS} actions.")
    actions = {key: _action(key, _table(action, key), auth) for key, action in declared.items()}
    title = file.text("title") or name
    return Capability(
        name, file.vault, title, file.body, base_url, _base_origin(base_url), auth, headers, actions
    )


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return f"{parts.scheme}://{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _base_origin(url: str) -> str:
    # So narrow that no two parsers, and no reader, can disagree about the host.
    shape = re.fullmatch(
        r"(?i:https?)://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?(/.*)?", url
    )
    if not shape or int(shape[2] or 1) not in range(1, 65536) or not _is_path(shape[3] or "/"):
        raise _invalid("base_url must be an https URL with no user, query or fragment.")
    if "{" in url:
        raise _invalid("base_url cannot have a placeholder.")
    if url.lower().startswith("http:") and not is_loopback(shape[1].lower().strip("[]")):
        raise _invalid("Plain http is for this machine only. Use https.")
    try:
        return origin_of(url)
    except ValueError as error:
        raise _invalid("base_url has no valid host.") from error


def _auth(table: Fields) -> Auth:
    secret = _matching(as_text(table.get("secret")), SECRET_NAME, "auth's secret")
    styles = [style for style in ("header", "query", "basic") if style in table]
    if len(styles) != 1:
        raise _invalid("auth needs exactly one of header, query and basic.")
    [style], prefix = styles, str(table.get("prefix") or "")
    name = as_text(table[style])
    if style == "header":
        _header(name)
    else:
        _matching(name, _PARAMETER if style == "query" else r"[^:]{0,200}", f"auth's {style}")
    return Auth(secret, style, name, _matching(prefix, r"(?:[!-~][ -~]{0,63})?", "auth's prefix"))


def _action(name: str, table: Fields, auth: Auth | None) -> Action:
    _matching(name, NAME, "An action's name")
    method, path = as_text(table.get("method")).upper() or "GET", as_text(table.get("path"))
    if method not in _METHODS:
        raise _invalid(f"The method of {name} must be one of {', '.join(_METHODS)}.")
    if not _is_path(path):
        raise _invalid(f"The path of {name} must begin with /, and have no query, // or '..'.")
    placeholders = set(PLACEHOLDER.findall(path))
    default = "query" if method in ("GET", "HEAD", "DELETE") else "body"
    parameters = {
        key: _parameter(key, _table(value, key), "path" if key in placeholders else default)
        for key, value in _table(table.get("params"), f"params of {name}", keep_case=True).items()
    }
    places = {key: parameter.place for key, parameter in parameters.items()}
    if placeholders != {key for key, place in places.items() if place == "path"}:
        raise _invalid(f"The path of {name} and its params that are `in: path` do not match.")
    if method in ("GET", "HEAD") and "body" in places.values():
        raise _invalid(f"{name} is a {method}, which has no body.")
    if auth and auth.style == "query" and places.get(auth.name) == "query":
        raise _invalid(f"{name} has a parameter with the name that auth uses.")
    return Action(name, as_text(table.get("description")), method, path, parameters)


def _parameter(name: str, table: Fields, default_place: str) -> Parameter:
    _matching(name, _PARAMETER, "A parameter's name")
    type = _matching(
        as_text(table.get("type")).lower() or "string", "|".join(TYPES), f"The type of {name}"
    )
    place = as_text(table.get("in")).lower() or default_place
    if place not in ("path", "query", "body"):
        raise _invalid(f"{name} must be in the path, the query or the body.")
    if (type == "object" and place != "body") or (type == "array" and place == "path"):
        raise _invalid(f"{name} is of type {type}, which cannot go in the {place}.")
    required = place == "path" or as_text(table.get("required")).lower() in ("true", "yes")
    choices = tuple(as_list(table.get("enum")))
    return Parameter(name, type, place, required, as_text(table.get("description")), choices)


def _is_path(path: str) -> bool:
    return (
        len(path) < 1000 and bool(_PATH.fullmatch(path)) and not {".", ".."} & set(path.split("/"))
    )


def _header(name: str) -> str:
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
