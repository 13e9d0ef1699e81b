"""File operations that differ between systems: flushing, replacing, deleting and naming."""

import os
import re
import shutil
import stat
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

IGNORES_NAME_CASE = sys.platform != "linux"
"""Whether this system's disks may treat two spellings of a name as the same file."""
RESTRICTS_NAMES = sys.platform == "win32"
"""Whether this system refuses some names, and long paths, that other systems take."""

_IN_USE_SECONDS = 3.0
# Names that Windows forbids. The last pattern is its short name for `.git`.
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*\\\0-\x1f]|[ .]$|^(?:con|prn|aux|nul|(?:com|lpt)[1-9¹²³]) *(?:\.|$)|^git~\d+$',
    re.IGNORECASE,
)


def flush(descriptor: int, *, is_last: bool = True) -> None:
    """Flush a file to disk. On macOS, only the last of a batch also empties the drive's cache."""
    if sys.platform == "darwin" and is_last:
        import fcntl

        # A network disk does not support F_FULLFSYNC.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush_folders(folders: Iterable[Path]) -> None:
    """Flush folders so that new names in them are durable. Windows has no such call."""
    waiting = [] if sys.platform == "win32" else [f for f in folders if f.is_dir()]
    while waiting:
        descriptor = os.open(waiting.pop(), os.O_RDONLY)
        try:
            flush(descriptor, is_last=not waiting)
        finally:
            os.close(descriptor)


def replace(source: Path, target: Path) -> None:
    """Rename a file over another, retrying on Windows while either is in use."""
    _retry_while_in_use(lambda: source.replace(target))


def remove(file: Path) -> None:
    """Delete a file, if it exists."""
    _retry_while_in_use(lambda: _writable(file).unlink(missing_ok=True))


def remove_tree(folder: Path) -> None:
    """Delete a folder and its contents, skipping whatever cannot be deleted."""
    if sys.platform == "win32":
        for parent, _, names in os.walk(folder := long_path(folder)):
            for name in names:
                _writable(Path(parent, name))
    shutil.rmtree(folder, ignore_errors=True)


def change_stamp(status: os.stat_result) -> int:
    """Return a number, from a file's `stat` result, that changes whenever the file does."""
    if sys.platform == "win32":
        # On Windows, `st_ctime` is the creation time.
        return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size))
    return status.st_ctime_ns


def is_open_to_others(folder: Path) -> bool:
    """Whether a folder's mode lets other users in. Never on Windows, which has no modes."""
    return sys.platform != "win32" and bool(folder.stat().st_mode & 0o077)


def raise_open_file_limit(wanted: int) -> int:
    """Try to raise the limit on open files to `wanted`, and return how many of those are allowed.

    A system service starts with a limit of 1,024.
    """
    if sys.platform == "win32":
        return wanted
    import resource

    allowed, most = (
        wanted if limit == resource.RLIM_INFINITY else min(limit, wanted)
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if allowed < most:
        ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, ceiling))
    return most


def long_path(folder: Path) -> Path:
    """Return a folder's path in the form in which Windows allows over 260 characters below it."""
    if sys.platform == "win32" and not (path := os.path.abspath(folder)).startswith("\\\\?\\"):
        return Path(rf"\\?\UNC{path[1:]}" if path.startswith("\\\\") else rf"\\?\{path}")
    return folder


@contextmanager
def scan_folder(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """List a folder, through a descriptor where possible, which makes each `stat` quicker."""
    with ExitStack() as stack:
        opened: int | str
        if sys.platform == "win32":
            opened = folder.replace("/", "\\")
        else:
            opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, opened)
        yield stack.enter_context(os.scandir(opened))


def is_forbidden(name: str) -> bool:
    """Whether this system forbids a file name that another system may allow."""
    return RESTRICTS_NAMES and bool(_NOT_ON_WINDOWS.search(name))


def fold_path(path: str) -> str:
    """Fold a path's case and Unicode form, which macOS or Windows ignores when comparing."""
    return unicodedata.normalize("NFD", path).casefold()


def disk_spelling(root: Path, path: str) -> str:
    """Return `path` below `root` with each existing name in the case and Unicode form on disk."""
    if not IGNORES_NAME_CASE or not path:
        return path
    names = path.split("/")
    with suppress(OSError, ValueError):
        for position, name in enumerate(names):
            exact, by_fold = _names_in(root, root.stat().st_mtime_ns)
            if name not in exact and os.path.lexists(root / name):
                names[position] = by_fold.get(fold_path(name), name)
            root /= names[position]
    return "/".join(names)


@lru_cache(maxsize=256)
def _names_in(folder: Path, changed: int) -> tuple[frozenset[str], dict[str, str]]:
    names = os.listdir(folder)
    return frozenset(names), {fold_path(name): name for name in names}


def _writable(file: Path) -> Path:
    """Make a file writable, since Windows deletes no read-only file, such as a git object."""
    if sys.platform == "win32":
        with suppress(OSError):
            file.chmod(stat.S_IWRITE)
    return file


def _retry_while_in_use(change: Callable[[], object]) -> None:
    """Run `change`, retrying while Windows refuses because another program has the file open."""
    if sys.platform == "win32":
        deadline = time.monotonic() + _IN_USE_SECONDS
        while time.monotonic() < deadline:
            with suppress(PermissionError):
                change()
                return
            time.sleep(0.01)
    change()
