"""OAuth's records: registered clients, requests that await consent, codes and refresh tokens."""

import secrets
import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, cast

from sqlalchemy import ColumnElement, Row, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from carnet.errors import CarnetError
from carnet.hub.access import Access, Limits, hashed
from carnet.hub.accounts import audit, tokens
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import clients, grants
from carnet.hub.accounts.schema import tokens as issued
from carnet.hub.accounts.tokens import REFRESH_SECONDS
from carnet.model.layout import PERSONAL
from carnet.text.ids import new_id

TOKEN_SECONDS = 3600

_CONSENT_SECONDS = 900
_CODE_SECONDS = 300
# All refresh tokens of a grant share a prefix of this length: `carnet_` and 16 digits.
_FAMILY_CHARS = 23

Json = dict[str, Any]


def register(database: Database, id: str, registration: Json) -> None:
    """Store a client's registration, or update it when its metadata document is fetched again."""
    values = {"registration": registration, "created": time.time()}
    # If two replicas fetch a new client's document at once, either's copy will do.
    with suppress(IntegrityError), database.writing() as connection:
        if not connection.execute(update(clients).where(clients.c.id == id), values).rowcount:
            connection.execute(insert(clients), values | {"id": id})


def registration(database: Database, id: str) -> Json | None:
    found = select(clients.c.registration).where(clients.c.id == id)
    with database.reading() as connection:
        return connection.scalar(found) if id.isprintable() else None


def store_request(database: Database, client_id: str, request: Json) -> str:
    """Store an authorization request, and return the ticket by which the consent page finds it."""
    ticket, expires = secrets.token_hex(24), time.time() + _CONSENT_SECONDS
    with database.writing() as connection:
        row = {"hash": hashed(ticket), "client_id": client_id, "request": request}
        connection.execute(insert(grants), row | {"expires": expires})
    return ticket


def pending_request(database: Database, ticket: str) -> tuple[Json, Json]:
    """Return the OAuth request that awaits consent under a ticket, and its client's details."""
    found = select(grants.c.request, clients.c.registration).join(clients)
    with database.reading() as connection:
        row = connection.execute(found.where(_matches_grant(ticket, granted=False))).first()
    if not row:
        raise _expired_request()
    return row.request, row.registration


def answer(database: Database, access: Access, ticket: str, limits: Limits | None) -> str | None:
    """Approve an OAuth request and return its authorization code. With no `limits`, deny it."""
    code, waiting = secrets.token_hex(24), _matches_grant(ticket, granted=False)
    with database.writing() as connection:
        if not limits:
            connection.execute(delete(grants).where(waiting))
            return None
        values = {"hash": hashed(code), "user_id": access.user.id, "limits": asdict(limits)}
        values["parent_id"] = access.credential_id
        granted = (
            update(grants).where(waiting).values(expires=time.time() + _CODE_SECONDS, **values)
        )
        if not connection.execute(granted).rowcount:
            raise _expired_request()
        audit.record(connection, access, access.vaults[PERSONAL].id, "connect assistant")
    return code


def granted(database: Database, code: str) -> Row[Any] | None:
    with database.reading() as connection:
        return connection.execute(select(grants).where(_matches_grant(code, granted=True))).first()


def exchange(database: Database, code: str, name: str) -> tuple[str, str] | None:
    """Exchange an OAuth code for an access and a refresh token. Reusing the code revokes them."""
    refresh, id = tokens.new_secret(), new_id()
    with database.writing() as connection:
        found = select(grants).where(_matches_grant(code, granted=True)).with_for_update()
        if not (row := connection.execute(found).first()):
            return None
        # A spent code's parent is the token that it was exchanged for.
        gave = issued.c.id == row.parent_id, issued.c.client_id.is_not(None)
        if connection.execute(delete(issued).where(*gave)).rowcount:
            return None
        more = {"id": id, "client_id": row.client_id, "parent_id": row.parent_id}
        more["made_by"] = "an assistant's OAuth sign-in"
        limits = Limits(**row.limits)
        token = tokens.issue(connection, row.user_id, name, limits, **more, **_renewal(refresh))
        connection.execute(update(grants).where(grants.c.hash == row.hash).values(parent_id=id))
        return token, refresh


def client_of(database: Database, secret: str, *, refresh: bool) -> str | None:
    """Return the id of the OAuth client that was issued a token, even a used refresh token."""
    with database.reading() as connection:
        found = select(issued.c.client_id).where(_matches_token(secret, refresh=refresh))
        return cast(str | None, connection.scalar(found))


def renew(database: Database, old_refresh: str) -> tuple[str, str] | None:
    """Exchange an OAuth refresh token for a new access and refresh token, or return None.

    A refresh token that is used twice must have been copied, so that revokes the client's tokens.
    """
    token = tokens.new_secret()
    refresh = old_refresh[:_FAMILY_CHARS] + tokens.new_secret()[_FAMILY_CHARS:]
    family = _matches_token(old_refresh, refresh=True)
    renewed = update(issued).where(family, issued.c.refresh_hash == hashed(old_refresh))
    with database.writing() as connection:
        if connection.execute(renewed.values(hash=hashed(token), **_renewal(refresh))).rowcount:
            return token, refresh
        ended = connection.execute(delete(issued).where(family).returning(issued)).first()
    if ended and (access := tokens.access_of(database, ended.user_id, Limits())):
        with database.writing() as connection:
            by = replace(access, token_name=ended.name)
            audit.record(connection, by, access.vaults[PERSONAL].id, "reuse token", ended.name)
    return None


def revoke(database: Database, secret: str) -> None:
    with database.writing() as connection:
        connection.execute(
            delete(issued).where(
                _matches_token(secret, refresh=True) | _matches_token(secret, refresh=False)
            )
        )


def _renewal(refresh: str) -> Json:
    return {
        "refresh_hash": hashed(refresh),
        "refresh_family": hashed(refresh[:_FAMILY_CHARS]),
        "expires": time.time() + TOKEN_SECONDS,
    }


def _matches_token(secret: str, *, refresh: bool) -> ColumnElement[bool]:
    is_known = issued.c.hash == hashed(secret)
    if refresh:
        is_known = issued.c.refresh_family == hashed(secret[:_FAMILY_CHARS])
        # A grant from schema version 4 has no family until it is next renewed.
        is_known |= issued.c.refresh_hash == hashed(secret)
    return is_known & (issued.c.expires > time.time() - REFRESH_SECONDS)


def _matches_grant(secret: str, *, granted: bool) -> ColumnElement[bool]:
    stage = grants.c.user_id.is_not(None) if granted else grants.c.user_id.is_(None)
    return (grants.c.hash == hashed(secret)) & (grants.c.expires > time.time()) & stage


def _expired_request() -> CarnetError:
    return CarnetError("spent", "That request has expired. Connect again from the assistant.")
