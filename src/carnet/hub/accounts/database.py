"""The hub's SQLite or PostgreSQL database: connections, migrations and locks across replicas."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from carnet.errors import CarnetError
from carnet.store.locks import Lock

_TIMEOUT_SECONDS = 60

log = logging.getLogger("carnet")


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = make_url(url)
            backend = address.get_backend_name()
        except (ArgumentError, ValueError):
            backend = ""
        if backend not in ("sqlite", "postgres", "postgresql") or not address.database:
            raise CarnetError(
                "config", "The database's URL must be like postgresql://USER@HOST/DATABASE."
            )
        self.file = Path(address.database) if backend == "sqlite" else None
        if self.file:
            options: dict[str, Any] = {"connect_args": {"timeout": _TIMEOUT_SECONDS}}
        else:
            address = address.set(drivername="postgresql+psycopg")
            options = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
        # Transactions are begun by hand, because Python's sqlite3 begins them too late.
        options |= {"isolation_level": "AUTOCOMMIT", "hide_parameters": True}
        self._engine = create_engine(address, **options)
        # Locks use unpooled connections, or threads that wait for one would drain the pool.
        self._for_locks = create_engine(address, poolclass=NullPool, **options)
        self._thread_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._writers = threading.Lock()
        if self.file:
            event.listen(self._engine, "connect", _prepare_sqlite)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with _outages(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Yield a connection that reads all tables as of one moment."""
        with self.reading() as connection:
            isolation = "" if self.file else "ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(f"BEGIN {isolation}")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a connection in a transaction, which commits unless the block raises."""
        with ExitStack() as stack:
            if self.file:
                # Queue on a lock, since SQLite waits by sleeping for ever longer intervals.
                stack.enter_context(self._writers)
            connection = stack.enter_context(self.reading())
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else "BEGIN")
            # The pool rolls back whatever is returned to it uncommitted.
            yield connection
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def locked(self, names: Iterable[str]) -> Iterator[None]:
        """Hold the named locks across all threads and replicas. They end if the process dies."""
        with ExitStack() as stack:
            # Lock in a fixed order, to avoid deadlock.
            for name in sorted(names):
                if not self._thread_locks[name].acquire(timeout=_TIMEOUT_SECONDS):
                    raise CarnetError("unavailable", "The vault is busy. Try again in a moment.")
                stack.callback(self._thread_locks[name].release)
                stack.enter_context(self._shared_lock(name))
            yield

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "carnet.hub.accounts:migrations")
        with self.locked(["schema"]), self.writing() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise CarnetError(
                    "newer_format",
                    "The hub's database is from a newer Carnet. Upgrade; it was not changed.",
                ) from error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _shared_lock(self, name: str) -> Iterator[None]:
        if self.file:
            (folder := self.file.with_suffix(".locks")).mkdir(exist_ok=True)
            with Lock(folder / name).held(_TIMEOUT_SECONDS):
                yield
            return
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        # The lock belongs to the session, so it does not survive a pooler in transaction mode.
        with _outages(), self._for_locks.connect() as connection:
            connection.exec_driver_sql(f"SET lock_timeout = '{_TIMEOUT_SECONDS}s'")
            connection.execute(select(func.pg_advisory_lock(key)))
            yield


def _prepare_sqlite(connection: Any, _: object) -> None:
    for setting in ("journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {setting}").fetchall()


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (OperationalError, InterfaceError, PoolTimeout) as error:
        log.error("The database failed: %s", getattr(error, "orig", error))
        raise CarnetError(
            "unavailable", "The hub cannot use its database. Its log says why."
        ) from error
