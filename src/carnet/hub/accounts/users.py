"""Making and removing users. Each has a personal vault for as long as they exist."""

import secrets
import time

from sqlalchemy import Connection, delete, insert, select

from carnet.errors import CarnetError
from carnet.hub.access import ACCOUNT, Access, User, short_name
from carnet.hub.accounts import audit, schema, teams, tokens
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import identities, members, users
from carnet.hub.hub import Hub
from carnet.model.layout import PERSONAL
from carnet.text.ids import new_id
from carnet.text.plain import checked_label, folded


def add(hub: Hub, connection: Connection, display: str) -> User:
    """Add a user and their personal vault. The caller holds the `users` lock."""
    display = checked_label(display, "name")[:60]
    name = plain = short_name(display, "user")
    while connection.scalar(select(users.c.id).where(users.c.name == name)):
        name = f"{plain}-{secrets.token_hex(2)}"
    user = User(new_id(), name, display)
    connection.execute(insert(users), vars(user) | {"created": time.time()})
    teams.add_member(connection, teams.add_vault(hub, connection, None), user.id, "owner")
    return user


def create(hub: Hub, display: str, made_by: str) -> tuple[User, str]:
    """Create a user, and return them with their account token. `made_by` names the command."""
    with hub.database.locked(["users"]), hub.database.writing() as connection:
        user = add(hub, connection, display)
        return user, tokens.issue(connection, user.id, "account", ACCOUNT, made_by=made_by)


def everyone(hub: Hub) -> list[Access]:
    with hub.database.reading() as connection:
        ids = connection.scalars(select(users.c.id).order_by(users.c.created)).all()
    return list(filter(None, (tokens.access_of(hub.database, id, ACCOUNT) for id in ids)))


def ids_by_name(database: Database) -> dict[str, str]:
    with database.reading() as connection:
        return {row.name: row.id for row in connection.execute(select(users.c.name, users.c.id))}


def emails(database: Database) -> dict[str, str]:
    """The email address of each single sign-on user, by user id."""
    with database.reading() as connection:
        return {row.user_id: row.email for row in connection.execute(select(identities))}


def named(hub: Hub, name: str) -> Access:
    """Find a user by name, id or sign-on email, and return their full access."""
    addresses = emails(hub.database)
    found = [
        access
        for access in everyone(hub)
        if folded(name)
        in (
            access.user.name,
            access.user.id,
            folded(addresses.get(access.user.id, access.user.name)),
        )
    ]
    if len(found) > 1:
        names = ", ".join(access.user.name for access in found)
        raise CarnetError("invalid", f"That could be any of {names}. Give one of those names.")
    if found:
        return found[0]
    raise CarnetError("not_found", "There is no such user. See `carnet hub users`.")


def remove(hub: Hub, access: Access) -> None:
    """Delete a user and their personal vault.

    Their memories in teams stay, so their name stays reserved.
    """
    personal = access.vaults[PERSONAL]
    with hub.database.writing() as connection:
        for vault in access.vaults.values():
            if vault is not personal:
                # An owner by group may go: the group's next member to sign on will own the team.
                member = teams.member(connection, vault, access.user.id)
                if not (member.role == member.group_role and hub.settings.sign_on):
                    teams.keep_an_owner(connection, vault, access.user.id)
                audit.record(connection, access, vault.id, "leave")
        teams.drop_vault(connection, personal.id)
        for table in (members, schema.tokens, schema.invitations, schema.grants, identities):
            connection.execute(delete(table).where(table.c.user_id == access.user.id))
        if not connection.scalar(select(members.c.user_id).limit(1)):
            raise CarnetError("invalid", "That is the hub's only user. Delete its folder instead.")
    hub.remove_vault(personal.id)
