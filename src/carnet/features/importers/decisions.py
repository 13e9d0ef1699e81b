"""Decision records (Nygard, adr-tools, MADR): their status, and which one replaced which."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from carnet.domain.memory import as_text
from carnet.features.importers.note import Note, Skip
from carnet.features.importers.source_file import Source, label_name

_TYPE = re.compile(r"(?:adr|(?:architect\w+ )?decision(?: record)?)?", re.I)
_FOLDER = re.compile(r"adrs?|(?:\w+[-_])?decisions?(?:[-_]\w+)?", re.I)
_NUMBER = re.compile(r"(?:adr[-_ ]?)?(\d{1,5})(?![-_.]\d\d[-_.]\d\d)[-_. ]")
_STATUS = re.compile(r"\W*(?:accepted|approved|proposed|rejected|deprecated|super[sc]eded)", re.I)
_NOT_IN_FORCE = re.compile(r"\W*(?:proposed|draft|rejected|withdrawn)", re.I)
_HEADING = re.compile(
    r"^(?:#{1,6}[ \t\xa0]+|\*\*)?(context|decision)\b[\w \t:*#]{0,30}$", re.I | re.M
)
_SUCCESSION = re.compile(r"(super[sc]edes|super[sc]eded by)\b((?:(?!super[sc]ede)[^;])*)", re.I)
_HEDGE = re.compile(r"\b(?:partial|partly|in part|parts? of|(?:be|not|if) super[sc]eded)", re.I)
_NOBODY = re.compile(r"\W*(?:none|nothing|n/?a|tbd|false)?\W*", re.I)
_LINK = re.compile(r"\[[^\[\]]*\]\(<?([^()#>]*)[^()]*\)|\[\[([^\[\]|#]*)|([\w./-]+\.md)\b", re.I)
_CITED = re.compile(
    r"(?:adr[-_ #]*|(?:^|,|&|\band|record|decision)[\s:#\[]*)(\d{1,5})\b(?!-\d)", re.I
)


def is_record(source: Source) -> bool:
    fields = source.document.fields
    kind = re.sub("[-_]", " ", as_text(fields.get("type")))
    if "generated" in fields or not _TYPE.fullmatch(kind):
        return False
    headings = {heading.lower() for heading in _HEADING.findall(source.document.body)}
    status = record_status(source)
    filed = _FOLDER.fullmatch(source.file.absolute().parent.name) or source.name.startswith("adr")
    # Any one sign is also found in ordinary notes.
    signs: list[object] = [_NUMBER.match(source.name), filed]
    signs += [_STATUS.match(status), "decision" in headings]
    signs += [len(headings) == 2, kind, status.lower().startswith(("supersed", "superced"))]
    return kind.lower() not in ("", "decision") or sum(map(bool, signs)) >= 2


def record_status(source: Source) -> str:
    """The record's own word for its status. A note of a successor outweighs `Accepted`."""
    stated = next(iter(_stated(source, "status")), "")
    word = re.search(r"[^\W\d_][\w ]*", stated)
    if word and re.match("super[sc]eded", word[0], re.I):
        return word[0].split()[0]
    if any(relation == "superseded_by" for relation, _ in _relations(source)):
        return "superseded"
    return word[0].strip()[:60] if word else ""


def link_successors(items: list[Note | Skip], sources: list[Source]) -> Iterator[Note | Skip]:
    """The same items, with `replaces` set on each record that supersedes another of them."""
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
            # A number that two files share names neither.
            for [other] in (known[key] for key in _targets(source, text) if len(known[key]) == 1):
                if relation == "superseded_by":
                    replaced[other].add(source.origin)
                elif not _NOT_IN_FORCE.match(record_status(source)):
                    replaced[source.origin].add(other)
    for item in items:
        if isinstance(item, Note) and item.origin in replaced:
            yield replace(item, replaces=tuple(sorted(replaced[item.origin] - {item.origin})))
        else:
            yield item


def _stated(source: Source, label: str) -> list[str]:
    fields = source.document.fields
    given = [as_text(value)[:500] for key, value in fields.items() if label_name(key) == label]
    # A template lists every choice between braces or bars.
    lines = given + source.labels.get(label, [])
    return [
        line for line in lines if not _NOBODY.fullmatch(line) and not re.search(r"{| \| ", line)
    ]


def _relations(source: Source) -> Iterator[tuple[str, str]]:
    found = [
        (r, text, text) for r in ("supersedes", "superseded_by") for text in _stated(source, r)
    ]
    for line in _stated(source, "status"):
        found += [(label_name(r), text, line) for r, text in _SUCCESSION.findall(line)]
    return ((r, text) for r, text, line in found if not _HEDGE.search(_LINK.sub("", line)))


def _targets(source: Source, text: str) -> list[tuple[str, str | int]]:
    folder = (source.topic or "").lower()
    targets: list[tuple[str, str | int]] = []
    for link in _LINK.findall(text):
        path = posixpath.normpath(posixpath.join(folder, unquote("".join(link)).lower()))
        parent, name = posixpath.split(path.lstrip("/"))
        targets.append((parent, re.sub(r"\.(?:md|markdown)$", "", name)))
        # Records get renamed, and keep their number.
        if number := _NUMBER.match(name):
            targets.append((parent, int(number[1])))
    return targets + [(folder, int(number)) for number in _CITED.findall(_LINK.sub("", text))]
