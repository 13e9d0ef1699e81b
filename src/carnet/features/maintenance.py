"""Small chores that keep a home in order."""

from carnet.domain.results import Changed, Check, Diagnosis
from carnet.features.projects.caller import Caller
from carnet.storage.store import Store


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


def fetch_embedder(caller: Caller) -> Diagnosis:
    absence = "" if caller.store.embedder() else caller.store.loader.absence
    detail = f"Recall uses keywords only. {absence}" if absence else "Ready."
    check = Check(name="embedding model", status="warning" if absence else "ok", detail=detail)
    return Diagnosis(ok=True, checks=[check])
