"""Making a capability from some operations of an OpenAPI 3 document."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from carnet.domain import frontmatter
from carnet.domain.capability import TYPES
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import as_list, as_text
from carnet.domain.structured import YamlReader, load_json
from carnet.domain.text import clip, masked
from carnet.errors import CarnetError

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_MOST_HOPS = 20
_MOST_CHOICES = 100
_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000


def from_openapi(text: str, chosen: Sequence[str], *, base_url: str | None, secret: str) -> str:
    """The capability's file. Operations are chosen by their id, or as `GET /path`."""
    is_json = text.lstrip().startswith("{")
    load = load_json if is_json else YamlReader("document", _MAX_DEPTH, _MAX_VALUES).load
    try:
        root = load(text)
    except ValueError as error:
        raise _invalid(f"it is not {'JSON' if is_json else 'YAML'} ({error})") from error
    try:
        return _Document(root).capability(chosen, base_url, secret)
    except KeyError as error:
        raise _invalid(f"{clip(masked(str(error)), 80)} is missing") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _invalid("a part of it has the wrong shape") from error


class _Document:
    def __init__(self, root: Any) -> None:
        if not isinstance(root, dict):
            raise _invalid("it is empty, or not a list of keys and values")
        if "swagger" in root or not as_text(root["openapi"]).startswith("3"):
            raise _invalid("it is of another version. Convert it first")
        self._root = root

    def capability(self, chosen: Sequence[str], base_url: str | None, secret: str) -> str:
        operations = {
            _text(item[method].get("operationId")) or f"{method.upper()} {path}": (
                method,
                path,
                item,
            )
            for path, reference in self._root["paths"].items()
            for item in [self._resolved(reference)]
            for method in _METHODS
            if method in item
        }
        aliases = {
            f"{method} {path}".lower(): name for name, (method, path, _) in operations.items()
        }
        aliases |= {name.lower(): name for name in operations}
        if not chosen or any(name.lower() not in aliases for name in chosen):
            offered = clip(", ".join(operations), 1500)
            raise CarnetError("not_found", f"Choose with --operation from: {offered}")
        picked = {name: operations[name] for name in (aliases[name.lower()] for name in chosen)}
        info = self._root.get("info") or {}
        method, _, item = next(iter(picked.values()))
        fields = {
            "type": "capability",
            "title": _text(info.get("title")),
            "base_url": base_url or self._server(),
            "auth": self._auth(item[method].get("security", self._root.get("security")), secret),
            "actions": {
                re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:64]: self._action(name, *operation)
                for name, operation in picked.items()
            },
        }
        return frontmatter.render(
            {k: v for k, v in fields.items() if v}, _text(info.get("description"))
        )

    def _server(self) -> str:
        server = (self._root.get("servers") or [{}])[0]
        variables = server.get("variables") or {}
        url = re.sub(r"\{(\w+)\}", lambda m: str(variables[m[1]]["default"]), server.get("url", ""))
        if "://" not in url:
            raise CarnetError("invalid", "The document names no server. Give --base-url.")
        return url

    def _auth(self, requirements: Any, secret: str) -> Fields | None:
        schemes = (self._root.get("components") or {}).get("securitySchemes") or {}
        for name in (name for requirement in requirements or () for name in requirement):
            scheme = self._resolved(schemes[name])
            type, place = _word(scheme["type"]), _word(scheme.get("in"))
            if type == "apikey" and place in ("header", "query"):
                return {"secret": secret, place: scheme["name"]}
            if _word(scheme.get("scheme")) == "basic":
                return {"secret": secret, "basic": "USER"}
            if type in ("http", "oauth2", "openidconnect"):
                return {"secret": secret, "header": "Authorization", "prefix": "Bearer "}
        # An empty requirement means that none is needed.
        if requirements and all(requirements):
            raise _unsupported("It", "needs credentials outside a header or the query")
        return None

    def _action(self, name: str, method: str, path: str, item: Fields) -> Fields:
        operation, params = item[method], {}
        for parameter in map(
            self._resolved, [*item.get("parameters", ()), *operation.get("parameters", ())]
        ):
            place, needed = _word(parameter["in"]), _is_set(parameter, "required")
            if place in ("path", "query"):
                about = self._resolved(parameter.get("schema") or {}) | parameter
                params[parameter["name"]] = _parameter(about, place, needed)
            elif needed:
                raise _unsupported(name, f"needs a {place} parameter")
        if body := self._resolved(operation.get("requestBody") or {}):
            content = next((c for kind, c in body["content"].items() if "json" in kind), None)
            properties, required = (
                self._properties(content.get("schema") or {}) if content else ({}, [])
            )
            if not properties and _is_set(body, "required"):
                raise _unsupported(name, "needs a body that is not a JSON object with named fields")
            for key, schema in properties.items():
                if _is_set(about := self._resolved(schema), "readOnly"):
                    continue
                if key in params and key in required:
                    raise _unsupported(name, f"needs {key} both in its body and outside it")
                if key not in params:
                    params[key] = _parameter(about, "body", key in required)
        description = _text(operation.get("summary") or operation.get("description"))
        return {
            "description": description,
            "method": method.upper(),
            "path": path,
            "params": params,
        }

    def _properties(self, schema: Fields) -> tuple[Fields, list[str]]:
        schema = self._resolved(schema)
        parts = [schema, *map(self._resolved, schema.get("allOf", ())[:_MOST_HOPS])]
        properties = {
            key: value for part in parts for key, value in part.get("properties", {}).items()
        }
        return properties, [key for part in parts for key in part.get("required", ())]

    def _resolved(self, value: Any) -> Any:
        for _ in range(_MOST_HOPS):
            if "$ref" not in value:
                return value
            if not value["$ref"].startswith("#/"):
                raise CarnetError("invalid", "It refers to another file. Bundle it into one first.")
            names, value = unquote(value["$ref"][2:]).split("/"), self._root
            for name in names:
                key = name.replace("~1", "/").replace("~0", "~")
                value = value[int(key) if isinstance(value, list) else key]
        raise _invalid("its references go in a circle")


def _parameter(schema: Fields, place: str, required: bool) -> Fields:
    implied = "object" if schema.keys() & {"properties", "allOf"} and place == "body" else "string"
    type = next(
        (type for type in map(_word, as_list(schema.get("type"))) if type in TYPES), implied
    )
    choices = [c for c in as_list(schema.get("enum")) if isinstance(c, str | int | float)]
    # A part of the list would rule out values that the API accepts.
    choices = choices if len(choices) <= _MOST_CHOICES else []
    about = {"type": type, "in": place, "required": required, "enum": choices}
    return {
        k: v for k, v in (about | {"description": _text(schema.get("description"))}).items() if v
    }


def _text(value: object) -> str:
    return clip(as_text(value), 200) if isinstance(value, str) else ""


def _word(value: object) -> str:
    return _text(value).lower()


def _is_set(table: Fields, name: str) -> bool:
    return as_text(table.get(name)).lower() in ("true", "yes")


def _invalid(why: str) -> CarnetError:
    return CarnetError("invalid", f"That is not a valid OpenAPI 3 document: {why}.")


def _unsupported(operation: str, why: str) -> CarnetError:
    return CarnetError("invalid", f"{operation} {why}, which a capability cannot send.")
