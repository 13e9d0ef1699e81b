"""Rewriting git history to remove purged memories, and topic folders that held only them.

Every machine makes the same commits from the same ones, and leaves those that held nothing purged
as they are. So a clone that was offline still finds its common ancestor with the others.

A folder stays in the history for as long as its catalog page (`index.md`) does. A tombstone, the
file that records a purge, lists that page's versions, so that every machine drops them in the same
way, whichever version of Carnet it runs.
"""

import codecs
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from carnet.model.layout import (
    CATALOG,
    HANDOFFS,
    TYPES,
    folder_name,
    is_generated,
    tombstone_of,
    topic_of,
)
from carnet.store.vault.git import Git
from carnet.store.vault.history import revisions
from carnet.store.vault.objects import contents, introduced
from carnet.sync.merge import Version
from carnet.text.ids import PATTERN

_SCRATCH_REF = b"refs/carnet/rewritten"
_FILE_NAME = re.compile(rf"(?<![a-z0-9-])[a-z0-9-]{{1,80}}-({PATTERN})\.md".encode())
_CATALOG_LINK = re.compile(r"\* \[(?:\\.|[^\\\]])*\]\(([^)]*)\)")


@dataclass(frozen=True)
class Tombstones:
    """The records in a vault's `_purged/` folder, which say which memories were purged."""

    ids: set[str]
    blobs: dict[str, str]
    """For each purged blob that has no id in its frontmatter, the id that it belonged to."""

    def owner(self, version: Version) -> tuple[str, bool] | None:
        """Return the id of the purged memory that a file is a version of, or None.

        With it comes whether the file's name or frontmatter gives that id explicitly.
        """
        named = re.search(rf"-({PATTERN})\.\w+$", version.path)
        memory = version.memory
        written = [memory.text("id").lower(), *memory.ids("conflict_of")] if memory else []
        if claimed := self.ids.intersection([*written, named[1] if named else ""]):
            return min(claimed), True
        id = self.blobs.get(version.sha) or (memory and memory.id)
        return (id, False) if id and id in self.ids else None


@dataclass
class _Commit:
    sha: str
    header: bytes
    """Author, committer and message, as fast-import takes them."""
    parents: list[bytes] = field(default_factory=list)
    changes: list[tuple[bytes, str | None, str]] = field(default_factory=list)
    """The file changes, each as its fast-export line, the blob that it sets, and its path."""


def read_tombstones(git: Git, *tips: str | None) -> Tombstones:
    """Read and combine the tombstones in the given commits."""
    files = [
        (line.split()[2], id)
        for tip in filter(None, tips)
        for line in git.paths("ls-tree", "-z", tip, "_purged/")
        if (id := tombstone_of(line.partition("\t")[2]))
    ]
    data = dict(contents(git, (sha for sha, _ in files)))
    blobs = {
        blob.decode(): id
        for sha, id in files
        for blob in re.findall(rb"^blob (\w{40})", data[sha] or b"", re.MULTILINE)
    }
    return Tombstones({id for _, id in files}, blobs)


def purged_versions(
    git: Git, tombstones: Tombstones, tip: str | None, known: str | None
) -> Iterator[Version]:
    """Yield the versions of purged memories that `tip` reaches and `known` does not."""
    paths = {s: p for s, p in introduced(git, tip, known).items() if "." in p} if tip else {}
    for sha, data in contents(git, paths):
        version = Version(paths[sha], data)
        if _may_be_purged(version, tombstones) and tombstones.owner(version):
            yield version


def rewrite(git: Git, tombstones: Tombstones, refs: Iterable[str]) -> dict[str, str]:
    """Rewrite these refs' history without the purged memories. Map old commits to new ones."""
    flags = ("--no-data", "--show-original-ids", "--reencode=no", "--signed-tags=strip")
    commits = _parse_fast_export(git.run("fast-export", *flags, *refs))
    owners, mentions = _find_purged_blobs(git, tombstones, commits.values())
    names = {path: id for (_, path), (id, _) in owners.items()}
    pages = {posixpath.join(posixpath.dirname(path), CATALOG) for path in names}
    catalogs = {
        blob
        for commit in commits.values()
        for _, blob, path in commit.changes
        if blob and path in pages
    }
    texts = dict(contents(git, mentions | catalogs))

    stream: list[bytes] = []
    rewritten: dict[bytes, str] = {}
    buried: dict[bytes, frozenset[str]] = {}
    for mark, commit in commits.items():
        here = {id for _, blob, path in commit.changes if blob and (id := tombstone_of(path))}
        buried[mark] = frozenset(here.union(*(buried[parent] for parent in commit.parents)))
        lines = []
        for line, blob, path in commit.changes:
            quoted = line.split(b" ", 3)[-1]
            id, explicit = owners.get((blob or "", path), ("", False))
            # A file created at the same path after the purge is unrelated to the purged memory.
            if id and (explicit or id not in buried[mark]):
                line = b"D " + quoted
            elif blob and (text := texts.get(blob)):
                gone = {name for name, id in names.items() if id not in buried[mark]}
                if (clean := _without_purged_titles(path, text, tombstones, gone)) != text:
                    line = b"M 100644 inline %b\ndata %d\n%b" % (quoted, len(clean), clean)
            lines.append(line)
        untouched = lines == [line for line, _, _ in commit.changes]
        if untouched and not any(parent in rewritten for parent in commit.parents):
            continue
        parents = [p if p in rewritten else commits[p].sha.encode() for p in commit.parents]
        stream += [
            b"reset " + _SCRATCH_REF,
            b"commit " + _SCRATCH_REF,
            b"mark " + mark,
            commit.header,
        ]
        stream += [(b"merge " if n else b"from ") + parent for n, parent in enumerate(parents)]
        stream += [*lines, b"", b"get-mark " + mark]
        rewritten[mark] = commit.sha
    if not stream:
        return {}
    made = git.text("fast-import", "--quiet", "--force", input=b"\n".join(stream) + b"\n")
    git.run("update-ref", "-d", _SCRATCH_REF.decode())
    return dict(zip(rewritten.values(), made.split(), strict=True))


def _find_purged_blobs(
    git: Git, tombstones: Tombstones, commits: Iterable[_Commit]
) -> tuple[dict[tuple[str, str], tuple[str, bool]], set[str]]:
    """Find the versions of purged memories in these commits, and the other blobs that name them.

    The first result maps each (blob, path) to what `Tombstones.owner` returns for it.
    """
    paths: dict[str, set[str]] = {}
    for commit in commits:
        for line, blob, path in commit.changes:
            if blob and line.startswith(b"M 100"):
                paths.setdefault(blob, set()).add(path)
    owners, mentions = {}, set()
    suffixes = [f"-{id}.md".encode() for id in tombstones.ids]
    for sha, data in contents(git, paths):
        for version in (Version(path, data) for path in paths[sha]):
            if _may_be_purged(version, tombstones) and (owner := tombstones.owner(version)):
                owners[sha, version.path] = owner
        if data and any(suffix in data for suffix in suffixes):
            mentions.add(sha)
    return owners, mentions


def _may_be_purged(version: Version, tombstones: Tombstones) -> bool:
    """Whether a file could be a purged memory: a quick test that spares parsing most files."""
    text = (version.data or b"").decode(errors="replace").lower()
    has_id = re.match(rf'---\n(?:type: .*\n)?id: "{PATTERN}"\n', text)
    return not has_id or any(id in text or id in version.path for id in tombstones.ids)


def _without_purged_titles(path: str, data: bytes, tombstones: Tombstones, gone: set[str]) -> bytes:
    """Remove purged memories' titles from a file: from catalog lines, and file names in links."""
    folder, name = posixpath.split(path)

    def is_purged(line: bytes) -> bool:
        link = _CATALOG_LINK.match(os.fsdecode(line))
        target = posixpath.join(folder, unquote(link[1])) if link else ""
        return target in gone or target[-15:-3] in tombstones.ids

    def unnamed(match: re.Match[bytes]) -> bytes:
        return b"purged-%b.md" % match[1] if match[1].decode() in tombstones.ids else match[0]

    if name == CATALOG:
        data = b"".join(line for line in data.splitlines(keepends=True) if not is_purged(line))
    return _FILE_NAME.sub(unnamed, data)


def _parse_fast_export(stream: bytes) -> dict[bytes, _Commit]:
    """The commits of a fast-export stream by their marks, parents first."""
    commits: dict[bytes, _Commit] = {}
    commit, position = _Commit("", b""), 0
    while position < len(stream):
        end = stream.index(b"\n", position)
        line, position = stream[position:end], end + 1
        word, _, rest = line.partition(b" ")
        if word == b"mark":
            commit = commits[rest] = _Commit("", b"")
        elif word == b"reset":
            commit = _Commit("", b"")
        elif word == b"original-oid":
            commit.sha = rest.decode()
        elif word in (b"author", b"committer", b"encoding"):
            commit.header += line + b"\n"
        elif word == b"data":
            commit.header += line + b"\n" + stream[position : position + int(rest)]
            position += int(rest)
        elif word in (b"from", b"merge"):
            commit.parents.append(rest)
        elif word == b"M":
            _, blob, path = rest.split(b" ", 2)
            commit.changes.append((line, blob.decode(), _unquoted(path)))
        elif word == b"D":
            commit.changes.append((line, None, _unquoted(rest)))
    return commits


def _unquoted(path: bytes) -> str:
    if path.startswith(b'"'):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(path)


class Topics:
    """The topic folders that held the memories being purged, whose names may reveal them.

    Folders that Carnet named itself, such as those named after a memory type, are left out.
    """

    def __init__(self, git: Git, versions: Sequence[Version]) -> None:
        self._git = git
        self._blobs: dict[str, set[str]] = defaultdict(set)
        for revision in revisions(git, "HEAD", "-m", kinds="AM"):
            if revision.after:
                self._blobs[revision.path].add(revision.after.sha)
        memories = {version.sha: version.memory for version in versions if version.memory}
        self._purged = {path for path, shas in self._blobs.items() if shas & memories.keys()}
        unchosen = {*TYPES, HANDOFFS, *(folder_name(m.type) for m in memories.values())}
        self._folders = {
            folder
            for path in self._purged
            for sha in self._blobs[path] & memories.keys()
            for folder in _topic_folders(path, memories[sha].id)
            if posixpath.basename(folder) not in unchosen
        }

    def catalogs(self) -> set[str]:
        """Return the blobs of catalog pages in, or linking to, folders of only purged memories."""
        others = [p for p in self._blobs if p not in self._purged and not is_generated(p)]
        own = [f for f in self._folders if not any(p.startswith(f"{f}/") for p in others)]
        inside = tuple(f"{folder}/" for folder in own)
        pages = {path for path in self._blobs if is_generated(path) and path.startswith(inside)}
        found = {sha for path in pages for sha in self._blobs[path]}
        for folder in own:
            parent, name = posixpath.split(folder)
            pages.add(page := posixpath.join(parent, CATALOG))
            texts = contents(self._git, self._blobs.get(page, ()))
            found |= {sha for sha, text in texts if f"]({quote(name)}/)".encode() in (text or b"")}
        return found.difference(*(s for path, s in self._blobs.items() if path not in pages))

    def remaining(self) -> list[str]:
        """Return the purged memories' topic folders that git history still has after the purge."""
        touching = ("rev-list", "-1", "--full-history", "HEAD", "--")
        return sorted(folder for folder in self._folders if self._git.text(*touching, folder))


def _topic_folders(path: str, id: str) -> list[str]:
    topic = topic_of(path, id)
    above = path[: path.rfind(f"{topic}/")] if topic else ""
    names = topic.split("/") if topic else []
    return [above + "/".join(names[:depth]) for depth in range(1, len(names) + 1)]
