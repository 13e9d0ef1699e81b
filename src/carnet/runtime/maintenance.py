"""Maintenance of a home: committing, finishing purges, and choosing the embedding model."""

from dataclasses import replace
from functools import partial

from carnet.errors import CarnetError
from carnet.model.results import Changed, Check, Diagnosis
from carnet.projects.caller import Caller
from carnet.store.home_store import embedding_alongside
from carnet.store.index.embedder_loader import OFF
from carnet.store.index.models import NICKNAMES
from carnet.store.notices import advice_on_vault
from carnet.store.store import Store
from carnet.text.plain import checked_label


def commit(caller: Caller) -> Changed:
    """Commit saved memories to git now, for a CLI command that is about to exit.

    The daemon would otherwise wait until it is idle.
    """
    commit_pending(caller.store)
    return Changed(status="committed", ids=[], paths=[])


def commit_pending(store: Store) -> None:
    """Commit what has been saved, and finish any purge that was interrupted."""
    store.commit()
    for vault in store.vaults.values():
        if vault.purge_marker.exists():
            from carnet.sync.purge import finish_if_idle

            finish_if_idle(store, vault)


def fetch_embedder(caller: Caller) -> Diagnosis:
    """Load the embedding model, downloading it if need be, and report whether it is ready."""
    absence = "" if caller.store.embedder() else caller.store.loader.absence
    detail = f"Recall uses keywords only. {absence}" if absence else "Ready."
    check = Check(name="embedding model", status="warning" if absence else "ok", detail=detail)
    return Diagnosis(ok=True, checks=[check])


def choose_embedder(caller: Caller, name: str | None = None) -> Diagnosis:
    """Use another embedding model, such as `multilingual`, and embed everything with it.

    The setting changes only once the model has loaded. With no name, report on the current model.
    """
    store = caller.store
    if name:
        name = checked_label(name, "model's name")
        is_folder = name.lower() not in (*NICKNAMES, OFF) and caller.path(name).is_dir()
        name = str(caller.path(name).resolve()) if is_folder else name
        if not store.loader.load(name) and name.lower() != OFF:
            raise CarnetError("invalid", store.loader.absence)
        with store.saving():
            store.home.configure("embedding", "model", None if name.lower() == "default" else name)
        store.config = store.home.config()
        with embedding_alongside(store):
            store.embed_all(partial(caller.report, "Embedding"))
        store.on_conversations()
    chosen = store.config.embedding_model or "default"
    [check] = fetch_embedder(caller).checks
    notes = []
    if name and chosen.lower() != name.lower():
        notes.append(f"CARNET_EMBEDDING_MODEL is set, and overrides {name}.")
    detail = f"{NICKNAMES.get(chosen.lower(), chosen)}. {check.detail}"
    return Diagnosis(
        ok=True, checks=[replace(check, detail=detail)], notes=notes + advice_on_vault(store)
    )
