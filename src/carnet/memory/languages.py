"""Noticing text that the embedding model cannot read well, and saying what to do about it."""

import re

from carnet.store.index.files import Visibility
from carnet.store.store import Store

_ADVICE = "`carnet embedding multilingual` finds text in 50 languages, and across them."
_ENGLISH = re.compile(
    r"\b(?:the|is|are|and|to|of|for|with|what|how|where|which|who|why|when|we|it|not|on|at|by)\b",
    re.IGNORECASE,
)
_FOREIGN_LETTER = re.compile(r"[^\W\d\x00-\x7f]|[¿¡]")
_FOREIGN_WORD = re.compile(
    r"\b(?:el|los|las|del|que|para|una|der|das|und|nicht|wird|wie|les|des|est|pour|che|het|een)\b"
)
_SAMPLE = 200
_MANY = 0.2


def advice_on_question(store: Store, question: str) -> list[str]:
    is_needed = _is_foreign(question) and _reads_english_only(store)
    return [f"The embedding model reads English. {_ADVICE}"] * is_needed


def advice_on_vault(store: Store) -> list[str]:
    newest = store.files.seen(Visibility(None, None), limit=_SAMPLE)
    foreign = sum(_is_foreign(memory.content[:600]) for memory in newest)
    is_needed = foreign > _MANY * len(newest) and _reads_english_only(store)
    return [f"Many memories are not in English. {_ADVICE}"] * is_needed


def _is_foreign(text: str) -> bool:
    signs = len(_FOREIGN_LETTER.findall(text)) + len(_FOREIGN_WORD.findall(text))
    return signs > 4 * len(_ENGLISH.findall(text)) and len(text) > 8


def _reads_english_only(store: Store) -> bool:
    embedder = store.embedder()
    return bool(embedder and not embedder.traits.is_multilingual)
