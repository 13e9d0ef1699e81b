"""OAuth 2.1 for hosted assistants: the clients that are accepted, and their grants.

The SDK checks the protocol.
"""

import json
import re
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar

import anyio
import httpx2
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.metadata import MetadataHandler
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
    construct_redirect_uri,
)
from mcp.server.auth.routes import (
    build_metadata,
    cors_middleware,
    create_auth_routes,
    create_protected_resource_routes,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp.shared.auth import OAuthClientInformationFull as Client
from pydantic import AnyUrl, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from carnet.errors import CarnetError
from carnet.hub.accounts import grants
from carnet.hub.hub import Hub
from carnet.hub.settings import HubSettings
from carnet.model.capability import checked_endpoint, origin_of
from carnet.system.http import async_client_for
from carnet.system.locality import is_loopback
from carnet.text.plain import masked, one_line, printable
from carnet.web.pages import PageRequest

MOST_BYTES = 8 * 1024
SCOPES = ("memory", "offline_access")
"""The scopes that any client may ask for. The first is the MCP resource's own."""

_MOST_URL_CHARS = 500
_FETCH_SECONDS = 5
_USUALLY_FRESH_SECONDS = 300
_AT_MOST_FRESH_SECONDS = 86400
_RUN_BY_BROWSERS = ("javascript", "data", "vbscript", "file", "blob", "about")
# DNS lookups have their own threads, because anyone can name a host that is slow to resolve.
_LOOKUPS = anyio.CapacityLimiter(4)

T = TypeVar("T")

_READING = ["GET", "OPTIONS"]
_UNKNOWN = (
    "The hub does not know that assistant, or the address that it wants its answer at. Remove the "
    "hub from the assistant, and connect it again."
)


class KnownClient(OAuthClientInformationFull):
    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        others = (scope for scope in (requested_scope or "").split() if scope not in SCOPES)
        return super().validate_scope(" ".join(others))

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """Accept any loopback port, since local programs pick a free one (RFC 8252, 7.3)."""
        registered = map(_without_port, self.redirect_uris or ())
        if redirect_uri and is_local(redirect_uri) and _without_port(redirect_uri) in registered:
            return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


def name_of(registration: dict[str, Any]) -> str:
    name = printable(one_line(str(registration.get("client_name") or "")))
    return masked(name)[:60] or "assistant"


def is_local(url: AnyUrl) -> bool:
    return url.scheme == "http" and is_loopback((url.host or "").strip("[]"))


def is_safe(url: AnyUrl) -> bool:
    """Whether a URL is https, loopback http, or a custom scheme such as an editor's."""
    return is_local(url) or url.scheme not in ("http", *_RUN_BY_BROWSERS)


def is_document(client_id: str) -> bool:
    return "://" in client_id


async def fetch_document(settings: HubSettings, url: str) -> tuple[KnownClient, int]:
    """Fetch a client's metadata document. Return the client, and the seconds to cache it for."""
    if not re.match(r"https://[^/?]+/[^?]", url) or re.search(r"/\.\.?(/|\?|$)", url):
        raise _faulty("must be at an https URL with a path, and no . or .. in it")
    if len(url) > _MOST_URL_CHARS:
        raise _faulty(f"must be at a URL of at most {_MOST_URL_CHARS} characters")
    origin = origin_of(checked_endpoint(url, "A client's id"))
    try:
        with anyio.fail_after(_FETCH_SECONDS):
            await anyio.to_thread.run_sync(
                settings.check_destination, origin, abandon_on_cancel=True, limiter=_LOOKUPS
            )
            data, caching = await _download(url)
    except TimeoutError:
        raise _faulty(f"took over {_FETCH_SECONDS} seconds to fetch") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _faulty(f"could not be fetched ({type(error).__name__})") from error
    return _client_in(data, url), _fresh_seconds(caching)


async def _download(url: str) -> tuple[bytes, str]:
    data, headers = b"", {"Accept": "application/json", "Accept-Encoding": "identity"}
    async with async_client_for(url) as http, http.stream("GET", url, headers=headers) as answer:
        # A redirect is not followed: it could lead to an address that was never checked.
        if answer.status_code != 200:
            raise _faulty(f"could not be fetched (status {answer.status_code})")
        async with aclosing(answer.aiter_raw()) as chunks:
            async for chunk in chunks:
                if len(data := data + chunk) > MOST_BYTES:
                    raise _faulty("is over 8 KB")
    return data, answer.headers.get("cache-control", "").lower()


def _client_in(data: bytes, url: str) -> KnownClient:
    try:
        client = KnownClient.model_validate_json(data)
    except ValidationError as error:
        raise _faulty("is not a client's metadata in JSON") from error
    if client.client_id != url:
        raise _faulty("has a client_id that is not its own URL")
    if not (client.client_name and client.redirect_uris):
        raise _faulty("needs a client_name and redirect_uris")
    if not all(map(is_safe, client.redirect_uris)):
        raise _faulty("has a redirect URI that is neither https nor a loopback address")
    # ChatGPT's document names private_key_jwt as its method, and also lists "none" as supported.
    others = json.loads(data).get("token_endpoint_auth_methods_supported")
    methods = [
        client.token_endpoint_auth_method or "none",
        *(others if type(others) is list else ()),
    ]
    if client.client_secret or "none" not in methods:
        raise _faulty("must allow the token_endpoint_auth_method none, and hold no secret")
    return client.model_copy(update={"token_endpoint_auth_method": "none"})


def _fresh_seconds(cache_control: str) -> int:
    if re.search(r"no-store|no-cache", cache_control):
        return 0
    given = re.search(r"\bmax-age=(\d{1,12})", cache_control)
    return min(int(given[1]) if given else _USUALLY_FRESH_SECONDS, _AT_MOST_FRESH_SECONDS)


def _without_port(url: AnyUrl) -> tuple[str | None, ...]:
    return (
        url.scheme,
        url.username,
        url.password,
        url.host,
        url.path or "/",
        url.query,
        url.fragment,
    )


def _faulty(what: str) -> CarnetError:
    return CarnetError("invalid", f"The client's metadata document {what}.")


def routes(hub: Hub, url: str) -> list[Route]:
    """Return the OAuth routes, or none if `url` is plain HTTP on a host other than loopback."""
    if not is_safe(AnyUrl(url)):
        return []
    addresses = {"issuer_url": url, "resource_server_url": f"{url}/mcp"}
    # AuthSettings parses the URLs without the trailing slash that pydantic would add.
    auth = AuthSettings.model_validate(addresses | {"validate_token_resource": False})
    assert auth.resource_server_url
    options = None, ClientRegistrationOptions(enabled=True), RevocationOptions(enabled=True)
    metadata = build_metadata(auth.issuer_url, *options)
    metadata.scopes_supported = list(SCOPES)
    metadata.client_id_metadata_document_supported = True
    metadata.authorization_response_iss_parameter_supported = True
    provider = Provider(hub, str(auth.issuer_url))
    describe = cors_middleware(MetadataHandler(metadata).handle, _READING)
    own = [
        Route("/.well-known/oauth-authorization-server", describe, methods=_READING),
        Route("/authorize", provider.answer_authorization, methods=["GET", "POST"]),
    ]
    standard = create_auth_routes(provider, auth.issuer_url, *options)
    return [
        *{route.path: route for route in [*standard, *own]}.values(),
        *create_protected_resource_routes(auth.resource_server_url, [auth.issuer_url], [SCOPES[0]]),
    ]


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """The hub's OAuth provider. Scopes grant nothing: the user sets limits on the consent page."""

    def __init__(self, hub: Hub, url: str) -> None:
        self._hub = hub
        self._url = url

    async def answer_authorization(self, request: Request) -> Response:
        """Handle `/authorize` with the MCP SDK, after refreshing the client's metadata document.

        An error that is redirected to the client gains the `iss` parameter.
        """
        given = await request.form() if request.method == "POST" else request.query_params
        is_browser = "text/html" in request.headers.get("accept", "")
        try:
            await self._refresh_document(str(given.get("client_id", "")))
        except CarnetError as error:
            if is_browser:
                return _turned_away(request, error.message)
            return JSONResponse(
                {"error": "invalid_client", "error_description": error.message}, 400
            )
        response = await AuthorizationHandler(self).handle(request)
        back = response.headers.get("location")
        if not back:
            return _turned_away(request, _UNKNOWN) if is_browser else response
        if not back.startswith(f"{self._url}/consent/"):
            response.headers["location"] = back = construct_redirect_uri(back, iss=self._url)
            # Do not redirect: anyone can register a site, which would make the hub an open
            # redirector (RFC 9700, 4.11.2).
            if is_browser and not is_local(address := AnyUrl(back)):
                why = dict(address.query_params())["error"]
                site = f"{address.scheme}://{address.host or ''}"
                reason = f"The assistant’s request was refused ({why})."
                return _turned_away(request, reason, back=back, site=site)
        return response

    async def get_client(self, client_id: str) -> Client | None:
        """Look up an OAuth client in the database only, so tokens renew while its host is down."""
        found = await self._ask(grants.registration, client_id)
        return KnownClient.model_validate(found) if found else None

    async def register_client(self, client_info: Client) -> None:
        if not all(map(is_safe, client_info.redirect_uris or ())):
            raise RegistrationError("invalid_redirect_uri", "Use https, or a loopback address.")
        if len(client_info.model_dump_json()) > MOST_BYTES:
            raise RegistrationError("invalid_client_metadata", "It is over 8 KB.")
        await self._ask(grants.register, client_info.client_id, client_info.model_dump(mode="json"))

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        ours = (f"{self._url}/mcp", self._url)
        if params.resource and params.resource.rstrip("/").lower() not in ours:
            raise AuthorizeError("invalid_target", f"This hub gives tokens only for {ours[0]}.")
        if len(params.model_dump_json()) > MOST_BYTES:
            raise AuthorizeError("invalid_request", "It is over 8 KB.")
        request = params.model_dump(mode="json") | {"iss": self._url}
        ticket = await self._ask(grants.store_request, client.client_id, request)
        return f"{self._url}/consent/{ticket}"

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        if not (row := await self._ask(grants.granted, authorization_code)):
            return None
        own = {"code": authorization_code, "client_id": row.client_id, "expires_at": row.expires}
        return AuthorizationCode.model_validate(row.request | own | {"scopes": []})

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        name = name_of(client.model_dump())
        return _issued(client, await self._ask(grants.exchange, authorization_code.code, name))

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        holder = await self._ask(grants.client_of, refresh_token, refresh=True)
        scopes = [*(client.scope or "").split(), *SCOPES]
        return (
            RefreshToken(token=refresh_token, client_id=holder, scopes=scopes) if holder else None
        )

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return _issued(client, await self._ask(grants.renew, refresh_token.token))

    async def load_access_token(self, token: str) -> AccessToken | None:
        holder = await self._ask(grants.client_of, token, refresh=False)
        return AccessToken(token=token, client_id=holder, scopes=[]) if holder else None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await self._ask(grants.revoke, token.token)

    async def _refresh_document(self, client_id: str) -> None:
        if not is_document(client_id):
            return
        known = await self._ask(grants.registration, client_id)
        if not known or known["fresh_until"] <= time.time():
            client, seconds = await fetch_document(self._hub.settings, client_id)
            kept = client.model_dump(mode="json") | {"fresh_until": time.time() + seconds}
            await self._ask(grants.register, client_id, kept)

    async def _ask(self, query: Callable[..., T], *arguments: Any, **options: Any) -> T:
        return await run_in_threadpool(query, self._hub.database, *arguments, **options)


def _turned_away(request: Request, reason: str, **link: str) -> Response:
    asked = PageRequest(request, request.query_params)
    return asked.show("turned_away", 400, reason=reason, **link)


def _issued(client: Client, pair: tuple[str, str] | None) -> OAuthToken:
    if not pair:
        raise TokenError("invalid_grant", "It has been used already.")
    refresh = pair[1] if "refresh_token" in client.grant_types else None
    return OAuthToken(access_token=pair[0], refresh_token=refresh, expires_in=grants.TOKEN_SECONDS)
