"""The SQLite file behind the index: opened on demand, and thrown away when it is damaged.

While it cannot be written to, a process works on a copy in memory, so that reading goes on.
"""

import errno
import itertools
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.store.index.schema import VERSION, schema
from carnet.store.locks import wait_for

_ERRORS = (sqlite3.Error, UnicodeDecodeError)
_NOT_THE_FILE_S_FAULT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
}
_CANNOT_WRITE = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    # A quota, and a file system that finds out late, come as these.
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_SHMOPEN,
    sqlite3.SQLITE_IOERR_SHMSIZE,
}
NUMBERS = 2**32
"""How many files and sections an index can number, from its `first_number` on."""

_PATIENCE_SECONDS = 60
_BYTES_TO_RETURN_TO_DISK = 1024 * 1024
# Fake inodes for copies in memory. Each is unique, since equal inodes mean the same index.
_NO_INODES = itertools.count(-1, -1)

SQLITE = (3, 35)
"""The oldest SQLite with `RETURNING`, and with `ON CONFLICT` without a column."""

_OTHER_PYTHON = "Install Carnet with a Python that has one, such as a current release."


class DamagedIndex(Exception):
    """The index is corrupt or was deleted, and has to be rebuilt from the vaults' files."""


class IndexNotWritable(DamagedIndex):
    """The index file cannot be written to. As for damage, call `discard` and try again."""


class WriteMarker:
    """Lets connections to one index file notice each other's commits, which replace `latest`."""

    latest = object()


class Database:
    """One connection to the index file, or to a copy in memory while the file is not writable."""

    def __init__(self, cache: Path, locked: Callable[[], AbstractContextManager[None]]) -> None:
        self.path = cache / f"index-{VERSION}.sqlite"
        self._locked = locked
        self._connection: sqlite3.Connection | None = None
        self.inode = 0
        self._is_immutable = False
        """Whether the file is open in SQLite's immutable, read-only mode."""
        self._was_not_writable = False
        """Whether the last SQLite error was raised as `IndexNotWritable`."""
        self._insufficient_bytes: int | None = None
        """The free disk space at which writing failed, or None unless the index is in memory."""
        self.cache_kilobytes = 4_000
        """The page cache's limit, enough for a large index's inner pages. It fills on demand."""
        self.first_number = 0
        """The base for file and section numbers, which must not overlap among joined indexes."""
        self.writes = WriteMarker()
        self.is_new = False
        """Whether the last `open` had to make the file."""

    @property
    def parts(self) -> Collection["Database"]:
        """The indexes to query for sections, words, vectors and triggers: on a hub, one a vault."""
        return (self,)

    def part(self, vault: str) -> "Database":
        """Return the index that holds a vault's sections and vectors."""
        return self

    @property
    def is_on_disk(self) -> bool:
        """Whether another connection to `path` would read the same data."""
        return self._insufficient_bytes is None and not self._is_immutable

    def has_number(self, n: int) -> bool:
        """Whether a file's or section's row number is in this index's range."""
        return 0 < n - self.first_number < NUMBERS

    def open(self) -> bool:
        """Connect to the index unless already connected. Return whether the connection is new."""
        if (
            self._insufficient_bytes is not None
            and self._room() > self._insufficient_bytes + _BYTES_TO_RETURN_TO_DISK
        ):
            self.close()
            self._insufficient_bytes = None
        is_current = self._insufficient_bytes is not None or self.inode == self._current_inode()
        if self._connection and is_current and not self._is_immutable:
            return False
        require_sqlite()
        self.close()
        self.is_new = False
        try:
            if self._insufficient_bytes is None and not self._open_file():
                self._create_file()
        except IndexNotWritable:
            self._leave_the_disk()
        if self._insufficient_bytes is not None:
            self._open_copy()
        return True

    def require_current(self) -> None:
        """Raise `DamagedIndex` if the index file was deleted or replaced since it was opened."""
        if (
            self._connection
            and self._insufficient_bytes is None
            and self.inode != self._current_inode()
        ):
            self._was_not_writable = False
            raise DamagedIndex("it was deleted while in use")

    def discard(self) -> None:
        """Delete the index after a `DamagedIndex`. If it was only unwritable, copy it to memory."""
        if self._was_not_writable:
            self._leave_the_disk()
            return
        with self._locked():
            self.close()
            # Another process may have met the same damage and replaced the file already.
            if self._insufficient_bytes is not None or self._current_inode() in (self.inode, 0):
                self._delete()

    def is_sound(self) -> bool:
        """Whether the index file passes a full check, which shows which of several is damaged."""
        odd = (
            "SELECT 1 FROM memories WHERE NOT json_valid(fields) UNION ALL SELECT 1 FROM vectors"
            " WHERE length(vector) != (SELECT max(length(vector)) FROM vectors)"
        )
        with suppress(DamagedIndex):
            is_usable = bool(self._connection) and not self._was_not_writable
            return is_usable and self.value("PRAGMA quick_check(1)") == "ok" and not self.rows(odd)
        return False

    def require_file(self) -> None:
        """Raise if the index is only in memory. Call it before work that must change the file."""
        if self._insufficient_bytes is not None:
            raise unusable(self.path, "the disk is full or read-only")

    def erase_deleted(self) -> None:
        """Erase deleted rows from free pages, FTS5's old segments and the write-ahead log."""
        self.require_file()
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
        # No `_errors` here, because a context manager would take as long as most queries.
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except _ERRORS as error:
            raise self._fault(error) from error

    def rows_of_parts(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return [row for part in self.parts for row in part.rows(sql, parameters)]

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
        if not wait_for(self.path, self._begin, _PATIENCE_SECONDS):
            raise unusable(self.path, "another process keeps it locked")
        try:
            yield
            self.run("COMMIT")
            self.writes.latest = object()
        finally:
            with suppress(sqlite3.Error):
                self._connection.rollback()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Run many reads in one transaction, so that they see one state and share one lock."""
        assert self._connection
        self.run("BEGIN")
        try:
            yield
        finally:
            with suppress(sqlite3.Error):
                self._connection.rollback()

    def _begin(self, seconds: float) -> bool:
        """Begin a write transaction. False if another connection wrote for all of `seconds`."""
        self.run(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            self.run("BEGIN IMMEDIATE")
        except CarnetError as error:
            if _is_busy(error):
                return False
            raise
        finally:
            self.run(f"PRAGMA busy_timeout = {_PATIENCE_SECONDS * 1000}")
        return True

    def _open_file(self) -> bool:
        """Connect to the index file. False if none of the current version exists yet."""
        self.inode, self._is_immutable = self._current_inode(), False
        if not self.inode:
            return False
        try:
            self._connect()
        except (IndexNotWritable, CarnetError) as error:
            self.close()
            if _is_busy(error) or self._has_log():
                raise
            # Even a reader needs room for SQLite's shared memory, which a full disk lacks.
            self._is_immutable, self._was_not_writable = True, False
            self._connect()
        if self.value("PRAGMA user_version") == VERSION:
            return True
        self.close()
        return False

    def _create_file(self) -> None:
        try:
            with self._locked():
                if not self._current_inode():
                    self._delete()
                    self.path.parent.mkdir(mode=0o700, exist_ok=True)
                connection = self._connect()
                if self.value("PRAGMA user_version") != VERSION:
                    self.run("PRAGMA journal_mode = WAL")
                    with self._errors():
                        connection.executescript(schema(self.first_number))
                    self.is_new = True
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise IndexNotWritable(error.strerror) from error
            raise

    def _leave_the_disk(self) -> None:
        # Closed first, since that gives back the room which the failed write took.
        self.close()
        self._insufficient_bytes, self._was_not_writable = self._room(), False

    def _open_copy(self) -> None:
        """Copy the index into memory. The next refresh adds any missing files from the vaults."""
        copy = connected(":memory:")
        try:
            with suppress(CarnetError, DamagedIndex, *_ERRORS):
                if self._open_file() and self._connection:
                    self._connection.backup(copy)
        finally:
            self.close()
            self._is_immutable = self._was_not_writable = False
        self._connection, self.inode = copy, next(_NO_INODES)
        self.run("PRAGMA foreign_keys = ON")
        self.run("PRAGMA temp_store = MEMORY")
        if self.value("PRAGMA user_version") != VERSION:
            with self._errors():
                copy.executescript(schema(self.first_number))

    def _connect(self) -> sqlite3.Connection:
        with self._errors():
            self._connection = connected(self.path.as_uri() + "?immutable=1" * self._is_immutable)
        self.inode = self._current_inode()
        self.run("PRAGMA synchronous = NORMAL")
        # Only macOS honours this setting. There, a power cut could otherwise damage the file.
        self.run("PRAGMA fullfsync = ON")
        self.run("PRAGMA foreign_keys = ON")
        self.run(f"PRAGMA cache_size = -{self.cache_kilobytes}")
        return self._connection

    def _has_log(self) -> bool:
        """Whether the write-ahead log has data. If so, the file alone may be half-written."""
        with suppress(OSError):
            return os.path.getsize(f"{self.path}-wal") > 0
        return False

    def _room(self) -> int:
        for folder in self.path.parents:
            with suppress(OSError):
                return shutil.disk_usage(folder).free
        return 0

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
        # With no room or no permission, SQLite cannot even open its log.
        is_shut_out = code & 0xFF == sqlite3.SQLITE_CANTOPEN and not (
            self._room() and os.access(self.path.parent, os.W_OK)
        )
        self._was_not_writable = is_shut_out or not _CANNOT_WRITE.isdisjoint((code, code & 0xFF))
        if self._was_not_writable:
            return IndexNotWritable(str(error))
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


def _is_busy(error: Exception) -> bool:
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def connected(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, uri=True, timeout=_PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
    )


def unusable(path: Path, error: Exception | str) -> CarnetError:
    return CarnetError(
        "storage",
        f"Cannot use the index {path}: {error}. Check its folder's permissions and the free "
        "space, then try again. Your memories are not affected.",
    )


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < SQLITE:
        raise CarnetError(
            "storage",
            f"Carnet needs SQLite {SQLITE[0]}.{SQLITE[1]} or newer, and this Python has "
            f"{sqlite3.sqlite_version}. {_OTHER_PYTHON}",
        )


def require_sqlite_features() -> None:
    """Raise if SQLite lacks FTS5 or JSON. The check is slow, so call it only after a failure."""
    trials = {"FTS5": "CREATE VIRTUAL TABLE t USING fts5 (a)", "JSON": "SELECT json('1')"}
    with closing(sqlite3.connect(":memory:")) as connection:
        for feature, sql in trials.items():
            try:
                connection.execute(sql)
            except sqlite3.DatabaseError as error:
                raise CarnetError(
                    "storage",
                    f"Carnet needs an SQLite with {feature}, and this Python's "
                    f"{sqlite3.sqlite_version} was built without it. {_OTHER_PYTHON}",
                ) from error
