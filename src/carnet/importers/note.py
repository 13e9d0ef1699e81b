"""The types that readers return to the import, and helpers for a note's date and status."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.model.fields import as_list, as_text
from carnet.text.dates import format_time, parse_time
from carnet.text.frontmatter import Document, Fields
from carnet.text.private import without_private
from carnet.text.sections import marked_lines

_NAMES = r"(status|date|created|super[sc]edes|super[sc]eded[ _-]by)"
_LABEL = re.compile(rf"[-+>|#\s]*{_NAMES}\s*[:|](.*)", re.I)
_LABEL_HEADING = re.compile(rf"#*\s*{_NAMES}[:#\s]*", re.I)
_SUCCESSION = re.compile(r"[-+>\s]*(super[sc]edes|super[sc]eded by)\s(.*)", re.I)
_EMPHASIS = re.compile(r"\*|`|(?<![^\W_])_|_(?![^\W_])|~~[^~]*~~")
_NAME_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(0[1-9]|1[0-2])\2([0-3]\d)(?!\d)")
RETIRED = (
    r"(?:super[sc]eded|replaced|deprecated|obsoleted?|outdated|retired|rejected|declined|withdrawn"
    r"|abandoned|cancell?ed|dropped|discarded|reverted|reversed|revoked|rescinded|repealed"
    r"|retracted|overturned|overruled|undone|rolled[ _-]back|no longer|not (?:accepted|adopted))\b"
)
"""A pattern for the status words that mean a note no longer applies."""


@dataclass(frozen=True)
class ToolScope:
    """The project under which another tool had filed a memory."""

    project: str | None
    """The project's name, or None for a global memory."""
    folders: tuple[str, ...] = ()
    """The folders in which the project was worked on, if the tool records them."""
    or_worktree_of: str | None = None
    """For a project named `parent/child`, `parent`: used if `child` proves to be its worktree."""
    is_parent_known: bool = False
    """Whether the tool also has memories of the parent project."""


@dataclass(frozen=True)
class Note:
    """A memory to import, as read from its source."""

    path: str
    """The source file (with `:line` for a part of a file), as shown in the import's report."""
    origin: str
    """The note's identifier within its source, by which a later import updates its memory."""
    text: str
    fields: Fields = field(default_factory=dict)
    """Frontmatter in Carnet's terms: type, title, valid_from, status, and all unknown keys."""
    topic: str | None = None
    replaces: tuple[str, ...] = ()
    """The origins of the notes that this one supersedes."""
    warning: str | None = None
    """A problem with the source file that did not prevent reading it."""
    folder: Path | None = None
    """The only folder to which the note applies, as for a nested AGENTS.md."""
    is_rule_file: bool = False
    """Whether the note is from a rule file, whose links point into a repository and are kept."""
    copies: tuple[str, ...] = ()
    """The other names of the note's file, under which it may have been imported before."""
    store: str | None = None
    """The file of another memory tool that the note was read from, if any.

    Such a note has the same `origin` in every database or export of that tool.
    """
    tool_scope: ToolScope | None = None
    is_snapshot: bool = False
    """Whether the note is from a tool's complete store, where a missing record was deleted."""
    is_concept: bool = False
    """Whether the note is from an OKF bundle. A person's import keeps authors and verifiers."""
    lacks_user: bool = False
    """Whether the note's store mixes all users' memories without saying whose each is."""


@dataclass(frozen=True)
class Skip:
    path: str
    reason: str
    is_foreign: bool = False
    """Whether the input was skipped as unrecognised, as opposed to being left out on purpose."""


@dataclass(frozen=True)
class Notice:
    """A message for the user about an import's source as a whole."""

    text: str
    is_partial: bool = False
    """Whether the imported file has only some of the other tool's memories, as one page does."""


def public(value: Any) -> Any:
    """A field's value, or a whole mapping of fields, without any `<private>` text."""
    if isinstance(value, dict):
        return {name: public(part) for name, part in value.items()}
    if isinstance(value, list):
        return [public(part) for part in value]
    return without_private(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Source:
    file: Path
    real: Path
    """The file that the text was read from: the link's target, if `file` is a link."""
    path: str
    origin: str
    document: Document
    first_line: int
    """The number of the line at which the body begins."""
    had_private_text: bool = False
    copies: tuple[str, ...] = ()
    """The relative paths of this file's copies and of links to it, which are not imported again."""

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2].lower()

    @property
    def topic(self) -> str | None:
        return self.origin.rpartition("/")[0].replace("../", "").removesuffix("..") or None

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The labelled values near the top of the body: `Status: x`, table rows or `## Status`."""
        labels: dict[str, list[str]] = {}
        under = None
        for text, in_code in marked_lines(self.document.body[:20_000]):
            line = _EMPHASIS.sub("", text[:500]).strip()
            if in_code or not line.strip("-="):
                continue
            if heading := _LABEL_HEADING.fullmatch(line):
                under = heading[1].lower()
            elif label := _LABEL.match(line) or _SUCCESSION.match(line):
                labels.setdefault(label_name(label[1]), []).append(label[2].strip(" \t|"))
            elif line.startswith("#"):
                under = None
            elif under:
                labels.setdefault(label_name(under), []).append(line.lstrip("-+> "))
        return labels


def label_name(text: str) -> str:
    return re.sub(r"[ _-]", "_", text.lower()).replace("superc", "supers")


def set_date(fields: Fields, source: Source, in_text: bool) -> str | None:
    """Set `valid_from` from the first date in the frontmatter, and return why any date is invalid.

    An invalid date is kept as text, under a name such as `source_date` that Carnet does not read.
    With `in_text`, fall back on a `Date:` or `Created:` line in the body, and on the file's name.
    """
    made = [e.get("at") for e in as_list(fields.get("generated")) if isinstance(e, dict)]
    given = [fields.pop("valid_from", None), fields.get("date"), fields.get("created"), *made]
    given += [fields.get("timestamp"), fields.get("modified")]
    if in_text:
        lines = source.labels.get("date", []) + source.labels.get("created", [])
        # A remark may follow the date, and a table's header row has no date.
        given += [re.split(r" [(|]", line)[0] for line in lines if re.search(r"\d", line)]
        given += [f"{y}-{m}-{d}" for y, _, m, d in _NAME_DATE.findall(source.name)]
    problems = []
    if date := next(filter(None, map(as_text, given)), None):
        try:
            fields["valid_from"] = format_time(parse_time(date))
        except CarnetError as error:
            fields["source_date"] = date
            problems.append(error.message)
    for name in filter(fields.get, ("date", "stale_after")):
        try:
            parse_time(fields[name])
        except CarnetError as error:
            fields[f"source_{name}"] = as_text(fields.pop(name))
            problems.append(error.message)
    return joined(*dict.fromkeys(problems))


def set_status(fields: Fields, word: str, kept: tuple[str, ...] = ("stable", "deprecated")) -> None:
    """Set a note's `status` to `word` if it is in `kept`, and otherwise set `source_status`.

    A word such as "rejected" or "superseded" also makes the `status` "deprecated".
    """
    fields.pop("status", None)
    if word.lower() in kept:
        fields["status"] = word.lower()
    elif word:
        fields["source_status"] = word
        if re.match(rf"\W*{RETIRED}", word, re.I):
            fields["status"] = "deprecated"


def joined(*warnings: str | None) -> str | None:
    return " ".join(filter(None, warnings)) or None
