"""The index's table of files: writing its rows, and looking up memories in it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from carnet.model.capability import capability_name
from carnet.model.layout import PERSONAL, kind_of
from carnet.model.links import linked_paths
from carnet.model.memory import Memory, State, last_touched, review_date
from carnet.model.sameness import fact_key, is_same_text
from carnet.model.standing import standing_of
from carnet.model.triggers import keys_of
from carnet.store.index.database import DamagedIndex, Database
from carnet.store.index.sections import Embeddings, add_sections, embeddings_of
from carnet.text.dates import Span, sortable
from carnet.text.plain import folded
from carnet.text.sections import SECTION_CHARS
from carnet.text.terms import terms

MAY_REPLACE, MAY_BE_REPLACED_BY = "may_replace", "may_be_replaced_by"
"""The fields by which one memory says that it may replace, or be replaced by, another."""
MAY_CORRECT = "may_correct"
"""The relation from a newer memory to an older one that its text seems to correct.

It is a guess, which the memories' scopes or a reviewer's decision can overrule.
"""
REVIEW_FIELDS = ("disputed", "conflict_of", "watch")
"""The frontmatter fields that can make a current memory need review."""
LINKS = ("supersedes", "related", "conflict_of", MAY_REPLACE, MAY_BE_REPLACED_BY)


@dataclass(frozen=True)
class Visibility:
    """A filter for the memories that a caller can see, by machine, project and type."""

    machine: str | None
    """The caller's machine. None matches the memories of every machine."""
    projects: frozenset[str] | None
    """The visible project folders, besides the global scope. None means every project."""
    type: str | None = None

    def condition(self) -> tuple[str, list[object]]:
        """Return this filter as SQL and parameters, for the `files` or `buckets` table."""
        sql = "coalesce(machine = ?, TRUE)"
        parameters: list[object] = [self.machine]
        if self.projects is not None:
            sql += " AND (project IS NULL OR project IN (SELECT value FROM json_each(?)))"
            parameters.append(json.dumps(list(self.projects)))
        if self.type:
            sql += " AND type = ?"
            parameters.append(self.type.casefold())
        return sql, parameters

    def sees(self, memory: Memory) -> bool:
        project = memory.scope.project
        return (not self.machine or memory.machine in (None, self.machine)) and (
            not project or self.projects is None or project in self.projects
        )


_MEMORIES = "SELECT vault, path, id, fields, body, superseded FROM memories"
# Saying "not current" lets SQLite use the small index of the other states.
_IN_STATE = {
    "current": "state = 'current' AND NOT superseded",
    "outdated": "(state = 'outdated' OR state = 'current' AND superseded)",
    "draft": "state != 'current' AND state = 'draft'",
    "forgotten": "state != 'current' AND state = 'forgotten'",
}


class Files:
    """Reads and writes the index's `files` table, and builds memories from its rows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(
        self,
        vault: str,
        path: str,
        stamp: str,
        memory: Memory | None,
        problem: str | None,
        embeddings: Embeddings,
    ) -> None:
        """Index a file, reusing `embeddings`, to which the file's old embeddings are added."""
        self.remove(vault, path, embeddings)
        kind = kind_of(path) if memory else None
        row: dict[str, object] = {"vault": vault, "path": path, "stamp": stamp, "kind": kind}
        row |= {"folder": path.rpartition("/")[0], "problem": problem}
        if memory:
            row |= {
                "id": memory.id,
                "project": memory.scope.project,
                "module": memory.scope.module,
                "machine": memory.machine,
                "type": memory.type.casefold(),
                "key": memory.key,
                "status": memory.status,
                "state": memory.state,
                "date": sortable(memory.date),
                "due": sortable(review_date(memory)),
                "touched": sortable(last_touched(memory)) or "",
                "marked": is_marked(memory),
                "standing": standing_of(memory) if kind == "memory" else None,
                "author": folded(memory.by or ""),
                "tags": "".join(f",{folded(tag)}," for tag in memory.tags),
                "fingerprint": fact_key(memory.content),
                "origin": next((str(e.get("origin")) for e in memory.entries("imported")), None),
                "fields": json.dumps(memory.fields),
                "body": memory.body,
            }
        n = self._database.run(
            f"INSERT INTO files (n, {', '.join(row)})"
            f" VALUES (coalesce((SELECT max(n) FROM files), ?) + 1{', ?' * len(row)})",
            [self._database.first_number, *row.values()],
        )
        if memory and kind == "memory":
            links = [(relation, id) for relation in LINKS for id in memory.ids(relation)]
            links += [("path", target) for target in linked_paths(path, memory.body)]
            for link in links:
                self._database.run("INSERT INTO links VALUES (?, ?, ?)", (n, *link))
            for key in keys_of(memory) if memory.state == "current" else ():
                self._database.run("INSERT INTO triggers VALUES (?, ?)", (key, n))
            if memory.state in ("current", "outdated") and memory.content:
                add_sections(self._database, n, memory, embeddings)

    def remove(self, vault: str, path: str, embeddings: Embeddings) -> None:
        n = self._database.value("SELECT n FROM files WHERE vault = ? AND path = ?", (vault, path))
        if n is not None:
            embeddings |= embeddings_of(self._database, n)
            self._database.run("DELETE FROM files WHERE n = ?", (n,))

    def vaults(self) -> set[str]:
        # One look-up a vault, where DISTINCT would read every row.
        found = self._database.rows(
            "WITH RECURSIVE names (name) AS (SELECT min(vault) FROM files UNION ALL"
            " SELECT (SELECT min(vault) FROM files WHERE vault > name) FROM names"
            " WHERE name NOT NULL) SELECT name FROM names WHERE name NOT NULL"
        )
        return {name for (name,) in found}

    def vaults_of(self, ids: Sequence[str]) -> list[tuple[str, str]]:
        """Return (id, vault) for each vault that has one of these ids."""
        sql = "SELECT id, vault FROM files WHERE id IN (SELECT value FROM json_each(?))"
        return self._database.rows(sql, (json.dumps(ids),))

    def drop_vault(self, vault: str) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM files WHERE vault = ?", (vault,))

    def distrust(self, vault: str) -> None:
        """Mark all of a vault's files to be indexed again. They keep their embeddings."""
        with self._database.transaction():
            self._database.run("UPDATE files SET stamp = '?' WHERE vault = ?", (vault,))

    def stamps(self, vault: str, path: str = "") -> dict[str, str]:
        """Return the size-and-time stamp that each file at or below a path had when indexed."""
        select = "SELECT path, stamp FROM files WHERE vault = ?1"
        if not path:
            return dict(self._database.rows(select, (vault,)))
        below = f"{select} AND path > ?2 || '/' AND path < ?2 || '0'"
        return dict(self._database.rows(f"{select} AND path = ?2 UNION ALL {below}", (vault, path)))

    def problems(self) -> list[tuple[str, str, str]]:
        """Return the vault, path and message of each file in which indexing found a problem."""
        return sorted(
            self._database.rows("SELECT vault, path, problem FROM files WHERE problem IS NOT NULL")
        )

    def count_in(self, vault: str, folder: str) -> int:
        sql = "SELECT count(*) FROM files WHERE vault = ? AND folder = ?"
        return int(self._database.value(sql, (vault, folder)))

    def of_kind(self, kind: str) -> list[Memory]:
        """Return the files of a kind other than memory, such as project files, sorted by path."""
        return sorted(self._others("kind = ?", (kind,)), key=lambda file: file.path)

    def capabilities(self) -> dict[str, Memory]:
        """Return capability files by name, or `vault/name` if a shared one's name is taken."""
        found: dict[str, Memory] = {}
        for file in sorted(
            self.of_kind("capability"), key=lambda f: (f.vault != PERSONAL, f.vault)
        ):
            name = capability_name(file)
            found[f"{file.vault}/{name}" if name in found else name] = file
        return found

    def handoffs(self, projects: Iterable[str] | None) -> list[Memory]:
        """List these projects' handoffs, newest first. "" is the global scope, and None all."""
        within = "?1 IS NULL OR coalesce(project, '') IN (SELECT value FROM json_each(?1))"
        listed = None if projects is None else json.dumps(list(projects))
        return self._others(f"kind = 'handoff' AND ({within}) ORDER BY date DESC, id", (listed,))

    def at(self, vault: str, path: str) -> Memory | None:
        return next(iter(self._where("vault = ? AND path = ?", (vault, path))), None)

    def in_folder(self, vault: str, folder: str) -> list[Memory]:
        found = self._where("vault = ? AND folder = ?", (vault, folder))
        return sorted(found, key=lambda memory: memory.path)

    def with_id(self, prefix: str) -> list[Memory]:
        """Find up to six memories whose id has this prefix, or if there are none, handoffs.

        Handoffs are included because they can be forgotten and approved by id too.
        """
        begins = "id >= ?1 AND id < ?1 || '~' LIMIT 6"
        return self._where(begins, (prefix,)) or self._others(
            f"+kind = 'handoff' AND {begins}", (prefix,)
        )

    def with_key(self, key: str, state: str) -> list[Memory]:
        return self._where(f"key = ? AND {_IN_STATE[state]}", (key,))

    def with_text(self, text: str) -> list[Memory]:
        """Find the memories, in any state, whose text is the same by `is_same_text`."""
        return [memory for memory in self.with_fact(text) if is_same_text(memory.content, text)]

    def with_fact(self, text: str) -> list[Memory]:
        """Find the memories that may have this text, ignoring headings and the paths in links."""
        return self._where("fingerprint = ?", (fact_key(text),))

    def with_section(self, opening: str, visibility: Visibility) -> list[Memory]:
        """Find the long, current memories that have a section that begins with `opening`."""
        # Long words are rare ones, and the last may have been cut short.
        words = sorted(set(terms(opening[:300])[:-3]), key=len)[-4:]
        sql, parameters = visibility.condition()
        holding = (
            "SELECT file FROM words CROSS JOIN sections ON sections.n = words.rowid"
            " WHERE words MATCH ? AND instr(text, ?) = 1"
        )
        condition = (
            f"n IN ({holding}) AND length(body) > {SECTION_CHARS} AND {sql}"
            f" AND {_IN_STATE['current']}"
        )
        given = [" ".join(f'"{word}"' for word in words or ["?"]), opening, *parameters]
        return _memories(self._database.rows_of_parts(f"{_MEMORIES} WHERE {condition}", given))

    def with_origin(self, origin: str, *, prefix: bool = False) -> list[Memory]:
        return self._where("origin BETWEEN ? AND ?", (origin, origin + "~" * prefix))

    def quoting(self, text: str) -> list[Memory]:
        """Find the memories with this text anywhere in their fields. This reads every row."""
        return self._where("instr(lower(fields), ?)", (json.dumps(text)[1:-1].lower(),))

    def numbered(self, numbers: Iterable[int]) -> dict[int, Memory]:
        """Return the memories with these row numbers in the `files` table, keyed by row number."""
        sql = (
            "SELECT vault, path, id, fields, body, superseded, n FROM memories"
            " WHERE n IN (SELECT value FROM json_each(?))"
        )
        rows = self._database.rows(sql, (json.dumps(list(numbers)),))
        return {
            row[6]: (_recent if len(str(row[4])) < SECTION_CHARS else _memory)(row[:6])
            for row in rows
        }

    def linking_to(self, id: str, relation: str) -> list[Memory]:
        """Find the memories that refer to an id through `relation`, such as `supersedes`."""
        linking = "n IN (SELECT file FROM links WHERE target = ? AND relation = ?)"
        return self._where(linking, (id, relation))

    def overriding(self, id: str) -> list[Memory]:
        """Find the current memories whose `overrides` field has this id. They are `related` too."""
        linking = "n IN (SELECT file FROM links WHERE target = ? AND relation = 'related')"
        marked = f"{linking} AND instr(fields, '\"overrides\"') AND {_IN_STATE['current']}"
        return [memory for memory in self._where(marked, (id,)) if id in memory.ids("overrides")]

    def seen(
        self,
        visibility: Visibility,
        state: State = "current",
        limit: int = -1,
        among: list[int] | None = None,
    ) -> list[Memory]:
        """List the visible memories, newest first. `among` limits them to these file numbers."""
        sql, parameters = _narrowed(visibility, among)
        order = "ORDER BY date DESC LIMIT ?"
        return self._where(f"{sql} AND {_IN_STATE[state]} {order}", [*parameters, limit])

    def dated_within(self, span: Span, field: str = "") -> list[int]:
        """Return the file numbers of the memories dated in `span` whose fields contain `field`."""
        # A day wider, since a date with no time is no instant.
        ends = (span.start and span.start - timedelta(1), span.end and span.end + timedelta(1))
        rows = self._database.rows(
            "SELECT n, date FROM files WHERE +kind = 'memory' AND (?1 = '' OR instr(fields, ?1))"
            + " AND date BETWEEN coalesce(?2, '') AND coalesce(?3, '~')" * bool(span),
            (field, *map(sortable, ends if span else ())),
        )
        return [n for n, date in rows if not span or span.holds(datetime.fromisoformat(f"{date}Z"))]

    def binding(self, visibility: Visibility, vaults: Sequence[str]) -> list[Memory]:
        """Return these vaults' binding rules, which override a user's own values, newest first.

        Only current memories that the caller can see are included.
        """
        sql, parameters = visibility.condition()
        return self._where(
            f"vault IN (SELECT value FROM json_each(?)) AND {sql} AND {_IN_STATE['current']}"
            " AND json_type(fields, '$.binding') = 'true' ORDER BY date DESC",
            [json.dumps(vaults), *parameters],
        )

    def count_seen(
        self, visibility: Visibility, state: State = "current", among: list[int] | None = None
    ) -> int:
        """Count the visible memories whose files have this state.

        This is fast, but counts a superseded memory as current until its own file is updated.
        """
        sql, parameters = _narrowed(visibility, among)
        count = f"SELECT count(*) FROM files WHERE {sql} AND +kind = 'memory' AND state = ?"
        return int(self._database.value(count, [*parameters, state]))

    def in_vault(self, vault: str) -> list[Memory]:
        return self._where("vault = ? ORDER BY path", (vault,))

    def project_folders(self) -> set[str]:
        rows = self._database.rows(
            "SELECT DISTINCT substr(folder, 10, instr(substr(folder, 10) || '/', '/') - 1)"
            " FROM folders WHERE memories AND folder GLOB 'projects/*'"
        )
        return {name for (name,) in rows}

    def folders(self) -> list[tuple[str, str, int]]:
        """Return (vault, folder, number of current memories) for each folder that has any."""
        return self._database.rows("SELECT vault, folder, memories FROM folders WHERE memories")

    def _others(self, condition: str, parameters: Sequence[object]) -> list[Memory]:
        # Saying "not a memory" lets SQLite use the small index of the other kinds.
        sql = "SELECT vault, path, id, fields, body, 0 FROM files WHERE kind != 'memory'"
        return _memories(self._database.rows(f"{sql} AND {condition}", parameters))

    def _where(self, condition: str, parameters: Sequence[object]) -> list[Memory]:
        return _memories(self._database.rows(f"{_MEMORIES} WHERE {condition}", parameters))


def _narrowed(visibility: Visibility, among: list[int] | None) -> tuple[str, list[object]]:
    sql, parameters = visibility.condition()
    if among is None:
        return sql, parameters
    return f"{sql} AND n IN (SELECT value FROM json_each(?))", [*parameters, json.dumps(among)]


def _memories(rows: Iterable[Sequence[str]]) -> list[Memory]:
    return list(map(_memory, rows))


def _memory(row: Sequence[str]) -> Memory:
    try:
        return Memory(row[0], row[1], row[2], json.loads(row[3]), row[4], bool(row[5]))
    except (ValueError, TypeError) as error:
        raise DamagedIndex("a file's fields cannot be read") from error


# A session's queries keep finding the same memories, so cache them with their dates and states.
_recent = lru_cache(maxsize=2048)(_memory)


def is_marked(memory: Memory) -> bool:
    """Whether a memory's own fields call for review: it is a draft, or has `REVIEW_FIELDS`."""
    signs = memory.fields.keys() & REVIEW_FIELDS
    return memory.state == "draft" or (memory.state == "current" and bool(signs))
