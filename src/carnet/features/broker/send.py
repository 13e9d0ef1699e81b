"""The one place where a secret meets the network."""

import base64
from dataclasses import replace
from functools import partial
from urllib.parse import urljoin, urlsplit

import httpx2

from carnet.domain.capability import JSON, Capability, origin_of
from carnet.domain.text import clip
from carnet.errors import CarnetError
from carnet.features.broker.answers import MAX_ANSWER_BYTES, Answer
from carnet.features.broker.request import Request, encoded
from carnet.features.broker.scrub import scrub, scrub_text
from carnet.features.outbound import TooLong, client_for, read_at_most, within

MAX_SECONDS = 30.0

_SAFE_METHODS = ("GET", "HEAD")
_MOST_REDIRECTS = 3
_USEFUL_HEADERS = ("content-type", "location", "link", "retry-after", "etag")
# An address that is cut short leads somewhere else.
_ADDRESSES, _ADDRESS_BYTES = ("location", "link"), 8192


def send(capability: Capability, request: Request, secret: str) -> Answer:
    try:
        return within(MAX_SECONDS, partial(_follow, capability, request, secret))
    except CarnetError as error:
        failure = error
    except TooLong:
        failure = CarnetError("too_large", "The response is over 10 MB. Ask for less of it.")
    except TimeoutError:
        failure = _failure(capability, request, f"took over {MAX_SECONDS:.0f} seconds")
    except Exception as error:  # noqa: BLE001
        said = clip(scrub_text(f"{type(error).__name__}: {error}", secret), 200)
        failure = _failure(capability, request, f"failed ({said})")
    # Out here, so that no exception which may quote the request travels on as its context.
    raise CarnetError(failure.code, scrub_text(failure.message, secret))


def _follow(capability: Capability, request: Request, secret: str, deadline: float) -> Answer:
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            response, location = _once(capability, request, secret, deadline)
        except (httpx2.NetworkError, httpx2.RemoteProtocolError):
            if request.method not in _SAFE_METHODS:
                raise
            response, location = _once(capability, request, secret, deadline)
        if not location:
            return response
        target = urljoin(request.url, location)
        if origin_of(target) != capability.origin or "@" in urlsplit(target).netloc:
            raise CarnetError(
                "redirect",
                f"{capability.origin} redirects to another origin, which was not followed. "
                "If it has moved, change the capability's base_url.",
            )
        # To follow would send a second time what may have been carried out already.
        if request.method not in _SAFE_METHODS:
            return response
        moved = httpx2.URL(target)
        query = list(moved.params.multi_items())
        request = replace(request, url=str(moved.copy_with(query=None)), query=query)
    raise CarnetError(
        "redirect", f"{capability.origin} redirects more than {_MOST_REDIRECTS} times."
    )


def _once(
    capability: Capability, request: Request, secret: str, deadline: float
) -> tuple[Answer, str | None]:
    # Left to guess, httpx settles on ASCII at the first look-up, and then fails on the secret.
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
        f"{request.url}?{encoded(query)}" if query else request.url,
        headers=headers,
        content=request.body,
        timeout=MAX_SECONDS,
    ) as answer:
        data = read_at_most(answer.iter_bytes(), MAX_ANSWER_BYTES, deadline)
    kept = {
        n: clip(scrub_text(answer.headers[n], secret), _ADDRESS_BYTES if n in _ADDRESSES else 160)
        for n in _USEFUL_HEADERS
        if n in answer.headers
    }
    location = answer.headers["location"] if answer.has_redirect_location else None
    media = kept.get("content-type", "unknown type")
    content = _content(scrub(data, secret), media, secret)
    return Answer("http", answer.status_code, content, media, kept), location


def _content(data: bytes, media: str, secret: str) -> str | bytes:
    charset = media.lower().partition("charset=")[2]
    try:
        text = data.decode(charset.partition(";")[0].strip('" ') or "utf-8")
    except (UnicodeError, LookupError):
        return data
    if "\0" in text:
        return data
    # Decoding may have brought out a spelling that the bytes did not have.
    return text if charset in ("", "utf-8") else scrub_text(text, secret)


def _failure(capability: Capability, request: Request, what: str) -> CarnetError:
    doubt = "" if request.method in _SAFE_METHODS else " It may have been carried out: check first."
    return CarnetError("upstream", f"The call to {capability.origin} {what}.{doubt}")
