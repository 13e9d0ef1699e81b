"""Idempotent creation of tokens and invitations, since a resent form yields the same secret."""

import time
from collections.abc import Callable

from sqlalchemy import Connection, Table, insert, select
from sqlalchemy.exc import IntegrityError

from carnet.errors import CarnetError
from carnet.hub.access import hashed
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import spent_secrets


def make_once(
    database: Database, table: Table, secret: str, make: Callable[[Connection], object]
) -> None:
    """Run `make` once per secret. A repeat does nothing, or raises if its `table` row is gone."""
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
