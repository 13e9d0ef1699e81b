"""`recall`, from the question to the reply."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from carnet.errors import CarnetError
from carnet.index.search import Hit
from carnet.index.sections import backlog
from carnet.model.dates import parse_time
from carnet.model.sections import split_sections
from carnet.model.text import checked_text
from carnet.project.caller import Caller, mention
from carnet.recall.ambiguity import bearers, choose, narrowed
from carnet.recall.budget import fit
from carnet.recall.precedence import apply_precedence, flagged
from carnet.recall.resolve import Finding, follow_corrections
from carnet.recall.suspects import NEAR_THE_TOP, flag_suspects
from carnet.replies import DEFAULT_BUDGET, counted
from carnet.results import Entry, Recalled
from carnet.store import Store

MAX_QUERY_BYTES = 8 * 1024
MAX_LIMIT = 1000
MIN_BUDGET = 15
CATCH_UP_SECONDS = 5.0
"""How long a question waits for the index, once for reading files and once for embedding."""

# With more than this to embed, a server answers at once and lets its background thread do it.
_WORTH_WAITING = 600


@dataclass(frozen=True, kw_only=True)
class Query:
    text: str
    limit: int = 10
    budget: int = DEFAULT_BUDGET
    type: str | None = None
    all_projects: bool = False
    history: bool = False
    as_of: str | date | datetime | None = None
    clue: str | None = None
    catch_up: float | None = None
    """Seconds to spend embedding first, when the usual would be too long."""


def recall(caller: Caller, query: Query) -> Recalled:
    reply = answer(caller, query)
    caller.store.audit.record(caller.actor, "recall", [entry.id for entry in reply.results])
    return reply


def answer(caller: Caller, query: Query) -> Recalled:
    """For a caller that shows only a part of the reply, and records that itself."""
    text = checked_text(query.text, "query", MAX_QUERY_BYTES)
    clue = query.clue and query.clue.strip() and checked_text(query.clue, "clue", MAX_QUERY_BYTES)
    if not 1 <= query.limit <= MAX_LIMIT or query.budget < MIN_BUDGET:
        raise CarnetError(
            "invalid",
            f"The limit must be from 1 to {MAX_LIMIT}, and the budget at least {MIN_BUDGET}.",
        )
    as_of = _end_of(query.as_of) if query.as_of else None
    store = caller.store
    sight = caller.sight(all_projects=query.all_projects, type=query.type)
    embedder = store.embedder()
    notes = (
        _catch_up(store, query.catch_up or CATCH_UP_SECONDS)
        if embedder
        else [f"Keywords only. {store.model.absence}"]
    )
    if store.unread:
        notes = [
            f"Incomplete: the index is still building ({counted(store.unread, 'file')} to go)."
        ]

    def find(words: str) -> tuple[list[Finding], list[Hit]]:
        past = query.history or bool(as_of)
        hits = store.search.rank(
            words, sight, embedder, query.limit, past=past, at_least=NEAR_THE_TOP
        )
        matching = [hit for hit in hits if hit.match.strength != "none"]
        found = follow_corrections(caller, matching, sight, history=query.history, as_of=as_of)
        return found, [hit for hit in hits if hit.match.strength == "none" and not as_of]

    with store.database.snapshot():
        findings, dropped = find(text)
        candidates = bearers(text, findings, embedder)
        chosen = choose(clue, candidates, embedder) if clue and candidates else None
        if candidates:
            findings, dropped = narrowed(findings, candidates, chosen), []
        elif clue:
            findings, dropped = find(f"{text} {clue}")
        findings = flag_suspects(caller, text, findings, dropped)
        findings = findings if as_of else apply_precedence(caller, findings)
        results = [_entry(caller, finding) for finding in findings[: query.limit]]
    reply = Recalled(
        status="ambiguous" if candidates and not chosen else "ok" if findings else "none",
        results=results,
        omitted=max(len(findings) - query.limit, 0),
        notes=[*notes, *store.notices()],
    )
    return fit(reply, query.budget)


def _catch_up(store: Store, seconds: float) -> list[str]:
    waiting = backlog(store.database)
    if waiting and not store.unread and not (store.has_upkeep and waiting > _WORTH_WAITING):
        waiting = store.embed_backlog(seconds)
    if not waiting:
        return []
    store.on_change()
    return [
        f"Incomplete: the index is still building, and {counted(waiting, 'section')} can be found "
        "by keywords only. `carnet reindex` finishes it."
    ]


def _entry(caller: Caller, finding: Finding) -> Entry:
    memory, hit = finding.memory, finding.hit
    entry = flagged(caller, memory)
    matched = hit.memory.id == memory.id
    text = hit.text if matched else split_sections(memory.content)[0].text
    weak = ["weak"] if hit.match.strength == "weak" else []
    return replace(
        entry,
        text=text,
        section=hit.heading or None if matched else None,
        partial=text != memory.content,
        flags=[*entry.flags, *finding.flags, *weak],
        replaced=mention(finding.replaced, 100) if finding.replaced else None,
    )


def _end_of(when: str | date | datetime) -> datetime:
    """A day with no time stands for all of that day."""
    moment = parse_time(when)
    is_day = ":" not in str(when) and not (moment.hour or moment.minute)
    return moment + timedelta(days=1, microseconds=-1) if is_day and moment.year < 9999 else moment
