"""What a capability signs in with, and which of the user's accounts a call uses."""

from collections.abc import Iterable
from dataclasses import dataclass

from carnet.broker.approvals import Declared
from carnet.broker.secret_store import DEFAULT_CONNECTION, GrantName, SecretStore
from carnet.errors import CarnetError
from carnet.model.capability import Upstream
from carnet.store.config import Home
from carnet.store.programs import Lease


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
