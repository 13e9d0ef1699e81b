"""From an action and a caller's values to a request. No value can change where it goes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from carnet.domain.capability import PLACEHOLDER, Action, Capability
from carnet.domain.text import masked
from carnet.errors import CarnetError

MAX_REQUEST_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Request:
    """Still without its credential."""

    method: str
    url: str
    query: list[tuple[str, str]]
    body: bytes | None


def build_request(capability: Capability, action: Action, given: Mapping[str, Any]) -> Request:
    given = {name: value for name, value in given.items() if value is not None}
    declared = action.parameters
    if unknown := sorted(given.keys() - declared):
        takes = ", ".join(declared) or "nothing"
        raise _invalid(
            f"{action.name} has no parameter {masked(unknown[0])[:64]!r}. It takes: {takes}."
        )
    if missing := [name for name, p in declared.items() if p.required and name not in given]:
        raise _invalid(f"{action.name} needs {', '.join(missing)}.")
    values = {name: declared[name].typed(value) for name, value in given.items()}
    try:
        size = len(json.dumps(values, ensure_ascii=False, allow_nan=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise _invalid("A parameter holds something that is not JSON text.") from error
    if size > MAX_REQUEST_BYTES:
        raise CarnetError("too_large", "The parameters are over the limit of 1 MB.")

    def placed(place: str) -> dict[str, Any]:
        return {name: value for name, value in values.items() if declared[name].place == place}

    in_path = {name: _spelled(name, value) for name, value in placed("path").items()}
    path = PLACEHOLDER.sub(lambda match: quote(in_path[match[1]], safe=""), action.path)
    # Some servers decode before they route, and some twice.
    decoded = unquote(unquote(unquote(path))).replace("\\", "/")
    climbs = {".", ".."} & {segment.partition(";")[0].strip() for segment in decoded.split("/")}
    if climbs or not all(in_path.values()) or not decoded.isprintable():
        raise _invalid("A value in the path cannot be empty, '.' or '..', or hold a line break.")
    query = [
        (name, _spelled(name, item))
        for name, value in placed("query").items()
        for item in (value if isinstance(value, list) else [value])
    ]
    has_body = any(parameter.place == "body" for parameter in declared.values())
    body = json.dumps(placed("body")).encode() if has_body else None
    return Request(action.method, capability.base_url + path, query, body)


def _spelled(name: str, value: object) -> str:
    if isinstance(value, dict | list):
        raise _invalid(f"{name} must hold plain values.")
    return value if isinstance(value, str) else json.dumps(value)


def _invalid(message: str) -> CarnetError:
    return CarnetError("invalid", message)
