"""`recall`: from a question to the memories and passages that answer it."""

import re
from dataclasses import replace
from datetime import date, datetime, timedelta

from carnet.errors import CarnetError
from carnet.memory.budget import fit, fit_with_passages
from carnet.memory.filters import Filter, ParsedQuestion, parse_question
from carnet.memory.precedence import flagged
from carnet.memory.ranking import Result, rank, rank_recap
from carnet.memory.requests import Recall
from carnet.memory.results import Recalled
from carnet.model.memory import Memory, time_of
from carnet.model.results import Entry, counted
from carnet.projects.caller import Caller, mention
from carnet.store.index.sections import backlog
from carnet.store.notices import advice_on_question
from carnet.store.store import Store
from carnet.system.environment import local_now
from carnet.text.dates import Span, parse_time
from carnet.text.plain import checked_text
from carnet.text.sections import split_sections

MAX_QUERY_BYTES = 8 * 1024
MAX_LIMIT = 1000
MIN_BUDGET = 15
CATCH_UP_SECONDS = 5.0
"""How long a question waits for sections to be embedded."""

# With more than this to embed, a server answers at once and lets its background thread do it.
_MOST_AWAITED_SECTIONS = 600
_RELATING_SECONDS = 0.2
_FEW_PASSAGES = 3
_FILE_OR_HASH = re.compile(r"\w[./]\w|\wfile\b|\b[0-9a-fA-F]{7}")


def record_shown(caller: Caller, action: str, entries: list[Entry]) -> None:
    """Record in the audit log that these memories were shown in an operation's text output."""
    caller.store.audit.record(caller.actor, action, [entry.id for entry in entries])
    caller.store.audit.mention(caller.actor, (e.replaced.id for e in entries if e.replaced))


def recall(caller: Caller, query: Recall) -> Recalled:
    """The memories that answer a question, best first, within `budget` tokens.

    `passages` has episodes and passages of conversations: if no memory answers, or when asked for.
    """
    text = checked_text(query.query, "query", MAX_QUERY_BYTES)
    clue = query.clue and query.clue.strip() and checked_text(query.clue, "clue", MAX_QUERY_BYTES)
    if not 1 <= query.limit <= MAX_LIMIT or query.budget < MIN_BUDGET:
        raise CarnetError(
            "invalid",
            f"The limit must be from 1 to {MAX_LIMIT}, and the budget at least {MIN_BUDGET}.",
        )
    filter, store = Filter.of(query.since, query.until, query.tag, query.source), caller.store
    if query.conversations and query.history:
        raise CarnetError("invalid", "Conversations have no history of corrections to include.")
    if query.conversations and clue:
        text = f"{text} {clue}"
    asked = parse_question(text, local_now, is_filtered=bool(filter))
    if not (asked.subject or query.conversations) and (clue or query.history or query.as_of):
        raise CarnetError(
            "invalid",
            "A clue, history or as_of needs a question with a subject. Say what it is about.",
        )
    embedder = store.embedder()
    notes = [] if embedder else [f"Keywords only. {store.loader.absence}"]
    if query.conversations:
        reply = Recalled(status="none", results=[], omitted=0, notes=notes)
    else:
        notes = catch_up(store, CATCH_UP_SECONDS) if embedder else notes
        if store.unread:
            building = counted(store.unread, "file")
            notes = [f"Incomplete: the index is still building ({building} to go)."]
        store.relate(_RELATING_SECONDS)
        # Before the search, since until then this core only waits for the question's vector.
        notices = store.notices()
        with store.database.snapshot():
            reply = (
                _answer(caller, query, asked, filter, clue)
                if asked.subject
                else _recap(caller, query, asked, filter)
            )
        is_weak = all("weak" in entry.flags for entry in reply.results)
        notes += advice_on_question(store, text) if is_weak else []
        reply.notes.extend([*notes, *notices])
    if asked.span and not asked.subject:
        reply.notes.append(f"This is from {asked.span}, in the user's time zone.")
    return _with_passages(caller, query, asked, filter, reply)


def _answer(
    caller: Caller, query: Recall, asked: ParsedQuestion, filter: Filter, clue: str | None
) -> Recalled:
    as_of = _end_of(query.as_of) if query.as_of else None
    results, is_ambiguous = rank(caller, query, asked, filter, clue, as_of)
    entries = [_entry(caller, result) for result in results[: query.limit]]
    return Recalled(
        status="ambiguous" if is_ambiguous else "ok" if results else "none",
        # Later doubts about a memory do not apply at the `as_of` time.
        results=[replace(entry, questioned_by=[]) for entry in entries] if as_of else entries,
        omitted=len(results) - len(entries),
    )


def _recap(caller: Caller, query: Recall, asked: ParsedQuestion, filter: Filter) -> Recalled:
    memories, total = rank_recap(caller, query, asked, filter)
    entries = [_opening(caller, memory) for memory in memories]
    omitted = max(total - len(entries), 0)
    return Recalled(status="ok" if entries else "none", results=entries, omitted=omitted)


def _with_passages(
    caller: Caller, query: Recall, asked: ParsedQuestion, filter: Filter, reply: Recalled
) -> Recalled:
    """Add conversation passages to the reply where wanted, and fit it into the budget."""
    store, is_for_memories = caller.store, query.type or filter.tag
    if query.conversations and (is_for_memories or not store.is_local):
        why = (
            "have no type or tag" if is_for_memories else "stay on the machine where they were held"
        )
        raise CarnetError("invalid", f"Conversations {why}.")
    is_answered = asked.subject and any(
        "weak" not in entry.flags and asked.span.holds(time_of(entry.date))
        for entry in reply.results
    )
    is_kept = store.config.conversations.follow or store.archive.path.exists()
    # A memory that names a file or a commit does not say what was done to it.
    only_named = bool(is_answered) and not query.conversations
    is_needless = is_for_memories or (only_named and not _FILE_OR_HASH.search(asked.subject))
    if not query.conversations and (is_needless or not (is_kept and store.is_local)):
        return fit(reply, query.budget)
    # Imported late: most recalls need no passages, and the import slows a command's start.
    from carnet.memory.passages import find_passages

    if query.as_of:
        filter = filter.during(Span(end=_end_of(query.as_of)))
    limit = (
        query.limit if query.conversations or not asked.subject else min(query.limit, _FEW_PASSAGES)
    )
    try:
        found, notes = find_passages(
            caller,
            asked,
            filter,
            limit,
            query.budget // (2 if reply.results else 1),
            all_projects=query.all_projects,
            unasked=not query.conversations,
            only_named=only_named,
        )
    except CarnetError as error:
        if query.conversations:
            raise
        found, notes = [], [error.message]
    status = "ok" if found and query.conversations else reply.status
    return fit_with_passages(
        replace(reply, status=status, notes=reply.notes + notes), found, query.budget
    )


def _opening(caller: Caller, memory: Memory) -> Entry:
    text = next((section.text for section in split_sections(memory.content)), "")
    return replace(flagged(caller, memory), text=text, partial=text != memory.content)


def catch_up(store: Store, seconds: float) -> list[str]:
    """Embed the index's unembedded sections for up to `seconds`. Return a note if any are left."""
    waiting = backlog(store.database)
    if waiting and not store.unread and not (store.has_upkeep and waiting > _MOST_AWAITED_SECTIONS):
        waiting = store.embed_backlog(seconds)
    if not waiting:
        return []
    store.on_change()
    return [
        f"Incomplete: the index is still building, and {counted(waiting, 'section')} can be found "
        "by keywords only. `carnet reindex` finishes it."
    ]


def _entry(caller: Caller, result: Result) -> Entry:
    memory, hit = result.memory, result.hit
    entry = flagged(caller, memory)
    matched = (hit.memory.id, hit.memory.content) == (memory.id, memory.content)
    text = hit.text if matched else split_sections(memory.content)[0].text
    weak = ["weak"] if hit.match.strength == "weak" else []
    return replace(
        entry,
        text=text,
        section=hit.heading or None if matched else None,
        partial=text != memory.content,
        flags=[*entry.flags, *result.flags, *weak],
        replaced=mention(result.replaced, 100) if result.replaced else None,
    )


def _end_of(when: str | date | datetime) -> datetime:
    """Parse a time, taking a bare date as the end of that day."""
    moment = parse_time(when)
    is_day = ":" not in str(when) and not (moment.hour or moment.minute)
    return moment + timedelta(days=1, microseconds=-1) if is_day and moment.year < 9999 else moment
