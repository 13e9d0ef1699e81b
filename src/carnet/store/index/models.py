"""The embedding models that Carnet was measured with, and what each needs."""

from typing import NamedTuple

DEFAULT_MODEL = "ibm-granite/granite-embedding-small-english-r2"
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
NICKNAMES = {"default": DEFAULT_MODEL, "small": SMALL_MODEL, "multilingual": MULTILINGUAL_MODEL}

MOST_TOKENS = 384
"""How much of a text is embedded. A section fits, and attention's cost grows with the square."""


class ModelTraits(NamedTuple):
    """What differs between embedding models: thresholds, prefixes and languages."""

    strong: float = 0.24
    """The least confidence for a `strong` match. `scoring.py` defines confidence."""
    query_prefix: str = ""
    passage_prefix: str = ""
    is_multilingual: bool = False


# Keyed by part of the name, so that a mirror or a folder matches too. The first match counts.
_KNOWN = {
    "multilingual-e5": ModelTraits(0.26, "query: ", "passage: ", is_multilingual=True),
    "e5-": ModelTraits(0.24, "query: ", "passage: "),
    "multilingual": ModelTraits(0.26, is_multilingual=True),
    "granite-embedding-small-english": ModelTraits(0.22),
}


def traits_of(name: str) -> ModelTraits:
    return next((traits for part, traits in _KNOWN.items() if part in name.lower()), ModelTraits())
