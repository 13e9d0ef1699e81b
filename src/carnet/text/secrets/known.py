"""Recognising the values in the secret store by their fingerprints, without reading the store.

Whoever can test a guess can find a weak password, whether against the fingerprint or by asking
Carnet to remember it. So only a value that is too hard to guess gets a fingerprint.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from carnet.text.secrets.generated import guessing_bits
from carnet.text.secrets.values import compiled

LEAST_BITS = 40
# However many guesses the hint rules out, 2**30 are left to go through scrypt.
_SLOW_BITS = 30
_MOST_HINT_BITS = 32
# A value starts a word, or follows an escape such as \n or %3D, or a short option such as -p.
_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-F]{2})|(?<=-[A-Za-z]))"


class Fingerprint(NamedTuple):
    length: int
    spaces: int
    salt: str
    hint_bits: int
    hint: int
    """A few bits of a fast hash of the value, which rule out nearly all other text."""
    digest: str
    """A slow hash of the value, which confirms a match of the hint."""

    def matches(self, value: str) -> bool:
        return self.is_hinted(value) and _digest(value, self.salt) == self.digest

    def is_hinted(self, value: str) -> bool:
        is_alike = len(value) == self.length and value.count(" ") == self.spaces
        return is_alike and _hint(value, self.salt, self.hint_bits) == self.hint


Known = Sequence[Fingerprint]


def is_hard_to_guess(value: str) -> bool:
    return _strength(value) >= LEAST_BITS


def fingerprint(value: str) -> Fingerprint:
    """Make a salted fingerprint of a value, which must satisfy `is_hard_to_guess`."""
    salt, bits = os.urandom(16).hex(), min(_strength(value) - _SLOW_BITS, _MOST_HINT_BITS)
    hint = _hint(value, salt, bits)
    return Fingerprint(len(value), value.count(" "), salt, bits, hint, _digest(value, salt))


def known_secrets(text: str, known: Known) -> list[tuple[int, int]]:
    """Return the start and end of each fingerprinted value in a text, in order."""
    unbroken = [own.length for own in known if not own.spaces]
    runs = list(re.finditer(rf"(?<!\S)\S{{{min(unbroken)},}}", text)) if unbroken else []
    found = []
    for own in known:
        regions = [(0, len(text))] if own.spaces else (run.span() for run in runs)
        for start in _starts(text, own.length, iter(regions)):
            if own.matches(text[start : start + own.length]):
                found.append((start, start + own.length))
    return sorted(found)


def _starts(text: str, length: int, regions: Iterator[tuple[int, int]]) -> Iterator[int]:
    """Yield the offsets at which a value of this length could start and not end in mid-word."""
    pattern = compiled(rf"(?s){_START}(?=.{{{length}}}(?![A-Za-z\d]))")
    for start, end in regions:
        if end - start >= length:
            yield from (match.start() for match in pattern.finditer(text, start, end))


def _strength(value: str) -> int:
    # In `account:password`, the account is no secret.
    return int(guessing_bits(value.rpartition(":")[2] if value.count(":") == 1 else value))


def _hint(value: str, salt: str, bits: int) -> int:
    fast = hashlib.blake2s(f"{salt}{value}".encode(errors="replace"), digest_size=4)
    return int.from_bytes(fast.digest()) >> (_MOST_HINT_BITS - bits)


@lru_cache(maxsize=256)
def _digest(value: str, salt: str) -> str:
    data = value.encode(errors="replace")
    return hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
