"""The background process that tries once, with a time limit, to sync every vault."""

import sys
from contextlib import closing

from carnet.errors import CarnetError
from carnet.runtime.sync_schedule import UNREACHABLE
from carnet.store.config import Home
from carnet.store.home_store import HomeStore
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.store import Store, surviving_damage
from carnet.store.vault.files import Vault
from carnet.store.vault.git import TRACKING
from carnet.store.vault.sync_record import has_remote
from carnet.sync.exchange import VaultSync
from carnet.sync.remote import Remote
from carnet.sync.stale_saves import merge_stale_save
from carnet.system.processes import end_after

_MOST_SECONDS = 300
_MOST_ROUNDS = 5


def _sync_all(store: Store) -> int:
    """Sync every vault that has a remote, and return the process's exit code."""
    code = 0
    store.refresh()
    for vault in filter(has_remote, store.vaults.values()):
        try:
            _sync(store, vault)
        except CarnetError as error:
            # The error is in the vault's sync record, from which it is reported to the user.
            code = UNREACHABLE if error.code == "remote" else code
    return code


def _sync(store: Store, vault: Vault) -> None:
    """Sync a vault, and sync it again while it has commits that are not pushed.

    Another sync that is started meanwhile gives up at the lock, and leaves its commits to this one.
    """
    for _ in range(_MOST_ROUNDS):
        with vault.sync_lock.held(patience=2):
            VaultSync(store, vault, Remote(vault)).run()
        is_pushed = vault.git.resolve("HEAD") == vault.git.resolve(TRACKING)
        if is_pushed or store.config.vaults[vault.name].read_only:
            return


def _main() -> None:
    # Time out with an exception, so that any running git process is stopped too.
    end_after(_MOST_SECONDS, by_exception=True)
    home = Home(sys.argv[1])
    if not home.state.is_dir():
        return
    home.pin()
    with closing(HomeStore(home, EmbedderLoader(home.cache))) as store:
        store.on_hand_edit = merge_stale_save
        sys.exit(surviving_damage(store, _sync_all))


if __name__ == "__main__":
    _main()
