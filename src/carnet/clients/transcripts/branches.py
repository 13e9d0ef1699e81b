"""Telling rewinds from parallel branches, in a transcript whose rows name their parents.

A prompt with the same parent as an earlier prompt comes from a rewind or from a second terminal.
It counts as a rewind until a later row shows otherwise, and then the rewind is lifted.
"""

import math

from carnet.clients.transcripts.reading import Reading, Stretch, short_digest
from carnet.model.turns import LiftedRewind, Rewind

_MOST_STRETCHES = 200
_MOST_RECENT_ROWS = 32
_FOR_GOOD = -1
"""`Stretch.rewound_at` for a rewind that the client marked as one, which is never lifted."""


def add_row(
    reading: Reading, id: object, parent: object, *, is_message: bool, is_prompt: bool, program: str
) -> None:
    """Place the current row in the tree, and report the rewinds that it makes or lifts."""
    bookmark, own, above = reading.bookmark, short_digest(id), short_digest(parent)
    stretches, line, time = bookmark.stretches, bookmark.line + 1, reading.seconds or 0
    if own in bookmark.recent_rows or (is_prompt and any(s.prompt == own for s in stretches)):
        return
    holder = _holder_of(reading, above)
    if holder and holder.rewound_at > 0 and is_message:
        # Compaction can write old rows again, which does not make their branch go on.
        if 0 < time < max(s.until for s in stretches if s.rewound_at == holder.rewound_at):
            return
        _lift_branch(reading, holder)
        holder = _holder_of(reading, above)
    if is_prompt:
        sibling = _sibling(reading, above, has_parent=bool(parent))
        if sibling:
            _rewind(reading, sibling, line)
            bookmark.doubted_rewind = line if sibling.program != short_digest(program) else 0
        holder = holder or _latest_standing(reading)
        after = sibling.after if sibling else holder.line if holder else 0
        stretches.append(Stretch(line, after, time, time, own, own, above, short_digest(program)))
    elif not stretches:
        return
    elif (holder := holder or _latest_standing(reading)) is stretches[-1]:
        since = min(holder.since, time or holder.since)
        stretches[-1] = holder._replace(since=since, until=max(holder.until, time), tip=own)
    else:
        after, rewound_at = (holder.line, max(holder.rewound_at, 0)) if holder else (0, 0)
        stretches.append(Stretch(line, after, time, time, own, rewound_at=rewound_at))
    del stretches[:-_MOST_STRETCHES]
    bookmark.recent_rows[own] = stretches[-1].line
    if len(bookmark.recent_rows) > _MOST_RECENT_ROWS:
        del bookmark.recent_rows[next(iter(bookmark.recent_rows))]


def is_rewound(reading: Reading, id: object) -> bool:
    """Whether a row with this id was read before and taken back, so this is a copy of it."""
    has_rewinds = any(stretch.rewound_at for stretch in reading.bookmark.stretches)
    holder = _holder_of(reading, short_digest(id)) if has_rewinds else None
    return bool(holder and holder.rewound_at)


def add_request(reading: Reading, id: object, previous: object) -> None:
    """Note a request to the model, which names the previous request of the same process."""
    bookmark = reading.bookmark
    if bookmark.stretches:
        last = bookmark.stretches[-1]
        rewound = {s.request for s in bookmark.stretches if s.rewound_at == last.line} - {""}
        if rewound and not last.request and short_digest(previous) not in rewound:
            bookmark.doubted_rewind = last.line
        bookmark.stretches[-1] = last._replace(request=short_digest(id))


def lift_doubted_rewind(reading: Reading) -> None:
    """Lift the rewind of a prompt that came from another process than the branch that it erased."""
    if line := reading.bookmark.doubted_rewind:
        reading.bookmark.doubted_rewind = 0
        _lift(reading, line)


def rewind_for_good(reading: Reading, *, id: object, parent: object) -> None:
    """Take back the last prompt with this id or parent, if any, and the branch that it began."""
    wanted = short_digest(id or parent)
    for stretch in reversed(reading.bookmark.stretches):
        if wanted == (stretch.prompt if id else stretch.parent):
            _rewind(reading, stretch, _FOR_GOOD)
            return


def _holder_of(reading: Reading, row: str) -> Stretch | None:
    """The stretch that a row is in, if the row is recent, a prompt or the last of its stretch."""
    line = reading.bookmark.recent_rows.get(row)
    for stretch in reversed(reading.bookmark.stretches):
        if stretch.line == line or row in (stretch.tip, stretch.prompt):
            return stretch
    return None


def _latest_standing(reading: Reading) -> Stretch | None:
    return next((s for s in reversed(reading.bookmark.stretches) if not s.rewound_at), None)


def _sibling(reading: Reading, parent: str, *, has_parent: bool) -> Stretch | None:
    """The latest prompt with this parent that has not been rewound."""
    prompts = [s for s in reading.bookmark.stretches if s.prompt and not s.rewound_at]
    # A broken chain also leaves a prompt without a parent, and must not cost a whole session.
    if has_parent or (reading.bookmark.is_linked and len(prompts) == 1):
        return next((s for s in reversed(prompts) if s.parent == parent), None)
    return None


def _rewind(reading: Reading, first: Stretch, rewound_at: int) -> None:
    """Take back a stretch and those that descend from it, but no other branch's in between."""
    bookmark, branch = reading.bookmark, {first.line}
    stretches, rewinds = bookmark.stretches, list[Rewind]()
    ends = [*(stretch.line - 1 for stretch in stretches[1:]), bookmark.line]
    for n, (stretch, end) in enumerate(zip(stretches, ends, strict=True)):
        if stretch.line not in branch and stretch.after not in branch:
            continue
        branch.add(stretch.line)
        if not stretch.rewound_at or rewound_at == _FOR_GOOD:
            stretches[n] = stretch._replace(rewound_at=rewound_at)
        if stretch.rewound_at:
            continue
        if rewinds and rewinds[-1].last_line + 1 == stretch.line:
            rewinds[-1] = rewinds[-1]._replace(last_line=end)
        else:
            times = (stretch.since, bookmark.latest) if stretch.since else (0, math.inf)
            rewinds.append(Rewind(reading.session, stretch.line, end, *times))
    reading.rewinds += rewinds
    bookmark.liftable += ([rewound_at, *rewind[:5]] for rewind in rewinds)
    liftable = {stretch.rewound_at for stretch in stretches} - {_FOR_GOOD}
    bookmark.liftable = [own for own in bookmark.liftable if own[0] in liftable]


def _lift_branch(reading: Reading, last: Stretch) -> None:
    """Lift the rewinds that took back a stretch or one from which it descends."""
    line, rewinds = last.line, set()
    for stretch in reversed(reading.bookmark.stretches):
        if stretch.line == line:
            line = stretch.after
            rewinds.add(stretch.rewound_at)
    for rewound_at in sorted(rewinds - {0, _FOR_GOOD}, reverse=True):
        _lift(reading, rewound_at)


def _lift(reading: Reading, rewound_at: int) -> None:
    bookmark = reading.bookmark
    bookmark.stretches[:] = (
        s._replace(rewound_at=0) if s.rewound_at == rewound_at else s for s in bookmark.stretches
    )
    lifted = [own for own in bookmark.liftable if own[0] == rewound_at]
    reading.rewinds += (LiftedRewind(Rewind(*own[1:])) for own in lifted)
    bookmark.liftable = [own for own in bookmark.liftable if own not in lifted]
