"""What a memory said before it was edited, whether by a command, by hand or on another machine."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from carnet.memory.sameness import is_rewording
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, time_of
from carnet.store import consent
from carnet.store.index.terms import query_terms, terms
from carnet.store.store import Store
from carnet.store.vault import journal
from carnet.store.vault.history import (
    Revision,
    as_memory,
    named_id,
    read_versions,
    revisions,
    revisions_of,
)
from carnet.text.dates import now
from carnet.text.ids import derived_id
from carnet.text.secrets import find_secret

# A question about the past searches only this many recent edits for removed words.
_MOST_SEARCHED = 2000


@dataclass(frozen=True)
class Wording:
    memory: Memory
    """The memory as it was then, marked as outdated."""
    until: datetime


def dated_end(old: Memory, newer: Memory) -> datetime | None:
    """Return when the old wording stopped holding, if the edit changed the fact's date."""
    made = [time_of(entry.get("at")) for m in (old, newer) for entry in m.entries("generated")[:1]]
    is_undo = len(made) == 2 and made[0] and made[1] and made[1] < made[0]
    return newer.date if old.date and newer.date != old.date and not is_undo else None


class Wordings:
    """Earlier wordings that agents may see. Caches each vault's git log for one request."""

    def __init__(self, store: Store, only: Memory | None = None) -> None:
        """With `only`, read just that memory's part of the git log."""
        self._store = store
        self._only = only
        self._log = cache(self._log_of)
        self._uncommitted = cache(self._uncommitted_in)
        self._known: dict[tuple[str, str], list[Wording]] = {}

    def before(self, memory: Memory) -> list[Wording]:
        """Return a memory's earlier wordings, newest first."""
        if (memory.vault, memory.id) not in self._known:
            self._known[memory.vault, memory.id] = list(self._before(memory))
        return self._known[memory.vault, memory.id]

    def at(self, memory: Memory, moment: datetime) -> Memory:
        """Return the memory as it was worded at `moment`, or else in its first wording."""
        for wording in self.before(memory):
            if wording.until <= moment:
                break
            if not is_rewording(wording.memory.content, memory.content):
                memory = wording.memory
        return memory

    def matching(self, question: str) -> list[Memory]:
        """Return the memories whose earlier, unindexed wording had most of a question's words."""
        asked = set(query_terms(question))
        found: dict[tuple[str, str], Memory] = {}
        for name, vault in self._store.vaults.items():
            edits = [(r.path, r.before) for r in self._log(name) if r.before and r.after]
            committed = (old for old, _, _ in read_versions(vault, edits[:_MOST_SEARCHED]))
            for old in [*self._uncommitted(name), *committed]:
                shared = asked.intersection(terms(old.content[:20_000]))
                if 2 * len(shared) > len(asked) and self._may_show(old):
                    present = (
                        m for m in self._store.files.with_id(old.id) if name in (m.vault, PERSONAL)
                    )
                    found |= {(m.vault, m.id): m for m in present if m.content != old.content}
        return [memory for memory in found.values() if memory.state in ("current", "outdated")]

    def _before(self, memory: Memory) -> Iterator[Wording]:
        newer, ended = memory, now()
        # A memory that was moved to a shared vault has its history in the personal vault.
        vaults = dict.fromkeys([memory.vault, PERSONAL])
        for old, began in (found for vault in vaults for found in self._versions(memory, vault)):
            if old.content != newer.content and self._may_show(old):
                until = dated_end(old, newer) or ended
                outdated = old.fields | {"status": "deprecated"}
                yield Wording(
                    replace(old, vault=memory.vault, path=memory.path, fields=outdated), until
                )
                newer = old
            ended = began

    def _versions(self, memory: Memory, vault: str) -> list[tuple[Memory, datetime]]:
        """Return a memory's versions in a vault, newest first, each with its write time."""
        written = {
            (r.path, r.after): r.at
            for r in self._log(vault)
            if r.after
            and (r.path == memory.path or memory.id == (named_id(r.path) or derived_id(r.path)))
        }
        committed = read_versions(self._store.vaults[vault], list(written))
        versions = [(old, now()) for old in self._uncommitted(vault)]
        versions += [(old, written[old.path, blob]) for old, blob, _ in committed]
        return [(old, at) for old, at in versions if old.id == memory.id]

    def _log_of(self, vault: str) -> list[Revision]:
        git = self._store.vaults[vault].git
        if self._only:
            return revisions_of(git, self._only)
        return [r for r in revisions(git, "HEAD", kinds="AM") if r.is_note]

    def _uncommitted_in(self, vault: str) -> list[Memory]:
        with suppress(FileNotFoundError):
            held = journal.pending(self._store.vaults[vault]).versions.items()
            edited = ((path, data) for path, texts in held if texts[1:] for data in texts[::-1])
            return [old for path, data in edited if (old := as_memory(vault, path, data))]
        return []

    def _may_show(self, old: Memory) -> bool:
        return (
            old.state in ("current", "outdated")
            and not consent.doubts(old, self._store.arrival_policy(old.vault))
            and not find_secret(old.content)
        )
