"""When each of the user's machines last synced.

Each machine pushes a ref to the personal vault's remote, pointing to an empty commit with the time.
The ref is outside the branch's history, so it cannot conflict, and older versions ignore it.
"""

import time
from contextlib import suppress
from urllib.parse import quote, unquote

from carnet.errors import CarnetError
from carnet.store.vault.files import Vault
from carnet.store.vault.objects import new_commit
from carnet.sync.remote import Remote

_REFS = "refs/carnet/machines/"
_EVERY_SECONDS = 3600
_PATIENCE_SECONDS = 5


def call_in(vault: Vault, machine: str) -> None:
    """Publish this machine's sync time, hourly since it takes two connections. Never raises."""
    git, ref = vault.git, _REFS + quote(machine, safe="").replace(".", "%2E").replace("~", "%7E")
    with suppress(CarnetError, OSError):
        if 0 <= time.time() - last_syncs(vault).get(machine, 0) < _EVERY_SECONDS:
            return
        git.run("update-ref", ref, new_commit(git, git.text("mktree", input=b""), [], "Synced\n"))
        Remote(vault, patience=_PATIENCE_SECONDS).swap_refs(ref, f"{_REFS}*")


def last_syncs(vault: Vault) -> dict[str, int]:
    """The Unix time of each machine's last sync, by machine name."""
    if not vault.git.folder.is_dir():
        return {}
    shape = "--format=%(refname:lstrip=3) %(committerdate:unix)"
    lines = (
        line.partition(" ") for line in vault.git.text("for-each-ref", shape, _REFS).splitlines()
    )
    return {unquote(name): int(seconds) for name, _, seconds in lines if seconds.isdecimal()}
