"""`capture`: turning what the user said into drafts, so that doing it again adds nothing."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from carnet.domain.dates import format_time
from carnet.domain.lasting_statements import Extractor, extract, is_personal
from carnet.domain.memory import Memory, fingerprint
from carnet.domain.replies.parts import counted
from carnet.domain.results import Captured, Proposal, Remark
from carnet.domain.secrets import find_secret
from carnet.domain.secrets.redaction import MARK
from carnet.domain.text import digest, masked, printable
from carnet.domain.turns import Turn
from carnet.errors import CarnetError
from carnet.features.conversations.citing import source_at
from carnet.features.conversations.places import is_visible, place_at, seen_from
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import elsewhere
from carnet.features.remember.consolidate import creation
from carnet.features.remember.placement import Placement
from carnet.features.remember.related import find_related
from carnet.features.remember.request import Request, compose
from carnet.features.remember.screen import draft_fields, objection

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


def capture(
    caller: Caller,
    turns: Iterable[Turn | Remark],
    *,
    dry_run: bool = False,
    extractor: Extractor = extract,
) -> Captured:
    caller = caller.acting_as(_ACTOR)
    # Only the last is kept, since a project that is saved changes how the next is named.
    caller_in = lru_cache(maxsize=1)(partial(_caller_in, caller, dry_run))
    counts: Counter[str] = Counter()
    proposals: list[Proposal] = []
    problems: list[Remark] = []
    seen: set[object] = set()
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
                sameness = draft.scope, fingerprint(draft.body)
                if sameness not in seen and _propose(there, draft, dry_run):
                    proposals.append(_proposal(there, draft, turn, dry_run))
                else:
                    counts["duplicate"] += 1
                seen.add(sameness)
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
    """The lines in which nothing was redacted, and how many others there were."""
    lines = text.split("\n")
    # Joining wrapped lines can bring a name and its value together.
    clean = [line for line in lines if MARK not in line and not find_secret(line)]
    return "\n".join(clean), len(lines) - len(clean)


def _caller_in(caller: Caller, dry_run: bool, cwd: str, remote: str) -> Caller | None:
    """None for a folder that has no project, and nothing to do with the caller's."""
    place = place_at(caller, cwd, remote)
    if not place.project:
        return caller if caller.origin.project or is_visible(caller, place) else None
    if not os.path.isdir(cwd):
        return seen_from(caller, place)
    return elsewhere(caller, folder=Path(cwd).resolve(), dry_run=dry_run)


def _draft(caller: Caller, turn: Turn, text: str, type: str) -> Memory:
    scope = "global" if is_personal(text, type) else None
    source = source_at(turn.file, turn.locator)
    request = Request(text=text, type=type, scope=scope, source=source, date=turn.time)
    new = compose(caller, request, Placement(caller.store.files))
    reason = " ".join(filter(None, [_REASON, objection(caller, new)]))
    # By this it is known again after the draft was reworded or moved, or its folder is gone.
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
        # Another capture may have got there while this one waited for the lock.
        new = not _is_known(caller, draft)
        if new and not dry_run:
            store.save(creation(caller, draft, "Proposal"), caller.actor)
    return new


def _is_known(caller: Caller, draft: Memory) -> bool:
    """In any state, so that what was rejected or corrected does not come back."""
    files = caller.store.files
    earlier = files.with_origin(draft.fields["imported"]["origin"])
    return bool(earlier) or any(map(caller.visibility().sees, files.with_text(draft.body)))


def _proposal(caller: Caller, draft: Memory, turn: Turn, dry_run: bool) -> Proposal:
    return Proposal(
        id=None if dry_run else draft.id,
        text=draft.body,
        type=draft.type,
        project=caller.entry(draft).project,
        source=draft.sources[0],
        date=format_time(turn.time) if turn.time else None,
    )
