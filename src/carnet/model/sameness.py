"""Whether two texts are the same."""

import re

from carnet.model.links import without_paths
from carnet.model.memory import BOLD
from carnet.text.plain import digest, folded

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
