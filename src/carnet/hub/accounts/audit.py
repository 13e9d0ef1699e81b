"""The audit log of each vault, in the database. It holds no memory's text and no query."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, cast, func, insert, or_, select

from carnet.errors import CarnetError
from carnet.hub.access import Access
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import events
from carnet.model.layout import PERSONAL
from carnet.store.audit import LOOKS, Audit, AuditFilter, Cost, last_uses
from carnet.text.dates import format_time, parse_time
from carnet.text.plain import printable

# The most entries that the overview's chart of recent days counts. The log has no such limit.
_MOST_SUMMED = 20_000

_MOST_IDS = 250

# How many entry numbers to read again, since concurrent transactions can commit out of order.
_READ_AGAIN = 1000
_uses_by_vault: dict[str, tuple[int, dict[str, str]]] = {}
"""By vault: the number of the last entry read, and each memory's last use up to that entry."""

log = logging.getLogger("carnet")


def record(connection: Connection, access: Access, vault_id: str, action: str, *what: str) -> None:
    """Log an action on an account or a repository, in the transaction that performs it."""
    connection.execute(insert(events), _row(access, vault_id, access.holder, action, what))


def iso_time(seconds: float) -> str:
    return format_time(datetime.fromtimestamp(int(seconds), UTC))


class RequestAudit(Audit):
    """One request's view of the audit log. New entries are buffered until `release` is called.

    A member sees their own actions, and an owner sees all actions in the vault.
    """

    def __init__(
        self,
        database: Database,
        access: Access,
        vaults_of: Callable[[Sequence[str]], Iterable[tuple[str, str]]],
        only: str | None = None,
    ) -> None:
        self._database = database
        self._access = access
        self._vaults_of = vaults_of
        self._vaults = [access.vault(only)] if only else list(access.vaults.values())
        self._held: list[dict[str, Any]] | None = []

    def record(
        self,
        by: str,
        action: str,
        ids: Sequence[str],
        vault: str = "",
        change: str | None = None,
        cost: Cost | None = None,
    ) -> None:
        found: dict[str, list[str]] = defaultdict(list)
        for id, name in [(id, vault) for id in ids] if vault else self._vaults_of(ids):
            found[name].append(id)
        # A team learns which of its own memories were read, and nothing of the rest.
        rows = [
            _row(self._access, self._access.vaults[name].id, by, action, own[n : n + _MOST_IDS])
            for name, own in (found or {PERSONAL: []}).items()
            if name in self._access.vaults
            for n in range(0, len(own) or 1, _MOST_IDS)
        ]
        if self._held is None:
            self._insert(rows)
        else:
            self._held += rows

    def release(self) -> None:
        """Write the buffered entries, and stop buffering."""
        held, self._held = self._held, None
        self._insert(held or [])

    def entries(self) -> Iterator[dict[str, Any]]:
        return iter(self._select([self._readable()], 0, _MOST_SUMMED))

    def search(
        self, sought: AuditFilter, start: int, limit: int
    ) -> tuple[list[dict[str, Any]], int]:
        conditions = [self._readable()]
        if by := printable(sought.by.strip()):
            conditions.append(events.c.actor.icontains(by, autoescape=True))
        if actions := list(map(printable, sought.actions)):
            longer = events.c.action.startswith(f"{actions[0]} ", autoescape=True)
            conditions.append(events.c.action.in_(actions) | longer)
        if looker := sought.without_looks_by:
            conditions.append((events.c.actor != looker) | events.c.action.not_in(LOOKS))
        if sought.since:
            conditions.append(events.c.at >= parse_time(sought.since).timestamp())
        if openings := [json.dumps(own)[:-1] for own in sought.beginnings]:
            ids = cast(events.c.ids, Text)
            conditions.append(or_(*(ids.icontains(own, autoescape=True) for own in openings)))
        with self._database.reading() as connection:
            total = connection.scalar(select(func.count()).where(self._within(), *conditions))
        return self._select(conditions, start, limit), total or 0

    def last_uses(self) -> dict[str, str]:
        """The day of each memory's last use, from the whole log so that old uses count too."""
        with self._database.reading() as connection:
            vaults = [_uses_in(connection, vault.id) for vault in self._vaults]
        days = dict(sorted((use for own in vaults for use in own.items()), key=itemgetter(1)))
        # The empty id stands for the day on which the records begin.
        beginnings = [own[""] for own in vaults if "" in own]
        return days | ({"": min(beginnings)} if beginnings else {})

    def _within(self) -> ColumnElement[bool]:
        return events.c.vault_id.in_([vault.id for vault in self._vaults])

    def _readable(self) -> ColumnElement[bool]:
        owned = [vault.id for vault in self._vaults if vault.role == "owner"]
        return events.c.vault_id.in_(owned) | (events.c.user_id == self._access.user.id)

    def _select(
        self, conditions: list[ColumnElement[bool]], start: int, limit: int
    ) -> list[dict[str, Any]]:
        newest = select(events).where(self._within(), *conditions).order_by(events.c.n.desc())
        with self._database.reading() as connection:
            rows = connection.execute(newest.offset(start).limit(limit)).all()
        return list(map(_entry, rows))

    def _insert(self, rows: list[dict[str, Any]]) -> None:
        try:
            if rows:
                with self._database.writing() as connection:
                    connection.execute(insert(events), rows)
        except CarnetError:
            # The action has already happened, and an error would invite the caller to repeat it.
            log.error("%d audit entries were lost.", len(rows))


def _uses_in(connection: Connection, vault_id: str) -> dict[str, str]:
    """Return the day of each memory's last use in a vault, reading only new audit entries."""
    read_to, days = _uses_by_vault.get(vault_id, (0, {}))
    days, start = dict(days), read_to - _READ_AGAIN
    entries = select(events).where(events.c.vault_id == vault_id).order_by(events.c.n)
    while rows := connection.execute(entries.where(events.c.n > start).limit(_MOST_SUMMED)).all():
        last_uses(days, map(_entry, rows))
        start = read_to = rows[-1].n
    _uses_by_vault[vault_id] = read_to, days
    return days


def _entry(row: Any) -> dict[str, Any]:
    return {
        "at": iso_time(row.at),
        "by": row.actor,
        "action": row.action,
        "ids": row.ids,
        "change": None,
        "cost": {},
    }


def _row(access: Access, vault_id: str, by: str, action: str, ids: Sequence[str]) -> dict[str, Any]:
    where = {"at": time.time(), "vault_id": vault_id, "user_id": access.user.id}
    return where | {"actor": by, "action": action, "ids": list(ids)}
