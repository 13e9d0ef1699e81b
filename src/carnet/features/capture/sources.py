"""Finding the files to read, and the reader for each."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from carnet.domain.results import Captured, Remark
from carnet.domain.text import masked
from carnet.errors import CarnetError
from carnet.features.capture.readers import Turn, read_export, read_text, read_transcript
from carnet.features.capture.run import capture
from carnet.features.projects.caller import Caller
from carnet.storage.environment import expanded

_CHUNK_CHARS = 1 << 20
# Clients keep tool output in text files beside their transcripts, so a folder's are left alone.
_TRANSCRIPT = re.compile(r".*\.jsonl|conversations(?:-\d+)?\.json", re.IGNORECASE)


def capture_from(
    caller: Caller,
    paths: Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool = False,
    use_model: bool = True,
) -> Captured:
    """`-` is standard input."""
    turns = read_turns(["-" if path == "-" else str(caller.path(path)) for path in paths])
    if not (use_model and (model := caller.store.config.language_model)):
        return capture(caller, turns, dry_run=dry_run)
    from carnet.features.capture.extraction import extractor_for

    read = list(turns)
    extractor, notes = extractor_for(model, read)
    done = capture(caller, read, dry_run=dry_run, extractor=extractor)
    return replace(done, notes=[*notes, *done.notes])


def read_turns(paths: Sequence[str]) -> Iterator[Turn | Remark]:
    for path in paths:
        if path != "-" and not os.path.exists(path):
            raise CarnetError(
                "not_found", f"{masked(path)[:200]!r} does not exist. Check the path."
            )
    for path in paths:
        yield from _read_folder(path) if path != "-" and os.path.isdir(path) else _read_file(path)


def _read_folder(path: str) -> Iterator[Turn | Remark]:
    errors: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=errors.append):
        folders.sort()
        for name in sorted(filter(_TRANSCRIPT.fullmatch, names)):
            if os.path.isfile(file := os.path.join(folder, name)):
                yield from _read_file(file)
    yield from (_unreadable(_shortened(error.filename), error) for error in errors)


def _read_file(path: str) -> Iterator[Turn | Remark]:
    piped = path == "-"
    name, file = ("stdin", sys.stdin.fileno()) if piped else (_shortened(path), path)
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape", closefd=not piped) as text:
            head = text.read(_CHUNK_CHARS)
            chunks = chain([head], iter(partial(text.read, _CHUNK_CHARS), ""))
            if "\0" in head[:4]:
                yield Remark(path=name, reason="It is not UTF-8. Save it as UTF-8.")
            elif name.lower().endswith(".jsonl"):
                yield from read_transcript(name, chunks)
            elif re.match(r"\s*\[\s*[{\]]", head):
                yield from read_export(name, chunks)
            elif re.match(r"\s*\{", head) or name.lower().endswith(".json"):
                yield from read_transcript(name, chunks)
            else:
                yield from read_text(name, chunks)
    except OSError as error:
        yield _unreadable(name, error)


def _shortened(path: str) -> str:
    file, home = Path(os.path.realpath(path)), os.path.realpath(expanded("~"))
    short = "~" / file.relative_to(home) if file.is_relative_to(home) else file
    return os.fsencode(short.as_posix()).decode(errors="backslashreplace")


def _unreadable(name: str, error: OSError) -> Remark:
    return Remark(path=name, reason=f"It cannot be read: {error.strerror or error}.")
