"""Files that are one memory each: Claude Code topics, OKF concepts, decision records and notes."""

import re

from carnet.domain.frontmatter import Document, Fields
from carnet.domain.kinds import infer_type
from carnet.domain.memory import as_text, known_type, title_of
from carnet.domain.sections import marked_lines
from carnet.domain.text import clip, one_line
from carnet.features.importers.decisions import is_record, record_status
from carnet.features.importers.note import Note
from carnet.features.importers.source_file import Source, joined, set_date, set_status

_CLAUDE_TYPES = ("user", "feedback", "project", "reference")
_CATALOG_LINE = re.compile(r"#|[-*+]\s+\[.{0,500}?\]\((?!\w+:)[^)]{1,500}\)(?:\s*$|\s*[-–—:(])")
_LOG_LINE = re.compile(r"#|[-*+]\s|\s")


def read_note(source: Source) -> Note:
    fields, warning = dict(source.document.fields), None
    text = source.document.body or as_text(fields.get("description") or fields.get("title"))
    status = as_text(fields.get("status"))
    if kind := _claude_type(fields):
        _adopt_topic(fields, kind, text)
        set_status(fields, status)
    elif is_record(source):
        if as_text(fields.get("type")).lower() not in ("", "decision"):
            fields["source_type"] = fields["type"]
        fields["type"] = "decision"
        status = record_status(source)
        set_status(fields, status)
        fields |= {"source_status": status} if status else {}
    elif kind := as_text(fields.pop("type", None)):
        fields = {"type": known_type(kind)} | fields
        set_status(fields, status, kept=("draft", "stable", "deprecated"))
        if fields.get("status") == "draft":
            warning = "It is a draft, so it is not recalled until it is approved."
    else:
        set_status(fields, status)
    fields["title"] = as_text(fields.get("title")) or _title(source, text)
    warning = joined(source.document.problem, set_date(fields, source, in_text=True), warning)
    return Note(source.path, source.origin, text, fields, source.topic, warning=warning)


def is_catalog(document: Document) -> bool:
    lines = filter(None, map(str.strip, document.body.split("\n")))
    return "okf_version" in document.fields or all(map(_CATALOG_LINE.match, lines))


def is_change_log(document: Document) -> bool:
    lines = filter(None, document.body.split("\n"))
    return as_text(document.fields.get("type")).lower() == "log" or all(map(_LOG_LINE.match, lines))


def is_claude_topic(document: Document) -> bool:
    return bool(_claude_type(document.fields))


def _claude_type(fields: Fields) -> str | None:
    nested = fields.get("metadata")
    kind = as_text(fields.get("type") or (isinstance(nested, dict) and nested.get("type"))).lower()
    # OKF bundles have a `Reference` type too, but they title a concept where Claude Code names it.
    named = "name" in fields or ("title" not in fields and fields.get("type") in (None, kind))
    return kind if kind in _CLAUDE_TYPES and named and "generated" not in fields else None


def _adopt_topic(fields: Fields, kind: str, text: str) -> None:
    inferred = infer_type(as_text(fields.get("description")) or text)
    if kind == "feedback":
        inferred = "preference" if inferred == "preference" else "convention"
    fields |= {"type": "preference" if kind == "user" else inferred, "source_type": kind}
    if not fields.get("title"):
        fields["title"] = _humanised(as_text(fields.pop("name", None)))
    if isinstance(nested := fields.get("metadata"), dict) and "modified" in nested:
        fields.setdefault("modified", nested["modified"])


def _title(source: Source, text: str) -> str:
    lines = [line for line, in_code in marked_lines(text[:2000]) if line.strip() and not in_code]
    for line, below in zip(lines[:5], [*lines[1:], ""], strict=False):
        if line.startswith(("# ", "#\t", "#\xa0")) or below.startswith("==="):
            return clip(one_line(re.sub(r"^#\s+(?:\d+\.\s)?|\s#+\s*$", "", line)), 200)
    name = as_text(source.document.fields.get("name"))
    stem = source.origin.rpartition("/")[2].rpartition(".")[0]
    stem = re.sub(r"^(?:\d+[-_. ]+)+", "", stem)
    telling = re.search(r"[^\W\d_]", stem) and stem.lower() not in ("index", "readme")
    return _humanised(name or (stem if telling else "")) or title_of(text) or stem


def _humanised(name: str) -> str:
    words = name if " " in name else one_line(re.sub(r"[-_]", " ", name))
    return words if words == name and not name.islower() else words[:1].upper() + words[1:]
