"""Several vaults' indexes, read as one. No other is opened, so no query can reach another vault.

`files`, `memories`, `folders` and `links` are views over all of them. Queries for sections,
words or vectors must go to each of the `parts`.
"""

import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from carnet.store.index.database import Database, connected
from carnet.store.index.schema import schema

MOST_ATTACHED = 10
"""SQLite's limit on attached databases. The rows of any further vaults are copied."""

_TABLES = ("files", "folders", "links")
_JOINED = (*_TABLES, "memories")
_UNJOINED = set(re.findall(r"CREATE (?:VIRTUAL )?TABLE (\w+)", schema(0))).difference(_TABLES)
_CACHE_KILOBYTES = 500


class JointIndex(Database):
    """A read-only union of indexes, reusable by any request that reaches the same index files."""

    def __init__(self, cache: Path, parts: Mapping[str, Database]) -> None:
        super().__init__(cache, nullcontext)
        self._parts = parts
        self._copied: dict[str, object] = {}
        """For each vault whose rows are copied, its index's write marker at the last copy."""
        self._in_snapshot = False
        # A temporary file, which has no name and goes with the connection.
        self._connection = connected("")
        try:
            self._join()
        except BaseException:
            self.close()
            raise

    @property
    def parts(self) -> Collection[Database]:
        return self._parts.values()

    def part(self, vault: str) -> Database:
        return self._parts[vault]

    def use(self, parts: Mapping[str, Database]) -> None:
        """Replace the connections to the vaults' indexes with others to the same files."""
        self._parts = parts

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        if self._copied and not self._in_snapshot:
            self._copy_changed()
        return super().rows(sql, parameters)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._copy_changed()
        with ExitStack() as stack:
            for part in self.parts:
                stack.enter_context(part.snapshot())
            stack.enter_context(super().snapshot())
            self._in_snapshot = True
            stack.callback(setattr, self, "_in_snapshot", False)
            yield

    def _join(self) -> None:
        assert self._connection
        on_disk = [name for name, part in self._parts.items() if part.is_on_disk]
        if on_disk[MOST_ATTACHED:]:
            on_disk.sort(key=lambda name: -self._parts[name].value("SELECT count(*) FROM files"))
        attached = {f"part{n}": name for n, name in enumerate(on_disk[:MOST_ATTACHED])}
        self._copied = dict.fromkeys(self._parts.keys() - attached.values())
        for source, name in attached.items():
            self.run(f"ATTACH ? AS {source}", (f"{self._parts[name].path.as_uri()}?mode=ro",))
            self.run(f"PRAGMA {source}.cache_size = -{_CACHE_KILOBYTES}")
        sources = list(attached)
        if self._copied or not attached:
            sources.append("main")
            with self._errors():
                self._connection.executescript(schema(0))
            # The counts are copied like any other rows.
            self.run("DROP TRIGGER memory_added")
        for table in _JOINED:
            union = " UNION ALL ".join(f"SELECT * FROM {source}.{table}" for source in sources)
            self.run(f"CREATE TEMP VIEW {table} AS {union}")
        self._connection.set_authorizer(_only_what_is_joined)

    def _copy_changed(self) -> None:
        for name, copied in self._copied.items():
            if (state := self._parts[name].writes.latest) != copied:
                self._copy(name, self._parts[name])
                self._copied[name] = state

    def _copy(self, name: str, part: Database) -> None:
        assert self._connection
        self._connection.set_authorizer(None)
        try:
            with self.transaction(), part.snapshot(), self._errors():
                own = "SELECT n FROM main.files WHERE vault = ?"
                self.run(f"DELETE FROM main.links WHERE file IN ({own})", (name,))
                self.run("DELETE FROM main.files WHERE vault = ?", (name,))
                self.run("DELETE FROM main.folders WHERE vault = ?", (name,))
                for table in _TABLES:
                    if rows := part.rows(f"SELECT * FROM {table}"):
                        sql = f"INSERT INTO main.{table} VALUES ({', '.join('?' * len(rows[0]))})"
                        self._connection.executemany(sql, rows)
        finally:
            self._connection.set_authorizer(_only_what_is_joined)

    def _fault(self, error: Exception) -> Exception:
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_AUTH:
            return sqlite3.ProgrammingError(f"{error}: ask each of the index's parts")
        return super()._fault(error)


def _only_what_is_joined(action: int, table: str | None, *_: str | None) -> int:
    """Authorise an SQLite action, unless it is ATTACH or a read of a table that is not joined.

    SQLite would silently read such a table from the first vault's index alone.
    """
    is_refused = action == sqlite3.SQLITE_ATTACH or (
        action == sqlite3.SQLITE_READ and table in _UNJOINED
    )
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK
