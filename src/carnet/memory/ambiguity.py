"""Noticing that a name in the question belongs to several people or things, and choosing one."""

import re
from dataclasses import dataclass, field

from carnet.store.index.embedder import Embedder
from carnet.store.index.search import Hit, similarity_of
from carnet.text.correction_odds import LONGEST, analyse
from carnet.text.plain import folded
from carnet.text.terms import STOP_WORDS, query_terms, terms

_MOST_COMPARED = 20
_MOST_WORDS = 24
# A score lead this large means that the question's other words settle who is meant.
_DECISIVE_LEAD = 0.6
_DECISIVE_CLUE = 0.04
_ALIKE_DESCRIPTIONS = 0.4

_SURNAME = re.compile(r" (?:(?:van|von|de|der|da|di|del|al) ){0,2}([^\W\d_][\w-]+)")
_GIVEN_NAME = re.compile(r"([^\W\d_][\w-]+) ")
_SUBJECT_ENDS = re.compile(r",| (?:from|[a-z]+s)\b")
_DESCRIPTION = re.compile(
    r"(?:(?:,|:| \(| [-–—]) ?(?:the|our|my|an?|who|which)| from| \((?=[a-z])"
    r"|(?P<defined> is (?:also )?(?:the|our|my|(?P<loosely>an?))))\b ?(?P<words>[^,.;()]+)"
    r"| (?P<sort>project|service|team|room|office|campaign|cluster|app|bot)\b"
)


@dataclass
class Referent:
    """One of the people or things that share a name, with the memories about them."""

    other_name: str = ""
    description: str = ""
    is_loose: bool = False
    """Whether the description is indefinite: "a cyclist" may also be "the test lead"."""
    hits: list[Hit] = field(default_factory=list)


def find_referents(question: str, hits: list[Hit], embedder: Embedder | None) -> list[Referent]:
    """Return the people or things that an ambiguous name in the question may mean, if any."""
    top = [hit for hit in hits[:_MOST_COMPARED] if hit.memory.state == "current"]
    if len(top) < 2:
        return []
    words = dict.fromkeys(re.findall(r"[^\W\d_][\w-]+", question.lower())[:_MOST_WORDS])
    if found := _told_apart(question, top):
        return _allowed_by_meaning(question, found)
    for word in words:
        if word in STOP_WORDS or not any(_around_name(word, hit) for hit in top[:2]):
            continue
        found = _referents_of(word, top, embedder)
        if len(found) > 1 and (allowed := _allowed_by_question(question, found, top[0])):
            return allowed
    return []


def _told_apart(question: str, top: list[Hit]) -> list[Referent]:
    """Return the meanings of a name in the question, if the curator has told several apart."""
    asked, found = set(terms(question)), dict[str, dict[str, Referent]]()
    for hit in top:
        for name, _, means in (own.partition(":") for own in hit.memory.values("names")):
            if (own := terms(name)) and asked.issuperset(own):
                meanings = found.setdefault(folded(name), {})
                meanings.setdefault(folded(means), Referent("", means.strip())).hits.append(hit)
    shared = (list(meanings.values()) for meanings in found.values() if len(meanings) > 1)
    best = [hit.memory.id for hit in top[:2]]
    return next((own for own in shared if own[0].hits[0].memory.id in best), [])


def _allowed_by_meaning(question: str, found: list[Referent]) -> list[Referent]:
    """Return all the meanings of a name, or none if the rest of the question picks one."""
    asked = set(query_terms(question))

    def is_picked(referent: Referent) -> bool:
        own = (asked & _terms(referent)) - _terms_of_rest(referent, found)
        # One word, such as "cost", is in one meaning's memories by chance.
        return len(own) > 1 or not own.isdisjoint(terms(referent.description))

    return [] if sum(map(is_picked, found)) == 1 else found


def _terms_of_rest(referent: Referent, found: list[Referent]) -> set[str]:
    return {term for own in found if own is not referent for term in _terms(own)}


def choose_referent(clue: str, found: list[Referent], embedder: Embedder | None) -> Referent | None:
    """Pick the meaning of an ambiguous name that best matches the user's clue. None on a tie."""
    wanted = set(query_terms(clue))
    asked = embedder.embed_query(clue) if embedder else None

    def fit(referent: Referent) -> float:
        keywords = len(wanted & _terms(referent)) / (len(wanted) or 1)
        if not embedder or asked is None:
            return keywords
        # The shared name dominates each memory's vector, so compare the description alone too.
        whole = max(similarity_of(asked, hit.vector) or 0 for hit in referent.hits)
        if not all(other.description for other in found):
            return keywords + 2 * whole
        return (
            keywords + whole + (similarity_of(asked, *embedder.embed([referent.description])) or 0)
        )

    fits = [fit(referent) for referent in found]
    best, second, *_ = sorted(fits, reverse=True)
    return found[fits.index(best)] if best - second >= _DECISIVE_CLUE else None


def _around_name(word: str, hit: Hit) -> tuple[str, str] | None:
    """Return the text before and after `word` in a hit's memory, if it is used as a name."""
    text = hit.memory.content[:LONGEST]
    if word not in text.lower():
        return None
    for match in re.finditer(r"[^\W\d_][\w-]+", text):
        if match[0].lower() == word and (not match[0].islower() or not match.start()):
            return text[: match.start()], text[match.end() :]
    return None


def _referents_of(word: str, top: list[Hit], embedder: Embedder | None) -> list[Referent]:
    named = [(hit, around) for hit in top if (around := _around_name(word, hit))]
    described = [(hit, _introduced(*around)) for hit, around in named]
    introduced = [(hit, referent) for hit, referent in described if referent]
    # A name that mostly stands alone needs no introduction: everyone knows who is meant.
    if len(introduced) < 2 or 3 * len(introduced) < len(named) + 1:
        return []
    found: list[Referent] = []
    for hit, referent in introduced:
        reports_change = analyse(hit.memory.content[:LONGEST]).reports_change
        known = next((b for b in found if _may_be_one(b, referent, reports_change, embedder)), None)
        if known:
            known.other_name = known.other_name or referent.other_name
        else:
            found.append(referent)
        (known or referent).hits.append(hit)
    return found


def _introduced(before: str, after: str) -> Referent | None:
    """Return the person or thing that a name refers to, from the text before and after it.

    Return None if that text gives neither a second name nor a description.
    """
    other_name = ""
    if (surname := _SURNAME.match(after)) and surname[1].istitle():
        other_name, after = surname[1], after[surname.end() :]
    elif (given := _GIVEN_NAME.fullmatch(before)) and _SUBJECT_ENDS.match(after):
        other_name = "" if given[1].lower() in STOP_WORDS else given[1]
    # Further into a sentence, what follows a name seldom describes it.
    said = _DESCRIPTION.match(after) if len(before.split()) <= 2 else None
    if not said:
        return Referent(other_name) if other_name else None
    return Referent(other_name, said["words"] or said["sort"], bool(said["loosely"]))


def _may_be_one(
    one: Referent, other: Referent, reports_change: bool, embedder: Embedder | None
) -> bool:
    if one.other_name and other.other_name:
        return one.other_name == other.other_name
    if not (one.description and other.description) or one.is_loose != other.is_loose:
        return True
    if reports_change or any(
        analyse(hit.memory.content[:LONGEST]).reports_change for hit in one.hits
    ):
        return True
    if analyse(one.description).keywords & analyse(other.description).keywords:
        return True
    if not embedder:
        return one.is_loose
    first, second = embedder.embed([one.description, other.description])
    return (similarity_of(first, second) or 0) >= _ALIKE_DESCRIPTIONS / (1 + one.is_loose)


def _allowed_by_question(question: str, found: list[Referent], best: Hit) -> list[Referent]:
    """Return the meanings of an ambiguous name that fit the rest of the question.

    Return an empty list if fewer than two fit, since the name is then not ambiguous.
    """
    asked = set(query_terms(question))
    counts = [len(asked & _terms(referent)) for referent in found]
    if len(asked & set(terms(best.memory.content[:LONGEST]))) > max(counts):
        return []
    allowed = [
        referent
        for referent, count in zip(found, counts, strict=True)
        if count == max(counts) and best.match.score - referent.hits[0].match.score < _DECISIVE_LEAD
    ]
    return allowed if len(allowed) > 1 else []


def _terms(referent: Referent) -> set[str]:
    texts = [referent.description, *(hit.memory.content[:LONGEST] for hit in referent.hits)]
    return {term for text in texts for term in terms(text)}
