"""Splitting rule files into memories: CLAUDE.md, AGENTS.md, Cursor rules and MEMORY.md."""

import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from carnet.importers.note import Note, Skip, Source, joined, set_date, set_status
from carnet.importers.notes import read_note
from carnet.importers.published import read_published
from carnet.importers.rule_files import (
    folder_ruled_by,
    is_rule_file,
    is_single_rule,
    link_target,
    with_activation,
)
from carnet.model.card import guessed_type
from carnet.model.fields import FIELDS, as_text
from carnet.model.memory import title_of
from carnet.model.published import MARKERS
from carnet.model.sameness import fingerprint
from carnet.text.blocks import CONTEXT_MARKERS
from carnet.text.frontmatter import Fields, parse
from carnet.text.plain import clip, folded, one_line
from carnet.text.prose import infer_type, sentences
from carnet.text.sections import HEADING, marked_lines

_INDEX = "memory.md"
_MOST_LINES = 20_000
# What Carnet and claude-mem write into a rule file is a copy of what they have stored.
_GENERATED = re.compile(
    rf"^{CONTEXT_MARKERS.begin}.*?{CONTEXT_MARKERS.end}|{MARKERS.begin}.*?{MARKERS.end}"
    r"|^<claude-mem-context>.*?</claude-mem-context>",
    re.M | re.S,
)
_REFERRAL = re.compile(
    r"(?=.*\b(?:AGENTS?|CLAUDE|GEMINI|copilot-instructions)\.md\b)"
    r"(?i:\W*(?:please |always )?(?:see|read|refer to|follow|consult)\b|.*source of truth)"
)
_ITEM = re.compile(r"([ \t]*)(?:([-*+•])|\d{1,3}[.)])[ \t\xa0]+(?=\S)")
_RULER = re.compile(r"[-*_= \t]{3,}")
_IMPORT = re.compile(r"@[\w~./\\-]+|[-*+] @\S+\.md", re.I)
_POINTER = re.compile(
    r"(?:[-*+]\s+)?(?:see\s+)?\**(?:\[[^\]]*\]\(([^)#]+)[^)]{0,200}\)|`?([\w./-]+\.md)`?)\**"
    r"(?:\.?$|\s*[-–—:(]|\s+for\s)",
    re.I,
)
# "Follow these rules:" adds nothing to its list; "Never:" and "When deploying:" change its meaning.
_ANNOUNCES = re.compile(r"\b(?:rules|guidelines|conventions|principles|practices)\b", re.I)
_ITEMISES = re.compile(r"(?:^|[.!]\s+)(?:in particular|specifically):$", re.I)
_QUALIFIES = re.compile(r"\b(?:when|if|unless|before|after|only|not|never|avoid|don.t)\b", re.I)
_FORBIDS = re.compile(r"\b(?:never|not(?: to)?|don.?ts?|avoid|forbidden)(?: do)?\W*$", re.I)
_FREE_FORM = re.compile(
    r"^(?:globs?|paths|applyTo|(?:fileMatch)?patterns?|description):.*\n(?:[ \t-].*\n)*",
    re.I | re.M,
)
# A label such as "Why:", which marks text that makes no sense without its neighbours.
_DEPENDS = re.compile(r"^\W*(?:why|how to apply|reason|context|symptom|cause|fix)\W*:", re.I | re.M)
# An entry in a map of the code, or in a list of files or commands.
_DESCRIBES = re.compile(r"\W*`[^`]+`\W*(?:$|[-–—:(→|,])|[\w./()\[\]-]+/[\w./()\[\]-]+$")

Line = tuple[int, str, bool]
"""A line's number, its text, and whether it is code."""


@dataclass
class _Block:
    number: int
    lines: list[str]
    indent: int | None = None
    """The indentation of a list item, or None for a paragraph."""
    rule: bool = False


@dataclass
class _Section:
    number: int
    level: int
    headings: list[str]
    lines: list[Line] = field(default_factory=list)


def without_copies(loaded: list[Source | Skip]) -> list[Source | Skip]:
    """Return the loaded files, with a `Skip` in place of each redundant copy of a rule file.

    A copy is redundant if the original applies wherever and whenever the copy does.
    """
    rules = [s for s in loaded if isinstance(s, Source) and is_rule_file(s.file)]
    # Prefer a file to a link to it, and then the name that most clients load.
    rules.sort(key=lambda s: (bool(link_target(s.file)), s.name != "agents.md"))
    originals: dict[str, list[Source]] = {}
    replaced: dict[str, Source | Skip] = {}
    copies: dict[str, list[str]] = {}
    for source in rules:
        alike = originals.setdefault(source.document.body or source.origin, [])
        if original := next((other for other in alike if _covers(other, source)), None):
            replaced[source.origin] = Skip(source.path, f"It is the same as {original.origin}.")
            copies.setdefault(original.origin, []).append(source.origin)
        else:
            alike.append(source)
    replaced |= {
        s.origin: replace(s, copies=tuple(copies[s.origin])) for s in rules if s.origin in copies
    }
    return [replaced.get(s.origin, s) if isinstance(s, Source) else s for s in loaded]


def _covers(original: Source, copy: Source) -> bool:
    """Whether a rule file applies in every folder, and at every time, that its copy does."""
    wide, narrow = (folder_ruled_by(s.file) or s.file.absolute().parent for s in (original, copy))
    fields = (with_activation(s.file, s.document.fields) for s in (original, copy))
    first, second = (
        ([g for key in FIELDS["paths"].keys_in(f) for g in f[key]], f.get("alwaysApply") is False)
        for f in fields
    )
    # The same words in another folder can mean another thing, as "@AGENTS.md" does.
    is_linked = original.real == copy.real
    return (narrow == wide or (is_linked and narrow.is_relative_to(wide))) and first in (
        second,
        ([], False),
    )


def read_rules(source: Source) -> list[Note | Skip]:
    if source.document.body.count("\n") >= _MOST_LINES:
        reason = f"It has over {_MOST_LINES:,} lines of rules. Split it up."
        return [Skip(source.path, reason)]
    # Keep the line breaks, so that the report's line numbers stay right.
    body = _GENERATED.sub(lambda block: "\n" * block[0].count("\n"), source.document.body)
    published: list[Note | Skip] = [*read_published(source)]
    if source.document.body and not body.strip():
        return published or [Skip(source.path, "A memory tool generated all of it.")]
    if _only_refers(body):
        return published or [Skip(source.path, "It only refers to another rule file.")]
    source = replace(source, document=replace(source.document, body=body))
    shared, warning = _shared_fields(source)
    is_whole = is_single_rule(source.file) and not _is_list(source)
    items = [_as_one(source, shared, warning)] if is_whole else _split(source, shared, warning)
    folder = folder_ruled_by(source.file)
    return published + [
        replace(item, folder=folder, copies=source.copies, is_rule_file=True)
        if isinstance(item, Note)
        else item
        for item in items
    ]


def _only_refers(body: str) -> bool:
    """Whether a short text says nothing but to read a file such as AGENTS.md."""
    if len(body) > 500:
        return False
    lines = (line for line in body.split("\n") if not HEADING.match(line))
    said = [sentence for line in lines for sentence in sentences(line)]
    return bool(said) and all(map(_REFERRAL.match, said))


def _split(source: Source, shared: Fields, warning: str | None) -> list[Note | Skip]:
    """Split a rule file into one note for each bulleted rule, and one for each section's prose."""
    about = as_text(shared.get("source_title") or shared.get("description"))
    items: list[Note | Skip] = []
    seen: Counter[str] = Counter()
    for section in _sections(source, source.document.body or about):
        kept = []
        for number, line, in_code in section.lines:
            if not in_code and _IMPORT.fullmatch(line.rstrip()):
                name = line.partition("@")[2].strip()
                reason = f"It only includes {name}, which is read too if it is in the repository."
                items.append(Skip(f"{source.path}:{number}", reason))
            elif in_code or source.name != _INDEX or not _points_to_sibling(line, source.file):
                kept.append((number, line, in_code))
        headings = [clip(name, 200) for name in section.headings if name.lower() != source.name]
        for number, lead, text, rule in _parts(kept, headings[-1] if headings else ""):
            if not re.sub(r"(?s)<!--.*?-->", "", text).strip():
                continue
            origin = f"{source.origin}#{folded('/'.join(headings))}"
            origin += f"#{fingerprint(text)}" if rule else ""
            seen[origin] += 1
            origin += f"#{seen[origin]}" if seen[origin] > 1 else ""
            context = " / ".join(filter(None, [*headings, lead][-2 - (not lead) :]))
            names = [context or clip(about, 90), title_of(text) if rule or not context else ""]
            kind = infer_type(text)
            if kind == "fact" and (rule or not headings) and not _DESCRIBES.match(text):
                kind = "convention"
            # A memory file declares nothing, unlike a file of instructions.
            typed = guessed_type(text) if source.name == _INDEX else {"type": kind}
            fields = shared | typed | {"title": ": ".join(filter(None, names))}
            path = f"{source.path}:{number}"
            items.append(Note(path, origin, text, fields, source.topic, warning=warning))
            warning = None
    if not items and source.name == _INDEX:
        return [Skip(source.path, "It is only an index of the files beside it.")]
    return items or [Skip(source.path, "It has no text under its headings.")]


def _is_list(source: Source) -> bool:
    """Whether a file is mostly independent rules, rather than a text about one subject."""
    body = source.document.body
    blocks = [b for section in _sections(source, body) for b in _blocks(section.lines)]
    rules = [block for block in blocks if block.rule and not _describes(block)]
    lengths = [sum(len(line) for block in some for line in block.lines) for some in (rules, blocks)]
    return len(rules) > 1 and lengths[0] >= 0.7 * lengths[1] and not _DEPENDS.search(body)


def _as_one(source: Source, shared: Fields, warning: str | None) -> Note:
    note = read_note(replace(source, document=replace(source.document, fields=shared)))
    kind = as_text(note.fields.get("type")) or infer_type(note.text)
    fields = note.fields | {"type": kind if kind in ("preference", "decision") else "convention"}
    title = as_text(shared.get("source_title"))
    fields |= {"title": title} if title else {}
    return replace(note, fields=fields, warning=warning)


def _describes(block: _Block) -> bool:
    return bool(_DESCRIBES.match(_ITEM.sub("", block.lines[0], count=1)))


def _shared_fields(source: Source) -> tuple[Fields, str | None]:
    document = source.document
    fields, problem = with_activation(source.file, document.fields), document.problem
    # Cursor writes these values unquoted, which is seldom valid YAML.
    if document.header and not parse(f"---\n{_FREE_FORM.sub('', document.header)}---\n").problem:
        problem = None
    # These fields belong to a single memory: rules that shared a key would supersede each other.
    for key in ("id", "key", "type", "title", "supersedes"):
        if key in fields:
            fields[f"source_{key}"] = fields.pop(key)
    set_status(fields, as_text(fields.get("status")))
    return fields, joined(problem, set_date(fields, source, in_text=False))


def _sections(source: Source, body: str) -> Iterator[_Section]:
    outline: dict[int, str] = {}
    section = _Section(source.first_line, 0, [])
    for number, (line, in_code) in enumerate(marked_lines(body), source.first_line):
        if not in_code and (heading := HEADING.match(line)):
            level, name = len(heading[1]), heading[2].strip()
            name = name.rstrip("#") if name.rstrip("#").endswith(" ") else name
        elif not in_code and _underlines(line, section.lines):
            level, name = 1 if line[0] == "=" else 2, section.lines.pop()[1]
        else:
            section.lines.append((number, line, in_code))
            continue
        yield _filled(section) if level <= section.level else section
        outline = {above: text for above, text in outline.items() if above < level}
        section = _Section(number, level, [*outline.values(), one_line(name)])
        outline[level] = clip(one_line(name), 200)
    yield _filled(section)


def _underlines(line: str, above: list[Line]) -> bool:
    if not above or not re.fullmatch(r"={3,}|-{3,}", line.rstrip()):
        return False
    alone = len(above) == 1 or not above[-2][1].strip()
    return alone and bool(re.fullmatch(r"[^\W\d].{0,80}(?<![.:])", above[-1][1].rstrip()))


def _filled(section: _Section) -> _Section:
    """The section, with its heading turned into a rule if it has over two words and no body."""
    empty = not any(line.strip() for _, line, _ in section.lines)
    if empty and section.headings and len(section.headings[-1].split()) > 2:
        section.lines = [(section.number, f"- {section.headings.pop()}", False)]
    return section


def _points_to_sibling(line: str, file: Path) -> bool:
    # When the file is gone, its line in the index is all that is left of it.
    pointer = _POINTER.match(line.strip())
    return pointer is not None and os.path.isfile(file.parent / unquote(pointer[1] or pointer[2]))


def _blocks(lines: list[Line]) -> list[_Block]:
    """Group lines into paragraphs and top-level list items, each with its code and nested lines."""
    blocks: list[_Block] = []
    for number, line, in_code in lines:
        last = blocks[-1] if blocks else None
        item = None if in_code else _ITEM.match(line)
        indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
        nested = last is not None and last.indent is not None and indent > last.indent + 1
        if not in_code and not nested and _RULER.fullmatch(line) and line.strip():
            line, item = "", None
        if item and not nested:
            blocks.append(_Block(number, [line], indent, rule=bool(item[2])))
        elif last and (nested or in_code or not line.strip() or _continues(last, line)):
            last.lines.append(line)
        elif line.strip():
            blocks.append(_Block(number, [line]))
    return blocks


def _continues(block: _Block, line: str) -> bool:
    leads_in = block.indent is not None and line.rstrip("* ").endswith(":")
    return bool(block.lines[-1].strip()) and not leads_in


def _parts(lines: list[Line], heading: str) -> Iterator[tuple[int, str, str, bool]]:
    """Split a rule file's section into its bulleted rules, followed by all its prose as one part.

    Yield (line number, lead-in, text, is_rule). The lead-in is a label above a list of rules.
    """
    prose: list[_Block] = []
    lead, bound = "", heading.endswith(":") or bool(_FORBIDS.search(heading))
    opening = heading if bound else ""
    blocks = _blocks(lines)
    items = [block for block in blocks if block.rule]
    is_account = any(_DEPENDS.match(block.lines[0]) for block in blocks)
    if is_account or (heading and 2 * sum(map(_describes, items)) > len(items) > 1):
        text = "\n".join(line for block in blocks for line in block.lines)
        yield blocks[0].number, "", f"{opening}\n{text}".strip(), False
        return
    for index, block in enumerate(blocks):
        text = "\n".join(block.lines).rstrip()
        if block.rule and not bound:
            first, _, rest = _ITEM.sub("", text, count=1).partition("\n")
            yield block.number, lead, f"{first}\n{textwrap.dedent(rest)}".strip(), True
            continue
        if block.indent is None:
            plain = text.strip("*_ ")
            label = len(plain) <= 80 and "\n" not in plain
            before_list = index + 1 < len(blocks) and blocks[index + 1].rule
            leads = plain.endswith(":") or (label and text.startswith("**") and text.endswith("**"))
            idle = label and (_ANNOUNCES.search(plain) or not plain.endswith(":"))
            lead, bound = "", (leads and not _ITEMISES.search(plain)) or bool(opening)
            if leads and idle and before_list and not opening and not _QUALIFIES.search(plain):
                lead, bound = plain.rstrip(":*"), False
                continue
        elif not block.rule:
            # Bullets straight after a step belong to it.
            bound = True
        prose.append(block)
    if prose:
        text = "\n".join(line for block in prose for line in block.lines)
        yield prose[0].number, "", f"{opening}\n{text}".strip(), False
