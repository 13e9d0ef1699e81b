"""Building the HTTP request for an API call, and sending it with the API's secret added."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode, urljoin, urlsplit

import httpx2

from carnet.broker.refusals import missing_scopes, requested_wait
from carnet.broker.responses import MAX_RESPONSE_BYTES, Response, scrub, scrub_text
from carnet.errors import CarnetError
from carnet.model.actions import Action, Parameter, is_file, spelled
from carnet.model.capability import (
    FORM,
    JSON,
    MEDIA_TYPE,
    MULTIPART,
    PLACEHOLDER,
    Capability,
    origin_of,
)
from carnet.system.http import ResponseTooLarge, client_for, read_at_most, run_with_deadline
from carnet.text.plain import clip

Pairs = list[tuple[str, str]]
Arguments = list[tuple[Parameter, Any]]

_DELIMITERS = {"comma": ",", "space": " ", "pipe": "|"}

MAX_SECONDS = 30.0

_MAX_REDIRECTS = 3
_USEFUL_HEADERS = ("content-type", "location", "link", "retry-after", "etag")
# Headers with URLs get a higher limit, since a truncated URL leads somewhere else.
_URL_HEADERS, _URL_HEADER_BYTES = ("location", "link"), 8192


@dataclass(frozen=True)
class Request:
    """An HTTP request before its credential is added."""

    method: str
    url: str
    query: Pairs
    headers: dict[str, str]
    body: bytes | None

    @property
    def is_safe(self) -> bool:
        """Whether the request has no effect, so that it can be sent again."""
        return self.method in ("GET", "HEAD")


def build_request(capability: Capability, action: Action, values: Mapping[str, Any]) -> Request:
    """Build the HTTP request for an API action from `values` that have already been validated."""

    def placed(*places: str) -> Arguments:
        declared = action.parameters
        return [(declared[n], value) for n, value in values.items() if declared[n].place in places]

    url = capability.base_url + _path(action.path, placed("path"))
    headers = {p.sent_as: _serialize(p, value) for p, value in placed("header")}
    if not all(re.fullmatch(r"(?:[!-~](?:[ -~]*[!-~])?)?", text) for text in headers.values()):
        raise CarnetError(
            "invalid", "A value in a header must be one line of ASCII, with no space at either end."
        )
    media, body = _body(action, placed("body", "form", "content"))
    headers |= {"Content-Type": media} if body is not None else {}
    return Request(action.method, url, _all_pairs(placed("query")), headers, body)


def encode_query(pairs: Pairs) -> str:
    # Leave commas unescaped: some servers split a list before they decode it.
    return urlencode(pairs, safe=",", quote_via=quote)


def _path(template: str, given: Arguments) -> str:
    texts = {p.sent_as: _serialize(p, value) for p, value in given}
    safe = {p.sent_as: "," * (p.style == "comma") for p, _ in given}
    path = PLACEHOLDER.sub(lambda hole: quote(texts[hole[1]], safe=safe[hole[1]]), template)
    # Some servers decode before they route, and some twice.
    decoded = unquote(unquote(unquote(path))).replace("\\", "/")
    climbs = {".", ".."} & {segment.partition(";")[0].strip() for segment in decoded.split("/")}
    if climbs or not all(texts.values()) or not decoded.isprintable():
        raise CarnetError(
            "invalid", "A value in the path cannot be empty, '.' or '..', or hold a line break."
        )
    return path


def _body(action: Action, given: Arguments) -> tuple[str, bytes | None]:
    media = action.media
    if any(parameter.place == "content" for parameter in action.parameters.values()):
        if not given:
            return media, None
        [(parameter, value)] = given
        if "file" in parameter.types:
            _, data, kind = _file(parameter, value)
            return kind or media, data
        is_json = "json" in media.lower()
        return media, (json.dumps(value) if is_json else spelled(parameter.name, value)).encode()
    if media == FORM:
        return media, encode_query(_all_pairs(given)).encode()
    if media == MULTIPART:
        parts = [part for parameter, value in given for part in _parts(parameter, value)]
        made = httpx2.Request("POST", "http://localhost", files=parts)
        return made.headers.get("Content-Type", ""), made.read() if parts else None
    return media, json.dumps({p.sent_as: value for p, value in given}).encode() if media else None


def _parts(parameter: Parameter, value: Any) -> Iterator[tuple[str, Any]]:
    if "file" in parameter.types:
        for item in value if isinstance(value, list) else [value]:
            yield parameter.sent_as, _file(parameter, item)
        return
    kind = JSON if isinstance(value, dict) and parameter.style in ("", "json") else None
    for name, text in _pairs(parameter, value):
        yield name, (None, text.encode(), kind)


def _file(parameter: Parameter, value: Any) -> tuple[str, bytes, str | None]:
    """The name, bytes and media type of a file to upload, all taken from the parameter's value.

    No local file is ever read for a caller.
    """
    value = {"text": value} if isinstance(value, str) else value
    try:
        if not is_file(value) or not re.fullmatch(MEDIA_TYPE, value.get("type", JSON), re.ASCII):
            raise ValueError
        text = value.get("text")
        data = base64.b64decode(value["base64"], validate=True) if text is None else text.encode()
    except ValueError:
        message = f"{parameter.name} must be text, or {{text or base64, name?, type?}}."
        raise CarnetError("invalid", message) from None
    return value.get("name") or parameter.sent_as, data, value.get("type")


def _all_pairs(given: Arguments) -> Pairs:
    return [pair for parameter, value in given for pair in _pairs(parameter, value)]


def _pairs(parameter: Parameter, value: Any) -> Pairs:
    """Encode a parameter as name and value pairs for a query or a form, in its OpenAPI style."""
    name, style = parameter.sent_as, parameter.style
    if style == "deep":
        return list(_bracketed(name, value))
    if style in ("json", *_DELIMITERS):
        return [(name, _serialize(parameter, value))]
    if isinstance(value, dict) and style == "repeat":
        return [(key, spelled(name, part)) for key, part in value.items()]
    items = value if isinstance(value, list) else [value]
    # OpenAPI's default is to send an object in a form as JSON.
    as_json = parameter.place == "form"
    return [
        (name, json.dumps(item) if as_json and isinstance(item, dict) else spelled(name, item))
        for item in items
    ]


def _serialize(parameter: Parameter, value: Any) -> str:
    if parameter.style == "json":
        return json.dumps(value)
    if not isinstance(value, list | dict):
        return spelled(parameter.name, value)
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    texts = [spelled(parameter.name, item) for item in items]
    delimiter = _DELIMITERS.get(parameter.style, ",")
    if any(delimiter in text for text in texts):
        raise CarnetError(
            "invalid",
            f"No item of {parameter.name} can hold {delimiter!r}, which separates the items.",
        )
    return delimiter.join(texts)


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(value, list | dict):
        yield name, "" if value is None else spelled(name, value)
        return
    if not value:
        yield name, ""
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        if "[" in str(key) or "]" in str(key):
            raise CarnetError("invalid", f"No key in {name[:64]} can hold a square bracket.")
        yield from _bracketed(f"{name}[{key}]", part)


def send(capability: Capability, request: Request, secret: str) -> Response:
    """Send a request with its secret, and return the response with the secret removed."""
    try:
        return run_with_deadline(
            MAX_SECONDS, partial(_follow_redirects, capability, request, secret)
        )
    except CarnetError as error:
        failure = error
    except ResponseTooLarge:
        failure = CarnetError("too_large", "The response is over 10 MB. Ask for less of it.")
    except TimeoutError:
        failure = _failure(capability, request, f"took over {MAX_SECONDS:.0f} seconds")
    except Exception as error:  # noqa: BLE001
        said = clip(scrub_text(f"{type(error).__name__}: {error}", secret), 200)
        failure = _failure(capability, request, f"failed ({said})")
    # Raise outside `except`, so that no exception which may quote the request becomes the context.
    raise CarnetError(failure.code, scrub_text(failure.message, secret))


def _follow_redirects(
    capability: Capability, request: Request, secret: str, deadline: float
) -> Response:
    """Send a request, following a GET's or HEAD's redirects within the capability's origin."""
    for _ in range(_MAX_REDIRECTS + 1):
        try:
            response, location = _send_once(capability, request, secret, deadline)
        except (httpx2.NetworkError, httpx2.RemoteProtocolError):
            if not request.is_safe:
                raise
            response, location = _send_once(capability, request, secret, deadline)
        if not location:
            return response
        target = urljoin(request.url, location)
        if origin_of(target) != capability.origin or "@" in urlsplit(target).netloc:
            raise CarnetError(
                "redirect",
                f"{capability.origin} redirects to another origin, which was not followed. "
                "If it has moved, change the capability's base_url.",
            )
        # Following the redirect would resend a request that may have been carried out already.
        if not request.is_safe:
            return response
        moved = httpx2.URL(target)
        query = list(moved.params.multi_items())
        request = replace(request, url=str(moved.copy_with(query=None)), query=query)
    raise CarnetError(
        "redirect", f"{capability.origin} redirects more than {_MAX_REDIRECTS} times."
    )


def _send_once(
    capability: Capability, request: Request, secret: str, deadline: float
) -> tuple[Response, str | None]:
    """Send one request. Return the response and, if it is a redirect, its location."""
    # Without an explicit encoding, httpx settles on ASCII at the first look-up, and then fails on a
    # non-ASCII secret.
    headers = httpx2.Headers({"User-Agent": "carnet", "Accept-Encoding": "identity"}, "utf-8")
    headers.update(request.headers)
    headers.update(capability.headers)
    # A fixed Content-Type is meant for JSON, and would lose a form's boundary.
    if (media := request.headers.get("Content-Type", JSON)) != JSON:
        headers["Content-Type"] = media
    query = request.query
    if (auth := capability.auth) and auth.style == "query":
        query = [
            *(pair for pair in query if pair[0] != auth.name),
            (auth.name, auth.prefix + secret),
        ]
    elif auth and auth.style == "basic":
        pair = base64.b64encode(f"{auth.name}:{secret}".encode()).decode()
        headers["Authorization"] = f"Basic {pair}"
    elif auth:
        headers[auth.name] = auth.prefix + secret

    with client_for(request.url).stream(
        request.method,
        f"{request.url}?{encode_query(query)}" if query else request.url,
        headers=headers,
        content=request.body,
        timeout=MAX_SECONDS,
    ) as answer:
        data = read_at_most(answer.iter_bytes(), MAX_RESPONSE_BYTES, deadline)
    kept = {
        n: clip(
            scrub_text(answer.headers[n], secret), _URL_HEADER_BYTES if n in _URL_HEADERS else 160
        )
        for n in _USEFUL_HEADERS
        if n in answer.headers
    }
    location = answer.headers["location"] if answer.has_redirect_location else None
    media = kept.get("content-type", "unknown type")
    content = _decode_body(scrub(data, secret), media, secret)
    response = Response("http", answer.status_code, content, media, kept)
    wait, scopes = requested_wait(answer), missing_scopes(answer, secret)
    return replace(response, wait=wait, missing_scopes=scopes), location


def _decode_body(data: bytes, media: str, secret: str) -> str | bytes:
    charset = media.lower().partition("charset=")[2]
    try:
        text = data.decode(charset.partition(";")[0].strip('" ') or "utf-8")
    except (UnicodeError, LookupError):
        return data
    if "\0" in text:
        return data
    # Scrub again: decoding may reveal the secret in a form that the raw bytes did not match.
    return text if charset in ("", "utf-8") else scrub_text(text, secret)


def _failure(capability: Capability, request: Request, what: str) -> CarnetError:
    doubt = "" if request.is_safe else " It may have been carried out: check first."
    return CarnetError("upstream", f"The call to {capability.origin} {what}.{doubt}")
