"""Finding the memories, callable actions and parameter values for a `query` request."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from carnet.broker.query.results import Candidate, Step
from carnet.errors import CarnetError
from carnet.memory.recall import MAX_QUERY_BYTES, recall, record_shown
from carnet.memory.requests import Recall
from carnet.model.actions import Action, Parameter, info_of
from carnet.model.capability import read_capability
from carnet.model.layout import PERSONAL
from carnet.model.memory import title_of
from carnet.model.results import Entry
from carnet.projects.caller import Caller
from carnet.store.consent import is_held
from carnet.store.index import action_vectors, scoring
from carnet.store.index.action_vectors import Embedded
from carnet.store.index.database import Database
from carnet.store.store import Store
from carnet.text.plain import checked_text, masked, one_line
from carnet.text.private import without_private
from carnet.text.terms import query_terms, spaced_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_VALUE = re.compile(r"\"[^\"]*\"|“[^”]*”|(?<!\S)(?=\S*[\d@/=])\S+")

_QUOTED = r"\"[^\"]+\"|“[^”]+”|`[^`]+`|(?<!\w)'[^']+'(?!\w)"
_ASSIGNED = re.compile(rf"(?<!\S)([\w$][\w.$-]*)=({_QUOTED}|\S+?(?=[,;.]?(?:\s|$)))")
_NUMBERED = re.compile(r"(?<!\w)#(\d+)\b")
_IDENTIFIER = re.compile(r"(?:^|_)(?:id|number|iid)$|[a-z](?:Id|Number)$")
_TEXT_PARAMETERS = ("title", "subject", "summary", "text", "message", "body", "query", "q")
_NEGATION = r"\b(?:not|no|non|except|without)\W+(?:\w+\W+)?"

_LEAST_FIT = 0.08
_NAME_WEIGHT = 0.075
_OPTIONS_WEIGHT = 0.02
_READING_WEIGHT = 0.1
_LARGE_API_ACTIONS = 10
_NAME = r"`?[\w/-]+(?:\.[\w-]+)?`?"
_FORBIDDING = re.compile(
    r"\b(?:never|(?:do|must|should)(?: not|n['\u2019]t)|avoid|instead of|rather than|without)"
    r"(?: (?:ever|use|using|call|calling|run|running|invoke|invoking|the))* "
    rf"({_NAME}(?:(?:, {_NAME}){{0,20}},? n?or {_NAME})?)",
    re.IGNORECASE,
)
_MENTION = re.compile(r"(`?)(?:([\w/-]{1,110})\.)?([\w-]+)")

_QUESTION = re.compile(
    r"(?!(?:can|could|would|will) you\b|please\b|do (?:an?|the)\b|have (?!we|i|you))"
    r"(?:(?:wh(?:at|o|om|ose|en|ere|y|ich)|how|is|are|was|were|do|does|did|has|have|should"
    r"|explain|tell me (?:about|how|why))\b|.*[?？]$)",
    re.IGNORECASE | re.DOTALL,
)
_CLAUSE_END = re.compile(
    r"[:,.](?!\w)| [-\u2013\u2014(]| (?:first )?(?:call|run|use|invoke) (?=`|\S+[._]\w)"
)
_CLAUSE_BREAK = re.compile(r"(?<=[.;!])\s|\n|,? (?:and|but|or|then) (?=if |unless |otherwise )")
_CONDITION = re.compile(
    r"\b(?:if|unless|otherwise|in case|should (?:it|that|this)|on failure)\b"
    r"|^\W*(?:to )?(?:undo|revert|roll ?back)\b",
    re.IGNORECASE,
)
_MEMORIES = 6
_PROCEDURES = 4
_BUDGET = 4000
_EMBEDDING_SECONDS = 4
_NOT_TO_FOLLOW = {"outdated", "overridden"}


class SearchTexts(NamedTuple):
    """The two texts by which a callable action is searched: what it does, and what it takes.

    There are two because a request may name the task or only its inputs.
    """

    purpose: str
    details: str


def score_actions(
    request: str, targets: Sequence[SearchTexts], embedder: "Embedder | None", embedded: Embedded
) -> list[tuple[float, bool]]:
    """Return each action's score for a request, and whether the action matches it at all."""
    # Names, numbers and quoted words are values for parameters, and no description has them.
    request = " ".join(_VALUE.sub(" ", request).split()) or request
    vector = embedder.embed_query(request) if embedder and embedder.can_read(request) else None
    wanted, views = dict.fromkeys(query_terms(request), 0), []
    for texts in zip(*targets, strict=True):
        own = [scoring.Candidate(text, spaced_terms(text), embedded.get(text)) for text in texts]
        holders = Counter(term for one in own for term in wanted.keys() & one.terms.split())
        question = scoring.Question(request, wanted | holders, len(texts), vector)
        views.append(scoring.score(question, own, scoring.FOR_ACTIONS))
    # A name in the request can take its similarity to the right action below 0, so a word will do.
    return [
        (fit := fmean(own.score for own in both), fit >= _LEAST_FIT or bool(both[0].keywords))
        for both in zip(*views, strict=True)
    ]


def parameters_in(request: str, action: Action) -> dict[str, Any]:
    """Extract values for an action's parameters from a request in plain language.

    It recognises `name=value`, quoted text, `#42` and any of a parameter's listed choices.
    """
    declared = action.parameters
    found = {name: _unquoted(value) for name, value in _ASSIGNED.findall(request)}
    rest = _ASSIGNED.sub(" ", request)
    quotes = []
    for word, quote in re.findall(rf"(?:\b(\w+):? +)?({_QUOTED})", rest):
        names = [n for n in declared if word.lower() in (n.lower(), f"{n.lower()}d")]
        if names:
            found.setdefault(names[0], _unquoted(quote))
        else:
            quotes.append(_unquoted(quote))
    rest = re.sub(_QUOTED, " ", rest)

    left = [parameter for name, parameter in declared.items() if name not in found]
    numbers, numbered = _NUMBERED.findall(rest), [p for p in left if _IDENTIFIER.search(p.name)]
    numbered = [p for p in numbered if p.required] or numbered
    # Match `issue 42` for an action whose path has `/issues/{number}`.
    for noun in re.findall(r"(\w\w+?)s?/\{", action.path)[-1:]:
        numbers = numbers or re.findall(rf"\b{noun} (\d+)(?![\w-]|[.,:]\d)", rest, re.IGNORECASE)
    if len(numbers) == len(numbered) == 1:
        found[numbered[0].name] = numbers[0]
    free = [p for p in left if p.type == "string" and not p.choices and p not in numbered]
    worded = [p for name in _TEXT_PARAMETERS for p in free if p.name == name]
    targets = sorted(worded, key=lambda p: not p.required)[:1] or [p for p in free if p.required]
    if len(quotes) == len(targets) == 1:
        found[targets[0].name] = quotes[0]
    for parameter in left:
        chosen = [choice for choice in parameter.choices if _chooses(rest, str(choice))]
        if len(chosen) == 1:
            found.setdefault(parameter.name, chosen[0])
    values = {name: coerce(p, found[name]) for name, p in declared.items() if name in found}
    return {name: value for name, value in values.items() if value is not None}


def coerce(parameter: Parameter, value: Any) -> Any:
    """Convert a value to the parameter's type, or return None if that is not possible."""
    with suppress(CarnetError):
        return None if value == "" else parameter.typed(value)
    if parameter.type == "array" and isinstance(value, str):
        # Prose lists its items without brackets.
        with suppress(CarnetError):
            return parameter.typed(f"[{value}]")
        with suppress(CarnetError):
            return parameter.typed(value.split(","))
    return None


def _chooses(request: str, choice: str) -> bool:
    word = rf"(?<![\w-]){re.escape(choice)}(?![\w-])"
    # The first word is the verb: "open a ticket" does not ask for the state `open`.
    said = re.search(word, request.strip().partition(" ")[2], re.IGNORECASE)
    return bool(said) and not re.search(_NEGATION + word, request, re.IGNORECASE)


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(_QUOTED, value) else value


@dataclass(frozen=True)
class AvailableAction:
    """An action that `query` may propose: one API endpoint, program command or MCP tool."""

    name: str
    """The capability's name, as `invoke` takes it."""
    setting: str
    """The capability's title and opening text. Empty for a large API or an MCP server."""
    action: Action
    vault: str = PERSONAL

    @property
    def label(self) -> str:
        return f"{self.name}.{self.action.name}"

    @property
    def words(self) -> str:
        """The action's name, with spaces between its words."""
        return _spaced(self.action.name)

    def target(self, common: Collection[str]) -> SearchTexts:
        """The texts to search this action by, omitting the `common` parameters of many actions."""
        action, name = self.action, self.words
        own = [p for p in action.parameters.values() if p.name not in common]
        about = one_line(action.description)
        names = _spaced(" ".join(p.name for p in own))[:200]
        said = (f"{p.description[:80]} {' '.join(map(str, p.choices[:8]))}" for p in own)
        summary = re.split(r"\n|\. ", action.description)[0][:120] or name
        return SearchTexts(
            f"{self.name}: {name}. {about[:300]} {names}",
            f"{summary}. {one_line(' '.join(said))[:400]} {self.setting}",
        )

    def prior(self, asks: bool) -> float:
        """A ranking bonus for an action with a short name and many parameters.

        If the request is a question (`asks`), read-only actions gain and the others lose.
        """
        words, options = len(self.words.split()), len(self.action.parameters)
        kind = _READING_WEIGHT * (self.action.reads - 0.5) if asks else 0
        return (
            _OPTIONS_WEIGHT * math.log1p(options) - _NAME_WEIGHT * math.log(words / 2 or 1) + kind
        )

    def candidate(self) -> Candidate:
        return Candidate(capability=self.name, action=info_of(self.action))

    def step(self, params: dict[str, Any], procedure: str | None) -> Step:
        required = (name for name, p in self.action.parameters.items() if p.required)
        return Step(
            capability=self.name,
            action=self.action.name,
            params=params,
            missing=[name for name in required if name not in params],
            procedure=procedure,
        )


def available_actions(store: Store) -> list[AvailableAction]:
    """List the actions that `query` may propose.

    These are the approved tools of MCP servers, and the actions in capability files, except files
    whose text is flagged for a person's review.
    """
    found = [
        AvailableAction(name, "", action)
        for name, upstream in store.upstreams().items()
        for action in upstream.actions.values()
    ]
    for name, file in store.capabilities().items():
        if is_held(file):
            continue
        with suppress(CarnetError, OSError):
            read = read_capability(file.vault, file.path, store.vaults[file.vault].read(file.path))
            # In a large API, the shared description does not help to tell actions apart.
            is_small = len(read.actions) < _LARGE_API_ACTIONS
            setting = one_line(f"{read.title[:100]}. {read.prose[:200]}") * is_small
            found += [
                AvailableAction(name, setting, action, file.vault)
                for action in read.actions.values()
            ]
    return found


def search_texts(offers: list[AvailableAction]) -> list[SearchTexts]:
    sizes = Counter(offer.name for offer in offers)
    takers = Counter((offer.name, name) for offer in offers for name in offer.action.parameters)
    common = defaultdict(set)
    for (capability, name), count in takers.items():
        if count >= max(_LARGE_API_ACTIONS, sizes[capability] / 10):
            common[capability].add(name)
    return [offer.target(common[offer.name]) for offer in offers]


def named_in(text: str, offers: list[AvailableAction]) -> list[AvailableAction]:
    """The actions that a text names, in order, except where it names them to forbid them."""
    return _mentioned(_FORBIDDING.sub(" ", text), offers)


def forbidden_in(text: str, offers: list[AvailableAction]) -> set[str]:
    """The `capability.action` labels of the actions that a text forbids, as in "never use X"."""
    names = " ".join(_FORBIDDING.findall(text))
    return {offer.label for offer in _mentioned(names, offers)} if names else set()


def _mentioned(text: str, offers: list[AvailableAction]) -> list[AvailableAction]:
    by_action = defaultdict(list)
    for offer in offers:
        by_action[offer.action.name.lower()].append(offer)
    words = set(re.findall(r"[\w/-]+", text.lower()))
    found: dict[str, AvailableAction] = {}
    for tick, capability, name in _MENTION.findall(text):
        fitting = by_action.get(name.lower(), [])
        if capability:
            fitting = [offer for offer in fitting if offer.name == capability.lower()]
        elif not tick and _spaced(name) == name:
            # An action called `send` is not meant by every sentence that has the word.
            continue
        elif len(fitting) > 1:
            fitting = [offer for offer in fitting if offer.name in words]
        if len(fitting) == 1:
            found.setdefault(fitting[0].label, fitting[0])
    return list(found.values())


def _spaced(name: str) -> str:
    return re.sub(r"[_/-]|(?<=[a-z])(?=[A-Z])", " ", name)


@dataclass(frozen=True)
class RecalledMemory:
    """A memory that was recalled for a request."""

    entry: Entry
    names: list[AvailableAction] = field(default_factory=list)
    """The actions that the memory names, if it is a procedure and not outdated or overridden."""
    purposes: list[str] = field(default_factory=list)
    """Texts that say what the procedure is for: its opening clause, title and `find_by` phrases."""


@dataclass(frozen=True)
class Evidence:
    """The memories and actions found for a `query` request. Using them needs no open store."""

    request: str
    memories: list[RecalledMemory]
    actions: list[AvailableAction]
    """The matching actions that the request does not forbid, best first."""
    offers: list[AvailableAction]
    """All the actions, best first."""
    notes: list[str]


def gather_evidence(caller: Caller, request: str) -> Evidence:
    """Recall memories and rank callable actions for a request, omitting actions that it forbids."""
    given = checked_text(without_private(request), "request", MAX_QUERY_BYTES)
    request = masked(given)
    recalled = recall(caller, Recall(query=request, limit=_MEMORIES, budget=_BUDGET))
    entries, notes = recalled.results, list(recalled.notes)
    if request != given:
        notes.insert(0, "The request holds what looks like a secret, and was read only up to it.")
    if recalled.status == "ambiguous":
        notes.insert(0, "Several things fit that name. Say which one you mean.")
    if offers := available_actions(caller.store):
        asked = Recall(query=request, limit=_PROCEDURES, budget=_BUDGET, type="procedure")
        known = {entry.id for entry in entries}
        entries = entries + [e for e in recall(caller, asked).results if e.id not in known]
    record_shown(caller, "query", entries)

    memories = [_recalled_memory(caller, entry, offers) for entry in entries]
    targets = search_texts(offers)
    embedded: Embedded = {}
    if embedder := caller.store.embedder():
        index, paired = caller.store.database, list(zip(offers, targets, strict=True))
        for part in index.parts:
            of_part = [target for offer, target in paired if index.part(offer.vault) is part]
            embedded |= _embedded(part, embedder, request, of_part)
        if left := sum(not embedded.keys() >= set(target) for target in targets):
            caller.store.on_change()
            notes.append(
                f"{left:,} new actions were matched by keyword only. `carnet reindex` embeds them."
            )
    found, asks = score_actions(request, targets, embedder, embedded), is_question(request)
    forbidden = forbidden_in(request, offers)
    ranked = sorted(zip(offers, found, strict=True), key=lambda o: -o[1][0] - o[0].prior(asks))
    actions = [offer for offer, (_, matches) in ranked if matches and offer.label not in forbidden]
    return Evidence(request, memories, actions, [offer for offer, _ in ranked], notes)


def is_question(request: str) -> bool:
    return bool(_QUESTION.match(request))


def _embedded(
    index: Database, embedder: "Embedder", request: str, targets: list[SearchTexts]
) -> Embedded:
    """Return the embeddings of the actions' search texts, computing missing ones for a few seconds.

    Each takes milliseconds, so the actions that best match the request's keywords go first.
    """
    known = action_vectors.keep_only(index, {text for own in targets for text in own})
    if not (new := [target for target in targets if not known.keys() >= set(target)]):
        return known
    ranked = sorted(zip(score_actions(request, new, None, {}), new, strict=True), reverse=True)
    texts = dict.fromkeys(text for _, target in ranked for text in target if text not in known)
    return known | action_vectors.embed(index, embedder, texts, _EMBEDDING_SECONDS)


def _recalled_memory(caller: Caller, entry: Entry, offers: list[AvailableAction]) -> RecalledMemory:
    if entry.type != "procedure" or _NOT_TO_FOLLOW & set(entry.flags):
        return RecalledMemory(entry)
    memory = caller.find(entry.id)
    openings = [_CLAUSE_END.split(text)[0] for text in (memory.title, title_of(memory.content))]
    # A rollback, or anything else that is done only in some cases, is for the caller to decide.
    purpose, *rest = _CLAUSE_BREAK.split(memory.content)
    always = [purpose, *(part for part in rest if not _CONDITION.search(part))]
    return RecalledMemory(entry, named_in("\n".join(always), offers), [*openings, *memory.find_by])
