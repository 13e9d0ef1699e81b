"""Small chores that keep a home in order."""

from contextlib import suppress

from carnet.domain.layout import TOMBSTONES
from carnet.domain.results import Changed, Check, Diagnosis
from carnet.features.projects.caller import Caller
from carnet.storage.store import Store
from carnet.storage.vault.branch import detour
from carnet.storage.vault.files import Vault
from carnet.storage.vault.objects import absent


def commit(caller: Caller) -> Changed:
    """For a caller that is about to leave, and whose daemon would commit only at the next lull."""
    finish_up(caller.store)
    return Changed(status="committed", ids=[], paths=[])


def finish_up(store: Store) -> None:
    store.commit()
    for vault in store.vaults.values():
        if vault.purge_marker.exists():
            from carnet.features.sync.purge import finish_if_idle

            finish_if_idle(store, vault)
        _follow_purges(store, vault)


def _follow_purges(store: Store, vault: Vault) -> None:
    """The first release may have purged in this home, unaware of the record for `undo`."""
    note = vault.scratch / "purges-seen"
    with suppress(OSError):
        stamp = str((vault.root / TOMBSTONES).stat().st_mtime_ns).encode()
        if not (vault.purge_marker.exists() or detour(vault.git)) and not (
            note.exists() and note.read_bytes() == stamp
        ):
            with store.writing():
                # Or git would lack what was saved a moment ago, as if it had been purged.
                store.commit(vault)
                store.changes.erase(vault.name, lambda shas: absent(vault.git, shas))
                note.write_bytes(stamp)


def fetch_embedder(caller: Caller) -> Diagnosis:
    absence = "" if caller.store.embedder() else caller.store.loader.absence
    detail = f"Recall uses keywords only. {absence}" if absence else "Ready."
    check = Check(name="embedding model", status="warning" if absence else "ok", detail=detail)
    return Diagnosis(ok=True, checks=[check])
