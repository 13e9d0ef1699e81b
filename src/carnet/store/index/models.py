"""The embedding models that Carnet was measured with, and what each needs."""

from typing import NamedTuple

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
SMALL_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NICKNAMES = {"default": DEFAULT_MODEL, "small": SMALL_MODEL, "multilingual": MULTILINGUAL_MODEL}


class Traits(NamedTuple):
    strong: float = 0.29
    weak: float = 0.23
    """The closeness thresholds for a strong and a weak match, in an index of 100 sections."""
    query_prefix: str = ""
    passage_prefix: str = ""
    is_multilingual: bool = False


# Keyed by part of the name, so that a mirror or a folder matches too. The first match counts.
_KNOWN = {
    "multilingual-e5": Traits(0.27, 0.2, "query: ", "passage: ", is_multilingual=True),
    "e5-": Traits(0.27, 0.2, "query: ", "passage: "),
    "multilingual": Traits(0.31, 0.22, is_multilingual=True),
    "all-minilm-l12": Traits(0.29, 0.22),
    "all-minilm-l6": Traits(0.26, 0.21),
}


def traits_of(name: str) -> Traits:
    return next((traits for part, traits in _KNOWN.items() if part in name.lower()), Traits())
