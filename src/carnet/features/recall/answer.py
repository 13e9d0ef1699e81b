"""`recall`, from the question to the reply."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from carnet.domain.dates import parse_time
from carnet.domain.replies.parts import DEFAULT_BUDGET, counted
from carnet.domain.results import Entry, Recalled
from carnet.domain.sections import split_sections
from carnet.domain.text import checked_text
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller, mention
from carnet.features.recall.ambiguity import bearers, choose, narrowed
from carnet.features.recall.budget import fit
from carnet.features.recall.earlier_wordings import Wordings
from carnet.features.recall.precedence import apply_precedence, flagged
from carnet.features.recall.resolve import Finding, follow_corrections
from carnet.features.recall.suspects import NEAR_THE_TOP, flag_suspects
from carnet.storage.index.files import Visibility
from carnet.storage.index.scoring import Match
from carnet.storage.index.search import Hit
from carnet.storage.index.sections import backlog
from carnet.storage.store import Store

if TYPE_CHECKING:
    from carnet.storage.index.embedder import Embedder

MAX_QUERY_BYTES = 8 * 1024
MAX_LIMIT = 1000
MIN_BUDGET = 15
CATCH_UP_SECONDS = 5.0
"""How long a question waits for sections to be embedded."""

# With more than this to embed, a server answers at once and lets its background thread do it.
_WORTH_WAITING = 600
_OWN_MODULE = 1.5
_BY_EARLIER_WORDS = Match(0.0, "strong", 0.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Query:
    query: str
    limit: int = 10
    budget: int = DEFAULT_BUDGET
    type: str | None = None
    all_projects: bool = False
    history: bool = False
    as_of: str | date | datetime | None = None
    clue: str | None = None


def record_shown(caller: Caller, action: str, entries: list[Entry]) -> None:
    """For an operation that gives them as text."""
    caller.store.audit.record(caller.actor, action, [entry.id for entry in entries])
    caller.store.audit.mention(caller.actor, (e.replaced.id for e in entries if e.replaced))


def recall(caller: Caller, query: Query) -> Recalled:
    text = checked_text(query.query, "query", MAX_QUERY_BYTES)
    clue = query.clue and query.clue.strip() and checked_text(query.clue, "clue", MAX_QUERY_BYTES)
    if not 1 <= query.limit <= MAX_LIMIT or query.budget < MIN_BUDGET:
        raise CarnetError(
            "invalid",
            f"The limit must be from 1 to {MAX_LIMIT}, and the budget at least {MIN_BUDGET}.",
        )
    as_of = _end_of(query.as_of) if query.as_of else None
    store = caller.store
    visibility = caller.visibility(all_projects=query.all_projects, type=query.type)
    embedder = store.embedder()
    notes = (
        catch_up(store, CATCH_UP_SECONDS)
        if embedder
        else [f"Keywords only. {store.loader.absence}"]
    )
    if store.unread:
        notes = [
            f"Incomplete: the index is still building ({counted(store.unread, 'file')} to go)."
        ]

    wordings = Wordings(store)

    def find(words: str) -> tuple[list[Finding], list[Hit]]:
        past = query.history or bool(as_of)
        hits = ranked(caller, words, visibility, embedder, query.limit, past=past)
        matching = [hit for hit in hits if hit.match.strength != "none"]
        matching += _once_matching(words, wordings, visibility, matching) if past else []
        found = follow_corrections(
            caller, matching, visibility, wordings, history=query.history, as_of=as_of
        )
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
        findings = findings if as_of else apply_precedence(caller, findings, query.limit)
        if query.history and not as_of:
            findings = _with_earlier(findings, wordings, query.limit)
        results = [_entry(caller, finding) for finding in findings[: query.limit]]
    reply = Recalled(
        status="ambiguous" if candidates and not chosen else "ok" if findings else "none",
        results=results,
        omitted=max(len(findings) - query.limit, 0),
        notes=[*notes, *store.notices()],
    )
    return fit(reply, query.budget)


def ranked(
    caller: Caller,
    question: str,
    visibility: Visibility,
    embedder: "Embedder | None",
    limit: int,
    *,
    past: bool = False,
) -> list[Hit]:
    search = caller.store.search
    hits = search.rank(question, visibility, embedder, limit, past=past, at_least=NEAR_THE_TOP)
    return sorted(hits, key=lambda hit: -hit.match.score * _nearness(caller, hit))


def _nearness(caller: Caller, hit: Hit) -> float:
    """Of two that answer about as well, the one for the module being worked in comes first."""
    module = hit.memory.scope.module
    is_here = module and caller.is_at_home(hit.memory.scope) and caller.is_inside(module)
    return _OWN_MODULE if is_here and hit.match.strength == "strong" else 1.0


def catch_up(store: Store, seconds: float) -> list[str]:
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


def _once_matching(
    question: str, wordings: Wordings, visibility: Visibility, hits: list[Hit]
) -> list[Hit]:
    known = {(hit.memory.vault, hit.memory.id) for hit in hits}
    return [
        Hit(memory, "", split_sections(memory.content)[0].text, _BY_EARLIER_WORDS)
        for memory in wordings.matching(question)
        if (memory.vault, memory.id) not in known
        and memory.content
        and visibility.sees(memory)
        and (visibility.type or memory.type).casefold() == memory.type.casefold()
    ]


def _with_earlier(findings: list[Finding], wordings: Wordings, limit: int) -> list[Finding]:
    shown = []
    for position, finding in enumerate(findings):
        earlier = wordings.before(finding.memory) if position < limit else []
        shown += [finding, *(Finding(wording.memory, finding.hit) for wording in earlier)]
    return shown


def _entry(caller: Caller, finding: Finding) -> Entry:
    memory, hit = finding.memory, finding.hit
    entry = flagged(caller, memory)
    matched = (hit.memory.id, hit.memory.content) == (memory.id, memory.content)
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
