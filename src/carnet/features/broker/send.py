"""The one place where a secret meets the network."""

import base64
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urljoin, urlsplit

import httpx

from carnet.domain.capability import Capability, is_loopback, origin_of
from carnet.domain.text import clip
from carnet.errors import CarnetError
from carnet.features.broker.request import Request
from carnet.features.broker.scrub import scrub, scrub_text

MAX_SECONDS = 30.0
MAX_RESPONSE_BYTES = 10 * 1024 * 1024

_SAFE_METHODS = ("GET", "HEAD")
_MOST_REDIRECTS = 3
_USEFUL_HEADERS = ("content-type", "location", "link", "retry-after", "etag")


@dataclass(frozen=True)
class Response:
    """Scrubbed already."""

    status: int
    headers: dict[str, str]
    data: bytes


def send(capability: Capability, request: Request, secret: str) -> Response:
    # In a thread of its own, because a server that drips its answer never trips a read time-out.
    outcome: Future[Response | CarnetError] = Future()
    deadline = time.monotonic() + MAX_SECONDS

    def work() -> None:
        try:
            outcome.set_result(_follow(capability, request, secret, deadline))
        except CarnetError as error:
            outcome.set_result(error)
        except Exception as error:  # noqa: BLE001
            # Whatever it is, it may quote the request, so only its scrubbed words travel on.
            said = clip(scrub_text(f"{type(error).__name__}: {error}", secret), 200)
            outcome.set_result(_failure(capability, request, f"failed ({said})"))

    threading.Thread(target=work, daemon=True).start()
    try:
        result = outcome.result(MAX_SECONDS)
    except TimeoutError:
        result = _failure(capability, request, f"took over {MAX_SECONDS:.0f} seconds")
    if isinstance(result, CarnetError):
        raise CarnetError(result.code, scrub_text(result.message, secret))
    return result


def _follow(capability: Capability, request: Request, secret: str, deadline: float) -> Response:
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            response, location = _once(capability, request, secret, deadline)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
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
        moved = httpx.URL(target)
        query = list(moved.params.multi_items())
        request = replace(request, url=str(moved.copy_with(query=None)), query=query)
    raise CarnetError(
        "redirect", f"{capability.origin} redirects more than {_MOST_REDIRECTS} times."
    )


def _once(
    capability: Capability, request: Request, secret: str, deadline: float
) -> tuple[Response, str | None]:
    # Left to guess, httpx settles on ASCII at the first look-up, and then fails on the secret.
    headers = httpx.Headers({"User-Agent": "carnet", "Accept-Encoding": "identity"}, "utf-8")
    if request.body is not None:
        headers["Content-Type"] = "application/json"
    headers.update(capability.headers)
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

    client = _client(local=is_loopback(urlsplit(request.url).hostname or ""))
    with client.stream(
        request.method, request.url, params=tuple(query), headers=headers, content=request.body
    ) as answer:
        data = bytearray()
        for chunk in answer.iter_bytes():
            data += chunk
            if len(data) > MAX_RESPONSE_BYTES:
                raise CarnetError("too_large", "The response is over 10 MB. Ask for less of it.")
            if time.monotonic() > deadline:
                raise TimeoutError
    kept = {
        n: scrub_text(answer.headers[n], secret)[:300]
        for n in _USEFUL_HEADERS
        if n in answer.headers
    }
    location = answer.headers["location"] if answer.has_redirect_location else None
    return Response(answer.status_code, kept, scrub(bytes(data), secret)), location


@cache
def _client(*, local: bool) -> httpx.Client:
    # They log each URL and each response's headers, and either may hold the secret.
    for name in ("httpx", "httpcore"):
        logging.getLogger(name).setLevel(logging.WARNING)
    return httpx.Client(
        timeout=MAX_SECONDS,
        # No proxy sees plain HTTP, and no account's cookie goes out with another's request.
        trust_env=not local,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        # A kept connection that the server has closed would fail a call that cannot be retried.
        limits=httpx.Limits(keepalive_expiry=2),
    )


def _failure(capability: Capability, request: Request, what: str) -> CarnetError:
    doubt = "" if request.method in _SAFE_METHODS else " It may have been carried out: check first."
    return CarnetError("upstream", f"The call to {capability.origin} {what}.{doubt}")
