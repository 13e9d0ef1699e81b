"""`carnet sync` and `carnet vault`: syncing, reporting status, and adding or removing vaults."""

import os
import re
from contextlib import suppress
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, forwarding_note, kind_of
from carnet.model.results import Remark
from carnet.projects.caller import Caller
from carnet.projects.repository import remote_identity
from carnet.store.config import KINDS, VAULT_NAME, VaultConfig
from carnet.store.consent import is_held
from carnet.store.index.files import Visibility
from carnet.store.notices import moved_away
from carnet.store.store import Store
from carnet.store.vault.files import Vault
from carnet.store.vault.git import BRANCH, TRACKING, run_git
from carnet.store.vault.history import named_id
from carnet.store.vault.sync_record import SyncRecord, has_remote, shown, sync_record
from carnet.sync.exchange import Exchange
from carnet.sync.remote import Remote, checked_url
from carnet.sync.results import Synced, VaultStatus, connecting
from carnet.system.files import remove_tree
from carnet.text.ids import derived_id
from carnet.text.plain import masked

_STATUS_PATIENCE = 5.0
_STOPS_A_PUSH = ("secret", "unmerged", "refused", "busy")


def sync(
    caller: Caller, *, remote: str | None = None, vault: str | None = None, prompts: bool = False
) -> Synced:
    """Exchange changes with the remotes now. With `prompts`, git may ask for a password.

    A vault that fails does not stop the others.
    """
    store = caller.store
    if remote is not None:
        caller.origin.require_person("choose where the memory is sent")
        url = checked_url(remote, caller.path("."))
        return _report(store, [_connect(store, store.vault(vault or PERSONAL), url, prompts)])
    vaults = [store.vault(vault)] if vault else store.vaults.values()
    exchanges = [Exchange(store, v, Remote(v, prompts=prompts)) for v in vaults if has_remote(v)]
    if not exchanges:
        remedy = connecting(store.vault(vault or PERSONAL).name)
        raise CarnetError("no_remote", f"There is no remote yet. Run `{remedy}`.")
    errors, synced = [], []
    for exchange in exchanges:
        try:
            with exchange.vault.sync_lock.held():
                exchange.run()
            synced.append(exchange.vault.name)
        except CarnetError as error:
            errors.append(CarnetError(error.code, f"Vault {exchange.vault.name}: {error.message}"))
    if errors:
        lines = [error.message for error in errors]
        lines += [f"Synced all the same: {', '.join(synced)}."] if synced else []
        raise CarnetError(errors[0].code, "\n".join(lines))
    return _report(store, exchanges)


def status(caller: Caller, *, ask_remotes: bool = True) -> Synced:
    """Each vault's remote, how far ahead and behind it is, and how its last sync went."""
    store = caller.store
    store.commit()
    notes = []
    for vault in store.vaults.values():
        if ask_remotes and has_remote(vault):
            try:
                with vault.sync_lock.held(patience=_STATUS_PATIENCE):
                    Remote(vault, patience=_STATUS_PATIENCE).fetch()
            except CarnetError as error:
                notes.append(f"For {vault.name}, behind is as of the last contact. {error}")
    statuses = [_status(store, vault) for vault in store.vaults.values()]
    return Synced(vaults=statuses, notes=[*notes, *_amiss(store)])


def add_vault(
    caller: Caller,
    name: str,
    url: str,
    *,
    kind: str = "team",
    read_only: bool = False,
    accept_rules: bool = False,
    prompts: bool = False,
) -> Synced:
    """Join a shared vault, or change how it is used. `sync_status` lists the vaults."""
    store, name = caller.store, name.strip().lower()
    how, url = VaultConfig(kind, read_only, accept_rules), checked_url(url, caller.path("."))
    if name == PERSONAL or not re.fullmatch(VAULT_NAME, name) or how.kind not in KINDS[1:]:
        raise CarnetError(
            "invalid", "A vault's name is up to 40 letters, digits, - and _, and not 'personal'."
        )
    before, existed = store.config.vaults.get(name), store.home.vault_root(name).exists()
    if existed and (known := Remote(store.open_vault(name)).url) and not _same(known, url):
        raise CarnetError(
            "exists",
            f"There is a vault {name} with another remote. If it is the same team's and is moving, "
            f"`carnet sync --vault {name} --remote {shown(url)}` takes its memories along. "
            "Otherwise remove it first.",
        )
    store.configure_vault(name, how)
    try:
        added = _report(store, [_connect(store, store.vault(name), url, prompts)])
    except BaseException:
        store.configure_vault(name, before)
        if not existed:
            remove_tree(store.home.vault_root(name))
        raise
    everywhere = Visibility(store.config.machine, None, None)
    if not how.binding and store.files.binding(everywhere, [name]):
        added.notes.append(
            f"The vault {name} has binding rules. They come before your own values only if you run "
            f"`carnet vault add {name} {shown(url)} --kind {how.kind}"
            f"{' --read-only' if how.read_only else ''} --accept-rules`."
        )
    return added


def remove_vault(caller: Caller, name: str, *, force: bool = False) -> Synced:
    """Delete this machine's copy of a shared vault."""
    store = caller.store
    vault = store.vault(name)
    if vault.name == PERSONAL:
        raise CarnetError("invalid", "The personal vault cannot be removed.")
    if vault.git.folder.is_dir() and not force:
        store.reconcile(vault)
        changed = vault.git.paths("ls-files", "-z", "--modified", "--others")
        # Unpushed commits count on the user's own branches and stashes too.
        local = ("rev-list", "-1", "--branches", "--glob=refs/stas[h]", "--not", "--remotes")
        if changed or vault.git.text(*local):
            raise CarnetError(
                "unsynced",
                f"The vault {vault.name} has changes that are not on its remote. "
                "Sync first, and push any git branch or stash of yours. --force loses them.",
            )
    with store.writing():
        store.configure_vault(vault.name, None)
        remove_tree(vault.root)
    return status(caller, ask_remotes=False)


def _connect(store: Store, vault: Vault, url: str, prompts: bool) -> Exchange:
    """Sync with a new remote, and keep it only if that works."""
    for other in store.vaults.values():
        if other.name != vault.name and _same(Remote(other).url, url):
            raise CarnetError(
                "shared_remote",
                f"That is the remote of the vault {other.name}. Each needs its own.",
            )
    with store.writing():
        vault.create_repository()
    remote = Remote(vault, prompts=prompts)
    exchange = Exchange(store, vault, remote)
    with vault.sync_lock.held():
        before, record = remote.url, sync_record(vault)
        if before != url:
            remote.point_at(url)
            SyncRecord().save(vault)
        try:
            exchange.run()
        except BaseException as error:
            # If only the push failed, the remote is good and its files are merged, so keep it.
            pulled = isinstance(error, CarnetError) and error.code in _STOPS_A_PUSH
            if before != url and not pulled:
                remote.point_at(before)
                record.save(vault)
            raise
    _adopt_branch(url)
    return exchange


def _adopt_branch(url: str) -> None:
    """Point a local bare remote's unborn HEAD at our branch, or clones of it would be empty."""
    folder = Path(url.removeprefix("file://"))
    if folder.is_absolute() and (folder / "HEAD").is_file():
        unborn = run_git(["--git-dir=.", "rev-parse", "--verify", "-q", "HEAD"], folder).returncode
        if unborn:
            hooks = ("-c", f"core.hooksPath={os.devnull}")
            run_git([*hooks, "--git-dir=.", "symbolic-ref", "HEAD", f"refs/heads/{BRANCH}"], folder)


def _same(one: str | None, other: str) -> bool:
    def identity(url: str) -> str:
        path = os.path.realpath(url.removeprefix("file://"))
        return remote_identity(url) or path.removesuffix(".git").rstrip("/")

    return bool(one) and identity(one or "") == identity(other)


def _report(store: Store, exchanges: list[Exchange]) -> Synced:
    store.complete()
    return Synced(
        vaults=[_status(store, exchange.vault, exchange) for exchange in exchanges],
        notes=[*(note for exchange in exchanges for note in exchange.notes), *_amiss(store)],
    )


def _amiss(store: Store) -> list[str]:
    """Notes on problems that a status of "in sync" would hide."""
    notes = [*store.notices(), *moved_away(store.files, store.vault(PERSONAL), store.vaults)]
    drafts = store.files.seen(Visibility(None, None), "draft")
    if held := sum(map(is_held, drafts)):
        notes.append(f"Notes kept from agents until you look: {held:,}. See `carnet review`.")
    return notes


def _losses(store: Store, exchange: Exchange) -> int:
    """The number of files that a sync deleted, not counting moved or purged ones."""
    vault = exchange.vault
    ids = (named_id(path) or derived_id(path) for path in exchange.deleted if kind_of(path))
    return sum(
        not (store.files.with_id(id) or vault.is_purged(id) or vault.scan(forwarding_note(id)))
        for id in ids
    )


def _status(store: Store, vault: Vault, exchange: Exchange | None = None) -> VaultStatus:
    url, record, config = Remote(vault).url, sync_record(vault), store.config.vaults[vault.name]
    ahead = behind = 0
    if vault.git.folder.is_dir():
        with suppress(ValueError):
            between = ("rev-list", "--count", "--left-right", f"HEAD...{TRACKING}", "--")
            counts = vault.git.text(*between, may_fail=True).split() or [
                vault.git.text("rev-list", "--count", ref, "--", may_fail=True) or "0"
                for ref in ("HEAD", TRACKING)
            ]
            ahead, behind = map(int, counts)
    skipped = exchange.skipped if exchange else {}
    return VaultStatus(
        name=vault.name,
        kind=config.kind,
        read_only=config.read_only,
        binding=config.binding,
        path=str(vault.root),
        remote=url and shown(url),
        ahead=ahead,
        behind=behind,
        last_success=record.last_success,
        last_error=record.last_error,
        received=len(exchange.received) if exchange else 0,
        deleted=_losses(store, exchange) if exchange else 0,
        pushed=bool(exchange and exchange.pushed),
        skipped=[
            Remark(path=masked(os.fsencode(path).decode(errors="replace")), reason=reason)
            for path, reason in skipped.items()
        ],
    )
