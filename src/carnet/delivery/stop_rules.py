"""Enforcing the rules marked `--stop` while the daemon or the index cannot answer.

The marked files are found by reading the vaults, and go into a throwaway index. A saved list of
them would be quicker, but would miss an edit or a pull that no working Carnet has seen.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from carnet.delivery.session import HandOver, attempt
from carnet.errors import CarnetError
from carnet.model.edits import FileUse
from carnet.model.layout import kind_of
from carnet.model.origin import Origin
from carnet.projects.locate import locate
from carnet.store.config import Home
from carnet.store.home_store import HomeStore
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.vault.files import Vault
from carnet.system.environment import using

# This may match too much, since the index then reads each file properly.
_STOP_FIELD = re.compile(rb"stop[\"']?\s*:", re.IGNORECASE)
_HEAD_BYTES = 64 * 1024


def attempt_from_files(
    root: Path, origin: Origin, command: str | None, uses: Sequence[FileUse], hand_over: HandOver
) -> None:
    """Block the first attempt at what a `--stop` rule in the vaults' files names.

    Unlike `session.attempt`, this needs neither the home's index nor its write locks.
    """
    with (
        using(origin.environment),
        tempfile.TemporaryDirectory(prefix="carnet-", ignore_cleanup_errors=True) as scratch,
    ):
        home = Home(root)
        if not home.state.is_dir():
            return
        home.locks = Path(scratch)
        try:
            home.config()
        except (CarnetError, OSError):
            # Use the default settings, with which the personal vault's rules still hold.
            home.config_file = Path(scratch, "missing.toml")
        with closing(_StopRulesStore(home, EmbedderLoader(home.cache))) as store:
            store.database.path = Path(scratch, "index.sqlite")
            store.database.open()
            # Unlink the open index, so that a killed hook leaves no copy for a purge to miss.
            shutil.rmtree(scratch, ignore_errors=True)
            store.index_stop_rules()
            attempt(locate(store, origin, dry_run=True), command, uses, hand_over)


class _StopRulesStore(HomeStore):
    def index_stop_rules(self) -> None:
        for vault in self.vaults.values():
            self._index(vault, list(_stop_rules_and_projects(vault)), {})


def _stop_rules_and_projects(vault: Vault) -> Iterator[str]:
    for path in vault.stamps():
        with suppress(OSError), open(f"{vault.disk}/{path}", "rb", buffering=0) as file:
            if _STOP_FIELD.search(file.read(_HEAD_BYTES)) or kind_of(path) == "project":
                yield path
