"""Finding the errors that a text quotes, and matching them against a tool's output."""

import builtins
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from carnet.model.triggers.paths import READ_CHARS
from carnet.text.prose import sentence_at
from carnet.text.sections import marked_lines

_MOST = 60
_LONGEST_WORDS = 30
# How many extra words (a path, a name, a port) the output may have among the quoted ones.
_SLACK_WORDS = 12

SIGN = re.compile(
    r"\b(?:\w*(?:error|exception)s?|err|fail\w*|fatal|panic\w*|cannot|can.t|could ?n.?o?t|unable"
    r"|denied|refused|rejected|invalid|missing|unknown|unexpected|unsupported|undefined|unresolved"
    r"|no such|not (?:found|allowed|defined|permitted|supported)|(?:does ?n.?o?t|already) exists?"
    r"|timed? ?out|exceeded|too many|out of|already in use|deadlock|killed|segmentation|aborted"
    r"|no space|violates?|mismatch|expired|forbidden|unauthori[sz]ed)\b",
    re.IGNORECASE,
)
_TELLS = re.compile(
    r"\b(?:error|exception|fail\w*|crash\w*|throw\w*|threw|rais\w+|di(?:es|ed)|complain\w*|abort\w*"
    r"|panic\w*|breaks|broke|hangs?|exits?|warn\w*|says|you (?:see|get|hit)|means)\b"
    r"|\b(?:reports|prints|fix\w*)\b|ошибк|пада|упал",
    re.IGNORECASE,
)
_QUOTE = re.compile(
    r"`([^`\n]{4,300})`|\"([^\"\n]{4,300})\"|[“«]([^”»\n]{4,300})[”»]"
    r"|(?<![\w'])'([^'\n]{4,300})'(?![\w'])"
)
_CODE = (
    r"[A-Z][A-Za-z]+(?:Error|Exception)|E(?:[A-Z]{4,}|AI_[A-Z]+)|[A-Z][A-Z_]{0,20}-?\d{3,6}"
    r"|(?:[A-Z]+_)*ERR(?:OR)?(?:_[A-Z0-9]+)+"
    r"|(?:[A-Z]+_)+(?:ERROR|FAILED|FAILURE|DENIED|REFUSED|NOT_FOUND|EXCEEDED|UNAVAILABLE|EXPIRED)"
    r"|(?:[A-Z][a-z]+)+(?:(?:Does)?Not[A-Z][a-z]+|Denied|Failed|Failure|Exceeded|Exists|BackOff)"
    r"|(?:[A-Z]+_)+(?:FAILED|INVALID)(?:_[A-Z]+)+|(?:[A-Z]+_)+(?:EXHAUSTED|TIMEOUT_EXCEEDED)"
    r"|(?:invalid|unauthorized|unsupported|insufficient)_[a-z_]+|[a-z_]+_(?:denied|exceeded|expired)"
    r"|(?:NoSuch|Invalid|Inconsistent|Missing|Unknown|TooMany)(?:[A-Z][a-z]+)+"
)
# Words that look like error codes but may not be, such as ENABLED, SHA256 or a ticket number.
_MAY_BE_A_NAME = re.compile(r"E(?!CONN|ADDR|AI_|NOT|NOSPC|TIMEDOUT)[A-Z]+|[A-Z_]+-\d+|[A-Z]{3,}\d+")
_CLAUSE = (
    r"((?:(?! (?:when|because|if|unless|until|means|so|after|since|whenever|happens|comes|then"
    r"|is (?:fixed|caused)|[-–—→]|->) )(?![,;.](?:\s|$))[^\n`\"“(]){0,200})"
)
_UNQUOTED = re.compile(
    rf"\b(?:((?:ECONNREFUSED \S*:\d+|exit code \d{{2,3}}|{_CODE}|fatal|error|panic)\b)"
    rf"(?:: {_CLAUSE})?"
    r"|(?i:(?:fail|crash|die|abort)\w*(?: \w+){0,4}? with|you (?:see|get|hit)|says|prints|gives"
    rf"|answers|complains(?: that)?):? (?!an? |the ){_CLAUSE})"
)
# Words that occur in too many failures to identify one.
_COMMON = {
    name.casefold() for name in dir(builtins) if name.endswith(("Error", "Exception"))
} | frozenset(
    """error errors enoent eacces eperm eexist einval elifecycle rangeerror nullpointerexception
    runtimeexception failed exit code status with command fatal not found permission denied no
    such file or directory err test tests build""".split()  # noqa: SIM905
)
_VARYING = re.compile(r"<[^<>]{1,40}>|\$?\{[^{}]{1,40}\}|(?<!\S)['\"]?~?/\S+|\S*/|\x1b\[[\d;]*m")
_CIRCUMSTANCE = re.compile(r" (?:on|in|from|at|behind|during|while|and|with|under|is|needs) ")
_BREAK = re.compile(r"[,;.:](?:\s|$)|\n\s*[-*\n]|—| (?:on|in|during|when|means) ")
_STRETCH = 4
_TELLING_WORDS = 2
_SMALL = frozenset(
    "a an the is are was be it to of in on at by for and if when that this we".split()  # noqa: SIM905
)
_COMMAND_LIKE = re.compile(r"^[^A-Z](?:\S* \S+ \S+ \S+$|.*(?: -|[=(|&<]))")
# The host of a refused connection. Only the port identifies the service that is down.
_ADDRESS = re.compile(r"(?<=ECONNREFUSED )\S*:(?=\d+\b)")
_PORT = re.compile(r"(?:\.\d+:|::1?\]?:|localhost:|\bport )(\d{2,5})\b")
_WORD = re.compile(r"\w+")
_INNER = re.compile(r"(?<!\w)['\"‘“`]([^'\"’”`]+)['\"’”`]")
_NUMBERED = frozenset(["code", "status", "errno", "error", "http", "signal", "exit"])


class Quote(NamedTuple):
    words: tuple[str, ...]
    """The error's words, without those that vary between occurrences."""
    needed: frozenset[str]
    """The names that must match, because they distinguish this error from similar ones."""
    start: int
    is_exact: bool = False

    @property
    def keys(self) -> list[str]:
        if self.is_exact:
            return [" ".join(self.words)]
        return sorted(self.needed or self.words, key=lambda word: (len(word), word))[-2:]


class Output:
    def __init__(self, text: str) -> None:
        text = _ADDRESS.sub("", re.sub(r"\x1b\[[\d;]*m", "", text))
        self.words = _WORD.findall(text.casefold())
        failing = [line[:500] for line in text.split("\n") if SIGN.search(line[:500])]
        self.stretches = {
            " ".join(words[first : first + length])
            for words in (
                _WORD.findall(line.casefold()) for line in failing[:20] + failing[20:][-60:]
            )
            for length in (_STRETCH - 1, _STRETCH)
            for first in range(len(words) - length + 1)
        }
        self.places: dict[str, list[int]] = {}
        for position, word in enumerate(self.words):
            self.places.setdefault(word, []).append(position)

    def has(self, quote: Quote) -> bool:
        """Whether this tool output contains the quoted error.

        It needs all the words of a short quote, or 4/5 of a long one, in order and close together.
        """
        if quote.is_exact:
            return quote.keys[0] in self.stretches
        rare = min(filter(None, map(self.places.get, quote.keys)), key=len, default=[])
        wanted, reach = set(quote.words), len(quote.words)
        for place in rare[:20] + rare[20:][-20:]:
            near = self.words[max(place - reach - _SLACK_WORDS, 0) : place + reach + _SLACK_WORDS]
            lacking = wanted.difference(near)
            if len(lacking) <= (len(wanted) - 1) // 5 and not lacking & quote.needed:
                present = [word for word in quote.words if word not in lacking]
                if _in_order(present, near):
                    return True
        return False


def _in_order(words: list[str], among: list[str]) -> bool:
    """Whether `words` occur in order in `among`. Up to three words must also be adjacent."""
    if len(words) <= 3:
        return (
            f" {' '.join(words)} " in f" {' '.join(w for w in among if _lasts(w) or w in words)} "
        )
    rest = iter(among)
    return all(word in rest for word in words)


@lru_cache(maxsize=1024)
def quoted_errors(text: str) -> tuple[Quote, ...]:
    found: dict[tuple[str, ...], Quote] = {}
    for said, start in _candidates(text[:READ_CHARS]):
        words = _lasting_words(said)[:_LONGEST_WORDS]
        is_code = re.search(rf"\b(?:{_CODE})\b", said)
        if set(words) - _COMMON and (len(words) > 1 or is_code) and len(found) < _MOST:
            found.setdefault(words, _quote(said, words, start))
    return (*found.values(), *islice(_stretches(text[:READ_CHARS], found.values()), _MOST))


def declared_error(said: str) -> Quote:
    words = _lasting_words(said) or tuple(_WORD.findall(said.casefold()))
    return _quote(said, words[:_LONGEST_WORDS], 0)


def signature(error: str) -> str:
    """Return the words and ports by which an error is known again, or "" if it has too few."""
    words = _lasting_words(error)
    is_telling = len(set(words) - _COMMON - _SMALL) >= _TELLING_WORDS
    return " ".join([*words, *_PORT.findall(error)]) if is_telling else ""


def _quote(said: str, words: tuple[str, ...], start: int) -> Quote:
    names = [*_INNER.findall(said), *re.findall(r"\w*(?:\d|_|[a-z][A-Z])\w*", said)]
    needed = {word for name in names for word in _WORD.findall(name.casefold())}
    return Quote(words, frozenset(needed.difference(_COMMON).intersection(words)), start)


def _stretches(text: str, quotes: Iterable[Quote]) -> Iterator[Quote]:
    """Yield short phrases around words such as "denied", as errors that may be in the text.

    People seldom put errors in quotation marks. Sentences that have one of `quotes` are skipped,
    since a part of that error would match other errors.
    """
    marked = {sentence_at(text, quote.start) for quote in quotes if len(quote.words) > 1}
    prose = "\n".join(" " * len(line) if in_code else line for line, in_code in marked_lines(text))
    for sign in islice(SIGN.finditer(prose), _MOST):
        if sentence_at(text, sign.start()) in marked or not _is_wording(sign[0]):
            continue
        clause = _BREAK.split(prose[max(sign.start() - 80, 0) : sign.start()])[-1]
        before, own = _WORD.findall(clause.casefold())[-3:], _WORD.findall(sign[0].casefold())
        after = _WORD.findall(_BREAK.split(prose[sign.end() : sign.end() + 80])[0].casefold())
        words = [*before, *own, *after]
        for first in range(max(len(before) + len(own) - _STRETCH, 0), len(before) + 1):
            some = tuple(words[first : first + _STRETCH])
            telling = {word for word in some if len(word) > 1} - _COMMON - _SMALL - set(own)
            is_enough = len(some) == _STRETCH or (len(some) == len(words) == _STRETCH - 1)
            if is_enough and telling and not {some[0], some[-1]} & _SMALL:
                yield Quote(some, frozenset(telling), sign.start(), is_exact=True)


def _is_wording(sign: str) -> bool:
    """Whether a word that signals failure is likely from an error message, not from prose."""
    return not re.fullmatch(r"errors?|exceptions?|fails?|failing", sign, re.IGNORECASE)


def _candidates(text: str) -> Iterator[tuple[str, int]]:
    start = 0
    for line, in_code in marked_lines(text):
        if in_code and re.match(
            rf"\s*(?:[\w.]+\.)?(?:{_CODE}|(?i:error|fatal|panic|npm err))", line
        ):
            yield line[:300], start
        elif not in_code:
            yield from _in_prose(text, line, start)
        start += len(line) + 1


def _in_prose(text: str, line: str, start: int) -> Iterator[tuple[str, int]]:
    def is_told(position: int) -> bool:
        return bool(_TELLS.search(sentence_at(text, start + position)))

    def taken(quote: re.Match[str]) -> bool:
        said = quote[quote.lastindex or 0]
        if re.search(r"=>|[=;{]\s*$|^\w+\(.*\)$|^(?:throw|raise|new) ", said):
            return False
        before = line[max(quote.start() - 24, 0) : quote.start()]
        is_announced = re.search(r"(?i)\b(?:with|error|says|see|throws|message|prints):? $", before)
        is_message = len(said.split()) > 1 and (SIGN.search(said) or re.match(_CODE, said))
        is_sentence = len(said.split()) > 3 and not _COMMAND_LIKE.search(said)
        return bool(
            is_message or is_sentence or (is_announced and " " in said and is_told(quote.start()))
        )

    quotes = list(filter(taken, islice(_QUOTE.finditer(line), 4 * _MOST)))
    for quote in quotes:
        said = quote[quote.lastindex or 0]
        yield said, start + quote.start()
        line = line[: quote.start()] + "`" * len(quote[0]) + line[quote.end() :]
        # Tools reword their messages, and keep their codes.
        line += "".join(f" {code}" for code in re.findall(r"\b(?:[A-Z]+_)+E\w+", said))
    for found in islice(_UNQUOTED.finditer(line), _MOST):
        code, message, clause = found.groups()
        if clause and re.search(_CODE, clause):
            yield from _in_prose(text, clause, start + found.start(3))
        elif message or (clause and (SIGN.search(clause) or len(clause.split()) > 2)):
            yield _without_circumstances(f"{code or ''} {message or clause}"), start + found.start()
        elif code and (is_told(found.start()) or not _MAY_BE_A_NAME.fullmatch(code)):
            yield code, start + found.start()


def _without_circumstances(said: str) -> str:
    """Cut off the words after an unquoted error that say where and when it happens."""
    for found in _CIRCUMSTANCE.finditer(said):
        words = _lasting_words(said[: found.start()])
        if len(words) > 2 and len(set(words) - _COMMON) > 1:
            return said[: found.start()]
    return said


def _lasting_words(said: str) -> tuple[str, ...]:
    words = _WORD.findall(_VARYING.sub(" ", _ADDRESS.sub("", said)).casefold())
    pairs = zip(["", *words], words, strict=False)
    is_brief = len(words) <= 3
    return tuple(w for before, w in pairs if _lasts(w) or is_brief or before in _NUMBERED)


def _lasts(word: str) -> bool:
    return not (word[0].isdigit() or re.fullmatch(r"(?=.*\d)[\da-f]{7,}", word))
