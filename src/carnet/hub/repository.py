"""A vault on the hub's shared storage: its bare repository, its approvals and its secrets."""

import shutil
from collections.abc import Callable
from pathlib import Path

from carnet.hub.contributions import Contributions
from carnet.model.layout import SETTINGS, TOMBSTONES
from carnet.store.config import Home, replace_file
from carnet.store.vault.files import new_settings
from carnet.store.vault.git import BRANCH, Git
from carnet.store.vault.objects import PLAIN, new_blob, new_commit
from carnet.sync.rewrite import purged_versions, read_tombstones, rewrite

MAIN = f"refs/heads/{BRANCH}"

_CONFIG = """\
[core]
\tfsync = all
\tfsyncMethod = batch
[gc]
\tautoDetach = false
\t# So that the latest commit can be read from its file, without starting git.
\tpackRefs = false
[repack]
\tupdateServerInfo = false
[transfer]
\thideRefs = refs/carnet
"""


class Custodian(Home):
    def remedy(self, command: str) -> str:
        verb, _, what = command.removeprefix("secret ").partition(" ")
        return f"have an owner {verb} {what} on the hub's Capabilities page"


class Repository:
    def __init__(self, folder: Path) -> None:
        self.custodian = Custodian(folder)
        self.git = Git(folder / "repository.git")
        self.contributions = Contributions(self.git, self.custodian.state)
        self._checked = self.git.folder / "checked-for-purges"
        self._blank = self.git.folder / "blank-at"

    def create_empty(self) -> None:
        self.custodian.create()
        self.git.folder.mkdir()
        self.git.run("init", "--quiet", "--bare", "--template=", f"--initial-branch={BRANCH}")
        with (self.git.folder / "config").open("a", encoding="utf-8") as config:
            config.write(_CONFIG)

    def create(self, *, shared: bool) -> None:
        """Create the repository with a first commit, so that a plain clone of it is a vault."""
        try:
            self.create_empty()
            settings = new_blob(self.git, new_settings(shared=shared).encode())
            listing = f"{PLAIN} blob {settings.sha}\t{SETTINGS}\n"
            tree = self.git.text("mktree", input=listing.encode())
            first = new_commit(self.git, tree, [], "Start the vault\n")
            self.git.run("update-ref", MAIN, first)
            replace_file(self._blank, first.encode(), durable=False)
        except BaseException:
            # No account will refer to this folder, and its remains could block `hub init`.
            shutil.rmtree(self.custodian.root, ignore_errors=True)
            raise

    def tip(self) -> str:
        try:
            return (self.git.folder / MAIN).read_text(encoding="ascii").strip()
        except FileNotFoundError:
            # The ref may have been packed by `git pack-refs`. If it is missing, this raises.
            return self.git.text("rev-parse", "--verify", MAIN)

    def is_blank(self) -> bool:
        """Whether the vault is known to have only its first commit, and so no memories."""
        return self._blank.exists() and self._blank.read_bytes() == self.tip().encode()

    def size(self) -> int:
        counts = dict(line.split(": ") for line in self.git.text("count-objects", "-v").split("\n"))
        return (int(counts["size"]) + int(counts["size-pack"])) * 1024

    def carry_purges(self, announce: Callable[[], None]) -> None:
        """Rewrite history for purges if no client has, and prune. A crash only delays the purge."""
        git, tip = self.git, self.tip()
        checked = self._checked.read_text(encoding="ascii") if self._checked.exists() else ""
        if tip == checked:
            return
        tombstones = read_tombstones(git, tip)
        if tombstones.ids and (
            not (checked and git.leads_to(checked, tip))
            or git.resolve(f"{tip}:{TOMBSTONES}") != git.resolve(f"{checked}:{TOMBSTONES}")
            or next(purged_versions(git, tombstones, tip, checked), None)
        ):
            git.sweep_locks()
            clean = rewrite(git, tombstones, [MAIN]).get(tip, tip)
            git.run("update-ref", MAIN, clean, tip)
            tip = clean
            git.run("repack", "-a", "-d", "-q")
            # Pruning also removes the temporary folders of interrupted pushes.
            git.run("prune", "--expire=now")
            announce()
        replace_file(self._checked, tip.encode())
