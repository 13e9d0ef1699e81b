"""Finding and reading transcripts and exports of any format, and detecting copies and rewrites."""

import codecs
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from carnet.clients.registry import all_clients
from carnet.clients.transcripts.reading import (
    Bookmark,
    Reading,
    lines,
    objects,
    parsed,
    rewind_by_truncation,
)
from carnet.errors import CarnetError
from carnet.model.results import Remark
from carnet.model.turns import Evidence, LiftedRewind, Rewind, Turn, at, listed, string
from carnet.system.environment import expanded
from carnet.text.plain import digest, masked

Found = Iterator[Turn | Evidence | Rewind | LiftedRewind | Remark]
TextReader = Callable[[str, Iterable[bytes]], Found]

_CHUNK_BYTES = 1 << 18
_CHECKED_BYTES = 256
_OPENING_BYTES = 4096
_EXPORT = r"conversations(?:-\d+)?\.json"
# macOS adds a file named `._NAME` for each file that it zips.
_ZIP = re.compile(r"(?!\._).+\.zip", re.IGNORECASE)
_MOST_ZIP_DEPTH = 3
_MOST_INNER_ZIPS = 1000
# An export unpacks to about ten times its size, and a zip bomb to a thousand times or more.
_MOST_EXPANSION = 100
_UNPACKED_BYTES_ALLOWED = 256_000_000
# Read only these names in a folder: clients keep tool output in text files beside them.
_TRANSCRIPT = re.compile(
    "|".join({_EXPORT, *(client.transcript_names for client in all_clients())}), re.IGNORECASE
)
_WHOLE = re.compile(rb'\s*(?:\[\s*[{\]]|\{\s*\n\s*"|\{[^\n]*"(?:mapping|chat_messages)": ?[{\[])')

_UNREADABLE = (OSError, EOFError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error)

_Exported = dict[str, Any]


def clients_transcripts() -> list[Path]:
    return [path for client in all_clients() for path in client.transcripts()]


def require_paths(paths: Iterable[str]) -> None:
    for path in paths:
        if not os.path.exists(path):
            message = f"{masked(path)[:200]!r} does not exist. Check the path."
            raise CarnetError("not_found", message)


def files_at(path: str) -> Iterator[str | Remark]:
    """Yield a file and its subagents' transcripts, or the transcripts and exports in a folder."""
    if not os.path.isdir(path):
        file = Path(os.path.realpath(path))
        for client in all_clients():
            yield from map(str, sorted(client.subagent_transcripts(file)))
        yield str(file)
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(os.path.realpath(path), onerror=errors.append):
        folders.sort()
        for name in sorted(names):
            is_transcript, member = _TRANSCRIPT.fullmatch(name), os.path.join(folder, name)
            is_candidate = (is_transcript or _ZIP.fullmatch(name)) and os.path.isfile(member)
            if is_candidate and (is_transcript or _may_hold_export(member)):
                yield member
    yield from (_unreadable(error.filename, error) for error in errors)


def read_file(
    path: str, bookmark: Bookmark, text_reader: TextReader | None = None, *, evidence: bool = False
) -> Found:
    """Yield the turns after the bookmark, advancing it. With `evidence`, all other text too."""
    try:
        with open(path, "rb") as stream:
            magic = stream.peek(16)
            if magic.startswith(b"SQLite format 3"):
                yield from _read_database(path, bookmark, evidence)
            elif magic.startswith(b"PK\3\4"):
                yield from _ZipReader(path, evidence=evidence).read(stream)
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                yield Remark(path=path, reason="It is compressed. Add a copy made with `zstd -d`.")
            else:
                before = Bookmark()
                if bookmark.offset and bookmark.check != _check(stream, bookmark.offset):
                    before = replace(bookmark)
                    vars(bookmark).update(vars(Bookmark()))
                    stream.seek(0)
                bookmark.delegated |= "subagents" in Path(path).parts[-4:-1]
                yield from read_stream(path, stream, bookmark, text_reader, evidence=evidence)
                yield from rewind_by_truncation(before, bookmark)
    except _UNREADABLE as error:
        yield _unreadable(path, error)


def read_stream(
    name: str,
    stream: IO[bytes],
    bookmark: Bookmark,
    text_reader: TextReader | None = None,
    *,
    evidence: bool = False,
) -> Found:
    head = stream.read(_CHUNK_BYTES)
    chunks = chain([head], iter(partial(stream.read, _CHUNK_BYTES), b""))
    opening, ending = head.removeprefix(codecs.BOM_UTF8), name.lower().rpartition(".")[2]
    is_lines = bool(bookmark.offset) or ending == "jsonl"
    if b"\0" in head[:4] and not bookmark.offset:
        yield Remark(path=name, reason="It is not UTF-8. Save it as UTF-8.")
    elif not is_lines and (_WHOLE.match(opening[:9000]) or _is_saved_session(ending, opening)):
        texts = codecs.iterdecode(chunks, "utf-8-sig", "replace")
        yield from read_export(name, texts, evidence=evidence)
    elif is_lines or ending == "json" or opening.lstrip().startswith(b"{"):
        yield from read_lines(name, chunks, bookmark, evidence=evidence)
    elif text_reader:
        yield from text_reader(name, chunks)
    elif opening.strip():
        yield Remark(path=name, reason="It is not a client's transcript, or an export.")


def read_lines(
    name: str, chunks: Iterable[bytes], bookmark: Bookmark, *, evidence: bool = False
) -> Found:
    reading = Reading(name, bookmark, evidence=evidence)
    for line, length in lines(chunks):
        is_whole = length > len(line)
        text = line.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
        row = parsed(text) if text and not text.isspace() else None
        reading.locator = f":{bookmark.line + 1}"
        if isinstance(row, str):
            yield Remark(path=name + reading.locator, reason=row)
            if not is_whole:
                # The client may still be writing this line.
                return
            bookmark.has_skipped = True
        elif row is not None:
            _read_row(row, reading)
            yield from reading.found_in(row)
        bookmark.offset += length
        bookmark.line += is_whole


def _read_row(row: dict[str, Any], reading: Reading) -> None:
    for client in all_clients():
        if client.wrote_row(row):
            reading.is_known_row = True
            client.read_row(row, reading)
            break
    else:
        reading.is_known_row = False
    if reading.is_known_row:
        reading.bookmark.known_rows += 1
    else:
        reading.bookmark.unknown_rows += 1


def seal(path: str, bookmark: Bookmark) -> None:
    """Record the file's digests in the bookmark. Call this before storing the bookmark."""
    with open(path, "rb") as stream:
        bookmark.check = _check(stream, bookmark.offset)
    bookmark.opening = opening_of(path)


def opening_of(path: str) -> str:
    with open(path, "rb") as stream:
        return digest(stream.readline(_OPENING_BYTES).hex())


def is_copy(path: str, original: str, bookmark: Bookmark) -> bool:
    """Whether a file begins with all that was read of another, or is an earlier state of it."""
    with suppress(OSError), open(path, "rb") as stream:
        if (size := os.path.getsize(path)) >= bookmark.offset:
            return _check(stream, bookmark.offset) == bookmark.check
        with open(original, "rb") as longer:
            # A file with only its first prompt may still grow into a different session.
            return len(stream.readline()) < size and _check(stream, size) == _check(longer, size)
    return False


def shortened(path: str) -> str:
    """A path as it is shown in a source: printable, and with `~` for the user's folder."""
    file, home = Path(path), os.path.realpath(expanded("~"))
    short = "~" / file.relative_to(home) if file.is_relative_to(home) else file
    return os.fsencode(short.as_posix()).decode(errors="backslashreplace")


def _check(stream: IO[bytes], offset: int) -> str:
    """A digest of the first and last bytes before `offset`. Leaves the stream at `offset`."""
    stream.seek(0)
    first = stream.read(min(offset, _CHECKED_BYTES))
    stream.seek(offset - len(first))
    return digest((first + stream.read(len(first))).hex())


def _is_saved_session(ending: str, opening: bytes) -> bool:
    keys = (client.document_key for client in all_clients() if client.document_key)
    return ending == "json" and any(f'"{key}"'.encode() in opening[:300] for key in keys)


def _read_database(path: str, bookmark: Bookmark, evidence: bool) -> Found:
    """Read an SQLite file with the client whose file name matches, or else the first that can."""
    name = os.path.basename(path)
    for client in sorted(all_clients(), key=lambda c: not re.fullmatch(c.transcript_names, name)):
        if found := client.read_database(path, bookmark, evidence=evidence):
            yield from found
            return


def _may_hold_export(path: str) -> bool:
    """Whether a zip in a folder is worth reading. One that cannot be opened is to be reported."""
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(_wanted_members(archive))
    except _UNREADABLE:
        return True


def _wanted_members(archive: zipfile.ZipFile) -> list[tuple[zipfile.ZipInfo, bool]]:
    """A zip's files of conversations and its inner zips, each with whether it is a zip."""
    names = ((member, re.split(r"[/\\]", member.filename)[-1]) for member in archive.infolist())
    return [
        (member, is_zip)
        for member, name in names
        if (is_zip := bool(_ZIP.fullmatch(name))) or re.fullmatch(_EXPORT, name, re.IGNORECASE)
    ]


class _ZipReader:
    """Reads the exports in a zip and in the zips within it, within limits on depth and size."""

    def __init__(self, path: str, *, evidence: bool) -> None:
        self._path, self._evidence = path, evidence
        self._bytes_left = max(os.path.getsize(path) * _MOST_EXPANSION, _UNPACKED_BYTES_ALLOWED)
        self._zips_left = _MOST_INNER_ZIPS
        self._has_export = False

    def read(self, stream: IO[bytes]) -> Found:
        yield from self._members(stream, 1)
        if not self._has_export:
            yield Remark(path=self._path, reason="It has no conversations.json in it.")

    def _members(self, stream: IO[bytes], depth: int) -> Found:
        with zipfile.ZipFile(stream) as archive:
            for member, is_zip in _wanted_members(archive):
                name = f"{self._path}#{member.filename[:200]}"
                self._has_export |= not is_zip
                # `zipfile` never unpacks more than the size that a member declares.
                if member.file_size > self._bytes_left:
                    yield Remark(path=name, reason="It unpacks to too much. Unzip it yourself.")
                elif is_zip and (depth == _MOST_ZIP_DEPTH or not self._zips_left):
                    yield Remark(path=name, reason="It is among too many zips. Unzip it yourself.")
                else:
                    self._bytes_left -= member.file_size
                    try:
                        with archive.open(member) as content:
                            yield from (
                                self._inner(content, depth) if is_zip else self._json(content)
                            )
                    except _UNREADABLE as error:
                        yield _unreadable(name, error)

    def _json(self, content: IO[bytes]) -> Found:
        return read_stream(self._path, content, Bookmark(), evidence=self._evidence)

    def _inner(self, content: IO[bytes], depth: int) -> Found:
        from tempfile import TemporaryFile

        self._zips_left -= 1
        # Reading a zip takes seeks, and each seek in a compressed member would unpack it again.
        with TemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            yield from self._members(copy, depth + 1)


def _unreadable(name: str, error: Exception) -> Remark:
    return Remark(path=name, reason=f"It cannot be read: {getattr(error, 'strerror', 0) or error}.")


def read_export(file: str, chunks: Iterable[str], *, evidence: bool = False) -> Found:
    """Read whole conversations in JSON: ChatGPT's and Claude's exports, and saved sessions."""
    for number, record in enumerate(objects(chunks), 1):
        if isinstance(exported := parsed(record), str):
            yield Remark(path=f"{file}#{number}", reason=exported)
            continue
        reading = Reading(file, Bookmark(), evidence=evidence)
        id = next(
            (exported[key] for key in ("id", "conversation_id", "uuid") if key in exported), None
        )
        reading.in_session(id)
        reading.locator = f"#{string(id)[:80] or number}"
        if isinstance(exported.get("mapping"), dict):
            _chatgpt(exported, reading)
        elif "chat_messages" in exported:
            _claude(exported, reading)
        elif client := next(
            (c for c in all_clients() if c.document_key and c.document_key in exported), None
        ):
            for row in [exported, *listed(exported.get("messages"))]:
                client.read_row(row if isinstance(row, dict) else {}, reading)
        else:
            reason = "It is not a conversation of ChatGPT, Claude or Gemini."
            yield Remark(path=f"{file}#{number}", reason=reason)
        yield from reading.found_in(exported)


def _chatgpt(exported: _Exported, reading: Reading) -> None:
    last = exported.get("current_node") or next(reversed(exported["mapping"]), None)
    for node in _branch(dict(exported["mapping"]), last, "parent"):
        message = at(node, "message")
        role, parts = at(message, "author", "role"), at(message, "content", "parts")
        if (
            role in ("user", "assistant")
            and at(message, "content", "content_type") in ("text", "multimodal_text")
            and message.get("recipient") in ("all", None)
            and not at(message, "metadata", "is_visually_hidden_from_conversation")
        ):
            time = message.get("create_time") or exported.get("create_time")
            reading.at_row("chatgpt", time, message.get("id"))
            (reading.user if role == "user" else reading.assistant)(parts)


def _claude(exported: _Exported, reading: Reading) -> None:
    messages = [
        message for message in listed(exported["chat_messages"]) if isinstance(message, dict)
    ]
    by_id = {string(message.get("uuid")): message for message in messages}
    if messages and messages[-1].get("parent_message_uuid"):
        last = exported.get("current_leaf_message_uuid") or messages[-1].get("uuid")
        messages = _branch(by_id, last, "parent_message_uuid")
    for message in messages:
        time = message.get("created_at") or exported.get("created_at")
        reading.at_row("claude", time, message.get("uuid"))
        # Prefer `content`, since `text` includes the model's reasoning.
        content = message.get("content") or message.get("text")
        if message.get("sender") in ("human", "user"):
            reading.user(content)
        elif message.get("sender") == "assistant":
            reading.assistant(content)


def _branch(nodes: dict[str, Any], last: object, parent: str) -> list[Any]:
    """The messages from the root to `last`, without edited-away ones. Popping breaks cycles."""
    found = []
    while node := nodes.pop(string(last), None):
        found.append(node)
        last = at(node, parent)
    return found[::-1]
