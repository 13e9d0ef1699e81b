"""The SQLite file behind the index: opened on demand, and thrown away when it is damaged."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.index.schema import SCHEMA, VERSION
from carnet.requirements import require_sqlite, require_sqlite_features

_ERRORS = (sqlite3.Error, UnicodeDecodeError)
_NOT_THE_FILE_S_FAULT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_NOMEM,
}


class DamagedIndex(Exception):
    """The cache holds something that Carnet never wrote."""


class Database:
    def __init__(self, cache: Path, locked: Callable[[], AbstractContextManager[None]]) -> None:
        self.path = cache / f"index-{VERSION}.sqlite"
        self._locked = locked
        self._connection: sqlite3.Connection | None = None
        self.inode = 0
        self._is_frozen = False
        """Whether it is open as a file that nobody can write to."""
        self.cache_kilobytes = 24_000
        """Enough for the inner pages of a large index. Only what is read takes memory."""

    def open(self) -> bool:
        """Connect if need be. True when the connection is new, so nothing is known of it."""
        if self._connection and self.inode == self._current_inode() and not self._is_frozen:
            return False
        require_sqlite()
        self.close()
        self.inode, self._is_frozen = self._current_inode(), False
        if self.inode:
            try:
                self._connect()
            except CarnetError as error:
                if getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                    raise
                # Even a reader needs room for SQLite's shared memory, which a full disk lacks.
                self.close()
                self._is_frozen = True
                self._connect()
            if self.value("PRAGMA user_version") == VERSION:
                return True
            self.close()
        with self._locked():
            if not self._current_inode():
                self._delete()
                self.path.parent.mkdir(mode=0o700, exist_ok=True)
            connection = self._connect()
            if self.value("PRAGMA user_version") != VERSION:
                self.run("PRAGMA journal_mode = WAL")
                with self._errors():
                    connection.executescript(SCHEMA)
        return True

    def discard(self) -> None:
        with self._locked():
            self.close()
            # Another process may have met the same damage and replaced the file already.
            if self._current_inode() in (self.inode, 0):
                self._delete()

    def erase_deleted(self) -> None:
        """Deleted rows linger in free pages, in FTS5's old segments and in the write-ahead log."""
        self.run("DELETE FROM folders WHERE NOT memories")
        self.run("INSERT INTO words (words) VALUES ('optimize')")
        self.run("VACUUM")
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        for other in self.path.parent.glob("index-*.sqlite*"):
            if not other.name.startswith(self.path.name):
                other.unlink()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        assert self._connection
        # Spelled out, because a context manager would take as long as most queries.
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except _ERRORS as error:
            raise self._fault(error) from error

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Run a statement, and return the number of the row that it inserted."""
        assert self._connection
        with self._errors():
            return self._connection.execute(sql, parameters).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        assert self._connection
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            with suppress(sqlite3.Error):
                self._connection.rollback()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """For many reads: they see one state, and share one lock instead of each taking its own."""
        assert self._connection
        self.run("BEGIN")
        try:
            yield
        finally:
            with suppress(sqlite3.Error):
                self._connection.rollback()

    def _connect(self) -> sqlite3.Connection:
        with self._errors():
            self._connection = sqlite3.connect(
                self.path.as_uri() + "?immutable=1" * self._is_frozen,
                uri=True,
                timeout=60,
                isolation_level=None,
                check_same_thread=False,
            )
        self.inode = self._current_inode()
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA foreign_keys = ON")
        self.run(f"PRAGMA cache_size = -{self.cache_kilobytes}")
        return self._connection

    def _current_inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def _delete(self) -> None:
        cache = self.path.parent
        for path in (cache, *(Path(f"{self.path}{end}") for end in ("-wal", "-shm", ""))):
            if path.is_file():
                path.unlink()
            elif path != cache and path.is_dir():
                shutil.rmtree(path)

    def _fault(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        code = getattr(error, "sqlite_errorcode", 0)
        sound = code & 0xFF in _NOT_THE_FILE_S_FAULT and code != sqlite3.SQLITE_IOERR_SHORT_READ
        if sound or not os.access(self.path.parent, os.W_OK):
            return unusable(self.path, error)
        require_sqlite_features()
        return DamagedIndex(str(error))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS as error:
            raise self._fault(error) from error


def unusable(path: Path, error: Exception) -> CarnetError:
    return CarnetError(
        "storage",
        f"Cannot use the index {path}: {error}. Check its folder's permissions and the free "
        "space, then try again. Your memories are not affected.",
    )
