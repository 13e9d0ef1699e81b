"""The `query` operation, which answers a request from memories or proposes actions for it.

It gives a stored procedure's steps or candidate actions, or a language model's answer if a model is
configured.

Similarity cannot tell a request from its opposite: "restore the backup" is very close to "make a
backup". So similarity only chooses what to show, and a procedure's steps are planned only if the
request uses the procedure's own words.
"""

import re
from collections.abc import Callable

from carnet.broker.query.evidence import (
    AvailableAction,
    Evidence,
    RecalledMemory,
    forbidden_in,
    gather_evidence,
    is_question,
    named_in,
    parameters_in,
)
from carnet.broker.query.results import ANSWER_BYTES, ANSWER_BYTES_IN_PLAN, MAX_STEPS, Queried
from carnet.memory.budget import fit
from carnet.memory.results import Recalled
from carnet.model.actions import Action
from carnet.model.results import entry_block
from carnet.projects.caller import Caller
from carnet.text.plain import BYTES_PER_TOKEN, clip
from carnet.text.terms import STOP_WORDS, name_terms, terms

_CANDIDATES = 3
_SEARCHES = 2
_QUOTED_MEMORIES = 3
_LEAD_IN = re.compile(
    r"^(?:\W*(?:please|(?:can|could|would|will) you|let'?s|help me|how|steps|procedure|to|for"
    r"|when|whenever|if|asked|i|we|you|need|want)(?![\w'-]))+",
    re.IGNORECASE,
)
_ARTICLES = re.compile(r"\b(?:an?|the|this|that|my|our)\b(?!-)", re.IGNORECASE)
_SMALL_WORDS = frozenset(terms(" ".join(STOP_WORDS) + " no not off out up down back"))
_QUOTE = re.compile(r"(?<!\w)[\"'“‘]\w")
_OWNER_OF_ID = re.compile(r"([\w-]+)/\{\w*(?:id|Id|number)\}")
_MEANS = re.compile(r"\b(?:in|with|using|via|through)\b", re.IGNORECASE)


def plan(evidence: Evidence) -> Queried:
    """Build the result of `query` without a language model.

    It has the steps of a matching stored procedure, or else memories and candidate actions.
    """
    procedure, memories = _procedure_asked_for(evidence), evidence.memories
    steps = []
    if procedure:
        steps = [
            offer.step(parameters_in(evidence.request, offer.action), procedure.entry.id)
            for offer in procedure.names
        ]
        others = (m for m in memories if not m.names and "weak" not in m.entry.flags)
        memories = [procedure, *others]
    candidates = _candidates(evidence, [] if procedure else memories[:_QUOTED_MEMORIES])
    is_task = bool(steps or candidates) and not is_question(evidence.request)
    entries = [memory.entry for memory in memories[:_QUOTED_MEMORIES]]
    room = ANSWER_BYTES_IN_PLAN if is_task else ANSWER_BYTES
    quoted = fit(Recalled(status="ok", results=entries, omitted=0), room // BYTES_PER_TOKEN).results
    cut = [f"Only the first {MAX_STEPS} steps are planned."] if steps[MAX_STEPS:] else []
    return Queried(
        status="plan" if steps else "answer" if quoted else "none",
        answer="\n".join(map(entry_block, quoted)),
        citations=[entry.id for entry in quoted],
        steps=steps[:MAX_STEPS],
        candidates=[offer.candidate() for offer in candidates],
        notes=[clip(note, 200) for note in [*cut, *evidence.notes][:3]],
    )


def _candidates(evidence: Evidence, quoted: list[RecalledMemory]) -> list[AvailableAction]:
    """The actions to suggest: the best matches, their searches, and a `quoted` procedure's.

    Only the first such procedure counts, and actions that the request forbids are left out.
    """
    closest = named_in(evidence.request, evidence.offers) or evidence.actions
    of_procedure = next((memory.names for memory in quoted if memory.names), [])
    best = closest[:_CANDIDATES]
    offers = [*best, *_searches_for(best, evidence)[:_SEARCHES], *of_procedure[:MAX_STEPS]]
    forbidden = forbidden_in(evidence.request, evidence.offers)
    return list({o.label: o for o in offers if o.label not in forbidden}.values())


def _searches_for(actions: list[AvailableAction], evidence: Evidence) -> list[AvailableAction]:
    """The searches that find the ids which these actions need, if the request gives only a name.

    "Who directed Alien?" needs a search for the film before the action that gets its credits.
    """
    if not (name_terms(evidence.request) or _QUOTE.search(evidence.request)):
        return []
    things = [
        (offer.name, term)
        for offer in actions
        for noun in _OWNER_OF_ID.findall(offer.action.path)
        for term in terms(noun)[-1:]
    ]
    return [
        offer
        for offer in evidence.offers
        if offer not in actions
        and _is_search(offer.action)
        and any((offer.name, term) in things for term in terms(_subjects_of(offer)))
    ]


def _is_search(action: Action) -> bool:
    required = {name for name, parameter in action.parameters.items() if parameter.required}
    return action.reads and "{" not in action.path and not required.isdisjoint(("q", "query"))


def _subjects_of(search: AvailableAction) -> str:
    choices = (choice for own in search.action.parameters.values() for choice in own.choices)
    return " ".join([search.words, *map(str, choices)])


def _procedure_asked_for(evidence: Evidence) -> RecalledMemory | None:
    """The stored procedure whose stated purpose matches the first words of the request, or None.

    The longest match wins. A question matches nothing, nor does a tie between different steps.
    """
    request = evidence.request
    if is_question(request):
        return None
    lengths = [
        (max((_words_in_common(request, own) for own in memory.purposes), default=0), memory)
        for memory in evidence.memories
        if memory.names
    ]
    longest = max((length for length, _ in lengths), default=0)
    fitting = [memory for length, memory in lengths if length == longest > 0]
    if not fitting or any(memory.names != fitting[0].names for memory in fitting):
        return None
    steps = {offer.label for offer in fitting[0].names}
    # "Delete the database backup" opens like "To delete a database", and names another action.
    words = set(terms(request))
    spelled_out = (
        offer
        for offer in evidence.actions[:1]
        if len(offer.words.split()) > 1 and words.issuperset(terms(offer.words))
    )
    if any(offer.label not in steps for offer in spelled_out):
        return None
    return None if steps & forbidden_in(request, evidence.offers) else fitting[0]


def _words_in_common(request: str, purpose: str) -> int:
    """The number of words in a procedure's `purpose` if the request starts with them all, else 0.

    A request may omit a closing phrase such as "in the tracker", if it has no "in" of its own.
    """
    asked, wordings = _words(request), [_words(purpose)]
    if (means := _MEANS.search(purpose)) and not set(_words(means[0])) & set(asked):
        shorter = _words(purpose[: means.start()])
        wordings += [shorter] if len(shorter) > 1 else []
    return next((len(words) for words in wordings if _opens_with(asked, words)), 0)


def _opens_with(asked: list[str], words: list[str]) -> bool:
    """Whether `asked` starts with `words`, allowing up to two extra words after the first.

    So "launch the new billing feature" starts with "launch a feature".
    """
    return asked[:1] == words[:1] and any(
        asked[start : start + len(words) - 1] == words[1:]
        for start in (1, 2, 3)
        if _SMALL_WORDS.isdisjoint(asked[1:start])
    )


def _words(text: str) -> list[str]:
    """A text's word stems, in order. Small words such as "on", "off" and "not" are kept."""
    return terms(_ARTICLES.sub(" ", _LEAD_IN.sub("", text.strip())))


def query(caller: Caller, request: str) -> Callable[[], Queried]:
    """An answer that cites memories, or a plan of `invoke` calls. It never acts."""
    evidence, model = gather_evidence(caller, request), caller.store.config.language_model
    if not model:
        return lambda: plan(evidence)
    from carnet.broker.query.generated_answer import generate_answer

    return lambda: generate_answer(model, evidence, plan(evidence))
