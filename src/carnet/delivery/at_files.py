"""Finding the memories for a file that is read or edited, by its path and by the code in hand.

These are look-ups in the index and in the repository's survey. They load no model.
"""

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from carnet.delivery.message import Match, MatchKind
from carnet.model.card import SHORT_NOTE_CHARS, has_triggers
from carnet.model.edits import FileUse
from carnet.model.layout import relative_parts
from carnet.model.memory import Memory
from carnet.model.triggers import FILE, MODULE, NAME, terms_of
from carnet.model.triggers.code import Code, is_document, names_in
from carnet.model.triggers.paths import Named, named_paths
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.survey import Survey, ends_in, survey_of
from carnet.store.index.queries import strings_anchored_at, triggered_by
from carnet.text import globs
from carnet.text.plain import clip

_READ_BYTES = 1024 * 1024
_LINES_AROUND = 3
_MOST_EDITS = 20
_FOCUSED_LINES = 60
# A file name or an identifier that more files than this have or define is too ambiguous to match.
_MOST_NAMESAKES = 3
# A string or an identifier is rare if at most this many files have it, and this many memories.
_RARE_FILES, _RARE_MEMORIES = 5, 8
# A long note names a file or an identifier in passing, unless it mentions that one this much.
_LEAST_SHARE = 0.3
_MENTIONS_IN_AN_EDIT, _MENTIONS_AT_A_DEFINITION = 2, 3


@dataclass(frozen=True)
class FileInHand:
    """A file that a tool call uses, placed in its project."""

    caller: Caller
    """The caller as if it worked in the file's folder."""
    path: str
    """Relative to the project's root, if the file is in a project."""
    use: FileUse
    file: Path | None = None
    """Where the file is on this machine's disk, if its text may be read."""

    @cached_property
    def code(self) -> Code:
        """What was read, or an edit with the lines around it."""
        use = self.use
        if use.shown is not None or use.kind == "mention":
            return Code((use.shown or "")[:_READ_BYTES])
        if use.kind == "read":
            return Code(self._on_disk)
        pieces = [*use.removed, *use.added]
        around = [] if use.overwrites else map(self._around, filter(None, pieces[:_MOST_EDITS]))
        return Code("\n".join([*pieces, *around])[:_READ_BYTES])

    @cached_property
    def is_focused(self) -> bool:
        """Whether all of the code is what the agent is working on, unlike a long file's."""
        return self.use.kind == "edit" or self.code.text.count("\n") <= _FOCUSED_LINES

    @cached_property
    def survey(self) -> Survey:
        return survey_of(self.caller)

    @cached_property
    def former_paths(self) -> list[str]:
        return self.survey.former_paths(self.path)

    @cached_property
    def change(self) -> tuple[Sequence[str], Sequence[str]]:
        """The text before and after an edit that has not been made yet, in whole lines."""
        use, text = self.use, self._on_disk
        if use.overwrites or len(use.removed) != len(use.added):
            return [text] if use.overwrites else use.removed, use.added
        before, after = [], []
        for old, new in zip(use.removed, use.added, strict=True):
            opening, found, rest = text.partition(old) if old else ("", "", "")
            left = opening.rpartition("\n")[2] if found else ""
            right = rest.partition("\n")[0]
            before.append(left + old + right)
            after.append(left + new + right)
        return before, after

    def adds(self, string: str) -> bool:
        before, after = (sum(Code(own).count(string) for own in side) for side in self.change)
        return after > before

    @cached_property
    def _on_disk(self) -> str:
        with suppress(OSError):
            if self.file and stat.S_ISREG(self.file.stat().st_mode):
                with self.file.open(encoding="utf-8-sig", errors="replace") as text:
                    return text.read(_READ_BYTES)
        return ""

    def _around(self, piece: str) -> str:
        text, piece = self._on_disk, piece.replace("\r\n", "\n").strip("\n")
        if not piece or (start := text.find(piece)) < 0:
            return ""
        before = text[:start].rsplit("\n", _LINES_AROUND + 1)[-_LINES_AROUND - 1 :]
        after = text[start + len(piece) :].split("\n", _LINES_AROUND + 1)[: _LINES_AROUND + 1]
        return "\n".join(before) + piece + "\n".join(after)


def locate_file(caller: Caller, use: FileUse) -> FileInHand:
    given = use.path.replace("\0", "")[:4000]
    is_inside = not os.path.isabs(given) and {"..", "~"}.isdisjoint(Path(given).parts)
    if not caller.origin.folder or (caller.project and not caller.root and is_inside):
        path = "/".join(relative_parts(given, "file"))
        return FileInHand(replace(caller, folder=posixpath.dirname(path)), path, use)
    whole = Path(os.path.abspath(caller.path(given)))
    nearest = next(folder for folder in whole.parents or [whole] if os.path.isdir(folder))
    whole = nearest.resolve() / whole.relative_to(nearest)
    # Which memories arrive would show what Carnet's own files have in them.
    is_own = Path(os.path.realpath(whole)).is_relative_to(os.path.realpath(caller.store.home.root))
    file = None if is_own else whole
    there = relocate(caller, folder=nearest.resolve(), project=caller.origin.project, dry_run=True)
    if there.root:
        path = whole.relative_to(there.root).as_posix()
        return FileInHand(replace(there, folder=posixpath.dirname(path)), path, use, file)
    home = caller.path("~").resolve()
    short = "~" / whole.relative_to(home) if whole.is_relative_to(home) else whole
    return FileInHand(replace(there, project=None), short.as_posix().lstrip("/"), use, file)


def at_file(hand: FileInHand) -> Iterator[Match]:
    """Yield the memories that a file triggers, and those of which it meets only one condition."""
    caller, paths = hand.caller, [hand.path, *hand.former_paths]
    keys = [FILE + anchor for path in paths for anchor in globs.anchors(path)]
    keys += [MODULE + own for p in paths for own in accumulate(p.split("/")[:-1], posixpath.join)]
    keys += _string_keys(caller, hand.code)
    numbers = triggered_by(caller.store.database, keys, caller.visibility())
    if not is_document(hand.path):
        names = (NAME + name for name in hand.code.names)
        numbers |= triggered_by(
            caller.store.database, names, caller.visibility(), rarer_than=_RARE_MEMORIES
        )
    for memory in _memories(hand, numbers):
        matches = [*_declared(memory, hand), *_cautious(memory, hand)]
        yield from (replace(match, place=hand.path) for match in matches)


def stopped_edit(hand: FileInHand) -> Iterator[Match]:
    """Yield the memories marked `--stop` whose string an edit would write."""
    caller = hand.caller
    keys = _string_keys(caller, Code("\n".join(hand.change[1])))
    for memory in _memories(hand, triggered_by(caller.store.database, keys, caller.visibility())):
        pattern = _place(memory, hand) if caller.stops(memory) else None
        is_here = pattern or (pattern is not None and not is_document(hand.path))
        if is_here and (string := next(filter(hand.adds, memory.contains), None)):
            why = f"it stops {clip(string, 60)} being written"
            yield Match(memory, MatchKind.DECLARED, why, place=hand.path)


def files_reached(caller: Caller, memory: Memory) -> list[str]:
    """Return the files of the caller's work tree at which an edit can bring a memory."""
    if not caller.root:
        return []
    survey, root = survey_of(caller, terms_of(memory)), caller.root
    holders = [survey.holders.get(term) for term in terms_of(memory)]
    is_placed = memory.paths or memory.scope.module or memory.watched
    likely = {path for files in holders for path in files or ()}
    likely.update(
        path for own in named_paths(memory.content) for path in survey.ending_in(own.path)
    )
    found = []
    for path in survey.files if is_placed or None in holders else sorted(likely):
        hand = FileInHand(caller, path, FileUse(path), root / path)
        if _place(memory, hand) is None and not memory.watched:
            continue
        # As if the whole file were written again. Reading it is needless if its path decides.
        is_by_path = has_triggers(memory) and not memory.contains
        text = "" if is_by_path else hand.code.text
        hand = replace(hand, use=FileUse(path, kind="edit", added=[text], overwrites=True))
        if any(not own.unmet for own in (*_declared(memory, hand), *_cautious(memory, hand))):
            found.append(path)
    return found


def _string_keys(caller: Caller, code: Code) -> list[str]:
    if not code.text:
        return []
    strings = strings_anchored_at(caller.store.database, code.anchors)
    return [key for key, string in strings.items() if code.may_have(string) and code.has(string)]


def _memories(hand: FileInHand, numbers: set[int]) -> Iterator[Memory]:
    for memory in hand.caller.store.files.numbered(numbers).values():
        is_its_source = memory.sources[:1] == [f"repo:{hand.path}"]
        # Another project's paths are those of another repository.
        is_own = not memory.scope.project or hand.caller.is_own_project(memory.scope)
        if is_own and not is_its_source:
            yield memory


def _place(memory: Memory, hand: FileInHand) -> str | None:
    """Return the pattern by which a memory's module and `paths` hold at a file, or None.

    That is "" for a memory with no `paths`. One whose files have all been renamed follows them.
    """
    module, survey = memory.scope.module, hand.survey
    for path in (hand.path, *hand.former_paths):
        below = path.removeprefix(f"{module}/") if module else path
        pattern = globs.selecting(memory.paths, path, below) if memory.paths else ""
        if pattern is None or (module and below == path):
            continue
        if path == hand.path:
            return pattern
        # A rule for *.js is not for the files that were rewritten in TypeScript.
        is_retyped = posixpath.splitext(path)[1] != posixpath.splitext(hand.path)[1]
        has_moved = (module and not survey.count(f"/{module}/")) or (
            pattern and not survey.count(pattern) and not (is_retyped and "*." in pattern)
        )
        if has_moved:
            return pattern
    return None


def _declared(memory: Memory, hand: FileInHand) -> Iterator[Match]:
    """Yield the matches by a memory's card, its watched files and its module."""
    for watched in memory.watched:
        if any(f"{own}/".startswith(f"{watched}/") for own in (hand.path, *hand.former_paths)):
            yield Match(memory, MatchKind.DECLARED, f"it watches {watched}")
    pattern, module = _place(memory, hand), memory.scope.module
    is_topical = "alwaysApply" in memory.fields and not memory.is_on("alwaysApply")
    if memory.contains:
        yield from _by_contents(memory, hand, pattern)
    elif pattern:
        is_wide = "imported" in memory.fields and globs.is_glob(pattern)
        kind = MatchKind.WIDE if is_wide else MatchKind.DECLARED
        yield Match(memory, kind, f"its paths have {pattern}")
    elif pattern == "" and module and not is_topical:
        yield Match(memory, MatchKind.MODULE, f"it belongs to the module {module}")


def _by_contents(memory: Memory, hand: FileInHand, pattern: str | None) -> Iterator[Match]:
    held = list(filter(hand.code.has, memory.contains))
    telling = [string for string in held if _is_telling(string, hand)]
    why = f"the code has {clip(next(iter(telling or held), ''), 60)}"
    why = f"its paths have {pattern}, and {why}" if pattern else why
    if pattern is None:
        unmet = f"{why}, but its paths or module do not cover this file"
    elif not held:
        unmet = f"its paths have {pattern}, but the code has none of its strings"
    elif not telling:
        unmet = f"{why}, but so do many files, so it waits for an edit there"
    elif is_document(hand.path) and not pattern:
        unmet = f"{why}, but this is a document that its paths do not name"
    else:
        unmet = ""
    if held or pattern:
        is_tentative = not (hand.is_focused or memory.is_human_verified)
        yield Match(
            memory,
            MatchKind.DECLARED,
            why,
            unmet=unmet,
            weight=len(telling),
            is_tentative=is_tentative,
        )


def _is_telling(string: str, hand: FileInHand) -> bool:
    """Whether a string in the code is about what the agent is doing, or only in the same file."""
    if hand.is_focused:
        return True
    survey = survey_of(hand.caller, [string])
    return string not in survey.holders or survey.is_in_few_files(string, _RARE_FILES)


def _cautious(memory: Memory, hand: FileInHand) -> Iterator[Match]:
    """Yield a match if a memory that has no trigger names this file, or a rare name in the code."""
    if has_triggers(memory) or hand.use.kind == "mention":
        return
    text = memory.content
    files = [own.path for own in named_paths(text) if _names_file(own, memory, hand)]
    names = [own for own in names_in(text) if _is_rare_here(own, memory, hand)]
    if not (files or names):
        return
    why = f"it names {(files or names)[0]}"
    mentions = _MENTIONS_IN_AN_EDIT if hand.use.kind == "edit" else _MENTIONS_AT_A_DEFINITION
    weight = max(map(Code(text).count, names), default=0) / mentions
    weight += _share_of_mentions(files[0], text, hand.survey) / _LEAST_SHARE if files else 0
    is_broad = len(text) > SHORT_NOTE_CHARS and not any(o in memory.title for o in files + names)
    yield Match(memory, MatchKind.NAMED, why, weight=weight, is_tentative=is_broad and weight < 1)


def _share_of_mentions(file: str, text: str, survey: Survey) -> float:
    """Return how much of what a text says of the repository's files is about this one."""
    real = (own.path for own in named_paths(text) if own.is_file and survey.ending_in(own.path))
    mentions = {name: text.count(name) for name in map(posixpath.basename, {*real, file})}
    return mentions[posixpath.basename(file)] / max(sum(mentions.values()), 1)


def _is_rare_here(name: str, memory: Memory, hand: FileInHand) -> bool:
    if name not in hand.code.words or is_document(hand.path) or _place(memory, hand) is None:
        return False
    survey = survey_of(hand.caller, [name])
    is_rare = survey.is_in_few_files(name, _RARE_FILES)
    if is_rare and hand.use.kind == "edit":
        return True
    is_about_it = is_rare or len(memory.content) <= SHORT_NOTE_CHARS or name in memory.title
    is_unique = len(survey.definers.get(name, ())) <= _MOST_NAMESAKES
    return is_about_it and is_unique and hand.code.defines(name)


def _names_file(named: Named, memory: Memory, hand: FileInHand) -> bool:
    module, survey = memory.scope.module, hand.survey
    for path in (hand.path, *hand.former_paths):
        name = named.path
        if "/" in name and not named.is_file:
            # A path without its extension, as in an import statement.
            name += posixpath.splitext(path)[1]
        is_current = path == hand.path or not survey.ending_in(name)
        if ends_in(path, name) and is_current and _refers_to(name, path, module, survey):
            return True
    return False


def _refers_to(name: str, path: str, module: str | None, survey: Survey) -> bool:
    """Whether the file name `name`, as written in a memory, refers to the file at `path`.

    The name is resolved from the memory's module, then from the repository's root, then anywhere.
    """
    exact = [f"{module}/{name}".casefold()] * bool(module) + [name.casefold()]
    namesakes = survey.ending_in(name)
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
