"""`carnet doctor`, which checks a home and suggests fixes, and `carnet reindex`."""

import math
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, is_generated, is_tracked
from carnet.model.results import Check, Diagnosis, counted
from carnet.projects.caller import Caller
from carnet.projects.switch import OFF_FOR_RUN, covers, is_off_for_run, off_projects
from carnet.store import curation
from carnet.store.archive.embedding import backlog, embed_for, use_model
from carnet.store.archive.reading import ArchiveFilter, count_conversations
from carnet.store.archive.writing import sources
from carnet.store.consent import is_held
from carnet.store.home_store import embedding_alongside
from carnet.store.index import action_vectors
from carnet.store.index.files import Visibility
from carnet.store.notices import advice_on_vault, held_deletions, moved_away
from carnet.store.screening import findings, fingerprints
from carnet.store.store import Store
from carnet.store.vault.catalog import generated_text
from carnet.store.vault.checkout import unwritten
from carnet.store.vault.files import Vault
from carnet.store.vault.git import checked_version, detour
from carnet.store.vault.objects import committed_files
from carnet.store.vault.sync_record import has_remote, sync_record
from carnet.sync.results import remote_command
from carnet.system.files import is_open_to_others
from carnet.text.plain import clip, masked

_MOST_FILES = 50


def diagnose(caller: Caller) -> Diagnosis:
    """Check git, the vaults, the index and the model."""
    store = caller.store
    if store.database.value("PRAGMA quick_check(1)") != "ok":
        store.database.discard()
        store.refresh()
    checks = [*_git(store), *_home(store), *_switches(caller)]
    for vault in store.vaults.values():
        checks += _vault(store, vault)
    checks += [*_index(store), *_archive(store), *_curator(store)]
    is_well = all(check.status != "failed" for check in checks)
    return Diagnosis(ok=is_well, checks=checks, notes=advice_on_vault(store))


def reindex(caller: Caller, *, rebuild: bool = False) -> Diagnosis:
    store = caller.store
    if rebuild:
        store.database.discard()
        store.refresh()
    with embedding_alongside(store):
        store.embed_all(partial(caller.report, "Embedding"))
    total = len(action_vectors.waiting(store.database))
    while (texts := action_vectors.waiting(store.database)) and (embedder := store.embedder()):
        caller.report("Embedding actions", max(total - len(texts), 0), total)
        action_vectors.embed(store.database, embedder, texts, 0.5)
    if store.archive.open():
        _index_archive(caller)
    return Diagnosis(ok=True, checks=[*_index(store), *_archive(store)])


def _index_archive(caller: Caller) -> None:
    from carnet.conversations.episodes import cut_for

    store = caller.store
    if embedder := store.embedder():
        use_model(store.archive, embedder.identity)
    cut_for(store.archive, math.inf)
    if embedder:
        waiting = backlog(store.archive)
        while embed_for(store.archive, embedder, 2):
            caller.report(
                "Embedding conversations", max(waiting - backlog(store.archive), 0), waiting
            )


def _archive(store: Store) -> Iterator[Check]:
    check, archive = partial(Check, name="conversations"), store.archive
    try:
        if not archive.open():
            return
        count, waiting = count_conversations(archive, ArchiveFilter()), backlog(archive)
        faulty = [source.problem for source in sources(archive).values() if source.problem]
        detail = f"{counted(count, 'conversation')}, {archive.used_bytes() / 1e6:,.0f} MB."
    except CarnetError as error:
        yield check(status="failed", detail=error.message)
        return
    yield check(
        status="ok", detail=detail + f" {waiting:,} passages await embedding." * bool(waiting)
    )
    yield from (check(status="warning", detail=problem) for problem in faulty[-5:])


def _curator(store: Store) -> Iterator[Check]:
    if consent := curation.consent(store.home):
        last = next(curation.runs(store.home), None)
        problem = f" Its last run is not finished: {last.stopped}" if last and last.stopped else ""
        detail = f"The daemon curates with {consent.client}.{problem}"
        yield Check(name="curator", status="warning" if problem else "ok", detail=detail)


def _switches(caller: Caller) -> Iterator[Check]:
    check = partial(Check, name="switched off")
    if is_off_for_run(caller.origin.environment):
        yield check(status="warning", detail=f"{OFF_FOR_RUN} Unset it to switch Carnet on.")
    try:
        periods = off_projects(caller.store.home)
    except CarnetError as error:
        yield check(status="failed", detail=error.message)
        return
    for period in periods:
        command = f"carnet project on --project {shlex.quote(period.name)}"
        detail = f"Agents get no memory in the project {period.name}, until `{command}`."
        yield check(status="warning" if covers(period, caller) else "ok", detail=detail)


def _git(store: Store) -> Iterator[Check]:
    try:
        version = checked_version(store.home.root)
    except CarnetError as error:
        yield Check(name="git", status="failed", detail=error.message)
    else:
        yield Check(name="git", status="ok", detail=version)


def _home(store: Store) -> Iterator[Check]:
    root = store.home.root
    if is_open_to_others(root):
        detail = f"Other users can look into {root}. Run `chmod 700` on it."
        yield Check(name="home", status="warning", detail=detail)
    else:
        yield Check(name="home", status="ok", detail=str(root))
    if local := store.home.local:
        detail = f"It is not on a local disk, so its index and its daemon's socket are in {local}."
        yield Check(name="home", status="ok", detail=detail)
    usual = store.home.state / "conversations"
    if store.home.archive.parent != usual:
        detail = f"This machine's conversations are in {store.home.archive.parent}."
        if is_left := usual.exists():
            detail += f" Delete {usual} unless another machine uses it: no purge here reaches it."
        yield Check(name="home", status="warning" if is_left else "ok", detail=detail)
    if unknown := store.home.unknown_settings():
        names = clip(masked(", ".join(unknown)), 300)
        detail = f"These are not settings, and have no effect: {names}. Check their spelling."
        yield Check(name=str(store.home.config_file), status="warning", detail=detail)


def _vault(store: Store, vault: Vault) -> Iterator[Check]:
    name = f"vault {vault.name}"
    if not vault.root.exists():
        yield Check(name=name, status="ok", detail="It is made when you first remember something.")
        return
    try:
        with store.writing():
            vault.create()
            store.policy(vault.name)
            (vault.scratch / "0.tmp").write_bytes(b"\n")
            if not detour(vault.git):
                _check_history(vault)
            store.reconcile(vault)
    except (CarnetError, OSError) as error:
        yield Check(name=name, status="failed", detail=f"Changes cannot be recorded: {error}")
    else:
        count = sum(n for owner, _, n in store.files.folders() if owner == vault.name)
        detail = f"{counted(count, 'memory', 'memories')} in {vault.root}"
        yield Check(name=name, status="ok", detail=detail)

    waiting = [held_deletions(vault)]
    waiting += moved_away(store.files, vault, store.vaults) if vault.name == PERSONAL else []
    for detail in filter(None, waiting):
        yield Check(name=name, status="warning", detail=detail)
    if vault.name != PERSONAL and not has_remote(vault):
        detail = f"It has no remote, so nobody else sees it. Run `{remote_command(vault.name)}`."
        yield Check(name=name, status="warning", detail=detail)
    if has_remote(vault):
        record = sync_record(vault)
        detail = record.last_error or f"Last synced {record.last_success or 'never'}."
        yield Check(
            name=f"sync {vault.name}",
            status="warning" if record.last_error else "ok",
            detail=detail,
        )

    problems = [(path, what) for owner, path, what in store.files.problems() if owner == vault.name]
    drafts = (m for m in store.files.seen(Visibility(None, None), "draft") if m.vault == vault.name)
    problems += [
        (m.path, f"It is kept from agents. {m.text('review')} See `carnet review`.")
        for m in drafts
        if is_held(m)
    ]
    problems += _likely_secrets(store, vault)
    problems += [(path, f"{why} It is in git only.") for path, why in _in_git_only(vault).items()]
    for path, stamp in vault.scan().items():
        if not stamp and (vault.disk / path).is_symlink():
            problems.append((path, "It is a symbolic link, and those are not followed."))
        elif is_generated(path) and generated_text(vault, path) is None:
            problems.append((path, "That name is for generated pages, so it is not a memory."))
        elif (shown := os.fsencode(path).decode(errors="replace")) != path:
            problems.append((shown, "Its name is not UTF-8, so it is not read. Rename it."))
    for path, what in problems[:_MOST_FILES]:
        shown = os.fsencode(vault.root / path).decode(errors="replace")
        yield Check(name=masked(shown), status="warning", detail=what)
    if len(problems) > _MOST_FILES:
        detail = f"{len(problems) - _MOST_FILES:,} more files have problems."
        yield Check(name=name, status="warning", detail=detail)


def _likely_secrets(store: Store, vault: Vault) -> Iterator[tuple[str, str]]:
    """Yield a path and a warning for each stored memory that seems to contain a secret.

    The check is the same one that refuses new text.
    """
    known = fingerprints(store.custodian(vault.name))
    for memory in store.files.in_vault(vault.name):
        with suppress(OSError, CarnetError):
            if found := next(findings(vault.read(memory.path), known), None):
                remedy = f"If it is secret, rotate it and run `carnet forget --purge {memory.id}`."
                yield memory.path, f"It holds {found.described}. {remedy}"


def _in_git_only(vault: Vault) -> dict[str, str]:
    with suppress(CarnetError):
        missing = {
            path: blob
            for path, blob in committed_files(vault.git).items()
            if is_tracked(path) and not os.path.lexists(vault.disk / path)
        }
        return unwritten(vault, missing)
    return {}


def _check_history(vault: Vault) -> None:
    try:
        if head := vault.git.resolve("HEAD"):
            vault.git.reset_index(head)
        vault.git.run("fsck", "--connectivity-only", "--no-dangling")
    except CarnetError as error:
        again = f", and run `{remote_command(vault.name)}` again" if has_remote(vault) else ""
        raise CarnetError(
            "git",
            f"{error.message.removesuffix('.')}. The memories are the files, so none is lost: "
            f"move {vault.git.folder} out of the vault{again}.",
        ) from error


def _index(store: Store) -> Iterator[Check]:
    if not store.embedder():
        detail = f"Recall uses keywords only. {store.loader.absence}"
        yield Check(name="embedding model", status="warning", detail=detail)
    elif waiting := store.embed_backlog(2):
        detail = f"{counted(waiting, 'section')} still to embed. Run `carnet reindex`."
        yield Check(name="index", status="warning", detail=detail)
    else:
        yield Check(
            name="index", status="ok", detail="Up to date, with the embedding model loaded."
        )
