"""Files that a memory names, and that have been renamed or deleted since."""

import os
import re

from carnet.domain.cues.paths import Named, named_paths
from carnet.domain.globs import is_glob
from carnet.domain.memory import Memory, as_list
from carnet.domain.sentences import sentence_at
from carnet.features.projects.caller import Caller
from carnet.features.projects.listing import Listing, ends_in, listing

_KNOWS = re.compile(
    r"\b(?:removed|deleted|renamed|moved|replaced|is gone|dropped|retired|formerly|no longer"
    r"|used to)\b|\0`? ?(?:→|->)|удал[её]н|переименован",
    re.IGNORECASE,
)


def gone_files(caller: Caller, memory: Memory) -> dict[str, str]:
    """Each name with its file's new path, if it has one. A name that was never a file is none."""
    if not (caller.repository and caller.is_at_home(memory.scope)) or memory.state != "current":
        return {}
    declared = (Named(path, -1) for path in memory.paths if not is_glob(path))
    accepted = as_list(memory.fields.get("known_gone"))
    names = [n for n in (*declared, *named_paths(memory.content)) if n.is_file]
    if not (names := [named for named in names if named.path not in accepted]):
        return {}
    root, files = caller.repository.root, listing(caller.repository, caller.store.home.cache)
    # An undated note was written some time before it was imported.
    is_dated = "imported" not in memory.fields or "valid_from" in memory.fields
    since = int(memory.date.timestamp()) if memory.date and is_dated else 0
    found = {}
    for named in names:
        listed = files.ending_in(named.path)
        if any(os.path.lexists(root / path) for path in [*listed[:20], named.path]):
            continue
        successor = "" if listed and not _is_sparse(caller) else _successor(files, named, since)
        said = sentence_at(memory.content, named.start) if named.start >= 0 else ""
        if successor is not None and not _KNOWS.search(said.replace(named.path, "\0")):
            found[named.path] = successor
    return found


def described(gone: dict[str, str]) -> list[str]:
    return [f"{old} (now {new})" if new else old for old, new in gone.items()]


def _is_sparse(caller: Caller) -> bool:
    """Then git lists files that were never on this disk."""
    return bool(caller.repository and (caller.repository.common / "info/sparse-checkout").exists())


def _successor(files: Listing, named: Named, since: int) -> str | None:
    name = named.path.rpartition("/")[2]
    went = [went for old, went in files.gone.items() if name in old and ends_in(old, named.path)]
    when, new = max(went, default=(-1, ""))
    for _ in range(10):
        if new in files.gone and not files.ending_in(new):
            new = files.gone[new][1]
    return new if when >= since else None
