"""The hub's middleware: authentication, rate limits, and a request log without content."""

import base64
import logging
import math
import time
from collections import defaultdict
from contextlib import nullcontext, suppress

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from carnet.errors import CarnetError
from carnet.hub.access import Access, Kind, hashed
from carnet.hub.accounts import tokens
from carnet.hub.backend import hub_requester
from carnet.hub.replica import Replica
from carnet.hub.routes.signing_in import SignInForm, lapse_message
from carnet.web.guard import Guard, SignedIn, is_cross_site, session_secret

# Git asks once without credentials before each exchange, and an office may share one address.
_ANONYMOUS_DIVISOR = 10
_PUBLIC = ("static", "healthz")
# These routes take no cookie, and the SDK opens them to clients that run in a browser.
_OAUTH = (".well-known", "token", "register", "revoke")
_ACCEPTED: dict[str, tuple[Kind, ...]] = {
    "mcp": ("token", "oauth"),
    "git": ("token",),
    "v1": ("token",),
}
_MOST_CONCURRENT = 4
_MOST_CALLERS = 50_000

log = logging.getLogger("carnet")


class RateLimiter:
    """A rate limiter. Each caller's allowance refills evenly over a minute."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def seconds_to_wait(self, caller: str, per_minute: float) -> float:
        now = time.monotonic()
        if len(self._full_at) > _MOST_CALLERS:
            self._full_at.clear()
        full_at = max(self._full_at.get(caller, 0), now) + 60 / per_minute
        if full_at - now <= 60:
            self._full_at[caller] = full_at
        return max(full_at - now - 60, 0)


class HubMiddleware(Guard):
    """Middleware that authenticates each request, and sets `request.state.access` or None.

    Each route decides what that access allows.
    """

    def __init__(self, app: ASGIApp, replica: Replica, url: str | None) -> None:
        super().__init__(self._limiting_concurrency)
        self._routes = app
        self._slots: dict[str, anyio.Semaphore] = defaultdict(
            lambda: anyio.Semaphore(_MOST_CONCURRENT)
        )
        self._replica = replica
        self._url = url
        self._limiter = RateLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_logged(message: Message) -> None:
            if message["type"] == "http.response.start":
                access = scope.get("state", {}).get("access")
                # Log the route's pattern, since the path may hold an invitation or a name.
                route = getattr(scope.get("route"), "path", "-")
                who, spent = access.user.name if access else "-", time.perf_counter() - started
                line = scope["method"], route, message["status"], who, spent * 1000
                log.info("%s %s %d %s %.0f ms", *line)
            await send(message)

        await super().__call__(scope, receive, send_logged)

    async def _limiting_concurrency(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Limit a user's concurrent requests, so that a burst cannot fill the shared threads."""
        access = scope.get("state", {}).get("access")
        async with self._slots[access.user.id] if access else nullcontext():
            await self._routes(scope, receive, send)

    async def refusal(self, request: Request) -> Response | None:
        state, segment = request.state, _first_segment(request)
        state.replica, state.access, state.guest = self._replica, None, None
        state.hub_url = self._url or str(request.base_url).rstrip("/")
        state.sign_in_form = SignInForm(request, self._replica.hub.settings.sign_on)
        if segment in _PUBLIC or request.scope["path"] == "/v1/healthz":
            return None
        is_own = request.headers.get("origin") == self._url
        if segment not in _OAUTH and is_cross_site(request) and not is_own:
            return self.error(request, "Requests from other sites are refused.", 403)
        secret = _credential(request) if segment in _ACCEPTED else session_secret(request)
        try:
            database = self._replica.hub.database
            access = (
                await run_in_threadpool(tokens.authenticate, database, secret) if secret else None
            )
        except CarnetError as error:
            return self.error(request, error.message, 503)
        if access and (why := lapse_message(request, access)):
            # Avoid 401, which makes git and `carnet join` treat the token as revoked.
            if segment in _ACCEPTED:
                return self._rate_refusal(request, access) or self.error(request, why, 403)
        elif access and access.kind in _ACCEPTED.get(segment, ("browser",)):
            state.access = access
            if access.kind == "browser":
                asking = hub_requester(self._replica, access, access.person)
                state.guest = SignedIn(asking, hashed(f"form {secret}"))
        elif access and segment == "v1":
            # Refuse, or the caller would count as anonymous and could get an account by invitation.
            return self.error(request, "That token does not work at this address.", 401)
        return self._rate_refusal(request, state.access)

    def is_streamed(self, request: Request) -> bool:
        return _first_segment(request) == "git"

    def error(self, request: Request, message: str, status: int) -> Response:
        if _first_segment(request) == "v1":
            return JSONResponse({"error": message}, status)
        return PlainTextResponse(message, status)

    def _rate_refusal(self, request: Request, access: Access | None) -> Response | None:
        allowed = self._replica.hub.settings.requests_per_minute
        address = request.client.host if request.client else ""
        wait = self._limiter.seconds_to_wait(
            *(
                (access.user.id, allowed)
                if access
                else (address, max(allowed / _ANONYMOUS_DIVISOR, 10))
            )
        )
        if not wait:
            return None
        response = self.error(request, "Too many requests. Wait a moment.", 429)
        response.headers["Retry-After"] = str(math.ceil(wait))
        return response


def _first_segment(request: Request) -> str:
    return str(request.scope["path"].lstrip("/").partition("/")[0])


def _credential(request: Request) -> str | None:
    """The request's token: a bearer token, or the password that git sends with any user name."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and _first_segment(request) == "git":
        with suppress(ValueError):
            name, _, password = base64.b64decode(value).decode().partition(":")
            return password.strip() or name
    return value.strip() if scheme.lower() == "bearer" else None
