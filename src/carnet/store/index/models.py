"""The embedding models that Carnet was measured with, and what each needs."""

from typing import NamedTuple

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
SMALL_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NICKNAMES = {"default": DEFAULT_MODEL, "small": SMALL_MODEL, "multilingual": MULTILINGUAL_MODEL}


class ModelTraits(NamedTuple):
    """What differs between embedding models: thresholds, prefixes and languages."""

    strong: float = 0.29
    weak: float = 0.23
    """The least similarity for a `strong` and a `weak` match, in an index of 100 sections."""
    query_prefix: str = ""
    passage_prefix: str = ""
    is_multilingual: bool = False


# Keyed by part of the name, so that a mirror or a folder matches too. The first match counts.
_KNOWN = {
    "multilingual-e5": ModelTraits(0.27, 0.2, "query: ", "passage: ", is_multilingual=True),
    "e5-": ModelTraits(0.27, 0.2, "query: ", "passage: "),
    "multilingual": ModelTraits(0.31, 0.22, is_multilingual=True),
    "all-minilm-l12": ModelTraits(0.29, 0.22),
    "all-minilm-l6": ModelTraits(0.26, 0.21),
}


def traits_of(name: str) -> ModelTraits:
    return next((traits for part, traits in _KNOWN.items() if part in name.lower()), ModelTraits())
