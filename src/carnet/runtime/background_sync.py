"""One bounded attempt to sync every vault, in a process that nobody waits for."""

import os
import signal
import sys
from contextlib import suppress

from carnet.errors import CarnetError
from carnet.features.sync.exchange import Exchange
from carnet.features.sync.remote import Remote
from carnet.runtime.local import Session
from carnet.storage.config import Home
from carnet.storage.store import Store
from carnet.storage.vault.files import Vault
from carnet.storage.vault.git import TRACKING
from carnet.storage.vault.sync_record import has_remote

_MOST_SECONDS = 300
_MOST_ROUNDS = 5


def _sync_all(store: Store) -> None:
    for vault in filter(has_remote, store.vaults.values()):
        # A failure is in the vault's sync record, where the user will be told of it.
        with suppress(CarnetError):
            _sync(store, vault)


def _sync(store: Store, vault: Vault) -> None:
    """An attempt that finds another running gives up, so the running one looks again at its end."""
    for _ in range(_MOST_ROUNDS):
        with vault.sync_lock.held(patience=2):
            Exchange(store, vault, Remote(vault)).run()
        is_pushed = vault.git.resolve("HEAD") == vault.git.resolve(TRACKING)
        if is_pushed or store.config.vaults[vault.name].read_only:
            return


def _main() -> None:
    if os.name == "posix":
        # By an exception, so that a git that is still running is stopped too.
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
        signal.alarm(_MOST_SECONDS)
    session = Session(Home(sys.argv[1]), lasting=False)
    try:
        session.run_sync(_sync_all)
    finally:
        session.close()


if __name__ == "__main__":
    _main()
