"""Importing a JSONL file, storing each line as `remember` would.

A memory's id is derived from its line, so importing the line again adds nothing.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.importers.batch import Additions, Batch, reinstate, retire
from carnet.importers.exported import ExportedFile, files_in_line
from carnet.importers.note import Note, Notice, Skip
from carnet.importers.tools import stores
from carnet.memory.compose import compose
from carnet.memory.consolidate import consolidate
from carnet.memory.requests import PLURALS, Remember
from carnet.model.arguments import Argument, arguments_of, checked, plain_hint
from carnet.model.fields import as_list
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.sameness import fingerprint, is_same_text
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.repository import display_path, source_of
from carnet.store.index.files import MAY_BE_REPLACED_BY
from carnet.text.ids import derived_id
from carnet.text.plain import MAX_FILE_BYTES, clip, decode, digest
from carnet.text.private import LEFT_OUT, has_private
from carnet.text.structured import load_json

_ARGUMENTS = {own.name: own for own in [*arguments_of(Remember), Argument("project", str, None)]}
# An exported note of 10 MB grows when it is escaped.
_MAX_LINE_BYTES = 3 * MAX_FILE_BYTES


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    origin: str
    options: dict[str, Any]
    unknown: list[str]


def read_lines(file: Path) -> Iterator[Line | Note | ExportedFile | Skip | Notice]:
    if not file.is_file():
        raise CarnetError("not_found", f"{file} is not a file. Check the path.")
    seen: Counter[str] = Counter()
    foreign: list[tuple[str, Any]] = []
    for number, data in enumerate(_lines(file), 1):
        path, given = f"{file}:{number}", None
        try:
            if len(data) > _MAX_LINE_BYTES:
                raise CarnetError("too_large", "The line is over the limit of 30 MB.")
            if not (text := decode(data).strip()):
                continue
            value = _parsed(text)
            if stores.is_known(value):
                foreign.append((path, value))
                continue
            given = _request(value)
            if has_private(list(given.values())):
                yield Notice(LEFT_OUT)
            if isinstance(given.get("carnet"), dict):
                yield from files_in_line(path, given)
                continue
            # Count repeats: a line that occurs twice is two events if its key changed in between.
            content = digest(json.dumps(given, sort_keys=True))
            seen[content] += 1
            known = {name: _value(name, given[name]) for name in given if name in _ARGUMENTS}
            origin = f"{content}#{seen[content]}"
            yield Line(path, number, origin, known, sorted(given.keys() - known))
        except CarnetError as error:
            yield Skip(path, error.message, is_foreign=not given and error.code != "too_large")
        except RecursionError:
            # Python 3.14 parses deeper JSON nesting than it can serialise.
            yield Skip(path, "The line is nested too deeply.")
    yield from stores.read(file, foreign)


def _lines(file: Path) -> Iterator[bytes]:
    """Yield a file's lines as bytes, so that invalid UTF-8 in one line does not affect the rest."""
    with file.open(encoding="latin-1") as stream:
        while line := stream.readline(_MAX_LINE_BYTES + 1):
            yield line.encode("latin-1")
            while len(line) > _MAX_LINE_BYTES and not line.endswith("\n"):
                line = stream.readline(_MAX_LINE_BYTES + 1)


def _parsed(text: str) -> Any:
    try:
        return load_json(text)
    except ValueError as error:
        raise CarnetError("invalid", f"The line is not one whole JSON object: {error}.") from error


def _request(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        given = _with_plain_names(given)
    if not isinstance(given, dict) or not isinstance(given.get("text"), str):
        raise CarnetError("invalid", 'The line is not an object with a string under "text".')
    return given


def _with_plain_names(given: dict[str, Any]) -> dict[str, Any]:
    """Normalise the keys of a JSON line to the argument names of `remember`, and drop nulls.

    If two keys give the same name, merge lists, and otherwise keep the last value.
    """
    named: dict[str, Any] = {}
    for spelling, value in given.items():
        name = spelling.strip().lower().replace("-", "_")
        name = PLURALS.get(name, name)
        if value is not None:
            adds = name in named and name in _ARGUMENTS and Sequence in _ARGUMENTS[name].types
            named[name] = [*as_list(named[name]), *as_list(value)] if adds else value
    return named


def _value(name: str, value: object) -> object:
    """Validate a JSON line's value for an argument of `remember`.

    An integer is accepted as its text, as for a tag or a year.
    """
    texts = [str(item) if type(item) is int else item for item in as_list(value)]
    hint = plain_hint(_ARGUMENTS[name].hint)
    return checked(name, texts if isinstance(value, list) else texts[0], hint)


class LineImporter:
    def __init__(self, batch: Batch, path: Path, defaults: Remember, lines: list[Line]) -> None:
        """Prepare to import JSON lines. `defaults` has the default vault, scope and module."""
        self._batch, self._defaults, self._lines = batch, defaults, lines
        prefix, _ = source_of(path, batch.caller.store.config.machine) if lines else ("", "")
        self._source = prefix + display_path(path.name)
        self._repeated: set[str] = set()
        self._elsewhere: dict[str, Caller] = {}
        self._reached = next((line.number for line in lines[::-1] if self._is_stored(line)), 0)
        """The number of the last line that an earlier import of this file stored."""
        # Drop the cached callers: they were resolved before the import saved their projects.
        self._elsewhere.clear()

    def take(self, line: Line) -> None:
        batch = self._batch
        caller, request, id = self._asked(line)
        if line.unknown:
            names = clip(str(line.unknown), 200)
            batch.warn(line.path, f"These are not options of remember, and were left out: {names}")
        if stored := batch.files.with_id(id):
            self._repeated.add(id)
            if not reinstate(batch, stored[0]):
                batch.counts["duplicate"] += 1
            return
        if request.replaces:
            batch.save()
        new = compose(caller, request, batch.placement, id)
        # Record the file outside `sources`, which the line itself may set.
        new = replace(new, fields=new.fields | {"imported_from": self._source})
        batch.refuse_purged(new)
        if line.number < self._reached and self._was_said(caller, new, bool(request.date)):
            batch.counts["duplicate"] += 1
            batch.warn(line.path, "It repeats a replaced memory, which stays replaced.")
        elif new.key or request.replaces:
            self._correct(caller, new, line.path, dated=bool(request.date))
        else:
            batch.create(caller, new, line.path)

    def retire_reworded(self) -> None:
        """Deprecate the memories whose JSON lines were reworded since the file's last import.

        If no line is unchanged, the file may be a new one, so they are only marked for review.
        """
        batch = self._batch
        if not batch.added:
            return
        texts: dict[str, list[str]] = {}
        for text in (line.options["text"] for line in self._lines):
            texts.setdefault(fingerprint(text), []).append(text)
        additions = Additions(batch, batch.added)
        for memory in batch.files.quoting(self._source):
            alike = texts.get(fingerprint(memory.body), [])
            is_there = memory.id in self._repeated or any(
                is_same_text(t, memory.body) for t in alike
            )
            is_own = memory.text("imported_from") == self._source
            if not is_own or is_there or not (newer := additions.rewording(memory)):
                continue
            if self._repeated:
                retire(batch, memory, self._source, is_withdrawn=True)
            elif memory.state == "current":
                # With no line in common, the file may be a new batch under an old name.
                batch.warn(
                    self._source, f"{newer.id} may replace {memory.id}. See `carnet review`."
                )
                asked = [*memory.ids(MAY_BE_REPLACED_BY), newer.id]
                batch.revise(memory, {MAY_BE_REPLACED_BY: asked}, "questioned")

    def _correct(self, caller: Caller, new: Memory, source: str, *, dated: bool) -> None:
        batch = self._batch
        if batch.has_unsaved_match(new):
            batch.save()
        plan = consolidate(caller, new, dated=dated)
        if plan.status == "duplicate" and new.key and not plan.memory.key:
            # Give the key to the existing duplicate, or a later value would not replace it.
            batch.queue(plan.changes, "duplicate")
            batch.save()
        elif plan.status == "duplicate" or (plan.status == "pending" and plan.memory.id != new.id):
            batch.counts["duplicate"] += 1
        else:
            batch.queue(plan.changes, "created", new)
            batch.report_draft(source, plan.memory)
            if plan.superseded:
                batch.save()

    def _was_said(self, caller: Caller, new: Memory, dated: bool) -> bool:
        """Whether `new` repeats an outdated memory, which importing a file again must not revive.

        The check is needed because a line that was skipped as a duplicate left no file of its own.
        A keyed value with a different, explicit date does not count: the date puts it in order.
        """
        return any(
            copy.state == "outdated"
            and not (dated and new.key and copy.date != new.date)
            and new.key in (None, copy.key)
            and caller.same_location(new, copy)
            for copy in self._batch.files.with_text(new.body)
        )

    def _is_stored(self, line: Line) -> bool:
        try:
            return bool(self._batch.files.with_id(self._asked(line)[2]))
        except CarnetError:
            return False

    def _asked(self, line: Line) -> tuple[Caller, Remember, str]:
        """The caller, the `remember` request and the memory id for a line."""
        options = dict(line.options)
        caller = self._caller_in(named := options.pop("project", None))
        is_placed = options.keys() & {"scope", "module", "replaces"}
        if is_placed or (named and self._defaults.scope == "global"):
            options = {"scope": None, "module": None} | options
        request = replace(self._defaults, **options)
        project = caller.project if request.scope != "global" else None
        place = [request.vault or PERSONAL, request.scope, request.module]
        origin = json.dumps([*place, project and project.folders[0], line.origin])
        return caller, request, derived_id(digest(origin))

    def _caller_in(self, project: str | None) -> Caller:
        here = self._batch.caller
        if project and project not in self._elsewhere:
            self._elsewhere[project] = relocate(here, project=project)
        return self._elsewhere[project] if project else here
