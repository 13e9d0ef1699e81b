"""`carnet sync`, `vault` and `join`: syncing, status, and connecting vaults to a remote or hub."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from carnet.sync.exchange import VaultSync
from carnet.sync.hub_client import HubClient
from carnet.sync.remote import HUB_TOKENS, Remote, checked_url
from carnet.sync.results import Joined, Synced, VaultStatus, remote_command
from carnet.system.environment import login_name
from carnet.system.files import remove_tree
from carnet.system.locality import is_loopback
from carnet.text.ids import derived_id
from carnet.text.plain import masked

_STATUS_TIMEOUT_SECONDS = 5.0
_PUSH_ERROR_CODES = ("secret", "unmerged", "refused", "busy")

_LINK = re.compile(
    r"(https?://([\w.-]+|\[[\w:]+\])(?::\d+)?)(?:/(?:v1/invites|join)/(\w+))?/?", re.I
)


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
        return _report(
            store, [_connect_remote(store, store.vault(vault or PERSONAL), url, prompts)]
        )
    vaults = [store.vault(vault)] if vault else store.vaults.values()
    exchanges = [VaultSync(store, v, Remote(v, prompts=prompts)) for v in vaults if has_remote(v)]
    if not exchanges:
        remedy = remote_command(store.vault(vault or PERSONAL).name)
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
                with vault.sync_lock.held(patience=_STATUS_TIMEOUT_SECONDS):
                    Remote(vault, timeout=_STATUS_TIMEOUT_SECONDS).fetch()
            except CarnetError as error:
                notes.append(f"For {vault.name}, behind is as of the last contact. {error}")
    statuses = [_status(store, vault) for vault in store.vaults.values()]
    return Synced(vaults=statuses, notes=[*notes, *_warnings(store)])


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
    if existed and (known := Remote(store.open_vault(name)).url) and not _same_remote(known, url):
        raise CarnetError(
            "exists",
            f"There is a vault {name} with another remote. If it is the same team's and is moving, "
            f"`carnet sync --vault {name} --remote {shown(url)}` takes its memories along. "
            "Otherwise remove it first.",
        )
    store.configure_vault(name, how)
    try:
        added = _report(store, [_connect_remote(store, store.vault(name), url, prompts)])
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


def _connect_remote(store: Store, vault: Vault, url: str, prompts: bool) -> VaultSync:
    """Set a vault's remote and sync with it. Restore the old remote if fetch or merge fails."""
    for other in store.vaults.values():
        if other.name != vault.name and _same_remote(Remote(other).url, url):
            raise CarnetError(
                "shared_remote",
                f"That is the remote of the vault {other.name}. Each needs its own.",
            )
    with store.writing():
        vault.create_repository()
    remote = Remote(vault, prompts=prompts)
    exchange = VaultSync(store, vault, remote)
    with vault.sync_lock.held():
        before, record = remote.url, sync_record(vault)
        if before != url:
            remote.set_url(url)
            SyncRecord().save(vault)
        try:
            exchange.run()
        except BaseException as error:
            # If only the push failed, the remote is good and its files are merged, so keep it.
            pulled = isinstance(error, CarnetError) and error.code in _PUSH_ERROR_CODES
            if before != url and not pulled:
                remote.set_url(before)
                record.save(vault)
            raise
    _set_remote_head(url)
    return exchange


def _set_remote_head(url: str) -> None:
    """Point a local bare remote's unborn HEAD at our branch, or clones of it would be empty."""
    folder = Path(url.removeprefix("file://"))
    if folder.is_absolute() and (folder / "HEAD").is_file():
        unborn = run_git(["--git-dir=.", "rev-parse", "--verify", "-q", "HEAD"], folder).returncode
        if unborn:
            hooks = ("-c", f"core.hooksPath={os.devnull}")
            run_git([*hooks, "--git-dir=.", "symbolic-ref", "HEAD", f"refs/heads/{BRANCH}"], folder)


def _same_remote(one: str | None, other: str) -> bool:
    def identity(url: str) -> str:
        path = os.path.realpath(url.removeprefix("file://"))
        return remote_identity(url) or path.removesuffix(".git").rstrip("/")

    return bool(one and identity(one) == identity(other))


def _report(store: Store, exchanges: list[VaultSync]) -> Synced:
    store.complete()
    return Synced(
        vaults=[_status(store, exchange.vault, exchange) for exchange in exchanges],
        notes=[*(note for exchange in exchanges for note in exchange.notes), *_warnings(store)],
    )


def _warnings(store: Store) -> list[str]:
    """Return warnings about problems that remain even when the vaults are in sync."""
    notes = [*store.notices(), *moved_away(store.files, store.vault(PERSONAL), store.vaults)]
    drafts = store.files.seen(Visibility(None, None), "draft")
    if held := sum(map(is_held, drafts)):
        notes.append(
            f"Notes hidden from agents until you review them: {held:,}. See `carnet review`."
        )
    return notes


def _deleted_count(store: Store, exchange: VaultSync) -> int:
    """The number of files that a sync deleted, not counting moved or purged ones."""
    vault = exchange.vault
    ids = (named_id(path) or derived_id(path) for path in exchange.deleted if kind_of(path))
    return sum(
        not (store.files.with_id(id) or vault.is_purged(id) or vault.scan(forwarding_note(id)))
        for id in ids
    )


def _status(store: Store, vault: Vault, exchange: VaultSync | None = None) -> VaultStatus:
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
        deleted=_deleted_count(store, exchange) if exchange else 0,
        pushed=bool(exchange and exchange.pushed),
        skipped=[
            Remark(path=masked(os.fsencode(path).decode(errors="replace")), reason=reason)
            for path, reason in skipped.items()
        ],
    )


def join(
    caller: Caller,
    link: str,
    *,
    name: str | None = None,
    token: str | None = None,
    personal: bool = True,
    interactive: bool = False,
) -> Joined:
    """Accept an invitation to a hub, or give the hub's own URL and a token, and sync its vaults.

    Joining again by the URL picks up new teams and roles. Raises `needs_token` if there is no
    invitation and no token that works, or if this machine's account has to accept the invitation.

    With `interactive` and no `name`, it refuses to make an account for someone whose login name is
    the inviter's, since that is probably an owner who is trying their own link.
    """
    store, given = caller.store, token and token.strip()
    if not (parts := _LINK.fullmatch(link.strip().strip("<>"))):
        raise CarnetError("invalid", "Give an invitation's link, or the URL of a hub.")
    hub, code, machine = HubClient(parts[1].lower()), parts[3], store.config.machine
    if name and not code:
        raise CarnetError("invalid", "--name needs an invitation's link. Leave it out.")
    # Write the token file first, so that no invitation is spent on a token that cannot be saved.
    token = _save_token(store, hub, None)
    token = token if hub.accepts(token) else None
    if code and given == "":
        raise _needs_account(hub)
    if given is not None:
        token = _machine_token(hub, given, machine)
    elif not (token or code):
        raise CarnetError(
            "needs_token", f"Give an invitation's link, or a token from {hub.url}/tokens."
        )
    user = name or login_name()
    body = {"display": user, "machine": machine, "unless_inviter": interactive and not name}
    welcome = _accept(hub, code, given or token, body) if code else {}
    token, account = welcome.get("machine_token", token), welcome.get("token")
    _save_token(store, hub, token)

    # From here on a failure is only reported, or a new account's token would never be shown.
    joined = Joined(hub=hub.url, user=user, token=account, vaults=[], ok=True)
    if "role" in welcome:
        role, team = welcome["role"], welcome["team"]["name"]
        joined = replace(joined, team=team, role=role, invitation_unused=not welcome["used"])
    if hub.url.startswith("http:") and not is_loopback(parts[2].strip("[]").lower()):
        joined.notes.append("This hub is on plain HTTP, so the network can read your token.")
    try:
        me = hub.request("GET", "/v1/me", token)
    except CarnetError as error:
        return replace(joined, ok=False, notes=[f"{error} Run `carnet join {hub.url}` again."])
    may_push = me.get("push", True)
    if not may_push:
        joined.notes.append(
            "This token cannot push, so teams' vaults are read-only here, and your personal one "
            f"does not sync. Make a machine's token at {hub.url}/tokens, and join with --new-token."
        )
    for vault in me["vaults"]:
        vault["read_only"] |= not may_push
        try:
            synced = _connect_hub_vault(caller, hub, vault, personal)
        except CarnetError as error:
            joined = replace(joined, ok=False)
            synced = Synced(vaults=[], notes=[f"Vault {vault['name']}: {error}"])
        joined.vaults.extend(synced.vaults)
        joined.notes.extend(note for note in synced.notes if note not in joined.notes)
    for name in store.vaults.keys() - {PERSONAL, *(vault["name"] for vault in me["vaults"])}:
        if (Remote(store.vaults[name]).url or "").startswith(f"{hub.url}/git/"):
            joined.notes.append(
                f"The hub no longer gives this machine the vault {name}. "
                f"`carnet vault remove {name}` deletes its copy."
            )
    return replace(joined, user=me["user"]["name"])


def _accept(hub: HubClient, code: str, token: str | None, body: dict[str, Any]) -> Any:
    """Accept an invitation. A machine's token can only find out that its user has the role."""
    try:
        return hub.request("POST", f"/v1/invites/{code}/accept", token, body)
    except CarnetError as error:
        is_refused = token and error.code == "forbidden"
        if is_refused and not hub.request("GET", "/v1/me", token)["account"]:
            raise _needs_account(hub) from error
        raise


def _needs_account(hub: HubClient) -> CarnetError:
    return CarnetError(
        "needs_token",
        "A machine's token cannot accept an invitation. Give your account token, or open the "
        f"link in a browser and then run `carnet join {hub.url}`.",
    )


def _machine_token(hub: HubClient, given: str, machine: str) -> str:
    """Trade an account token for a machine token, since an agent could read what is stored."""
    if not re.fullmatch(r"\w+", given, re.ASCII):
        raise CarnetError("invalid", f"Give a token from {hub.url}/tokens on standard input.")
    if not hub.request("GET", "/v1/me", given)["account"]:
        return given
    wanted = {"name": machine, "invoke": True, "push": True}
    return str(hub.request("POST", "/v1/tokens?by=join", given, wanted)["token"])


def _save_token(store: Store, hub: HubClient, token: str | None) -> str | None:
    with store.writing():
        tokens = store.home.read_state(HUB_TOKENS) | ({hub.url: token} if token else {})
        store.home.save_state(HUB_TOKENS, json.dumps(tokens))
    return tokens.get(hub.url)


def _connect_hub_vault(
    caller: Caller, hub: HubClient, vault: dict[str, Any], personal: bool
) -> Synced:
    store = caller.store
    name, read_only, url = vault["name"], vault["read_only"], hub.url + vault["remote"]
    if name != PERSONAL:
        how = store.config.vaults.get(name, VaultConfig("team"))
        return add_vault(
            caller, name, url, kind=how.kind, read_only=read_only, accept_rules=how.binding
        )
    if not personal or read_only:
        return Synced(vaults=[])
    if (current := Remote(store.vault(PERSONAL)).url) not in (None, url):
        note = f"Your personal vault still syncs with {shown(current)}. To move it here, run"
        return Synced(vaults=[], notes=[f"{note} `carnet sync --remote {url}`."])
    return sync(caller, remote=url)
