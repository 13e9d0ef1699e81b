"""The commands in a shell line. Nothing is run or expanded."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

Words = tuple[str, ...]

_READ_CHARS = 20_000
_MOST_COMMANDS = 40
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]{0,300})\n.*?(?:\n\s*\2\b|\Z)", re.DOTALL)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_PARTING = "();|&\n`"
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_KEYWORDS = frozenset(["if", "then", "else", "elif", "do", "while", "until", "!", "{", "$"])
_SHELLS = frozenset(["sh", "bash", "zsh", "dash"])
# Each runs the rest of its line as another command.
_WRAPPER = re.compile(
    r"(?:sudo(?: -[ug] \S+)?|env|time|nohup|nice|exec|command|xargs|timeout|npx|bunx|uvx"
    r"|(?:uv|poetry|pipenv|pdm) run|(?:pnpm|npm|yarn|bundle) (?:exec|dlx)"
    r"|(?:pnpm|yarn)(?! (?:run|test|dev|build|lint|check|install|add)\b)|python[\d.]* -m)"
    r"(?: (?:-\S*|\d+[smh]?))* "
)


def commands_in(line: str) -> list[Words]:
    """Each begins with its program's name. `sudo make` gives both itself and `make`."""
    return list(dict.fromkeys(_commands(line[:_READ_CHARS], depth=3)))[:_MOST_COMMANDS]


def arguments_in(line: str) -> list[Words]:
    """As they were written, so that a program's path is kept."""
    return list(_simple_commands(line[:_READ_CHARS])[:_MOST_COMMANDS])


def _commands(line: str, depth: int) -> Iterator[Words]:
    for words in _simple_commands(line):
        for _ in range(depth):
            while words and (words[0] in _KEYWORDS or _ASSIGNMENT.fullmatch(words[0])):
                words = words[1:]
            if not words:
                break
            words = (words[0].rpartition("/")[2].removesuffix(".exe"), *words[1:])
            yield words
            if words[0] in _SHELLS and words[2:] and re.fullmatch(r"-\w*c", words[1]):
                yield from _commands(words[2], depth - 1)
            wrapper = _WRAPPER.match(" ".join(words))
            words = words[wrapper[0].count(" ") :] if wrapper else ()


@lru_cache(maxsize=16)
def _simple_commands(line: str) -> tuple[Words, ...]:
    """Cached, since a hook asks several things of one line, and shlex is slow on a long one."""
    return tuple(_split(line))


def _split(line: str) -> Iterator[Words]:
    line = _COMMENT.sub("", _HERE_DOCUMENT.sub(r"\3", line.replace("\\\n", " ")))
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_PARTING + "<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    # What came before an unclosed quote is still known.
    with suppress(ValueError):
        for token in lexer:
            if token and not token.strip(_PARTING):
                yield from [tuple(words)] * bool(words)
                words = []
            elif token.strip("<>&"):
                words.append(token)
    yield from [tuple(words)] * bool(words)
