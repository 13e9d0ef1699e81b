"""A hub's settings: the `[hub]` and `[sign_on]` tables of its shared `config.toml`."""

import ipaddress
import os
import re
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit

from carnet.errors import CarnetError
from carnet.hub.access import ROLES
from carnet.model.capability import checked_origin, origin_of
from carnet.model.layout import PERSONAL
from carnet.store.config import VAULT_NAME, Config, Home, Settings, replace_file
from carnet.text.plain import decode

_KEYS = (
    *("issuer", "client_id", "name", "domains", "scopes", "groups_claim", "verified_claim"),
    *("guests", "days", "recheck_minutes", "teams"),
)
_DAYS = 7
_RECHECK_MINUTES = 15

_MEGABYTE = 1024 * 1024


@dataclass(frozen=True)
class SignOn:
    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    name: str
    domains: list[str]
    scopes: list[str]
    groups_claim: str
    verified_claim: str
    guests: bool
    """Whether an invitation can make an account for someone who has not signed on."""
    days: int
    """The number of days that a user's tokens work after a sign-on."""
    recheck_minutes: int
    """How often the provider is asked again about each user, by refresh token. 0 is never."""
    teams: dict[str, dict[str, list[str]]]
    """For each team and each role in it, the provider's groups whose members get that role."""

    @classmethod
    def read(cls, settings: Settings) -> "SignOn | None":
        if (table := settings.get("sign_on", dict)) is None:
            return None
        # Reject unknown keys, since a misspelt restriction would silently restrict nothing.
        if unknown := [key for key in table if key.lower().replace("-", "_") not in _KEYS]:
            raise settings.error(f"has sign_on.{unknown[0]}, which is none of {', '.join(_KEYS)}")

        def text(name: str, default: str = "") -> str:
            if not (value := settings.get(f"sign_on.{name}", str) or default):
                raise settings.error(f"needs sign_on.{name}")
            return str(value)

        def texts(name: str) -> list[str]:
            return _texts(settings, name, settings.get(f"sign_on.{name}", list) or [])

        issuer, days = text("issuer"), settings.get("sign_on.days", int)
        try:
            checked_origin(issuer, "It")
        except CarnetError as error:
            raise settings.error("needs an https URL for sign_on.issuer") from error
        if not texts("domains"):
            raise settings.error('needs sign_on.domains, such as ["example.com"], or ["*"] for any')
        if days is not None and days < 1:
            raise settings.error("needs at least 1 for sign_on.days")
        minutes = settings.get("sign_on.recheck_minutes", int)
        if minutes is not None and minutes < 0:
            raise settings.error("needs at least 0 for sign_on.recheck_minutes")
        return cls(
            issuer=issuer,
            client_id=text("client_id"),
            client_secret=os.environ.get("CARNET_HUB_CLIENT_SECRET") or None,
            name=text("name", "single sign-on"),
            domains=[domain.lower().removeprefix("@") for domain in texts("domains")],
            scopes=list(dict.fromkeys(["openid", "email", "profile", *texts("scopes")])),
            groups_claim=text("groups_claim", "groups"),
            verified_claim=text("verified_claim", "email_verified"),
            guests=settings.get("sign_on.guests", bool) is not False,
            days=days or _DAYS,
            recheck_minutes=_RECHECK_MINUTES if minutes is None else minutes,
            teams=_teams(settings),
        )

    def allows(self, email: str) -> bool:
        name, _, domain = email.rpartition("@")
        # Lower-case only ASCII: str.lower() turns the Kelvin sign into a k.
        return bool(name) and (
            "*" in self.domains or domain.encode().lower().decode() in self.domains
        )

    def roles_of(self, groups: Collection[str]) -> dict[str, str]:
        """Return, by team, the highest role that membership of these sign-on groups gives."""
        return {
            team: role
            for team, giving in self.teams.items()
            for role in ROLES
            if any(group in groups for group in giving.get(role, ()))
        }

    def has_lapsed(self, signed_on: float | None) -> bool:
        return bool(signed_on and signed_on < time.time() - self.days * 86400)


def _teams(settings: Settings) -> dict[str, dict[str, list[str]]]:
    teams = {}
    for team, giving in (settings.get("sign_on.teams", dict) or {}).items():
        if not re.fullmatch(VAULT_NAME, team) or team == PERSONAL:
            raise settings.error(f"has {team!r} in sign_on.teams, which cannot be a team's name")
        if not isinstance(giving, dict) or giving.keys() - set(ROLES):
            raise settings.error(
                f"needs groups by role ({', '.join(ROLES)}) for sign_on.teams.{team}, "
                'as in { writer = ["engineering"] }'
            )
        teams[team] = {r: _texts(settings, f"teams.{team}.{r}", giving[r]) for r in giving}
    return teams


def _texts(settings: Settings, key: str, value: object) -> list[str]:
    if not isinstance(value, list) or not all(type(item) is str and item for item in value):
        raise settings.error(f"needs a list of quoted names for sign_on.{key}")
    return value


@dataclass(frozen=True)
class HubSettings:
    root: Path
    core: Config
    """The model and policy settings, in the same format as a home's."""
    database: str
    url: str | None
    requests_per_minute: int
    push_bytes: int
    vault_bytes: int
    private_origins: frozenset[str]
    public_packets: bool
    sign_on: SignOn | None

    @classmethod
    def read(cls, root: Path) -> "HubSettings":
        home = Home(root)
        settings = Settings.read(home.config_file)

        def number(name: str, default: int) -> int:
            value = settings.get(f"hub.{name}", int)
            if value is not None and value < 1:
                raise settings.error(f"needs at least 1 for hub.{name}")
            return int(value or default)

        url = settings.get("hub.url", str)
        return cls(
            root=home.root,
            # All replicas use one machine name, so that each sees the same memories.
            core=replace(home.config(), machine="hub"),
            database=os.environ.get("CARNET_HUB_DATABASE")
            or settings.get("hub.database", str)
            or f"sqlite:///{home.root / 'hub.sqlite'}",
            url=url and checked_base(url),
            requests_per_minute=number("requests_per_minute", 6000),
            push_bytes=number("push_megabytes", 100) * _MEGABYTE,
            vault_bytes=number("vault_megabytes", 1000) * _MEGABYTE,
            private_origins=frozenset(map(str, settings.get("hub.private_origins", list) or ())),
            public_packets=settings.get("hub.public_packets", bool) is not False,
            sign_on=SignOn.read(settings),
        )

    def check_destination(self, origin: str) -> None:
        """Raise if an origin resolves to a private address and is not in `private_origins`.

        DNS rebinding after this check is stopped by TLS certificate validation.
        """
        if origin not in map(origin_of, self.private_origins) and _is_private(origin):
            raise CarnetError(
                "forbidden",
                f"{origin} is not on the public internet, so nothing was sent. Whoever runs the "
                "hub can list it under private_origins.",
            )


def _is_private(origin: str) -> bool:
    # A name that does not resolve counts as private.
    with suppress(OSError, ValueError):
        found = socket.getaddrinfo(urlsplit(origin).hostname, None)
        return not all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
    return True


def with_values(config: bytes, **values: str | None) -> bytes:
    """Return a `config.toml` with these `[hub]` values set. A value of None removes its key."""
    document = tomlkit.parse(decode(config))
    table = document.setdefault(next((k for k in document if k.lower() == "hub"), "hub"), {})
    for name in [name for name in table if name.lower() in values]:
        del table[name]
    table.update({name: value for name, value in values.items() if value})
    return tomlkit.dumps(document).encode()


def configure(root: Path, **values: str | None) -> None:
    """Create a hub's folder, and save the non-empty values in its `config.toml`."""
    database, overriding = values.get("database"), os.environ.get("CARNET_HUB_DATABASE")
    if database and overriding and database != overriding:
        raise CarnetError(
            "invalid", "CARNET_HUB_DATABASE names another database than --database. Give only one."
        )
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = root / "config.toml"
    # Read the file first, for an error that names it if it is not valid TOML.
    Settings.read(file)
    given = {name: value for name, value in values.items() if value}
    replace_file(file, with_values(file.read_bytes() if file.exists() else b"", **given))


def checked_base(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+", base := url.strip().rstrip("/").lower(), re.A):
        raise CarnetError("invalid", "A hub's URL has no path, as in https://hub.example.com.")
    return base
