"""A capability's credentials: stored secrets, or OAuth tokens that one caller refreshes for all."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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

from carnet.broker.approvals import Declared
from carnet.broker.secret_store import DEFAULT_CONNECTION, GrantName, SecretStore
from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import Upstream
from carnet.store import programs
from carnet.store.config import Home
from carnet.store.locks import Lock
from carnet.store.programs import Lease
from carnet.system.http import async_client_for, within

T = TypeVar("T")

STEPS = OAuthSteps()

_STEP_SECONDS = 100.0


@dataclass(frozen=True)
class Credentials:
    """The names of a capability's secrets and OAuth grant. Reading them needs no open store."""

    home: Home
    name: str
    """The capability's name."""
    secrets: tuple[str, ...]
    grant: GrantName | None = None

    @classmethod
    def of(cls, home: Home, found: Declared | Upstream) -> "Credentials":
        if isinstance(found, Upstream):
            names = _once(found.target.secrets.values())
            return cls(home, found.name, names, grant_of(found) if found.uses_oauth else None)
        if found.program:
            return cls(home, found.name, _once(found.program.secrets.values()))
        auth = found.capability.auth
        if auth and auth.oauth:
            return cls(home, found.name, (), grant_of(found))
        return cls(home, found.name, (auth.secret,) if auth else ())

    @property
    def _names(self) -> list[str]:
        return [*self.secrets, *filter(None, [self.grant])]

    def connections(self) -> list[str]:
        """The connections that have every secret and grant that the capability needs."""
        places = SecretStore(self.home).places() if self._names else {}
        accounts = _once(account for name, account in places if name in self._names)
        return [own for own in accounts if all((name, own) in places for name in self._names)]

    def lacking(self) -> str | None:
        """The command that supplies a missing credential, or None if the capability is usable."""
        if not self._names or self.connections():
            return None
        places = SecretStore(self.home).places()
        name = next(name for name in self._names if (name, DEFAULT_CONNECTION) not in places)
        return self.command_for(name, DEFAULT_CONNECTION)

    def chosen(self, connection: str | None) -> str:
        accounts = self.connections()
        if not connection and len(accounts) > 1 and DEFAULT_CONNECTION not in accounts:
            raise CarnetError("ambiguous", f"Name one of its connections: {', '.join(accounts)}.")
        if connection and not self._names and connection.lower() != DEFAULT_CONNECTION:
            raise CarnetError("not_found", "It uses no secret, so it has no connections.")
        if connection and accounts and connection.lower() not in accounts:
            listed = ", ".join(accounts)
            raise CarnetError("not_found", f"It has no such connection. It has: {listed}.")
        return (connection or "").lower() or (
            accounts[0] if len(accounts) == 1 else DEFAULT_CONNECTION
        )

    def value(self, name: str, connection: str) -> str:
        if not (value := SecretStore(self.home).get(name, connection)):
            remedy = self.home.remedy(self.command_for(name, connection))
            raise CarnetError("needs_secret", f"Ask the user to {remedy}.")
        return value

    def values(self, connection: str) -> dict[str, str]:
        return {name: self.value(name, connection) for name in self.secrets}

    def lease(self, capability: str, connection: str) -> Lease:
        return Lease(self.home, capability, self._names, connection)

    def command_for(self, name: str, connection: str) -> str:
        flag = "" if connection == DEFAULT_CONNECTION else f" --connection {connection}"
        return (f"connect {self.name}" if name == self.grant else f"secret set {name}") + flag


def grant_of(found: Declared | Upstream) -> GrantName:
    """The grant's name, tied to the tokens' destination so that an edit cannot redirect them."""
    if isinstance(found, Upstream):
        return GrantName.of(found.name, found.target.url)
    auth = found.capability.auth
    issued_by = f"{auth.oauth.token_url} {auth.oauth.client_id}" if auth and auth.oauth else ""
    return GrantName.of(found.key, f"{found.capability.origin} {issued_by}")


def _once(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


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
