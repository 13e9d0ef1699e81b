"""OAuth's tokens: kept with the secrets, and refreshed by one caller however many ask."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    ServerSettings,
    StepContext,
    Tokens,
)

from carnet.errors import CarnetError, disk_errors
from carnet.features.broker.credentials import Credentials
from carnet.features.broker.secret_store import GrantName, SecretStore
from carnet.features.outbound import async_client_for, within
from carnet.storage import leases
from carnet.storage.config import Home
from carnet.storage.locks import Lock

T = TypeVar("T")

STEPS = OAuthSteps()

_STEP_SECONDS = 100.0


def access_token(credentials: Credentials, connection: str, refused: str = "") -> str:
    """`refused` is one that the server has just turned down."""
    grant = credentials.grant
    assert grant

    def kept() -> Tokens:
        return Tokens.model_validate_json(credentials.value(grant, connection))

    def will_do(tokens: Tokens) -> bool:
        is_due = tokens.expires_soon if tokens.refresh_token else tokens.expired
        return not is_due and tokens.access_token != refused

    if will_do(tokens := kept()):
        return tokens.access_token
    # A server that rotates refresh tokens takes a second use of one for theft, and ends the grant.
    with _alone(credentials.home, grant):
        if will_do(tokens := kept()):
            return tokens.access_token
        again = credentials.home.remedy(credentials.command_for(grant, connection))
        try:
            tokens = step(partial(STEPS.refresh, _context_of(tokens), tokens))
        except OAuthUnavailableError as error:
            if not tokens.expired and tokens.access_token != refused:
                return tokens.access_token
            message = f"The sign-in to {credentials.name} could not be renewed now. {error}."
            raise CarnetError("upstream", message) from None
        except OAuthError as error:
            if isinstance(error, AuthorizationRequiredError):
                SecretStore(credentials.home).remove(grant, connection)
                leases.revoke_secret(credentials.home, grant, connection)
            raise CarnetError(
                "needs_secret",
                f"The sign-in to {credentials.name} has expired or was revoked "
                f"({error.error_code or error.reason}). Ask the user to {again}.",
            ) from None
        _save(credentials.home, grant, connection, tokens)
    return tokens.access_token


def keep(home: Home, grant: GrantName, connection: str, tokens: Tokens) -> None:
    with _alone(home, grant):
        _save(home, grant, connection, tokens)
    # It may be another account's now.
    leases.revoke_secret(home, grant, connection)


def end(home: Home, grant: GrantName, connection: str) -> bool:
    """Delete it. Returns whether its server has revoked it too."""
    secrets, is_revoked = SecretStore(home), False
    with _alone(home, grant):
        with suppress(OAuthError, CarnetError, ValueError):
            tokens = Tokens.model_validate_json(secrets.get(grant, connection) or "")
            is_revoked = step(partial(STEPS.revoke, _context_of(tokens), tokens))
        secrets.remove(grant, connection)
    leases.revoke_secret(home, grant, connection)
    return is_revoked


def context(url: str, **settings: Any) -> StepContext:
    return StepContext(
        server_url=url,
        settings=ServerSettings(**settings),
        client_name="Carnet",
        http_client_factory=partial(async_client_for, url),
    )


def step(work: Callable[[], Awaitable[T]]) -> T:
    """In a thread of its own, since the caller may be in an event loop."""

    async def run() -> T:
        return await work()

    try:
        return within(_STEP_SECONDS, lambda _: asyncio.run(run()))
    except TimeoutError:
        raise OAuthUnavailableError("The authorization server took too long") from None


def _context_of(tokens: Tokens) -> StepContext:
    return context(tokens.authorization_server.token_endpoint)


def _save(home: Home, grant: GrantName, connection: str, tokens: Tokens) -> None:
    # What else came with them, such as an identity token, is of no use here.
    SecretStore(home).set(grant, connection, tokens.model_dump_json(exclude={"extra"}))


@contextmanager
def _alone(home: Home, grant: GrantName) -> Iterator[None]:
    with disk_errors():
        home.create()
        with Lock(home.state / f"grant-{grant.owner}.lock").held():
            yield
