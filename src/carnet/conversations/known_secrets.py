"""Values that a conversation has shown to be secret, recognised again by their fingerprints.

A fingerprint is a salted hash, so it can be stored and used by a later process without the value.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from carnet.text.private import private_spans
from carnet.text.secrets.redaction import MARK, secret_values
from carnet.text.secrets.values import is_chosen, is_generated, is_key_like, is_made_up

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EVERYWHERE = 0
"""The special conversation number that marks a value as secret in every conversation."""

# A shorter value would turn up inside other words, so it counts only as a whole word with a digit.
_LEAST_CHARS = 6
_SHORT_WORD = re.compile(r"(?<![^\W_])(?=[^\W_]{0,4}\d)[^\W_]{4,5}(?![^\W_])")
_UNMISTAKABLE_CHARS = 10
_LONG_CHARS = 16
_PRIVATE_CHARS = 2000
_ANCHOR_BITS = 16
_MANY = 20
_SETTING = re.compile(
    r"""^(?:\S{1,200}?:)?[ \t]*(?:export )?([\w.-]+) ?= ?(?:"([^"\n]+)"|'([^'\n]+)'|(\S+))""",
    re.MULTILINE,
)

# Variables whose values are names, places and options, however odd they look.
_PLAIN_SETTING = re.compile(
    r"HOST|UR[LI]|PORT|ADDR|DOMAIN|SERVER|ENDPOINT|REGION|ZONE|NAME|USER|MAIL$|ENV|VERSION|PATH|DIR"
    r"|HOME|FILE|BUCKET|MODEL|IMAGE|TAG|BRANCH|DATABASE$|DB$|SCHEMA|QUEUE|PROJECT|PROFILE|TYPE|MODE"
    r"|LEVEL|LANG|LC_|TERM|SHELL|TZ|SIZE|TIME|FLAGS|OPTS|ID$"
)


class Fingerprint(NamedTuple):
    conversation: int
    anchor: int
    """A short hash of the value's first characters, used to find candidate positions."""
    length: int
    digest: bytes


class NewSecret(NamedTuple):
    """A newly found secret. Its value is kept only until stored text has been searched for it."""

    fingerprint: Fingerprint
    value: str
    conversation: int


class KnownSecrets:
    def __init__(self, salt: bytes, fingerprints: Iterable[Fingerprint] = ()) -> None:
        self.fresh: list[NewSecret] = []
        self._salt = salt
        self._by_anchor: dict[int, set[Fingerprint]] = {}
        self._conversations: set[int] = set()
        self._is_anchor = bytearray(1 << _ANCHOR_BITS)
        self._short: dict[int, set[bytes]] = {}
        """By conversation, the hashes of secrets that are under six characters long."""
        for fingerprint in fingerprints:
            self._add(fingerprint)

    def learn(self, conversation: int, text: str, *, is_credentials: bool = False) -> None:
        """Find the secrets in a text and keep their fingerprints, so that they can be redacted.

        `is_credentials` marks a text that lists credentials, such as the output of `cat .env`.
        """
        for value in _secrets_in(text, is_credentials):
            is_unmistakable = is_generated(value) or (
                len(value) >= _UNMISTAKABLE_CHARS and is_chosen(value)
            )
            self._note(conversation, value, EVERYWHERE if is_unmistakable else conversation)
        for value in _private_values(text):
            self._note(conversation, value, conversation)

    def redacted(self, conversation: int, text: str) -> str:
        kept, reached = [], 0
        for start, end in sorted(self._spans(conversation, text)):
            if start >= reached:
                kept += [text[reached:start], MARK]
            reached = max(reached, end)
        return "".join(kept) + text[reached:]

    def _note(self, conversation: int, value: str, scope: int) -> None:
        if len(value) >= _LEAST_CHARS and MARK not in value:
            anchor = int(self._anchors(value[:_LEAST_CHARS])[0])
            fingerprint = Fingerprint(scope, anchor, len(value), self._digest(value))
            if fingerprint not in self._by_anchor.get(anchor, ()):
                self._add(fingerprint)
                self.fresh.append(NewSecret(fingerprint, value, conversation))
        elif _SHORT_WORD.fullmatch(value):
            fingerprint = Fingerprint(conversation, 0, len(value), self._digest(value))
            if fingerprint.digest not in self._short.get(conversation, ()):
                self._add(fingerprint)
                self.fresh.append(NewSecret(fingerprint, value, conversation))

    def _add(self, fingerprint: Fingerprint) -> None:
        if fingerprint.length < _LEAST_CHARS:
            self._short.setdefault(fingerprint.conversation, set()).add(fingerprint.digest)
            return
        self._by_anchor.setdefault(fingerprint.anchor, set()).add(fingerprint)
        self._conversations.add(fingerprint.conversation)
        self._is_anchor[fingerprint.anchor] = True

    def _spans(self, conversation: int, text: str) -> Iterator[tuple[int, int]]:
        if short := self._short.get(conversation):
            words = _SHORT_WORD.finditer(text)
            yield from (word.span() for word in words if self._digest(word[0]) in short)
        scopes = (conversation, EVERYWHERE)
        if len(text) < _LEAST_CHARS or self._conversations.isdisjoint(scopes):
            return
        import numpy as np

        anchors = self._anchors(text)
        for start in np.flatnonzero(np.frombuffer(self._is_anchor, np.bool_)[anchors]).tolist():
            for scope, _, length, digest in self._by_anchor[int(anchors[start])]:
                end = start + length
                is_match = scope in scopes and self._digest(text[start:end]) == digest
                if is_match and not _is_inside_a_word(text, start, end):
                    yield start, end

    def _anchors(self, text: str) -> "NDArray[np.uint64]":
        """For each position in a text, a short salted hash of the six characters from there."""
        import numpy as np

        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        count = len(codes) - _LEAST_CHARS + 1
        factor = np.uint64(int.from_bytes(self._salt[:8]) | 1)
        hashes = np.zeros(count, np.uint64)
        for offset in range(_LEAST_CHARS):
            hashes += codes[offset : offset + count]
            hashes *= factor
        return hashes >> np.uint64(64 - _ANCHOR_BITS)

    def _digest(self, value: str) -> bytes:
        data = value.encode(errors="surrogatepass")
        return hashlib.blake2b(data, key=self._salt, digest_size=6).digest()


def _secrets_in(text: str, is_credentials: bool) -> set[str]:
    found = set(secret_values(text))
    if is_credentials:
        for setting in _SETTING.finditer(text):
            value = setting[2] or setting[3] or setting[4]
            is_unexplained = setting[1].isupper() and not _PLAIN_SETTING.search(setting[1])
            if is_unexplained and is_chosen(value) and is_made_up(value) and "/" not in value:
                found.add(value)
            # Take the whole value: a rule may stop at punctuation inside a password.
            if is_key_like(value) or (found and value.startswith(tuple(found))):
                found.add(value)
        if is_chosen(whole := text.strip()) and not _SETTING.fullmatch(whole):
            found.add(whole)
    else:
        # In source code and manuals, a password that is a plain word is an example.
        found = {value for value in found if not _is_plain_word(value)}
        if len(found) > _MANY:
            # Skip values that the rules detect alone, or a list of hashes would fill the table.
            found = {value for value in found if secret_values(value) != [value]}
    lines = (line for value in found for line in re.split(r"\s|\\n", value))
    return found.union(map(unquote, found), filter(is_generated, lines))


def _private_values(text: str) -> Iterator[str]:
    """Yield the strings inside `<private>` tags that must be redacted if a reply repeats them.

    These are words with a digit or an @, and the whole private text if it is short.
    """
    for start, end in private_spans(text):
        inner, is_closed, _ = text[start:end].partition(">")[2].rpartition("</")
        if is_closed:
            if len(inner) < _PRIVATE_CHARS:
                yield inner.strip()
            words = (word.strip("\"'`.,;:()") for word in inner.split())
            yield from (word for word in words if re.search(r"[\d@]", word))


def _is_plain_word(value: str) -> bool:
    return value.isalpha() and value[1:].islower() and len(value) < _LONG_CHARS


def _is_inside_a_word(text: str, start: int, end: int) -> bool:
    return _is_plain_word(text[start:end]) and text[end : end + 1].isalpha()
