"""Deleting expired rows from the hub's database."""

import time

from sqlalchemy import Connection, delete, exists

from carnet.hub.accounts.schema import clients, events, grants, invitations, spent_secrets, tokens

BROWSER_SECONDS = 14 * 86400
REFRESH_SECONDS = 90 * 86400
"""How long after its last token has expired an OAuth client can still get another."""

_EVENT_SECONDS = 365 * 86400
# Anyone can register an OAuth client, so unused ones cannot be kept for ever.
_UNUSED_CLIENT_SECONDS = 30 * 86400


def remove_expired(connection: Connection) -> None:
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
