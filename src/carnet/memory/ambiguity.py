"""Noticing that a name in the question belongs to several people or things, and choosing one."""

import re
from dataclasses import dataclass, field

from carnet.memory.lineage import Finding
from carnet.store.index.embedder import Embedder
from carnet.store.index.search import cosine
from carnet.store.index.sections import quantise
from carnet.text.correction_odds import LONGEST, read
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
class Bearer:
    """One of the people or things that share a name, with the memories about them."""

    other_name: str = ""
    description: str = ""
    is_loose: bool = False
    """Whether the description is indefinite: "a cyclist" may also be "the test lead"."""
    findings: list[Finding] = field(default_factory=list)


def bearers(question: str, findings: list[Finding], embedder: Embedder | None) -> list[Bearer]:
    """Return the people or things that an ambiguous name in the question may mean, if any."""
    top = [f for f in findings[:_MOST_COMPARED] if f.memory.state == "current"]
    if len(top) < 2:
        return []
    words = dict.fromkeys(re.findall(r"[^\W\d_][\w-]+", question.lower())[:_MOST_WORDS])
    for word in words:
        if word in STOP_WORDS or not any(_naming(word, f) for f in top[:2]):
            continue
        found = _bearers_of(word, top, embedder)
        if len(found) > 1 and (fitting := _fitting(question, found, top[0])):
            return fitting
    return []


def choose(clue: str, found: list[Bearer], embedder: Embedder | None) -> Bearer | None:
    """Pick the meaning of an ambiguous name that best matches the user's clue. None on a tie."""
    wanted = set(query_terms(clue))
    asked = embedder.embed_query(clue).vector if embedder else None

    def fit(bearer: Bearer) -> float:
        keywords = len(wanted & _terms(bearer)) / (len(wanted) or 1)
        if not embedder or asked is None:
            return keywords
        # The shared name dominates each memory's vector, so compare the description alone too.
        whole = max(cosine(quantise(asked), f.hit.vector) or 0 for f in bearer.findings)
        if not all(other.description for other in found):
            return keywords + 2 * whole
        return keywords + whole + float(embedder.embed([bearer.description])[0].vector @ asked)

    fits = [fit(bearer) for bearer in found]
    best, second, *_ = sorted(fits, reverse=True)
    return found[fits.index(best)] if best - second >= _DECISIVE_CLUE else None


def narrowed(findings: list[Finding], found: list[Bearer], chosen: Bearer | None) -> list[Finding]:
    """Drop the other candidates' findings, or with none chosen, put each one's best first."""
    if not chosen:
        return [b.findings[0] for b in found] + [f for b in found for f in b.findings[1:]]
    taken = {finding.key for bearer in found for finding in bearer.findings}
    return chosen.findings + [finding for finding in findings if finding.key not in taken]


def _naming(word: str, finding: Finding) -> tuple[str, str] | None:
    """Return the text before and after the word, where a memory writes it as a name."""
    text = finding.memory.content[:LONGEST]
    if word not in text.lower():
        return None
    for match in re.finditer(r"[^\W\d_][\w-]+", text):
        if match[0].lower() == word and (not match[0].islower() or not match.start()):
            return text[: match.start()], text[match.end() :]
    return None


def _bearers_of(word: str, top: list[Finding], embedder: Embedder | None) -> list[Bearer]:
    named = [(finding, around) for finding in top if (around := _naming(word, finding))]
    told = [(finding, _bearer(*around)) for finding, around in named]
    introduced = [(finding, bearer) for finding, bearer in told if bearer]
    # A name that mostly stands alone needs no introduction: everyone knows who is meant.
    if len(introduced) < 2 or 3 * len(introduced) < len(named) + 1:
        return []
    found: list[Bearer] = []
    for finding, bearer in introduced:
        is_news = read(finding.memory.content[:LONGEST]).tells_change
        known = next((b for b in found if _may_be_one(b, bearer, is_news, embedder)), None)
        if known:
            known.other_name = known.other_name or bearer.other_name
        else:
            found.append(bearer)
        (known or bearer).findings.append(finding)
    return found


def _bearer(before: str, after: str) -> Bearer | None:
    other_name = ""
    if (surname := _SURNAME.match(after)) and surname[1].istitle():
        other_name, after = surname[1], after[surname.end() :]
    elif (given := _GIVEN_NAME.fullmatch(before)) and _SUBJECT_ENDS.match(after):
        other_name = "" if given[1].lower() in STOP_WORDS else given[1]
    # Further into a sentence, what follows a name seldom describes it.
    said = _DESCRIPTION.match(after) if len(before.split()) <= 2 else None
    if not said:
        return Bearer(other_name) if other_name else None
    return Bearer(other_name, said["words"] or said["sort"], bool(said["loosely"]))


def _may_be_one(one: Bearer, other: Bearer, is_news: bool, embedder: Embedder | None) -> bool:
    if one.other_name and other.other_name:
        return one.other_name == other.other_name
    if not (one.description and other.description) or one.is_loose != other.is_loose:
        return True
    if is_news or any(read(f.memory.content[:LONGEST]).tells_change for f in one.findings):
        return True
    if read(one.description).telling & read(other.description).telling:
        return True
    if not embedder:
        return one.is_loose
    first, second = embedder.embed([one.description, other.description])
    return float(first.vector @ second.vector) >= _ALIKE_DESCRIPTIONS / (1 + one.is_loose)


def _fitting(question: str, found: list[Bearer], best: Finding) -> list[Bearer]:
    """Return the candidates that the question's other words allow, if there are several."""
    asked = set(query_terms(question))
    held = [len(asked & _terms(bearer)) for bearer in found]
    if len(asked & set(terms(best.memory.content[:LONGEST]))) > max(held):
        return []
    fitting = [
        bearer
        for bearer, count in zip(found, held, strict=True)
        if count == max(held)
        and best.hit.match.score - bearer.findings[0].hit.match.score < _DECISIVE_LEAD
    ]
    return fitting if len(fitting) > 1 else []


def _terms(bearer: Bearer) -> set[str]:
    return {term for f in bearer.findings for term in terms(f.memory.content[:LONGEST])}
