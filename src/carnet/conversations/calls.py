"""Reading a conversation's tool turns: what was run and edited, what failed, and what fixed it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from carnet.model.edits import of_shell
from carnet.model.turns import COMMITTED, FAILED, GIT_COMMIT, RAN
from carnet.text.powershell import as_bash, looks_like_powershell
from carnet.text.shell import commands_in

_CALL = re.compile(rf"^((?!failed: |  ).*)(?:{FAILED}(.*(?:\n  .*)*))?", re.MULTILINE)
_INSPECTING_PROGRAMS = frozenset(
    "ls cat sed grep rg find head tail cd echo which test [ diff wc awk stat pwd sleep true".split()  # noqa: SIM905
)
_WRITES = re.compile(r"\bsed\b.* (?:-\w*i|--in-place)| -(?:delete|exec)\b|>(?![&>]| ?/dev/null)")
_MAY_EDIT = re.compile(r">|\b(?:sed|perl|tee)\b|(?i:-content|out-file)")
_MAY_MOVE = re.compile(r"\b(?:mv|rm) ")
_READING_TOOL = re.compile(r"(?i)read|view|grep|glob|search|list|ls\b")
_EDITING_TOOL = re.compile(r"(?i)edit|write|patch|replace|create|delete|insert")
_REVERTS = re.compile(r"\bgit (?:revert|restore|reset|stash|checkout (?:--|\.))")
# Ordinary test, compiler and lint failures are part of the work, and are not lessons.
_ROUTINE_FAILURE = re.compile(
    r"(?i)assert|expect|\d+ (?:tests? )?(?:failed|failing|errors?|problems?)|^FAIL|FAILURES"
    r"|\bTS\d{4}|error\[E\d|(?:Syntax|Type|Name|Attribute|Indentation|Reference|Key|Value)Error"
    r"|\.\w{1,6}(?::\d+:|\(\d+,\d+\))|cannot find .* in (?:this )?scope|would reformat"
    r"|nothing to commit"
)
_WRONG_FOLDER = re.compile(r"(?i)no such file or directory|not a git repository")
_HIDES_FAILURE = re.compile(r"\|[|&]? *(?:head|tail|grep|tee|true|echo|cat|sed|awk|wc)\b|; *echo\b")
_MOST_STEPS = 6


class Call(NamedTuple):
    turn: int
    line: str
    """`$ COMMAND`, a tool's name with its files, or a commit that git reported."""
    error: str | None

    @property
    def command(self) -> str:
        return self.line.removeprefix(RAN) if self.line.startswith(RAN) else ""

    @property
    def commit(self) -> str:
        """The hash and the subject of the commit that this line reports, if it does."""
        return self.line.removeprefix(COMMITTED) if self.line.startswith(COMMITTED) else ""

    @property
    def is_commit(self) -> bool:
        return bool(self.commit or (self.error is None and GIT_COMMIT.search(self.command)))

    @property
    def is_revert(self) -> bool:
        return bool(_REVERTS.search(self.command))

    @property
    def edited(self) -> list[str]:
        tool, _, files = self.line.partition(" ")
        if self.error is not None or not files:
            return []
        if command := self.command:
            uses = of_shell(_in_bash(command)) if _MAY_EDIT.search(command) else []
            moved = _moved_by(command) if _MAY_MOVE.search(command) else []
            return [*(use.path for use in uses if use.kind == "edit"), *moved]
        if not _EDITING_TOOL.search(tool):
            return []
        return (
            [name.strip('"') for name in re.findall(r'"[^"]+"|\S+', files)]
            if "patch" in tool.lower()
            else [files]
        )


@dataclass
class Fix:
    """A command that failed, and what happened until it worked."""

    failed: Call
    """Its first failure."""
    error: str
    failures: int = 0
    last_failed: str = ""
    """The command line of the latest failure."""
    steps: list[Call] = field(default_factory=list)
    """What was done since the latest failure that could be a fix."""
    passed: Call | None = None
    """The call that first worked after the latest failure."""

    @property
    def is_routine(self) -> bool:
        return bool(_ROUTINE_FAILURE.search(self.error))

    @property
    def is_proven(self) -> bool:
        """Whether what worked was the same job, soon after, with nothing to hide its failure."""
        if not self.passed or len(self.steps) > _MOST_STEPS or _WRONG_FOLDER.search(self.error):
            return False
        failed, passed = (_significant(call.command) for call in (self.failed, self.passed))
        is_hidden = _HIDES_FAILURE.search(self.passed.command)
        return not is_hidden and _operands(failed) <= _operands(passed)


def calls_in(turns: Iterable[tuple[int, str]]) -> list[Call]:
    """Return the calls in tool turns, which are given as (number, text)."""
    calls: list[Call] = []
    for turn, text in turns:
        for found in _CALL.finditer(f"\n{text}"):
            if found[1]:
                calls.append(Call(turn, found[1], found[2]))
            elif found[0] and calls:
                # The transcript was read while the call ran, so its failure came by itself.
                calls[-1] = calls[-1]._replace(error=found[2])
    return calls


def fixes_in(calls: Iterable[Call]) -> list[Fix]:
    """Find the commands that failed, and that worked once something had been changed."""
    troubles: dict[tuple[str, ...], Fix] = {}
    for call in calls:
        # Most sessions have hundreds of commands and few failures, and parsing one is slow.
        purpose = _purpose(call.command) if troubles or call.error is not None else ()
        if call.error is None and (purpose or _may_write(call)):
            for known, trouble in troubles.items():
                trouble.steps += [call] if known != purpose and not trouble.passed else []
        if purpose and call.error is not None:
            trouble = troubles.setdefault(purpose, Fix(call, call.error))
            trouble.failures, trouble.passed = trouble.failures + 1, None
            trouble.last_failed, trouble.steps = call.command, []
        elif purpose in troubles:
            troubles[purpose].passed = troubles[purpose].passed or call
    return [
        own
        for own in troubles.values()
        if own.passed and own.error and (own.steps or own.passed.command != own.last_failed)
    ]


def is_other_job(command: str, earlier: str) -> bool:
    """Whether two lines give one subcommand different things to work on, as two installs do.

    Their errors may then begin alike, and still have different causes.
    """
    now, then = _significant(command), _significant(earlier)
    is_same_kind = _purpose(command) == _purpose(earlier) and len(_purpose(command)) > 1
    return is_same_kind and _operands(now) != _operands(then)


def _moved_by(line: str) -> list[str]:
    """The files that a line renames or deletes."""
    commands = (words[words[0] == "git" :] for words in commands_in(_in_bash(line)))
    named = (word for words in commands if words[:1] in (("mv",), ("rm",)) for word in words[1:])
    return [word for word in named if re.fullmatch(r"[\w./@-]*\w\.\w+", word)]


def _may_write(call: Call) -> bool:
    """Whether a file tool's call, or a command line of programs like `sed`, may change a file."""
    if call.command:
        return bool(_WRITES.search(call.command))
    return not (_READING_TOOL.match(call.line) or call.commit)


def _purpose(line: str) -> tuple[str, ...]:
    """A command line's last significant program and subcommand, to match retries of it."""
    if not (words := _significant(line)):
        return ()
    plain = [word for word in words[1:3] if re.fullmatch(r"[a-z][\w:.-]*", word)]
    return words[0].rstrip("0123456789."), *plain[: 1 + (plain[:1] == ["run"])]


def _significant(line: str) -> Sequence[str]:
    """The words of a line's last command that does more than look around."""
    commands = reversed(commands_in(_in_bash(line)) if line else [])
    return next((words for words in commands if words[0] not in _INSPECTING_PROGRAMS), ())


def _operands(words: Sequence[str]) -> set[str]:
    return {word.rstrip("/").rpartition("/")[2] for word in words[1:] if not word.startswith("-")}


def _in_bash(line: str) -> str:
    return as_bash(line) if looks_like_powershell(line) else line
