"""Making a capability from the operations of an OpenAPI 3 document."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from carnet.errors import CarnetError
from carnet.model.actions import Inexpressible, Schemas, is_set
from carnet.model.capability import ACTIONS_BLOCK, FORM, JSON, MULTIPART, request_action
from carnet.model.fields import as_list, as_text
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields
from carnet.text.plain import clip, masked, one_line, printable
from carnet.text.structured import YamlReader, load_json

_DELIMITED = {"spacedelimited": "space", "pipedelimited": "pipe"}
# OpenAPI says to ignore parameters that describe these headers.
_IGNORED_HEADERS = ("accept", "content-type", "authorization")
_MARKUP = re.compile(
    r"</?[a-z][^<>]{0,300}>|(?<=\])\([^()\s]{0,300}\)|\[(?=[^]]{0,200}\]\()|\](?=\()"
)

MAX_DOCUMENT_BYTES = 50 * 1024 * 1024

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000
# The most characters of actions to put in the frontmatter, well within its limits.
_INLINE_CHARS = 50_000
_MAX_NOTES = 20


@dataclass(frozen=True, eq=False)
class Operation:
    """One method of one path in an OpenAPI document.

    `root` is the whole document, and `item` is the path's Path Item Object.
    """

    root: Fields
    path: str
    method: str
    item: Fields

    @property
    def name(self) -> str:
        return (
            as_text(self._definition.get("operationId"))[:200]
            or f"{self.method.upper()} {self.path}"
        )

    @cached_property
    def aliases(self) -> list[str]:
        tags = (f"tag:{tag}" for tag in as_list(self._definition.get("tags")))
        names = (self.name, self.action_name, f"{self.method} {self.path}")
        return [alias.lower() for alias in (*names, *tags)]

    @property
    def action_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "_", self.name).strip("_")[:64]

    @property
    def server(self) -> str:
        listed = (
            self._definition.get("servers") or self.item.get("servers") or self.root.get("servers")
        )
        server = (listed or [{}])[0]
        values = server.get("variables") or {}
        url = re.sub(r"\{([\w-]+)\}", lambda m: str(values[m[1]]["default"]), server.get("url", ""))
        return url.rstrip("/")

    @property
    def security(self) -> list[Fields]:
        return list(self._definition.get("security", self.root.get("security")) or ())

    @property
    def _definition(self) -> Fields:
        return self.item[self.method]  # type: ignore[no-any-return]

    def action(self, name: str, auth: Fields) -> tuple[Fields, list[str]]:
        """Convert this OpenAPI operation to the fields of an action in a capability file.

        Also return descriptions of the optional parts that had to be left out.
        """
        schemas, left_out = Schemas(self.root), []
        params: dict[str, Fields] = {}
        listed = [*self.item.get("parameters", ()), *self._definition.get("parameters", ())]
        # The operation's parameters override those of its path.
        unique = {(lowercase(p["in"]), p["name"]): p for p in map(schemas.resolved, listed)}
        for (place, sent_as), parameter in sorted(unique.items(), key=lambda p: p[0][0] != "path"):
            is_ignored = place == "header" and sent_as.lower() in _IGNORED_HEADERS
            if is_ignored or sent_as.lower() == lowercase(auth.get(place)):
                continue
            try:
                _add_parameter(params, sent_as, _parameter(schemas, parameter, place))
            except Inexpressible:
                if place == "path" or is_set(parameter, "required"):
                    raise
                left_out.append(f"its {place} parameter {sent_as}")
        media = ""
        if body := schemas.resolved(self._definition.get("requestBody") or {}):
            try:
                media = self._body(schemas, body, params)
            except Inexpressible as error:
                if is_set(body, "required") or self.method not in ("get", "head"):
                    raise
                left_out.append(f"its body, since it {error}")
        fields = {
            "description": self._description(),
            "method": self.method.upper(),
            "path": self.path,
            "media": media if media not in (JSON, FORM) else "",
            "params": params,
        }
        try:
            request_action(name, fields)
        except CarnetError as error:
            raise Inexpressible(f"cannot be expressed: {error.message.rstrip('.')}") from error
        return {key: value for key, value in fields.items() if value}, left_out

    def _description(self) -> str:
        summary, more = (
            plain_description(self._definition.get(key), 300) for key in ("summary", "description")
        )
        if summary.lower().rstrip(".") in more.lower():
            return more
        return clip(f"{summary.rstrip('.')}. {more}", 300) if more else summary

    def _body(self, schemas: Schemas, body: Fields, params: dict[str, Fields]) -> str:
        """Add the request body's parameters to `params`, and return the body's media type."""
        if not body["content"]:
            return ""
        kind = min(body["content"], key=_media_type_rank)
        content, media = body["content"][kind] or {}, kind.partition(";")[0].strip().lower()
        schema = content.get("schema") or {}
        is_form, is_json = media in (FORM, MULTIPART), "json" in media
        properties, required = schemas.properties(schema) if is_form or is_json else ({}, set())
        is_closed = schemas.resolved(schema).get("additionalProperties") is False
        if not properties and is_closed and not is_set(body, "required"):
            return ""
        if self.method in ("get", "head"):
            raise Inexpressible(f"is a {self.method.upper()} with a body")
        for name, part in properties.items():
            about = _parameter_fields(
                schemas, part, "string" if is_form else "any", name in required
            )
            how = (content.get("encoding") or {}).get(name) or {}
            nullable = {"nullable": is_json and schemas.takes_null(part)}
            _add_parameter(
                params,
                name,
                _as_form_field(about, how, media) if is_form else _as_json_field(about) | nullable,
            )
        if not properties:
            about = _parameter_fields(
                schemas, schema, "any" if is_json else "file", is_set(body, "required")
            )
            if is_form and not is_closed:
                raise Inexpressible("has a form with no named fields")
            if media.startswith("multipart/"):
                raise Inexpressible(f"has a body of {media}")
            # XML and the like are given as text, whatever structure their schema describes.
            plainly = {"type": "string" if media.startswith("text/") else "file", "shape": ""}
            about = _as_json_field(about) if is_json else about | plainly
            _add_parameter(params, "body", about | {"in": "content"})
        return media if "*" not in media else JSON if is_json else "application/octet-stream"


def _media_type_rank(kind: str) -> int:
    kind = kind.lower()
    return [kind.startswith(JSON), "json" in kind, FORM in kind, MULTIPART in kind, True].index(
        True
    )


def _parameter(schemas: Schemas, parameter: Fields, place: str) -> Fields:
    name = parameter["name"]
    if place not in ("path", "query", "header"):
        raise Inexpressible(f"needs the {place} {name}, which a capability cannot send")
    content = parameter.get("content") or {}
    schema = next((own.get("schema") for own in content.values()), parameter.get("schema")) or {}
    about = _parameter_fields(schemas, schema, "string", is_set(parameter, "required")) | {
        "in": place
    }
    about["description"] = plain_description(parameter.get("description")) or about.get(
        "description"
    )
    if any("json" in kind for kind in content):
        return about | {"style": "json"}
    return about | {"style": _style(name, about, parameter, place)}


def _style(name: str, about: Fields, how: Fields, place: str) -> str:
    """A parameter's serialization style, or "" where the default is right."""
    types = set(as_list(about["type"]))
    style = lowercase(how.get("style")) or ("simple" if place in ("path", "header") else "form")
    explodes = is_set(how, "explode") if "explode" in how else style == "form"
    if style in ("label", "matrix") or (style == "simple" and explodes and "object" in types):
        raise Inexpressible(f"has {name} in the style {style}, which a capability cannot send")
    if not types & {"array", "object"}:
        return ""
    if style == "deepobject":
        return "deep"
    if style == "simple" or not explodes:
        return _DELIMITED.get(style, "comma")
    return "repeat" if "object" in types else ""


def _as_form_field(about: Fields, how: Fields, media: str) -> Fields:
    if "[file]" in about.get("shape", ""):
        about |= {"type": ["array", "file"]}
    if "file" in as_list(about["type"]) and media != MULTIPART:
        about = _as_json_field(about)
    if how.keys() & {"style", "explode"}:
        about |= {"style": _style("a field", about, how, "form")}
    elif "json" in lowercase(how.get("contentType")) and about["type"] in ("object", "array"):
        about |= {"style": "json"}
    return about | {"in": "form"}


def _as_json_field(about: Fields) -> Fields:
    types = list(dict.fromkeys("string" if t == "file" else t for t in as_list(about["type"])))
    return about | {"type": types if types[1:] else types[0], "in": "body"}


def _parameter_fields(schemas: Schemas, schema: Any, untyped: str, required: bool) -> Fields:
    about = schemas.fields(schema, untyped)
    description = plain_description(about.pop("description", ""))
    return {
        "type": about["type"],
        "in": "",
        "required": required,
        **about,
        "description": description,
    }


def _add_parameter(params: dict[str, Fields], name: str, about: Fields) -> None:
    """Add a parameter to `params`. If its name is taken, prefix its location, as in `body_id`."""
    if name in params:
        name, about = f"{about['in']}_{name}", about | {"as": name}
    params[name] = {key: value for key, value in about.items() if value}


def plain_description(value: object, most: int = 200) -> str:
    """An OpenAPI description as one line without markup, cut off at anything like a secret.

    A vault would refuse a file that contains an example key.
    """
    if not isinstance(value, str):
        return ""
    return masked(clip(one_line(html.unescape(_MARKUP.sub("", value[: 5 * most]))), most))


def lowercase(value: object) -> str:
    return as_text(value).lower()


@dataclass(frozen=True)
class ImportOptions:
    """The user's choices for converting an OpenAPI document to a capability."""

    operations: Sequence[str]
    """The operations to import, each by id, as `GET /path`, as `tag:NAME`, or by a `*` pattern."""
    secret: str
    force_bearer_token: bool = False
    """Whether to send a bearer token even if the document, like GitHub's, asks for none."""
    base_url: str | None = None
    user: str | None = None
    client_id: str | None = None


def from_openapi(text: str, options: ImportOptions) -> tuple[str, list[str]]:
    """Convert an OpenAPI document to a capability's file, with notes on what was left out."""
    is_json = text.lstrip().startswith("{")
    load = load_json if is_json else YamlReader("document", _MAX_DEPTH, _MAX_VALUES).load
    try:
        root = load(text)
    except ValueError as error:
        raise _malformed_document(f"it is not {'JSON' if is_json else 'YAML'} ({error})") from error
    try:
        return _Document(root, options).capability()
    except Inexpressible as error:
        raise CarnetError("invalid", f"It {error}.") from error
    except KeyError as error:
        raise _malformed_document(f"{clip(masked(str(error)), 80)} is missing") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _malformed_document("a part of it has the wrong shape") from error


class _Document:
    def __init__(self, root: Any, options: ImportOptions) -> None:
        if not isinstance(root, dict):
            raise _malformed_document("it is empty, or not a list of keys and values")
        if "swagger" in root or not as_text(root["openapi"]).startswith("3"):
            raise _malformed_document("it is of another version. Convert it first")
        self._root, self._options = root, options
        self._notes: list[str] = []

    def capability(self) -> tuple[str, list[str]]:
        picked = self._selected_operations()
        servers = [operation.server for operation in picked]
        server = max(dict.fromkeys(servers), key=servers.count)
        if "://" not in (base_url := self._options.base_url or server):
            raise CarnetError("invalid", "The document names no server. Give --base-url.")
        auth = self._auth(picked)
        actions: dict[str, Fields] = {}
        for operation, is_named in picked.items():
            name = operation.action_name
            name = name if name not in actions else f"{name[:58]}_{len(actions)}"
            try:
                if operation.server != server:
                    raise Inexpressible(f"is on {operation.server}, so it needs its own capability")
                self._check_auth(operation, auth)
                actions[name], left_out = operation.action(name, auth or {})
                self._notes += [f"{operation.name} is without {part}." for part in left_out]
            except Inexpressible as error:
                if is_named or len(picked) == 1:
                    raise CarnetError("invalid", f"{operation.name} {error}.") from error
                self._notes.insert(0, f"Left out: {operation.name} {error}.")
        if not actions:
            raise CarnetError("invalid", " ".join(self._notes[:3]))
        info = self._root.get("info") or {}
        fields = {"title": plain_description(info.get("title")), "base_url": base_url, "auth": auth}
        more = self._notes[_MAX_NOTES:]
        notes = [*self._notes[:_MAX_NOTES], *[f"And {len(more)} more like these."] * bool(more)]
        return _render_capability(
            fields, actions, plain_description(info.get("description"))
        ), notes

    def _selected_operations(self) -> dict[Operation, bool]:
        """Return the operations that `--operation` chose: True by name, False by a pattern."""
        operations = [
            Operation(self._root, path, method, item)
            for path, reference in self._root["paths"].items()
            if not path.startswith("x-")
            for item in [Schemas(self._root).resolved(reference)]
            for method in _METHODS
            if method in item
        ]
        picked: dict[Operation, bool] = {}
        for choice in [choice.lower() for choice in self._options.operations] or [""]:
            named = [o for o in operations if choice in o.aliases[:3]]
            fitting = named or [
                o for o in operations if any(fnmatchcase(alias, choice) for alias in o.aliases)
            ]
            if not fitting:
                raise _no_matching_operation(choice, operations)
            picked |= {o: bool(named) or picked.get(o, False) for o in fitting}
        return picked

    def _auth(self, picked: dict[Operation, bool]) -> Fields | None:
        schemes = (self._root.get("components") or {}).get("securitySchemes") or {}
        requirements = [requirement for operation in picked for requirement in operation.security]
        found = {
            name: Schemas(self._root).resolved(schemes[name])
            for own in requirements
            for name in own
        }
        if self._options.client_id:
            return self._oauth(found, requirements)
        secret = self._options.secret
        bearer = {"secret": secret, "header": "Authorization", "prefix": "Bearer "}
        # Basic needs a user's name, which the document does not have.
        for scheme in sorted(
            found.values(), key=lambda s: _is_basic(s) != bool(self._options.user)
        ):
            type, place = lowercase(scheme["type"]), lowercase(scheme.get("in"))
            if type == "apikey" and place in ("header", "query"):
                return {"secret": secret, place: scheme["name"]}
            if _is_basic(scheme):
                if not self._options.user:
                    self._notes.append("It signs in as USER. Give the real name with --user.")
                return {"secret": secret, "basic": self._options.user or "USER"}
            if type in ("oauth2", "openidconnect") or lowercase(scheme.get("scheme")) == "bearer":
                return bearer
        # An empty requirement means that none is needed.
        if requirements and all(requirements):
            raise Inexpressible(
                "needs credentials outside a header or the query, or of a rare kind"
            )
        if self._options.force_bearer_token:
            return bearer
        if not schemes:
            self._notes.append("The document names no credential. If it needs one, give --secret.")
        return None

    def _check_auth(self, operation: Operation, auth: Fields | None) -> None:
        """Raise unless `auth`, the one credential sent, meets the operation's security needs."""
        sent = auth or {}
        is_bearer = "oauth" in sent or sent.get("prefix") == "Bearer "

        def is_met(name: str) -> bool:
            scheme = Schemas(self._root).resolved(self._root["components"]["securitySchemes"][name])
            if lowercase(scheme["type"]) == "apikey":
                return lowercase(sent.get(lowercase(scheme.get("in")))) == lowercase(scheme["name"])
            return "basic" in sent if _is_basic(scheme) else is_bearer

        ways = operation.security
        if ways and not any(all(map(is_met, way)) for way in ways):
            if len(ways[0]) > 1:
                raise Inexpressible(f"needs {' and '.join(ways[0])} at once, and only one is sent")
            raise Inexpressible(f"signs in by {min(ways[0])}, so it needs its own capability")

    def _oauth(self, schemes: dict[str, Fields], requirements: list[Fields]) -> Fields:
        for name, scheme in schemes.items():
            if flow := (scheme.get("flows") or {}).get("authorizationCode"):
                scopes = {scope for own in requirements for scope in as_list(own.get(name))}
                endpoints = {
                    "authorization_url": flow["authorizationUrl"],
                    "token_url": flow["tokenUrl"],
                }
                client = {"client_id": self._options.client_id, "scopes": sorted(scopes)}
                return {"oauth": endpoints | client}
        raise Inexpressible("has no OAuth flow by authorization code, so --client-id is of no use")


def _no_matching_operation(choice: str, operations: list[Operation]) -> CarnetError:
    if not choice:
        lines = (" ".join([own.name, *own.aliases[2:]]) for own in operations)
        listing = printable("\n".join(lines))
        return CarnetError("not_found", f"Choose with --operation, '*' for all, from:\n{listing}")
    names = {own.name.lower(): own.name for own in operations}
    close = ", ".join(names[name] for name in get_close_matches(choice, names, 5))
    advice = f"Close to it: {close}." if close else "Without --operation, all are listed."
    return CarnetError("not_found", f"No operation fits {masked(choice[:200])!r}. {advice}")


def _render_capability(fields: Fields, actions: dict[str, Fields], prose: str) -> str:
    fields = {"type": "capability"} | {key: value for key, value in fields.items() if value}
    lines = [f'"{name}": {json.dumps(own, ensure_ascii=False)}' for name, own in actions.items()]
    if sum(map(len, lines)) <= _INLINE_CHARS:
        return frontmatter.render(fields | {"actions": actions}, prose)
    block = ",\n".join(lines)
    return frontmatter.render(fields, f"{prose}\n\n{ACTIONS_BLOCK}{{\n{block}\n}}\n```".lstrip())


def _is_basic(scheme: Fields) -> bool:
    return lowercase(scheme.get("scheme")) == "basic"


def _malformed_document(why: str) -> CarnetError:
    return CarnetError("invalid", f"That is not a valid OpenAPI 3 document: {why}.")
