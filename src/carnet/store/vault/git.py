"""Running git in isolation from the user's settings, and detecting a vault off its branch."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from carnet.errors import CarnetError
from carnet.store.locks import Lock
from carnet.system.environment import variables
from carnet.system.files import RESTRICTS_NAMES
from carnet.system.processes import executable, inheritable, search_path

BRANCH = "main"
TRACKING = f"refs/remotes/origin/{BRANCH}"
EMAIL = "carnet@localhost"
# Git knows this name on Windows too.
_NOWHERE = "/dev/null"
ISOLATION = {"GIT_CONFIG_GLOBAL": _NOWHERE, "GIT_CONFIG_NOSYSTEM": "1"}

_OVERRIDES = {
    "core.hooksPath": _NOWHERE,
    "core.attributesFile": _NOWHERE,
    "core.autocrlf": "false",
    "core.fsmonitor": "false",
    "core.fsync": "loose-object,reference",
    # On macOS this method ends with F_FULLFSYNC, and the default does not.
    "core.fsyncMethod": "batch",
    # Git is to see each name as the disk spells it, which is what the index sees.
    "core.ignoreCase": "false",
    "core.precomposeUnicode": "false",
    "commit.gpgSign": "false",
    "gc.autoDetach": "false",
    "maintenance.auto": "false",
}
# Carnet writes a vault's files itself, and leaves out those that Windows cannot have. Git must
# still be able to hold them in its index, or it would commit their deletion.
_OVERRIDES |= {"core.longpaths": "true", "core.protectNTFS": "false"} if RESTRICTS_NAMES else {}
# What a reset or a rebase leaves behind can be restored for as long as git's logs have it.
_KEEP_LOGS = {
    "core.logAllRefUpdates": "true",
    "gc.reflogExpire": "never",
    "gc.reflogExpireUnreachable": "never",
}
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Carnet"), ("EMAIL", EMAIL))
}
_NO_GIT = "Carnet needs git. Install it and put it on the PATH."
# A git command that a person runs in the vault holds its lock for less than this.
_ABANDONED_SECONDS = 2.0

_UNDERWAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}

GIT = (2, 32)
"""The oldest git with `GIT_CONFIG_GLOBAL`. Older ones apply the user's settings to a vault."""


def git_environment() -> dict[str, str]:
    """Return the environment for git, without variables such as GIT_DIR that a caller has set."""
    kept = {name: value for name, value in variables().items() if not name.startswith("GIT_")}
    return kept | {"LC_ALL": "C", "PATH": search_path(kept)}


def git_program(environment: Mapping[str, str]) -> str:
    try:
        return executable("git", environment)
    except FileNotFoundError as error:
        raise CarnetError("git", _NO_GIT) from error


def run_git(
    arguments: Sequence[str],
    cwd: Path,
    *,
    input: bytes = b"",
    environment: Mapping[str, str] | None = None,
    inherit: tuple[int, ...] = (),
) -> subprocess.CompletedProcess[bytes]:
    environment = {**git_environment(), **(environment or {})}
    try:
        return subprocess.run(
            [git_program(environment), "-C", cwd, *arguments],
            input=input,
            capture_output=True,
            env=environment,
            pass_fds=inheritable(inherit),
            check=False,
        )
    except FileNotFoundError as error:
        raise CarnetError("git", _NO_GIT) from error


def checked_version(cwd: Path) -> str:
    """Return git's version, or raise if it is too old.

    This is too slow for every write, so only creating a vault, sync and `doctor` call it.
    """
    require_git(said := run_git(["--version"], cwd).stdout.decode(errors="replace").strip())
    return said


def listed(paths: Iterable[str]) -> bytes:
    """Join paths with NUL bytes, as input for a git command with `-z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


class Git:
    """A vault's git repository. It is treated as bare if no lock is given."""

    def __init__(self, root: Path, lock: Lock | None = None) -> None:
        self.root = root
        self.folder = root / ".git" if lock else root
        self._lock = lock

    def create(self) -> None:
        attributes = self.folder / "info" / "attributes"
        # The attributes file is written last, so that an interrupted `init` is repeated.
        if not attributes.exists():
            checked_version(self.root)
            self.sweep_locks()
            self.run("init", "--quiet", "--template=", f"--initial-branch={BRANCH}")
            attributes.parent.mkdir(exist_ok=True)
            attributes.write_bytes(b"* -text -filter -ident -working-tree-encoding\n")

    def guard_against_merges(self) -> None:
        """Keep a person's own `git pull` from moving a change onto the wrong memory.

        Git takes files with similar frontmatter for renames of each other.
        """
        if b"[pull]" not in (self.folder / "config").read_bytes():
            self.run("config", "merge.renames", "false")
            self.run("config", "pull.ff", "only")

    def options(self, settings: Mapping[str, str] | None = None) -> list[str]:
        """Return the options that precede every git command run in the vault's folder."""
        overrides = _OVERRIDES | (_KEEP_LOGS if self._lock else {}) | dict(settings or {})
        flags = [word for key, value in overrides.items() for word in ("-c", f"{key}={value}")]
        place = ["--git-dir=.git", "--work-tree=."] if self._lock else ["--git-dir=."]
        return [*flags, *place, "--literal-pathspecs"]

    def run(self, *arguments: str, input: bytes = b"", may_fail: bool = False) -> bytes:
        done = run_git(
            [*self.options(), *arguments],
            self.root,
            input=input,
            environment=ISOLATION | _IDENTITY,
            inherit=self._lock.descriptors() if self._lock else (),
        )
        if done.returncode and not may_fail:
            said = " ".join(done.stderr.decode(errors="replace").split())[:300]
            if re.search("No space left|Out of diskspace|quota exceeded", said):
                raise CarnetError(
                    "storage",
                    f"The disk that holds {self.root} is full. Make some free space, then retry.",
                )
            raise CarnetError("git", f"git {arguments[0]} failed in {self.root}: {said}")
        return done.stdout

    def text(self, *arguments: str, input: bytes = b"", may_fail: bool = False) -> str:
        return os.fsdecode(self.run(*arguments, input=input, may_fail=may_fail)).strip()

    def paths(self, *arguments: str) -> list[str]:
        """Run a git command that has `-z`, and return the paths that it prints."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def resolve(self, name: str) -> str | None:
        return self.text("rev-parse", "--quiet", "--verify", name, may_fail=True) or None

    def leads_to(self, earlier: str, later: str) -> bool:
        return self.text("merge-base", earlier, later, may_fail=True) == earlier

    def stage(self, paths: Iterable[str]) -> None:
        """Stage these paths as they are on disk, including deleted and ignored files."""
        self.run(
            "update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=listed(paths)
        )

    def reset_index(self, commit: str) -> bool:
        """Reset git's index to a commit, and return whether the two differed.

        The index may be missing, damaged, old or staged by hand, and a commit takes all of it.
        """
        try:
            if not self.run("diff-index", "--cached", "--name-only", commit):
                return False
            self.run("read-tree", "--reset", commit)
        except CarnetError as error:
            if error.code != "git":
                raise
            self.run("cat-file", "-e", f"{commit}^{{tree}}")
            (self.folder / "index").unlink(missing_ok=True)
            self.run("read-tree", commit)
        return True

    def sweep_locks(self) -> None:
        """Remove the lock files of a git that was killed. Call it with Carnet's lock held."""
        for lock in [*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")]:
            try:
                age = time.time() - lock.stat().st_mtime
                time.sleep(min(max(_ABANDONED_SECONDS - age, 0), _ABANDONED_SECONDS))
                lock.unlink()
            except FileNotFoundError:
                pass  # Its owner was alive after all, and has finished.

    def pack_if_due(self) -> None:
        # Estimate as git does, from one of 256 folders, to avoid running gc after every commit.
        sample = self.folder / "objects" / "17"
        if sample.is_dir() and len(os.listdir(sample)) > 30:
            self.run("gc", "--auto", "--quiet", may_fail=True)


def detour(git: Git) -> str | None:
    """Return a message if a vault is off its main branch or in a merge or rebase, or else None.

    The message says how to get back. The check usually starts no git process.
    """
    try:
        names, head = os.listdir(git.folder), (git.folder / "HEAD").read_bytes()
    except OSError:
        return None
    underway = next((command for name, command in _UNDERWAY.items() if name in names), None)
    if not underway and head.strip() == f"ref: refs/heads/{BRANCH}".encode():
        return None
    run = f"git -C {shlex.quote(str(git.root))}"
    if underway:
        return f"A git {underway} is under way. Finish it, or run `{run} {underway} --abort`."
    listing = git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", may_fail=True)
    branches = set(listing.split())
    current = git.text("symbolic-ref", "--quiet", "--short", "HEAD", may_fail=True)
    # A repository that someone made by hand may call its only branch something else.
    if current == BRANCH or branches <= {current}:
        return None
    place = f"on the branch {current}" if current else "on a detached HEAD"
    way_back = f"switch {BRANCH}" if BRANCH in branches else f"switch -c {BRANCH}"
    return f"Git is {place}, not on {BRANCH}. Run `{run} {way_back}`."


def refuse_detour(git: Git, what: str) -> None:
    if where := detour(git):
        raise CarnetError("off_branch", f"{what} {where}")


def require_git(output: str) -> None:
    """Raise if the output of `git --version` shows too old a git. Output with no version passes."""
    found = re.search(r"git version ((\d+)\.(\d+)\S*)", output)
    if found and (int(found[2]), int(found[3])) < GIT:
        raise CarnetError(
            "git",
            f"Carnet needs git {GIT[0]}.{GIT[1]} or newer, and the one on the PATH is "
            f"{found[1]}. Upgrade git.",
        )
