"""Reading Markdown files that each become one memory.

These are Claude Code's topic files, OKF concepts, plain notes and decision records (ADRs).
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from carnet.importers.note import (
    RETIRED,
    Note,
    Skip,
    Source,
    joined,
    label_name,
    set_date,
    set_status,
)
from carnet.importers.rule_files import is_rule_file
from carnet.model.card import guessed_type
from carnet.model.fields import FIELDS, as_text
from carnet.model.memory import known_type, title_of
from carnet.text.frontmatter import Document, Fields
from carnet.text.plain import clip, one_line
from carnet.text.sections import marked_lines

_TYPE = re.compile(r"(?:adr|(?:architect\w+ )?decision(?: record)?)?", re.I)
_FOLDER = re.compile(r"adrs?|(?:\w+[-_])?decisions?(?:[-_]\w+)?", re.I)
_NUMBER = re.compile(r"(?:adr[-_ ]?)?(\d{1,5})(?![-_.]\d\d[-_.]\d\d)[-_. ]")
_STATUS = re.compile(rf"\W*(?:accepted|approved|proposed|{RETIRED})", re.I)
_NOT_IN_FORCE = re.compile(
    r"\W*(?:proposed|draft|rejected|declined|withdrawn|abandoned|cancell?ed|not a)", re.I
)
# A later entry in a status, as in "Accepted, then reverted on 2025-03-01".
_ENDED = re.compile(
    rf"(?:^|[,;(:>→–—]|\s-\s|\.\s)[\W\d]{{0,30}}(?:(?:and|but|then|later|now|since)\s){{0,2}}"
    rf"({RETIRED})(?=\s(?:by|in|on|as of|since)\b|[\s:(]*\d|\W*$)",
    re.I,
)
_REINSTATED = re.compile(r"\b(?:reinstated|restored|re-?accepted)\b", re.I)
_HEADING = re.compile(
    r"^(?:#{1,6}[ \t\xa0]+|\*\*)?(context|decision)\b[\w \t:*#]{0,30}$", re.I | re.M
)
_SUPERSEDES = "super[sc]edes|replaces|reverts|reverses|revokes|obsoletes"
_SUPERSEDED_BY = "(?:super[sc]eded|replaced|reverted|reversed|revoked|obsoleted)[ _]by"
_RELATION = f"{_SUPERSEDES}|{_SUPERSEDED_BY}"
_SUCCESSION = re.compile(rf"\b({_RELATION})\b((?:(?!{_RELATION})[^;])*)", re.I)
_HEDGE = re.compile(rf"\b(?:partial|partly|in part|parts? of|(?:be|not|if) {RETIRED})", re.I)
_PULL_REQUEST = re.compile(r"(?<!adr)(?<!adr )#\d+", re.I)
_NOBODY = re.compile(r"\W*(?:none|nothing|n/?a|tbd|false)?\W*", re.I)
_LINK = re.compile(r"\[[^\[\]]*\]\(<?([^()#>]*)[^()]*\)|\[\[([^\[\]|#]*)|([\w./-]+\.md)\b", re.I)
_CITED = re.compile(
    r"(?:adr[-_ #]*|(?:^|,|&|\band|record|decision)[\s:#\[]*)(\d{1,5})\b(?!-\d)", re.I
)

_BOOKKEEPING = {
    *FIELDS,
    *("id", "key", "type", "title", "description", "status", "resource", "permalink", "cssclasses"),
    *("date", "created", "modified", "updated", "timestamp", "valid_from", "okf_version"),
}
_CLAUDE_TYPES = ("user", "feedback", "project", "reference")
_CATALOG_LINE = re.compile(r"#|[-*+]\s+\[.{0,500}?\]\((?!\w+:)[^)]{1,500}\)(?:\s*$|\s*[-–—:(])")
_LOG_LINE = re.compile(r"#|[-*+]\s|\s")


def is_record(source: Source) -> bool:
    fields = source.document.fields
    kind = re.sub("[-_]", " ", as_text(fields.get("type")))
    if "generated" in fields or not _TYPE.fullmatch(kind):
        return False
    headings = {heading.lower() for heading in _HEADING.findall(source.document.body)}
    status = record_status(source)
    filed = _FOLDER.fullmatch(source.file.absolute().parent.name) or source.name.startswith("adr")
    # Require two signs, since any single sign also occurs in ordinary notes.
    signs: list[object] = [_NUMBER.match(source.name), filed]
    signs += [_STATUS.match(status), "decision" in headings]
    signs += [len(headings) == 2, kind, status.lower().startswith(("supersed", "superced"))]
    return kind.lower() not in ("", "decision") or sum(map(bool, signs)) >= 2


def record_status(source: Source) -> str:
    """The status of a decision record (ADR), such as "accepted" or "superseded".

    A later entry such as "reverted", or a named successor, overrides an initial "Accepted".
    """
    lines = _stated(source, "status")
    word = re.search(r"[^\W\d_][\w ]*", next(iter(lines), ""))
    if word and re.match("super[sc]eded", word[0], re.I):
        return word[0].split()[0]
    if any(map(_REINSTATED.search, lines)):
        return "reinstated"
    plain = (line for line in lines if not _HEDGE.search(_LINK.sub("", line)))
    if ended := next(filter(None, map(_ENDED.search, plain)), None):
        return ended[1]
    if any(relation == "superseded_by" for relation, _ in _relations(source)):
        return "superseded"
    return word[0].strip()[:60] if word else ""


def link_successors(items: list[Note | Skip], sources: list[Source]) -> Iterator[Note | Skip]:
    """Yield the items, with `replaces` set on each decision record that supersedes another."""
    origins = {item.origin for item in items if isinstance(item, Note)}
    whole = [source for source in sources if source.origin in origins]
    known: dict[tuple[str, str | int], list[str]] = defaultdict(list)
    for source in whole:
        folder = (source.topic or "").lower()
        known[folder, posixpath.splitext(source.name)[0]].append(source.origin)
        if number := _NUMBER.match(source.name):
            known[folder, int(number[1])].append(source.origin)
    replaced: dict[str, set[str]] = defaultdict(set)
    for source in filter(is_record, whole):
        for relation, text in _relations(source):
            # Ignore a number or name that several files share.
            for [other] in (known[key] for key in _targets(source, text) if len(known[key]) == 1):
                if relation == "superseded_by":
                    replaced[other].add(source.origin)
                elif not _NOT_IN_FORCE.match(record_status(source)):
                    replaced[source.origin].add(other)
    for item in items:
        if isinstance(item, Note) and item.origin in replaced:
            older = {*item.replaces, *replaced[item.origin]} - {item.origin}
            yield replace(item, replaces=tuple(sorted(older)))
        else:
            yield item


def _stated(source: Source, label: str) -> list[str]:
    fields = source.document.fields
    given = [as_text(value)[:500] for key, value in fields.items() if label_name(key) == label]
    # Skip unfilled templates, which list every choice between braces or bars.
    lines = given + source.labels.get(label, [])
    return [
        line for line in lines if not _NOBODY.fullmatch(line) and not re.search(r"{| \| ", line)
    ]


def _relations(source: Source) -> Iterator[tuple[str, str]]:
    labels = dict.fromkeys([*map(label_name, source.document.fields), *source.labels])
    named = (label for label in labels if re.fullmatch(_RELATION, label))
    found = [(label, text, text) for label in named for text in _stated(source, label)]
    lines = _stated(source, "status")
    for line in lines:
        found += [(verb.lower(), text, line) for verb, text in _SUCCESSION.findall(line)]
    for verb, text, line in found:
        relation = "superseded_by" if verb.endswith("by") else "supersedes"
        is_undone = relation == "superseded_by" and any(map(_REINSTATED.search, lines))
        if not (is_undone or _HEDGE.search(_LINK.sub("", line))):
            # "Reverted by #12" refers to a pull request, not to record 12.
            yield relation, text if verb.startswith("super") else _PULL_REQUEST.sub("", text)


def _targets(source: Source, text: str) -> list[tuple[str, str | int]]:
    folder = (source.topic or "").lower()
    targets: list[tuple[str, str | int]] = []
    for link in _LINK.findall(text):
        path = posixpath.normpath(posixpath.join(folder, unquote("".join(link)).lower()))
        parent, name = posixpath.split(path.lstrip("/"))
        targets.append((parent, re.sub(r"\.(?:md|markdown)$", "", name)))
        # Match by number too, since a renamed record keeps its number.
        if number := _NUMBER.match(name):
            targets.append((parent, int(number[1])))
    return targets + [(folder, int(number)) for number in _CITED.findall(_LINK.sub("", text))]


def read_note(source: Source) -> Note:
    fields, warning = dict(source.document.fields), None
    text = source.document.body or _text_of_properties(source)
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


def properties_of(fields: Fields) -> list[str]:
    """A `name: value` line for each frontmatter field, except bookkeeping such as ids and dates."""
    values = {name: as_text(v) for name, v in fields.items() if name.lower() not in _BOOKKEEPING}
    return [f"{name}: {value}" for name, value in values.items() if value.strip(", ")]


def _text_of_properties(source: Source) -> str:
    """The text for a note that has only frontmatter, as Obsidian's contacts and books often do."""
    fields = source.document.fields
    summary = as_text(fields.get("description") or fields.get("title"))
    if summary and (is_rule_file(source.file) or is_claude_topic(source.document)):
        return summary
    return "\n".join([summary or _title(source, ""), *properties_of(fields)]).strip()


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
    typed = guessed_type(as_text(fields.get("description")) or text)
    if kind in ("user", "feedback"):
        is_preference = kind == "user" or typed["type"] == "preference"
        typed = {"type": "preference" if is_preference else "convention"}
    fields |= typed | {"source_type": kind}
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
