"""How well a request fits actions and memories, all on one scale."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from carnet.features.query.synonyms import intents, topics

if TYPE_CHECKING:
    from carnet.storage.index.embedder import Embedder, Embedding

_KEYWORD_WEIGHT = 0.4
_INTENT_WEIGHT = 0.12


@dataclass(frozen=True)
class Target:
    purpose: str
    """What it does, in a few words that begin with the verb."""
    passage: str


def scores(request: str, targets: list[Target], embedder: "Embedder | None") -> list[float]:
    wanted, meant = topics(request), intents(request)
    held = [(_topics(target.purpose), _topics(target.passage)) for target in targets]
    holders = Counter(topic for purpose, passage in held for topic in purpose | passage)
    # A word that nothing holds is more likely a parameter's value than another subject.
    rarity = {
        topic: math.log((len(targets) + 10) / (holders[topic] + 0.5)) / (1 if holders[topic] else 2)
        for topic in wanted
    }
    total = sum(rarity.values()) or 1.0
    asked = embedder.embed_query(request) if embedder else None
    found = []
    for target, parts in zip(targets, held, strict=True):
        coverage = math.fsum(rarity[topic] for part in parts for topic in wanted & part) / total / 2
        if embedder and asked and asked.legibility:
            texts = (target.purpose, target.passage)
            meaning = sum(float(_embedded(embedder, t).vector @ asked.vector) for t in texts) / 2
        else:
            # What texts with these keywords typically get, so that the same bars apply.
            meaning = 0.15 + 0.4 * coverage if coverage else 0.0
        does = intents(target.purpose)
        agreement = 1 if meant & does else -1 if meant and does else 0
        found.append(meaning + _KEYWORD_WEIGHT * coverage + _INTENT_WEIGHT * agreement)
    return found


_topics = lru_cache(maxsize=8192)(topics)


@lru_cache(maxsize=2048)
def _embedded(embedder: "Embedder", text: str) -> "Embedding":
    return embedder.embed([text])[0]
