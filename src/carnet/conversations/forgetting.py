"""Erasing conversations, on request or when the archive exceeds its age or size limit."""

import time
from collections.abc import Sequence

from carnet.conversations.places import places_of
from carnet.conversations.reading import find_conversation, turn_at
from carnet.conversations.results import Erased
from carnet.conversations.scrubbing import open_archive
from carnet.errors import CarnetError
from carnet.projects.caller import Caller
from carnet.store import curation
from carnet.store.archive import writing
from carnet.store.archive.database import Archive
from carnet.store.archive.reading import ArchiveFilter, conversations, passages_of, visitors
from carnet.store.store import Store
from carnet.system.environment import local_now
from carnet.text.dates import Span, When, span_between
from carnet.text.sections import read_passage_id

Chosen = dict[int, set[int] | None]
"""The passage numbers to erase, by conversation. None means the whole conversation."""

# Trim to this share of the limit, so that the next sessions do not each rewrite the keyword index.
_AFTER_TRIMMING = 0.9
_DAY = 86400
# The largest clock jump that is trusted at once: longer than a long holiday. A bigger one is
# trusted only after `_PROBATION` has passed.
_LONGEST_LEAP = 45 * _DAY
_PROBATION = 30 * _DAY
# The space that a passage's vectors and rows take, in characters of text.
_PASSAGE_OVERHEAD = 300


def forget(
    caller: Caller,
    ids: Sequence[str] = (),
    *,
    project: str | None = None,
    before: When = None,
    everything: bool = False,
    dry_run: bool = False,
) -> Erased:
    if bool(ids) == bool(project or before or everything):
        raise CarnetError("invalid", "Give ids, or else a project, an age or all of them.")
    archive = caller.store.archive
    old = Span(end=span_between(before, None, local_now()).start) if before else Span()
    if not open_archive(caller) and not ids:
        return Erased(status="planned" if dry_run else "forgotten", ids=[], passages=0)
    named = [(find_conversation(caller, id, even_excluded=True), read_passage_id(id)) for id in ids]
    with archive.writers.held():
        chosen: Chosen = {}
        for conversation, passage in named:
            if not passage or passage[1] is None:
                chosen[conversation.n] = None
            elif (some := chosen.setdefault(conversation.n, set())) is not None:
                some.update(said.n for said in turn_at(caller, conversation, passage[1]))
        found = {conversation.n: conversation for conversation, _ in named}
        if not ids:
            within = ArchiveFilter(places_of(caller, project) if project else None, old)
            found = {
                conversation.n: conversation for conversation in conversations(archive, within)
            }
            for n, conversation in found.items():
                is_whole = conversation.ended < old.seconds[1]
                own = () if is_whole else passages_of(archive, conversation)
                chosen[n] = None if is_whole else {p.n for p in own if p.time < old.seconds[1]}
            # Also erase the passages of sessions that began elsewhere and entered the project.
            sql, given = within.condition("conversation", "time", "time")
            visits = f"SELECT conversation, n FROM passages WHERE {sql}"
            for n, passage in archive.rows(visits, given) if project else ():
                if (some := chosen.setdefault(n, set())) is not None:
                    some.add(passage)
            found = {
                conversation.n: conversation
                for conversation in conversations(archive, ArchiveFilter(conversations=chosen))
            }
        if not (ids or dry_run):
            # Forget conversations dropped for age or size too, or they could be added again.
            archive.rows(
                "UPDATE taken SET conversation = NULL"
                " WHERE conversation IN (SELECT n FROM conversations WHERE NOT passages)"
            )
            # Rewound turns are not in the archive now, but would return if their branch went on.
            among = visitors(archive, places_of(caller, project)) if project else None
            writing.forget_rewound(archive, among, old.seconds[1])
        if chosen and not dry_run:
            writing.forget(archive, chosen)
            # A lesson that a person has not approved is no memory yet.
            curation.erase(
                caller.store.home,
                lambda step: (
                    step.conversation in chosen and bool(step.waits) and step.decision != "approved"
                ),
            )
            if not writing.erase_remnants(archive):
                raise CarnetError(
                    "busy",
                    "It is forgotten, but another process is reading the archive, whose log still "
                    "has the text. Run `carnet daemon stop` to have that erased.",
                )
    notes = ["The clients' own transcripts stay, and so do memories that were made from these."]
    if project and caller.store.config.conversations.follow:
        notes.append("`carnet conversations exclude` keeps its new sessions out.")
    return Erased(
        status="planned" if dry_run else "forgotten",
        ids=[conversation.id for conversation in found.values()],
        passages=sum(
            found[n].passages if some is None else len(some) for n, some in chosen.items()
        ),
        notes=notes if chosen and not dry_run else [],
    )


def expire(store: Store) -> int:
    """Delete archived conversations past the age or size limit, and return how many.

    The caller must hold the `Archive.writers` lock.
    """
    archive, settings = store.archive, store.config.conversations
    oldest = _trusted_time(archive) - settings.keep_days * _DAY
    # A manual addition ages from the day it was added, or an old export would be dropped at once.
    sql = "SELECT n FROM conversations WHERE passages AND max(ended, added) < ?"
    # Wait until one is a day overdue, so that conversations are dropped in batches.
    chosen = (
        [n for (n,) in archive.rows(sql, (oldest,))] if archive.rows(sql, (oldest - _DAY,)) else []
    )
    count, most = 0, settings.max_megabytes * 1_000_000
    while chosen := chosen or _oldest_beyond(archive, most):
        writing.drop(archive, chosen)
        count, chosen = count + len(chosen), []
    if count:
        archive.rows("PRAGMA wal_checkpoint(PASSIVE)")
    return count


def _oldest_beyond(archive: Archive, most_bytes: int) -> list[int]:
    """The oldest conversations to delete to bring the archive below `most_bytes`.

    Age goes by when a conversation ended, not by when it was added.
    """
    if (used := archive.used_bytes()) <= most_bytes:
        return []
    rows = archive.rows(
        "SELECT n, ended, (SELECT total(length(text) + ?) FROM passages WHERE conversation = c.n)"
        " FROM conversations AS c WHERE passages ORDER BY ended",
        (_PASSAGE_OVERHEAD,),
    )
    excess = sum(weight for _, _, weight in rows) * (1 - _AFTER_TRIMMING * most_bytes / used)
    chosen, previous = [], rows[0][1] if rows else 0
    for n, ended, weight in rows:
        # The excess is an estimate, so measure again before dropping much newer conversations.
        if excess <= 0 or ended > previous + 30 * _DAY:
            break
        chosen.append(n)
        excess, previous = excess - weight, ended
    return chosen


def _trusted_time(archive: Archive) -> float:
    """The current time for expiry, ignoring a large forward clock jump until it has persisted."""
    now = time.time()
    [(believed, leap)] = archive.rows("SELECT clock, leap FROM totals")
    if leap and now >= leap + _PROBATION:
        believed, leap = leap, None
    if now <= believed + _LONGEST_LEAP:
        believed, leap = now, None
    else:
        leap = min(leap or now, now)
    archive.rows("UPDATE totals SET clock = ?, leap = ?", (believed, leap))
    return float(believed)
