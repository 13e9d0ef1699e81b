"""What a tool call reads and writes: a client's own tools, patches, diffs and shell commands."""

import codecs
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from carnet.model.turns import texts_in
from carnet.text.shell import Command, Words, commands_in, parse

# The clients' names for these arguments, in lower case and without underscores.
_OLD = re.compile(r"old(?:str|string|text)|targetcontent")
_NEW = re.compile(r"new(?:str|string|text|source|code)|inserttext|code(?:edit)?|replacementcontent")
_WHOLE = re.compile(r"contents?|filetext|codecontent")
_SEARCH_AND_REPLACE = re.compile(
    r"(?ms)^[-<]{3,} SEARCH\n(.*?)^={3,}\n(.*?)^[+>]{3,} REPLACE", re.ASCII
)
_LINE_NUMBER = re.compile(r"(?m)^ *\d+(?:[\t→]|[.:|] | \| )")

_PATCHED = re.compile(r"\*\*\* (?:(?:Update|Add|Delete) File|(Move to)): (.+)")
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_NO_FILE = "/dev/null"

_READERS = re.compile(
    r"cat|sed|head|tail|nl|less|more|bat|rg|grep|awk|ls|find|fd|wc|echo|printf|cd|pwd|sort|uniq|jq"
    r"|diff|tree|(?:ba|z)?sh -\w*c|carnet|git (?:--no-pager )?(?:diff|show|log|grep|blame|status)"
    r"|(?i:get-content|gc|select-string)"
)
_SUBSTITUTION = re.compile(r"s([^\w\s\\])((?:\\.|(?!\1)[^\\])*)\1((?:\\.|(?!\1)[^\\])*)\1")
_INSERTION = re.compile(r"(?s)(?:\d+|\$|/.*?/) ?[aic][\\ ]\s*(.*)")
_INTERPRETERS = re.compile(r"python[\d.]*|node|bun|deno|ruby|perl|php")
_POWERSHELL_WRITERS = ("set-content", "add-content", "out-file")
_MOST_COMMANDS = _MOST_WORDS = 40


@dataclass(frozen=True)
class FileUse:
    """A file that a tool call reads, edits or only mentions, with the code that the call shows."""

    path: str
    kind: Literal["read", "edit", "mention"] = "read"
    shown: str | None = None
    """What was read, or an edit's lines with those around them. None if the call does not say."""
    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    overwrites: bool = False
    """Whether `added` takes the place of all that the file has."""


def of_tool(tool: str, files: Sequence[str], arguments: object, result: object) -> list[FileUse]:
    """Describe a call of one of a client's own tools, whose arguments name `files`."""
    if "patch" in tool.lower():
        return [use for text in texts_in(arguments) for use in in_patch(text)]
    edit = _edit_in(arguments)
    if edit.added or edit.removed:
        return [replace(edit, path=file) for file in files]
    if not re.search(r"read|view", tool, re.IGNORECASE):
        return [FileUse(file, "edit" if "edit" in tool.lower() else "mention") for file in files]
    # Some clients pass on only the file's name or size.
    text = max(texts_in(result), key=len, default="")
    shown = _LINE_NUMBER.sub("", text) if "\n" in text and len(files) == 1 else None
    return [FileUse(file, "read", shown) for file in files]


def _edit_in(arguments: object) -> FileUse:
    added, removed, overwrites, waiting = [], [], False, [arguments]
    while waiting:
        part = waiting.pop()
        waiting += reversed(part) if isinstance(part, list) else ()
        for name, value in part.items() if isinstance(part, dict) else ():
            key = str(name).lower().replace("_", "")
            if not isinstance(value, str):
                waiting.append(value)
            elif _OLD.fullmatch(key):
                removed.append(value)
            elif _NEW.fullmatch(key) or _WHOLE.fullmatch(key):
                added.append(value)
                overwrites = bool(_WHOLE.fullmatch(key))
            elif key == "diff":
                for old, new in _SEARCH_AND_REPLACE.findall(value):
                    removed.append(old)
                    added.append(new)
    return FileUse("", "edit", None, added, removed, overwrites)


def in_patch(text: str) -> list[FileUse]:
    """Read a unified diff, or a patch in the format of `apply_patch`."""
    is_diff = not re.search(
        r"(?m)^\s*\*\*\* (?:Begin Patch|\w+ File: )", text[:1000].partition("@@")[0]
    )
    files = _diff_files if is_diff else _apply_patch_files
    return [
        FileUse(
            path,
            "edit",
            "\n".join(line[1:] for line in lines),
            ["\n".join(line[1:] for line in lines if line[:1] == "+")],
            ["\n".join(line[1:] for line in lines if line[:1] == "-")],
        )
        for path, lines in files(text.replace("\r\n", "\n").split("\n"))
    ]


def _apply_patch_files(lines: list[str]) -> list[tuple[str, list[str]]]:
    files: list[tuple[str, list[str]]] = []
    for line in lines:
        if header := _PATCHED.fullmatch(line):
            # A file that is moved has its lines under both names.
            files.append((header[2].strip(), files[-1][1] if header[1] and files else []))
        elif files and line[:1] in ("+", "-", " "):
            files[-1][1].append(line)
    return files


def _diff_files(lines: list[str]) -> list[tuple[str, list[str]]]:
    files: list[tuple[str, list[str]]] = []
    old_name, old_left, new_left = "", 0, 0
    for line in lines:
        # Count a hunk's lines, since an added line can look like a file's header.
        if (old_left > 0 or new_left > 0) and line[:1] in ("+", "-", " ", ""):
            files[-1][1].append(line)
            old_left, new_left = old_left - (line[:1] != "+"), new_left - (line[:1] != "-")
        elif line.startswith("--- "):
            old_name = _diff_name(line)
        elif line.startswith("+++ "):
            files.append((old_name if (name := _diff_name(line)) == _NO_FILE else name, []))
        elif files and (hunk := _HUNK.match(line)):
            old_left, new_left = (int(count[:9]) for count in hunk.groups("1"))
    return files


def _diff_name(header: str) -> str:
    name = header[4:].partition("\t")[0]
    if name.startswith('"'):
        name = codecs.escape_decode(name[1:-1].encode(), "ignore")[0].decode(errors="replace")
    return re.sub(r"^[ab]/", "", name)


def only_reads(line: str) -> bool:
    """Whether a shell line only reads, so that an error in its output is just a file's text."""
    return all(map(_reads, commands_in(line)))


def of_shell(line: str, output: str | None = None) -> list[FileUse]:
    """Describe what a shell line does to files. Words that it reads or mentions may be no files."""
    folder, uses, commands = "", list[FileUse](), parse(line)[:_MOST_COMMANDS]
    # What `tee` or a group's redirection writes is what the line's other commands print.
    printed = "\n".join(_printed_by(command) for command in commands if not command.outputs)
    for command in commands:
        if command.program == "cd" and command.words[1:]:
            target = command.words[1]
            folder = target if target.startswith("~") else posixpath.join(folder, target)
            continue
        written = [use for use in _written_by(command, printed) if not use.path.startswith("/dev/")]
        is_read = _reads((command.program, *command.words[1:]))
        names = dict.fromkeys([*command.words[:_MOST_WORDS], *command.sources])
        others = [
            FileUse(name, "read", output or None) if is_read else FileUse(name, "mention")
            for name in names
            if not name.startswith("-") and all(name != use.path for use in written)
        ]
        uses += [
            use if use.path[:1] == "~" else replace(use, path=posixpath.join(folder, use.path))
            for use in [*written, *others]
        ]
    return uses


def _reads(run: Words) -> bool:
    return any(_READERS.fullmatch(" ".join(run[:length])) for length in (1, 2, 3))


def _printed_by(command: Command) -> str:
    if command.program not in ("echo", "printf"):
        return command.input if command.program in ("cat", "tee") else ""
    words = (word for word in command.words[1:] if not re.fullmatch(r"-[neE]+|--", word))
    return " ".join(words).replace("\\n", "\n")


def _written_by(command: Command, printed: str) -> Iterator[FileUse]:
    program, arguments = command.program.lower(), command.words[1:]
    plain = [word for word in arguments if not word.startswith("-")]
    text = (
        _printed_by(command) or command.input * (not program) or printed * (program in ("tee", ""))
    )
    for file in [*command.outputs, *(plain if program == "tee" else ())]:
        appends = file in command.appended or "-a" in arguments or "--append" in arguments
        yield FileUse(file, "edit", added=[text], overwrites=bool(text) and not appends)
    if program in ("apply_patch", "patch") or (program == "git" and "apply" in plain):
        yield from in_patch(command.input or "\n".join(plain))
    elif program in ("sed", "perl") and any(re.match(r"-\w*i|--in-", own) for own in arguments):
        yield from _edited_in_place(plain)
    elif program in _POWERSHELL_WRITERS and plain:
        after = dict(zip(map(str.lower, arguments), arguments[1:], strict=False))
        file = after.get("-path") or after.get("-literalpath") or after.get("-filepath") or plain[0]
        yield FileUse(file, "edit", added=[command.input, *(own for own in plain if own != file)])
    elif _INTERPRETERS.fullmatch(program):
        # Which part of a script is the new text cannot be told, so none of it counts as added.
        script = "\n".join([command.input, *plain])
        names = re.findall(r"[\"']([\w./-]+\.\w{1,8})[\"']", script) if "write" in script else []
        yield from (FileUse(name, "edit", script) for name in dict.fromkeys(names[:_MOST_WORDS]))


def _edited_in_place(words: list[str]) -> Iterator[FileUse]:
    """Read the arguments of `sed -i` or `perl -pi`, which are scripts and files."""
    added, removed, files = [], [], []
    for word in filter(None, words):
        if inserted := _INSERTION.fullmatch(word):
            added.append(inserted[1])
        elif changes := _SUBSTITUTION.findall(word) if _looks_like_script(word) else []:
            removed += [re.sub(r"\\(\W)", r"\1", old) for _, old, _ in changes]
            added += [re.sub(r"\\(\W)", r"\1", new).replace("\\n", "\n") for _, _, new in changes]
        else:
            files.append(word)
    return (FileUse(file, "edit", None, added, removed) for file in files)


def _looks_like_script(word: str) -> bool:
    """Whether a word begins with a substitution, unlike the path `tests/a/b/c.py`."""
    return bool(re.match(r"\s*(?:(?:[\d,$]+|/.*?/) ?)?s[^\w\s.]", word))
