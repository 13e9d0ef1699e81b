"""Who brought each version of a file to a team's vault, which decides what a writer may purge.

The author that a file names is no proof, so the hub keeps its own list. Each line has a git
object and a user, and the first line for an object counts.
"""

from pathlib import Path

from carnet.model.layout import is_generated
from carnet.store.config import replace_file
from carnet.store.vault.catalog import MARK
from carnet.store.vault.git import Git
from carnet.store.vault.objects import contents, introduced, raw_change
from carnet.sync.rewrite import Tombstones
from carnet.sync.versions import Version

_NOBODY = "-"


class Contributions:
    def __init__(self, git: Git, folder: Path) -> None:
        self._git = git
        self._list = folder / "contributions"
        self._listed_to = folder / "contributions-listed-to"

    def record(self, user_id: str, before: str, after: str) -> None:
        """Record a write's new files as the user's. The caller holds the vault's lock."""
        if not self._git.leads_to(before, after):
            # This was a purge, which rewrites other people's files too.
            return
        users = dict.fromkeys(self._objects(after, before), user_id)
        if not self._listed_to.exists() or self._listed_to.read_bytes() != before.encode():
            # Assign unlisted older or rewritten files to nobody, so a new push cannot claim them.
            users |= dict.fromkeys(self._objects(before, None) - self._users().keys(), _NOBODY)
        with self._list.open("a", encoding="ascii") as listed:
            # The line break comes first, in case a crash has cut the last line short.
            listed.writelines(f"\n{sha} {user}" for sha, user in users.items())
        replace_file(self._listed_to, after.encode(), durable=False)

    def objection(self, user_id: str, tip: str, wanted: Tombstones, done: Tombstones) -> str | None:
        """The reason to refuse a writer's purge if it erases someone else's work, or else None."""
        users, paths = self._users(), dict[str, set[str]]()
        log = ("log", "--format=", "--raw", "-z", "-m", "--root", "--no-renames", "--no-abbrev")
        words = self._git.paths(*log, tip, "--")
        for (_, blob), path in zip(map(raw_change, words[::2]), words[1::2], strict=True):
            if blob and users.get(blob.sha) != user_id:
                paths.setdefault(blob.sha, set()).add(path)
        for sha, data in contents(self._git, paths):
            for version in (Version(path, data) for path in paths[sha]):
                is_catalog = is_generated(version.path) and MARK in (version.text or "")
                owner = not is_catalog and wanted.owner(version)
                if owner and owner != done.owner(version):
                    return (
                        f"only an owner of the team can purge {owner[0]}, which someone else may "
                        "have written or changed. Ask an owner to purge it first"
                    )
        return None

    def _objects(self, tip: str, known: str | None) -> set[str]:
        return {sha for sha, path in introduced(self._git, tip, known).items() if path}

    def _users(self) -> dict[str, str]:
        lines = self._list.read_text(encoding="ascii").split("\n") if self._list.exists() else []
        return {line[:40]: line[41:] for line in reversed(lines)}
