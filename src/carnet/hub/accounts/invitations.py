"""Invitations to a team: each works once, for seven days."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from carnet.errors import CarnetError
from carnet.hub.access import (
    ACCOUNT,
    MACHINE,
    ROLES,
    Access,
    User,
    VaultAccess,
    checked_role,
    hashed,
    short_name,
)
from carnet.hub.accounts import audit, schema, teams, tokens, users
from carnet.hub.accounts.schema import identities, invitations, vaults
from carnet.hub.hub import Hub
from carnet.text.ids import is_id, new_id
from carnet.text.plain import checked_label

LIFE_SECONDS = 7 * 86400
MOST_OPEN = 200


@dataclass(frozen=True)
class Acceptance:
    user: User
    team: VaultAccess
    is_used: bool = True
    """False if the user had the role already, so that the invitation is left for someone else."""
    token: str | None = None
    """The account token, if accepting the invitation created a new user."""
    machine_token: str | None = None


@dataclass(frozen=True)
class Invitation:
    team: VaultAccess
    """The team, and the role that is offered in it."""
    inviter: User

    def membership(self, access: Access | None) -> VaultAccess | None:
        """The caller's access to the team, if they are a member."""
        return access.vaults.get(self.team.name) if access else None

    def promotes(self, role: str) -> bool:
        return ROLES.index(self.team.role) > ROLES.index(role)


def create(hub: Hub, access: Access, team: str, role: str, digits: str = "") -> tuple[str, float]:
    """Create an invitation, and return its code and expiry time."""
    vault, role = access.owned(access.team(team)), checked_role(role)
    code, expires = digits[:40] or secrets.token_hex(20), time.time() + LIFE_SECONDS
    row = {"id": new_id(), "hash": hashed(code), "vault_id": vault.id, "user_id": access.user.id}
    is_full = len(still_open(hub, access, team)) >= MOST_OPEN

    def make(connection: Connection) -> None:
        if is_full:
            raise CarnetError("invalid", f"{MOST_OPEN} invitations are open. Withdraw one first.")
        connection.execute(
            insert(invitations),
            row | {"role": role, "expires": expires, "parent_id": access.credential_id},
        )
        audit.record(connection, access, vault.id, "invite", role)

    tokens.make_once(hub.database, invitations, code, make)
    return code, expires


def still_open(hub: Hub, access: Access, team: str) -> Sequence[Any]:
    vault = access.owned(access.team(team))
    found = select(invitations.c.id, invitations.c.role, invitations.c.expires).where(
        invitations.c.vault_id == vault.id, invitations.c.expires > time.time()
    )
    with hub.database.reading() as connection:
        return connection.execute(found.order_by(invitations.c.expires)).all()


def withdraw(hub: Hub, access: Access, team: str, id: str) -> None:
    vault = access.owned(access.team(team))
    chosen = invitations.c.vault_id == vault.id, invitations.c.id == (id if is_id(id) else "")
    with hub.database.writing() as connection:
        if not connection.execute(delete(invitations).where(*chosen)).rowcount:
            raise CarnetError("not_found", "There is no such invitation. It may have been used.")
        audit.record(connection, access, vault.id, "withdraw invitation")


def find(hub: Hub, code: str) -> Invitation:
    """Return what an open invitation offers, without using it up."""
    offered = select(invitations.c.vault_id, vaults.c.team, invitations.c.role, schema.users)
    offered = offered.select_from(invitations.join(vaults).join(schema.users))
    with hub.database.reading() as connection:
        if not (row := connection.execute(offered.where(_is_open(code))).first()):
            raise _spent()
    team = VaultAccess(row.vault_id, row.team, row.role)
    return Invitation(team, User(row.id, row.name, row.display))


def refuse_own(hub: Hub, code: str, login: str) -> None:
    """Raise if a machine's login name is the inviter's, who would get a second account."""
    invitation = find(hub, code)
    if (name := invitation.inviter.name) == short_name(login, "user"):
        raise CarnetError(
            "exists",
            f"This invitation to {invitation.team.name} is from {name}, your login name, so it was "
            "not used. If it is yours, send it on, and give `carnet join` the hub's own URL to "
            "sync this machine. If not, choose a name with --name.",
        )


def redeem(
    hub: Hub,
    code: str,
    access: Access | None,
    display: str,
    machine: str | None = None,
    secret: str = "",
) -> Acceptance:
    """Accept an invitation to a team, as the user of `access` or else as a new user.

    A new user gets an account token, and also a machine token if `machine` names one. A member who
    would gain nothing does not use the invitation up.
    """
    invitation = find(hub, code)
    if access:
        if (held := invitation.membership(access)) and not invitation.promotes(held.role):
            return Acceptance(access.user, held, is_used=False)
        access.needs_account()
    if not access and hub.settings.sign_on and not hub.settings.sign_on.guests:
        raise CarnetError(
            "forbidden",
            "This hub makes accounts only by single sign-on. Open the invitation's link in a "
            "browser, and then make a token for this machine on the Tokens page.",
        )
    machine = machine and checked_label(machine, "machine's name")[:60]
    with hub.database.locked(["users"]), hub.database.writing() as connection:
        taken = delete(invitations).where(_is_open(code)).returning(invitations)
        if not (spent := connection.execute(taken).first()):
            raise _spent()
        signed_on = select(identities.c.signed_on).where(identities.c.user_id == spent.user_id)
        if hub.settings.sign_on and hub.settings.sign_on.has_lapsed(connection.scalar(signed_on)):
            raise CarnetError("forbidden", "Whoever invited you has to sign in again first.")
        user = access.user if access else users.add(hub, connection, display)
        _give_role(connection, access or Access(user, {}, ACCOUNT), invitation)
        if access:
            return Acceptance(user, invitation.team)
        issue = partial(tokens.issue, connection, user.id, made_by="an invitation")
        token = issue("account", ACCOUNT, secret)
        second = issue(machine, MACHINE) if machine else None
    return Acceptance(user, invitation.team, token=token, machine_token=second)


def _is_open(code: str) -> ColumnElement[bool]:
    is_known = invitations.c.hash == hashed(code.strip().lower())
    return is_known & (invitations.c.expires > time.time())


def _spent() -> CarnetError:
    return CarnetError("spent", "That invitation is used or has expired. Ask for a new one.")


def _give_role(connection: Connection, access: Access, invitation: Invitation) -> None:
    """Add the user to a team, or promote a member if the invitation's role is higher."""
    user, team = access.user, invitation.team
    held = next((m for m in teams.members_of(connection, team) if m.user == user), None)
    if not held:
        teams.add_member(connection, team.id, user.id, team.role)
    elif invitation.promotes(held.role):
        teams.set_membership(connection, team.id, user.id, team.role, group_role=held.group_role)
    else:
        return
    audit.record(connection, access, team.id, "join", team.role)
