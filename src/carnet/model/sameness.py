"""Whether two texts are the same."""

import re
import unicodedata
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import Literal

from carnet.model.layout import folder_name
from carnet.model.links import without_paths
from carnet.model.memory import BOLD, Memory, title_of
from carnet.text.correction_odds import (
    SURE,
    Reading,
    features,
    odds_of_correction,
    overlap,
    read,
    trusted,
)
from carnet.text.plain import digest, folded
from carnet.text.terms import terms

# Flags, units, and names with an underscore or a slash.
_CASED = re.compile(r"(?<!\S)--?[A-Za-z]+|(?<![\w.])\d+ ?[A-Za-z]{1,2}\b|\b[^\W_]*+[_/][\w/]+")
_HEADING = re.compile(
    r"#{1,6}[ \t\xa0]++([^\n]{1,200}+)\n|\*\*([^\n*]{1,200}+)\*\*[ \t]*+\n"
    r"|([^\n]{1,200}+)\n(?:={3,}+|-{3,}+)[ \t]*+\n"
)
_ONE_ITEM = re.compile(r"[-*+][ \t]++([^\n]++)")
# Words in a heading that make the text under it conditional or untrue.
_QUALIFIES = re.compile(
    r"\b(?:never|no|not|don.?ts?|avoid|forbidden|banned|wrong|bad|myths?|mistakes?|anti-?patterns?"
    r"|old|former(?:ly)?|outdated|obsolete|deprecated|rejected|reverted|super[sc]eded|proposed"
    r"|ideas?|to-?do|maybe|when|if|unless|until|before|after|only|except)\b",
    re.IGNORECASE,
)

UNSPACED = "\u3005\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff"

_LETTER = rf"[^\W{UNSPACED}]"
# A flag, a path or a number keeps its dashes, dots and signs. Other marks stand alone.
_TOKEN = re.compile(
    rf"(?:(?<!\w)(?:--?|\.++/?|/))?{_LETTER}++(?>(?:[./:@\\]++|(?<=\d),(?=\d)|-(?=\d)){_LETTER}++)*+"
    r"|(?<!\S)\.++|\S"
)
_MARKUP = re.compile(r"^(?:#{1,6}|[-*])[ ](?=[^\W\d]|[*`])|`", re.MULTILINE)
_EMPHASIS = re.compile(r"(?<![\w*/])(\*{1,2})(\w[^*\n/]{0,200}+)(?<=\S)\1(?![\w*])")
_CODE = re.compile(r"`([^`]++)`")
_CONTRACTIONS = [
    (re.compile(pattern, re.IGNORECASE), full)
    for pattern, full in (
        (r"\bcan(?:'t|not)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
        (r"'re\b", " are"),
        (r"'ve\b", " have"),
        (r"'ll\b", " will"),
        (r"\b(it|that|there|he|she)'s\b", r"\1 is"),
        (r"\bi'm\b", "I am"),
    )
]
_QUOTES = str.maketrans("‘’“”", "''\"\"")
# Punctuation is ignored only where prose has it: in `!ready` and `sep = ;` it has meaning.
_PAUSE = re.compile(
    r"(?<=[\w)\"'`*/%+#])(?<!\bno)(?<!\bnot)(?<!\bnever)[,.;:!]++(?=\s|$)|[。、，！：；「」]"
    r"|(?<=[^\W\d])(?:-| [-–—] |—)(?=[^\W\d]{2})",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"(?<!\S)([\"'])(\w\w[\w ]{0,80}+)\1(?!\w)")
# Before one of these words, `a` is a label and not an article.
_AFTER_A_LABEL = frozenset(["is", "and", "or", "to", "in", "on", "has", "few", "little"])
_FRONTED = frozenset(
    ["after", "at", "before", "by", "during", "for", "if", "in", "on", "when", "with", "within"]
)
_NEGATIONS = ("no", "not", "never")
_LONGEST_MOVED = 40
_LONGEST = 4000
_MOST_SLIPS = 3

Relation = Literal["same", "restates", "corrects", "sibling", "unrelated"]

_CLOSE = 0.55
_VERY_CLOSE = 0.72
_SAME_TOPIC = 0.42


def fingerprint(body: str) -> str:
    """Hash a text, ignoring letter case, spacing and a closing full stop."""
    return digest(folded(body).rstrip(".!。 "))


def differ_as_code(one: str, other: str) -> bool:
    """Whether texts that match as prose differ as code: `-d` and `-D`, Mb and MB, or indents."""
    if one.isupper() or other.isupper():
        return False
    spellings = [set(_CASED.findall(text)) for text in (one, other)]
    folds = [{word.lower() for word in words} for words in spellings]
    recased = any(word.lower() in folds[0] & folds[1] for word in spellings[0] ^ spellings[1])
    indents = [re.findall(r"\n([ \t]*)\S", text) for text in (one, other)]
    return recased or (len(indents[0]) == len(indents[1]) and indents[0] != indents[1])


def split_heading(text: str) -> tuple[str, str]:
    """Split a text into heading and body. A heading that the body depends on is not split off."""
    headings: list[str] = []
    rest = text.strip()
    while len(headings) < 6 and (found := _HEADING.match(rest)):
        headings.append(BOLD.sub(r"\1", found[1] or found[2] or found[3]).strip("#: \t"))
        rest = rest[found.end() :].lstrip("\n")
    if item := _ONE_ITEM.fullmatch(rest):
        rest = item[1]
    # "Yes", or a number, says nothing by itself.
    is_terse = len(rest[:100].split()) < 2 and len(rest.encode(errors="replace")) < 20
    if not headings or is_terse or any(map(qualifies, headings)):
        return "", text
    return " / ".join(headings), rest


def qualifies(heading: str) -> bool:
    return bool(_QUALIFIES.search(heading))


def fact_key(text: str) -> str:
    """Hash a fact, ignoring its heading and the paths in its links."""
    return fingerprint(without_paths(split_heading(text)[1]))


def tokens(text: str) -> list[str]:
    """Split text into words and punctuation, dropping markup and expanding contractions."""
    text = unicodedata.normalize("NFC", text).translate(_QUOTES)
    text = _EMPHASIS.sub(r"\2", _MARKUP.sub("", text))
    if "'" in text or "annot" in text:
        for pattern, full in _CONTRACTIONS:
            text = pattern.sub(full, text)
    return _TOKEN.findall(text)


def is_same_wording(one: str, other: str) -> bool:
    """Whether texts differ only in case, punctuation, markup, articles or a phrase's position."""
    if one.strip() == other.strip():
        return True
    if max(len(one), len(other)) > _LONGEST:
        return False
    # In code, every mark and every indent may matter.
    code = _CODE.findall(one), _CODE.findall(other)
    if (all(code) and code[0] != code[1]) or any("\n " in text for text in (one, other)):
        return False
    first, second = _essence(one), _essence(other)
    return bool(first) and (first == second or _is_moved(first, second) or _is_moved(second, first))


def is_one_fact(one: Memory, other: Memory) -> bool:
    """Whether two memories have the same text, and no headings or titles that set them apart."""
    first, second = (split_heading(memory.content)[1] for memory in (one, other))
    if fingerprint(first) != fingerprint(second) or differ_as_code(first, second):
        return False
    if any(is_plain(a) and split_heading(b.content)[0] for a, b in ((one, other), (other, one))):
        return True
    subjects = {folded(subject_of(one)), folded(subject_of(other))}
    # A heading such as "Never" changes the meaning of the text under it.
    return len(subjects) == 1 or ("" in subjects and not any(map(qualifies, subjects)))


def is_plain(memory: Memory) -> bool:
    """Whether a memory has no heading, and no title but its own words or its file's name."""
    subject, file = subject_of(memory), PurePosixPath(next(iter(memory.sources), ""))
    is_file_s = folder_name(subject) == folder_name(file.stem) and not qualifies(subject)
    return not split_heading(memory.content)[0] and (not subject or is_file_s)


def subject_of(memory: Memory) -> str:
    """Return a memory's heading or title, if that says something which its text does not."""
    heading, fact = split_heading(memory.content)
    subject = heading or memory.title
    if subject == title_of(fact):
        return ""
    # An imported rule's title is its heading and then its opening.
    subject = subject.removesuffix(f": {title_of(fact)}")
    words = set(terms(subject))
    is_said = words and words <= set(terms(fact[:_LONGEST])) and not qualifies(subject)
    return "" if is_said else subject


def _essence(text: str) -> list[str]:
    text = _QUOTED.sub(r"\2", _PAUSE.sub(" ", text.translate(_QUOTES)))
    written = ["", *tokens(text), ""]
    kept = []
    for before, token, after in zip(written, written[1:], written[2:], strict=False):
        word = token.casefold()
        if word in ("a", "an", "the") and after[:1].isalnum():
            is_label = token == "A" and before.isalnum() and not text.isupper()
            kept += [word] if is_label or after.casefold() in _AFTER_A_LABEL else []
        else:
            is_unit = re.fullmatch(r"[\d.]*[kmgt]i?b(?:ps|/s)?", word)
            kept.append(token if is_unit or token[0] in "-./" or "_" in token else word)
    return kept


def _is_moved(fronted: list[str], plain: list[str]) -> bool:
    """Whether only a phrase moved, as in `On Fridays we ship` and `We ship on Fridays`."""
    if not 3 < len(fronted) == len(plain) <= _LONGEST_MOVED or fronted[0] not in _FRONTED:
        return False
    # With two clauses, the phrase would move from one to the other.
    if plain[0] in _FRONTED or {"and", "or", "but", "then", "only"} & set(plain):
        return False
    return any(
        fronted[cut:] + fronted[:cut] == plain and fronted[cut - 1] not in _NEGATIONS
        for cut in range(2, len(plain) - 1)
    )


def is_rewording(old: str, new: str) -> bool:
    """Whether an edit only fixes spelling, case or punctuation."""
    before, after = (re.findall(r"\w+", text.casefold()) for text in (old, new))
    if len(before) != len(after):
        return is_same_wording(old, new)
    differing = [pair for pair in zip(before, after, strict=True) if pair[0] != pair[1]]
    is_respelt = 0 < len(differing) <= _MOST_SLIPS and all(_is_slip(*pair) for pair in differing)
    return is_respelt or is_same_wording(old, new)


def _is_slip(one: str, other: str) -> bool:
    """Whether words differ by a typo. A new start (`unsafe`) or a digit changes the meaning."""
    if not (one + other).isalpha() or one[0] != other[0]:
        return False
    return sorted(one) == sorted(other) or (
        min(len(one), len(other)) > 4 and SequenceMatcher(None, one, other).ratio() > 0.85
    )


def compare(older: str, newer: str, cosine: float | None) -> Relation:
    """Classify how two texts relate. Only `same` is certain: show the others, never act on them."""
    if is_same_wording(older, newer):
        return "same"
    if odds_of_correction(older, newer, cosine) >= SURE:
        return "corrects"
    old, new, cosine = read(older), read(newer), trusted(cosine, older)
    shared = overlap(old, new)
    if cosine is None:
        is_close = shared >= (0.4 if len(old.telling & new.telling) > 1 else 0.5)
    else:
        is_close = cosine >= _CLOSE or (cosine >= _SAME_TOPIC and shared >= 0.3)
    if not is_close:
        return "unrelated"
    is_very_close = shared >= 0.8 if cosine is None else cosine >= _VERY_CLOSE
    differs = features(older, newer, cosine)
    is_one_form = differs["one word for another"] or differs["it tells of more"]
    agree = old.denies == new.denies and not (_values(old, new) and _values(new, old))
    return "restates" if is_very_close and agree and not is_one_form else "sibling"


def _values(one: Reading, other: Reading) -> bool:
    """Whether the first text has a name or number that the other lacks."""
    own = (
        w for w, stem in zip(one.words[1:], one.stems[1:], strict=True) if stem not in other.stems
    )
    return any(not (word.isalpha() and word.islower()) for word in own)
