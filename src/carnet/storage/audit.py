"""Who read or wrote which id, and when. It holds no memory's text and no query."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from carnet.domain.dates import format_time, now
from carnet.storage.config import Home

MAX_BYTES = 4 * 1024 * 1024
"""Of each of two files. When the newer one is full, it takes the older one's place."""

USES = ("recall", "browse", "context", "deliver", "query", "resume")
"""The reads that show a memory to be of use, as a listing does not."""

_IDS_A_LINE = 250


class Audit:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._newer = home.state / "audit.jsonl"
        self._older = home.state / "audit.1.jsonl"

    def record(
        self, by: str, action: str, ids: Sequence[str], vault: str = "", change: str | None = None
    ) -> None:
        """Never fails: a full disk must not stop a recall.

        A hub keeps a log for each vault, and needs `vault` where the ids are not memories'.
        `change` is what `undo` knows a write by.
        """
        entry = {"at": format_time(now().replace(microsecond=0)), "by": by, "action": action}
        entry |= {"change": change} if change else {}
        with suppress(OSError):
            for start in range(0, len(ids) or 1, _IDS_A_LINE):
                line = json.dumps(entry | {"ids": ids[start : start + _IDS_A_LINE]})
                # One unbuffered append, so that the lines of several processes stay whole.
                with self._newer.open("ab", buffering=0) as log:
                    log.write(f"{line}\n".encode())
                    full = log.tell() > MAX_BYTES
                if full:
                    self._roll_over()

    def mention(self, by: str, ids: Iterable[str]) -> None:
        """For memories whose text was shown beside what was asked for."""
        if shown := list(dict.fromkeys(ids)):
            self.record(by, "mention", shown)

    def entries(self) -> Iterator[dict[str, Any]]:
        """Newest first."""
        for path in (self._newer, self._older):
            yield from _read(path)

    def last_uses(self) -> dict[str, str]:
        """The day on which each id was last used; under "", the day on which records begin."""
        days: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            days = dict(json.loads((self._home.state / "last-uses.json").read_bytes()))
        return last_uses(days, self.entries())

    def _roll_over(self) -> None:
        self._home.save_state("last-uses.json", json.dumps(self.last_uses()))
        # Another process may have been quicker.
        if self._newer.stat().st_size > MAX_BYTES:
            self._newer.replace(self._older)


def last_uses(days: dict[str, str], entries: Iterable[dict[str, Any]]) -> dict[str, str]:
    for entry in entries:
        day = entry["at"][:10]
        days[""] = min(days.get("", day), day)
        for id in entry["ids"] if entry["action"] in USES else ():
            days[id] = max(days.get(id, day), day)
    return days


def _read(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError):
        for line in reversed(path.read_bytes().splitlines()):
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                known = {name: entry[name] for name in ("at", "by", "action", "ids")}
                yield known | {"change": entry.get("change")}
