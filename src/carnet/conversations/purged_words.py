"""Recognising the words of purged memories in conversations, without storing the words.

Each sentence is kept as salted hashes of its runs of three words. The hashes have their own file,
since the archive may be turned on only after the purge, and then reads past sessions.
"""

import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from carnet.clients.transcripts.files import shortened
from carnet.model.memory import Memory, is_title_of
from carnet.store.config import Home
from carnet.text.prose import sentences
from carnet.text.secrets.values import is_generated

PURGED = "[purged]"

_FILE = "purged-words.json"
_RUN = 3
# A sentence matches if `_SHARE` of its runs, or `_ENOUGH` of them, occur close together.
_SHARE = 0.7
_ENOUGH = 5
_GAP = 6
# The stored hashes depend on `_WORD` and `_FILLERS`, so changing either needs a migration.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+(?:[-_./@][^\W_\u3040-\u9fff]+)*")
_FILLERS = frozenset("a an the is are was were be s my our your i we you user that please".split())  # noqa: SIM905
_BOUNDARY = re.compile(r"[.!?](?=\s|$)|[。\n]")


class PurgedWords:
    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self._salt = bytes.fromhex(record.get("salt", ""))
        self._sources = set(record.get("sources", ()))
        self._short = cache(shortened)
        self._needed: list[int] = []
        self._sentences_with: dict[str, list[int]] = {}
        self._lengths: set[int] = set()
        for n, (length, runs) in enumerate(record.get("sentences", ())):
            self._lengths.add(length)
            self._needed.append(min(math.ceil(len(runs) * _SHARE), _ENOUGH))
            for run in runs:
                self._sentences_with.setdefault(run, []).append(n)

    def is_source(self, file: str, locator: str) -> bool:
        """Whether a purged memory cited this transcript turn, which may therefore paraphrase it."""
        if not (self._sources and ":" in locator and os.path.isabs(file)):
            return False
        return _hashed(self._salt, self._short(file) + locator) in self._sources

    def erased(self, text: str) -> str:
        """Return the text with `[purged]` in place of each sentence that repeats a purged memory.

        Return an empty string if no other words are left.
        """
        kept, reached = [], 0
        for start, end in sorted(self._spans(text)) if self._lengths else ():
            if start >= reached:
                start = max([reached, *(m.end() for m in _BOUNDARY.finditer(text, reached, start))])
                start += text.startswith(" ", start)
                kept.append(text[reached:start])
            boundary = _BOUNDARY.search(text, end)
            reached = max(
                reached, boundary.end() - (boundary[0] == "\n") if boundary else len(text)
            )
        if not kept:
            return text
        kept.append(text[reached:])
        return PURGED.join(kept) if _WORD.search("".join(kept)) else ""

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        found = [word for word in _WORD.finditer(text) if word[0].casefold() not in _FILLERS]
        words = [word[0].casefold() for word in found]
        for length in self._lengths:
            clusters: list[list[tuple[int, str]]] = []
            for at, run in enumerate(_runs(self._salt, words, length)):
                if run in self._sentences_with:
                    if not clusters or at > clusters[-1][-1][0] + _GAP:
                        clusters.append([])
                    clusters[-1].append((at, run))
            for cluster in clusters:
                distinct = {run for _, run in cluster}
                counts = Counter(n for run in distinct for n in self._sentences_with[run])
                present = {n for n, count in counts.items() if count >= self._needed[n]}
                for at, run in cluster:
                    if not present.isdisjoint(self._sentences_with[run]):
                        yield found[at].start(), found[at + length - 1].end()


def purged_words(home: Home) -> PurgedWords:
    return PurgedWords(home.read_state(_FILE))


def note_purged(home: Home, memories: Iterable[Memory]) -> None:
    """Save hashes of memories about to be purged, so their words can be erased from conversations.

    The caller must hold the home's write lock.
    """
    record = home.read_state(_FILE)
    salt = bytes.fromhex(record.get("salt") or os.urandom(16).hex())
    known = {(length, tuple(runs)) for length, runs in record.get("sentences", ())}
    sources = set(record.get("sources", ()))
    for memory in memories:
        sources.update(_hashed(salt, source) for source in memory.sources)
        for words in _distinctive_phrases(memory):
            length = min(len(words), _RUN)
            # Sort the hashes, so that they do not reveal the order of the words.
            known.add((length, tuple(sorted(set(_runs(salt, words, length))))))
    if known or sources:
        record = {"salt": salt.hex(), "sentences": sorted(known), "sources": sorted(sources)}
        home.save_state(_FILE, json.dumps(record))


def _distinctive_phrases(memory: Memory) -> Iterator[list[str]]:
    """Yield a memory's distinctive phrases, skipping a long note's short ones ("Run the tests")."""
    own = sentences(memory.content)
    title = memory.text("title")
    for sentence in own if is_title_of(title, memory.content) else [*own, title]:
        words = _words(sentence)
        has_name = re.search(r"\d|\w [A-Z]", sentence)
        if len(words) > (1 if own == [sentence] or has_name else _RUN):
            yield words
    # Yield credential-like words alone too, since they may occur in any sentence.
    for word in memory.content.split():
        if is_generated(word) or re.search(r"[A-Za-z]\d.*[!#$%^&*]\w|\w{4}[!#$%^&*]\w*\d", word):
            yield from filter(None, [_words(word)])


def _words(text: str) -> list[str]:
    return [word for word in map(str.casefold, _WORD.findall(text)) if word not in _FILLERS]


def _runs(salt: bytes, words: list[str], length: int) -> Iterator[str]:
    for start in range(len(words) - length + 1):
        yield _hashed(salt, " ".join(words[start : start + length]))


def _hashed(salt: bytes, text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), salt=salt, digest_size=7).hexdigest()
