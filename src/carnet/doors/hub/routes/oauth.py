"""OAuth 2.1 for hosted assistants. The SDK checks the protocol; this keeps its records."""

from collections.abc import Callable
from typing import Any, TypeVar

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.server.auth.routes import create_auth_routes, create_protected_resource_routes
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import AnyUrl
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route

from carnet.domain.capability import is_loopback
from carnet.domain.text import masked, one_line, printable
from carnet.doors.hub.accounts import grants
from carnet.doors.hub.accounts.database import Database

T = TypeVar("T")

_MOST_BYTES = 8 * 1024
_RUN_BY_BROWSERS = ("javascript", "data", "vbscript", "file", "blob", "about")


def routes(database: Database, url: str) -> list[Route]:
    """None for a hub on plain HTTP, where OAuth 2.1 is not allowed and only bearer tokens work."""
    if not _is_safe(AnyUrl(url)):
        return []
    addresses = {"issuer_url": url, "resource_server_url": f"{url}/mcp"}
    # For its URLs, which unlike a bare pydantic one gain no slash.
    auth = AuthSettings.model_validate(addresses | {"validate_token_resource": False})
    assert auth.resource_server_url
    return [
        *create_auth_routes(
            Provider(database, url),
            auth.issuer_url,
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        ),
        *create_protected_resource_routes(auth.resource_server_url, [auth.issuer_url]),
    ]


def name_of(registration: dict[str, Any]) -> str:
    name = printable(one_line(str(registration.get("client_name") or "")))
    return masked(name)[:60] or "assistant"


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """There are no scopes: the user chooses a token's limits on the consent page."""

    def __init__(self, database: Database, url: str) -> None:
        self._database = database
        self._url = url

    async def get_client(self, client_id: str) -> Client | None:
        found = await self._ask(grants.registration, client_id)
        return Client.model_validate(found) if found else None

    async def register_client(self, client_info: Client) -> None:
        if not all(map(_is_safe, client_info.redirect_uris or ())):
            raise RegistrationError("invalid_redirect_uri", "Use https, or a loopback address.")
        if len(client_info.model_dump_json()) > _MOST_BYTES:
            raise RegistrationError("invalid_client_metadata", "It is over 8 KB.")
        await self._ask(grants.register, client_info.client_id, client_info.model_dump(mode="json"))

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        ours = (f"{self._url}/mcp", self._url)
        if params.resource and params.resource.rstrip("/").lower() not in ours:
            raise AuthorizeError("invalid_target", f"This hub gives tokens only for {ours[0]}.")
        if len(params.model_dump_json()) > _MOST_BYTES:
            raise AuthorizeError("invalid_request", "It is over 8 KB.")
        ticket = await self._ask(grants.ask, client.client_id, params.model_dump(mode="json"))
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
        return _issued(await self._ask(grants.exchange, authorization_code.code, name))

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        holder = await self._ask(grants.holder, refresh_token, refresh=True)
        scopes = (client.scope or "").split()
        return (
            RefreshToken(token=refresh_token, client_id=holder, scopes=scopes) if holder else None
        )

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return _issued(await self._ask(grants.renew, refresh_token.token))

    async def load_access_token(self, token: str) -> AccessToken | None:
        holder = await self._ask(grants.holder, token, refresh=False)
        return AccessToken(token=token, client_id=holder, scopes=[]) if holder else None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await self._ask(grants.revoke, token.token)

    async def _ask(self, query: Callable[..., T], *arguments: Any, **options: Any) -> T:
        return await run_in_threadpool(query, self._database, *arguments, **options)


def _issued(pair: tuple[str, str] | None) -> OAuthToken:
    if not pair:
        raise TokenError("invalid_grant", "It has been used already.")
    return OAuthToken(access_token=pair[0], refresh_token=pair[1], expires_in=grants.TOKEN_SECONDS)


def _is_safe(url: AnyUrl) -> bool:
    """An editor may have a scheme of its own."""
    if url.scheme == "http":
        return is_loopback((url.host or "").strip("[]"))
    return url.scheme not in _RUN_BY_BROWSERS
