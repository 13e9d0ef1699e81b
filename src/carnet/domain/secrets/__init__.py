"""Finding credentials in text, so that they are refused before anything is stored.

New text is held to all the rules. What may be in a vault already (`stored`) is held only to those
that every version applies, so that an upgrade hides nothing and stops no sync.

Every repeat in a pattern is bounded or can start only once in a run of characters, which keeps
the search linear.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge

from carnet.domain.secrets.rules import RULES, Rule
from carnet.domain.secrets.shapes import KEY_CLUES, PASSWORD_CLUES, SHAPES
from carnet.domain.secrets.tables import table_secrets
from carnet.domain.secrets.values import compiled, is_placeholder
from carnet.errors import CarnetError

INVISIBLE = "[\xad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]+"


@dataclass(frozen=True)
class Secret:
    kind: str
    start: int
    end: int


def find_secrets(text: str, *, stored: bool = False) -> Iterator[Secret]:
    """In order, none inside another. Where rules agree on the place, the more specific names it."""
    visible = text if text.isascii() else re.sub(INVISIBLE, "", text)
    # The dotted capital is the one letter that grows when lowered, which would shift positions.
    lowered = visible.replace("İ", "i").lower()
    found = []
    for rule in RULES if stored else RULES + SHAPES:
        searched = visible if rule.cased else lowered
        for clue in rule.clues:
            if clue in searched:
                found.append(_matches(rule, searched, visible))
                break
    if not stored and any(clue in lowered for clue in PASSWORD_CLUES + KEY_CLUES):
        found.append(Secret(*cell) for cell in table_secrets(visible))
    places, shifts = _hidden(text) if len(visible) < len(text) else ([], [0])
    reached = 0
    for secret in merge(*found, key=lambda secret: secret.start):
        if secret.end > reached and not is_placeholder(visible, secret.start, secret.end):
            start, reached = max(secret.start, reached), secret.end
            yield Secret(
                secret.kind,
                start + shifts[bisect_right(places, start)],
                reached + shifts[bisect_right(places, reached - 1)],
            )


def find_secret(text: str, *, stored: bool = False) -> Secret | None:
    return next(find_secrets(text, stored=stored), None)


def refuse_secret(text: str, where: str = "text", *, stored: bool = False, was: str = "") -> None:
    """`was` is the stored text that this one replaces. An edit answers only for what it adds."""
    kept = {was[secret.start : secret.end] for secret in find_secrets(was)} if was else set()
    for secret in find_secrets(text, stored=stored):
        if text[secret.start : secret.end] not in kept:
            raise CarnetError(
                "secret",
                f"The {where} holds {described(secret, text)}. "
                "Store where the secret lives, not its value, and rotate it if it has leaked.",
            )


def described(secret: Secret, text: str) -> str:
    """Its kind and place, never its value."""
    line = text.count("\n", 0, secret.start) + 1
    column = secret.start - text.rfind("\n", 0, secret.start)
    return f"what looks like {secret.kind} at line {line}, column {column}"


def _matches(rule: Rule, searched: str, text: str) -> Iterator[Secret]:
    pattern = compiled(rule.pattern)
    for match in pattern.finditer(searched):
        start, end = match.span(pattern.groupindex.get("value", 0))
        if rule.accepts(text[start:end], match):
            yield Secret(rule.kind, start, end)


def _hidden(text: str) -> tuple[list[int], list[int]]:
    """Where invisible characters were taken out, and how many had been before each such place."""
    places, shifts = [], [0]
    for hidden in re.finditer(INVISIBLE, text):
        places.append(hidden.start() - shifts[-1])
        shifts.append(shifts[-1] + len(hidden[0]))
    return places, shifts
