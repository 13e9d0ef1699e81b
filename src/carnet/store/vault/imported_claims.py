"""Telling a person's confirmations from those that an automatic import copied out of a file.

Release 6fb023f kept the `verified` and `generated` lines of a client's own memory files, which an
agent writes. The vault's history shows which version first had each such line. Every clone has
that history, so all machines and a hub read the memory alike, whichever of them upgrades first.
"""

import json
import re
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from carnet.model.memory import Memory, time_of
from carnet.model.sameness import fact_key
from carnet.model.standing import is_by_a_person
from carnet.store.vault import journal
from carnet.store.vault.files import Vault
from carnet.store.vault.history import as_memory, named_id, revisions, revisions_of
from carnet.store.vault.objects import contents
from carnet.text.frontmatter import Fields

IMPORTER = "process:import"
"""The author of imported memories, and the actor of the import at a session's start."""

# A client's own memory folder, which `setup` offers to import in the person's name.
_CLIENT_MEMORY = re.compile(r"/projects/[^/]+/memory/")
_LONGEST_IMPORT = timedelta(hours=1)
_INTERIM = "--grep=^Keep earlier versions$"


class ImportedClaims:
    """Finds, in a vault's git history, the authors and confirmations that an import only copied.

    It runs git only for an imported memory that names a person.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def disowned(self, memory: Memory) -> Memory:
        """Return an imported memory without the author and confirmations that its source claimed.

        They move from `generated` and `verified` to `source_generated` and `source_verified`, where
        a new import stores them.
        """
        if "imported" not in memory.fields or not is_by_a_person(memory):
            return memory
        from_source, fields = self._from_source(memory), dict(memory.fields)
        confirmations = memory.entries("verified")
        if copied := [entry for entry in confirmations if _key(entry) in from_source]:
            fields["source_verified"] = copied
            fields["verified"] = [entry for entry in confirmations if entry not in copied]
        if _authorship(memory) in from_source and (memory.by or "human:").startswith("human:"):
            fields["source_generated"] = fields.get("generated")
            fields["generated"] = next(iter(memory.entries("generated")), {}) | {"by": IMPORTER}
        if fields.get("verified") == []:
            del fields["verified"]
        return replace(memory, fields=fields)

    def _from_source(self, memory: Memory) -> set[str]:
        """Return a key for each author or confirmation that an automatic import gave a memory."""
        seen, found = set[str](), set[str]()
        for data, is_automatic in self._versions(memory):
            if version := as_memory(memory.vault, memory.path, data):
                # A commit can hold a person's changes too, but only an import changes `imported`.
                stamp = _key(version.fields.get("imported"))
                claims = {_authorship(version), *map(_key, version.entries("verified"))}
                if is_automatic and stamp not in seen:
                    found |= claims - seen
                seen |= claims | {stamp}
        return found

    def _versions(self, memory: Memory) -> list[tuple[bytes | None, bool]]:
        """List a file's versions, oldest first, and whether each came with an automatic import."""
        is_pending = any(
            (event.path, event.by) == (memory.path, IMPORTER) for event in self._pending.events
        )
        is_a_clients = any(map(_CLIENT_MEMORY.search, memory.sources))
        imports = self._by_a_person.get(memory.id, set()) if is_a_clients else set()
        if not (is_pending or imports or memory.id in self._automatic):
            return []
        listed = revisions_of(self._vault.git, memory)
        data = dict(contents(self._vault.git, (r.after.sha for r in listed if r.after)))
        versions, is_automatic, is_import = [], False, False
        for revision in listed:
            # An interim version belongs to the next commit, whose message names the actors.
            if revision.commit not in self._interim:
                is_automatic = revision.commit in self._automatic.get(memory.id, ())
                is_import = revision.commit in imports
            version = data[revision.after.sha] if revision.after else None
            is_read = is_import and _was_just_imported(memory, version, revision.at)
            versions.append((version, is_automatic or is_read))
        pending = self._pending.versions.get(memory.path, []) if is_pending else []
        return [*reversed(versions), *((version, True) for version in pending)]

    @cached_property
    def _automatic(self) -> dict[str | None, set[str]]:
        return self._imports(IMPORTER)

    @cached_property
    def _by_a_person(self) -> dict[str | None, set[str]]:
        return self._imports("human:.*")

    def _imports(self, actor: str) -> dict[str | None, set[str]]:
        """Return, by memory id, the commits in which an import by `actor` wrote that memory."""
        commits: dict[str | None, set[str]] = {}
        for revision in revisions(self._vault.git, f"--grep=^Import .* by {actor}$", kinds="AM"):
            commits.setdefault(named_id(revision.path), set()).add(revision.commit)
        return commits

    @cached_property
    def _interim(self) -> set[str]:
        listing = self._vault.git.run("rev-list", _INTERIM, "HEAD", "--", may_fail=True)
        return set(listing.decode().split())

    @cached_property
    def _pending(self) -> journal.Pending:
        try:
            return journal.pending(self._vault)
        except OSError:
            return journal.Pending()


def _was_just_imported(memory: Memory, data: bytes | None, committed: datetime) -> bool:
    """Whether a version of a memory was newly imported from a note, not restored from an export."""
    version = as_memory(memory.vault, memory.path, data)
    if not version or version.by != IMPORTER:
        return False
    made = time_of(version.entries("generated")[0].get("at"))
    if not made or committed - made > _LONGEST_IMPORT:
        return False
    # A commit's time is in whole seconds.
    confirmed = filter(None, (time_of(entry.get("at")) for entry in version.entries("verified")))
    return not any(made <= moment <= committed + timedelta(seconds=1) for moment in confirmed)


def disowning_fields(memory: Memory, written: Fields) -> Fields:
    """Return the frontmatter fields to write so that a file agrees with `ImportedClaims.disowned`.

    `memory` is that method's result, and `written` the file's present fields.
    """
    return {
        field: memory.fields.get(field)
        for name in ("verified", "generated")
        if memory.fields.get(f"source_{name}") not in (None, written.get(f"source_{name}"))
        for field in (name, f"source_{name}")
    }


def _authorship(memory: Memory) -> str:
    # The time is left out, because tagging a memory changes it and keeps the author.
    return _key([memory.by, fact_key(memory.body)])


def _key(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
