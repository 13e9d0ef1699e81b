"""Waiting for a background sync, for an answer that would be wrong without it."""

import time

from carnet.store.store import Store
from carnet.store.vault.sync_record import has_remote

_POLL_SECONDS = 0.05


def wait_for_sync(store: Store, seconds: float) -> bool:
    """Wait for a due or running sync and index its changes. False if time runs out."""
    deadline = time.monotonic() + seconds
    vaults = list(filter(has_remote, store.vaults.values()))
    if not vaults:
        return True
    while store.is_syncing(store) or any(vault.sync_lock.is_taken() for vault in vaults):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    store.refresh(max(deadline - time.monotonic(), 1), to_read=True)
    return not store.unread
