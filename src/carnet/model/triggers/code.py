"""Finding literal strings and identifiers in code, and the identifiers that a text names."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice

from carnet.model.triggers.paths import READ_CHARS
from carnet.text.sections import marked_lines

_MOST_NAMES, _SHORTEST_NAME = 40, 6
_MOST_LINES = 200
_LINE_CHARS = 300

_SPACED = bytes(n if chr(n).isascii() and (chr(n).isalnum() or n == 95) else 32 for n in range(256))
_RUN = re.compile(r"[a-z]+|[A-Z]+|[0-9]+")
# Several words in one, which ordinary prose does not have.
_COMPOUND = rf"(?=\w{{{_SHORTEST_NAME},80}}(?!\w))(?=[A-Za-z_])\w*(?:[^\W_]_+[^\W_]|[a-z][A-Z])\w*"
_NAME = re.compile(rf"(?<![\w/\\-]){_COMPOUND}+(?![/\\-])", re.ASCII)
_DOCUMENT = re.compile(r"\.(?:md[cx]?|markdown|rst|adoc|txt)$", re.IGNORECASE)

# What stands before and after a name where it is defined, in most languages.
_COMMENT_OR_IMPORT = re.compile(r"\s*(?://|/?\*|# |--|;|import\b|from\b|use\b)")
_AFTER_KEYWORD = re.compile(
    r"(?:(?:^|[\s(])(?:def\w*|class|fun|func|function\*?|fn|sub|proc|procedure|type|typealias|data"
    r"|interface|struct|enum|trait|object|record|module|protocol|#define|macro_rules!|TABLE|VIEW"
    r"|FUNCTION)|^(?:\w\S* )*(?:const|let|var|val|static))\s+(?:\([^()]*\)\s*|\w+[.:])?$"
)
_ASSIGNED = re.compile(r"\s*(?::?=(?!=)|::? |<-|\(.*(?:\{|->))")
_RETURN_TYPE = re.compile(r"\s*(?!\s|return\b|new\b|await\b|else\b|if\b)[\w\s:<>\[\],*&?]*")
_SIGNATURE = re.compile(r"\([^;=]*\)[^;()=]*\{.*")
_DECLARED = re.compile(r"\w|\s*(?:public|private|protected|internal|static)\b")


class Code:
    """A text in which strings and identifiers are looked up."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def words(self) -> set[str]:
        return set(self.text.encode(errors="replace").translate(_SPACED).decode().split())

    @cached_property
    def anchors(self) -> set[str]:
        """The anchors of all the strings that the text may have."""
        return {"", *_RUN.findall(" ".join(self.words))}

    @cached_property
    def names(self) -> list[str]:
        """The words that may be identifiers."""
        long = (word for word in self.words if len(word) >= _SHORTEST_NAME)
        return [word for word in long if "_" in word or not word[1:].islower()]

    def may_have(self, string: str) -> bool:
        """A test that most absent strings fail, far sooner than `has` does in a long text."""
        return self.anchors.issuperset(_runs(string))

    def has(self, string: str) -> bool:
        return next(self.offsets(string), None) is not None

    def count(self, string: str) -> int:
        return sum(1 for _ in self.offsets(string))

    def offsets(self, string: str) -> Iterator[int]:
        """Yield where a string stands, other than inside a word: `eval(` is not in `re_eval(`."""
        start, opening = -1, string.partition(" ")[0]
        while opening and (start := self.text.find(opening, start + 1)) >= 0:
            if _pattern(string).match(self.text, start):
                yield start

    def defines(self, name: str) -> bool:
        text = self.text
        for start in islice(self.offsets(name), _MOST_LINES):
            end = start + len(name)
            before = text[max(start - _LINE_CHARS, 0) : start].rpartition("\n")[2]
            if _is_definition(before, text[end : end + _LINE_CHARS].partition("\n")[0]):
                return True
        return False


def anchor_of(string: str) -> str:
    """Return a run of letters or digits that is whole in any code which has the string, or ""."""
    return max(_runs(string), key=len, default="")


@lru_cache(maxsize=4096)
def _runs(string: str) -> list[str]:
    return _RUN.findall(string)


def is_document(path: str) -> bool:
    """Whether a file is prose, which speaks of identifiers without using them."""
    return bool(_DOCUMENT.search(path))


@lru_cache(maxsize=1024)
def names_in(text: str) -> dict[str, int]:
    """Return the identifiers that a text's prose names, each with its first offset.

    Those in blocks of code are left out, since an example has many that it is not about.
    """
    lines = marked_lines(text[:READ_CHARS])
    prose = "\n".join(" " * len(line) if in_code else line for line, in_code in lines)
    found: dict[str, int] = {}
    for name in _NAME.finditer(prose):
        if len(found) < _MOST_NAMES:
            found.setdefault(name[0], name.start())
    return found


@lru_cache(maxsize=4096)
def _pattern(string: str) -> re.Pattern[str]:
    def kind(character: str) -> str:
        return next((own for own in ("[a-z]", "[A-Z]", "[0-9]") if re.match(own, character)), "")

    first, last = kind(string[0]).replace("a-z", "A-Za-z_"), kind(string[-1])
    middle = r"\s+".join(map(re.escape, string.split(" ")))
    return re.compile(f"{first and f'(?<!{first})'}{middle}{last and f'(?!{last})'}")


def _is_definition(before: str, after: str) -> bool:
    if _COMMENT_OR_IMPORT.match(before) or re.match(r"\w", after):
        return False
    if not before:
        return bool(_ASSIGNED.match(after))
    if _AFTER_KEYWORD.search(before):
        return True
    if not (_RETURN_TYPE.fullmatch(before) and before[-1] in " \t*&:" and after[:1] == "("):
        return False
    # A function in C or Java, or a method in JavaScript.
    has_body_below = _DECLARED.match(before) and not after.rstrip().endswith((";", ":"))
    return bool(_SIGNATURE.fullmatch(after) or has_body_below)
