"""`capture`: turning what the user said in transcripts or text files into drafts for review."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, count
from pathlib import Path

from carnet.clients.transcripts.files import (
    Found,
    files_at,
    read_file,
    read_stream,
    require_paths,
    shortened,
)
from carnet.clients.transcripts.reading import Bookmark
from carnet.conversations.known_secrets import KnownSecrets
from carnet.conversations.places import FolderTracker, is_visible, place_at, seen_from
from carnet.conversations.purged_words import PURGED, purged_words
from carnet.conversations.reading import source_at
from carnet.curator.results import Captured, Proposal
from carnet.errors import CarnetError
from carnet.memory.compose import Placement, compose
from carnet.memory.related import find_related
from carnet.memory.requests import Remember
from carnet.memory.writes import creation, draft_fields, objection
from carnet.model.memory import Memory
from carnet.model.results import Remark, counted
from carnet.model.sameness import differ_as_code, fingerprint, is_same_text
from carnet.model.turns import Evidence, LiftedRewind, Rewind, Turn
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.store.screening import fingerprints
from carnet.text.dates import format_time
from carnet.text.plain import digest, masked, printable
from carnet.text.private import private_spans
from carnet.text.prose import own_lines, own_words
from carnet.text.secrets import find_secret
from carnet.text.secrets.redaction import MARK, Redactor
from carnet.text.statements import Extractor, extract, is_personal

_ACTOR = "process:capture"
_REASON = "Captured from a conversation."
_MOST_PROBLEMS = 100
_SKIPS = {
    "secret": "secrets",
    "policy": "refused",
    "invalid": "malformed",
    "too_large": "malformed",
}
_NOTES = {
    "unplaced": "Skipped {} from folders that are gone or are no part of this project. "
    "`--project NAME` gives them to a project.",
    "elsewhere": "The project that you named did not get {}, said in other projects' folders.",
}

_SPEAKER = re.compile(
    r"[#* ]*(?:(?P<user>user|human|me|you)|assistant|ai|chatgpt|claude|codex|system|tool)"
    r"(?: said)?\**(?::\**\s*|\s*$)",
    re.IGNORECASE,
)


def capture(
    caller: Caller,
    turns: Iterable[Turn | Remark],
    *,
    dry_run: bool = False,
    extractor: Extractor = extract,
) -> Captured:
    caller = caller.acting_as(_ACTOR)
    # Cache only the last caller, since saving a project changes how the next is named.
    caller_in = lru_cache(maxsize=1)(partial(_caller_in, caller, dry_run))
    counts: Counter[str] = Counter()
    proposals: list[Proposal] = []
    problems: list[Remark] = []
    seen: dict[object, set[str]] = {}
    for turn in turns:
        if isinstance(turn, Remark):
            counts["malformed"] += 1
            if len(problems) < _MOST_PROBLEMS:
                problems.append(replace(turn, path=printable(masked(turn.path))))
            continue
        words, secrets = without_secrets(turn.text)
        counts.update(turns=1, secrets=secrets)
        for text, type in extractor(words) if words else []:
            try:
                if not (there := caller_in(turn.cwd, turn.remote)) and not is_personal(text, type):
                    counts["unplaced"] += 1
                    continue
                there = there or caller
                if caller.origin.project and there.scope(None, None) != caller.scope(None, None):
                    counts["elsewhere"] += 1
                draft = _draft(there, turn, text, type)
                earlier = seen.setdefault((draft.scope, fingerprint(draft.body)), set())
                is_repeat = any(is_same_text(own, draft.body) for own in earlier)
                if not is_repeat and _propose(there, draft, dry_run):
                    proposals.append(_proposal(there, draft, turn, dry_run))
                else:
                    counts["duplicate"] += 1
                earlier.add(draft.body)
            except CarnetError as error:
                if error.code not in _SKIPS:
                    raise
                counts[_SKIPS[error.code]] += 1
    return Captured(
        proposals=proposals,
        turns=counts["turns"],
        duplicate=counts["duplicate"],
        secrets=counts["secrets"],
        refused=counts["refused"],
        malformed=counts["malformed"],
        problems=problems,
        dry_run=dry_run,
        notes=[
            note.format(counted(counts[name], "statement"))
            for name, note in _NOTES.items()
            if counts[name]
        ],
    )


def without_secrets(text: str) -> tuple[str, int]:
    """Return the text without lines that hold a secret or redaction, and how many were dropped."""
    lines = text.split("\n")
    # Joining wrapped lines can bring a name and its value together.
    clean = [line for line in lines if MARK not in line and not find_secret(line)]
    return "\n".join(clean), len(lines) - len(clean)


def _caller_in(caller: Caller, dry_run: bool, cwd: str, remote: str) -> Caller | None:
    """Return a caller for a turn's folder, or None if it is in no project and unrelated."""
    place = place_at(caller, cwd, remote)
    if not place.project:
        return caller if caller.origin.project or is_visible(caller, place) else None
    if not os.path.isdir(cwd):
        return seen_from(caller, place)
    return relocate(caller, folder=Path(cwd).resolve(), dry_run=dry_run)


def _draft(caller: Caller, turn: Turn, text: str, type: str) -> Memory:
    scope = "global" if is_personal(text, type) else None
    source = source_at(turn.file, turn.locator)
    request = Remember(text=text, type=type, scope=scope, source=source, date=turn.time)
    new = compose(caller, request, Placement(caller.store.files))
    reason = " ".join(filter(None, [_REASON, objection(caller, new)]))
    # This digest identifies the draft after it is reworded or moved, or its folder is gone.
    origin = digest(f"{_ACTOR}\0{'' if scope else turn.cwd}\0{fingerprint(new.body)}")
    return replace(new, fields=new.fields | draft_fields(reason) | {"imported": {"origin": origin}})


def _propose(caller: Caller, draft: Memory, dry_run: bool) -> bool:
    store = caller.store
    if _is_known(caller, draft):
        return False
    close = find_related(caller, draft, store.embeddings_for([draft]))
    if any(relation == "same" for _, relation in close):
        return False
    with store.saving():
        # Another capture may have saved the draft while this one waited for the lock.
        new = not _is_known(caller, draft)
        if new and not dry_run:
            store.save(creation(caller, draft, "Proposal"), caller.actor)
    return new


def _is_known(caller: Caller, draft: Memory) -> bool:
    """Whether the draft is stored in any state, so a rejected or corrected one cannot return."""
    files = caller.store.files
    earlier = files.with_origin(draft.fields["imported"]["origin"])
    is_proposed = any(not differ_as_code(memory.content, draft.body) for memory in earlier)
    return is_proposed or any(map(caller.visibility().sees, files.with_text(draft.body)))


def _proposal(caller: Caller, draft: Memory, turn: Turn, dry_run: bool) -> Proposal:
    return Proposal(
        id=None if dry_run else draft.id,
        text=draft.body,
        type=draft.type,
        project=caller.entry(draft).project,
        source=draft.sources[0],
        date=format_time(turn.time) if turn.time else None,
    )


def read_text(name: str, chunks: Iterable[bytes]) -> Iterator[Turn | Evidence | Remark]:
    text = re.sub(r"\r\n?", "\n", b"".join(chunks).decode("utf-8-sig", "surrogateescape"))
    yield Evidence(text, name)
    for number, line in own_lines(_user_lines(text)):
        if re.search("[\0\ud800-\udfff]", line):
            yield Remark(path=f"{name}:{number}", reason="It is not UTF-8. Save it as UTF-8.")
        else:
            yield Turn("user", line, name, f":{number}", session=name)


def _user_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, blanking those that follow a speaker label other than the user's."""
    speaking, in_code = True, False
    both = zip(text.split("\n"), _blanked(text).split("\n"), strict=True)
    for number, (whole, line) in enumerate(both, 1):
        in_code ^= whole.lstrip().startswith(("```", "~~~"))
        # A label in a code block belongs to a sample.
        if not in_code and (label := _SPEAKER.match(whole)):
            speaking, line = bool(label["user"]), line.removeprefix(label[0])
            yield number, ""
        yield number, line if speaking else ""


def _blanked(text: str) -> str:
    """Remove private spans but keep their line breaks, so that lines keep their numbers."""
    kept, reached = [], 0
    for start, end in private_spans(text):
        kept += [text[reached:start], "\n" * text.count("\n", start, end)]
        reached = end
    return "".join(kept) + text[reached:]


def capture_from(
    caller: Caller,
    paths: Sequence[str | os.PathLike[str]],
    *,
    dry_run: bool = False,
    use_model: bool = True,
) -> Captured:
    """Capture drafts from the files at `paths`, where `-` is standard input."""
    trail = FolderTracker(caller, trusts_gone=bool(caller.origin.project))
    given = ["-" if path == "-" else str(caller.path(path)) for path in paths]
    turns = list(_screened(caller, read_turns(given, trail)))
    extractor: Extractor = extract
    notes: list[str] = []
    if use_model and (model := caller.store.config.language_model):
        from carnet.curator.model_tasks import extractor_for

        said = (without_secrets(turn.text)[0] for turn in turns if isinstance(turn, Turn))
        extractor, notes = extractor_for(model, said)
    if trail.excluded:
        left_out = counted(len(trail.excluded), "conversation")
        notes.append(f"Left out {left_out} that `carnet conversations exclude` covers.")
    done = capture(caller, turns, dry_run=dry_run, extractor=extractor)
    return replace(done, notes=[*notes, *done.notes])


def read_turns(paths: Sequence[str], trail: FolderTracker | None = None) -> Iterator[Turn | Remark]:
    """Yield the user's own words with secrets redacted, skipping turns that `trail` excludes.

    All input is read first, since a later turn can show that a value in an earlier one is secret.
    """
    require_paths(path for path in paths if path != "-")
    known, numbers = KnownSecrets(os.urandom(16)), defaultdict[str, int](count(1).__next__)
    sessions: defaultdict[str, list[Turn]] = defaultdict(list)
    rewinds: defaultdict[str, list[Rewind]] = defaultdict(list)
    lifted: set[Rewind] = set()
    for found in chain.from_iterable(map(_read, paths)):
        if isinstance(found, Remark):
            yield replace(found, path=shortened(found.path))
            continue
        if isinstance(found, Rewind):
            rewinds[found.session].append(found)
            continue
        if isinstance(found, LiftedRewind):
            lifted.add(found.rewind)
            continue
        is_credentials = isinstance(found, Evidence) and found.is_credentials
        known.learn(numbers[found.session], found.text, is_credentials=is_credentials)
        if isinstance(found, Turn):
            _place(found, sessions[found.session], trail)
    for turn in chain.from_iterable(sessions.values()):
        if any(own.takes_back(turn) and own not in lifted for own in rewinds[turn.session]):
            continue
        if words := own_words(
            Redactor().redacted(known.redacted(numbers[turn.session], turn.text))
        ):
            yield turn._replace(text=words)


def _place(turn: Turn, earlier: list[Turn], trail: FolderTracker | None) -> None:
    """Append a user turn to its session's turns, with the folder of the project it is about."""
    if trail and turn.session in trail.excluded:
        return
    if trail:
        step = trail.step(turn)
        if step.is_excluded:
            # When a subagent went there, no turn is known to have come before that.
            kept = [] if turn.is_delegated else earlier
            earlier[:] = [own for own in kept if trail.place_at(own.cwd, own.remote).project]
            return
        if turn.is_delegated:
            return
        if step.place != step.visited[0]:
            turn = turn._replace(cwd=step.place.folder)
        if step.replaces:
            earlier[:] = [own._replace(cwd=turn.cwd) for own in earlier]
    if turn.kind == "user":
        earlier.append(turn)


def _screened(caller: Caller, turns: Iterator[Turn | Remark]) -> Iterator[Turn | Remark]:
    """Yield the turns without purged memories' words or the values in the secret store."""
    purged, redactor = purged_words(caller.store.home), Redactor(fingerprints(caller.store.home))
    for turn in turns:
        if isinstance(turn, Remark):
            yield turn
        elif not (turn.client and purged.is_source(turn.file, turn.locator)):
            yield turn._replace(
                text=redactor.redacted(purged.erased(turn.text).replace(PURGED, ""))
            )


def _read(path: str) -> Found:
    if path == "-":
        yield from read_stream("stdin", sys.stdin.buffer, Bookmark(), read_text, evidence=True)
        return
    for file in files_at(path):
        if isinstance(file, Remark):
            yield file
        else:
            yield from read_file(file, Bookmark(), read_text, evidence=True)
