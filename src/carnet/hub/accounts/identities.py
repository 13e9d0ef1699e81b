"""The accounts of single sign-on users, and the team memberships that their groups give."""

import time
from dataclasses import replace
from typing import cast

from sqlalchemy import Connection, insert, select, update

from carnet.errors import CarnetError
from carnet.hub.access import ACCOUNT, ROLES, Access, User
from carnet.hub.accounts import audit, teams, tokens, users
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import identities, members, vaults
from carnet.hub.accounts.schema import users as user_rows
from carnet.hub.hub import Hub
from carnet.hub.provider import Identity, current_groups

_LONG_AGO = 1.0
"""A sign-on time that counts as expired under any setting. Zero would mean "never signed on"."""


def admit(hub: Hub, identity: Identity, roles: dict[str, str], linking: Access | None) -> Access:
    """Find or create the account of a single sign-on identity, and return its access.

    With `linking`, attach the identity to that existing account. An identity is matched by issuer
    and subject, because an email address can pass to someone else.
    """
    same = identities.c.issuer == identity.issuer, identities.c.subject == identity.subject
    latest = {"email": identity.email, "signed_on": time.time(), "checked": time.time()}
    latest["refresh_token"] = identity.refresh_token
    with hub.database.locked(["users"]), hub.database.writing() as connection:
        found = select(user_rows, identities.c.parent_id).join(identities).where(*same)
        known = connection.execute(found).first()
        if linking and known and known.id != linking.user.id:
            raise CarnetError(
                "taken",
                f"{identity.email} already signs in to the account {known.name}. To link it here "
                f"instead, ask whoever runs this hub to run `carnet hub remove-user {known.name}`.",
            )
        if known:
            user, parent_id = User(known.id, known.name, known.display), known.parent_id
            connection.execute(update(identities).where(*same).values(latest))
        else:
            user = linking.user if linking else users.add(hub, connection, identity.name[:60])
            parent_id = (
                _new_link(connection, linking)
                if linking
                else tokens.add_placeholder(connection, user.id, tokens.SIGN_UP, "")
            )
            row = {"issuer": identity.issuer, "subject": identity.subject, "user_id": user.id}
            connection.execute(insert(identities), row | latest | {"parent_id": parent_id})
        _follow_groups(hub, connection, Access(user, {}, ACCOUNT), roles, may_join=True)
    access = tokens.access_of(hub.database, user.id, ACCOUNT)
    assert access
    if linking and known:
        tokens.sign_out(hub.database, linking)
    elif linking:
        tokens.end_sessions(hub.database, access, "link sign-on")
    return replace(access, credential_id=parent_id)


def recheck_next(hub: Hub) -> bool:
    """Refresh the groups of the most overdue single sign-on user. Return whether one was due.

    This does not extend the sign-on's lifetime (`days`), because a provider may only repeat what it
    said at the sign-on.
    """
    sign_on, now = hub.settings.sign_on, time.time()
    if not (sign_on and sign_on.recheck_minutes):
        return False
    overdue = select(identities).where(
        identities.c.issuer == sign_on.issuer,
        identities.c.refresh_token.is_not(None),
        identities.c.checked < now - sign_on.recheck_minutes * 60,
        identities.c.signed_on > now - sign_on.days * 86400,
    )
    with hub.database.reading() as connection:
        if not (row := connection.execute(overdue.order_by("checked").limit(1)).first()):
            return False
    # A sign-on meanwhile changes `signed_on`, and what it learnt must not be overwritten.
    unchanged = update(identities).where(
        identities.c.user_id == row.user_id, identities.c.signed_on == row.signed_on
    )

    def save(**values: object) -> None:
        with hub.database.writing() as connection:
            connection.execute(unchanged.values(values))

    with hub.database.writing() as connection:
        # Only one replica may ask, since a provider revokes a refresh token that is used twice.
        claim = unchanged.where(identities.c.checked == row.checked).values(checked=now)
        if not connection.execute(claim).rowcount:
            return True
    try:
        groups = current_groups(
            sign_on, row.subject, row.refresh_token, lambda new: save(refresh_token=new)
        )
    except CarnetError as error:
        if error.code != "spent":
            # The failure is logged, and an outage must not lock everyone out.
            return True
        save(signed_on=_LONG_AGO, refresh_token=None)
        return True
    access = tokens.access_of(hub.database, row.user_id, ACCOUNT)
    if access and groups is not None:
        with hub.database.locked(["users"]), hub.database.writing() as connection:
            if connection.execute(unchanged.values(checked=time.time())).rowcount:
                _follow_groups(hub, connection, access, sign_on.roles_of(groups), may_join=False)
    return True


def email_of(database: Database, user: User) -> str | None:
    with database.reading() as connection:
        theirs = select(identities.c.email).where(identities.c.user_id == user.id)
        return cast(str | None, connection.scalar(theirs))


def renew_without_provider(hub: Hub, access: Access) -> None:
    """Renew an expired single sign-on without asking the provider.

    The user leaves the teams that they were in through the provider's groups.
    """
    sign_on = hub.settings.sign_on
    with hub.database.writing() as connection:
        if sign_on and sign_on.has_lapsed(access.signed_on):
            teams.leave_groups(connection, access)
            theirs = update(identities).where(identities.c.user_id == access.user.id)
            connection.execute(theirs.values(signed_on=time.time(), refresh_token=None))


def _new_link(connection: Connection, access: Access) -> str:
    """Create the parent credential for linking single sign-on to an account, and return its id.

    Any earlier link is revoked.
    """
    id = tokens.add_placeholder(connection, access.user.id, tokens.LINK, access.credential_id)
    earlier = select(identities.c.parent_id).where(identities.c.user_id == access.user.id)
    tokens.end(connection, access, connection.scalars(earlier).all(), id)
    return id


def _follow_groups(
    hub: Hub, connection: Connection, access: Access, roles: dict[str, str], *, may_join: bool
) -> None:
    """Match a user's team memberships to their sign-on groups, even if a team loses its owner."""
    user = access.user
    theirs = select(members, vaults.c.team).join(vaults).where(members.c.user_id == user.id)
    held = {row.team: row for row in connection.execute(theirs)}
    for team, row in held.items():
        role = group_role = roles.get(team)
        if not row.group_role and not (role and ROLES.index(role) >= ROLES.index(row.role)):
            # The membership came from an invitation, and no group has given as high a role.
            continue
        if role and row.role != row.group_role:
            # A promotion lasts for as long as some group still gives the team.
            role = max(role, row.role, key=ROLES.index)
        if (role, group_role) != (row.role, row.group_role):
            teams.set_membership(connection, row.vault_id, user.id, role, group_role=group_role)
            action = f"make {role} by group" if role else "leave by group"
            audit.record(connection, access, row.vault_id, action, user.name)
    # Only a sign-on adds a team, or a recheck would undo an owner's Remove and a member's Leave.
    for team in sorted(roles.keys() - held.keys()) if may_join else ():
        id = connection.scalar(select(vaults.c.id).where(vaults.c.team == team))
        id = id or teams.add_vault(hub, connection, team)
        teams.add_member(connection, id, user.id, roles[team], group_role=roles[team])
        audit.record(connection, access, id, "join by group", roles[team])
