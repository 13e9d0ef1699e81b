"""What Carnet puts into a client's files, and how it is taken out again."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carnet.clients.documents import Document, Json, Keys, Toml

MARK = "Written by `carnet setup`. Delete this line to keep your own edits."
_OUR_COMMAND = re.compile(rb"-P\W+-m\W+carnet\b")
_OUR_HOOK = re.compile(r"-m carnet hook \w+ --client ")


@dataclass(frozen=True)
class Server:
    """An edit that adds Carnet's MCP server to a client's settings.

    `value` is merged into any existing entry, and a None in it removes that key.
    """

    keys: Keys
    value: dict[str, Any]

    def add(self, document: Document) -> None:
        _merge(document, self.keys, self.value)

    def remove(self, document: Document, original: Document) -> None:
        if document.get(self.keys) is None:
            return
        if before := original.get(self.keys):
            document.put(self.keys, before)
        else:
            document.delete(self.keys)


@dataclass(frozen=True)
class Default:
    """A setting that is added only if the user has not set it."""

    keys: Keys
    value: str | int
    needed_by: str | None = None
    """A table that needs this setting. Uninstalling keeps the setting while it has entries."""

    def add(self, document: Document) -> None:
        # A plain value in place of the parent table also counts as the user's choice.
        with suppress(ValueError):
            if document.get(self.keys) is None:
                document.put(self.keys, self.value)

    def remove(self, document: Document, original: Document) -> None:
        if self.needed_by and any((document.get((self.needed_by,)) or {}).values()):
            return
        with suppress(ValueError):
            if document.get(self.keys) == self.value and original.get(self.keys) is None:
                document.delete(self.keys)


@dataclass(frozen=True)
class Allowed:
    """Names to add to a list in the settings, such as the approved tools."""

    keys: Keys
    names: Sequence[str]

    def add(self, document: Document) -> None:
        if document.get(self.keys) is None:
            document.put(self.keys, list(self.names))
        for name in self.names:
            if name not in _items(document, self.keys):
                document.append(self.keys, name)

    def remove(self, document: Document, original: Document) -> None:
        for index, name in reversed(list(enumerate(_items(document, self.keys)))):
            if name in self.names and name not in _items(original, self.keys):
                document.delete((*self.keys, index))


@dataclass(frozen=True)
class Hook:
    """An edit that adds a hook command to an event's list. Some clients wrap it in a group."""

    keys: Keys
    value: dict[str, Any]
    grouped: bool = True
    tools: str = ""
    """A pattern for the tools that trigger the hook, or empty for all tools."""

    @property
    def entry(self) -> dict[str, Any]:
        matcher = {"matcher": self.tools} if self.tools else {}
        return matcher | ({"hooks": [self.value]} if self.grouped else self.value)

    def add(self, document: Document) -> None:
        if found := self._find(document):
            document.put((*found, "command"), self.value["command"])
            # Add the tools that an earlier release did not know, unless others' hooks share them.
            owner = found[:-2] if self.grouped else found
            is_alone = not self.grouped or len(document.get(found[:-1])) == 1
            listed = document.get((*owner, "matcher"))
            if (
                is_alone
                and isinstance(listed, str)
                and {*listed.split("|")} < {*self.tools.split("|")}
            ):
                document.put((*owner, "matcher"), self.tools)
        else:
            _append(document, self.keys, self.entry)

    def remove(self, document: Document, original: Document) -> None:
        while found := self._find(document):
            alone = self.grouped and len(document.get(found[:-1])) == 1
            document.delete(found[:-2] if alone else found)

    def _find(self, document: Document) -> Keys | None:
        places = [(*self.keys, index) for index in range(len(_items(document, self.keys)))]
        if self.grouped:
            groups = [(*place, "hooks") for place in places]
            places = [(*g, index) for g in groups for index in range(len(_items(document, g)))]
        ours = (p for p in places if _OUR_HOOK.search(str(document.get((*p, "command")))))
        return next(ours, None)


@dataclass(frozen=True)
class SettingsFile:
    """A client's settings file, with the edits that Carnet makes to it.

    The methods take and return the file's content, where None means that there is no file.
    """

    path: Path
    purpose: str
    edits: Sequence[Server | Default | Allowed | Hook]
    strict: bool = False
    """Whether the client rejects comments, so that a file with any is already broken."""
    is_retired: bool = False
    """Whether only an earlier release made these edits, so that `setup` takes them out."""

    def parse(self, content: bytes | None) -> Document:
        text = (content or b"").decode("utf-8-sig")
        text = text.replace("\r\n", "\n") if _is_crlf(content) else text
        return Toml(text) if self.path.suffix == ".toml" else Json(text, strict=self.strict)

    def added(self, content: bytes | None) -> bytes | None:
        document = self.parse(content)
        for edit in self.edits:
            edit.add(document)
        return self._written(document, content)

    def removed(self, content: bytes | None, original: bytes | None) -> bytes | None:
        if b"carnet" not in (content or b""):
            return content
        if original and _OUR_COMMAND.search(original):
            # The original had been set up from another Carnet home, so clean it too.
            original = self.removed(original, None)
        document, before = self.parse(content), self.parse(original)
        for edit in self.edits:
            edit.remove(document, before)
        if document.text == self.parse(content).text:
            return content
        for edit in self.edits:
            for keys in (edit.keys[:length] for length in range(len(edit.keys), 0, -1)):
                with suppress(ValueError):
                    if document.get(keys) in ({}, []) and before.get(keys) is None:
                        document.delete(keys)
        if "".join(document.text.split()) == "".join(before.text.split()) and (
            document.values == before.values
        ):
            return original
        return self._written(document, content)

    def with_value(self, content: bytes | None, keys: Keys, value: Any) -> bytes | None:
        """The content with `value` set at `keys`, or with that key removed if it is None."""
        document = self.parse(content)
        document.delete(keys) if value is None else document.put(keys, value)
        return self._written(document, content)

    def _written(self, document: Document, like: bytes | None) -> bytes | None:
        if document.text == self.parse(like).text:
            return like
        text = document.text.replace("\n", "\r\n") if _is_crlf(like) else document.text
        return text.encode("utf-8-sig" if like and like.startswith(codecs.BOM_UTF8) else "utf-8")


@dataclass(frozen=True)
class OwnFile:
    """A file that Carnet writes whole, and may replace or delete while it has the `MARK` line."""

    path: Path
    purpose: str
    text: str
    is_program: bool = False
    is_retired: bool = False

    def added(self, content: bytes | None) -> bytes | None:
        return content if content and MARK.encode() not in content else self.text.encode()

    def removed(self, content: bytes | None, original: bytes | None) -> bytes | None:
        return None if content and MARK.encode() in content else content


def _is_crlf(content: bytes | None) -> bool:
    return content is not None and content.count(b"\r\n") == content.count(b"\n") > 0


def _items(document: Document, keys: Keys) -> list[Any]:
    items = document.get(keys)
    if items is not None and not isinstance(items, list):
        raise ValueError(f"{keys[-1]} is not a list")
    return items or []


def _append(document: Document, keys: Keys, value: Any) -> None:
    if document.get(keys) is None:
        document.put(keys, [value])
    else:
        document.append(keys, value)


def _merge(document: Document, keys: Keys, value: Any) -> None:
    if isinstance(value, dict) and isinstance(document.get(keys), dict):
        for key, item in value.items():
            _merge(document, (*keys, key), item)
    elif (given := _given(value)) is not None:
        document.put(keys, given)
    elif document.get(keys) is not None:
        document.delete(keys)


def _given(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _given(item)) is not None} or None
