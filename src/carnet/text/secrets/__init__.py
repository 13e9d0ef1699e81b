"""Finding credentials in text, so that they are refused before anything is stored.

New text is checked against all the rules, and for values that look like keys or passwords. Text
that may be in a vault already (`stored`) gets only the basic rules, which every version applies.

Every repeat in a pattern is bounded or can start only once in a run of characters, which keeps
the search linear.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from ahocorasick_rs import AhoCorasick, Implementation

from carnet.errors import CarnetError
from carnet.text.secrets.chosen import chosen_passwords
from carnet.text.secrets.generated import generated_secrets
from carnet.text.secrets.known import Known, known_secrets
from carnet.text.secrets.rules import RULES, Rule
from carnet.text.secrets.shapes import KEY_NAME_CLUES, PASSWORD_CLUES, SHAPES, table_secrets
from carnet.text.secrets.values import compiled, is_placeholder

INVISIBLE = "[\xad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]+"
STORED = "a value from the secret store"
ADVICE = "Store where the secret lives, not its value, and rotate it if it has leaked."
_TABLE_CLUES = frozenset(PASSWORD_CLUES + KEY_NAME_CLUES)


@dataclass(frozen=True)
class Secret:
    kind: str
    start: int
    end: int


def find_secrets(text: str, *, stored: bool = False, known: Known = ()) -> Iterator[Secret]:
    """Yield a text's secrets in order, without overlaps. In a tie, the more specific rule wins."""
    visible = text if text.isascii() else re.sub(INVISIBLE, "", text)
    # The dotted capital is the one letter that grows when lowered, which would shift positions.
    lowered = visible.replace("İ", "i").lower()
    clues = _clues(lowered)
    found = [Secret(STORED, *at) for at in known_secrets(visible, known)] if known else []
    for rule in _rules_for(frozenset(clues), stored) if clues else ():
        found += _matches(rule, visible if rule.cased else lowered, visible, clues)
    if not stored:
        if not _TABLE_CLUES.isdisjoint(clues):
            found += [Secret(*cell) for cell in table_secrets(visible)]
        found += [Secret("a secret key or token", *at) for at in generated_secrets(visible)]
        found += [Secret("a password", *at) for at in chosen_passwords(visible)]
    if not found:
        return
    places, shifts = _hidden(text) if len(visible) < len(text) else ([], [0])
    reached = 0
    for secret in sorted(found, key=lambda secret: secret.start):
        if secret.end > reached and (
            secret.kind == STORED or not is_placeholder(visible, secret.start, secret.end)
        ):
            start, reached = max(secret.start, reached), secret.end
            yield Secret(
                secret.kind,
                start + shifts[bisect_right(places, start)],
                reached + shifts[bisect_right(places, reached - 1)],
            )


def find_secret(text: str, *, stored: bool = False, known: Known = ()) -> Secret | None:
    return next(find_secrets(text, stored=stored, known=known), None)


def refuse_secret(text: str, where: str = "text", *, stored: bool = False, was: str = "") -> None:
    """Raise an error if the text has a secret that is not in `was`, the text that it replaces."""
    kept = {was[secret.start : secret.end] for secret in find_secrets(was)} if was else set()
    for secret in find_secrets(text, stored=stored):
        if text[secret.start : secret.end] not in kept:
            raise CarnetError("secret", f"The {where} holds {described(secret, text)}. {ADVICE}")


def described(secret: Secret, text: str) -> str:
    """Describe a secret by its kind and position, never its value."""
    line = text.count("\n", 0, secret.start) + 1
    column = secret.start - text.rfind("\n", 0, secret.start)
    return f"what looks like {secret.kind} at line {line}, column {column}"


def _clues(lowered: str) -> dict[str, list[int]]:
    """Find the offsets of all the rules' keywords in one pass, as transcripts can be gigabytes."""
    finder, clues = _finder()
    found: dict[str, list[int]] = {}
    text = lowered if lowered.isascii() else lowered.encode(errors="replace").decode()
    for clue, start, _ in finder.find_matches_as_indexes(text, overlapping=True):
        found.setdefault(clues[clue], []).append(start)
    return found


@cache
def _finder() -> tuple[AhoCorasick, list[str]]:
    clues = sorted({clue.lower() for rule in RULES + SHAPES for clue in rule.clues + rule.anchors})
    # A DFA takes a millisecond to build, and searches twice as fast as the default.
    return AhoCorasick(clues, implementation=Implementation.DFA), clues


@lru_cache(maxsize=1024)
def _rules_for(clues: frozenset[str], stored: bool) -> list[Rule]:
    rules = RULES if stored else RULES + SHAPES
    return [rule for rule in rules if not clues.isdisjoint(map(str.lower, rule.clues))]


def _matches(rule: Rule, searched: str, text: str, clues: dict[str, list[int]]) -> Iterator[Secret]:
    anchors = (rule.anchors or rule.clues) if rule.reach else ()
    places = [place for clue in anchors for place in clues.get(clue, ())]
    if places and len(places) * rule.reach < len(searched):
        matches = _near(rule, searched, sorted(places))
    else:
        matches = compiled(rule.pattern).finditer(searched)
    for match in matches:
        start, end = match.span(match.re.groupindex.get("value", 0))
        if rule.accepts(text[start:end], match):
            yield Secret(rule.kind, start, end)


def _near(rule: Rule, searched: str, places: list[int]) -> Iterator[re.Match[str]]:
    """Yield a rule's matches as `finditer` would, but try the pattern only near `places`."""
    pattern, reached = _within_reach(rule.pattern, rule.reach), 0
    for place in places:
        while reached <= place and (
            match := pattern.match(searched, max(place - rule.reach, reached))
        ):
            reached = match.end()
            yield match


@cache
def _within_reach(pattern: str, reach: int) -> re.Pattern[str]:
    return compiled(f"(?s:.{{0,{reach}}}?)(?:{pattern})")


def _hidden(text: str) -> tuple[list[int], list[int]]:
    """Return a text's runs of invisible characters, to map offsets back after removing them.

    The first list has each run's offset in the cleaned text, and the second the running total of
    characters removed.
    """
    places, shifts = [], [0]
    for hidden in re.finditer(INVISIBLE, text):
        places.append(hidden.start() - shifts[-1])
        shifts.append(shifts[-1] + len(hidden[0]))
    return places, shifts
