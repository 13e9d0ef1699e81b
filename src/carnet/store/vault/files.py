"""The files of one vault. Symbolic links inside it are never followed."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, SETTINGS, TOMBSTONES, is_generated, is_tracked
from carnet.store.config import Home, Settings
from carnet.store.locks import HomeLocks, Lock
from carnet.store.screening import fingerprints, first_new, for_the_index, note_baseline
from carnet.store.vault.git import Git, detour
from carnet.system import files as disk
from carnet.text.plain import MAX_FILE_BYTES, decode

FORMAT = 1
# A note at the limit still fits once it has been given frontmatter.
MAX_STORED_BYTES = MAX_FILE_BYTES + 512 * 1024

HELD_BACK = "It is held back from recall and from git."
FORBIDDEN_NAME = "Windows allows no file of that name."

_NEW_SETTINGS = f"# The version of this vault's layout, and its memory policy.\nformat = {FORMAT}\n"
_SHARED = "# No machine syncs its personal vault with this one.\nshared = true\n"


class Vault:
    """One vault's folder and git repository."""

    def __init__(self, name: str, home: Home, locks: HomeLocks) -> None:
        self.name = name
        self.home = home
        self.root = home.vault_root(name)
        self.disk = disk.long_path(self.root)
        """The vault's folder as a Windows long path, for file access but not for display or git."""
        self.git = Git(self.root, locks.git)
        self.files_lock = locks.files
        """The home's files lock, which code in `running_git` takes while no file may change."""
        self.sync_lock = Lock(home.locks / f"sync-{name}.lock")
        """The lock held for a whole sync or purge. Take it before the home's locks."""
        self.scratch = self.git.folder / "carnet"
        """The folder for working files. It is on the vault's file system, and never committed."""
        self.purge_marker = self.scratch / "purging"
        """A marker file that exists while a purge, made here or synced in, has traces to erase."""

    def create(self) -> None:
        self.create_repository()
        # Off the branch, a new settings file would keep git from switching back.
        if self.lacks_settings() and not detour(self.git):
            settings = self._last_settings() or new_settings(shared=self.name != PERSONAL)
            self.write({SETTINGS: settings})

    def lacks_settings(self) -> bool:
        try:
            return not (self.root / SETTINGS).lstat().st_size
        except FileNotFoundError:
            return True

    def create_repository(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.git.create()
        self.scratch.mkdir(exist_ok=True)
        note_baseline(self.git, self.scratch)

    def is_purged(self, id: str) -> bool:
        return os.path.exists(f"{self.root}/{TOMBSTONES}/{id}")

    def obstacle(self, path: str) -> str | None:
        """Return the reason that no file can be written at this path, or None if one can."""
        try:
            file = self._inside(path)
            # Since Python 3.14, `is_symlink` and `is_dir` keep quiet about a path that is too long.
            with suppress(FileNotFoundError, NotADirectoryError):
                file.lstat()
        except CarnetError:
            return "A symbolic link is in its way."
        except OSError as error:
            return f"{error.strerror}."
        blocked = file.is_dir() or any(folder.is_file() for folder in file.parents)
        return "A folder or file of another kind is in its way." if blocked else None

    def settings(self) -> Settings:
        self._inside(SETTINGS)
        return Settings.read(self.root / SETTINGS)

    def check_format(self) -> None:
        """Raise if the vault's format is too new. Invalid settings stop only writes."""
        with mistakes_ignored():
            check_format(self.settings())
        note_baseline(self.git, self.scratch)

    def spelled(self, path: str) -> str:
        """Return a path in the letter case that it has on disk, which the index and git use."""
        return disk.disk_spelling(self.disk, path)

    def stamps(self, path: str = "") -> dict[str, str]:
        """The files to index at or below a path, each with a stamp that changes when it does."""
        if self.spelled(path) != path:
            return {}
        return {
            found: stamp for found, stamp in self.scan(path).items() if stamp and is_indexed(found)
        }

    def scan(self, path: str = "") -> dict[str, str]:
        """Return a size-and-time stamp for each non-hidden file at or below a path.

        The stamp is "" if the file is not a regular one. Every command scans the whole vault, so
        the loop is kept minimal.
        """
        found, folders = {}, []
        with _if_there(), suppress(CarnetError):
            status = self._inside(path).stat()
            if stat.S_ISDIR(status.st_mode):
                folders.append(f"{path}/" if path else "")
            else:
                found[path] = _stamp(status)
        while folders:
            folder = folders.pop()
            gone_or_closed = suppress(FileNotFoundError, NotADirectoryError, PermissionError)
            with gone_or_closed, disk.scan_folder(f"{self.disk}/{folder}") as entries:
                for entry in entries:
                    if (name := entry.name)[0] == ".":
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{name}/")
                        continue
                    try:
                        found[folder + name] = _stamp(entry.stat(follow_symlinks=False))
                    except FileNotFoundError:
                        continue
        return found

    def read(self, path: str) -> str:
        return decode(self.read_bytes(path))

    def committable(self, path: str) -> bytes | None:
        """Return a file's contents, or None if unreadable or it adds a secret or private text."""
        try:
            self.read_screened(path)
            return self.read_bytes(path)
        except (CarnetError, OSError):
            return None

    def read_screened(self, path: str) -> str:
        """Read a file for the index or git. Raises if it adds a secret or private text."""
        text = self.read(path)
        try:
            self.screen(path, text, "file")
        except CarnetError as error:
            raise CarnetError(error.code, f"{HELD_BACK} {error.message}") from None
        return for_the_index(text)

    def screen(self, path: str, text: str, where: str, custodian: Home | None = None) -> None:
        """Refuse a file that would add a secret or private text to the vault.

        `custodian` has the vault's stored secrets, if they are not in its home.
        """
        known = fingerprints(custodian or self.home)
        if found := first_new(self.git, self.scratch, path, text, known):
            raise found.refusal(where)
        if found := first_new(self.git, self.scratch, path, path.removesuffix(".md"), known):
            raise found.refusal(f"{where}'s name")

    def is_fit(self, path: str, text: str) -> bool:
        """Whether a version of a file adds no secret or private text, as a manual commit might."""
        return not first_new(self.git, self.scratch, path, text, fingerprints(self.home))

    def read_bytes(self, path: str) -> bytes:
        file = self._inside(path)
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise CarnetError("invalid", "It is not a regular file.")
        if status.st_size > MAX_STORED_BYTES:
            raise CarnetError("too_large", "The file is over the limit of 10 MB. Split it up.")
        return file.read_bytes()

    def write(self, files: Mapping[str, str | bytes | None]) -> None:
        """Replace (or with None, delete) files in the order given, and return once it is on disk.

        All are written out before any is put in place, so a full disk changes nothing.
        """
        targets = {self._inside(path): content for path, content in files.items()}
        # Not every writer has the lock, so each names its temporary files at random.
        batch = os.urandom(4).hex()
        drafts = {target: self.scratch / f"{batch}-{n}.tmp" for n, target in enumerate(targets)}
        changed_folders = set()
        last = next((t for t in reversed(targets) if targets[t] is not None), None)
        try:
            for target, content in targets.items():
                if content is not None:
                    with drafts[target].open("wb") as draft:
                        draft.write(content.encode() if isinstance(content, str) else content)
                        draft.flush()
                        disk.flush(draft.fileno(), is_last=target is last)
            for target, content in targets.items():
                changed_folders.add(target.parent)
                if content is None:
                    disk.remove(target)
                    continue
                changed_folders |= {f.parent for f in _missing_folders(target.parent)}
                target.parent.mkdir(parents=True, exist_ok=True)
                disk.replace(drafts[target], target)
        except OSError:
            for draft_path in drafts.values():
                with suppress(OSError):
                    draft_path.unlink()
            raise
        disk.flush_folders(changed_folders)

    def _last_settings(self) -> bytes | None:
        """Return the last committed settings file, since defaults would wipe a team's policy."""
        commits = self.git.text("rev-list", "-20", "HEAD", "--", SETTINGS, may_fail=True).split()
        found = (
            self.git.run("cat-file", "blob", f"{c}:{SETTINGS}", may_fail=True) for c in commits
        )
        return next(filter(None, found), None)

    def _inside(self, path: str) -> Path:
        file = self.disk
        for name in path.split("/"):
            if disk.is_forbidden(name):
                raise CarnetError("invalid", f"{FORBIDDEN_NAME} Use a name other than {name!r}.")
            file /= name
            if name == ".." or (name and file.is_symlink()):
                raise CarnetError(
                    "invalid",
                    f"{file} is a symbolic link or leaves the vault, and Carnet does not follow "
                    "it. Replace it with a real file or folder.",
                )
        return file


def new_settings(*, shared: bool) -> str:
    return _NEW_SETTINGS + _SHARED * shared


@contextmanager
def mistakes_ignored() -> Iterator[None]:
    try:
        yield
    except CarnetError as error:
        if error.code != "config":
            raise


def check_format(settings: Settings) -> None:
    version = settings.get("format", int) or FORMAT
    if version > FORMAT:
        raise CarnetError(
            "newer_format",
            f"{settings.name} says format {version}, which is newer than this Carnet reads "
            f"(format {FORMAT}). Upgrade Carnet; the vault was not changed.",
        )


@contextmanager
def _if_there() -> Iterator[None]:
    """Suppress the error for a missing path, or a too-long one that another machine committed."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise


def _stamp(status: os.stat_result) -> str:
    # The change time catches an edit that keeps both size and modification time, as `cp -p` can.
    is_plain = stat.S_ISREG(status.st_mode)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if is_plain else ""


def is_indexed(path: str) -> bool:
    is_unicode = path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)
    return is_unicode and is_tracked(path) and not is_generated(path)


def _missing_folders(folder: Path) -> Iterator[Path]:
    while not folder.exists():
        yield folder
        folder = folder.parent
