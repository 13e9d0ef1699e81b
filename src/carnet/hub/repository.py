"""A vault on the hub's shared storage: its bare repository, its approvals and its secrets."""

import shutil
from collections.abc import Callable
from pathlib import Path

from carnet.model.layout import SETTINGS, TOMBSTONES, is_generated
from carnet.store.config import Home, replace_file
from carnet.store.vault.catalog import MARK
from carnet.store.vault.files import new_settings
from carnet.store.vault.git import BRANCH, Git
from carnet.store.vault.objects import PLAIN, contents, introduced, new_blob, new_commit, raw_change
from carnet.sync.merge import Version
from carnet.sync.rewrite import Tombstones, purged_versions, read_tombstones, rewrite

MAIN = f"refs/heads/{BRANCH}"

_NOBODY = "-"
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


class VaultHome(Home):
    """The folder with a vault's approvals and secrets, which its owners set on the dashboard."""

    def remedy(self, command: str) -> str:
        verb, _, what = command.removeprefix("secret ").partition(" ")
        return f"have an owner {verb} {what} on the hub's Capabilities page"


class Repository:
    def __init__(self, folder: Path) -> None:
        self.custodian = VaultHome(folder)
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

    def finish_purges(self, announce: Callable[[], None]) -> None:
        """Remove purged memories from the repository's history, unless a client has, and prune.

        `announce` is called after the pruning. A crash only delays the purge until the next call.
        """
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


class Contributions:
    """The record of which user added each version of each file in a team's vault.

    It decides what a member who is not an owner may purge. Each line has a git object's hash and a
    user's id, and the first line for an object counts.
    """

    def __init__(self, git: Git, folder: Path) -> None:
        self._git = git
        self._list = folder / "contributions"
        self._listed_to = folder / "contributions-listed-to"

    def record(self, user_id: str, before: str, after: str) -> None:
        """Record that a user added the file versions between the commits `before` and `after`.

        The caller holds the vault's lock.
        """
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
        """Return why a non-owner may not make a purge that erases someone else's work, or None."""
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
