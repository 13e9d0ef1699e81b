"""Changing one value of a JSON or TOML file, and leaving every other character as it is."""

import json
import re
import tomllib
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit

Keys = tuple[str | int, ...]

_STRING = r'("(?>[^"\\]++|\\.)*+")'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")
_TOKEN = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder()


class Document(ABC):
    """An editable JSON or TOML text. Raises `ValueError` if it is invalid or wrongly shaped."""

    text: str
    values: dict[str, Any]

    def get(self, keys: Keys) -> Any:
        value: Any = self.values
        for key in keys:
            value = value[key] if isinstance(key, int) else _child(value, key)
        return value

    def put(self, keys: Keys, value: Any) -> None:
        if self.get(keys[:-1]) is None:
            self.put(keys[:-1], {keys[-1]: value})
        elif self.get(keys) != value:
            self._set(keys, value)

    @abstractmethod
    def _set(self, keys: Keys, value: Any) -> None: ...

    @abstractmethod
    def append(self, keys: Keys, value: Any) -> None: ...

    @abstractmethod
    def delete(self, keys: Keys) -> None: ...


def _child(table: Any, key: str) -> Any:
    if table is not None and not isinstance(table, dict):
        raise ValueError(f"it has another value where a table should hold {key}")
    return table.get(key) if table else None


class Toml(Document):
    def __init__(self, text: str) -> None:
        self.text, self.values = text, tomllib.loads(text)

    def _set(self, keys: Keys, value: Any) -> None:
        self._change(keys, value)

    def append(self, keys: Keys, value: Any) -> None:
        self._change(keys, [*self.get(keys), value])

    def delete(self, keys: Keys) -> None:
        self._change(keys, None)

    def _change(self, keys: Keys, value: Any) -> None:
        table: Any = (document := tomlkit.parse(self.text))
        for key in keys[:-1]:
            table = table[key]
        if value is None:
            del table[keys[-1]], self.get(keys[:-1])[keys[-1]]
        else:
            table[keys[-1]] = self.get(keys[:-1])[keys[-1]] = value
        # Try a line edit first: tomlkit attaches a table's leading comments to the previous table,
        # and so moves or drops them. It is the fallback for single values and inline tables.
        by_lines = _without(self.text, keys) if value is None else _with(self.text, keys, value)
        for text in (by_lines, document.as_string()):
            with suppress(tomllib.TOMLDecodeError):
                if _filled(written := tomllib.loads(text)) == _filled(self.values):
                    self.text, self.values = text, written
                    return
        raise ValueError("its tables are laid out in a way that an edit would disturb")


def _with(text: str, keys: Keys, value: Any) -> str:
    for key in reversed(keys):
        value = {key: value}
    return (text.removesuffix("\n") + "\n\n" if text else "") + tomlkit.dumps(value)


def _without(text: str, keys: Keys) -> str:
    """The TOML text without a table and its subtables, keeping the comments after them."""
    name = re.escape(".".join(map(str, keys)))
    return re.sub(
        rf"(?m)^\n?\[{name}[].].*\n?(?:(?:[ \t]*(?:#.*)?\n)*[ \t]*[^\s#[].*\n?)*", "", text
    )


def _filled(value: Any) -> Any:
    """Return a parsed TOML value without its empty tables, which the text need not spell out."""
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _filled(item)) != {}}


class _Span(NamedTuple):
    start: int
    """The offset of the key, or of the value if there is no key."""
    value: int
    end: int


class Json(Document):
    """An editable JSON text, which may have comments and trailing commas unless `strict`."""

    def __init__(self, text: str, *, strict: bool = False) -> None:
        self._strict = strict
        self._read(text if text.strip() else "{}\n")
        indented = re.search(r'^([ \t]+)"', self._plain, re.MULTILINE)
        self._step = indented[1] if indented else "  "

    def _read(self, text: str) -> None:
        # Blank out comments and trailing commas, so that offsets match in all three texts.
        self.text = text
        self._bare = text if self._strict else _COMMENT.sub(_blanked, text)
        if not self._bare.strip():
            return self._read(text + "\n{}\n")
        self._plain = text if self._strict else _TRAILING_COMMA.sub(_blanked, self._bare)
        self.values = json.loads(self._plain)
        if not isinstance(self.values, dict):
            raise ValueError("it does not hold a JSON object")
        return None

    def _set(self, keys: Keys, value: Any) -> None:
        parent = self._span(keys[:-1])
        if old := dict(self._children(parent)).get(keys[-1]):
            self._splice((old.value, old.end, self._spelled(value, self._indent(old.start))))
        else:
            self._add(parent, json.dumps(keys[-1]) + ": ", value)

    def append(self, keys: Keys, value: Any) -> None:
        self._add(self._span(keys), "", value)

    def delete(self, keys: Keys) -> None:
        parent = self._span(keys[:-1])
        children = self._children(parent)
        old = dict(children)[keys[-1]]
        comma = self._comma_after(old)
        if comma is None and len(children) > 1:
            comma = self._comma_after(children[-2][1])
        start = len(self.text[: old.start].rstrip(" \t"))
        if self.text[start - 1] == "\n" and re.match(r",?[ \t]*\r?\n", self.text[old.end :]):
            start -= 1
        self._splice((start, old.end, ""), *([(comma, comma + 1, "")] if comma else []))
        parent = self._span(keys[:-1])
        if not self.text[parent.value + 1 : parent.end - 1].strip():
            self._splice((parent.value + 1, parent.end - 1, ""))

    def _add(self, parent: _Span, label: str, value: Any) -> None:
        children, close = self._children(parent), parent.end - 1
        at = len(self.text[:close].rstrip())
        outer = self._indent(parent.value)
        if not children:
            indent = outer + self._step
            new = f"\n{indent}{label}{self._spelled(value, indent)}\n{outer}"
            return self._splice((at, close, new))
        last = children[-1][1]
        if "\n" in self.text[last.end : close]:
            indent = self._indent(last.start)
            new = f"\n{indent}{label}{self._spelled(value, indent)}"
        else:
            new = f" {label}{json.dumps(value, ensure_ascii=False)}"
        if self._comma_after(last):
            return self._splice((at, at, new + ","))
        return self._splice((last.end, at, "," + self.text[last.end : at] + new))

    def _span(self, keys: Keys) -> _Span:
        start = self._next(0)
        span = _Span(start, start, len(self._plain.rstrip()))
        for key in keys:
            span = dict(self._children(span))[key]
        return span

    def _children(self, parent: _Span) -> list[tuple[str | int, _Span]]:
        children: list[tuple[str | int, _Span]] = []
        end = parent.value + 1
        while (start := self._next(end)) < parent.end - 1:
            key, value = len(children), start
            if self._plain[parent.value] == "{":
                key, end = _DECODER.raw_decode(self._plain, start)
                value = self._next(end)
            end = _DECODER.raw_decode(self._plain, value)[1]
            children.append((key, _Span(start, value, end)))
        return children

    def _next(self, position: int) -> int:
        token = _TOKEN.search(self._plain, position)
        assert token
        return token.start()

    def _comma_after(self, span: _Span) -> int | None:
        comma = re.match(r"\s*,", self._bare[span.end :])
        return span.end + comma.end() - 1 if comma else None

    def _indent(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _spelled(self, value: Any, indent: str) -> str:
        return json.dumps(value, indent=self._step, ensure_ascii=False).replace("\n", "\n" + indent)

    def _splice(self, *changes: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, new in sorted(changes, reverse=True):
            text = text[:start] + new + text[end:]
        self._read(text)


def _blanked(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])
