"""What one request may do: its user's roles, narrowed by its token's limits."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, slug
from carnet.model.memory import Memory
from carnet.text.plain import folded, masked

ROLES = ("reader", "writer", "owner")
"""The roles in ascending order. Each can do all that the one before it can."""

Kind = Literal["token", "browser", "oauth"]

_NAME_CHARS = 24
# Apostrophes, joiners, Hangul's fillers and variation selectors.
_UNSEEN = "['’\u200c\u200d\u115f\u1160\ufe00-\ufe0f]"


@dataclass(frozen=True)
class User:
    id: str
    name: str
    display: str


@dataclass(frozen=True)
class VaultAccess:
    """One user's access to a vault: its id, the name that they know it by, and their role."""

    id: str
    name: str
    role: str
    created: float = 0

    @property
    def remote(self) -> str:
        """The path of the vault's git URL.

        A team's includes the vault's id, so that a clone never syncs with a new team of that name.
        """
        return (
            f"/git/{self.name}.git" if self.name == PERSONAL else f"/git/{self.name}.{self.id}.git"
        )


@dataclass(frozen=True)
class Limits:
    vaults: list[str] | None = None
    """The ids of the allowed vaults, or None for all. A name could pass to a later team."""
    read_only: bool = False
    invoke: bool = False
    account: bool = False
    """Whether the token can sign in to the dashboard, and manage teams and tokens."""
    push: bool = False
    """Whether the token can `git push`.

    An agent's token cannot, since a push can name the user as its author and skip review.
    """


ACCOUNT = Limits(invoke=True, account=True, push=True)
MACHINE = Limits(invoke=True, push=True)


@dataclass(frozen=True)
class Access:
    user: User
    vaults: dict[str, VaultAccess]
    """The vaults that the token reaches, by name, the personal vault first."""
    limits: Limits
    token_id: str = ""
    token_name: str = ""
    kind: Kind = "token"
    signed_on: float | None = None
    """When the user last signed in through single sign-on, or None if they never have."""
    credential_id: str = ""
    """The id of the request's token, or of the credential that signed its browser in.

    Tokens, invitations and links that the request creates are deleted along with that credential.
    """

    @property
    def person(self) -> str:
        return f"human:{self.user.name}"

    @property
    def agent(self) -> str:
        """The agent's actor name, `user/token`. It has no colon, so it cannot pass for a person."""
        return f"{self.user.name}/{short_name(self.token_name, 'agent')}"

    @property
    def holder(self) -> str:
        """The caller's actor name: the person for an account token, and otherwise the agent."""
        return self.person if self.limits.account else self.agent

    def wrote(self, memory: Memory) -> bool:
        return self.is_author(memory.vault, memory.by or "")

    def is_author(self, vault: str, by: str) -> bool:
        return vault == PERSONAL or by == self.person or by.startswith(f"{self.user.name}/")

    def may_write(self, vault: VaultAccess) -> bool:
        return vault.role != "reader" and not self.limits.read_only

    def names_of(self, ids: list[str]) -> list[str]:
        return [vault.name for vault in self.vaults.values() if vault.id in ids]

    def vault(self, name: str) -> VaultAccess:
        """Find a vault by name. A missing vault and someone else's raise the same error."""
        if vault := self.vaults.get(folded(name)):
            return vault
        raise CarnetError(
            "not_found",
            f"You have no vault or team called {masked(name[:200])[:40]!r} with this token. "
            f"Name one of: {', '.join(self.vaults) or 'none'}.",
        )

    def writable(self, name: str) -> VaultAccess:
        if not self.may_write(vault := self.vault(name)):
            why = "You are a reader of it" if vault.role == "reader" else "This token only reads"
            raise CarnetError("forbidden", f"The vault {vault.name} was not changed. {why}.")
        return vault

    def pushable(self, name: str) -> VaultAccess:
        vault = self.writable(name)
        if not self.limits.push:
            raise CarnetError(
                "forbidden",
                "This token is an agent's, which writes through /mcp and cannot push. "
                "To sync, make a machine's token on the hub's Tokens page.",
            )
        return vault

    def team(self, name: str) -> VaultAccess:
        if (vault := self.vault(name)).name == PERSONAL:
            raise CarnetError("not_found", "The personal vault is not a team.")
        return vault

    def owned(self, vault: VaultAccess) -> VaultAccess:
        if vault.role != "owner":
            raise CarnetError("forbidden", f"Only an owner of {vault.name} can do that.")
        self.needs_account()
        return vault

    def needs_account(self) -> None:
        if not self.limits.account:
            raise CarnetError(
                "forbidden", "That needs your account token, not an agent's or a machine's."
            )


def short_name(text: str, fallback: str) -> str:
    """Make a short name from text in any script: lower-case words and dashes, no Latin accents."""
    kept = ""
    for char in re.sub(_UNSEEN, "", unicodedata.normalize("NFKD", text).casefold()):
        kind = unicodedata.category(char)[0]
        # Keep combining marks after non-ASCII letters: in many scripts they are the vowels.
        if kind != "M" or not kept[-1:].isascii():
            kept += char if kind in "LMN" else " "
    if kept.isascii():
        return slug(kept, fallback, _NAME_CHARS)
    return "-".join(folded(kept).split())[:_NAME_CHARS].rstrip("-")


def checked_role(role: str) -> str:
    # The ltm client's word for those who are not owners is "member".
    if (role := {"member": "writer"}.get(folded(role.strip()), folded(role.strip()))) not in ROLES:
        raise CarnetError("invalid", f"A role is one of: {', '.join(ROLES)}.")
    return role


def hashed(secret: str) -> str:
    """Hash a secret. A fast hash is enough, because every secret here is long and random."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
