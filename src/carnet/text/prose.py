"""Reading prose: splitting sentences, dropping pasted text, and guessing a memory's type."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from carnet.text.ids import PATTERN
from carnet.text.plain import one_line, size
from carnet.text.sections import marked_lines

# A line break ends a sentence only before a blank line, an item or a heading: prose is wrapped.
_SENTENCE_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\bincl)(?<!\b\d)[.!?。]\**\s+(?![a-z])"
    r"|\n(?=\s*(?:\n|[-*+>|#]+\s|\d+[.)] |```))"
)
_SEARCH_WINDOW_CHARS = 1000
_GIST_CHARS = 30_000
_OPENING_SECTIONS, _SHORTEST_GIST_WORDS = 6, 4
_CONCLUSIONS = (
    re.compile(r"(?i)(?:key )?(?:insight|takeaway|lesson|rule|summary|tl;?dr|decision)s?$"),
    re.compile(r"(?i)(?:the )?(?:solution|fix|resolution)$"),
)

MAX_LINE_CHARS = 10_000

# Marks that open a block, which runs to its closing mark. A tag in mid-line may be a placeholder.
_OPENING = re.compile(
    r"^\s*(?P<fence>`{3,}|~{3,}|\"\"\")|(?P<late>```|\"\"\")|(?P<key>-----BEGIN )"
    r"|(?P<marked><!-- ?(?:begin:? carnet|carnet:? ?(?:begin|start)))|(?P<comment><!--)"
    r"|(?:^\s*<|<(?=system-|command-|local-command|hook_|ide_|carnet))"
    r"(?P<tag>[a-z][\w-]*)(?: [^<>]*)?(?<!/)>",
    re.IGNORECASE,
)
_CLOSINGS = {"key": "-----END .*", "marked": "<!--(?=[^<>]*carnet)[^<>]*-->", "comment": "-->"}
_BEFORE_PASTE = re.compile(
    rf"Stored notes \(|^(?:- )?\[{PATTERN}\]|^Traceback |^diff --git|^\$ "
    r"|\b(?:says?|said|wrote|reads|logs?|output|errors?|e-?mail|message|readme|text|prompt|got"
    r"|translate|summari[sz]e|proofread|rewrite|here(?:'s| is| are)(?!.{0,60}\brules))\b.{0,60}:$",
    re.IGNORECASE,
)
_NOT_PROSE = re.compile(
    r"^(?: {4}|\t)|^\s*(?:[>|{\[/@+⏺⎿│]|#{2,}|\d\S*:\d\d|\d{4}-\d\d|[\w./-]+:\d+"
    r"|(?:ERROR|WARN|WARNING|INFO|DEBUG|FATAL)\b)|[{};]\s*$|\":\s?[\"{\[]"
)

# The first match wins, so the more particular wordings come first.
_TYPE_PATTERNS = [
    (
        "episode",
        r"\b(?:we|i) (?:tried|attempted|prototyped)\b|^tried\b|\bdead[- ]end\b|\bturned out\b"
        r"|\b(?:did not|didn't) (?:work|help)\b|\b(?:was|were|and) (?:reverted|abandoned)\b"
        r"|\b(?:outage|incident|post-?mortem)\b|\broot cause was\b",
    ),
    (
        "decision",
        r"\b(?:decided|chose|agreed (?:to|on|that)|settled on|opted|went with|switched to)\b"
        r"|^decision\b|(?:\binstead of|\brather than|, not)\b[^.]{0,120}\bbecause\b",
    ),
    (
        "procedure",
        r"^(?:how )?to \w+[^.]{0,120}[,:]|^\s*1[.)] [^\n]*\n\s*2[.)] |^(?:\w+ ){0,3}steps:|^steps\b"
        r"|\b(?:first|run)\b[^.]{0,160}\bthen\b",
    ),
    (
        "preference",
        r"\bprefer(?:s|red|ence)?\b|\bi(?:'d| would) rather\b|^my \w+ is\b|\b(?:ask|tell) me\b"
        r"|^i(?: am|'m| use| work)\b"
        r"|\b(?:i|user) (?:don't |do not |doesn't )?(?:likes?|wants?|hates?|dislikes?|loves?)\b",
    ),
    (
        "term",
        r"\b(?:stands for|is short for|is our (?:term|name|word) for|is defined as|refers to)\b"
        r"|^(?:an? |the )?[\"“][^\"”]{1,40}[\"”] (?:is|means)\b|^(?:\S+ ){1,3}means\b",
    ),
    (
        "person",
        r"^(?!(?:The|Our|Every|All) )(?-i:[A-Z][a-z]+ [A-Z][a-z]+),? (?:owns|leads|manages|reviews"
        r"|maintains|works|reports to|is (?:our|on call|responsible|in charge)|who)\b",
    ),
    (
        "convention",
        r"\b(?:always|never|must|should|do not|don't|avoid|convention)\b"
        r"|^(?:use|keep|name|write|put|follow|we use)\b",
    ),
]


def sentences(text: str) -> list[str]:
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return list(filter(None, map(one_line, parts)))


def sentence_at(text: str, position: int) -> str:
    start, end = max(position - _SEARCH_WINDOW_CHARS, 0), position + _SEARCH_WINDOW_CHARS
    for found in _SENTENCE_END.finditer(text, start, end):
        if found.end() > position:
            return one_line(text[start : found.end()])
        start = found.end()
    return one_line(text[start:end])


def passage_at(text: str, position: int, most: int) -> str:
    """Return whole sentences of a text, starting with the one at `position`, up to `most` bytes.

    Return "" if none fits.
    """
    start = max(position - _SEARCH_WINDOW_CHARS, 0)
    start = max([start, *(end.end() for end in _SENTENCE_END.finditer(text, start, position + 1))])
    start = min(start, position)
    ends = (found.start() + 1 for found in _SENTENCE_END.finditer(text, position, start + most + 2))
    last = [len(text)] * (len(text) <= start + most)
    for end in reversed([*ends, *last]):
        passage = text[start:end].strip()
        # A heading or a lead-in is no place to end, and neither is the middle of some code.
        is_open = re.search(r"(?:^|\n)#.*$|:\**$", passage) or passage.count("```") % 2
        if size(passage) <= most and not is_open:
            return re.sub(r"\A(?:#.*\n+|[-*+] )", "", passage)
    return ""


@lru_cache(maxsize=512)
def gist(text: str, most: int) -> str:
    """Return whole sentences that stand for a long note, up to `most` bytes, or "" if none fits.

    They open the section that its author headed as the summary or the solution, or else the note.
    """
    sections = _headed_sections(text)
    preferred = [own for sign in _CONCLUSIONS for own in sections if sign.match(own[0])]
    openings = (_opening(lines, most) for _, lines in [*preferred, *sections[:_OPENING_SECTIONS]])
    return next(filter(None, openings), "")


def has_conclusion(text: str) -> bool:
    return any(sign.match(name) for name, _ in _headed_sections(text) for sign in _CONCLUSIONS)


def _headed_sections(text: str) -> list[tuple[str, list[str]]]:
    """Split a text at its headings. Code, tables and markup become empty lines."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line, in_code in marked_lines(text[:_GIST_CHARS]):
        if not in_code and re.match(r"#{1,6} ", line):
            sections.append((line.strip("#*: "), []))
        else:
            sections[-1][1].append("" if in_code or re.match(r"\s*(?:[|<]|---)", line) else line)
    return sections


def _opening(lines: list[str], most: int) -> str:
    """Return a section's first sentences. A lead-in comes only with items of its list."""
    kept, complete, is_led_in = "", "", False
    for sentence in sentences("\n".join(lines)):
        item = re.match(r"(?:[-*+>]|\d+[.)]) ", sentence)
        sentence = sentence[item.end() if item else 0 :]
        if (is_led_in and not item) or size(kept := f"{kept} {sentence}".lstrip()) >= most:
            break
        if is_led_in := sentence.rstrip("*").endswith(":"):
            continue
        is_ended = re.search(r"[.!?。]\W{0,3}$", sentence)
        complete, kept = (kept, kept) if is_ended else (f"{kept}.", f"{kept};")
    return complete if len(complete.split()) >= _SHORTEST_GIST_WORDS else ""


def own_words(message: str) -> str:
    """A user's message without its pasted output, code, quotations and client markup."""
    return "\n".join(line for _, line in own_lines(enumerate(message.splitlines())))


def own_lines(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield the lines of a message that the user wrote, as opposed to pasted output or code.

    Each comes with its line number. Lines that an editor wrapped are joined again.
    """
    start, held = 0, ""
    for number, line in _prose(lines):
        if 60 < len(held) < MAX_LINE_CHARS and held[-1] not in ".!?:" and line[:1].islower():
            held += f" {line}"
            continue
        if held:
            yield start, held
        start, held = number, line
    if held:
        yield start, held


def _prose(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield each numbered line of a message, emptied if it is pasted text, code or markup."""
    closing, pasting, begun, gap = "", False, False, False
    for number, whole in lines:
        line, closing = _outside_blocks(whole[:MAX_LINE_CHARS].rstrip(), closing)
        if whole.strip():
            # A paste includes its first paragraph, and ends at the next unindented one.
            pasting = pasting and not (begun and gap and not whole[0].isspace())
            begun = True
            if _BEFORE_PASTE.search(line):
                pasting, begun = True, not line.endswith(":")
        gap = not whole.strip()
        foreign = pasting or len(whole) > MAX_LINE_CHARS or _NOT_PROSE.search(line)
        yield number, "" if foreign else one_line(line)


def _outside_blocks(line: str, closing: str) -> tuple[str, str]:
    """Return the part of a line that is outside code fences, tags and comments.

    Also return the pattern that ends a block still open, to pass as `closing` for the next line.
    """
    kept = ""
    while True:
        if closing:
            if not (end := re.search(closing, line, re.IGNORECASE)):
                return kept, closing
            line = line[end.end() :]
        if not (start := _OPENING.search(line)):
            return kept + line, ""
        kept, line, kind = kept + line[: start.start()], line[start.end() :], str(start.lastgroup)
        closing = f"</{start[kind]}>" if kind == "tag" else _CLOSINGS.get(kind, start[kind])


def infer_type(text: str) -> str:
    """Guess a memory's type from the wording of its opening. The default is `fact`."""
    opening = text[:600]
    kinds = (kind for kind, sign in _TYPE_PATTERNS if re.search(sign, opening, re.I))
    return next(kinds, "fact")
