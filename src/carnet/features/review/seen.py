"""Binding a decision to the matter that the person was shown, and not to what it has become."""

import json
from collections.abc import Mapping
from contextlib import suppress

from carnet.errors import CarnetError
from carnet.storage.config import Home

_FILE = "reviewed.json"
_NOT_YET = "!"


class Seen:
    """For a decision that names only an id: what this machine's last `review` showed under it."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._versions: dict[str, str] = {}
        with suppress(CarnetError):
            self._versions = home.read_state(_FILE)

    def version(self, id: str) -> str | None:
        shown = self._versions.get(id, _NOT_YET)
        return None if shown.startswith(_NOT_YET) else shown

    def is_unseen(self, id: str, version: str) -> bool:
        return self._versions.get(id) == _NOT_YET + version

    def note_shown(self, versions: Mapping[str, str], *, is_whole: bool) -> None:
        self._save(dict(versions) if is_whole else self._versions | dict(versions))

    def note_settled(self, following: Mapping[str, str | None]) -> None:
        """One decision can uncover the next matter, which a repeat of it must not settle too."""
        kept = {id: version for id, version in self._versions.items() if id not in following}
        self._save(kept | {id: _NOT_YET + version for id, version in following.items() if version})

    def _save(self, versions: dict[str, str]) -> None:
        if versions != self._versions:
            self._versions = versions
            with suppress(OSError):
                self._home.save_state(_FILE, json.dumps(versions))
