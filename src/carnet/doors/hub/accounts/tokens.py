"""Issuing, recognising and revoking tokens. Nothing is cached, so a revocation holds at once."""

import secrets
import time
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from carnet.domain.ids import is_id, new_id
from carnet.domain.layout import PERSONAL
from carnet.domain.text import checked_label
from carnet.doors.hub.access import Access, Kind, Limits, Place, User, hashed
from carnet.doors.hub.accounts import trail
from carnet.doors.hub.accounts.database import Database
from carnet.doors.hub.accounts.schema import members, tokens, users, vaults
from carnet.errors import CarnetError

MOST_TOKENS = 200
BROWSER_SECONDS = 14 * 86400

_USE_NOTED_SECONDS = 600
_PLACES = (
    select(users, members.c.vault_id, members.c.role, vaults.c.team)
    .select_from(users.join(members).join(vaults))
    .add_columns(vaults.c.created.label("founded"))
)
_BY_HASH = (
    _PLACES.add_columns(*(column.label(f"token_{column.name}") for column in tokens.c))
    .join(tokens, tokens.c.user_id == users.c.id)
    .where(tokens.c.hash == bindparam("hash"))
)


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    limits: Limits
    created: float
    used: float | None
    is_oauth: bool


def new_secret() -> str:
    """With a prefix, so that it is known for a secret wherever it is pasted."""
    return f"carnet_{secrets.token_hex(24)}"


def issue(connection: Connection, user_id: str, name: str, limits: Limits, **more: Any) -> str:
    secret, row = new_secret(), {"id": new_id(), "user_id": user_id, "created": time.time()}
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
) -> Limits:
    """From vaults' names."""
    if vaults == []:
        raise CarnetError("invalid", "Choose at least one vault.")
    if account and (vaults or read_only):
        raise CarnetError("invalid", "An account token can make other tokens, so it has no limits.")
    if invoke and read_only:
        raise CarnetError(
            "invalid", "A call can change things, so a read-only token cannot invoke."
        )
    ids = vaults and sorted({access.place(name).id for name in vaults})
    return Limits(ids, read_only, invoke or account, account)


def create(database: Database, access: Access, name: str, limits: Limits) -> str:
    access.needs_account()
    name = checked_label(name, "token's name")[:60]
    if len(listed(database, access)) >= MOST_TOKENS:
        raise CarnetError("invalid", f"You have {MOST_TOKENS} tokens. Revoke one first.")
    with database.writing() as connection:
        trail.note(connection, access, access.places[PERSONAL].id, "new token", name)
        return issue(connection, access.user.id, name, limits)


def sign_in(database: Database, access: Access) -> str:
    """The secret for a browser's cookie."""
    ending = {"parent_id": access.token_id, "expires": time.time() + BROWSER_SECONDS}
    with database.writing() as connection:
        trail.note(connection, access, access.places[PERSONAL].id, "sign in")
        return issue(connection, access.user.id, access.token_name, access.limits, **ending)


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
    kind: Kind = "browser" if row.token_parent_id else "oauth" if row.token_client_id else "token"
    user = User(row.id, row.name, row.display)
    return Access(user, _places(rows, limits), limits, row.token_id, row.token_name, kind)


def access_of(database: Database, user_id: str, limits: Limits) -> Access | None:
    """What a token with these limits would reach now."""
    with database.reading() as connection:
        rows = connection.execute(_PLACES.where(users.c.id == user_id)).all()
    if not rows:
        return None
    return Access(User(user_id, rows[0].name, rows[0].display), _places(rows, limits), limits)


def listed(database: Database, access: Access) -> list[Token]:
    access.needs_account()
    own = select(tokens).where(tokens.c.user_id == access.user.id, tokens.c.parent_id.is_(None))
    with database.reading() as connection:
        return [
            Token(
                row.id, row.name, Limits(**row.limits), row.created, row.used, bool(row.client_id)
            )
            for row in connection.execute(own.order_by(tokens.c.created))
        ]


def revoke(database: Database, access: Access, id: str) -> None:
    access.needs_account()
    own = tokens.c.id == (id if is_id(id) else ""), tokens.c.user_id == access.user.id
    with database.writing() as connection:
        gone = connection.execute(delete(tokens).where(*own).returning(tokens)).first()
        if not gone:
            raise CarnetError("not_found", "You have no such token.")
        left = select(tokens.c.limits).where(own[1], tokens.c.parent_id.is_(None))
        if not any(limits["account"] for limits in connection.scalars(left)):
            raise CarnetError(
                "invalid",
                "That is your only account token. Make another first, or you are locked out.",
            )
        action = "sign out" if gone.parent_id else "revoke token"
        trail.note(connection, access, access.places[PERSONAL].id, action, gone.name)


def _places(rows: Any, limits: Limits) -> dict[str, Place]:
    return {
        row.team or PERSONAL: Place(row.vault_id, row.team or PERSONAL, row.role, row.founded)
        for row in sorted(rows, key=lambda row: row.team or "")
        if limits.vaults is None or row.vault_id in limits.vaults
    }
