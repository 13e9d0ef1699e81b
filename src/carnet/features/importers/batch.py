"""What an import has yet to save, and its account of all that it was given."""

from collections import Counter
from collections.abc import Callable

from carnet.domain import frontmatter
from carnet.domain.facts import fact_key
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory
from carnet.domain.results import Remark
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.importers.authority import protection_from_files
from carnet.features.projects.caller import Caller
from carnet.features.recall.sameness import is_one_fact
from carnet.features.remember.consolidate import creation, heading_gained
from carnet.features.remember.placement import Placement
from carnet.features.remember.screen import screened
from carnet.storage.saving import Change


class Batch:
    def __init__(self, caller: Caller, vault: str, *, dry_run: bool, is_trusted: bool) -> None:
        """`is_trusted` says that a person imports the source, and that it is no agent's memory."""
        self.caller, self.vault, self.is_trusted = caller, vault, is_trusted
        self.files = caller.store.files
        self.placement = Placement(self.files)
        self.counts: Counter[str] = Counter()
        self.skipped: list[Remark] = []
        self.warnings: list[Remark] = []
        self.added: list[Memory] = []
        self._dry_run = dry_run
        self._unsaved: dict[tuple[str, str], Change] = {}
        self._texts: dict[tuple[object, ...], list[Memory]] = {}
        self._keys: set[str | None] = set()

    def create(
        self,
        caller: Caller,
        new: Memory,
        source: str,
        check: Callable[[Memory], Memory] = lambda memory: memory,
        *,
        always: bool = False,
    ) -> None:
        """Queue a memory as `check` leaves it, unless one beside it says the same."""
        self.refuse_purged(new)
        new = screened(caller, new)
        if always or not (copy := self.copy_of(caller, new)):
            new = check(new)
            self.queue(creation(caller, new, "Import"), "created", new)
            self.report_draft(source, new)
        elif (
            (title := heading_gained(caller, copy, new))
            and not self._dry_run
            and not protection_from_files(caller, copy)
        ):
            self.save()
            self.revise(copy, title, "duplicate")
            self.save()
        else:
            self.counts["duplicate"] += 1

    def copy_of(self, caller: Caller, new: Memory) -> Memory | None:
        alike = [*self.files.with_fact(new.body), *self._texts.get(_sameness(new), ())]
        copies = (copy for copy in alike if caller.beside(new, copy) and _says_the_same(copy, new))
        return next(copies, None)

    def queue(self, changes: list[Change], outcome: str, new: Memory | None = None) -> None:
        for change in changes:
            # The store would refuse the whole batch for it.
            self.caller.store.screen(change, "note")
            # Added fields can take frontmatter past its limits, and the memory would be unreadable.
            if change.text and len(change.text) > frontmatter.MAX_VALUES:
                frontmatter.parse(change.text)
        self._unsaved |= {(change.vault, change.path): change for change in changes}
        self.counts[outcome] += 1
        if new:
            self.added.append(new)
            self._texts.setdefault(_sameness(new), []).append(new)
            self._keys.add(new.key)

    def revise(self, memory: Memory, fields: Fields, outcome: str) -> None:
        self.queue([self.caller.store.revision(memory, "Import", fields)], outcome)

    def has_path(self, memory: Memory) -> bool:
        return (memory.vault, memory.path) in self._unsaved

    def bears_on(self, new: Memory) -> bool:
        """Whether something unsaved, which the index cannot show yet, has its key or its text."""
        return bool(new.key and new.key in self._keys) or _sameness(new) in self._texts

    def save(self) -> None:
        if not self._dry_run:
            self.caller.store.save(list(self._unsaved.values()), self.caller.actor)
            self._texts.clear()
            self._keys.clear()
        self._unsaved.clear()

    def refuse_purged(self, memory: Memory) -> None:
        if self.caller.store.vaults[memory.vault].is_purged(memory.id):
            raise CarnetError("purged", f"Its memory {memory.id} was purged, and stays so.")

    def report_draft(self, source: str, memory: Memory) -> None:
        if reason := memory.text("review"):
            self.warn(source, f"It waits for review. {reason}")

    def warn(self, source: str, reason: str) -> None:
        self.warnings.append(Remark(path=masked(source), reason=masked(reason)))

    def skip(self, source: str, reason: str) -> None:
        self.skipped.append(Remark(path=masked(source), reason=masked(reason)))


def _sameness(memory: Memory) -> tuple[object, ...]:
    return memory.vault, memory.scope, memory.machine, fact_key(memory.body)


def _says_the_same(copy: Memory, new: Memory) -> bool:
    # A note's links are rewritten as it is stored, and its version is that of its source.
    versions = [entry.get("version") for m in (copy, new) for entry in m.entries("imported")[:1]]
    is_one_source = len(versions) == 2 and versions[0] == versions[1] and copy.is_as_imported
    return copy.state == new.state and (is_one_source or is_one_fact(copy, new))
