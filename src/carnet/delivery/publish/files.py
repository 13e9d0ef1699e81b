"""Where published rules lie in a repository: the files of each form, their names and their text."""

import os
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from carnet.clients.base import RuleForm
from carnet.clients.registry import all_clients
from carnet.importers.rule_files import FOLDER_RULES, link_target
from carnet.model.published import Rule, read_block
from carnet.text.blocks import CONTEXT_MARKERS, split
from carnet.text.ids import PATTERN
from carnet.text.plain import MAX_FILE_BYTES, digest

_PREFIX = "carnet-"
_CONTEXT_LINE = re.compile(rf"^- \[({PATTERN})\].*(?:\n  .*)*", re.M)


@cache
def all_forms() -> tuple[RuleForm, ...]:
    return tuple(dict.fromkeys(c.rule_form for c in all_clients() if c.rule_files))


def path_for(root: Path, form: RuleForm, globs: tuple[str, ...] = ()) -> str:
    """The file, relative to `root`, that has a form's rules for these globs."""
    if not form.header:
        # AGENTS.md is often a link to CLAUDE.md, which is then the file to write.
        target = link_target(root / form.place)
        if target and target.parent == root and target.name.lower() in FOLDER_RULES:
            return target.name
        return form.place
    words = "-".join(re.findall(r"[a-z0-9]+", "".join(globs[:1]).lower())[-3:])[:40]
    name = f"{words or 'files'}-{digest(' '.join(globs))[:6]}" if globs else "general"
    return f"{form.place}/{_PREFIX}{name}{form.suffix}"


def is_direct(root: Path, path: str) -> bool:
    """Whether a path leads to its file through no link, of the system's or as git spells one."""
    file = root / path
    is_linked = any(os.path.islink(root / part) for part in (Path(path), *Path(path).parents[:-1]))
    return (
        not is_linked
        and Path(os.path.realpath(file)).is_relative_to(root)
        and not link_target(file)
    )


def existing_paths(root: Path, form: RuleForm) -> list[str]:
    """The files of a form that the repository has, and that may hold published rules."""
    names = [path_for(root, form)]
    if form.header:
        files = (root / form.place).glob(f"{_PREFIX}*{form.suffix}")
        names = sorted(f"{form.place}/{file.name}" for file in files)
    return [name for name in names if os.path.isfile(root / name) and is_direct(root, name)]


def rules_in(file: Path) -> list[Rule]:
    return _parsed(_contents(file))


def context_lines(file: Path) -> dict[str, str]:
    """By memory id, the list items in the block that `context --write` keeps in a file."""
    return _parsed_context(_contents(file))


def _contents(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return file.read_bytes()
    return b""


# Every hook reads these files.
@lru_cache(maxsize=256)
def _parsed(data: bytes) -> list[Rule]:
    return read_block(data.decode(errors="replace"))[0]


@lru_cache(maxsize=256)
def _parsed_context(data: bytes) -> dict[str, str]:
    text = re.sub(r"\r\n?", "\n", data.decode(errors="replace"))
    block = split(text, CONTEXT_MARKERS)[1]
    return {item[1]: item[0] for item in _CONTEXT_LINE.finditer(block or "")}
