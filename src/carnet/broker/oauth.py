"""OAuth: `connect` and `disconnect`, and storing, refreshing and revoking tokens.

Import this module only when it is needed, because the MCP SDK takes a second to import.
"""

import asyncio
import hmac
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self, TypeVar
from urllib.parse import parse_qs, quote, urlsplit

import httpx2

# Import this first, or two threads that start with different parts of the SDK can deadlock.
import mcp  # noqa: F401
from mcp.client.oauth import (
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Discovery,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from carnet.broker.approvals import CapabilityFile, find_capability, is_approved
from carnet.broker.requests import Connect
from carnet.broker.responses import scrub_text
from carnet.broker.secret_store import (
    DEFAULT_CONNECTION,
    Credentials,
    GrantName,
    SecretStore,
    grant_name,
)
from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import OAuth, Upstream, checked_endpoint
from carnet.model.origin import SignIn
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store import programs
from carnet.store.config import Home
from carnet.store.locks import Lock
from carnet.system.http import (
    ResponseTooLarge,
    async_client_for,
    client_for,
    read_at_most,
    run_with_deadline,
)
from carnet.text.plain import clip, one_line
from carnet.text.structured import load_json

_CALLBACK_PATH = "/callback"

_WAIT_SECONDS = 600
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_MAX_BYTES = 64 * 1024

T = TypeVar("T")

STEPS = OAuthSteps()

_STEP_SECONDS = 100.0


class _Server(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True


class RedirectListener:
    """A loopback HTTP server that receives the browser's redirect at the end of a sign-in."""

    def __init__(self, port: int) -> None:
        self._state = ""
        self._queries: queue.Queue[str] = queue.Queue()
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, text = take(self.path)
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_: object) -> None:
                """Log nothing, because the request's URL holds the authorization code."""

        try:
            self._server = _Server(("127.0.0.1", port), Handler)
        except (OSError, OverflowError):
            raise CarnetError("busy", f"Port {port} is not free. Give another --port.") from None
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}{_CALLBACK_PATH}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def wait(self, state: str, begin: Callable[[], None], seconds: float) -> str:
        """Call `begin`, wait for the browser's redirect, and return its URL."""
        self._state = state
        begin()
        try:
            return f"{self.url}?{self._queries.get(timeout=seconds)}"
        except queue.Empty:
            raise CarnetError(
                "cancelled",
                f"No browser came back in {seconds / 60:.0f} minutes. "
                "If yours is on another machine, use --device.",
            ) from None

    def _take(self, address: str) -> tuple[int, str]:
        parts = urlsplit(address)
        state = parse_qs(parts.query).get("state", [""])[0].encode()
        # Any page can send a browser here, and must not be able to end the wait.
        if (
            parts.path != _CALLBACK_PATH
            or not state
            or not hmac.compare_digest(state, self._state.encode())
        ):
            return 404, "This is not the sign-in that Carnet waits for."
        self._queries.put(parts.query)
        return 200, "Carnet has the answer. Close this page, and go back to the terminal."


def connect(caller: Caller, asked: Connect) -> Callable[[], Changed]:
    store, found = caller.store, find_capability(caller.store, asked.name)
    home, programs, audit, sign_in = store.home, store.programs, store.audit, caller.origin.sign_in
    if not sign_in:
        raise CarnetError("usage", "Signing in needs a person. Run `carnet connect` in a terminal.")
    url, declared = _oauth_server(found)
    if isinstance(found, CapabilityFile) and not is_approved(store, found):
        raise CarnetError("needs_approval", f"First run `carnet approve {found.name}`.")
    connection = (asked.connection or DEFAULT_CONNECTION).lower()
    # Reading checks the connection's name, and that the secrets are not locked.
    SecretStore(home).get(grant_name(found), connection)

    def run() -> Changed:
        secret = ""
        if name := asked.client_secret or (declared and declared.client_secret):
            secret = Credentials(home, found.name, (name,)).value(name, DEFAULT_CONNECTION)
        try:
            tokens = _sign_in(url, declared, asked, secret, sign_in)
        except PreRegistrationRequiredError:
            message = "Register an OAuth client with the server, and give its id as --client-id."
            raise CarnetError("upstream", message) from None
        except (OAuthError, ValueError) as error:
            said = scrub_text(f"{error}. {getattr(error, 'description', '') or ''}", secret)
            raise CarnetError(
                "upstream", f"Signing in failed. {clip(one_line(said), 400)}"
            ) from None
        save_grant(home, grant_name(found), connection, tokens)
        with programs.changing():
            if isinstance(found, Upstream) and (now := programs.upstreams().get(found.name)):
                programs.save(replace(now, uses_oauth=True))
        audit.record(caller.actor, "connect", [found.name])
        notes = [f"It may: {clip(' '.join(tokens.scopes), 300)}."] * bool(tokens.scopes)
        if not tokens.refresh_token and tokens.expires_at:
            minutes = (tokens.expires_at - time.time()) / 60
            notes.append(f"The server gave no refresh token, so this lasts {minutes:.0f} minutes.")
        if isinstance(found, Upstream) and not found.tools:
            notes.append(f"Now choose its tools: `carnet approve {found.name}`.")
        return Changed(status="connected", ids=[found.name], paths=[], notes=notes)

    return run


def disconnect(caller: Caller, name: str, connection: str | None = None) -> Callable[[], Changed]:
    found, home, audit = find_capability(caller.store, name), caller.store.home, caller.store.audit
    every = SecretStore(home).grants(grant_name(found))
    kept = [(grant, own) for grant, own in every if own == (connection or own).lower()]
    if not kept:
        raise CarnetError("not_found", f"{found.name} is not connected.")

    def run() -> Changed:
        revoked = [revoke_grant(home, grant, account) for grant, account in kept]
        audit.record(caller.actor, "disconnect", [found.name])
        doubt = (
            "Its server did not confirm it. To be sure, revoke the access in your account there."
        )
        return Changed(
            status="disconnected", ids=[found.name], paths=[], notes=[doubt] * (not all(revoked))
        )

    return run


def _oauth_server(found: CapabilityFile | Upstream) -> tuple[str, OAuth | None]:
    if isinstance(found, Upstream):
        if found.target.url:
            return found.target.url, None
    elif (auth := found.capability.auth) and auth.oauth:
        return auth.oauth.token_url, auth.oauth
    raise CarnetError("invalid", f"{found.name} does not use OAuth. See `carnet secret set`.")


def _sign_in(url: str, declared: OAuth | None, asked: Connect, secret: str, show: SignIn) -> Tokens:
    scopes = " ".join(asked.scope).split() or (declared and declared.scopes)
    discovery = (
        _discovery_from_file(declared)
        if declared
        else run_step(partial(STEPS.discover, step_context(url)))
    )
    server = discovery.authorization_server
    device_url = (
        declared.device_url
        if declared
        else server.model_dump().get("device_authorization_endpoint")
    )
    by_device = asked.device or not server.authorization_endpoint
    if by_device and not device_url:
        raise CarnetError("invalid", "Its server has no device flow. Leave out --device.")
    if by_device and asked.port:
        raise CarnetError("usage", "A sign-in by device code has no redirect, so give no --port.")
    # Only an MCP server's authorization server is known to understand `resource`.
    extra: dict[str, Any] = {"resource": None} if declared else {}
    with RedirectListener(asked.port) as callback:
        ways = [_DEVICE_GRANT if by_device else "authorization_code", "refresh_token"]
        context = step_context(
            url,
            scopes=scopes,
            redirect_uri=callback.url,
            # The callback awaits only one server's answer, so no other can be mistaken for it.
            allow_fixed_redirect_uri=True,
            assume_pkce_support=bool(declared),
            registration_params={"grant_types": ways}
            | ({"response_types": []} if by_device else {}),
        )
        wanted = run_step(partial(STEPS.select_scopes, context, discovery))
        if client_id := asked.client_id or (declared and declared.client_id):
            method = None if secret else "none"
            client = RegisteredClient(
                issuer=server.issuer,
                client_id=client_id,
                client_secret=secret or None,
                token_endpoint_auth_method=method,
            )
        else:
            client = run_step(partial(STEPS.get_client, context, discovery, wanted))
        if by_device:
            url = checked_endpoint(str(device_url), "The device endpoint")
            return _device_flow(url, context, discovery, client, wanted, extra, show)
        pending = run_step(
            partial(STEPS.start_authorization, context, discovery, client, wanted, **extra)
        )
        answered = callback.wait(pending.state, partial(show, pending.url, ""), _WAIT_SECONDS)
    return run_step(partial(STEPS.finish_authorization, context, pending, answered, **extra))


def _discovery_from_file(oauth: OAuth) -> Discovery:
    server = AuthorizationServerMetadata(
        issuer=oauth.issuer,
        token_endpoint=oauth.token_url,
        authorization_endpoint=oauth.authorization_url or None,
        revocation_endpoint=oauth.revocation_url or None,
    )
    return Discovery(authorization_server=server, resource="")


def _device_flow(
    url: str,
    context: StepContext,
    discovery: Discovery,
    client: RegisteredClient,
    scopes: list[str],
    extra: dict[str, Any],
    show: SignIn,
) -> Tokens:
    """Sign in with OAuth's device flow (RFC 8628), and return the tokens.

    The MCP SDK implements the token request, but not the request for a device code.
    """
    form = {
        "client_id": client.client_id,
        "scope": " ".join(scopes),
        "resource": discovery.resource,
    }
    said = _request_device_code(url, {name: value for name, value in form.items() if value}, client)
    try:
        page = (
            said.get("verification_uri_complete")
            or said.get("verification_uri")
            or said["verification_url"]
        )
        poll = {"grant_type": _DEVICE_GRANT, "device_code": said["device_code"], "scope": None}
        pause = max(1.0, float(said.get("interval", 5)))
        deadline = time.monotonic() + min(float(said.get("expires_in", _WAIT_SECONDS)), 1800)
        code = clip(one_line(said["user_code"]), 40)
    except (KeyError, TypeError, AttributeError):
        raise OAuthError(f"It gave no device code ({clip(str(said.get('error')), 60)})") from None
    show(checked_endpoint(page, "The page for the code"), code)
    while time.monotonic() + pause < deadline:
        time.sleep(pause)
        try:
            return run_step(
                partial(STEPS.request_tokens, context, discovery, client, scopes, **poll, **extra)
            )
        except OAuthError as error:
            if error.error_code == "slow_down" or isinstance(error, OAuthUnavailableError):
                pause += 5
            elif error.error_code != "authorization_pending":
                raise
    raise OAuthError("The device code expired before it was entered")


def _request_device_code(
    url: str, form: dict[str, str], client: RegisteredClient
) -> dict[str, Any]:
    auth = None
    if client.client_secret and client.token_endpoint_auth_method == "client_secret_post":
        form = form | {"client_secret": client.client_secret}
    elif client.client_secret:
        auth = (quote(client.client_id, safe=""), quote(client.client_secret, safe=""))

    def post(deadline: float) -> dict[str, Any]:
        headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        with client_for(url).stream("POST", url, data=form, auth=auth, headers=headers) as answer:
            return dict(load_json(read_at_most(answer.iter_bytes(), _MAX_BYTES, deadline).decode()))

    try:
        return run_with_deadline(30, post)
    except (httpx2.HTTPError, ResponseTooLarge, TimeoutError, ValueError, TypeError) as error:
        raise OAuthError(f"Its device endpoint gave no answer ({type(error).__name__})") from None


def access_token(credentials: Credentials, connection: str, refused: str = "") -> str:
    """Return a capability's OAuth access token, refreshing it if it is about to expire.

    It is also refreshed if it equals `refused`, a token that the server has just rejected.
    """
    grant = credentials.grant
    assert grant

    def kept() -> Tokens:
        return Tokens.model_validate_json(credentials.value(grant, connection))

    def is_usable(tokens: Tokens) -> bool:
        is_due = tokens.expires_soon if tokens.refresh_token else tokens.expired
        return not is_due and tokens.access_token != refused

    if is_usable(tokens := kept()):
        return tokens.access_token
    # A server that rotates refresh tokens takes a second use of one for theft, and ends the grant.
    with _grant_lock(credentials.home, grant):
        if is_usable(tokens := kept()):
            return tokens.access_token
        again = credentials.home.remedy(credentials.command_for(grant, connection))
        try:
            tokens = run_step(partial(STEPS.refresh, _context_of(tokens), tokens))
        except OAuthUnavailableError as error:
            if not tokens.expired and tokens.access_token != refused:
                return tokens.access_token
            message = f"The sign-in to {credentials.name} could not be renewed now. {error}."
            raise CarnetError("upstream", message) from None
        except OAuthError as error:
            if isinstance(error, AuthorizationRequiredError):
                SecretStore(credentials.home).remove(grant, connection)
                programs.revoke_secret(credentials.home, grant, connection)
            raise CarnetError(
                "needs_secret",
                f"The sign-in to {credentials.name} has expired or was revoked "
                f"({error.error_code or error.reason}). Ask the user to {again}.",
            ) from None
        _store_tokens(credentials.home, grant, connection, tokens)
    return tokens.access_token


def granted_scopes(credentials: Credentials, connection: str) -> tuple[str, ...]:
    """The OAuth scopes that an account's sign-in requested or was granted. Empty if signed out."""
    kept = credentials.grant and SecretStore(credentials.home).get(credentials.grant, connection)
    if not kept:
        return ()
    tokens = Tokens.model_validate_json(kept)
    return (*tokens.requested_scopes, *tokens.scopes)


def save_grant(home: Home, grant: GrantName, connection: str, tokens: Tokens) -> None:
    """Store the tokens from a new sign-in."""
    with _grant_lock(home, grant):
        _store_tokens(home, grant, connection, tokens)
    # The new tokens may be another account's, so stop whatever uses the old ones.
    programs.revoke_secret(home, grant, connection)


def revoke_grant(home: Home, grant: GrantName, connection: str) -> bool:
    """Delete an account's OAuth tokens, and return whether the server revoked them too."""
    secrets, is_revoked = SecretStore(home), False
    with _grant_lock(home, grant):
        with suppress(OAuthError, CarnetError, ValueError):
            tokens = Tokens.model_validate_json(secrets.get(grant, connection) or "")
            is_revoked = run_step(partial(STEPS.revoke, _context_of(tokens), tokens))
        secrets.remove(grant, connection)
    programs.revoke_secret(home, grant, connection)
    return is_revoked


def step_context(url: str, **settings: Any) -> StepContext:
    """The settings that the MCP SDK's OAuth steps need for the server at `url`."""
    return StepContext(
        server_url=url,
        settings=ServerSettings(**settings),
        client_name="Carnet",
        http_client_factory=partial(async_client_for, url),
    )


def run_step(work: Callable[[], Awaitable[T]]) -> T:
    """Run an async OAuth step in its own thread, since the caller may be in an event loop."""

    async def run() -> T:
        return await work()

    try:
        return run_with_deadline(_STEP_SECONDS, lambda _: asyncio.run(run()))
    except TimeoutError:
        raise OAuthUnavailableError("The authorization server took too long") from None


def _context_of(tokens: Tokens) -> StepContext:
    return step_context(tokens.authorization_server.token_endpoint)


def _store_tokens(home: Home, grant: GrantName, connection: str, tokens: Tokens) -> None:
    # Whatever else came with the tokens, such as an identity token, is not needed.
    SecretStore(home).set(grant, connection, tokens.model_dump_json(exclude={"extra"}))


@contextmanager
def _grant_lock(home: Home, grant: GrantName) -> Iterator[None]:
    with disk_errors():
        home.create()
        with Lock(home.state / f"grant-{grant.owner}.lock").held():
            yield
