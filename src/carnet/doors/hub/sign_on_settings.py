"""The `[sign_on]` table of a hub's `config.toml`: its provider, and whom that may let in."""

import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from carnet.domain.capability import checked_origin
from carnet.domain.layout import PERSONAL
from carnet.doors.hub.access import ROLES
from carnet.errors import CarnetError
from carnet.storage.config import VAULT_NAME, Settings

_KEYS = (
    *("issuer", "client_id", "name", "domains", "scopes", "groups_claim", "verified_claim"),
    *("guests", "days", "teams"),
)
# The provider tells the hub nothing when someone leaves, so this is how long they keep access.
_DAYS = 7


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
    """For how long after a sign-on the person's tokens work."""
    teams: dict[str, dict[str, list[str]]]
    """For each team and role, the groups that give it."""

    @classmethod
    def read(cls, settings: Settings) -> "SignOn | None":
        if (table := settings.get("sign_on", dict)) is None:
            return None
        # A misspelt restriction would silently restrict nothing.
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
            teams=_teams(settings),
        )

    def allows(self, email: str) -> bool:
        name, _, domain = email.rpartition("@")
        # Not lower(), which turns the Kelvin sign into a k.
        return bool(name) and (
            "*" in self.domains or domain.encode().lower().decode() in self.domains
        )

    def roles_of(self, groups: Collection[str]) -> dict[str, str]:
        """By team, the highest that these groups give."""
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
