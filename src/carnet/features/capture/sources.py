"""`capture`, from its paths to the turns that it works on."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count

from carnet.domain.lasting_statements import Extractor, extract
from carnet.domain.own_words import own_words
from carnet.domain.replies.parts import counted
from carnet.domain.results import Captured, Remark
from carnet.domain.secrets.redaction import Redactor
from carnet.domain.turns import Evidence, Turn
from carnet.features.capture.plain_text import read_text
from carnet.features.capture.run import capture
from carnet.features.conversations.known_secrets import KnownSecrets
from carnet.features.conversations.purged_words import PURGED, purged_words
from carnet.features.conversations.trail import Trail
from carnet.features.projects.caller import Caller
from carnet.features.transcripts.files import (
    files_at,
    read_file,
    read_stream,
    require_paths,
    shortened,
)
from carnet.features.transcripts.reading import Bookmark
from carnet.storage.fingerprints import fingerprints


def capture_from(
    caller: Caller,
    paths: Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool = False,
    use_model: bool = True,
) -> Captured:
    """`-` is standard input."""
    trail = Trail(caller, trusts_gone=bool(caller.origin.project))
    given = ["-" if path == "-" else str(caller.path(path)) for path in paths]
    turns = list(_screened(caller, read_turns(given, trail)))
    extractor: Extractor = extract
    notes: list[str] = []
    if use_model and (model := caller.store.config.language_model):
        from carnet.features.capture.extraction import extractor_for

        extractor, notes = extractor_for(model, turns)
    if trail.excluded:
        left_out = counted(len(trail.excluded), "conversation")
        notes.append(f"Left out {left_out} that `carnet conversations exclude` covers.")
    done = capture(caller, turns, dry_run=dry_run, extractor=extractor)
    return replace(done, notes=[*notes, *done.notes])


def read_turns(paths: Sequence[str], trail: Trail | None = None) -> Iterator[Turn | Remark]:
    """The user's own words, with secrets redacted. With a trail, none that are excluded.

    All is read first, since a later turn can show that a value in an earlier one is secret.
    """
    require_paths(path for path in paths if path != "-")
    known, numbers = KnownSecrets(os.urandom(16)), defaultdict[str, int](count(1).__next__)
    sessions: defaultdict[str, list[Turn]] = defaultdict(list)
    for found in chain.from_iterable(map(_read, paths)):
        if isinstance(found, Remark):
            yield replace(found, path=shortened(found.path))
            continue
        is_credentials = isinstance(found, Evidence) and found.is_credentials
        known.learn(numbers[found.session], found.text, is_credentials=is_credentials)
        if isinstance(found, Turn):
            _place(found, sessions[found.session], trail)
    for turn in chain.from_iterable(sessions.values()):
        if words := own_words(
            Redactor().redacted(known.redacted(numbers[turn.session], turn.text))
        ):
            yield turn._replace(text=words)


def _place(turn: Turn, earlier: list[Turn], trail: Trail | None) -> None:
    """Add a turn of the user's to its session's, under the folder of the project it is about."""
    if trail and turn.session in trail.excluded:
        return
    if trail:
        step = trail.step(turn)
        if step.is_excluded:
            earlier[:] = [own for own in earlier if trail.place_at(own.cwd, own.remote).project]
            return
        if step.place != step.visited[0]:
            turn = turn._replace(cwd=step.place.folder)
        if step.replaces:
            earlier[:] = [own._replace(cwd=turn.cwd) for own in earlier]
    if turn.kind == "user":
        earlier.append(turn)


def _screened(caller: Caller, turns: Iterator[Turn | Remark]) -> Iterator[Turn | Remark]:
    """Without the words of purged memories and the values in the secret store."""
    purged, redactor = purged_words(caller.store.home), Redactor(fingerprints(caller.store.home))
    for turn in turns:
        if isinstance(turn, Remark):
            yield turn
        elif not (turn.client and purged.is_source(turn.file, turn.locator)):
            yield turn._replace(
                text=redactor.redacted(purged.erased(turn.text).replace(PURGED, ""))
            )


def _read(path: str) -> Iterator[Turn | Evidence | Remark]:
    if path == "-":
        yield from read_stream("stdin", sys.stdin.buffer, Bookmark(), read_text, evidence=True)
        return
    for file in files_at(path):
        if isinstance(file, Remark):
            yield file
        else:
            yield from read_file(file, Bookmark(), read_text, evidence=True)
