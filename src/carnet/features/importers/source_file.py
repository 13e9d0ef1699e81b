"""A file that is being imported, and what it says about its own date and status."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from carnet.domain.dates import format_time, parse_time
from carnet.domain.frontmatter import Document, Fields
from carnet.domain.memory import as_list, as_text
from carnet.domain.sections import marked_lines
from carnet.errors import CarnetError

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
"""The words for a status that is out of force."""


@dataclass(frozen=True)
class Source:
    file: Path
    path: str
    origin: str
    document: Document
    first_line: int
    """Where the body begins in the file."""
    had_private_text: bool = False

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2].lower()

    @property
    def topic(self) -> str | None:
        return self.origin.rpartition("/")[0].replace("../", "").removesuffix("..") or None

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """What the opening of the text gives as `Status: x`, in a table or under `## Status`."""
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
    """Set `valid_from` to the date that the source gives first, or say why it cannot be used."""
    made = [e.get("at") for e in as_list(fields.get("generated")) if isinstance(e, dict)]
    given = [fields.pop("valid_from", None), fields.get("date"), fields.get("created"), *made]
    given += [fields.get("timestamp"), fields.get("modified")]
    if in_text:
        lines = source.labels.get("date", []) + source.labels.get("created", [])
        # A remark may follow the date, and the head of a table has none.
        given += [re.split(r" [(|]", line)[0] for line in lines if re.search(r"\d", line)]
        given += [f"{y}-{m}-{d}" for y, _, m, d in _NAME_DATE.findall(source.name)]
    if date := next(filter(None, map(as_text, given)), None):
        try:
            fields["valid_from"] = format_time(parse_time(date))
        except CarnetError as error:
            fields["source_date"] = date
            return error.message
    return None


def set_status(fields: Fields, word: str, kept: tuple[str, ...] = ("stable", "deprecated")) -> None:
    """Leave `status` one of OKF's values, and any other word in `source_status`."""
    fields.pop("status", None)
    if word.lower() in kept:
        fields["status"] = word.lower()
    elif word:
        fields["source_status"] = word
        if re.match(rf"\W*{RETIRED}", word, re.I):
            fields["status"] = "deprecated"


def joined(*warnings: str | None) -> str | None:
    return " ".join(filter(None, warnings)) or None
