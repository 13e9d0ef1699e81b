"""Reading and making git objects without touching the vault's files."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from carnet.store.vault.files import MAX_STORED_BYTES
from carnet.store.vault.git import Git

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
PLAIN = "100644"

_NAMELESS = "refs/carnet/nameless"
_BATCH_BYTES = 32 * 1024 * 1024


class Blob(NamedTuple):
    mode: str
    sha: str

    @property
    def is_file(self) -> bool:
        """Whether the entry is a regular file, and not a symbolic link or a submodule."""
        return self.mode.startswith("100")


Difference = dict[str, tuple[Blob | None, Blob | None]]
"""The blobs before and after, for each path that differs."""


def difference(git: Git, before: str | None, after: str) -> Difference:
    return _raw(git.paths("diff-tree", "-r", "-z", "--no-renames", before or EMPTY_TREE, after))


def staged_difference(git: Git, commit: str) -> Difference:
    return _raw(git.paths("diff-index", "--cached", "-z", "--no-renames", commit))


def raw_change(line: str) -> tuple[Blob | None, Blob | None]:
    old_mode, new_mode, old_sha, new_sha, _ = line[1:].split()
    old, new = Blob(old_mode, old_sha), Blob(new_mode, new_sha)
    return old if int(old_mode) else None, new if int(new_mode) else None


def introduced(git: Git, tip: str, known: str | None) -> dict[str, str]:
    """Return the objects reachable from `tip` but not from `known`, each with one of its paths."""
    listing = git.run("rev-list", "--objects", tip, *(["--not", known] if known else []), "--")
    return {line[:40]: line[41:] for line in os.fsdecode(listing).split("\n") if line}


def contents(git: Git, shas: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
    """Yield each object's hash and contents, read in batches. None if missing or too large."""
    batch: list[tuple[str, int]] = []
    waiting = 0
    for sha, size in _sizes(git, shas):
        if size is None or size > MAX_STORED_BYTES:
            yield sha, None
            continue
        batch.append((sha, size))
        if (waiting := waiting + size) > _BATCH_BYTES:
            yield from _read(git, batch)
            batch, waiting = [], 0
    yield from _read(git, batch)


def blob_sha(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def new_blob(git: Git, data: bytes) -> Blob:
    return Blob(PLAIN, git.text("hash-object", "-w", "--stdin", "--no-filters", input=data))


def set_entries(git: Git, entries: Mapping[str, Blob | None]) -> None:
    """Set or remove entries in git's index, regardless of the files on disk.

    Removals come first, so that a new entry can take a removed one's place.
    """
    ordered = sorted(entries.items(), key=lambda entry: entry[1] is not None)
    lines = (f"{' '.join(blob or ('0', '0' * 40))}\t{path}\0" for path, blob in ordered)
    given = os.fsencode("".join(lines))
    git.run("update-index", "--add", "--replace", "-z", "--index-info", input=given)


def oversize(git: Git, shas: Iterable[str]) -> set[str]:
    return {sha for sha, size in _sizes(git, shas) if size and size > MAX_STORED_BYTES}


def absent(git: Git, shas: Iterable[str]) -> set[str]:
    return {sha for sha, size in _sizes(git, shas) if size is None}


def tree_with(git: Git, commit: str, entries: Mapping[str, Blob | None]) -> str:
    """Return the hash of a new tree: a commit's tree with some files set or removed.

    This uses fast-import, which loads only the folders that change. The commit that it makes on
    the way gets no ref.
    """
    lines = [f"commit {_NAMELESS}", "committer <> 0 +0000", "data 0", f"from {commit}"]
    for path, blob in sorted(entries.items(), key=lambda entry: entry[1] is not None):
        quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
        lines.append(f'M {blob.mode} {blob.sha} "{quoted}"' if blob else f'D "{quoted}"')
    lines += ['ls ""', "", f"reset {_NAMELESS}", ""]
    return git.text("fast-import", "--quiet", input="\n".join(lines).encode()).split()[2]


def new_commit(git: Git, tree: str, parents: Iterable[str | None], message: str) -> str:
    flags = [word for parent in parents if parent for word in ("-p", parent)]
    return git.text("commit-tree", tree, *flags, input=message.encode())


def _sizes(git: Git, shas: Iterable[str]) -> Iterator[tuple[str, int | None]]:
    asked = "".join(f"{sha}\n" for sha in dict.fromkeys(shas)).encode()
    for line in git.text("cat-file", "--batch-check", input=asked).splitlines() if asked else ():
        sha, *_, size = line.split()
        yield sha, int(size) if size.isdigit() else None


def _raw(words: list[str]) -> Difference:
    return dict(zip(words[1::2], map(raw_change, words[::2]), strict=True))


def _read(git: Git, batch: list[tuple[str, int]]) -> Iterator[tuple[str, bytes]]:
    asked = "".join(f"{sha}\n" for sha, _ in batch).encode()
    output, position = git.run("cat-file", "--batch", input=asked) if batch else b"", 0
    for sha, size in batch:
        start = output.index(b"\n", position) + 1
        yield sha, output[start : start + size]
        position = start + size + 1


def committed_files(git: Git) -> dict[str, Blob]:
    files = difference(git, None, "HEAD") if git.resolve("HEAD") else {}
    return {path: blob for path, (_, blob) in files.items() if blob}
