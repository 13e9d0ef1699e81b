"""A published rule: how `publish` writes a memory into a rule file, and how it is read back.

    - Store amounts as integer cents.
      For files `src/billing/**`; code with `float(` <!-- carnet:0123456789ab:9f2c41 -->

The comment has the memory's id, and a digest of the rule as it was written.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from carnet.text.blocks import Markers, escaped, split, unescaped
from carnet.text.ids import PATTERN
from carnet.text.plain import digest, printable
from carnet.text.sections import marked_lines

MARKERS = Markers("<!-- carnet:publish:begin -->", "<!-- carnet:publish:end -->")
PUBLISHED = "published_as"
"""The field of a memory that was imported from a published rule. It has that rule's id."""

_HEADING = "## Project rules"
_LABELS = {"paths": "files", "contains": "code with", "commands": "command", "errors": "error"}
TRIGGERS = tuple(_LABELS)
_LAST_LINE = re.compile(rf"  (?P<triggers>.*)<!-- carnet:(?P<id>{PATTERN}):(?P<version>\w+) -->")
_TOKEN = re.compile(rf"(`+)(.+?)(?<!`)\1(?!`)|{'|'.join(_LABELS.values())}")


@dataclass(frozen=True)
class Rule:
    id: str
    entry: str
    """The list item as the file has it, without the comment."""
    version: str
    """The digest that `entry` had when it was written. Someone may have edited it since."""

    @classmethod
    def of(cls, id: str, text: str, triggers: dict[str, list[str]]) -> "Rule":
        lines = [_as_text(*line) for line in marked_lines(printable(text).strip())]
        parts = [
            f"{label} {', '.join(map(_code_span, triggers[key]))}"
            for key, label in _LABELS.items()
            if triggers.get(key)
        ]
        lines.append(escaped(printable(f"For {'; '.join(parts)} ")) if parts else "")
        # Indented, so that no line of a memory can pass for another rule.
        rest = [f"  {line}" if line else "" for line in lines[1:-1]]
        entry = "\n".join([f"- {lines[0]}", *rest, f"  {lines[-1]}"])
        return cls(id, entry, digest(entry)[:6])

    @property
    def is_edited(self) -> bool:
        return digest(self.entry)[:6] != self.version

    @property
    def text(self) -> str:
        return unescaped("\n".join(line[2:] for line in self.entry.split("\n")[:-1])).strip()

    @property
    def triggers(self) -> dict[str, list[str]]:
        """The values of those of `TRIGGERS` that the rule has."""
        keys = {label: key for key, label in _LABELS.items()}
        found: dict[str, list[str]] = {}
        key = ""
        for token in _TOKEN.finditer(unescaped(self.entry.rpartition("\n")[2])):
            if not token[2]:
                key = keys[token[0]]
            elif key:
                found.setdefault(key, []).append(token[2].strip())
        return found


def block_of(rules: Iterable[Rule]) -> str:
    """The inside of a block, in an order that depends only on the rules."""
    ordered = sorted(rules, key=lambda rule: (list(rule.triggers.items()), rule.entry, rule.id))
    entries = (f"{rule.entry}<!-- carnet:{rule.id}:{rule.version} -->" for rule in ordered)
    return "\n".join([_HEADING, "", *entries])


def read_block(text: str) -> tuple[list[Rule], list[str]]:
    """Return the rules in a file's block, and any lines in the block that belong to no rule."""
    rules: list[Rule] = []
    strays: list[str] = []
    lines: list[str] = []
    for line in map(str.rstrip, (split(text, MARKERS)[1] or "").split("\n")):
        if lines and (last := _LAST_LINE.fullmatch(line)):
            entry = "\n".join([*lines, f"  {last['triggers']}"])
            rules.append(Rule(last["id"], entry, last["version"]))
            lines = []
        elif lines and (not line or line.startswith("  ")):
            lines.append(line)
        else:
            strays += lines
            lines = [line] if line.startswith(("- ", "* ")) else []
            strays += [] if lines or line == _HEADING else [line]
    return rules, list(filter(None, strays + lines))


def _as_text(line: str, in_code: bool) -> str:
    # Clients include no file from a code block, where a decorator has to stay as it is.
    line = escaped(line.rstrip())
    return re.sub(r"^(\s*)\\(@\w[\w.]*(?:\(|$))", r"\1\2", line) if in_code else line


def _code_span(value: str) -> str:
    longest = max(map(len, re.findall(r"`+", value)), default=0)
    fence, padding = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{padding}{value}{padding}{fence}"
