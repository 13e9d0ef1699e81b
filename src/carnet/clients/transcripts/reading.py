"""What the clients' transcript readers share: splitting streams into records, and bookmarks.

A record gives turns, which are stored, and evidence: all its other text, which is never stored
but can show which values are secret.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from carnet.clients.transcripts.injected import UNSPACED_ASCII, head, typed_text
from carnet.model.memory import time_of
from carnet.model.turns import (
    COMMITTED,
    FAILED,
    GIT_COMMIT,
    RAN,
    REMEMBERED,
    Evidence,
    Kind,
    LiftedRewind,
    Rewind,
    Turn,
    at,
    files_and_command,
    listed,
    string,
    texts_of,
    unwrapped,
)
from carnet.projects.repository import remote_identity
from carnet.text.plain import digest, one_line
from carnet.text.private import without_private
from carnet.text.structured import load_json

TURN_CHARS = 30_000
"""The most characters in a turn. A longer message keeps its beginning and its end."""

_COMMAND_CHARS = 400
_ERROR_CHARS = 300
_ERROR_LINES = 3
_RECENT = 64
_UNIQUE_ID_CHARS = 16
_MOST_PROMPTS = 200
_MOST_HELD = 16
_SHORT_DIGEST = 10
# What clients put around a tool's output, and their hooks after it.
_FRAME = re.compile(
    r"(?:Chunk ID|Wall time|Original token count|Total output lines|Process Group PGID):"
    r"|Process exited|Exit code|Exit Code|Output:$|</?(?:untrusted_context|shellId)"
)
_HOOK_TEXT = re.compile(r"<hook_context>|<system[-_]reminder>|From Carnet, |had Carnet stop")
# A here-document of Bash, or a here-string of PowerShell, is a file's contents.
_HERE_TEXT = re.compile(r"""<<|@['"]\r?\n""")
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:|Exit Code:) -?[1-9]", re.MULTILINE)
_COMMIT = re.compile(
    r"^(?:Output: )?\[[^\]\n]{1,200} ([0-9a-f]{7,40})\] (.*)$(?=\n |\n*\Z)", re.MULTILINE
)
_ERROR_LINE = re.compile(
    r"error|\berr\b|fail|fatal|panic|exception|cannot|not found|denied|rejected"
)

MAX_RECORD_CHARS = 32_000_000

_TO_BRACE = re.compile(r'(?>[^"{}]++|"(?>[^"\\]++|\\.)*+")*+([{}"]|\Z)', re.DOTALL)

# Skip Claude Code's second copy of an output, encrypted reasoning, images and token counts.
_SKIPPED = frozenset(["toolUseResult", "signature", "encrypted_content", "base64", "usage"])
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LINE_NUMBER = re.compile(r"\n *+\d++(?:→|\t|\| |: )")
_CREDENTIALS = re.compile(
    r"(?<!process)(?<!meta)\.env(?:rc)?\b(?!\.(?:example|sample|template))|printenv|^\$ env\b"
    r"|secret|passw|token(?!i[sz])|credential|pgpass|netrc|(?:_|api.?)key"
    r"|\b(?:op read|pass show|openssl rand)"
)


class Stretch(NamedTuple):
    """Consecutive rows on one branch of a transcript that is a tree. All its ids are digests.

    A new stretch begins at each prompt, and wherever the file changes to another branch.
    """

    line: int
    after: int
    """The `line` of the stretch that this one continues, or 0."""
    since: float
    until: float
    tip: str
    """The id of its last row."""
    prompt: str = ""
    """The id of its first row, if that is a prompt."""
    parent: str = ""
    """The id of that prompt's parent."""
    program: str = ""
    """The kind and version of the client that wrote that prompt."""
    request: str = ""
    """The id of its last request to the model."""
    rewound_at: int = 0
    """The line of the prompt that took it back, -1 if the client marked that rewind, or 0."""


@dataclass
class Bookmark:
    """The position at which to resume reading a file. It is stored, so holds no message text."""

    offset: int = 0
    line: int = 0
    check: str = ""
    """A digest of the content before the offset, used to detect a rewritten file."""
    opening: str = ""
    """A digest of the first line, by which a copy of a transcript that has no id is found."""
    client: str = ""
    session: str = ""
    session_id: str = ""
    cwd: str = ""
    remote: str = ""
    time: float | None = None
    """When the latest prompt was given, for a client that records no time for other rows."""
    delegated: bool = False
    """Whether this is a subagent's transcript, in which the "user" is another agent."""
    has_skipped: bool = False
    """Whether a malformed line was skipped before the offset."""
    exclusions: str = ""
    """A digest of the user's exclusion settings, if they caused anything to be left out."""
    recent: list[str] = field(default_factory=list)
    """Digests of the latest messages and calls, since clients record some of them twice."""
    credential_calls: list[str] = field(default_factory=list)
    """Digests of the ids of the latest calls whose output is likely to hold credentials."""
    commit_calls: list[str] = field(default_factory=list)
    """The same, for calls of `git commit`."""
    prompts: list[list[Any]] = field(default_factory=list)
    """The latest prompts that a rewind can go back to, as [id digest, line, time]."""
    stretches: list[Stretch] = field(default_factory=list)
    """In place of `prompts`, the latest parts of a transcript that is a tree."""
    recent_rows: dict[str, int] = field(default_factory=dict)
    """The line at which each of the latest rows' stretches begins, by the digest of its id."""
    liftable: list[list[Any]] = field(default_factory=list)
    """The rewinds that a later row may lift, as [`Stretch.rewound_at`, *the rewind's fields]."""
    doubted_rewind: int = 0
    """The line of a prompt that took back another process's branch, until it has a reply."""
    held: list[list[Any]] = field(default_factory=list)
    """The latest rows that a later row may need, such as a question, as [key digest, offset]."""
    reverts: dict[str, int] = field(default_factory=dict)
    """For a database: the time from which each session is undone, while that can be redone."""
    latest: float = 0
    """The latest time of any row that was read."""
    is_linked: bool = False
    """Whether the rows name their parents, so that one without a parent starts the session anew."""
    rewinds_by_truncation: bool = False
    is_replaying: bool = False
    """Whether the rows repeat earlier turns under new ids, as they may after a compaction."""
    known_rows: int = 0
    unknown_rows: int = 0
    """How many rows were of a kind that no client's reader knows."""

    def __post_init__(self) -> None:
        # JSON stores them as lists.
        self.stretches = [Stretch(*stretch) for stretch in self.stretches]

    @property
    def has_unique_id(self) -> bool:
        return len(self.session_id) >= _UNIQUE_ID_CHARS


class Answer(NamedTuple):
    """The user's answer to one of an agent's questions."""

    question: object
    """The question as the client's tool gives it: an object with `question` and `options`."""
    texts: list[object]
    """The labels of the options that the user chose, and whatever they typed."""


class Reading:
    """Collects the turns and evidence that a client's reader finds, one row at a time."""

    def __init__(self, file: str, bookmark: Bookmark, *, evidence: bool = False) -> None:
        self.file, self.bookmark = file, bookmark
        self._wants_evidence = evidence
        self._credentials: list[str] = []
        self.locator = ""
        self.turns: list[Turn] = []
        self.rewinds: list[Rewind | LiftedRewind] = []
        self.seconds: float | None = None
        """The current row's time."""
        self.is_known_row = True
        """A reader clears this for a row in its client's format, but of an unknown kind."""
        self._held: dict[int, dict[str, Any]] = {}
        self._time: object = None
        self._id = ""
        self._is_delegated = False
        self._calls: dict[str, str | None] = {}
        """Each tool call's summary, by id. None for Carnet's reads, whose errors are ignored."""

    def found_in(self, row: object) -> Iterator[Turn | Evidence | Rewind | LiftedRewind]:
        """The rewinds and turns that a row gave, and if evidence is wanted, all its other text."""
        while self.rewinds:
            yield self.rewinds.pop(0)
        turns, credentials, self.turns, self._credentials = self.turns, self._credentials, [], []
        yield from turns
        if self._wants_evidence:
            session, stored = self.session, {t.text for t in turns if not t.is_delegated}
            yield from (Evidence(text, session, is_credentials=True) for text in credentials)
            for text in dict.fromkeys(readable_texts(row)):
                if text not in stored:
                    yield Evidence(text, session)

    def at_row(
        self, client: str, time: object, id: object = None, *, delegated: bool = False
    ) -> None:
        """Start a row. `delegated` marks a subagent's row in a file that is not all its own."""
        self.bookmark.client, self._time, self._id = client, time, string(id)
        self._is_delegated, self.seconds = delegated, seconds_of(time)
        self.bookmark.latest = max(self.bookmark.latest, self.seconds or 0)

    def in_session(self, id: object, cwd: object = None) -> None:
        bookmark = self.bookmark
        bookmark.cwd = string(cwd) or bookmark.cwd
        if id and isinstance(id, str) and id != bookmark.session_id:
            bookmark.session_id, bookmark.session = id, ""

    def in_clone_of(self, url: object) -> None:
        self.bookmark.remote = remote_identity(string(url)) or ""

    def is_new(self, key: str) -> bool:
        recent = self.bookmark.recent
        if is_new := (key := digest(key)) not in recent:
            recent[:] = [*recent[-_RECENT:], key]
        return is_new

    def user(self, content: object) -> None:
        self._say("user", typed_text(*texts_of(content)))

    def answers(self, answers: Iterable[Answer]) -> None:
        """Add the user's answers as one turn. The agent's words are quoted, so are not captured."""
        parts = []
        for question, texts in answers:
            options = listed(at(question, "options"))
            meanings = {string(at(o, "label") or o): string(at(o, "description")) for o in options}
            asked, lines = string(at(question, "question")), []
            for text in filter(None, (string(text).strip() for text in texts)):
                if text in meanings:
                    lines += [text.removesuffix(" (Recommended)"), _quoted(meanings[text])]
                elif at(question, "isSecret"):
                    self._credentials.append(text)
                else:
                    lines.append(typed_text(text))
                    if asks_for_credentials(asked):
                        self._credentials.append(text)
            if any(lines):
                parts.append("\n".join(filter(None, [_quoted(asked), *lines])))
        self._say("user", "\n\n".join(parts))

    def approved_plan(self, plan: object) -> None:
        if text := without_private(string(plan)).strip():
            self._say("user", f"Approved plan:\n\n{text}")

    def hold(self, key: object, row: dict[str, Any]) -> None:
        """Keep the current row for `held`. The bookmark has only its offset, and not its text."""
        bookmark = self.bookmark
        bookmark.held = [*bookmark.held[-_MOST_HELD:], [short_digest(key), bookmark.offset]]
        self._held = {n: self._held[n] for _, n in bookmark.held if n in self._held}
        self._held[bookmark.offset] = row

    def held(self, key: object) -> list[dict[str, Any]]:
        """The rows that were held under a key, in this read of the file or in an earlier one."""
        wanted = short_digest(key) if self.bookmark.held else ""
        offsets = dict.fromkeys(offset for own, offset in self.bookmark.held if own == wanted)
        return [self._held.get(offset) or _row_at(self.file, offset) for offset in offsets]

    def prompt(self) -> None:
        """Note that the current row is a prompt, to which a rewind can go back."""
        bookmark, id = self.bookmark, short_digest(self._id)
        if not (bookmark.delegated or self._is_delegated or self.is_repeated_prompt()):
            prompt = [id, bookmark.line + 1, self.seconds]
            bookmark.prompts = [*bookmark.prompts[-_MOST_PROMPTS:], prompt]

    def is_repeated_prompt(self) -> bool:
        """Whether the current row has the id of an earlier prompt, so is a second copy of it."""
        id = short_digest(self._id)
        return bool(self._id) and any(prompt[0] == id for prompt in self.bookmark.prompts)

    def rewind_to(self, id: object) -> None:
        """Take back the last prompt with this id, if any, and all that followed it."""
        wanted = short_digest(id)
        for count, prompt in enumerate(reversed(self.bookmark.prompts), 1):
            if prompt[0] == wanted:
                self.rewind_by(count)
                return

    def rewind_by(self, count: int) -> None:
        """Take back so many of the latest prompts, and all that followed them."""
        bookmark = self.bookmark
        if count > 0 and bookmark.prompts and not self._is_delegated:
            _, line, since = bookmark.prompts[-count:][0]
            del bookmark.prompts[-count:]
            # What is said again after the rewind is no second record of the same message.
            bookmark.recent = []
            times = (since, bookmark.latest) if since else (0, math.inf)
            self.rewinds.append(Rewind(self.session, line, bookmark.line, *times))

    def assistant(self, content: object) -> None:
        self._say("assistant", without_private("\n\n".join(texts_of(content))).strip())

    def assistant_blocks(self, content: object) -> None:
        """Add an assistant's reply whose blocks hold both text and `tool_use` calls."""
        self.assistant(content)
        for block in listed(content):
            if at(block, "type") == "tool_use":
                self.call(block.get("id"), block.get("name"), block.get("input"))

    @staticmethod
    def exited_with_error(output: str) -> bool:
        """Whether a client has noted in a command's output that its status was not zero."""
        return bool(_EXIT.search(output))

    def call(self, id: object, tool: object, arguments: object) -> None:
        tool = string(tool)
        if "carnet" in tool.lower():
            self._calls[string(id)] = REMEMBERED if tool.endswith("remember") else None
            if tool.endswith("remember"):
                self._add("tool", REMEMBERED)
            return
        files, command = files_and_command(tool, arguments)
        command = command and without_private(command)
        code = _HERE_TEXT.split(command, 1)[0] if command else ""
        line = RAN + one_line(head(code, _COMMAND_CHARS)) if command else ""
        named = _listed(files) if "patch" in tool.lower() else " ".join(files)
        line = line or (head(f"{tool} {named}", _COMMAND_CHARS) if files else "")
        details = _details(tool, arguments, files, command, line) if self._wants_evidence else ""
        if line or details:
            self._add("tool", line, details)
        self._calls[string(id)] = line or tool[:80]
        if command and (patched := files_and_command("patch", command)[0]):
            self._add("tool", head(f"apply_patch {_listed(patched)}", _COMMAND_CHARS))
        for calls, is_one in (
            (self.bookmark.credential_calls, asks_for_credentials(line)),
            (self.bookmark.commit_calls, GIT_COMMIT.search(command or "")),
        ):
            if is_one:
                calls[:] = [*calls[-_RECENT:], digest(string(id))]

    def output(self, id: object, output: object, command: str = "") -> None:
        """Note the commits in a tool's output, and any credentials that its call asked for."""
        if digest(string(id)) in self.bookmark.commit_calls or GIT_COMMIT.search(command):
            for hash, subject in _COMMIT.findall(without_private("\n".join(texts_of(output)))):
                if self.is_new(COMMITTED + hash):
                    self._add("tool", f"{COMMITTED}{hash} {head(subject, _ERROR_CHARS)}")
        is_asked = digest(string(id)) in self.bookmark.credential_calls
        if self._wants_evidence and (is_asked or asks_for_credentials(command)):
            text = _HOOK_TEXT.split(undecorated("\n".join(texts_of(output))))[0]
            lines = (line for line in text.split("\n") if not _FRAME.match(line))
            self._credentials.append("\n".join(line.removeprefix("Output: ") for line in lines))

    def failure(self, id: object, output: object) -> None:
        """Add a turn for a failed tool call, without the call if an earlier read consumed it."""
        if (call := self._calls.pop(string(id), "")) is not None:
            self._add("tool", call + FAILED + error_head("\n".join(texts_of(output))))

    def _say(self, kind: Kind, text: str) -> None:
        if len(text) > TURN_CHARS:
            # Start at a line break, so that a secret keeps the name by which it is detected.
            end = text[-TURN_CHARS // 3 :]
            end = end.partition("\n")[2] or end.lstrip(UNSPACED_ASCII)
            text = f"{head(text, TURN_CHARS * 2 // 3)}\n{end}"
        if text:
            self._add(kind, text)

    def _add(self, kind: Kind, text: str, details: str = "") -> None:
        bookmark = self.bookmark
        is_delegated = bookmark.delegated or self._is_delegated
        if (is_delegated or not text) and not (self._wants_evidence and self.session):
            return
        # A subagent's "user" is the agent that started it.
        kind = "assistant" if is_delegated and kind == "user" else kind
        if not self.session:
            # A short id may not be unique, so hash the first turn too.
            name = bookmark.session_id or self.file.replace("\\", "/").rpartition("/")[2]
            bookmark.session = digest(f"{name} {bookmark.cwd} {self._time} {text}")
        where = bookmark.cwd, bookmark.client, bookmark.session, self._id, bookmark.remote
        time = _time(self._time or bookmark.time)
        self.turns.append(
            Turn(kind, text, self.file, self.locator, time, *where, details, is_delegated)
        )

    @property
    def session(self) -> str:
        """The session's digest. Without a unique id, it is empty until the first turn."""
        bookmark = self.bookmark
        if not bookmark.session and bookmark.has_unique_id:
            bookmark.session = session_digest(bookmark.session_id)
        return bookmark.session


def rewind_by_truncation(before: Bookmark, after: Bookmark) -> Iterator[Rewind]:
    """The rewind that a rewritten file shows, by the prompts that are gone from its end."""
    if before.rewinds_by_truncation and before.session == after.session:
        kept = {prompt[0] for prompt in after.prompts}
        gone = list(takewhile(lambda prompt: prompt[0] not in kept, reversed(before.prompts)))
        # With more prompts than a bookmark holds, the earlier ones only seem to be gone.
        is_sure = len(gone) < len(before.prompts) or len(after.prompts) < _MOST_PROMPTS
        if gone and gone[-1][2] and is_sure:
            _, line, since = gone[-1]
            yield Rewind(before.session, line, before.line, since, before.latest)


def session_digest(id: str) -> str:
    return digest(f"{id} ")


def short_digest(key: object) -> str:
    return digest(string(key))[:_SHORT_DIGEST]


def _listed(files: list[str]) -> str:
    return " ".join(f'"{file}"' if " " in file else file for file in files)


def _quoted(text: str) -> str:
    return f"> {line}" if (line := one_line(without_private(text))) else ""


def _row_at(file: str, offset: int) -> dict[str, Any]:
    with suppress(OSError), open(file, "rb") as stream:
        stream.seek(offset)
        row = parsed(stream.readline(MAX_RECORD_CHARS).decode("utf-8-sig", "replace"))
        return {} if isinstance(row, str) else row
    return {}


def _details(tool: str, arguments: object, files: list[str], command: str | None, line: str) -> str:
    """The paths and code of a tool call that its summary `line` omits, in lines of that form."""
    arguments, paths = unwrapped(arguments), list(files)
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        if _is_path_argument(name) or (name == "pattern" and "glob" in tool.lower()):
            paths += (string(path).partition("*")[0] for path in listed(value) or [value])
    lines = [f"path {path}" for path in paths if path and line != f"{tool} {path}"]
    code = command or ("" if files else string(arguments))
    if code and line != RAN + code:
        lines.append(RAN + one_line(code[:TURN_CHARS]))
    return "\n".join(lines)


@lru_cache(maxsize=256)
def _is_path_argument(name: str) -> bool:
    endings = r"(?:path|dir|directory|directorie|cwd|folder|file|include|glob)s?$"
    return bool(re.search(endings, name.lower()))


def error_head(output: str) -> str:
    """An output's first few lines from where it mentions an error, skipping any build log."""
    output = without_private(output)
    output = output if len(output) < 8000 else output[:4000].rpartition("\n")[0] + output[-4000:]
    output = re.sub(r"\x1b\[[\d;]*m|</?tool_use_error>", "", _HOOK_TEXT.split(output)[0])
    first = _ERROR_LINE.search(output.lower())
    start = output.rfind("\n", 0, first.start()) + 1 if first else 0
    lines = (line.strip() for line in output[start:].split("\n", 12)[:12])
    told = [line.removeprefix("Output: ") for line in lines if line and not _FRAME.match(line)]
    return head("\n  ".join(told[:_ERROR_LINES]), _ERROR_CHARS)


def seconds_of(value: object) -> float | None:
    """A row's time, in any of the clients' formats, as seconds since 1970."""
    return time.timestamp() if (time := _time(value)) else None


def _time(value: object) -> datetime | None:
    if isinstance(value, int | float):
        with suppress(ValueError, OverflowError, OSError):
            # As seconds, a count of milliseconds would be after the year 5000.
            return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    return time_of(string(value))


def lines(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each line and its length in the stream. Oversized lines are cut, but stay oversized."""
    held: list[bytes] = []
    length = 0
    for chunk in chunks:
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            if length:
                yield b"".join([*held, chunk[start:end]]), length + end + 1 - start
                held, length = [], 0
            else:
                yield chunk[start:end], end + 1 - start
            start = end + 1
        if length <= MAX_RECORD_CHARS and start < len(chunk):
            held.append(chunk[start:])
        length += len(chunk) - start
    if length:
        yield b"".join(held), length


def objects(chunks: Iterable[str]) -> Iterator[str]:
    """Yield a JSON array's objects as text, split by braces so that a bad one spoils no other."""
    depth, held, carried = 0, "", ""
    for chunk in chunks:
        text, start, carried = carried + chunk, len(carried), ""
        for found in _TO_BRACE.finditer(text):
            if found[1] == '"':
                # The string goes on in the next chunk, perhaps in the middle of an escape.
                carried = '"' + "\\" * ((len(text) - len(text.rstrip("\\"))) % 2)
                break
            if found[1] == "{":
                start, depth = start if depth else found.start(1), depth + 1
            elif found[1] == "}" and depth:
                depth -= 1
                if not depth:
                    yield held + text[start : found.end()]
                    held = ""
        held += text[start:] if depth and len(held) <= MAX_RECORD_CHARS else ""
    if depth:
        yield held


def parsed(record: str) -> dict[str, Any] | str:
    """Parse a record as a JSON object, or return a string that says why it is not one."""
    if len(record) > MAX_RECORD_CHARS:
        return f"It is over the limit of {MAX_RECORD_CHARS:,} characters."
    try:
        value = load_json(record)
    except ValueError as error:
        return f"It is not one whole JSON object: {error}."
    return value if isinstance(value, dict) else "It is not one whole JSON object."


def readable_texts(value: object) -> Iterator[str]:
    """Every text in a parsed row, whichever client wrote it, except ids and encoded data."""
    # Only containers are queued, since a row has dozens of short fields.
    waiting: list[Iterable[tuple[str, object]]] = [[("", value)]]
    while waiting:
        for name, own in waiting.pop():
            if name in _SKIPPED or not own:
                continue
            if isinstance(own, str):
                if own[0] == "{" and (inner := unwrapped(own)) is not own:
                    waiting.append([(name, inner)])
                elif len(own) < 500 and _is_secret_field(name):
                    yield f'{name[:80]} = "{own}"'
                elif " " in own or "\n" in own or _may_be_setting(own):
                    yield undecorated(own)
            elif isinstance(own, dict):
                waiting.append(own.items())
            elif isinstance(own, list):
                waiting.append([(name, part) for part in own])


def _may_be_setting(word: str) -> bool:
    """Whether text with no space may be an assignment, a URL, an XML element or a .pgpass line."""
    return len(word) < 2000 and ("=" in word or "@" in word or "<" in word or word.count(":") > 3)


def undecorated(output: str) -> str:
    """Remove colour codes and the client's line numbers, which would hide an output's syntax."""
    plain = (_COLOUR.sub("", output) if "\x1b" in output else output).replace("\ufeff", "")
    return _LINE_NUMBER.sub("\n", f"\n{plain}")[1:]


def asks_for_credentials(call: str) -> bool:
    """Whether a command, or the path of a file that is read, is likely to give credentials."""
    return bool(_CREDENTIALS.search(call.lower()))


@lru_cache(maxsize=1024)
def _is_secret_field(name: str) -> bool:
    return bool(re.search(r"pass|pwd|secret|token|key|credential|auth|cookie", name.lower()))
