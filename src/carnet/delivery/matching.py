"""Finding the memories that a file, a shell line or a tool's failure triggers.

These are index look-ups, which load no model.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from carnet.delivery.message import Match, MatchKind
from carnet.model.layout import relative_parts
from carnet.model.memory import Memory
from carnet.model.triggers import COMMAND, ERROR, FILE, MODULE
from carnet.model.triggers.commands import begins_with, declared_command, named_at, phrases_for
from carnet.model.triggers.errors import Output, quoted_errors
from carnet.model.triggers.paths import Named, named_paths
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.staleness import FileListing, ends_in, file_listing
from carnet.store.index.queries import containing_phrases, triggered_by
from carnet.system.environment import expanded
from carnet.text import globs
from carnet.text.plain import clip
from carnet.text.shell import Words, commands_in, parse

# A file name shared by more files than this is too ambiguous to match.
_MOST_NAMESAKES = 3
# A folder or glob that a memory merely mentions triggers it only if it covers at most this many
# files, or this share of the repository.
_MOST_FILES, _LARGEST_SHARE = 25, 0.05
_RULE_CHARS = 700

_READERS = re.compile(
    r"cat|sed|head|tail|nl|less|more|bat|rg|grep|awk|ls|find|fd|wc|echo|printf|cd|pwd|sort|uniq|jq"
    r"|diff|tree|(?:ba|z)?sh -\w*c|carnet|git (?:--no-pager )?(?:diff|show|log|grep|blame|status)"
)
_FOLDER_OPTION = re.compile(r"\0(?:-C|--?chdir|--(?:directory|dir|cwd|prefix))[\0=]([^\0]+)")
_MOST_FILES_IN_A_LINE = 8
_MOST_COMMANDS = 40
_MOST_NAMED = 3
# With fewer words than this besides the command, a memory only says that the command exists.
_WORTH_SAYING = 5

_COMMON_ERROR = 25
_HEAD_CHARS, _TAIL_CHARS = 20_000, 40_000


def locate_file(caller: Caller, file: str | os.PathLike[str]) -> tuple[Caller, str]:
    """Return the caller as if it worked in the file's folder, and the file's project path.

    The path is relative to the project's root, if the file is in a project.
    """
    given = os.fspath(file).replace("\0", "")[:4000]
    if not caller.origin.folder or (
        caller.project and not caller.root and not os.path.isabs(given)
    ):
        path = "/".join(relative_parts(given, "file"))
        return replace(caller, folder=posixpath.dirname(path)), path
    whole = Path(os.path.abspath(caller.path(given)))
    nearest = next(folder for folder in whole.parents or [whole] if os.path.isdir(folder))
    whole = nearest.resolve() / whole.relative_to(nearest)
    there = relocate(caller, folder=nearest.resolve(), project=caller.origin.project, dry_run=True)
    if there.root:
        path = whole.relative_to(there.root).as_posix()
        return replace(there, folder=posixpath.dirname(path)), path
    home = caller.path("~").resolve()
    short = "~" / whole.relative_to(home) if whole.is_relative_to(home) else whole
    return replace(there, project=None), short.as_posix().lstrip("/")


def at_file(caller: Caller, path: str) -> Iterator[Match]:
    """Yield the memories that a file triggers. The caller and path must come from `locate_file`."""
    store, folders = caller.store, path.split("/")[:-1]
    keys = [FILE + anchor for anchor in globs.anchors(path)]
    keys += [MODULE + module for module in accumulate(folders, posixpath.join)]
    files = file_listing(caller.repository, store.home.cache) if caller.repository else None
    for memory in store.files.numbered(
        triggered_by(store.database, keys, caller.visibility())
    ).values():
        is_its_source = memory.sources[:1] == [f"repo:{path}"]
        # Another project's paths are those of another repository.
        if not is_its_source and (not memory.scope.project or caller.is_own_project(memory.scope)):
            yield from _file_matches(memory, path, files)


def _file_matches(memory: Memory, path: str, files: FileListing | None) -> Iterator[Match]:
    module = memory.scope.module
    below = path.removeprefix(f"{module}/") if module else path
    is_inside = not module or below != path
    for pattern in memory.paths:
        if is_inside and (globs.matches(pattern, path) or globs.matches(pattern, below)):
            is_wide = "imported" in memory.fields and globs.is_glob(pattern)
            yield Match(
                memory,
                MatchKind.WIDE if is_wide else MatchKind.DECLARED,
                f"its paths have {pattern}",
            )
    for watched in memory.watched:
        if f"{path}/".startswith(f"{watched}/"):
            yield Match(memory, MatchKind.DECLARED, f"it watches {watched}")
    waits_to_be_asked = "alwaysApply" in memory.fields and not memory.is_on("alwaysApply")
    if module and is_inside and not (memory.paths or waits_to_be_asked):
        yield Match(memory, MatchKind.MODULE, f"it belongs to the module {module}")
    anchors = set(globs.anchors(path))
    for named in named_paths(memory.content):
        if globs.anchor(named.path) in anchors and (
            kind := _match_kind(memory, named, path, files)
        ):
            yield Match(memory, kind, f"it names {named.path}", named.start)


def _match_kind(
    memory: Memory, named: Named, path: str, files: FileListing | None
) -> MatchKind | None:
    name, module = named.path, memory.scope.module
    if ends_in(path, name):
        return MatchKind.NAMED if _refers_to(name, path, module, files) else None
    if "/" in name and not named.is_file and ends_in(posixpath.splitext(path)[0], name):
        # A path without its extension, as in an import statement.
        whole = name + posixpath.splitext(path)[1]
        return MatchKind.NAMED if _refers_to(whole, path, module, files) else None
    if not files or named.is_file or (module and not path.startswith(f"{module}/")):
        return None
    pattern = f"**/{name}" if globs.is_glob(name) else f"**/{name.rstrip('/')}/"
    # A long note mentions many folders in passing.
    is_direct = globs.is_glob(name) or ends_in(posixpath.dirname(path), name.rstrip("/"))
    is_about = len(memory.content) <= _RULE_CHARS or (is_direct and "/" in name.rstrip("/"))
    if not (is_about and globs.matches(pattern, path)):
        return None
    is_narrow = files.count(pattern) <= max(_MOST_FILES, _LARGEST_SHARE * len(files.files))
    # A long path is specific enough, however many files it holds.
    return MatchKind.WIDE if is_narrow or name.strip("/*").count("/") > 1 else None


def _refers_to(name: str, path: str, module: str | None, files: FileListing | None) -> bool:
    """Whether the file name `name`, as written in a memory, refers to the file at `path`.

    The name is resolved from the memory's module, then from the repository's root, then anywhere.
    """
    exact = [f"{module}/{name}".casefold()] * bool(module) + [name.casefold()]
    namesakes = files.ending_in(name) if files else []
    known = {other.casefold() for other in [*namesakes, path]}
    meant = next((full for full in exact if full in known), None)
    # People name a file by its name alone, wherever it is.
    if meant and (meant == path.casefold() or "/" in name):
        return meant == path.casefold()
    if module:
        inside = [other for other in namesakes if other.startswith(f"{module}/")]
        if inside and not path.startswith(f"{module}/"):
            return False
        namesakes = inside or namesakes
    return len({*namesakes, path}) <= _MOST_NAMESAKES


def only_reads(line: str) -> bool:
    """Whether a shell line only reads, so that an error in its output is just a file's text."""
    return all(map(_reads, commands_in(line)))


def declared_for(caller: Caller, line: str) -> Iterator[Match]:
    """Yield the memories whose `commands` field names a command that the shell line runs.

    Memories of any other project that the line enters, as with `cd`, are included.
    """
    store, commands = caller.store, commands_in(line)
    keys = [COMMAND + words[0] for words in commands]
    # Finding a folder's project is slow, and few programs have a memory in any project.
    if not triggered_by(store.database, keys, caller.visibility(all_projects=True)):
        return
    callers = [caller, *_callers_after_cd(caller, line)]
    numbers = {n for each in callers for n in triggered_by(store.database, keys, each.visibility())}
    for memory in store.files.numbered(numbers).values():
        for pattern in memory.commands:
            if any(begins_with(run, declared_command(pattern)) for run in commands):
                yield Match(memory, MatchKind.DECLARED, f"its commands have {pattern}")


def _callers_after_cd(caller: Caller, line: str) -> Iterator[Caller]:
    """Yield a caller for each other folder that a line enters with `cd`, `git -C` or the like."""
    folders = [folder] if (folder := caller.origin.folder) else []
    for command in parse(line)[:_MOST_COMMANDS] if folders else ():
        is_cd = command.program in ("cd", "pushd")
        named = _FOLDER_OPTION.findall("\0".join(command.words[:40]))
        for name in command.words[1:][-1:] if is_cd else named:
            if "\0" in name or len(name) > 4000:
                continue
            # A subshell or an option leaves the folder unchanged, so try each earlier one too.
            places = (os.path.realpath(base / expanded(name)) for base in reversed(folders))
            there = next(map(Path, filter(os.path.isdir, places)), None)
            if there and there not in folders:
                folders.append(there)
                yield relocate(caller, folder=there, project=caller.origin.project, dry_run=True)


def at_command(caller: Caller, line: str) -> Iterator[Match]:
    yield from declared_for(caller, line)
    store = caller.store
    commands = [run for run in commands_in(line) if not _reads(run)][:_MOST_COMMANDS]
    phrases = [phrase for run in commands for phrase in phrases_for(run)]
    found = store.files.numbered(
        containing_phrases(store.database, phrases, caller.visibility())
    ).values()
    named = [
        Match(memory, MatchKind.NAMED, f"it names {clip(' '.join(run), 60)}", start)
        for memory in found
        if not memory.commands and _applies_here(caller, memory)
        for run in commands
        if (start := named_at(memory.content, run)) is not None and _is_informative(memory, run)
    ]
    yield from sorted(named, key=lambda match: len(match.memory.content))[:_MOST_NAMED]


def files_in(caller: Caller, line: str) -> list[str]:
    """Return the files that a shell line names. Some clients read and write through the shell."""
    folder = caller.path(".")
    found: list[str] = []
    for command in parse(line)[:_MOST_COMMANDS]:
        if command.program == "cd" and command.words[1:]:
            folder /= expanded(command.words[1])
        words = [*command.words[:40], *command.outputs, *command.sources]
        paths = (str(folder / word) for word in words if not word.startswith("-"))
        found += filter(os.path.isfile, paths)
    return list(dict.fromkeys(found))[:_MOST_FILES_IN_A_LINE]


def _reads(run: Words) -> bool:
    return any(_READERS.fullmatch(" ".join(run[:length])) for length in (1, 2, 3))


def _applies_here(caller: Caller, memory: Memory) -> bool:
    return not memory.scope.module or caller.is_inside(memory.scope.module)


def _is_informative(memory: Memory, run: Words) -> bool:
    prose = re.sub(r"`[^`]*`", "", memory.content[:1000])
    forbids = re.search(r"(?i)\b(?:never|not|don.t|avoid|before|must|always)\b", prose)
    return bool(forbids) or len(set(re.findall(r"\w+", prose)) - set(run)) >= _WORTH_SAYING


def at_error(caller: Caller, text: str) -> Iterator[Match]:
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]}\n{text[-_TAIL_CHARS:]}"
    store, output = caller.store, Output(text)
    keys = (ERROR + words for words in (*output.places, *output.stretches))
    numbers = triggered_by(store.database, keys, caller.visibility(), rarer_than=_COMMON_ERROR)
    for memory in store.files.numbered(numbers).values():
        if quote := next(filter(output.has, quoted_errors(memory.content)), None):
            why = f"it quotes the error: {clip(' '.join(quote.words), 80)}"
            yield Match(memory, MatchKind.ERROR, why, quote.start)
