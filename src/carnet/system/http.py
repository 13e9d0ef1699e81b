"""Calling an HTTP server with the caller's proxy and certificates, in bounded time and space."""

import atexit
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextvars import copy_context
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from carnet.system.environment import variables
from carnet.system.locality import is_loopback

T = TypeVar("T")


class ResponseTooLarge(Exception):
    """A response was longer than the limit given to `read_at_most`."""


def client_for(url: str) -> httpx2.Client:
    """A shared client with the caller's proxy and certificate settings for this URL."""
    return _client(*_proxy_and_certificates(url))


def async_client_for(url: str, **options: Any) -> httpx2.AsyncClient:
    """Create an async client. It is not cached, since it belongs to one event loop."""
    return httpx2.AsyncClient(**options_for(url), **options)


def options_for(url: str) -> dict[str, Any]:
    """The client options for a URL, for a library that creates its own HTTP client."""
    return _options(*_proxy_and_certificates(url))


def _proxy_and_certificates(url: str) -> tuple[str, str | None, str | None]:
    parts, given = urlsplit(url), variables()

    def setting(name: str) -> str:
        return given.get(f"{name}_proxy", given.get(f"{name.upper()}_PROXY", ""))

    proxy = setting(parts.scheme) or setting("all")
    # GNOME exports its proxy as socks://, but the HTTP client needs a version in the scheme.
    proxy = proxy.replace("socks://", "socks5://", 1)
    # Bypass the proxy for loopback, which may be plain HTTP, and for hosts in NO_PROXY.
    if is_loopback(parts.hostname or "") or proxy_bypass_environment(
        parts.netloc, {"no": setting("no")}
    ):
        proxy = ""
    return proxy, given.get("SSL_CERT_FILE"), given.get("SSL_CERT_DIR")


def run_with_deadline(seconds: float, work: Callable[[float], T]) -> T:
    """Return `work(deadline)`, or raise TimeoutError once `seconds` have passed.

    `work` runs in a thread, because a server that sends very slowly never trips a read timeout.
    """
    outcome: Future[T] = Future()
    deadline = time.monotonic() + seconds

    def run() -> None:
        try:
            outcome.set_result(work(deadline))
        except Exception as error:  # noqa: BLE001
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return outcome.result(seconds)


def read_at_most(chunks: Iterable[bytes], most: int, deadline: float) -> bytes:
    """Join chunks, raising once they exceed `most` bytes or the monotonic `deadline` passes."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > most:
            raise ResponseTooLarge
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(data)


@lru_cache(maxsize=8)
def _client(proxy: str, certificates: str | None, folder: str | None) -> httpx2.Client:
    client = httpx2.Client(**_options(proxy, certificates, folder))
    atexit.register(client.close)
    return client


def _options(proxy: str, certificates: str | None, folder: str | None) -> dict[str, Any]:
    # These libraries log each URL and response header, and either may hold a secret.
    for name in ("httpx2", "httpcore2"):
        logging.getLogger(name).setLevel(logging.WARNING)
    own = certificates or folder
    return {
        "proxy": (proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
        "verify": ssl.create_default_context(cafile=certificates, capath=folder) if own else True,
        "trust_env": False,
        # Keep no cookies, so that one account's cookie never goes out with another's request.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        # A kept connection that the server has closed would fail a call that cannot be retried.
        "limits": httpx2.Limits(keepalive_expiry=2),
    }
