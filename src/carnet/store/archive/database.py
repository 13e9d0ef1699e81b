"""The archive's SQLite file. Clients delete their transcripts, so it cannot be rebuilt."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.store.config import Home
from carnet.store.locks import Lock
from carnet.system.locality import disk_of

VERSION = 4

_TO_VERSION_1 = """
BEGIN IMMEDIATE;
-- `epoch` changes whenever something is deleted, so that what processes hold in memory is dropped.
CREATE TABLE IF NOT EXISTS totals (
    one INTEGER PRIMARY KEY, epoch BLOB NOT NULL, passages INTEGER NOT NULL, model TEXT NOT NULL,
    scanned_for_statements INTEGER NOT NULL
);
INSERT OR IGNORE INTO totals VALUES (1, randomblob(8), 0, '', 0);

CREATE TABLE IF NOT EXISTS files (
    n INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp TEXT, bookmark TEXT, problem TEXT
);
CREATE TABLE IF NOT EXISTS places (
    n INTEGER PRIMARY KEY, folder TEXT NOT NULL, project TEXT NOT NULL, name TEXT NOT NULL,
    aliases TEXT NOT NULL, UNIQUE (folder, project)
);
-- A forgotten one keeps its row and nothing else, so that it is not taken in again.
CREATE TABLE IF NOT EXISTS conversations (
    n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, place INTEGER NOT NULL,
    began REAL, ended REAL, added REAL NOT NULL DEFAULT 0, passages INTEGER NOT NULL DEFAULT 0,
    positions INTEGER NOT NULL DEFAULT 0, exchange INTEGER NOT NULL DEFAULT 0,
    forgotten INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS conversations_by_end ON conversations (ended);
-- A short hash of each turn that was taken in.
CREATE TABLE IF NOT EXISTS taken (key INTEGER PRIMARY KEY);

-- `turn` and `exchange` are the positions at which those begin.
CREATE TABLE IF NOT EXISTS passages (
    n INTEGER PRIMARY KEY AUTOINCREMENT, conversation INTEGER NOT NULL, place INTEGER NOT NULL,
    position INTEGER NOT NULL, turn INTEGER NOT NULL, exchange INTEGER NOT NULL,
    kind TEXT NOT NULL, time REAL NOT NULL, file INTEGER NOT NULL, locator TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS passages_in_order ON passages (conversation, position);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, tokenize = ascii);
CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab (words, row);

CREATE TABLE IF NOT EXISTS unembedded (
    is_user_s INTEGER, passage INTEGER, PRIMARY KEY (is_user_s, passage)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS vectors (
    n INTEGER PRIMARY KEY AUTOINCREMENT, passage INTEGER NOT NULL UNIQUE, vector BLOB NOT NULL
);
-- Apart from the vectors, so that all of these are quick to load.
CREATE TABLE IF NOT EXISTS sketches (n INTEGER PRIMARY KEY, sketch BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS word_vectors (passage INTEGER PRIMARY KEY, signs BLOB NOT NULL);

CREATE TABLE IF NOT EXISTS statements (
    n INTEGER PRIMARY KEY, passage INTEGER NOT NULL, text TEXT NOT NULL, type TEXT NOT NULL,
    vector BLOB
);
PRAGMA user_version = 1;
COMMIT;
"""

_TO_VERSION_2 = """
BEGIN IMMEDIATE;
-- For the fingerprints of secrets.
ALTER TABLE totals ADD salt BLOB;
-- A digest of the purges and the stored secrets that have been erased here.
ALTER TABLE totals ADD scrubbed_for TEXT NOT NULL DEFAULT '';
-- Set until erased text has also left the free pages and the write-ahead log.
ALTER TABLE totals ADD has_remnants INTEGER NOT NULL DEFAULT 0;
-- Set until what version 1 stored has been screened by today's rules.
ALTER TABLE totals ADD is_unscreened INTEGER NOT NULL DEFAULT 0;
-- The last reading of the clock that was believed, and the first since then that was not.
ALTER TABLE totals ADD clock REAL;
ALTER TABLE totals ADD leap REAL;
UPDATE totals SET salt = randomblob(16), is_unscreened = passages > 0, clock = min(
    {now}, coalesce((SELECT max(max(ended, added)) FROM conversations), {now})
);

-- Version 1 did not look for secrets in tools' output.
ALTER TABLE files ADD is_unscreened INTEGER NOT NULL DEFAULT 0;
UPDATE files SET is_unscreened = 1;
-- Set when one of its conversations was dropped for age or size.
ALTER TABLE files ADD has_dropped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE places ADD root TEXT NOT NULL DEFAULT '';
-- A digest of the exclusions under which the rest of it stays out.
ALTER TABLE conversations ADD excluded_by TEXT NOT NULL DEFAULT '';
-- Null for a turn that may never be taken in again.
ALTER TABLE taken ADD conversation INTEGER;
-- The turn's first passage. A rewind that deletes it lets the turn be taken in again.
ALTER TABLE taken ADD passage INTEGER;

-- The turns that the user took back, which stay out if an older transcript still has them.
-- `state` is 'lifted' if their branch went on after all, so that an older transcript cannot take
-- them back again, and 'forgotten' if the user has since erased their time or project.
CREATE TABLE rewinds (
    session TEXT, first_line INTEGER, last_line INTEGER, since REAL, until REAL,
    conversation INTEGER NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (session, first_line, last_line, since, until)
) WITHOUT ROWID;

-- The places that a conversation has been in or has named.
CREATE TABLE visits (
    conversation INTEGER, place INTEGER, PRIMARY KEY (conversation, place)
) WITHOUT ROWID;
-- Salted hashes of the values that were shown to be secret. Conversation 0 stands for all.
CREATE TABLE secrets (
    conversation INTEGER, anchor INTEGER, length INTEGER, digest BLOB,
    PRIMARY KEY (conversation, digest)
) WITHOUT ROWID;
PRAGMA user_version = 2;
COMMIT;
"""

_TO_VERSION_3 = """
BEGIN IMMEDIATE;
DROP TABLE word_vectors;
PRAGMA user_version = 3;
COMMIT;
"""

_TO_VERSION_4 = """
BEGIN IMMEDIATE;
-- Episodes are worked out from the passages, whose positions `first` and `last` are.
CREATE TABLE episodes (
    n INTEGER PRIMARY KEY AUTOINCREMENT, conversation INTEGER NOT NULL, place INTEGER NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, began REAL NOT NULL, ended REAL NOT NULL,
    embedded_texts TEXT NOT NULL, UNIQUE (conversation, first)
);
CREATE INDEX episodes_by_end ON episodes (ended);
CREATE INDEX passages_by_file ON passages (file);
-- The conversations whose latest passages are in no episode yet.
CREATE TABLE uncut (conversation INTEGER PRIMARY KEY);
INSERT INTO uncut SELECT n FROM conversations WHERE passages;

CREATE TABLE links (
    episode INTEGER NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL,
    time REAL NOT NULL
);
CREATE INDEX links_by_key ON links (kind, key);
CREATE INDEX links_by_episode ON links (episode);
CREATE VIRTUAL TABLE episode_words USING fts5 (terms, tokenize = ascii);
CREATE VIRTUAL TABLE episode_vocabulary USING fts5vocab (episode_words, row);

CREATE TABLE unembedded_episodes (
    episode INTEGER PRIMARY KEY, due REAL NOT NULL, task TEXT NOT NULL, outcome TEXT NOT NULL
);
-- The task's vector, followed by the outcome's.
CREATE TABLE episode_vectors (
    n INTEGER PRIMARY KEY AUTOINCREMENT, episode INTEGER NOT NULL UNIQUE, vector BLOB NOT NULL
);
CREATE TABLE episode_sketches (n INTEGER PRIMARY KEY, sketch BLOB NOT NULL);

-- The stretches of a conversation that the curator has read, and in which of its runs.
CREATE TABLE verdicts (
    conversation INTEGER, first INTEGER, last INTEGER, run TEXT NOT NULL,
    PRIMARY KEY (conversation, first, last)
) WITHOUT ROWID;
DROP TABLE statements;
ALTER TABLE totals DROP scanned_for_statements;
PRAGMA user_version = 4;
COMMIT;
"""

_COPY_WITHOUT_TEXT = """
BEGIN;
REPLACE INTO totals SELECT * FROM original.totals;
INSERT INTO files SELECT * FROM original.files;
INSERT INTO places SELECT * FROM original.places;
INSERT INTO conversations SELECT * FROM original.conversations;
INSERT INTO taken SELECT * FROM original.taken;
INSERT INTO rewinds SELECT * FROM original.rewinds;
INSERT INTO visits SELECT * FROM original.visits;
INSERT INTO secrets SELECT * FROM original.secrets;
INSERT INTO passages
SELECT n, conversation, place, position, turn, exchange, kind, time, file, locator, ''
FROM original.passages;
COMMIT;
DETACH original;
"""


class Archive:
    """One thread's connection to the archive. Call `open` before each piece of work."""

    def __init__(self, home: Home) -> None:
        self.path = home.archive
        self.writers = Lock(self.path.with_name("lock"))
        """The lock for adding or erasing passages, so nothing is forgotten while half added."""
        self._home = home
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._is_copy = False

    def open(self, *, create: bool = False) -> bool:
        """Connect to the archive if need be. Return False if its file does not exist."""
        if self._is_copy:
            return True
        if create and not self.path.exists():
            self._home.create()
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            self.path.touch(mode=0o600)
        try:
            inode = self.path.stat().st_ino
        except FileNotFoundError:
            self.close()
            return False
        if not self._connection or inode != self._inode:
            self.close()
            with self._errors():
                self._connection, self._inode = self._connected(), inode
        return True

    def open_if_current(self) -> bool:
        """Like `open`, but return False instead of waiting for another process to migrate it."""
        if self._connection or not self.path.exists():
            return self.open()
        with self._errors(), closing(sqlite3.connect(self.path, timeout=0.1)) as probe:
            [(version,)] = probe.execute("PRAGMA user_version")
        return version == VERSION and self.open()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def scratch_copy(self) -> Iterator[None]:
        """Run a block on a temporary copy without the passages' text, so that nothing changes."""
        from tempfile import TemporaryDirectory

        exists, real = self.open(), (self._connection, self.writers)
        # SQLite unlinks a database that has no name, so even a crash leaves nothing of it.
        copy = sqlite3.connect("", isolation_level=None)
        try:
            with TemporaryDirectory() as folder:
                self._connection, self.writers = copy, Lock(Path(folder, "lock"))
                self._is_copy = True
                with self._errors():
                    _migrate(copy, is_local=False)
                    if exists:
                        copy.execute("ATTACH ? AS original", (os.fspath(self.path),))
                        copy.executescript(_COPY_WITHOUT_TEXT)
                yield
        finally:
            (self._connection, self.writers), self._is_copy = real, False
            copy.close()

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        assert self._connection
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._fault(error) from error

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def for_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._connection
        with self._errors():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """Run a block in a transaction. Use `DEFERRED` for reads that must see one state."""
        assert self._connection
        self.rows(f"BEGIN {kind}")
        try:
            yield
            self.rows("COMMIT")
        finally:
            with suppress(sqlite3.Error):
                self._connection.rollback()

    def used_bytes(self) -> int:
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        return int(pages * self.value("PRAGMA page_size"))

    def _connected(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=60, isolation_level=None, check_same_thread=False
        )
        try:
            if not (is_local := disk_of(self.path) == "local"):
                _leave_wal(connection)
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if is_local else 'FULL'}")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("PRAGMA cache_size = -16000")
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > VERSION:
                message = f"A newer Carnet wrote {self.path}. Upgrade this one to use it."
                raise CarnetError("storage", message)
            if version < VERSION:
                with self.writers.held():
                    _migrate(connection, is_local=is_local)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._fault(error) from error

    def _fault(self, error: sqlite3.DatabaseError) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        is_damaged = error.sqlite_errorcode & 0xFF in (
            sqlite3.SQLITE_CORRUPT,
            sqlite3.SQLITE_NOTADB,
        )
        remedy = (
            f"Restore or delete {os.fspath(self.path.parent)}, then add your transcripts again."
            if is_damaged
            else "Check its folder's permissions and the free space, then try again."
        )
        return CarnetError("storage", f"Cannot use the archive of conversations: {error}. {remedy}")


def _leave_wal(connection: sqlite3.Connection) -> None:
    """Turn off the write-ahead log, which needs shared memory that a network disk cannot give."""
    # With an exclusive lock, SQLite reads an existing log without that memory.
    for setting in ("locking_mode = EXCLUSIVE", "journal_mode = DELETE", "locking_mode = NORMAL"):
        connection.execute(f"PRAGMA {setting}")


def _migrate(connection: sqlite3.Connection, *, is_local: bool) -> None:
    # Read again, since another process may have migrated it while this one waited for the lock.
    [(version,)] = connection.execute("PRAGMA user_version")
    if not version:
        connection.execute("PRAGMA page_size = 16384")
        if is_local:
            connection.execute("PRAGMA journal_mode = WAL")
    scripts = _TO_VERSION_1, _TO_VERSION_2.format(now=time.time()), _TO_VERSION_3, _TO_VERSION_4
    for script in scripts[version:]:
        connection.executescript(script)
