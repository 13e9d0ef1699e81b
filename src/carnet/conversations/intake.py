"""Reading what is new in transcripts, and storing it in the archive as redacted passages."""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain
from typing import IO, Self

from carnet.clients.registry import client_named
from carnet.clients.transcripts.files import (
    TextReader,
    is_copy,
    opening_of,
    read_file,
    read_stream,
    seal,
)
from carnet.clients.transcripts.reading import Bookmark
from carnet.conversations.known_secrets import Fingerprint
from carnet.conversations.places import Exclusions, FolderTracker, is_gone
from carnet.conversations.preparing import RawBatch, RedactedBatch, WorkerProcess, prepare
from carnet.conversations.purged_words import purged_words
from carnet.conversations.scrubbing import archived_fingerprints, open_archive, redact_stored
from carnet.model.results import Remark, counted
from carnet.model.turns import FAILED, Evidence, LiftedRewind, Rewind, Turn
from carnet.projects.caller import Caller
from carnet.projects.repository import display_path
from carnet.store.archive import reading, writing
from carnet.store.archive.writing import NewTurn, Source, TakenTurn
from carnet.store.screening import fingerprints
from carnet.text.ids import derived_id
from carnet.text.plain import digest, masked, printable
from carnet.text.sections import PASSAGE_CHARS

_BATCH_CHARS = 2_000_000
_MOST_PROBLEMS = 100
_UUID_CHARS = 36
_DISTINCTIVE_CHARS = 12
_NO_CONVERSATION = -1
_FEWEST_UNKNOWN_ROWS = 3


@dataclass(slots=True)
class _PendingTurn:
    turn: Turn
    number: int
    place: int
    file: int
    time: float
    key: int


@dataclass
class _Batch:
    turns: list[_PendingTurn] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    chars: int = 0
    read: dict[int, Source] = field(default_factory=dict)
    visits: set[tuple[int, int]] = field(default_factory=set)
    moves: list[tuple[int, int, int]] = field(default_factory=list)
    excluded: set[int] = field(default_factory=set)
    """The conversations that have just turned out to be excluded."""
    excluded_whole: set[int] = field(default_factory=set)
    """Those of `excluded` that a subagent caused, so that no turn is known to be earlier."""
    withheld_files: set[int] = field(default_factory=set)
    """The files of turns that were read, and then left out for what a later turn showed."""
    keys: list[list[int]] = field(default_factory=list)
    """For each of `turns` once they are merged, the keys of the turns that it was made of."""


class Intake:
    """One run of archiving transcripts, stored in full on exit. Hold `Archive.writers` for it."""

    def __init__(
        self, caller: Caller, *, by_hand: bool, pause: Callable[[], None] = lambda: None
    ) -> None:
        open_archive(caller)
        self.counts: Counter[str] = Counter()
        self.conversations: set[int] = set()
        self.kept_out: dict[str, set[str]] = {"excluded": set(), "gone": set(), "forgotten": set()}
        self.problems: list[Remark] = []
        self.unknown: list[str] = []
        """A message for each file that is mostly rows of unknown kinds."""
        self._caller, self._archive, self._pause = caller, caller.store.archive, pause
        self._added = time.time() if by_hand else 0.0
        self._known = writing.sources(self._archive)
        trusts_gone = bool(by_hand and caller.origin.project)
        self._tracker = FolderTracker(caller, trusts_gone=trusts_gone)
        self._exclusions = digest(f"{caller.store.config.conversations.exclude} {trusts_gone}")
        self._number_of_place = cache(partial(writing.number_of_place, self._archive))
        self._stored = fingerprints(caller.store.home)
        self._purged = purged_words(caller.store.home)
        self._numbers: dict[str, int] = {}
        """Each session's conversation, or 0 if that was forgotten."""
        self._rewinds: dict[str, list[Rewind]] = {}
        """The recorded rewinds of each session in `_numbers`."""
        self._batch = _Batch()
        self._preparing: tuple[_Batch, Callable[[], RedactedBatch]] | None = None
        self._worker: WorkerProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if not failure:
                self._flush()
                self._store_prepared()
                writing.erase_remnants(self._archive)
        finally:
            if self._worker:
                self._worker.close()

    @property
    def met(self) -> set[int]:
        """The numbers of the conversations whose turns were read, whether new or not."""
        return set(self._numbers.values())

    def unread_bytes(self, path: str) -> int:
        """Estimate a transcript's unread bytes. Returns 0 only if all of it has been read."""
        source = self._known.get(display_path(path))
        if (
            not source
            or not source.stamp
            or source.is_unscreened
            or self._wants_dropped_turns(source)
        ):
            return max(_size(path), 1)
        if source.stamp in (stamp := _stamp(path), f"{stamp} {self._exclusions}"):
            return 0
        return max(_size(path) - int(source.stamp.partition(" ")[0]), 1)

    def take(self, path: str, reader: TextReader | None = None) -> None:
        self.counts["files"] += 1
        if not self.unread_bytes(path):
            return
        stamp, name = _stamp(path), display_path(path)
        source = self._known.get(name) or writing.source_at(self._archive, name)
        if source.is_unscreened:
            source = self._screen(path, source)
            if not self.unread_bytes(path):
                return
        bookmark = self._bookmark(path, source)
        source = source._replace(has_dropped=source.has_dropped and not self._added)
        problem, changed = None, time.time()
        with suppress(OSError):
            changed = os.path.getmtime(path)
        for found in read_file(path, bookmark, reader, evidence=True):
            self._pause()
            if isinstance(found, Remark):
                self.report(found)
                problem = problem or printable(f"{masked(found.path)}: {found.reason}")
                # A file that could not be opened is tried again, though it has not changed.
                stamp = "" if found.path == path else stamp
            elif isinstance(found, Evidence):
                self._note_evidence(found)
            elif isinstance(found, Rewind):
                self._rewind(found)
            elif isinstance(found, LiftedRewind):
                if not self._restore(found.rewind, path, source.n, changed):
                    bookmark.exclusions = self._exclusions
            elif not self._keep(found, source.n, changed):
                bookmark.exclusions = self._exclusions
            if self._batch.chars > _BATCH_CHARS:
                self._note_read(path, source._replace(stamp=None), bookmark)
                self._flush()
        problem = problem or (source.problem if bookmark.has_skipped else None)
        if unknown := _unknown_rows(bookmark):
            problem = printable(f"{masked(path)}: {unknown}")
            self.unknown.append(problem)
        stamp = f"{stamp} {bookmark.exclusions}".rstrip() if stamp else ""
        self._note_read(path, source._replace(stamp=stamp, problem=problem), bookmark)

    def take_stream(self, name: str, stream: IO[bytes], reader: TextReader | None) -> None:
        """Archive what can be read only once, so that a rewind in it is never lifted."""
        file = writing.source_at(self._archive, name).n
        for found in read_stream(name, stream, Bookmark(), reader, evidence=True):
            if isinstance(found, Remark):
                self.report(found)
            elif isinstance(found, Evidence):
                self._note_evidence(found)
            elif isinstance(found, Rewind):
                self._rewind(found)
            elif isinstance(found, Turn):
                self._keep(found, file, time.time())

    def report(self, problem: Remark) -> None:
        self.counts["malformed"] += 1
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(
                Remark(path=printable(masked(problem.path)), reason=problem.reason)
            )

    def _wants_dropped_turns(self, source: Source) -> bool:
        return bool(self._added and source.has_dropped)

    def _bookmark(self, path: str, source: Source) -> Bookmark:
        if not source.bookmark:
            return self._bookmark_of_copy(path) or Bookmark()
        bookmark = Bookmark(**json.loads(source.bookmark))
        # Reread from the start if turns that were excluded or dropped may be wanted again.
        if bookmark.exclusions not in ("", self._exclusions) or self._wants_dropped_turns(source):
            return self._bookmark_of_copy(path) or Bookmark()
        return bookmark

    def _bookmark_of_copy(self, path: str) -> Bookmark | None:
        """The bookmark for a renamed or moved transcript that has no id, matched by its content."""
        with suppress(OSError):
            for original, known in self._files_without_ids.get(opening_of(path), {}).items():
                cwd = client_named(known.client).transcript_cwd(path)
                # Two projects' sessions can begin alike, but then their files' names differ.
                is_moved = os.path.basename(path) == os.path.basename(original)
                if (is_moved or cwd in ("", known.cwd)) and is_copy(path, original, known):
                    return Bookmark(
                        session=known.session, session_id=known.session_id, cwd=cwd or known.cwd
                    )
        return None

    @cached_property
    def _files_without_ids(self) -> dict[str, dict[str, Bookmark]]:
        """The bookmarks of transcripts that have no session id, by their opening and path."""
        found: dict[str, dict[str, Bookmark]] = {}
        for path, source in self._known.items():
            bookmark = Bookmark(**json.loads(source.bookmark or "{}"))
            if bookmark.session and not bookmark.has_unique_id:
                found.setdefault(bookmark.opening, {})[path] = bookmark
        return found

    def _screen(self, path: str, source: Source) -> Source:
        """Reread a file of archive version 1 for the secrets, visits and rewinds that it missed."""
        tracker, whole = FolderTracker(self._caller), Bookmark()
        rewinds: list[Rewind] = []
        for found in read_file(path, whole, evidence=True):
            self._pause()
            if isinstance(found, Evidence):
                self._note_evidence(found)
            elif isinstance(found, Rewind):
                rewinds.append(found)
            elif isinstance(found, LiftedRewind):
                self._lift(found.rewind)
            elif isinstance(found, Turn):
                self._note_evidence(Evidence(found.text, found.session))
                if (n := self._number_of_session(found.session)) != _NO_CONVERSATION:
                    visited = map(self._number_of_place, tracker.step(found).visited)
                    self._batch.visits.update((n, there) for there in visited)
            if self._batch.chars > _BATCH_CHARS:
                self._flush()
        # Turns that version 1 stored cannot be restored, so wait to see which rewinds are lifted.
        for rewind in rewinds:
            self._rewind(rewind)
        bookmark = Bookmark(**json.loads(source.bookmark or "{}"))
        bookmark.prompts = [prompt for prompt in whole.prompts if prompt[1] <= bookmark.line]
        bookmark.stretches = [own for own in whole.stretches if own.line <= bookmark.line]
        bookmark.liftable = whole.liftable
        with suppress(OSError):
            bookmark.opening = opening_of(path)
        self._note_source(path, source._replace(is_unscreened=False), bookmark)
        return self._known[display_path(path)]

    def _note_evidence(self, evidence: Evidence) -> None:
        self._batch.evidence.append(evidence)
        self._batch.chars += len(evidence.text)

    def _rewind(self, rewind: Rewind) -> None:
        """Drop the turns that the user took back, whether they are stored or on their way."""
        conversation = self._number_of_session(rewind.session)
        if rewind.is_recorded:
            if not writing.record_rewind(self._archive, conversation, rewind):
                return
            self._rewinds.get(rewind.session, []).append(rewind)
            self._batch.turns = [t for t in self._batch.turns if not rewind.takes_back(t.turn)]
            if self._preparing and any(rewind.takes_back(t.turn) for t in self._preparing[0].turns):
                self._store_prepared()
        writing.take_back(self._archive, conversation, rewind)

    def _lift(self, rewind: Rewind) -> None:
        writing.lift_rewind(self._archive, self._number_of_session(rewind.session), rewind)
        self._rewinds[rewind.session] = writing.rewinds_of(self._archive, rewind.session)

    def _restore(self, rewind: Rewind, path: str, file: int, changed: float) -> bool:
        """Lift a rewind, and read its turns from the file again. False if any is excluded."""
        self._lift(rewind)
        again, is_kept = Bookmark(), True
        for found in read_file(path, again):
            self._pause()
            if again.line >= rewind.last_line:
                break
            if isinstance(found, Turn) and rewind.takes_back(found):
                is_kept &= self._keep(found, file, changed)
        return is_kept

    def _keep(self, turn: Turn, file: int, changed: float) -> bool:
        """Add a turn to the batch, unless it was forgotten. Return False if it is excluded."""
        if turn.session not in self._numbers:
            self._numbers[turn.session] = self._conversation(turn)
            self._rewinds[turn.session] = writing.rewinds_of(self._archive, turn.session)
        if not (number := self._numbers[turn.session]):
            self.kept_out["forgotten"].add(turn.session)
            return True
        if turn.session in self._tracker.excluded:
            if turn.session not in self.kept_out["gone"]:
                self.kept_out["excluded"].add(turn.session)
            return False
        batch, step = self._batch, self._tracker.step(turn)
        if step.is_excluded:
            batch.excluded.add(number)
            if turn.is_delegated:
                batch.excluded_whole.add(number)
            # Record the place, so that a worktree is still recognised after it is deleted.
            self._number_of_place(step.visited[0])
            # A deleted folder is only suspect, so its stored turns are hidden and not erased.
            gone = [self._number_of_place(there) for there in step.visited if is_gone(there)]
            batch.visits.update((number, there) for there in gone)
            self.kept_out["gone" if gone else "excluded"].add(turn.session)
            return False
        place = self._number_of_place(step.place)
        batch.visits.update((number, self._number_of_place(there)) for there in step.visited)
        if turn.is_delegated:
            return True
        if step.replaces:
            batch.moves.append((number, self._number_of_place(step.replaces), place))
        is_rewound = any(rewind.takes_back(turn) for rewind in self._rewinds[turn.session])
        if turn.text and not (is_rewound or self._purged.is_source(turn.file, turn.locator)):
            said_at = turn.seconds or changed
            batch.turns.append(_PendingTurn(turn, number, place, file, said_at, _key(turn)))
            batch.chars += len(turn.text) + 200
        return True

    def _conversation(self, turn: Turn) -> int:
        """A turn's conversation number, or 0 if forgotten. Restores its state in `_tracker`."""
        id = derived_id("conversation", turn.session)
        rows = self._archive.rows(
            "SELECT n, forgotten, excluded_by, (SELECT place FROM passages"
            " WHERE conversation = c.n ORDER BY position DESC LIMIT 1)"
            " FROM conversations AS c WHERE id = ?",
            (id,),
        )
        if not rows:
            place = self._number_of_place(self._tracker.place_at(turn.cwd, turn.remote))
            return writing.new_conversation(self._archive, id, turn.client, place)
        [(n, is_forgotten, excluded_by, place)] = rows
        if excluded_by == self._exclusions:
            self._tracker.excluded.add(turn.session)
        if place:
            self._tracker.current[turn.session] = reading.places(self._archive, place)[place]
        return 0 if is_forgotten else int(n)

    def _flush(self) -> None:
        """Start preparing the current batch, and meanwhile store the previous one."""
        batch, self._batch, before = self._batch, _Batch(), self._preparing
        taken = writing.taken_among(self._archive, (waiting.key for waiting in batch.turns))
        taken.update(chain.from_iterable(before[0].keys) if before else ())
        new: dict[int, _PendingTurn] = {}
        excluded = self._excluded_turns(batch)
        batch.withheld_files = {waiting.file for waiting in excluded.values()}
        for waiting in batch.turns:
            if waiting.key not in taken and waiting.key not in excluded:
                new.setdefault(waiting.key, waiting)
        merged = list(_merged(new.values()))
        batch.turns = [parts[0] for parts, _ in merged]
        batch.keys = [[part.key for part in parts] for parts, _ in merged]
        evidence = [
            (self._number_of_session(own.session), own.text, own.is_credentials)
            for own in dict.fromkeys(batch.evidence)
        ]
        prepared = self._prepared(before[1]) if before else None
        salt, known = self._fingerprints if merged or evidence else (b"", [])
        texts = [(parts[0].number, text) for parts, text in merged]
        work = RawBatch(texts, evidence, salt, known, self._stored, self._purged.record)
        if self._added and not self._worker and batch.chars > _BATCH_CHARS:
            self._worker = WorkerProcess()
        worker = self._worker
        self._preparing = (
            batch,
            worker.begin(work) if worker else partial(prepare, work, self._pause),
        )
        if before and prepared:
            self._store(before[0], prepared)

    def _prepared(self, result: Callable[[], RedactedBatch]) -> RedactedBatch:
        """Wait for a batch to be prepared, and learn the secrets that it showed."""
        if (prepared := result()).fresh:
            self._fingerprints[1].extend(own.fingerprint for own in prepared.fresh)
        return prepared

    def _store_prepared(self) -> None:
        if self._preparing:
            (batch, result), self._preparing = self._preparing, None
            self._store(batch, self._prepared(result))

    @cached_property
    def _fingerprints(self) -> tuple[bytes, list[Fingerprint]]:
        return archived_fingerprints(self._archive)

    def _number_of_session(self, session: str) -> int:
        """A session's conversation number, or `_NO_CONVERSATION` if it has had no turn."""
        if not (number := self._numbers.get(session)):
            id = derived_id("conversation", session)
            number = self._archive.value("SELECT n FROM conversations WHERE id = ?", (id,))
        return number or _NO_CONVERSATION

    def _excluded_turns(self, batch: _Batch) -> dict[int, _PendingTurn]:
        """By key, the batch's turns that go because of where their session went afterwards."""
        places = reading.places(self._archive) if batch.excluded else {}
        claimed = {number for number, _, _ in batch.moves}
        unclaimed = batch.excluded - claimed
        return {
            waiting.key: waiting
            for waiting in batch.turns
            if waiting.number in batch.excluded_whole
            or (waiting.number in unclaimed and not places[waiting.place].project)
        }

    def _drop_excluded(self, batch: _Batch) -> None:
        """Erase the stored turns of the same kind as `_excluded_turns`, unless they are hidden."""
        archive, claimed = self._archive, {number for number, _, _ in batch.moves}
        sql = (
            "SELECT max(project) = '' FROM passages CROSS JOIN places ON places.n = place"
            " WHERE conversation = ?"
        )
        unplaced = {n for n in batch.excluded - claimed if archive.value(sql, (n,))}
        has_passages = "SELECT passages FROM conversations WHERE n = ?"
        doomed = unplaced | {n for n in batch.excluded_whole if archive.value(has_passages, (n,))}
        if doomed and (doomed := doomed - Exclusions(self._caller).hidden_conversations()):
            batch.withheld_files.update(writing.files_of(archive, doomed))
            writing.note_remnants(archive)
            writing.drop(archive, doomed)

    def _store(self, batch: _Batch, prepared: RedactedBatch) -> None:
        archive = self._archive
        turns = [
            NewTurn(
                own.number,
                own.place,
                own.turn.kind,
                own.time,
                own.file,
                printable(own.turn.locator),
                passages,
            )
            for own, passages in zip(batch.turns, prepared.passages, strict=True)
            if passages
        ]
        # Redact before the bookmarks advance, so that a crash only causes this to be repeated.
        redact_stored(archive, prepared.fresh)
        if batch.excluded:
            writing.note_visits(archive, batch.visits)
            self._drop_excluded(batch)
        if batch.read or batch.turns or batch.visits:
            with archive.transaction():
                numbers = iter(writing.append(archive, turns, self._added))
                firsts = [next(numbers) if passages else None for passages in prepared.passages]
                taken = [
                    TakenTurn(key, own.number, first)
                    for own, keys, first in zip(batch.turns, batch.keys, firsts, strict=True)
                    for key in keys
                ]
                writing.note_visits(archive, batch.visits)
                for move in batch.moves:
                    writing.move(archive, *move)
                sql = "UPDATE conversations SET excluded_by = ? WHERE n = ?"
                archive.for_each(sql, ((self._exclusions, n) for n in batch.excluded))
                writing.note_read(archive, batch.read.values(), taken)
                writing.note_unread(archive, batch.withheld_files)
        self.counts.update(secrets=prepared.secrets, passages=sum(map(len, prepared.passages)))
        self.conversations.update(turn.conversation for turn in turns)

    def _note_read(self, path: str, source: Source, bookmark: Bookmark) -> None:
        with suppress(OSError):
            seal(path, bookmark)
        self._note_source(path, source, bookmark)

    def _note_source(self, path: str, source: Source, bookmark: Bookmark) -> None:
        source = source._replace(bookmark=json.dumps(vars(bookmark)))
        self._batch.read[source.n] = self._known[display_path(path)] = source
        if bookmark.session and not bookmark.has_unique_id:
            self._files_without_ids.setdefault(bookmark.opening, {})[path] = bookmark


def _unknown_rows(bookmark: Bookmark) -> str:
    """A message if most of a transcript's rows are of unknown kinds, or else an empty string."""
    known, unknown = bookmark.known_rows, bookmark.unknown_rows
    # A session may open with a row or two of a new kind, and subagents' folders hold journals too.
    if unknown <= known or (known and unknown < _FEWEST_UNKNOWN_ROWS) or bookmark.delegated:
        return ""
    return (
        f"Carnet cannot read {unknown:,} of its {counted(known + unknown, 'row')}. "
        "If a client wrote it, its format may have changed: upgrade Carnet."
    )


def _key(turn: Turn) -> int:
    """Hash a turn so that its copy in a resumed or forked session gets the same key."""
    scope = "" if len(turn.id) == _UUID_CHARS else turn.session
    client = client_named(turn.client)
    # Without ids there is at best a prompt's minute, which does not tell turns apart.
    when = turn.time.timestamp() if turn.time and client.has_session_ids else turn.locator
    if not client.has_stable_times and (turn.id or len(turn.text) > _DISTINCTIVE_CHARS):
        when = ""
    text = f"{scope} {turn.id} {when} {turn.kind} {turn.text}"
    hashed = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=7)
    return int.from_bytes(hashed.digest())


def _merged(turns: Iterable[_PendingTurn]) -> Iterator[tuple[list[_PendingTurn], str]]:
    """Join consecutive tool calls into one passage, and append each failure to its call."""
    parts, lines, length = list[_PendingTurn](), list[str](), 0
    for waiting in turns:
        turn = waiting.turn
        line = (
            turn.text.replace(f" {turn.cwd}/", " ")
            if turn.kind == "tool" and turn.cwd
            else turn.text
        )
        goes_on = (
            parts
            and turn.kind == parts[0].turn.kind == "tool"
            and (waiting.number, waiting.place) == (parts[0].number, parts[0].place)
        )
        if goes_on and line.startswith((lines[-1] + FAILED, FAILED)):
            lines[-1] += line.removeprefix(lines[-1])
        elif goes_on and length + len(line) < PASSAGE_CHARS:
            lines.append(line)
        else:
            if parts:
                yield parts, "\n".join(lines)
            parts, lines, length = [], [line.lstrip("\n") if turn.kind == "tool" else line], 0
        parts.append(waiting)
        length += len(line) + 1
    if parts:
        yield parts, "\n".join(lines)


def _stamp(path: str) -> str:
    """A file's size and mtime, plus those of a database's WAL file, which changes first."""
    stamps = []
    for file in (path, f"{path}-wal") if path.endswith(".db") else (path,):
        with suppress(OSError):
            status = os.stat(file)
            stamps.append(f"{status.st_size} {status.st_mtime_ns}")
    return " ".join(stamps) or "0 gone"


def _size(path: str) -> int:
    return int(_stamp(path).partition(" ")[0])
