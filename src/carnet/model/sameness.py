"""Every judgement of whether two texts are the same.

A caller asks for the kind of sameness that it needs. From the strictest:

| Function | Ignores | Used to |
|---|---|---|
| `is_identical` | Spacing | Tell a repeat from a correction of capitals |
| `is_same_text` | Also letter case and a closing full stop | Find copies, compare a key's values |
| `is_same_fact` | Also a heading that adds nothing | Merge imports and repeats |
| `is_same_wording` | Punctuation, markup, articles, a moved phrase | Merge repeats |
| `is_rewording` | Also a few typos | Keep a memory's date through an edit |
| `adds_nothing_to` | Phrasing, and words left out | Show a rule once at a session's start |

Only the first four are certain enough to merge memories by: they allow no other number, name or
code. The other three try for the same, but know a name only by its capital in mid-sentence.
`compare` adds guesses, such as that one text corrects the other.
`fingerprint` and `fact_key` are hashes for finding candidates, and do not decide.
"""

import re
import unicodedata
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal

from carnet.model.layout import folder_name
from carnet.model.links import without_paths
from carnet.model.memory import BOLD, Memory, title_of
from carnet.text.correction_odds import (
    SURE,
    TextAnalysis,
    analyse,
    features,
    odds_of_correction,
    overlap,
    trusted,
)
from carnet.text.plain import digest, folded, one_line
from carnet.text.terms import name_terms, query_terms, symbol_terms, terms

Relation = Literal["same", "restates", "corrects", "sibling", "unrelated"]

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

_UNSPACED = "\u3005\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}]"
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
_MOST_TYPOS = 3

# Words that phrase a rule but say nothing of its subject.
_RULE_PHRASING = frozenset(
    terms("always never use instead please stop ever only make sure again remember prefer rather")
)
_NUMBER = re.compile(r"\d[\d.]*\d|\d")
# Words that say nothing in a rule, since every rule is a user's wish about the agent's answers.
_IMPLIED = re.compile(
    r"\b(?:always|please|keep|be|uses?|user|prefer\w*"
    r"|likes?|wants?|give|make sure|remember to|stay|answers?|answering"
    r"|repl(?:y|ies)|responses?|respond(?:ing)?)\b",
    re.IGNORECASE,
)
# Ways to say "be brief", the rule that people repeat most and in the most varied words.
_BRIEF = re.compile(
    r"\b(?:short|concise(?:ly)?|terse|succinct|brief(?:ly)?|brevity|to the point"
    r"|(?:do not|don.t|never|avoid|no|not|without)(?: be| being)? (?:verbose|verbosity|wordy|fluff"
    r"|filler|padding|ramble|waffle))\b",
    re.IGNORECASE,
)

# Thresholds for the similarity of two texts' embeddings.
_SAME_TOPIC = 0.34
_CLOSE = 0.48
_VERY_CLOSE = 0.66


def is_identical(one: str, other: str) -> bool:
    """Whether texts differ only in spacing."""
    return one_line(one) == one_line(other)


def is_same_text(one: str, other: str) -> bool:
    """Whether texts differ only in spacing, a closing full stop, or letter case outside code."""
    return fingerprint(one) == fingerprint(other) and not differ_as_code(one, other)


def is_same_fact(one: Memory, other: Memory) -> bool:
    """Whether two memories have the same text, and no headings or titles that set them apart."""
    first, second = (split_heading(memory.content)[1] for memory in (one, other))
    if not is_same_text(first, second):
        return False
    if any(is_plain(a) and split_heading(b.content)[0] for a, b in ((one, other), (other, one))):
        return True
    subjects = {folded(subject_of(one)), folded(subject_of(other))}
    # A heading such as "Never" changes the meaning of the text under it.
    return len(subjects) == 1 or ("" in subjects and not any(map(_qualifies, subjects)))


def is_same_wording(one: str, other: str) -> bool:
    """Whether texts differ only in case, punctuation, markup, articles or a phrase's position."""
    if one.strip() == other.strip():
        return True
    if max(len(one), len(other)) > _LONGEST:
        return False
    # In code, every mark and every indent may matter.
    code = _CODE.findall(one), _CODE.findall(other)
    is_indented = "\n " in one or "\n " in other
    if (all(code) and code[0] != code[1]) or is_indented or differ_as_code(one, other):
        return False
    first, second = _significant_tokens(one), _significant_tokens(other)
    return bool(first) and (first == second or _is_moved(first, second) or _is_moved(second, first))


def is_rewording(old: str, new: str) -> bool:
    """Whether an edit changes no more than `is_same_wording` allows, and a few typos in prose."""
    # Words are at the odd positions, and what separates them at the even ones.
    before, after = (re.split(r"(\w+)", text) for text in (old, new))
    if len(before) == len(after):
        typos = [n for n in range(1, len(after), 2) if _is_typo(before[n], after[n])]
        for n in typos if len(typos) <= _MOST_TYPOS else ():
            before[n] = after[n]
    fixed = "".join(before)
    if fixed != old and _differ_in_names(old, new):
        return False
    return is_same_text(fixed, new) or is_same_wording(fixed, new)


def adds_nothing_to(shown: str, rule: str, similarity: Callable[[], float | None]) -> bool:
    """Whether the short `rule` says no more than `shown`, a rule that is already displayed.

    Embeddings alone cannot tell: "Keep comments brief" is closer to "Be brief" than "Keep answers
    short" is. `similarity` is called only if the words leave the answer open.
    """
    if _gist(shown) == _gist(rule) and _gist(shown)[1]:
        return not differ_as_code(shown, rule)
    old, new = analyse(shown), analyse(rule)
    # A repeat may leave words out, but any added word may be the point of the rule.
    says_no_more = set(_gist(rule)[1]) <= set(_gist(shown)[1]) and old.denies == new.denies
    is_alike = says_no_more and 2 * len(new.keywords) > len(old.keywords)
    if not is_alike or differ_as_code(shown, rule):
        return False
    return compare(shown, rule, similarity()) in ("same", "restates")


def compare(older: str, newer: str, similarity: float | None) -> Relation:
    """Classify how two texts relate. Only `same` is certain: show the others, never act on them."""
    # Comparing the wording is slow, and most neighbours differ plainly in both words and meaning.
    is_far = (similarity or 1) < _VERY_CLOSE and overlap(analyse(older), analyse(newer)) < 0.5
    if not is_far and is_same_wording(older, newer):
        return "same"
    if odds_of_correction(older, newer, similarity) >= SURE:
        return "corrects"
    old, new, similarity = analyse(older), analyse(newer), trusted(similarity, older)
    shared = overlap(old, new)
    if similarity is None:
        is_close = shared >= (0.4 if len(old.keywords & new.keywords) > 1 else 0.5)
    else:
        is_close = similarity >= _CLOSE or (similarity >= _SAME_TOPIC and shared >= 0.3)
    if not is_close:
        return "unrelated"
    is_very_close = shared >= 0.8 if similarity is None else similarity >= _VERY_CLOSE
    differs = features(older, newer, similarity)
    is_parallel = differs["one word for another"] or differs["it tells of more"]
    agree = old.denies == new.denies and not (_has_own_value(old, new) and _has_own_value(new, old))
    return "restates" if is_very_close and agree and not is_parallel else "sibling"


def fingerprint(body: str) -> str:
    """Hash a text, ignoring letter case, spacing and a closing full stop."""
    return digest(folded(body).rstrip(".!。 "))


def fact_key(text: str) -> str:
    """Hash a fact, ignoring its heading and the paths in its links."""
    return fingerprint(without_paths(split_heading(text)[1]))


def differ_as_code(one: str, other: str) -> bool:
    """Whether texts that match as prose differ as code: `-d` and `-D`, Mb and MB, or indents."""
    code = [set(_CODE.findall(one_line(text))) for text in (one, other)]
    if {span.lower() for span in code[0] - code[1]} & {span.lower() for span in code[1] - code[0]}:
        return True
    if one.isupper() or other.isupper():
        return False
    spellings = [set(_CASED.findall(text)) for text in (one, other)]
    folds = [{word.lower() for word in words} for words in spellings]
    recased = any(word.lower() in folds[0] & folds[1] for word in spellings[0] ^ spellings[1])
    indents = [re.findall(r"\n([ \t]*)\S", text) for text in (one, other)]
    return recased or (len(indents[0]) == len(indents[1]) and indents[0] != indents[1])


def _differ_in_names(one: str, other: str) -> bool:
    """Whether each text has a name, an identifier or quoted code that the other lacks."""
    return all(
        {*name_terms(text), *symbol_terms(text)} - set(terms(rest))
        or set(_CODE.findall(text)) - set(_CODE.findall(rest))
        for text, rest in ((one, other), (other, one))
    )


def _has_own_value(one: TextAnalysis, other: TextAnalysis) -> bool:
    """Whether the first text has a name or number that the other lacks."""
    pairs = zip(one.words[1:], one.stems[1:], strict=True)
    own = (word for word, stem in pairs if stem not in other.stems)
    return any(not (word.isalpha() and word.islower()) for word in own)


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
    if not headings or is_terse or any(map(_qualifies, headings)):
        return "", text
    return " / ".join(headings), rest


def _qualifies(heading: str) -> bool:
    """Whether a heading, such as "Never" or "Outdated", changes the meaning of its text."""
    return bool(_QUALIFIES.search(heading))


def is_plain(memory: Memory) -> bool:
    """Whether a memory has no heading, and its title only repeats its text or its file name."""
    subject, file = subject_of(memory), PurePosixPath(next(iter(memory.sources), ""))
    is_file_name = folder_name(subject) == folder_name(file.stem) and not _qualifies(subject)
    return not split_heading(memory.content)[0] and (not subject or is_file_name)


def subject_of(memory: Memory) -> str:
    """Return a memory's heading or title, if that says something which its text does not."""
    heading, fact = split_heading(memory.content)
    subject = heading or memory.title
    if subject == title_of(fact):
        return ""
    # An imported rule's title is its heading and then its opening.
    subject = subject.removesuffix(f": {title_of(fact)}")
    words = set(terms(subject))
    is_in_text = words and words <= set(terms(fact[:_LONGEST])) and not _qualifies(subject)
    return "" if is_in_text else subject


def _tokens(text: str) -> list[str]:
    """Split text into words and punctuation, dropping markup and expanding contractions."""
    text = unicodedata.normalize("NFC", text).translate(_QUOTES)
    text = _EMPHASIS.sub(r"\2", _MARKUP.sub("", text))
    if "'" in text or "annot" in text:
        for pattern, full in _CONTRACTIONS:
            text = pattern.sub(full, text)
    return _TOKEN.findall(text)


@lru_cache(maxsize=256)
def _significant_tokens(text: str) -> list[str]:
    """Return tokens without articles or prose punctuation, in lower case unless they are code."""
    text = _QUOTED.sub(r"\2", _PAUSE.sub(" ", text.translate(_QUOTES)))
    written = ["", *_tokens(text), ""]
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


def _is_typo(one: str, other: str) -> bool:
    """Whether two words differ only by a typo.

    A different first letter (`safe`, `unsafe`) or any digit makes it a change of meaning instead.
    """
    one, other = one.casefold(), other.casefold()
    if one == other or not (one + other).isalpha() or one[0] != other[0]:
        return False
    return sorted(one) == sorted(other) or (
        min(len(one), len(other)) > 4 and SequenceMatcher(None, one, other).ratio() > 0.85
    )


@lru_cache(maxsize=4096)
def rule_terms(text: str) -> frozenset[str]:
    """Return the terms that say what a rule is about, without those that only phrase it."""
    return frozenset(query_terms(text)) - _RULE_PHRASING


@lru_cache(maxsize=1024)
def _gist(text: str) -> tuple[bool, tuple[str, ...]]:
    """Return whether a rule has a negation, and its content words in order."""
    said = analyse(_IMPLIED.sub("", _BRIEF.sub("brief", text)))
    pairs = zip(said.words, said.stems, strict=True)
    words = (stem if word.isalpha() else word for word, stem in pairs if stem in said.keywords)
    return said.denies, tuple(dict.fromkeys(words))
