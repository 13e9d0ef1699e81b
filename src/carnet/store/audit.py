"""The audit log: who read or wrote which id, and when. It holds no memory's text or query."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from carnet.store.config import Home
from carnet.text.dates import format_time, now
from carnet.text.ids import typed_id

MAX_BYTES = 4 * 1024 * 1024
"""The size limit of each of the two log files. When the newer is full, it replaces the older."""

USES = ("recall", "browse", "context", "deliver", "query", "resume")
"""The actions that count as using a memory. Merely listing a memory does not."""

LOOKS = ("browse", "list", "mention")
"""The actions that a page or a listing leaves, by showing a memory."""

VERBS = {
    "creation": "remembered",
    "proposal": "proposed",
    "addition": "added by hand",
    "update": "edited",
    "edit": "edited by hand",
    "deprecation": "replaced",
    "confirmation": "confirmed",
    "forget": "forgot",
    "deletion": "deleted by hand",
    "removal": "removed",
    "purge": "erased",
    "restore": "restored",
    "move": "moved",
    "approval": "approved",
    "rejection": "rejected",
    "import": "imported",
    "tidy": "tidied",
    "undo": "undid a change",
    "recall": "recalled",
    "browse": "opened",
    "list": "listed",
    "mention": "was shown",
    "context": "started with",
    "deliver": "was given",
    "dispute": "disputed",
}
"""How the pages word each action."""

# The words that people search the log for, and the actions that they mean.
_SYNONYMS = {
    word: actions.split()
    for words, actions in {
        "remember add create save": "creation proposal addition import",
        "edit change pin unpin tag": "update edit",
        "correct replace": "deprecation",
        "remove delete erase": "forget deletion removal purge",
        "confirm": "confirmation",
        "approve": "approval",
        "reject": "rejection",
        "read": " ".join({*USES, *LOOKS}),
    }.items()
    for word in words.split()
}

_IDS_A_LINE = 250
_GLANCE_SECONDS = 120
_MOST_GLANCED = 20_000

_glanced: dict[tuple[str, str], float] = {}
"""For each actor and memory id, the time until which listing it again is not logged."""


class Cost(TypedDict, total=False):
    """The tokens that a delivery or a reply took, and what is needed to replay its session."""

    tokens: int
    project: str
    """The project's folder in the vault."""
    session: str
    """A digest of the session's id. A call over MCP has none."""
    event: str
    places: list[str]
    """The files at which memories arrived, or words such as `its error`."""
    episodes: list[str]


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    """A filter for audit log entries. An empty field matches every entry."""

    id: str = ""
    """The beginning of a memory's id, or of a name such as a capability's."""
    by: str = ""
    action: str = ""
    """An action, its first word, or an everyday word for it such as `remember`."""
    since: str = ""
    without_looks_by: str = ""
    """An actor whose page views and listings are left out."""

    @cached_property
    def actions(self) -> list[str]:
        word = self.action.strip().lower()
        worded = (action for action, verb in VERBS.items() if verb == word)
        return [word, *_SYNONYMS.get(word, ()), *worded] if word else []

    @cached_property
    def beginnings(self) -> tuple[str, ...]:
        """The `id` filter as typed, and again with letters that look like digits read as digits."""
        return (self.id.strip().lower(), typed_id(self.id)) if self.id.strip() else ()

    def holds(self, entry: dict[str, Any]) -> bool:
        return (
            entry["at"] >= self.since
            and self.by.strip().lower() in entry["by"].lower()
            and not (entry["by"] == self.without_looks_by and entry["action"] in LOOKS)
            and (
                not self.actions
                or entry["action"] in self.actions
                or entry["action"].startswith(f"{self.actions[0]} ")
            )
            and (
                not self.beginnings
                or any(i.lower().startswith(self.beginnings) for i in entry["ids"])
            )
        )


class Audit:
    """A home's audit log: a file of JSON lines, and the older file that it rotates into."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._newer = home.state / "audit.jsonl"
        self._older = home.state / "audit.1.jsonl"

    def record(
        self,
        by: str,
        action: str,
        ids: Sequence[str],
        vault: str = "",
        change: str | None = None,
        cost: Cost | None = None,
    ) -> None:
        """Append an entry to the audit log, ignoring disk errors, which must not stop a recall.

        `vault` is for a hub, which keeps a log for each vault, when `ids` are not memories' ids.
        `change` is the id by which `undo` finds the write.
        """
        entry = {"at": format_time(now().replace(microsecond=0)), "by": by, "action": action}
        entry |= {"change": change} if change else {}
        with suppress(OSError):
            for start in range(0, len(ids) or 1, _IDS_A_LINE):
                own = {"ids": ids[start : start + _IDS_A_LINE]}
                line = json.dumps(entry | own | ({"cost": cost} if cost and not start else {}))
                # One unbuffered append, so that the lines of several processes stay whole.
                with self._newer.open("ab", buffering=0) as log:
                    log.write(f"{line}\n".encode())
                    full = log.tell() > MAX_BYTES
                if full:
                    self._roll_over()

    def mention(self, by: str, ids: Iterable[str]) -> None:
        """Log that a reply showed these memories' text in addition to its main results."""
        if shown := list(dict.fromkeys(ids)):
            self.record(by, "mention", shown)

    def glance(self, by: str, ids: Iterable[str]) -> None:
        """Log that memories were listed, except those logged for this actor in the last 2 minutes.

        This is for lists that are redrawn at each keystroke.
        """
        moment = time.monotonic()
        if len(_glanced) > _MOST_GLANCED:
            _glanced.clear()
        if new := [id for id in ids if moment >= _glanced.get((by, id), 0)]:
            _glanced.update(((by, id), moment + _GLANCE_SECONDS) for id in new)
            self.record(by, "list", new)

    def entries(self) -> Iterator[dict[str, Any]]:
        """Yield the log's entries, newest first."""
        for path in (self._newer, self._older):
            yield from _read(path)

    def search(
        self, sought: AuditFilter, start: int, limit: int
    ) -> tuple[list[dict[str, Any]], int]:
        """Return one page of the matching entries, newest first, and their total count."""
        clues = [json.dumps(own)[1:-1].encode() for own in sought.beginnings if own.isascii()]
        read = (entry for path in (self._newer, self._older) for entry in _read(path, clues))
        found = list(filter(sought.holds, read))
        return found[start : start + limit], len(found)

    def last_uses(self) -> dict[str, str]:
        """Return the day of each memory's last use, by id. The key "" has the log's first day."""
        days: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            days = dict(json.loads((self._home.state / "last-uses.json").read_bytes()))
        return last_uses(days, self.entries())

    def _roll_over(self) -> None:
        self._home.save_state("last-uses.json", json.dumps(self.last_uses()))
        # Another process may have rotated the log already.
        if self._newer.stat().st_size > MAX_BYTES:
            self._newer.replace(self._older)


def is_by_an_agent(entry: dict[str, Any]) -> bool:
    return not entry["by"].startswith("human:")


def is_use(entry: dict[str, Any]) -> bool:
    """Whether a log entry counts as using a memory. A person's browsing does not count."""
    return entry["action"] in USES and (entry["action"] != "browse" or is_by_an_agent(entry))


def last_uses(days: dict[str, str], entries: Iterable[dict[str, Any]]) -> dict[str, str]:
    for entry in entries:
        day = entry["at"][:10]
        days[""] = min(days.get("", day), day)
        for id in entry["ids"] if is_use(entry) else ():
            days[id] = max(days.get(id, day), day)
    return days


def _read(path: Path, clues: Sequence[bytes] = ()) -> Iterator[dict[str, Any]]:
    """Yield a log file's entries, newest first. Given `clues`, only lines containing one count."""
    with suppress(FileNotFoundError):
        for line in reversed(path.read_bytes().splitlines()):
            if clues and not any(clue in line.lower() for clue in clues):
                continue
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                known = {name: entry[name] for name in ("at", "by", "action", "ids")}
                yield known | {"change": entry.get("change"), "cost": entry.get("cost") or {}}
