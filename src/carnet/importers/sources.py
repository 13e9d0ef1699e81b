"""Walking a file or folder, and passing each file that git does not ignore to its reader."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from carnet.errors import CarnetError, disk_errors
from carnet.importers.batch import is_claude_memory
from carnet.importers.instructions import is_instructions, read_rules
from carnet.importers.note import Note, Notice, Skip, Source, public
from carnet.importers.notes import (
    is_catalog,
    is_change_log,
    is_claude_topic,
    link_successors,
    read_note,
)
from carnet.importers.tools.basic_memory import is_basic_memory, link_replaced, read_basic_memory
from carnet.model.fields import as_text
from carnet.model.layout import CATALOG, LOG, MARKDOWN
from carnet.projects.includes import included_by
from carnet.projects.repository import display_path, find_repository
from carnet.store.vault.git import run_git
from carnet.text.frontmatter import parse
from carnet.text.plain import MAX_FILE_BYTES, decode
from carnet.text.private import LEFT_OUT

# These commands run nothing from the repository, so it is safe if another user owns it.
_SETTINGS = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false")
_LIST = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")

_AGENT_FOLDERS = (".claude", ".clinerules", ".cursor", ".github", ".windsurf")
# Cursor adds a blank header above the frontmatter of a pasted rule.
_BLANK_HEADER = re.compile(r"\A---\ndescription: *\nglobs: *\nalwaysApply: false\n---\n+(?=---\n)")
_INSTALLED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_IGNORED = "Git ignores it. To import it all the same, name it."


def is_ignored(path: Path) -> bool:
    folder, name = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
    # At the top of a work tree, a pattern such as `*` would match the folder itself.
    is_top = os.path.exists(path / ".git")
    return not is_top and not run_git([*_SETTINGS, "check-ignore", "-q", name], folder).returncode


def ignored_below(folder: Path) -> Callable[[Path], bool]:
    """A predicate for whether git ignores a path below the folder. Git runs only once."""
    done = run_git([*_SETTINGS, *_LIST], folder)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        raise CarnetError("git", f"Git cannot say which files it ignores here: {said}")
    listed = {_comparable(folder / os.fsdecode(name)) for name in done.stdout.split(b"\0") if name}
    return lambda path: not listed.isdisjoint(map(_comparable, (path, path.parent)))


def _comparable(path: Path) -> str:
    # On macOS, git and the disk may spell an accented name differently.
    return unicodedata.normalize("NFC", str(path))


def read_notes(path: Path) -> Iterator[Note | Skip | Notice]:
    """Yield the notes in a file or folder, in order of name, and a `Skip` for each omission."""
    with disk_errors():
        if not path.exists():
            raise CarnetError("not_found", f"{display_path(path)} does not exist. Check the path.")
        root = path if path.is_dir() else path.parent
        repository = find_repository(root.resolve())
    # Read an ignored folder if the user names it. Dotfiles often ignore a client's memory folder.
    is_filtered = repository and root == path and not (is_claude_memory(path) or is_ignored(path))
    ignored = ignored_below(path) if is_filtered else None

    def exclusion(found: Path) -> str | None:
        if ignored and ignored(found):
            return _IGNORED
        if os.path.exists(found / ".git") or is_claude_memory(found):
            return "It belongs to another project. Import it by name, from that project's folder."
        return None

    files = walk(path, exclusion) if root == path else iter([path])
    loaded = [f if isinstance(f, Skip) else _load(f, root, named=f == path) for f in files]
    loaded += [
        Skip(display_path(file), _IGNORED)
        if is_ignored(file)
        else _load(file, root.resolve(), named=True)
        for file in (_included(loaded, repository.root) if repository else ())
    ]
    sources = [s for s in loaded if isinstance(s, Source) and s.name not in (CATALOG, LOG)]
    bundle = sum("type" in source.document.fields for source in sources) * 2 > len(sources)
    has_catalog = any(isinstance(s, Source) and s.origin == CATALOG for s in loaded)
    items = [item for source in loaded for item in _read(source, bundle, has_catalog)]
    yield from link_successors(link_replaced(items), sources)
    if any(source.had_private_text for source in sources):
        yield Notice(LEFT_OUT)


def _included(loaded: list[Source | Skip], top: Path) -> list[Path]:
    sources = [source for source in loaded if isinstance(source, Source)]
    known = {source.file.resolve() for source in sources}
    including = (source.file for source in sources if is_instructions(source.file))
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
    """The files below a folder. `exclusion` gives any further reason to leave a path out."""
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
        return "It is a symbolic link, and those are not followed."
    if not path.is_dir():
        hidden = name.startswith(".") and (name.startswith("._") or not is_instructions(path))
        return "It is a hidden file." if hidden else None
    if name in _INSTALLED_FOLDERS or (path / "pyvenv.cfg").exists():
        return "It is a folder of installed packages."
    return "It is a hidden folder." if name.startswith(".") and name not in _AGENT_FOLDERS else None


def _load(file: Path, root: Path, named: bool) -> Source | Skip:
    path, suffix = display_path(file), file.suffix.lower()
    if suffix in (".jsonl", ".json", ".txt") and not named:
        reason = f"A {suffix} file is not read with its folder. Import it by name."
        return Skip(path, reason, is_foreign=True)
    if suffix not in (*MARKDOWN, ".txt") and not is_instructions(file):
        return Skip(path, "It is not Markdown.", is_foreign=True)
    try:
        text = read_file(file).rstrip()
        document = parse(_BLANK_HEADER.sub("", text) if suffix == ".mdc" else text)
    except CarnetError as error:
        return Skip(path, error.message, is_foreign=error.code != "too_large")
    first_line = text.count("\n") - document.body.count("\n") + 1
    fields, body = public(document.fields), public(document.body).strip()
    is_cut = (fields, body) != (document.fields, document.body)
    if not (body or any(as_text(fields.get(name)) for name in ("description", "title"))):
        reason = "All of it is marked <private>." if is_cut else "It is empty."
        return Skip(path, reason, is_foreign=not is_cut)
    origin = display_path(Path(os.path.relpath(file, root)).as_posix())
    document = replace(document, fields=fields, body=body)
    return Source(file, path, origin, document, first_line, had_private_text=is_cut)


def _read(source: Source | Skip, bundle: bool, has_catalog: bool) -> list[Note | Skip]:
    if isinstance(source, Skip):
        return [source]
    if source.name == CATALOG and is_catalog(source.document):
        return [Skip(source.path, "It is only a catalog of other files.")]
    if source.name == LOG and bundle and is_change_log(source.document):
        return [Skip(source.path, "It is the bundle's change log.")]
    if is_basic_memory(source):
        return [read_basic_memory(source)]
    if is_instructions(source.file):
        return read_rules(source)
    is_concept = bundle and has_catalog and not is_claude_topic(source.document)
    return [replace(read_note(source), is_concept=is_concept)]


def _unreadable(error: OSError) -> str:
    return f"It cannot be read: {error.strerror or error}."
