"""Finding lessons in a conversation: rules, corrections and fixes that may be worth remembering."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from carnet.model.turns import FAILED, RAN, Kind
from carnet.text.powershell import as_bash, looks_like_powershell
from carnet.text.private import without_private
from carnet.text.prose import own_words
from carnet.text.shell import commands_in
from carnet.text.statements import correction_in, extract

_CALL = re.compile(
    rf"^(?:{re.escape(RAN)}(.*)|(?!failed: |  ).*)(?:{FAILED}(.*(?:\n  .*)*))?", re.MULTILINE
)
_INSPECTING_PROGRAMS = frozenset(
    "ls cat sed grep rg find head tail cd echo which test [ diff wc awk stat pwd sleep true".split()  # noqa: SIM905
)
_WRITES = re.compile(r"\bsed\b.* (?:-\w*i|--in-place)| -(?:delete|exec)\b|>(?![&>]| ?/dev/null)")
_READING_TOOL = re.compile(r"(?i)read|view|grep|glob|search|list|ls\b")
# Ordinary test, compiler and lint failures are part of the work, and are not lessons.
_ROUTINE_FAILURE = re.compile(
    r"(?i)assert|expect|\d+ (?:tests? )?(?:failed|failing|errors?|problems?)|^FAIL|FAILURES"
    r"|\bTS\d{4}|error\[E\d|(?:Syntax|Type|Name|Attribute|Indentation|Reference|Key|Value)Error"
    r"|\.\w{1,4}:\d+:|would reformat|nothing to commit"
)
_NOTABLE_TRIES = 3


class Lesson(NamedTuple):
    kind: Literal["rule", "correction", "fix"]
    turn: int
    """The turn's index in the list given to `lessons_in`."""
    text: str


@dataclass
class _FailedCommand:
    """A command that failed, and what happened to its retries."""

    turn: int
    command: str
    error: str
    failures: int = 1
    last_failed: str = ""
    """The command line of the latest failure."""
    has_acted: bool = False
    """Whether anything that could be a fix was done after the latest failure."""
    passed: str = ""
    """The command line that first worked after the latest failure."""


def lessons_in(turns: Sequence[tuple[Kind, str]], *, has_begun: bool = False) -> list[Lesson]:
    """Find the user's rules and corrections, and fixes of failed commands, in a list of turns.

    `has_begun` means that the assistant spoke before the first of these turns.
    """
    found = list(_fixes((n, text) for n, (kind, text) in enumerate(turns) if kind == "tool"))
    for n, (kind, text) in enumerate(turns):
        has_begun |= kind != "user"
        if kind == "user" and (words := own_words(without_private(text))):
            if stated := extract(words):
                found += [Lesson("rule", n, sentence) for sentence, _ in stated[:3]]
            elif has_begun and (correction := correction_in(words)):
                found.append(Lesson("correction", n, correction))
    return sorted(found, key=lambda lesson: lesson.turn)


def _fixes(calls: Iterable[tuple[int, str]]) -> Iterator[Lesson]:
    troubles: dict[tuple[str, ...], _FailedCommand] = {}
    last = ""
    for n, text in calls:
        for call in filter(lambda call: call[0], _CALL.finditer(f"\n{text}")):
            # A failure that was read separately from its call has no command, so use the last one.
            command, error = (call[1] or "") if call[0].partition("\n")[0] else last, call[2]
            # Most sessions have hundreds of commands and few failures, and parsing one is slow.
            purpose, last = _purpose(command) if troubles or error is not None else (), command
            is_action = error is None and (purpose or _may_write(call[0], command))
            for known, trouble in troubles.items() if is_action else ():
                trouble.has_acted |= known != purpose and not trouble.passed
            if purpose and error is not None:
                trouble = troubles.setdefault(purpose, _FailedCommand(n, command, error, 0))
                trouble.failures, trouble.passed = trouble.failures + 1, ""
                trouble.last_failed, trouble.has_acted = command, False
            elif purpose in troubles:
                troubles[purpose].passed = troubles[purpose].passed or command
    for trouble in troubles.values():
        was_changed = trouble.has_acted or trouble.passed != trouble.last_failed
        is_routine = _ROUTINE_FAILURE.search(trouble.error) and trouble.failures < _NOTABLE_TRIES
        if trouble.passed and trouble.error and was_changed and not is_routine:
            error = " ".join(trouble.error.split())
            yield Lesson(
                "fix", trouble.turn, f"`{trouble.command}` failed, and later worked: {error}"
            )


def _may_write(call: str, command: str) -> bool:
    """Whether a file tool's call, or a command line of programs like `sed`, may change a file."""
    return bool(_WRITES.search(command)) if command else not _READING_TOOL.match(call)


def _purpose(line: str) -> tuple[str, ...]:
    """A command line's last significant program and subcommand, to match retries of it."""
    line = as_bash(line) if looks_like_powershell(line) else line
    for words in reversed(commands_in(line) if line else []):
        if words[0] not in _INSPECTING_PROGRAMS:
            plain = [word for word in words[1:3] if re.fullmatch(r"[a-z][\w:.-]*", word)]
            return words[0], *plain[: 1 + (plain[:1] == ["run"])]
    return ()
