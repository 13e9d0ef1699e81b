"""Reading the notes and rule files to import from a file or folder, except what git ignores."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from carnet.errors import CarnetError, disk_errors
from carnet.importers.batch import is_claude_memory
from carnet.importers.instructions import read_rules, without_copies
from carnet.importers.note import Note, Notice, Skip, Source, public
from carnet.importers.notes import (
    is_catalog,
    is_change_log,
    is_claude_topic,
    link_successors,
    properties_of,
    read_note,
)
from carnet.importers.published import once_each
from carnet.importers.repository import (
    INSTALLED_FOLDERS,
    Survey,
    ignored_below,
    is_ignored,
    left_out,
    survey,
)
from carnet.importers.rule_files import (
    TOOL_FOLDERS,
    is_on_demand,
    is_rule_file,
    is_topic_guide,
    link_target,
)
from carnet.importers.tools.basic_memory import is_basic_memory, link_replaced, read_basic_memory
from carnet.model.fields import as_text
from carnet.model.layout import CATALOG, LOG, MARKDOWN
from carnet.projects.includes import included_by
from carnet.projects.repository import display_path, find_repository
from carnet.text.frontmatter import parse
from carnet.text.plain import MAX_FILE_BYTES, decode
from carnet.text.private import LEFT_OUT

# Cursor adds a blank header above the frontmatter of a pasted rule.
_BLANK_HEADER = re.compile(r"\A---\ndescription: *\nglobs: *\nalwaysApply: false\n---\n+(?=---\n)")
_IGNORED = "Git ignores it. To import it all the same, name it."
_LINK = "It is a symbolic link, and those are not followed."


def read_notes(path: Path, *, everything: bool = True) -> Iterator[Note | Skip | Notice]:
    """Yield the notes in a file or folder, in order of name, and a `Skip` for each omission.

    Without `everything`, the top of a repository with code yields only agents' rules and lessons.
    """
    with disk_errors():
        if not path.exists():
            raise CarnetError("not_found", f"{display_path(path)} does not exist. Check the path.")
        root = path if path.is_dir() else path.parent
        repository = find_repository(root.resolve())
    top = repository.root if repository else None
    found = survey(path) if top == path.resolve() and not everything else None
    if found and not found.is_notes:
        files = _for_agents(path, found)
    else:
        found = None
        files = _below(path, is_in_repository=bool(top)) if root == path else iter([path])
    loaded = [
        f if isinstance(f, Skip) else _load_or_follow(f, root, top, named=f == path) for f in files
    ]
    loaded += [
        Skip(display_path(file), _IGNORED)
        if is_ignored(file)
        else _as_included(_load(file, root.resolve(), named=True))
        for file in (_included(loaded, top) if top else ())
    ]
    if found:
        read = {source.real for source in loaded if isinstance(source, Source)}
        if notice := left_out(n for n in found.others if _real(path / n) not in read):
            yield Notice(notice)
    loaded = without_copies(loaded)
    sources = [s for s in loaded if isinstance(s, Source) and s.name not in (CATALOG, LOG)]
    bundle = sum("type" in source.document.fields for source in sources) * 2 > len(sources)
    has_catalog = any(isinstance(s, Source) and s.origin == CATALOG for s in loaded)
    items = [item for source in loaded for item in _read(source, bundle, has_catalog)]
    yield from link_successors(link_replaced(list(once_each(items))), sources)
    if any(source.had_private_text for source in sources):
        yield Notice(LEFT_OUT)


def _as_included(source: Source | Skip) -> Source | Skip:
    """Mark a file that a rule file includes as meant for every session, as that rule file is."""
    if isinstance(source, Skip) or is_rule_file(source.file):
        return source
    document = replace(source.document, fields={"alwaysApply": True} | source.document.fields)
    return replace(source, document=document)


def _for_agents(top: Path, found: Survey) -> Iterator[Path | Skip]:
    if not found.for_agents:
        said = [f"{display_path(top)} has no agent rules or lessons."]
        said += [f"Git ignores {name}. To import that, name it." for name in found.ignored[:1]]
        raise CarnetError("invalid", " ".join(filter(None, [*said, left_out(found.others)])))
    yield from (top / name for name in found.for_agents)
    yield from (Skip(display_path(top / name), _IGNORED) for name in found.ignored)


def _below(folder: Path, is_in_repository: bool) -> Iterator[Path | Skip]:
    # Read an ignored folder if the user names it. Dotfiles often ignore a client's memory folder.
    is_filtered = is_in_repository and not (is_claude_memory(folder) or is_ignored(folder))
    ignored = ignored_below(folder) if is_filtered else None

    def exclusion(found: Path) -> str | None:
        if ignored and ignored(found):
            return _IGNORED
        if os.path.exists(found / ".git") or is_claude_memory(found):
            return "It belongs to another project. Import it by name, from that project's folder."
        return None

    return walk(folder, exclusion)


def _real(file: Path) -> Path:
    return Path(os.path.realpath(file))


def _load_or_follow(file: Path, root: Path, top: Path | None, named: bool) -> Source | Skip:
    """Load a file to import, following a rule file's symbolic link within its own repository.

    Other links are skipped, unless the user `named` the link itself.
    """
    is_rules = is_rule_file(file)
    target = (is_rules and link_target(file)) or _real(file)
    if target == _real(root) / file.relative_to(root) or (named and not is_rules):
        return _load(file, root, named)
    # A repository may be a stranger's, so its links must not lead to the user's other files.
    is_own = top and target.is_relative_to(top) and ".git" not in target.relative_to(top).parts
    is_text = target.suffix.lower() in (*MARKDOWN, ".mdc") or is_rule_file(target)
    if (named and file.is_symlink()) or (is_own and is_text and not is_ignored(target)):
        is_beside = named and is_rule_file(target) and target.parent == _real(root)
        source = _load(root / target.name if is_beside else file, root, named, target)
        if is_beside and isinstance(source, Source):
            return replace(source, copies=(file.name,))
        return source
    return Skip(display_path(file), _LINK, is_foreign=True)


def _included(loaded: list[Source | Skip], top: Path) -> list[Path]:
    sources = [source for source in loaded if isinstance(source, Source)]
    known = {source.real for source in sources}
    including = (source.real for source in sources if is_rule_file(source.file))
    files = dict.fromkeys(f for file in including for f in included_by(file, top))
    return [file for file in files if file not in known]


def read_file(path: Path, most: int = MAX_FILE_BYTES) -> str:
    try:
        found = path.stat()
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(found.st_mode):
            raise CarnetError("invalid", "It is not a regular file.")
        if found.st_size > most:
            limit = most // 2**20
            raise CarnetError("too_large", f"The file is over {limit} MB. Split it up.")
        return decode(path.read_bytes())
    except OSError as error:
        code = "not_found" if isinstance(error, FileNotFoundError) else "storage"
        raise CarnetError(code, _unreadable(error)) from error


def walk(
    root: Path, exclusion: Callable[[Path], str | None] = lambda _: None
) -> Iterator[Path | Skip]:
    """Yield the files below a folder, and a `Skip` for each link, hidden path or package folder.

    `exclusion` returns any further reason to skip a path.
    """
    pending = [root]
    while pending:
        path = pending.pop()
        try:
            if path != root and (reason := _skip_reason(path) or exclusion(path)):
                yield Skip(display_path(path), reason, is_foreign=True)
            elif path.is_dir():
                names = sorted(set(os.listdir(path)) - {".git"}, reverse=True)
                pending += [path / name for name in names]
            else:
                yield path
        except OSError as error:
            yield Skip(display_path(path), _unreadable(error), is_foreign=True)


def _skip_reason(path: Path) -> str | None:
    name = path.name.lower()
    if path.is_symlink():
        return _LINK
    if not path.is_dir():
        hidden = name.startswith(".") and (name.startswith("._") or not is_rule_file(path))
        return "It is a hidden file." if hidden else None
    if name in INSTALLED_FOLDERS or (path / "pyvenv.cfg").exists():
        return "It is a folder of installed packages."
    return "It is a hidden folder." if name.startswith(".") and name not in TOOL_FOLDERS else None


def _load(file: Path, root: Path, named: bool, target: Path | None = None) -> Source | Skip:
    """Read a file's frontmatter and text, or return a `Skip`. For a link, read `target` instead."""
    path, suffix = display_path(file), file.suffix.lower()
    if suffix in (".jsonl", ".json", ".txt") and not named:
        reason = f"A {suffix} file is not read with its folder. Import it by name."
        return Skip(path, reason, is_foreign=True)
    if suffix not in (*MARKDOWN, ".txt") and not is_rule_file(file):
        return Skip(path, "It is not Markdown.", is_foreign=True)
    try:
        text = read_file(target or file).rstrip()
        document = parse(_BLANK_HEADER.sub("", text) if suffix == ".mdc" else text)
    except CarnetError as error:
        return Skip(path, error.message, is_foreign=error.code != "too_large")
    first_line = text.count("\n") - document.body.count("\n") + 1
    fields, body = public(document.fields), public(document.body).strip()
    is_cut = (fields, body) != (document.fields, document.body)
    has_summary = any(as_text(fields.get(name)) for name in ("description", "title"))
    if not (body or has_summary or (properties_of(fields) and not is_rule_file(file))):
        reason = "All of it is marked <private>." if is_cut else "It is empty."
        return Skip(path, reason, is_foreign=not is_cut)
    origin = display_path(Path(os.path.relpath(file, root)).as_posix())
    document = replace(document, fields=fields, body=body)
    real = target or _real(file)
    return Source(file, real, path, origin, document, first_line, had_private_text=is_cut)


def _read(source: Source | Skip, bundle: bool, has_catalog: bool) -> list[Note | Skip]:
    if isinstance(source, Skip):
        return [source]
    if source.name == CATALOG and is_catalog(source.document):
        return [Skip(source.path, "It is only a catalog of other files.")]
    if source.name == LOG and bundle and is_change_log(source.document):
        return [Skip(source.path, "It is the bundle's change log.")]
    if is_basic_memory(source):
        return [read_basic_memory(source)]
    notes: list[Note | Skip]
    waits = is_on_demand(source.file)
    if is_rule_file(source.file):
        notes = read_rules(source)
    else:
        is_concept = bundle and has_catalog and not is_claude_topic(source.document)
        notes = [replace(read_note(source), is_concept=is_concept)]
        waits = waits or is_topic_guide(source.file)
    if not waits:
        return notes
    waiting = {"alwaysApply": False}
    return [replace(n, fields=n.fields | waiting) if isinstance(n, Note) else n for n in notes]


def _unreadable(error: OSError) -> str:
    return f"It cannot be read: {error.strerror or error}."
