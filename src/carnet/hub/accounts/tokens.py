"""Issuing, authenticating, revoking and expiring tokens. Nothing is cached.

Tokens, browser sessions, OAuth codes, invitations, public links and the sign-on identity each name
a parent in `tokens`, and the database deletes them with it. What is made in a browser belongs to
the token that signed the browser in. A row with `stands_for` set is a placeholder: a parent that
has no secret.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, delete, exists, insert, select, update
from sqlalchemy.exc import IntegrityError

from carnet.errors import CarnetError
from carnet.hub.access import ACCOUNT, Access, Kind, Limits, User, VaultAccess, hashed
from carnet.hub.accounts import audit, teams
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import (
    clients,
    events,
    grants,
    identities,
    invitations,
    members,
    spent_secrets,
    tokens,
    users,
    vaults,
)
from carnet.hub.hub import Hub
from carnet.model.layout import PERSONAL
from carnet.text.ids import new_id
from carnet.text.plain import checked_label

SIGN_UP = "sign-up"
"""The `stands_for` value for a sign-on identity that created its account."""
LINK = "link"
"""The `stands_for` value for a sign-on identity that was linked to an existing account."""
UNRECORDED = "unrecorded"
"""The `stands_for` value for the unknown parent of rows from before parents were recorded."""

BY_OPERATOR = "carnet hub token"
BY_PAGE = "the Tokens page"

Rows = dict[str, Row[Any]]

MOST_TOKENS = 200
BROWSER_SECONDS = 14 * 86400
REFRESH_SECONDS = 90 * 86400
"""How long after its last token has expired an OAuth client can still get another."""

_EVENT_SECONDS = 365 * 86400
# Anyone can register an OAuth client, so unused ones cannot be kept for ever.
_UNUSED_CLIENT_SECONDS = 30 * 86400
_USE_NOTED_SECONDS = 600
_NEW_SECONDS = 300
_IS_SESSION = tokens.c.expires.is_not(None) & tokens.c.client_id.is_(None)
_IS_LISTED = ~_IS_SESSION & tokens.c.stands_for.is_(None)
_MEMBERSHIPS = (
    select(users, members.c.vault_id, members.c.role, vaults.c.team)
    .select_from(users.join(members).join(vaults))
    .add_columns(vaults.c.created.label("founded"), identities.c.signed_on)
    .outerjoin(identities, identities.c.user_id == users.c.id)
)
_BY_HASH = (
    _MEMBERSHIPS.add_columns(*(column.label(f"token_{column.name}") for column in tokens.c))
    .join(tokens, tokens.c.user_id == users.c.id)
    .where(tokens.c.hash == bindparam("hash"))
)


def add_placeholder(connection: Connection, user_id: str, stands_for: str, parent_id: str) -> str:
    id = new_id()
    row = {"id": id, "hash": f"none {id}", "user_id": user_id, "name": stands_for}
    row |= {"stands_for": stands_for}
    more = {"limits": asdict(ACCOUNT), "created": time.time(), "parent_id": parent_id or None}
    connection.execute(insert(tokens), row | more)
    return id


def end(connection: Connection, access: Access, ids: Collection[str], successor: str = "") -> None:
    """Revoke these credentials, and all that were created with them, directly or not.

    The caller's own credential is kept unless it is in `ids`. If it is, then `successor` is kept
    instead, and becomes the parent of the caller's browser session.
    """
    # Lock the user's row, so that two credentials cannot end each other and both be spared.
    connection.execute(
        select(users).where(users.c.id == access.user.id).with_for_update(key_share=True)
    )
    rows = _rows(connection, access)
    ending = _with_unrecorded(rows, ids)
    spared = successor if access.credential_id in ids else access.credential_id
    if ended_ancestors := [id for id in _lineage(rows, spared) if id in ending]:
        _set_parent(connection, spared, rows[ended_ancestors[-1]].parent_id)
    if spared == successor and access.kind == "browser" and successor:
        _set_parent(connection, access.token_id, successor)
    connection.execute(delete(tokens).where(tokens.c.id.in_(ending)))
    if not is_linked(connection, access):
        teams.leave_groups(connection, access)


def descendants(connection: Connection, access: Access, id: str) -> list[Row[Any]]:
    """Return the credentials that were created with credential `id`, and are revoked with it."""
    rows = _rows(connection, access)
    ending = _with_unrecorded(rows, [id])
    spared = "" if access.credential_id == id else access.credential_id

    def is_lost(own: str) -> bool:
        return (
            next((a for a in _lineage(rows, own) if a in ending or a == spared), spared) != spared
        )

    return [row for row in rows.values() if row.id != id and is_lost(row.id)]


def is_linked(connection: Connection, access: Access) -> bool:
    theirs = select(identities.c.user_id).where(identities.c.user_id == access.user.id)
    return bool(connection.scalar(theirs))


def _rows(connection: Connection, access: Access) -> Rows:
    theirs = select(tokens).where(tokens.c.user_id == access.user.id).order_by(tokens.c.created)
    return {row.id: row for row in connection.execute(theirs)}


def _with_unrecorded(rows: Rows, ids: Collection[str]) -> set[str]:
    """Return credential `ids`, plus the unknown parents that any account token in them may be.

    An `UNRECORDED` placeholder is the parent of old rows whose real parent was never stored.
    """
    makers = [row for row in rows.values() if row.id in ids and row.limits["account"]]
    return set(ids) | {
        row.id
        for row in rows.values()
        if row.stands_for == UNRECORDED and any(maker.created <= row.created for maker in makers)
    }


def _lineage(rows: Rows, id: str | None) -> Iterator[str]:
    """Yield a credential's id, and then its ancestors' ids."""
    while id in rows:
        yield id
        id = rows[id].parent_id


def _set_parent(connection: Connection, id: str, parent_id: str | None) -> None:
    connection.execute(update(tokens).where(tokens.c.id == id).values(parent_id=parent_id))


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    limits: Limits
    created: float
    made_by: str | None
    """The command, page or flow that made it, in words. None if that was not recorded."""
    used: float | None
    is_oauth: bool
    is_in_use: bool
    """Whether this token made the request, or signed in the browser that made it."""


def new_secret(digits: str = "") -> str:
    """Make a token's secret. Its `carnet_` prefix lets secret scanners recognise it."""
    return f"carnet_{digits[:48] or secrets.token_hex(24)}"


def issue(
    connection: Connection, user_id: str, name: str, limits: Limits, secret: str = "", **more: Any
) -> str:
    secret = secret or new_secret()
    row = {"id": new_id(), "user_id": user_id, "created": time.time()}
    row |= {"hash": hashed(secret), "name": name, "limits": asdict(limits)}
    connection.execute(insert(tokens), row | more)
    return secret


def chosen_limits(
    access: Access,
    vaults: list[str] | None,
    *,
    read_only: bool,
    invoke: bool,
    account: bool = False,
    push: bool = False,
) -> Limits:
    """Validate a new token's options and return its limits. `vaults` holds names, not ids."""
    if vaults == []:
        raise CarnetError("invalid", "Choose at least one vault.")
    if account and (vaults or read_only):
        raise CarnetError("invalid", "An account token can make other tokens, so it has no limits.")
    if invoke and read_only:
        raise CarnetError(
            "invalid", "A call can change things, so a read-only token cannot invoke."
        )
    if push and read_only:
        raise CarnetError("invalid", "A read-only token cannot push.")
    ids = vaults and sorted({access.vault(name).id for name in vaults})
    return Limits(ids, read_only, invoke or account, account, push or account)


def create(
    database: Database, access: Access, name: str, limits: Limits, made_by: str, secret: str = ""
) -> str:
    access.needs_account()
    name, secret = checked_label(name, "token's name")[:60], secret or new_secret()

    def make(connection: Connection) -> None:
        if len(_listed(connection, access)) >= MOST_TOKENS:
            raise CarnetError("invalid", f"You have {MOST_TOKENS} tokens. Revoke one first.")
        audit.record(connection, access, access.vaults[PERSONAL].id, "new token", name)
        # A `carnet hub` command has no credential, so its token has no parent.
        more = {"parent_id": access.credential_id or None, "made_by": made_by}
        issue(connection, access.user.id, name, limits, secret, **more)

    make_once(database, tokens, secret, make)
    return secret


def replace(database: Database, access: Access, id: str, secret: str) -> None:
    """Replace an account token, and revoke all that it created except the caller's session."""

    def make(connection: Connection) -> None:
        if not (old := _own(connection, access, id)).limits.account:
            raise CarnetError(
                "invalid", "Only an account token can be replaced. Revoke this one instead."
            )
        more = {"id": (successor := new_id()), "parent_id": access.credential_id}
        issue(connection, access.user.id, old.name, old.limits, secret, made_by=BY_PAGE, **more)
        end(connection, access, [old.id], successor)
        audit.record(connection, access, access.vaults[PERSONAL].id, "replace token", old.name)

    make_once(database, tokens, secret, make)


def replace_all(database: Database, access: Access) -> str:
    """Issue a new account token, and revoke the user's others, their sessions and all they made."""
    with database.writing() as connection:
        lost = [token.id for token in _listed(connection, access) if token.limits.account]
        # A sign-on link can outlive the token that made it, if it is used to revoke that token.
        others = tokens.c.stands_for.in_([LINK, UNRECORDED]) | _IS_SESSION
        lost += connection.scalars(
            select(tokens.c.id).where(tokens.c.user_id == access.user.id, others)
        )
        end(connection, access, lost)
        audit.record(connection, access, access.vaults[PERSONAL].id, "replace token", "account")
        return issue(connection, access.user.id, "account", ACCOUNT, made_by=BY_OPERATOR)


def sign_in(database: Database, access: Access, seconds: float = BROWSER_SECONDS) -> str:
    """Start a browser session, and return the secret for its cookie."""
    ending: dict[str, Any] = {"parent_id": access.credential_id, "expires": time.time() + seconds}
    with database.writing() as connection:
        audit.record(connection, access, access.vaults[PERSONAL].id, "sign in")
        return issue(connection, access.user.id, access.token_name, access.limits, **ending)


def sign_out(database: Database, access: Access) -> None:
    with database.writing() as connection:
        connection.execute(delete(tokens).where(tokens.c.id == access.token_id))
        audit.record(connection, access, access.vaults[PERSONAL].id, "sign out", access.token_name)


def end_sessions(database: Database, access: Access, action: str) -> None:
    """Sign the user out of every browser."""
    with database.writing() as connection:
        connection.execute(delete(tokens).where(tokens.c.user_id == access.user.id, _IS_SESSION))
        audit.record(connection, access, access.vaults[PERSONAL].id, action)


def authenticate(database: Database, secret: str) -> Access | None:
    with database.reading() as connection:
        rows = connection.execute(_BY_HASH, {"hash": hashed(secret)}).all()
    if not rows or (rows[0].token_expires or float("inf")) < time.time():
        return None
    row = rows[0]
    if (row.token_used or 0) < time.time() - _USE_NOTED_SECONDS:
        with database.writing() as connection:
            used = update(tokens).where(tokens.c.id == row.token_id).values(used=time.time())
            connection.execute(used)
    limits = Limits(**row.token_limits)
    kind: Kind = "oauth" if row.token_client_id else "browser" if row.token_expires else "token"
    user = User(row.id, row.name, row.display)
    return Access(
        user,
        _vaults(rows, limits),
        limits,
        row.token_id,
        row.token_name,
        kind,
        row.signed_on,
        credential_id=row.token_parent_id if kind == "browser" else row.token_id,
    )


def is_new(database: Database, secret: str) -> bool:
    found = select(tokens.c.created).where(tokens.c.hash == hashed(secret))
    with database.reading() as connection:
        return bool((connection.scalar(found) or 0) > time.time() - _NEW_SECONDS)


def access_of(database: Database, user_id: str, limits: Limits) -> Access | None:
    """The access that a token of this user with these limits would have, if the user exists."""
    with database.reading() as connection:
        rows = connection.execute(_MEMBERSHIPS.where(users.c.id == user_id)).all()
    if not rows:
        return None
    user = User(user_id, rows[0].name, rows[0].display)
    return Access(user, _vaults(rows, limits), limits, signed_on=rows[0].signed_on)


def listed(database: Database, access: Access) -> list[Token]:
    with database.reading() as connection:
        return _listed(connection, access)


def own(database: Database, access: Access, id: str) -> Token:
    with database.reading() as connection:
        return _own(connection, access, id)


def ending_with(database: Database, access: Access, id: str) -> list[str]:
    """Return the names of the tokens, and any sign-on link, that are revoked with token `id`."""
    with database.reading() as connection:
        names = {token.id: token.name for token in _listed(connection, access)}
        return [
            names.get(row.id, "your single sign-on link")
            for row in descendants(connection, access, id)
            if row.id in names or row.stands_for == LINK
        ]


def revoke(hub: Hub, access: Access, id: str) -> None:
    with hub.database.writing() as connection:
        gone = _own(connection, access, id)
        end(connection, access, [gone.id])
        signs_on = hub.settings.sign_on and is_linked(connection, access)
        if gone.limits.account and not (
            signs_on or any(token.limits.account for token in _listed(connection, access))
        ):
            raise CarnetError(
                "invalid",
                "That would end your only account token, or the only ones that you made with it. "
                "Replace it instead, or revoke it with another.",
            )
        audit.record(connection, access, access.vaults[PERSONAL].id, "revoke token", gone.name)


def make_once(
    database: Database, table: Table, secret: str, make: Callable[[Connection], object]
) -> None:
    """Call `make` to create the token or invitation with this secret, unless that was done before.

    A form that is sent twice yields the same secret, and must not create a second credential. The
    second call does nothing, or raises if the credential's row is no longer in `table`.
    """
    try:
        with database.writing() as connection:
            row = {"hash": hashed(secret), "created": time.time()}
            connection.execute(insert(spent_secrets), row)
            make(connection)
    except IntegrityError as error:
        with database.reading() as connection:
            if not connection.scalar(select(table.c.id).where(table.c.hash == hashed(secret))):
                raise CarnetError(
                    "spent",
                    "That form was sent before, and what it made has been used or revoked. "
                    "Nothing new was made.",
                ) from error


def remove_expired(connection: Connection) -> None:
    """Delete expired credentials, old audit entries and unused OAuth clients."""
    now = time.time()
    for statement in (
        delete(invitations).where(invitations.c.expires < now),
        delete(grants).where(grants.c.expires < now),
        delete(tokens).where(tokens.c.expires < now, tokens.c.client_id.is_(None)),
        delete(tokens).where(tokens.c.expires < now - REFRESH_SECONDS),
        # A form yields the same secret only within one session, so older records are not needed.
        delete(spent_secrets).where(spent_secrets.c.created < now - BROWSER_SECONDS),
        delete(events).where(events.c.at < now - _EVENT_SECONDS),
        delete(clients).where(
            clients.c.created < now - _UNUSED_CLIENT_SECONDS,
            ~exists().where(tokens.c.client_id == clients.c.id),
            ~exists().where(grants.c.client_id == clients.c.id),
        ),
    ):
        connection.execute(statement)


def _listed(connection: Connection, access: Access) -> list[Token]:
    access.needs_account()
    theirs = select(tokens).where(tokens.c.user_id == access.user.id, _IS_LISTED)
    return [
        Token(
            row.id,
            row.name,
            Limits(**row.limits),
            row.created,
            row.made_by,
            row.used,
            is_oauth=bool(row.client_id),
            is_in_use=row.id == access.credential_id,
        )
        for row in connection.execute(theirs.order_by(tokens.c.created))
    ]


def _own(connection: Connection, access: Access, id: str) -> Token:
    for token in _listed(connection, access):
        if token.id == id:
            return token
    raise CarnetError("not_found", "You have no such token.")


def _vaults(rows: Any, limits: Limits) -> dict[str, VaultAccess]:
    return {
        row.team or PERSONAL: VaultAccess(row.vault_id, row.team or PERSONAL, row.role, row.founded)
        for row in sorted(rows, key=lambda row: row.team or "")
        if limits.vaults is None or row.vault_id in limits.vaults
    }
