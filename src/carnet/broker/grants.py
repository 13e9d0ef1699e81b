"""Keeping, refreshing and revoking OAuth tokens. One caller refreshes them for all.

This is apart from `credentials` because the MCP SDK takes a second to import.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

# First, or two threads that begin with different parts of the SDK can deadlock its import.
import mcp  # noqa: F401
from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    ServerSettings,
    StepContext,
    Tokens,
)

from carnet.broker.credentials import Credentials
from carnet.broker.secret_store import GrantName, SecretStore
from carnet.errors import CarnetError, disk_errors
from carnet.store import programs
from carnet.store.config import Home
from carnet.store.locks import Lock
from carnet.system.http import async_client_for, within

T = TypeVar("T")

STEPS = OAuthSteps()

_STEP_SECONDS = 100.0


def access_token(credentials: Credentials, connection: str, refused: str = "") -> str:
    """An access token, refreshed if it is due or is the one that the server just `refused`."""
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
                programs.revoke_secret(credentials.home, grant, connection)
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
    # The new tokens may be another account's, so stop whatever uses the old ones.
    programs.revoke_secret(home, grant, connection)


def end(home: Home, grant: GrantName, connection: str) -> bool:
    """Delete a grant's tokens, and return whether the server revoked them too."""
    secrets, is_revoked = SecretStore(home), False
    with _alone(home, grant):
        with suppress(OAuthError, CarnetError, ValueError):
            tokens = Tokens.model_validate_json(secrets.get(grant, connection) or "")
            is_revoked = step(partial(STEPS.revoke, _context_of(tokens), tokens))
        secrets.remove(grant, connection)
    programs.revoke_secret(home, grant, connection)
    return is_revoked


def context(url: str, **settings: Any) -> StepContext:
    return StepContext(
        server_url=url,
        settings=ServerSettings(**settings),
        client_name="Carnet",
        http_client_factory=partial(async_client_for, url),
    )


def step(work: Callable[[], Awaitable[T]]) -> T:
    """Run an async OAuth step in its own thread, since the caller may be in an event loop."""

    async def run() -> T:
        return await work()

    try:
        return within(_STEP_SECONDS, lambda _: asyncio.run(run()))
    except TimeoutError:
        raise OAuthUnavailableError("The authorization server took too long") from None


def _context_of(tokens: Tokens) -> StepContext:
    return context(tokens.authorization_server.token_endpoint)


def _save(home: Home, grant: GrantName, connection: str, tokens: Tokens) -> None:
    # Whatever else came with the tokens, such as an identity token, is not needed.
    SecretStore(home).set(grant, connection, tokens.model_dump_json(exclude={"extra"}))


@contextmanager
def _alone(home: Home, grant: GrantName) -> Iterator[None]:
    with disk_errors():
        home.create()
        with Lock(home.state / f"grant-{grant.owner}.lock").held():
            yield
