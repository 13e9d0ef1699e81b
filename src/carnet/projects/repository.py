"""Read-only access to the user's git repository, and stable names for files that are imported."""

import os
import re
import subprocess
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from carnet.model.layout import Scope
from carnet.store.vault.git import git_environment, git_program, run_git
from carnet.system.environment import expanded
from carnet.system.files import change_stamp
from carnet.text.plain import digest

_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:.*@)?(?P<host>\[.*\]|[^/:]*)(?::\d*)?(?P<path>/.*)?")
_SCP = re.compile(r"(?:[^/]*@)?(?P<host>[^/:\\]{2,}):(?P<path>.*)")
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_MAX_HOPS = 5
# Carnet runs nothing from a repository, so it may well belong to another user. With no protocol,
# a partial clone fetches nothing.
_SETTINGS = (
    *("safe.directory=*", "core.fsmonitor=false", "log.showSignature=false"),
    *("protocol.allow=never", "diff.noprefix=false"),
)
READ_ONLY = [word for setting in _SETTINGS for word in ("-c", setting)]
"""Git's options for reading a user's repository."""


@dataclass(frozen=True)
class Repository:
    """A work tree of the user's, as read from its git configuration."""

    root: Path
    """The top of this work tree."""
    main: Path
    """The main work tree, which is the same for all worktrees of one clone."""
    remote: str | None
    shallow: bool
    common: Path
    """Git's common directory, usually `.git`."""
    upstream: str | None = None
    """The `upstream` remote, which names the repository that this one is a fork of."""
    remotes: tuple[str, ...] = ()
    """All fetch remotes, used when none is called `origin`."""

    @property
    def name(self) -> str:
        return (self.remote.rpartition("/")[2] if self.remote else "") or self.main.name

    @property
    def names(self) -> list[str]:
        """What people call it: by its remote, with or without the owner, or by its folder."""
        return [self.name, "/".join((self.remote or self.name).split("/")[-2:]), self.main.name]

    def first_commit(self) -> str | None:
        """Return the root commit. Slow in a long history, so try the remote first."""
        if self.shallow:
            return None
        moved = stamp_of(self.common / "logs/HEAD")
        return (_first_commit if moved else _first_commit.__wrapped__)(self.main, moved) or None

    def parent(self) -> "Repository | None":
        """The repository of which this is a submodule."""
        above = find_repository(self.root.parent) if self.root != self.root.parent else None
        listed = above and stamp_of(above.root / ".gitmodules")
        return above if above and listed and self.root in _submodules(above.root, listed) else None

    def ask(self, *arguments: str) -> str:
        """Run a read-only git command and return its output, or "" if it fails."""
        return _git(self.root, *arguments)

    def lines(self, *arguments: str) -> Generator[str, None, None]:
        """Run a read-only git command and yield its output by lines. Closing this ends it."""
        environment = git_environment()
        with subprocess.Popen(
            [git_program(environment), "-C", self.root, *READ_ONLY, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                yield from process.stdout or ()
            finally:
                process.kill()

    def stamps(self) -> list[int]:
        """Return numbers that change when this work tree's head or index does."""
        marker = self.root / ".git"
        own = marker if marker.is_dir() else _linked_folder(self.root, stamp_of(marker))
        return [stamp_of(own / "index"), stamp_of(own / "logs/HEAD")]

    def branch(self) -> str | None:
        return _git(self.root, "symbolic-ref", "--quiet", "--short", "HEAD") or None

    def commit(self) -> str | None:
        return _git(self.root, "rev-parse", "--quiet", "--verify", "HEAD") or None

    def commits_since(self, commit: str) -> int | None:
        """Count the commits since `commit`. Return None if this clone does not have it."""
        is_hash = re.fullmatch(r"[0-9a-f]{7,64}", commit)
        count = _git(self.root, "rev-list", "--count", f"{commit}..HEAD", "--") if is_hash else ""
        return int(count) if count else None


def find_repository(folder: Path) -> Repository | None:
    """The git repository that a folder is in, or None."""
    for root in (folder, *folder.parents):
        marker = root / ".git"
        if os.path.exists(marker):
            common = _common_folder(root, marker.stat().st_ino)
            if common and (config := common / "config").exists():
                return _repository(root, common, change_stamp(config.stat()), _is_shallow(common))
            _common_folder.cache_clear()
    return None


def remote_identity(url: str) -> str | None:
    """`host/path` for a URL in any of git's spellings, without credentials; None for a path."""
    url = url.strip().lower()
    parts = _URL.fullmatch(url) or _SCP.fullmatch(url)
    if not parts or url.startswith("file:"):
        return None
    host = _SSH_HOSTS.get(parts["host"], parts["host"])
    path = unquote(re.split(r"[?#]", parts["path"] or "")[0]).strip("/").removesuffix(".git")
    if host.endswith("dev.azure.com"):
        host, path = "dev.azure.com", path.removeprefix("v3/").replace("/_git/", "/")
    return f"{host}/{path}"


def stamp_of(file: Path) -> int:
    """Return a number that changes whenever the file does, or 0 if the file is missing."""
    try:
        return change_stamp(file.stat())
    except OSError:
        return 0


@lru_cache(maxsize=64)
def _first_commit(main: Path, head_moved: int) -> str:
    # An orphan branch in a worktree has a first commit of its own.
    return _git(main, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--")


@lru_cache(maxsize=64)
def _submodules(root: Path, changed: int) -> list[Path]:
    listed = _git(root, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$")
    return [root / entry.partition("\n")[2] for entry in listed.split("\0") if entry]


@lru_cache(maxsize=64)
def _linked_folder(root: Path, changed: int) -> Path:
    return root / _git(root, "rev-parse", "--git-dir")


@lru_cache(maxsize=64)
def _common_folder(root: Path, inode: int) -> Path | None:
    found = _git(root, "rev-parse", "--git-common-dir")
    return (root / found).resolve() if found else None


@lru_cache(maxsize=64)
def _repository(root: Path, common: Path, config_changed: int, shallow: bool) -> Repository:
    """Read a repository's remotes. Cached until git's config changes, as servers ask often."""
    main = common.parent if common.name == ".git" else common
    urls = _urls(main)
    known = {name: identity for name, url in urls.items() if (identity := remote_identity(url))}
    remote = _remote(main, urls, _MAX_HOPS)
    return Repository(
        root, main, remote, shallow, common, known.get("upstream"), (*known.values(),)
    )


def _is_shallow(common: Path) -> bool:
    return (common / "shallow").exists()


def _urls(folder: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\S+)\t(.*) \(fetch\)", _git(folder, "remote", "-v"), re.MULTILINE))


def _remote(folder: Path, urls: dict[str, str], hops: int) -> str | None:
    url = urls.get("origin") or (next(iter(urls.values())) if len(urls) == 1 else None)
    if not url or (identity := remote_identity(url)):
        return url and identity
    source = (folder / url.removeprefix("file://")).resolve()
    work_tree = source.parent if source.name == ".git" else source
    if (work_tree / ".git").exists():
        # A clone of a working copy takes that copy's identity.
        return _remote(work_tree, _urls(work_tree), hops - 1) if hops else None
    is_bare = source.exists() or source.suffix == ".git" or source.with_suffix(".git").exists()
    return f"file:{source.as_posix().removesuffix('.git')}" if is_bare else None


def _git(folder: Path, *arguments: str) -> str:
    done = run_git([*READ_ONLY, *arguments], folder)
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()


def source_of(path: Path, machine: str) -> tuple[str, str]:
    """Return (prefix, owner), which identify where the files at a path were imported from.

    In a repository these are like `repo:docs/` and the repository's identity. Elsewhere they are
    like `~/notes/` and the machine's name.
    """
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    if repository := find_repository(folder):
        below = "".join(f"{name}/" for name in folder.relative_to(repository.root).parts)
        owner = repository.remote or repository.first_commit() or display_path(repository.main)
        return display_path(f"repo:{below}"), owner
    home = Path(expanded("~")).resolve()
    short = Path("~") / folder.relative_to(home) if folder.is_relative_to(home) else folder
    # The same path on another machine is another file.
    return display_path(f"{short.as_posix()}/"), machine


def origin_of(vault: str, scope: Scope, owner: str, source: str) -> str:
    """A digest that identifies an imported source, in one vault and scope, on every import."""
    return digest(f"{vault}\0{scope.folder}\0{owner}\0{source}")


def display_path(path: Path | str) -> str:
    """Return a path as valid UTF-8, escaping undecodable bytes so that names stay distinct."""
    return os.fsencode(path).decode(errors="backslashreplace")
