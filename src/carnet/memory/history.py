"""`history` and deleted memories: every version that git still has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from carnet.errors import CarnetError
from carnet.memory.lineage import dated_end
from carnet.memory.results import History, Version
from carnet.model.layout import CATALOG, PERSONAL, forwarding_note, scope_of, sibling
from carnet.model.memory import Memory
from carnet.model.results import Changed, Entry, Listed
from carnet.projects.caller import Caller
from carnet.store.changes import Change
from carnet.store.store import Store
from carnet.store.vault import deletions, journal
from carnet.store.vault.checkout import unwritten
from carnet.store.vault.files import Vault
from carnet.store.vault.history import everywhere, ids_of, read_versions
from carnet.store.vault.objects import Blob, blob_sha, committed_files, contents
from carnet.text.dates import format_time
from carnet.text.ids import typed_id


@dataclass(frozen=True)
class PastVersion:
    """An earlier or deleted version of a memory's file, read from git."""

    memory: Memory
    text: str
    sha: str
    at: datetime
    survives: bool
    """Whether the memory still exists: renamed, in a vault this machine lacks, or only in git."""


def history(caller: Caller, id: str) -> History:
    """Every wording that a memory has had, even if its file was deleted."""
    store = caller.store
    current = find_if_present(caller, id)
    past = [version for vault in _vaults(caller) for version in _past_versions(store, vault)]
    memory = caller.find_here(id) if current else _find_deleted(_deleted(store, past), id).memory
    paths, own = {memory.path}, {_sha_of(store, memory)}
    # A file with no written id is followed through renames by its unchanged contents.
    for _ in range(2):
        for version in past:
            nameless = not version.memory.text("id")
            if version.memory.path in paths or (nameless and version.sha in own):
                paths.add(version.memory.path)
                own.add(version.sha)
    versions = {memory.content: _version(memory, None)} if current else {}
    newer = memory
    for version in past:
        old = version.memory
        if (old.id == memory.id or old.path in paths) and old.content not in versions:
            versions[old.content] = _version(old, dated_end(old, newer) or version.at)
            newer = old
    store.audit.record(caller.actor, "browse", [memory.id])
    return History(id=memory.id, deleted=not current, versions=list(versions.values()))


def list_deleted(
    caller: Caller,
    passes: Callable[[Memory], bool],
    *,
    all_projects: bool,
    type: str | None,
    limit: int | None,
) -> Listed:
    """List the deleted memories, most recently deleted first."""
    visibility = caller.visibility(all_projects=all_projects, type=type)
    found = [
        gone.memory
        for gone in deleted(caller)
        if visibility.sees(gone.memory)
        and passes(gone.memory)
        and (type or "").casefold() in ("", gone.memory.type.casefold())
    ]
    entries = [_entry(caller, memory) for memory in found[:limit]]
    return Listed(memories=entries, omitted=len(found) - len(entries))


def deleted(caller: Caller) -> list[PastVersion]:
    store = caller.store
    return _deleted(
        store, [version for vault in _vaults(caller) for version in _past_versions(store, vault)]
    )


def restorations(caller: Caller, references: Sequence[str]) -> list[Change]:
    """Return the changes that restore these deleted memories, each in its last version."""
    gone, changes = deleted(caller), []
    for version in {id(v): v for v in (_find_deleted(gone, r) for r in references)}.values():
        memory, vault = version.memory, caller.store.writable(version.memory.vault)
        is_taken = caller.store.vaults[vault].scan(memory.path)
        path = sibling(memory.path, memory.id) if is_taken else memory.path
        path = sibling(path, version.sha[:12]) if is_taken and path == memory.path else path
        changes.append(Change(vault, path, version.text, "Restore", memory.id))
    return changes


def settle_deletions(
    caller: Caller, only: Sequence[str], *, restore: bool, dry_run: bool
) -> Changed:
    """Restore files whose deletion by hand awaits confirmation, or else commit that deletion."""
    store, paths, shown = caller.store, [], []
    ids: list[str] = []
    with store.writing():
        for vault in _vaults(caller):
            store.reconcile(vault)
            held = deletions.held(vault)
            named = ids_of(vault, held)
            held = {
                path: blob
                for path, blob in held.items()
                if (not only or named[path] in only)
                and (not caller.origin.only_project or caller.is_own_project(scope_of(path)))
            }
            ids += (named[path] for path in held)
            paths += [str(vault.root / path) for path in held]
            if dry_run:
                shown += [_entry(caller, m) for m, _, _ in read_versions(vault, list(held.items()))]
            elif held and restore:
                _put_back(caller, vault, held, named)
            elif held:
                store.reconcile(vault, deletions=held.keys())
    if not ids:
        raise CarnetError(
            "not_found", "No deleted files are held back. See `carnet list --state deleted`."
        )
    status = "planned" if dry_run else "restored" if restore else "deleted"
    return Changed(status=status, ids=ids, paths=paths, memories=shown)


def _put_back(caller: Caller, vault: Vault, held: dict[str, Blob], ids: dict[str, str]) -> None:
    data = dict(contents(vault.git, (blob.sha for blob in held.values())))
    texts = {path: (data[blob.sha] or b"").decode(errors="replace") for path, blob in held.items()}
    changes = [Change(vault.name, path, texts[path], "Restore", ids[path]) for path in held]
    caller.store.save(changes, caller.actor)
    folders = {path.rpartition("/")[0] for path in held}
    journal.record(vault, [journal.stale(f"{folder}/{CATALOG}".lstrip("/")) for folder in folders])
    caller.store.reconcile(vault)


def _vaults(caller: Caller) -> list[Vault]:
    # Git history holds drafts and forgotten texts, which agents may not see.
    caller.origin.require_person("look at what was deleted")
    return [vault for vault in caller.store.vaults.values() if vault.git.folder.is_dir()]


def find_if_present(caller: Caller, reference: str) -> Memory | None:
    try:
        return caller.find(reference)
    except CarnetError as error:
        if error.code != "not_found":
            raise
        return None


def _past_versions(store: Store, vault: Vault) -> Iterator[PastVersion]:
    """Yield the versions of a vault's notes that only git has, newest first."""
    # If the commit fails (wrong branch, full disk), earlier commits can still be read.
    with suppress(CarnetError, OSError):
        store.commit(vault)
    log = [revision for revision in everywhere(vault.git, "AMD") if revision.is_note]
    log.sort(key=lambda revision: revision.at, reverse=True)
    added = {(r.after, r.commit) for r in log if r.after and not r.before}
    renamed = {(r.path, r.before) for r in log if not r.after and (r.before, r.commit) in added}
    times: dict[tuple[str, Blob], datetime] = {}
    for revision in log:
        for blob in filter(None, (revision.after, revision.before)):
            times.setdefault((revision.path, blob), revision.at)
    indexed, files = store.files.stamps(vault.name), committed_files(vault.git)
    in_git_only = unwritten(vault, {p: blob for p, blob in files.items() if p not in indexed})
    versions = [(p, blob) for p, blob in times if p not in indexed or files.get(p) != blob]
    for memory, blob, raw in read_versions(vault, versions):
        text = raw.decode(errors="replace")
        is_purged = memory.text("id") and vault.is_purged(memory.id)
        if not is_purged and vault.is_fit(memory.path, text):
            is_renamed = (memory.path, blob) in renamed and not memory.text("id")
            is_moved = vault.name == PERSONAL and forwarding_note(memory.id) in indexed
            survives = is_renamed or is_moved or memory.path in in_git_only
            yield PastVersion(memory, text, blob.sha, times[memory.path, blob], survives)


def _deleted(store: Store, past: list[PastVersion]) -> list[PastVersion]:
    last = {version.memory.id: version for version in reversed(past)}
    gone = [
        version
        for id, version in last.items()
        if not (version.survives or store.files.with_id(id) or _is_unindexed(store, version.memory))
    ]
    return sorted(gone, key=lambda version: version.at, reverse=True)


def _is_unindexed(store: Store, memory: Memory) -> bool:
    """Whether the memory's file exists, but is held back from the index or unreadable."""
    return bool(store.files.stamps(memory.vault, memory.path)) and not store.files.at(
        memory.vault, memory.path
    )


def _find_deleted(gone: list[PastVersion], reference: str) -> PastVersion:
    prefix = typed_id(reference)
    found = [version for version in gone if prefix and version.memory.id.startswith(prefix)]
    if len(found) > 1:
        raise CarnetError(
            "ambiguous",
            f"More than one deleted memory has an id that starts with {prefix}. Give more of it.",
        )
    if not found:
        raise CarnetError(
            "not_found",
            "No memory has or had that id. Look it up with `carnet list --state forgotten` or "
            "`--state deleted`.",
        )
    return found[0]


def _sha_of(store: Store, memory: Memory) -> str:
    return blob_sha(store.vaults[memory.vault].committable(memory.path) or b"")


def _version(memory: Memory, until: datetime | None) -> Version:
    return Version(
        text=memory.content,
        date=format_time(memory.date) if memory.date else None,
        by=memory.by,
        until=format_time(until) if until else None,
    )


def _entry(caller: Caller, memory: Memory) -> Entry:
    return replace(caller.entry(memory), flags=["deleted"])
