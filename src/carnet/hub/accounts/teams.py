"""Teams and their members. A team always has an owner, unless sign-on groups remove the last."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from carnet.errors import CarnetError
from carnet.hub.access import ROLES, Access, User, VaultAccess, checked_role
from carnet.hub.accounts import audit
from carnet.hub.accounts.schema import events, invitations, members, users, vaults
from carnet.hub.hub import Hub, note_erasure
from carnet.model.layout import PERSONAL
from carnet.store.config import VAULT_NAME
from carnet.text.ids import new_id
from carnet.text.plain import folded

MOST_OWNED = 50


@dataclass(frozen=True)
class Member:
    user: User
    role: str
    joined: float
    group_role: str | None
    """The role that single sign-on groups give, if any. Leaving the groups ends the membership."""


def create(hub: Hub, access: Access, name: str) -> VaultAccess:
    access.needs_account()
    if not re.fullmatch(VAULT_NAME, name := name.strip()) or name == PERSONAL:
        raise CarnetError(
            "invalid",
            "A team's name is up to 40 small letters, digits, - and _, and not 'personal'.",
        )
    if sum(vault.role == "owner" for vault in access.vaults.values()) > MOST_OWNED:
        raise CarnetError("invalid", f"You own {MOST_OWNED} teams. Delete one first.")
    # Names in `sign_on.teams` are reserved, or their taker would own the team that a group joins.
    if hub.settings.sign_on and name in hub.settings.sign_on.teams:
        raise _taken(name)
    try:
        with hub.database.writing() as connection:
            id = add_vault(hub, connection, name)
            add_member(connection, id, access.user.id, "owner")
            audit.record(connection, access, id, "new team", name)
    except IntegrityError:
        raise _taken(name) from None
    return VaultAccess(id, name, "owner")


def remove(hub: Hub, access: Access, name: str) -> None:
    """Delete a team with its vault, secrets and audit log."""
    vault = access.owned(access.team(name))
    with hub.database.writing() as connection:
        drop_vault(connection, vault.id)
        audit.record(connection, access, access.vaults[PERSONAL].id, "delete team", vault.name)
    hub.remove_vault(vault.id)


def members_of(connection: Connection, vault: VaultAccess) -> list[Member]:
    """A vault's members, in the order in which they joined."""
    joined = select(users, members.c.role, members.c.joined, members.c.group_role).join(members)
    rows = connection.execute(joined.where(members.c.vault_id == vault.id).order_by("joined"))
    return [
        Member(User(row.id, row.name, row.display), row.role, row.joined, row.group_role)
        for row in rows
    ]


def member(connection: Connection, vault: VaultAccess, who: str) -> Member:
    """Find a vault's member by id, or else by name."""
    known = members_of(connection, vault)
    found = [m for m in known if m.user.id == who] or [
        m for m in known if m.user.name == folded(who)
    ]
    if not found:
        raise CarnetError("not_found", f"{vault.name} has no such member.")
    return found[0]


def set_roles(hub: Hub, access: Access, name: str, roles: Mapping[str, str]) -> None:
    """Change several members' roles in one transaction."""
    vault = access.owned(access.team(name))
    checked = {who: checked_role(role) for who, role in roles.items()}
    with hub.database.writing() as connection:
        # New owners first, so that the only owner can hand a team over in one step.
        for who in sorted(checked, key=lambda who: checked[who] != "owner"):
            _change(hub, connection, access, vault, who, checked[who])


def remove_member(hub: Hub, access: Access, name: str, who: str) -> None:
    vault = access.owned(access.team(name))
    with hub.database.writing() as connection:
        _change(hub, connection, access, vault, who, None)


def leave(hub: Hub, access: Access, name: str) -> None:
    vault = access.team(name)
    access.needs_account()
    with hub.database.writing() as connection:
        _change(hub, connection, access, vault, access.user.id, None)


def leave_groups(connection: Connection, access: Access) -> None:
    """Remove a user from every team that they are in through a single sign-on group."""
    theirs = members.c.user_id == access.user.id, members.c.group_role.is_not(None)
    for id in connection.scalars(select(members.c.vault_id).where(*theirs)).all():
        set_membership(connection, id, access.user.id, None)
        audit.record(connection, access, id, "leave by group", access.user.name)


def add_vault(hub: Hub, connection: Connection, team: str | None) -> str:
    id = new_id()
    connection.execute(insert(vaults), {"id": id, "team": team, "created": time.time()})
    # Create the repository before the commit, so that no replica sees a vault without one.
    hub.repository(id).create(shared=bool(team))
    return id


def drop_vault(connection: Connection, id: str) -> None:
    connection.execute(delete(vaults).where(vaults.c.id == id))
    connection.execute(delete(events).where(events.c.vault_id == id))
    note_erasure(connection)


def add_member(
    connection: Connection, vault_id: str, user_id: str, role: str, *, group_role: str | None = None
) -> None:
    row = {"vault_id": vault_id, "user_id": user_id, "role": role, "joined": time.time()}
    connection.execute(insert(members), row | {"group_role": group_role})


def set_membership(
    connection: Connection,
    vault_id: str,
    user_id: str,
    role: str | None,
    *,
    group_role: str | None = None,
) -> None:
    """Set a member's role. A role of None ends the membership."""
    if role != "owner":
        # Delete their invitations, or a former owner could use one to become an owner again.
        theirs = invitations.c.vault_id == vault_id, invitations.c.user_id == user_id
        connection.execute(delete(invitations).where(*theirs))
    row = members.c.vault_id == vault_id, members.c.user_id == user_id
    if role:
        connection.execute(update(members).where(*row).values(role=role, group_role=group_role))
    else:
        connection.execute(delete(members).where(*row))
        note_erasure(connection)


def keep_an_owner(connection: Connection, vault: VaultAccess, leaving_id: str) -> None:
    # Lock the row, so that two owners cannot leave at the same time.
    connection.execute(select(vaults).where(vaults.c.id == vault.id).with_for_update())
    owners = {m.user.id for m in members_of(connection, vault) if m.role == "owner"}
    if owners == {leaving_id}:
        raise CarnetError(
            "invalid",
            f"That is the only owner of {vault.name}. Make another first, or delete the team.",
        )


def _change(
    hub: Hub, connection: Connection, access: Access, vault: VaultAccess, who: str, role: str | None
) -> None:
    user = (found := member(connection, vault, who)).user
    group_role = found.group_role if hub.settings.sign_on else None
    # An owner can undo a promotion, but cannot take away the role that a group gives.
    if (
        role
        and group_role
        and (found.role == group_role or role in ROLES[: ROLES.index(group_role)])
    ):
        raise CarnetError(
            "invalid", f"The role of {user.name} comes from a group. Change it at the provider."
        )
    if role != "owner":
        keep_an_owner(connection, vault, user.id)
    set_membership(connection, vault.id, user.id, role, group_role=group_role)
    action = f"make {role}" if role else "remove member"
    audit.record(connection, access, vault.id, action, user.name)


def _taken(name: str) -> CarnetError:
    return CarnetError("taken", f"The name {name} is taken. Choose another.")
