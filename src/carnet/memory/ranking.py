"""The order of `recall`'s results. `rank` lists the steps, which are defined in that order.

The index scores each memory's match with the question. Every change to that order, and every
memory that is added beside another, is here. The reply's budget then cuts from the end.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from carnet.memory.ambiguity import Referent, choose_referent, find_referents
from carnet.memory.filters import Filter, ParsedQuestion
from carnet.memory.lineage import Wordings, latest, valid_at
from carnet.memory.precedence import exceptions, rivals, winners
from carnet.memory.related import (
    corrections_of,
    likely_corrections,
    may_follow,
    possible_replacements,
)
from carnet.memory.requests import Recall
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.switch import off_projects
from carnet.store.index.embedder import Embedder
from carnet.store.index.files import Visibility
from carnet.store.index.scoring import Match
from carnet.store.index.search import Hit, similarity_of
from carnet.text.correction_odds import LONGEST, analyse, overlap
from carnet.text.dates import named_periods
from carnet.text.ids import PATTERN, is_id, typed_id
from carnet.text.sections import split_sections
from carnet.text.terms import query_terms, spaced_terms

_OWN_PLACE_BOOST = 1.5
# The share of the best score that a strong match needs when the caller's project is unknown. With
# benchmarks/fleet_facts.txt spread over three projects and the global scope, 0.8 cut the strong
# results that were not the answer from 56 to 31, and those that were from 37 to 33.
_CLOSE_TO_BEST = 0.8
_ID = re.compile(rf"\b{PATTERN}\b")
_EXACT_MATCH = Match(0.0, "strong", 0.0, 1.0)
# Only this many top results have their likely corrections and their conflicts looked up.
_MOST_CHECKED = 10
# Among this many top results, a newer memory moves ahead of an older one on the same subject.
_MOST_REORDERED = 5
# The share of the older memory's score that the newer one needs in order to move ahead.
_NEARLY_AS_GOOD = 0.55
# The share of words that a correction needs to go before a memory that the question quotes.
_SAME_SENTENCE = 0.5
# Two memories are on one subject if their similarity is very high, or high and they share words.
_VERY_ALIKE, _ALIKE, _SHARED_WORDS = 0.64, 0.42, 0.3

_Key = tuple[str, str]
_Admits = Callable[[Memory], bool]


@dataclass
class Result:
    """A memory in the list of results."""

    memory: Memory
    hit: Hit
    """The search hit: on this memory, or on another that led to it."""
    flags: list[str] = field(default_factory=list)
    replaced: Memory | None = None
    """The outdated memory that matched the question, if this one is shown in its place."""

    @property
    def key(self) -> _Key:
        return _key(self.memory)


def rank(
    caller: Caller,
    query: Recall,
    question: ParsedQuestion,
    filter: Filter,
    clue: str | None,
    as_of: datetime | None,
) -> tuple[list[Result], bool]:
    """Return a question's results in their final order, and whether a name in it is ambiguous."""
    visibility = _searched(caller, query)
    if named := _with_id(caller, question.text.strip("`?. ")):
        # Whoever gives nothing but an id means that memory, in whichever project it is.
        everywhere = caller.visibility(all_projects=True, type=query.type)
        visibility = visibility if caller.origin.only_project else everywhere
    embedder, wordings, limit = caller.store.embedder(), Wordings(caller.store), query.limit
    among, past = filter.numbers(caller), query.history or bool(as_of)

    def search(text: str) -> list[Result]:
        # 1. Sort by score. If the question names a period, its strong matches come first.
        hits = []
        if not named:
            hits = best_hits(caller, text, visibility, embedder, limit, past=past, among=among)
        if question.span:
            then = filter.during(question.span).numbers(caller)
            dated = best_hits(caller, question.subject, visibility, embedder, limit, among=then)
            hits = _strong_first(dated, hits)
        if past and not filter:
            hits += _hits_on_earlier_wordings(text, wordings, visibility, hits)
        cited = named or [m for id in _ID.findall(text.lower()) for m in _with_id(caller, id)]
        hits = _strong_first(
            _as_hits((m for m in cited if filter.test(caller)(m)), visibility), hits
        )
        # 2. Replace each outdated memory with its current version.
        return follow_corrections(
            caller, hits, visibility, wordings, history=query.history, as_of=as_of
        )

    results = search(question.text)

    # 3. If several people or things share a name, keep the one that the clue picks, or list all.
    hits = [r.hit if r.hit.memory is r.memory else replace(r.hit, memory=r.memory) for r in results]
    referents = find_referents(question.text, hits, embedder)
    chosen = choose_referent(clue, referents, embedder) if clue and referents else None
    if referents:
        results = _by_referent(results, referents, chosen)
    elif clue:
        results = search(f"{question.text} {clue}")

    # The remaining steps use today's state, so skip them for a question about the past.
    if not as_of:
        if not referents:
            passes_filter = filter.test(caller)

            def admits(memory: Memory) -> bool:
                return passes_filter(memory) and _has_type(memory, visibility)

            # 4. A likely correction that nobody marked goes before the memory that it corrects.
            results = _corrections_first(caller, question, results, admits)
            # 5. A possible replacement that awaits a decision follows the memory it may replace.
            results = _with_possible_replacements(caller, results, limit, admits)
        # 6. An overriding memory goes before the overridden one, and conflicting ones follow it.
        results = _by_precedence(caller, results, limit)
        if query.history:
            # 7. Each memory is followed by its earlier wordings.
            results = _with_earlier_wordings(results, wordings, limit)
    return results, bool(referents and not chosen)


def best_hits(
    caller: Caller,
    text: str,
    visibility: Visibility,
    embedder: Embedder | None,
    limit: int,
    *,
    past: bool = False,
    among: list[int] | None = None,
) -> list[Hit]:
    """Search, and sort the hits by score. A strong match in the caller's module counts for more.

    If the caller's project is unknown, a project that the text names counts for more instead. Most
    projects are then irrelevant, yet each has something similar, so only the best hits stay strong.
    """
    asked = f" {spaced_terms(text)} " if caller.is_unplaced else ""

    def boosted(hit: Hit) -> float:
        scope = hit.memory.scope
        if caller.is_unplaced and scope.project:
            name = spaced_terms(caller.project_of(scope.project).name.rpartition("/")[2])
            is_here = bool(name) and f" {name} " in asked
        else:
            module = scope.module if caller.is_own_project(scope) else None
            is_here = bool(module and caller.is_inside(module))
        boost = _OWN_PLACE_BOOST if is_here and hit.match.strength == "strong" else 1.0
        return hit.match.score * boost

    hits = caller.store.search.rank(text, visibility, embedder, limit, past=past, among=among)
    hits.sort(key=boosted, reverse=True)
    if not (hits and caller.is_unplaced):
        return hits
    # A memory that the question quotes scores far above 1, which says nothing against the others.
    least = _CLOSE_TO_BEST * min(boosted(hits[0]), 1)
    return [
        hit if boosted(hit) >= least else replace(hit, match=hit.match._replace(strength="weak"))
        for hit in hits
    ]


def _searched(caller: Caller, query: Recall) -> Visibility:
    """What a question searches: if its project is unknown, all that are not switched off."""
    visibility = caller.visibility(all_projects=query.all_projects, type=query.type)
    if query.all_projects or not caller.is_unplaced:
        return visibility
    off = (folder for period in off_projects(caller.store.home) for folder in period.folders)
    return replace(visibility, projects=frozenset(caller.projects.folders).difference(off))


def _strong_first(preferred: list[Hit], hits: list[Hit]) -> list[Hit]:
    first = [hit for hit in preferred if hit.match.strength == "strong"]
    listed = {hit.memory.id for hit in first}
    return first + [hit for hit in hits if hit.memory.id not in listed]


def _hits_on_earlier_wordings(
    text: str, wordings: Wordings, visibility: Visibility, hits: list[Hit]
) -> list[Hit]:
    """Find the memories, besides `hits`, that matched the question before they were edited."""
    listed = {_key(hit.memory) for hit in hits}
    return _as_hits((m for m in wordings.matching(text) if _key(m) not in listed), visibility)


def _with_id(caller: Caller, text: str) -> list[Memory]:
    """Return the current or outdated memory whose whole id the text is, if there is one."""
    id = typed_id(text)
    found = caller.store.files.with_id(id) if is_id(id) else []
    return [m for m in found if kind_of(m.path) == "memory" and m.state in ("current", "outdated")]


def _as_hits(memories: Iterable[Memory], visibility: Visibility) -> list[Hit]:
    """Make a strong hit of each memory that the caller can see."""
    return [
        Hit(memory, "", split_sections(memory.content)[0].text, _EXACT_MATCH)
        for memory in memories
        if memory.content and visibility.sees(memory) and _has_type(memory, visibility)
    ]


def follow_corrections(
    caller: Caller,
    hits: list[Hit],
    visibility: Visibility,
    wordings: Wordings,
    *,
    history: bool,
    as_of: datetime | None,
) -> list[Result]:
    """Turn search hits into results, replacing each outdated memory with its current versions.

    With `as_of`, use the versions that were valid then. With `history`, keep the outdated ones too.
    """
    files = caller.store.files
    results: dict[_Key, Result] = {}
    own_hits = {_key(hit.memory): hit for hit in hits}
    for hit in hits:
        versions = (
            valid_at(files, wordings, hit.memory, as_of) if as_of else latest(files, hit.memory)
        )
        if history and not as_of:
            versions.append(hit.memory)
        for memory in filter(visibility.sees, versions):
            key = _key(memory)
            result = results.setdefault(key, Result(memory, own_hits.get(key, hit)))
            if hit.match.strength == "strong" and result.hit.match.strength != "strong":
                result.hit = replace(result.hit, match=hit.match)
            if memory.id != hit.memory.id and not (history or as_of):
                result.replaced = result.replaced or hit.memory
    return list(results.values())


def _by_referent(
    results: list[Result], referents: list[Referent], chosen: Referent | None
) -> list[Result]:
    """Reorder the results for a name that means several people or things (its referents).

    If one is `chosen`, put its results first and drop the other referents' results. Otherwise list
    only the referents' results, starting with the best one of each.
    """
    rest = {result.key: result for result in results}
    groups = [[rest.pop(_key(hit.memory)) for hit in own.hits] for own in referents]
    if chosen:
        return [*groups[referents.index(chosen)], *rest.values()]
    return [group[0] for group in groups] + [result for group in groups for result in group[1:]]


def _corrections_first(
    caller: Caller, question: ParsedQuestion, results: list[Result], admits: _Admits
) -> list[Result]:
    """Move each likely correction ahead of the result that it corrects.

    The older memory stays first if the question asks for it. Strong evidence flags the older
    memory, and adds the newer one if the search missed it. Weak evidence only reorders two of the
    top results.
    """
    listed = {result.key: result for result in results}
    ordered: dict[_Key, Result] = {}
    visited: set[_Key] = set()
    asked = set(query_terms(question.text))
    # One batched look-up, which on a hub is much quicker than one per memory.
    top = [result.memory for result in results[:_MOST_CHECKED]]
    looked_up = dict(zip(map(_key, top), likely_corrections(caller, top), strict=True))

    def place(result: Result, position: int) -> None:
        if result.key in visited:
            return
        visited.add(result.key)
        memory = result.memory
        corrections = looked_up.get(result.key)
        if corrections is None:
            corrections = corrections_of(caller, memory) if position < _MOST_CHECKED else []
        if any(caller.same_scope(memory.scope, newer.scope) for newer in corrections):
            result = replace(result, flags=[*result.flags, "maybe-outdated"])
        corrections = list(filter(admits, corrections))
        if corrections and (
            _asks_for_older(question.text, memory, corrections[0])
            or _names_time_of_older(question, memory, corrections[0])
        ):
            ordered[result.key] = result
        for newer in corrections:
            # A correction matches the question as well as the memory that it corrects.
            own = listed.get(_key(newer))
            if not own:
                own = Result(newer, replace(result.hit, vector=None))
            elif own.hit.match.strength != "strong":
                own = Result(newer, replace(own.hit, match=result.hit.match))
            place(own, position)
        for other in results[position + 1 : _MOST_REORDERED]:
            if _is_newer_answer(caller, question, asked, other, result):
                place(other, results.index(other))
        ordered[result.key] = result

    for position, result in enumerate(results):
        place(result, position)
    return list(ordered.values())


def _is_newer_answer(
    caller: Caller, question: ParsedQuestion, asked: set[str], newer: Result, older: Result
) -> bool:
    """Whether `newer` is a later memory on `older`'s subject that fits the question as well."""
    old, new = older.memory, newer.memory
    if newer.hit.match.score < _NEARLY_AS_GOOD * older.hit.match.score:
        return False
    if max(len(old.content), len(new.content)) > LONGEST or not may_follow(caller, old, new):
        return False
    in_old, in_new = (asked.intersection(spaced_terms(m.content).split()) for m in (old, new))
    return (
        in_old <= in_new
        and _share_a_subject(older, newer)
        and not _quotes(question.text, old)
        and not _names_time_of_older(question, old, new)
    )


def _share_a_subject(one: Result, other: Result) -> bool:
    are_own_hits = all(own.hit.memory.id == own.memory.id for own in (one, other))
    likeness = similarity_of(one.hit.vector, other.hit.vector) if are_own_hits else None
    if likeness is not None and not _ALIKE <= likeness < _VERY_ALIKE:
        return likeness >= _VERY_ALIKE
    shared = overlap(analyse(one.memory.content), analyse(other.memory.content))
    return shared >= (0.5 if likeness is None else _SHARED_WORDS)


def _asks_for_older(question: str, old: Memory, correction: Memory) -> bool:
    """Whether the question asks for the `old` memory rather than its likely correction.

    It must use the old memory's words or one of its numbers, and the correction must neither report
    a change nor negate the old memory. A memory's whole text asks for it unless the correction also
    has most of its words.
    """
    older, newer = analyse(old.content), analyse(correction.content)
    is_withdrawn = newer.reports_change or older.denies != newer.denies
    asked, own = analyse(question).keywords, older.keywords - newer.keywords
    is_picked = (bool(own) and older.keywords <= asked) or any(w[:1].isdigit() for w in own & asked)
    if _quotes(question, old):
        return not is_withdrawn or overlap(older, newer) < _SAME_SENTENCE
    return is_picked and not is_withdrawn


def _names_time_of_older(question: ParsedQuestion, old: Memory, new: Memory) -> bool:
    """Whether the time that the question names fits `old`'s date better than `new`'s."""
    periods = named_periods(question.text)

    def fit(memory: Memory) -> float:
        fits = [period.fit(memory.date.isoformat()) for period in periods if memory.date]
        return max(fits, default=0) + question.span.holds(memory.date)

    return fit(old) > fit(new)


def _quotes(question: str, memory: Memory) -> bool:
    return re.findall(r"\w+", question.casefold()) == re.findall(r"\w+", memory.content.casefold())


def _with_possible_replacements(
    caller: Caller, results: list[Result], limit: int, admits: _Admits
) -> list[Result]:
    """Put after each result the memory that may replace it, unless that is listed earlier."""
    listed = {result.key: result for result in results}
    ordered: dict[_Key, Result] = {}
    for result in results:
        ordered.setdefault(result.key, result)
        is_shown = len(ordered) <= limit
        for newer in filter(
            admits, possible_replacements(caller, result.memory)[:1] if is_shown else ()
        ):
            added = Result(newer, replace(result.hit, vector=None))
            ordered.setdefault(added.key, listed.get(added.key, added))
    return list(ordered.values())


def _by_precedence(caller: Caller, results: list[Result], limit: int) -> list[Result]:
    """Put the memories that override a result before it, and those that conflict right after."""
    listed = {result.key: result for result in results}
    ordered: dict[_Key, Result] = {}
    for position, result in enumerate(results):
        memory, group = result.memory, [result.memory]
        if position < limit:
            conflicting = rivals(caller, memory) if position < _MOST_CHECKED else []
            group = [*exceptions(caller, memory), *winners(caller, memory), memory, *conflicting]
        for other in group:
            ordered.setdefault(_key(other), listed.get(_key(other)) or Result(other, result.hit))
    return list(ordered.values())


def _with_earlier_wordings(results: list[Result], wordings: Wordings, limit: int) -> list[Result]:
    shown = []
    for position, result in enumerate(results):
        earlier = wordings.before(result.memory) if position < limit else []
        shown += [result, *(Result(wording.memory, result.hit) for wording in earlier)]
    return shown


def rank_recap(
    caller: Caller, query: Recall, question: ParsedQuestion, filter: Filter
) -> tuple[list[Memory], int]:
    """List a period's memories for a question with no subject, such as "what did we do today?".

    The latest come first, or decisions if the question asks for them. Also return the total count.
    """
    files = caller.store.files
    visibility = _searched(caller, query)
    among = filter.during(question.span).numbers(caller)
    memories = files.seen(visibility, "current", query.limit, among)
    if question.wants_decisions:
        decisions = replace(visibility, type=visibility.type or "decision")
        memories = files.seen(decisions, "current", query.limit, among) + memories
    unique = list({_key(memory): memory for memory in memories}.values())
    return unique[: query.limit], files.count_seen(visibility, "current", among)


def _has_type(memory: Memory, visibility: Visibility) -> bool:
    return (visibility.type or memory.type).casefold() == memory.type.casefold()


def _key(memory: Memory) -> _Key:
    return memory.vault, memory.id
