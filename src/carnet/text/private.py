"""Text between `<private>` and `</private>`, which Carnet never stores."""

import re
from collections.abc import Iterator

LEFT_OUT = "The text marked <private> was left out."

_TAG = r"<(?P<closes>/?)private(?:\s[^<>\n]{0,200})?>"
_ANY_TAG = re.compile(_TAG, re.IGNORECASE)
_TOKEN = re.compile(rf"{_TAG}|`+|\n", re.IGNORECASE)
_MENTION = re.compile(r"</?private>(?:[ .…]{0,5}</private>)?`", re.IGNORECASE)
_TYPE_ARGUMENT = re.compile(r"(?<=\w)<Private>")


def has_tag(text: str) -> bool:
    """Whether a text has a `<private>` tag, even one that is only mentioned in backticks."""
    return _ANY_TAG.search(text) is not None


def without_private(text: str) -> str:
    """The text without its private parts. Text that has none is returned unchanged."""
    kept, reached = [], 0
    for start, end in private_spans(text):
        kept.append(text[reached:start])
        # Drop the space or newline after a private part if it would leave a double gap.
        before = text[start - 1 : start] or "\n"
        gaps = {" ": (" ",), "\n": ("\r\n", "\n", " ")}.get(before, ())
        reached = end + next((len(gap) for gap in gaps if text.startswith(gap, end)), 0)
    return "".join(kept) + text[reached:]


def has_private(value: object) -> bool:
    """Whether a text, or any in a list of them, has a span marked `<private>`."""
    if isinstance(value, list | tuple):
        return any(map(has_private, value))
    return isinstance(value, str) and any(private_spans(value))


def private_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each private part, with its tags.

    Tags match in any letter case and may nest. An unclosed tag runs to the end of the text.
    A tag alone between backticks is only a mention, and `Pointer<Private>` names a type.
    """
    if not has_tag(text):
        return
    has_closing_tag = "</private" in text.lower()
    depth, start, in_code, mention_end = 0, 0, False, 0
    for token in _TOKEN.finditer(text):
        if token["closes"] is None:
            in_code = token[0] != "\n" and not in_code
            if in_code and (mention := _MENTION.match(text, token.end())):
                mention_end = mention.end()
        elif token.start() < mention_end or token[0].endswith("/>"):
            continue
        elif not token["closes"]:
            if has_closing_tag or not _TYPE_ARGUMENT.match(text, token.start()):
                start = start if depth else token.start()
                depth += 1
        elif depth:
            depth -= 1
            if not depth:
                yield start, token.end()
    if depth:
        yield start, len(text)
