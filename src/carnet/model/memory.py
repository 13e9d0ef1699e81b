"""A memory: one Markdown file, what its fields mean, and how long it is trusted."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from carnet.errors import CarnetError
from carnet.model.fields import FIELDS, as_list, as_text
from carnet.model.layout import TYPES, Scope, scope_of
from carnet.text.dates import parse_time
from carnet.text.frontmatter import Fields
from carnet.text.ids import derived_id, is_id
from carnet.text.plain import clip, digest, folded, one_line

State = Literal["current", "outdated", "draft", "forgotten"]


_MARKUP = re.compile(r"^(?:#+|[-*+>]|\d+[.)])\s+|`")
# Not the stars of a glob, as in src/** or **/*.py.
BOLD = re.compile(r"(?<![\w/*])\*\*(?![\s/*.])(.+?)(?<![\s/*])\*\*(?![\w/])")
_SENTENCE_END = re.compile(r"(?<=\w\w)[.!?](?:\s|$)|[。！？]")

TEMPORARY = "temporary"
DAYS = {"lasting": 730, "standing": 365, "changing": 180}
CLASSES = {
    **dict.fromkeys(("preference", "term", "episode"), "lasting"),
    **dict.fromkeys(("convention", "decision", "person"), "standing"),
    **dict.fromkeys(("fact", "procedure"), "changing"),
}


@dataclass(frozen=True)
class Memory:
    vault: str
    path: str
    """Relative to the vault, with forward slashes."""
    id: str
    fields: Fields
    body: str
    superseded: bool = False
    """Whether another file supersedes this memory, regardless of this memory's own status."""

    @classmethod
    def of_file(cls, vault: str, path: str, fields: Fields, body: str) -> "Memory":
        written = as_text(fields.get("id")).lower()
        return cls(vault, path, written if is_id(written) else derived_id(path), fields, body)

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.path)

    @cached_property
    def type(self) -> str:
        return known_type(self.text("type")) or "fact"

    @cached_property
    def title(self) -> str:
        name = self.path.rpartition("/")[2].rpartition(".")[0]
        return self.text("title") or self.text("name") or title_of(self.body) or name

    @cached_property
    def content(self) -> str:
        """The body, or the description or title of a file that has only frontmatter."""
        return self.body or self.text("description") or self.text("title")

    @cached_property
    def key(self) -> str | None:
        return folded(self.text("key")) or None

    @cached_property
    def machine(self) -> str | None:
        return folded(self.text("machine")) or None

    @cached_property
    def status(self) -> str:
        return self.text("status").lower() or "stable"

    @cached_property
    def state(self) -> State:
        forgotten = self.fields.get("forgotten")
        if forgotten and not (isinstance(forgotten, dict) and forgotten.get("restored")):
            return "forgotten"
        if self.status == "draft":
            return "draft"
        retired = self.superseded or self.status in ("deprecated", "superseded")
        return "outdated" if retired else "current"

    @property
    def times_marked(self) -> int:
        """How often the memory has been forgotten or restored."""
        count = next((mark.get("count") for mark in self.entries("forgotten")), None)
        return count if isinstance(count, int) else int(bool(self.fields.get("forgotten")))

    @cached_property
    def date(self) -> datetime | None:
        """When the memory became true, or None if the file gives no date. Its mtime is ignored."""
        made = [entry.get("at") for entry in self.entries("generated")]
        dated = [self.fields.get("valid_from"), self.fields.get("date"), *made]
        return next(filter(None, map(time_of, [*dated, self.fields.get("timestamp")])), None)

    @cached_property
    def affirmed(self) -> datetime | None:
        """When the memory was last said to be true: its date, or a later confirmation."""
        confirmed = (time_of(entry.get("at")) for entry in self.entries("verified"))
        return max(filter(None, [self.date, *confirmed]), default=None)

    @property
    def is_human_verified(self) -> bool:
        """Whether a person confirmed the memory, or set `pinned` or `stop`, as only people can."""
        authors = (as_text(entry.get("by")).lower() for entry in self.entries("verified"))
        is_marked = self.is_on("pinned") or self.is_on("stop")
        return is_marked or any(author.startswith("human:") for author in authors)

    @property
    def by(self) -> str | None:
        return next((as_text(e.get("by")) for e in self.entries("generated")), None) or None

    @property
    def sources(self) -> list[str]:
        listed = as_list(self.fields.get("sources"))
        names = (as_text(e.get("resource") if isinstance(e, dict) else e) for e in listed)
        return [name for name in names if name]

    @property
    def find_by(self) -> list[str]:
        """Extra search phrases: other words for the memory, or questions that it answers."""
        return self.values("find_by")

    @property
    def tags(self) -> list[str]:
        return self.values("tags")

    @cached_property
    def paths(self) -> list[str]:
        """Globs for the files that the memory applies to."""
        return self.values("paths")

    @property
    def commands(self) -> list[str]:
        return self.values("commands")

    @cached_property
    def contains(self) -> list[str]:
        """Literal strings, one of which the code must have for the memory to apply."""
        return self.values("contains")

    @property
    def errors(self) -> list[str]:
        return self.values("errors")

    @property
    def watched(self) -> list[str]:
        return list(filter(None, (as_text(entry.get("path")) for entry in self.entries("watch"))))

    @property
    def is_excerpt(self) -> bool:
        """Whether the memory was imported as one of several rules or sections of a file."""
        return any(":" in as_text(entry.get("origin")) for entry in self.entries("imported"))

    @property
    def is_as_imported(self) -> bool:
        return any(entry.get("text") == digest(self.body) for entry in self.entries("imported"))

    def is_on(self, field: str) -> bool:
        return self.text(field).lower() in ("true", "yes")

    def text(self, field: str) -> str:
        return as_text(self.fields[field]) if field in self.fields else ""

    def values(self, key: str) -> list[str]:
        """Read one of the list fields that `FIELDS` declares."""
        field = FIELDS[key]
        given = (self.fields[own] for own in field.keys_in(self.fields))
        return [value for listed in given for value in field.read(listed)][: field.most_read]

    def entries(self, field: str) -> list[Fields]:
        """Return the mappings in a frontmatter field. A single mapping counts as a list of one.

        The Open Knowledge Format (OKF) allows both forms.
        """
        return [entry for entry in as_list(self.fields.get(field)) if isinstance(entry, dict)]

    def ids(self, field: str) -> list[str]:
        if field not in self.fields:
            return []
        listed = (as_text(value).lower() for value in as_list(self.fields[field]))
        return [id for id in listed if is_id(id) and id != self.id]


def time_of(value: object) -> datetime | None:
    try:
        return parse_time(value) if value else None
    except CarnetError:
        return None


def date_problem(fields: Fields) -> str | None:
    for field in ("valid_from", "date", "stale_after"):
        try:
            if fields.get(field):
                parse_time(fields[field])
        except CarnetError as error:
            return f"{field}: {error}"
    return None


def known_type(name: str) -> str:
    """Normalise a built-in type's name to lower case. Return any other name unchanged."""
    plain = unicodedata.normalize("NFKC", name).lower().rstrip(".")
    return plain if plain in TYPES else name


def title_of(body: str) -> str:
    """Return the body's first heading or sentence."""
    lines = (line.strip() for line in body[:2000].splitlines() if not line.startswith("```"))
    first = one_line(_MARKUP.sub("", next((line for line in lines if line.strip("-# ")), "")))
    return clip(_SENTENCE_END.split(BOLD.sub(r"\1", first), maxsplit=1)[0], 90)


def has_heading(body: str) -> bool:
    return bool(re.match(r"#{1,6} .*\n", body))


def is_title_of(title: str, body: str) -> bool:
    """Whether a title only repeats the body's opening. Stored titles may lack a glob's `**`."""
    return title in (title_of(body), title_of(body.replace("**", "")))


def life_of(type: str) -> timedelta:
    return timedelta(days=DAYS[CLASSES.get(type, "standing")])


def last_touched(memory: Memory) -> datetime | None:
    """Return when a memory was last written or confirmed, rather than when it became true."""
    entries = [*memory.entries("generated"), *memory.entries("verified")]
    return max(filter(None, (time_of(entry.get("at")) for entry in entries)), default=None)


def review_date(memory: Memory) -> datetime | None:
    """Return when a memory is due for review: its `stale_after`, or its type's default."""
    if date := time_of(memory.fields.get("stale_after")):
        return date
    touched = last_touched(memory)
    return touched + life_of(memory.type) if touched and touched.year < 9000 else None


def is_due(memory: Memory, moment: datetime) -> bool:
    date = review_date(memory)
    return bool(date and date <= moment)
