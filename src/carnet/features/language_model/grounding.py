"""Whether a model's text keeps to its sources. It catches invention, but not a twisted meaning."""

import re

from carnet.domain.ids import PATTERN
from carnet.storage.index.terms import identifier_terms, query_terms, terms


def is_grounded(text: str, sources: list[str], share: float) -> bool:
    """Whether the sources hold all of its numbers and identifiers, and a `share` of its words."""
    text, source = re.sub(rf"\[{PATTERN}\]|(?<!\S)\d[.)] ", "", text), "\n".join(sources)
    words, known = set(query_terms(text)), set(terms(source))
    specifics = {*_numbers(text), *identifier_terms(text)}
    is_close = bool(words) and len(words & known) >= share * len(words)
    return is_close and specifics <= known | _numbers(source)


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))
