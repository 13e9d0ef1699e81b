"""How well a request fits actions, by the scoring that `recall` uses."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from carnet.storage.index.action_vectors import Embedded
from carnet.storage.index.scoring import Question, score
from carnet.storage.index.search import candidates_of
from carnet.storage.index.terms import query_terms, spaced_terms

if TYPE_CHECKING:
    from carnet.storage.index.embedder import Embedder

# The actions of one API share their words far more than memories do.
_KEYWORD_DISCOUNT = 0.28
_VALUE = re.compile(r"\"[^\"]*\"|“[^”]*”|(?<!\S)(?=\S*[\d@/=])\S+")


class Target(NamedTuple):
    """Two texts, since a request may say what is to be done or only with what."""

    purpose: str
    details: str


def fits(
    request: str, targets: Sequence[Target], embedder: "Embedder | None", embedded: Embedded
) -> list[float]:
    # Names, numbers and quoted words are values for parameters, and no description has them.
    request = " ".join(_VALUE.sub(" ", request).split()) or request
    embedding, wanted = embedder.embed_query(request) if embedder else None, query_terms(request)
    views = []
    for texts in zip(*targets, strict=True):
        terms = list(map(spaced_terms, texts))
        holders = Counter(term for own in terms for term in set(own.split()))
        question = Question(request, {t: holders[t] for t in wanted}, len(texts), embedding)
        vectors = (embedded.get(text, (None, None)) for text in texts)
        stored = [(own, vector, signs) for own, (vector, signs) in zip(terms, vectors, strict=True)]
        matches = zip(score(question, candidates_of(question, stored)), texts, strict=True)
        views.append(
            [m.score - _KEYWORD_DISCOUNT * m.keywords * (t in embedded) for m, t in matches]
        )
    return list(map(fmean, zip(*views, strict=True)))
