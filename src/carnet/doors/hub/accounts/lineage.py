"""Which credential made which, so that ending one ends all that was made with it.

Tokens, browser sessions, OAuth codes, invitations, public links and the sign-on identity each name
a parent in `tokens`, and the database deletes them with it. What is made in a browser belongs to
the token that signed the browser in. A row that `stands_for` something is a parent with no secret.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from carnet.domain.ids import new_id
from carnet.doors.hub.access import ACCOUNT, Access
from carnet.doors.hub.accounts import teams
from carnet.doors.hub.accounts.schema import identities, tokens, users

SIGN_UP = "sign-up"
"""The sign-on identity that made the account."""
LINK = "link"
"""A sign-on identity that was linked to an existing account."""
UNRECORDED = "unrecorded"
"""Whichever credential made something before the hub recorded parents."""

Rows = dict[str, Row[Any]]


def add_stand_in(connection: Connection, user_id: str, stands_for: str, parent_id: str) -> str:
    id = new_id()
    row = {"id": id, "hash": f"none {id}", "user_id": user_id, "name": stands_for}
    row |= {"stands_for": stands_for}
    more = {"limits": asdict(ACCOUNT), "created": time.time(), "parent_id": parent_id or None}
    connection.execute(insert(tokens), row | more)
    return id


def end(connection: Connection, access: Access, ids: Collection[str], successor: str = "") -> None:
    """Delete these credentials and their descendants.

    The credential that is asking is spared if it is only a descendant. If it is itself one of
    them, its `successor` is spared, and takes over the browser session that is asking.
    """
    # Locked, so that two credentials cannot each end the other and both be spared.
    connection.execute(
        select(users).where(users.c.id == access.user.id).with_for_update(key_share=True)
    )
    rows = _rows(connection, access)
    ending = _with_unrecorded(rows, ids)
    spared = successor if access.credential_id in ids else access.credential_id
    if ended_ancestors := [id for id in _line(rows, spared) if id in ending]:
        _adopt(connection, spared, rows[ended_ancestors[-1]].parent_id)
    if spared == successor and access.kind == "browser" and successor:
        _adopt(connection, access.token_id, successor)
    connection.execute(delete(tokens).where(tokens.c.id.in_(ending)))
    if not is_linked(connection, access):
        teams.leave_groups(connection, access)


def descendants(connection: Connection, access: Access, id: str) -> list[Row[Any]]:
    """The other rows of `tokens` that `end` would delete along with this one."""
    rows = _rows(connection, access)
    ending = _with_unrecorded(rows, [id])
    spared = "" if access.credential_id == id else access.credential_id

    def is_lost(own: str) -> bool:
        return next((a for a in _line(rows, own) if a in ending or a == spared), spared) != spared

    return [row for row in rows.values() if row.id != id and is_lost(row.id)]


def is_linked(connection: Connection, access: Access) -> bool:
    theirs = select(identities.c.user_id).where(identities.c.user_id == access.user.id)
    return bool(connection.scalar(theirs))


def _rows(connection: Connection, access: Access) -> Rows:
    theirs = select(tokens).where(tokens.c.user_id == access.user.id).order_by(tokens.c.created)
    return {row.id: row for row in connection.execute(theirs)}


def _with_unrecorded(rows: Rows, ids: Collection[str]) -> set[str]:
    """Any account credential from before parents were recorded may have made anything as old."""
    makers = [row for row in rows.values() if row.id in ids and row.limits["account"]]
    return set(ids) | {
        row.id
        for row in rows.values()
        if row.stands_for == UNRECORDED and any(maker.created <= row.created for maker in makers)
    }


def _line(rows: Rows, id: str | None) -> Iterator[str]:
    """A credential, and then its ancestors."""
    while id in rows:
        yield id
        id = rows[id].parent_id


def _adopt(connection: Connection, id: str, parent_id: str | None) -> None:
    connection.execute(update(tokens).where(tokens.c.id == id).values(parent_id=parent_id))
