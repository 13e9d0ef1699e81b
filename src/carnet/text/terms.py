"""Turn text into the terms that the keyword index stores and searches.

A term holds only lower-case ASCII letters, digits and non-ASCII characters, so FTS5's `ascii`
tokenizer keeps it in one piece and it can never be read as search syntax.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import Stemmer

_STOP_LIST = """
    a about after again all also am an and any anyone anything are as at be because been before
    being both but by can could did do does doing during each else for from had has have having he
    her here hers him his how i if in into is it its just many me might much must my no nor not of
    on onto or our ours over shall she should so some someone something such than that the their
    theirs them then there these they this those through to too us very was we were what when
    where whether which while who whom whose why will with would you your yours
    а без бы был была были было быть в во вы где да для до если есть же за зачем и из или к как
    какая какие каким каких какое какой какую ко когда кто куда ли мне можно мы на надо нас наш не
    нужно о об он она они от откуда по почему при с сколько со так то у чем через что чтобы это я
    我们 你们 他们 什么 怎么 如何 哪里 哪个 哪些 是否 这个 那个 可以 应该
"""
STOP_WORDS = frozenset(_STOP_LIST.split())
_GENERIC_LIST = """
    yes no ok okay sure thanks thank please continue go ahead on proceed do it done fix next line
    file code function thing one change add make try work look good keep still right wrong again
    now last need want use run get new explain show undo revert summarize far stop open put back way
"""

# Only optional marks go: Latin and Greek accents, Hebrew and Arabic vowel points, soft hyphens,
# joiners and variation selectors. Indic vowels and the breve of the Cyrillic short i spell words.
_OPTIONAL_MARK = re.compile(
    "[\u0300-\u0305\u0307-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670"
    "\u00ad\u200c\u200d\ufe00-\ufe0f]|(?<![\u0418\u0438])\u0306"
)
# Normalising sorts a run of marks in quadratic time, and no word has this many in a row.
_LONG_MARK_RUN = re.compile(r"[^\w\x00-\x7f]{30,}")
# Letters that Unicode does not decompose, but that people type without their stroke.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
)
_CONTRACTION = re.compile(r"(?<=\w)['\u2019](?:s|re|ve|ll|d|m)\b", re.IGNORECASE)
_NEGATIVE = re.compile(r"(?:\bca|\bwo)?n['\u2019]t\b", re.IGNORECASE)
_PLUS_PLUS = re.compile(r"(?<=[A-Za-z])\+\+(?![A-Za-z])")
_SHARP = re.compile(r"(?<![A-Za-z0-9])([A-Za-z])#(?![A-Za-z])")

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003ffff"
_KANA_AND_HANGUL = "\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3"
_THAI_LAO_MYANMAR_KHMER = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs

_UNSPACED = re.compile(f"([{_HAN}{_KANA_AND_HANGUL}{_THAI_LAO_MYANMAR_KHMER}]+)")
# Japanese writes its grammar in hiragana.
_PARTICLES = re.compile("[\u3041-\u3096]+$")
_LETTERS = rf"(?>[^\W_]|[{_INDIC}])++"
_NAME = re.compile(rf"{_LETTERS}(?>(?:_++|::|[-./\\:@]){_LETTERS})*+")
# Separators, from the loosest to the tightest: of a path, a dotted name, an identifier.
_SEPARATORS = (
    re.compile(r"[/\\@]"),
    re.compile(r"::|(?<!\d)[.:]|[.:](?!\d)"),
    re.compile(r"[-_]+"),
)
_CAMEL_CASE_BOUNDARY = re.compile(
    r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
)
_NUMBERED = re.compile(r"([A-Za-z]{3,})(\d[\d.]*)|(\d[\d.]*)([A-Za-z]{2,})")
_CODE = re.compile(r"_|[a-z][A-Z]|[A-Za-z]{2}(?:[./\\]|::)[A-Za-z]{2}|[A-Za-z]-?\d{3}")
HASH = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,}"
)
"""A UUID, or a commit's or a file's hash, which git shortens to seven digits."""
_SHORT_HASH = 7
_CAPITALISED = re.compile(r"(?<=[\w,] )[a-z]?[A-Z][A-Za-z0-9]+\b")
_DECIMAL_POINT = re.compile(r"(?<=\d)[.:](?=\d)")
_PUNCTUATION = re.compile(r"[-_./\\:@]")

# Longer runs are hashes or encoded data, which their beginning identifies well enough.
_LONGEST_TERM = 80
_MAX_KNOWN_WORDS = 150_000

_ENGLISH = Stemmer.Stemmer("english", 0)
_RUSSIAN = Stemmer.Stemmer("russian", 0)
_STEMMER_LOCK = threading.Lock()


def terms(text: str) -> list[str]:
    """The index terms of a text, with repeats. Identifiers give their whole and their parts."""
    return [_stem(word) for word in _words(text, characters=True)]


def spaced_terms(text: str) -> str:
    """Return a text's terms joined by spaces, as indexed. A word cache makes this far quicker."""
    return " ".join(map(_TERMS_OF.__getitem__, text.split()))


class _TermCache(dict[str, str]):
    def __missing__(self, word: str) -> str:
        if len(self) > _MAX_KNOWN_WORDS:
            self.clear()
        found = " ".join(terms(word))
        if len(word) <= _LONGEST_TERM:
            self[word] = found
        return found


_TERMS_OF = _TermCache()


def query_terms(text: str) -> list[str]:
    """The distinct terms of a question, without stop words unless it has nothing else."""
    words = list(_words(text, characters=False))
    telling = [word for word in words if word not in STOP_WORDS and not _PARTICLES.match(word)]
    return list(dict.fromkeys(map(_stem, telling or words)))


def symbol_terms(text: str) -> list[str]:
    """The whole terms of the words that are written like code: `max_age`, `maxAge`, `a/b.py`."""
    names = _NAME.findall(_UNSPACED.sub(" ", _fold(text)))
    return [_stem(_joined(name)) for name in names if _CODE.search(name)]


def name_terms(text: str) -> list[str]:
    """The terms of the words that are capitalised in mid-sentence, as names are."""
    return [
        _stem(word)
        for word in map(_joined, _CAPITALISED.findall(_fold(text)))
        if word not in STOP_WORDS
    ]


def is_unspaced(term: str) -> bool:
    """Whether a term was cut from a script that does not mark where its words end."""
    return _UNSPACED.match(term) is not None


def _words(text: str, *, characters: bool) -> Iterator[str]:
    for position, run in enumerate(_UNSPACED.split(_fold(text))):
        if position % 2 == 0:
            for name in _NAME.findall(run):
                yield from map(_joined, _whole_and_parts(name))
            continue
        yield from (run[start : start + 2] for start in range(max(len(run) - 1, 1)))
        if characters and len(run) > 1:
            # One Han character or Hangul syllable can be a word, and so a whole query.
            yield from (character for character in run if character >= "\u3400")


def _fold(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _LONG_MARK_RUN.sub(" ", text))
        text = _OPTIONAL_MARK.sub("", text)
        text = unicodedata.normalize("NFC", text)
    text = _CONTRACTION.sub("", _NEGATIVE.sub(" not", text))
    return _SHARP.sub(r"\1sharp", _PLUS_PLUS.sub("pp", text))


def _whole_and_parts(name: str) -> Iterator[str]:
    yield name
    if name.isalpha() and name[1:].islower():
        return
    if len(name) > _SHORT_HASH and HASH.fullmatch(name.lower()):
        yield name[:_SHORT_HASH]
    for joint in (*_SEPARATORS, _CAMEL_CASE_BOUNDARY):
        parts = joint.split(name)
        if len(parts) > 1:
            for part in parts:
                yield from _whole_and_parts(part)
            return
    if numbered := _NUMBERED.fullmatch(name):
        yield from filter(None, numbered.groups())


def _joined(name: str) -> str:
    """Spell `max_age`, `maxAge` and `max-age` alike, but keep 1.5 apart from 15."""
    if not name.isalnum():
        name = _PUNCTUATION.sub("", _DECIMAL_POINT.sub("\u00b7", name))
    name = name.casefold()
    return (name if name.isascii() else name.translate(_PLAIN_LETTERS))[:_LONGEST_TERM]


@lru_cache(maxsize=8192)
def _stem(word: str) -> str:
    stemmer = _RUSSIAN if "\u0430" <= word[0] <= "\u044f" else _ENGLISH
    with _STEMMER_LOCK:
        stem: str = stemmer.stemWord(word)
    return stem or word


@lru_cache(maxsize=1)
def stop_terms() -> frozenset[str]:
    return frozenset(terms(_STOP_LIST))


@lru_cache(maxsize=1)
def _generic_terms() -> frozenset[str]:
    return frozenset(terms(_GENERIC_LIST))


def telling_terms(prompt: str) -> set[str]:
    """A prompt's terms that say what it is about. With none, it is about what the agent sees."""
    return set(query_terms(prompt)) - _generic_terms()
